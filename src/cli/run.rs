//! `scopeleak run`: runs a scenario and reports the verdict.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};

use super::console::{self, Console};
use super::exit::{Exit, Failure};
use super::options::{CaseOptions, LoadOptions};
use super::signals;
use super::transcripts::format_transcripts;
use crate::check::baseline_file::read_baseline;
use crate::check::evidence_file::EvidenceFile;
use crate::check::{Check, Checked, run_directory};
use crate::history::Stop;
use crate::judge::{Report, Status, Verdict};
use crate::report::{cloudwatch, github, markdown, terminal};
use crate::scenario::{CloudWatchConfig, Scenario};

#[derive(clap::Args)]
pub struct RunArguments {
    scenario: PathBuf,
    /// The output directory [default: a new directory under reports/]
    #[arg(long = "out", value_name = "DIR")]
    output_directory: Option<PathBuf>,
    /// Only check that each principal can write and read its own canary on each path
    #[arg(long)]
    controls_only: bool,
    /// With --controls-only: print each legitimate request and its response, with secrets masked
    #[arg(long, requires = "controls_only")]
    show_responses: bool,
    /// An earlier report.json; the run is inconclusive if it tests less than that one did
    #[arg(long, value_name = "FILE", conflicts_with = "controls_only")]
    baseline: Option<PathBuf>,
    /// Stop at the first confirmed leak, and clean up
    #[arg(long)]
    fail_fast: bool,
    /// Leave each finding's canary for a later `cleanup`, and print a command that returns it
    #[arg(long, conflicts_with = "controls_only")]
    keep: bool,
    /// Also write one file with the verdict and the history, which `report` can judge again
    #[arg(
        long = "evidence",
        value_name = "FILE",
        conflicts_with = "controls_only"
    )]
    evidence_path: Option<PathBuf>,
    /// Publish no CloudWatch metrics
    #[arg(long)]
    no_publish: bool,
    /// Print the metrics as one line of CloudWatch's embedded metric format instead of publishing
    /// them
    #[arg(long)]
    emf: bool,
    #[command(flatten)]
    cases: CaseOptions,
    #[command(flatten)]
    load: LoadOptions,
    /// Stop probing after this many requests; cleanup still runs [default: twice what `plan` counts]
    #[arg(long, value_name = "N")]
    max_requests: Option<usize>,
    /// The same for requests that reach a model
    #[arg(long, value_name = "N")]
    max_model_calls: Option<usize>,
    /// The same for calls that AWS bills individually
    #[arg(long, value_name = "N")]
    max_billed_calls: Option<usize>,
}

pub async fn run_command(arguments: RunArguments, console: Console) -> Result<Exit, Failure> {
    let output_directory = arguments.output_directory.as_deref();
    let scenario = Scenario::load(&arguments.scenario);
    // The baseline may be the report that is about to be removed.
    let baseline = (arguments.baseline.as_deref().zip(scenario.as_ref().ok()))
        .map(|(path, scenario)| read_baseline(path, &scenario.name));
    // Clear the directory first, so that an earlier passing report cannot survive a failed run.
    output_directory
        .filter(|output_directory| output_directory.is_dir())
        .map(run_directory::clear_directory)
        .transpose()
        .map_err(Failure::usage)?;
    let mut check = Check::new(scenario.map_err(Failure::usage)?);
    check.options = arguments.cases.into_options(&arguments.load);
    check.options.controls_only = arguments.controls_only;
    check.options.show_responses = arguments.show_responses;
    check.options.baseline = baseline.transpose().map_err(Failure::usage)?;
    check.options.fail_fast = arguments.fail_fast;
    check.options.keep = arguments.keep;
    let scenario = check.scenario.clone();
    check.options.max_requests = arguments.max_requests;
    check.options.max_model_calls = arguments.max_model_calls;
    check.options.max_billed_calls = arguments.max_billed_calls;
    let settings = check.scenario.cloudwatch.clone();
    if arguments.emf && settings.is_none() {
        return Err(Failure::usage(
            "--emf needs a namespace: add `cloudwatch: { namespace: ScopeLeak }` to the scenario",
        ));
    }
    for earlier_directory in run_directory::list_unfinished_runs(output_directory) {
        let quoted_path = quote_path(&earlier_directory);
        console::print_warning(format_args!(
            "an earlier run left its ledger unfinished, so canaries may remain: run `scopeleak cleanup {quoted_path}`"
        ));
    }

    let Checked {
        report,
        folder: report_directory,
        mut write_errors,
        transcripts,
        kept_commands,
    } = run_with_progress(check, output_directory, console).await?;
    if let Some(path) = &arguments.evidence_path {
        let evidence = EvidenceFile::from_runs(&report, std::slice::from_ref(&report_directory));
        let result = evidence.and_then(|evidence| evidence.write(path));
        write_errors.extend(result.err().map(|error| error.to_string()));
    }
    if arguments.show_responses {
        console::print(format_transcripts(&transcripts, &scenario));
    }
    let mut is_finished = write_errors.is_empty() && report.cleanup.failed.is_empty();
    if let Some(settings) = settings.filter(|_| !arguments.no_publish) {
        is_finished &= publish_metrics(&report, &settings, arguments.emf).await;
    }
    if arguments.controls_only && report.findings.is_empty() {
        console::print(format_controls(&report));
    } else {
        print_summary(&report, &report_directory, console);
    }
    console::print(format_kept_commands(&kept_commands, &report_directory));
    write_errors.iter().for_each(console::print_error);
    Ok(select_exit_code(&report, is_finished))
}

