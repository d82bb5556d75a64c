//! `scopeleak report`: judges stored runs again, and renders their reports.

use std::path::PathBuf;

use super::console::{self, Console};
use super::exit::{Exit, Failure};
use super::run;
use crate::check::evidence_file::{EvidenceError, EvidenceFile};
use crate::check::run_directory;
use crate::judge::{self, MergeError};
use crate::report;
use crate::scenario::MetricSettings;

#[derive(clap::Args)]
pub struct ReportArguments {
    /// A run's output directory, those of all its shards, or an evidence file
    #[arg(required = true, value_name = "DIR")]
    run_directories: Vec<PathBuf>,
    /// The output directory [default: the run's own, or else reports/merged]
    #[arg(long = "out", value_name = "DIR")]
    output_directory: Option<PathBuf>,
    /// Also write one file with the verdict and the history, which `report` can judge again
    #[arg(long = "evidence", value_name = "FILE")]
    evidence_path: Option<PathBuf>,
    /// Publish the metrics to CloudWatch, as the run itself would have
    #[arg(long)]
    publish: bool,
    /// For --publish: the scenario file, if it has moved since the run
    #[arg(long, value_name = "FILE", requires = "publish")]
    scenario: Option<PathBuf>,
}

impl From<MergeError> for Failure {
    fn from(error: MergeError) -> Self {
        Self::usage(error)
    }
}

impl From<EvidenceError> for Failure {
    fn from(error: EvidenceError) -> Self {
        Self::usage(error)
    }
}

pub async fn run_command(arguments: ReportArguments, console: Console) -> Result<Exit, Failure> {
    let has_shards = arguments.run_directories.len() > 1;
    let output_directory =
        arguments
            .output_directory
            .unwrap_or_else(|| match &arguments.run_directories[..] {
                [only] if !only.is_file() => only.clone(),
                _ => [run_directory::DEFAULT_ROOT, "merged"].iter().collect(),
            });
    if !arguments.run_directories.contains(&output_directory) {
        report::FILE_NAMES
            .iter()
            .for_each(|name| drop(std::fs::remove_file(output_directory.join(name))));
    }
    // A shard without a history is skipped. The merge then reports it as missing, which affects the
    // verdict and is not a usage error.
    let should_read = |directory: &&PathBuf| {
        !has_shards || directory.join(run_directory::HISTORY_FILE).exists() || {
            console::print_warning(format_args!(
                "{} contains no history.jsonl",
                directory.display()
            ));
            false
        }
    };
    let (report, evidence) = match &arguments.run_directories[..] {
        [path] if path.is_file() => {
            let evidence = EvidenceFile::read(path)?;
            let report = judge::merge_shards(
                evidence
                    .iter_histories()
                    .map(|history| Ok::<_, Failure>(history?)),
            )?;
            if !evidence.is_confirmed_by(&report) {
                return Err(Failure::usage(format!(
                    "{}: judging its history does not give the summary that it states. The file was edited, or another version of scopeleak judged it",
                    path.display()
                )));
            }
            (report, Some(evidence))
        }
        directories => {
            let directories: Vec<PathBuf> =
                directories.iter().filter(should_read).cloned().collect();
            let histories = (directories.iter())
                .map(|directory| run_directory::read_history(directory).map_err(Failure::usage));
            let report = judge::merge_shards(histories)?;
            let evidence = (arguments.evidence_path.as_ref())
                .map(|_| EvidenceFile::from_runs(&report, &directories));
            (report, evidence.transpose()?)
        }
    };
    if let Some((evidence, path)) = evidence.zip(arguments.evidence_path) {
        evidence.write(&path)?;
    }
    let mut is_finished = report::write_reports(&report, &output_directory)
        .map_err(console::print_error)
        .is_ok()
        && report.cleanup.failed.is_empty();
    if arguments.publish {
        let scenario_path = arguments
            .scenario
            .unwrap_or_else(|| report.source.clone().into());
        let settings = MetricSettings::load(&scenario_path)
            .map_err(Failure::usage)?
            .cloudwatch;
        let settings = settings.ok_or_else(|| {
            Failure::usage(format!(
                "{} has no `cloudwatch` to publish to",
                scenario_path.display()
            ))
        })?;
        is_finished &= run::publish_metrics(&report, &settings, false).await;
    }
    run::print_summary(&report, &output_directory, console);
    Ok(run::select_exit_code(&report, is_finished))
}
