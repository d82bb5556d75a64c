//! Constant values for the inputs that take no id and no cue.

use serde_json::{Value, json};

use super::inputs::{Input, Location, Role, is_unsafe_name};
use crate::catalog::SchemaKind;
use crate::catalog::names::{is_id_name, is_listed, split_words};

const MAX_CHOICES: usize = 8;
const MAX_PAGE_SIZE: f64 = 1000.0;
/// A page size that an API without a documented maximum is likely to accept.
const DEFAULT_PAGE_SIZE: f64 = 100.0;
/// The start of every marker. A search for it matches the canaries of all principals.
pub const MARKER_PREFIX: &str = "ZQV";
const ORDINAL_WORDS: &str = "version revision rev index page number n seq position step turn part";
const START_WORDS: &str = "since from start after min begin";
const END_WORDS: &str = "until to end before max";

fn has_word(input: &Input, list: &str) -> bool {
    (split_words(&input.name).iter()).any(|word| is_listed(list, word))
}

/// The values of an enumeration that have no side effect, or both booleans.
pub fn list_choices(input: &Input) -> Vec<Value> {
    if input.schema.kind == SchemaKind::Boolean {
        return vec![false.into(), true.into()];
    }
    (input.schema.allowed_values.iter())
        .filter(|value| !value.is_null() && !value.as_str().is_some_and(is_unsafe_name))
        .take(MAX_CHOICES)
        .cloned()
        .collect()
}

pub fn get_max_page_size(input: &Input) -> Value {
    let size = input.schema.maximum.unwrap_or(DEFAULT_PAGE_SIZE);
    (size.min(MAX_PAGE_SIZE) as u64).into()
}

/// A value with which a list starts at its newest record.
pub fn find_descending_order(input: &Input) -> Option<Value> {
    let is_descending = |value: &Value| {
        let text = value.as_str().unwrap_or_default().to_lowercase();
        text.starts_with('-')
            || ["desc", "new", "recent", "latest"]
                .iter()
                .any(|word| text.contains(word))
    };
    match input.schema.allowed_values.is_empty() {
        true => (!has_word(input, "by")).then(|| "desc".into()),
        false => list_choices(input).into_iter().find(is_descending),
    }
}

/// The bound of a time range that includes the present, if the input is one.
fn find_time_bound(input: &Input) -> Option<Value> {
    let is_time = input.schema.format.starts_with("date")
        || has_word(
            input,
            "date time timestamp at since until created updated day",
        );
    let hours = match (has_word(input, START_WORDS), has_word(input, END_WORDS)) {
        _ if !is_time => return None,
        (true, _) => -48,
        (_, true) => 48,
        _ => 0,
    };
    let time = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(hours);
    Some(match input.schema.kind {
        SchemaKind::Integer | SchemaKind::Number => time.as_second().into(),
        _ if input.schema.format != "date-time"
            && (input.schema.format == "date" || has_word(input, "date day")) =>
        {
            time.strftime("%Y-%m-%d").to_string().into()
        }
        _ => format!("{time:.0}").into(),
    })
}

/// The constants that a required input may accept, likeliest first.
pub fn list_required_values(input: &Input) -> Vec<Value> {
    let schema = &input.schema;
    let documented = (schema.find_valid_value().cloned())
        .filter(|value| !value.as_str().is_some_and(is_unsafe_name));
    let is_number = matches!(schema.kind, SchemaKind::Integer | SchemaKind::Number);
    match input.role {
        Role::Choice => list_choices(input),
        Role::Unsafe => Vec::new(),
        Role::Id if has_word(input, ORDINAL_WORDS) => vec![1.into(), 0.into()],
        Role::Id if has_word(input, "format ext extension") => {
            documented.into_iter().chain(["json".into()]).collect()
        }
        // An example id may name a real customer's record.
        Role::Id if is_id_name(&input.name) => Vec::from_iter(schema.default.clone()),
        Role::Id => Vec::from_iter(find_time_bound(input).or(documented)),
        Role::PageSize => vec![get_max_page_size(input)],
        Role::Offset => vec![0.into()],
        Role::Order => Vec::from_iter(documented.or(find_descending_order(input))),
        _ => vec![
            find_time_bound(input)
                .or(documented)
                .unwrap_or_else(|| match schema.kind {
                    _ if is_number => (schema.minimum.unwrap_or(1.0).max(1.0) as u64).into(),
                    SchemaKind::Object => json!({}),
                    _ if has_word(input, "format") => "json".into(),
                    _ => "all".into(),
                }),
        ],
    }
}

/// The constants with which an optional input may select another query or skip a check.
pub fn list_option_values(input: &Input) -> Vec<Value> {
    let schema = &input.schema;
    let is_number = matches!(schema.kind, SchemaKind::Integer | SchemaKind::Number);
    let mut values = match input.role {
        _ if input.is_guessed || input.location == Location::Path => Vec::new(),
        // Without a documented default, `mine=false` is as likely to differ as `all=true`.
        Role::Choice => list_choices(input),
        Role::Order if !schema.allowed_values.is_empty() => list_choices(input),
        Role::Order => Vec::from_iter(find_descending_order(input)),
        Role::Search => vec![MARKER_PREFIX.into(), "".into()],
        Role::PageSize => vec![get_max_page_size(input)],
        Role::Offset => vec![1.into()],
        Role::Page => vec![2.into()],
        _ if input.is_required => Vec::new(),
        Role::Other if schema.kind == SchemaKind::Object => Vec::new(),
        Role::Other if has_word(input, "name title filename") => vec![MARKER_PREFIX.into()],
        Role::Other if is_number || find_time_bound(input).is_some() => list_required_values(input),
        Role::Other if has_word(input, "format") => {
            ["json", "csv", "markdown", "raw"].map(Value::from).into()
        }
        Role::Other => (schema.example.iter())
            .filter(|value| !value.is_array() && !value.as_str().is_some_and(is_unsafe_name))
            .cloned()
            .chain(["all", "*", "true"].map(Value::from))
            .chain(
                input
                    .relations
                    .iter()
                    .take(MAX_CHOICES)
                    .map(|name| name.as_str().into()),
            )
            .collect(),
        Role::Id | Role::Cursor | Role::Unsafe => Vec::new(),
    };
    values.retain(|value| input.is_required || Some(value) != schema.default.as_ref());
    values
}
