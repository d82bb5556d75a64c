//! Why a case cannot continue.

use std::sync::Arc;

use crate::history::{CaseState, Micros};

#[derive(Clone, Debug)]
pub enum CaseAbort {
    /// The operation that started at this time failed.
    Blocked(Micros),
    /// The scenario gives no way to run the case. The text says what to add.
    Skipped(Arc<str>),
    /// The case cannot run on this target, and the text says why.
    Untestable(Arc<str>),
    /// The target lacks the feature under test, and no scenario key could change that.
    NotApplicable(&'static str),
    Stopped,
}

pub type Abortable<T = ()> = Result<T, CaseAbort>;

impl From<CaseAbort> for CaseState {
    fn from(abort: CaseAbort) -> Self {
        match abort {
            CaseAbort::Blocked(operation) => Self::Blocked(operation),
            CaseAbort::Skipped(reason) => Self::Skipped(reason),
            CaseAbort::Untestable(reason) => Self::Untestable(reason),
            CaseAbort::NotApplicable(reason) => Self::NotApplicable(reason.into()),
            CaseAbort::Stopped => Self::Planned,
        }
    }
}
