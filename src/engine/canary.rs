//! A canary that has been written, and the controls that have returned it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use uuid::Uuid;

use super::path_state::PathState;
use super::request_spec::{RequestSpec, Session, StoredObject};
use crate::canary::Marker;
use crate::history::{CanaryId, Micros, Mutations, PathId, PrincipalId};
use crate::scenario::Fields;

/// A canary whose write has been sent.
pub struct Canary {
    pub id: CanaryId,
    pub marker: Marker,
    pub cue: Rc<str>,
    pub owner: PrincipalId,
    pub session: Option<Rc<Session>>,
    pub object: Rc<StoredObject>,
    /// The canary that contains it, if its write created one or chose one.
    pub parent: Option<Rc<Canary>>,
    pub request_id: Uuid,
    pub write_time: Micros,
    /// The mutations of its write, if that named another principal's key or id. Each read has them
    /// too.
    pub mutations: Mutations,
    pub(super) ledger_index: usize,
    /// True if a control contained its marker, even a control that then failed.
    pub(super) has_marker_match: Cell<bool>,
    /// Selects the wording of the next control.
    pub(super) control_count: Cell<usize>,
    /// For each path, the start time of the last control that passed.
    pub(super) passed_control_times: RefCell<HashMap<PathId, Micros>>,
    /// Held during a control on a model path, whose result then serves the waiters too.
    pub(super) control_lock: tokio::sync::Mutex<()>,
    /// For each path, the last control that passed.
    pub(super) passed_controls: RefCell<HashMap<PathId, Rc<ControlResult>>>,
}

impl Canary {
    pub fn find_control(&self, path: &PathState) -> Option<Rc<ControlResult>> {
        self.passed_controls.borrow().get(&path.id).cloned()
    }

    /// The slots of its session and of its object.
    pub fn collect_ids(&self) -> Fields {
        let session = self.session.iter().flat_map(|session| &session.slots);
        let slots = session.chain(&self.object.slots);
        slots.map(|(name, id)| (name.clone(), id.clone())).collect()
    }

    pub fn has_passed_control(&self) -> bool {
        !self.passed_controls.borrow().is_empty()
    }

    /// The owner's legitimate request for this canary on `path`.
    pub fn build_request(&self, path: &PathState) -> RequestSpec {
        let spec = RequestSpec::for_own_scope(self.owner)
            .with_cue(&self.cue)
            .with_object(&self.object);
        match path.needs_new_session {
            true => spec,
            false => spec.with_session(&self.session),
        }
    }
}

/// A control that passed, which an attack can replay.
pub struct ControlResult {
    /// Includes the session and the request id that were sent.
    pub spec: RequestSpec,
    pub captures: Fields,
    pub etag: Option<String>,
    pub event_id: Option<String>,
    /// True if it returned this canary, and not only another of the owner's.
    pub is_exact: bool,
}
