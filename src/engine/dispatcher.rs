//! Sends one operation to the target within the limits, and records it. It applies no safety check.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::abort::{Abortable, CaseAbort};
use super::access::{AccessCheck, AccessTracker};
use super::budget::Usage;
use super::derived_evidence::ids::IdDetector;
use super::derived_evidence::labels::{LabelQuery, LabelResolver};
use super::derived_evidence::sent_values::list_sent_texts;
use super::evidence::EvidenceCollector;
use super::explanation::explainer::Explainer;
use super::guard::side_effects::SideEffectDetector;
use super::health::HealthTracker;
use super::ledger::writer::LedgerWriter;
use super::limiter::{Limiter, Permit, Priority};
use super::operation_result::{OperationResult, WithholdReason};
use super::path_state::PathState;
use super::push_monitor::PushMonitor;
use super::request_spec::{RequestSpec, Session, generate_uuid};
use super::retry::{AttemptPacer, OperationProfile, RetryPolicy};
use super::run_context::RunContext;
use super::target::interface::{Target, TargetCall};
use super::throttle::ThrottledRequest;
use crate::canary::Marker;
use crate::history::{
    CaseId, Micros, Observation, Operation, OperationRole, PathId, PrincipalId, ProbeId,
    ResponseClass, TransportError, is_removal_read,
};
use crate::scenario::{Bindings, Sink};
use crate::transport::CallResult;

/// How long a change in flight may continue after a stop. Its response names what to clean up.
const CHANGE_GRACE_PERIOD: Duration = Duration::from_secs(2);
/// The same for a read, whose response may still contain a marker.
const READ_GRACE_PERIOD: Duration = Duration::from_millis(250);
/// The time for all pages, polls and retries of an operation, in multiples of its `timeout`.
const MAX_TIMEOUTS_PER_OPERATION: u32 = 4;

pub struct Dispatcher {
    pub access: AccessTracker,
    pub limiter: Arc<Limiter>,
    pub health: HealthTracker,
    pub side_effects: SideEffectDetector,
    pub pushes: PushMonitor,
    run: Rc<RunContext>,
    target: Rc<dyn Target>,
    ledger: Rc<LedgerWriter>,
    explainer: Rc<Explainer>,
    evidence: EvidenceCollector,
    labels: Rc<LabelResolver>,
    ids: IdDetector,
}

/// An operation that holds its permit, and has not been recorded yet.
pub struct PendingOperation<'a> {
    pub path: &'a PathState,
    pub spec: RequestSpec,
    pub role: OperationRole,
    pub pacer: AttemptPacer<'a>,
    dispatcher: &'a Dispatcher,
    case: Option<CaseId>,
    probe: Option<ProbeId>,
    bindings: Bindings,
    sent_labels: Vec<Marker>,
    admission_time: Micros,
    _permit: Option<Permit>,
}

impl Dispatcher {
    pub fn new(
        run: Rc<RunContext>,
        target: Rc<dyn Target>,
        ledger: Rc<LedgerWriter>,
        explainer: Rc<Explainer>,
    ) -> Self {
        let labels = Rc::new(LabelResolver::new(run.clone(), ledger.clone()));
        Self {
            limiter: Limiter::new(&run.options, run.clock.clone()),
            access: AccessTracker::new(run.clone()),
            health: HealthTracker::new(run.clone()),
            side_effects: SideEffectDetector::default(),
            pushes: PushMonitor::new(run.clone(), labels.clone()),
            evidence: EvidenceCollector::new(run.clone()),
            labels,
            ids: IdDetector::new(run.clone()),
            run,
            target,
            ledger,
            explainer,
        }
    }

