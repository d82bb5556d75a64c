//! The library's entry point: plans, probes, reproduces, cleans up, judges and reports.

pub mod baseline_file;
pub mod doctor;
mod engine_thread;
pub mod evidence_file;
mod fail_fast;
pub mod run_directory;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::engine_thread::{TimeMode, run_on_engine_thread};
use self::run_directory::{HISTORY_FILE, RunDirectoryError};
use crate::engine::{
    Engine, Estimate, LEDGER_FILE, Latencies, Ledger, LedgerError, Monitor, Options, PlanError,
    Usage,
};
use crate::history::{Cleanup, History, Stop};
use crate::judge::{self, Finding, Report};
use crate::scenario::{Scenario, ScenarioError};
use crate::transport::Transcript;
use crate::{probe, report};

/// A round of reproductions may uncover a cause that another finding had seemed to explain.
const MAX_REPRODUCTION_ROUNDS: usize = 3;

/// A scenario that is ready to run.
#[derive(Clone)]
pub struct Check {
    pub(crate) scenario: Arc<Scenario>,
    pub options: Options,
    /// Clone it to observe or stop the run from another task.
    pub monitor: Arc<Monitor>,
}

/// The result of a run.
#[non_exhaustive]
pub struct Checked {
    pub report: Report,
    /// The directory with the run's reports, history and ledger.
    pub folder: PathBuf,
    /// One message for each file that could not be written. The verdict is still valid.
    pub write_errors: Vec<String>,
    /// With `show_responses`, the legitimate requests.
    pub(crate) transcripts: Vec<Transcript>,
    /// With `keep`, the summary of each finding whose canary was kept, and a command that returns it.
    pub(crate) kept_commands: Vec<(String, String)>,
}

