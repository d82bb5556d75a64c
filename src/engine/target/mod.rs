//! Executes operations: over the network, or in a dry run.

pub mod dry_run;
pub mod interface;
pub mod network;
