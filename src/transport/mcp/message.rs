//! MCP's requests and its version negotiation.

use serde::Serialize;
use serde_json::{Value, json};

use crate::history::{ResponseClass, TransportError};
use crate::scenario::{
    Binding, Fields, MCP_HANDSHAKE_REVISION, MCP_STATELESS_REVISION, McpAction, McpMethod,
};
use crate::transport::call::RequestOverrides;
use crate::transport::http::render_url_template;
use crate::transport::render::{JsonBody, RequestRenderer};
use crate::transport::response::AttemptResponse;
use crate::transport::rpc;
use crate::transport::shell::format_variable;

pub(super) const INITIALIZED_NOTIFICATION: &str =
    r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
pub(super) const TOOL_CALL: &str = "tools/call";
/// How long a server is asked to keep a task. No method deletes one.
const TASK_TTL_MILLISECONDS: u32 = 300_000;

/// A rendered request, which can be sent in any revision.
#[derive(Clone)]
pub(super) struct McpMessage {
    pub method: &'static str,
    pub params: Fields,
    /// Apart from `params` because it may repeat a name.
    pub arguments: Option<JsonBody>,
    /// Lets the server run a tool call as a task.
    pub allows_task: bool,
}

#[derive(Serialize)]
struct McpParams<'a> {
    #[serde(flatten)]
    fields: Fields,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<&'a JsonBody>,
}

impl McpMessage {
    pub fn new<const N: usize>(method: &'static str, params: [(&str, Value); N]) -> Self {
        Self {
            method,
            params: Fields::from_iter(params.map(|(name, value)| (name.into(), value))),
            arguments: None,
            allows_task: false,
        }
    }

    pub fn render(
        mcp: &McpAction,
        renderer: &mut RequestRenderer<'_>,
    ) -> Result<Self, TransportError> {
        let (overrides, context) = (&renderer.overrides.mcp, renderer.context);
        if let Some((method, params)) = &overrides.request {
            let mut params = params.clone();
            if context.masks_secrets {
                // These values come from an earlier response.
                (params.iter_mut()).for_each(|(name, value)| *value = format_variable(name).into());
            }
            return Ok(Self {
                params,
                ..Self::new(method, [])
            });
        }
        Ok(match &mcp.method {
            McpMethod::Tool { name, arguments } => Self {
                allows_task: mcp.allows_task || overrides.allows_task,
                arguments: Some(renderer.render_json(arguments)?),
                ..Self::new(TOOL_CALL, [("name", name.as_str().into())])
            },
            McpMethod::Prompt { name, arguments } => Self {
                arguments: Some(renderer.render_json(arguments)?),
                ..Self::new("prompts/get", [("name", name.as_str().into())])
            },
            McpMethod::Resource { uri } => {
                let uri = match uri.as_variable() {
                    Some(_) => uri.render_text(context)?,
                    None => render_url_template(uri, context)?,
                };
                Self::new("resources/read", [("uri", uri.into())])
            }
            McpMethod::List { method } => match context.bindings.get("cursor") {
                Some(Binding::Value(cursor)) => Self::new(method, [("cursor", cursor.clone())]),
                _ => Self::new(method, []),
            },
        })
    }

    /// The tool, prompt, resource or task that the request addresses.
    pub fn get_name(&self) -> Option<&str> {
        (["name", "uri", "taskId"].into_iter()).find_map(|key| self.params.get(key)?.as_str())
    }

    /// The lines that a new server process receives: the handshake, if any, then this message.
    pub fn format_with_handshake(&self, revision: &str, overrides: &RequestOverrides) -> String {
        let message = self.to_json(revision, overrides);
        match revision {
            MCP_STATELESS_REVISION => message,
            _ => [
                &create_initialize_request(revision),
                INITIALIZED_NOTIFICATION,
                &message,
            ]
            .join("\n"),
        }
    }

    pub fn to_json(&self, revision: &str, overrides: &RequestOverrides) -> String {
        let mut fields = self.params.clone();
        if revision == MCP_STATELESS_REVISION {
            let capabilities = match self.allows_task || self.method.starts_with("tasks/") {
                true => json!({"extensions": {"io.modelcontextprotocol/tasks": {}}}),
                false => json!({}),
            };
            let metadata = json!({
                "io.modelcontextprotocol/protocolVersion": revision,
                "io.modelcontextprotocol/clientCapabilities": capabilities,
                "io.modelcontextprotocol/clientInfo": create_client_info(),
            });
            fields.insert("_meta".into(), metadata);
        } else if self.allows_task {
            fields.insert("task".into(), json!({"ttl": TASK_TTL_MILLISECONDS}));
        }
        let arguments = self.arguments.as_ref();
        rpc::format_request(self.method, McpParams { fields, arguments }, overrides)
    }
}

fn create_client_info() -> Value {
    json!({"name": "scopeleak", "version": env!("CARGO_PKG_VERSION")})
}

pub(super) fn create_initialize_request(revision: &str) -> String {
    let params = json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": create_client_info()});
    rpc::format_request("initialize", params, &RequestOverrides::default())
}

/// The revision from the response to `initialize`, or `None` if the handshake failed.
pub(super) fn get_negotiated_revision(response: &mut AttemptResponse) -> Option<String> {
    // A server without a handshake reports a missing header or an unsupported version.
    if let Some(rpc::METHOD_NOT_FOUND | -32602 | -32022..=-32020) = rpc::get_error_code(response) {
        return Some(MCP_STATELESS_REVISION.into());
    }
    let result = rpc::take_results(response)
        .pop()
        .filter(|_| response.outcome == ResponseClass::Success)?;
    let revision = result["protocolVersion"].as_str();
    Some(revision.unwrap_or(MCP_HANDSHAKE_REVISION).into())
}

/// Which revision a request is sent in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RevisionChoice {
    /// The latest with a handshake, or else whichever the server names.
    Negotiated,
    Exactly(&'static str),
}

impl RevisionChoice {
    pub fn offered(self) -> &'static str {
        match self {
            Self::Negotiated => MCP_HANDSHAKE_REVISION,
            Self::Exactly(revision) => revision,
        }
    }

    pub fn check_revision(self, negotiated: &str) -> Result<(), TransportError> {
        match self {
            Self::Exactly(revision) if revision != negotiated => Err(TransportError::Unsendable(
                format!("the MCP server does not speak revision {revision}").into(),
            )),
            _ => Ok(()),
        }
    }
}
