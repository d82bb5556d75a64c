//! The parts of a template: literal text, and substitutions between `{{` and `}}`.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;

use super::env::{EnvLookup, require_env_value};
use super::error::{TemplateError, TemplateParseError};
use super::expression::Expression;
use super::lookup::{RenderedPart, resolve_variable};
use super::syntax::{find_closing_braces, is_variable};
use crate::scenario::bindings::{RenderContext, value_to_text};

#[derive(Clone)]
pub(super) enum TemplatePart {
    Literal(String),
    /// A value that is resolved at load time, and displayed only as `mask`.
    Masked {
        variables: Vec<String>,
        mask: String,
        value: Value,
    },
    Variable {
        name: String,
        is_raw: bool,
    },
    Expression(Arc<Expression>),
}

impl TemplatePart {
    pub fn variables(&self) -> &[String] {
        match self {
            Self::Literal(_) => &[],
            Self::Masked { variables, .. } => variables,
            Self::Variable { name, .. } => std::slice::from_ref(name),
            Self::Expression(expression) => &expression.variables,
        }
    }

    pub fn to_constant(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Literal(text) => Some(text.into()),
            Self::Masked { value, .. } => Some(value_to_text(value)),
            Self::Variable { .. } | Self::Expression(_) => None,
        }
    }

    pub fn render<'a>(
        &'a self,
        context: RenderContext<'a>,
    ) -> Result<RenderedPart<'a>, TemplateError> {
        match self {
            Self::Literal(text) => Ok(RenderedPart::Literal(text.into())),
            Self::Masked { mask, .. } if context.masks_secrets => {
                Ok(RenderedPart::Literal(mask.into()))
            }
            Self::Masked { value, .. } => Ok(RenderedPart::Literal(value_to_text(value))),
            Self::Variable { name, is_raw: raw } => match resolve_variable(name, context) {
                Some(RenderedPart::Value(value)) if *raw => Ok(RenderedPart::Raw(value)),
                Some(rendered_part) => Ok(rendered_part),
                None => Err(TemplateError::from_unbound_variable(name)),
            },
            Self::Expression(expression) => expression.render(context),
        }
    }
}

pub(super) fn parse_parts(
    mut text: &str,
    env: EnvLookup<'_>,
) -> Result<Vec<TemplatePart>, TemplateParseError> {
    let mut parts = Vec::new();
    while let Some((literal, rest)) = text.split_once("{{") {
        // In `{{{ name }}: 1}`, the first brace is literal text.
        let brace_count = rest.len() - rest.trim_start_matches('{').len();
        push_literal(&mut parts, &text[..literal.len() + brace_count])?;
        let rest = &rest[brace_count..];
        let end = find_closing_braces(rest).ok_or(TemplateParseError::UnclosedBraces)?;
        parts.push(parse_substitution(rest[..end].trim(), env)?);
        text = &rest[end + 2..];
    }
    push_literal(&mut parts, text)?;
    Ok(parts)
}

fn push_literal(parts: &mut Vec<TemplatePart>, text: &str) -> Result<(), TemplateParseError> {
    if text.contains("{%") && text.contains("%}") {
        return Err(TemplateParseError::UnsupportedBlock);
    }
    if !text.is_empty() {
        parts.push(TemplatePart::Literal(text.to_owned()));
    }
    Ok(())
}

fn parse_substitution(
    source: &str,
    env: EnvLookup<'_>,
) -> Result<TemplatePart, TemplateParseError> {
    let (name, is_raw) = match source.split_once('|') {
        Some((name, filter)) if filter.trim() == "raw" => (name.trim(), true),
        _ => (source, false),
    };
    if !is_variable(name) {
        let expression = Expression::compile(source, env)?;
        let folded = expression
            .fold_constant()
            .map_err(TemplateParseError::Evaluation)?;
        return Ok(match folded {
            Some((value, mask)) => TemplatePart::Masked {
                variables: expression.variables,
                mask,
                value,
            },
            None => TemplatePart::Expression(Arc::new(expression)),
        });
    }
    Ok(match name.strip_prefix("env.") {
        Some(variable) => TemplatePart::Masked {
            variables: vec![name.to_owned()],
            mask: format!("${{{variable}}}"),
            value: require_env_value(variable, env)?.into(),
        },
        None => TemplatePart::Variable {
            name: name.to_owned(),
            is_raw,
        },
    })
}
