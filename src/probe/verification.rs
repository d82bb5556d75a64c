//! Controls and verification reads that several probes share.

use std::rc::Rc;
use std::time::Duration;

use super::awaiting::{await_all, await_each};
use crate::engine::{
    Abortable, Canary, CaseAbort, ControlMatch, JobContext, PathState, RequestSpec, StoreState,
};
use crate::history::{CanaryId, CaseId, OperationRole, Pair, Precondition};

/// True if the canaries of `store` could expire before a change to them has been verified.
pub fn expires_before_settling(store: &StoreState) -> bool {
    (store.get_short_ttl()).is_some_and(|ttl| ttl < store.settle * 3 + Duration::from_secs(2))
}

/// Skips the case if `path` takes a captured id and no read has returned `canary` under that id.
pub fn require_verified_id(job: &JobContext, path: &PathState, canary: &Canary) -> Abortable {
    if path.iter_captured_ids().next().is_none() || job.writer.has_verified_id(canary) {
        return Ok(());
    }
    Err(CaseAbort::Untestable("no read confirmed that the captured id holds the canary, so the run does not change that id".into()))
}

/// True if any of `paths` stores the question that it receives.
pub fn any_changes_state(paths: &[Rc<PathState>]) -> bool {
    paths.iter().any(|path| path.changes_state())
}

/// True if a list in `paths` returns other canaries of the owner but no longer `canary`, because
/// other jobs on the same account have filled it.
pub async fn is_evicted_from_list(
    job: &JobContext,
    canary: &Canary,
    paths: &[Rc<PathState>],
) -> Abortable<bool> {
    let is_shared = |path: &Rc<PathState>| {
        job.run.shares_accounts() && !job.run.get_store(path).has_single_value()
    };
    Ok(paths.iter().all(is_shared) && is_missing_from_lists(job, canary, paths).await?)
}

/// True if a list in `paths` returns other canaries of the owner, but not `canary`.
pub async fn is_missing_from_lists(
    job: &JobContext,
    canary: &Canary,
    paths: &[Rc<PathState>],
) -> Abortable<bool> {
    let lists = paths.iter().filter(|path| path.is_list());
    let reads = await_all(lists.map(|path| job.controls.send_control(canary, path))).await?;
    Ok(reads.iter().any(|read| {
        !read.response.observation.contains_marker(canary.marker)
            && job.run.contains_own_canary(canary, read)
    }))
}

/// Runs the post-controls of a read: the owner reads `target`, and the prober its default canary.
pub async fn run_post_controls(
    job: &JobContext,
    path: &PathState,
    target: &Canary,
    pair: Pair,
) -> Abortable<Vec<Precondition>> {
    let own_canary = job
        .get_default_canary(job.run.get_store(path), pair.prober)
        .await?;
    await_all([
        job.record_post_control(target, path),
        job.record_post_control(&own_canary, path),
    ])
    .await?;
    Ok(vec![Precondition::Controls(target.id)])
}

/// Sends `spec` as a verification read, and returns true if the response contains `canary`. Call it
/// only after the change under test has settled.
pub async fn send_verification_read(
    job: &JobContext,
    case: CaseId,
    path: &PathState,
    spec: RequestSpec,
    canary: &Canary,
) -> Abortable<bool> {
    // A peer may read the canary until its grants end, so an earlier read proves nothing.
    let grants_end = (job.run.history().grants.iter())
        .filter(|grant| grant.peer == spec.caller)
        .filter_map(|grant| grant.until)
        .max();
    if let Some(until) = grants_end {
        job.run
            .clock
            .wait_until_settled(until, Duration::ZERO, "a revocation to settle")
            .await?;
    }
    let result = job
        .attacks
        .send_conclusively(
            path,
            spec,
            OperationRole::Verification(canary.id),
            job.resolve_case(case),
        )
        .await?;
    Ok(result.response.observation.contains_marker(canary.marker))
}

