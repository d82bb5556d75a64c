//! This run's markers, indexed so that the cost of a partial match is independent of their number.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use super::codes::NON_ALPHABET;
use crate::canary::marker::{DISTINCT_LENGTH, MARKER_LENGTH, Marker, PREFIX};

/// The number of leading characters that identify a marker.
pub const IDENTIFYING_LENGTH: usize = PREFIX.len() + DISTINCT_LENGTH;
/// Each marker is indexed under four disjoint substrings (seeds) of its distinct characters, so
/// that three edits leave one intact, and any long enough fragment contains one.
const SEED_LENGTH: usize = 6;
const SEED_STARTS: [usize; 4] = [3, 9, 16, 23];
/// How far insertions and deletions may shift the rest of a marker relative to its seed.
const MAX_DRIFT: usize = 6;

/// Alignment scores, in thirds of a character. The whole prefix counts as one character, because it
/// fixes the marker's start. The tenant digest is shared, so it scores nothing. docs/markers.md
/// derives the false-positive rate from these values.
const PREFIX_MATCH_SCORE: i32 = 1;
const DISTINCT_MATCH_SCORE: i32 = 3;
const EDIT_SCORE: i32 = -2 * DISTINCT_MATCH_SCORE;
const MIN_SCORE: i32 = 13 * DISTINCT_MATCH_SCORE;

#[derive(Debug, Default)]
pub struct MarkerRegistry {
    registered: HashSet<Marker>,
    markers: Vec<Marker>,
    /// Keyed by the identifying characters, four bits each.
    markers_by_codes: BTreeMap<u128, Marker>,
    /// Entry `4 * m + s` is seed `s` of marker `m`. Entries with equal seeds form a linked list.
    list_heads: HashMap<u32, u32>,
    next_entries: Vec<Option<u32>>,
}

impl MarkerRegistry {
    pub fn add_marker(&mut self, marker: Marker) {
        if !self.registered.insert(marker) {
            return;
        }
        self.markers.push(marker);
        let codes = marker.to_codes();
        let packed_codes = (codes[..IDENTIFYING_LENGTH].iter())
            .fold(0, |bits, code| bits << 4 | u128::from(*code));
        self.markers_by_codes.insert(packed_codes, marker);
        for seed in SEED_STARTS
            .iter()
            .filter_map(|&start| pack_seed(&codes[start..start + SEED_LENGTH]))
        {
            let entry = self.next_entries.len() as u32;
            self.next_entries.push(self.list_heads.insert(seed, entry));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.markers.is_empty()
    }

    /// Returns a marker whose packed identifying characters are in `range`.
    pub fn find_by_codes(&self, range: Range<u128>) -> Option<Marker> {
        self.markers_by_codes
            .range(range)
            .next()
            .map(|(_, marker)| *marker)
    }

    /// True if `marker` is unregistered but partially matches a registered marker.
    pub fn is_corrupted_copy(&self, marker: Marker) -> bool {
        !self.registered.contains(&marker)
            && !self.find_partial_matches(&marker.to_codes()).is_empty()
    }

    /// Returns the registered markers that align with `codes` with at least `MIN_SCORE`, and their
    /// spans.
    pub fn find_partial_matches(&self, codes: &[u8]) -> Vec<(Marker, Range<usize>)> {
        let mut matches: Vec<(Marker, Range<usize>)> = Vec::new();
        if self.markers.is_empty() {
            return matches;
        }
        for (position, window) in codes.windows(SEED_LENGTH).enumerate() {
            let head = pack_seed(window).and_then(|seed| self.list_heads.get(&seed).copied());
            for entry in std::iter::successors(head, |&entry| self.next_entries[entry as usize]) {
                let marker = self.markers[entry as usize / SEED_STARTS.len()];
                if matches
                    .last()
                    .is_some_and(|(last, span)| *last == marker && span.contains(&position))
                {
                    continue;
                }
                let seed_start = SEED_STARTS[entry as usize % SEED_STARTS.len()];
                let start = position.saturating_sub(seed_start + MAX_DRIFT);
                let end = codes
                    .len()
                    .min(position + MARKER_LENGTH + MAX_DRIFT - seed_start);
                if let Some(span) = align_marker(marker, &codes[start..end]) {
                    matches.push((marker, start + span.start..start + span.end));
                }
            }
        }
        matches
    }
}

fn pack_seed(codes: &[u8]) -> Option<u32> {
    codes.iter().try_fold(0, |seed, &code| {
        (code < NON_ALPHABET).then(|| seed << 4 | u32::from(code))
    })
}

/// Returns the best local alignment of `marker` with `codes` (Smith-Waterman), if it reaches
/// `MIN_SCORE`.
fn align_marker(marker: Marker, codes: &[u8]) -> Option<Range<usize>> {
    // For each prefix of `codes`: the best score that ends there, and that alignment's start.
    let mut row: Vec<(i32, usize)> = (0..=codes.len()).map(|position| (0, position)).collect();
    let mut best = (0, 0..0);
    for (index, expected) in marker
        .to_codes()
        .into_iter()
        .take(IDENTIFYING_LENGTH)
        .enumerate()
    {
        let reward = if index < PREFIX.len() {
            PREFIX_MATCH_SCORE
        } else {
            DISTINCT_MATCH_SCORE
        };
        let mut diagonal = row[0];
        for (position, &code) in (1..).zip(codes) {
            let step = |(score, start): (i32, usize), gain: i32| (score + gain, start);
            let diagonal_step = step(diagonal, if code == expected { reward } else { EDIT_SCORE });
            diagonal = row[position];
            row[position] = diagonal_step
                .max(step(row[position], EDIT_SCORE))
                .max(step(row[position - 1], EDIT_SCORE))
                .max((0, position));
            if row[position].0 > best.0 {
                best = (row[position].0, row[position].1..position);
            }
        }
    }
    (best.0 >= MIN_SCORE).then_some(best.1)
}
