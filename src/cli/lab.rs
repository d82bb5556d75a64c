//! `scopeleak lab`: serves the embedded target until it is stopped.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use super::exit::{Exit, Failure};
use crate::lab::{self, Behaviour, BehaviourProfile, FaultClass, Lab, Options};

#[derive(clap::Args)]
pub struct LabArguments {
    /// The loopback port; 0 picks a free one
    #[arg(long, value_name = "N", default_value_t = 0)]
    port: u16,
    /// Enable a fault (repeatable)
    #[arg(long = "fault", value_name = "NAME")]
    faults: Vec<String>,
    /// Enable a production behaviour (repeatable)
    #[arg(long = "behaviour", value_name = "NAME")]
    behaviours: Vec<Behaviour>,
    /// The seed of the production behaviours
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// List the faults and exit
    #[arg(long)]
    list: bool,
    /// An IAM policy for the mock AWS services to enforce on tenant roles
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Delay every request by this many milliseconds
    #[arg(long, value_name = "MS", default_value_t = 0)]
    latency: u64,
    /// Delay the visibility of the agent API's writes and deletes by this many milliseconds
    #[arg(long, value_name = "MS", default_value_t = 0)]
    lag: u64,
}

pub async fn run_command(arguments: LabArguments) -> Result<Exit, Failure> {
    if arguments.list {
        print(&format_fault_table());
        return Ok(Exit::Success);
    }
    let read_file = |path: PathBuf| {
        std::fs::read_to_string(&path)
            .map_err(|error| Failure::usage(format!("cannot read {}: {error}", path.display())))
    };
    let options = Options {
        port: arguments.port,
        faults: arguments.faults,
        policy: arguments.policy.map(read_file).transpose()?,
        latency: Duration::from_millis(arguments.latency),
        lag: Duration::from_millis(arguments.lag),
    };
    let profile = BehaviourProfile {
        behaviours: arguments.behaviours.into_iter().collect(),
        seed: arguments.seed,
    };
    let lab = Lab::start_with_profile(options, profile)
        .await
        .map_err(Failure::usage)?;
    let (url, key) = (lab.url(), lab::SIGNING_KEY);
    print(&format!(
        "{url}\n\nThe lab is serving; Ctrl-C stops it. In another terminal:\n\n  \
         export AGENT_URL={url} TEST_SIGNING_KEY={key}\n  \
         scopeleak run scenarios/lab.yaml --rate 1000\n"
    ));
    std::future::pending().await
}

/// Ignores write errors, because the parent process may close the pipe after reading the URL.
fn print(text: &str) {
    let _ = anstream::stdout().write_all(text.as_bytes());
}

fn format_fault_table() -> String {
    let agent_faults = lab::FAULTS.iter().map(|fault| {
        let attribution = match fault.class {
            FaultClass::Leak => fault.probe,
            FaultClass::Benign => "(correct)",
            FaultClass::Inconclusive => "(inconclusive)",
            FaultClass::Misbehaving => "(misbehaving)",
        };
        (fault.name, attribution, fault.description)
    });
    let heading = [("FAULT", "ATTRIBUTED TO", "DESCRIPTION")].into_iter();
    let rows = heading
        .chain(agent_faults)
        .chain(lab::aws::FAULTS.iter().copied());
    let width = rows.clone().map(|row| row.0.len()).max().unwrap_or(0);
    rows.map(|(name, probe, description)| format!("{name:width$}  {probe:18}  {description}\n"))
        .collect()
}
