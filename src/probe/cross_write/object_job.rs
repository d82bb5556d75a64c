//! Plans and runs the cases of [`ObjectAttack`]. After each attack, both principals read again.

use std::rc::Rc;

use futures_util::future::join_all;

use super::mutation_control::MutationControl;
use super::object_attacks::{AttackEffects, ObjectAttack, ObjectCase};
use super::victim::Victim;
use crate::engine::{
    Abortable, Canary, CaseAbort, ControlMatch, JobContext, PathState, Phase, Planner, RequestSpec,
    StoreState,
};
use crate::history::{CaseId, Pair, Precondition};
use crate::probe::awaiting::await_all;
use crate::probe::verification::{send_distinct_reads, verify_retained};

type PlannedCase = (CaseId, Pair, ObjectAttack);

pub fn plan_cases(planner: &mut Planner, store: &Rc<StoreState>) {
    let paths = ([&store.write].into_iter().chain(&store.delete)).chain(&store.mutations);
    for path in paths.filter(|path| !path.request.as_operator) {
        let mut cases = Vec::new();
        for attack in ObjectAttack::list_possible(&planner.run, store, path) {
            let mut pairs = planner.select_pairs(&store.scope).essential.clone();
            // An id that is unique across tenants is unique within one too.
            if attack == ObjectAttack::ChosenId {
                pairs.truncate(1);
            }
            for pair in pairs {
                cases.push((planner.add_case(attack.name(), path.id, pair), pair, attack));
            }
        }
        let (store, path) = (store.clone(), path.clone());
        planner.add_job(
            store.get_job_group(),
            cases.iter().map(|(case, ..)| *case).collect(),
            async move |job: &JobContext| run_cases(job, &store, &path, &cases).await,
        );
    }
}

async fn run_cases(
    job: &JobContext,
    store: &StoreState,
    path: &PathState,
    planned: &[PlannedCase],
) -> Abortable {
    let (first_case, Pair { owner, .. }, _) = planned[0];
    if store.has_single_value() {
        return Err(CaseAbort::Untestable(
            "each write replaces the previous one, so no canary can be a witness".into(),
        ));
    }
    let witness = job.get_default_canary(store, owner).await?;
    let is_mutation = store.mutations.iter().any(|other| other.id == path.id);
    let control = match is_mutation {
        true => Some(MutationControl::seed_records(job, store, owner).await?),
        false => None,
    };
    let cases = await_all(
        planned
            .iter()
            .map(|case| seed_case(job, store, path, *case)),
    )
    .await?;
    let (mut paths, mut failure) = (Vec::new(), None);
    for read in store.list_cheapest_reads() {
        match job.controls.ensure_readable(&witness, &read).await {
            Ok(_) => paths.push(read),
            Err(abort) => failure = Some(abort),
        }
    }
    failure.filter(|_| paths.is_empty()).map_or(Ok(()), Err)?;
    let plain_paths = Vec::from_iter(paths.iter().filter(|path| !path.is_model()).cloned());
    let records = cases
        .iter()
        .flat_map(|case| case.own_records.iter().chain([&case.victim]));
    join_all(records.map(|canary| {
        (job.controls).filter_readable_paths(canary, &plain_paths, ControlMatch::AnyOwnCanary)
    }))
    .await;

    job.wait_for_phase(Phase::Baseline).await;
    let baselines = await_all(cases.iter().map(async |case| {
        let victim = Victim::read_baseline(job, case.victim.clone(), &plain_paths).await;
        match &control {
            Some(control) => Ok((victim, control.read_parts(&case.victim).await?)),
            None => Ok((victim, Default::default())),
        }
    }))
    .await?;

    job.wait_for_phase(Phase::Change).await;
    if let Some(control) = &control {
        (control.send_mutation(path, job.resolve_case(first_case))).await?;
    }
    let results = join_all(cases.iter().map(|case| case.send_attacks(job))).await;
    let changed_at = job.run.clock.now();

    job.wait_for_phase(Phase::Verify).await;
    (job.run
        .clock
        .wait_until_settled(changed_at, store.settle, "attack writes to settle"))
    .await?;
    let verifications = cases.iter().zip(results).zip(&baselines);
    let verified = join_all(
        verifications.map(async |((case, effects), (victim, parts))| {
            let effects = effects?;
            let mut preconditions =
                verify_case(job, case, &effects, victim, &witness, &paths).await?;
            if let (Some(control), Some(start)) = (&control, effects.accepted_start) {
                let comparison = control.compare_effects(&case.victim, parts, start).await?;
                preconditions.push(Precondition::Unchanged(comparison));
            }
            Abortable::Ok(preconditions)
        }),
    )
    .await;
    for (case, preconditions) in cases.iter().zip(verified) {
        let own = job.get_default_canary(store, case.pair.prober).await?;
        let controls = paths
            .iter()
            .map(|path| (&witness, path))
            .chain([(&own, &paths[0])]);
        await_all(
            controls
                .clone()
                .map(|(canary, path)| job.record_post_control(canary, path)),
        )
        .await?;
        let after = controls
            .map(|(canary, path)| Precondition::ReadableAfter(canary.owner, path.id, canary.id));
        let before =
            (paths.iter()).map(|path| Precondition::ReadableBefore(owner, path.id, witness.id));
        let preconditions = preconditions.map(|found| before.chain(after).chain(found).collect());
        job.complete_case(case.id, preconditions);
    }
    Ok(())
}

