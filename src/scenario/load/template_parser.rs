//! Parses templates, validates their variables, and records which variables they use.

use std::collections::BTreeSet;

use serde_json::Value;

use super::principal_fields::PrincipalFields;
use super::values::parse_header_name;
use super::variable_scope::{TemplateUsage, VariableScope};
use crate::scenario::bindings::{Bindings, Fields, RenderContext};
use crate::scenario::error::{Diagnostic, LoadResult};
use crate::scenario::raw::{Located, OrderedMap, RawJson, Text};
use crate::scenario::redact::is_credential_name;
use crate::scenario::source::ScenarioSource;
use crate::scenario::template::{JsonTemplate, Template};

/// Parses the templates that share one variable scope, such as those of one request.
pub struct TemplateParser<'a> {
    pub source: ScenarioSource<'a>,
    pub scope: VariableScope<'a>,
    /// The first segment of each variable used so far, and the whole name of each `parent.*`.
    pub used_variables: BTreeSet<String>,
    /// The variables used as `{{ name | raw }}`.
    pub raw_variables: BTreeSet<String>,
    /// True if the current step's URL is `{{ cursor | default(..) | raw }}`.
    pub has_cursor_url: bool,
}

impl<'a> TemplateParser<'a> {
    pub fn new(source: ScenarioSource<'a>, scope: VariableScope<'a>) -> Self {
        Self {
            source,
            scope,
            used_variables: BTreeSet::new(),
            raw_variables: BTreeSet::new(),
            has_cursor_url: false,
        }
    }

    fn for_constants(source: ScenarioSource<'a>) -> Self {
        Self::new(
            source,
            VariableScope::new_empty(TemplateUsage::Constant, PrincipalFields::EMPTY),
        )
    }

    pub fn uses_cursor(&self) -> bool {
        self.used_variables.contains("cursor")
    }

    pub fn mark_cursor_used(&mut self) {
        self.used_variables.insert("cursor".to_owned());
    }

    pub fn parse_text(&mut self, text: &Text) -> LoadResult<Template> {
        if text.starts_with(['“', '‘'])
            && text.ends_with(['”', '’'])
            && !self.source.is_quoted(text)
        {
            return Err(text
                .to_error("curly quotes are not YAML quotes, so they would be sent with the value")
                .with_help("replace them with straight quotes"));
        }
        let template = Template::parse_with_env(text, self.source.env)
            .map_err(|error| Diagnostic::from_template_error(text.span, error))?;
        for variable in template.iter_variables() {
            self.scope.check_variable(variable, text)?;
            self.used_variables
                .extend(variable.split('.').next().map(String::from));
            // Each id of a parent is a slot of its own.
            if variable.starts_with("parent.") {
                let segments = variable
                    .split('.')
                    .take(self.scope.count_name_segments(variable));
                self.used_variables
                    .insert(Vec::from_iter(segments).join("."));
            }
        }
        self.raw_variables
            .extend(template.iter_raw_variables().map(String::from));
        Ok(template)
    }

    pub fn parse_optional_text(&mut self, text: &Option<Text>) -> LoadResult<Option<Template>> {
        text.as_ref().map(|text| self.parse_text(text)).transpose()
    }

    /// Parses the value of the field or header `name`. If `name` denotes a credential, the value
    /// is masked when displayed.
    pub fn parse_named_text(&mut self, name: &str, text: &Text) -> LoadResult<Template> {
        let template = self.parse_text(text)?;
        Ok(match is_credential_name(name) {
            true => template.with_mask(name),
            false => template,
        })
    }

    pub fn parse_list(&mut self, texts: &[Text]) -> LoadResult<Vec<Template>> {
        texts.iter().map(|text| self.parse_text(text)).collect()
    }

    pub fn parse_pairs(
        &mut self,
        map: Option<&OrderedMap<Text>>,
    ) -> LoadResult<Vec<(String, Template)>> {
        (map.iter().flat_map(|map| map.iter()))
            .map(|(name, text)| Ok((name.value.clone(), self.parse_named_text(name, text)?)))
            .collect()
    }

