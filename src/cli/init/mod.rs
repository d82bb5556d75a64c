//! `scopeleak init`: writes an initial scenario.

mod agentcore;
mod command;
mod templates;

pub use command::{InitArguments, run_command};
