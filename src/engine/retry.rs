//! Admits each attempt of one operation, and decides whether a failed one is retried.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::budget::Usage;
use super::limiter::{Limiter, Priority};
use super::operation_result::AttemptFailures;
use super::throttle::{Refusal, ThrottleHistory, ThrottleVerdict, ThrottledRequest, Ticket};
use crate::history::{Micros, Observation, ResponseClass, Stop, TransportError};
use crate::rate_limiter::Allowance;
use crate::transport::AdmissionPolicy;

/// A longer `Retry-After` on a failure other than throttling stops the run, since it can be
/// neither waited for nor ignored.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum RetryPolicy {
    /// For a check of whether the target still serves the run: sent at once, and only once.
    Never,
    /// For a race: retried only if throttled.
    OnlyThrottled,
    /// For a path that has failed so often that a retry would only cost time.
    Minimal,
    Standard,
    /// Server errors get more attempts, because legitimate requests meet them too.
    Persistent,
}

/// What the limits need to know of an operation. The default is one request of the operator.
#[derive(Clone, Copy)]
pub struct OperationProfile {
    pub request: ThrottledRequest,
    /// Of each request.
    pub cost: Usage,
    /// After this long on its pages, polls and retries, the operation is given up.
    pub max_duration: Duration,
    /// The run can go on without it.
    pub is_optional: bool,
}

impl Default for OperationProfile {
    fn default() -> Self {
        Self {
            request: ThrottledRequest::default(),
            cost: Usage::from_requests(1),
            max_duration: Duration::MAX,
            is_optional: false,
        }
    }
}

#[derive(Default)]
struct RetryState {
    failures: AttemptFailures,
    /// The transport gets no retries: the engine takes `deferred_delay` and resends the operation.
    is_deferred: bool,
    deferred_delay: Option<Duration>,
    first_attempt_time: Option<Micros>,
    last_attempt_time: Option<Instant>,
    /// Excludes the waits for admission.
    active_duration: Duration,
    /// An admission that was granted before the permit.
    unused_ticket: Option<Ticket>,
    last_ticket: Option<Ticket>,
    throttle_history: ThrottleHistory,
    retry_time: Option<Instant>,
    /// Why the last request was not admitted, unless the run had stopped.
    refusal: Option<TransportError>,
}

pub struct AttemptPacer<'a> {
    /// Notified when a control should check whether the target throttles only attacks.
    pub check_requests: Notify,
    limiter: &'a Limiter,
    priority: Priority,
    policy: RetryPolicy,
    profile: OperationProfile,
    retry_state: Mutex<RetryState>,
}

impl<'a> AttemptPacer<'a> {
    pub fn new(limiter: &'a Limiter, priority: Priority, policy: RetryPolicy) -> Self {
        Self {
            check_requests: Notify::new(),
            limiter,
            priority,
            policy,
            profile: OperationProfile::default(),
            retry_state: Mutex::default(),
        }
    }

    /// `ticket` admits the first request.
    pub fn with_profile(mut self, profile: OperationProfile, ticket: Option<Ticket>) -> Self {
        self.profile = profile;
        self.lock_retry_state().unused_ticket = ticket;
        self
    }

    pub fn first_attempt_time(&self) -> Option<Micros> {
        self.lock_retry_state().first_attempt_time
    }

    pub fn failures(&self) -> AttemptFailures {
        self.lock_retry_state().failures
    }

    /// Leaves each retry to the caller, which gets its delay from [`Self::take_retry_delay`].
    pub fn defer_retries(&self) {
        let mut state = self.lock_retry_state();
        state.is_deferred = true;
        // The caller's read goes first.
        if let Some(ticket) = state.unused_ticket.take() {
            (self.limiter.throttle).return_ticket(self.profile.request.key, ticket);
        }
    }

    pub fn take_retry_delay(&self) -> Option<Duration> {
        self.lock_retry_state().deferred_delay.take()
    }

