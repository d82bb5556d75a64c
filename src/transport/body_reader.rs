//! Scans a response body for markers, and parses it as JSON or as a stream.

use aws_smithy_eventstream::frame::read_message_from;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::body_error;
use super::capture_watch::CaptureWatch;
use super::classify::{self, Classification};
use super::context::TransportContext;
use super::json_stats::{JsonStats, MAX_JSON_VALUES};
use super::lenient_body::{decode_charset, is_bare_text, repair_json, repair_json_lines};
use super::response::AttemptResponse;
use super::stream_end::{StreamEnd, StreamMonitor};
use crate::canary::reassembly::{Reassembler, StreamFraming, reassemble_texts, split_frames};
use crate::canary::{EncodingSet, ScanResult, StreamingScan};
use crate::history::{ResponseClass, ResponsePart, TransportError};

/// The limit on the decoded bytes that are read from one response.
const MAX_READ_BYTES: u64 = 64 << 20;
/// The limit on the bytes that are buffered for parsing.
pub(super) const MAX_BUFFERED_BYTES: usize = 8 << 20;
/// A response longer than this waits for one of the run's memory permits.
const LARGE_RESPONSE_BYTES: usize = 256 << 10;
/// JSON with at most this many keys and values is always parsed, because it may be an error envelope.
const MAX_ENVELOPE_VALUES: usize = 200;

/// How a body is parsed, beyond the scan for markers.
#[derive(Clone, Copy, Default)]
pub(super) struct ParseOptions {
    pub needs_document: bool,
    /// Reassemble text from all of the JSON, where a model's output may be split into chunks.
    pub reassembles_text: bool,
    /// A model produces the response, so an error field in it is not part of a stored record.
    pub is_generated: bool,
}

pub(super) struct BodyReader<'w> {
    pub capture_watch: Option<&'w CaptureWatch>,
    shared: &'w TransportContext,
    search: StreamingScan<'w>,
    buffer: Vec<u8>,
    bytes: u64,
    first_byte_time: Option<Instant>,
    memory_permit: Option<OwnedSemaphorePermit>,
    fault: Option<TransportError>,
}

impl<'w> BodyReader<'w> {
    pub fn new(shared: &'w TransportContext) -> Self {
        Self {
            shared,
            search: shared.scanner.start_scan(),
            buffer: Vec::new(),
            bytes: 0,
            first_byte_time: None,
            capture_watch: None,
            memory_permit: None,
            fault: None,
        }
    }

    /// Fails once the response exceeds `MAX_READ_BYTES`.
    pub async fn feed_bytes(&mut self, bytes: &[u8]) -> Result<(), TransportError> {
        self.first_byte_time.get_or_insert_with(Instant::now);
        self.search.feed(bytes);
        self.bytes += bytes.len() as u64;
        if self.bytes > LARGE_RESPONSE_BYTES as u64 {
            if self.memory_permit.is_none() {
                self.memory_permit = self
                    .shared
                    .large_response_permits
                    .clone()
                    .acquire_owned()
                    .await
                    .ok();
            }
            // A decompression bomb is always ready with more data, and must not starve the timeout.
            tokio::task::yield_now().await;
        }
        let free_bytes = MAX_BUFFERED_BYTES - self.buffer.len();
        self.buffer
            .extend_from_slice(&bytes[..bytes.len().min(free_bytes)]);
        if let Some(watch) = self.capture_watch {
            watch.observe_body(&self.buffer);
        }
        if self.bytes > MAX_READ_BYTES {
            self.record_failure(TransportError::TooLarge);
            return Err(TransportError::TooLarge);
        }
        Ok(())
    }

