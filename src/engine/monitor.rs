//! Observes and stops a run from outside.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::history::Stop;

/// Reports a run's progress, and stops the run.
#[derive(Default)]
pub struct Monitor {
    pub(super) stop: watch::Sender<Option<Stop>>,
    pub(super) request_count: AtomicUsize,
    pub(super) case_count: AtomicUsize,
    pub(super) completed_case_count: AtomicUsize,
    pub(super) planned_count: AtomicUsize,
    pub(super) planned_done_count: AtomicUsize,
    current_activity: Mutex<Activity>,
}

#[derive(Clone, Default)]
struct Activity {
    name: &'static str,
    wait: Option<(String, Instant)>,
}

/// A snapshot of a run's progress.
pub struct Progress {
    pub activity: &'static str,
    pub requests: usize,
    pub cases: usize,
    pub cases_done: usize,
    /// The requests that the run expects to send, without further pages, polls and retries.
    pub planned_requests: usize,
    /// The requests so far, counted in the same way. It may exceed `planned_requests`.
    pub planned_requests_done: usize,
    /// The reason for the longest current wait, and its remaining time.
    pub wait: Option<(String, Duration)>,
}

impl Monitor {
    /// Ends probing. The run still cleans up and reports.
    pub fn stop(&self, reason: Stop) {
        self.stop.send_if_modified(|stop| {
            let is_first = stop.is_none();
            stop.get_or_insert(reason);
            is_first
        });
    }

    pub fn stopped(&self) -> Option<Stop> {
        *self.stop.borrow()
    }

    pub fn progress(&self) -> Progress {
        let Activity {
            name: activity,
            wait,
        } = self.current_activity().clone();
        let get_remaining = |(reason, deadline): (String, Instant)| {
            Some((reason, deadline.checked_duration_since(Instant::now())?))
        };
        Progress {
            activity,
            requests: self.request_count.load(Relaxed),
            cases: self.case_count.load(Relaxed),
            cases_done: self.completed_case_count.load(Relaxed),
            planned_requests: self.planned_count.load(Relaxed),
            planned_requests_done: self.planned_done_count.load(Relaxed),
            wait: wait.and_then(get_remaining),
        }
    }

    pub(super) async fn wait_until_stopped(&self) {
        // The sender lives in `self`, so this cannot fail.
        let _ = self.stop.subscribe().wait_for(Option::is_some).await;
    }

    pub(super) fn begin_activity(&self, activity: &'static str) {
        tracing::info!(activity);
        *self.current_activity() = Activity {
            name: activity,
            wait: None,
        };
    }

    pub(super) fn report_wait(&self, duration: Duration, reason: impl FnOnce() -> String) {
        let deadline = Instant::now() + duration;
        let mut current_activity = self.current_activity();
        if current_activity
            .wait
            .as_ref()
            .is_none_or(|(_, other)| *other < deadline)
        {
            current_activity.wait = Some((reason(), deadline));
        }
    }

    fn current_activity(&self) -> std::sync::MutexGuard<'_, Activity> {
        self.current_activity
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
