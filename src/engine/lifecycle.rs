//! The engine's entry point: plan, probe, reproduce and clean up.
//!
//! An engine stays on one thread. Its state is in plain cells, and no borrow is held across an await.

use std::cell::Ref;
use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use super::accounts::AccountPaths;
use super::budget::Estimate;
use super::cleanup::cleaner::clean_up;
use super::cleanup::recovery::recover_run;
use super::clock::RunClock;
use super::ledger::file::{Ledger, LedgerError};
use super::ledger::line::LedgerHeader;
use super::monitor::Monitor;
use super::options::Options;
use super::plan::build::build_plan;
use super::plan::contents::Plan;
use super::plan::error::PlanError;
use super::plan::probe::Probe;
use super::principal::generate_run_id;
use super::run_context::RunContext;
use super::scheduler::groups::Scheduler;
use super::scheduler::job_context::JobContext;
use super::scheduler::reproduction::reproduce_cases;
use super::services::Services;
use super::target::dry_run::{DryRunTarget, Latencies};
use super::target::interface::Target;
use super::target::network::NetworkTarget;
use crate::canary::Marker;
use crate::history::{History, PrincipalId, ReproductionRequest};
use crate::scenario::Scenario;
use crate::transport::Transcript;

pub struct Engine {
    services: Services,
    plan: Plan,
}

/// What a finished run hands over.
pub struct RunRecord {
    pub history: History,
    /// Of the requests that cleanup sent.
    pub transcripts: Vec<Transcript>,
    pub history_error: Option<io::Error>,
    pub ledger_error: Option<io::Error>,
}

impl Engine {
    /// Plans a run against the scenario's target. Sends nothing.
    pub fn new(
        scenario: Arc<Scenario>,
        options: Options,
        monitor: Arc<Monitor>,
        probes: &[&dyn Probe],
    ) -> Result<Self, PlanError> {
        let clock = RunClock::new(monitor, options.timeout);
        Self::with_target(scenario, options, clock, probes, Rc::new(NetworkTarget))
    }

    /// Plans a run against a simulated correct target, with no deadline. Run it on paused time.
    pub fn for_dry_run(
        scenario: Arc<Scenario>,
        options: Options,
        probes: &[&dyn Probe],
        latencies: Option<Latencies>,
    ) -> Result<Self, PlanError> {
        let clock = RunClock::new(Arc::default(), None);
        let options = Options {
            max_requests: None,
            max_model_calls: None,
            max_billed_calls: None,
            ..options
        };
        Self::with_target(
            scenario,
            options,
            clock,
            probes,
            Rc::new(DryRunTarget { latencies }),
        )
    }

    pub(super) fn with_target(
        scenario: Arc<Scenario>,
        options: Options,
        clock: RunClock,
        probes: &[&dyn Probe],
        target: Rc<dyn Target>,
    ) -> Result<Self, PlanError> {
        let run = RunContext::new(scenario, options, clock, generate_run_id())?;
        let account_paths = AccountPaths::new(&run.scenario, &run.recorder);
        let (run, plan) = build_plan(run, probes)?;
        Ok(Self {
            services: Services::new(run, account_paths, target),
            plan,
        })
    }

    /// An engine that only cleans up after the run that wrote `ledger`.
    pub fn from_ledger(
        scenario: Arc<Scenario>,
        options: Options,
        header: LedgerHeader,
        ledger: Ledger,
    ) -> Result<Self, PlanError> {
        Ok(Self {
            services: recover_run(scenario, options, header, ledger)?,
            plan: Plan::default(),
        })
    }

    pub fn run_id(&self) -> &str {
        &self.services.run.run_id
    }

    pub fn history(&self) -> Ref<'_, History> {
        self.services.run.history()
    }

    /// Sets the default budgets, and the total of the progress.
    pub fn set_estimate(&self, estimate: Estimate) {
        self.services
            .dispatcher
            .limiter
            .budget
            .set_estimate(estimate);
    }

    pub fn create_ledger(&self, path: &Path) -> Result<(), LedgerError> {
        let run = &self.services.run;
        *self.services.ledger.borrow_mut() =
            Ledger::create(path, &run.run_id, &run.scenario.source_path)?;
        Ok(())
    }

    /// A failure does not stop the run. [`Self::clean_up`] returns it.
    pub fn create_history_file(&self, path: &Path) {
        self.services.run.recorder.start_writing(path);
    }

    pub async fn run_cases(&self) {
        let Self { services, plan } = self;
        self.run_activity("probing", Scheduler { services, plan }.run_plan())
            .await;
    }

    /// Runs a job that has no cases, after all others.
    pub async fn run_script<T>(&self, script: impl AsyncFnOnce(&JobContext) -> T) -> T {
        script(&JobContext::new(
            self.services.clone(),
            &Rc::default(),
            HashMap::new(),
        ))
        .await
    }

    pub async fn reproduce_cases(&self, requests: &[ReproductionRequest]) {
        let reproduction = reproduce_cases(&self.services, &self.plan, requests);
        self.run_activity("reproducing the findings", reproduction)
            .await;
    }

    async fn run_activity(&self, name: &'static str, activity: impl Future<Output = ()>) {
        let RunContext {
            clock, recorder, ..
        } = &*self.services.run;
        clock.monitor.begin_activity(name);
        recorder.flush_during(clock.enforce_timeout(activity)).await;
        self.services
            .dispatcher
            .pushes
            .close_all_connections()
            .await;
    }

    pub fn take_transcripts(&self) -> Vec<Transcript> {
        self.services.run.transport.transcripts.take_transcripts()
    }

    /// Exempts a canary from cleanup, with what `reader` needs to read it. Returns false if it is no
    /// longer in the target.
    pub fn keep_canary(&self, marker: Marker, reader: &str) -> bool {
        let mut principals = self.services.run.principals.iter();
        let reader = principals.position(|principal| principal.label == reader);
        let mut ledger = self.services.ledger.borrow_mut();
        ledger.keep_canary(marker, reader.map(PrincipalId::from_index))
    }

    /// Removes what the run stored, and closes its history.
    pub async fn clean_up(self) -> RunRecord {
        let cleanup = clean_up(&self.services).await;
        let (history, history_error) = self.services.run.recorder.finish_history(cleanup);
        RunRecord {
            history,
            transcripts: self.take_transcripts(),
            history_error,
            ledger_error: self.services.ledger.borrow_mut().error.take(),
        }
    }
}

/// What discovery shares with a run, so that each recognizes the other's ids and principals.
impl Engine {
    pub fn generate_run_id() -> String {
        super::principal::generate_run_id()
    }

    pub fn generate_principals(
        generate: &crate::scenario::PrincipalGeneration,
        run_id: &str,
    ) -> Vec<crate::scenario::Principal> {
        super::principal::generate_principals(generate, run_id)
    }

    pub fn restore_principal(
        label: String,
        slots: crate::scenario::Fields,
    ) -> crate::scenario::Principal {
        super::principal::create_disposable_principal(label, slots)
    }

    pub fn is_reusable_id(id: &serde_json::Value, run_id: &str) -> bool {
        super::guard::reusable_id::is_reusable(id, run_id)
    }
}
