//! InvokeHarness, behind a backend that binds `actorId` to the caller.

use serde_json::json;

use super::agent::{Turn, run_turn};
use super::documents::get_text;
use super::invocation::{SESSION_HEADER, get_tagged_user};
use super::shapes::RUNTIME_SESSION_ID;
use super::state::AwsState;
use super::wire::{AwsError, AwsResult, MockRequest, build_event_stream, split_into_chunks};

pub fn invoke_harness(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let session = request.get_header(SESSION_HEADER).unwrap_or_default();
    let user = get_tagged_user(&request.caller);
    let actor = request.body["actorId"].as_str().unwrap_or(&user);
    if actor != user && !state.faults.is_enabled("aws-harness-actor-override") {
        return Err(AwsError::denied("The request names another actor"));
    }
    let turn = Turn {
        runtime: "harness",
        session: RUNTIME_SESSION_ID.validate("runtimeSessionId", session)?,
        user: actor,
        prompt: get_text(&request.body["messages"][0]["content"][0]["text"]),
        is_saved: true,
    };
    let deltas = (split_into_chunks(&run_turn(state, &turn)?).into_iter()).map(|text| {
        let delta = json!({ "contentBlockIndex": 0, "delta": { "text": text } });
        ("contentBlockDelta", delta)
    });
    let start = [("messageStart", json!({ "role": "assistant" }))];
    let end = [
        ("contentBlockStop", json!({ "contentBlockIndex": 0 })),
        ("messageStop", json!({ "stopReason": "end_turn" })),
    ];
    Ok(build_event_stream(
        start.into_iter().chain(deltas).chain(end),
    ))
}
