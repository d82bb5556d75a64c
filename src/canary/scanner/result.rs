//! The result of a scan.

use crate::canary::encoding::EncodingSet;
use crate::canary::marker::Marker;

/// One occurrence of a marker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScanMatch {
    pub marker: Marker,
    /// The marker's byte offset in the input. Inside base64 or hex it may be slightly too low;
    /// inside a compressed part it is the offset of that part.
    pub offset: u64,
    pub encodings: EncodingSet,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScanResult {
    /// Sorted by offset.
    pub matches: Vec<ScanMatch>,
    /// True if a compressed part was corrupt, unsupported or over a limit, so that a marker may
    /// have been missed.
    pub is_incomplete: bool,
}
