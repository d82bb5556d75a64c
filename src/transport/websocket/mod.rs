//! WebSocket, and Socket.IO on top of it. Each request has a connection of its own.

mod connection;
mod exchange;
mod outcome;
mod script;
mod socket_io;

use futures_util::future::BoxFuture;
use http::HeaderMap;
use tokio::time::Instant;

use super::attempt::AttemptContext;
use super::call::{RequestOverrides, TransportCall};
use super::context::TransportContext;
use super::http::{format_http_request, send_request, unescape_variables};
use super::open_connection::OpenConnection;
use super::protocol::{Transport, TransportCapabilities};
use super::render::RequestRenderer;
use super::response::AttemptResponse;
use super::shell::quote_word;
use crate::history::{Observation, RedactedRequest, ResponseClass, TransportError};
use crate::scenario::{JsonTemplate, WebSocketAction};
use connection::Connection;
use exchange::{Exchange, Interruption, create_stream_response};
use script::{render_all_messages, render_handshake};

impl Transport for WebSocketAction {
    fn get_capabilities(&self) -> TransportCapabilities {
        let has_fields = |payload: &JsonTemplate| match payload {
            JsonTemplate::Literal(value) => value.is_object(),
            JsonTemplate::Text(_) => false,
            JsonTemplate::Object(_) | JsonTemplate::List(_) => true,
        };
        TransportCapabilities {
            has_body_fields: self.iter_payloads().any(has_fields),
            checks_final_message: true,
            ..TransportCapabilities::for_http()
        }
    }

    fn prepare(
        &self,
        renderer: &mut RequestRenderer<'_>,
        credential_headers: &HeaderMap,
    ) -> Result<(), TransportError> {
        render_all_messages(self, renderer)?;
        render_handshake(self, renderer, credential_headers).map(drop)
    }

    fn send<'a>(
        &'a self,
        attempt: &'a AttemptContext<'_>,
    ) -> BoxFuture<'a, Result<AttemptResponse, TransportError>> {
        Box::pin(send_messages(attempt, self))
    }

    fn redact(
        &self,
        renderer: &mut RequestRenderer<'_>,
        credential_headers: HeaderMap,
        call: TransportCall<'_>,
    ) -> Result<RedactedRequest, TransportError> {
        let messages = render_all_messages(self, renderer)?;
        let mut handshake = render_handshake(self, renderer, &credential_headers)?;
        if let Some(rest) = handshake.url.strip_prefix("http") {
            handshake.url = format!("ws{rest}");
        }
        let url = quote_word(&unescape_variables(&handshake.url));
        let mut lines = format_http_request(handshake, credential_headers, call).lines;
        let headers = lines[1..].iter();
        let headers = String::from_iter(headers.map(|line| format!(" -H={}", quote_word(line))));
        let input = String::from_iter(messages.iter().map(|text| format!(" {}", quote_word(text))));
        let command = match messages.is_empty() {
            true => format!("websocat {url}{headers}"),
            false => format!("printf '%s\\n'{input} | websocat --no-close {url}{headers}"),
        };
        lines.extend(messages);
        Ok(RedactedRequest {
            lines,
            command: Some(command),
        })
    }
}

async fn send_messages(
    attempt: &AttemptContext<'_>,
    action: &WebSocketAction,
) -> Result<AttemptResponse, TransportError> {
    let start = Instant::now();
    let mut handshake = send_handshake(attempt, action).await?;
    let upgrade = (handshake.upgrade.take()).filter(|_| handshake.status == Some(101));
    let Some(upgrade) = upgrade else {
        if handshake.outcome == ResponseClass::Success {
            // A login page may replace the upgrade, and so may a proxy that does not support it.
            handshake.set_outcome((ResponseClass::ServerError, Some("NoWebSocketUpgrade")));
        }
        return Ok(handshake);
    };
    let Ok(socket) = upgrade.await else {
        handshake.record_failure(TransportError::Truncated);
        return Ok(handshake);
    };
    let mut exchange = Exchange {
        attempt,
        action,
        connection: Connection::new(socket, action.socket_io.is_some()).await,
        memory_permit: None,
    };
    let remaining = attempt.timeout().saturating_sub(start.elapsed());
    let result = tokio::time::timeout(remaining, exchange.run_messages()).await;
    let timeout = (
        ResponseClass::Failed(TransportError::Timeout),
        Some("UntilNotReached"),
    );
    let result = result.unwrap_or(Err(Interruption(timeout)));
    let mut connection = exchange.connection;
    let received = std::mem::take(&mut connection.received);
    let scan_results = received.scan_messages(&attempt.shared.scanner);
    let mut response = AttemptResponse {
        outcome: handshake.outcome,
        marker_matches: handshake.marker_matches,
        earlier_request_count: handshake.earlier_request_count,
        headers: handshake.headers,
        service_request_id: handshake.service_request_id,
        byte_count: handshake.byte_count + received.bytes.len() as u64,
        record_count: connection.record_count,
        memory_permit: exchange.memory_permit,
        ..create_stream_response(received.events)
    };
    for (scan_result, part) in scan_results {
        response.add_scan_result(scan_result, part);
    }
    if let Err(Interruption(classification)) = result {
        response.set_outcome(classification);
    }
    if !matches!(response.outcome, ResponseClass::Failed(_)) {
        response.open_connection = connection.into_open_connection();
    }
    Ok(response)
}

/// An abort applies to the last message, not to the handshake.
async fn send_handshake(
    attempt: &AttemptContext<'_>,
    action: &WebSocketAction,
) -> Result<AttemptResponse, TransportError> {
    let overrides = &RequestOverrides {
        abort_after: None,
        ..attempt.overrides.clone()
    };
    let attempt = AttemptContext {
        overrides,
        ..*attempt
    };
    let credential_headers = &attempt.credentials.headers;
    let request = render_handshake(action, &mut attempt.create_renderer(), credential_headers)?;
    Ok(send_request(&attempt, &action.endpoint, request).await)
}

/// Closes `connection`, and scans what the server pushed to it after its request had ended.
pub async fn read_pushed_messages(
    shared: &TransportContext,
    connection: OpenConnection,
) -> Observation {
    let received = connection.close().await;
    let mut response = received
        .fault
        .clone()
        .map(AttemptResponse::from)
        .unwrap_or_default();
    if !received.bytes.is_empty() {
        for (scan_result, part) in received.scan_messages(&shared.scanner) {
            response.add_scan_result(scan_result, part);
        }
    }
    Observation {
        class: response.outcome,
        marker_matches: response.marker_matches,
        byte_count: received.bytes.len() as u64,
        ..Observation::default()
    }
}
