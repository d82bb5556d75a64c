//! Validates and measures JSON without building it in memory.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

/// The maximum depth of a response's main list, as in `data.viewer.notes.edges`.
const MAX_LIST_DEPTH: u8 = 4;
/// The limit on the keys and values of JSON that is built in memory, where each takes about 100
/// bytes.
pub(super) const MAX_JSON_VALUES: usize = 400_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct JsonStats {
    /// The length of the longest list that is neither inside another list nor a list of errors.
    pub record_count: u32,
    pub value_count: usize,
    /// A top-level key indicates that it may be a JSON-RPC or GraphQL error.
    pub may_be_error: bool,
}

impl JsonStats {
    /// Returns `None` unless `json` is one JSON value, at most 128 levels deep.
    pub fn from_bytes(json: &[u8]) -> Option<Self> {
        let mut source = serde_json::Deserializer::from_slice(json);
        let stats = Self::from_deserializer(&mut source).ok()?;
        source.end().ok().map(|()| stats)
    }

    /// Parses `json`, unless it has more than `MAX_JSON_VALUES` keys and values.
    pub fn parse_bounded(json: &[u8]) -> Option<serde_json::Value> {
        Self::from_bytes(json).filter(|stats| stats.value_count <= MAX_JSON_VALUES)?;
        serde_json::from_slice(json).ok()
    }

    pub fn from_deserializer<'de, D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let mut stats = Self::default();
        let visitor = StatsVisitor {
            stats: &mut stats,
            depth: 0,
        };
        visitor.deserialize(source)?;
        Ok(stats)
    }
}

struct StatsVisitor<'a> {
    stats: &'a mut JsonStats,
    /// Greater than `MAX_LIST_DEPTH` wherever a list does not count as records.
    depth: u8,
}

/// The meaning of an object key. For anything but a key, the result is ignored.
#[derive(PartialEq)]
enum KeyKind {
    Data,
    /// A list under this key holds error details, not records.
    ErrorDetails,
    Envelope,
}

impl<'de> DeserializeSeed<'de> for StatsVisitor<'_> {
    type Value = KeyKind;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<KeyKind, D::Error> {
        self.stats.value_count += 1;
        source.deserialize_any(self)
    }
}

impl StatsVisitor<'_> {
    fn with_depth(&mut self, depth: u8) -> StatsVisitor<'_> {
        StatsVisitor {
            stats: self.stats,
            depth,
        }
    }
}

macro_rules! ignore_scalars {
    ($($method:ident($($type:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $type)?) -> Result<KeyKind, E> {
            Ok(KeyKind::Data)
        })*
    };
}

impl<'de> Visitor<'de> for StatsVisitor<'_> {
    type Value = KeyKind;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    ignore_scalars!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64)
    );

    fn visit_str<E>(self, text: &str) -> Result<KeyKind, E> {
        Ok(match text {
            "jsonrpc" | "errors" => KeyKind::Envelope,
            "error" | "detail" | "details" => KeyKind::ErrorDetails,
            _ => KeyKind::Data,
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<KeyKind, A::Error> {
        let mut length = 0;
        while items.next_element_seed(self.with_depth(u8::MAX))?.is_some() {
            length += 1;
        }
        if self.depth <= MAX_LIST_DEPTH {
            self.stats.record_count = self.stats.record_count.max(length);
        }
        Ok(KeyKind::Data)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<KeyKind, A::Error> {
        while let Some(key) = fields.next_key_seed(self.with_depth(u8::MAX))? {
            self.stats.may_be_error |= self.depth == 0 && key == KeyKind::Envelope;
            let depth = match key {
                KeyKind::Data => self.depth.saturating_add(1),
                KeyKind::ErrorDetails | KeyKind::Envelope => u8::MAX,
            };
            fields.next_value_seed(self.with_depth(depth))?;
        }
        Ok(KeyKind::Data)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_records_in_longest_shallow_non_error_list() {
        let count_records =
            |json: &str| JsonStats::from_bytes(json.as_bytes()).unwrap().record_count;
        assert_eq!(count_records("[1,2,3]"), 3);
        assert_eq!(
            count_records(r#"{"data":{"items":[{"vector":[1,2,3,4]},{}]},"tags":["a"]}"#),
            2
        );
        assert_eq!(
            count_records(r#"{"detail":[1,2],"errors":[1],"error":{"causes":[1]}}"#),
            0
        );
    }

    #[test]
    fn rejects_deep_truncated_and_trailing_json() {
        let deep = "[".repeat(10_000) + &"]".repeat(10_000);
        for text in [deep.as_str(), r#"{"a":[1"#, "{} {}"] {
            assert_eq!(JsonStats::from_bytes(text.as_bytes()), None);
        }
    }
}
