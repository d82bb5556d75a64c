//! The Model Context Protocol, over HTTP or a child process.

mod channel;
mod http_message;
mod http_sse;
mod message;
mod reconnect;
mod session;
mod stateless;
mod stdio;
mod streamable_http;
mod task;

use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue};
use serde_json::Value;
use serde_json_path::JsonPath;

use super::attempt::AttemptContext;
use super::call::{RequestOverrides, TransportCall};
use super::command::{RenderedCommand, format_command_line};
use super::http::format_http_request;
use super::json_stats::JsonStats;
use super::protocol::{DefaultPaging, Transport, TransportCapabilities};
use super::render::RequestRenderer;
use super::response::AttemptResponse;
use crate::history::{RedactedRequest, ResponseClass, TransportError};
use crate::scenario::{MCP_STATELESS_REVISION, McpAction, McpMethod, McpServer, Paging};
use channel::McpChannel;
use http_message::build_request;
use message::{McpMessage, RevisionChoice};
use session::SESSION_ID_HEADER;

static LIST_PAGING: LazyLock<Paging> = LazyLock::new(|| {
    Paging::from_cursor_path(JsonPath::parse("$.nextCursor").expect("a valid path"))
});

impl Transport for McpAction {
    fn get_capabilities(&self) -> TransportCapabilities {
        let is_http = matches!(self.server, McpServer::Http(_));
        TransportCapabilities {
            has_body_fields: matches!(
                self.method,
                McpMethod::Tool { .. } | McpMethod::Prompt { .. }
            ),
            has_protocol_session: is_http && self.revision != Some(MCP_STATELESS_REVISION),
            needs_document: true,
            checks_final_message: true,
            ..if is_http {
                TransportCapabilities::for_http()
            } else {
                TransportCapabilities::default()
            }
        }
    }

    fn prepare(
        &self,
        renderer: &mut RequestRenderer<'_>,
        credential_headers: &HeaderMap,
    ) -> Result<(), TransportError> {
        let message = McpMessage::render(self, renderer)?;
        if let McpServer::Http(endpoint) = &self.server {
            let revision = choose_revision(self, renderer.overrides).offered();
            build_request(revision, endpoint, &message, renderer, credential_headers)?;
        }
        Ok(())
    }

    fn send<'a>(
        &'a self,
        attempt: &'a AttemptContext<'_>,
    ) -> BoxFuture<'a, Result<AttemptResponse, TransportError>> {
        Box::pin(send_in_revisions(attempt, self))
    }

    fn redact(
        &self,
        renderer: &mut RequestRenderer<'_>,
        credential_headers: HeaderMap,
        call: TransportCall<'_>,
    ) -> Result<RedactedRequest, TransportError> {
        let revision = choose_revision(self, call.overrides).offered();
        let message = McpMessage::render(self, renderer)?;
        match &self.server {
            McpServer::Http(endpoint) => {
                let mut request =
                    build_request(revision, endpoint, &message, renderer, &credential_headers)?;
                let session = match call.overrides.session_owner {
                    Some(_) => "${OWNERS_MCP_SESSION}",
                    None => "${MCP_SESSION}",
                };
                if revision != MCP_STATELESS_REVISION {
                    (request.headers).insert(SESSION_ID_HEADER, HeaderValue::from_static(session));
                }
                Ok(format_http_request(request, credential_headers, call))
            }
            McpServer::Stdio { argv, env } => {
                let mut command_line = RenderedCommand::new(argv, env, renderer)?;
                command_line.input = Some(message.format_with_handshake(revision, call.overrides));
                Ok(format_command_line(command_line))
            }
        }
    }

    fn get_default_paging(&self) -> Option<DefaultPaging<'_>> {
        matches!(self.method, McpMethod::List { .. }).then(|| DefaultPaging::Protocol(&LIST_PAGING))
    }
}

fn choose_revision(mcp: &McpAction, overrides: &RequestOverrides) -> RevisionChoice {
    (overrides.mcp.revision.or(mcp.revision))
        .map_or(RevisionChoice::Negotiated, RevisionChoice::Exactly)
}

