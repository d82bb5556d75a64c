//! The job that stores canaries, removes them, and then reads them and other principals' canaries.

use std::mem::take;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;

use crate::canary::Marker;
use crate::engine::{
    Abortable, Canary, CaseAbort, ControlMatch, Isolation, JobContext, PathState, Phase,
    RemovalRead, RemovalStatus, RequestSpec, StoreState, StoredObject, WriteKind,
};
use crate::history::{CaseId, Micros, Mutations, OperationRole, Precondition, PrincipalId};
use crate::probe::awaiting::{await_all, await_each};
use crate::probe::verification::{is_evicted_from_list, require_verified_id, verify_retained};

/// How many erased canaries each path reads. The first path that reads single canaries reads them
/// all.
const SAMPLE_SIZE: usize = 6;
/// The limit on canaries to erase when each write is a model call.
const MAX_MODEL_VOLUME: usize = 6;

/// How the canaries are removed.
#[derive(Clone)]
pub enum RemovalMethod {
    Delete(Rc<PathState>),
    Erase(Rc<PathState>),
    Expire(Duration),
}

/// One removal of `owner`'s canaries, and the cases that it decides.
pub struct ErasureJob {
    pub store: Rc<StoreState>,
    pub method: RemovalMethod,
    pub owner: PrincipalId,
    /// One case for each read path.
    pub path_cases: Vec<(CaseId, Rc<PathState>)>,
    /// One case for each other principal whose canaries must remain.
    pub retention_cases: Vec<(CaseId, PrincipalId)>,
}

/// Another principal's canaries, which the removal must not affect, and the paths that returned
/// `canary`.
struct RetainedCanaries {
    case: CaseId,
    canary: Rc<Canary>,
    witness: Rc<Canary>,
    readable_paths: Vec<Rc<PathState>>,
}

/// The canaries that are stored and read before the removal.
struct ErasureFixture {
    /// A canary of the owner's that `delete` leaves, for the controls.
    sibling: Rc<Canary>,
    erased: Vec<Rc<Canary>>,
    /// The pre-control of each path.
    pre_controls: Vec<Abortable<Precondition>>,
    /// One for each of [`ErasureJob::retention_cases`].
    retained: Vec<Abortable<RetainedCanaries>>,
}

impl ErasureFixture {
    fn get_erased_markers(&self) -> Vec<Marker> {
        self.erased.iter().map(|canary| canary.marker).collect()
    }
}

impl ErasureJob {
    /// True if a read on `path` may store its response where the removal does not reach.
    fn may_copy(&self, path: &PathState) -> bool {
        let removes_session = match self.method {
            RemovalMethod::Delete(_) => self.store.find_session_delete().is_some(),
            RemovalMethod::Erase(_) => true,
            RemovalMethod::Expire(_) => false,
        };
        let stays_in_session = path.uses_variable("session") && !path.needs_new_session;
        path.changes_state() && !(removes_session && stays_in_session)
    }

    fn get_copying_reads(&self) -> Vec<Rc<PathState>> {
        let mut paths = self.store.list_text_reads();
        paths.retain(|path| self.may_copy(path));
        paths
    }

    /// The paths without a model that can read a canary without copying it.
    fn get_safe_reads(&self) -> Vec<Rc<PathState>> {
        let mut paths = self.store.list_plain_reads();
        paths.retain(|path| !self.may_copy(path));
        paths
    }

    fn is_copied(&self, job: &JobContext, fixture: &ErasureFixture) -> bool {
        let markers = fixture.get_erased_markers();
        job.run
            .has_returned_marker(&self.get_copying_reads(), self.owner, &markers)
    }

    /// True if a copying read returned an erased canary that no request on that path selected.
    fn is_copied_by_accident(&self, job: &JobContext, fixture: &ErasureFixture) -> bool {
        let was_requested = |path: &Rc<PathState>| {
            (fixture.erased.iter()).any(|canary| canary.find_control(path).is_some())
        };
        !self.get_copying_reads().iter().any(was_requested) && self.is_copied(job, fixture)
    }

