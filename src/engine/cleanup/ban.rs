//! Waits for a short ban or lockout to end, so that cleanup can reach the target.

use std::time::Duration;

use crate::engine::services::Services;

/// The waits between checks. They outlast a ban of two minutes.
const DELAY_SECONDS: [u64; 11] = [1, 2, 4, 8, 8, 10, 15, 15, 20, 20, 22];

/// Returns true if the run was blocked, and no longer is.
pub async fn wait_until_unblocked(services: &Services) -> bool {
    let (clock, dispatcher) = (&services.run.clock, &services.dispatcher);
    let Some(check) = dispatcher.access.find_ban_check() else {
        return false;
    };
    let is_blocked = async || {
        let result = dispatcher.send_check(check.clone()).await;
        result.is_ok_and(|result| dispatcher.access.is_blocked(&result.response.observation))
    };
    if !is_blocked().await {
        return false;
    }
    for (index, seconds) in DELAY_SECONDS.into_iter().enumerate() {
        let time_left = Duration::from_secs(DELAY_SECONDS[index..].iter().sum());
        let format_reason = || "a ban or lockout to end".into();
        clock.monitor.report_wait(time_left, format_reason);
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        if !is_blocked().await {
            clock.monitor.begin_activity("cleaning up");
            return true;
        }
    }
    dispatcher.access.give_up();
    false
}
