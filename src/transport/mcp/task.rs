//! Runs a request to its result, through a task if the server creates one.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::channel::McpChannel;
use super::message::{McpMessage, TOOL_CALL};
use crate::history::{ResponseClass, TransportError};
use crate::transport::call::MCP_RELATED_TASK_KEY;
use crate::transport::response::AttemptResponse;
use crate::transport::{classify, rpc};

/// The error of revision 2026-07-28 for a capability that the client has not declared.
const MISSING_CAPABILITY: i64 = -32021;
const MIN_POLL_DELAY: Duration = Duration::from_millis(25);
const MAX_POLL_DELAY: Duration = Duration::from_secs(2);

/// Returns the last response, and its result if it has one.
pub(super) async fn fetch_result(
    channel: McpChannel<'_>,
    message: &McpMessage,
) -> Result<(AttemptResponse, Option<Value>), TransportError> {
    let admission = channel.attempt.admission;
    let mut response = channel.send_message(message).await?;
    if channel.attempt.overrides.resume_after.is_some() {
        return Ok((response, None));
    }
    if message.method == TOOL_CALL && !message.allows_task && requires_task(&response) {
        let message = McpMessage {
            allows_task: true,
            ..message.clone()
        };
        response =
            Box::pin(response.chain_request(admission, channel.send_message(&message))).await;
    }
    let result = rpc::take_results(&mut response).pop();
    match result {
        Some(result)
            if message.method == TOOL_CALL && response.outcome == ResponseClass::Success =>
        {
            Ok(Box::pin(follow_task(channel, response, result)).await)
        }
        result => Ok((response, result)),
    }
}

/// True if the server has not run a tool because it runs only as a task.
fn requires_task(response: &AttemptResponse) -> bool {
    let mentions_task_support = || {
        let text = String::from_utf8_lossy(&response.body);
        text.contains("taskSupport")
            || text.contains("task augment")
            || text.contains("task-augment")
    };
    matches!(
        response.outcome,
        ResponseClass::Refused | ResponseClass::ServerError
    ) && (matches!(
        rpc::get_error_code(response),
        Some(rpc::METHOD_NOT_FOUND | MISSING_CAPABILITY)
    ) || mentions_task_support())
}

/// If `created` is a task, returns its result, with the task's id in `_meta`.
async fn follow_task(
    channel: McpChannel<'_>,
    response: AttemptResponse,
    created: Value,
) -> (AttemptResponse, Option<Value>) {
    // Revision 2025-11-25 has a blocking method. The extension that replaces it is polled.
    let is_extension = created["resultType"] == "task";
    let task_id = if is_extension {
        &created["taskId"]
    } else {
        &created["task"]["taskId"]
    };
    if !task_id.is_string() {
        return (response, Some(created));
    }
    let (mut response, mut result) = if is_extension {
        poll_task(channel, response, task_id).await
    } else {
        let message = McpMessage::new("tasks/result", [("taskId", task_id.clone())]);
        let request = channel.send_message(&message);
        let mut response = response
            .chain_request(channel.attempt.admission, request)
            .await;
        let result = rpc::take_results(&mut response).pop();
        (response, result)
    };
    match &mut result {
        Some(Value::Object(fields)) => {
            let metadata = serde_json::json!({MCP_RELATED_TASK_KEY: {"taskId": task_id}});
            fields.insert("_meta".into(), metadata);
        }
        // The tool may have run, so a change must not count as refused.
        _ if channel.attempt.call.commits => response.record_failure(TransportError::Truncated),
        _ => {}
    }
    (response, result)
}

async fn poll_task(
    channel: McpChannel<'_>,
    mut response: AttemptResponse,
    task_id: &Value,
) -> (AttemptResponse, Option<Value>) {
    let message = McpMessage::new("tasks/get", [("taskId", task_id.clone())]);
    let (start, mut delay) = (Instant::now(), MIN_POLL_DELAY);
    loop {
        response = (response
            .chain_request(channel.attempt.admission, channel.send_message(&message)))
        .await;
        let Some(mut task) = rpc::take_results(&mut response).pop() else {
            return (response, None);
        };
        let requested = task["pollIntervalMs"].as_u64().map(Duration::from_millis);
        let pause = requested.unwrap_or_default().max(delay);
        let outcome = match task["status"].as_str() {
            Some("working") if start.elapsed() + pause < channel.attempt.timeout() => {
                tokio::time::sleep(pause).await;
                delay = delay.mul_f32(1.5).min(MAX_POLL_DELAY);
                continue;
            }
            Some("completed") => {
                let result = task["result"].take();
                if result["isError"] == true {
                    response.set_outcome((classify::classify_reply(&result), Some("ToolError")));
                }
                return (response, Some(result));
            }
            Some("failed") => classify::classify_reply(&task["error"]),
            _ => ResponseClass::Failed(TransportError::PollTimeout),
        };
        response.set_outcome((outcome, Some("TaskFailed")));
        return (response, Some(task));
    }
}
