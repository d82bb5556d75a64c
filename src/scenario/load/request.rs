//! Loads requests and `auth`. They are mutually recursive: a request may override `auth`, and
//! `auth` may contain a login request.

use std::sync::Arc;
use std::time::Duration;

use super::context::{DEFAULT_TIMEOUT, LoadContext, RequestDefaults};
use super::credentials::{load_aws, load_bearer, load_jwt, load_oauth2};
use super::endpoint::StepInput;
use super::paging::{build_unused_cursor_error, gives_url};
use super::principal_fields::PrincipalFields;
use super::step::{load_conditions, load_gone_condition, load_paging, load_step};
use super::template_parser::TemplateParser;
use super::values::{check_content_keys, check_exclusive, parse_json_path};
use super::variable_scope::{TemplateUsage, VariableScope};
use crate::scenario::error::LoadResult;
use crate::scenario::raw::{self, Located, ShortOrLong, Text, get_span};
use crate::scenario::request::{Auth, Request, Step};

const DEFAULT_MODEL_TIMEOUT: Duration = Duration::from_secs(120);

pub fn load_request(
    context: &LoadContext<'_>,
    raw: &Located<raw::Request>,
    variables: VariableScope<'_>,
    defaults: &RequestDefaults<'_>,
) -> LoadResult<Request> {
    if let Some(scope) = raw
        .scope
        .as_ref()
        .filter(|_| variables.usage != TemplateUsage::Read)
    {
        return Err(scope.to_error("only a store or a read path has a `scope`"));
    }
    check_usage_keys(raw, variables.usage)?;
    let declares_model = raw.iter_levels().any(|level| level.model == Some(true));
    // Agentic retrieval uses a model, but does not imply `writes`: its persistence is disabled.
    let implies_model =
        |level: &raw::Request| level.agentic_retrieval.is_some() && level.model.is_none();
    let model = declares_model || raw.iter_levels().any(implies_model);
    let mut defaults = apply_overrides(context, raw, defaults)?;
    defaults.timeout.get_or_insert(if model {
        DEFAULT_MODEL_TIMEOUT
    } else {
        DEFAULT_TIMEOUT
    });

    let mut parser = TemplateParser::new(context.source, variables);
    let mut steps = match &raw.steps {
        Some(steps) => load_steps(context, &mut parser, raw, steps, defaults)?,
        None => {
            let input = StepInput {
                raw,
                defaults: &defaults,
                urls: context.urls,
            };
            vec![load_step(&mut parser, &input, &[raw])?]
        }
    };
    for capture in steps.iter_mut().flat_map(|step| &mut step.captures) {
        capture.is_url = parser.raw_variables.contains(&capture.name);
    }
    let forge_entries = raw
        .iter_levels()
        .flat_map(|level| &level.forge)
        .flat_map(|forge| forge.iter());
    Ok(Request {
        line: raw.span.line,
        forged_fields: forge_entries
            .map(|(path, slot)| load_forged_field(context.principal_fields, path, slot))
            .collect::<LoadResult<_>>()?,
        as_operator: raw.sender.is_some(),
        writes: declares_model
            || steps.iter().any(|step| step.action.is_agent_turn())
            || raw.iter_levels().any(|level| level.writes == Some(true)),
        variables: parser.used_variables,
        uses_model: model,
        steps,
    })
}

/// Rejects the keys that only a whole read path or a whole reference has.
fn check_usage_keys(request: &raw::Request, usage: TemplateUsage) -> LoadResult<()> {
    use TemplateUsage::{Read, Reference};
    for level in request.iter_levels() {
        for (key, span, expected_usage, holder) in [
            ("opaque", get_span(&level.opaque), Read, "a read path"),
            ("live", get_span(&level.live), Read, "a read path"),
            ("from", get_span(&level.from), Reference, "a reference"),
        ] {
            if let Some(span) = span
                && (usage != expected_usage || !std::ptr::eq(level, request))
            {
                return Err(span.to_error(format!("`{key}` belongs at the top level of {holder}")));
            }
        }
    }
    Ok(())
}

/// Loads `steps`. The request's `headers`, `retry_if` and `gone_if` apply to every step, its
/// `next` to the step that uses `cursor`, and its `capture` and `until` to the last step.
fn load_steps<'a>(
    context: &LoadContext<'_>,
    parser: &mut TemplateParser<'_>,
    request: &'a raw::Request,
    raw_steps: &'a Located<Vec<Located<raw::Request>>>,
    mut defaults: RequestDefaults<'a>,
) -> LoadResult<Vec<Step>> {
    check_exclusive(&request.list_transport_keys())?;
    check_content_keys(request, "steps", &["headers"])?;
    if raw_steps.is_empty() {
        return Err(raw_steps.to_error("`steps` is empty"));
    }
    defaults.headers = request.headers.as_deref();
    let mut steps: Vec<Step> = Vec::new();
    let mut unassigned_next = request.next.as_ref();
    for (index, raw) in raw_steps.iter().enumerate() {
        for (key, span) in [
            ("steps", get_span(&raw.steps)),
            ("as", get_span(&raw.sender)),
            ("scope", get_span(&raw.scope)),
        ] {
            if let Some(span) = span {
                return Err(span.to_error(format!(
                    "`{key}` belongs to the whole request, not to a step"
                )));
            }
        }
        let is_last = index + 1 == raw_steps.len();
        let levels = [&raw.value, request];
        let input = StepInput {
            raw,
            defaults: &apply_overrides(context, raw, &defaults)?,
            urls: context.urls,
        };
        let mut step = load_step(parser, &input, &levels[..if is_last { 2 } else { 1 }])?;
        step.retry_if
            .extend(load_conditions(context.source, &request.retry_if)?);
        step.gone_if = step.gone_if.or(load_gone_condition(parser, request)?);
        let is_paged = match unassigned_next {
            Some(next) if gives_url(next) => is_last,
            _ => parser.uses_cursor(),
        };
        if let Some(next) = unassigned_next.take_if(|_| is_paged && step.paging.is_none()) {
            step.paging = Some(load_paging(parser, next, &step.action)?);
        }
        steps.push(step);
    }
    unassigned_next.map_or(Ok(steps), |next| Err(build_unused_cursor_error(next)))
}

