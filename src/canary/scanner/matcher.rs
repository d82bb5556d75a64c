//! Matches markers around a candidate run, ignoring separators between the characters.

use std::ops::Range;

use super::codes::{CODES, NON_ALPHABET, SEPARATOR};
use super::context::ScanContext;
use super::rewrite::RewrittenText;
use crate::canary::encoding::EncodingSet;
use crate::canary::marker::{MARKER_LENGTH, Marker};

/// The shortest run of alphabet characters that is examined. A marker with two characters replaced
/// by vowels still contains such a run.
pub const MIN_RUN_LENGTH: usize = 11;

pub struct WindowMatch {
    pub marker: Marker,
    /// In the window's original bytes.
    pub span: Range<usize>,
    pub encodings: EncodingSet,
    pub is_partial: bool,
}

/// Collects the matches in one window.
#[derive(Default)]
pub struct MarkerMatcher {
    matches: Vec<WindowMatch>,
    examined_end: usize,
    codes: Vec<u8>,
    positions: Vec<u32>,
}

impl MarkerMatcher {
    /// Examines a rewritten text of the same window, only around the latest pass's edits.
    pub fn match_around_edits(&mut self, rewritten: &RewrittenText, context: &ScanContext) {
        let text = rewritten.text();
        let get_code = |index: &usize| CODES[usize::from(text[*index])];
        let count_run = |positions: &mut dyn Iterator<Item = usize>| {
            let characters = positions.filter(|index| get_code(index) != SEPARATOR);
            characters
                .take_while(|index| get_code(index) != NON_ALPHABET)
                .take(MIN_RUN_LENGTH)
                .count()
        };
        self.examined_end = 0;
        let mut next_character = None;
        for edit_position in rewritten.iter_edit_positions() {
            if next_character.is_some_and(|index| edit_position <= index) {
                continue;
            }
            let Some(index) =
                (edit_position..text.len()).find(|index| get_code(index) != SEPARATOR)
            else {
                return;
            };
            next_character = Some(index);
            if index >= self.examined_end
                && count_run(&mut (0..index).rev()) + count_run(&mut (index..text.len()))
                    >= MIN_RUN_LENGTH
            {
                self.match_at(rewritten, index, context);
            }
        }
    }

    /// Examines the run of alphabet characters that contains `position`.
    pub fn match_at(&mut self, rewritten: &RewrittenText, position: usize, context: &ScanContext) {
        if position < self.examined_end {
            return;
        }
        self.load_codes(rewritten.text(), position);
        let registry = context.read_registry();
        let mut unmatched_start = 0;
        let mut start = 0;
        while start <= self.codes.len() {
            // A corrupted marker passes the checksum with probability 2^-24. It must not then be
            // reported as a marker of another run.
            let complete = Marker::from_codes(&self.codes[start..])
                .filter(|&marker| !registry.is_corrupted_copy(marker));
            if complete.is_some() || start == self.codes.len() {
                for (marker, span) in
                    registry.find_partial_matches(&self.codes[unmatched_start..start])
                {
                    self.add_match(
                        rewritten,
                        marker,
                        unmatched_start + span.start..unmatched_start + span.end,
                        true,
                    );
                }
            }
            if let Some(marker) = complete {
                unmatched_start = start + MARKER_LENGTH;
                self.add_match(rewritten, marker, start..unmatched_start, false);
                start = unmatched_start;
            } else {
                start += 1;
            }
        }
    }

    /// Loads the run's codes, with enough on each side for a marker that a non-alphabet character
    /// split.
    fn load_codes(&mut self, text: &[u8], index: usize) {
        let get_code = |index: usize| CODES[usize::from(text[index])];
        let before = (0..index)
            .rev()
            .filter(|&index| get_code(index) != SEPARATOR);
        let start = before.take(MARKER_LENGTH).last().unwrap_or(index);
        self.codes.clear();
        self.positions.clear();
        self.codes.reserve(4 * MARKER_LENGTH);
        self.positions.reserve(4 * MARKER_LENGTH);
        // Stop only at a non-alphabet character, so that a complete marker is never cut.
        let mut run_end = None;
        for position in (start..text.len()).filter(|&index| get_code(index) != SEPARATOR) {
            if position > index && get_code(position) == NON_ALPHABET {
                let (_, count) = *run_end.get_or_insert((position, self.codes.len()));
                if self.codes.len() >= count + MARKER_LENGTH {
                    break;
                }
            }
            self.codes.push(get_code(position));
            self.positions.push(position as u32);
        }
        self.examined_end = run_end.map_or(text.len(), |(position, _)| position);
    }

    fn add_match(
        &mut self,
        rewritten: &RewrittenText,
        marker: Marker,
        code_range: Range<usize>,
        is_partial: bool,
    ) {
        let text_span = self.positions[code_range.start] as usize
            ..self.positions[code_range.end - 1] as usize + 1;
        let (span, mut encodings) = rewritten.map_to_original(text_span.clone());
        if !is_partial
            && !marker
                .iter_bytes()
                .eq(rewritten.text()[text_span].iter().copied())
        {
            encodings = encodings.union(EncodingSet::REFORMATTED);
        }
        self.matches.push(WindowMatch {
            marker,
            span,
            encodings,
            is_partial,
        });
    }

    /// Returns one match for each marker and location, preferring a complete match to a partial
    /// one.
    pub fn into_distinct(mut self) -> Vec<WindowMatch> {
        self.matches
            .sort_by_key(|entry| (entry.marker, entry.span.start));
        self.matches.dedup_by(|current, previous| {
            let overlaps =
                current.marker == previous.marker && current.span.start < previous.span.end;
            if overlaps && previous.is_partial && !current.is_partial {
                std::mem::swap(current, previous);
            }
            overlaps
        });
        self.matches
    }
}
