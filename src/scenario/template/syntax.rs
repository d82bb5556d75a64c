//! The lexical rules of templates.

pub(super) const MAX_EXPRESSION_BYTES: usize = 500;
const KEYWORDS: [&str; 6] = ["true", "false", "none", "True", "False", "None"];

/// Iterates over the characters of `source` that are outside string literals, with their byte
/// offsets.
pub(super) fn iter_unquoted_chars(source: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut quote, mut is_escaped) = (None, false);
    source.char_indices().filter(move |&(_, character)| {
        match (quote, character) {
            (None, '"' | '\'') => quote = Some(character),
            (None, _) => return true,
            (Some(open_quote), _) if open_quote == character && !is_escaped => quote = None,
            (Some(_), _) => is_escaped = character == '\\' && !is_escaped,
        }
        false
    })
}

pub(super) fn find_closing_braces(source: &str) -> Option<usize> {
    let mut depth = 0_usize;
    for (index, character) in iter_unquoted_chars(source) {
        match character {
            '{' => depth += 1,
            '}' if depth == 0 && source[index..].starts_with("}}") => return Some(index),
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

pub(super) fn is_variable(source: &str) -> bool {
    let mut segments = source.split('.');
    source.len() <= MAX_EXPRESSION_BYTES
        && segments.next().is_some_and(is_identifier)
        && segments.all(is_name_segment)
}

/// True if `text` is a valid variable name.
pub(in crate::scenario) fn is_identifier(text: &str) -> bool {
    is_name_segment(text) && !text.starts_with(char::is_numeric) && !KEYWORDS.contains(&text)
}

fn is_name_segment(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}