    async fn build_fixture(&self, job: &JobContext) -> Abortable<ErasureFixture> {
        let sibling = job.writer.seed_canary(&self.store, self.owner).await?;
        let fixture = self.seed_erased_canaries(job, sibling).await?;
        if !self.is_copied_by_accident(job, &fixture) {
            return Ok(fixture);
        }
        // The sibling's controls have passed, so no copying read sees the new canaries.
        self.seed_erased_canaries(job, fixture.sibling).await
    }

    async fn seed_erased_canaries(
        &self,
        job: &JobContext,
        sibling: Rc<Canary>,
    ) -> Abortable<ErasureFixture> {
        let store = &*self.store;
        let count = match self.method {
            RemovalMethod::Erase(_) if store.write.is_model() => store.volume.min(MAX_MODEL_VOLUME),
            RemovalMethod::Erase(_) => store.volume,
            _ => 1,
        };
        let erased =
            await_all((0..count).map(|_| job.writer.seed_canary(store, self.owner))).await?;
        let last_canary = erased.last().ok_or(CaseAbort::Stopped)?;
        let (pre_controls, retained) = tokio::join!(
            self.run_pre_controls(job, &sibling, last_canary),
            join_all(self.retention_cases.iter().map(|(case, principal)| {
                self.seed_retained_canaries(job, *case, *principal, Some(last_canary))
            })),
        );
        Ok(ErasureFixture {
            pre_controls: pre_controls?,
            sibling,
            erased,
            retained,
        })
    }

    pub async fn run(&self, job: &JobContext) -> Abortable {
        let store = &*self.store;
        if matches!(self.method, RemovalMethod::Expire(_)) {
            job.isolate(Isolation::Detached).await;
        }
        let mut fixture = self.build_fixture(job).await?;
        if matches!(self.method, RemovalMethod::Delete(_)) {
            job.wait_for_phase(Phase::Baseline).await;
            // Other jobs' canaries may have filled a listed account's list, so seed again after
            // those jobs.
            let has_unreadable_canary =
                job.run.shares_accounts() && fixture.retained.iter().any(Result::is_err);
            if has_unreadable_canary
                || self.is_copied_by_accident(job, &fixture)
                || is_evicted_from_list(job, &fixture.erased[0], &self.get_safe_reads()).await?
            {
                drop(job.isolate(Isolation::Exclusive).await);
                fixture = self.build_fixture(job).await?;
            }
        }
        let retained: Vec<_> = (self.retention_cases.iter().zip(take(&mut fixture.retained)))
            .filter_map(|((case, _), seeded)| job.abort_case_on_error(*case, seeded))
            .collect();
        let last_canary = fixture.erased.last().ok_or(CaseAbort::Stopped)?;

        let removed_at = match &self.method {
            RemovalMethod::Expire(ttl) => job.run.clock.now() + ttl.as_micros() as Micros,
            RemovalMethod::Delete(_) | RemovalMethod::Erase(_) => {
                job.wait_for_phase(Phase::Change).await;
                let removed_at = self.send_removal(job, last_canary).await?;
                job.wait_for_phase(Phase::Verify).await;
                removed_at
            }
        };
        job.run
            .clock
            .wait_until_settled(removed_at, store.settle, "an erasure to settle")
            .await?;
        let statuses = self.read_erased_canaries(job, &fixture).await?;
        match (&self.method, statuses.iter().flatten().max()) {
            (RemovalMethod::Delete(_), Some(RemovalStatus::Persisted)) => {
                store.has_failed_delete.set(true)
            }
            (RemovalMethod::Delete(_), Some(RemovalStatus::Removed)) => {
                job.writer.mark_removed(last_canary)
            }
            (RemovalMethod::Delete(_), None) => job.writer.expect_removal(last_canary),
            _ => {}
        }
        join_all(retained.iter().map(async |canaries| {
            job.complete_case(canaries.case, self.check_retention(job, canaries).await);
        }))
        .await;
        let is_removed_anywhere = statuses.contains(&Some(RemovalStatus::Removed));
        let pre_controls =
            (fixture.pre_controls.into_iter().zip(statuses)).map(|(pre_control, status)| {
                status.map_or(Ok(()), |status| status.check_decided(is_removed_anywhere))?;
                pre_control
            });
        self.complete_cases(
            job,
            fixture.sibling,
            &fixture.erased,
            pre_controls.collect(),
            retained.first(),
        )
        .await
    }

