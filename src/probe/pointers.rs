//! The variant `pointer` of `injected-reference`: the prober sends one of the scenario's references
//! with the owner's object, and then reads what it has stored.

use std::rc::Rc;

use super::awaiting::await_all;
use super::verification::send_distinct_reads;
use crate::engine::{
    Abortable, Canary, CaseAbort, JobContext, OperationResult, PathState, Phase, Planner,
    RequestSpec, StoreState,
};
use crate::history::{CaseId, Mutations, OperationRole, Pair, Precondition};

struct PointerCase {
    id: CaseId,
    pair: Pair,
    path: Rc<PathState>,
    /// The store that has the reference, and is read afterwards.
    store: Rc<StoreState>,
    /// The store of the object that the reference names.
    source: Rc<StoreState>,
}

pub fn plan_cases(planner: &mut Planner, store: &Rc<StoreState>) {
    let mut references = store.references.clone();
    references.retain(|(_, path)| !path.request.as_operator);
    if references.is_empty() {
        let reason = "add `reference` if the API can store a pointer to an object";
        planner.skip_case("pointer", store.write.id, reason);
    }
    for (source, path) in references {
        let source = planner.run.stores[source.index()].clone();
        let pairing = planner.select_pairs(&source.scope);
        let uses_model = store
            .reads
            .iter()
            .chain([&path])
            .any(|path| path.is_model());
        // Each case has its own canary, because a followed reference appears in all the prober's
        // reads.
        for &pair in if uses_model {
            &pairing.essential
        } else {
            &pairing.representative
        } {
            let case = PointerCase {
                id: planner.add_case("pointer", path.id, pair),
                pair,
                path: path.clone(),
                store: store.clone(),
                source: source.clone(),
            };
            planner.add_job(
                store.get_job_group(),
                vec![case.id],
                async move |job: &JobContext| {
                    job.complete_case(case.id, case.run_case(job).await);
                    Ok(())
                },
            );
        }
    }
}

impl PointerCase {
    async fn run_case(&self, job: &JobContext) -> Abortable<Vec<Precondition>> {
        let (Self { store, source, .. }, Pair { prober, owner }) = (self, self.pair);
        let (target, own_canary) = tokio::join!(
            job.writer.seed_canary(source, owner),
            job.get_default_canary(store, prober)
        );
        let (target, own_canary) = (target?, own_canary?);
        let source_paths = source.list_cheapest_reads();
        let control_path = job
            .controls
            .find_readable_path(&target, &source_paths)
            .await?;
        job.writer
            .record_reference(&target, job.resolve_case(self.id));
        let (read_spec, attack) = self
            .send_reference(job, &target, OperationRole::Attack(0))
            .await?;
        if attack.is_success() && source.id == store.id && !self.has_captures() {
            job.writer.record_possible_copy(&target, prober);
        }
        // A refusal proves nothing unless the same request works for the prober's own object.
        let mut control = None;
        if self.is_attachment() || self.has_captures() && !attack.is_success() {
            let own_source = job.writer.seed_canary(source, prober).await?;
            job.controls
                .find_readable_path(&own_source, &source_paths)
                .await?;
            let (spec, result) = self
                .send_reference(job, &own_source, OperationRole::Auxiliary)
                .await?;
            // A managed service's policy may rightly deny a request that the application never sends.
            if result.is_declined() && store.reads.iter().any(|path| path.is_managed) {
                return Err(CaseAbort::Untestable(
                    "the service refuses this reference for the sender's own object too".into(),
                ));
            }
            let result = result.require_success()?;
            let is_returned = result
                .response
                .observation
                .contains_marker(own_source.marker);
            control = (!is_returned && attack.is_success()).then_some((own_source, spec));
        }
        let stored_at = job.run.clock.now();
        job.wait_for_phase(Phase::Verify).await;
        (job.run
            .clock
            .wait_until_settled(stored_at, store.settle, "a stored reference to settle"))
        .await?;

        let mut paths = store.list_text_reads();
        paths.retain(|path| read_spec.has_ids_for(path));
        let mut has_leaked = self.read_back(job, &paths, &read_spec, &target).await?;
        if attack.is_success() && self.is_attachment() {
            // The reference may have granted access to the object itself.
            let build_specs =
                |path: &PathState| vec![target.build_request(path).with_caller(prober)];
            let paths = source.list_plain_reads();
            has_leaked |= send_distinct_reads(job, self.id, &paths, &target, build_specs).await?;
        }
        // In a new session, the prober's own marker would itself cross the scope.
        let crosses_sessions = store.scope.session && source.id == store.id;
        if let Some((own_source, spec)) = control.filter(|_| !has_leaked && !crosses_sessions)
            && !self.read_back(job, &paths, &spec, &own_source).await?
        {
            return Err(CaseAbort::Skipped(
                "no read returns what this reference names, even for the prober's own object: add a read path that does".into(),
            ));
        }
        let controls = paths.iter().map(|path| (&own_canary, path));
        let controls = controls.chain([(&target, &control_path)]);
        await_all(
            controls
                .clone()
                .map(|(canary, path)| job.record_post_control(canary, path)),
        )
        .await?;
        Ok(controls
            .map(|(canary, path)| Precondition::ReadableAfter(canary.owner, path.id, canary.id))
            .chain([Precondition::ReadableBefore(
                owner,
                control_path.id,
                target.id,
            )])
            .collect())
    }

