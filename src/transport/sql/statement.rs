//! Turns a template into statements whose values are bound, or quoted where SQL allows no parameter.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::history::TransportError;
use crate::scenario::{RenderContext, RenderedPart, Template, value_to_text};

/// Replaces each value while the source is tokenized.
const PLACEHOLDER: char = '\u{1}';

pub struct Statement {
    pub text: String,
    /// In PostgreSQL's text form, so that the server decides their types.
    pub values: Vec<Option<String>>,
}

#[derive(Clone, Copy, PartialEq)]
enum TokenKind {
    Comment,
    /// `'text'` or `$tag$text$tag$`.
    String,
    /// `E'text'`, in which a backslash escapes.
    EscapeString,
    QuotedName,
    Other,
}

struct Token<'a> {
    kind: TokenKind,
    source: &'a str,
    /// One for each placeholder in `source`.
    values: &'a [Value],
}

impl Statement {
    /// The statements of `template`, which `;` separates.
    pub fn parse_all(
        template: &Template,
        context: RenderContext<'_>,
    ) -> Result<Vec<Self>, TransportError> {
        let (mut source, mut values) = (String::new(), Vec::new());
        for piece in template.render_parts(context) {
            match piece? {
                RenderedPart::Literal(text) if text.contains(PLACEHOLDER) => {
                    return Err(TransportError::Unsendable(
                        "SQL text cannot contain U+0001".into(),
                    ));
                }
                RenderedPart::Literal(text) => {
                    source += &text;
                    continue;
                }
                RenderedPart::Value(value) | RenderedPart::Raw(value) => {
                    values.push(value.into_owned())
                }
                RenderedPart::Absent => values.push(Value::Null),
            }
            source.push(PLACEHOLDER);
        }
        if values
            .iter()
            .any(|value| value_to_text(value).contains('\0'))
        {
            return Err(TransportError::Unsendable(
                "PostgreSQL's text cannot hold a NUL".into(),
            ));
        }
        let tokens = tokenize_source(&source, &values);
        if tokens.iter().any(Token::is_malformed) {
            return Err(TransportError::Unsendable(
                "the SQL has an unclosed quote, or a backslash that would escape a value".into(),
            ));
        }
        let statements = tokens.split(|token| token.source == ";");
        Ok(statements.filter_map(Self::from_tokens).collect())
    }

    /// `None` if there is only whitespace and comments.
    fn from_tokens(tokens: &[Token<'_>]) -> Option<Self> {
        let tokens = &tokens[tokens.iter().position(Token::is_significant)?..];
        let is_set = tokens[0].source.eq_ignore_ascii_case("set");
        let mut values = Vec::new();
        let text = if is_set && tokens.iter().any(|token| !token.values.is_empty()) {
            render_set_statement(tokens)
        } else {
            (tokens.iter().map(|token| token.bind_values(&mut values))).collect()
        };
        let text = text.trim_end().to_owned();
        Some(Self { text, values })
    }
}

fn tokenize_source<'a>(mut source: &'a str, mut values: &'a [Value]) -> Vec<Token<'a>> {
    let mut tokens = Vec::new();
    while !source.is_empty() {
        let (kind, length) = measure_token(source);
        let (token_source, remaining_source) = source.split_at(length);
        let (token_values, remaining_values) =
            values.split_at(token_source.matches(PLACEHOLDER).count());
        tokens.push(Token {
            kind,
            source: token_source,
            values: token_values,
        });
        (source, values) = (remaining_source, remaining_values);
    }
    tokens
}

/// The kind and byte length of the token that starts `source`.
fn measure_token(source: &str) -> (TokenKind, usize) {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?sx)^(?:
            (?<comment>--[^\n]*) | (?<escape>[eE]'(?:[^'\\]|\\[^\x01]|'')*') | (?<string>'(?:[^']|'')*')
            | (?<name>"(?:[^"]|"")*") | (?<tag>\$(?:[A-Za-z_][A-Za-z0-9_]*)?\$)
            | [eE]' | [A-Za-z0-9_][A-Za-z0-9_$]* | . )"#;
        Regex::new(pattern).expect("a valid pattern")
    });
    if source.starts_with("/*") {
        return (TokenKind::Comment, measure_block_comment(source));
    }
    let token = TOKEN.captures(source).expect("any character matches");
    let length = token[0].len();
    if let Some(tag) = token.name("tag")
        && let Some(body_length) = source[length..].find(tag.as_str())
    {
        return (TokenKind::String, body_length + 2 * length);
    }
    let kinds = [
        ("comment", TokenKind::Comment),
        ("escape", TokenKind::EscapeString),
        ("string", TokenKind::String),
        ("name", TokenKind::QuotedName),
    ];
    let kind = kinds.iter().find(|(group, _)| token.name(group).is_some());
    (kind.map_or(TokenKind::Other, |kind| kind.1), length)
}

