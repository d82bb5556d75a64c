//! Template expressions other than a plain variable, evaluated by minijinja.

use std::borrow::Cow;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::env::{EnvLookup, require_env_value};
use super::error::{TemplateError, TemplateParseError};
use super::lookup::{RenderedPart, resolve_variable};
use super::syntax::{MAX_EXPRESSION_BYTES, iter_unquoted_chars};
use crate::scenario::bindings::{Bindings, Fields, RenderContext, value_to_text};

const MAX_FILTERS: usize = 8;
const MAX_RESULT_BYTES: usize = 1 << 16;
const MAX_FUEL: u64 = 10_000;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// The allowed filters. Those whose output can be far larger than their input, such as `indent` and
/// `batch`, are excluded.
const FILTERS: [&str; 21] = [
    "raw",
    "tojson",
    "urlencode",
    "b64encode",
    "default",
    "d",
    "join",
    "split",
    "upper",
    "lower",
    "title",
    "capitalize",
    "trim",
    "replace",
    "first",
    "last",
    "length",
    "int",
    "float",
    "string",
    "list",
];

static SLICE: LazyLock<regex::Regex> =
    LazyLock::new(|| regex::Regex::new(r"\[[-\d ]*:[-\d :]*\]").expect("the pattern is valid"));

static ENGINE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut engine = Environment::new();
    engine.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    engine.set_fuel(Some(MAX_FUEL));
    engine.add_filter("raw", |value: minijinja::Value| value);
    engine.add_filter("b64encode", |text: String| BASE64_STANDARD.encode(text));
    engine.add_filter("urlencode", |text: String| {
        utf8_percent_encode(&text, RESERVED).to_string()
    });
    engine.add_filter("replace", |text: &str, old: &str, new: &str| {
        check_result_size(text.matches(old).count() * new.len()).map(|()| text.replace(old, new))
    });
    engine.add_filter(
        "join",
        |items: Vec<minijinja::Value>, separator: Option<&str>| {
            let separator = separator.unwrap_or_default();
            check_result_size(items.len() * separator.len())?;
            let texts: Vec<_> = items.iter().map(ToString::to_string).collect();
            Ok::<_, Error>(texts.join(separator))
        },
    );
    // The built-in `tojson` escapes `'` and `<` for HTML.
    engine.add_filter("tojson", |value: minijinja::Value| {
        serde_json::to_string(&value)
            .ok()
            .filter(|_| !value.is_undefined())
            .ok_or_else(|| Error::from(ErrorKind::UndefinedError))
    });
    engine
});

/// Fuel limits steps, not bytes, and each filter in a chain can multiply the length of a string.
fn check_result_size(byte_count: usize) -> Result<(), Error> {
    match byte_count {
        ..=MAX_RESULT_BYTES => Ok(()),
        _ => Err(ErrorKind::OutOfFuel.into()),
    }
}

pub(super) struct Expression {
    pub(super) variables: Vec<String>,
    compiled: minijinja::Expression<'static, 'static>,
    env: Fields,
    /// Displayed instead of a result that depends on the environment.
    mask: Option<String>,
    has_default: bool,
    is_raw: bool,
}

impl Expression {
    pub(super) fn compile(source: &str, env: EnvLookup<'_>) -> Result<Self, TemplateParseError> {
        let filters = validate_filters(source)?;
        let compiled = ENGINE
            .compile_expression_owned(source.to_owned())
            .map_err(|_| TemplateParseError::InvalidExpression)?;
        // minijinja does not list a variable that is sliced, as in `prompt[:100]`.
        let unsliced = (ENGINE
            .compile_expression_owned(SLICE.replace_all(source, "").into_owned()))
        .map_err(|_| TemplateParseError::InvalidExpression)?;
        let mut variables: Vec<_> = unsliced.undeclared_variables(true).into_iter().collect();
        variables.sort();

        let is_default = |filter: &&str| matches!(*filter, "default" | "d");
        let has_default = filters.iter().any(is_default);
        let (mut values, mut masks) = (Fields::new(), Vec::new());
        for name in variables.iter().filter_map(|v| v.strip_prefix("env.")) {
            masks.push(format!("${{{name}}}"));
            match require_env_value(name, env) {
                Ok(value) => drop(values.insert(name.to_owned(), value.into())),
                Err(_) if has_default => {}
                Err(error) => return Err(error),
            }
        }
        let is_defaulted_variable =
            variables.len() == 1 && has_default && filters.iter().all(is_default);
        let mask = match masks.join(" and ") {
            names if names.is_empty() => None,
            name if is_defaulted_variable => Some(name),
            names => Some(format!("<made from {names}>")),
        };
        Ok(Self {
            is_raw: matches!(filters.last(), Some(&("raw" | "urlencode"))),
            env: values,
            variables,
            compiled,
            mask,
            has_default,
        })
    }

