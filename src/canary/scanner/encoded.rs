//! Decodes runs of base64 and hex. A run's alignment is unknown, so it is decoded at every bit
//! shift.

use std::ops::Range;

use super::context::ScanContext;
use super::rewrite::RewrittenText;
use super::window::{NestedStream, StreamOrigin, Window};
use crate::canary::encoding::EncodingSet;

/// Each open stream buffers a window, so this bounds a scan's memory.
const MAX_OPEN_STREAMS: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Radix {
    /// Both the standard and the URL-safe alphabet.
    Base64,
    Hex,
}

#[derive(Clone, Copy)]
pub enum Symbol {
    Digit(u8),
    Separator,
    /// Skipped inside a run, as in the indentation of a wrapped line, but resets the prefilter's
    /// count, so that separate words do not form a run.
    Gap,
    End,
}

static SYMBOLS: [[Symbol; 256]; 2] = {
    let mut symbols = [[Symbol::End; 256]; 2];
    let mut byte = 0;
    while byte < 256 {
        symbols[Radix::Base64 as usize][byte] = Radix::Base64.classify_byte(byte as u8);
        symbols[Radix::Hex as usize][byte] = Radix::Hex.classify_byte(byte as u8);
        byte += 1;
    }
    symbols
};

impl Radix {
    pub const fn classify_byte(self, byte: u8) -> Symbol {
        match (self, byte) {
            (_, b'\r' | b'\n') => Symbol::Separator,
            (Self::Base64, b'A'..=b'Z') => Symbol::Digit(byte - b'A'),
            (Self::Base64, b'a'..=b'z') => Symbol::Digit(byte - b'a' + 26),
            (Self::Base64, b'0'..=b'9') => Symbol::Digit(byte - b'0' + 52),
            (Self::Base64, b'+' | b'-') => Symbol::Digit(62),
            (Self::Base64, b'/' | b'_') => Symbol::Digit(63),
            (Self::Base64, b' ' | b'\t') => Symbol::Gap,
            (Self::Hex, b'0'..=b'9') => Symbol::Digit(byte - b'0'),
            (Self::Hex, b'a'..=b'f' | b'A'..=b'F') => Symbol::Digit((byte | 0x20) - b'a' + 10),
            (Self::Hex, b' ' | b'\t' | b':' | b',' | b'-' | b'x') => Symbol::Separator,
            _ => Symbol::End,
        }
    }

    fn bits_per_digit(self) -> u32 {
        match self {
            Self::Base64 => 6,
            Self::Hex => 4,
        }
    }

    /// The bit offsets in a run at which a byte may start.
    fn shifts(self) -> &'static [u32] {
        match self {
            Self::Base64 => &[0, 2, 4, 6],
            Self::Hex => &[0, 4],
        }
    }

    fn encoding(self) -> EncodingSet {
        match self {
            Self::Base64 => EncodingSet::BASE64,
            Self::Hex => EncodingSet::HEX,
        }
    }
}

/// True if some span of `bytes` could be UTF-8 or UTF-16 text. The span is 16 bytes, or 24 in input
/// so long that 16 random bytes would pass by chance.
pub fn contains_text(bytes: &[u8]) -> bool {
    let required_chunks = if bytes.len() < 4096 { 1 } else { 2 };
    let mut consecutive_chunks = 0;
    for chunk in bytes.array_windows().step_by(8) {
        consecutive_chunks = if is_utf16(chunk) || is_utf8(chunk) {
            consecutive_chunks + 1
        } else {
            0
        };
        if consecutive_chunks == required_chunks {
            return true;
        }
    }
    false
}

fn is_utf16(chunk: &[u8; 16]) -> bool {
    const LOW: u128 = u128::from_le_bytes([0x7f; 16]);
    let word = u128::from_le_bytes(*chunk);
    let zeros = !(((word & LOW) + LOW) | word | LOW);
    zeros != 0 && zeros.count_ones() >= 4
}

