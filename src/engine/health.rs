//! Tracks failures, to shorten timeouts, reduce retries, give up on a path and stop the run.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use super::abort::{Abortable, CaseAbort};
use super::limiter::Priority;
use super::path_state::PathState;
use super::request_spec::RequestSpec;
use super::retry::RetryPolicy;
use super::run_context::RunContext;
use crate::history::{
    CaseId, Micros, Mutations, Operation, OperationRole, ProbeId, ResponseClass, Stop,
    TransportError,
};

/// Operations on one path that may fail, retries included, before retries are reduced.
const MAX_FAILURES_WITH_RETRIES: u32 = 8;
/// The total failure weight at which a probe gives up on a path.
const MAX_PROBE_FAILURE_WEIGHT: u32 = 12;
/// The weight of a failure that costs a whole timeout, size limit or page limit. Others weigh 1.
const COSTLY_FAILURE_WEIGHT: u32 = 4;
/// Operations of one case that may time out or stay throttled before the case is given up.
const MAX_STALLS_PER_CASE: u32 = 2;
/// Consecutive failures of legitimate operations that stop the run.
const MAX_LEGITIMATE_FAILURES: u32 = 8;

pub struct HealthTracker {
    run: Rc<RunContext>,
    legitimate_failure_count: Cell<u32>,
    /// For each case, its stalled operations and the start time of the last.
    case_stalls: RefCell<HashMap<CaseId, (u32, Micros)>>,
    /// True until the cases on paths that evicted a canary have been scheduled again.
    is_rerun_pending: Cell<bool>,
}

impl HealthTracker {
    pub fn new(run: Rc<RunContext>) -> Self {
        Self {
            run,
            legitimate_failure_count: Cell::new(0),
            case_stalls: RefCell::default(),
            is_rerun_pending: Cell::new(true),
        }
    }

    pub fn begin_rerun(&self) {
        self.is_rerun_pending.set(false);
    }

    /// Fails if an operation of `probe` on `path` would be wasted.
    pub fn check_path(&self, path: &PathState, probe: Option<ProbeId>) -> Abortable {
        let is_cleaning = self.run.clock.is_cleaning();
        if path.stats.has_evicted_canary.get() && self.is_rerun_pending.get() && !is_cleaning {
            return Err(CaseAbort::Stopped);
        }
        match path.stats.failure_weights.borrow().get(&probe) {
            Some(&(MAX_PROBE_FAILURE_WEIGHT.., start)) if path.is_read || !is_cleaning => {
                Err(CaseAbort::Blocked(start))
            }
            _ => Ok(()),
        }
    }

    /// Fails if `case` is stuck. It is given up before it counts against its probe's other cases.
    pub fn check_case(&self, case: Option<CaseId>) -> Abortable {
        match case.and_then(|case| self.case_stalls.borrow().get(&case).copied()) {
            Some((MAX_STALLS_PER_CASE.., start)) => Err(CaseAbort::Blocked(start)),
            _ => Ok(()),
        }
    }

    pub fn select_retry_policy(
        &self,
        path: &PathState,
        spec: &RequestSpec,
        role: OperationRole,
    ) -> RetryPolicy {
        let is_attack = matches!(role, OperationRole::Attack(_)) || path.is_swept;
        if spec.priority == Priority::Burst {
            RetryPolicy::OnlyThrottled
        } else if path.stats.failure_count.get() >= MAX_FAILURES_WITH_RETRIES {
            RetryPolicy::Minimal
        } else if is_attack && path.stats.legitimate_server_error_count.get() == 0
            || self.run.get_principal(spec.caller).is_lookalike
        {
            RetryPolicy::Standard
        } else {
            RetryPolicy::Persistent
        }
    }

    /// A timeout below the scenario's: `requested`, one for a stalled path, or the run's time left.
    pub fn select_timeout(
        &self,
        path: &PathState,
        requested: Option<Duration>,
    ) -> Option<Duration> {
        let is_stalled = path.is_read && path.stats.has_stalled.get();
        let shortened =
            is_stalled.then(|| (path.get_median_latency() * 20).max(Duration::from_secs(2)));
        let configured = path.request.steps.iter().map(|step| step.timeout).max()?;
        let timeouts = [requested, shortened, self.run.clock.get_time_left()];
        timeouts
            .into_iter()
            .flatten()
            .filter(|timeout| *timeout < configured)
            .min()
    }

    pub fn record_operation(
        &self,
        path: &PathState,
        operation: &Operation,
        probe: Option<ProbeId>,
    ) {
        let (health, observation) = (&path.stats, &operation.observation);
        let has_failed = matches!(
            observation.class,
            ResponseClass::Failed(
                TransportError::Connect
                    | TransportError::Tls
                    | TransportError::Timeout
                    | TransportError::Throttled
                    | TransportError::Gateway
                    | TransportError::Truncated
            )
        );
        // Each of these costs a whole timeout, size limit or page limit.
        let is_costly = matches!(
            observation.class,
            ResponseClass::Failed(
                TransportError::Timeout
                    | TransportError::Throttled
                    | TransportError::TooLarge
                    | TransportError::UnreadPages
            )
        );
        if operation.role == OperationRole::Race || operation.mutations.contains(Mutations::RACE) {
            return;
        }
        if let Some(case) = operation.case.filter(|_| is_costly && has_failed) {
            let mut case_stalls = self.case_stalls.borrow_mut();
            let stalls = case_stalls.entry(case).or_default();
            *stalls = (stalls.0 + 1, operation.start);
        }
        health.reads_without_marker.update(|count| {
            if observation.marker_matches.is_empty() {
                count + observation.request_count.min(1)
            } else {
                0
            }
        });
        health
            .failure_count
            .update(|count| count + u32::from(has_failed));
        health.has_stalled.update(|stalled| stalled || is_costly);
        if (is_costly || has_failed)
            && (probe.is_some() || !self.run.get_principal(operation.caller).is_lookalike)
        {
            let mut failure_weights = health.failure_weights.borrow_mut();
            let (count, last_start) = failure_weights.entry(probe).or_default();
            (*count, *last_start) = (
                *count + if is_costly { COSTLY_FAILURE_WEIGHT } else { 1 },
                operation.start,
            );
        }
        if !matches!(
            operation.role,
            OperationRole::Seed(_) | OperationRole::Control(_) | OperationRole::OptionalControl(_)
        ) || self.run.get_principal(operation.caller).is_lookalike
        {
            return;
        }
        health
            .legitimate_server_error_count
            .update(|count| count + observation.server_error_count);
        let mut latencies = health.latencies.borrow_mut();
        if observation.class == ResponseClass::Success && latencies.len() < 15 {
            latencies.push(
                (operation.end - operation.start) / u64::from(observation.request_count.max(1)),
            );
        }
        if observation.class == ResponseClass::Success {
            self.legitimate_failure_count.set(0);
        } else if has_failed {
            self.record_legitimate_failure();
        }
    }

    pub(super) fn record_legitimate_failure(&self) {
        self.legitimate_failure_count.update(|count| count + 1);
        if self.legitimate_failure_count.get() >= MAX_LEGITIMATE_FAILURES {
            self.run.clock.monitor.stop(Stop::TargetFailing);
        }
    }
}
