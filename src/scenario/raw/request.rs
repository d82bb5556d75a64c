//! The keys of a request and of `auth`, which are mutually recursive through `login`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::agentcore::{AgentCoreRuntime, AgenticRetrieval, BedrockAgent};
use super::credentials::{Aws, Jwt, OAuth2};
use super::transports::{A2a, Capture, Mcp, SocketIo, Sql, WebSocket};
use super::value::{Located, OrderedMap, RawJson, ShortOrLong, Text, TextList, get_span};
use crate::scenario::error::SourceSpan;

/// One legitimate request. Specify one transport, or `steps`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Request {
    /// `METHOD PATH`, or `METHOD URL`.
    pub http: Option<Text>,
    pub websocket: Option<Located<WebSocket>>,
    pub socketio: Option<Located<SocketIo>>,
    pub mcp: Option<Located<Mcp>>,
    pub a2a: Option<Located<A2a>>,
    pub sql: Option<Located<Sql>>,
    pub agentcore_runtime: Option<Located<AgentCoreRuntime>>,
    pub agentic_retrieval: Option<Located<AgenticRetrieval>>,
    pub bedrock_agent: Option<Located<BedrockAgent>>,
    /// A program and its arguments, executed without a shell.
    pub command: Option<Located<Vec<Text>>>,
    /// A sequence of requests that is treated as one.
    pub steps: Option<Located<Vec<Located<Request>>>>,

    /// Query parameters.
    pub query: Option<Located<OrderedMap<Located<RawJson>>>>,
    pub headers: Option<Located<OrderedMap<Text>>>,
    /// A JSON body, or a command's standard input.
    pub json: Option<Located<RawJson>>,
    /// A URL-encoded body.
    pub form: Option<Located<OrderedMap<Located<RawJson>>>>,
    /// A plain-text body.
    pub body: Option<Text>,
    /// A multipart body: each field is text or a file.
    pub multipart: Option<Located<OrderedMap<Located<ShortOrLong<Part>>>>>,
    /// Environment variables for a command.
    pub env: Option<Located<OrderedMap<Text>>>,

    /// Values to capture from the response: each is a JSONPath, or a mapping.
    pub capture: Option<OrderedMap<Located<ShortOrLong<Capture>>>>,
    /// The JSONPath of the next page's `cursor`, or a mapping.
    pub next: Option<Located<ShortOrLong<Next>>>,
    /// Polls until each JSONPath has the given value. On a WebSocket, waits for such a message.
    pub until: Option<OrderedMap<Located<RawJson>>>,
    /// The response counts as throttled if any JSONPath has the given value.
    pub retry_if: Option<OrderedMap<Located<RawJson>>>,
    /// The response means "already deleted" if a JSONPath has the given value and `status`, if set,
    /// matches.
    pub gone_if: Option<Located<OrderedMap<Located<RawJson>>>>,
    /// Additional body fields in which the target might trust an identity claim. Maps a JSONPath to
    /// a slot name.
    pub forge: Option<OrderedMap<Text>>,
    /// True if a language model generates the response. Implies `writes`.
    pub model: Option<bool>,
    /// True if this read also stores data, as a chat turn does.
    pub writes: Option<bool>,
    /// For a read path: a scope that is wider than the store's.
    pub scope: Option<TextList>,
    /// For a read path: the response, such as audio or metadata, cannot hold a marker.
    pub opaque: Option<Located<bool>>,
    /// For a read path: it works only while the owner's `write` runs.
    pub live: Option<Located<bool>>,
    /// For a reference: the store whose object `owner.*` names. Defaults to its own store.
    pub from: Option<Text>,
    /// `operator` sends the request with the operator's credentials, and excludes it from probes.
    #[serde(rename = "as")]
    pub sender: Option<Located<Sender>>,
    /// Overrides the inherited `auth`. `none` sends no credentials.
    pub auth: Option<AuthOrNone>,
    /// Overrides the inherited `base_url`.
    pub base_url: Option<Text>,
    /// The timeout of one request attempt.
    pub timeout: Option<Text>,
}

