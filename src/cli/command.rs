//! Parses the command line and dispatches to a subcommand.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use super::console::Console;
use super::exit::{Exit, Failure};
use super::{alarm, cleanup, demo, discover, doctor, init, lab, plan, report, run, scan, schema};

/// Plants a marker for each tenant and actor, probes every retrieval path as the wrong caller,
/// and reports each marker that crosses a boundary.
#[derive(Parser)]
#[command(name = "scopeleak", version)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    console: Console,
}

#[derive(Subcommand)]
enum Command {
    /// Run a scenario against the embedded lab, first with faults and then without
    Demo(demo::DemoArguments),
    /// Plant markers, probe as the wrong caller, and report what crosses a boundary
    Run(run::RunArguments),
    /// Validate a scenario, and list its cases, skips and request counts. Sends no requests
    Plan(plan::PlanArguments),
    /// Check hosts, logins, permissions and controls, and measure the lag. Probes nothing
    Doctor(doctor::DoctorArguments),
    /// Remove the canaries that an interrupted or crashed run left in the target
    Cleanup(cleanup::CleanupArguments),
    /// Regenerate a run's reports offline, or merge those of its shards
    Report(report::ReportArguments),
    /// Find the stores of a live API from its description, and write a verified scenario
    Discover(discover::DiscoverArguments),
    /// Write a scenario, from a template or an OpenAPI document
    Init(init::InitArguments),
    /// Serve the embedded target on loopback, with switchable faults
    Lab(lab::LabArguments),
    /// Find markers in files, directories, archives or standard input
    Scan(scan::ScanArguments),
    /// Print a scenario's CloudWatch alarms, or create them
    Alarm(alarm::AlarmArguments),
    /// Print the JSON Schema of scenario files, for an editor
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// Parses this process's arguments and runs the command.
pub fn main() -> ExitCode {
    let arguments = CommandLine::parse();
    arguments.console.init_logging();
    // A run is I/O-bound, so a single thread avoids the cost of cross-thread wakeups.
    let mut builder = match arguments.command {
        Command::Lab(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let result = builder
        .enable_all()
        .build()
        .map_err(Failure::usage)
        .and_then(|runtime| {
            let result = runtime.block_on(dispatch_command(arguments.command, arguments.console));
            // A blocked DNS lookup must not keep the process alive past `--timeout`.
            runtime.shutdown_background();
            result
        });
    result.unwrap_or_else(Failure::print).into()
}

async fn dispatch_command(command: Command, console: Console) -> Result<Exit, Failure> {
    match command {
        Command::Demo(arguments) => demo::run_command(arguments, console).await,
        Command::Run(arguments) => run::run_command(arguments, console).await,
        Command::Plan(arguments) => plan::run_command(arguments, console).await,
        Command::Doctor(arguments) => doctor::run_command(arguments).await,
        Command::Cleanup(arguments) => cleanup::run_command(arguments).await,
        Command::Report(arguments) => report::run_command(arguments, console).await,
        Command::Discover(arguments) => discover::run_command(arguments).await,
        Command::Init(arguments) => init::run_command(arguments).await,
        Command::Schema => schema::print_schema(),
        Command::Completions { shell } => schema::print_completions(shell, CommandLine::command()),
        Command::Lab(arguments) => lab::run_command(arguments).await,
        Command::Scan(arguments) => scan::run_command(arguments),
        Command::Alarm(arguments) => alarm::run_command(arguments).await,
    }
}
