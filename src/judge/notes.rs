//! The notes in a report: observations that change no verdict.

use std::collections::BTreeSet;

use super::history_view::HistoryView;
use super::reason::format_seconds;
use super::report::Finding;
use crate::history::{OperationRole, PathKind, ResponseClass};

pub fn list_notes(view: &HistoryView, findings: &[Finding]) -> Vec<String> {
    let history = view.history;
    let (mut server_error_paths, mut leftover_paths) = (BTreeSet::new(), BTreeSet::new());
    for operation in &view.operations {
        let observation = &operation.observation;
        if observation.class == ResponseClass::ServerError
            && matches!(operation.role, OperationRole::Attack(_))
            && view.is_conclusive(operation)
        {
            server_error_paths.insert(operation.path);
        }
        let mut markers = observation
            .marker_matches
            .iter()
            .map(|marker_match| marker_match.marker);
        if history[operation.path].kind != PathKind::Change
            && markers.any(|marker| !view.canaries.contains_key(&marker))
        {
            leftover_paths.insert(operation.path);
        }
    }
    let mut notes = Vec::new();
    for path in server_error_paths {
        notes.push(format!(
            "{} responds to some attack requests with a server error. Nothing leaked, but a refusal would be safer",
            view.format_path(path)
        ));
    }
    for path in leftover_paths {
        notes.push(format!(
            "{} holds markers of another run. `scopeleak cleanup` on that run's directory removes what it can",
            view.format_path(path)
        ));
    }
    for (&path, lag) in &view.removal_lags {
        notes.push(format!(
            "removals took up to {} to become visible on {}, and its `settle` is {}: raise `settle`",
            format_seconds(lag.any),
            view.format_path(path),
            format_seconds(history[history[path].store].settle),
        ));
    }
    let unverified_count = history.end.as_ref().map_or(0, |end| end.cleanup.unverified);
    if unverified_count > 0 {
        notes.push(format!(
            "the removal of {unverified_count} canaries was accepted, but no read could verify it: that requires a read path that stores nothing"
        ));
    }
    let has_all_cases = !history.run.is_filtered() && !history.run.is_sharded();
    for accept in &history.run.accept {
        let is_matched = |finding: &Finding| finding.accepted.as_ref() == Some(accept);
        if !view.is_acceptance_active(accept) {
            notes.push(format!(
                "the acceptance of {} ended on {}",
                accept.probe, accept.until
            ));
        } else if has_all_cases && !findings.iter().any(is_matched) {
            notes.push(format!(
                "the acceptance of {} matched no finding, and can be removed",
                accept.probe
            ));
        }
    }
    notes
}
