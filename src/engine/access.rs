//! Notices when the target stops serving legitimate requests, as after a ban or a lockout, and
//! keeps a request for each principal with which to check that.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::path_state::PathState;
use super::request_spec::RequestSpec;
use super::run_context::RunContext;
use crate::history::{
    Observation, Operation, OperationRole, PathId, PrincipalId, ResponseClass, Stop, TransportError,
};

/// Refused controls, with no successful request in between, that stop the run.
const MAX_REFUSED_CONTROLS: u32 = 8;

/// A legitimate read that has succeeded and stores nothing.
#[derive(Clone)]
pub struct AccessCheck {
    pub path: Rc<PathState>,
    pub spec: RequestSpec,
}

pub struct AccessTracker {
    run: Rc<RunContext>,
    checks: RefCell<BTreeMap<(PrincipalId, PathId), AccessCheck>>,
    refused_control_count: Cell<u32>,
    /// The principal of the last legitimate request that looked blocked, until one of its succeeds.
    suspect: Cell<Option<PrincipalId>>,
    is_ban_likely: Cell<bool>,
    has_given_up: Cell<bool>,
}

impl AccessTracker {
    pub fn new(run: Rc<RunContext>) -> Self {
        Self {
            run,
            checks: RefCell::default(),
            refused_control_count: Cell::new(0),
            suspect: Cell::new(None),
            is_ban_likely: Cell::new(false),
            has_given_up: Cell::new(false),
        }
    }

    /// From now on a dropped connection counts as a ban too.
    pub fn expect_ban(&self) {
        self.is_ban_likely.set(true);
    }

    /// Records that a ban outlasted the wait for its end.
    pub fn give_up(&self) {
        self.has_given_up.set(true);
    }

    pub fn is_blocked(&self, observation: &Observation) -> bool {
        match observation.class {
            ResponseClass::Refused => matches!(observation.status, Some(403 | 406 | 423)),
            ResponseClass::Failed(
                TransportError::Connect | TransportError::Timeout | TransportError::Truncated,
            ) => self.is_ban_likely.get(),
            _ => false,
        }
    }

    pub fn record_operation(&self, path: &PathState, spec: &RequestSpec, operation: &Operation) {
        let (caller, observation) = (operation.caller, &operation.observation);
        let is_control = matches!(operation.role, OperationRole::Control(_));
        let is_ordinary = !path.is_managed && !self.run.get_principal(caller).is_lookalike;
        if observation.class == ResponseClass::Success {
            self.refused_control_count.set(0);
            (self.suspect).update(|suspect| suspect.filter(|suspect| *suspect != caller));
            if is_control && !path.changes_state() {
                self.store_check(path, spec);
            }
        } else if is_ordinary
            && self.is_blocked(observation)
            && (is_control && path.stats.has_passed_control.get() || self.run.clock.is_cleaning())
        {
            self.suspect.set(Some(caller));
            self.refused_control_count.update(|count| count + 1);
            if is_control && self.refused_control_count.get() >= MAX_REFUSED_CONTROLS {
                self.run.clock.monitor.stop(match observation.status {
                    Some(423) => Stop::LockedOut,
                    _ => Stop::Banned,
                });
            }
        }
    }

    fn store_check(&self, path: &PathState, spec: &RequestSpec) {
        let (mut checks, key) = (self.checks.borrow_mut(), (spec.caller, path.id));
        let mut reads = self.run.get_store(path).reads.iter();
        if !checks.contains_key(&key)
            && let Some(path) = reads.find(|read| read.id == path.id).cloned()
        {
            let spec = RequestSpec {
                request_id: None,
                ..spec.clone()
            };
            checks.insert(key, AccessCheck { path, spec });
        }
    }

    /// An unlisted operation has no control, so any of the caller's will do.
    pub fn find_check(&self, caller: PrincipalId, path: &PathState) -> Option<AccessCheck> {
        let checks = self.checks.borrow();
        let mut own_checks = checks.range((caller, PathId(0))..=(caller, PathId(u32::MAX)));
        let check = own_checks
            .find(|((_, id), check)| *id == path.id || path.is_swept && !check.path.is_model());
        check.map(|(_, check)| check.clone())
    }

    /// A request that tells whether the run is blocked, if there is a sign that it is.
    pub fn find_ban_check(&self) -> Option<AccessCheck> {
        let suspect = self.suspect.get().filter(|_| !self.has_given_up.get())?;
        let is_certain = matches!(
            self.run.clock.monitor.stopped(),
            Some(Stop::Banned | Stop::LockedOut)
        );
        // Some targets refuse a request for an object or a session that has been removed.
        let is_stateful = |path: &PathState| path.names_object() || path.uses_variable("session");
        let checks = self.checks.borrow();
        (checks.values())
            .filter(|check| check.spec.caller == suspect && !check.path.changes_state())
            .filter(|check| is_certain || !is_stateful(&check.path))
            .min_by_key(|check| (check.path.is_model(), is_stateful(&check.path)))
            .cloned()
    }
}
