//! Groups the inconclusive and the skipped cases by their reason.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;

use super::history_view::format_location;
use super::reason::Reason;
use super::report::{CaseResult, Cause, Status};

/// The path on which a probe records a skip that applies to the whole store.
const WRITE_PATH: &str = "write";

struct CauseGroup {
    cause: Cause,
    /// It is listed after the groups without this flag.
    is_secondary: bool,
}

#[derive(Default)]
pub struct CauseGroups {
    texts: HashSet<Arc<str>>,
    problems: IndexMap<Arc<str>, CauseGroup>,
    skips: IndexMap<Arc<str>, CauseGroup>,
}

impl CauseGroups {
    /// Returns one shared allocation for equal texts, since thousands of cases can have the same.
    pub fn intern_text(&mut self, text: &str) -> Arc<str> {
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            self.texts.insert(text.clone());
            text
        })
    }

    /// Adds `case` if it is inconclusive or skipped. `line` is the scenario line of its path.
    pub fn add_case(&mut self, case: &CaseResult, reason: &Reason, line: u32) {
        let (groups, is_secondary) = match case.status {
            // What stopped the run matters more than the cases that it did not execute.
            Status::Inconclusive => (&mut self.problems, matches!(reason, Reason::NotExecuted(_))),
            Status::Skipped => (&mut self.skips, !reason.is_actionable_skip()),
            _ => return,
        };
        let text = case.reason.clone().unwrap_or_default();
        let group = groups.entry(text).or_insert_with(|| CauseGroup {
            cause: Cause::new(reason, line, Vec::new()),
            is_secondary,
        });
        let location = match case.prober.is_empty() && &*case.path == WRITE_PATH {
            true => case.store.to_string(),
            false => format_location(&case.store, &case.path),
        };
        group.cause.add_cases([location], [case.probe], 1);
    }

    /// Returns the problems and the skips, each in the order of the report.
    pub fn into_lists(mut self) -> (Vec<Cause>, Vec<Cause>) {
        (self.problems)
            .sort_by_cached_key(|_, group| (group.is_secondary, Reverse(group.cause.cases)));
        self.skips.sort_by_cached_key(|_, group| group.is_secondary);
        (
            self.problems
                .into_values()
                .map(|group| group.cause)
                .collect(),
            self.skips.into_values().map(|group| group.cause).collect(),
        )
    }
}
