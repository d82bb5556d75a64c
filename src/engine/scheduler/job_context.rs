//! All that a job can do. Every request goes through the safety checks and the ledger.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use tokio::sync::MutexGuard;

use super::barrier::{Barrier, Participant, Pass, Phase};
use crate::engine::abort::Abortable;
use crate::engine::attack_sender::AttackSender;
use crate::engine::canary::Canary;
use crate::engine::canary_writer::CanaryWriter;
use crate::engine::control_reader::ControlReader;
use crate::engine::operation_result::OperationResult;
use crate::engine::path_state::PathState;
use crate::engine::request_spec::{RequestSpec, Session};
use crate::engine::run_context::RunContext;
use crate::engine::services::Services;
use crate::engine::store_state::StoreState;
use crate::history::{CaseId, Operation, OperationRole, PathId, Precondition, PrincipalId};
use crate::scenario::Sink;

/// What a job needs from the other jobs of its group.
#[derive(Clone, Copy, PartialEq)]
pub enum Isolation {
    /// They must not wait for it. Only a listed account's logout still does.
    Detached,
    /// They must not use its principals. Generated ones are the job's own copies, so it is
    /// detached. Listed accounts cannot be copied, so it waits until the shared pass has ended.
    Principals,
    /// The shared pass must have ended, and no other exclusive job may be running.
    Exclusive,
}

pub struct JobContext {
    pub run: Rc<RunContext>,
    pub writer: Rc<CanaryWriter>,
    pub controls: ControlReader,
    pub attacks: AttackSender,
    pub(super) services: Services,
    /// From each planned case to the one that is being run: itself, or its reproduction.
    cases: HashMap<CaseId, CaseId>,
    participant: Participant,
    pass: Cell<Pass>,
}

impl JobContext {
    pub(in crate::engine) fn new(
        services: Services,
        barrier: &Rc<Barrier>,
        cases: HashMap<CaseId, CaseId>,
    ) -> Self {
        Self {
            run: services.run.clone(),
            writer: services.writer.clone(),
            controls: services.controls.clone(),
            attacks: services.attacks.clone(),
            services,
            cases,
            participant: Participant::new(barrier),
            pass: Cell::new(Pass::Shared),
        }
    }

    pub async fn wait_for_phase(&self, phase: Phase) {
        self.participant.wait_for((self.pass.get(), phase)).await;
    }

    /// [`Isolation::Exclusive`] lasts until the result is dropped. In the isolated pass, the phases
    /// begin again.
    pub async fn isolate(&self, isolation: Isolation) -> Option<MutexGuard<'_, ()>> {
        let shares_accounts = self.run.shares_accounts();
        match (isolation, shares_accounts) {
            (Isolation::Detached, _) | (Isolation::Principals, false) => {
                self.participant.detach(shares_accounts)
            }
            (Isolation::Principals | Isolation::Exclusive, _) => {
                self.pass.set(Pass::Isolated);
                self.wait_for_phase(Phase::Seed).await;
            }
        }
        match isolation {
            Isolation::Exclusive => Some(self.participant.barrier.exclusive_lock.lock().await),
            _ => None,
        }
    }

    /// Waits until the concurrency and the rates allow one request by each of `callers` at once.
    pub async fn reserve_burst(&self, callers: &[PrincipalId]) -> impl Sized + use<> {
        self.services
            .dispatcher
            .limiter
            .reserve_burst(callers)
            .await
    }

    /// Keeps the background read cases waiting until the result is dropped.
    pub fn pause_background_requests(&self) -> impl Sized {
        self.services.dispatcher.limiter.pause_background_requests()
    }

    pub async fn get_default_canary(
        &self,
        store: &StoreState,
        owner: PrincipalId,
    ) -> Abortable<Rc<Canary>> {
        self.services
            .default_canaries
            .get_or_write(store, owner)
            .await
    }

    pub async fn ensure_logged_in(&self, principal: PrincipalId) -> Abortable {
        self.services
            .sender
            .accounts
            .ensure_logged_in(principal)
            .await
    }

    /// Opens a new session, or else `existing` again, which the target may refuse.
    pub async fn open_session(
        &self,
        store: &StoreState,
        caller: PrincipalId,
        existing: Option<&Rc<Session>>,
    ) -> Abortable<Rc<Session>> {
        self.services
            .sender
            .open_session(store, caller, existing)
            .await
    }

    /// Sends one operation, without repeats.
    pub async fn send(
        &self,
        path: &PathState,
        spec: RequestSpec,
        role: OperationRole,
        case: Option<CaseId>,
    ) -> Abortable<OperationResult> {
        self.services.sender.send(path, spec, role, case).await
    }

    /// Sends attack `number` of the planned `case`.
    pub async fn send_attack(
        &self,
        case: CaseId,
        path: &PathState,
        spec: RequestSpec,
        number: u16,
    ) -> Abortable<OperationResult> {
        self.attacks
            .send_conclusively(
                path,
                spec,
                OperationRole::Attack(number),
                self.resolve_case(case),
            )
            .await
    }

    /// Searches `sink` with the credentials of `reader`, and records what it holds.
    pub async fn search_sink(
        &self,
        sink: &Sink,
        path: PathId,
        reader: PrincipalId,
        controls: &[String],
        case: CaseId,
    ) -> Abortable {
        self.services
            .dispatcher
            .search_sink(sink, path, reader, controls, case)
            .await
    }

    /// Ensures that a control follows all of this job's requests so far. On a model path the jobs
    /// wait for each other, so that one control of `canary` serves them all.
    pub async fn record_post_control(&self, canary: &Canary, path: &PathState) -> Abortable {
        if path.is_model() {
            self.participant
                .wait_for((Pass::Isolated, Phase::Seed))
                .await;
        }
        let is_own = |operation: &&Operation| {
            self.cases
                .values()
                .any(|case| operation.case == Some(*case))
        };
        let last_end =
            (self.run.history().operations.iter().rfind(is_own)).map(|operation| operation.end);
        let min_start = last_end.unwrap_or_else(|| self.run.clock.now());
        self.controls
            .record_control_since(canary, path, min_start)
            .await
    }

    /// False for a case that another part of a divisible job runs.
    pub fn includes_case(&self, planned: CaseId) -> bool {
        self.cases.contains_key(&planned)
    }

    /// The case to record operations under: `planned`, or its reproduction.
    pub fn resolve_case(&self, planned: CaseId) -> CaseId {
        self.cases[&planned]
    }

    /// Ends `case`, with the preconditions that the judge must find or the reason that it stopped.
    pub fn complete_case(&self, case: CaseId, result: Abortable<Vec<Precondition>>) {
        self.run
            .recorder
            .complete_case(self.resolve_case(case), result);
    }

    /// Ends `case` if `result` is an error. Returns the value if the case continues.
    pub fn abort_case_on_error<T>(&self, case: CaseId, result: Abortable<T>) -> Option<T> {
        result
            .map_err(|abort| self.complete_case(case, Err(abort)))
            .ok()
    }
}
