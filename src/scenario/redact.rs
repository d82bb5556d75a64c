//! Redacts possible secrets in a source line. It operates on text, because the file may not parse.

use std::sync::LazyLock;

use regex::Regex;

const CREDENTIAL_WORDS: [&str; 9] = [
    "password",
    "passwd",
    "secret",
    "token",
    "authorization",
    "apikey",
    "cookie",
    "credential",
    "bearer",
];

/// Matches a key or option after which the rest of the line, and all nested lines, may be secret.
static SECRET_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    let words = CREDENTIAL_WORDS.join("|");
    let names = format!("{words}|key|pass|pwd|sig|code|auth|operator|headers|command|proxy");
    compile_regex(&format!(
        r#"(?i-u)(?:{names})[\w-]*["']?\s*[:=]|\benv["']?\s*:|\bbearer |&[\w-]+\s|(?:^|\s)["']?(?:x-|\.)[\w-]+["']?:"#
    ))
});

static URL_CREDENTIALS: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"://(\S*)@"));

/// Matches text that is never secret: a mapping key, a list dash, or a template up to its first
/// quote.
static NON_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r#"(?-u)(?:^[\s-]*|[{,]\s*)(?:[\w-]+:(?:\s|$)|"[\w-]+"\s*:)|^\s*- |\{\{[\w .|~()]*"#,
    )
});

fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// True if a field or header called `name` holds a credential.
pub(super) fn is_credential_name(name: &str) -> bool {
    let name = name.to_lowercase().replace(['-', '_'], "");
    CREDENTIAL_WORDS.iter().any(|word| name.contains(word))
}

/// Returns the last of `lines`, with each possibly secret character replaced by `*`.
pub(super) fn redact_last_line(lines: &[&str], redact_all_values: bool) -> String {
    let Some((line, preceding_lines)) = lines.split_last() else {
        return String::new();
    };
    let start = match SECRET_PREFIX.find(line) {
        _ if redact_all_values || continues_secret(line, preceding_lines) => 0,
        Some(prefix) => prefix.end(),
        None => line.len(),
    };
    let mut is_redacted = vec![false; line.len()];
    is_redacted[start..].fill(true);
    for captures in URL_CREDENTIALS.captures_iter(line) {
        is_redacted[captures.get(1).map_or(0..0, |userinfo| userinfo.range())].fill(true);
    }
    for non_secret in NON_SECRET.find_iter(line) {
        is_redacted[non_secret.range()].fill(false);
    }
    line.char_indices()
        .map(|(offset, character)| match character {
            '{' | '}' | '[' | ']' | '"' | '\'' | ',' | ' ' | '\t' => character,
            _ if is_redacted[offset] => '*',
            _ => character,
        })
        .collect()
}

/// True if `line` is nested under a key that introduces a secret. A line without a key also counts,
/// regardless of indentation, because it may continue the preceding value.
fn continues_secret(line: &str, preceding_lines: &[&str]) -> bool {
    // A list may have the same indentation as its key.
    let measure_indent = |line: &str| {
        let text = line.trim_start();
        line.len() - text.len() + usize::from(text.starts_with('-'))
    };
    if !line.contains(": ") || line.starts_with('\t') {
        return true;
    }
    let mut depth = measure_indent(line);
    let is_content = |line: &&&str| !matches!(line.trim_start().chars().next(), None | Some('#'));
    preceding_lines
        .iter()
        .rev()
        .filter(is_content)
        .any(|outer| {
            let encloses = measure_indent(outer) < depth;
            depth = depth.min(measure_indent(outer));
            encloses && SECRET_PREFIX.is_match(outer)
        })
}