/// Block comments nest in PostgreSQL.
fn measure_block_comment(source: &str) -> usize {
    let (mut depth, mut index) = (0, 0);
    while let Some(pair) = source.as_bytes().get(index..index + 2) {
        match pair {
            b"/*" => (depth, index) = (depth + 1, index + 2),
            b"*/" if depth == 1 => return index + 2,
            b"*/" => (depth, index) = (depth - 1, index + 2),
            _ => index += 1,
        }
    }
    source.len()
}

impl Token<'_> {
    fn is_significant(&self) -> bool {
        self.kind != TokenKind::Comment && !self.source.trim().is_empty()
    }

    /// A quote that opens no complete literal. A value after it could end the literal.
    fn is_malformed(&self) -> bool {
        let is_dollar_quote = self.source.len() > 1 && self.source.starts_with('$');
        self.kind == TokenKind::Other && (self.source.ends_with(['\'', '"']) || is_dollar_quote)
    }

    /// Whether it is part of an unquoted value of `SET`, such as `tenant_{{ id }}`.
    fn is_unquoted_text(&self) -> bool {
        self.kind == TokenKind::Other && self.is_significant() && !matches!(self.source, "," | "=")
    }

    /// A string's content as the body of an `E'..'` literal.
    fn to_escaped_body(&self) -> String {
        let source = self.source;
        match source.strip_prefix('$').and_then(|rest| rest.find('$')) {
            Some(tag_length) => escape_text(&source[tag_length + 2..source.len() - tag_length - 2]),
            None if self.kind == TokenKind::EscapeString => source[2..source.len() - 1].to_owned(),
            None => source[1..source.len() - 1].replace('\\', "\\\\"),
        }
    }

    /// Renders the token with a parameter for each value, which is appended to `parameters`.
    fn bind_values(&self, parameters: &mut Vec<Option<String>>) -> String {
        let mut add_parameter = |text: Option<String>| {
            parameters.push(text);
            format!("${}", parameters.len())
        };
        match (self.kind, self.values) {
            (_, []) => self.source.to_owned(),
            (TokenKind::Comment, _) => self.source.replace(PLACEHOLDER, ""),
            // A name cannot be bound, and between quotes it needs only this escape.
            (TokenKind::QuotedName, values) => replace_placeholders(self.source, values, |value| {
                value_to_text(value).replace('"', "\"\"")
            }),
            (kind, [value]) if kind == TokenKind::Other || self.source == "'\u{1}'" => {
                add_parameter(to_postgres_text(value))
            }
            (_, values) => {
                let body = self.to_escaped_body();
                let prefix = get_string_prefix(&body);
                let body = replace_placeholders(&body, values, |value| {
                    let parameter = add_parameter(Some(value_to_text(value).into()));
                    format!("' || {parameter}::text || {prefix}'")
                });
                format!("({prefix}'{body}')")
            }
        }
    }
}

