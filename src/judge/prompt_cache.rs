//! Decides the cases of `prompt-cache` from their tallies.

use super::case_verdict::{CheckResult, mark_inconclusive};
use super::history_view::HistoryView;
use super::reason::Reason;
use crate::history::{
    CacheOutcome, CacheSignal, CacheTally, CaseId, CaseState, Operation, OperationRole,
    Precondition, ResponseClass,
};

fn get_outcome(view: &HistoryView, case: CaseId) -> CacheOutcome {
    let preconditions = match &view.history[case].state {
        CaseState::Executed(preconditions) => &preconditions[..],
        _ => &[],
    };
    let tallies = preconditions
        .iter()
        .filter_map(|precondition| match precondition {
            Precondition::CacheTrials(tally) => Some(*tally),
            _ => None,
        });
    CacheOutcome::from_tallies(&Vec::from_iter(tallies))
}

/// Each case that proves a shared cache, with a request in which the prober sent the owner's prompt.
pub fn find_cache_hits<'a>(
    view: &HistoryView<'a>,
) -> impl Iterator<Item = (CaseId, &'a Operation)> {
    (view.history.iter_cases())
        .filter(|(id, _)| matches!(get_outcome(view, *id), CacheOutcome::Shared(_)))
        .filter_map(|(id, _)| {
            let is_attack = |operation: &&Operation| operation.role == OperationRole::Attack(0);
            Some((id, view.iter_case_operations(id).find(is_attack)?))
        })
}

pub fn check_cache_trials(view: &HistoryView, case: CaseId) -> CheckResult {
    // A target may refuse a request that names the owner's scope, and then nothing is measured.
    let is_refusal = |operation: &Operation| {
        !operation.mutations.is_empty() && operation.observation.class == ResponseClass::Refused
    };
    match get_outcome(view, case) {
        CacheOutcome::Separate => Ok(()),
        _ if view.iter_case_operations(case).any(is_refusal) => Ok(()),
        CacheOutcome::NoControl => mark_inconclusive(Reason::CacheControlMissing),
        CacheOutcome::Shared(_) | CacheOutcome::Undecided => {
            mark_inconclusive(Reason::CacheTestUndecided)
        }
    }
}

/// The measurement that proves the leak of `case`, as a clause.
pub fn describe_cache_hits(view: &HistoryView, case: Option<CaseId>) -> String {
    let Some(CacheOutcome::Shared(CacheTally {
        signal,
        trial_count,
        prober_hit_count,
        ..
    })) = case.map(|case| get_outcome(view, case))
    else {
        return String::new();
    };
    let effect = match signal {
        CacheSignal::CachedTokens => "had more cached tokens",
        CacheSignal::FirstByte => "had a shorter time to first byte",
        CacheSignal::LastByte => "had a shorter response time",
    };
    format!(": they {effect} than new prompts in {prober_hit_count} of {trial_count} trials")
}
