//! Parses JSON or YAML bytes within limits.

use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::Error as YamlError;

use super::error::CatalogError;

pub fn decode_text(bytes: &[u8], max_bytes: usize) -> Result<&str, CatalogError> {
    if bytes.len() > max_bytes {
        return Err(CatalogError::TooLarge(max_bytes));
    }
    let text = str::from_utf8(bytes).map_err(|_| CatalogError::NotText)?;
    Ok(text.trim_start_matches('\u{feff}'))
}

pub fn convert_json_error(error: &serde_json::Error) -> CatalogError {
    CatalogError::Syntax {
        format: "JSON",
        line: error.line() as u64,
        column: error.column() as u64,
    }
}

pub fn parse_json_or_yaml(text: &str) -> Result<Value, CatalogError> {
    if text.trim_start().starts_with('{') {
        return serde_json::from_str(text).map_err(|error| convert_json_error(&error));
    }
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_nodes: 2_000_000,
            max_events: 4_000_000,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 500_000 },
    };
    match serde_saphyr::from_str_with_options(text, options) {
        Ok(LenientValue(value)) => Ok(value),
        Err(error) => Err(match (error.original_error(), error.location()) {
            (
                YamlError::Budget { .. }
                | YamlError::AliasReplayLimitExceeded { .. }
                | YamlError::AliasExpansionLimitExceeded { .. }
                | YamlError::AliasReplayStackDepthExceeded { .. },
                _,
            ) => CatalogError::TooComplex,
            (_, location) => CatalogError::Syntax {
                format: "YAML",
                line: location.map_or(1, |location| location.line()),
                column: location.map_or(1, |location| location.column()),
            },
        }),
    }
}

/// A JSON value in which an integer beyond 64 bits is a float, as it is in a JSON parser.
struct LenientValue(Value);

impl<'de> Deserialize<'de> for LenientValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LenientVisitor).map(Self)
    }
}

struct LenientVisitor;

macro_rules! visit_scalars {
    ($($method:ident($value:ident: $type:ty) => $json:expr),* $(,)?) => {
        $(fn $method<E>(self, $value: $type) -> Result<Value, E> {
            Ok($json.into())
        })*
    };
}

impl<'de> Visitor<'de> for LenientVisitor {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    visit_scalars! {
        visit_bool(value: bool) => value,
        visit_i64(value: i64) => value,
        visit_u64(value: u64) => value,
        visit_i128(value: i128) => value as f64,
        visit_u128(value: u128) => value as f64,
        visit_f64(value: f64) => value,
        visit_str(value: &str) => value,
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(LenientValue(item)) = sequence.next_element()? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = serde_json::Map::new();
        while let Some((key, LenientValue(value))) = map.next_entry::<String, _>()? {
            fields.insert(key, value);
        }
        Ok(fields.into())
    }
}

pub fn iter_entries(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    (value.as_object().into_iter().flatten()).map(|(key, value)| (key.as_str(), value))
}

pub fn iter_items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