/// Applies the `base_url`, `timeout`, `auth` and `as` keys of `raw` to `defaults`.
fn apply_overrides<'a>(
    context: &LoadContext<'_>,
    raw: &'a raw::Request,
    defaults: &RequestDefaults<'a>,
) -> LoadResult<RequestDefaults<'a>> {
    let mut defaults = defaults.with_overrides(&raw.base_url, &raw.timeout)?;
    if let Some(auth) = &raw.auth {
        defaults.auth = load_auth(context, auth, &defaults)?;
    } else if let Some(sender) = &raw.sender {
        defaults.auth = match &context.operator {
            Some(operator) => operator.clone(),
            None if !raw.iter_levels().any(raw::Request::requires_auth) => None,
            None => {
                return Err(sender
                    .to_error("the scenario has no operator")
                    .with_help("add a top-level `operator:`, in the same form as `auth:`"));
            }
        };
    }
    Ok(defaults)
}

/// Converts one `forge` entry to a path of keys and a slot name.
fn load_forged_field(
    principal_fields: &PrincipalFields,
    path: &Text,
    slot: &Text,
) -> LoadResult<(Vec<String>, String)> {
    parse_json_path(path)?;
    let segment_regex = regex::Regex::new(r#"\['([^']*)'\]|\["([^"]*)"\]|\[(\d+)\]|\.(\w+)"#)
        .expect("the pattern is valid");
    let (mut keys, mut matched_length) = (Vec::new(), "$".len());
    for (segment, [key]) in segment_regex
        .captures_iter(path)
        .map(|captures| captures.extract())
    {
        keys.push(key.to_owned());
        matched_length += segment.len();
    }
    if keys.is_empty() || matched_length != path.len() {
        return Err(path
            .to_error("a `forge` path must select one field")
            .with_help("write it as `$.config.user_id`, with no wildcard or filter"));
    }
    let name = slot.trim_matches(['{', '}', ' ']);
    let slots = (principal_fields.slots.iter().map(String::as_str)).chain(["session", "namespace"]);
    if !slots.clone().any(|slot| slot == name) {
        return Err(slot
            .to_error("`forge` must name a slot")
            .with_suggestion(name, slots));
    }
    Ok((keys, name.to_owned()))
}

/// Returns `None` for `auth: none`.
pub fn load_auth(
    context: &LoadContext<'_>,
    raw: &raw::AuthOrNone,
    defaults: &RequestDefaults<'_>,
) -> LoadResult<Option<Arc<Auth>>> {
    let auth = match &raw.value {
        ShortOrLong::Long(auth) => auth,
        ShortOrLong::Short(keyword) if keyword == "none" => return Ok(None),
        ShortOrLong::Short(_) => {
            return Err(raw
                .to_error("`auth` must be `none` or a mapping")
                .with_help("for a token, write `auth: { bearer: \"{{ me.token }}\" }`"));
        }
    };
    // No credentials are inherited: a login has none yet, and a logout uses this auth's.
    let defaults = RequestDefaults {
        auth: None,
        headers: None,
        ..defaults.clone()
    };
    let create_scope = |usage| {
        let mut scope = context.create_scope(usage);
        scope.add_prefixed_names("me.", auth.iter_capture_names());
        let issues_token = auth.jwt.is_some() || auth.oauth2.is_some() || auth.command.is_some();
        scope.add_names(issues_token.then_some("me.token"));
        scope
    };
    let load_session_request = |request: &Option<Located<raw::Request>>| {
        (request.as_ref())
            .map(|request| {
                load_request(
                    context,
                    request,
                    create_scope(TemplateUsage::Login),
                    &defaults,
                )
            })
            .transpose()
    };
    let parser = &mut TemplateParser::new(context.source, create_scope(TemplateUsage::Auth));
    Ok(Some(Arc::new(Auth {
        bearer: auth
            .bearer
            .as_ref()
            .map(|token| load_bearer(parser, token))
            .transpose()?,
        headers: (parser.parse_headers(auth.headers.as_ref())?.into_iter())
            .map(|(name, value)| (name.clone(), value.with_mask(&name)))
            .collect(),
        jwt: auth
            .jwt
            .as_ref()
            .map(|jwt| load_jwt(parser, jwt))
            .transpose()?,
        oauth2: (auth.oauth2.as_ref())
            .map(|oauth2| load_oauth2(parser, oauth2, context.urls, defaults.base_url))
            .transpose()?,
        command: auth
            .command
            .as_ref()
            .map(|argv| parser.parse_argv(argv))
            .transpose()?,
        aws: auth
            .aws
            .as_ref()
            .map(|aws| load_aws(parser, aws))
            .transpose()?,
        login: load_session_request(&auth.login)?,
        logout: load_session_request(&auth.logout)?,
    })))
}
