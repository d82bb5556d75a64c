//! Loads `mcp`.

use crate::scenario::error::LoadResult;
use crate::scenario::load::endpoint::{StepInput, load_endpoint};
use crate::scenario::load::template_parser::{TemplateParser, resolve_text};
use crate::scenario::load::values::{check_content_keys, check_exclusive};
use crate::scenario::load::variable_scope::{TemplateUsage, VariableScope};
use crate::scenario::raw::{self, Located, Text, get_span};
use crate::scenario::template::JsonTemplate;
use crate::scenario::transports::{MCP_LISTS, MCP_REVISIONS, McpAction, McpMethod, McpServer};

pub fn load_mcp(
    parser: &mut TemplateParser<'_>,
    mcp: &Located<raw::Mcp>,
    step: &StepInput<'_>,
) -> LoadResult<McpAction> {
    check_exclusive(&[
        ("url", get_span(&mcp.url)),
        ("command", get_span(&mcp.command)),
    ])?;
    let server = match &mcp.command {
        Some(argv) => {
            check_content_keys(step.raw, "mcp.command", &["env"])?;
            // The server process outlives the request, so it may use only the caller's variables.
            let scope = VariableScope::new(TemplateUsage::Auth, parser.scope.principal_fields);
            let mut caller_parser = TemplateParser::new(parser.source, scope);
            let mut env = caller_parser.parse_pairs(mcp.env.as_ref())?;
            env.extend(caller_parser.parse_pairs(step.raw.env.as_deref())?);
            let argv = caller_parser.parse_argv(argv)?;
            McpServer::Stdio { argv, env }
        }
        None if mcp.env.is_some() => return Err(mcp.to_error("`env` requires `command`")),
        None => {
            check_content_keys(step.raw, "mcp", &["query", "headers"])?;
            let target = mcp.url.clone().unwrap_or_else(|| mcp.with_value(""));
            McpServer::Http(load_endpoint(parser, &target, step)?)
        }
    };
    let revision = (mcp.revision.as_ref())
        .map(|text| find_choice(parser, text, "revision", &MCP_REVISIONS))
        .transpose()?;
    Ok(McpAction {
        server,
        method: load_method(parser, mcp)?,
        revision: revision.map(|index| MCP_REVISIONS[index]),
        allows_task: mcp.task.as_ref().is_some_and(|task| task.value),
    })
}

fn load_method(parser: &mut TemplateParser<'_>, mcp: &Located<raw::Mcp>) -> LoadResult<McpMethod> {
    let resource = ("resource", get_span(&mcp.resource));
    let (prompt, list) = (
        ("prompt", get_span(&mcp.prompt)),
        ("list", get_span(&mcp.list)),
    );
    check_exclusive(&[resource, list, ("arguments", get_span(&mcp.arguments))])?;
    check_exclusive(&[("tool", get_span(&mcp.tool)), resource, prompt, list])?;
    check_exclusive(&[resource, prompt, list, ("task", get_span(&mcp.task))])?;
    let arguments =
        (parser.parse_optional_json(&mcp.arguments)?).unwrap_or(JsonTemplate::Object(Vec::new()));
    Ok(if let Some(tool) = &mcp.tool {
        let name = resolve_text(parser.source, tool)?.value;
        McpMethod::Tool { name, arguments }
    } else if let Some(prompt) = &mcp.prompt {
        let name = resolve_text(parser.source, prompt)?.value;
        McpMethod::Prompt { name, arguments }
    } else if let Some(uri) = &mcp.resource {
        let uri = parser.parse_text(uri)?;
        McpMethod::Resource { uri }
    } else if let Some(list) = &mcp.list {
        let index = find_choice(parser, list, "list", &MCP_LISTS.map(|(name, _)| name))?;
        let method = MCP_LISTS[index].1;
        McpMethod::List { method }
    } else {
        return Err(mcp.to_error("`mcp` requires one of `tool`, `resource`, `prompt` and `list`"));
    })
}

/// Returns the index of the value of `key` in `choices`.
fn find_choice(
    parser: &TemplateParser<'_>,
    text: &Text,
    key: &str,
    choices: &[&str],
) -> LoadResult<usize> {
    let value = resolve_text(parser.source, text)?.value;
    (choices.iter().position(|choice| *choice == value))
        .ok_or_else(|| text.to_error(format!("`{key}` must be one of `{}`", choices.join("`, `"))))
}