/// A server over HTTP that speaks revision 2026-07-28 beside an earlier one has two implementations.
/// Each read goes to both. A change goes to the second only if the first has refused it.
async fn send_in_revisions(
    attempt: &AttemptContext<'_>,
    mcp: &McpAction,
) -> Result<AttemptResponse, TransportError> {
    let overrides = attempt.overrides;
    let message = McpMessage::render(mcp, &mut attempt.create_renderer())?;
    let channel = McpChannel {
        attempt,
        server: &mcp.server,
        revision: choose_revision(mcp, overrides),
    };
    let mut response = send_and_parse(channel, &message).await?;
    let is_repeatable = match response.outcome {
        ResponseClass::Refused => true,
        ResponseClass::Success | ResponseClass::ServerError => {
            !attempt.call.commits && stateless::has_returned_marker(attempt, &response)
        }
        ResponseClass::Failed(_) => false,
    };
    let needs_session = overrides.session_owner.is_some() || overrides.resume_after.is_some();
    if let (McpServer::Http(endpoint), RevisionChoice::Negotiated) = (&mcp.server, channel.revision)
        && stateless::is_also_stateless(attempt, endpoint, &mut response).await
        && is_repeatable
        && !needs_session
    {
        let revision = RevisionChoice::Exactly(MCP_STATELESS_REVISION);
        let send = Box::pin(send_and_parse(
            McpChannel {
                revision,
                ..channel
            },
            &message,
        ));
        let marker_count = response.marker_matches.len();
        let other = response.send_alongside(attempt.admission, send).await;
        merge_responses(&mut response, other, attempt.call.commits);
        if response.outcome == ResponseClass::Success
            && response.marker_matches.len() > marker_count
        {
            response.code = Some(format!("revision {MCP_STATELESS_REVISION}").into());
        }
    }
    Ok(response)
}

/// Keeps the response that proves least: a failure, or else one with content.
fn merge_responses(response: &mut AttemptResponse, other: AttemptResponse, is_change: bool) {
    let get_content = |response: &AttemptResponse| {
        let result = response.documents.first()?;
        result.get("content").or(result.get("contents")).cloned()
    };
    match (&response.outcome, &other.outcome) {
        (ResponseClass::Success, ResponseClass::Success) => {
            if get_content(response) != get_content(&other) {
                response.body.push(b'\n');
                response.body.extend(other.body);
            }
        }
        (_, ResponseClass::Success | ResponseClass::Failed(_)) => response.replace_with(other),
        (_, ResponseClass::ServerError) if is_change => response.replace_with(other),
        _ => {}
    }
}

async fn send_and_parse(
    channel: McpChannel<'_>,
    message: &McpMessage,
) -> Result<AttemptResponse, TransportError> {
    let (mut response, result) = task::fetch_result(channel, message).await?;
    let Some(result) = result else {
        return Ok(response);
    };
    if (result.get("resultType")).is_some_and(|kind| kind != "complete") {
        let outcome = ResponseClass::Failed(TransportError::PollTimeout);
        response.set_outcome((outcome, Some("InputRequired")));
    }
    response.documents = build_views(result);
    let view_stats =
        (response.documents.iter()).filter_map(|view| JsonStats::from_deserializer(view).ok());
    response.record_count = view_stats
        .map(|stats| stats.record_count)
        .max()
        .unwrap_or(0);
    Ok(response)
}

/// Returns `result`, a copy with each JSON text parsed, and then each value that the tool returned.
fn build_views(result: Value) -> Vec<Value> {
    let mut parsed = result.clone();
    let mut returned: Vec<Value> = result
        .get("structuredContent")
        .cloned()
        .into_iter()
        .collect();
    for list in ["content", "contents"] {
        let items = parsed
            .get_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten();
        for text in items.filter_map(|item| item.get_mut("text")) {
            if let Some(json) = text
                .as_str()
                .and_then(|text| JsonStats::parse_bounded(text.as_bytes()))
            {
                returned.push(json.clone());
                *text = json;
            }
        }
    }
    [result, parsed].into_iter().chain(returned).collect()
}
