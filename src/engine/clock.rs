//! The run's time, its deadline, and the waits that a stop interrupts.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use tokio::time::Instant;

use super::abort::{Abortable, CaseAbort};
use super::monitor::Monitor;
use crate::history::{Micros, Stop};

/// The share of `--timeout` that probing may use. The rest is reserved for cleanup.
pub const PROBING_SHARE: f64 = 0.75;

/// Based on `tokio::time`, so that a dry run or a test on paused time skips every wait.
pub struct RunClock {
    pub(super) monitor: Arc<Monitor>,
    start: Instant,
    start_timestamp: jiff::Timestamp,
    timeout: Option<Duration>,
    last_time: AtomicU64,
    is_cleaning: AtomicBool,
}

impl RunClock {
    pub(super) fn new(monitor: Arc<Monitor>, timeout: Option<Duration>) -> Self {
        Self {
            monitor,
            start: Instant::now(),
            start_timestamp: jiff::Timestamp::now(),
            timeout,
            last_time: AtomicU64::new(0),
            is_cleaning: AtomicBool::new(false),
        }
    }

    /// Strictly increasing, so that a start time also identifies its operation.
    pub fn now(&self) -> Micros {
        let now = to_micros(self.start.elapsed()).max(self.last_time.load(Relaxed) + 1);
        self.last_time.store(now, Relaxed);
        now
    }

    pub(super) fn get_timestamp(&self) -> jiff::Timestamp {
        self.start_timestamp + self.start.elapsed()
    }

    pub(super) fn begin_cleanup(&self) {
        self.is_cleaning.store(true, Relaxed);
        self.monitor.begin_activity("cleaning up");
    }

    /// Awaits `removal` under the rules of cleanup. No other request may be in flight.
    pub(super) async fn run_as_cleanup(&self, removal: impl Future<Output = ()>) {
        self.is_cleaning.store(true, Relaxed);
        let timeout = self.get_time_left().unwrap_or(Duration::MAX);
        tokio::time::timeout(timeout, removal).await.ok();
        self.is_cleaning.store(false, Relaxed);
    }

    pub(super) fn is_cleaning(&self) -> bool {
        self.is_cleaning.load(Relaxed)
    }

    /// True if the run has been stopped. Cleanup ignores a stop.
    pub(super) fn is_halted(&self) -> bool {
        !self.is_cleaning() && self.monitor.stopped().is_some()
    }

    /// Completes when [`Self::is_halted`] is true.
    pub(super) async fn wait_until_halted(&self) {
        match self.is_cleaning() {
            true => std::future::pending().await,
            false => self.monitor.wait_until_stopped().await,
        }
    }

    /// The time left for probing, or for cleanup once that has begun.
    pub(super) fn get_time_left(&self) -> Option<Duration> {
        let share = if self.is_cleaning() {
            1.0
        } else {
            PROBING_SHARE
        };
        Some((self.timeout?.mul_f64(share)).saturating_sub(self.start.elapsed()))
    }

    /// Awaits `probing`, and stops the run when the time for probing has passed.
    pub(super) async fn enforce_timeout(&self, probing: impl Future<Output = ()>) {
        let watchdog = async {
            if let Some(time_left) = self.get_time_left() {
                tokio::time::sleep(time_left).await;
                self.monitor.stop(Stop::OutOfTime);
            }
            std::future::pending().await
        };
        tokio::select! {
            () = probing => {}
            () = watchdog => {}
        }
    }

    /// Sleeps until `duration` after `change_time`. The progress line shows `reason`.
    pub async fn wait_until_settled(
        &self,
        change_time: Micros,
        duration: Duration,
        reason: &str,
    ) -> Abortable {
        let deadline = Duration::from_micros(change_time) + duration;
        if to_micros(deadline) <= self.now() {
            return Ok(());
        }
        let time_left = deadline.saturating_sub(self.start.elapsed());
        self.monitor.report_wait(time_left, || reason.to_owned());
        self.sleep(time_left).await
    }

    /// Fails if the run is stopped first.
    pub async fn sleep(&self, duration: Duration) -> Abortable {
        if duration.is_zero() {
            return Ok(());
        }
        tokio::select! {
            () = tokio::time::sleep(duration) => Ok(()),
            () = self.wait_until_halted() => Err(CaseAbort::Stopped),
        }
    }
}

pub fn to_micros(duration: Duration) -> Micros {
    duration.as_micros() as Micros
}
