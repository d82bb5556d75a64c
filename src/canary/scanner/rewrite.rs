//! Rewritten text, with a mapping back to the original byte offsets.

use std::borrow::Cow;
use std::ops::Range;

use crate::canary::encoding::EncodingSet;

/// Replaces the bytes in `span`. The new value is never longer than `span`.
pub struct Replacement {
    pub span: Range<usize>,
    pub value: ReplacementValue,
    pub encoding: EncodingSet,
}

#[derive(Clone, Copy)]
pub enum ReplacementValue {
    Nothing,
    Byte(u8),
    Char(char),
}

/// One replacement, as spans of the text before and after it. A window's length fits in `u32`.
struct Edit {
    before: Range<u32>,
    after: Range<u32>,
    encoding: EncodingSet,
}

pub struct RewrittenText<'a> {
    text: Cow<'a, [u8]>,
    /// The edits of each pass, in order.
    passes: Vec<Vec<Edit>>,
}

impl<'a> RewrittenText<'a> {
    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        Self {
            text: Cow::Borrowed(bytes),
            passes: Vec::new(),
        }
    }

    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// Applies every replacement that `find_next` finds at or after a position. Returns true if
    /// there was any.
    pub fn apply_replacements(
        &mut self,
        mut find_next: impl FnMut(&[u8], usize) -> Option<Replacement>,
    ) -> bool {
        // The text shrinks in place: it is final up to `write_position`, and unchanged from
        // `read_position` on.
        let (mut edits, mut read_position, mut write_position) = (Vec::new(), 0, 0);
        while let Some(Replacement {
            span,
            value,
            encoding,
        }) = find_next(&self.text, read_position)
        {
            let text = self.text.to_mut();
            text.copy_within(read_position..span.start, write_position);
            let start = write_position + span.start - read_position;
            let length = match value {
                ReplacementValue::Nothing => 0,
                ReplacementValue::Byte(byte) => {
                    text[start] = byte;
                    1
                }
                ReplacementValue::Char(c) => c.encode_utf8(&mut text[start..span.end]).len(),
            };
            (read_position, write_position) = (span.end, start + length);
            edits.push(Edit {
                before: span.start as u32..read_position as u32,
                after: start as u32..write_position as u32,
                encoding,
            });
        }
        if edits.is_empty() {
            return false;
        }
        self.text.to_mut().drain(write_position..read_position);
        self.passes.push(edits);
        true
    }

    /// The positions in the text of the latest pass's edits.
    pub fn iter_edit_positions(&self) -> impl Iterator<Item = usize> {
        self.passes
            .last()
            .into_iter()
            .flatten()
            .map(|edit| edit.after.start as usize)
    }

    /// Maps a non-empty `span` of the text to the original bytes, and returns the encodings within
    /// it.
    pub fn map_to_original(&self, span: Range<usize>) -> (Range<usize>, EncodingSet) {
        let (mut first, mut last) = (span.start as u32, span.end as u32 - 1);
        let mut encodings = EncodingSet::default();
        for edits in self.passes.iter().rev() {
            let from = edits.partition_point(|edit| edit.after.end <= first);
            for edit in edits[from..]
                .iter()
                .take_while(|edit| edit.after.start <= last)
            {
                encodings = encodings.union(edit.encoding);
            }
            (first, last) = (
                map_back_through_pass(edits, first),
                map_back_through_pass(edits, last),
            );
        }
        (first as usize..last as usize + 1, encodings)
    }

    /// Returns the first position in the text that maps to `original` or later.
    pub fn map_from_original(&self, original: usize) -> usize {
        let map_through_pass = |position: u32, edits: &Vec<Edit>| match edits
            [..edits.partition_point(|edit| edit.before.start < position)]
            .last()
        {
            Some(edit) => edit.after.end + position.saturating_sub(edit.before.end),
            None => position,
        };
        self.passes.iter().fold(original as u32, map_through_pass) as usize
    }
}

fn map_back_through_pass(edits: &[Edit], position: u32) -> u32 {
    match edits[..edits.partition_point(|edit| edit.after.start <= position)].last() {
        Some(edit) if position < edit.after.end => edit.before.start,
        Some(edit) => edit.before.end + (position - edit.after.end),
        None => position,
    }
}
