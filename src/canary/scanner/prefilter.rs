//! The single pass over every byte. It counts three kinds of run at once, packed into one `u64`.

use super::codes::{CODES, NON_ALPHABET, SEPARATOR};
use super::encoded::{Radix, Symbol};
use super::matcher::MIN_RUN_LENGTH;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunKind {
    MarkerCharacters,
    Encoded(Radix),
}

/// Each kind, and the minimum length of a run that is examined.
const RUN_KINDS: [(RunKind, u64); 3] = [
    (RunKind::MarkerCharacters, MIN_RUN_LENGTH as u64),
    // Shorter than an encoded marker without hyphens (47 and 70), and longer than a UUID and a
    // SHA-256 digest, which are common in logs.
    (RunKind::Encoded(Radix::Base64), 44),
    (RunKind::Encoded(Radix::Hex), 66),
];

/// Each counter's increment is scaled so that its top bit is set exactly at the minimum length.
const COUNTER_BITS: usize = 16;
const TOP_BIT: u64 = 1 << (COUNTER_BITS - 1);
const COUNTER_MASK: u64 = (1 << COUNTER_BITS) - 1;
const TOP_BITS: u64 = TOP_BIT | TOP_BIT << COUNTER_BITS | TOP_BIT << (2 * COUNTER_BITS);

const CHUNK_SIZE: usize = 8;

/// For each byte value: the counters' increments, and the mask of the counters that it does not
/// reset.
static TRANSITIONS: ([u64; 256], [u64; 256]) = {
    let (mut add, mut keep) = ([0; 256], [0; 256]);
    let mut index = 0;
    while index < 256 * RUN_KINDS.len() {
        let (byte, counter_index) = (index % 256, index / 256);
        let (kind, length) = RUN_KINDS[counter_index];
        let (counts, continues) = match kind {
            RunKind::MarkerCharacters => (CODES[byte] < NON_ALPHABET, CODES[byte] == SEPARATOR),
            RunKind::Encoded(radix) => {
                let symbol = radix.classify_byte(byte as u8);
                (
                    matches!(symbol, Symbol::Digit(_)),
                    matches!(symbol, Symbol::Separator),
                )
            }
        };
        if counts {
            add[byte] |= TOP_BIT.div_ceil(length) << (counter_index * COUNTER_BITS);
        }
        if counts || continues {
            keep[byte] |= COUNTER_MASK << (counter_index * COUNTER_BITS);
        }
        index += 1;
    }
    (add, keep)
};

/// Calls `on_run` with a position inside each run that reaches its minimum length, and again at
/// every multiple of that length.
pub fn for_each_run(text: &[u8], mut on_run: impl FnMut(RunKind, usize)) {
    let (mut counters, mut from) = (0, 0);
    while let Some(length) = advance_counters(&mut counters, &text[from..]) {
        from += length + 1;
        for (counter_index, (kind, _)) in RUN_KINDS.into_iter().enumerate() {
            if counters & TOP_BIT << (counter_index * COUNTER_BITS) != 0 {
                counters &= !(COUNTER_MASK << (counter_index * COUNTER_BITS));
                on_run(kind, from - 1);
            }
        }
    }
}

/// Advances `counters` to the first byte that completes a run, and returns its position.
fn advance_counters(counters: &mut u64, text: &[u8]) -> Option<usize> {
    let mut current = *counters;
    let mut completes_run = |&byte: &u8| {
        current = (current + TRANSITIONS.0[usize::from(byte)]) & TRANSITIONS.1[usize::from(byte)];
        current & TOP_BITS != 0
    };
    // Fixed-size chunks are unrolled, which leaves one branch per byte.
    let (chunks, tail) = text.as_chunks::<CHUNK_SIZE>();
    let end = (chunks.iter().enumerate())
        .find_map(|(index, chunk)| {
            Some(index * CHUNK_SIZE + chunk.iter().position(&mut completes_run)?)
        })
        .or_else(|| Some(chunks.len() * CHUNK_SIZE + tail.iter().position(&mut completes_run)?));
    *counters = current;
    end
}
