//! Derives the status of each known operation from the results of its cases.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use super::coverage::{Coverage, OperationCoverage, OperationStatus};
use super::history_view::format_location;
use super::report::{CaseResult, Status};
use crate::history::{ApiOperation, CoverageGap, History, PathId, PathKind};

pub(super) fn measure_coverage(history: &History, cases: &[CaseResult]) -> Coverage {
    let mut cases_by_path: HashMap<(&str, &str), Vec<&CaseResult>> = HashMap::new();
    for case in cases {
        (cases_by_path.entry((&case.store, &case.path)).or_default()).push(case);
    }
    let list_cases = |path: &PathId| {
        let key = (&*history[history[*path].store].name, &*history[*path].name);
        cases_by_path.get(&key).cloned().unwrap_or_default()
    };
    let mut operations = match &history.api {
        Some(api) => api.operations.clone(),
        None => list_scenario_operations(history),
    };
    operations.sort_by_key(|operation| Reverse(operation.data_score));
    let entries = operations.iter().map(|operation| {
        let paths = operation.listed_paths.iter().chain(&operation.swept_paths);
        evaluate_operation(operation, &Vec::from_iter(paths.flat_map(list_cases)))
    });
    Coverage::new(history.api.is_some(), entries.collect())
}

/// The reads and changes that have a case between two principals.
fn list_scenario_operations(history: &History) -> Vec<ApiOperation> {
    let cases = history.cases.iter().filter(|case| case.pair.is_some());
    let paths: BTreeSet<PathId> = cases.map(|case| case.path).collect();
    (paths.into_iter())
        .filter(|id| history[*id].kind != PathKind::Sink)
        .map(|id| ApiOperation {
            name: format_location(&history[history[id].store].name, &history[id].name).into(),
            changes_data: history[id].kind == PathKind::Change || history[id].writes,
            data_score: 0,
            listed_paths: vec![id],
            swept_paths: Vec::new(),
            gap: None,
        })
        .collect()
}

fn evaluate_operation(operation: &ApiOperation, cases: &[&CaseResult]) -> OperationCoverage {
    let find_case = |statuses: &[Status]| {
        (cases.iter()).find(|case| statuses.contains(&case.status) && !case.prober.is_empty())
    };
    let inconclusive_case = find_case(&[Status::Inconclusive]);
    let status = if find_case(&[Status::Leak, Status::Accepted]).is_some() {
        OperationStatus::Leak
    } else if find_case(&[Status::Held, Status::Weak]).is_some() && inconclusive_case.is_none() {
        OperationStatus::Held
    } else if operation.gap == Some(CoverageGap::Excluded) {
        OperationStatus::Excluded
    } else {
        OperationStatus::Untested
    };
    // The last prober is the most distant one, to which every boundary applies.
    let skipped_case = cases.iter().rfind(|case| !case.prober.is_empty());
    let get_reason = || {
        let reason = (inconclusive_case.or(skipped_case)).and_then(|case| case.reason.clone());
        let gap = operation.gap.as_ref().unwrap_or(&CoverageGap::Unattacked);
        reason.unwrap_or_else(|| gap.to_string().into())
    };
    OperationCoverage {
        operation: operation.name.clone(),
        status,
        changes_data: operation.changes_data,
        reason: (!status.is_tested()).then(get_reason),
    }
}