    pub fn parse_headers(
        &mut self,
        map: Option<&OrderedMap<Text>>,
    ) -> LoadResult<Vec<(String, Template)>> {
        let mut headers = Vec::new();
        for (name, text) in map.iter().flat_map(|map| map.iter()) {
            let value = self.parse_named_text(name, &text.with_value(text.trim()))?;
            if http::HeaderValue::try_from(value.to_pattern(|_| String::new())).is_err() {
                return Err(
                    text.to_error("a header value must be one line, with no control characters")
                );
            }
            headers.push((parse_header_name(name)?, value));
        }
        Ok(headers)
    }

    /// Parses query parameters or form fields. They are sent as text, so a number keeps its
    /// source text.
    pub fn parse_form_fields(
        &mut self,
        map: Option<&OrderedMap<Located<RawJson>>>,
    ) -> LoadResult<Vec<(String, JsonTemplate)>> {
        (map.iter().flat_map(|map| map.iter()))
            .map(|(name, json)| {
                let value = self.parse_named_json(name, &self.source.restore_number_text(json))?;
                Ok((resolve_text(self.source, name)?.value, value))
            })
            .collect()
    }

    pub fn parse_json(&mut self, json: &Located<RawJson>) -> LoadResult<JsonTemplate> {
        self.parse_named_json("", json)
    }

    pub fn parse_optional_json(
        &mut self,
        json: &Option<Located<RawJson>>,
    ) -> LoadResult<Option<JsonTemplate>> {
        json.as_ref().map(|json| self.parse_json(json)).transpose()
    }

    fn parse_named_json(
        &mut self,
        name: &str,
        json: &Located<RawJson>,
    ) -> LoadResult<JsonTemplate> {
        Ok(match &json.value {
            RawJson::Scalar(Value::String(text)) => {
                self.parse_named_text(name, &json.with_value(text))?.into()
            }
            RawJson::Scalar(scalar) => JsonTemplate::Literal(scalar.clone()),
            RawJson::List(items) => JsonTemplate::List(
                (items.iter().map(|item| self.parse_named_json(name, item)))
                    .collect::<LoadResult<_>>()?,
            ),
            RawJson::Map(fields) => JsonTemplate::Object(
                (fields.iter())
                    .map(|(key, field)| {
                        Ok((self.parse_text(key)?, self.parse_named_json(key, field)?))
                    })
                    .collect::<LoadResult<_>>()?,
            ),
        })
    }

    /// Parses a program and its arguments.
    pub fn parse_argv(&mut self, argv: &Located<Vec<Text>>) -> LoadResult<Vec<Template>> {
        let templates = self.parse_list(argv)?;
        match templates.first() {
            None => Err(argv
                .to_error("the command is empty")
                .with_help("write it as `[program, argument, ..]`")),
            Some(program) if !program.iter_variables().all(is_fixed_by_caller) => Err(argv
                .to_error("a slot cannot choose the program")
                .with_help("pass it as an argument")),
            Some(_) => Ok(templates),
        }
    }
}

/// Renders `text` at load time. It may use only `env.*`.
pub fn resolve_text(source: ScenarioSource<'_>, text: &Text) -> LoadResult<Text> {
    let template = TemplateParser::for_constants(source).parse_text(text)?;
    Ok(text.with_value(template.to_constant().unwrap_or_default()))
}

pub fn resolve_optional_text(
    source: ScenarioSource<'_>,
    text: &Option<Text>,
) -> LoadResult<Option<String>> {
    text.as_ref()
        .map(|text| Ok(resolve_text(source, text)?.value))
        .transpose()
}

/// Renders `json` at load time. It may use only `env.*`.
pub fn resolve_json(source: ScenarioSource<'_>, json: &Located<RawJson>) -> LoadResult<Value> {
    let template = TemplateParser::for_constants(source).parse_json(json)?;
    let empty_context = RenderContext {
        me: &Fields::new(),
        bindings: &Bindings::default(),
        masks_secrets: false,
    };
    (template
        .render_value(empty_context)
        .map(Option::unwrap_or_default))
    .map_err(|error| json.to_error(error.0))
}

/// True if no probe rewrites `variable`.
pub fn is_fixed_by_caller(variable: &str) -> bool {
    variable.starts_with("env.") || variable.starts_with("me.")
}
