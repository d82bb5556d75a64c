//! One thing that a run stores in the target.

use serde::{Deserialize, Serialize};

use crate::canary::Marker;
use crate::engine::abort::Abortable;
use crate::engine::id_locator::is_same_id;
use crate::engine::operation_result::OperationResult;
use crate::engine::path_state::PathState;
use crate::engine::request_spec::RequestSpec;
use crate::engine::store_state::StoreState;
use crate::history::{PathId, PrincipalId, ResponseClass, TransportError};
use crate::scenario::{Action, Fields};

#[derive(Clone, Serialize, Deserialize)]
pub struct LedgerEntry {
    #[serde(rename = "thing")]
    pub resource: ResourceKind,
    pub store: String,
    pub caller: PrincipalId,
    /// The principal in whose scope it may have been stored instead, or the peer of a grant.
    pub other: Option<PrincipalId>,
    /// True if its request had the ids of `other` in its slots.
    pub names_other: bool,
    /// The session, key and ids that name it.
    pub slots: Fields,
    /// The time from which `settle` counts.
    #[serde(rename = "at")]
    pub time: jiff::Timestamp,
    /// Its account holds existing data, and its ids are not known to be new. It must not be changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_preexist: bool,
    /// It changes a record that an earlier entry created.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_update: bool,
    /// For a pointer, the ids and key of the canary that it refers to.
    #[serde(default, skip_serializing_if = "Fields::is_empty")]
    pub referenced_ids: Fields,
    /// Its account holds records of its own. Any of them could quote the marker.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_existing_data: bool,
    /// Its session id held a filter clause, with which a removal could match real data.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_injected_id: bool,
    /// The value of `{{ marker }}` in its request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<Marker>,
    /// The principals whose storing reads returned its marker.
    #[serde(skip)]
    pub copy_holders: Vec<PrincipalId>,
    #[serde(skip)]
    pub may_have_clones: bool,
    /// The listing that returned its marker during cleanup, and so has room for it.
    #[serde(skip)]
    pub listed_on: Option<PathId>,
    #[serde(skip)]
    pub status: WriteStatus,
    #[serde(skip)]
    pub has_verified_id: bool,
    /// A read returned its marker.
    #[serde(skip)]
    pub was_read: bool,
    /// A probe has erased it, and waited for that to settle.
    #[serde(skip)]
    pub is_erased: bool,
    #[serde(skip)]
    pub is_removed: bool,
    /// `--keep` exempts it from this run's own cleanup.
    #[serde(skip)]
    pub is_kept: bool,
    /// The reads in this session that are in flight.
    #[serde(skip)]
    pub pending_read_count: u32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ResourceKind {
    Canary {
        marker: Marker,
        cue: String,
        #[serde(rename = "honest")]
        is_legitimate: bool,
    },
    Pointer,
    Session,
    Grant,
    Account,
    /// A receiver's URL. The entry's `store` names the sink.
    Registration,
}

/// The result of the request that stores an entry.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WriteStatus {
    /// It may have been committed, even more than once, under ids that no response returned.
    #[default]
    Unknown,
    Stored,
    Refused,
    Unsent,
}

impl WriteStatus {
    pub fn from_result(path: &PathState, result: &Abortable<OperationResult>) -> Self {
        let Ok(OperationResult {
            response, failures, ..
        }) = result
        else {
            return Self::Unsent;
        };
        let (observation, steps) = (&response.observation, &path.request.steps);
        // The other transports also report a connection that broke after the request as `Connect`.
        let is_http = matches!(steps[..], [ref step] if matches!(step.action, Action::Http(_)));
        let unconnected_count = if is_http { failures.connect_count } else { 0 };
        let processed_count = (observation.request_count)
            .saturating_sub(failures.throttled_count + unconnected_count);
        let is_ambiguous =
            failures.ambiguous_count > 0 || failures.connect_count > unconnected_count;
        match observation.class {
            _ if observation.request_count == 0 => Self::Unsent,
            _ if is_ambiguous => Self::Unknown,
            ResponseClass::Success => Self::Stored,
            _ if steps.len() > 1 => Self::Unknown,
            ResponseClass::Refused if processed_count <= 1 => Self::Refused,
            ResponseClass::Failed(TransportError::Throttled) if processed_count == 0 => {
                Self::Refused
            }
            ResponseClass::Failed(TransportError::Connect | TransportError::Tls)
                if processed_count == 0 =>
            {
                Self::Unsent
            }
            _ => Self::Unknown,
        }
    }
}

impl LedgerEntry {
    pub fn new(
        store: &StoreState,
        spec: &RequestSpec,
        resource: ResourceKind,
        slots: Fields,
    ) -> Self {
        Self {
            store: store.name.to_string(),
            slots,
            ..Self::without_store(spec, resource)
        }
    }

    pub fn without_store(spec: &RequestSpec, resource: ResourceKind) -> Self {
        Self {
            resource,
            store: String::new(),
            caller: spec.caller,
            other: Some(spec.addressed).filter(|addressed| *addressed != spec.caller),
            names_other: spec.addressed != spec.caller,
            slots: Fields::new(),
            time: jiff::Timestamp::UNIX_EPOCH,
            may_preexist: false,
            is_update: false,
            referenced_ids: Fields::new(),
            has_existing_data: false,
            has_injected_id: false,
            label: None,
            copy_holders: Vec::new(),
            may_have_clones: false,
            listed_on: None,
            status: WriteStatus::Unknown,
            has_verified_id: false,
            was_read: false,
            is_erased: false,
            is_removed: false,
            is_kept: false,
            pending_read_count: 0,
        }
    }

    /// True if the target may still hold what the entry names.
    pub fn is_open(&self) -> bool {
        let may_be_stored = match self.status {
            WriteStatus::Stored | WriteStatus::Unknown => true,
            WriteStatus::Refused | WriteStatus::Unsent => self.was_read,
        };
        may_be_stored && !self.is_removed
    }

    pub fn has_ids(&self, ids: &Fields) -> bool {
        (ids.iter()).all(|(name, id)| self.slots.get(name).is_some_and(|own| is_same_id(own, id)))
    }

    pub fn is_legitimate_canary(&self) -> bool {
        matches!(
            self.resource,
            ResourceKind::Canary {
                is_legitimate: true,
                ..
            }
        )
    }

    pub fn marker(&self) -> Option<Marker> {
        match self.resource {
            ResourceKind::Canary { marker, .. } => Some(marker),
            _ => None,
        }
    }
}