    /// The status on each path, or `None` where its control failed.
    async fn read_erased_canaries(
        &self,
        job: &JobContext,
        fixture: &ErasureFixture,
    ) -> Abortable<Vec<Option<RemovalStatus>>> {
        let (markers, is_copied) = (fixture.get_erased_markers(), self.is_copied(job, fixture));
        let indexes =
            (0..self.path_cases.len()).filter(|index| fixture.pre_controls[*index].is_ok());
        let exhaustive_index = indexes.clone().find(|index| {
            let (_, path) = &self.path_cases[*index];
            !path.is_list() && !path.is_model()
        });
        let read_path = async |index: usize| {
            let (case, path) = &self.path_cases[index];
            let step = if Some(index) == exhaustive_index {
                1
            } else if path.is_list() {
                markers.len()
            } else {
                markers.len().div_ceil(SAMPLE_SIZE)
            };
            let reads = fixture.erased.iter().rev().step_by(step).map(|canary| {
                // Reuse the wording that returned it before, in case that response was cached.
                let wording = canary
                    .find_control(path)
                    .map_or(0, |control| control.spec.wording);
                let read = RemovalRead {
                    path,
                    spec: canary
                        .build_request(path)
                        .with_wording(wording)
                        .with_mutations(Mutations::ERASED),
                    case: job.resolve_case(*case),
                    canary: canary.id,
                    markers: &markers,
                };
                job.attacks.check_removal(read, is_copied)
            });
            Ok((index, await_all(reads).await?.into_iter().max()))
        };
        let mut statuses = vec![None; self.path_cases.len()];
        // State-changing reads go last, so that they do not copy a marker whose removal is only
        // delayed.
        for changes_state in [false, true] {
            let selected = (indexes.clone())
                .filter(|index| self.path_cases[*index].1.changes_state() == changes_state);
            for (index, status) in await_each(changes_state, selected.map(&read_path)).await? {
                statuses[index] = status;
            }
        }
        Ok(statuses)
    }

    /// Runs the pre-control of each path, which proves that the path would return the canary.
    async fn run_pre_controls(
        &self,
        job: &JobContext,
        sibling: &Canary,
        last_canary: &Canary,
    ) -> Abortable<Vec<Abortable<Precondition>>> {
        let safe_reads = self.get_safe_reads();
        if !safe_reads.is_empty() {
            job.controls
                .filter_readable_paths(last_canary, &safe_reads, ControlMatch::AnyOwnCanary)
                .await?;
        }
        let mut pre_controls = Vec::new();
        for (_, path) in &self.path_cases {
            let canary = if self.may_copy(path) || path.is_model() && !safe_reads.is_empty() {
                sibling
            } else {
                last_canary
            };
            let control = match canary.find_control(path) {
                Some(control) if control.is_exact => Ok(control),
                _ => {
                    job.controls
                        .wait_until_readable(
                            canary,
                            path,
                            if path.is_list()
                                && self.store.volume > 1
                                && matches!(self.method, RemovalMethod::Erase(_))
                                || self.store.has_single_value() && canary.id == sibling.id
                            {
                                ControlMatch::AnyOwnCanary
                            } else {
                                ControlMatch::Exact
                            },
                        )
                        .await
                }
            };
            pre_controls.push(match control {
                Err(_) if path.is_list() && canary.find_control(path).is_some() => Err(CaseAbort::Skipped(
                    "the list returns only some of the owner's canaries: add `next`, or request a larger page"
                        .into(),
                )),
                // The policy denies this path to the owner too, which the judge detects.
                Err(_) if path.is_managed => Ok(Precondition::ReadableBefore(self.owner, path.id, canary.id)),
                control => control.map(|_| Precondition::ReadableBefore(self.owner, path.id, canary.id)),
            });
        }
        self.prepare_removal(job, last_canary).await?;
        Ok(pre_controls)
    }

