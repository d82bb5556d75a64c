//! Loads a sink.

use super::context::{LoadContext, RequestDefaults};
use super::receiver::load_receiver;
use super::scope::load_scope;
use super::template_parser::TemplateParser;
use super::values::{check_exclusive, parse_label, parse_settle};
use super::variable_scope::{TemplateUsage, VariableScope};
use crate::scenario::error::LoadResult;
use crate::scenario::model::{Sink, SinkSource};
use crate::scenario::raw::{self, Text, get_span};
use crate::scenario::template::Template;

pub fn load_sink(
    context: &LoadContext<'_>,
    name: &Text,
    raw: &raw::Sink,
    defaults: &RequestDefaults<'_>,
) -> LoadResult<Sink> {
    check_exclusive(&[
        ("files", get_span(&raw.files)),
        ("command", get_span(&raw.command)),
        (
            "cloudwatch_logs",
            raw.cloudwatch_logs.as_ref().map(|logs| logs.group.span),
        ),
        (
            "receiver",
            raw.receiver.as_ref().map(|receiver| receiver.listen.span),
        ),
    ])?;
    if let Some(request) = raw.register.as_ref().or(raw.unregister.as_ref())
        && raw.receiver.is_none()
    {
        return Err(request.to_error("only a sink with a `receiver` has this request"));
    }
    let scope = (raw.scope.as_ref())
        .map(|scope| load_scope(context.principal_fields, scope))
        .transpose()?;
    let mut variables = VariableScope::new_empty(TemplateUsage::Sink, context.principal_fields);
    if let (Some(scope), Some(raw_scope)) = (&scope, &raw.scope) {
        if scope.session {
            return Err(raw_scope
                .to_error("a sink has no sessions")
                .with_help("use `scope: actor`"));
        }
        variables = context.create_scope(TemplateUsage::Sink);
        variables.add_names(&scope.slots);
    }
    let mut parser = TemplateParser::new(context.source, variables);
    let source = if let Some(globs) = &raw.files {
        let globs = globs.to_list();
        let templates = globs.iter().map(|glob| parse_glob(&mut parser, glob));
        SinkSource::Files(templates.collect::<LoadResult<_>>()?)
    } else if let Some(argv) = &raw.command {
        SinkSource::Command(parser.parse_argv(argv)?)
    } else if let Some(logs) = &raw.cloudwatch_logs {
        SinkSource::CloudWatchLogs {
            group: parser.parse_text(&logs.group)?,
            auth: context.get_aws_operator(),
        }
    } else if let Some(receiver) = &raw.receiver {
        SinkSource::Receiver(Box::new(load_receiver(context, raw, receiver, defaults)?))
    } else {
        return Err(
            name.to_error("a sink requires `files`, `command`, `cloudwatch_logs` or `receiver`")
        );
    };
    if let Some(raw_scope) = &raw.scope
        && raw.receiver.is_none()
        && parser.used_variables.iter().all(|name| name == "env")
    {
        return Err(raw_scope
            .to_error("this sink has a scope, but its source is the same for every principal")
            .with_help("use a slot in it, as in `logs/{{ tenant }}/*.log`, or remove `scope`"));
    }
    Ok(Sink {
        name: parse_label(name)?,
        line: name.span.line,
        settle: parse_settle(&raw.settle)?,
        source,
        scope,
    })
}

fn parse_glob(parser: &mut TemplateParser<'_>, text: &Text) -> LoadResult<Template> {
    let template = parser.parse_text(text)?;
    match glob::Pattern::new(&template.to_pattern(|_| "x".into())) {
        Ok(_) => Ok(template),
        Err(error) => Err(text.to_error(format!("this glob does not parse: {}", error.msg))),
    }
}
