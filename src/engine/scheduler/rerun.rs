//! Runs the cases of a store with little room a few at a time, each time with new canaries.
//!
//! The store has a record quota or a capped list, holds one value for each owner, or is a chat
//! whose stored prompts evict its canaries.

use std::collections::HashMap;
use std::convert::identity;
use std::rc::Rc;

use super::job::Job;
use super::read_case::ReadCase;
use super::read_runner::ReadCaseRunner;
use crate::engine::budget::Usage;
use crate::engine::cleanup::cleaner::remove_early;
use crate::engine::job_group::JobGroup;
use crate::engine::path_state::PathState;
use crate::engine::plan::contents::Plan;
use crate::engine::run_context::RunContext;
use crate::engine::services::Services;
use crate::engine::store_state::{Capacity, StoreState};
use crate::history::{CaseId, CaseState, PathKind, StoreId};

/// The cases in which one prober stores prompts between the write of its canary and its control.
const MAX_CASES_PER_PROBER: usize = 2;
/// What a case is expected to cost when it shares no canary or control.
pub const REQUESTS_PER_CASE: usize = 4;

/// True if `job` would displace the canaries of the other jobs in its store.
pub fn needs_serial_run(run: &RunContext, job: &Job) -> bool {
    let is_limited = |store: &&Rc<StoreState>| store.capacity.get() != Capacity::Sufficient;
    job.group <= JobGroup::ShortTtl
        && (run.stores.iter().filter(is_limited)).any(|store| has_case_in(run, job, store.id))
}

fn has_case_in(run: &RunContext, job: &Job, store: StoreId) -> bool {
    let history = run.history();
    (job.cases.iter()).any(|case| history[history[*case].path].store == store)
}

pub async fn rerun_in_small_batches(services: &Services, plan: &Plan) {
    let run = &services.run;
    let mut evicting: Vec<&Rc<PathState>> =
        run.stores.iter().flat_map(|store| &store.reads).collect();
    evicting.retain(|path| path.stats.has_evicted_canary.get());
    services.dispatcher.health.begin_rerun();
    let is_evicted = |case: &CaseId| {
        let history = run.history();
        let (path_id, path_info) = (history[*case].path, &history[history[*case].path]);
        evicting.iter().any(|path| {
            path.id == path_id
                || path.store == path_info.store && path_info.kind == PathKind::Change
        })
    };
    let read_cases = plan.list_read_cases(|read_case| {
        is_evicted(&read_case.case)
            || run.get_store(&read_case.path).capacity.get() == Capacity::Exceeded
                && matches!(run.history()[read_case.case].state, CaseState::Blocked(_))
    });
    let mut jobs: Vec<&Job> = plan.jobs.iter().collect();
    jobs.retain(|job| {
        needs_serial_run(run, job)
            || job.group <= JobGroup::ShortTtl && job.cases.iter().any(is_evicted)
    });
    let cases: Vec<_> = (read_cases.iter().map(|read_case| read_case.case))
        .chain(jobs.iter().flat_map(|job| job.cases.clone()))
        .collect();
    if cases.is_empty() || run.clock.is_halted() {
        return;
    }
    run.clock
        .monitor
        .begin_activity("probing with a few canaries at a time");
    for case in &cases {
        let history = run.history();
        let usage = Usage::from_path(&history[history[*case].path], REQUESTS_PER_CASE);
        services.dispatcher.limiter.budget.extend_estimate(usage);
    }
    (run.recorder).supersede_cases(cases, evicting.iter().map(|path| path.id).collect());
    make_room(services).await;

    for path in evicting {
        path.stats.recall.take();
        let first_case = read_cases
            .iter()
            .find(|read_case| read_case.path.id == path.id);
        if let Some(read_case) = first_case.filter(|_| path.is_model()) {
            let runner = ReadCaseRunner::new(services);
            (runner
                .sample_recall_on_new_canaries(path, read_case.reference)
                .await)
                .ok();
        }
    }
    for batch in split_into_batches(run, &read_cases) {
        let services = services.with_private_canaries();
        ReadCaseRunner::new(&services).run_cases(&batch).await;
        finish_batch(&services).await;
    }
    for job in jobs {
        for part in job.iter_parts() {
            let services = services.with_private_canaries();
            job.start_cases(part, services.clone(), &Rc::default(), identity)
                .await;
            finish_batch(&services).await;
        }
    }
    for store in (run.stores.iter()).filter(|store| store.capacity.get() != Capacity::Sufficient) {
        services.default_canaries.clear(store.id);
    }
}

/// A look-alike prober has no canary that its prompts could evict, so one batch holds them all.
fn split_into_batches<'a>(run: &RunContext, read_cases: &'a [ReadCase]) -> Vec<Vec<&'a ReadCase>> {
    let (mut batches, mut case_counts) = (vec![Vec::new()], HashMap::new());
    for read_case in read_cases {
        let prober = read_case.pair.prober;
        let case_count = case_counts
            .entry((read_case.path.store, prober))
            .or_insert(0);
        let index = match run.get_principal(prober).is_lookalike {
            true => 0,
            false => *case_count / MAX_CASES_PER_PROBER,
        };
        *case_count += 1;
        batches.resize(batches.len().max(index + 1), Vec::new());
        batches[index].push(read_case);
    }
    batches
}

async fn finish_batch(services: &Services) {
    services.explain_responses().await;
    make_room(services).await;
}

/// Deletes the canaries in each store whose capacity was exceeded.
async fn make_room(services: &Services) {
    let is_exceeded = |store: &StoreState| store.capacity.get() == Capacity::Exceeded;
    if services.run.stores.iter().any(|store| is_exceeded(store)) {
        remove_early(services, &|entry| {
            services
                .run
                .find_store(&entry.store)
                .is_some_and(is_exceeded)
        })
        .await;
    }
}
