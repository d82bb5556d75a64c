//! `scopeleak cleanup`: removes the canaries that a run left in the target.

use std::path::PathBuf;

use super::exit::{Exit, Failure};
use super::options::LoadOptions;
use super::{console, signals};
use crate::check::{self, run_directory};
use crate::discovery;
use crate::history::Cleanup;

#[derive(clap::Args)]
pub struct CleanupArguments {
    /// The run's output directory
    #[arg(value_name = "DIR")]
    run_directory: PathBuf,
    /// The scenario file, if it has moved since the run
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,
    #[command(flatten)]
    load: LoadOptions,
}

pub async fn run_command(arguments: CleanupArguments) -> Result<Exit, Failure> {
    signals::exit_on_signal().map_err(Failure::usage)?;
    let run_directory = arguments.run_directory.display();
    let ledgers = run_directory::list_ledgers(&arguments.run_directory)
        .map_err(|error| Failure::usage(format!("cannot read {run_directory}: {error}")))?;
    if ledgers.is_empty() {
        console::print_warning(format_args!(
            "{run_directory} contains no ledger: either it is not a run's output directory, or that run sent no requests"
        ));
    }
    let (mut exit, mut removed_count, mut unverified_count) = (Exit::Success, 0, 0);
    for ledger in ledgers {
        let (scenario, options) = (arguments.scenario.as_deref(), arguments.load.to_options());
        let cleanup = if ledger.ends_with(discovery::LEDGER_FILE) {
            let result = discovery::clean_up(&ledger, scenario, &options).await;
            result.map_err(Failure::usage)?
        } else {
            let result = check::clean_up(&ledger, scenario, options).await;
            result.map_err(Failure::usage)?.unwrap_or_default()
        };
        console::print(format_leftovers(&cleanup));
        removed_count += cleanup.removed;
        unverified_count += cleanup.unverified;
        if !cleanup.failed.is_empty() {
            exit = Exit::Unfinished;
        }
    }
    console::print(format_args!(
        "Canaries removed, or already absent: {removed_count}\n"
    ));
    if unverified_count > 0 {
        console::print(format_args!(
            "Canaries deleted, with no read path to verify it: {unverified_count}\n"
        ));
    }
    Ok(exit)
}

pub fn format_leftovers(cleanup: &Cleanup) -> String {
    let lines = [("Not removed", &cleanup.failed), ("Left", &cleanup.kept)]
        .into_iter()
        .flat_map(|(heading, list)| {
            list.iter().map(move |leftover| {
                format!(
                    "{heading}: {} in {}: {}\n",
                    leftover.count, leftover.store, leftover.reason
                )
            })
        });
    lines.collect()
}
