//! Estimates a rate limit from the requests that it accepted, and spaces requests below it.

use std::time::Duration;

use tokio::time::Instant;

/// A limit is worth a pace only if it accepted fewer requests than this for each throttled one.
const MIN_ACCEPTED_PER_THROTTLED: u64 = 40;
/// With fewer accepted requests, a first long block may be an outage and not a window.
const MIN_WINDOW_SAMPLE: u64 = 20;
/// A longer block is the rest of a window, in which idle time earns no further requests.
const MAX_SHORT_BLOCK: Duration = Duration::from_secs(5);
/// The samples that set the lowest rate. A pace would bias the later ones.
const FLOOR_SAMPLE_COUNT: u32 = 3;
/// The lowest rate as a share of those samples' throughput. Throttling that continues below it is
/// random, so a lower rate would only cost time.
const FLOOR_SHARE: f64 = 0.4;
/// Requests a second above which a pace has no effect.
const MAX_RATE: f64 = 1e4;
/// Timers fire late by about this much, which would lower high rates.
const TIMER_SLACK: Duration = Duration::from_millis(4);

/// What a gate observed between the ends of two blocks.
pub struct Sample {
    pub accepted_count: u64,
    pub throttled_count: u64,
    pub duration: Duration,
    pub idle_duration: Duration,
    pub block_duration: Duration,
    /// It began with no block, so it includes a full bucket's burst.
    pub is_first: bool,
}

/// What is known of one limit. All principals share one, since they usually have the same limit.
#[derive(Default)]
pub struct RateEstimate {
    last_rate: Option<f64>,
    sample_count: u32,
    floor_accepted_count: u64,
    floor_duration: Duration,
}

impl RateEstimate {
    /// The pace after `sample`, or `None` if waiting for the occasional block costs less.
    pub fn select_pace(
        &mut self,
        sample: &Sample,
        previous: Option<Pace>,
        now: Instant,
    ) -> Option<Pace> {
        let is_long = sample.block_duration > MAX_SHORT_BLOCK;
        let min_accepted_count = MIN_ACCEPTED_PER_THROTTLED * sample.throttled_count;
        if sample.accepted_count == 0 {
            return previous;
        } else if previous.is_none() && sample.accepted_count >= min_accepted_count {
            return None;
        }
        let rate = if sample.is_first && !(is_long && sample.accepted_count >= MIN_WINDOW_SAMPLE) {
            self.last_rate?
        } else {
            let max_rate = previous.map_or(MAX_RATE, |pace| 0.8 * pace.get_rate());
            let rate = self.add_sample(sample, is_long, max_rate);
            *self.last_rate.insert(rate)
        };
        Some(Pace {
            base_rate: rate,
            next_slot: now + Duration::from_secs_f64(1.0 / rate),
            sent_count: 0,
            // One short sample may be chance, so it is tested sooner.
            growth_count: match self.sample_count {
                ..=1 if !is_long => MIN_ACCEPTED_PER_THROTTLED / 4,
                _ => min_accepted_count.min(2 * MIN_ACCEPTED_PER_THROTTLED),
            },
        })
    }

    fn add_sample(&mut self, sample: &Sample, is_long: bool, max_rate: f64) -> f64 {
        let busy_duration = match is_long {
            true => sample.duration,
            false => {
                (sample.duration.saturating_sub(sample.idle_duration)).max(sample.duration / 3)
            }
        };
        let throughput =
            |count: u64, duration: Duration| count as f64 / duration.max(TIMER_SLACK).as_secs_f64();
        self.sample_count += 1;
        if self.sample_count <= FLOOR_SAMPLE_COUNT || is_long {
            self.floor_accepted_count += sample.accepted_count;
            self.floor_duration += sample.duration;
        }
        let rate = (0.9 * throughput(sample.accepted_count, busy_duration)).min(max_rate);
        match is_long {
            true => rate,
            false => {
                rate.max(FLOOR_SHARE * throughput(self.floor_accepted_count, self.floor_duration))
            }
        }
    }
}

/// An even spacing of requests. Its rate grows, slowly at first, until the target throttles again.
#[derive(Clone, Copy)]
pub struct Pace {
    pub next_slot: Instant,
    base_rate: f64,
    sent_count: u64,
    /// The requests after which the rate has grown by a tenth. After twice as many it has doubled.
    growth_count: u64,
}

impl Pace {
    fn get_rate(&self) -> f64 {
        let progress = self.sent_count as f64 / self.growth_count.max(1) as f64;
        (self.base_rate * (0.1 * progress.powi(3)).exp()).min(MAX_RATE)
    }

    /// Uses `request_count` slots, and returns the time of the last.
    pub fn reserve_slots(&mut self, request_count: u64, now: Instant) -> Instant {
        let interval = Duration::from_secs_f64(1.0 / self.get_rate());
        let first_slot = self.next_slot.max(now - TIMER_SLACK);
        self.next_slot = first_slot + interval.mul_f64(request_count as f64);
        self.sent_count += request_count;
        self.next_slot - interval
    }
}
