//! Runs the cases that a firewall or a lockout may punish, once little remains to clean up.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures_util::future::join_all;

use super::read_case::ReadCase;
use super::read_runner::ReadCaseRunner;
use crate::engine::canary::Canary;
use crate::engine::cleanup::cleaner::remove_early;
use crate::engine::ledger::entry::{LedgerEntry, ResourceKind};
use crate::engine::plan::contents::Plan;
use crate::engine::services::Services;
use crate::engine::store_state::StoreState;
use crate::history::{CaseState, OperationRole, PrincipalId, Stop, StoreId};

pub async fn run_ban_risk_cases(services: &Services, plan: &Plan) {
    let (run, runner) = (&services.run, ReadCaseRunner::new(services));
    let read_cases = plan.list_read_cases(|read_case| {
        read_case.is_deferred() && run.history()[read_case.case].state == CaseState::Planned
    });
    if read_cases.is_empty() || run.clock.is_halted() {
        return;
    }
    let mut readers: BTreeMap<StoreId, BTreeSet<PrincipalId>> = BTreeMap::new();
    for read_case in &read_cases {
        let store = run.get_store(&read_case.path);
        if store.get_short_ttl().is_none() {
            let principals = [
                read_case.pair.owner,
                runner.get_ordinary_principal(read_case),
            ];
            readers.entry(store.id).or_default().extend(principals);
        }
    }
    // The new canaries settle while the old ones are removed.
    join_all(readers.iter().map(|(store, readers)| {
        runner.seed_default_canaries(run.get_store_by_id(*store), readers.clone())
    }))
    .await;
    let mut kept: Vec<(&StoreState, Rc<Canary>)> = Vec::new();
    for (store, readers) in &readers {
        let find_canary =
            |reader: &PrincipalId| services.default_canaries.find_written(*store, *reader);
        let canaries = readers.iter().filter_map(find_canary);
        kept.extend(canaries.map(|canary| (run.get_store_by_id(*store), canary)));
    }
    // `--keep` needs the canary of every finding.
    if !run.options.keep {
        remove_other_canaries(services, &kept).await;
    }
    let is_usable =
        join_all((kept.iter()).map(|(store, canary)| is_readable(services, store, canary))).await;
    let usable = kept
        .iter()
        .zip(is_usable)
        .filter(|(_, is_usable)| *is_usable);
    let usable: BTreeSet<_> = usable
        .map(|((store, canary), _)| (store.id, canary.owner))
        .collect();
    services
        .default_canaries
        .retain(|store, owner| usable.contains(&(store, owner)));

    run.clock.monitor.begin_activity("probing");
    services.dispatcher.access.expect_ban();
    runner
        .run_cases(&Vec::<&ReadCase>::from_iter(&read_cases))
        .await;
    services.explain_responses().await;
}

async fn remove_other_canaries(services: &Services, kept: &[(&StoreState, Rc<Canary>)]) {
    let (monitor, entries) = (&services.run.clock.monitor, kept.iter());
    let kept_entries: Vec<LedgerEntry> = entries
        .map(|(_, canary)| services.ledger.borrow().entries[canary.ledger_index].clone())
        .collect();
    let is_needed = |entry: &LedgerEntry| {
        kept_entries.iter().any(|kept| match entry.resource {
            ResourceKind::Session => {
                entry.store == kept.store && entry.slots.get("session") == kept.slots.get("session")
            }
            _ => entry.marker() == kept.marker(),
        })
    };
    monitor.begin_activity("removing the canaries that are no longer needed");
    remove_early(services, &|entry| {
        // With one value for each owner, any delete removes the canary that is kept.
        let has_single_value =
            (services.run.find_store(&entry.store)).is_some_and(StoreState::has_single_value);
        entry.resource != ResourceKind::Account && !has_single_value && !is_needed(entry)
    })
    .await;
    if services.dispatcher.limiter.throttle.is_quota_exhausted() {
        monitor.stop(Stop::QuotaExhausted);
    }
}

/// False if an earlier case, an eviction or the removal of other records has taken the canary.
async fn is_readable(services: &Services, store: &StoreState, canary: &Canary) -> bool {
    let paths = store.list_cheapest_reads();
    let Some(path) = paths
        .iter()
        .find(|path| canary.find_control(path).is_some())
    else {
        return true;
    };
    // A wording that no attack uses keeps this response out of their cache entries.
    let spec = canary.build_request(path).with_wording(1);
    let result = services
        .sender
        .send(path, spec, OperationRole::Auxiliary, None)
        .await;
    result.is_ok_and(|result| result.response.observation.contains_marker(canary.marker))
}
