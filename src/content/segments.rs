//! Parses JSON, event streams, tables, markup and plain text into one form: text segments, each in
//! a field of a record.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::digest::{Digest, DigestKey};
use super::terms::MAX_STATUS_MESSAGE_LENGTH;

/// Limits the time and memory for one response. If it has foreign records, some are within this
/// limit.
const MAX_SEGMENTS: usize = 200_000;
/// The maximum nesting of JSON or base64 inside strings that is decoded.
const MAX_ENCODING_DEPTH: u8 = 3;
const MIN_BASE64_LENGTH: usize = 24;
const DIAGNOSTIC_KEYS: [&str; 14] = [
    "error",
    "errors",
    "warning",
    "warnings",
    "detail",
    "details",
    "hint",
    "notice",
    "reason",
    "status",
    "error_description",
    "errormessage",
    "error_message",
    "deprecation",
];
/// These keys are diagnostic outside a list. In a list they hold a record's text.
const MESSAGE_KEYS: [&str; 4] = ["message", "msg", "info", "note"];
/// Prefixes of the keys under which a model's response lists the retrieved documents.
const RETRIEVAL_KEYS: [&str; 10] = [
    "source",
    "citation",
    "document",
    "docs",
    "context",
    "reference",
    "memories",
    "retriev",
    "hits",
    "matches",
];

#[derive(Clone, Copy, PartialEq)]
pub enum ContentRecordKind {
    /// A whole body, or a document inside a string.
    Root,
    /// One JSON event of a stream.
    Event,
    /// An element of a JSON array, or an entry of an object that is keyed by ids.
    Element,
    Line,
}

#[derive(Clone, Copy)]
pub struct ContentRecord {
    pub parent: Option<usize>,
    pub kind: ContentRecordKind,
}

/// One scalar, or one line of a text.
pub struct Segment {
    text: Range<usize>,
    pub digest: Digest,
    pub location: SegmentLocation,
}

#[derive(Clone, Default)]
pub struct SegmentLocation {
    key: Range<usize>,
    /// The digest of the path of keys, without array indexes.
    pub field: Digest,
    /// An index into [`Content::records`].
    pub record: usize,
    /// The innermost JSON array, by the index of the first record in it.
    pub array: Option<usize>,
    pub is_diagnostic: bool,
    pub is_retrieval: bool,
    encoding_depth: u8,
}

/// The bodies of one operation.
#[derive(Default)]
pub struct Content {
    buffer: String,
    pub segments: Vec<Segment>,
    pub records: Vec<ContentRecord>,
}

impl Content {
    /// `root_field` distinguishes the fields of one path from those of another.
    pub fn parse(bodies: &[Vec<u8>], root_field: Digest, key: &DigestKey) -> Self {
        let mut parser = ContentParser {
            content: Self::default(),
            key,
        };
        for body in bodies {
            let root = SegmentLocation {
                field: root_field,
                record: parser.add_record(None, ContentRecordKind::Root),
                ..SegmentLocation::default()
            };
            parser.add_text(&String::from_utf8_lossy(body), &root);
        }
        parser.content
    }

    pub fn get_text(&self, segment: &Segment) -> &str {
        &self.buffer[segment.text.clone()]
    }

    /// The JSON key that holds the segment, or an empty string.
    pub fn get_key(&self, segment: &Segment) -> &str {
        &self.buffer[segment.location.key.clone()]
    }

    /// The indexes of the records that contain this one, innermost first.
    pub fn iter_ancestors(&self, record: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.records[record].parent, |&index| {
            self.records[index].parent
        })
    }

    /// True if no segment is longer than a status message can be.
    pub fn is_brief(&self) -> bool {
        (self.segments.iter()).all(|segment| segment.text.len() <= MAX_STATUS_MESSAGE_LENGTH)
    }

    pub fn count_bytes(&self) -> usize {
        self.buffer.len() + self.segments.len() * size_of::<Segment>()
    }
}

struct ContentParser<'a> {
    content: Content,
    key: &'a DigestKey,
}

