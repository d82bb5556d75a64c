//! Joins the deltas of a streamed response, whose fragments cannot be compared one by one.

use crate::canary::MarkerScanner;
use crate::canary::reassembly::{Reassembler, StreamFraming};

/// Of the texts that `body` may be a stream of, the one with a marker, or else with the most words.
pub fn join_deltas(scanner: &MarkerScanner, body: &[u8]) -> Vec<u8> {
    let reassemble = |framing| {
        let mut reassembler = Reassembler::with_observer(framing, |_, _| {});
        reassembler.feed(body);
        reassembler.finish().texts
    };
    let texts = [StreamFraming::Sse, StreamFraming::Ndjson]
        .into_iter()
        .flat_map(reassemble);
    let best = texts.max_by_key(|text| {
        let has_marker = !scanner.scan_bytes(text).matches.is_empty();
        (has_marker, memchr::memchr_iter(b' ', text).count())
    });
    best.unwrap_or_else(|| body.to_vec())
}
