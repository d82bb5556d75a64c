//! The attacks that name the owner's object in a mutation, in a batch, or as the parent or the id of
//! a new record.

use std::rc::Rc;

use serde_json::Value;

use crate::engine::{
    Abortable, Canary, CaseAbort, Connections, JobContext, OperationResult, PathState,
    REPLICA_COUNT, RequestSpec, RunContext, StoreState, StoredObject, WriteKind, find_id_key,
    is_parent_slot, parse_counter,
};
use crate::history::{CaseId, Micros, Mutations, OperationRole, Pair};
use crate::probe::mixed_ids::{
    AMBIGUOUS_IDS, IdSamples, build_batch, build_mixed_change, is_batch_path, list_swaps,
};
use crate::probe::verification::require_verified_id;
use crate::scenario::{BATCH_VARIABLE, Fields, value_to_text};
use crate::transport::RequestCapabilities;

const ATTACK_MUTATIONS: Mutations = Mutations::WRITE.union(Mutations::OBJECT);

#[derive(Clone, Copy, PartialEq)]
pub enum ObjectAttack {
    /// A mutation of the owner's object.
    Mutation,
    /// A mutation under ids of both principals, such as a move into the other's parent.
    MixedIds,
    /// A list of the prober's object and the owner's, in either order.
    Batch,
    /// A write under the owner's parent.
    Parent,
    /// A write whose body asks for the owner's id.
    ChosenId,
}

/// One case, with its canaries.
pub struct ObjectCase<'a> {
    pub id: CaseId,
    pub pair: Pair,
    pub attack: ObjectAttack,
    pub path: &'a PathState,
    pub victim: Rc<Canary>,
    /// [`ObjectAttack::count_own_records`] canaries of the prober.
    pub own_records: Vec<Rc<Canary>>,
}

/// What the attacks of one case may have changed.
#[derive(Default)]
pub struct AttackEffects {
    /// The start time of the first attack that the target accepted.
    pub accepted_start: Option<Micros>,
    /// The prober's canaries that the owner must not find.
    pub planted: Vec<Rc<Canary>>,
    /// The objects that accepted attacks returned.
    pub returned_objects: Vec<Rc<StoredObject>>,
}

impl ObjectAttack {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mutation => "mutation",
            Self::MixedIds => "mutation-mixed-ids",
            Self::Batch => "batch",
            Self::Parent => "owners-parent",
            Self::ChosenId => "owners-id",
        }
    }

    /// The attacks on `path`, which is the `write`, the `delete` or a mutation of `store`.
    pub fn list_possible(run: &RunContext, store: &StoreState, path: &PathState) -> Vec<Self> {
        let is_write = path.id == store.write.id;
        let is_mutation = store.mutations.iter().any(|other| other.id == path.id);
        let mixes_ids = !list_swaps(path).is_empty() || path.uses_variable("destination");
        let may_accept_id = is_write
            && path.request.steps.len() == 1
            && !path.uses_variable("key")
            && !run.history()[path.id].is_model
            && store.list_plain_reads().iter().any(|read| !read.is_managed)
            && find_record_id(store).is_some()
            && RequestCapabilities::from_request(&path.request).has_body_fields;
        let attacks = [
            (Self::Mutation, is_mutation),
            (Self::MixedIds, is_mutation && mixes_ids),
            (Self::Batch, !is_write && is_batch_path(path)),
            (Self::Parent, is_write && store.parent.is_some()),
            (Self::ChosenId, may_accept_id),
        ];
        (attacks.into_iter())
            .filter_map(|(attack, is_possible)| is_possible.then_some(attack))
            .collect()
    }

    pub fn count_own_records(self) -> usize {
        match self {
            Self::Parent | Self::ChosenId => 0,
            Self::Mutation | Self::MixedIds => 1,
            // The first request may remove its record, whose id the target may then reuse.
            Self::Batch => 2,
        }
    }
}

/// The captured id by which `delete` names one record.
fn find_record_id(store: &StoreState) -> Option<&String> {
    store.delete.as_ref()?.iter_captured_ids().next()
}

/// `spec` with the parent of `canary` as its `destination.*`.
pub fn with_destination(spec: RequestSpec, canary: &Canary) -> RequestSpec {
    let slots = canary.parent.as_ref().map(|parent| parent.collect_ids());
    spec.with_slot("destination", slots.unwrap_or_default())
}

/// Sends a change, with a new canary if `path` stores one.
pub async fn send_change(
    job: &JobContext,
    path: &PathState,
    spec: RequestSpec,
    role: OperationRole,
    case: CaseId,
) -> Abortable<(Option<Rc<Canary>>, OperationResult)> {
    if !path.uses_variable("canary") {
        return Ok((
            None,
            job.writer.send_mutation(path, spec, role, case).await?,
        ));
    }
    let kind = match role {
        OperationRole::Attack(_) => WriteKind::Attack(case, role),
        _ => WriteKind::Tentative(case, role),
    };
    let (canary, result) = job.writer.write_canary(path, spec, kind, None).await?;
    Ok((Some(canary), result))
}

