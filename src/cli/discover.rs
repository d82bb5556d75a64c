//! `scopeleak discover`: finds the stores of a live target, and writes a scenario.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use super::cleanup::format_leftovers;
use super::exit::{Exit, Failure};
use super::options::LoadOptions;
use super::{console, signals};
use crate::discovery::{Discovered, Discovery, DiscoveryError};
use crate::engine::Monitor;
use crate::history::Stop;

#[derive(clap::Args)]
pub struct DiscoverArguments {
    /// A scenario with principals, auth and base_url, and no stores
    accounts: PathBuf,
    /// The API's OpenAPI 3 or Swagger 2 document, in JSON or YAML (repeatable)
    #[arg(long, value_name = "URL_OR_FILE")]
    openapi: Vec<String>,
    /// A HAR file, of which only the routes are used (repeatable)
    #[arg(long, value_name = "FILE")]
    har: Vec<String>,
    /// The file to write, which must not exist
    #[arg(
        long = "out",
        short = 'o',
        value_name = "FILE",
        default_value = "scenario.yaml"
    )]
    output_path: PathBuf,
    /// List what would be called and what is left alone. Only the document is fetched
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    load: LoadOptions,
}

pub async fn run_command(arguments: DiscoverArguments) -> Result<Exit, Failure> {
    let (started_at, monitor) = (Instant::now(), Arc::new(Monitor::default()));
    let documents = [
        ("openapi", &arguments.openapi[..]),
        ("har", &arguments.har[..]),
    ];
    let discovery = Discovery::new(
        &arguments.accounts,
        documents,
        arguments.load.to_options(),
        monitor.clone(),
    )
    .map_err(convert_error)?;
    if arguments.dry_run {
        return console::print_result(&discovery.describe_plan().await.map_err(convert_error)?);
    }
    let name = arguments.output_path.to_string_lossy();
    if arguments.output_path.symlink_metadata().is_ok() {
        return Err(Failure::usage(format!(
            "{name} exists already: choose another name with --out"
        )));
    }
    signals::stop_run_on_signal(monitor).map_err(Failure::usage)?;
    let mut discovered = discovery
        .run(&arguments.output_path)
        .await
        .map_err(convert_error)?;
    console::print(format_results(&discovered));
    if let Some(error) = discovered.error.take() {
        return Err(convert_error(error));
    }
    console::print(format_args!(
        "Wrote {name}: {} stores from {} operations, with {} requests in {:.0?}. Its controls pass. Next:\n\n  scopeleak run {}\n",
        discovered.stores.len(),
        discovered.operation_count,
        discovered.request_count,
        started_at.elapsed(),
        shlex::try_quote(&name).unwrap_or_default(),
    ));
    Ok(match discovered.cleanup.failed.is_empty() {
        true => Exit::Success,
        false => Exit::Unfinished,
    })
}

fn format_results(discovered: &Discovered) -> String {
    let mut text = String::from_iter(
        discovered
            .stores
            .iter()
            .map(|store| format!("found    {store}\n")),
    );
    text.extend(
        discovered
            .skipped
            .iter()
            .map(|(name, reason)| format!("skipped  {name}: {reason}\n")),
    );
    if !discovered.leaking_paths.is_empty() {
        text += &format!(
            "Returned an object to another account: {}\n",
            discovered.leaking_paths.join(", ")
        );
    }
    text += &format_leftovers(&discovered.cleanup);
    if !discovered.cleanup.failed.is_empty() {
        text += &format!(
            "To try again: scopeleak cleanup {}\n",
            shlex::try_quote(&discovered.directory.to_string_lossy()).unwrap_or_default()
        );
    }
    text
}

fn convert_error(error: DiscoveryError) -> Failure {
    let exit = match error {
        DiscoveryError::Scenario(_) | DiscoveryError::Input(_) | DiscoveryError::File(..) => {
            Exit::Usage
        }
        DiscoveryError::Stopped(Stop::Interrupted) => Exit::Interrupted,
        _ => Exit::Inconclusive,
    };
    Failure::new(exit, error)
}
