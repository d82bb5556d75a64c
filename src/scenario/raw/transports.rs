//! The keys of the WebSocket, Socket.IO, MCP, A2A and SQL transports.

use schemars::JsonSchema;
use serde::Deserialize;

use super::value::{Located, OrderedMap, RawJson, ShortOrLong, Text, TextList};

/// With neither `path` nor `header`, `regex` is applied to the whole body.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Capture {
    /// A JSONPath.
    pub path: Option<Text>,
    pub header: Option<Text>,
    /// Selects the first group, or the whole match if the regex has no group.
    pub regex: Option<Text>,
}

/// Opens a WebSocket and sends messages. The request's `until` names the last message to read.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WebSocket {
    /// A URL or a path. Defaults to `base_url`.
    pub url: Option<Text>,
    /// The subprotocols to offer.
    pub protocols: Option<TextList>,
    /// One message. A string is sent as it is, and any other value as JSON.
    pub send: Option<Located<RawJson>>,
    /// Several messages, in order.
    pub messages: Option<Located<Vec<Located<Message>>>>,
    /// True for a read path that receives only what is written while it is open.
    pub listen: Option<bool>,
}

/// Connects to a Socket.IO server and emits events. It receives `{ event, data }` objects.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SocketIo {
    /// The URL or path of the Engine.IO endpoint. Defaults to `/socket.io/`.
    pub url: Option<Text>,
    /// Defaults to `/`.
    pub namespace: Option<Text>,
    /// The payload of the connection request.
    pub auth: Option<Located<RawJson>>,
    /// The name of one event.
    pub emit: Option<Text>,
    /// That event's argument, or a list of its arguments.
    pub send: Option<Located<RawJson>>,
    /// Several events, in order.
    pub messages: Option<Located<Vec<Located<Message>>>>,
    /// True for a read path that receives only what is written while it is open.
    pub listen: Option<bool>,
}

/// One message to send, a reply to wait for, or both.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Message {
    /// The name of a Socket.IO event.
    pub emit: Option<Text>,
    /// The message. For Socket.IO, the event's argument, or a list of its arguments.
    pub send: Option<Located<RawJson>>,
    /// Waits for a message in which each JSONPath has the given value.
    pub until: Option<OrderedMap<Located<RawJson>>>,
    /// Values to capture from the messages received so far.
    pub capture: Option<OrderedMap<Located<ShortOrLong<Capture>>>>,
}

/// Calls a tool of an MCP server, or reads a resource, a prompt or a list.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mcp {
    pub tool: Option<Text>,
    pub arguments: Option<Located<RawJson>>,
    /// A resource's URI.
    pub resource: Option<Text>,
    /// A prompt's name. It takes `arguments`.
    pub prompt: Option<Text>,
    /// `resources`, `resource_templates`, `prompts`, `tools` or `tasks`.
    pub list: Option<Text>,
    /// Asks the server to run the tool as a task.
    pub task: Option<Located<bool>>,
    /// The only protocol revision to use, such as `2025-11-25`. Defaults to all that the server speaks.
    pub revision: Option<Text>,
    /// A URL or a path. Defaults to `base_url`.
    pub url: Option<Text>,
    /// Starts a stdio server for each principal.
    pub command: Option<Located<Vec<Text>>>,
    /// Environment variables for the stdio server.
    pub env: Option<OrderedMap<Text>>,
}

/// Sends a message to an A2A agent, gets a task, or lists tasks.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct A2a {
    /// The message's text.
    pub send: Option<Text>,
    /// Requests a streamed response.
    pub stream: Option<bool>,
    /// The `tenant` parameter of version 1.0.
    pub tenant: Option<Text>,
    /// The context id.
    pub context: Option<Text>,
    /// A task id. Without `send`, the task is fetched.
    pub task: Option<Text>,
    /// Lists tasks.
    pub list: Option<bool>,
    pub metadata: Option<Located<RawJson>>,
    /// A URL or a path. Defaults to `base_url`.
    pub url: Option<Text>,
}

/// A PostgreSQL statement. Template values are bound as parameters.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sql {
    /// Defaults to `base_url`.
    pub url: Option<Text>,
    /// Statements to run before `query`, in the same transaction.
    pub setup: Option<TextList>,
    pub query: Text,
}
