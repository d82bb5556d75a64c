//! Spaces requests evenly, in the order in which they ask to be sent.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// A wait up to this long is skipped. Timers fire about 1 ms late, which would lower high rates.
const SLACK: Duration = Duration::from_millis(4);

/// How many more requests the target accepts before its window resets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allowance {
    pub remaining_count: u64,
    pub reset_after: Duration,
}

/// A limit on requests per second. Idle time earns no burst.
#[derive(Debug)]
pub struct RateLimiter {
    interval_nanos: u64,
    created_at: Instant,
    /// When the next request may be sent, in nanoseconds after `created_at`.
    next_slot_nanos: Mutex<u64>,
}

impl RateLimiter {
    pub fn new(requests_per_second: f64) -> Self {
        Self {
            interval_nanos: (1e9 / requests_per_second) as u64,
            created_at: Instant::now(),
            next_slot_nanos: Mutex::new(0),
        }
    }

    /// Waits for the next free slot, and delays later callers by `request_count` intervals.
    pub async fn acquire(&self, request_count: u64) {
        let delay = self.reserve_slots(request_count);
        if delay > SLACK {
            sleep(delay - SLACK / 2).await;
        }
    }

    /// Returns the time until the first reserved slot.
    fn reserve_slots(&self, request_count: u64) -> Duration {
        let mut next_slot_nanos =
            (self.next_slot_nanos.lock()).unwrap_or_else(PoisonError::into_inner);
        let now_nanos = self.created_at.elapsed().as_nanos() as u64;
        let slot_nanos = now_nanos.max(*next_slot_nanos);
        *next_slot_nanos =
            slot_nanos.saturating_add(self.interval_nanos.saturating_mul(request_count));
        Duration::from_nanos(slot_nanos - now_nanos)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    /// Returns how many milliseconds `acquire` waited.
    async fn measure_acquire(limiter: &RateLimiter, request_count: u64) -> u128 {
        let start = Instant::now();
        limiter.acquire(request_count).await;
        start.elapsed().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn spaces_concurrent_requests_in_order() {
        let limiter = RateLimiter::new(10.0);
        let delays = join_all([1; 4].map(|count| measure_acquire(&limiter, count))).await;
        assert_eq!(delays, [0, 98, 198, 298]);
    }

    #[tokio::test(start_paused = true)]
    async fn admits_a_batch_at_once_and_delays_the_next_request() {
        let limiter = RateLimiter::new(10.0);
        assert_eq!(measure_acquire(&limiter, 5).await, 0);
        assert_eq!(measure_acquire(&limiter, 1).await, 498);
    }

    #[tokio::test(start_paused = true)]
    async fn allows_no_burst_after_idle_time() {
        let limiter = RateLimiter::new(10.0);
        sleep(Duration::from_secs(60)).await;
        assert_eq!(measure_acquire(&limiter, 1).await, 0);
        assert_eq!(measure_acquire(&limiter, 1).await, 98);
    }

    #[tokio::test(start_paused = true)]
    async fn skips_waits_within_the_slack() {
        let limiter = RateLimiter::new(1000.0);
        for _ in 0..5 {
            assert_eq!(measure_acquire(&limiter, 1).await, 0);
        }
        assert_eq!(measure_acquire(&limiter, 1).await, 3);
    }
}
