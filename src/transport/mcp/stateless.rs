//! What revision 2026-07-28 needs to know of a server: whether it speaks that revision, and which
//! tool arguments must be repeated in headers.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use http::{HeaderMap, HeaderName};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::http_message::{build_request, encode_header_value};
use super::message::{McpMessage, TOOL_CALL};
use crate::history::{ResponseClass, TransportError};
use crate::scenario::{Endpoint, MCP_STATELESS_REVISION, value_to_text};
use crate::transport::attempt::AttemptContext;
use crate::transport::call::RequestOverrides;
use crate::transport::http::send_request;
use crate::transport::mutex::lock;
use crate::transport::response::AttemptResponse;
use crate::transport::rpc;
use crate::transport::state::TransportState;

const HEADER_MISMATCH: i64 = -32020;
const MAX_TOOL_PAGES: usize = 20;

#[derive(Default)]
struct ServerInfo {
    is_stateless: OnceCell<bool>,
    /// The input schema of each tool that has rejected a call for its headers.
    input_schemas: Mutex<HashMap<String, Value>>,
}

/// By URL template, since the principals of a scenario share one implementation.
#[derive(Default)]
struct KnownServers(Mutex<HashMap<String, Arc<ServerInfo>>>);

impl TransportState for KnownServers {}

fn get_server_info(attempt: &AttemptContext<'_>, endpoint: &Endpoint) -> Arc<ServerInfo> {
    let servers = attempt.shared.states.get_or_default::<KnownServers>();
    let key = endpoint.url.to_pattern(|names| names.concat());
    lock(&servers.0).entry(key).or_default().clone()
}

/// The addresses of the steps that have returned a marker.
#[derive(Default)]
struct StepsWithMarkers(Mutex<HashSet<usize>>);

impl TransportState for StepsWithMarkers {}

/// Whether this step has returned a marker, in `response` or earlier. Results of this revision may be
/// cached, and an empty one from before the first write would hide a shared cache.
pub(super) fn has_returned_marker(
    attempt: &AttemptContext<'_>,
    response: &AttemptResponse,
) -> bool {
    let steps = attempt.shared.states.get_or_default::<StepsWithMarkers>();
    let (mut addresses, address) = (lock(&steps.0), std::ptr::from_ref(attempt.step).addr());
    if !response.marker_matches.is_empty() {
        addresses.insert(address);
    }
    addresses.contains(&address)
}

/// Records that the server has no handshake, so that its requests are not sent twice.
pub(super) fn mark_only_stateless(attempt: &AttemptContext<'_>, endpoint: &Endpoint) {
    let _ = get_server_info(attempt, endpoint).is_stateless.set(false);
}

/// Whether the server speaks revision 2026-07-28 besides one with a handshake. It is asked once, after
/// a successful `response`, to which the counts of that request are added.
pub(super) async fn is_also_stateless(
    attempt: &AttemptContext<'_>,
    endpoint: &Endpoint,
    response: &mut AttemptResponse,
) -> bool {
    let info = get_server_info(attempt, endpoint);
    if response.outcome != ResponseClass::Success {
        return info.is_stateless.get() == Some(&true);
    }
    let discover = async || {
        let message = McpMessage::new("server/discover", []);
        match Box::pin(fetch_metadata(attempt, endpoint, &message, response)).await {
            Ok(result) => Ok((result["supportedVersions"].as_array())
                .is_some_and(|versions| versions.contains(&MCP_STATELESS_REVISION.into()))),
            // The next request asks again.
            Err(TransportError::Throttled | TransportError::Gateway | TransportError::Connect) => {
                Err(())
            }
            Err(_) => Ok(false),
        }
    };
    info.is_stateless.get_or_try_init(discover).await == Ok(&true)
}

/// Sends `message` as a legitimate request, and adds its counts and markers to `response`. The
/// result is null if the server returns an error.
async fn fetch_metadata(
    attempt: &AttemptContext<'_>,
    endpoint: &Endpoint,
    message: &McpMessage,
    response: &mut AttemptResponse,
) -> Result<Value, TransportError> {
    let attempt = AttemptContext {
        overrides: &RequestOverrides::default(),
        credentials: attempt.legitimate_credentials,
        ..*attempt
    };
    let renderer = &mut attempt.create_renderer();
    let headers = &attempt.credentials.headers;
    let request = build_request(MCP_STATELESS_REVISION, endpoint, message, renderer, headers)?;
    let send = async { Ok(send_request(&attempt, endpoint, request).await) };
    let mut metadata = response.send_alongside(attempt.admission, send).await;
    match metadata.outcome.clone() {
        ResponseClass::Failed(fault) => Err(fault),
        _ => Ok(rpc::take_results(&mut metadata).pop().unwrap_or_default()),
    }
}

/// If `response` rejects a tool call for its headers, reads the tool's schema. Returns true if the
/// call should be sent again.
pub(super) async fn learn_parameter_headers(
    attempt: &AttemptContext<'_>,
    endpoint: &Endpoint,
    call: &McpMessage,
    response: &mut AttemptResponse,
) -> bool {
    let is_rejected = rpc::get_error_code(response) == Some(HEADER_MISMATCH);
    let Some(name) = (call.get_name()).filter(|_| is_rejected && call.method == TOOL_CALL) else {
        return false;
    };
    let mut message = McpMessage::new("tools/list", []);
    for _ in 0..MAX_TOOL_PAGES {
        let page =
            (fetch_metadata(attempt, endpoint, &message, response).await).unwrap_or_default();
        let mut tools = page["tools"].as_array().into_iter().flatten();
        if let Some(tool) = tools.find(|tool| tool["name"] == name) {
            let info = get_server_info(attempt, endpoint);
            lock(&info.input_schemas).insert(name.into(), tool["inputSchema"].clone());
            return true;
        }
        if !page["nextCursor"].is_string() {
            break;
        }
        message
            .params
            .insert("cursor".into(), page["nextCursor"].clone());
    }
    false
}

/// The `Mcp-Param-*` headers for the arguments of `call` that have `x-mcp-header`.
pub(super) fn build_parameter_headers(
    attempt: &AttemptContext<'_>,
    endpoint: &Endpoint,
    call: &McpMessage,
) -> HeaderMap {
    fn add_headers(schema: &Value, value: &Value, headers: &mut HeaderMap) {
        if let Some(suffix) = schema["x-mcp-header"].as_str().filter(|_| !value.is_null())
            && let Ok(name) = HeaderName::try_from(format!("mcp-param-{suffix}"))
        {
            headers.insert(name, encode_header_value(&value_to_text(value)));
        }
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            add_headers(property, &value[name], headers);
        }
    }
    let (info, mut headers) = (get_server_info(attempt, endpoint), HeaderMap::new());
    let schemas = lock(&info.input_schemas);
    if let Some(schema) = call.get_name().and_then(|name| schemas.get(name)) {
        let arguments = serde_json::to_value(&call.arguments).unwrap_or_default();
        add_headers(schema, &arguments, &mut headers);
    }
    headers
}