/// The name of a key, with its location if it is present.
pub type KeySpan = (&'static str, Option<SourceSpan>);

impl Request {
    /// Lists the keys that select a transport. They are mutually exclusive.
    pub fn list_transport_keys(&self) -> Vec<KeySpan> {
        vec![
            ("http", get_span(&self.http)),
            ("websocket", get_span(&self.websocket)),
            ("socketio", get_span(&self.socketio)),
            ("mcp", get_span(&self.mcp)),
            ("a2a", get_span(&self.a2a)),
            ("sql", get_span(&self.sql)),
            ("agentcore_runtime", get_span(&self.agentcore_runtime)),
            ("agentic_retrieval", get_span(&self.agentic_retrieval)),
            ("bedrock_agent", get_span(&self.bedrock_agent)),
            ("command", get_span(&self.command)),
            ("steps", get_span(&self.steps)),
        ]
    }

    /// True if the transport gets its credentials only from `auth`. The other transports have
    /// them in their own keys, or use the ambient ones.
    pub fn requires_auth(&self) -> bool {
        self.http.is_some()
            || self.websocket.is_some()
            || self.socketio.is_some()
            || self.mcp.is_some()
            || self.a2a.is_some()
    }

    /// Lists the keys that specify a body. They are mutually exclusive.
    pub fn list_body_keys(&self) -> [KeySpan; 4] {
        [
            ("json", get_span(&self.json)),
            ("form", get_span(&self.form)),
            ("body", get_span(&self.body)),
            ("multipart", get_span(&self.multipart)),
        ]
    }

    /// Lists the keys that specify data to send. Each transport supports a subset.
    pub fn list_content_keys(&self) -> impl Iterator<Item = KeySpan> {
        self.list_body_keys().into_iter().chain([
            ("query", get_span(&self.query)),
            ("headers", get_span(&self.headers)),
            ("env", get_span(&self.env)),
        ])
    }

    /// Iterates over the entries of `steps`, and then `self`.
    pub fn iter_levels(&self) -> impl Iterator<Item = &Self> {
        let steps = self.steps.iter().flat_map(|steps| steps.iter());
        steps.map(|step| &step.value).chain([self])
    }

    pub fn iter_capture_names(&self) -> impl Iterator<Item = &str> {
        let message_captures = (self.iter_levels())
            .flat_map(|level| {
                let plain = level.websocket.iter().flat_map(|socket| &socket.messages);
                plain.chain(level.socketio.iter().flat_map(|socket| &socket.messages))
            })
            .flat_map(|messages| messages.iter())
            .flat_map(|message| &message.capture);
        (message_captures.chain(self.iter_levels().flat_map(|level| &level.capture)))
            .flat_map(|captures| captures.iter())
            .map(|(name, _)| name.as_str())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Sender {
    Operator,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Part {
    pub filename: Option<Text>,
    pub content_type: Option<Text>,
    pub content: Text,
}

/// Specify one of `path`, `header`, `url` and `offset`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Next {
    /// The JSONPath of the next cursor.
    pub path: Option<Text>,
    /// The response header that holds the next cursor.
    pub header: Option<Text>,
    /// The JSONPath, or the response header, that holds the next page's URL.
    pub url: Option<Text>,
    /// The JSONPath of a value that is true while there are more pages.
    #[serde(rename = "while")]
    pub more: Option<Text>,
    /// The JSONPath of the items. The cursor is then the number of items read so far.
    pub offset: Option<Text>,
}

pub type AuthOrNone = Located<ShortOrLong<Box<Auth>>>;

/// A caller's credentials. Mechanisms can be combined, such as `login` with `bearer`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Auth {
    /// The token to send after `Authorization: Bearer`.
    pub bearer: Option<Text>,
    /// Headers to send with every request.
    pub headers: Option<OrderedMap<Text>>,
    pub jwt: Option<Jwt>,
    pub oauth2: Option<OAuth2>,
    /// A login request. Its captures become `me.NAME`, and its cookies are sent with later
    /// requests.
    pub login: Option<Located<Request>>,
    /// A program that prints a token, and its arguments.
    pub command: Option<Located<Vec<Text>>>,
    pub aws: Option<Aws>,
    /// A logout request. Specify it only if logging out must invalidate the token.
    pub logout: Option<Located<Request>>,
}

impl Auth {
    /// Iterates over the names that `login` adds to `me`.
    pub fn iter_capture_names(&self) -> impl Iterator<Item = &str> {
        self.login
            .iter()
            .flat_map(|login| login.iter_capture_names())
    }
}
