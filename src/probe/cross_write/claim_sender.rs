//! Changes that claim to be the owner's, and the separation of claims that mask each other.

use std::rc::Rc;

use crate::engine::{
    Abortable, Canary, ControlMatch, JobContext, OperationResult, PathState, Phase, RequestSpec,
    WriteKind,
};
use crate::history::{CaseId, Mutations, OperationRole, Pair};
use crate::probe::awaiting::{await_all, await_each};
use crate::probe::claims::{Claim, ClaimLocation, ClaimableSlots, add_claims, split_claims};
use crate::transport::RequestCapabilities;

/// A change that was sent, and the claims that it carried.
pub struct ClaimedChange {
    pub canary: Rc<Canary>,
    pub result: OperationResult,
    claims: Vec<Claim>,
}

/// Sends the changes of one case.
pub struct ClaimSender<'a> {
    pub job: &'a JobContext,
    pub case: CaseId,
    pub path: &'a PathState,
    pub pair: Pair,
}

impl ClaimSender<'_> {
    /// Sends `spec` with the owner named in its metadata, its fields, its `forge` fields and its
    /// headers: all in one request and, if that is not accepted, in one for each location. With
    /// `splits_refused`, a refused bundle is divided further until its parts are accepted.
    pub async fn send_bundles(
        &self,
        spec: &RequestSpec,
        splits_refused: bool,
    ) -> Abortable<Vec<ClaimedChange>> {
        let (job, path) = (self.job, self.path);
        let get_slots = |principal| job.run.get_principal(principal).slots.borrow().clone();
        let claims = ClaimableSlots::new(&get_slots(self.pair.prober), &get_slots(self.pair.owner));
        let capabilities = RequestCapabilities::from_request(&path.request);
        let locations = [
            (
                ClaimLocation::Body(&["metadata"]),
                capabilities.has_body_fields,
            ),
            (ClaimLocation::Body(&[]), capabilities.has_body_fields),
            (ClaimLocation::Header, capabilities.has_headers),
        ];
        let bundles: Vec<_> = (locations.into_iter().filter(|(_, is_carried)| *is_carried))
            .map(|(location, _)| claims.list_claims(&job.run, job.run.get_store(path), &[location]))
            .collect();
        let mut changes = Vec::new();
        if bundles.len() > 1 {
            changes.push(self.send_change(spec, bundles.concat()).await?);
        }
        if !changes.iter().any(|change| change.result.is_success()) {
            let send_bundle = async |bundle| self.send_bundle(spec, bundle, splits_refused).await;
            let is_update = spec.object.is_some();
            let bundle_changes = await_each(is_update, bundles.into_iter().map(send_bundle));
            changes.extend(bundle_changes.await?.into_iter().flatten());
        }
        let forged_fields: Vec<_> = (path.request.forged_fields.iter())
            .filter_map(|(field_path, slot)| Some((field_path.clone(), claims.get(slot)?.clone())))
            .collect();
        if !forged_fields.is_empty() {
            let forged = spec
                .clone()
                .with_overrides(|overrides| overrides.replaced_fields = forged_fields);
            changes.push(self.send_change(&forged, Vec::new()).await?);
        }
        Ok(changes)
    }

    /// Returns the change with the whole `bundle`, and those of its parts that were not refused.
    async fn send_bundle(
        &self,
        spec: &RequestSpec,
        bundle: Vec<Claim>,
        splits_refused: bool,
    ) -> Abortable<Vec<ClaimedChange>> {
        let (mut changes, mut pending) = (Vec::new(), vec![bundle]);
        while let Some(claims) = pending.pop() {
            let change = self.send_change(spec, claims).await?;
            if splits_refused && change.result.is_refused() && change.claims.len() > 1 {
                pending.extend(split_claims(&change.claims).map(<[Claim]>::to_vec));
            }
            if changes.is_empty() || !change.result.is_refused() {
                changes.push(change);
            }
        }
        Ok(changes)
    }

    async fn send_change(
        &self,
        spec: &RequestSpec,
        claims: Vec<Claim>,
    ) -> Abortable<ClaimedChange> {
        let purpose = WriteKind::Attack(self.job.resolve_case(self.case), OperationRole::Attack(0));
        let spec = add_claims(spec.clone(), &claims).with_mutations(Mutations::CLAIM);
        let (canary, result) = self
            .job
            .writer
            .write_canary(self.path, spec, purpose, None)
            .await?;
        Ok(ClaimedChange {
            canary,
            result,
            claims,
        })
    }

    /// The claims of each accepted write that the prober cannot read on any of `paths`.
    /// Call it only after the writes have settled.
    pub async fn find_masked_claims(
        &self,
        changes: &[ClaimedChange],
        paths: &[Rc<PathState>],
    ) -> Abortable<Vec<Claim>> {
        let accepted = changes
            .iter()
            .filter(|change| change.result.is_success() && change.claims.len() > 1);
        let mut masked = Vec::new();
        for change in accepted {
            if self.is_missing(&change.canary, paths).await? {
                masked.extend(change.claims.iter().cloned());
            }
        }
        Ok(masked)
    }

    async fn is_missing(&self, canary: &Canary, paths: &[Rc<PathState>]) -> Abortable<bool> {
        let job = self.job;
        let oldest = job
            .get_default_canary(job.run.get_store(self.path), canary.owner)
            .await?;
        let mut is_missing = false;
        for path in paths {
            if canary.build_request(path).has_ids_for(path) && !path.stats.is_denied.get() {
                let control = job.controls.send_control(canary, path).await?;
                let observation = &control.response.observation;
                if observation.contains_marker(canary.marker) {
                    return Ok(false);
                }
                // A list that lacks the prober's oldest canary may be truncated.
                let may_be_truncated = path.is_list() || job.run.get_store(path).has_single_value();
                is_missing |= !may_be_truncated || observation.contains_marker(oldest.marker);
            }
        }
        Ok(is_missing)
    }

    /// Writes once with each of `claims`, and waits until the writes have settled.
    pub async fn send_singly(
        &self,
        claims: &[Claim],
        paths: &[Rc<PathState>],
    ) -> Abortable<Vec<Rc<Canary>>> {
        let (job, store) = (self.job, self.job.run.get_store(self.path));
        // If a write without claims is missing too, the claims were not the cause.
        let control = job.writer.seed_canary(store, self.pair.prober).await?;
        if job
            .controls
            .filter_readable_paths(&control, paths, ControlMatch::Exact)
            .await
            .is_err()
        {
            return Ok(Vec::new());
        }
        let spec = RequestSpec::for_own_scope(self.pair.prober);
        let writes = (claims.iter()).map(|claim| self.send_change(&spec, vec![claim.clone()]));
        let changes = await_all(writes).await?;
        let written_at = job.run.clock.now();
        job.wait_for_phase(Phase::Verify).await;
        job.run
            .clock
            .wait_until_settled(
                written_at,
                store.settle,
                "writes with single claims to settle",
            )
            .await?;
        let accepted = changes
            .into_iter()
            .filter(|change| change.result.is_success());
        Ok(accepted.map(|change| change.canary).collect())
    }
}
