//! The engine's rules for when a request may be sent or retried.

pub mod headers;

use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::history::ResponseClass;
use crate::rate_limiter::Allowance;

/// Applies the run's rate limit, request budget and retry rules.
pub trait AdmissionPolicy: Sync {
    /// Waits until the next request may be sent. Returns false once the run has stopped.
    fn admit_request(&self) -> impl Future<Output = bool> + Send;

    /// Observes the response to each attempt, with its HTTP status and its rate limit headers.
    fn record_response(&self, _: &ResponseClass, _: Option<u16>, _: Option<Allowance>) {}

    /// The delay before the next attempt after `attempt_count` have failed, or `None` to give up.
    fn get_retry_delay(
        &self,
        attempt_count: u32,
        outcome: &ResponseClass,
        retry_after: Option<Duration>,
    ) -> Option<Duration>;
}

/// [`AdmissionPolicy`] as a trait object, for the further requests of one attempt, such as redirects.
pub(super) trait DynAdmissionPolicy: Sync {
    fn admit_follow_up(&self) -> BoxFuture<'_, bool>;

    fn get_follow_up_retry_delay(
        &self,
        attempt_count: u32,
        outcome: &ResponseClass,
        retry_after: Option<Duration>,
    ) -> Option<Duration>;
}

impl<P: AdmissionPolicy> DynAdmissionPolicy for P {
    fn admit_follow_up(&self) -> BoxFuture<'_, bool> {
        Box::pin(self.admit_request())
    }

    fn get_follow_up_retry_delay(
        &self,
        attempt_count: u32,
        outcome: &ResponseClass,
        retry_after: Option<Duration>,
    ) -> Option<Duration> {
        self.get_retry_delay(attempt_count, outcome, retry_after)
    }
}

/// Admits requests as the wrapped policy does, and never retries.
pub(super) struct NoRetries<'a, P>(pub &'a P);

impl<P: AdmissionPolicy> AdmissionPolicy for NoRetries<'_, P> {
    fn admit_request(&self) -> impl Future<Output = bool> + Send {
        self.0.admit_request()
    }

    fn get_retry_delay(&self, _: u32, _: &ResponseClass, _: Option<Duration>) -> Option<Duration> {
        None
    }
}
