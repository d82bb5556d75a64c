//! Puts an MCP message into an HTTP request.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, Method};

use super::message::McpMessage;
use crate::history::TransportError;
use crate::scenario::{Endpoint, MCP_STATELESS_REVISION};
use crate::transport::http::HttpRequest;
use crate::transport::render::RequestRenderer;
use crate::transport::rpc;

pub(super) fn build_request(
    revision: &str,
    endpoint: &Endpoint,
    message: &McpMessage,
    renderer: &mut RequestRenderer<'_>,
    credential_headers: &HeaderMap,
) -> Result<HttpRequest, TransportError> {
    renderer.is_page_size_final = true;
    let mut request = attach_message(
        HttpRequest::render_without_body(Method::POST, endpoint, renderer, credential_headers)?,
        message.to_json(revision, renderer.overrides),
    );
    let headers = &mut request.headers;
    headers.insert("mcp-protocol-version", encode_header_value(revision));
    if renderer.overrides.resume_after.is_some() {
        request.convert_to_get();
    } else if revision == MCP_STATELESS_REVISION {
        headers.insert("mcp-method", HeaderValue::from_static(message.method));
        if let Some(name) = message.get_name() {
            headers.insert("mcp-name", encode_header_value(name));
        }
    }
    Ok(request)
}

pub(super) fn attach_message(mut request: HttpRequest, message: String) -> HttpRequest {
    (request.headers.entry(ACCEPT)).or_insert(HeaderValue::from_static(
        "application/json, text/event-stream",
    ));
    request.is_complete = Some(rpc::has_response);
    request.with_body("application/json", message)
}

pub(super) fn encode_header_value(text: &str) -> HeaderValue {
    let value = match text.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => text.to_owned(),
        false => format!("=?base64?{}?=", BASE64_STANDARD.encode(text)),
    };
    value.try_into().expect("the value is visible ASCII")
}