/// Why a run could not start. Nothing was sent.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CheckError {
    #[error(transparent)]
    Scenario(#[from] ScenarioError),
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    RunDirectory(#[from] RunDirectoryError),
    #[error("cannot start the engine's thread: {0}")]
    Thread(#[from] io::Error),
}

/// Stops a run whose future is dropped before the run has ended.
struct InterruptGuard(Option<Arc<Monitor>>);

impl Drop for InterruptGuard {
    fn drop(&mut self) {
        if let Some(monitor) = &self.0 {
            monitor.stop(Stop::Interrupted);
        }
    }
}

impl Check {
    pub fn new(scenario: Scenario) -> Self {
        Self {
            scenario: Arc::new(scenario),
            options: Options::default(),
            monitor: Arc::default(),
        }
    }

    /// Runs against the target, and writes the run's files to `output_directory`, or else to a new
    /// directory under `reports`. It publishes no metrics.
    ///
    /// The future is `Send`. Dropping it stops the probing, and the run then cleans up in the
    /// background for as long as the process lives.
    pub async fn run(self, output_directory: Option<&Path>) -> Result<Checked, CheckError> {
        let mut guard = InterruptGuard(Some(self.monitor.clone()));
        let output_directory = output_directory.map(Path::to_owned);
        let run = async move || self.run_engine(output_directory).await;
        let result = run_on_engine_thread(TimeMode::Real, run).await;
        guard.0 = None;
        result?
    }

    async fn run_engine(
        mut self,
        output_directory: Option<PathBuf>,
    ) -> Result<Checked, CheckError> {
        // Controls alone say nothing about isolation, so they leave no history and no report.
        let is_probing = !self.options.controls_only;
        let Options {
            fail_fast, keep, ..
        } = self.options;
        self.load_api().await?;
        let (_, estimate) = self.clone().dry_run(None).await?;
        let engine = Engine::new(
            self.scenario,
            self.options,
            self.monitor.clone(),
            probe::ALL,
        )?;
        engine.set_estimate(estimate);
        let directory =
            output_directory.unwrap_or_else(|| run_directory::get_default_path(engine.run_id()));
        let (ledger_path, history_path) =
            (directory.join(LEDGER_FILE), directory.join(HISTORY_FILE));
        run_directory::prepare_directory(&directory)?;
        engine.create_ledger(&ledger_path)?;
        if is_probing {
            engine.create_history_file(&history_path);
        }

        tokio::select! {
            () = engine.run_cases() => {}
            () = fail_fast::stop_at_first_leak(&engine, &self.monitor), if fail_fast => {}
        }
        for _ in 0..MAX_REPRODUCTION_ROUNDS {
            let requests = judge::list_reproduction_requests(&engine.history());
            if requests.is_empty() || !is_probing || self.monitor.stopped().is_some() {
                break;
            }
            engine.reproduce_cases(&requests).await;
        }
        let mut transcripts = engine.take_transcripts();
        let kept_commands = match keep {
            true => keep_canaries(&engine, &transcripts),
            false => Vec::new(),
        };
        let record = engine.clean_up().await;
        // The reads of cleanup are expected to find nothing.
        transcripts.extend(
            record
                .transcripts
                .into_iter()
                .filter(|transcript| transcript.changes_state),
        );

        let report = judge::judge_history(&record.history);
        drop(record.history);
        let mut write_errors: Vec<String> = [
            (ledger_path, record.ledger_error),
            (history_path, record.history_error),
        ]
        .into_iter()
        .filter_map(|(path, error)| Some(format!("cannot write {}: {}", path.display(), error?)))
        .collect();
        if is_probing && let Err(error) = report::write_reports(&report, &directory) {
            write_errors.push(error.to_string());
        }
        Ok(Checked {
            report,
            folder: directory,
            write_errors,
            transcripts,
            kept_commands,
        })
    }

    /// Reads or fetches the API's description. A run with only controls needs none.
    async fn load_api(&mut self) -> Result<(), CheckError> {
        if !self.options.controls_only && self.options.api.is_none() {
            self.options.api = crate::engine::load_api(&self.scenario).await?.map(Arc::new);
        }
        Ok(())
    }

    /// The history and the cost that a run would have on a correct target without lag. Sends
    /// nothing but the request for the API's description.
    pub(crate) async fn dry_run(
        mut self,
        latencies: Option<Latencies>,
    ) -> Result<(History, Estimate), CheckError> {
        self.load_api().await?;
        let run = async move || {
            let engine = Engine::for_dry_run(self.scenario, self.options, probe::ALL, latencies)?;
            engine.run_cases().await;
            let cleanup_index = engine.history().operations.len();
            let history = engine.clean_up().await.history;
            let mut total = Usage::from_operations(&history, &history.operations);
            // Real responses give the sweep further ids to try, so its requests count twice.
            let sweep_store = history.api.as_ref().map(|api| api.store);
            total.requests += (history.operations.iter())
                .filter(|operation| Some(history[operation.path].store) == sweep_store)
                .count();
            let estimate = Estimate {
                total,
                cleanup: Usage::from_operations(&history, &history.operations[cleanup_index..]),
            };
            Ok((history, estimate))
        };
        run_on_engine_thread(TimeMode::Paused, run).await?
    }
}

/// Keeps the canary of each finding whose request can be sent again, and returns those requests.
fn keep_canaries(engine: &Engine, transcripts: &[Transcript]) -> Vec<(String, String)> {
    let findings = judge::judge_history(&engine.history()).findings;
    let keep_canary = |finding: &Finding| {
        let evidence = &finding.evidence;
        let marker = evidence.sighting.as_ref()?.marker;
        let transcript = transcripts.iter().find(|transcript| {
            transcript.request_id == evidence.request_id
                && transcript.caller == evidence.prober.label
                && transcript.observation.contains_marker(marker)
        })?;
        let command = transcript.request.command.clone()?;
        (engine.keep_canary(marker, &transcript.caller)).then(|| (finding.summary.clone(), command))
    };
    findings.iter().filter_map(keep_canary).collect()
}

/// Removes what the run that wrote `ledger_path` left in the target, or returns `None` if it left
/// nothing. `scenario_path` defaults to the path that the run used.
pub async fn clean_up(
    ledger_path: &Path,
    scenario_path: Option<&Path>,
    options: Options,
) -> Result<Option<Cleanup>, CheckError> {
    let (Some(header), ledger) = Ledger::open(ledger_path)? else {
        return Ok(None);
    };
    if ledger.is_finished() {
        return Ok(None);
    }
    let scenario = Scenario::load(scenario_path.unwrap_or(&header.scenario))?;
    let engine = Engine::from_ledger(Arc::new(scenario), options, header, ledger)?;
    Ok(engine.clean_up().await.history.end.map(|end| end.cleanup))
}
