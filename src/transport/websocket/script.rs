//! Renders the handshake and the messages of a WebSocket request.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{
    CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use http::{HeaderMap, HeaderValue, Method};
use serde_json::Value;

use super::socket_io::{self, ACK_EVENT};
use crate::auth::create_header_error;
use crate::history::TransportError;
use crate::scenario::{JsonTemplate, RenderContext, WebSocketAction};
use crate::transport::http::HttpRequest;
use crate::transport::render::{JsonBody, RequestRenderer};
use crate::transport::shell::format_variable;

pub(super) fn render_handshake(
    action: &WebSocketAction,
    renderer: &mut RequestRenderer<'_>,
    credential_headers: &HeaderMap,
) -> Result<HttpRequest, TransportError> {
    // A page size belongs in a message, not in the URL.
    renderer.is_page_size_final = true;
    let mut request = HttpRequest::render_without_body(
        Method::GET,
        &action.endpoint,
        renderer,
        credential_headers,
    )?;
    let mut subprotocols = renderer.render_texts(&action.subprotocols)?;
    subprotocols.retain(|name| !name.is_empty());
    if !subprotocols.is_empty() {
        let value = HeaderValue::try_from(subprotocols.join(", "))
            .map_err(|_| create_header_error(SEC_WEBSOCKET_PROTOCOL.as_str()))?;
        request.headers.insert(SEC_WEBSOCKET_PROTOCOL, value);
    }
    let key = BASE64_STANDARD.encode(rand::random::<[u8; 16]>());
    request.upgrade_headers = Some(HeaderMap::from_iter([
        (CONNECTION, HeaderValue::from_static("Upgrade")),
        (UPGRADE, HeaderValue::from_static("websocket")),
        (SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13")),
        (SEC_WEBSOCKET_KEY, key.try_into().expect("base64 is ASCII")),
    ]));
    Ok(request)
}

/// Renders Socket.IO's CONNECT packet. Returns `None` for a plain WebSocket.
pub(super) fn render_connect(
    action: &WebSocketAction,
    renderer: &mut RequestRenderer<'_>,
) -> Result<Option<String>, TransportError> {
    let Some(settings) = &action.socket_io else {
        return Ok(None);
    };
    let auth = (settings.auth.as_ref())
        .map(|auth| renderer.render_json(auth))
        .transpose()?;
    let namespace = settings.namespace.render_text(renderer.context)?;
    Ok(Some(socket_io::format_connect(&namespace, auth.as_ref())))
}

/// Renders the message at `index`. Returns `None` if it only waits.
pub(super) fn render_message(
    action: &WebSocketAction,
    index: usize,
    renderer: &mut RequestRenderer<'_>,
) -> Result<Option<String>, TransportError> {
    let message = &action.messages[index];
    let (Some(settings), Some(event)) = (&action.socket_io, &message.event) else {
        let payload = (message.payload.as_ref()).map(|payload| renderer.render_json(payload));
        return Ok(payload.transpose()?.map(|payload| match payload {
            JsonBody::Value(Value::String(text)) => text,
            json => json.to_text(),
        }));
    };
    let arguments = match &message.payload {
        Some(JsonTemplate::List(items)) => items.clone(),
        Some(JsonTemplate::Literal(Value::Array(items))) => {
            items.iter().cloned().map(JsonTemplate::Literal).collect()
        }
        payload => Vec::from_iter(payload.clone()),
    };
    let arguments = (arguments.iter()).map(|argument| renderer.render_json(argument));
    let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
    Ok(Some(socket_io::format_event(
        &settings.namespace.render_text(renderer.context)?,
        &event.render_text(renderer.context)?,
        &arguments,
        requests_ack(action, index).then_some(index),
    )))
}

/// A Socket.IO event requests an acknowledgement if its `until` names `ack`, or if it is the last
/// and has no `until`. Otherwise the server's handler would get a callback as an extra argument.
pub(super) fn requests_ack(action: &WebSocketAction, index: usize) -> bool {
    let message = &action.messages[index];
    let names_ack = |(_, expected): &(_, JsonTemplate)| matches!(expected, JsonTemplate::Literal(value) if value == ACK_EVENT);
    message.event.is_some()
        && (message.until.iter().any(names_ack)
            || message.until.is_empty()
                && !action.is_subscription
                && index + 1 == action.messages.len())
}

/// Renders every message without a connection, with a shell variable for each capture.
pub(super) fn render_all_messages(
    action: &WebSocketAction,
    renderer: &mut RequestRenderer<'_>,
) -> Result<Vec<String>, TransportError> {
    let mut bindings = renderer.context.bindings.clone();
    let mut texts = Vec::from_iter(render_connect(action, renderer)?);
    for (index, message) in action.messages.iter().enumerate() {
        let context = RenderContext {
            bindings: &bindings,
            ..renderer.context
        };
        let mut message_renderer = RequestRenderer::new(context, renderer.overrides);
        texts.extend(render_message(action, index, &mut message_renderer)?);
        renderer.has_applied_override |= message_renderer.has_applied_override;
        for capture in &message.captures {
            bindings.set(capture.name.clone(), format_variable(&capture.name));
        }
    }
    Ok(texts)
}
