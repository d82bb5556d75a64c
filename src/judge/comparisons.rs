//! Judges the cases whose responses cannot hold a marker.

use super::case_verdict::{CheckResult, mark_inconclusive};
use super::diagnosis::{diagnose_failure, diagnose_missing_control};
use super::history_view::HistoryView;
use super::reason::Reason;
use crate::history::{Case, CaseState, Comparison, Operation, Precondition, ResponseClass};

/// The comparisons of `case` that prove a leak, each with `true` if the leak is a change. The
/// prober must have got the owner's response for two canaries.
pub fn list_matches(case: &Case) -> Vec<(Comparison, bool)> {
    let CaseState::Executed(preconditions) = &case.state else {
        return Vec::new();
    };
    let mut matches: Vec<_> = (preconditions.iter())
        .filter_map(|precondition| match *precondition {
            Precondition::DistinctResponse(comparison) => Some((comparison, false)),
            Precondition::Unchanged(comparison) => Some((comparison, true)),
            _ => None,
        })
        .filter(|(comparison, is_change)| match is_change {
            true => comparison.matched_count > 0,
            false => comparison.is_match(),
        })
        .collect();
    let is_repeated = (matches.iter()).any(|(other, _)| other.canary != matches[0].0.canary);
    matches.retain(|(_, is_change)| *is_change || is_repeated);
    matches
}

/// Checks that the path worked for the owner before and after the attack and for the prober after
/// it, and that the attack's response is explained.
pub fn check_distinct_response(view: &HistoryView, comparison: Comparison) -> CheckResult {
    let Some(attack) = view.find_operation_by_start(comparison.attack_start) else {
        return mark_inconclusive(Reason::IncompleteHistory);
    };
    let owner = view.history[comparison.canary].owner;
    for (reader, is_after) in [(owner, false), (owner, true), (attack.caller, true)] {
        let is_in_window = |read: &&&Operation| match is_after {
            true => read.start >= attack.end,
            false => read.end <= attack.start,
        };
        let mut reads = view.reads(attack.path, reader).iter().filter(is_in_window);
        if !(reads.clone()).any(|read| read.observation.class == ResponseClass::Success) {
            return mark_inconclusive(match reads.next_back() {
                Some(read) => diagnose_failure(view, read),
                None => diagnose_missing_control(view, attack.path),
            });
        }
    }
    match comparison.unexplained_count {
        0 => Ok(()),
        _ => mark_inconclusive(Reason::UndecidedComparison),
    }
}
