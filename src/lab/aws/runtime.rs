//! The AgentCore Runtime operations, for the built-in agent.

use serde_json::json;

use super::agent;
use super::invocation::{Invocation, wrap_agent_error};
use super::state::AwsState;
use super::wire::{AwsError, AwsResult, MockRequest, respond_json};

pub fn invoke_runtime(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let invocation = Invocation::start(state, request)?;
    let include_body = state.faults.is_enabled("aws-424-carries-body");
    let agent_response = agent::invoke_built_in_agent(state, request, &invocation)
        .map_err(|error| wrap_agent_error(error.status, &error.message, include_body))?;
    Ok(invocation.add_session_header(agent_response))
}

pub fn stop_session(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let invocation = Invocation::authorize_invocation(state, request)?;
    if !state
        .live_sessions
        .remove(&(invocation.runtime, invocation.session.clone()))
    {
        return Err(AwsError::not_found("Session"));
    }
    respond_json(200, json!({})).map(|response| invocation.add_session_header(response))
}