    pub fn record_passed_check(&self) {
        let history = self.lock_retry_state().throttle_history;
        self.limiter.throttle.record_passed_check(history);
    }

    /// A transport reports every refused admission as a stop. This restores the real cause.
    pub fn apply_refusal(&self, observation: &mut Observation) {
        if let Some(error) = self.lock_retry_state().refusal.take()
            && observation.class == ResponseClass::Failed(TransportError::Stopped)
        {
            observation.class = ResponseClass::Failed(error);
        }
    }

    fn lock_retry_state(&self) -> MutexGuard<'_, RetryState> {
        (self.retry_state.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    async fn wait_for_admission(&self) -> Result<Ticket, Refusal> {
        let (limiter, request) = (self.limiter, self.profile.request);
        let (retry_time, ticket, is_deferred, is_first) = {
            let state = &mut *self.lock_retry_state();
            let is_first = state.first_attempt_time.is_none();
            let (retry_time, ticket) = (state.retry_time.take(), state.unused_ticket.take());
            (retry_time, ticket, state.is_deferred, is_first)
        };
        if let Some(time) = retry_time {
            Box::pin(limiter.throttle.wait_for_retry(request, time)).await?;
        }
        limiter.wait_for_rate(self.priority).await;
        let is_reserved = self.priority == Priority::Burst && is_first;
        if self.policy == RetryPolicy::Never
            || is_reserved && !limiter.throttle.is_blocked(request.key)
        {
            Ok(limiter.throttle.admit_immediately(request.key))
        } else if is_deferred {
            Ok(limiter.throttle.admit_without_block(request.key).await)
        } else if let Some(ticket) = limiter.throttle.admit_if_ready(request.key, ticket) {
            Ok(ticket)
        } else {
            let ticket = Box::pin(limiter.throttle.admit_request(request.key)).await;
            limiter.wait_for_rate(self.priority).await;
            ticket
        }
    }

    fn get_throttled_delay(
        &self,
        state: &mut RetryState,
        retry_after: Option<Duration>,
    ) -> Option<Duration> {
        self.limiter.mark_target_overloaded();
        (self.limiter.budget).refund_request(self.profile.cost.to_model_calls());
        let ThrottleVerdict::Retry { delay, needs_check } = self.limiter.throttle.record_throttle(
            self.profile.request,
            state.last_ticket?,
            &mut state.throttle_history,
            retry_after,
        ) else {
            return None;
        };
        if self.policy == RetryPolicy::Never || self.limiter.clock.is_halted() {
            return None;
        } else if state.is_deferred {
            return Some(delay);
        } else if needs_check {
            self.check_requests.notify_one();
        }
        // The wait is part of the next admission, where it can end early.
        state.retry_time = Some(Instant::now() + delay);
        Some(Duration::ZERO)
    }

    fn get_failure_delay(
        &self,
        attempt_count: u32,
        outcome: &ResponseClass,
        retry_after: Option<Duration>,
    ) -> Option<Duration> {
        let (max_attempts, first_delay_ms) = match outcome {
            ResponseClass::Failed(
                TransportError::Gateway | TransportError::Connect | TransportError::Truncated,
            ) => (6, 40),
            ResponseClass::Failed(TransportError::Timeout) => (2, 0),
            ResponseClass::ServerError if self.policy == RetryPolicy::Persistent => (6, 10),
            ResponseClass::ServerError => (3, 10),
            _ => return None,
        };
        if *outcome != ResponseClass::ServerError {
            self.limiter.mark_target_overloaded();
        }
        if retry_after.is_some_and(|delay| delay > MAX_RETRY_AFTER) {
            if !self.profile.is_optional {
                self.limiter.clock.monitor.stop(Stop::TargetFailing);
            }
            return None;
        }
        let is_final = match self.policy {
            RetryPolicy::Never | RetryPolicy::OnlyThrottled => true,
            // A server error is conclusive only if it repeats, and `Retry-After` is always obeyed.
            RetryPolicy::Minimal => {
                *outcome != ResponseClass::ServerError
                    && (retry_after.is_none() || attempt_count > 1)
            }
            RetryPolicy::Standard | RetryPolicy::Persistent => false,
        };
        if is_final || attempt_count >= max_attempts || self.limiter.clock.is_halted() {
            return None;
        }
        let backoff = Duration::from_millis(first_delay_ms << attempt_count.saturating_sub(1));
        let jittered = backoff.mul_f64(rand::random_range(0.75..1.25));
        Some(retry_after.map_or(jittered, |requested| requested.max(jittered)))
    }

    /// Ends the time of the last attempt. Returns true if the operation has taken too long.
    fn is_overdue(&self) -> bool {
        let state = &mut *self.lock_retry_state();
        state.active_duration +=
            (state.last_attempt_time.take()).map_or(Duration::ZERO, |time| time.elapsed());
        state.active_duration > self.profile.max_duration && !self.limiter.clock.is_cleaning()
    }
}

impl AdmissionPolicy for AttemptPacer<'_> {
    async fn admit_request(&self) -> bool {
        if self.is_overdue() {
            self.lock_retry_state().refusal = Some(TransportError::Timeout);
            return false;
        }
        let admission = self.wait_for_admission().await;
        let state = &mut *self.lock_retry_state();
        state.refusal =
            (admission.err() == Some(Refusal::Throttled)).then_some(TransportError::Throttled);
        state.last_ticket = admission.ok();
        let is_admitted = admission.is_ok() && self.limiter.count_request(self.profile.cost);
        if is_admitted {
            state.last_attempt_time = Some(Instant::now());
            (state.first_attempt_time).get_or_insert_with(|| self.limiter.clock.now());
        }
        is_admitted
    }

