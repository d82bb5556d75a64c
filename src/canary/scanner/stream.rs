//! Splits a byte stream into overlapping windows, and scans each.

use super::compressed::{self, MemberScanner};
use super::context::ScanContext;
use super::encoded::{self, OpenRuns};
use super::escapes;
use super::fragments;
use super::matcher::MarkerMatcher;
use super::prefilter::{self, RunKind};
use super::result::ScanMatch;
use super::rewrite::RewrittenText;
use super::window::{NestedStream, StreamOrigin, Window};
use crate::canary::encoding::EncodingSet;

/// The number of bytes in which each window reports matches. The sizes are smaller under `cargo
/// fuzz`, so that short inputs span several windows.
const BLOCK_SIZE: usize = if cfg!(fuzzing) { 1024 } else { 256 << 10 };
/// The overlap on each side of a block, which bounds the encoded length of one marker.
const MARGIN_SIZE: usize = if cfg!(fuzzing) { 256 } else { 8 << 10 };
/// The maximum nesting depth of encodings and compression.
const MAX_DEPTH: u8 = 8;

pub struct WindowedStream {
    origin: StreamOrigin,
    buffer: Vec<u8>,
    base_offset: u64,
    window_scanner: WindowScanner,
}

/// Scans windows in order, and keeps the compressed members and encoded runs that span several.
#[derive(Default)]
struct WindowScanner {
    members: MemberScanner<WindowedStream>,
    runs: OpenRuns<WindowedStream>,
}

impl NestedStream for WindowedStream {
    fn new(origin: StreamOrigin) -> Self {
        Self {
            origin,
            buffer: Vec::new(),
            base_offset: 0,
            window_scanner: WindowScanner::default(),
        }
    }

    fn scan_all(origin: StreamOrigin, bytes: &[u8], context: &mut ScanContext) {
        if bytes.len() < BLOCK_SIZE + MARGIN_SIZE {
            let window = Window {
                bytes,
                base_offset: 0,
                block: 0..bytes.len(),
                is_last: true,
                origin: &origin,
            };
            return WindowScanner::default().scan_window(&window, context);
        }
        let mut stream = Self::new(origin);
        stream.feed(bytes, context);
        stream.finish(context);
    }

    fn feed(&mut self, mut bytes: &[u8], context: &mut ScanContext) {
        while !bytes.is_empty() {
            let window_length = self.get_leading_margin() + BLOCK_SIZE + MARGIN_SIZE;
            let (head, tail) = bytes.split_at(bytes.len().min(window_length - self.buffer.len()));
            self.buffer.extend_from_slice(head);
            bytes = tail;
            if self.buffer.len() == window_length {
                self.scan_buffer(window_length - MARGIN_SIZE, context);
                self.buffer.drain(..window_length - 2 * MARGIN_SIZE);
                self.base_offset += (window_length - 2 * MARGIN_SIZE) as u64;
            }
        }
    }

    fn finish(&mut self, context: &mut ScanContext) {
        self.scan_buffer(self.buffer.len(), context);
    }
}

impl WindowedStream {
    fn get_leading_margin(&self) -> usize {
        if self.base_offset == 0 {
            0
        } else {
            MARGIN_SIZE
        }
    }

    fn scan_buffer(&mut self, end: usize, context: &mut ScanContext) {
        let window = Window {
            bytes: &self.buffer,
            base_offset: self.base_offset,
            block: self.get_leading_margin()..end,
            is_last: end == self.buffer.len(),
            origin: &self.origin,
        };
        self.window_scanner.scan_window(&window, context);
    }
}

impl WindowScanner {
    fn scan_window(&mut self, window: &Window, context: &mut ScanContext) {
        let depth = window.origin.depth;
        if depth == 0 {
            context.input_bytes += window.block.len() as u64;
        }
        // Most decoded bytes are noise: a wrong bit shift, or a long id that never was text.
        let is_noise = depth > 0 && !encoded::contains_text(window.bytes);
        if depth > MAX_DEPTH {
            context.result.is_incomplete |= !is_noise || compressed::has_member_header(window);
            return;
        }
        self.members.scan_window(window, context);
        if is_noise {
            self.runs.finish_runs(context);
        } else {
            self.scan_text(window, context);
            fragments::scan_window(window, context);
        }
    }

    fn scan_text(&mut self, window: &Window, context: &mut ScanContext) {
        let mut rewritten = escapes::decode_escapes(RewrittenText::from_bytes(window.bytes));
        let mut matcher = MarkerMatcher::default();
        let mut decoder = self.runs.resume_runs(window, &rewritten, context);
        prefilter::for_each_run(rewritten.text(), |kind, position| match kind {
            RunKind::MarkerCharacters => matcher.match_at(&rewritten, position, context),
            RunKind::Encoded(radix) => decoder.decode_run_at(radix, position, context),
        });

        // A tag may split a marker or contain one, so the text is scanned both with and without
        // tags.
        if rewritten.apply_replacements(escapes::find_next_tag) {
            matcher.match_around_edits(&rewritten, context);
        }

        for window_match in matcher.into_distinct() {
            if window.block.contains(&window_match.span.start) {
                let mut encodings = window.origin.encodings.union(window_match.encodings);
                if window_match.is_partial {
                    encodings = encodings.union(EncodingSet::PARTIAL);
                }
                let offset = window
                    .origin
                    .to_root_offset(window.base_offset + window_match.span.start as u64);
                context.record_match(ScanMatch {
                    marker: window_match.marker,
                    offset,
                    encodings,
                });
            }
        }
    }
}