/// `SET` takes no parameters, so its values become literals and the server parses the statement as
/// written. It becomes `SET LOCAL`, so that no setting outlives the transaction on a pooled connection.
fn render_set_statement(tokens: &[Token<'_>]) -> String {
    let mut words = (tokens.iter().enumerate().skip(1))
        .filter(|(_, token)| token.is_significant())
        .map(|(index, token)| (index, token.source.to_ascii_lowercase()));
    let (first_index, first) = words.next().unwrap_or_default();
    let (_, second) = words.next().unwrap_or_default();
    let has_scope = matches!(first.as_str(), "local" | "session")
        && !matches!(second.as_str(), "authorization" | ".");
    let is_list = (if has_scope { second } else { first }).trim_matches('"') == "search_path";
    let tokens = &tokens[if has_scope { first_index + 1 } else { 1 }..];
    let groups = tokens.chunk_by(|left, right| left.is_unquoted_text() && right.is_unquoted_text());
    let rendered: String = groups.map(|group| inline_values(group, is_list)).collect();
    format!("SET LOCAL {}", rendered.trim_start())
}

/// Renders one token, or adjacent unquoted ones. `is_list` expands a list to one literal per item.
fn inline_values(tokens: &[Token<'_>], is_list: bool) -> String {
    let quote_body = |body: String| format!("{}'{body}'", get_string_prefix(&body));
    let escape_value = |value: &Value| escape_text(&value_to_text(value));
    match tokens {
        _ if tokens.iter().all(|token| token.values.is_empty()) => {
            tokens.iter().map(|token| token.source).collect()
        }
        [token] if matches!(token.kind, TokenKind::Comment | TokenKind::QuotedName) => {
            token.bind_values(&mut Vec::new())
        }
        [token] if token.kind == TokenKind::Other || token.source == "'\u{1}'" => {
            match &token.values[0] {
                Value::Array(items) if is_list && !items.is_empty() => {
                    let literals = items.iter().map(|item| quote_body(escape_value(item)));
                    literals.collect::<Vec<_>>().join(", ")
                }
                value => quote_body(escape_text(&to_postgres_text(value).unwrap_or_default())),
            }
        }
        [token] => quote_body(replace_placeholders(
            &token.to_escaped_body(),
            token.values,
            escape_value,
        )),
        // The server folds unquoted text to lower case. A value keeps its case, or two tenants
        // could share one schema.
        _ => {
            let parts = tokens.iter().map(|token| {
                let text = escape_text(&token.source.to_ascii_lowercase());
                replace_placeholders(&text, token.values, escape_value)
            });
            quote_body(parts.collect())
        }
    }
}

fn replace_placeholders(
    source: &str,
    values: &[Value],
    mut render_value: impl FnMut(&Value) -> String,
) -> String {
    let mut parts = source.split(PLACEHOLDER);
    let mut text = parts.next().unwrap_or_default().to_owned();
    for (part, value) in parts.zip(values) {
        text += &render_value(value);
        text += part;
    }
    text
}

fn escape_text(text: &str) -> String {
    text.replace('\\', "\\\\").replace('\'', "''")
}

/// An `E'..'` literal means the same whatever `standard_conforming_strings` is.
fn get_string_prefix(escaped_body: &str) -> &'static str {
    if escaped_body.contains('\\') { "E" } else { "" }
}

fn to_postgres_text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::Array(items) => {
            let quoted =
                |text: String| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
            let items: Vec<_> = items
                .iter()
                .map(|item| to_postgres_text(item).map_or("NULL".into(), quoted))
                .collect();
            Some(format!("{{{}}}", items.join(",")))
        }
        other => Some(value_to_text(other).into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::scenario::{Bindings, Fields};
    use crate::transport::render::create_template_context;

    const INJECTION: &str = r#"a'"; DROP TABLE notes; --"#;

    fn parse_statements(source: &str) -> Result<Vec<Statement>, TransportError> {
        let mut bindings = Bindings::default();
        bindings.set("x", INJECTION);
        bindings.set("tenant", "Acme");
        bindings.set("backslash", r"a\'");
        bindings.set("list", json!(["Acme", "b,c"]));
        let template = Template::parse(source).unwrap();
        Statement::parse_all(
            &template,
            create_template_context(&Fields::new(), &bindings),
        )
    }

    fn render_text(source: &str) -> String {
        let statements = parse_statements(source).unwrap().into_iter();
        let texts: Vec<_> = statements.map(|statement| statement.text).collect();
        texts.join(" ;; ")
    }

    #[test]
    fn binds_values_inside_and_outside_quotes() {
        let statements = parse_statements("SELECT {{ x }}, '{{ x }}';").unwrap();
        assert_eq!(statements[0].text, "SELECT $1, $2");
        assert_eq!(statements[0].values, vec![Some(INJECTION.to_owned()); 2]);
        assert_eq!(
            render_text("SELECT -- it's {{ x }}\nLIKE '%{{ x }}%'"),
            "SELECT -- it's \nLIKE ('%' || $1::text || '%')"
        );
    }

    #[test]
    fn escapes_a_value_in_a_quoted_name() {
        assert_eq!(
            render_text(r#"TABLE "t_{{ x }}""#),
            r#"TABLE "t_a'""; DROP TABLE notes; --""#
        );
    }

    #[test]
    fn splits_statements_only_at_top_level_semicolons() {
        assert_eq!(
            render_text(
                "SET a.b = {{ tenant }}; SET ROLE app; DO $x$ a; b $x$; /* ; /* ; */ ; */ SELECT ';', {{ x }};"
            ),
            "SET LOCAL a.b = 'Acme' ;; SET ROLE app ;; DO $x$ a; b $x$ ;; SELECT ';', $1"
        );
    }

    #[test]
    fn rejects_quoting_that_a_value_could_end() {
        for source in [
            "SET a.b = ' {{ x }}",
            r"SET a.b = E'\{{ x }}'",
            "SET a.b = $$ {{ x }}",
        ] {
            assert!(parse_statements(source).is_err(), "{source}");
        }
    }

    #[test]
    #[rustfmt::skip]
    fn keeps_the_meaning_of_set() {
        for (source, expected) in [
            ("SET a.b = '{{ x }}'", r#"a.b = 'a''"; DROP TABLE notes; --'"#),
            ("SET a.b={{ backslash }}", r"a.b=E'a\\'''"),
            ("set local role {{ tenant }}", "role 'Acme'"),
            ("SET SESSION AUTHORIZATION {{ tenant }}", "SESSION AUTHORIZATION 'Acme'"),
            (r#"SET SESSION a.b TO '{"sub": "{{ tenant }}"}'"#, r#"a.b TO '{"sub": "Acme"}'"#),
            ("SET a.b TO $$it's {{ tenant }}$$", "a.b TO 'it''s Acme'"),
            (r#"SET search_path TO "{{ tenant }}", public"#, r#"search_path TO "Acme", public"#),
            ("SET search_path = T_{{ tenant }},public", "search_path = 't_Acme',public"),
            ("SET search_path = {{ list }}", "search_path = 'Acme', 'b,c'"),
            ("SET a.b = {{ list }}", r#"a.b = '{"Acme","b,c"}'"#),
        ] {
            assert_eq!(render_text(source), format!("SET LOCAL {expected}"));
        }
    }
}
