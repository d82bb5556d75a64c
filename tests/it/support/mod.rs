//! Runs the real binary, and the lab as its child, in a clean environment.
//!
//! ```ignore
//! let lab = Lab::start(&["list-trusts-path"]);
//! let outcome = Run::from_file("scenarios/lab.yaml").with_lab(&lab).finish();
//! outcome.assert_exit(1);
//! ```

mod audit;
mod command;
mod data;
mod faults;
mod lab;
pub mod notes;
mod parallel;
pub mod record_store;
mod redaction;
mod run;
mod semaphore;
pub mod socket_server;
pub mod stub;
mod wait;

pub use audit::assert_changes_confined;
pub use command::{
    build_isolated_command, build_scopeleak_command, get_placeholder_variable, read_number_variable,
};
pub use data::{compress_gzip, get_items, replace_required};
pub use faults::{build_fault_run, for_each_fault, for_each_fault_name};
pub use lab::Lab;
pub use parallel::for_each_parallel;
pub use redaction::assert_not_recorded;
pub use run::{Run, RunHandle, RunOutcome};
pub use scopeleak::lab::SIGNING_KEY;
pub use wait::wait_until;
