//! Runtime's WebSocket endpoint. The agent replies to each `{"prompt": ..}` with deltas, and then
//! with `{"type": "done"}`.

use axum::response::IntoResponse;
use futures_util::{SinkExt, StreamExt};
use http::{StatusCode, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Message, Role};

use super::documents::get_text;
use super::invocation::Invocation;
use super::state::AwsState;
use super::wire::{AwsError, AwsResult, MockRequest, split_into_chunks};

pub const OPERATION: &str = "InvokeAgentRuntimeWithWebSocketStream";

pub fn accept_handshake(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let key = (request.get_header("sec-websocket-key"))
        .ok_or_else(|| AwsError::invalid("This is not a WebSocket handshake"))?;
    Invocation::start(state, request)?;
    let headers = [
        (header::CONNECTION, "upgrade".to_owned()),
        (header::UPGRADE, "websocket".to_owned()),
        (
            header::SEC_WEBSOCKET_ACCEPT,
            derive_accept_key(key.as_bytes()),
        ),
    ];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

/// Returns when the connection ends. `reply_to` gives the agent's reply to a prompt.
pub async fn serve_connection(
    upgrade: OnUpgrade,
    reply_to: impl Fn(&str) -> Result<String, AwsError>,
) -> Option<()> {
    let connection = TokioIo::new(upgrade.await.ok()?);
    let mut socket = WebSocketStream::from_raw_socket(connection, Role::Server, None).await;
    loop {
        let Message::Text(text) = socket.next().await?.ok()? else {
            continue;
        };
        let message: Value = serde_json::from_str(&text).unwrap_or_default();
        let replies = match reply_to(get_text(&message["prompt"])) {
            Ok(reply) => (split_into_chunks(&reply).into_iter())
                .map(|text| json!({ "type": "delta", "text": text }))
                .chain([json!({ "type": "done" })])
                .collect(),
            Err(error) => {
                vec![json!({ "type": "error", "error": format!("Denied: {}", error.message) })]
            }
        };
        for reply in replies {
            socket.send(Message::text(reply.to_string())).await.ok()?;
        }
    }
}
