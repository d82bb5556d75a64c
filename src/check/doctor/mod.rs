//! Checks that a scenario's first run can work: hosts, logins, permissions, controls and lag.

mod checks;
mod memory_facts;
mod services;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use checks::{CheckResult, CheckStatus};
pub use memory_facts::UNSETTLED_FACTS;

use super::engine_thread::{TimeMode, run_on_engine_thread};
use super::{CheckError, run_directory};
use crate::engine::{Engine, LEDGER_FILE, Monitor, Options};
use crate::judge;
use crate::scenario::Scenario;

/// A write is awaited at least this long, so that a lag above a short `settle` is still measured.
const MIN_WRITE_WAIT: Duration = Duration::from_secs(15);

pub struct Diagnosis {
    pub checks: Vec<CheckResult>,
    /// How AgentCore Memory behaved. They hold no id, name or text of the account.
    pub facts: Vec<String>,
    /// The directory with the ledger.
    pub directory: PathBuf,
}

/// Sends only legitimate requests, and cleans up as a run does.
pub async fn diagnose_scenario(
    mut scenario: Scenario,
    options: Options,
    monitor: Arc<Monitor>,
    output_directory: Option<&Path>,
) -> Result<Diagnosis, CheckError> {
    let mut checks = services::check_services(&scenario).await;
    let settles: Vec<Duration> = scenario.stores.iter().map(|store| store.settle).collect();
    for store in &mut scenario.stores {
        store.settle = store.settle.max(MIN_WRITE_WAIT);
        memory_facts::add_operator_reads(store);
    }
    let output_directory = output_directory.map(Path::to_owned);
    let options = Options {
        controls_only: true,
        ..options
    };
    let run = async move || {
        let engine = Engine::new(Arc::new(scenario), options, monitor, &[])?;
        let directory =
            output_directory.unwrap_or_else(|| run_directory::get_default_path(engine.run_id()));
        run_directory::prepare_directory(&directory)?;
        engine.create_ledger(&directory.join(LEDGER_FILE))?;
        engine.run_cases().await;
        let facts = engine.run_script(memory_facts::collect_facts).await;
        let history = engine.clean_up().await.history;
        let report = judge::judge_history(&history);
        checks.extend(checks::check_history(&history, &report, &settles));
        Ok(Diagnosis {
            checks,
            facts,
            directory,
        })
    };
    run_on_engine_thread(TimeMode::Real, run).await?
}
