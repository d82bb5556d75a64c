//! Parses YAML or JSON with size limits, and converts parser errors to diagnostics.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, IgnoredAny, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::{Error, Options, UserMessageFormatter};

use super::file::ScenarioFile;
use crate::scenario::error::{Diagnostic, LoadResult, SourceSpan};

const MAX_VALUES: usize = 400_000;
const MAX_ALIASED_VALUES: usize = 100_000;
const MAX_DEPTH: usize = 40;

pub fn parse_file(text: &str) -> LoadResult<ScenarioFile> {
    serde_saphyr::from_str_with_options(text, build_options())
        .map(|Document(file)| file)
        .map_err(|error| convert_error(error.original_error(), error.location(), text))
}

/// Only `true` and `false` are parsed as booleans, and `007` is parsed as a string.
fn build_options() -> Options {
    serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
        emit_comments: false,
        budget: serde_saphyr::budget! {
            max_nodes: MAX_VALUES,
            max_depth: MAX_DEPTH,
            max_merge_keys: MAX_VALUES,
            max_total_scalar_bytes: 16 << 20,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! {
            max_total_replayed_events: MAX_ALIASED_VALUES,
        },
    }
}

fn convert_error(
    error: &Error,
    location: Option<serde_saphyr::Location>,
    text: &str,
) -> Diagnostic {
    let span = error.location().or(location).map(SourceSpan::from);
    let span = span.unwrap_or_default();
    let line = (text.lines().nth((span.line as usize).saturating_sub(1))).unwrap_or_default();
    let diagnostic = match error {
        Error::SerdeUnknownField {
            field, expected, ..
        } if is_key_in_line(line, field) => {
            let unknown = span.to_error(format!("unknown key `{field}`"));
            return unknown.with_suggestion(field, expected).with_redacted_values();
        }
        Error::SerdeUnknownField { .. } => (span.to_error("expected a key and a value"))
            .with_help("write `key: value`, with a space after the `:`, and quote a value that contains a comma")
            .with_redacted_values(),
        Error::SerdeUnknownVariant {
            variant, expected, ..
        } => span.to_error("unknown value").with_suggestion(variant, expected),
        Error::SerdeMissingField { field, .. } => span
            .to_error(format!("`{field}` is missing"))
            .with_help(format!(
                "add `{field}:`; `scopeleak init` writes an example"
            )),
        Error::DuplicateMappingKey { key, .. } => {
            let key = key
                .as_ref()
                .map_or("this key".into(), |key| format!("`{key}`"));
            (span.to_error(format!("duplicate key: {key} is given twice")))
                .with_help("remove or rename one of them")
        }
        // The library's messages for these errors quote the value, which may be a secret.
        Error::SerdeInvalidType { expected, .. }
        | Error::SerdeInvalidValue { expected, .. }
        | Error::SerdeInvalidLength { expected, .. } => build_type_error(span, expected),
        Error::Unexpected { expected, .. } | Error::InvalidScalar { ty: expected, .. } => {
            build_type_error(span, expected)
        }
        Error::InvalidBooleanStrict { .. } => build_type_error(span, "true or false"),
        Error::NullIntoString { .. } => (span.to_error("missing value"))
            .with_help("add a value, or use quotes for the string \"null\""),
        Error::NonFiniteFloat { .. } | Error::FloatUnderflow { .. } => {
            (span.to_error("this value parses as a number that is out of range")).with_help("put it in quotes")
        }
        Error::Eof { .. } => (span.to_error("the file contains no scenario"))
            .with_help("`scopeleak init` writes an example"),
        Error::MultipleDocuments { .. } => (span.to_error("the file contains more than one document"))
            .with_help("keep one scenario in a file, and remove the `---` between them"),
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            (span.to_error("the file is too large after alias expansion")).with_help(format!(
                "the limits are {MAX_VALUES} values, {MAX_ALIASED_VALUES} of them through \
                 aliases, and {MAX_DEPTH} levels"
            ))
        }
        other => {
            let message =
                serde_saphyr::MessageFormatter::format_message(&UserMessageFormatter, other);
            span
                .to_error(format!("invalid YAML: {message}"))
                .with_redacted_values()
        }
    };
    add_syntax_hint(diagnostic, line)
}

/// True if `word` is followed by `:` in `line`. Otherwise it is a value, which may be part of a
/// secret.
fn is_key_in_line(line: &str, word: &str) -> bool {
    let mut suffixes = line.split(word).skip(1);
    suffixes.any(|rest| rest.trim_start_matches(['"', '\'', ' ']).starts_with(':'))
}

fn build_type_error(span: SourceSpan, expected: &str) -> Diagnostic {
    let expected = match expected {
        "sequence start" | "a sequence" => "a list, as in `[a, b]`",
        "u8" | "u32" | "u64" | "usize" => "a whole number",
        text if text.contains("string") => "text",
        text if text.starts_with("mapping") || text.starts_with("struct") => {
            "a mapping, as in `{ key: value }`"
        }
        other => other,
    };
    span.to_error(format!("expected {expected}"))
        .with_redacted_values()
}

fn add_syntax_hint(diagnostic: Diagnostic, line: &str) -> Diagnostic {
    let indent = &line[..line.len() - line.trim_start().len()];
    let before_template = line.split_once("{{").map(|(before, _)| before);
    if indent.contains('\t') {
        diagnostic.with_help("this line is indented with a tab: use spaces")
    } else if line.starts_with("```") {
        diagnostic.with_help("remove the Markdown fence around the scenario")
    } else if line.trim_start().starts_with("//") {
        diagnostic.with_help("a comment starts with `#`")
    } else if line.contains(['“', '”', '‘', '’', '\u{a0}']) {
        diagnostic
            .with_help("this line has curly quotes or a no-break space: retype them as plain ones")
    } else if before_template.is_some_and(|before| before.matches(['"', '\'']).count() % 2 == 0) {
        diagnostic.with_help("put a value that contains `{{ }}` in quotes, as in \"{{ actor }}\"")
    } else {
        diagnostic
    }
}

/// True for a top-level key that exists only to define YAML anchors.
fn is_extension_key(key: &str) -> bool {
    key.starts_with("x-") || key.starts_with('.')
}

/// A `ScenarioFile` that is deserialized without its extension keys.
struct Document(ScenarioFile);

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(WithoutExtensions(()))
    }
}

struct WithoutExtensions<A>(A);

impl<'de> Visitor<'de> for WithoutExtensions<()> {
    type Value = Document;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("mapping")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Document, A::Error> {
        ScenarioFile::deserialize(MapAccessDeserializer::new(WithoutExtensions(map))).map(Document)
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for WithoutExtensions<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.0.next_key::<String>()? {
            if !is_extension_key(&key) {
                return seed.deserialize(key.into_deserializer()).map(Some);
            }
            self.0.next_value::<IgnoredAny>()?;
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.0.next_value_seed(seed)
    }
}
