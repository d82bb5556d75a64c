//! Applies the load options to discovery's requests, and stops them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::engine::{Monitor, Options};
use crate::history::{ResponseClass, Stop, TransportError};
use crate::rate_limiter::RateLimiter;
use crate::transport::AdmissionPolicy;

const MAX_ATTEMPTS: u32 = 9;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const MAX_CONSECUTIVE_FAILURES: usize = 12;

pub struct Pacer {
    pub monitor: Arc<Monitor>,
    pub permits: Semaphore,
    rate_limiter: RateLimiter,
    /// Cleanup has the last quarter of `--timeout`.
    deadline: Option<Instant>,
    is_cleaning: AtomicBool,
    request_count: AtomicUsize,
    consecutive_failure_count: AtomicUsize,
}

impl Pacer {
    pub fn new(options: &Options, monitor: Arc<Monitor>) -> Self {
        Self {
            monitor,
            permits: Semaphore::new(options.concurrency),
            rate_limiter: RateLimiter::new(options.get_effective_rate()),
            deadline: options
                .timeout
                .map(|timeout| Instant::now() + timeout.mul_f64(0.75)),
            is_cleaning: AtomicBool::new(false),
            request_count: AtomicUsize::new(0),
            consecutive_failure_count: AtomicUsize::new(0),
        }
    }

    pub fn request_count(&self) -> usize {
        self.request_count.load(Relaxed)
    }

    /// From now on, requests are sent even after a stop.
    pub fn begin_cleanup(&self) {
        self.is_cleaning.store(true, Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        if self
            .deadline
            .is_some_and(|deadline| Instant::now() > deadline)
        {
            self.monitor.stop(Stop::OutOfTime);
        }
        self.monitor.stopped().is_some() && !self.is_cleaning.load(Relaxed)
    }

    /// Stops discovery once the target no longer responds.
    pub fn record_outcome(&self, class: &ResponseClass) {
        use TransportError::{Connect, Throttled, Timeout, Tls};
        if !matches!(
            class,
            ResponseClass::Failed(Connect | Throttled | Timeout | Tls)
        ) {
            self.consecutive_failure_count.store(0, Relaxed);
        } else if self.consecutive_failure_count.fetch_add(1, Relaxed) >= MAX_CONSECUTIVE_FAILURES {
            self.monitor.stop(Stop::TargetFailing);
        }
    }
}

/// The policy for one request.
pub struct RequestPolicy<'a> {
    pub pacer: &'a Pacer,
    /// Otherwise it is retried only if throttled, since it may have taken effect.
    pub is_repeatable: bool,
}

impl AdmissionPolicy for RequestPolicy<'_> {
    async fn admit_request(&self) -> bool {
        if self.pacer.is_stopped() {
            return false;
        }
        self.pacer.rate_limiter.acquire(1).await;
        self.pacer.request_count.fetch_add(1, Relaxed);
        true
    }

    fn get_retry_delay(
        &self,
        attempt_count: u32,
        outcome: &ResponseClass,
        retry_after: Option<Duration>,
    ) -> Option<Duration> {
        use TransportError::{Connect, Gateway, Throttled, Truncated};
        let max_attempts = match outcome {
            ResponseClass::Failed(Throttled) => MAX_ATTEMPTS,
            ResponseClass::ServerError if self.is_repeatable => 2,
            ResponseClass::Failed(Connect | Gateway | Truncated) if self.is_repeatable => 3,
            _ => 1,
        };
        let delay = retry_after
            .unwrap_or_default()
            .max(Duration::from_millis(25 << attempt_count.min(MAX_ATTEMPTS)));
        (attempt_count < max_attempts && delay <= MAX_RETRY_AFTER).then_some(delay)
    }
}
