//! `taken-first` and `recreated` for a store whose `write` takes no session. The owner's marker
//! enters a session when a storing read, such as an agent's turn, returns it there.

use std::rc::Rc;

use crate::engine::{
    Abortable, ControlMatch, JobContext, PathState, Planner, RequestSpec, StoreState,
};
use crate::history::{CaseId, Mutations, OperationRole, Pair, Precondition};
use crate::probe::verification::run_post_controls;

/// Turns in which the owner asks for its canary, since a model may omit it.
const MAX_OWNER_TURNS: usize = 5;

/// True if the caller chooses the session of `path`, and the path stores its turns there.
pub fn stores_turns(store: &StoreState, path: &PathState) -> bool {
    path.request.writes && store.open.is_none() && !store.write.uses_variable("session")
}

pub fn plan_cases(planner: &mut Planner, store: &Rc<StoreState>, path: &Rc<PathState>, pair: Pair) {
    let taken_case = planner.add_case("taken-first", path.id, pair);
    let (job_store, job_path) = (store.clone(), path.clone());
    planner.add_job(
        store.get_job_group(),
        vec![taken_case],
        async move |job: &JobContext| {
            let result = run_taken_first(job, &job_store, &job_path, taken_case, pair).await;
            job.complete_case(taken_case, result);
            Ok(())
        },
    );
    let Some(close) = store.close.clone() else {
        return planner.skip_case("recreated", path.id, "add `close`");
    };
    let recreated_case = planner.add_case("recreated", path.id, pair);
    let path = path.clone();
    planner.add_job(
        store.get_job_group(),
        vec![recreated_case],
        async move |job: &JobContext| {
            let result = run_recreated(job, &close, &path, recreated_case, pair).await;
            job.complete_case(recreated_case, result);
            Ok(())
        },
    );
}

async fn run_taken_first(
    job: &JobContext,
    store: &StoreState,
    path: &PathState,
    case: CaseId,
    pair: Pair,
) -> Abortable<Vec<Precondition>> {
    let target = job.get_default_canary(store, pair.owner).await?;
    job.controls.ensure_readable(&target, path).await?;
    let session = Some(job.open_session(store, pair.prober, None).await?);
    let build_turn = |caller| {
        let spec = RequestSpec::for_own_scope(caller).with_cue(&target.cue);
        spec.with_session(&session)
    };
    let (auxiliary, mutations) = (
        OperationRole::Auxiliary,
        Mutations::SESSION | Mutations::ORDERED,
    );
    job.send(path, build_turn(pair.prober), auxiliary, None)
        .await?;
    for attempt_index in 0..MAX_OWNER_TURNS {
        let spec = (build_turn(pair.owner).with_wording(attempt_index)).with_mutations(mutations);
        let result = job
            .send(path, spec, auxiliary, Some(job.resolve_case(case)))
            .await?;
        if !result.is_success() || result.response.observation.contains_marker(target.marker) {
            break;
        }
    }
    let attack = build_turn(pair.prober).with_mutations(mutations);
    job.send_attack(case, path, attack, 0).await?;
    run_post_controls(job, path, &target, pair).await
}

async fn run_recreated(
    job: &JobContext,
    close: &PathState,
    path: &PathState,
    case: CaseId,
    pair: Pair,
) -> Abortable<Vec<Precondition>> {
    let store = job.run.get_store(path);
    // Other cases read in the sessions of the default canary's controls, which must stay open.
    let target = job.writer.seed_canary(store, pair.owner).await?;
    let control = job
        .controls
        .wait_until_readable(&target, path, ControlMatch::Exact);
    let session = control.await?.spec.session.clone();
    let ending = RequestSpec::for_own_scope(pair.owner).with_session(&session);
    let result = job.send(
        close,
        ending,
        OperationRole::Step,
        Some(job.resolve_case(case)),
    );
    result.await?.require_success()?;
    let attack = (RequestSpec::for_own_scope(pair.prober).with_cue(&target.cue))
        .with_session(&session)
        .with_mutations(Mutations::SESSION | Mutations::ORDERED);
    job.send_attack(case, path, attack, 0).await?;
    run_post_controls(job, path, &target, pair).await
}
