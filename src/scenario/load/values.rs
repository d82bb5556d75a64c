//! Parses and validates scalar values: durations, JSONPaths, regexes and names.

use std::time::Duration;

use serde_json_path::JsonPath;

use crate::scenario::error::LoadResult;
use crate::scenario::raw::{self, KeySpan, Located, Text};
use crate::scenario::template::is_identifier;

const DEFAULT_SETTLE: Duration = Duration::from_secs(2);
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);
const MAX_NAME_CHARS: usize = 200;
/// The JSONPath parser's running time doubles with each nesting level.
const MAX_PATH_NESTING: usize = 6;

const BUILT_IN_VARIABLES: [&str; 15] = [
    "tenant",
    "actor",
    "session",
    "namespace",
    "key",
    "canary",
    "question",
    "cue",
    "request_id",
    "cursor",
    "me",
    "env",
    "now",
    "owner",
    "peer",
];

/// Parses `200ms`, `2s`, `1h 30m`, `7d`, or a number of seconds.
pub fn parse_duration(text: &Text) -> LoadResult<Duration> {
    let days_of_24_hours = jiff::SpanRelativeTo::days_are_24_hours;
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => (text.parse::<jiff::Span>().ok())
            .and_then(|span| span.to_duration(days_of_24_hours()).ok())
            .and_then(|signed| signed.try_into().ok()),
    };
    parsed
        .filter(|duration| *duration <= MAX_DURATION)
        .ok_or_else(|| {
            (text.to_error("this is not a duration of at most a year"))
                .with_help("write it as `200ms`, `2s`, `3m`, `1h` or `7d`")
        })
}

pub fn parse_positive_duration(text: &Text) -> LoadResult<Duration> {
    match parse_duration(text)? {
        Duration::ZERO => Err(text.to_error("this duration must be greater than zero")),
        duration => Ok(duration),
    }
}

pub fn parse_settle(text: &Option<Text>) -> LoadResult<Duration> {
    text.as_ref().map_or(Ok(DEFAULT_SETTLE), parse_duration)
}

pub fn parse_count(number: &Located<u32>, max: usize) -> LoadResult<usize> {
    match number.value as usize {
        count if (1..=max).contains(&count) => Ok(count),
        _ => Err(number.to_error(format!("this must be between 1 and {max}"))),
    }
}

pub fn parse_json_path(text: &Text) -> LoadResult<JsonPath> {
    if text.matches(['(', '?']).count() > MAX_PATH_NESTING {
        return Err(text.to_error(format!(
            "a JSONPath may have at most {MAX_PATH_NESTING} filters and parentheses"
        )));
    }
    JsonPath::parse(text).map_err(|error| {
        (text.to_error(format!(
            "this is not a JSONPath: syntax error at character {}",
            error.position() + 1
        )))
        .with_help("write it as `$.id`, `$.items[0].id` or `$['next-page']`, with no curly quotes")
    })
}

pub fn parse_regex(text: &Text) -> LoadResult<regex::Regex> {
    regex::Regex::new(text).map_err(|error| {
        let error = error.to_string();
        let cause = error.rsplit("error: ").next().unwrap_or_default();
        text.to_error(format!("this regex does not parse: {cause}"))
    })
}

pub fn parse_header_name(name: &Text) -> LoadResult<String> {
    match http::HeaderName::try_from(name.as_str()) {
        Ok(_) => Ok(name.value.clone()),
        Err(_) => Err((name.to_error("this is not a valid header name"))
            .with_help("use letters, digits and hyphens, as in `X-Tenant-Id`")),
    }
}

/// Validates the name of a scenario, store, path, sink or principal.
pub fn parse_label(name: &Text) -> LoadResult<String> {
    let length = name.trim().chars().count();
    if !(1..=MAX_NAME_CHARS).contains(&length) {
        return Err(name.to_error(format!("a name must have 1 to {MAX_NAME_CHARS} characters")));
    }
    Ok(name.value.clone())
}

/// Validates the name of a field of `me`, such as a secret. It cannot conflict with a built-in
/// variable.
pub fn parse_field_name(name: &Text) -> LoadResult<String> {
    if is_identifier(name) {
        return Ok(name.value.clone());
    }
    Err((name
        .to_error("this is not a valid variable name")
        .with_redacted_values())
    .with_help("use letters, digits and `_`, with a letter first"))
}

/// Validates the name of a var or a capture.
pub fn parse_variable_name(name: &Text) -> LoadResult<String> {
    if !BUILT_IN_VARIABLES.contains(&name.as_str()) {
        return parse_field_name(name);
    }
    let error = name.to_error(format!("`{}` is a built-in variable", name.value));
    Err(match name.as_str() {
        "session" => error.with_help(
            "only `open` and a reference may capture `session`; elsewhere choose another name",
        ),
        "cursor" => error.with_help("`next` sets `cursor`"),
        _ => error.with_help("choose another name, such as `id`"),
    })
}

/// Checks that at most one of `keys` is present, and reports the second one otherwise.
pub fn check_exclusive(keys: &[KeySpan]) -> LoadResult<()> {
    let mut present_keys = keys.iter().filter_map(|(key, span)| Some((key, (*span)?)));
    match (present_keys.next(), present_keys.next()) {
        (Some((first, _)), Some((second, span))) => Err(span
            .to_error(format!("`{first}` and `{second}` cannot be used together"))
            .with_help("keep one of them")),
        _ => Ok(()),
    }
}

/// Rejects each content key of `raw` that is not in `supported_keys`, since `transport` would
/// ignore it.
pub fn check_content_keys(
    raw: &raw::Request,
    transport: &str,
    supported_keys: &[&str],
) -> LoadResult<()> {
    for (key, span) in raw.list_content_keys() {
        if let Some(span) = span.filter(|_| !supported_keys.contains(&key)) {
            return Err(span
                .to_error(format!("`{key}` is not supported with `{transport}`"))
                .with_help("remove it, or move it under the key that it applies to"));
        }
    }
    Ok(())
}
