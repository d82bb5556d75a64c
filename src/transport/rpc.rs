//! JSON-RPC, as MCP and A2A use it.

use std::sync::atomic::{AtomicU64, Ordering};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::call::RequestOverrides;
use super::response::AttemptResponse;
use crate::history::{ResponseClass, TransportError};

pub(super) const METHOD_NOT_FOUND: i64 = -32601;

/// Serializes a request. Its id is unique in the run, unless the overrides set `rpc_id`.
pub(super) fn format_request(
    method: &str,
    params: impl Serialize,
    overrides: &RequestOverrides,
) -> String {
    #[derive(Serialize)]
    struct RpcRequest<'a, P> {
        jsonrpc: &'a str,
        id: u64,
        method: &'a str,
        params: P,
    }
    static NEXT_ID: AtomicU64 = AtomicU64::new(1_000_000);
    let id = overrides
        .rpc_id
        .unwrap_or_else(|| NEXT_ID.fetch_add(1, Ordering::Relaxed));
    let request = RpcRequest {
        jsonrpc: "2.0",
        id,
        method,
        params,
    };
    serde_json::to_string(&request).expect("all keys are strings")
}

/// Whether the last lines of a stream contain a response, and not only notifications.
pub(super) fn has_response(bytes: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct MessageKind {
        #[serde(rename = "jsonrpc")]
        _version: IgnoredAny,
        method: Option<IgnoredAny>,
    }
    let mut lines = bytes.rsplit(|&byte| byte == b'\n').take(16);
    bytes.ends_with(b"\n")
        && lines.any(|line| {
            let message =
                serde_json::from_slice::<MessageKind>(line.strip_prefix(b"data:").unwrap_or(line));
            message.is_ok_and(|message| message.method.is_none())
        })
}

pub(super) fn get_error_code(response: &AttemptResponse) -> Option<i64> {
    (response.events().iter()).find_map(|message| message["error"]["code"].as_i64())
}

/// Moves the `result` values out of the response. Fails a response that has neither a result nor an
/// error.
pub(super) fn take_results(response: &mut AttemptResponse) -> Vec<Value> {
    let messages = match response.documents.first_mut() {
        Some(Value::Array(events)) if response.is_stream => &mut events[..],
        first => first.map(std::slice::from_mut).unwrap_or_default(),
    };
    let results = messages
        .iter_mut()
        .filter_map(|message| message.get_mut("result"));
    let results: Vec<_> = results
        .map(Value::take)
        .filter(|result| !result.is_null())
        .collect();
    if !results.is_empty() {
        (response.documents, response.is_stream) = Default::default();
    } else if response.outcome == ResponseClass::Success {
        response.record_failure(if response.is_stream {
            TransportError::Truncated
        } else {
            TransportError::Unreadable
        });
    }
    results
}
