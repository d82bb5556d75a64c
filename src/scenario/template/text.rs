//! Text templates.

use std::borrow::Cow;
use std::fmt;

use serde_json::Value;

use super::env::EnvLookup;
use super::error::{TemplateError, TemplateParseError};
use super::lookup::RenderedPart;
use super::part::{TemplatePart, parse_parts};
use crate::scenario::bindings::{RenderContext, value_to_text};

/// Text with variables.
#[derive(Clone, Default)]
pub struct Template {
    parts: Vec<TemplatePart>,
}

impl Template {
    /// Parses `source`, reading `env.*` from the environment of this process.
    #[cfg(test)]
    pub fn parse(source: &str) -> Result<Self, TemplateParseError> {
        Self::parse_with_env(source, &super::env::get_process_env)
    }

    pub fn parse_with_env(source: &str, env: EnvLookup<'_>) -> Result<Self, TemplateParseError> {
        parse_parts(source, env).map(|parts| Self { parts })
    }

    /// Creates a template that renders as `string`, even if that contains `{{`.
    pub fn from_literal(string: impl Into<String>) -> Self {
        let parts = vec![TemplatePart::Literal(string.into())];
        Self { parts }
    }

    /// Creates a template that is exactly the variable `name`.
    pub fn from_variable(name: String) -> Self {
        let parts = vec![TemplatePart::Variable {
            name,
            is_raw: false,
        }];
        Self { parts }
    }

    /// Returns the text if the template is exactly one literal part.
    pub(super) fn as_literal(&self) -> Option<&str> {
        match self.parts.as_slice() {
            [TemplatePart::Literal(string)] => Some(string),
            _ => None,
        }
    }

    /// Concatenates `self` and `suffix`.
    pub fn with_suffix(mut self, suffix: Self) -> Self {
        self.parts.extend(suffix.parts);
        self
    }

    /// Treats a template that is one literal as a secret, which is displayed as `${NAME}`.
    pub fn with_mask(mut self, name: &str) -> Self {
        if let [TemplatePart::Literal(secret)] = self.parts.as_slice() {
            let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            self.parts = vec![TemplatePart::Masked {
                variables: Vec::new(),
                mask: format!("${{{}}}", name.to_uppercase()),
                value: secret.as_str().into(),
            }];
        }
        self
    }

    /// Trims the trailing slashes of each constant part that is followed by a leading slash.
    pub fn without_doubled_slashes(mut self) -> Self {
        for index in 1..self.parts.len() {
            let starts_path = self.parts[index]
                .to_constant()
                .is_some_and(|string| string.starts_with('/'));
            if let (
                true,
                TemplatePart::Literal(string)
                | TemplatePart::Masked {
                    value: Value::String(string),
                    ..
                },
            ) = (starts_path, &mut self.parts[index - 1])
            {
                string.truncate(string.trim_end_matches('/').len());
            }
        }
        self
    }

    /// Renders as plain text.
    pub fn render_text(&self, context: RenderContext<'_>) -> Result<String, TemplateError> {
        let mut output = String::new();
        for rendered_part in self.render_parts(context) {
            match rendered_part? {
                RenderedPart::Literal(string) => output.push_str(&string),
                RenderedPart::Value(json) | RenderedPart::Raw(json) => {
                    output.push_str(&value_to_text(&json))
                }
                RenderedPart::Absent => {}
            }
        }
        Ok(output)
    }

    /// Renders as text, applying `escape` to each value, but not to literals, `env.*`, `| raw`
    /// values or raw bindings. The items of a list are escaped separately and joined with `/`.
    pub fn render_escaped(
        &self,
        context: RenderContext<'_>,
        escape: impl Fn(&str) -> Cow<'_, str>,
    ) -> Result<String, TemplateError> {
        let mut output = String::new();
        for rendered_part in self.render_parts(context) {
            match rendered_part? {
                RenderedPart::Literal(string) => output.push_str(&string),
                RenderedPart::Value(json) => push_segments(&mut output, &json, &escape),
                RenderedPart::Raw(json) => {
                    push_segments(&mut output, &json, |raw| Cow::Borrowed(raw))
                }
                RenderedPart::Absent => {}
            }
        }
        Ok(output)
    }

    /// Renders as JSON. A template that is exactly one variable keeps the variable's type, and
    /// returns `None` if the variable is absent.
    pub fn render_value(&self, context: RenderContext<'_>) -> Result<Option<Value>, TemplateError> {
        Ok(match self.parts.as_slice() {
            [TemplatePart::Masked { value: json, .. }] if !context.masks_secrets => {
                Some(json.clone())
            }
            [part] => match part.render(context)? {
                RenderedPart::Literal(string) => Some(string.into()),
                RenderedPart::Value(json) | RenderedPart::Raw(json) => Some(json.into_owned()),
                RenderedPart::Absent => None,
            },
            _ => Some(self.render_text(context)?.into()),
        })
    }

    /// Renders each part separately, for a transport that binds values as parameters.
    pub fn render_parts<'a>(
        &'a self,
        context: RenderContext<'a>,
    ) -> impl Iterator<Item = Result<RenderedPart<'a>, TemplateError>> {
        self.parts.iter().map(move |part| part.render(context))
    }

    /// The dotted names of the variables used, such as `actor`, `me.token` and `env.TOKEN`.
    pub fn iter_variables(&self) -> impl Iterator<Item = &str> {
        self.parts
            .iter()
            .flat_map(TemplatePart::variables)
            .map(String::as_str)
    }

    /// The variables used as `{{ name | raw }}`.
    pub fn iter_raw_variables(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            TemplatePart::Variable { name, is_raw: true } => Some(name.as_str()),
            _ => None,
        })
    }

    /// The variable's name, if the template is exactly one variable.
    pub fn as_variable(&self) -> Option<&str> {
        match self.parts.as_slice() {
            [TemplatePart::Variable { name, .. }] => Some(name),
            _ => None,
        }
    }

    /// Returns the text if it is the same in every request. The result may be a secret.
    pub fn to_constant(&self) -> Option<String> {
        self.parts.iter().map(TemplatePart::to_constant).collect()
    }

    /// Returns the text with `placeholder(variables)` substituted for each non-constant part. The
    /// result may contain a secret.
    pub fn to_pattern(&self, mut placeholder: impl FnMut(&[String]) -> String) -> String {
        self.parts
            .iter()
            .map(|part| {
                part.to_constant()
                    .unwrap_or_else(|| placeholder(part.variables()).into())
            })
            .collect()
    }
}

/// Prints only the variable names, because literal text can be a secret.
impl fmt::Debug for Template {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Template")?;
        formatter
            .debug_list()
            .entries(self.iter_variables())
            .finish()
    }
}

fn push_segments(text: &mut String, value: &Value, escape: impl Fn(&str) -> Cow<'_, str>) {
    let segments = match value {
        Value::Array(items) => items,
        scalar => std::slice::from_ref(scalar),
    };
    for (index, segment) in segments.iter().enumerate() {
        if index > 0 {
            text.push('/');
        }
        text.push_str(&escape(&value_to_text(segment)));
    }
}
