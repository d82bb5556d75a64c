//! Checks that the control reads before and after a case passed.

use super::case_verdict::{CaseVerdict, CheckResult, mark_inconclusive};
use super::diagnosis::{diagnose_failure, diagnose_missing_control};
use super::history_view::HistoryView;
use super::reason::Reason;
use crate::history::{
    CanaryId, Micros, Operation, OperationRole, PathId, PathKind, PrincipalId, ResponseClass,
};

/// When a control must have run.
#[derive(Clone, Copy)]
pub enum ControlWindow {
    Before(Micros),
    /// After `end`, with no failure of the reader's controls since `start`.
    After {
        start: Micros,
        end: Micros,
    },
}

/// Checks that a control of any principal other than a look-alike passed on `path` after `time`.
pub fn check_path_works_after(view: &HistoryView, path: PathId, time: Micros) -> CheckResult {
    let controls = view.controls(path);
    let Some(last) = controls.last() else {
        return mark_inconclusive(diagnose_missing_control(view, path));
    };
    if (controls.iter().rev()).any(|control| control.start > time && view.is_passed(control)) {
        return Ok(());
    }
    let window = ControlWindow::After {
        start: time,
        end: time,
    };
    check_control(view, last.caller, path, None, window)
}

/// True if `reader` has controls on `path`, and every one was denied.
fn are_controls_denied(view: &HistoryView, path: PathId, reader: PrincipalId) -> bool {
    let reads = view.reads(path, reader);
    !reads.is_empty()
        && reads.iter().all(|read| {
            read.observation.class == ResponseClass::Refused && read.observation.is_denied()
        })
}

/// True if a policy denies `path` to `reader` even for its own data.
pub fn is_denied_to_owner(view: &HistoryView, path: PathId, reader: PrincipalId) -> bool {
    view.history[path].may_be_denied_to_owner() && are_controls_denied(view, path, reader)
}

/// Checks that `reader` read `canary` on `path` within `window`. If `canary` is `None`, any of the
/// reader's own canaries counts.
pub fn check_control(
    view: &HistoryView,
    reader: PrincipalId,
    path: PathId,
    canary: Option<CanaryId>,
    window: ControlWindow,
) -> CheckResult {
    if is_denied_to_owner(view, path, reader) {
        return check_control_on_other_paths(view, reader, path, canary, window);
    }
    let (path_info, reads) = (&view.history[path], view.reads(path, reader));
    let is_passed = |read: &Operation| {
        (canary.or(read.role.get_requested_canary()))
            .is_some_and(|canary| view.proves_readable(read, canary))
    };
    let is_in_window = |read: &Operation| match window {
        ControlWindow::Before(time) => read.end < time,
        ControlWindow::After { end, .. } => read.start > end,
    };
    if let Some(passed) = reads
        .iter()
        .find(|read| is_in_window(read) && is_passed(read))
    {
        let ControlWindow::After { start, .. } = window else {
            return Ok(());
        };
        // If the reader was banned or disconnected in between, its attack requests prove nothing.
        let has_passed_before = |read: &Operation| {
            (reads.iter())
                .any(|other| other.end < read.start && other.role == read.role && is_passed(other))
        };
        let interruption = (reads.iter())
            .filter(|read| (start..passed.start).contains(&read.start))
            .find(|read| match read.observation.status {
                Some(401) => true,
                Some(403 | 406) => {
                    matches!(read.role, OperationRole::Control(_)) && has_passed_before(read)
                }
                _ => {
                    matches!(read.observation.class, ResponseClass::Failed(_))
                        && has_passed_before(read)
                }
            });
        return interruption.map_or(Ok(()), |read| {
            mark_inconclusive(diagnose_failure(view, read))
        });
    }
    let is_relevant = |read: &&&Operation| {
        is_in_window(read)
            && (canary.is_none() || read.role.get_requested_canary() == canary || path_info.is_list)
    };
    let failure = (reads.iter())
        .filter(|read| matches!(read.role, OperationRole::Control(_)))
        .rfind(is_relevant)
        .or_else(|| reads.iter().rfind(is_relevant));
    let lacks_own_id =
        |read: &&Operation| read.observation.class == ResponseClass::Success && !read.has_own_id;
    match failure {
        Some(_) if path_info.lists_ids && reads.iter().all(lacks_own_id) => {
            Err(CaseVerdict::Skipped(Reason::EmptyIdList))
        }
        Some(read) => mark_inconclusive(diagnose_failure(view, read)),
        None => mark_inconclusive(diagnose_missing_control(view, path)),
    }
}

/// A control on any other read path of the same store replaces one on `denied_path`.
fn check_control_on_other_paths(
    view: &HistoryView,
    reader: PrincipalId,
    denied_path: PathId,
    canary: Option<CanaryId>,
    window: ControlWindow,
) -> CheckResult {
    let history = view.history;
    let is_usable = |&path: &PathId| {
        history[path].store == history[denied_path].store
            && history[path].kind == PathKind::Read
            && !history[path].lists_ids
            && !view.reads(path, reader).is_empty()
            && !are_controls_denied(view, path, reader)
    };
    (history.iter_path_ids().filter(is_usable))
        .map(|path| check_control(view, reader, path, canary, window))
        .min_by_key(Result::is_err)
        .unwrap_or_else(|| mark_inconclusive(Reason::AllPathsDenied))
}
