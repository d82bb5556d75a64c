//! Decides when each case runs.

mod ban_risk;
pub mod barrier;
pub mod connections;
pub mod groups;
pub mod job;
pub mod job_context;
pub mod preflight;
mod prompts;
pub mod read_case;
pub mod read_context;
pub mod read_order;
pub mod read_runner;
mod receivers;
pub mod reproduction;
pub mod rerun;
pub mod seats;
