//! When one principal, or the whole run, may send its next request.

use std::time::Duration;

use tokio::time::Instant;

use super::pace::{Pace, RateEstimate, Sample};
use crate::rate_limiter::Allowance;

/// The waits after consecutive throttled requests. The first five outlast a one-minute window.
const BACKOFF_MILLISECONDS: [u64; 6] = [200, 1_000, 5_000, 15_000, 40_000, 30_000];
/// How long the others wait for the response to the one request that tests a limit.
const TRIAL_DURATION: Duration = Duration::from_secs(2);
/// A longer gap between requests is idle time.
const MIN_IDLE_GAP: Duration = Duration::from_secs(1);
/// After this long without a request, a limit has forgotten the earlier ones.
const MAX_IDLE_GAP: Duration = Duration::from_mins(1);

/// The wait after `failure_count` earlier failures. `Retry-After` is trusted the first time.
pub fn select_backoff(failure_count: u32, retry_after: Option<Duration>) -> Duration {
    let index = (failure_count as usize).min(BACKOFF_MILLISECONDS.len() - 1);
    let backoff = Duration::from_millis(BACKOFF_MILLISECONDS[index]);
    match retry_after {
        Some(requested) if failure_count == 0 => requested,
        _ => backoff.max(retry_after.unwrap_or_default()),
    }
}

/// Lasts from a throttled request until the target accepts one that was sent after it.
pub struct Block {
    pub start: Instant,
    pub until: Instant,
    /// Cleanup has tested a block that it cannot wait for.
    pub has_final_trial: bool,
    last_failure: Instant,
    /// Requests that were in flight together count once.
    failure_count: u32,
    throttled_count: u64,
    /// The gate's `sent_count` when the block began.
    sent_count: u64,
    /// How many of those requests were throttled.
    sent_before_count: u64,
}

/// The time since the last block.
struct Period {
    start: Instant,
    sent_count: u64,
    idle_duration: Duration,
    is_first: bool,
}

/// The last [`Allowance`] of a response.
struct Window {
    /// The number of the request that got the response.
    sequence: u64,
    max_sent_count: u64,
    reset_time: Instant,
}

#[derive(Default)]
pub struct Gate {
    pub block: Option<Block>,
    sent_count: u64,
    pace: Option<Pace>,
    window: Option<Window>,
    period: Option<Period>,
    last_send: Option<Instant>,
    trial_end: Option<Instant>,
}

impl Gate {
    /// When the target last said that it accepts `request_count` more requests.
    pub fn get_reopening_time(&self, request_count: u64) -> Option<Instant> {
        let window = (self.window.as_ref())
            .filter(|window| self.sent_count + request_count > window.max_sent_count);
        (window.map(|window| window.reset_time)).max(self.block.as_ref().map(|block| block.until))
    }

    /// The earliest time for a single request.
    pub fn get_ready_time(&self) -> Option<Instant> {
        let next_slot = self.pace.map(|pace| pace.next_slot);
        self.get_reopening_time(1)
            .max(self.trial_end)
            .max(next_slot)
    }

    pub fn is_paced(&self) -> bool {
        self.pace.is_some()
    }

    pub fn reopen(&mut self) {
        (self.block, self.trial_end) = (None, None);
    }

    /// Returns true if the request that was sent at `send_time` was testing the limit.
    pub fn end_trial(&mut self, send_time: Instant) -> bool {
        let is_own = |end: &mut Instant| *end == send_time + TRIAL_DURATION;
        self.trial_end.take_if(is_own).is_some()
    }

    pub fn clear_pace(&mut self) {
        (self.pace, self.period) = (None, None);
    }

    /// Uses `request_count` slots of the pace, and returns the time of the last.
    pub fn reserve_slots(&mut self, request_count: u64, now: Instant) -> Option<Instant> {
        let pace = self.pace.as_mut()?;
        Some(pace.reserve_slots(request_count, now))
    }

    /// Returns the request's sequence number. Call it before [`Self::reserve_slots`].
    pub fn record_send(&mut self, now: Instant) -> u64 {
        let busy_until = self.last_send.replace(now).max(self.get_ready_time());
        let gap = busy_until.map_or(Duration::MAX, |time| now.saturating_duration_since(time));
        match &mut self.period {
            Some(_) if self.block.is_some() => {}
            Some(period) if gap < MAX_IDLE_GAP => {
                period.idle_duration += if gap > MIN_IDLE_GAP {
                    gap
                } else {
                    Duration::ZERO
                }
            }
            _ => self.begin_period(now, self.sent_count, true),
        }
        if self.get_reopening_time(1).is_some() {
            self.trial_end = Some(now + TRIAL_DURATION);
        }
        self.sent_count += 1;
        self.sent_count
    }

    fn begin_period(&mut self, start: Instant, sent_count: u64, is_first: bool) {
        self.period = Some(Period {
            start,
            sent_count,
            idle_duration: Duration::ZERO,
            is_first,
        });
    }

    /// Blocks the gate. Returns true if it was open.
    pub fn record_throttle(
        &mut self,
        send_time: Instant,
        retry_after: Option<Duration>,
        now: Instant,
    ) -> bool {
        let was_open = self.block.is_none();
        let block = self.block.get_or_insert(Block {
            start: now,
            until: now,
            has_final_trial: false,
            last_failure: now,
            failure_count: 0,
            throttled_count: 0,
            sent_count: self.sent_count,
            sent_before_count: 0,
        });
        block.throttled_count += 1;
        block.sent_before_count += u64::from(was_open || send_time <= block.start);
        let delay = if was_open || send_time > block.last_failure {
            block.failure_count += 1;
            (block.last_failure, self.trial_end) = (now, None);
            select_backoff(block.failure_count - 1, retry_after)
        } else {
            retry_after.unwrap_or_default()
        };
        block.until = block.until.max(now + delay);
        was_open
    }

    /// Ends the block if this request was sent after its last failure. With an `estimate`, the
    /// period that ends here sets the pace. Returns true if the gate may have opened.
    pub fn record_accept(
        &mut self,
        (sequence, send_time): (u64, Instant),
        estimate: Option<&mut RateEstimate>,
        now: Instant,
    ) -> bool {
        let Some(block) = (self.block).take_if(|block| send_time > block.last_failure) else {
            return self.block.is_none() && self.trial_end.take().is_some();
        };
        if let (Some(estimate), Some(period)) = (estimate, &self.period) {
            let sent_count = block.sent_count.saturating_sub(period.sent_count);
            let sample = Sample {
                accepted_count: sent_count.saturating_sub(block.sent_before_count),
                throttled_count: block.throttled_count,
                duration: send_time - period.start,
                idle_duration: period.idle_duration,
                block_duration: block.until.min(now) - block.start,
                is_first: period.is_first,
            };
            self.pace = estimate.select_pace(&sample, self.pace, send_time);
        }
        self.trial_end = None;
        self.begin_period(send_time, sequence - 1, false);
        true
    }

    /// Applies the allowance of the response to request `sequence`, unless a later one has.
    pub fn record_allowance(&mut self, sequence: u64, allowance: Option<Allowance>, now: Instant) {
        if (self.window.as_ref()).is_some_and(|window| window.sequence > sequence) {
            return;
        }
        match allowance {
            // One request is spared, because requests may overtake each other.
            Some(allowance) => {
                let spendable_count = allowance.remaining_count.saturating_sub(1);
                self.window = Some(Window {
                    sequence,
                    max_sent_count: sequence.saturating_add(spendable_count),
                    reset_time: now + allowance.reset_after,
                })
            }
            None => drop(self.window.take_if(|window| window.reset_time <= now)),
        }
    }
}