    /// Reads `source` until it ends or `is_complete` accepts the buffer. Returns true in the second
    /// case.
    pub async fn read_from(
        &mut self,
        mut source: impl AsyncBufRead + Unpin,
        is_complete: impl Fn(&[u8]) -> bool,
    ) -> Result<bool, TransportError> {
        loop {
            let bytes = source
                .fill_buf()
                .await
                .map_err(|error| match error.kind() {
                    std::io::ErrorKind::InvalidData | std::io::ErrorKind::InvalidInput => {
                        TransportError::Unreadable
                    }
                    _ => TransportError::Truncated,
                })?;
            let length = bytes.len();
            if length == 0 {
                return Ok(false);
            }
            self.feed_bytes(bytes).await?;
            source.consume(length);
            if is_complete(&self.buffer) {
                return Ok(true);
            }
        }
    }

    /// Records why the response is incomplete. The bytes already read are still scanned.
    pub fn record_failure(&mut self, fault: TransportError) {
        self.fault.get_or_insert(fault);
    }

    /// Parses the buffer. `outcome` is the result if the body has no error.
    pub fn finish(
        self,
        outcome: ResponseClass,
        content_type: &str,
        options: ParseOptions,
    ) -> AttemptResponse {
        let mut response = AttemptResponse {
            outcome,
            byte_count: self.bytes,
            first_byte_time: self.first_byte_time,
            memory_permit: self.memory_permit,
            ..AttemptResponse::default()
        };
        if let Some(fault) = self.fault {
            response.record_failure(fault);
        }
        let mut scan_result = self.search.finish();
        let split_matches = (scan_result.matches).extract_if(.., |scan_match| {
            scan_match.encodings.contains(EncodingSet::SPLIT)
        });
        let split_result = ScanResult {
            matches: split_matches.collect(),
            is_incomplete: false,
        };
        response.add_scan_result(scan_result, ResponsePart::Body);
        let content_type = content_type.to_ascii_lowercase();
        let decoded = decode_charset(&self.buffer, &content_type);
        if let Some(text) = &decoded {
            response.add_scan_result(self.shared.scanner.scan_bytes(text), ResponsePart::Body);
        }
        let buffer = decoded.unwrap_or(self.buffer);
        let mut body = BodyParser {
            shared: self.shared,
            response: &mut response,
            options,
        };
        body.parse_body(&buffer, &content_type);
        response.add_scan_result(split_result, ResponsePart::Stream);
        if response.body.is_empty() {
            response.body = buffer;
        }
        response
    }
}

/// Parses the buffered bytes of a response.
struct BodyParser<'a> {
    shared: &'a TransportContext,
    response: &'a mut AttemptResponse,
    options: ParseOptions,
}

