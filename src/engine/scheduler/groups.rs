//! Runs a plan's groups in order.

use std::convert::identity;
use std::rc::Rc;

use futures_util::future::join_all;

use super::ban_risk::run_ban_risk_cases;
use super::barrier::{Barrier, Participant};
use super::preflight::run_preflight;
use super::read_order::partition_read_cases;
use super::read_runner::ReadCaseRunner;
use super::rerun::{REQUESTS_PER_CASE, needs_serial_run, rerun_in_small_batches};
use super::seats::rerun_rejected_lookalikes;
use crate::engine::budget::Usage;
use crate::engine::job_group::JobGroup;
use crate::engine::plan::contents::Plan;
use crate::engine::services::Services;

pub struct Scheduler<'a> {
    pub services: &'a Services,
    pub plan: &'a Plan,
}

impl Scheduler<'_> {
    pub async fn run_plan(&self) {
        run_preflight(self.services, self.plan).await;
        for group in [
            JobGroup::Main,
            JobGroup::ShortTtl,
            JobGroup::Sweep,
            JobGroup::Sinks,
            JobGroup::Destructive,
        ] {
            if group == JobGroup::Sweep {
                rerun_in_small_batches(self.services, self.plan).await;
                rerun_rejected_lookalikes(self.services, self.plan).await;
            }
            if group == JobGroup::Destructive {
                run_ban_risk_cases(self.services, self.plan).await;
            }
            self.run_group(group).await;
            self.services.explain_responses().await;
        }
    }

    async fn run_group(&self, group: JobGroup) {
        let (services, barrier) = (self.services, Rc::new(Barrier::default()));
        let participant = Participant::new(&barrier);
        let read_cases = async {
            match group {
                JobGroup::Main => self.run_read_cases(participant).await,
                _ => drop(participant),
            }
            for store in
                (services.run.stores.iter()).filter(|store| store.get_short_ttl().is_some())
            {
                services.default_canaries.clear(store.id);
            }
        };
        let jobs = self
            .plan
            .jobs
            .iter()
            .filter(|job| job.group == group && !needs_serial_run(&services.run, job));
        let jobs = join_all(jobs.map(|job| job.start(services.clone(), &barrier, identity)));
        tokio::join!(biased; read_cases, jobs);
    }

    /// `participant` keeps the jobs from changing anything that a read case depends on.
    async fn run_read_cases(&self, participant: Participant) {
        let (run, runner) = (&self.services.run, ReadCaseRunner::new(self.services));
        let (background, foreground) = partition_read_cases(run, self.plan);
        let run_foreground = async {
            runner.run_cases(&foreground).await;
            let fallback_cases = self.plan.add_fallback_cases(run);
            for read_case in &fallback_cases {
                let usage = Usage::from_path(&run.history()[read_case.path.id], REQUESTS_PER_CASE);
                self.services
                    .dispatcher
                    .limiter
                    .budget
                    .extend_estimate(usage);
            }
            runner.run_cases(&Vec::from_iter(&fallback_cases)).await;
            // Each race runs once, so on an overloaded target it waits for the background reads too.
            if !self.services.dispatcher.limiter.is_target_overloaded() {
                participant.detach(run.shares_accounts());
            }
        };
        let run_background = async {
            let seeds = run.stores.iter().map(|store| {
                let in_store = background
                    .iter()
                    .filter(|read_case| read_case.path.store == store.id);
                runner.seed_default_canaries(
                    store,
                    in_store
                        .flat_map(|read_case| [read_case.pair.owner, read_case.pair.prober])
                        .collect(),
                )
            });
            join_all(seeds).await;
            let services = self.services.with_background_priority();
            ReadCaseRunner::new(&services).run_cases(&background).await;
        };
        tokio::join!(run_foreground, run_background);
    }
}
