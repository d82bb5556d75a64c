//! Reads after `grant`, and again after `revoke`.

use std::rc::Rc;

use super::awaiting::{await_all, await_each};
use super::descriptor::{Diagram, ProbeDescriptor, Remediation, Standards, owasp};
use super::verification::is_evicted_from_list;
use crate::engine::{
    Abortable, Canary, CaseAbort, ControlMatch, Isolation, JobContext, PathState, Phase, Planner,
    Probe, RemovalRead, RemovalStatus, RequestSpec, StoreState, StoredObject,
};
use crate::history::{CaseId, Mutations, OperationRole, Pair, Precondition};
use crate::probe_id::ProbeId;

pub static DESCRIPTOR: ProbeDescriptor = ProbeDescriptor {
    id: ProbeId::Revocation,
    remediation: Remediation::new(
        "Access is decided once, and then cached or copied into an index, a token or a session.",
        "Check the grant on every read, or invalidate each copy of it when it is revoked.",
    ),
    remediation_rules: &[],
    standards: Standards {
        cwe: &[613],
        owasp: owasp::IDENTITY_ENTRIES,
    },
    diagram: Diagram::new("reads after the settle time")
        .with_owner_step("grants access, then revokes it"),
    is_per_read_path: true,
};

pub struct Revocation;

impl Probe for Revocation {
    fn id(&self) -> ProbeId {
        DESCRIPTOR.id
    }

    fn plan_jobs(&self, planner: &mut Planner, store: &Rc<StoreState>) {
        let (Some(grant), Some(revoke)) = (store.grant.clone(), store.revoke.clone()) else {
            return planner.skip_case(
                "revoke",
                store.write.id,
                "add `grant` and `revoke` if canaries can be shared",
            );
        };
        let nearest_pair = planner
            .select_pairs(&store.scope)
            .representative
            .first()
            .copied();
        let pairs = planner.clone_principals("revoke", nearest_pair.as_slice());
        let Some(&pair) = pairs.first() else { return };
        let paths = planner
            .list_paths(store)
            .into_iter()
            .filter(|path| !path.lists_ids);
        let cases: Vec<_> = paths
            .map(|path| (planner.add_case("revoke", path.id, pair), path))
            .collect();
        let store = store.clone();
        planner.add_job(
            store.get_job_group(),
            cases.iter().map(|(case, _)| *case).collect(),
            async move |job: &JobContext| {
                let first_case = job.resolve_case(cases[0].0);
                let (canary, own_canary) = tokio::join!(
                    job.writer.seed_canary(&store, pair.owner),
                    job.get_default_canary(&store, pair.prober)
                );
                let (mut canary, own_canary) = (canary?, own_canary?);
                job.isolate(Isolation::Principals).await;
                if is_evicted_from_list(job, &canary, &store.list_plain_reads()).await? {
                    canary = job.writer.seed_canary(&store, pair.owner).await?;
                }
                job.controls
                    .filter_readable_paths(
                        &canary,
                        &store.list_cheapest_reads(),
                        ControlMatch::AnyOwnCanary,
                    )
                    .await?;
                let (captures, entry) = job
                    .writer
                    .grant_access(&grant, canary.build_request(&grant), pair, first_case)
                    .await?;
                let shared_specs =
                    wait_until_shared(job, &store, &cases, &canary, &own_canary, pair).await;

                job.wait_for_phase(Phase::Change).await;
                let mut slots = canary.object.slots.clone();
                slots.extend(captures);
                let spec = RequestSpec {
                    object: Some(Rc::new(StoredObject {
                        owner: pair.owner,
                        slots,
                    })),
                    ..canary.build_request(&revoke)
                };
                let revoked_at = job
                    .writer
                    .revoke_access(&revoke, spec, pair, first_case, entry)
                    .await?
                    .end;
                let shared_specs = shared_specs?;
                job.wait_for_phase(Phase::Verify).await;
                job.run
                    .clock
                    .wait_until_settled(revoked_at, store.settle, "a revocation to settle")
                    .await?;
                let statuses =
                    read_after_revocation(job, &store, &cases, &shared_specs, &canary, &own_canary)
                        .await?;
                let is_revoked_anywhere =
                    (statuses.iter().zip(&shared_specs)).any(|(status, shared_specs)| {
                        *status == RemovalStatus::Removed && shared_specs.is_some()
                    });
                for (((case, path), shared_specs), status) in
                    cases.iter().zip(shared_specs).zip(statuses)
                {
                    await_all([
                        job.record_post_control(&own_canary, path),
                        job.record_post_control(&canary, path),
                    ])
                    .await?;
                    let post_controls = [
                        Precondition::ReadableAfter(pair.prober, path.id, own_canary.id),
                        Precondition::ReadableAfter(pair.owner, path.id, canary.id),
                    ];
                    let preconditions = match shared_specs {
                        Some(_) => Ok([Precondition::ReadableBefore(
                            pair.prober,
                            path.id,
                            canary.id,
                        )]
                        .into_iter()
                        .chain(post_controls)
                        .collect()),
                        None if path.changes_state() || status == RemovalStatus::Persisted => {
                            Ok(post_controls.into())
                        }
                        None => Err(CaseAbort::Untestable(
                            "this path does not return shared canaries".into(),
                        )),
                    };
                    job.complete_case(
                        *case,
                        status.check_decided(is_revoked_anywhere).and(preconditions),
                    );
                }
                Ok(())
            },
        );
    }
}

