//! Loads `websocket` and `socketio`.

use super::capture::load_captures;
use crate::scenario::error::LoadResult;
use crate::scenario::load::endpoint::{StepInput, load_endpoint};
use crate::scenario::load::template_parser::TemplateParser;
use crate::scenario::load::values::{check_content_keys, check_exclusive, parse_json_path};
use crate::scenario::raw::{self, Located, OrderedMap, RawJson, get_span};
use crate::scenario::template::{JsonTemplate, Template};
use crate::scenario::transports::{SocketIoSettings, WebSocketAction, WebSocketMessage};

/// The query parameters that open an Engine.IO session directly on a WebSocket.
const ENGINE_IO_QUERY: [(&str, &str); 2] = [("EIO", "4"), ("transport", "websocket")];

pub fn load_websocket(
    parser: &mut TemplateParser<'_>,
    raw: &Located<raw::WebSocket>,
    step: &StepInput<'_>,
) -> LoadResult<WebSocketAction> {
    check_content_keys(step.raw, "websocket", &["query", "headers"])?;
    check_exclusive(&[
        ("send", get_span(&raw.send)),
        ("messages", get_span(&raw.messages)),
    ])?;
    let target = raw.url.clone().unwrap_or_else(|| raw.with_value(""));
    let subprotocols = raw.protocols.as_ref().map(Located::to_list);
    Ok(WebSocketAction {
        endpoint: load_endpoint(parser, &target, step)?,
        subprotocols: parser.parse_list(&subprotocols.unwrap_or_default())?,
        is_subscription: raw.listen.unwrap_or(false),
        socket_io: None,
        messages: match &raw.messages {
            Some(messages) => load_messages(parser, messages, false)?,
            None => vec![WebSocketMessage {
                payload: parser.parse_optional_json(&raw.send)?,
                ..WebSocketMessage::default()
            }],
        },
    })
}

pub fn load_socket_io(
    parser: &mut TemplateParser<'_>,
    raw: &Located<raw::SocketIo>,
    step: &StepInput<'_>,
) -> LoadResult<WebSocketAction> {
    check_content_keys(step.raw, "socketio", &["query", "headers"])?;
    check_exclusive(&[
        ("emit", get_span(&raw.emit)),
        ("messages", get_span(&raw.messages)),
    ])?;
    check_event_name(&raw.emit, &raw.send, true)?;
    let target = (raw.url.clone()).unwrap_or_else(|| raw.with_value("/socket.io/"));
    let mut endpoint = load_endpoint(parser, &target, step)?;
    for (name, value) in ENGINE_IO_QUERY {
        if endpoint.query.iter().all(|(own_name, _)| own_name != name) {
            (endpoint.query).push((name.into(), JsonTemplate::Literal(value.into())));
        }
    }
    let namespace = parser.parse_optional_text(&raw.namespace)?;
    Ok(WebSocketAction {
        endpoint,
        subprotocols: Vec::new(),
        is_subscription: raw.listen.unwrap_or(false),
        socket_io: Some(SocketIoSettings {
            namespace: namespace.unwrap_or_else(|| Template::from_literal("/")),
            auth: parser.parse_optional_json(&raw.auth)?,
        }),
        messages: match &raw.messages {
            Some(messages) => load_messages(parser, messages, true)?,
            None => vec![WebSocketMessage {
                event: parser.parse_optional_text(&raw.emit)?,
                payload: parser.parse_optional_json(&raw.send)?,
                ..WebSocketMessage::default()
            }],
        },
    })
}

/// Adds a request's `until` to its last message, or after it if that has an `until` of its own.
pub fn add_final_conditions(
    parser: &mut TemplateParser<'_>,
    socket: &mut WebSocketAction,
    conditions: &Option<OrderedMap<Located<RawJson>>>,
) -> LoadResult<()> {
    let waiting = load_wait(parser, conditions)?;
    match socket.messages.last_mut() {
        _ if waiting.until.is_empty() => {}
        Some(last) if last.until.is_empty() => last.until = waiting.until,
        _ => socket.messages.push(waiting),
    }
    Ok(())
}

fn load_messages(
    parser: &mut TemplateParser<'_>,
    raw_messages: &Located<Vec<Located<raw::Message>>>,
    is_socket_io: bool,
) -> LoadResult<Vec<WebSocketMessage>> {
    if raw_messages.is_empty() {
        return Err(raw_messages.to_error("`messages` is empty"));
    }
    let load_message = |raw: &Located<raw::Message>| {
        check_event_name(&raw.emit, &raw.send, is_socket_io)?;
        if raw.until.is_none() && raw.capture.is_some() {
            return Err(raw
                .to_error("a message with `capture` requires `until`")
                .with_help("name the reply that holds the value"));
        }
        if raw.until.is_none() && raw.send.is_none() && raw.emit.is_none() {
            return Err(raw.to_error("a message requires `send`, `emit` or `until`"));
        }
        Ok(WebSocketMessage {
            event: parser.parse_optional_text(&raw.emit)?,
            payload: parser.parse_optional_json(&raw.send)?,
            until: load_wait(parser, &raw.until)?.until,
            captures: load_captures(&mut parser.scope, &raw.capture)?,
        })
    };
    raw_messages.iter().map(load_message).collect()
}

/// Loads `until` as a message that sends nothing. Its values may use variables, since a reply often
/// repeats an id of its request.
fn load_wait(
    parser: &mut TemplateParser<'_>,
    conditions: &Option<OrderedMap<Located<RawJson>>>,
) -> LoadResult<WebSocketMessage> {
    let until = (conditions.iter().flat_map(|conditions| conditions.iter()))
        .map(|(path, value)| Ok((parse_json_path(path)?, parser.parse_json(value)?)));
    Ok(WebSocketMessage {
        until: until.collect::<LoadResult<_>>()?,
        ..WebSocketMessage::default()
    })
}

fn check_event_name(
    emit: &Option<raw::Text>,
    send: &Option<Located<RawJson>>,
    is_socket_io: bool,
) -> LoadResult<()> {
    match (emit, send) {
        (Some(emit), _) if !is_socket_io => Err(emit.to_error("only `socketio` has `emit`")),
        (None, Some(send)) if is_socket_io => {
            Err(send.to_error("`send` requires `emit`, the name of the event"))
        }
        _ => Ok(()),
    }
}
