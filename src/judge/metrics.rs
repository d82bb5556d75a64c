//! The request counts and the latency in a report.

use std::collections::HashMap;

use super::history_view::HistoryView;
use super::report::{Counts, Latency};
use crate::history::{History, Micros, OperationRole, ResponseClass};

/// Fills the counts that concern requests. The case counts are left at zero.
pub fn count_requests(view: &HistoryView) -> Counts {
    let (history, mut counts) = (view.history, Counts::default());
    // Whether the last control of each canary on each path passed.
    let mut control_results = HashMap::new();
    for operation in &view.operations {
        let (observation, path) = (&operation.observation, &history[operation.path]);
        let is_refused = observation.class == ResponseClass::Refused;
        counts.requests += observation.request_count as usize;
        if path.is_model && !is_refused {
            counts.model_calls += observation.request_count as usize;
        }
        counts.denied +=
            usize::from(is_refused && matches!(operation.role, OperationRole::Attack(_)));
        let may_be_empty =
            path.may_be_denied_to_owner() && observation.is_denied() || path.lists_ids;
        if let OperationRole::Control(canary) = operation.role
            && !history[operation.caller].is_lookalike
            && !may_be_empty
        {
            control_results.insert(
                (canary, operation.path),
                view.proves_readable(operation, canary),
            );
        }
    }
    counts.empty_owner_reads = control_results
        .values()
        .filter(|&&is_passed| !is_passed)
        .count();
    counts
}

/// `None` if no control read succeeded.
pub fn measure_read_latency(history: &History) -> Option<Latency> {
    let mut durations: Vec<Micros> = (history.operations.iter())
        .filter(|operation| {
            matches!(operation.role, OperationRole::Control(_))
                && operation.observation.class == ResponseClass::Success
        })
        .map(|control| control.end.saturating_sub(control.start))
        .collect();
    durations.sort_unstable();
    let to_millis = |micros: &Micros| *micros as f64 / 1e3;
    Some(Latency {
        median: to_millis(durations.get(durations.len() / 2)?),
        slowest: to_millis(durations.last()?),
    })
}
