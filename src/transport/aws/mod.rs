//! AgentCore, Bedrock Agents and CloudWatch Logs, through the AWS SDK.

mod control;
mod derived_records;
mod interceptor;
mod json_input;
mod limits;
mod logs;
mod memory_cache;
mod memory_calls;
mod memory_inputs;
mod operations;
mod prices;
mod record_owner;
mod request;
mod response;
mod sdk;

use futures_util::future::BoxFuture;
use http::HeaderMap;

pub use control::{MemoryDescription, StrategyNamespace, describe_memory};
pub use limits::get_max_rate;
pub(super) use logs::read_log_group;
pub use prices::{PRICE_DATE, get_call_price};

use super::attempt::AttemptContext;
use super::call::TransportCall;
use super::http::{format_http_request, send_request as send_http};
use super::protocol::{Transport, TransportCapabilities};
use super::render::RequestRenderer;
use super::response::AttemptResponse;
use crate::history::{RedactedRequest, ResponseClass, TransportError};
use crate::scenario::{Action, AwsCall, Fields, MemoryLayout};
use limits::wait_for_quota;
use request::{AwsRequest, format_aws_command};
use sdk::send_through_sdk;

/// The options that make curl sign as the AWS SDK does.
const CURL_SIGV4_OPTIONS: &str = r#" --aws-sigv4 "aws:amz:${AWS_REGION}:bedrock-agentcore" --user "${AWS_ACCESS_KEY_ID}:${AWS_SECRET_ACCESS_KEY}" -H "x-amz-security-token: ${AWS_SESSION_TOKEN}""#;

impl Transport for AwsCall {
    fn get_capabilities(&self) -> TransportCapabilities {
        let is_runtime = self.runtime.is_some();
        let is_plain_http = self
            .runtime
            .as_ref()
            .is_some_and(|runtime| !runtime.is_signed);
        TransportCapabilities {
            has_headers: is_runtime,
            has_body_fields: is_runtime,
            can_abort: is_runtime,
            has_query: is_plain_http,
            has_raw_paths: is_plain_http,
            is_billed: get_call_price(&self.operation).is_some(),
            sends_credentials: true,
            needs_document: true,
            ..TransportCapabilities::default()
        }
    }

    fn prepare(
        &self,
        renderer: &mut RequestRenderer<'_>,
        credential_headers: &HeaderMap,
    ) -> Result<(), TransportError> {
        AwsRequest::render(self, renderer, credential_headers).map(drop)
    }

    fn send<'a>(
        &'a self,
        attempt: &'a AttemptContext<'_>,
    ) -> BoxFuture<'a, Result<AttemptResponse, TransportError>> {
        Box::pin(send_call(attempt, self))
    }

    fn redact(
        &self,
        renderer: &mut RequestRenderer<'_>,
        credential_headers: HeaderMap,
        call: TransportCall<'_>,
    ) -> Result<RedactedRequest, TransportError> {
        let AwsRequest {
            input,
            http_request: request,
        } = AwsRequest::render(self, renderer, &credential_headers)?;
        let Some(request) = request else {
            return Ok(format_aws_command(self, input));
        };
        let mut redacted = format_http_request(request, credential_headers, call);
        if self
            .runtime
            .as_ref()
            .is_some_and(|runtime| runtime.is_signed)
        {
            redacted.command = redacted.command.map(|curl| curl + CURL_SIGV4_OPTIONS);
        }
        Ok(redacted)
    }
}

async fn send_call(
    attempt: &AttemptContext<'_>,
    call: &AwsCall,
) -> Result<AttemptResponse, TransportError> {
    let (shared, operation) = (attempt.shared, call.operation.as_str());
    let credential_headers = &attempt.credentials.headers;
    let AwsRequest {
        input,
        http_request: request,
    } = AwsRequest::render(call, &mut attempt.create_renderer(), credential_headers)?;
    let request = match (call.runtime.as_deref(), request) {
        (Some(runtime), Some(request)) if !runtime.is_signed => {
            wait_for_quota(shared, operation, &input).await;
            let mut response = send_http(attempt, &runtime.http.endpoint, request).await;
            response::interpret_response(operation, &mut response, attempt);
            return Ok(response);
        }
        (_, request) => request,
    };
    if attempt.overrides.forgery.is_some() {
        return Err(TransportError::Unsendable(
            "AWS itself checks the signature of this call".into(),
        ));
    }
    match (operation, call.memory.as_deref()) {
        ("FindStored", Some(layout)) => {
            derived_records::find_stored_items(attempt, layout, &input).await
        }
        ("DeleteStored", _) => Ok(derived_records::delete_stored_items(attempt, &input).await),
        (_, None) => send_through_sdk(attempt, operation, input, request).await,
        (_, Some(layout)) => {
            let mut response = memory_calls::send_memory_call(attempt, operation, input).await?;
            if !attempt.call.request.as_operator {
                response.record_owners =
                    find_response_owners(attempt, operation, layout, &response);
            }
            Ok(response)
        }
    }
}

fn find_response_owners(
    attempt: &AttemptContext<'_>,
    operation: &str,
    layout: &MemoryLayout,
    response: &AttemptResponse,
) -> Vec<Fields> {
    if response.outcome != ResponseClass::Success {
        return Vec::new();
    }
    let requests = attempt
        .shared
        .scenario
        .stores
        .iter()
        .flat_map(|store| store.iter_requests());
    let mut other_layouts: Vec<&MemoryLayout> = (requests.flat_map(|request| &request.steps))
        .filter_map(|step| {
            let Action::Aws(call) = &step.action else {
                return None;
            };
            call.memory.as_deref()
        })
        .filter(|other| !std::ptr::eq(*other, layout))
        .collect();
    other_layouts.dedup_by(|first, other| std::ptr::eq(*first, *other));
    let me = record_owner::select_slots(&attempt.shared.scenario, attempt.context.me);
    record_owner::find_owners(
        response::get_items(operation, response),
        layout,
        &other_layouts,
        &me,
    )
}

/// The IAM action that allows `operation`.
pub fn format_iam_action(operation: &str) -> String {
    let is_bedrock = matches!(
        operation,
        "InvokeAgent" | "GetAgentMemory" | "DeleteAgentMemory" | "AgenticRetrieveStream"
    );
    let service = if is_bedrock {
        "bedrock"
    } else {
        "bedrock-agentcore"
    };
    format!("{service}:{operation}")
}
