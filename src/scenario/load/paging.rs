//! Parses `next`, and the request URL that is the previous page's cursor.

use std::sync::LazyLock;

use regex::Regex;

use super::values::{check_exclusive, parse_header_name, parse_json_path};
use crate::scenario::error::{Diagnostic, LoadResult};
use crate::scenario::raw::{self, Located, ShortOrLong, Text, get_span};
use crate::scenario::response::{CursorSource, Paging};

/// True if `next` gives a URL, so that the request need not send `cursor`.
pub(super) fn gives_url(next: &Located<ShortOrLong<raw::Next>>) -> bool {
    matches!(&next.value, ShortOrLong::Long(next) if next.url.is_some())
}

pub(super) fn build_unused_cursor_error(next: &Located<ShortOrLong<raw::Next>>) -> Diagnostic {
    (next.to_error("`next` gives a `cursor` that the request never sends")).with_help(
        "send it, as in `query: { after: \"{{ cursor }}\" }`; \
         for the next page's URL, write `next: { url: JSONPATH }`",
    )
}

/// `has_cursor_url` is true if the request's URL is `{{ cursor | default(..) | raw }}`.
pub(super) fn parse_paging(
    next: &Located<ShortOrLong<raw::Next>>,
    has_cursor_url: bool,
) -> LoadResult<Paging> {
    let is_url = has_cursor_url || gives_url(next);
    let fields = match &next.value {
        ShortOrLong::Long(fields) => fields,
        ShortOrLong::Short(path) => {
            return Ok(Paging::Cursor {
                source: CursorSource::Path(parse_json_path(&next.with_value(path))?),
                has_more: None,
                is_url,
            });
        }
    };
    check_exclusive(&[
        ("path", get_span(&fields.path)),
        ("header", get_span(&fields.header)),
        ("url", get_span(&fields.url)),
        ("offset", get_span(&fields.offset)),
    ])?;
    let source = match (&fields.path, &fields.header, &fields.url, &fields.offset) {
        (Some(path), ..) => CursorSource::Path(parse_json_path(path)?),
        (_, _, Some(path), _) if path.starts_with('$') => {
            CursorSource::Path(parse_json_path(path)?)
        }
        (_, Some(name), ..) | (_, _, Some(name), _) => {
            CursorSource::Header(parse_header_name(name)?)
        }
        (.., Some(items)) if fields.more.is_none() && !is_url => {
            return Ok(Paging::Offset {
                items: parse_json_path(items)?,
            });
        }
        _ => {
            return Err(next
                .to_error("`next` must be a JSONPath, `{ path, while }` or `{ offset }`")
                .with_help("`header` or `url` may replace `path`"));
        }
    };
    Ok(Paging::Cursor {
        source,
        has_more: fields.more.as_ref().map(parse_json_path).transpose()?,
        is_url,
    })
}

/// For the URL `{{ cursor | default(FIRST) | raw }}`, returns FIRST as an ordinary template, in
/// which slots are escaped and `base_url` applies.
pub(super) fn extract_first_page(target: &Text) -> Option<Text> {
    static CURSOR_URL: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"^\{\{\s*cursor\s*\|\s*(?:default|d)\((.+?)(?:,\s*true\s*)?\)\s*\|\s*raw\s*\}\}(\?.*)?$";
        Regex::new(pattern).expect("a valid pattern")
    });
    let captures = CURSOR_URL.captures(target)?;
    let operands = split_concatenation(&captures[1]).into_iter();
    let mut template: String = operands.map(convert_operand).collect();
    template += captures.get(2).map_or("", |query| query.as_str());
    Some(target.with_value(template))
}

fn convert_operand(operand: &str) -> String {
    let literal = ['\'', '"'].into_iter().find_map(|quote| {
        let text = operand.strip_prefix(quote)?.strip_suffix(quote)?;
        (!text.contains([quote, '\\', '{'])).then_some(text)
    });
    literal.map_or_else(|| format!("{{{{ {operand} }}}}"), str::to_owned)
}

/// Splits an expression at each `~` outside quotes and parentheses.
fn split_concatenation(expression: &str) -> Vec<&str> {
    let (mut open_quote, mut depth) = (None, 0);
    let is_separator = |character| {
        match (open_quote, character) {
            (Some(quote), _) if quote == character => open_quote = None,
            (None, '\'' | '"') => open_quote = Some(character),
            (None, '(') => depth += 1,
            (None, ')') => depth -= 1,
            _ => {}
        }
        character == '~' && open_quote.is_none() && depth == 0
    };
    expression.split(is_separator).map(str::trim).collect()
}