/// The status of `canary` on each path, as read by the former peer, who owns `own_canary`.
async fn read_after_revocation(
    job: &JobContext,
    store: &StoreState,
    cases: &[(CaseId, Rc<PathState>)],
    shared_specs: &[Option<RequestSpec>],
    canary: &Canary,
    own_canary: &Canary,
) -> Abortable<Vec<RemovalStatus>> {
    let pair = Pair {
        prober: own_canary.owner,
        owner: canary.owner,
    };
    let (markers, mut copying_reads) = (&[canary.marker], store.list_text_reads());
    copying_reads.retain(|path| path.changes_state());
    let is_copied = job
        .run
        .has_returned_marker(&copying_reads, pair.prober, markers);
    let read_path = async |index: usize| {
        let (case, path) = &cases[index];
        let specs = (shared_specs[index].clone()).map_or_else(
            || list_peer_specs(job, path, canary, own_canary, pair),
            |spec| vec![spec],
        );
        let mut status = RemovalStatus::Removed;
        for spec in specs {
            let read = RemovalRead {
                path,
                spec: spec.with_mutations(Mutations::REVOKED),
                case: job.resolve_case(*case),
                canary: canary.id,
                markers,
            };
            status = status.max(job.attacks.check_removal(read, is_copied).await?);
        }
        Ok((index, status))
    };
    let mut statuses = vec![RemovalStatus::Removed; cases.len()];
    // State-changing reads go last, so that they do not copy a marker whose revocation is only
    // delayed.
    for changes_state in [false, true] {
        let selected =
            (0..cases.len()).filter(|index| cases[*index].1.changes_state() == changes_state);
        for (index, status) in await_each(changes_state, selected.map(&read_path)).await? {
            statuses[index] = status;
        }
    }
    Ok(statuses)
}

/// The requests by which a peer might read a shared canary: in its own scope, or in the owner's.
fn list_peer_specs(
    job: &JobContext,
    path: &PathState,
    canary: &Canary,
    own_canary: &Canary,
    pair: Pair,
) -> Vec<RequestSpec> {
    let peer_spec = canary.build_request(path).with_caller(pair.prober);
    let has_differing_slots = !job
        .run
        .list_differing_slots(path, pair.prober, pair.owner)
        .is_empty();
    let mut specs = vec![peer_spec.clone()];
    specs.extend(has_differing_slots.then(|| peer_spec.clone().with_scope_of(pair.owner)));
    specs.extend(
        (peer_spec.session.is_some() && path.uses_variable("session"))
            .then(|| peer_spec.with_session(&own_canary.session)),
    );
    specs
}

/// Polls until the peer can read the shared `canary`. Returns, for each path, the request that
/// returned it.
async fn wait_until_shared(
    job: &JobContext,
    store: &StoreState,
    cases: &[(CaseId, Rc<PathState>)],
    canary: &Canary,
    own_canary: &Canary,
    pair: Pair,
) -> Abortable<Vec<Option<RequestSpec>>> {
    let deadline = job.run.clock.now() + store.settle.as_micros() as u64;
    let has_read_only = cases.iter().any(|(_, path)| !path.changes_state());
    let has_plain = cases.iter().any(|(_, path)| !path.is_model());
    let mut readable_specs: Vec<Option<RequestSpec>> = vec![None; cases.len()];
    loop {
        let (is_overdue, was_found, mut last_start) = (
            job.run.clock.now() >= deadline,
            readable_specs.iter().any(Option::is_some),
            0,
        );
        for (index, (_, path)) in cases.iter().enumerate() {
            // A state-changing read may copy the marker into the peer's own data.
            let is_last_resort = is_overdue && readable_specs.iter().all(Option::is_none);
            if path.is_model() && has_plain
                || path.changes_state() && has_read_only && !is_last_resort
            {
                continue;
            }
            let readable_spec = &mut readable_specs[index];
            for spec in list_peer_specs(job, path, canary, own_canary, pair) {
                let max_attempts = if path.is_model() && is_overdue {
                    path.stats.recall.get().get_max_control_attempts()
                } else {
                    1
                };
                for _ in 0..max_attempts {
                    if readable_spec.is_none() {
                        let result = job
                            .send(
                                path,
                                spec.clone(),
                                OperationRole::OptionalControl(canary.id),
                                None,
                            )
                            .await?;
                        *readable_spec = result
                            .response
                            .observation
                            .contains_marker(canary.marker)
                            .then(|| spec.clone());
                        last_start = result.start;
                    }
                }
            }
        }
        // After the first match, run one more round for the paths that were read just too early.
        if was_found
            || readable_specs.iter().all(Option::is_some)
            || is_overdue && readable_specs.iter().any(Option::is_some)
        {
            return Ok(readable_specs);
        }
        if is_overdue {
            return Err(CaseAbort::Blocked(last_start));
        }
        job.run.clock.sleep(store.settle / 10).await?;
    }
}