impl BodyParser<'_> {
    /// The content takes precedence over `content_type`, which is often wrong.
    fn parse_body(&mut self, bytes: &[u8], content_type: &str) {
        let text = bytes
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(bytes)
            .trim_ascii_start();
        if text.is_empty() {
            if self.options.is_generated && content_type.contains("event-stream") {
                self.response.stream_end = StreamEnd::Unterminated;
            }
            return;
        }
        let starts_like_json = matches!(text[0], b'{' | b'[' | b'"');
        let is_json_type = content_type.contains("json");
        let is_json_lines_type = ["ndjson", "jsonl", "json-seq"]
            .iter()
            .any(|name| content_type.contains(name));
        let stats = (starts_like_json || is_json_type)
            .then(|| JsonStats::from_bytes(text))
            .flatten();
        if content_type.contains("vnd.amazon.eventstream") {
            self.parse_aws_frames(bytes);
        } else if let Some(frames) = split_frames(bytes, content_type) {
            self.parse_events(StreamFraming::Ndjson, |reassembler| {
                (frames.payloads.iter()).for_each(|payload| reassembler.feed_event(payload));
            });
            if frames.is_incomplete {
                self.response.record_failure(TransportError::Truncated);
            }
        } else if let Some(stats) = stats {
            self.parse_json(text, stats);
        } else if let Some(json) = repair_json(text) {
            self.parse_body(&json, content_type);
            self.response.body = json;
        } else if is_json_type && !is_json_lines_type && !looks_like_sse(text) && is_bare_text(text)
        {
            let text = String::from_utf8_lossy(text.trim_ascii());
            self.response.documents.push(text.into());
        } else if !starts_like_json
            && (content_type.contains("event-stream") || looks_like_sse(text))
        {
            self.parse_stream(text, StreamFraming::Sse);
        } else if is_json_lines_type
            || content_type.contains("event-stream")
            || looks_like_json_lines(text)
        {
            self.parse_stream(text, StreamFraming::Ndjson);
        } else if is_json_type
            || (starts_like_json
                && (bytes.len() == MAX_BUFFERED_BYTES || is_json_of_any_depth(text)))
        {
            self.parse_concatenated_json(text);
        } else {
            let prefix = text[..text.len().min(14)].to_ascii_lowercase();
            self.response.is_html = content_type.contains("html")
                || prefix.starts_with(b"<!doctype html")
                || prefix.starts_with(b"<html");
        }
    }

    fn parse_json(&mut self, text: &[u8], stats: JsonStats) {
        self.response.record_count = stats.record_count;
        let may_be_chunks =
            self.options.reassembles_text || (text[0] == b'[' && stats.record_count > 1);
        let may_be_error = stats.may_be_error || stats.value_count <= MAX_ENVELOPE_VALUES;
        if !(self.options.needs_document || may_be_error || may_be_chunks) {
            return;
        }
        if stats.value_count > MAX_JSON_VALUES {
            return self.response.record_failure(TransportError::TooLarge);
        }
        let Ok(document) = serde_json::from_slice::<Value>(text) else {
            return self.response.record_failure(TransportError::Unreadable);
        };
        if may_be_chunks {
            let chunks = document
                .as_array()
                .map_or(std::slice::from_ref(&document), Vec::as_slice);
            self.scan_texts(reassemble_texts(chunks));
        }
        self.apply_error(classify::classify_document(&document));
        if self.response.outcome == ResponseClass::Success {
            self.apply_error(body_error::classify_body(
                &document,
                self.options.is_generated,
            ));
        }
        self.response.documents.push(document);
    }

    /// Accepts JSON values that are concatenated with no separator. Anything else is malformed.
    fn parse_concatenated_json(&mut self, text: &[u8]) {
        let values = serde_json::Deserializer::from_slice(text).into_iter::<Value>();
        let chunks =
            (text.len() <= LARGE_RESPONSE_BYTES).then(|| values.collect::<Result<Vec<_>, _>>());
        match chunks {
            Some(Ok(events)) => {
                let mut monitor = StreamMonitor::new(self.options.is_generated);
                for event in &events {
                    monitor.observe_event("", event);
                }
                self.scan_texts(reassemble_texts(&events));
                self.store_events(events, monitor);
            }
            _ if self.response.byte_count > MAX_BUFFERED_BYTES as u64 => {
                self.response.record_failure(TransportError::TooLarge)
            }
            // An error body has been scanned, and need not be valid JSON.
            _ if self.response.outcome != ResponseClass::Success => {}
            _ => self.response.record_failure(TransportError::Unreadable),
        }
    }

    fn parse_stream(&mut self, text: &[u8], framing: StreamFraming) {
        let repaired = repair_json_lines(text);
        let text = repaired.as_deref().unwrap_or(text);
        self.parse_events(framing, |reassembler| reassembler.feed(text));
    }

    fn parse_events(&mut self, framing: StreamFraming, feed: impl FnOnce(&mut Reassembler)) {
        let mut monitor = StreamMonitor::new(self.options.is_generated);
        let mut joiner = Reassembler::with_observer(framing, |name, event| {
            monitor.observe_event(&String::from_utf8_lossy(name), event);
        });
        feed(&mut joiner);
        let joined = joiner.finish();
        self.scan_texts(joined.texts);
        self.store_events(joined.events, monitor);
        if joined.is_incomplete {
            self.response.record_failure(TransportError::Truncated);
        }
        self.response.event_id = joined.first_event_id;
    }

    /// Parses AWS's binary event stream.
    fn parse_aws_frames(&mut self, mut bytes: &[u8]) {
        let mut events = Vec::new();
        let mut monitor = StreamMonitor::new(self.options.is_generated);
        while !bytes.is_empty() && events.len() < MAX_JSON_VALUES / 8 {
            let Ok(message) = read_message_from(&mut bytes) else {
                self.response.record_failure(TransportError::Truncated);
                break;
            };
            let mut event_type = "";
            for header in message.headers() {
                match (header.name().as_str(), header.value().as_string()) {
                    (":exception-type" | ":error-code", Ok(name)) => {
                        let outcome =
                            body_error::to_incomplete(classify::classify_message(name.as_str()));
                        self.apply_error(Some((outcome, Some("StreamError"))));
                    }
                    (":event-type", Ok(name)) => event_type = name.as_str(),
                    _ => {}
                }
            }
            let payload = message.payload();
            let event = JsonStats::parse_bounded(payload)
                .unwrap_or_else(|| Value::from(String::from_utf8_lossy(payload)));
            // InvokeModelWithResponseStream wraps the model's own event in base64.
            let inner = (event["bytes"].as_str()).and_then(|encoded| {
                JsonStats::parse_bounded(&BASE64_STANDARD.decode(encoded).ok()?)
            });
            monitor.observe_event(event_type, inner.as_ref().unwrap_or(&event));
            events.push(event);
        }
        if !bytes.is_empty() {
            self.response.record_failure(TransportError::TooLarge);
        }
        self.scan_texts(reassemble_texts(&events));
        self.store_events(events, monitor);
    }

    fn store_events(&mut self, events: Vec<Value>, monitor: StreamMonitor) {
        if self.response.byte_count > MAX_BUFFERED_BYTES as u64 {
            self.response.record_failure(TransportError::TooLarge);
        }
        let (error, end) = monitor.finish();
        // The status or an exception frame may already have said why the stream ended early.
        let is_explained = self.response.outcome != ResponseClass::Success
            && matches!(
                error,
                Some((ResponseClass::Failed(TransportError::Truncated), _))
            );
        self.apply_error(error.filter(|_| !is_explained));
        self.response.stream_end = end;
        self.response.documents.push(Value::Array(events));
        self.response.is_stream = true;
    }

    fn scan_texts(&mut self, texts: Vec<Vec<u8>>) {
        for text in texts {
            self.response
                .add_scan_result(self.shared.scanner.scan_bytes(&text), ResponsePart::Stream);
        }
    }

    /// Applies an error from the body if the status reported none, or if it is a failure.
    fn apply_error(&mut self, error: Option<Classification>) {
        if let Some(error) = error
            && (self.response.outcome == ResponseClass::Success
                || matches!(error.0, ResponseClass::Failed(_)))
        {
            self.response.set_outcome(error);
        }
    }
}

fn looks_like_sse(text: &[u8]) -> bool {
    let starts_with_field = |field: &&str| text.starts_with(field.as_bytes());
    text.starts_with(b"data:")
        || (["event:", "id:", "retry:", ":"]
            .iter()
            .any(starts_with_field)
            && memchr::memmem::find(text, b"\ndata:").is_some())
}

/// Whether the first line is complete JSON, optionally after a short type code, and ends in a
/// newline.
fn looks_like_json_lines(text: &[u8]) -> bool {
    let Some(end) = memchr::memchr(b'\n', text) else {
        return false;
    };
    let line = &text[..end];
    let json = match line {
        [b'0'..=b'9' | b'a'..=b'z', b':', rest @ ..] | [0x1e, rest @ ..] => rest,
        _ => line,
    };
    matches!(json.first(), Some(b'{' | b'[' | b'"')) && JsonStats::from_bytes(json).is_some()
}

/// Whether `text` is one or more JSON values, with no limit on depth.
fn is_json_of_any_depth(text: &[u8]) -> bool {
    let mut values =
        serde_json::Deserializer::from_slice(text).into_iter::<serde::de::IgnoredAny>();
    text[0] != b'"' && values.all(|value| value.is_ok())
}
