//! The actions of the transports other than plain HTTP.

use std::sync::Arc;

use serde_json_path::JsonPath;

use super::http::{Endpoint, HttpAction};
use super::response::{Capture, Paging};
use super::template::{JsonTemplate, Template};

/// The first MCP revision without a handshake and sessions, and the last with them.
pub const MCP_STATELESS_REVISION: &str = "2026-07-28";
pub const MCP_HANDSHAKE_REVISION: &str = "2025-11-25";
pub const MCP_REVISIONS: [&str; 5] = [
    MCP_STATELESS_REVISION,
    MCP_HANDSHAKE_REVISION,
    "2025-06-18",
    "2025-03-26",
    "2024-11-05",
];
/// Each value of `mcp.list`, with its method.
pub const MCP_LISTS: [(&str, &str); 5] = [
    ("resources", "resources/list"),
    ("resource_templates", "resources/templates/list"),
    ("prompts", "prompts/list"),
    ("tools", "tools/list"),
    ("tasks", "tasks/list"),
];

#[derive(Clone, Debug)]
pub struct McpAction {
    pub server: McpServer,
    pub method: McpMethod,
    /// The only revision to use.
    pub revision: Option<&'static str>,
    /// Asks the server to run a tool call as a task.
    pub allows_task: bool,
}

#[derive(Clone, Debug)]
pub enum McpServer {
    Http(Endpoint),
    /// One process is started per principal.
    Stdio {
        argv: Vec<Template>,
        env: Vec<(String, Template)>,
    },
}

#[derive(Clone, Debug)]
pub enum McpMethod {
    Tool {
        name: String,
        arguments: JsonTemplate,
    },
    Resource {
        uri: Template,
    },
    Prompt {
        name: String,
        arguments: JsonTemplate,
    },
    List {
        method: &'static str,
    },
}

#[derive(Clone, Debug)]
pub struct A2aAction {
    pub endpoint: Endpoint,
    pub method: A2aMethod,
    pub tenant: Option<Template>,
    pub context: Option<Template>,
    pub task: Option<Template>,
    pub metadata: Option<JsonTemplate>,
}

#[derive(Clone, Debug)]
pub enum A2aMethod {
    Send { text: Template, stream: bool },
    GetTask,
    ListTasks,
}

/// One WebSocket connection, and the messages that are sent on it.
#[derive(Clone, Debug)]
pub struct WebSocketAction {
    /// The handshake request.
    pub endpoint: Endpoint,
    /// Offered in `Sec-WebSocket-Protocol`.
    pub subprotocols: Vec<Template>,
    /// Set if the connection speaks Socket.IO.
    pub socket_io: Option<SocketIoSettings>,
    /// Never empty. The last has the step's `until`.
    pub messages: Vec<WebSocketMessage>,
    /// It receives only what is written while it is open.
    pub is_subscription: bool,
}

#[derive(Clone, Debug)]
pub struct SocketIoSettings {
    pub namespace: Template,
    /// The payload of the CONNECT packet.
    pub auth: Option<JsonTemplate>,
}

#[derive(Clone, Debug, Default)]
pub struct WebSocketMessage {
    /// The name of a Socket.IO event.
    pub event: Option<Template>,
    /// A string is sent as it is, and any other value as JSON. For Socket.IO, the arguments.
    pub payload: Option<JsonTemplate>,
    /// Waits for one received message in which every JSONPath has its expected value.
    pub until: Vec<(JsonPath, JsonTemplate)>,
    /// Bound for the later messages.
    pub captures: Vec<Capture>,
}

impl WebSocketAction {
    /// Returns the templates of everything that is sent after the handshake as JSON.
    pub fn iter_payloads(&self) -> impl Iterator<Item = &JsonTemplate> {
        let auth = self.socket_io.iter().flat_map(|settings| &settings.auth);
        auth.chain(self.messages.iter().flat_map(|message| &message.payload))
    }

    pub(super) fn iter_templates(&self) -> impl Iterator<Item = &Template> {
        (self.endpoint.iter_templates().chain(&self.subprotocols))
            .chain(self.socket_io.iter().map(|settings| &settings.namespace))
            .chain(self.messages.iter().flat_map(|message| &message.event))
            .chain(self.iter_payloads().flat_map(JsonTemplate::list_templates))
    }
}

#[derive(Clone, Debug)]
pub struct SqlAction {
    pub url: Template,
    /// Statements that run before `query`, in the same transaction.
    pub setup: Vec<Template>,
    pub query: Template,
}

#[derive(Clone, Debug)]
pub struct CommandAction {
    pub argv: Vec<Template>,
    /// Written to the program's standard input.
    pub json: Option<JsonTemplate>,
    pub env: Vec<(String, Template)>,
}

/// A call through the AWS SDK.
#[derive(Clone, Debug)]
pub struct AwsCall {
    /// The API's operation name, such as `ListEvents` or `InvokeAgentRuntime`.
    pub operation: String,
    /// The operation's input, with the API's field names.
    pub input: JsonTemplate,
    pub runtime: Option<Box<RuntimeCall>>,
    /// Set on the calls that `agentcore_memory` generates.
    pub memory: Option<Arc<MemoryLayout>>,
}

impl AwsCall {
    /// Returns pagination by `nextToken` if the input uses `cursor`.
    pub(super) fn infer_paging(&self) -> Option<Paging> {
        self.input.list_variables().contains(&"cursor").then(|| {
            Paging::from_cursor_path(JsonPath::parse("$.nextToken").expect("a valid path"))
        })
    }
}

/// A call to AgentCore Runtime, in the form of an HTTP request.
#[derive(Clone, Debug)]
pub struct RuntimeCall {
    pub http: HttpAction,
    /// If true, the SDK sends the headers and body with SigV4. If false, `http` is sent unchanged,
    /// with a bearer token.
    pub is_signed: bool,
}

/// How a store's principals map to a memory's actor ids and namespaces.
#[derive(Debug)]
pub struct MemoryLayout {
    pub memory_id: Template,
    pub actor_id: Template,
    pub namespace: Option<Template>,
    /// Custom namespace variables.
    pub namespace_variables: Vec<(String, Template)>,
    /// Namespaces that every caller may read.
    pub shared_namespaces: Vec<Template>,
}