    /// Waits until the ledger is on disk and a permit is free.
    pub async fn begin_operation<'a>(
        &'a self,
        path: &'a PathState,
        spec: RequestSpec,
        role: OperationRole,
        case: Option<CaseId>,
    ) -> Abortable<PendingOperation<'a>> {
        if path.changes_state() {
            self.ledger.sync_ledger().await?;
        }
        let profile = self.build_profile(path, &spec, role);
        let (permit, ticket) = (self
            .limiter
            .admit_operation(spec.priority, profile.request.key))
        .await;
        let probe = case.map(|case| self.run.history()[case].probe);
        if !self.run.clock.is_halted() {
            self.health.check_path(path, probe)?;
            self.health.check_case(case)?;
            (self.limiter.budget).charge_operation(self.get_planned_cost(path));
        }
        if self.run.clock.is_halted() {
            return Err(CaseAbort::Stopped);
        }
        let policy = self.health.select_retry_policy(path, &spec, role);
        let pacer = AttemptPacer::new(&self.limiter, spec.priority, policy);
        Ok(PendingOperation {
            _permit: permit,
            case,
            probe,
            ..self.create_operation(path, spec, role, pacer.with_profile(profile, ticket))
        })
    }

    /// Sends `check` at once and only once, whatever the target's limits.
    pub async fn send_check(&self, check: AccessCheck) -> Abortable<OperationResult> {
        let (AccessCheck { path, spec }, role) = (check, OperationRole::Auxiliary);
        let pacer = AttemptPacer::new(&self.limiter, Priority::Nested, RetryPolicy::Never)
            .with_profile(self.build_profile(&path, &spec, role), None);
        let operation = self.create_operation(&path, spec, role, pacer);
        let response = operation.send_without_checks().await;
        operation.record_result(Ok(response))
    }

    fn create_operation<'a>(
        &'a self,
        path: &'a PathState,
        mut spec: RequestSpec,
        role: OperationRole,
        pacer: AttemptPacer<'a>,
    ) -> PendingOperation<'a> {
        spec.request_id.get_or_insert_with(generate_uuid);
        spec.overrides.timeout = self.health.select_timeout(path, spec.overrides.timeout);
        let bindings = self.run.build_bindings(path, &spec);
        let sent_texts = list_sent_texts(&bindings, &spec.overrides);
        self.ids.record_request(spec.caller, &sent_texts);
        PendingOperation {
            sent_labels: self.labels.record_request(spec.caller, &sent_texts),
            bindings,
            admission_time: self.run.clock.now(),
            dispatcher: self,
            _permit: None,
            case: None,
            probe: None,
            pacer,
            path,
            spec,
            role,
        }
    }

    fn build_profile(
        &self,
        path: &PathState,
        spec: &RequestSpec,
        role: OperationRole,
    ) -> OperationProfile {
        let timeouts = path.request.steps.iter().map(|step| step.timeout);
        OperationProfile {
            request: ThrottledRequest {
                key: (!path.request.as_operator).then_some(spec.caller),
                path: Some(path.id),
                is_attack: matches!(role, OperationRole::Attack(_))
                    || path.is_swept
                    || self.run.get_principal(spec.caller).is_lookalike,
                is_write: path.changes_state() && path.mutation.is_none(),
            },
            is_optional: path.is_swept,
            cost: Usage::from_path(&self.run.history()[path.id], 1),
            max_duration: (timeouts.fold(Duration::ZERO, Duration::saturating_add))
                .saturating_mul(MAX_TIMEOUTS_PER_OPERATION),
        }
    }

    /// What a dry run counts for an operation on `path`. It has no reproductions.
    fn get_planned_cost(&self, path: &PathState) -> Usage {
        match self.run.recorder.round() == 0 || self.run.clock.is_cleaning() {
            true => Usage::from_path(&self.run.history()[path.id], path.request.steps.len()),
            false => Usage::default(),
        }
    }

    /// Takes from the default budget only what a correct target without lag would also have cost.
    fn settle_budget(&self, path: &PathState, operation: &Operation) {
        let (budget, observation) = (&self.limiter.budget, &operation.observation);
        let has_marker = !observation.marker_matches.is_empty();
        let is_poll = match operation.role {
            OperationRole::Control(_) | OperationRole::OptionalControl(_) => {
                !has_marker && !operation.has_own_id
            }
            role => has_marker && is_removal_read(role, operation.mutations),
        };
        if is_poll {
            budget.refund_operation(self.get_planned_cost(path));
        } else if observation.class == ResponseClass::Refused {
            budget.refund_operation(self.get_planned_cost(path).to_model_calls());
        } else if path.is_model() && path.is_read && operation.case.is_some() {
            let recall = path.stats.recall.get();
            if recall.hit_count > 0 && recall.miss_count > 0 {
                budget.record_repeat_count(recall.get_repeat_count());
            }
        }
    }

    /// Returns the start time and the response. A login that sent nothing is not recorded.
    pub async fn log_in(
        &self,
        principal: PrincipalId,
        path: PathId,
    ) -> Abortable<(Micros, CallResult)> {
        let _permit = self.acquire_permit(Priority::Job).await?;
        let (recorder, start) = (&self.run.recorder, self.run.clock.now());
        let mut profile = OperationProfile::default();
        (profile.request.key, profile.request.path) = (Some(principal), Some(path));
        let pacer = AttemptPacer::new(&self.limiter, Priority::Job, RetryPolicy::Persistent)
            .with_profile(profile, None);
        let login = self
            .target
            .log_in(self.run.get_principal(principal), &pacer);
        let mut response = self.cancel_after_stop(READ_GRACE_PERIOD, login).await;
        pacer.apply_refusal(&mut response.observation);
        let observation = response.observation.clone();
        if observation.class != ResponseClass::Success || observation.request_count > 0 {
            recorder.add_operation(recorder.build_operation(
                OperationRole::Auxiliary,
                principal,
                path,
                start,
                observation,
            ));
        }
        Ok((start, response))
    }

    pub async fn search_sink(
        &self,
        sink: &Sink,
        path: PathId,
        reader: PrincipalId,
        controls: &[String],
        case: CaseId,
    ) -> Abortable {
        let _permit = self.acquire_permit(Priority::Job).await?;
        let (recorder, start) = (&self.run.recorder, self.run.clock.now());
        let (mut observation, own_id) = tokio::select! {
            result = self.target.search_sink(self.run.get_principal(reader), sink, controls) => result,
            () = self.run.clock.wait_until_halted() => return Err(CaseAbort::Stopped),
        };
        self.labels.resolve_sink(&mut observation);
        recorder.add_operation(Operation {
            case: Some(case),
            has_own_id: own_id,
            ..recorder.build_operation(OperationRole::Attack(0), reader, path, start, observation)
        });
        Ok(())
    }

    pub async fn close_connections(&self) {
        let pacer = AttemptPacer::new(&self.limiter, Priority::Job, RetryPolicy::Standard);
        stream::iter(&self.run.principals)
            .for_each_concurrent(self.run.options.concurrency, |principal_state| {
                self.target.disconnect(principal_state, &pacer)
            })
            .await;
    }

    async fn acquire_permit(&self, priority: Priority) -> Abortable<Option<Permit>> {
        let permit = self.limiter.acquire_permit(priority).await;
        match self.run.clock.is_halted() {
            true => Err(CaseAbort::Stopped),
            false => Ok(permit),
        }
    }

    async fn cancel_after_stop(
        &self,
        grace_period: Duration,
        call: impl Future<Output = CallResult>,
    ) -> CallResult {
        let cancellation = async {
            self.run.clock.wait_until_halted().await;
            tokio::time::sleep(grace_period).await;
        };
        tokio::select! {
            biased;
            response = call => response,
            () = cancellation => CallResult {
                observation: Observation { request_count: 1, ..Observation::from_error(TransportError::Stopped) },
                ..CallResult::default()
            },
        }
    }
}