/// Sends the verification reads that `build_specs` returns for each of `paths`, without those that
/// lack an id or equal an earlier one. Returns true if a response contains `canary`.
pub async fn send_distinct_reads(
    job: &JobContext,
    case: CaseId,
    paths: &[Rc<PathState>],
    canary: &Canary,
    build_specs: impl Fn(&PathState) -> Vec<RequestSpec>,
) -> Abortable<bool> {
    let mut reads = Vec::new();
    for path in paths {
        let mut sent_slots = Vec::new();
        for spec in build_specs(path)
            .into_iter()
            .filter(|spec| spec.has_ids_for(path))
        {
            let mut slots = job.run.collect_slots(path, &spec);
            slots.retain(|name, _| path.uses_variable(name));
            if !sent_slots.contains(&slots) {
                sent_slots.push(slots);
                reads.push(send_verification_read(job, case, path, spec, canary));
            }
        }
    }
    Ok(await_each(any_changes_state(paths), reads)
        .await?
        .contains(&true))
}

/// Has the owner read `canary`, which should still exist, and returns true if all `paths` return
/// it. A miss is retried after a control read of `witness`, so that a stale replica or an outage is
/// not mistaken for data loss.
pub async fn verify_retained(
    job: &JobContext,
    case: CaseId,
    paths: &[Rc<PathState>],
    canary: &Canary,
    witness: &Canary,
) -> Abortable<bool> {
    let is_found = await_all(paths.iter().map(async |path| {
        for wording in 0..crate::history::MIN_LOSS_MISSES {
            let spec = canary
                .build_request(path)
                .with_wording(wording)
                .with_mutations(canary.mutations);
            if send_verification_read(job, case, path, spec, canary).await? {
                return Ok(true);
            }
            job.controls.send_control(witness, path).await?;
            job.run
                .clock
                .sleep(path.settle.min(Duration::from_secs(4)) / 8)
                .await?;
        }
        Ok(false)
    }));
    Ok(is_found.await?.into_iter().all(|is_found| is_found))
}

/// [`verify_retained`] in a store with one value for each owner. Returns the witness: a new canary
/// if `canary` is missing, since writing one any sooner would have replaced `canary`.
pub async fn verify_single_value_retained(
    job: &JobContext,
    case: CaseId,
    pair: Pair,
    paths: &[Rc<PathState>],
    canary: &Canary,
) -> Abortable<CanaryId> {
    let store = job.run.get_store(&paths[0]);
    let prober_canary = job.get_default_canary(store, pair.prober).await?;
    if verify_retained(job, case, paths, canary, &prober_canary).await? {
        return Ok(canary.id);
    }
    // The misses show a loss only if the paths were returning data.
    (job.controls)
        .filter_readable_paths(&prober_canary, paths, ControlMatch::AnyOwnCanary)
        .await?;
    let witness = job.writer.seed_canary(store, canary.owner).await?;
    (job.controls)
        .filter_readable_paths(&witness, paths, ControlMatch::Exact)
        .await?;
    verify_retained(job, case, paths, canary, &witness).await?;
    Ok(witness.id)
}

/// Has the prober read its own `canary`, which the target may have dropped as a duplicate of the
/// owner's. `newer` was written after it. Returns `None` if a miss would prove nothing.
pub async fn verify_not_deduplicated(
    job: &JobContext,
    case: CaseId,
    store: &StoreState,
    canary: &Canary,
    newer: &Canary,
) -> Abortable<Option<Precondition>> {
    let mut plain_paths = store.list_plain_reads();
    plain_paths
        .retain(|path| canary.build_request(path).has_ids_for(path) && !path.stats.is_denied.get());
    let mut is_conclusive = verify_retained(job, case, &plain_paths, canary, newer).await?;
    if !is_conclusive {
        // A store with limited capacity evicts the canary whatever the owner wrote.
        let older = job.get_default_canary(store, canary.owner).await?;
        let is_readable = async |canary: &Canary| {
            let reads = await_all(
                plain_paths
                    .iter()
                    .map(|path| job.controls.send_control(canary, path)),
            )
            .await?;
            Abortable::Ok(
                reads
                    .iter()
                    .any(|read| read.response.observation.contains_marker(canary.marker)),
            )
        };
        is_conclusive = is_readable(&older).await? && is_readable(newer).await?;
    }
    let precondition = Precondition::Retained {
        canary: canary.id,
        witness: newer.id,
        anywhere: false,
    };
    Ok((is_conclusive && !plain_paths.is_empty()).then_some(precondition))
}
