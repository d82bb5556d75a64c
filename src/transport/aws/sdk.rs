//! Sends one operation through the SDK, and reads its raw response.

use std::collections::HashMap;
use std::sync::Mutex;

use aws_smithy_types::byte_stream::ByteStream;
use serde_json::Value;

use super::interceptor::ResponseInterceptor;
use super::limits::wait_for_quota;
use super::{operations, response};
use crate::auth::aws::{AwsSigner, parse_arn_region};
use crate::history::{Observation, ResponseClass, TransportError};
use crate::scenario::Binding;
use crate::transport::attempt::AttemptContext;
use crate::transport::body_reader::BodyReader;
use crate::transport::http::{HttpRequest, build_response};
use crate::transport::mutex::lock;
use crate::transport::response::AttemptResponse;
use crate::transport::state::TransportState;

/// For each `clientToken`, how often its batch has failed inside a successful response.
#[derive(Default)]
struct BatchFailureCounts(Mutex<HashMap<String, u32>>);

impl TransportState for BatchFailureCounts {}

pub(super) async fn send_through_sdk(
    attempt: &AttemptContext<'_>,
    operation: &str,
    mut input: Value,
    request: Option<HttpRequest>,
) -> Result<AttemptResponse, TransportError> {
    let shared = attempt.shared;
    let failure_counts = shared.states.get_or_default::<BatchFailureCounts>();
    let has_field = |field: &str| input[field].as_str().is_some_and(|id| !id.is_empty());
    if operation == "DeleteAgentMemory" && !has_field("memoryId") {
        return Err(TransportError::Unsendable(
            "DeleteAgentMemory with no `memoryId` would erase every user's memory".into(),
        ));
    }
    let signer = get_call_signer(attempt, &input).await?;
    let request_id = match attempt.context.bindings.get("request_id") {
        Some(Binding::Value(Value::String(id))) => Some(id),
        _ => None,
    };
    // Every attempt at one write has the same token, so that a retry stores no second copy.
    if matches!(
        operation,
        "CreateEvent" | "IngestData" | "BatchCreateMemoryRecords"
    ) {
        input["clientToken"] = request_id.cloned().into();
    }
    // AWS replays the first response to a repeated `clientToken`, even a failure, so a retry needs
    // a new one.
    let token = input["clientToken"].as_str().map(str::to_owned);
    if let Some(token) = &token
        && let Some(failure_count) = lock(&failure_counts.0).get(token)
    {
        input["clientToken"] = format!("{token}-{failure_count}").into();
    }
    wait_for_quota(shared, operation, &input).await;

    let (mut headers, payload) = request
        .map(|request| (request.headers, request.body))
        .unwrap_or_default();
    if let Some(id) = request_id.and_then(|id| id.parse().ok()) {
        headers.entry("x-request-id").or_insert(id);
    }
    let interceptor = ResponseInterceptor::new(headers);
    let (mut reader, mut head) = (BodyReader::new(shared), None);
    let transfer = async {
        let sent =
            operations::send_operation(operation, &input, payload, &signer, &interceptor).await;
        let raw_response = interceptor
            .take_response()
            .ok_or(sent.err().unwrap_or(TransportError::Unreadable))?;
        let (parts, body) = raw_response.into_parts();
        head = Some(parts);
        let mut body = ByteStream::new(body);
        while let Some(bytes) = body.next().await {
            reader
                .feed_bytes(&bytes.or(Err(TransportError::Truncated))?)
                .await?;
        }
        Ok(())
    };
    let (timeout, timeout_error) = match attempt.overrides.abort_after {
        Some(delay) => (delay, TransportError::Aborted),
        None => (attempt.timeout(), TransportError::Timeout),
    };
    let result = (tokio::time::timeout(timeout, transfer).await).unwrap_or(Err(timeout_error));
    let Some(head) = head else {
        return Err(result.err().unwrap_or(TransportError::Unreadable));
    };
    if let Err(fault) = result {
        reader.record_failure(fault);
    }
    // The SDK follows no redirect.
    if head.status.is_redirection() {
        reader.record_failure(TransportError::Unreadable);
    }
    let mut response = build_response(attempt, head, reader);
    response::interpret_response(operation, &mut response, attempt);
    let has_namespace_fields = ["namespace", "namespacePath"].map(|field| input[field].is_string());
    if has_namespace_fields == [true, true] && response.status == Some(400) {
        response.set_outcome((
            ResponseClass::Refused,
            Some(Observation::CONFLICTING_FIELDS_CODE),
        ));
    }
    if let Some(token) = token.filter(|_| response::list_failed_entries(&response).next().is_some())
    {
        *lock(&failure_counts.0).entry(token).or_default() += 1;
    }
    Ok(response)
}

async fn get_call_signer(
    attempt: &AttemptContext<'_>,
    input: &Value,
) -> Result<AwsSigner, TransportError> {
    let resource = input["agentRuntimeArn"]
        .as_str()
        .or(input["memoryId"].as_str());
    let (auth, resource_region) = (
        attempt.step.auth.as_deref(),
        resource.and_then(parse_arn_region),
    );
    attempt
        .shared
        .get_aws_signer(auth, attempt.context, resource_region)
        .await
}
