//! Builds a plan by calling each selected probe.

use std::rc::Rc;

use super::contents::Plan;
use super::error::PlanError;
use super::planner::Planner;
use super::probe::Probe;
use crate::engine::options::Options;
use crate::engine::principal::{find_forbidden_id, generate_principals};
use crate::engine::run_context::RunContext;
use crate::engine::scheduler::read_case::Variant;
use crate::engine::store_state::StoreState;
use crate::history::{Pair, ProbeId};
use crate::scenario::{Principal, Principals, SWEEP_STORE_NAME, Scenario};

/// Returns `run` with its principals and cases added, and the plan for those cases.
pub fn build_plan(
    mut run: RunContext,
    probes: &[&dyn Probe],
) -> Result<(RunContext, Plan), PlanError> {
    check_filters(&run.scenario, &run.options)?;
    for principal in list_principals(&run)? {
        run.register_principal(principal, false);
    }
    let options = run.options.clone();
    let mut planner = Planner::new(run);
    let stores = planner.list_stores();
    for store in &stores {
        add_untested_boundaries(&mut planner, store);
        if options.controls_only {
            add_control_cases(&mut planner, store);
        }
    }
    let paths: Vec<_> = stores
        .iter()
        .flat_map(|store| planner.list_paths(store))
        .collect();
    let is_selected =
        |id| !options.controls_only && (options.probes.is_empty() || options.probes.contains(&id));
    for probe in probes {
        if !is_selected(probe.id()) || !planner.is_first_shard() {
            probe.plan_without_jobs(&mut planner);
        }
    }
    let mut probes = probes.to_vec();
    probes.retain(|probe| is_selected(probe.id()));
    // Look-alikes get the accounts that the other probes leave.
    if planner.run.get_max_accounts().is_some() {
        probes.sort_by_key(|probe| probe.id() == ProbeId::IdCollision);
    }
    for probe in probes {
        planner.probe = probe.id();
        paths
            .iter()
            .for_each(|path| probe.plan_read_cases(&mut planner, path));
        probe.plan_global_read_cases(&mut planner);
        if planner.is_first_shard() {
            stores
                .iter()
                .for_each(|store| probe.plan_jobs(&mut planner, store));
            probe.plan_global_jobs(&mut planner);
        }
    }
    Ok((planner.run, planner.plan))
}

fn list_principals(run: &RunContext) -> Result<Vec<Principal>, PlanError> {
    let generate = match &run.scenario.principals {
        Principals::Listed(principals) => return Ok(principals.clone()),
        Principals::Generated(generate) => generate,
    };
    let principals = generate_principals(generate, &run.run_id);
    match (principals.iter()).find_map(|principal| find_forbidden_id(generate, &principal.slots)) {
        Some(id) => Err(PlanError::IdPattern {
            file: run.scenario.source_path.display().to_string(),
            line: generate.line,
            id,
        }),
        None => Ok(principals),
    }
}

fn add_untested_boundaries(planner: &mut Planner, store: &StoreState) {
    for path in &store.unprobed {
        let reason = path
            .skip_reason
            .as_deref()
            .unwrap_or("it is sent `as: operator`, so it is never probed");
        planner.skip_untestable("path", path.id, reason);
    }
    if planner.select_pairs(&store.scope).all.is_empty() {
        planner.skip_case(
            "others",
            store.write.id,
            "every principal is in every other's audience: add one outside the scope",
        );
        return;
    }
    let pairing = planner.select_pairs(&store.scope);
    let history = planner.run.history();
    let crosses_tenants =
        |pair: &Pair| history[pair.prober].differs_in(&history[pair.owner], "tenant");
    let (has_cross_tenant_pair, has_same_tenant_pair) = (
        pairing.all.iter().any(crosses_tenants),
        !pairing.all.iter().all(crosses_tenants),
    );
    let has_same_actor = |pair: &Pair| {
        crosses_tenants(pair) && !history[pair.prober].differs_in(&history[pair.owner], "actor")
    };
    let has_same_actor = pairing.all.iter().any(has_same_actor);
    drop(history);
    let is_scoped_by = |slot: &str| store.scope.slots.iter().any(|known| known == slot);
    if is_scoped_by("tenant") && !has_cross_tenant_pair {
        planner.skip_case(
            "other-tenant",
            store.write.id,
            "the tenant boundary is not tried: add a principal of another tenant",
        );
    }
    if is_scoped_by("actor") && has_cross_tenant_pair && !has_same_actor {
        planner.skip_case("same-actor", store.write.id, "a filter that forgets the tenant is not tried: if an actor id can be in two tenants, add such a pair");
    }
    if store.scope.slots.len() > 1 && !has_same_tenant_pair {
        planner.skip_case(
            "same-tenant",
            store.write.id,
            "the boundary inside a tenant is not tried: add a second principal to one of them",
        );
    }
}

fn add_control_cases(planner: &mut Planner, store: &Rc<StoreState>) {
    let variant = Variant::new("control", |_| Ok(Vec::new()));
    for path in planner.list_paths(store) {
        for principal in planner.iter_principals() {
            planner.add_read_case(
                &variant,
                &path,
                Pair {
                    prober: principal,
                    owner: principal,
                },
            );
        }
    }
}

fn check_filters(scenario: &Scenario, options: &Options) -> Result<(), PlanError> {
    let sweep_store = options.api.as_ref().map(|_| SWEEP_STORE_NAME.to_owned());
    let operations = options.api.iter().flat_map(|api| &api.catalog.operations);
    let mut operation_names = Vec::from_iter(operations.map(ToString::to_string));
    // An error should not list hundreds of them.
    operation_names.retain(|name| options.paths.contains(name));
    let stores = scenario.stores.iter().map(|store| &store.name);
    let stores: Vec<_> = stores
        .chain(scenario.sinks.iter().map(|sink| &sink.name))
        .chain(scenario.prompt_caches.iter().map(|cache| &cache.name))
        .chain(&sweep_store)
        .collect();
    let selected = scenario
        .stores
        .iter()
        .filter(|store| options.stores.is_empty() || options.stores.contains(&store.name));
    let paths: Vec<_> = selected
        .flat_map(|store| store.iter_all_reads())
        .map(|path| &path.name)
        .chain(&operation_names)
        .collect();
    for (kind, requested, known) in [
        ("store", &options.stores, stores),
        ("read path", &options.paths, paths),
    ] {
        if let Some(name) = requested.iter().find(|name| !known.contains(name)) {
            return Err(PlanError::for_unknown_name(kind, name, known));
        }
    }
    Ok(())
}
