//! What one step sends, and the properties that depend on its transport.

use super::bindings::iter_values;
use super::http::{BodyTemplate, Endpoint, HttpAction};
use super::template::{JsonTemplate, Template};
use super::transports::{
    A2aAction, A2aMethod, AwsCall, CommandAction, McpAction, McpMethod, McpServer, RuntimeCall,
    SqlAction, WebSocketAction,
};

#[derive(Clone, Debug)]
pub enum Action {
    Http(HttpAction),
    WebSocket(WebSocketAction),
    Mcp(McpAction),
    A2a(A2aAction),
    Sql(SqlAction),
    Command(CommandAction),
    Aws(AwsCall),
}

impl Action {
    pub fn list_templates(&self) -> Vec<&Template> {
        let mut result = Vec::new();
        match self {
            Self::Http(http) => {
                result.extend(http.endpoint.iter_templates());
                match &http.body {
                    Some(BodyTemplate::Json(json)) => result.extend(json.list_templates()),
                    Some(BodyTemplate::Form(fields)) => {
                        result.extend(iter_values(fields).flat_map(JsonTemplate::list_templates))
                    }
                    Some(BodyTemplate::Text(text)) => result.push(text),
                    Some(BodyTemplate::Multipart(parts)) => {
                        result.extend(
                            iter_values(parts)
                                .flat_map(|part| part.filename.iter().chain([&part.content])),
                        );
                    }
                    None => {}
                }
            }
            Self::WebSocket(socket) => result.extend(socket.iter_templates()),
            Self::Mcp(mcp) => {
                match &mcp.server {
                    McpServer::Http(endpoint) => result.extend(endpoint.iter_templates()),
                    McpServer::Stdio { argv, env } => {
                        result.extend(argv.iter().chain(iter_values(env)))
                    }
                }
                match &mcp.method {
                    McpMethod::List { .. } => {}
                    McpMethod::Tool { arguments, .. } | McpMethod::Prompt { arguments, .. } => {
                        result.extend(arguments.list_templates())
                    }
                    McpMethod::Resource { uri } => result.push(uri),
                }
            }
            Self::A2a(a2a) => {
                result.extend(
                    a2a.endpoint
                        .iter_templates()
                        .chain(&a2a.tenant)
                        .chain(&a2a.context)
                        .chain(&a2a.task),
                );
                result.extend(a2a.metadata.iter().flat_map(JsonTemplate::list_templates));
                if let A2aMethod::Send { text, .. } = &a2a.method {
                    result.push(text);
                }
            }
            Self::Sql(sql) => result.extend(sql.setup.iter().chain([&sql.url, &sql.query])),
            Self::Command(command) => {
                result.extend(command.argv.iter().chain(iter_values(&command.env)));
                result.extend(command.json.iter().flat_map(JsonTemplate::list_templates));
            }
            Self::Aws(call) => {
                result.extend(call.input.list_templates());
                if let Some(RuntimeCall { http, .. }) = call.runtime.as_deref() {
                    result.extend(http.endpoint.iter_templates());
                    if let Some(BodyTemplate::Json(payload)) = &http.body {
                        result.extend(payload.list_templates());
                    }
                }
            }
        }
        result
    }

    /// Returns a string that identifies the endpoint, tool or agent that the action calls.
    /// `None` never counts as shared with another action.
    pub(super) fn to_endpoint_key(&self) -> Option<String> {
        let format_url = |endpoint: &Endpoint| endpoint.url.to_pattern(|names| names.concat());
        let format_http =
            |http: &HttpAction| format!("{} {}", http.method, format_url(&http.endpoint));
        match self {
            Self::Http(http) => Some(format_http(http)),
            Self::WebSocket(socket) => Some(format_url(&socket.endpoint)),
            Self::Mcp(mcp) => match &mcp.method {
                McpMethod::Tool { name, .. } => Some(name.clone()),
                _ => None,
            },
            Self::A2a(a2a) => {
                matches!(a2a.method, A2aMethod::Send { .. }).then(|| format_url(&a2a.endpoint))
            }
            Self::Aws(call) => call
                .runtime
                .as_ref()
                .map(|runtime| format_http(&runtime.http)),
            Self::Sql(_) | Self::Command(_) => None,
        }
    }

    /// Returns the HTTP method and endpoint, if an OpenAPI document could describe the action.
    pub(super) fn to_api_route(&self) -> Option<(&str, &Endpoint)> {
        match self {
            Self::Http(http) => Some((http.method.as_str(), &http.endpoint)),
            Self::WebSocket(socket) => Some(("GET", &socket.endpoint)),
            Self::Mcp(mcp) => match &mcp.server {
                McpServer::Http(endpoint) => Some(("POST", endpoint)),
                McpServer::Stdio { .. } => None,
            },
            Self::A2a(a2a) => Some(("POST", &a2a.endpoint)),
            Self::Sql(_) | Self::Command(_) | Self::Aws(_) => None,
        }
    }

    /// The most requests that one page of a read takes: an MCP server may speak two revisions.
    pub fn count_read_requests(&self) -> u32 {
        match self {
            Self::Mcp(McpAction {
                server: McpServer::Http(_),
                revision: None,
                ..
            }) => 2,
            _ => 1,
        }
    }

    pub fn is_subscription(&self) -> bool {
        matches!(self, Self::WebSocket(socket) if socket.is_subscription)
    }

    pub fn is_websocket(&self) -> bool {
        matches!(self, Self::WebSocket(_))
    }

    /// True if the protocol guarantees that the action, sent as a read, stores nothing.
    pub fn is_read_only(&self) -> bool {
        match self {
            Self::Http(http) => http.method.is_safe(),
            Self::Mcp(mcp) => !matches!(mcp.method, McpMethod::Tool { .. }),
            Self::WebSocket(socket) => (socket.messages.iter())
                .all(|message| message.event.is_none() && message.payload.is_none()),
            Self::Aws(call) => call.runtime.is_none(),
            Self::Sql(_) => true,
            Self::A2a(_) | Self::Command(_) => false,
        }
    }

    /// Returns the AWS operation, with the suffix `:namespacePath` if its input has that field.
    pub fn get_aws_operation(&self) -> Option<String> {
        let Self::Aws(call) = self else {
            return None;
        };
        let is_path_key =
            |(key, _): &(Template, _)| key.to_constant().as_deref() == Some("namespacePath");
        let has_path =
            matches!(&call.input, JsonTemplate::Object(fields) if fields.iter().any(is_path_key));
        let suffix = if has_path { ":namespacePath" } else { "" };
        Some(format!("{}{suffix}", call.operation))
    }

    /// True if the action invokes an agent that may store its input, which implies `writes`.
    pub(super) fn is_agent_turn(&self) -> bool {
        matches!(self, Self::Aws(call) if matches!(&*call.operation, "InvokeAgentRuntime" | "InvokeAgent"))
    }
}
