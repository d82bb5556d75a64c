//! `scopeleak demo`: runs a scenario against the embedded lab, with faults and then without.

use std::path::PathBuf;

use super::console::{self, Console};
use super::exit::{Exit, Failure};
use super::run;
use crate::check::{Check, run_directory};
use crate::judge::Verdict;
use crate::lab::{self, Lab};
use crate::report::terminal;
use crate::scenario::Scenario;

const SCENARIO: &str = include_str!("../../scenarios/lab-demo.yaml");
const FAULTS: [&str; 3] = ["list-trusts-path", "chat-unbound", "response-cache-shared"];

#[derive(clap::Args)]
pub struct DemoArguments {
    /// The parent of the two runs' output directories [default: reports/demo]
    #[arg(long = "out", value_name = "DIR")]
    output_directory: Option<PathBuf>,
}

pub async fn run_command(arguments: DemoArguments, console: Console) -> Result<Exit, Failure> {
    let output_directory = arguments
        .output_directory
        .unwrap_or_else(|| [run_directory::DEFAULT_ROOT, "demo"].iter().collect());
    let scenario_path = output_directory.join("scenario.yaml");
    let write_result = std::fs::create_dir_all(&output_directory)
        .and_then(|()| std::fs::write(&scenario_path, SCENARIO));
    write_result.map_err(|error| {
        Failure::usage(format!("cannot write {}: {error}", scenario_path.display()))
    })?;
    let runs = [
        (
            "leaky",
            &FAULTS[..],
            Verdict::Leak,
            "1. A support agent on this machine, with three common mistakes",
        ),
        (
            "fixed",
            &[],
            Verdict::Isolated,
            "\n2. The same agent, fixed",
        ),
    ];
    for (name, faults, expected_verdict, heading) in runs {
        console::print(format_args!("{heading}\n\n"));
        let faults = faults.iter().map(|fault| fault.to_string()).collect();
        let lab = Lab::start(lab::Options {
            faults,
            ..Default::default()
        })
        .await
        .map_err(Failure::usage)?;
        let env = |name: &str| {
            Some(if name == "AGENT_URL" {
                lab.url().to_string()
            } else {
                lab::SIGNING_KEY.into()
            })
        };
        let mut check =
            Check::new(Scenario::parse(SCENARIO, &scenario_path, &env).map_err(Failure::usage)?);
        check.options.rate = Some(100_000.0);
        let mut checked =
            run::run_with_progress(check, Some(&output_directory.join(name)), console).await?;
        if console.verbose == 0 {
            // Skip reasons give advice on editing the scenario, which is not the user's own.
            checked.report.skips.clear();
        }
        console::print(terminal::render_summary(
            &checked.report,
            &checked.folder,
            console.verbose > 0,
        ));
        checked.write_errors.iter().for_each(console::print_error);
        if checked.report.verdict != expected_verdict || !checked.write_errors.is_empty() {
            let exit = Some(run::select_exit_code(
                &checked.report,
                checked.write_errors.is_empty(),
            ))
            .filter(|exit| *exit != Exit::Success);
            return Err(Failure::new(
                exit.unwrap_or(Exit::Inconclusive),
                format!(
                    "the {name} run returned an unexpected verdict, or could not write its reports"
                ),
            ));
        }
    }
    console::print(format_args!(
        "\nBoth runs used {}. `scopeleak init` writes one for your own system.\n",
        scenario_path.display()
    ));
    Ok(Exit::Success)
}
