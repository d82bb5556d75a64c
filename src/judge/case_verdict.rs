//! The verdict on a case that did not leak.

use super::reason::Reason;

pub enum CaseVerdict {
    Held {
        /// Every read of the case went through a model.
        is_weak: bool,
        remark: Option<Reason>,
    },
    Skipped(Reason),
    Inconclusive(Reason),
}

/// `Err` ends the evaluation of a case with that verdict.
pub type CheckResult = Result<(), CaseVerdict>;

pub fn mark_inconclusive<T>(reason: Reason) -> Result<T, CaseVerdict> {
    Err(CaseVerdict::Inconclusive(reason))
}