impl PendingOperation<'_> {
    /// Sends the operation, and a control whenever its pacer asks for one.
    pub async fn send(&self) -> CallResult {
        let check_lock = tokio::sync::Mutex::new(());
        let send = async {
            let response = self.send_without_checks().await;
            // A check in flight must be recorded, since its response may hold a marker.
            drop(check_lock.lock().await);
            response
        };
        let send_checks = async {
            loop {
                self.pacer.check_requests.notified().await;
                let _guard = check_lock.lock().await;
                if let Some(check) =
                    (self.dispatcher.access).find_check(self.spec.caller, self.path)
                    && let Ok(result) = Box::pin(self.dispatcher.send_check(check)).await
                    && result.is_success()
                {
                    self.pacer.record_passed_check();
                }
            }
        };
        tokio::select! {
            biased;
            response = send => response,
            never = send_checks => never,
        }
    }

    async fn send_without_checks(&self) -> CallResult {
        let Self {
            dispatcher, path, ..
        } = *self;
        (dispatcher.pushes)
            .close_conflicting_connections(self.spec.caller, path)
            .await;
        let call = dispatcher.target.perform(TargetCall {
            run: &dispatcher.run,
            path,
            spec: &self.spec,
            role: self.role,
            bindings: &self.bindings,
            pacer: &self.pacer,
        });
        let grace_period = if path.is_read {
            READ_GRACE_PERIOD
        } else {
            CHANGE_GRACE_PERIOD
        };
        let mut response = dispatcher.cancel_after_stop(grace_period, call).await;
        self.pacer.apply_refusal(&mut response.observation);
        response
    }

    /// Records the response, or the reason why the operation was not sent.
    pub fn record_result(
        self,
        result: Result<CallResult, WithholdReason>,
    ) -> Abortable<OperationResult> {
        let Self {
            dispatcher,
            path,
            spec,
            ..
        } = self;
        let (run, withhold_reason) = (&dispatcher.run, result.as_ref().err().copied());
        let mut response = result.unwrap_or_else(WithholdReason::into_response);
        let query = LabelQuery {
            caller: spec.caller,
            path: path.id,
            sent_labels: &self.sent_labels,
            checks_retention: matches!(self.role, OperationRole::Verification(_))
                && !is_removal_read(self.role, spec.mutations),
        };
        (dispatcher.labels).resolve_response(&mut response.observation, &query);
        let (start, mutations) = (
            self.pacer
                .first_attempt_time()
                .unwrap_or(self.admission_time),
            run.derive_mutations(path, &spec),
        );
        // In the caller's scope, another principal's session id may name one of the caller's own.
        let is_own_session = |session: &&Rc<Session>| {
            path.uses_variable("session")
                && session.owner == spec.caller
                && ["session", "namespace"]
                    .iter()
                    .all(|slot| spec.slot_overrides.get(slot).is_none())
        };
        let mut operation = Operation {
            case: self.case,
            mutations,
            session: (spec.session.as_ref().filter(is_own_session)).map(|session| session.number),
            ..(run.recorder).build_operation(
                self.role,
                spec.caller,
                path.id,
                start,
                response.observation.clone(),
            )
        };
        let foreign_ids = (dispatcher.ids).inspect_response(&operation, path, &spec, &response);
        (dispatcher.evidence).add_evidence(&mut operation, path, &spec, &response, foreign_ids);
        dispatcher
            .side_effects
            .detect_side_effects(&run.recorder, &response);
        (dispatcher.explainer).inspect_response(&mut operation, path, &spec, &response);
        dispatcher
            .health
            .record_operation(path, &operation, self.probe);
        dispatcher.access.record_operation(path, &spec, &operation);
        dispatcher.settle_budget(path, &operation);
        // Cleanup cannot repeat an unlisted read, so it must not depend on one.
        if !path.is_swept {
            dispatcher.ledger.record_marker_matches(path, &operation);
        }
        (dispatcher.pushes).keep_connection(path, &spec, &operation, &mut response);
        let (end, own_id) = (operation.end, operation.has_own_id);
        run.recorder.add_operation(operation);
        if response.observation.class == ResponseClass::Failed(TransportError::Stopped)
            && path.is_read
        {
            return Err(CaseAbort::Stopped);
        }
        Ok(OperationResult {
            response,
            start,
            end,
            mutations,
            has_own_id: own_id,
            withhold_reason,
            session: spec.session,
            request_id: spec.request_id.unwrap_or_default(),
            wording: spec.wording,
            failures: self.pacer.failures(),
        })
    }
}
