//! Lists the endpoints that a scenario does not call.

mod coverage;

pub use coverage::list_uncovered_operations;
