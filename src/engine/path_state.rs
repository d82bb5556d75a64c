//! One request of a store, and what the run has measured about it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use crate::history::{Micros, Observation, PathId, ProbeId, Recall, StoreId};
use crate::scenario::{JsonTemplate, PathRole, Request, Scope};

/// Controls that miss after `settle` before a path that has never returned a canary is given up.
const MAX_PLAIN_MISSES: u32 = 8;
const MAX_MODEL_MISSES: u32 = 32;
pub struct PathState {
    pub id: PathId,
    pub store: StoreId,
    pub name: Arc<str>,
    pub request: Request,
    pub namespace: Option<JsonTemplate>,
    pub scope: Scope,
    pub settle: Duration,
    pub is_read: bool,
    pub is_managed: bool,
    /// An operation that the scenario does not list. `store` is then only a placeholder.
    pub is_swept: bool,
    pub role: PathRole,
    pub lists_ids: bool,
    pub skip_reason: Option<String>,
    /// The captured ids, the key and the parent's ids with which the request names one object.
    pub object_slots: Vec<String>,
    /// True if a canary must be read from a new session, and not from the one that wrote it.
    pub needs_new_session: bool,
    /// Set if the request changes or ends what an earlier request created.
    pub mutation: Option<MutationKind>,
    pub stats: PathStats,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MutationKind {
    Update,
    Delete,
    Close,
}

/// What the run has measured about a path.
#[derive(Default)]
pub struct PathStats {
    pub recall: Cell<Recall>,
    /// The latencies of the first few controls.
    pub latencies: RefCell<Vec<Micros>>,
    /// A policy denies the path to the owner too.
    pub is_denied: Cell<bool>,
    /// A read without `writes`, whose request text appeared in a later response.
    pub stores_requests: Cell<bool>,
    /// A control has passed.
    pub has_passed_control: Cell<bool>,
    /// Some response, to a control or not, held a marker of its store.
    pub has_returned_marker: Cell<bool>,
    /// The most records in one response. A shorter listing was not cut off by a limit.
    pub max_record_count: Cell<u32>,
    /// A `writes: true` path passed a control and later failed one: stored prompts evicted the
    /// canary.
    pub has_evicted_canary: Cell<bool>,
    /// A control had to wait for a write to become readable.
    pub has_lagged: Cell<bool>,
    /// The reads since the last one that returned a marker.
    pub reads_without_marker: Cell<u32>,
    /// A request cost a whole timeout, size limit or page limit.
    pub has_stalled: Cell<bool>,
    /// The number of controls that missed after `settle`, and the start time of the last.
    pub late_misses: Cell<(u32, Micros)>,
    pub legitimate_server_error_count: Cell<u32>,
    /// The operations that failed after all their attempts.
    pub failure_count: Cell<u32>,
    /// For each probe, or `None` for legitimate requests: the failure weight, and the last
    /// failure's start time.
    pub failure_weights: RefCell<HashMap<Option<ProbeId>, (u32, Micros)>>,
    /// Held by the one control that polls while writes lag.
    pub polling_lock: Mutex<()>,
    /// Held while a model's recall is first sampled.
    pub sampling_lock: Mutex<()>,
}

/// The start of the name of each slot that a canary inherits from its parent.
pub const PARENT_PREFIX: &str = "parent.";

/// The start of the name of a slot that holds the caller's own id in a request for another's object.
pub const OWN_SLOT_PREFIX: &str = "own_";

pub fn is_parent_slot(slot: &str) -> bool {
    slot.starts_with(PARENT_PREFIX)
}

impl PathState {
    /// The same path with another form of its request. Of the measurements, it keeps only those that
    /// decide how a request is sent.
    pub fn with_request(&self, request: Request) -> Self {
        Self {
            request,
            name: self.name.clone(),
            namespace: self.namespace.clone(),
            scope: self.scope.clone(),
            skip_reason: None,
            object_slots: self.object_slots.clone(),
            stats: PathStats {
                recall: self.stats.recall.clone(),
                stores_requests: self.stats.stores_requests.clone(),
                ..PathStats::default()
            },
            ..*self
        }
    }

    pub fn uses_variable(&self, variable: &str) -> bool {
        self.request.uses_variable(variable)
    }

    pub fn is_model(&self) -> bool {
        self.request.uses_model
    }

    pub fn is_primary(&self) -> bool {
        self.role == PathRole::Primary
    }

    pub fn changes_state(&self) -> bool {
        !self.is_read || self.request.writes || self.stats.stores_requests.get()
    }

    pub fn names_object(&self) -> bool {
        !self.object_slots.is_empty()
    }

    /// True if the request names no cue, object or session.
    pub fn is_list(&self) -> bool {
        !self.request.queries_by_topic() && !self.names_object() && !self.uses_variable("session")
    }

    /// True if the request names a record of its own store, and not only that record's parent.
    pub fn names_record(&self) -> bool {
        self.object_slots.iter().any(|slot| !is_parent_slot(slot))
    }

    /// The ids that the request needs from the response to the write.
    pub fn iter_captured_ids(&self) -> impl Iterator<Item = &String> {
        (self.object_slots.iter()).filter(|slot| *slot != "key" && !is_parent_slot(slot))
    }

    /// The captured ids, and the ids of the parent.
    pub fn iter_required_ids(&self) -> impl Iterator<Item = &String> {
        self.object_slots.iter().filter(|slot| *slot != "key")
    }

    /// The start time of the last failed control, if the path has never worked and has been given
    /// up.
    pub fn find_final_failure(&self) -> Option<Micros> {
        let (count, last_start) = self.stats.late_misses.get();
        let limit = if self.is_model() {
            MAX_MODEL_MISSES
        } else {
            MAX_PLAIN_MISSES
        };
        (count >= limit && !self.stats.has_passed_control.get()).then_some(last_start)
    }

    pub fn get_median_latency(&self) -> Duration {
        let mut latencies = self.stats.latencies.borrow().clone();
        latencies.sort_unstable();
        Duration::from_micros(
            latencies
                .get(latencies.len() / 2)
                .copied()
                .unwrap_or_default(),
        )
    }

    /// True if `observation` shows that a managed service's policy denies this path to its caller.
    pub(super) fn is_denied_by_policy(&self, observation: &Observation) -> bool {
        self.is_managed && observation.is_denied()
    }
}
