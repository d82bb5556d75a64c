//! `scopeleak doctor`: checks that a scenario's first run can work.

use std::fmt::Write as _;
use std::path::PathBuf;
use std::sync::Arc;

use super::exit::{Exit, Failure};
use super::options::LoadOptions;
use super::{console, signals};
use crate::check::doctor::{CheckStatus, UNSETTLED_FACTS, diagnose_scenario};
use crate::engine::Monitor;
use crate::report::terminal::escape_line;
use crate::scenario::Scenario;

#[derive(clap::Args)]
pub struct DoctorArguments {
    scenario: PathBuf,
    /// The directory for the ledger [default: a new directory under reports/]
    #[arg(long = "out", value_name = "DIR")]
    output_directory: Option<PathBuf>,
    #[command(flatten)]
    load: LoadOptions,
}

pub async fn run_command(arguments: DoctorArguments) -> Result<Exit, Failure> {
    let scenario = Scenario::load(&arguments.scenario).map_err(Failure::usage)?;
    let monitor = Arc::new(Monitor::default());
    signals::stop_run_on_signal(monitor.clone()).map_err(Failure::usage)?;
    let (options, output_directory) = (
        arguments.load.to_options(),
        arguments.output_directory.as_deref(),
    );
    let diagnosis = diagnose_scenario(scenario, options, monitor, output_directory).await;
    let diagnosis = diagnosis.map_err(Failure::usage)?;

    let mut text = String::new();
    for check in &diagnosis.checks {
        let status = match check.status {
            CheckStatus::Passed => "ok",
            CheckStatus::Warning => "warning",
            CheckStatus::Failed => "FAILED",
        };
        let _ = writeln!(
            text,
            "{}",
            escape_line(&format!("{status:7} {}: {}", check.subject, check.message))
        );
    }
    if !diagnosis.facts.is_empty() {
        let _ = writeln!(
            text,
            "\nAgentCore Memory, as scopeleak {} observed it. This part holds no account data: please send it to us.",
            env!("CARGO_PKG_VERSION")
        );
        diagnosis
            .facts
            .iter()
            .for_each(|fact| text.extend(["  ", fact, "\n"]));
        let _ = writeln!(text, "  Not tested: {UNSETTLED_FACTS}");
    }
    let has_failure = diagnosis
        .checks
        .iter()
        .any(|check| check.status == CheckStatus::Failed);
    let _ = match has_failure {
        true => writeln!(
            text,
            "\nFix what failed before a run. The ledger is in {}.",
            diagnosis.directory.display()
        ),
        false => writeln!(
            text,
            "\nThe scenario is ready. Nothing was probed: `scopeleak run` does that."
        ),
    };
    console::print(text);
    Ok(if has_failure {
        Exit::Inconclusive
    } else {
        Exit::Success
    })
}
