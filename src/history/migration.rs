//! Brings a history of an earlier format version up to date.

use std::collections::HashMap;

use super::identity::Identity;
use super::mutations::Mutations;
use super::observation::ResponseClass;
use super::record::{Case, CaseState, Operation, OperationRole, PathInfo};

/// In version 1, a widened read with at least this many foreign records was inconclusive.
const MIN_FOREIGN_RECORDS: u32 = 3;

/// Up to version 2, only the text of a skip told whether the user could act on it.
pub(super) fn migrate_from_version_2(cases: &mut [Case]) {
    const VERBS: [&str; 4] = ["add ", "pass ", "use ", "mark "];
    for case in cases {
        if let CaseState::Skipped(text) = &case.state
            && !VERBS.iter().any(|verb| text.contains(verb))
        {
            case.state = CaseState::Untestable(text.clone());
        }
    }
}

/// Derives [`Operation::unexplained_count`] from the record counts of version 1.
pub(super) fn migrate_from_version_1(
    principals: &[Identity],
    paths: &[PathInfo],
    operations: &mut [Operation],
) {
    let count_unmarked = |read: &Operation| {
        let own_count = read
            .own_record_count
            .max(read.observation.marker_matches.len() as u32);
        read.observation.record_count.saturating_sub(own_count)
    };
    let (mut by_reader, mut by_path) = (HashMap::new(), HashMap::new());
    for read in operations.iter() {
        let is_control = matches!(read.role, OperationRole::Control(_));
        if is_control || matches!(read.role, OperationRole::OptionalControl(_)) {
            let max_count = by_reader
                .entry((paths[read.path.index()].store, read.caller))
                .or_insert(0);
            *max_count = count_unmarked(read).max(*max_count);
        }
        if is_control && !principals[read.caller.index()].is_lookalike {
            let max_count = by_path.entry(read.path).or_insert(0);
            *max_count = count_unmarked(read).max(*max_count);
        }
    }
    for operation in operations {
        let (path, observation) = (&paths[operation.path.index()], &operation.observation);
        let legitimate_count = (by_reader.get(&(path.store, operation.caller)))
            .or(by_path.get(&operation.path))
            .map_or(0, |count| *count);
        let has_no_own_record = observation.marker_matches.is_empty()
            && !operation.has_own_id
            && operation.own_record_count == 0;
        let is_crowded = has_no_own_record && path.is_list
            || count_unmarked(operation) >= legitimate_count + MIN_FOREIGN_RECORDS
                && (has_no_own_record || operation.mutations.contains(Mutations::SCOPE));
        if is_crowded
            && operation.mutations.is_wide()
            && !path.writes
            && observation.class == ResponseClass::Success
            && observation.record_count >= MIN_FOREIGN_RECORDS
        {
            operation.unexplained_count = count_unmarked(operation);
        }
    }
}
