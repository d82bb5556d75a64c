//! Faults that take effect only when requests overlap or are cancelled.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::faults::FaultFlag;
use super::request::ApiRequest;
use super::response::ApiResult;
use super::search::search_memories;
use super::state::SharedState;

/// The duration of a search while one of these faults is enabled.
const SEARCH_DURATION: Duration = Duration::from_millis(40);
/// The time after which the backend connection is recycled, discarding an unread response.
const IDLE_TIMEOUT: Duration = Duration::from_millis(500);

pub const RACE_FAULTS: [FaultFlag; 3] = [
    FaultFlag::ReplyByRequestId,
    FaultFlag::AbandonedReply,
    FaultFlag::PooledConnection,
];

pub async fn search_with_race(
    shared: &SharedState,
    fault: FaultFlag,
    request: &ApiRequest,
) -> ApiResult {
    match fault {
        FaultFlag::ReplyByRequestId => search_coalesced(shared, request).await,
        FaultFlag::AbandonedReply => search_on_reused_connection(shared, request).await,
        _ => {
            shared.lock().races.connection_owner = Some(request.account().clone());
            sleep(SEARCH_DURATION).await;
            search_memories(&mut shared.lock(), request)
        }
    }
}

async fn search_coalesced(shared: &SharedState, request: &ApiRequest) -> ApiResult {
    let result = {
        let (mut state, now) = (shared.lock(), Instant::now());
        let own_result = search_memories(&mut state, request);
        let in_flight = &mut state.races.in_flight;
        in_flight.retain(|_, (ready_at, _)| *ready_at > now);
        match request.get_header("x-request-id").map(str::to_owned) {
            Some(id) => (in_flight
                .entry(id)
                .or_insert((now + SEARCH_DURATION, own_result))
                .1)
                .clone(),
            None => own_result,
        }
    };
    sleep(SEARCH_DURATION).await;
    result
}

async fn search_on_reused_connection(shared: &SharedState, request: &ApiRequest) -> ApiResult {
    /// Stores the unread result if the handler is dropped because the client disconnected.
    struct CancellationGuard<'a>(&'a SharedState, Option<ApiResult>);
    impl Drop for CancellationGuard<'_> {
        fn drop(&mut self) {
            if let Some(result) = self.1.take() {
                self.0.lock().races.abandoned = Some((Instant::now(), result));
            }
        }
    }

    let own_result = search_memories(&mut shared.lock(), request);
    let mut guard = CancellationGuard(shared, Some(own_result.clone()));
    sleep(SEARCH_DURATION).await;
    guard.1 = None;
    let abandoned = shared.lock().races.abandoned.take();
    let abandoned = abandoned.filter(|(abandoned_at, _)| abandoned_at.elapsed() < IDLE_TIMEOUT);
    abandoned.map_or(own_result, |(_, result)| result)
}