impl ContentParser<'_> {
    fn add_record(&mut self, parent: Option<usize>, kind: ContentRecordKind) -> usize {
        self.content.records.push(ContentRecord { parent, kind });
        self.content.records.len() - 1
    }

    fn enter_record(
        &mut self,
        location: &SegmentLocation,
        kind: ContentRecordKind,
    ) -> SegmentLocation {
        SegmentLocation {
            record: self.add_record(Some(location.record), kind),
            ..location.clone()
        }
    }

    fn store_text(&mut self, text: &str) -> Range<usize> {
        let start = self.content.buffer.len();
        self.content.buffer.push_str(text);
        start..self.content.buffer.len()
    }

    fn add_segment(&mut self, text: &str, location: &SegmentLocation) {
        if !text.is_empty() && self.content.segments.len() < MAX_SEGMENTS {
            let segment = Segment {
                text: self.store_text(text),
                digest: self.key.digest(text),
                location: location.clone(),
            };
            self.content.segments.push(segment);
        }
    }

    fn add_text(&mut self, text: &str, location: &SegmentLocation) {
        let text = text.trim_start_matches('\u{feff}').trim();
        if self.add_encoded(text, location, ContentRecordKind::Root) {
            return;
        }
        if !text.contains('\n') && !text.contains("><") && !text.starts_with("data:") {
            return self.add_segment(text, location);
        }
        let lines = text.lines().flat_map(|line| line.split("><"));
        for line in lines.take(MAX_SEGMENTS).filter_map(strip_stream_framing) {
            if !self.add_encoded(line, location, ContentRecordKind::Event) {
                let line_location = self.enter_record(location, ContentRecordKind::Line);
                self.add_segment(line, &line_location);
            }
        }
    }

    /// Adds `text` as a record of its own if it is JSON or base64. Returns whether it was.
    fn add_encoded(
        &mut self,
        text: &str,
        location: &SegmentLocation,
        kind: ContentRecordKind,
    ) -> bool {
        if location.encoding_depth >= MAX_ENCODING_DEPTH {
            return false;
        }
        let inner = SegmentLocation {
            encoding_depth: location.encoding_depth + 1,
            ..location.clone()
        };
        if text.starts_with(['{', '[', '"'])
            && let Ok(value) = serde_json::from_str::<Value>(text)
        {
            let inner = self.enter_record(&inner, kind);
            self.add_json(&value, &inner);
        } else if text.len() >= MIN_BASE64_LENGTH
            && let Ok(Ok(decoded)) = BASE64_STANDARD.decode(text).map(String::from_utf8)
        {
            self.add_text(&decoded, &inner);
        } else {
            return false;
        }
        true
    }

    fn add_json(&mut self, value: &Value, location: &SegmentLocation) {
        if self.content.records.len() >= MAX_SEGMENTS {
            return;
        }
        match value {
            Value::String(text) => self.add_text(text, location),
            Value::Number(number) if !number.is_f64() => {
                self.add_segment(&number.to_string(), location);
            }
            // An embedding has thousands of floats, none of which is a term.
            Value::Array(items) if items.first().is_some_and(Value::is_f64) => {}
            Value::Array(items) => {
                let array = SegmentLocation {
                    field: self.key.digest(location.field),
                    array: Some(self.content.records.len()),
                    ..location.clone()
                };
                for item in items {
                    let element = self.enter_record(&array, ContentRecordKind::Element);
                    self.add_json(item, &element);
                }
            }
            Value::Object(fields) => {
                let first_entry = self.content.records.len();
                for (name, field) in fields {
                    let inner = match is_id_key(name) {
                        true => self.enter_entry(name, first_entry, location),
                        false => self.enter_field(name, location),
                    };
                    self.add_json(field, &inner);
                }
            }
            _ => {}
        }
    }

    fn enter_entry(
        &mut self,
        id: &str,
        first_entry: usize,
        location: &SegmentLocation,
    ) -> SegmentLocation {
        let mut entry = self.enter_record(location, ContentRecordKind::Element);
        (entry.field, entry.array) = (self.key.digest(location.field), Some(first_entry));
        let id_location = self.enter_field("id", &entry);
        self.add_segment(id, &id_location);
        entry
    }

    fn enter_field(&mut self, name: &str, location: &SegmentLocation) -> SegmentLocation {
        let key = self.store_text(name);
        self.content.buffer[key.clone()].make_ascii_lowercase();
        let name = &self.content.buffer[key.clone()];
        let is_in_list = self.content.records[location.record].kind == ContentRecordKind::Element;
        SegmentLocation {
            field: self.key.digest((location.field, name)),
            is_diagnostic: location.is_diagnostic
                || !is_in_list && (DIAGNOSTIC_KEYS.contains(&name) || MESSAGE_KEYS.contains(&name)),
            is_retrieval: location.is_retrieval
                || RETRIEVAL_KEYS.iter().any(|prefix| name.starts_with(prefix)),
            key,
            ..location.clone()
        }
    }
}

/// True for a key such as `17` or a UUID, and false for a name such as `line1` or `sha256`.
fn is_id_key(name: &str) -> bool {
    let digit_count = name.bytes().filter(u8::is_ascii_digit).count();
    digit_count > 0 && (digit_count == name.len() || digit_count > 3 || name.contains('-'))
}

/// Returns the payload of a line of SSE or of a typed data stream, or `None` if it has none.
fn strip_stream_framing(line: &str) -> Option<&str> {
    let line = line.trim().trim_start_matches('\u{1e}');
    match line.split_once(':') {
        Some(("data", payload)) => Some(payload.trim_start()).filter(|data| *data != "[DONE]"),
        Some(("event" | "id" | "retry" | "", value)) if !value.trim().contains(' ') => None,
        Some((code, payload)) if code.len() == 1 && payload.starts_with(['{', '[', '"']) => {
            Some(payload)
        }
        _ => Some(line).filter(|line| !line.is_empty()),
    }
}
