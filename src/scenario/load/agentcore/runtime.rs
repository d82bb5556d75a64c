//! Loads `agentcore_runtime`, and generates the `close` that stops its sessions.

use std::sync::{Arc, LazyLock};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;
use serde_json::json;

use super::generated::{build_request, build_step};
use super::input::{InputValues, parse_text_or};
use crate::scenario::action::Action;
use crate::scenario::aws_partition::format_aws_host;
use crate::scenario::error::LoadResult;
use crate::scenario::http::{BodyTemplate, HttpAction};
use crate::scenario::load::endpoint::{StepInput, load_endpoint};
use crate::scenario::load::template_parser::{TemplateParser, resolve_text};
use crate::scenario::load::values::check_content_keys;
use crate::scenario::model::Store;
use crate::scenario::raw::{self, Located, Text};
use crate::scenario::request::{Auth, Request, Step};
use crate::scenario::source::ScenarioSource;
use crate::scenario::template::{JsonTemplate, Template};
use crate::scenario::transports::{AwsCall, RuntimeCall};

const SESSION_HEADER: &str = "X-Amzn-Bedrock-AgentCore-Runtime-Session-Id";
const USER_HEADER: &str = "X-Amzn-Bedrock-AgentCore-Runtime-User-Id";
const ARN_ESCAPE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub fn load_runtime_call(
    parser: &mut TemplateParser<'_>,
    raw: &Located<raw::AgentCoreRuntime>,
    step: &StepInput<'_>,
) -> LoadResult<AwsCall> {
    check_content_keys(step.raw, "agentcore_runtime", &["headers"])?;
    let url = build_runtime_url(parser.source, &raw.arn)? + "/invocations";
    let mut endpoint = load_endpoint(parser, &raw.arn.with_value(url), step)?;
    let qualifier = parser.parse_optional_text(&raw.qualifier)?;
    let session = parse_text_or(parser, &raw.session_id, raw, "{{ session }}")?;
    let accept = match raw.stream {
        Some(true) => "text/event-stream",
        _ => "application/json, text/event-stream",
    };
    for (name, value) in [
        (SESSION_HEADER, Some(session.clone())),
        (USER_HEADER, parser.parse_optional_text(&raw.user_id)?),
        ("Accept", Some(Template::from_literal(accept))),
    ] {
        let headers = &mut endpoint.headers;
        if !headers
            .iter()
            .any(|(own_name, _)| own_name.eq_ignore_ascii_case(name))
        {
            headers.extend(value.map(|value| (name.to_owned(), value)));
        }
    }
    let query = qualifier
        .clone()
        .map(|name| ("qualifier".to_owned(), name.into()));
    endpoint.query.extend(query);
    let values = InputValues::default()
        .with_value("arn", Some(parser.parse_text(&raw.arn)?))
        .with_value("qualifier", qualifier)
        .with_value("session", Some(session));
    let pattern = json!({
        "agentRuntimeArn": "$arn",
        "qualifier": "$qualifier",
        "runtimeSessionId": "$session",
    });
    Ok(AwsCall {
        runtime: Some(Box::new(RuntimeCall {
            http: HttpAction {
                method: http::Method::POST,
                endpoint,
                body: Some(BodyTemplate::Json(parser.parse_json(&raw.json)?)),
            },
            is_signed: !step.defaults.auth.as_deref().is_some_and(has_bearer_token),
        })),
        ..values.build_call("InvokeAgentRuntime", &pattern)
    })
}

fn has_bearer_token(auth: &Auth) -> bool {
    auth.aws.is_none() && auth.login.is_some()
        || auth.bearer.is_some()
        || auth.jwt.is_some()
        || auth.oauth2.is_some()
        || auth.command.is_some()
        || (auth.headers.iter()).any(|(name, _)| name.eq_ignore_ascii_case("authorization"))
}

/// Resolves the URL by the SDK's rules, because the SDK cannot send a call with a bearer token.
fn build_runtime_url(source: ScenarioSource<'_>, text: &Text) -> LoadResult<String> {
    static ARN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^arn:aws[a-z-]*:bedrock-agentcore:([a-z0-9-]+):\d+:runtime/\S+$")
            .expect("the pattern is valid")
    });
    let arn = resolve_text(source, text)?;
    let Some((_, [region])) = ARN.captures(&arn).map(|captures| captures.extract()) else {
        return Err(text
            .to_error("this is not the ARN of an agent runtime")
            .with_help("use the form `arn:aws:bedrock-agentcore:REGION:ACCOUNT:runtime/ID`"));
    };
    let endpoint = ["AWS_ENDPOINT_URL_BEDROCK_AGENTCORE", "AWS_ENDPOINT_URL"]
        .into_iter()
        .find_map(|name| (source.env)(name).filter(|url| !url.is_empty()))
        .unwrap_or_else(|| format!("https://{}", format_aws_host("bedrock-agentcore", region)));
    let endpoint = endpoint.trim_end_matches('/');
    let escaped_arn = utf8_percent_encode(&arn, ARN_ESCAPE_SET);
    Ok(format!("{endpoint}/runtimes/{escaped_arn}"))
}

/// Builds a `close` request that stops the session in each runtime that `store` invokes.
pub fn build_session_close(store: &Store, operator: &Option<Arc<Auth>>) -> Option<Request> {
    let mut stop_steps: Vec<Step> = Vec::new();
    let mut session_keys: Vec<String> = Vec::new();
    let mut as_operator = true;
    for step in store.iter_requests().flat_map(|request| &request.steps) {
        let Action::Aws(call) = &step.action else {
            continue;
        };
        let Some(runtime) = &call.runtime else {
            continue;
        };
        let invocation_url = runtime.http.endpoint.url.to_constant()?;
        let url = invocation_url.strip_suffix("invocations")?.to_owned() + "stopruntimesession";
        let format_template = |template: &Template| template.to_pattern(|names| names.join(" "));
        let input: String = call
            .input
            .list_templates()
            .into_iter()
            .map(format_template)
            .collect();
        let session_key = format!("{url} {input}");
        if session_keys.contains(&session_key) {
            continue;
        }
        session_keys.push(session_key);

        let mut endpoint = runtime.http.endpoint.clone();
        endpoint.url = Template::from_literal(url);
        endpoint
            .headers
            .retain(|(name, _)| name.eq_ignore_ascii_case(SESSION_HEADER));
        as_operator &= runtime.is_signed;
        let stop_call = AwsCall {
            operation: "StopRuntimeSession".to_owned(),
            runtime: Some(Box::new(RuntimeCall {
                http: HttpAction {
                    method: http::Method::POST,
                    endpoint,
                    body: Some(BodyTemplate::Json(JsonTemplate::Object(Vec::new()))),
                },
                is_signed: runtime.is_signed,
            })),
            ..call.clone()
        };
        let auth = if runtime.is_signed {
            operator
        } else {
            &step.auth
        };
        stop_steps.push(build_step(stop_call, auth.clone(), step.timeout));
    }
    (!stop_steps.is_empty()).then(|| build_request(store.line, stop_steps, as_operator))
}
