//! Formats a run's progress, with a remaining time only if the recent pace supports one.

use std::collections::VecDeque;
use std::time::Duration;

use indicatif::HumanDuration;

use crate::engine::Progress;

/// The remaining time is estimated from the pace over this long. It spans a rate limit's window.
const PACE_WINDOW: Duration = Duration::from_secs(90);
/// A shorter wait is not worth naming.
const MIN_NAMED_WAIT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct ProgressFormatter {
    /// The elapsed time and the planned requests done, at each recent line.
    samples: VecDeque<(Duration, usize)>,
}

impl ProgressFormatter {
    pub fn format_line(&mut self, progress: &Progress, elapsed: Duration) -> String {
        let Progress {
            activity,
            requests,
            cases,
            cases_done,
            ..
        } = progress;
        let outlook = self.format_outlook(progress, elapsed);
        format!("{activity}: {cases_done} of {cases} cases, {requests} requests{outlook}")
    }

    fn format_outlook(&mut self, progress: &Progress, elapsed: Duration) -> String {
        let (planned_count, done_count) =
            (progress.planned_requests, progress.planned_requests_done);
        self.samples.push_back((elapsed, done_count));
        let mut start = (Duration::ZERO, 0);
        if elapsed > PACE_WINDOW {
            self.samples
                .retain(|(time, _)| elapsed - *time <= PACE_WINDOW);
            start = self.samples[0];
        }
        let (duration, recent_count) = (elapsed - start.0, done_count.saturating_sub(start.1));
        match &progress.wait {
            Some((reason, remaining)) if *remaining > MIN_NAMED_WAIT => {
                format!("; waiting up to {} for {reason}", HumanDuration(*remaining))
            }
            _ if done_count >= planned_count => {
                format!("; past the {planned_count} requests that were planned")
            }
            _ if recent_count == 0 => {
                format!("; no planned request for {}", HumanDuration(duration))
            }
            _ => {
                let ratio = (planned_count - done_count) as f64 / recent_count as f64;
                let remaining = duration.mul_f64(ratio).max(Duration::from_secs(1));
                format!("; about {} left", HumanDuration(remaining))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The outlook after a line every 10 s, with these counts out of 1,000 planned requests.
    fn format_last_outlook(done_counts: impl IntoIterator<Item = usize>) -> String {
        let mut formatter = ProgressFormatter::default();
        let lines = (1..).zip(done_counts).map(|(number, done_count)| {
            let progress = Progress {
                activity: "probing",
                requests: done_count,
                cases: 100,
                cases_done: 50,
                planned_requests: 1000,
                planned_requests_done: done_count,
                wait: None,
            };
            formatter.format_outlook(&progress, Duration::from_secs(10 * number))
        });
        Vec::from_iter(lines).pop().unwrap()
    }

    #[test]
    fn estimates_remaining_time_from_recent_pace() {
        assert_eq!(format_last_outlook([250]), "; about 30 seconds left");
        assert_eq!(format_last_outlook(900..=940), "; about 10 minutes left");
    }

    #[test]
    fn promises_no_time_when_stalled_or_past_the_plan() {
        assert!(format_last_outlook([990; 20]).starts_with("; no planned request for"));
        assert!(format_last_outlook([1200]).starts_with("; past the 1000 requests"));
    }
}
