//! Loads the action of one step, for each transport.

pub mod capture;
mod mcp;
pub mod websocket;

use http::Method;

use super::agentcore::{load_agentic_retrieval, load_bedrock_agent, load_runtime_call};
use super::endpoint::{StepInput, load_endpoint};
use super::template_parser::{TemplateParser, resolve_optional_text};
use super::values::{check_content_keys, check_exclusive};
use crate::scenario::action::Action;
use crate::scenario::error::LoadResult;
use crate::scenario::http::{BodyTemplate, HttpAction, MultipartTemplate};
use crate::scenario::raw::{self, Located, ShortOrLong, Text};
use crate::scenario::transports::{A2aAction, A2aMethod, CommandAction, SqlAction};
use mcp::load_mcp;
use websocket::{load_socket_io, load_websocket};

const METHODS: [&str; 8] = [
    "GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "QUERY",
];

pub fn load_action(parser: &mut TemplateParser<'_>, step: &StepInput<'_>) -> LoadResult<Action> {
    let raw = step.raw;
    check_exclusive(&raw.list_transport_keys())?;
    if let Some(request_line) = &raw.http {
        load_http(parser, request_line, step).map(Action::Http)
    } else if let Some(socket) = &raw.websocket {
        load_websocket(parser, socket, step).map(Action::WebSocket)
    } else if let Some(socket) = &raw.socketio {
        load_socket_io(parser, socket, step).map(Action::WebSocket)
    } else if let Some(mcp) = &raw.mcp {
        load_mcp(parser, mcp, step).map(Action::Mcp)
    } else if let Some(a2a) = &raw.a2a {
        load_a2a(parser, a2a, step).map(Action::A2a)
    } else if let Some(sql) = &raw.sql {
        load_sql(parser, sql, step).map(Action::Sql)
    } else if let Some(runtime) = &raw.agentcore_runtime {
        load_runtime_call(parser, runtime, step).map(Action::Aws)
    } else if let Some(retrieval) = &raw.agentic_retrieval {
        load_agentic_retrieval(parser, retrieval, step).map(Action::Aws)
    } else if let Some(agent) = &raw.bedrock_agent {
        load_bedrock_agent(parser, agent, step).map(Action::Aws)
    } else if let Some(argv) = &raw.command {
        load_command(parser, argv, step).map(Action::Command)
    } else {
        let keys = Vec::from_iter(raw.list_transport_keys().into_iter().map(|(key, _)| key));
        Err(raw
            .to_error("this request has no transport")
            .with_help(format!(
                "add one of `{}`, as in `http: METHOD PATH`",
                keys.join("`, `")
            )))
    }
}

fn load_http(
    parser: &mut TemplateParser<'_>,
    request_line: &Text,
    step: &StepInput<'_>,
) -> LoadResult<HttpAction> {
    let supported_keys = ["query", "headers", "json", "form", "body", "multipart"];
    check_content_keys(step.raw, "http", &supported_keys)?;
    let (method, target) =
        (request_line.trim().split_once(char::is_whitespace)).unwrap_or((request_line, ""));
    let method = method.to_uppercase();
    let Some(method) = METHODS
        .contains(&method.as_str())
        .then(|| method.parse::<Method>().ok())
        .flatten()
    else {
        return Err(request_line
            .to_error("`http` must be a method and a path, as in `GET /notes`")
            .with_suggestion(&method, METHODS));
    };
    Ok(HttpAction {
        method,
        endpoint: load_endpoint(parser, &request_line.with_value(target.trim()), step)?,
        body: load_body(parser, step.raw)?,
    })
}

fn load_body(
    parser: &mut TemplateParser<'_>,
    raw: &raw::Request,
) -> LoadResult<Option<BodyTemplate>> {
    check_exclusive(&raw.list_body_keys())?;
    Ok(Some(if let Some(json) = &raw.json {
        BodyTemplate::Json(parser.parse_json(json)?)
    } else if let Some(form) = &raw.form {
        BodyTemplate::Form(parser.parse_form_fields(Some(form))?)
    } else if let Some(text) = &raw.body {
        BodyTemplate::Text(parser.parse_text(text)?)
    } else if let Some(parts) = &raw.multipart {
        let parts = parts
            .iter()
            .map(|(name, part)| Ok((name.value.clone(), load_part(parser, part)?)));
        BodyTemplate::Multipart(parts.collect::<LoadResult<_>>()?)
    } else {
        return Ok(None);
    }))
}

fn load_part(
    parser: &mut TemplateParser<'_>,
    part: &Located<ShortOrLong<raw::Part>>,
) -> LoadResult<MultipartTemplate> {
    Ok(match &part.value {
        ShortOrLong::Short(text) => MultipartTemplate {
            filename: None,
            content_type: None,
            content: parser.parse_text(&part.with_value(text))?,
        },
        ShortOrLong::Long(file) => MultipartTemplate {
            filename: parser.parse_optional_text(&file.filename)?,
            content_type: resolve_optional_text(parser.source, &file.content_type)?,
            content: parser.parse_text(&file.content)?,
        },
    })
}

fn load_a2a(
    parser: &mut TemplateParser<'_>,
    a2a: &Located<raw::A2a>,
    step: &StepInput<'_>,
) -> LoadResult<A2aAction> {
    check_content_keys(step.raw, "a2a", &["query", "headers"])?;
    let method = match (&a2a.send, &a2a.task, a2a.list.unwrap_or(false)) {
        (Some(text), _, false) => A2aMethod::Send {
            text: parser.parse_text(text)?,
            stream: a2a.stream.unwrap_or(false),
        },
        (None, Some(_), false) => A2aMethod::GetTask,
        (None, None, true) => A2aMethod::ListTasks,
        _ => return Err(a2a.to_error("`a2a` requires one of `send`, `task` and `list: true`")),
    };
    let target = a2a.url.clone().unwrap_or_else(|| a2a.with_value(""));
    Ok(A2aAction {
        method,
        endpoint: load_endpoint(parser, &target, step)?,
        tenant: parser.parse_optional_text(&a2a.tenant)?,
        context: parser.parse_optional_text(&a2a.context)?,
        task: parser.parse_optional_text(&a2a.task)?,
        metadata: parser.parse_optional_json(&a2a.metadata)?,
    })
}

fn load_sql(
    parser: &mut TemplateParser<'_>,
    sql: &Located<raw::Sql>,
    step: &StepInput<'_>,
) -> LoadResult<SqlAction> {
    check_content_keys(step.raw, "sql", &[])?;
    let url = (sql.url.as_ref().or(step.defaults.base_url))
        .ok_or_else(|| sql.to_error("`sql` requires a `url`"))?;
    Ok(SqlAction {
        url: step.urls.parse_database_url(parser, url)?,
        setup: parser.parse_list(&sql.setup.as_ref().map(Located::to_list).unwrap_or_default())?,
        query: parser.parse_text(&sql.query)?,
    })
}

fn load_command(
    parser: &mut TemplateParser<'_>,
    argv: &Located<Vec<Text>>,
    step: &StepInput<'_>,
) -> LoadResult<CommandAction> {
    check_content_keys(step.raw, "command", &["json", "env"])?;
    Ok(CommandAction {
        argv: parser.parse_argv(argv)?,
        json: parser.parse_optional_json(&step.raw.json)?,
        env: parser.parse_pairs(step.raw.env.as_deref())?,
    })
}