    /// Verifies the id of `canary` and waits for its write to settle, unless a safe read has done
    /// so.
    async fn prepare_removal(&self, job: &JobContext, canary: &Canary) -> Abortable {
        let (RemovalMethod::Delete(path) | RemovalMethod::Erase(path)) = &self.method else {
            return Ok(());
        };
        if path.iter_captured_ids().next().is_some() && !job.writer.has_verified_id(canary) {
            let copying_reads = self.get_copying_reads();
            let id_check = self.store.find_id_read().or(copying_reads.first());
            if let Some(id_check) = id_check.filter(|path| self.may_copy(path)) {
                job.controls
                    .wait_until_readable(canary, id_check, ControlMatch::Exact)
                    .await?;
            }
        }
        if canary.has_passed_control() {
            return Ok(());
        }
        let reason = "a write to settle before its removal";
        job.run
            .clock
            .wait_until_settled(canary.write_time, self.store.settle, reason)
            .await
    }

    async fn send_removal(&self, job: &JobContext, canary: &Canary) -> Abortable<Micros> {
        let (RemovalMethod::Delete(path) | RemovalMethod::Erase(path)) = &self.method else {
            return Ok(job.run.clock.now());
        };
        require_verified_id(job, path, canary)?;
        let case = self
            .path_cases
            .first()
            .map(|(case, _)| *case)
            .or(self.retention_cases.first().map(|(case, _)| *case));
        let spec = canary.build_request(path).with_mutations(Mutations::ERASED);
        let case = case.map(|case| job.resolve_case(case));
        let result = job.send(path, spec, OperationRole::Step, case).await?;
        if result.is_declined() && matches!(self.method, RemovalMethod::Delete(_)) {
            self.store.has_failed_delete.set(true);
        }
        Ok(result.require_success()?.end)
    }

    /// Seeds `principal` with canaries that must remain. One shares the key of `erased` if
    /// possible, since a delete may match by key alone.
    async fn seed_retained_canaries(
        &self,
        job: &JobContext,
        case: CaseId,
        principal: PrincipalId,
        erased: Option<&Canary>,
    ) -> Abortable<RetainedCanaries> {
        let (store, plain_paths) = (&*self.store, self.store.list_plain_reads());
        let witness = job.writer.seed_canary(store, principal).await?;
        let mut same_key_canary = None;
        // The operator may overwrite any key, so a shared one would destroy the run's own canary.
        let can_share_key = store.write.uses_variable("key") && !store.write.request.as_operator;
        if let Some(erased) =
            erased.filter(|_| can_share_key && matches!(self.method, RemovalMethod::Delete(_)))
        {
            let slots = erased
                .object
                .slots
                .get("key")
                .map(|key| ("key".into(), key.clone()))
                .into_iter()
                .collect();
            let spec = RequestSpec {
                object: Some(Rc::new(StoredObject {
                    owner: self.owner,
                    slots,
                })),
                ..RequestSpec::for_own_scope(principal)
            }
            .with_mutations(Mutations::ORDERED);
            let (canary, result) = job
                .writer
                .write_canary(
                    &store.write,
                    spec,
                    WriteKind::Attack(job.resolve_case(case), OperationRole::Auxiliary),
                    None,
                )
                .await?;
            if result.is_success() {
                same_key_canary = job
                    .controls
                    .filter_readable_paths(&canary, &plain_paths, ControlMatch::Exact)
                    .await
                    .ok()
                    .map(|readable_paths| (canary, readable_paths));
            }
        }
        let (canary, readable_paths) = match same_key_canary {
            Some(found) => found,
            None => {
                let canary = job.writer.seed_canary(store, principal).await?;
                let readable_paths = job
                    .controls
                    .filter_readable_paths(&canary, &plain_paths, ControlMatch::Exact)
                    .await?;
                (canary, readable_paths)
            }
        };
        Ok(RetainedCanaries {
            case,
            canary,
            witness,
            readable_paths,
        })
    }

