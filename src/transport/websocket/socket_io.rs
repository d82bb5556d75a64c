//! The packets of Socket.IO 5 on Engine.IO 4, as they are sent over a WebSocket.

use serde_json::{Value, json};

use crate::transport::json_stats::JsonStats;
use crate::transport::render::JsonBody;

pub(super) const PONG: &str = "3";
// The names under which the client libraries report these packets.
pub(super) const CONNECT_EVENT: &str = "connect";
pub(super) const CONNECT_ERROR_EVENT: &str = "connect_error";
pub(super) const ACK_EVENT: &str = "ack";

pub(super) enum Packet {
    /// Engine.IO's handshake.
    Open,
    Ping,
    /// The server has ended the session, or removed the client from a namespace.
    Disconnect,
    /// `{ "event": NAME, "data": ARGUMENTS }`.
    Event(Value),
    Other,
}

/// Parses `ENGINE_TYPE [SOCKET_TYPE [ATTACHMENTS-] [/NAMESPACE,] [ACK_ID] [JSON]]`.
pub(super) fn parse_packet(text: &str) -> Packet {
    let (socket_type, mut rest) = match text.as_bytes() {
        [b'0', ..] => return Packet::Open,
        [b'1', ..] | [b'4', b'1', ..] => return Packet::Disconnect,
        [b'2', ..] => return Packet::Ping,
        [b'4', socket_type @ b'0'..=b'6', ..] => (*socket_type, &text[2..]),
        _ => return Packet::Other,
    };
    if matches!(socket_type, b'5' | b'6') {
        rest = rest.split_once('-').map_or(rest, |(_, rest)| rest);
    }
    if rest.starts_with('/') {
        rest = rest.split_once(',').map_or("", |(_, rest)| rest);
    }
    let json = rest.trim_start_matches(|character: char| character.is_ascii_digit());
    let payload = JsonStats::parse_bounded(json.as_bytes()).unwrap_or_else(|| json.into());
    let (name, data) = match (socket_type, payload) {
        (b'0', payload) => (CONNECT_EVENT.into(), payload),
        (b'4', payload) => (CONNECT_ERROR_EVENT.into(), payload),
        (b'3' | b'6', Value::Array(arguments)) => (ACK_EVENT.into(), to_data(arguments)),
        (_, Value::Array(mut items)) if !items.is_empty() => (items.remove(0), to_data(items)),
        (_, payload) => (Value::Null, payload),
    };
    Packet::Event(json!({"event": name, "data": data}))
}

/// One argument stands for itself, and several stay a list.
fn to_data(mut arguments: Vec<Value>) -> Value {
    match arguments.len() {
        0 | 1 => arguments.pop().unwrap_or_default(),
        _ => arguments.into(),
    }
}

pub(super) fn format_connect(namespace: &str, auth: Option<&JsonBody>) -> String {
    let auth = auth.map(JsonBody::to_text).unwrap_or_default();
    format!("40{}{auth}", format_namespace(namespace))
}

/// `ack_id` requests an acknowledgement.
pub(super) fn format_event(
    namespace: &str,
    name: &str,
    arguments: &[JsonBody],
    ack_id: Option<usize>,
) -> String {
    let items = std::iter::once(Value::from(name).to_string())
        .chain(arguments.iter().map(JsonBody::to_text));
    format!(
        "42{}{}[{}]",
        format_namespace(namespace),
        ack_id.map(|id| id.to_string()).unwrap_or_default(),
        Vec::from_iter(items).join(",")
    )
}

fn format_namespace(namespace: &str) -> String {
    match namespace.trim_start_matches('/') {
        "" => String::new(),
        name => format!("/{name},"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_namespaces_ack_ids_and_attachments() {
        for (text, event, data) in [
            (r#"40/admin,{"sid":"a"}"#, "connect", json!({"sid": "a"})),
            (r#"42["ready"]"#, "ready", json!(null)),
            (r#"42/admin,12["sum",1,2]"#, "sum", json!([1, 2])),
            (r#"437[{"ok":true}]"#, "ack", json!({"ok": true})),
            (r#"451-/a-b,["file","x"]"#, "file", json!("x")),
            (r#"44"No""#, "connect_error", json!("No")),
        ] {
            let Packet::Event(actual) = parse_packet(text) else {
                panic!("{text} is not an event");
            };
            assert_eq!(actual, json!({"event": event, "data": data}));
        }
    }
}
