//! Finds outages: spans in which a path returned no marker even to owners. An empty response to an
//! attack during one proves nothing.

use std::collections::HashMap;
use std::ops::Range;

use crate::history::{CanaryId, History, Micros, Operation, OperationRole, ResponseClass};

/// The consecutive misses that make an outage, if their canaries had been readable but may not have
/// reached every replica. One miss of a settled canary counts as this many.
const MIN_OUTAGE_MISSES: u32 = 3;

/// Returns the outages of each path, in order. One spans from the last response with a marker
/// before a missed control to the first one after it.
///
/// `operations` are sorted by start time. `iter_passed_reads(control, canary)` yields the reads with
/// the caller and path of `control` that pass as a control for `canary`.
pub fn find_outages<'a, Reads: Iterator<Item = &'a Operation>>(
    history: &History,
    operations: &[&'a Operation],
    iter_passed_reads: impl Fn(&'a Operation, CanaryId) -> Reads,
) -> Vec<Vec<Range<Micros>>> {
    let mut write_times: HashMap<CanaryId, Micros> = HashMap::new();
    let mut outages = vec![Vec::new(); history.paths.len()];
    // For each path: when it last returned a marker, and the weighted count of misses since then.
    let mut path_states = vec![(0, 0); history.paths.len()];
    for &operation in operations {
        let (path_index, path) = (operation.path.index(), &history[operation.path]);
        let (last_marker_time, miss_count) = &mut path_states[path_index];
        match operation.role {
            OperationRole::Seed(canary) => _ = write_times.insert(canary, operation.end),
            _ if !operation.observation.marker_matches.is_empty() => {
                if std::mem::take(miss_count) >= MIN_OUTAGE_MISSES {
                    outages[path_index].push(*last_marker_time..operation.end);
                }
                *last_marker_time = operation.start;
            }
            OperationRole::Control(canary)
                if !path.is_model && !path.lists_ids && !history[operation.caller].is_lookalike =>
            {
                let is_miss = matches!(
                    operation.observation.class,
                    ResponseClass::Success | ResponseClass::Refused
                );
                let passed_reads = || iter_passed_reads(operation, canary);
                // A canary that is never returned again fails its own controls instead.
                if !is_miss || !passed_reads().any(|read| read.start > operation.start) {
                    continue;
                }
                let is_settled = (write_times.get(&canary))
                    .is_some_and(|time| operation.start > time + history[path.store].settle);
                *miss_count += match is_settled {
                    true => MIN_OUTAGE_MISSES,
                    false => u32::from(passed_reads().any(|read| read.end < operation.start)),
                };
            }
            _ => {}
        }
    }
    outages
}
