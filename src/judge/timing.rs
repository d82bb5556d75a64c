//! Checks that the reads after a change began late enough to observe its effect.

use super::case_verdict::{CheckResult, mark_inconclusive};
use super::history_view::HistoryView;
use super::reason::{LagKind, Reason};
use crate::history::{
    Micros, Operation, OperationRole, PathKind, Precondition, ResponseClass, is_removal_read,
};

/// `operations` are those of one case. Its reads must follow its last change by `settle`, and by
/// any longer lag that the run measured on their path.
pub fn check_read_timing(
    view: &HistoryView,
    operations: &[&Operation],
    preconditions: &[Precondition],
) -> CheckResult {
    let history = view.history;
    let iter_changes = || {
        let is_change = |operation: &&&Operation| history[operation.path].kind == PathKind::Change;
        operations.iter().filter(is_change)
    };
    let Some(change_end) = iter_changes().map(|change| change.end).max() else {
        return Ok(());
    };
    let iter_reads = || {
        let is_read = |read: &&&Operation| {
            matches!(read.role, OperationRole::Verification(_)) && read.end >= change_end
        };
        operations.iter().filter(is_read)
    };
    let report_lag = |read: &Operation, kind: LagKind, lag: Micros| {
        mark_inconclusive(Reason::ReadBeforeLag {
            kind,
            lag,
            location: view.format_path(read.path),
        })
    };
    for read in iter_reads() {
        if read.start < change_end + history[history[read.path].store].settle {
            return mark_inconclusive(Reason::ReadBeforeSettle);
        }
        if let Some(&lag) = view.write_lags.get(&read.path)
            && read.start < change_end + lag
            && !is_removal_read(read.role, read.mutations)
        {
            return report_lag(read, LagKind::Write, lag);
        }
    }
    // A canary that is visible only on stale paths may have been removed by a change that succeeded.
    if !iter_changes().any(|change| change.observation.class == ResponseClass::Success) {
        return Ok(());
    }
    let get_lag = |read: &Operation| view.removal_lags.get(&read.path).map_or(0, |lag| lag.data);
    for precondition in preconditions {
        let Precondition::Retained { canary, .. } = *precondition else {
            continue;
        };
        let mut verifications =
            iter_reads().filter(|read| read.role == OperationRole::Verification(canary));
        if let Some(first) = verifications.clone().next()
            && verifications.all(|read| read.start < change_end + get_lag(read))
        {
            return report_lag(first, LagKind::Removal, get_lag(first));
        }
    }
    Ok(())
}