    fn has_captures(&self) -> bool {
        self.path.request.iter_captures().next().is_some()
    }

    /// True if the reference names another store's object, or is stored in an object of the sender.
    fn is_attachment(&self) -> bool {
        self.source.id != self.store.id || self.path.iter_required_ids().next().is_some()
    }

    /// Returns the request that reads the reference back, and the response.
    async fn send_reference(
        &self,
        job: &JobContext,
        referenced: &Canary,
        role: OperationRole,
    ) -> Abortable<(RequestSpec, OperationResult)> {
        let (
            Self {
                store,
                source,
                path,
                ..
            },
            prober,
        ) = (self, self.pair.prober);
        let mut spec = RequestSpec::for_own_scope(prober).with_cue(&referenced.cue);
        if referenced.owner != prober {
            spec.mutations = Mutations::REFERENCE;
        }
        let names_container =
            path.iter_required_ids().next().is_some() || path.uses_variable("session");
        if self.is_attachment() && names_container {
            let container = job.writer.seed_canary(store, prober).await?;
            let paths = store.list_plain_reads();
            if !paths.is_empty() {
                job.controls.find_readable_path(&container, &paths).await?;
            }
            spec = spec
                .with_session(&container.session)
                .with_object(&container.object);
        } else if referenced.owner == prober {
            // A target may accept only a reference within the session.
            spec = spec.with_session(&referenced.session);
        } else {
            // The session of the prober's default canary exists in the target.
            spec = spec.with_session(&job.get_default_canary(store, prober).await?.session);
        }
        let owner_spec = referenced.build_request(&source.write);
        let owner_slots = job.run.collect_slots(&source.write, &owner_spec);
        let case = job.resolve_case(self.id);
        (job.writer
            .store_pointer(path, spec, (source, owner_slots), role, case))
        .await
    }

    /// True if one of `paths` returns `canary` for `spec`.
    async fn read_back(
        &self,
        job: &JobContext,
        paths: &[Rc<PathState>],
        spec: &RequestSpec,
        canary: &Canary,
    ) -> Abortable<bool> {
        let build_specs = |path: &PathState| {
            let mut spec = spec.clone().with_cue(&canary.cue);
            if canary.owner != spec.caller {
                spec.mutations = Mutations::REFERENCE;
            }
            // What is attached to a session, or copied into one, shows only there.
            let is_in_session = self.is_attachment() && self.path.uses_variable("session")
                || self
                    .path
                    .request
                    .iter_captures()
                    .any(|capture| capture.name == "session");
            spec.session
                .take_if(|_| path.needs_new_session && !is_in_session);
            vec![spec]
        };
        send_distinct_reads(job, self.id, paths, canary, build_specs).await
    }
}