    fn record_response(
        &self,
        outcome: &ResponseClass,
        status: Option<u16>,
        allowance: Option<Allowance>,
    ) {
        let is_refused = *outcome == ResponseClass::Refused;
        if is_refused {
            (self.limiter.budget).refund_request(self.profile.cost.to_model_calls());
        }
        let state = &mut *self.lock_retry_state();
        // A principal's limit applies only once its credentials have been accepted.
        if let Some(ticket) = state.last_ticket
            && !matches!(outcome, ResponseClass::Failed(_))
            && (status != Some(401) || state.throttle_history.count > 0)
        {
            let history = std::mem::take(&mut state.throttle_history);
            let request = self.profile.request;
            (self.limiter.throttle).record_accept(request, ticket, history, is_refused, allowance);
        } else if let Some(ticket) = state.last_ticket
            && *outcome != ResponseClass::Failed(TransportError::Throttled)
        {
            (self.limiter.throttle).record_unmetered(self.profile.request.key, ticket);
        }
    }

    fn get_retry_delay(
        &self,
        attempt_count: u32,
        outcome: &ResponseClass,
        retry_after: Option<Duration>,
    ) -> Option<Duration> {
        let state = &mut *self.lock_retry_state();
        let failures = &mut state.failures;
        match outcome {
            ResponseClass::Failed(TransportError::Throttled) => failures.throttled_count += 1,
            ResponseClass::Failed(TransportError::Connect | TransportError::Tls) => {
                failures.connect_count += 1
            }
            _ => failures.ambiguous_count += 1,
        }
        // Throttled attempts have a limit of their own.
        let failure_count = match state.is_deferred {
            true => failures.connect_count + failures.ambiguous_count,
            false => attempt_count.min(failures.connect_count + failures.ambiguous_count),
        };
        let delay = match outcome {
            ResponseClass::Failed(TransportError::Throttled) => {
                self.get_throttled_delay(state, retry_after)
            }
            _ => self.get_failure_delay(failure_count, outcome, retry_after),
        };
        state.deferred_delay = delay.filter(|_| state.is_deferred);
        delay.filter(|_| !state.is_deferred)
    }
}
