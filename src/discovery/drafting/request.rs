//! A request in the scenario's syntax, whose strings may hold variables.

use std::sync::LazyLock;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::catalog::BodyEncoding;
use crate::discovery::model::route::Noun;
use crate::scenario::{Fields, value_to_text};

const RESERVED_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{ ([a-zA-Z0-9_.]+) \}\}").expect("a valid pattern"));

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RequestDraft {
    /// The index in the model.
    #[serde(skip)]
    pub operation: usize,
    /// The nouns of its route.
    pub nouns: Vec<Noun>,
    pub method: String,
    pub path: String,
    pub query: Fields,
    pub headers: Fields,
    pub body: Option<(BodyEncoding, Value)>,
    /// Further keys, such as `capture` and `next`.
    pub options: Fields,
    /// Its `key` must be a UUID.
    pub has_uuid_key: bool,
    pub next_step: Option<Box<RequestDraft>>,
}

pub fn format_variable(name: &str) -> String {
    format!("{{{{ {name} }}}}")
}

pub fn contains_variable(value: &Value, name: &str) -> bool {
    value.to_string().contains(&format_variable(name))
}

impl RequestDraft {
    pub fn uses_variable(&self, name: &str) -> bool {
        contains_variable(&self.to_fields().into(), name)
    }

    /// True if the request addresses one object, session or parent.
    pub fn addresses_object(&self) -> bool {
        let variables = [
            "id",
            "key",
            "session",
            "parent.id",
            "parent.key",
            "parent.parent.id",
            "parent.parent.key",
        ];
        let fields = self.to_fields().into();
        variables
            .iter()
            .any(|name| contains_variable(&fields, name))
    }

    pub fn with_option(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    pub fn rename_variable(&mut self, old_name: &str, new_name: &str) {
        let (old_text, new_text) = (format_variable(old_name), format_variable(new_name));
        self.path = self.path.replace(&old_text, &new_text);
        let body = self.body.iter_mut().map(|(_, body)| body);
        let mut pending = Vec::from_iter(
            self.query
                .values_mut()
                .chain(self.headers.values_mut())
                .chain(body),
        );
        while let Some(value) = pending.pop() {
            match value {
                Value::String(text) => *text = text.replace(&old_text, &new_text),
                Value::Array(items) => pending.extend(items),
                Value::Object(fields) => pending.extend(fields.values_mut()),
                _ => {}
            }
        }
    }

    pub fn with_model_flag(mut self, uses_model: bool) -> Self {
        self.options.shift_remove("model");
        self.options
            .extend(uses_model.then(|| ("model".to_owned(), true.into())));
        self
    }

    pub fn uses_model(&self) -> bool {
        self.options.contains_key("model")
    }

    /// Returns the keys of the request in a scenario.
    pub fn to_fields(&self) -> Fields {
        let mut fields = Fields::new();
        fields.insert(
            "http".into(),
            format!("{} {}", self.method, self.path).into(),
        );
        for (key, values) in [("query", &self.query), ("headers", &self.headers)] {
            if !values.is_empty() {
                fields.insert(key.into(), values.clone().into());
            }
        }
        if let Some((encoding, body)) = &self.body {
            let key = match encoding {
                BodyEncoding::Json => "json",
                BodyEncoding::Multipart => "multipart",
                BodyEncoding::Form => "form",
                BodyEncoding::Raw => "body",
            };
            fields.insert(key.into(), body.clone());
        }
        let mut options = self.options.clone();
        if let Some(next_step) = &self.next_step {
            fields.extend(options.shift_remove_entry("capture"));
            let steps = vec![fields, next_step.to_fields()];
            fields = Fields::from_iter([("steps".to_owned(), steps.into())]);
        }
        fields.extend(options);
        fields
    }

    /// Replaces each variable with its value. Returns `None` if one has none, since a request with
    /// an empty id could address a whole collection. `cursor` is left out.
    pub fn substitute(&self, variables: &Fields) -> Option<Self> {
        let escape = |text: &str| {
            (!text.trim_matches('.').is_empty())
                .then(|| utf8_percent_encode(text, RESERVED_CHARACTERS).to_string())
        };
        Some(Self {
            path: substitute_text(&self.path, variables, escape)?,
            query: substitute_fields(&self.query, variables)?,
            headers: substitute_fields(&self.headers, variables)?,
            body: match &self.body {
                Some((encoding, body)) => Some((*encoding, substitute_value(body, variables)?)),
                None => None,
            },
            ..self.clone()
        })
    }
}

fn substitute_text(
    text: &str,
    variables: &Fields,
    escape: impl Fn(&str) -> Option<String>,
) -> Option<String> {
    let (mut result, mut end) = (String::new(), 0);
    for groups in VARIABLE.captures_iter(text) {
        let span = groups.get_match();
        result += &text[end..span.start()];
        result += &escape(&value_to_text(variables.get(&groups[1])?))?;
        end = span.end();
    }
    Some(result + &text[end..])
}

fn substitute_fields(fields: &Fields, variables: &Fields) -> Option<Fields> {
    (fields
        .iter()
        .filter(|(_, value)| **value != format_variable("cursor")))
    .map(|(name, value)| Some((name.clone(), substitute_value(value, variables)?)))
    .collect()
}

fn substitute_value(value: &Value, variables: &Fields) -> Option<Value> {
    match value {
        Value::String(text) => match VARIABLE.captures(text).filter(|groups| groups[0] == **text) {
            Some(groups) => variables.get(&groups[1]).cloned(),
            None => substitute_text(text, variables, |text| Some(text.into())).map(Value::from),
        },
        Value::Array(items) => items
            .iter()
            .map(|item| substitute_value(item, variables))
            .collect(),
        Value::Object(fields) => substitute_fields(fields, variables).map(Value::from),
        other => Some(other.clone()),
    }
}
