//! Turns a history into cases and findings, as a pure function.

mod acceptance;
mod attribution;
pub mod boundary;
mod case_verdict;
mod causes;
mod clusters;
mod comparison;
mod comparisons;
mod controls;
mod coverage;
mod diagnosis;
mod findings;
mod history_view;
mod leaks;
mod merge;
mod metrics;
mod notes;
mod operations;
mod outages;
mod preconditions;
mod prompt_cache;
mod reason;
mod removals;
mod report;
mod retention;
mod root_cause;
#[cfg(test)]
mod tests;
mod timing;
mod verdict;

pub use comparison::create_baseline;
pub use coverage::{Coverage, OperationCoverage, OperationStatus, UntestedGroup};
pub use merge::{MergeError, merge_shards};
pub use report::*;
pub use verdict::{REPORT_VERSION, has_confirmed_leak, judge_history, list_reproduction_requests};
