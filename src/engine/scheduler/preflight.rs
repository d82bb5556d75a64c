//! The requests that precede the first canary.

mod single_value;

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;

use self::single_value::detect_single_value;
use crate::engine::existing_data::scan::AccountScan;
use crate::engine::job_group::JobGroup;
use crate::engine::limiter::Priority;
use crate::engine::plan::contents::Plan;
use crate::engine::sender::PriorityReader;
use crate::engine::services::Services;
use crate::history::{Case, Pair, PathKind, PrincipalId, ProbeId};

pub async fn run_preflight(services: &Services, plan: &Plan) {
    let Services {
        run,
        sender,
        ledger,
        inventory,
        explainer,
        dispatcher,
        ..
    } = services;
    // For each store that has a case, the pair of its first case.
    let mut pairs = BTreeMap::new();
    for case in &run.history().cases {
        if let Some(pair) = case.pair {
            pairs.entry(run.history()[case.path].store).or_insert(pair);
        }
    }
    // The search of a sink and the sweep write to every store.
    let is_global = |case: &&Case| {
        run.history()[case.path].kind == PathKind::Sink || case.probe == ProbeId::EndpointSweep
    };
    let global_pair = (run.history().cases.iter().filter(is_global)).find_map(|case| case.pair);
    for (store, pair) in run.stores.iter().zip(global_pair.into_iter().cycle()) {
        pairs.entry(store.id).or_insert(pair);
    }
    // A case also writes to the parent of its store, and to the stores that its references name.
    let mut pending: Vec<_> = pairs.clone().into_iter().collect();
    while let Some((store, pair)) = pending.pop() {
        // The store of a sink has no state.
        let Some(store) = run.stores.get(store.index()) else {
            continue;
        };
        for linked in store
            .references
            .iter()
            .map(|(source, _)| *source)
            .chain(store.parent)
        {
            pending.extend((!pairs.contains_key(&linked)).then_some((linked, pair)));
            pairs.entry(linked).or_insert(pair);
        }
    }
    let mut stores = run.stores.clone();
    stores.retain(|store| pairs.contains_key(&store.id));
    // Under a seat limit, the look-alikes must not take the seats of the other principals.
    if sender.accounts.paths.setup.is_some() {
        let log_in = |principal| sender.accounts.ensure_logged_in(principal);
        join_all(
            list_ordinary_principals(services, plan)
                .into_iter()
                .map(log_in),
        )
        .await;
    }
    let scan = AccountScan {
        run,
        sender,
        ledger,
        inventory,
        explainer,
    };
    scan.check_existing_data(&stores).await;
    if run.options.controls_only {
        return;
    }
    let reader = PriorityReader(sender, Priority::Job);
    let checks = stores.iter().map(async |store| {
        let Pair { prober, owner } = pairs[&store.id];
        scan.read_public_records(store, &[prober, owner]).await;
        dispatcher
            .side_effects
            .send_side_effect_nonces(run, &reader, store, owner)
            .await
            .ok();
        // Only a job writes a second canary for one owner.
        let job_owner = (plan.jobs.iter().flat_map(|job| &job.cases)).find_map(|case| {
            let history = run.history();
            let pair = history[*case].pair?;
            (history[history[*case].path].store == store.id).then_some(pair.owner)
        });
        if let Some(owner) = job_owner {
            detect_single_value(services, store, owner).await.ok();
        }
    });
    join_all(checks).await;
}

/// The principals of all cases but the destructive ones, without the look-alikes.
fn list_ordinary_principals(services: &Services, plan: &Plan) -> BTreeSet<PrincipalId> {
    let history = services.run.history();
    let jobs = plan
        .jobs
        .iter()
        .filter(|job| job.group != JobGroup::Destructive);
    let job_pairs = jobs
        .flat_map(|job| &job.cases)
        .filter_map(|case| history[*case].pair);
    let read_principals = (plan.read_cases.iter())
        .flat_map(|case| [case.pair.owner, case.pair.prober, case.reference]);
    (job_pairs
        .flat_map(|pair| [pair.owner, pair.prober])
        .chain(read_principals))
    .filter(|id| !history[*id].is_lookalike)
    .collect()
}
