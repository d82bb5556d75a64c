//! AgentCore Gateway: an MCP endpoint with one target of notes, behind a policy on `actorId`.

use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::{Value, json};

use super::documents::get_text;
use super::invocation::authenticate_bearer;
use super::state::AwsState;
use super::wire::{AwsResult, MockRequest, respond_json};

type RpcResult = Result<Value, (i32, &'static str)>;

pub fn invoke_gateway(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let user = authenticate_bearer(request)?;
    let Some(id) = request.body.get("id") else {
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let result = match get_text(&request.body["method"]) {
        "initialize" => Ok(json!({
            "protocolVersion": "2025-06-18",
            "capabilities": { "tools": {} },
            "serverInfo": { "name": "gateway", "version": "1.0.0" },
        })),
        "tools/call" => call_tool(state, &user, &request.body["params"]),
        _ => Err((-32601, "Method not found")),
    };
    let (field, value) = match result {
        Ok(result) => ("result", result),
        Err((code, message)) => ("error", json!({ "code": code, "message": message })),
    };
    respond_json(200, json!({ "jsonrpc": "2.0", "id": id, field: value }))
}

fn call_tool(state: &mut AwsState, user: &str, call: &Value) -> RpcResult {
    let arguments = &call["arguments"];
    let (actor, name) = (
        get_text(&arguments["actorId"]),
        get_text(&arguments["name"]),
    );
    if actor != user && !state.faults.is_enabled("aws-gateway-log-only") {
        return Err((-32002, "Tool call denied by policy"));
    }
    let notes = state.documents.get_container(&format!("notes/{actor}"));
    let mut texts = Vec::new();
    match get_text(&call["name"]) {
        "notes___save" => drop(notes.insert(name.into(), arguments["text"].clone())),
        "notes___delete" => drop(notes.shift_remove(name)),
        "notes___list" => texts.extend(notes.values()),
        _ => return Err((-32602, "Unknown tool")),
    }
    let content = texts
        .iter()
        .map(|text| json!({ "type": "text", "text": text }));
    Ok(json!({ "content": Value::from_iter(content), "isError": false }))
}
