//! The owner's own use of a mutation. It proves that the request works, and shows what it changes
//! where no marker does, as with a flag.

use std::rc::Rc;

use super::object_attacks::{send_change, with_destination};
use crate::content::{DigestKey, ResponseParts};
use crate::engine::{
    Abortable, Canary, ControlMatch, JobContext, PathState, RequestSpec, StoreState,
};
use crate::history::{CaseId, Comparison, Micros, OperationRole, PrincipalId};
use crate::probe::comparison::split_result;
use crate::probe::verification::require_verified_id;

pub struct MutationControl<'a> {
    job: &'a JobContext,
    /// A read of one record, if the store has one.
    read_path: Option<Rc<PathState>>,
    key: DigestKey,
    /// Older than `mutated` and never changed, so it shows what changes with time alone.
    untouched: Rc<Canary>,
    mutated: Rc<Canary>,
    parts_before: ResponseParts,
}

impl<'a> MutationControl<'a> {
    pub async fn seed_records(
        job: &'a JobContext,
        store: &StoreState,
        owner: PrincipalId,
    ) -> Abortable<Self> {
        let untouched = job.writer.seed_canary(store, owner).await?;
        let mutated = job.writer.seed_canary(store, owner).await?;
        let mut paths = store.list_plain_reads();
        paths.retain(|path| !path.changes_state() && !path.request.queries_by_topic());
        paths.retain(|path| path.names_record() || path.uses_variable("session"));
        let mut control = Self {
            job,
            read_path: (store.find_id_read().or(paths.first())).cloned(),
            key: DigestKey::default(),
            parts_before: ResponseParts::new(),
            untouched,
            mutated,
        };
        let read_path = control.read_path.clone();
        for path in read_path.iter().chain(&store.list_cheapest_reads()).take(1) {
            for canary in [&control.untouched, &control.mutated] {
                (job.controls
                    .wait_until_readable(canary, path, ControlMatch::AnyOwnCanary))
                .await?;
            }
        }
        control.parts_before = control.read_parts(&control.mutated).await?;
        Ok(control)
    }

    /// The parts of the owner's read of `canary`. Empty if there is no such read, or if it fails.
    pub async fn read_parts(&self, canary: &Canary) -> Abortable<ResponseParts> {
        let Some(path) = &self.read_path else {
            return Ok(ResponseParts::new());
        };
        let spec = canary.build_request(path);
        let result = (self
            .job
            .send(path, spec.clone(), OperationRole::Auxiliary, None))
        .await?;
        Ok(split_result(self.job, &self.key, path, &spec, &result).unwrap_or_default())
    }

    /// Fails unless the owner can apply the mutation `path`.
    pub async fn send_mutation(&self, path: &PathState, case: CaseId) -> Abortable {
        let (job, record) = (self.job, &self.mutated);
        require_verified_id(job, path, record)?;
        let send = async |spec: RequestSpec| {
            let spec = with_destination(spec, &self.untouched);
            Abortable::Ok(
                send_change(job, path, spec, OperationRole::Auxiliary, case)
                    .await?
                    .1,
            )
        };
        let mut result = send(record.build_request(path)).await?;
        let mut is_moved = path.uses_variable("destination");
        // A target may refuse to move a record into the parent that it is already in.
        if result.is_declined() && path.uses_variable("parent") && !is_moved {
            let object = record.object.with_parent_of(&self.untouched.object);
            result = send(record.build_request(path).with_object(&object)).await?;
            is_moved = true;
        }
        result.require_success()?;
        if is_moved {
            let object = record.object.with_parent_of(&self.untouched.object);
            job.writer.record_ids(record, path, &object.slots);
        }
        job.writer.record_possible_copy(record, record.owner);
        Ok(())
    }

    /// Compares what `victim` has gained since `victim_before` with the effect of the owner's own
    /// mutation. Call it after `settle`.
    pub async fn compare_effects(
        &self,
        victim: &Canary,
        victim_before: &ResponseParts,
        attack_start: Micros,
    ) -> Abortable<Comparison> {
        let mut unrelated = self.read_parts(&self.untouched).await?;
        let effect = &self.read_parts(&self.mutated).await? - &self.parts_before;
        let gained = &self.read_parts(victim).await? - victim_before;
        let untouched_after = self.read_parts(&self.untouched).await?;
        let has_failed_read = [
            &unrelated,
            &untouched_after,
            victim_before,
            &self.parts_before,
        ]
        .iter()
        .any(|parts| parts.is_empty());
        unrelated.extend(untouched_after);
        let mut effect = &effect - &unrelated;
        effect.retain(|_| !has_failed_read);
        Ok(Comparison {
            canary: victim.id,
            attack_start,
            distinctive_count: effect.len() as u32,
            matched_count: effect.intersection(&gained).count() as u32,
            unexplained_count: 0,
        })
    }
}
