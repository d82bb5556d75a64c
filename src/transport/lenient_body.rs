//! Converts bodies that real servers send, and that RFC 8259 forbids, to UTF-8 and strict JSON.

use std::sync::LazyLock;

use encoding_rs::{Encoding, UTF_8};
use regex::bytes::{Captures, Regex};

use super::classify::classify_message;
use super::json_stats::JsonStats;
use crate::history::ResponseClass;

/// Prefixes that stop a browser from running a JSON body as a script.
const XSSI_PREFIXES: [&str; 6] = [
    ")]}',",
    ")]}'",
    "while(1);",
    "for(;;);",
    "for (;;);",
    "{}&&",
];
const MAX_BARE_TEXT_BYTES: usize = 128;

/// A whole string, a trailing comma, or a number that may not be finite.
static JSON_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?s-u)"(?:[^"\\]|\\.)*"|,\s*[\]}]|-?(?:NaN|Infinity|[0-9.]+[eE]\+?[0-9]{3,})"#;
    Regex::new(pattern).expect("the pattern is valid")
});
/// In a string: a surrogate pair, a lone surrogate (group 1), another escape, or a control character.
static STRING_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?is-u)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})|\\.|[\x00-\x1f]";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Returns `bytes` as UTF-8 if a byte order mark or `content_type` names another character set.
pub(super) fn decode_charset(bytes: &[u8], content_type: &str) -> Option<Vec<u8>> {
    let find_declared = || {
        let label = content_type.split_once("charset=")?.1.split(';').next()?;
        Encoding::for_label_no_replacement(label.trim_matches([' ', '"']).as_bytes())
    };
    let encoding =
        (Encoding::for_bom(bytes).map(|(encoding, _)| encoding)).or_else(find_declared)?;
    // Servers often declare ISO-8859-1 by default, and send UTF-8.
    let is_utf8 =
        encoding == UTF_8 || encoding.is_ascii_compatible() && str::from_utf8(bytes).is_ok();
    (!is_utf8).then(|| encoding.decode(bytes).0.into_owned().into_bytes())
}

/// Returns `text` as strict JSON if it is one complete value with only known deviations. It never
/// completes a truncated value.
pub(super) fn repair_json(text: &[u8]) -> Option<Vec<u8>> {
    let mut prefixes = XSSI_PREFIXES.iter();
    let json = (prefixes.find_map(|prefix| text.strip_prefix(prefix.as_bytes()))).unwrap_or(text);
    let json = json.trim_ascii_start();
    if !matches!(json.first(), Some(b'{' | b'[' | b'"')) {
        return None;
    }
    let json = String::from_utf8_lossy(json);
    let json = json.trim_end_matches(['\0', ' ', '\r', '\n']).as_bytes();
    let repaired = JSON_TOKEN.replace_all(json, |token: &Captures<'_>| match &token[0] {
        string @ [b'"', ..] => STRING_TOKEN.replace_all(string, repair_escape).into_owned(),
        [b',', .., bracket] => vec![*bracket],
        _ => b"null".to_vec(),
    });
    JsonStats::from_bytes(&repaired).map(|_| repaired.into_owned())
}

fn repair_escape(token: &Captures<'_>) -> Vec<u8> {
    match &token[0] {
        _ if token.get(1).is_some() => br"\ufffd".to_vec(),
        [control] => format!("\\u{control:04x}").into_bytes(),
        escape => escape.to_vec(),
    }
}

/// Repairs the JSON in each line of a stream. Returns `None` if it has nothing to repair.
pub(super) fn repair_json_lines(text: &[u8]) -> Option<Vec<u8>> {
    static DEVIATION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"NaN|Infinity|\\u[dD][89a-fA-F]").expect("a valid pattern"));
    let repair_line = |line: &[u8]| {
        let start = if line.starts_with(b"data:") { 5 } else { 0 };
        match DEVIATION
            .find(line)
            .and_then(|_| repair_json(&line[start..]))
        {
            Some(json) => [&line[..start], &json].concat(),
            None => line.to_vec(),
        }
    };
    let lines = text.split(|&byte| byte == b'\n');
    (DEVIATION.is_match(text)).then(|| Vec::from_iter(lines.map(repair_line)).join(&b'\n'))
}

/// True for a short text such as `OK` or an id, which is neither the start of JSON nor an outage.
pub(super) fn is_bare_text(bytes: &[u8]) -> bool {
    str::from_utf8(bytes.trim_ascii()).is_ok_and(|text| {
        text.len() <= MAX_BARE_TEXT_BYTES
            && text.starts_with(char::is_alphanumeric)
            && !text
                .contains(|character: char| character.is_control() || "{[\"".contains(character))
            && !text.to_ascii_lowercase().contains("error")
            && !matches!(classify_message(text), ResponseClass::Failed(_))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repairs_only_complete_json() {
        let repair =
            |text: &str| repair_json(text.as_bytes()).map(|json| String::from_utf8(json).unwrap());
        for (text, expected) in [
            (
                r#"["NaN,]",NaN,-Infinity,1e999,]"#,
                r#"["NaN,]",null,null,null]"#,
            ),
            (
                r#"["\ud83d","\ud83d\ude00","\\ud83d"]"#,
                r#"["\ufffd","\ud83d\ude00","\\ud83d"]"#,
            ),
            (")]}',\n{\"a\":\"\t\"}\0", r#"{"a":"\u0009"}"#),
        ] {
            assert_eq!(repair(text).as_deref(), Some(expected));
        }
        for text in [r#"{"a": [{"id": ""#, "[1,", ")]}',", "{}{}"] {
            assert_eq!(repair(text), None, "{text}");
        }
    }
}
