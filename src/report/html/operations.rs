//! The operations of a described API, as groups that the page shows collapsed.

use serde::Serialize;

use crate::judge::{Coverage, OperationStatus};
use crate::report::text::escape_unprintable;

#[derive(Serialize)]
pub(super) struct OperationGroup {
    /// The CSS class.
    status: &'static str,
    /// Prose in which backticks mark code.
    title: String,
    operations: Vec<String>,
}

pub(super) fn list_operation_groups(coverage: &Coverage) -> Vec<OperationGroup> {
    let escape = |text: &str| escape_unprintable(text).into_owned();
    let group_by_status = |expected, status, title: &str| OperationGroup {
        status,
        title: title.into(),
        operations: (coverage.operations.iter())
            .filter(|entry| entry.status == expected)
            .map(|entry| escape(&entry.operation))
            .collect(),
    };
    let untested = coverage.untested.iter().map(|group| OperationGroup {
        status: "skipped",
        title: format!("Not tested: {}", escape(&group.reason)),
        operations: group.operations.iter().map(|name| escape(name)).collect(),
    });
    let tested = [
        group_by_status(OperationStatus::Leak, "leak", "Leaked"),
        group_by_status(OperationStatus::Held, "held", "Held"),
    ];
    (tested.into_iter().chain(untested))
        .filter(|group| coverage.described && !group.operations.is_empty())
        .collect()
}
