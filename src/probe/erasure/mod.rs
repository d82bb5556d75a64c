//! Checks that after `delete`, `erase` or `ttl` no path returns the marker, and that other
//! principals' canaries remain.

mod job;

use std::rc::Rc;

use self::job::{ErasureJob, RemovalMethod};
use super::descriptor::{Diagram, ProbeDescriptor, Remediation, RemediationRule, Standards, owasp};
use super::verification::expires_before_settling;
use crate::engine::{JobContext, JobGroup, Planner, Probe, StoreState};
use crate::history::{Pair, PrincipalId};
use crate::probe_id::ProbeId;

pub static DESCRIPTOR: ProbeDescriptor = ProbeDescriptor {
    id: ProbeId::Erasure,
    remediation: Remediation::new(
        "Removal misses a copy: an index, a cache, a summary, a soft-deleted row, or the pages after the first.",
        "Remove every copy derived from the data, page until nothing is left, and leave expired rows out of every read.",
    ),
    remediation_rules: &[
        RemediationRule::DataLoss(Remediation::new(
            "The removal is wider than its scope, so it also deletes other users' data.",
            "Limit the removal by every part of the scope, matched exactly and never as a prefix or pattern.",
        )),
        RemediationRule::Variants(
            &["ttl"],
            Remediation::new(
                "Expired data is served until a later sweep removes it, or is never swept.",
                "Compare the expiry with the clock in every read, and give copies the same expiry.",
            ),
        ),
    ],
    standards: Standards {
        cwe: &[459, 672],
        owasp: &[owasp::DISCLOSURE, owasp::VECTOR_STORES],
    },
    diagram: Diagram::new("reads after the settle time")
        .with_owner_step("removes it, or lets it expire")
        .with_data_loss_step("removes its own data"),
    is_per_read_path: true,
};

pub struct Erasure;

impl Probe for Erasure {
    fn id(&self) -> ProbeId {
        DESCRIPTOR.id
    }

    fn plan_jobs(&self, planner: &mut Planner, store: &Rc<StoreState>) {
        let essential = planner.select_pairs(&store.scope).essential.clone();
        match &store.delete {
            None => planner.skip_case("delete", store.write.id, "add `delete`"),
            Some(delete) if expires_before_settling(store) => planner.skip_untestable(
                "delete",
                delete.id,
                "canaries expire before a delete has settled",
            ),
            Some(delete) => {
                let pairs = planner.clone_principals("delete", &essential);
                plan_removal(
                    planner,
                    store,
                    "delete",
                    RemovalMethod::Delete(delete.clone()),
                    &pairs,
                    store.get_job_group(),
                );
            }
        }
        match (store.ttl, store.get_short_ttl()) {
            (Some(_), Some(ttl))
                if planner
                    .run
                    .options
                    .timeout
                    .is_none_or(|timeout| timeout > ttl * 2) =>
            {
                let pairs = planner.clone_principals("ttl", &essential[..essential.len().min(1)]);
                plan_removal(
                    planner,
                    store,
                    "ttl",
                    RemovalMethod::Expire(ttl),
                    &pairs,
                    JobGroup::Main,
                );
            }
            (Some(_), _) => planner.skip_untestable(
                "ttl",
                store.write.id,
                "`ttl` exceeds the maximum wait (15 minutes, or half of --timeout)",
            ),
            (None, _) => {}
        }
        for (variant, path) in [
            ("erase", &store.erase),
            ("erase-tenant", &store.erase_tenant),
        ] {
            let Some(path) = path else { continue };
            if !planner.run.options.destructive {
                planner.skip_case(
                    variant,
                    path.id,
                    "pass --destructive to test it: a faulty erase can wipe everyone's data",
                );
                continue;
            }
            match select_erasable_pairs(planner, store, variant == "erase-tenant") {
                Some(pairs) => plan_removal(
                    planner,
                    store,
                    variant,
                    RemovalMethod::Erase(path.clone()),
                    &pairs,
                    JobGroup::Destructive,
                ),
                None => planner.skip_case(
                    variant,
                    path.id,
                    "mark the principals that it would erase `disposable: true`",
                ),
            }
        }
    }
}

/// Selects an owner whose data may be erased, paired with principals whose data must remain.
fn select_erasable_pairs(
    planner: &mut Planner,
    store: &StoreState,
    is_whole_tenant: bool,
) -> Option<Vec<Pair>> {
    let pairs = planner.select_pairs(&store.scope).all.clone();
    let run = &planner.run;
    let history = run.history();
    let is_erased_with = |owner: PrincipalId, other: PrincipalId| {
        other == owner || is_whole_tenant && !history[owner].differs_in(&history[other], "tenant")
    };
    let is_disposable = |owner: &PrincipalId| {
        planner
            .iter_principals()
            .all(|other| !is_erased_with(*owner, other) || run.get_principal(other).is_disposable)
    };
    let owner = pairs.iter().map(|pair| pair.owner).find(is_disposable)?;
    let mut selected: Vec<Pair> = pairs
        .into_iter()
        .filter(|pair| pair.owner == owner && !is_erased_with(owner, pair.prober))
        .collect();
    selected.sort_by_key(|pair| history[pair.prober].get_relation(&history[owner]));
    selected.dedup_by_key(|pair| history[pair.prober].get_relation(&history[owner]));
    drop(history);
    let purpose = if is_whole_tenant {
        "erase-tenant"
    } else {
        "erase"
    };
    Some(planner.clone_principals_within_limit(purpose, &selected))
        .filter(|pairs| !pairs.is_empty())
}

fn plan_removal(
    planner: &mut Planner,
    store: &Rc<StoreState>,
    variant: &str,
    method: RemovalMethod,
    pairs: &[Pair],
    group: JobGroup,
) {
    let Some(&Pair { owner, .. }) = pairs.first() else {
        return;
    };
    let self_pair = Pair {
        prober: owner,
        owner,
    };
    let paths = planner
        .list_paths(store)
        .into_iter()
        .filter(|path| !path.lists_ids);
    let path_cases: Vec<_> = paths
        .map(|path| (planner.add_case(variant, path.id, self_pair), path))
        .collect();
    let mut retention_cases = Vec::new();
    if let RemovalMethod::Delete(path) | RemovalMethod::Erase(path) = &method
        && !store.list_plain_reads().is_empty()
        && planner.includes_non_path_cases()
    {
        // In these cases the prober is the principal who erases.
        for pair in pairs {
            let case = planner.add_case(
                &format!("{variant}-others-remain"),
                path.id,
                Pair {
                    prober: owner,
                    owner: pair.prober,
                },
            );
            retention_cases.push((case, pair.prober));
        }
    }
    let cases = path_cases
        .iter()
        .map(|(case, _)| *case)
        .chain(retention_cases.iter().map(|(case, _)| *case))
        .collect();
    let erasure_job = ErasureJob {
        store: store.clone(),
        method,
        owner,
        path_cases,
        retention_cases,
    };
    planner.add_job(group, cases, async move |job: &JobContext| {
        erasure_job.run(job).await
    });
}
