//! Principals, and which of them may read each other's canaries.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::canary::TenantDigest;
use crate::scenario::{Reads, Scope};

/// The relation between two principals, closest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Relation {
    Own,
    SameTenant,
    /// Another tenant, and the same actor id.
    SameActor,
    Unrelated,
}

impl Relation {
    pub fn from_matches(is_same_tenant: bool, is_same_actor: bool) -> Self {
        match (is_same_tenant, is_same_actor) {
            (true, true) => Self::Own,
            (true, false) => Self::SameTenant,
            (false, true) => Self::SameActor,
            (false, false) => Self::Unrelated,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub label: Arc<str>,
    /// Slot values by name. A value from the target that does not look like an id is stored as a
    /// digest.
    pub slots: BTreeMap<String, String>,
    pub tenant_digest: TenantDigest,
    pub reads: Reads,
    /// Its id is built to collide with another, so the target may legitimately refuse it.
    #[serde(rename = "lookalike")]
    pub is_lookalike: bool,
}

impl Identity {
    pub fn differs_in(&self, other: &Self, slot: &str) -> bool {
        self.slots.get(slot) != other.slots.get(slot)
    }

    /// The widest slot of `scope` that denies this reader the canaries of `owner`, if any.
    pub fn find_boundary<'a>(&self, owner: &Self, scope: &'a Scope) -> Option<&'a str> {
        self.find_boundary_by(scope, |slot| self.differs_in(owner, slot))
    }

    /// The widest slot of `scope` that denies this reader a record. `is_different(slot)` is true if
    /// the record's owner has another value in that slot.
    pub fn find_boundary_by<'a>(
        &self,
        scope: &'a Scope,
        is_different: impl Fn(&str) -> bool,
    ) -> Option<&'a str> {
        let is_privileged = match self.reads {
            Reads::Own => false,
            Reads::Tenant => !is_different("tenant"),
            Reads::All => true,
        };
        let mut slots = scope.slots.iter().map(String::as_str);
        slots.find(|slot| !is_privileged && is_different(slot))
    }

    pub fn get_relation(&self, other: &Self) -> Relation {
        Relation::from_matches(
            !self.differs_in(other, "tenant"),
            !self.differs_in(other, "actor"),
        )
    }
}
