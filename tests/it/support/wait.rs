//! Polling with a timeout.

use std::time::{Duration, Instant};

/// Long enough for a whole run on a loaded machine.
const WAIT_TIMEOUT: Duration = Duration::from_secs(300);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Polls `condition` until it is true. Returns false if `WAIT_TIMEOUT` elapses first.
#[must_use]
pub fn wait_until(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    true
}