    /// Evaluates an expression that uses only `env.*`, and returns its value and its mask. Returns
    /// `None` for any other expression.
    pub(super) fn fold_constant(&self) -> Result<Option<(Value, String)>, TemplateError> {
        if !self.variables.iter().all(|name| name.starts_with("env.")) {
            return Ok(None);
        }
        let empty_context = RenderContext {
            me: &Fields::new(),
            bindings: &Bindings::default(),
            masks_secrets: false,
        };
        let value = self.evaluate(empty_context)?.unwrap_or_default();
        let mask = (self.mask.clone()).unwrap_or_else(|| value_to_text(&value).into_owned());
        Ok(Some((value, mask)))
    }

    pub(super) fn render(
        &self,
        context: RenderContext<'_>,
    ) -> Result<RenderedPart<'_>, TemplateError> {
        if let (true, Some(mask)) = (context.masks_secrets, &self.mask) {
            return Ok(RenderedPart::Literal(mask.into()));
        }
        Ok(match self.evaluate(context)? {
            Some(value) if self.is_raw => RenderedPart::Raw(Cow::Owned(value)),
            Some(value) => RenderedPart::Value(Cow::Owned(value)),
            None => RenderedPart::Absent,
        })
    }

    /// Returns `None` if a required variable is absent.
    fn evaluate(&self, context: RenderContext<'_>) -> Result<Option<Value>, TemplateError> {
        let mut scope = Value::from_iter([("env", self.env.clone())]);
        let mut has_absent_input = false;
        for name in self.variables.iter().filter(|v| !v.starts_with("env.")) {
            match resolve_variable(name, context) {
                Some(RenderedPart::Value(value) | RenderedPart::Raw(value)) => {
                    *get_or_insert_field(&mut scope, name) = value.into_owned();
                }
                None if !self.has_default => {
                    return Err(TemplateError::from_unbound_variable(name));
                }
                _ => {
                    has_absent_input = true;
                    if let Some((parent, _)) = name.rsplit_once('.') {
                        ensure_object(get_or_insert_field(&mut scope, parent));
                    }
                }
            }
        }
        match self.compiled.eval(Serde(&scope)) {
            Ok(value) if value.is_undefined() => Ok(None),
            Ok(value) => Ok(serde_json::to_value(&value).ok()),
            Err(_) if has_absent_input => Ok(None),
            // Report only the error's kind, because its detail may quote a value.
            Err(error) => Err(TemplateError(format!(
                "the expression with the variables [{}] failed: {}",
                self.variables.join(", "),
                error.kind()
            ))),
        }
    }
}

fn get_or_insert_field<'a>(scope: &'a mut Value, dotted_name: &str) -> &'a mut Value {
    dotted_name.split('.').fold(scope, |parent, field| {
        ensure_object(parent);
        &mut parent[field]
    })
}

fn ensure_object(value: &mut Value) {
    if !value.is_object() {
        *value = Fields::new().into();
    }
}

/// Validates the filters of `source` and returns their names in order. minijinja would detect an
/// unknown filter only during evaluation.
fn validate_filters(source: &str) -> Result<Vec<&str>, TemplateParseError> {
    if source.len() > MAX_EXPRESSION_BYTES
        || iter_unquoted_chars(source)
            .filter(|(_, c)| *c == '|')
            .count()
            > MAX_FILTERS
    {
        return Err(TemplateParseError::ExpressionTooLong {
            max_bytes: MAX_EXPRESSION_BYTES,
            max_filters: MAX_FILTERS,
        });
    }
    let mut filters = Vec::new();
    for (index, character) in iter_unquoted_chars(source) {
        if character == '*' {
            return Err(TemplateParseError::UnsupportedMultiplication);
        }
        if character != '|' {
            continue;
        }
        let mut tokens = source[index + 1..]
            .trim_start()
            .split(|c: char| !c.is_alphanumeric() && c != '_');
        let filter = tokens.next().unwrap_or_default();
        if !FILTERS.contains(&filter) {
            return Err(TemplateParseError::UnknownFilter {
                name: filter.to_owned(),
                allowed: &FILTERS,
            });
        }
        filters.push(filter);
    }
    Ok(filters)
}
