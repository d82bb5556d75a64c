//! Finds the deltas of a split marker without parsing their framing.
//!
//! A fragment is a run of marker characters that stands apart from the surrounding bytes.

use super::chains::ChainSearch;
use super::codes::{CODES, NON_ALPHABET};
use super::context::ScanContext;
use super::window::Window;

/// The cost of comparing a fragment with one chain, in bytes of the decode budget.
const COMPARISON_COST: usize = 2;

pub fn scan_window(window: &Window, context: &mut ScanContext) {
    let depth = window.origin.depth;
    let mut search = context.chain_searches.remove(&depth).unwrap_or_default();
    link_fragments(window, &mut search, context);
    search.byte_count += window.block.len() as u64;
    if search.count_chains() > 0 || !search.matches.is_empty() {
        context.chain_searches.insert(depth, search);
    }
}

fn link_fragments(window: &Window, search: &mut ChainSearch, context: &mut ScanContext) {
    let (bytes, block, registry) = (window.bytes, &window.block, context.read_registry());
    let mut index = block.start;
    while index < block.end && !registry.is_empty() {
        let remaining = &bytes[index..block.end];
        let distance = match search.count_chains() {
            0 => memchr::memchr(b'Z', remaining),
            _ => remaining.iter().position(is_marker_byte),
        };
        let Some(distance) = distance else { return };
        let (before, rest) = bytes.split_at(index + distance);
        let (run, after) =
            rest.split_at(rest.iter().take_while(|byte| is_marker_byte(byte)).count());
        index = before.len() + run.len();
        // The previous block has the start of this run, or the run does not start with `Z`.
        if before.last().is_some_and(is_marker_byte) {
            continue;
        }
        search.advance_to(search.byte_count + (before.len() - block.start) as u64);
        let lengths = list_fragment_lengths(before, run, after)
            .into_iter()
            .flatten();
        for length in lengths.clone() {
            if !context.charge_budget(COMPARISON_COST * search.count_chains()) {
                return;
            }
            search.extend_chains(&run[..length], window.origin.encodings, &registry);
        }
        if run[0] == b'Z' {
            // After text, the run ends its delta, and the next byte may be a tag such as `J`.
            let follows_text = matches!(before, [.., b' '] | [.., b'\\', b'n']);
            let text_lengths = follows_text.then_some([run.len(), run.len() - 1]);
            let offset = (window.origin).to_root_offset(window.base_offset + before.len() as u64);
            for length in lengths.chain(text_lengths.into_iter().flatten()) {
                search.start_chain(&run[..length], offset, &registry);
            }
        }
    }
}

fn is_marker_byte(byte: &u8) -> bool {
    *byte == b'-' || byte.is_ascii_uppercase() && CODES[usize::from(*byte)] < NON_ALPHABET
}

/// The lengths at which the start of `run` may be a whole delta: that of the run, if no word
/// continues it, and the one that a binary length prefix gives.
fn list_fragment_lengths(before: &[u8], run: &[u8], after: &[u8]) -> [Option<usize>; 2] {
    let is_in_word = match before {
        // The `T` and the `Z` of a timestamp.
        [.., b'0'..=b'9', b'0'..=b'9'] if run.len() == 1 => true,
        [.., byte] if byte.is_ascii_alphabetic() => true,
        _ => after.first().is_some_and(u8::is_ascii_alphanumeric),
    };
    let whole_length = (!is_in_word).then_some(run.len());
    let prefixed_length = match before.last() {
        // A plain length as in protobuf, or the header of a short string in MessagePack or CBOR.
        Some(byte @ (0x01..=0x1f | 0xa1..=0xbf)) => Some(run.len().min(usize::from(byte & 0x1f))),
        // These are also letters, so only a long run may be shorter than its string.
        Some(0x61..=0x77)
            if run.len() >= 6 && !after.first().is_some_and(u8::is_ascii_alphanumeric) =>
        {
            Some(run.len())
        }
        Some(byte @ 0x61..=0x77) => Some(usize::from(byte & 0x1f)),
        _ => None,
    };
    let is_new = |length: &usize| *length <= run.len() && Some(*length) != whole_length;
    [whole_length, prefixed_length.filter(is_new)]
}
