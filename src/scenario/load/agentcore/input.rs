//! Builds the input of an AWS operation from a JSON pattern.

use serde_json::Value;

use crate::scenario::error::LoadResult;
use crate::scenario::load::template_parser::TemplateParser;
use crate::scenario::raw::{Located, Text};
use crate::scenario::template::{JsonTemplate, Template};
use crate::scenario::transports::AwsCall;

/// The values of the `$name` strings in an input pattern. A field without a value is omitted.
#[derive(Clone, Default)]
pub struct InputValues(Vec<(&'static str, JsonTemplate)>);

impl InputValues {
    pub fn with_value(
        mut self,
        name: &'static str,
        value: Option<impl Into<JsonTemplate>>,
    ) -> Self {
        self.0.extend(value.map(|value| (name, value.into())));
        self
    }

    pub fn build_call(&self, operation: &str, pattern: &Value) -> AwsCall {
        AwsCall {
            operation: operation.to_owned(),
            input: (self.expand_pattern(pattern)).unwrap_or(JsonTemplate::Object(Vec::new())),
            runtime: None,
            memory: None,
        }
    }

    pub fn expand_pattern(&self, pattern: &Value) -> Option<JsonTemplate> {
        Some(match pattern {
            Value::String(text) => match text.strip_prefix('$') {
                Some(name) => self.0.iter().find(|(key, _)| *key == name)?.1.clone(),
                None => (Template::parse_with_env(text, &|_| None).expect("the template is valid"))
                    .into(),
            },
            Value::Array(items) => {
                let items: Vec<_> = items
                    .iter()
                    .filter_map(|item| self.expand_pattern(item))
                    .collect();
                (!items.is_empty()).then_some(JsonTemplate::List(items))?
            }
            Value::Object(fields) => {
                let expanded: Vec<_> = (fields.iter())
                    .filter_map(|(name, field)| {
                        Some((Template::from_literal(name), self.expand_pattern(field)?))
                    })
                    .collect();
                (fields.is_empty() || !expanded.is_empty())
                    .then_some(JsonTemplate::Object(expanded))?
            }
            Value::Null => return None,
            scalar => JsonTemplate::Literal(scalar.clone()),
        })
    }
}

/// Parses `text`, or else `default`. An error in `default` is reported at `parent`.
pub fn parse_text_or<T>(
    parser: &mut TemplateParser<'_>,
    text: &Option<Text>,
    parent: &Located<T>,
    default: &str,
) -> LoadResult<Template> {
    parser.parse_text(&text.clone().unwrap_or_else(|| parent.with_value(default)))
}
