//! Stops a run at its first confirmed leak.

use std::time::{Duration, Instant};

use crate::engine::{Engine, Monitor};
use crate::history::Stop;
use crate::judge;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Keeps the judge's share of the engine's thread at a tenth or less.
const INTERVAL_PER_JUDGEMENT: u32 = 10;

/// Judges the history as it grows. Never completes.
pub async fn stop_at_first_leak(engine: &Engine, monitor: &Monitor) {
    loop {
        let start = Instant::now();
        if judge::has_confirmed_leak(&engine.history()) {
            monitor.stop(Stop::LeakFound);
            return std::future::pending().await;
        }
        tokio::time::sleep(MIN_POLL_INTERVAL.max(start.elapsed() * INTERVAL_PER_JUDGEMENT)).await;
    }
}
