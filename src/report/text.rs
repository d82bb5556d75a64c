//! Small text helpers that every format shares.

use std::borrow::Cow;

/// Escapes each character that could break a line, control a terminal, hide or reorder text, or
/// that XML forbids. Each format then adds its own escaping.
pub(super) fn escape_unprintable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return Cow::Borrowed(text);
    }
    let mut output = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if is_unprintable(character) {
            output.extend(character.escape_default());
        } else {
            output.push(character);
        }
    }
    Cow::Owned(output)
}

fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{61c}'
            | '\u{200b}'..='\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}')
}

/// Limits `text` to `limit` characters, the last of which is an ellipsis if it was truncated.
pub(super) fn truncate_text(text: &str, limit: usize) -> Cow<'_, str> {
    let mut indexes = text.char_indices().skip(limit - 1);
    match (indexes.next(), indexes.next()) {
        (Some((end, _)), Some(_)) => Cow::Owned(format!("{}…", &text[..end])),
        _ => Cow::Borrowed(text),
    }
}

/// Breaks prose into lines of about `width` characters.
pub(super) fn wrap_words(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < width => {
                line.push(' ');
                line.push_str(word);
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}

/// `1 case`, `2 cases`.
pub(super) fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Joins the first `limit` of `items`, as in `a, b, c and 4 more`.
pub(super) fn format_list(items: &[impl ToString], limit: usize) -> String {
    let output: Vec<_> = items.iter().take(limit).map(ToString::to_string).collect();
    match items.len() - output.len() {
        0 => output.join(", "),
        omitted_count => format!("{} and {omitted_count} more", output.join(", ")),
    }
}

/// Splits `text` at backticks, so that the pieces at odd indexes are code. Unpaired backticks stay
/// text.
pub(super) fn split_code_spans(text: &str) -> Vec<&str> {
    let pieces: Vec<_> = text.split('`').collect();
    if pieces.len() % 2 == 0 || text.contains("``") {
        return vec![text];
    }
    pieces
}
