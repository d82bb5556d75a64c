//! Concatenates the strings of a stream's events into buffers, each a candidate for the full text.
//!
//! No vendor's format is assumed, so each string is appended to several buffers, keyed from coarse
//! to fine. A wrong grouping only yields text that contains no marker.

use std::collections::HashSet;

use base64::Engine;
use base64::alphabet::{STANDARD, URL_SAFE};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::json::parse_event_json;
use crate::canary::hash::hash_bytes;

/// The maximum total size of one stream's buffers, counting `BUFFER_OVERHEAD` for each.
const MAX_BYTES: usize = 32 << 20;
const BUFFER_OVERHEAD: usize = 96;
/// A repeated string of at least this length is an id or a model name rather than a delta.
const MIN_CONSTANT_LENGTH: usize = 16;
/// A string of at least this length is a file or an image. It goes to one buffer, to save memory.
const MIN_BLOB_LENGTH: usize = 16 << 10;
/// How many layers of JSON or base64 inside a string are decoded.
const MAX_DECODE_DEPTH: u8 = 3;

const ANY_PADDING: GeneralPurposeConfig =
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
static BASE64: [GeneralPurpose; 2] = [
    GeneralPurpose::new(&STANDARD, ANY_PADDING),
    GeneralPurpose::new(&URL_SAFE, ANY_PADDING),
];

/// A string's location in an event, as one hash for each way of grouping strings.
#[derive(Clone, Copy, Default)]
struct JsonLocation {
    /// Its own key. Groups text that starts in one event type and continues in another.
    key: u64,
    /// The keys from the root to the string.
    path: u64,
    /// Array indexes and event types. Separates tuple fields, and text interleaved with reasoning.
    position: u64,
    /// The enclosing `index` fields. Separates interleaved choices and content blocks.
    index: u64,
    /// The enclosing ids. Separates interleaved messages and artifacts.
    id: u64,
    /// The enclosing names. Separates interleaved agents, even if each event has an id of its own.
    author: u64,
    decode_depth: u8,
}

impl JsonLocation {
    fn from_event_name(event_name: &[u8]) -> Self {
        Self {
            position: hash_bytes(0, event_name),
            ..Self::default()
        }
    }

    fn with_key(self, key: &str) -> Self {
        let key = hash_bytes(0, key.as_bytes());
        Self {
            key,
            path: combine_hash(self.path, key),
            ..self
        }
    }

    fn with_sibling_labels(mut self, fields: &Map<String, Value>) -> Self {
        for (key, value) in fields {
            let label = match key.as_str() {
                "type" | "kind" | "event" | "role" => &mut self.position,
                key if key.ends_with("index") || key.ends_with("Index") => &mut self.index,
                "author" | "agent" | "name" | "node" | "sender" | "source" | "speaker" => {
                    &mut self.author
                }
                key if key.ends_with("_name") || key.ends_with("Name") => &mut self.author,
                "id" => &mut self.id,
                key if key.ends_with("_id") || key.ends_with("Id") => &mut self.id,
                _ => continue,
            };
            match value {
                Value::String(text) => *label = hash_bytes(*label, text.as_bytes()),
                Value::Number(number) => {
                    *label = combine_hash(*label, number.as_u64().unwrap_or(0))
                }
                _ => {}
            }
        }
        self
    }

    fn with_decoding(self, format_name: &str) -> Self {
        Self {
            key: hash_bytes(self.key, format_name.as_bytes()),
            decode_depth: self.decode_depth + 1,
            ..self.with_key(format_name)
        }
    }

    fn iter_buffer_keys(self) -> impl Iterator<Item = (u64, u64)> {
        let finer_labels = [self.position, self.index, self.id, self.author]
            .into_iter()
            .filter(|&label| label != 0);
        [(self.path, 0), (self.key, 1)]
            .into_iter()
            .chain(finer_labels.map(move |label| (self.path, label)))
    }
}

fn combine_hash(seed: u64, value: u64) -> u64 {
    hash_bytes(seed, &value.to_le_bytes())
}

pub(super) struct TextBuffers {
    texts: IndexMap<(u64, u64), Vec<u8>>,
    used_bytes: usize,
    max_bytes: usize,
}

impl TextBuffers {
    pub fn with_limit() -> Self {
        Self {
            texts: IndexMap::new(),
            used_bytes: 0,
            max_bytes: MAX_BYTES,
        }
    }

    /// For events that are already in memory.
    pub fn without_limit() -> Self {
        Self {
            max_bytes: usize::MAX,
            ..Self::with_limit()
        }
    }

    pub fn is_over_limit(&self) -> bool {
        self.used_bytes > self.max_bytes
    }

    pub fn add_json(&mut self, event_name: &[u8], event: &Value) {
        self.add_value(JsonLocation::from_event_name(event_name), event);
    }

    pub fn add_text(&mut self, event_name: &[u8], text: &[u8]) {
        self.add_fragment(JsonLocation::from_event_name(event_name), text);
    }

    /// Returns the texts without duplicates.
    pub fn into_texts(self) -> Vec<Vec<u8>> {
        let mut seen = HashSet::new();
        let is_new: Vec<bool> = self.texts.values().map(|text| seen.insert(text)).collect();
        let texts = self.texts.into_values().zip(is_new);
        texts
            .filter_map(|(text, is_new)| is_new.then_some(text))
            .collect()
    }

    fn add_value(&mut self, location: JsonLocation, value: &Value) {
        match value {
            Value::String(text) => self.add_fragment(location, text.as_bytes()),
            Value::Array(items) => {
                let bytes = items.iter().map(|item| u8::try_from(item.as_u64()?).ok());
                if let Some(bytes) = bytes.collect::<Option<Vec<u8>>>() {
                    return self.add_fragment(location, &bytes);
                }
                for (index, item) in (0..).zip(items) {
                    self.add_value(
                        JsonLocation {
                            position: combine_hash(location.position, index),
                            ..location
                        },
                        item,
                    );
                }
            }
            Value::Object(fields) => {
                let location = location.with_sibling_labels(fields);
                for (key, value) in fields {
                    self.add_value(location.with_key(key), value);
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    fn add_fragment(&mut self, location: JsonLocation, fragment: &[u8]) {
        if fragment.is_empty() || self.is_over_limit() {
            return;
        }
        let buffer_count = if fragment.len() < MIN_BLOB_LENGTH {
            usize::MAX
        } else {
            1
        };
        for buffer_key in location.iter_buffer_keys().take(buffer_count) {
            let text = self.texts.entry(buffer_key).or_default();
            if fragment.len() < MIN_CONSTANT_LENGTH || text != fragment {
                self.used_bytes +=
                    fragment.len() + if text.is_empty() { BUFFER_OVERHEAD } else { 0 };
                text.extend_from_slice(fragment);
            }
        }
        if location.decode_depth == MAX_DECODE_DEPTH {
            return;
        }
        if let Some(inner) = parse_event_json(fragment) {
            self.add_value(location.with_decoding("json"), &inner);
        } else if let Some(inner) = BASE64
            .iter()
            .find_map(|engine| engine.decode(fragment).ok())
        {
            self.add_fragment(location.with_decoding("base64"), &inner);
        }
    }
}