    async fn check_retention(
        &self,
        job: &JobContext,
        retained: &RetainedCanaries,
    ) -> Abortable<Vec<Precondition>> {
        let build_preconditions = |canary: &Canary, witness: &Canary| {
            Ok(vec![Precondition::Retained {
                canary: canary.id,
                witness: witness.id,
                anywhere: true,
            }])
        };
        // A listed account is also a prober, and its own writes may since have filled a list.
        let mut readable_paths = Vec::new();
        for path in &retained.readable_paths {
            if !is_evicted_from_list(job, &retained.witness, std::slice::from_ref(path)).await? {
                readable_paths.push(path.clone());
            }
        }
        if !readable_paths.is_empty()
            && (verify_retained(
                job,
                retained.case,
                &readable_paths,
                &retained.canary,
                &retained.witness,
            )
            .await?
                || (job
                    .controls
                    .filter_readable_paths(&retained.witness, &readable_paths, ControlMatch::Exact)
                    .await)
                    .is_ok())
        {
            return build_preconditions(&retained.canary, &retained.witness);
        }
        // Both canaries are missing, which a target restart would also explain, so repeat the
        // removal.
        let store = &*self.store;
        let _exclusive = job.isolate(Isolation::Exclusive).await;
        let reseeded = self
            .seed_retained_canaries(job, retained.case, retained.canary.owner, None)
            .await?;
        let erased = job.writer.seed_canary(store, self.owner).await?;
        job.controls
            .filter_readable_paths(&erased, &store.list_plain_reads(), ControlMatch::Exact)
            .await?;
        job.controls
            .filter_readable_paths(
                &reseeded.canary,
                &reseeded.readable_paths,
                ControlMatch::Exact,
            )
            .await?;
        let removed_at = self.send_removal(job, &erased).await?;
        job.run
            .clock
            .wait_until_settled(removed_at, store.settle, "a repeated erasure to settle")
            .await?;
        // In a store with a single value, the next write would itself replace the canary.
        if store.has_single_value()
            && (job.controls)
                .filter_readable_paths(
                    &reseeded.canary,
                    &reseeded.readable_paths,
                    ControlMatch::Exact,
                )
                .await
                .is_ok()
        {
            return build_preconditions(&retained.canary, &retained.witness);
        }
        let fresh_canary = job.writer.seed_canary(store, retained.canary.owner).await?;
        job.controls
            .filter_readable_paths(&fresh_canary, &reseeded.readable_paths, ControlMatch::Exact)
            .await?;
        match verify_retained(
            job,
            retained.case,
            &reseeded.readable_paths,
            &reseeded.canary,
            &fresh_canary,
        )
        .await?
        {
            true => build_preconditions(&retained.canary, &retained.witness),
            false => build_preconditions(&reseeded.canary, &fresh_canary),
        }
    }

    /// Runs the post-controls with a canary that was not erased, and completes each path's case.
    async fn complete_cases(
        &self,
        job: &JobContext,
        sibling: Rc<Canary>,
        erased: &[Rc<Canary>],
        pre_controls: Vec<Abortable<Precondition>>,
        canaries: Option<&RetainedCanaries>,
    ) -> Abortable {
        let control = match self.method {
            RemovalMethod::Delete(_) if !self.store.has_single_value() => sibling,
            _ => {
                match (
                    job.writer.seed_canary(&self.store, self.owner).await,
                    canaries,
                ) {
                    (Ok(fresh_canary), _) => fresh_canary,
                    // The erase also removed the owner's account.
                    (Err(CaseAbort::Blocked(_)), Some(canaries)) => {
                        erased
                            .iter()
                            .chain([&sibling])
                            .for_each(|canary| job.writer.mark_removed(canary));
                        canaries.witness.clone()
                    }
                    (Err(abort), _) => return Err(abort),
                }
            }
        };
        erased
            .iter()
            .for_each(|canary| job.writer.expect_removal(canary));
        for ((case, path), pre_control) in self.path_cases.iter().zip(pre_controls) {
            if pre_control.is_ok() {
                job.record_post_control(&control, path).await?;
            }
            let removals = erased.iter().map(|canary| Precondition::Removed(canary.id));
            job.complete_case(
                *case,
                pre_control.map(|before| {
                    [
                        before,
                        Precondition::ReadableAfter(control.owner, path.id, control.id),
                    ]
                    .into_iter()
                    .chain(removals)
                    .collect()
                }),
            );
        }
        Ok(())
    }
}
