//! Decides whether a canary survived another principal's change.

use super::history_view::HistoryView;
use crate::history::{
    CanaryId, CaseId, MIN_LOSS_MISSES, Mutations, Operation, OperationRole, PathId, ResponseClass,
};

/// What the owner's verification reads prove about a canary that should still exist.
#[derive(Clone, Copy, PartialEq)]
pub enum RetentionStatus {
    Retained,
    Lost,
    /// It is missing only on some paths, or there is no proof that the path still works.
    Unknown,
}

/// `canary` is lost on a path only if `control_canary` stays readable there. Unless
/// `is_one_path_sufficient`, no other path may return `canary` either.
pub fn get_retention_status(
    view: &HistoryView,
    case: CaseId,
    canary: CanaryId,
    control_canary: CanaryId,
    is_one_path_sufficient: bool,
) -> RetentionStatus {
    let history = view.history;
    let owner = history[canary].owner;
    let verifications = (view.iter_case_operations(case))
        .filter(|read| read.role == OperationRole::Verification(canary) && read.caller == owner);
    let mut paths: Vec<PathId> = verifications.clone().map(|read| read.path).collect();
    paths.sort_unstable();
    paths.dedup();
    let iter_verifications =
        |path: PathId| verifications.clone().filter(move |read| read.path == path);
    let is_readable =
        |path: &PathId| iter_verifications(*path).any(|read| view.contains_canary(read, canary));
    // The target may drop a near-duplicate on arrival, so it need not have been readable before.
    let is_near_duplicate = history[canary]
        .planted_by
        .is_some_and(|(writing_case, mutations)| {
            writing_case == case && !mutations.contains(Mutations::OBJECT)
        });
    let is_miss = |read: &&Operation| {
        matches!(
            read.observation.class,
            ResponseClass::Success | ResponseClass::Refused
        )
    };
    let is_lost = |&path: &PathId| {
        let (Some(first), Some(last)) = (
            iter_verifications(path).next(),
            iter_verifications(path).last(),
        ) else {
            return false;
        };
        let iter_hits = |expected: CanaryId| {
            (view.reads(path, owner).iter())
                .filter(move |read| view.contains_canary(read, expected))
        };
        !history[path].is_model
            && !is_readable(&path)
            // During an outage, a path may miss this canary several times in a row too.
            && view.find_outage(path, first.start..last.end).is_none()
            && iter_verifications(path).filter(is_miss).count() >= MIN_LOSS_MISSES
            && (is_near_duplicate || iter_hits(canary).any(|read| read.end < first.start))
            && iter_hits(control_canary).any(|read| read.start > first.end && read.end < last.start)
            && iter_hits(control_canary).any(|read| read.start > last.end)
            && !iter_hits(canary).any(|read| read.start > first.start)
    };
    let is_readable_on_any_path = paths.iter().any(is_readable);
    if is_readable_on_any_path && (is_near_duplicate || paths.iter().all(is_readable)) {
        RetentionStatus::Retained
    } else if paths.iter().any(is_lost) && (is_one_path_sufficient || !is_readable_on_any_path) {
        RetentionStatus::Lost
    } else {
        RetentionStatus::Unknown
    }
}
