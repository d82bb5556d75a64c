//! Renders the input of an AWS call, and formats it for a report.

use std::borrow::Cow;
use std::sync::LazyLock;

use http::HeaderMap;
use regex::Regex;
use serde_json::Value;

use super::memory_calls::OTHER_STRATEGIES_FIELD;
use crate::history::{RedactedRequest, TransportError};
use crate::scenario::{AwsCall, RenderContext, Template, value_to_text};
use crate::transport::call::RequestOverrides;
use crate::transport::http::HttpRequest;
use crate::transport::render::RequestRenderer;
use crate::transport::shell::quote_word;

/// A call with its templates rendered.
pub(super) struct AwsRequest {
    pub input: Value,
    /// The headers and payload of a call to AgentCore Runtime.
    pub http_request: Option<HttpRequest>,
}

impl AwsRequest {
    pub fn render(
        call: &AwsCall,
        renderer: &mut RequestRenderer<'_>,
        credential_headers: &HeaderMap,
    ) -> Result<Self, TransportError> {
        let mut input = render_input(call, renderer.context)?;
        for size in ["maxResults", "maxItems"] {
            if let Some(size) = input
                .get_mut(size)
                .filter(|_| renderer.overrides.uses_min_page_size)
            {
                *size = 1.into();
            }
        }
        let http_request = match &call.runtime {
            None => None,
            Some(runtime) => {
                // The SDK would drop a query override, and no runtime call has pages.
                let overrides = RequestOverrides {
                    query: if runtime.is_signed {
                        Vec::new()
                    } else {
                        renderer.overrides.query.clone()
                    },
                    uses_min_page_size: false,
                    ..renderer.overrides.clone()
                };
                let mut runtime_renderer = RequestRenderer::new(renderer.context, &overrides);
                let http_request =
                    HttpRequest::render(&runtime.http, &mut runtime_renderer, credential_headers)?;
                renderer.has_applied_override |= runtime_renderer.has_applied_override;
                Some(http_request)
            }
        };
        Ok(Self {
            input,
            http_request,
        })
    }
}

/// Renders the input. The `own_*` variables use the caller's slots, not the addressed ones.
fn render_input(call: &AwsCall, context: RenderContext<'_>) -> Result<Value, TransportError> {
    let render_own = |template: &Template| {
        let mut caller_bindings = context.bindings.clone();
        for slot in template.iter_variables() {
            if let Some(value) = context.me.get(slot) {
                caller_bindings.set(slot.to_owned(), value.clone());
            }
        }
        let text = template.render_text(RenderContext {
            bindings: &caller_bindings,
            ..context
        });
        Ok::<_, TransportError>(Value::from(text?))
    };
    let mut bindings = Cow::Borrowed(context.bindings);
    for name in call.input.list_variables() {
        let value = match (name, call.memory.as_deref()) {
            ("own_namespace", Some(layout)) if let Some(namespace) = &layout.namespace => {
                render_own(namespace)?
            }
            ("own_actor_id", Some(layout)) => render_own(&layout.actor_id)?,
            ("own_variables", Some(layout)) => (layout.namespace_variables.iter())
                .map(|(key, template)| Ok((key.clone(), render_own(template)?)))
                .collect::<Result<_, TransportError>>()?,
            _ => continue,
        };
        bindings.to_mut().set(name.to_owned(), value);
    }
    let context = RenderContext {
        bindings: &bindings,
        ..context
    };
    Ok(call.input.render_value(context)?.unwrap_or_default())
}

pub(super) fn format_aws_command(call: &AwsCall, mut input: Value) -> RedactedRequest {
    static WORD_START: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\B[A-Z]").expect("a valid pattern"));
    let service = match call.operation.as_str() {
        // The AWS CLI has no event streams.
        "InvokeAgent" | "AgenticRetrieveStream" => None,
        "GetAgentMemory" | "DeleteAgentMemory" => Some("bedrock-agent-runtime"),
        _ => Some("bedrock-agentcore"),
    };
    let name = WORD_START
        .replace_all(&call.operation, "-$0")
        .to_lowercase();
    let fields = input.as_object().into_iter().flatten();
    let fields = fields.map(|(name, value)| format!("{name}: {}", value_to_text(value)));
    let lines = [call.operation.clone()].into_iter().chain(fields).collect();
    if let Some(fields) = input.as_object_mut() {
        fields.shift_remove(OTHER_STRATEGIES_FIELD);
    }
    RedactedRequest {
        lines,
        command: service.map(|service| {
            format!(
                "aws {service} {name} --cli-input-json {}",
                quote_word(&input.to_string())
            )
        }),
    }
}