fn quote_path(path: &Path) -> String {
    (shlex::try_quote(&path.to_string_lossy()).map(String::from)).unwrap_or_default()
}

/// The commands hold the probers' tokens, so they are in no report.
fn format_kept_commands(commands: &[(String, String)], run_directory: &Path) -> String {
    let mut text = String::new();
    for (summary, command) in commands {
        let command: Vec<_> = command.lines().map(terminal::escape_line).collect();
        let _ = write!(
            text,
            "\n# {}\n{}\n",
            terminal::escape_line(summary),
            command.join("\n")
        );
    }
    if !commands.is_empty() {
        let _ = writeln!(
            text,
            "\n# When you are done:\nscopeleak cleanup {}",
            quote_path(run_directory)
        );
    }
    text
}

/// Runs `check` while displaying its progress, and stops it on a signal.
pub async fn run_with_progress(
    check: Check,
    output_directory: Option<&Path>,
    console: Console,
) -> Result<Checked, Failure> {
    let monitor = check.monitor.clone();
    signals::stop_run_on_signal(check.monitor.clone()).map_err(Failure::usage)?;
    tokio::select! {
        biased;
        checked = check.run(output_directory) => checked.map_err(Failure::usage),
        never = console.show_progress(&monitor) => match never {},
    }
}

/// Publishes the metrics, or prints them if `use_emf` is set. Returns true on success.
pub async fn publish_metrics(report: &Report, settings: &CloudWatchConfig, use_emf: bool) -> bool {
    if use_emf {
        console::print(format_args!(
            "{}\n",
            cloudwatch::render_emf(report, settings, jiff::Timestamp::now())
        ));
        return true;
    }
    cloudwatch::publish_metrics(report, settings)
        .await
        .map_err(console::print_error)
        .is_ok()
}

/// Prints the summary. On GitHub Actions, also writes annotations and the step summary.
pub fn print_summary(report: &Report, report_directory: &Path, console: Console) {
    let summary = terminal::render_summary(report, report_directory, console.verbose > 0);
    match summary
        .lines()
        .find(|line| !line.trim().is_empty())
        .filter(|_| console.quiet)
    {
        Some(verdict) => console::print(format_args!("{verdict}\n")),
        None => console::print(&summary),
    }
    if std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true") {
        console::print(github::render_annotations(report));
    }
    if let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) {
        let file = std::fs::OpenOptions::new()
            .create(true)
            .append(true)
            .open(path);
        if let Err(error) =
            file.and_then(|mut file| file.write_all(markdown::render_summary(report).as_bytes()))
        {
            console::print_warning(format_args!("cannot write GITHUB_STEP_SUMMARY: {error}"));
        }
    }
}

pub fn select_exit_code(report: &Report, is_finished: bool) -> Exit {
    match report.verdict {
        Verdict::Leak => Exit::Leak,
        _ if report.stopped == Some(Stop::Interrupted) => Exit::Interrupted,
        Verdict::Inconclusive => Exit::Inconclusive,
        Verdict::Isolated if is_finished => Exit::Success,
        Verdict::Isolated => Exit::Unfinished,
    }
}

/// Formats one line for each path, followed by the distinct reasons why its controls failed.
fn format_controls(report: &Report) -> String {
    let mut paths: indexmap::IndexMap<String, (usize, usize, Vec<&str>)> =
        indexmap::IndexMap::new();
    for case in &report.cases {
        let (passed_count, attempted_count, reasons) = paths
            .entry(format!("{}/{}", case.store, case.path))
            .or_default();
        *passed_count += usize::from(matches!(case.status, Status::Held | Status::Weak));
        *attempted_count += usize::from(case.status != Status::Skipped);
        reasons.extend(
            case.reason
                .as_deref()
                .filter(|reason| !reasons.contains(reason)),
        );
    }
    let mut text = String::new();
    for (path_name, (passed_count, attempted_count, reasons)) in paths {
        let status = if attempted_count == 0 {
            "skipped"
        } else if passed_count == attempted_count {
            "ok"
        } else {
            "FAILED"
        };
        let _ = writeln!(
            text,
            "{status:7} {path_name}: {passed_count} of {attempted_count} principals read their own canary"
        );
        reasons
            .iter()
            .for_each(|reason| text.extend(["        ", reason, "\n"]));
    }
    text.push_str(&super::cleanup::format_leftovers(&report.cleanup));
    text + match report.verdict {
        Verdict::Isolated => {
            "The controls pass. Nothing was probed: run again without --controls-only.\n"
        }
        _ => {
            "Fix the controls first: until they pass, a run is inconclusive. --show-responses prints what the target returned.\n"
        }
    }
}
