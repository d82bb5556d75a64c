//! Splits a stream into events, and collects their texts.

use serde_json::Value;

use super::buffers::TextBuffers;
use super::json::{
    estimate_parsed_size, exceeds_parser_limits, parse_event_json, split_tag, starts_like_json,
};

/// The maximum length in bytes of an event that is reassembled.
const MAX_EVENT_LENGTH: usize = 8 << 20;
/// The maximum total of `estimate_parsed_size` over the retained events.
const MAX_RETAINED_SIZE: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamFraming {
    /// Server-sent events.
    Sse,
    /// One event per line.
    Ndjson,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReassembledStream {
    /// The deltas, concatenated in each plausible grouping. The caller scans them all.
    pub texts: Vec<Vec<u8>>,
    /// Each event's JSON, or its text as a string. Of a long stream, only the first events and the
    /// last are retained.
    pub events: Vec<Value>,
    pub first_event_id: Option<String>,
    pub last_event_id: Option<String>,
    /// True if the stream ended inside an event or exceeded a limit.
    pub is_incomplete: bool,
}

/// Concatenates the deltas in a list of chunks or SDK events.
pub fn reassemble_texts(events: &[Value]) -> Vec<Vec<u8>> {
    let mut buffers = TextBuffers::without_limit();
    for event in events {
        buffers.add_json(b"", event);
    }
    buffers.into_texts()
}

/// Receives each event's name or type code, and its data.
type EventObserver<'a> = Box<dyn FnMut(&[u8], &Value) + 'a>;

/// Parses a stream that arrives in chunks of any size.
pub struct Reassembler<'a> {
    observer: EventObserver<'a>,
    framing: StreamFraming,
    line: Vec<u8>,
    after_carriage_return: bool,
    /// The current event's name, and its data lines, each with a trailing line feed.
    event_name: Vec<u8>,
    event_data: Vec<u8>,
    buffers: TextBuffers,
    retained_size: usize,
    /// The latest event beyond `MAX_RETAINED_SIZE`, because a stream's result usually comes last.
    last_event: Option<Value>,
    output: ReassembledStream,
}

impl<'a> Reassembler<'a> {
    #[cfg(any(fuzzing, test))]
    pub fn new(framing: StreamFraming) -> Self {
        Self::with_observer(framing, |_, _| {})
    }

    /// `observer` receives every event, including those that [`ReassembledStream::events`] omits.
    pub fn with_observer(framing: StreamFraming, observer: impl FnMut(&[u8], &Value) + 'a) -> Self {
        Self {
            observer: Box::new(observer),
            framing,
            line: Vec::new(),
            after_carriage_return: false,
            event_name: Vec::new(),
            event_data: Vec::new(),
            buffers: TextBuffers::with_limit(),
            retained_size: 0,
            last_event: None,
            output: ReassembledStream::default(),
        }
    }

    pub fn feed(&mut self, mut bytes: &[u8]) {
        while let Some(&first) = bytes.first() {
            if std::mem::take(&mut self.after_carriage_return) && first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            self.output.is_incomplete |=
                !append_bounded(&mut self.line, &bytes[..end.unwrap_or(bytes.len())]);
            let Some(end) = end else { return };
            self.after_carriage_return = bytes[end] == b'\r';
            self.end_line();
            bytes = &bytes[end + 1..];
        }
    }

    /// Adds an event that another framing has delimited.
    pub fn feed_event(&mut self, data: &[u8]) {
        self.handle_event(data);
    }