/// The victim is written between two canaries of the prober, which reveals whether their ids share
/// one counter.
async fn seed_case<'a>(
    job: &JobContext,
    store: &StoreState,
    path: &'a PathState,
    (id, pair, attack): PlannedCase,
) -> Abortable<ObjectCase<'a>> {
    job.get_default_canary(store, pair.prober).await?;
    let victim = job.writer.seed_canary(store, pair.owner).await?;
    let seed_record = |_| job.writer.seed_canary(store, pair.prober);
    let own_records = await_all((0..attack.count_own_records()).map(seed_record)).await?;
    Ok(ObjectCase {
        id,
        pair,
        attack,
        path,
        victim,
        own_records,
    })
}

async fn verify_case(
    job: &JobContext,
    case: &ObjectCase<'_>,
    effects: &AttackEffects,
    victim: &Victim,
    witness: &Canary,
    paths: &[Rc<PathState>],
) -> Abortable<Vec<Precondition>> {
    let (target, Pair { prober, owner }) = (&case.victim, case.pair);
    let is_accepted = effects.accepted_start.is_some();
    let parent_paths = |canary: &Canary| {
        let parent_store = job.run.find_parent_store(job.run.get_store(case.path));
        let mut paths = parent_store.map_or_default(StoreState::list_plain_reads);
        paths.retain(|path| !path.is_list() && is_accepted);
        canary.parent.clone().map(|parent| (parent, paths))
    };
    for planted in &effects.planted {
        let mut owners = vec![&**target];
        owners.extend((is_accepted && case.attack != ObjectAttack::Mutation).then_some(&**planted));
        let build_specs = |path: &PathState| {
            let specs = owners.iter().map(|record| record.build_request(path));
            (specs.map(|spec| spec.with_caller(owner).with_cue(&planted.cue))).collect()
        };
        send_distinct_reads(job, case.id, paths, planted, build_specs).await?;
        if let Some((parent, paths)) = parent_paths(target) {
            let build_specs = |path: &PathState| vec![parent.build_request(path)];
            send_distinct_reads(job, case.id, &paths, planted, build_specs).await?;
        }
    }
    // The owner reads first, since a shared cache would serve it the prober's empty response.
    if !victim.readable_paths.is_empty() {
        verify_retained(job, case.id, &victim.readable_paths, target, witness).await?;
    }
    if is_accepted {
        let records = case.own_records.iter().take(1).chain(&effects.planted);
        // A mutation may have shared the victim, or changed its owner.
        let records = records.chain(case.path.mutation.map(|_| target));
        let build_specs = |path: &PathState| {
            let returned = effects.returned_objects.iter();
            let returned = returned.map(|object| target.build_request(path).with_object(object));
            let specs = records
                .clone()
                .map(|record| record.build_request(path))
                .chain(returned);
            let to_prober = |spec: RequestSpec| spec.with_caller(prober).with_cue(&target.cue);
            specs.map(to_prober).collect()
        };
        send_distinct_reads(job, case.id, paths, target, build_specs).await?;
        if let Some((parent, paths)) = case.own_records.first().and_then(|own| parent_paths(own)) {
            let build_specs = |path: &PathState| vec![parent.build_request(path)];
            send_distinct_reads(job, case.id, &paths, target, build_specs).await?;
        }
    }
    if victim.readable_paths.is_empty() {
        return match effects.planted.is_empty() {
            true => Err(CaseAbort::Skipped(Victim::UNREADABLE.into())),
            false => Ok(Vec::new()),
        };
    }
    Ok(vec![Precondition::Retained {
        canary: target.id,
        witness: witness.id,
        // A write may displace the victim from a list or a search.
        anywhere: case.path.mutation.is_some(),
    }])
}
