//! The Memory calls that take more than one request.

use serde_json::{Value, json};

use super::memory_cache::get_cached_memory;
use super::response::get_items;
use super::sdk::send_through_sdk;
use crate::history::{ResponseClass, TransportError};
use crate::transport::attempt::AttemptContext;
use crate::transport::response::{AttemptResponse, add_marker_matches};

/// An input field that is not part of the API. It holds the strategy id to leave out.
pub(super) const OTHER_STRATEGIES_FIELD: &str = "tryStrategiesOtherThan";

/// Sends `operation`, and any further requests that its input calls for.
pub(super) async fn send_memory_call(
    attempt: &AttemptContext<'_>,
    operation: &str,
    input: Value,
) -> Result<AttemptResponse, TransportError> {
    let mut response = send_through_sdk(attempt, operation, input.clone(), None).await?;
    let is_success = response.outcome == ResponseClass::Success;
    if input.get(OTHER_STRATEGIES_FIELD).is_some() {
        return try_other_strategies(attempt, operation, input, response).await;
    }
    // Whether a filter on the default branch matches its events is unverified.
    if input["filter"]["branch"]["name"] == "main"
        && is_unmatched(operation, &response, input.get("nextToken").is_some())
    {
        let mut input = input;
        input["filter"]["branch"] = Value::Null;
        let unfiltered = send_through_sdk(attempt, operation, input, None);
        return Ok(response.chain_request(attempt.admission, unfiltered).await);
    }
    // A fork shows its root's history only to a listing of the new branch.
    if operation == "CreateEvent" && is_success && input["branch"]["rootEventId"].is_string() {
        let mut listing = input.clone();
        listing["includePayloads"] = true.into();
        listing["filter"] =
            json!({ "branch": { "name": input["branch"]["name"], "includeParentBranches": true } });
        let mut listed = send_follow_up(attempt, "ListEvents", listing).await;
        add_other_attempt(&mut response, &mut listed);
        if let ResponseClass::Failed(error) = listed.outcome {
            response.record_failure(error);
        }
    }
    Ok(response)
}

/// True for an empty page, or for the rejection of a token that belongs to another listing.
fn is_unmatched(operation: &str, response: &AttemptResponse, has_token: bool) -> bool {
    response.outcome == ResponseClass::Success && get_items(operation, response).is_empty()
        || has_token && response.status == Some(400)
}

/// A policy may allow a request only if it names some strategy. Returns the first response that
/// has records or is inconclusive, or else `first`.
async fn try_other_strategies(
    attempt: &AttemptContext<'_>,
    operation: &str,
    mut input: Value,
    mut first: AttemptResponse,
) -> Result<AttemptResponse, TransportError> {
    let has_token = input.get("nextToken").is_some();
    if first.status != Some(403) && !(has_token && first.status == Some(400)) {
        return Ok(first);
    }
    let memory = get_cached_memory(attempt, &input).await;
    let mut ids: Vec<&str> = (memory.namespaces.iter())
        .map(|namespace| namespace.strategy_id.as_str())
        .filter(|id| input[OTHER_STRATEGIES_FIELD] != *id)
        .collect();
    ids.dedup();
    for id in ids {
        match input.get_mut("searchCriteria") {
            Some(criteria) => criteria["memoryStrategyId"] = id.into(),
            None => input["memoryStrategyId"] = id.into(),
        }
        let mut other = send_follow_up(attempt, operation, input.clone()).await;
        let is_decisive = match other.outcome {
            ResponseClass::Refused => false,
            ResponseClass::Success => has_token || !get_items(operation, &other).is_empty(),
            _ => true,
        };
        if is_decisive {
            add_other_attempt(&mut other, &mut first);
            return Ok(other);
        }
        add_other_attempt(&mut first, &mut other);
    }
    Ok(first)
}

pub(super) async fn send_follow_up(
    attempt: &AttemptContext<'_>,
    operation: &str,
    input: Value,
) -> AttemptResponse {
    if !attempt.admission.admit_follow_up().await {
        return TransportError::Stopped.into();
    }
    (send_through_sdk(attempt, operation, input, None).await).unwrap_or_else(AttemptResponse::from)
}

fn add_other_attempt(response: &mut AttemptResponse, other: &mut AttemptResponse) {
    response.earlier_request_count += other.earlier_request_count + 1;
    response.byte_count += other.byte_count;
    add_marker_matches(&mut response.marker_matches, other.marker_matches.drain(..));
}
