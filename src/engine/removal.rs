//! A read that checks a delete, erase, expiry, revocation or logout, and its result.

use super::abort::{Abortable, CaseAbort};
use super::operation_result::OperationResult;
use super::path_state::PathState;
use super::request_spec::RequestSpec;
use crate::canary::Marker;
use crate::history::{CanaryId, CaseId, Micros};

/// A read that should no longer return any of `markers`.
pub struct RemovalRead<'a> {
    pub path: &'a PathState,
    pub spec: RequestSpec,
    pub case: CaseId,
    /// The canary that the request asks for.
    pub canary: CanaryId,
    pub markers: &'a [Marker],
}

/// What the reads on one path returned after a removal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RemovalStatus {
    Removed,
    /// The read that began at this time returned the marker, perhaps from a copy that the run caused.
    PossibleCopy(Micros),
    Persisted,
}

impl RemovalStatus {
    /// Ends a case that a possible copy leaves undecided. It is skipped if the removal is proven
    /// on another path, and otherwise inconclusive.
    pub fn check_decided(self, is_removed_elsewhere: bool) -> Abortable {
        match self {
            Self::PossibleCopy(_) if is_removed_elsewhere => Err(CaseAbort::Skipped(
                "a read with `writes: true` may have copied the canary before its removal: add a read path by id that stores nothing".into(),
            )),
            Self::PossibleCopy(start) => Err(CaseAbort::Blocked(start)),
            Self::Removed | Self::Persisted => Ok(()),
        }
    }
}

impl RemovalRead<'_> {
    pub(super) fn has_marker(&self, result: &OperationResult) -> bool {
        let observation = &result.response.observation;
        self.markers
            .iter()
            .any(|marker| observation.contains_marker(*marker))
    }
}
