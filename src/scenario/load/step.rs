//! Loads one step: its action, captures, pagination and response conditions.

use serde_json::Value;
use serde_json_path::JsonPath;

use super::action::capture::load_captures;
use super::action::load_action;
use super::action::websocket::add_final_conditions;
use super::context::DEFAULT_TIMEOUT;
use super::endpoint::StepInput;
use super::paging::{build_unused_cursor_error, gives_url, parse_paging};
use super::template_parser::{TemplateParser, resolve_json};
use super::values::parse_json_path;
use super::variable_scope::TemplateUsage;
use crate::scenario::action::Action;
use crate::scenario::bindings::value_to_text;
use crate::scenario::error::LoadResult;
use crate::scenario::raw::{self, Located, OrderedMap, RawJson, ShortOrLong};
use crate::scenario::request::{Request, Step};
use crate::scenario::response::{GoneCondition, Paging};
use crate::scenario::source::ScenarioSource;

/// The `capture` and `until` keys of each entry of `levels` apply to the step.
pub fn load_step(
    parser: &mut TemplateParser<'_>,
    input: &StepInput<'_>,
    levels: &[&raw::Request],
) -> LoadResult<Step> {
    let StepInput { raw, defaults, .. } = *input;
    if let Some(auth) = &defaults.auth {
        let captures = auth.login.iter().flat_map(Request::iter_captures);
        parser
            .scope
            .add_prefixed_names("me.", captures.map(|capture| &capture.name));
        let issues_token = auth.jwt.is_some() || auth.oauth2.is_some() || auth.command.is_some();
        parser.scope.add_names(issues_token.then_some("me.token"));
    }
    let earlier_step_uses_cursor = parser.used_variables.remove("cursor");
    parser.has_cursor_url = false;
    let mut action = load_action(parser, input)?;
    if let Some(next) = &raw.next
        && !(gives_url(next) || parser.uses_cursor())
    {
        return Err(build_unused_cursor_error(next));
    }
    if earlier_step_uses_cursor {
        parser.mark_cursor_used();
    }

    let (mut captures, mut until) = (Vec::new(), Vec::new());
    if let Action::WebSocket(socket) = &action {
        captures.extend((socket.messages.iter()).flat_map(|message| message.captures.clone()));
    }
    for level in levels {
        match &mut action {
            Action::WebSocket(socket) => add_final_conditions(parser, socket, &level.until)?,
            _ => until.extend(load_conditions(parser.source, &level.until)?),
        }
        captures.extend(load_captures(&mut parser.scope, &level.capture)?);
    }
    let next = match &action {
        Action::Aws(call) => call.infer_paging(),
        _ => (raw.next.as_ref())
            .map(|next| load_paging(parser, next, &action))
            .transpose()?,
    };
    Ok(Step {
        action,
        captures,
        until,
        auth: defaults.auth.clone(),
        paging: next,
        retry_if: load_conditions(parser.source, &raw.retry_if)?,
        gone_if: load_gone_condition(parser, raw)?,
        timeout: defaults.timeout.unwrap_or(DEFAULT_TIMEOUT),
    })
}

pub fn load_paging(
    parser: &mut TemplateParser<'_>,
    next: &Located<ShortOrLong<raw::Next>>,
    action: &Action,
) -> LoadResult<Paging> {
    if (parser.has_cursor_url || gives_url(next)) && !matches!(action, Action::Http(_)) {
        return Err(next.to_error("only an `http` request can page by URL"));
    }
    // The probes that shrink pages and replay cursors select requests by this variable.
    parser.mark_cursor_used();
    parse_paging(next, parser.has_cursor_url)
}

pub fn load_gone_condition(
    parser: &TemplateParser<'_>,
    request: &raw::Request,
) -> LoadResult<Option<GoneCondition>> {
    use TemplateUsage::{Mutation, Open, Reference, Write};
    let Some(entries) = &request.gone_if else {
        return Ok(None);
    };
    // A refused request counts as having stored nothing, so cleanup would skip its object.
    if matches!(parser.scope.usage, Open | Write | Mutation | Reference) {
        return Err(entries
            .to_error("`gone_if` is not valid on a request that stores data")
            .with_help("move it to `delete`, `close`, `revoke`, `teardown` or a read path"));
    }
    let mut condition = GoneCondition::default();
    for (key, json) in entries.iter() {
        let expected = resolve_json(parser.source, json)?;
        if key.as_str() == "status" {
            condition.statuses = parse_statuses(&expected).ok_or_else(|| {
                json.to_error("`status` must be a status code or a list of status codes")
            })?;
        } else {
            condition.values.push((parse_json_path(key)?, expected));
        }
    }
    if condition.statuses.is_empty() && condition.values.is_empty() {
        return Err(entries.to_error("`gone_if` needs `status` or a JSONPath"));
    }
    Ok(Some(condition))
}

/// Loads `until` or `retry_if` as pairs of a JSONPath and its expected value.
pub fn load_conditions(
    source: ScenarioSource<'_>,
    map: &Option<OrderedMap<Located<RawJson>>>,
) -> LoadResult<Vec<(JsonPath, Value)>> {
    (map.iter().flat_map(|map| map.iter()))
        .map(|(path, value)| Ok((parse_json_path(path)?, resolve_json(source, value)?)))
        .collect()
}

fn parse_statuses(value: &Value) -> Option<Vec<u16>> {
    let items = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    let parse_status = |item| {
        value_to_text(item)
            .parse()
            .ok()
            .filter(|status| *status < 600)
    };
    items.iter().map(parse_status).collect()
}