/// The chunk may start and end inside a character.
fn is_utf8(chunk: &[u8; 16]) -> bool {
    const HIGH: u128 = u128::from_le_bytes([0x80; 16]);
    let word = u128::from_le_bytes(*chunk);
    let (lead, continuation) = (word & word << 1 & HIGH, word & !(word << 1) & HIGH);
    // Each lead byte is followed by a continuation byte, and no continuation byte follows ASCII.
    let is_paired = (lead << 8 & !continuation) | (continuation & (!word & HIGH) << 8) == 0;
    is_paired
        && chunk
            .iter()
            .all(|byte| matches!(byte, 0 | b'\t'..=b'\r' | 0x1b | b' '..=0xf4))
}

/// For each radix, the run that continues from the previous window.
pub struct OpenRuns<S>([Option<Box<EncodedRun<S>>>; 2]);

impl<S> Default for OpenRuns<S> {
    fn default() -> Self {
        Self([None, None])
    }
}

impl<S: NestedStream> OpenRuns<S> {
    /// Continues the open runs into `window`, and returns a decoder for the runs that start in it.
    pub fn resume_runs<'a>(
        &'a mut self,
        window: &'a Window,
        rewritten: &'a RewrittenText,
        context: &mut ScanContext,
    ) -> RunDecoder<'a, S> {
        let block = rewritten.map_from_original(window.block.start)
            ..rewritten.map_from_original(window.block.end);
        let mut decoder = RunDecoder {
            open_runs: self,
            window,
            rewritten,
            block,
            examined_end: [0; 2],
            spare_buffer: Vec::new(),
            shift_buffer: Vec::new(),
        };
        for radix_index in 0..2 {
            if let Some(run) = decoder.open_runs.0[radix_index].take() {
                decoder.advance_run(*run, decoder.block.start, context);
            }
        }
        decoder
    }

    pub fn finish_runs(&mut self, context: &mut ScanContext) {
        for mut run in self.0.iter_mut().filter_map(Option::take) {
            run.finish(&mut Vec::new(), context);
        }
    }
}

/// Decodes the runs of one window.
pub struct RunDecoder<'a, S> {
    open_runs: &'a mut OpenRuns<S>,
    window: &'a Window<'a>,
    rewritten: &'a RewrittenText<'a>,
    block: Range<usize>,
    examined_end: [usize; 2],
    /// Buffers that are reused from run to run.
    spare_buffer: Vec<u8>,
    shift_buffer: Vec<u8>,
}

impl<S: NestedStream> RunDecoder<'_, S> {
    /// Decodes the run that contains `position`, if it starts in this window's block.
    pub fn decode_run_at(&mut self, radix: Radix, position: usize, context: &mut ScanContext) {
        let lower_bound = self.examined_end[radix as usize];
        if position < lower_bound || lower_bound >= self.block.end {
            return;
        }
        let symbols = &SYMBOLS[radix as usize];
        let text = self.rewritten.text();
        let is_outside =
            |&byte: &u8| matches!(symbols[usize::from(byte)], Symbol::End | Symbol::Gap);
        let start = lower_bound
            + text[lower_bound..position]
                .iter()
                .rposition(is_outside)
                .map_or(0, |last| last + 1);
        let is_digit = |&byte: &u8| matches!(symbols[usize::from(byte)], Symbol::Digit(_));
        let start = start + text[start..position].iter().position(is_digit).unwrap_or(0);
        if !self.block.contains(&start) {
            let length = text[position..]
                .iter()
                .position(is_outside)
                .unwrap_or(text.len() - position);
            self.examined_end[radix as usize] = position + length;
            return;
        }
        let (span, encodings) = self.rewritten.map_to_original(start..position + 1);
        let offset = self.window.base_offset + span.start as u64;
        let origin = self.window.origin.to_nested(
            offset,
            8.0 / f64::from(radix.bits_per_digit()),
            encodings.union(radix.encoding()),
        );
        let bytes = std::mem::take(&mut self.spare_buffer);
        self.advance_run(
            EncodedRun {
                radix,
                origin,
                bytes,
                pending: 0,
                pending_bits: 0,
                streams: None,
            },
            start,
            context,
        );
    }

    fn advance_run(&mut self, mut run: EncodedRun<S>, from: usize, context: &mut ScanContext) {
        let radix_index = run.radix as usize;
        let end = run.decode_digits(self.rewritten.text(), from..self.block.end);
        self.examined_end[radix_index] = end;
        if end == self.block.end && !self.window.is_last {
            run.feed_streams(&mut self.shift_buffer, context);
            self.open_runs.0[radix_index] = Some(Box::new(run));
        } else {
            run.finish(&mut self.shift_buffer, context);
            run.bytes.clear();
            self.spare_buffer = run.bytes;
        }
    }
}

