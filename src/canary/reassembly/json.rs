//! Lenient, size-limited parsing of the JSON in a stream event.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

/// The maximum `estimate_parsed_size` of an event that is parsed.
const MAX_PARSED_SIZE: usize = 48 << 20;

pub(super) fn starts_like_json(data: &[u8]) -> bool {
    matches!(data.trim_ascii_start().first(), Some(b'{' | b'[' | b'"'))
}

/// Splits off the prefix that some streams put before a line's JSON: a type code (`0:"text"`),
/// `data:`, or a record separator.
pub(super) fn split_tag(data: &[u8]) -> (&[u8], &[u8]) {
    let length = data
        .iter()
        .take(4)
        .take_while(|byte| byte.is_ascii_alphanumeric())
        .count();
    match data.split_at(length) {
        (tag, [b':' | 0x1e, rest @ ..]) if starts_like_json(rest) => (tag, rest),
        _ => (b"", data),
    }
}

/// Parses a JSON object, array or string. Returns `None` for a bare number or word, which is text.
pub(super) fn parse_event_json(data: &[u8]) -> Option<Value> {
    // JavaScript emits a lone surrogate when a delta splits an emoji, and Python emits NaN.
    static INVALID_TOKENS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}|NaN|Infinity").expect("a valid pattern")
    });
    let json = split_tag(data).1;
    if !starts_like_json(json) || estimate_parsed_size(json) > MAX_PARSED_SIZE {
        return None;
    }
    let text = String::from_utf8_lossy(json);
    let parsed = serde_json::from_str(&text);
    parsed
        .or_else(|_| serde_json::from_str(&INVALID_TOKENS.replace_all(&text, "0")))
        .ok()
}

/// A conservative estimate of the memory that `json` occupies once parsed.
pub(super) fn estimate_parsed_size(json: &[u8]) -> usize {
    const BYTES_PER_VALUE: usize = 200;
    json.len() + BYTES_PER_VALUE * (1 + memchr::memchr3_iter(b',', b'[', b'{', json).count())
}

/// For `data` that `parse_event_json` rejected: true if it is valid JSON, and so was too deep or
/// too large.
pub(super) fn exceeds_parser_limits(data: &[u8]) -> bool {
    starts_like_json(data) && serde_json::from_slice::<serde::de::IgnoredAny>(data).is_ok()
}