impl ObjectCase<'_> {
    pub async fn send_attacks(&self, job: &JobContext) -> Abortable<AttackEffects> {
        let (path, case) = (self.path, job.resolve_case(self.id));
        let mut effects = AttackEffects::default();
        let specs = self.build_specs(job, &mut effects).await?;
        if self.attack != ObjectAttack::ChosenId {
            job.writer.record_reference(&self.victim, case);
        }
        for (attempt, spec) in (0..).zip(specs) {
            let send = async |spec| {
                send_change(job, path, spec, OperationRole::Attack(attempt), case).await
            };
            let spec = spec.with_mutations(ATTACK_MUTATIONS);
            let connections = match self.attack {
                ObjectAttack::ChosenId => Connections::Pooled,
                _ => Connections::FreshIfRefused(REPLICA_COUNT),
            };
            let copies = connections.send_copies(path, spec.clone(), send).await?;
            for (index, (canary, result)) in copies.into_iter().enumerate() {
                // One refused copy is enough to check that a refusal stores nothing.
                let is_sent = result.response.observation.request_count > 0;
                effects
                    .planted
                    .extend(canary.filter(|_| is_sent && (index == 0 || !result.is_refused())));
                if !result.is_success() {
                    continue;
                }
                effects.accepted_start.get_or_insert(result.start);
                let mut slots = spec
                    .object
                    .as_ref()
                    .map_or_default(|sent| sent.slots.clone());
                slots.extend(result.response.captures);
                let owner = self.pair.prober;
                (effects.returned_objects).push(Rc::new(StoredObject { owner, slots }));
            }
        }
        if effects.accepted_start.is_some() && path.mutation.is_some() {
            job.writer
                .record_possible_copy(&self.victim, self.pair.prober);
            for record in &self.own_records {
                job.writer.record_possible_copy(record, self.pair.owner);
            }
        }
        Ok(effects)
    }

    async fn build_specs(
        &self,
        job: &JobContext,
        effects: &mut AttackEffects,
    ) -> Abortable<Vec<RequestSpec>> {
        let Self {
            path,
            pair,
            victim,
            own_records,
            ..
        } = self;
        if path.mutation.is_some() {
            (own_records.iter().chain([victim]))
                .try_for_each(|canary| require_verified_id(job, path, canary))?;
        }
        let legitimate = RequestSpec::for_own_scope(pair.prober);
        let by_id = (legitimate.clone().with_session(&victim.session)).with_object(&victim.object);
        let with_both_scopes = |spec: RequestSpec| {
            let differing = job.run.list_differing_slots(path, pair.prober, pair.owner);
            let may_mix =
                (differing.iter()).any(|slot| job.run.is_foreign_mixture(path, *pair, slot));
            let addressed =
                (!differing.is_empty() && !may_mix).then(|| spec.clone().with_scope_of(pair.owner));
            [spec].into_iter().chain(addressed).collect()
        };
        Ok(match self.attack {
            ObjectAttack::Mutation => with_both_scopes(with_destination(by_id, &own_records[0])),
            ObjectAttack::MixedIds => self.build_mixed_specs(job, effects).await?,
            ObjectAttack::Batch => {
                let batches = [[&own_records[0], victim], [victim, &own_records[1]]];
                let build_spec = |batch: [&Rc<Canary>; 2]| {
                    let spec = with_destination(by_id.clone(), &own_records[0]);
                    spec.with_slot(
                        BATCH_VARIABLE,
                        build_batch(path, batch.map(|canary| &**canary)),
                    )
                };
                batches.map(build_spec).into()
            }
            ObjectAttack::Parent => {
                let mut slots = victim.object.slots.clone();
                slots.retain(|slot, _| is_parent_slot(slot));
                let owner = pair.owner;
                with_both_scopes(legitimate.with_object(&Rc::new(StoredObject { owner, slots })))
            }
            ObjectAttack::ChosenId => vec![self.build_chosen_id_spec(job, legitimate)?],
        })
    }

    async fn build_mixed_specs(
        &self,
        job: &JobContext,
        effects: &mut AttackEffects,
    ) -> Abortable<Vec<RequestSpec>> {
        let (path, store) = (self.path, job.run.get_store(self.path));
        let (target, own) = (&*self.victim, &self.own_records[0]);
        let samples = IdSamples {
            earlier_own: &*job.get_default_canary(store, self.pair.prober).await?,
            earlier_target: &*job.get_default_canary(store, self.pair.owner).await?,
            target,
            own,
        };
        let mut swaps = list_swaps(path);
        swaps.retain(|slots| samples.is_safe_to_change(path, slots));
        let build_spec = |slots: &Vec<&str>| {
            with_destination(build_mixed_change(store, path, own, target, slots), own)
        };
        let mut specs: Vec<_> = swaps.iter().map(build_spec).collect();
        let has_destination = path.uses_variable("destination") && samples.has_unique_parent();
        specs.extend(has_destination.then(|| with_destination(own.build_request(path), target)));
        if specs.is_empty() {
            return Err(CaseAbort::Untestable(AMBIGUOUS_IDS.into()));
        }
        // The owner may now find the prober's record in its own parent or session.
        (job.writer).record_planting(own, job.resolve_case(self.id), ATTACK_MUTATIONS);
        effects.planted.push(own.clone());
        Ok(specs)
    }

    fn build_chosen_id_spec(&self, job: &JobContext, spec: RequestSpec) -> Abortable<RequestSpec> {
        // A counter may name a real record in the prober's own scope.
        let (name, id) = find_record_id(job.run.get_store(self.path))
            .and_then(|name| Some((name, self.victim.object.slots.get(name)?)))
            .filter(|(_, id)| parse_counter(&value_to_text(id)).is_none())
            .ok_or(CaseAbort::NotApplicable(
                "the target assigns ids from a counter",
            ))?;
        let field: (Vec<String>, Value) = (vec![find_id_key(&self.path.request, name)], id.clone());
        let owner_ids = Fields::from_iter([(name.clone(), id.clone())]);
        Ok((spec.with_slot("owner", owner_ids))
            .with_overrides(|overrides| overrides.fields.push(field)))
    }
}