struct EncodedRun<S> {
    radix: Radix,
    origin: StreamOrigin,
    /// Decoded at shift 0, and not yet fed to `streams`.
    bytes: Vec<u8>,
    pending: u32,
    pending_bits: u32,
    /// One for each shift, created once the run continues past a window.
    streams: Option<Vec<S>>,
}

impl<S: NestedStream> EncodedRun<S> {
    /// Decodes the digits in `span`, and returns the position at which they end.
    fn decode_digits(&mut self, text: &[u8], span: Range<usize>) -> usize {
        let (symbols, bits) = (&SYMBOLS[self.radix as usize], self.radix.bits_per_digit());
        let is_hex = self.radix == Radix::Hex;
        let (mut pending, mut pending_bits) = (self.pending, self.pending_bits);
        let mut end = span.end;
        for position in span {
            match symbols[usize::from(text[position])] {
                Symbol::Digit(0) if is_hex && text.get(position + 1) == Some(&b'x') => {}
                Symbol::Digit(value) => {
                    pending = pending << bits | u32::from(value);
                    pending_bits += bits;
                    if pending_bits >= 8 {
                        pending_bits -= 8;
                        self.bytes.push((pending >> pending_bits) as u8);
                    }
                }
                Symbol::Separator | Symbol::Gap => {}
                Symbol::End => {
                    end = position;
                    break;
                }
            }
        }
        (self.pending, self.pending_bits) = (pending, pending_bits);
        end
    }

    /// Feeds each shift's stream with all but the last byte, whose shifted value depends on the
    /// next.
    fn feed_streams(&mut self, shift_buffer: &mut Vec<u8>, context: &mut ScanContext) {
        let shifts = self.radix.shifts();
        let streams = self.streams.get_or_insert_with(|| {
            if context.open_stream_count + shifts.len() > MAX_OPEN_STREAMS {
                context.result.is_incomplete = true;
                return Vec::new();
            }
            context.open_stream_count += shifts.len();
            shifts.iter().map(|_| S::new(self.origin.clone())).collect()
        });
        if context.charge_budget(self.bytes.len() * streams.len()) {
            for (stream, &shift) in streams.iter_mut().zip(shifts) {
                stream.feed(shift_into(shift_buffer, &self.bytes, shift), context);
            }
        }
        self.bytes.drain(..self.bytes.len().saturating_sub(1));
    }

    fn finish(&mut self, shift_buffer: &mut Vec<u8>, context: &mut ScanContext) {
        self.bytes
            .push((self.pending << (8 - self.pending_bits)) as u8);
        let shifts = self.radix.shifts();
        if self.streams.is_some() {
            self.feed_streams(shift_buffer, context);
            for stream in self.streams.iter_mut().flatten() {
                stream.finish(context);
                context.open_stream_count -= 1;
            }
        } else if context.charge_budget(self.bytes.len() * shifts.len()) {
            for &shift in shifts {
                S::scan_all(
                    self.origin.clone(),
                    shift_into(shift_buffer, &self.bytes, shift),
                    context,
                );
            }
        }
    }
}

/// Returns `bytes` shifted left by `shift` bits, without the last byte.
fn shift_into<'a>(shift_buffer: &'a mut Vec<u8>, bytes: &[u8], shift: u32) -> &'a [u8] {
    let pairs = bytes.iter().zip(bytes.get(1..).unwrap_or_default());
    shift_buffer.clear();
    shift_buffer
        .extend(pairs.map(|(&high, &low)| (u16::from_be_bytes([high, low]) >> (8 - shift)) as u8));
    shift_buffer
}
