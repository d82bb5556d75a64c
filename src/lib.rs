//! Plants canaries in a multi-tenant system and reports each one that crosses a boundary.
//!
//! [`Check`] runs a scenario from a Rust test. This one probes the embedded lab with one fault enabled:
//!
//! ```
//! use scopeleak::lab::{self, Lab};
//! use scopeleak::{Check, Scenario, Verdict};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let faults = vec!["list-trusts-path".into()];
//! let lab = Lab::start(lab::Options { faults, ..Default::default() }).await?;
//! let env = |name: &str| match name {
//!     "AGENT_URL" => Some(lab.url().to_string()),
//!     _ => Some(lab::SIGNING_KEY.to_string()),
//! };
//! let scenario = Scenario::parse(include_str!("../scenarios/lab-demo.yaml"), "demo.yaml", &env)?;
//! let directory = tempfile::tempdir()?;
//!
//! let mut check = Check::new(scenario);
//! check.options.rate = Some(10_000.0);
//! let report = check.run(Some(directory.path())).await?.report;
//!
//! assert_eq!(report.verdict, Verdict::Leak);
//! assert_eq!(report.findings[0].probe.name(), "actor-swap");
//! # Ok(())
//! # }
//! ```

mod auth;
mod canary;
mod catalog;
mod check;
mod cli;
mod content;
mod discovery;
mod engine;
#[cfg(any(fuzzing, test))]
#[doc(hidden)]
pub mod fuzzing;
mod history;
mod judge;
pub mod lab;
mod probe;
mod probe_id;
mod rate_limiter;
mod report;
mod scenario;
mod transport;

pub use check::{Check, CheckError, Checked};
/// The binary's entry point, which is not part of the library's API.
#[doc(hidden)]
pub use cli::main as run_cli;
pub use engine::{Monitor, Options, Progress};
pub use history::{CaseGroup, Cleanup, FindingName, Leftover, Provenance, Shard, Stop};
pub use judge::{
    CaseResult, Cause, Comparison, Counts, Coverage, Evidence, Finding, Harm, Latency,
    OperationCoverage, OperationStatus, Party, Report, Reproduced, Status, UntestedGroup, Verdict,
};
pub use probe_id::ProbeId;
pub use scenario::{Scenario, ScenarioError};
