//! Whether a marker that was visible after its removal is a leak, or only lag.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use crate::history::{
    CanaryId, Case, CaseId, CaseState, History, Micros, Mutations, Operation, OperationRole,
    PathId, PrincipalId, ProbeId, get_removal_grace_period, get_required_miss_count,
    is_removal_read,
};

type PollKey = (
    Option<CaseId>,
    PathId,
    PrincipalId,
    OperationRole,
    Mutations,
);

/// The reads after a removal, grouped into repetitions of one request, each group in order.
pub struct RemovalPolls<'a> {
    history: &'a History,
    polls: IndexMap<PollKey, Vec<&'a Operation>>,
}

#[derive(Clone, Copy, PartialEq)]
enum PollResult {
    /// The marker was gone from the read that began at this time, and stayed gone.
    Delayed(Micros),
    /// Polling was interrupted, or the marker may come from a copy that the run caused.
    Undecided,
    Persisted,
}

fn get_poll_key(read: &Operation) -> PollKey {
    (read.case, read.path, read.caller, read.role, read.mutations)
}

/// The longest delay of a removal on one path.
#[derive(Clone, Copy, Default)]
pub struct RemovalLag {
    /// For any removal, including a revocation or a logout.
    pub any: Micros,
    /// For a delete, an erase or an expiry.
    pub data: Micros,
}

impl<'a> RemovalPolls<'a> {
    pub fn new(history: &'a History, operations: &[&'a Operation]) -> Self {
        let mut polls: IndexMap<_, Vec<_>> = IndexMap::new();
        for &read in operations {
            if is_removal_read(read.role, read.mutations) {
                polls.entry(get_poll_key(read)).or_default().push(read);
            }
        }
        Self { history, polls }
    }

    /// `None` if none of `reads` returned the canary.
    fn evaluate_poll(&self, reads: &[&Operation], canary: CanaryId) -> Option<PollResult> {
        let history = self.history;
        let last_index = reads
            .iter()
            .rposition(|read| read.observation.contains_marker(history[canary].marker))?;
        let (first, misses) = (reads[0], &reads[last_index + 1..]);
        let path = &history[first.path];
        if misses.len() >= get_required_miss_count(path.writes) {
            return Some(PollResult::Delayed(misses[0].start));
        }
        let grace_period = get_removal_grace_period(history[path.store].settle, 0);
        let is_finished =
            (first.case).is_none_or(|case| matches!(history[case].state, CaseState::Executed(_)));
        Some(
            match is_finished || reads[last_index].start >= first.start + grace_period {
                true => PollResult::Persisted,
                false => PollResult::Undecided,
            },
        )
    }

    /// Whether `operation`, which returned `canary` after its removal had settled, is a leak.
    pub fn has_outlived_removal(&self, operation: &Operation, canary: CanaryId) -> bool {
        if let Some(reads) = self.polls.get(&get_poll_key(operation)) {
            return self.evaluate_poll(reads, canary) == Some(PollResult::Persisted);
        }
        // A killed run may have ended before the poll that distinguishes lag from a leak.
        let history = self.history;
        let is_pending_revocation = |case: &Case| {
            case.probe == ProbeId::Revocation
                && case.state == CaseState::Planned
                && case
                    .pair
                    .is_some_and(|pair| pair.prober == operation.caller)
        };
        if history.end.is_none() && history.cases.iter().any(is_pending_revocation) {
            return false;
        }
        // For any other request of a former peer, the poll that follows it on its path decides.
        !self.polls.values().any(|reads| {
            let last = reads[reads.len() - 1];
            let is_later = last.path == operation.path && last.start > operation.start;
            last.caller == operation.caller
                && last.mutations.contains(Mutations::REVOKED)
                && (is_later && last.round == operation.round
                    || self.evaluate_poll(reads, canary) == Some(PollResult::Undecided))
        })
    }

    /// The paths on which a removal took effect later than `settle`.
    pub fn measure_lags(&self) -> BTreeMap<PathId, RemovalLag> {
        let history = self.history;
        let mut lags: BTreeMap<PathId, RemovalLag> = BTreeMap::new();
        for reads in self.polls.values() {
            let first = reads[0];
            let result = (first.role.get_requested_canary())
                .and_then(|canary| self.evaluate_poll(reads, canary));
            let Some(PollResult::Delayed(removal_time)) = result else {
                continue;
            };
            // The first read began when the removal had settled.
            let lag = history[history[first.path].store].settle + removal_time - first.start;
            let path_lag = lags.entry(first.path).or_default();
            path_lag.any = path_lag.any.max(lag);
            if first.mutations.contains(Mutations::ERASED)
                && !first.mutations.contains(Mutations::TOKEN)
            {
                path_lag.data = path_lag.data.max(lag);
            }
        }
        lags
    }
}