    pub fn finish(mut self) -> ReassembledStream {
        // Many servers omit the final line break, so its absence alone does not count as
        // truncation.
        let is_truncated = match self.framing {
            StreamFraming::Sse => {
                let has_partial_line = !self.line.is_empty();
                let has_partial_field_name =
                    has_partial_line && !self.line.contains(&b':') && !starts_like_json(&self.line);
                if has_partial_line {
                    self.end_line();
                }
                let data = self.event_data.trim_ascii();
                let last_line = &data[memchr::memrchr(b'\n', data).map_or(0, |index| index + 1)..];
                let is_complete = last_line == b"[DONE]"
                    || parse_event_json(last_line)
                        .or_else(|| parse_event_json(data))
                        .is_some();
                has_partial_field_name
                    || (!is_complete
                        && (!self.event_data.is_empty() || !self.event_name.is_empty()))
            }
            StreamFraming::Ndjson => {
                starts_like_json(split_tag(&self.line).1) && parse_event_json(&self.line).is_none()
            }
        };
        self.end_line();
        self.output.is_incomplete |= is_truncated || self.buffers.is_over_limit();
        self.output.events.extend(self.last_event);
        self.output.texts = self.buffers.into_texts();
        self.output
    }

    fn end_line(&mut self) {
        let mut buffer = std::mem::take(&mut self.line);
        let line = buffer
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&buffer);
        match self.framing {
            StreamFraming::Sse if line.is_empty() => self.end_event(),
            StreamFraming::Sse => self.handle_field(line),
            StreamFraming::Ndjson => self.handle_event(line),
        }
        buffer.clear();
        self.line = buffer;
    }

    fn handle_field(&mut self, line: &[u8]) {
        let colon = memchr::memchr(b':', line).unwrap_or(line.len());
        let value = line.get(colon + 1..).unwrap_or_default();
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match &line[..colon] {
            b"data" => {
                self.output.is_incomplete |= !(append_bounded(&mut self.event_data, value)
                    && append_bounded(&mut self.event_data, b"\n"))
            }
            b"event" => value.clone_into(&mut self.event_name),
            b"id" if !value.is_empty() => {
                let id = String::from_utf8_lossy(value).into_owned();
                self.output.first_event_id.get_or_insert_with(|| id.clone());
                self.output.last_event_id = Some(id);
            }
            b"" | b"id" | b"retry" => {}
            // A browser would ignore this line, but the caller still received it.
            _ => self.handle_event(line),
        }
    }

    fn end_event(&mut self) {
        let buffer = std::mem::take(&mut self.event_data);
        let data = buffer.strip_suffix(b"\n").unwrap_or(&buffer);
        if data.contains(&b'\n') && parse_event_json(data).is_none() {
            // Some servers send no blank line between events.
            let lines = || data.split(|&byte| byte == b'\n');
            if lines().any(|line| parse_event_json(line).is_some()) {
                lines().for_each(|line| self.handle_event(line));
            } else {
                self.handle_event(data);
            }
        } else {
            self.handle_event(data);
        }
        self.event_name.clear();
    }

    fn handle_event(&mut self, data: &[u8]) {
        if data.is_empty() {
            if !self.event_name.is_empty() {
                (self.observer)(&self.event_name, &Value::Null);
            }
            return;
        }
        let tag = split_tag(data).0;
        let name = if tag.is_empty() {
            &self.event_name[..]
        } else {
            tag
        };
        let event = if let Some(json) = parse_event_json(data) {
            self.buffers.add_json(name, &json);
            json
        } else {
            self.output.is_incomplete |= exceeds_parser_limits(data);
            self.buffers.add_text(&self.event_name, data);
            Value::from(String::from_utf8_lossy(data))
        };
        (self.observer)(name, &event);
        self.retained_size = self
            .retained_size
            .saturating_add(estimate_parsed_size(data));
        if self.retained_size <= MAX_RETAINED_SIZE {
            self.output.events.push(event);
        } else {
            self.last_event = Some(event);
        }
    }
}

/// Appends `bytes` up to `MAX_EVENT_LENGTH`. Returns false if any were dropped.
fn append_bounded(buffer: &mut Vec<u8>, bytes: &[u8]) -> bool {
    let remaining = MAX_EVENT_LENGTH - buffer.len();
    buffer.extend_from_slice(&bytes[..bytes.len().min(remaining)]);
    bytes.len() <= remaining
}
