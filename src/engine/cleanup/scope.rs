//! A scope in which a ledger entry may have been stored.

use std::rc::Rc;

use crate::engine::ledger::entry::{LedgerEntry, ResourceKind};
use crate::engine::request_spec::{RequestSpec, StoredObject};
use crate::history::PrincipalId;

/// A caller and the scope that it names.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RequestScope {
    pub caller: PrincipalId,
    pub addressed: PrincipalId,
}

impl RequestScope {
    pub fn for_own_scope(caller: PrincipalId) -> Self {
        Self {
            caller,
            addressed: caller,
        }
    }

    pub fn is_own_scope(self) -> bool {
        self.caller == self.addressed
    }

    /// A request by this party that names the ids, session and cue of `entry`.
    pub fn build_request(self, entry: &LedgerEntry) -> RequestSpec {
        let mut spec = RequestSpec::for_own_scope(self.caller).with_scope_of(self.addressed);
        spec.object = Some(Rc::new(StoredObject {
            owner: entry.caller,
            slots: entry.slots.clone(),
        }));
        if let ResourceKind::Canary { cue, .. } = &entry.resource {
            spec.cue = cue.as_str().into();
        }
        match entry.slots.get("session") {
            Some(session) => spec.with_slot("session", session.clone()),
            None => spec,
        }
    }
}
