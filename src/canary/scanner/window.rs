//! The types that a stream shares with the decoders of its nested streams.

use std::ops::Range;

use super::context::ScanContext;
use crate::canary::encoding::EncodingSet;

/// A nested stream's location in the outermost stream, and the encodings that wrap it.
#[derive(Clone)]
pub struct StreamOrigin {
    start: u64,
    /// Bytes of the outermost stream per byte of this one.
    expansion_ratio: f64,
    pub encodings: EncodingSet,
    pub depth: u8,
}

impl StreamOrigin {
    pub fn root() -> Self {
        Self {
            start: 0,
            expansion_ratio: 1.0,
            encodings: EncodingSet::default(),
            depth: 0,
        }
    }

    /// Returns the origin of the stream that is nested at `offset` of this one.
    pub fn to_nested(&self, offset: u64, expansion_ratio: f64, encodings: EncodingSet) -> Self {
        Self {
            start: self.to_root_offset(offset),
            expansion_ratio: self.expansion_ratio * expansion_ratio,
            encodings: self.encodings.union(encodings),
            depth: self.depth + 1,
        }
    }

    pub fn to_root_offset(&self, offset: u64) -> u64 {
        self.start + (offset as f64 * self.expansion_ratio) as u64
    }
}

/// One block of a stream, with its margins.
pub struct Window<'a> {
    pub bytes: &'a [u8],
    /// The offset of `bytes` in the stream.
    pub base_offset: u64,
    /// The range of `bytes` in which this window reports matches. Consecutive blocks are
    /// contiguous.
    pub block: Range<usize>,
    pub is_last: bool,
    pub origin: &'a StreamOrigin,
}

/// A scan of one byte stream. The decoders are generic over it, because its implementation contains
/// them and they in turn scan their output with it.
pub trait NestedStream {
    fn new(origin: StreamOrigin) -> Self;

    /// Equivalent to `feed` and `finish`, but copies nothing if `bytes` fit in one window.
    fn scan_all(origin: StreamOrigin, bytes: &[u8], context: &mut ScanContext);

    fn feed(&mut self, bytes: &[u8], context: &mut ScanContext);

    fn finish(&mut self, context: &mut ScanContext);
}
