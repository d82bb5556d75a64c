//! Loads a prompt cache.

use super::context::{LoadContext, RequestDefaults};
use super::request::load_request;
use super::scope::load_scope;
use super::values::parse_label;
use super::variable_scope::{TemplateUsage, VariableScope};
use crate::scenario::error::LoadResult;
use crate::scenario::model::PromptCache;
use crate::scenario::raw::{self, Located, Text};

pub fn load_prompt_cache(
    context: &LoadContext<'_>,
    name: &Text,
    raw: &Located<raw::Request>,
    defaults: &RequestDefaults<'_>,
) -> LoadResult<PromptCache> {
    let fields = context.principal_fields;
    let raw_scope = raw.scope.as_ref().ok_or_else(|| {
        (name.to_error("a prompt cache requires `scope`"))
            .with_help("add `scope: tenant` if the actors of one tenant may share the cache")
    })?;
    let scope = load_scope(fields, raw_scope)?;
    if scope.session {
        return Err(
            (raw_scope.to_error("a prompt cache has no sessions")).with_help("use `scope: actor`")
        );
    }
    if let Some(sender) = &raw.sender {
        return Err(sender.to_error("a prompt cache is tested with each principal's credentials"));
    }
    let mut variables = VariableScope::new_empty(TemplateUsage::Read, fields);
    variables.add_names(["prompt", "request_id", "now"]);
    variables.add_names(&fields.slots);
    for names in [&fields.slots, &fields.secrets, &fields.captures] {
        variables.add_prefixed_names("me.", names);
    }
    let mut request = load_request(context, raw, variables, defaults)?;
    if !request.uses_variable("prompt") {
        return Err((name.to_error("this request does not send `{{ prompt }}`"))
            .with_help("use it as the text of a message"));
    }
    request.uses_model = true;
    Ok(PromptCache {
        name: parse_label(name)?,
        scope,
        request,
    })
}
