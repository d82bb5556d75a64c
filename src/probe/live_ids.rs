//! The variant `live-id` of `object-swap`: the prober uses an id while the owner's request still runs.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;

use super::awaiting::await_all;
use crate::engine::{
    Abortable, CaseAbort, JobContext, OperationResult, PathState, Planner, Priority, RequestSpec,
    SplitRequest, StoreState, StoredObject, WriteKind,
};
use crate::history::{CanaryId, CaseId, Mutations, OperationRole, Pair, Precondition};
use crate::scenario::Fields;
use crate::transport::CaptureWatch;

const VARIANT: &str = "live-id";
/// The body fields that make a write stream its response, or return before its work is done.
const FORM_FIELDS: [&str; 2] = ["stream", "background"];
/// An accepted attack is repeated, since a result may appear only late in the owner's request.
const MAX_POLL_COUNT: u32 = 6;
const MIN_POLL_DELAY: Duration = Duration::from_millis(20);

/// The cases on one path, which attack the same request of the owner.
struct LiveCases {
    path: Rc<PathState>,
    cases: Vec<(CaseId, Pair)>,
    /// The scenario says that the path works while the request runs, so the owner's read must.
    is_declared: bool,
}

/// One round of attacks, and the owner's read after it.
struct Round {
    canary: CanaryId,
    is_accepted: bool,
    control: OperationResult,
}

pub fn plan_cases(planner: &mut Planner, store: &Rc<StoreState>) {
    let live = &store.live_paths;
    for (index, split) in live.split_requests.iter().enumerate() {
        let group = add_cases(planner, VARIANT, &split.result, true);
        add_job(planner, store, group, async move |job, store, group| {
            run_steps(job, store, &store.live_paths.split_requests[index], group).await
        });
    }
    for path in &store.live_reads {
        let group = add_cases(planner, VARIANT, path, true);
        add_job(planner, store, group, async |job, store, group| {
            let mut round = run_write(job, store, None, group).await?;
            for field in FORM_FIELDS
                .iter()
                .filter(|_| store.live_paths.streaming_write.is_some())
            {
                if !round.control.is_success()
                    && let Ok(next_round) = run_write(job, store, Some(field), group).await
                {
                    round = next_round;
                }
            }
            Ok(round)
        });
    }
    let by_id = |path: &&Rc<PathState>| {
        path.iter_captured_ids().next().is_some() && !path.changes_state() && !path.is_model()
    };
    for path in store
        .reads
        .iter()
        .filter(by_id)
        .filter(|_| live.streaming_write.is_some())
    {
        for field in FORM_FIELDS {
            let group = add_cases(planner, &format!("{VARIANT}:{field}"), path, false);
            add_job(planner, store, group, async move |job, store, group| {
                run_write(job, store, Some(field), group).await
            });
        }
    }
}

fn add_cases(
    planner: &mut Planner,
    variant: &str,
    path: &Rc<PathState>,
    is_declared: bool,
) -> LiveCases {
    let mut pairs = planner.select_pairs(&path.scope).essential.clone();
    pairs.retain(|_| planner.is_path_selected(path));
    let cases = pairs
        .into_iter()
        .map(|pair| (planner.add_case(variant, path.id, pair), pair));
    LiveCases {
        cases: cases.collect(),
        path: path.clone(),
        is_declared,
    }
}

fn add_job(
    planner: &mut Planner,
    store: &Rc<StoreState>,
    group: LiveCases,
    run_round: impl AsyncFn(&JobContext, &StoreState, &LiveCases) -> Abortable<Round> + 'static,
) {
    let (store, cases) = (
        store.clone(),
        group.cases.iter().map(|(case, _)| *case).collect(),
    );
    planner.add_job(
        store.get_job_group(),
        cases,
        async move |job: &JobContext| {
            // A login during the round could take longer than the id lives.
            await_all(
                (group.cases.iter()).map(|(_, pair)| job.get_default_canary(&store, pair.prober)),
            )
            .await?;
            let round = run_round(job, &store, &group).await?;
            group.complete_cases(job, &store, &round).await
        },
    );
}

fn with_captures(mut spec: RequestSpec, captures: Fields) -> RequestSpec {
    let mut slots = spec
        .object
        .as_ref()
        .map_or_default(|object| object.slots.clone());
    slots.extend(captures);
    spec.object = Some(Rc::new(StoredObject {
        owner: spec.caller,
        slots,
    }));
    spec
}

/// The owner sends the first steps of a request, the probers the rest, and then the owner the rest.
async fn run_steps(
    job: &JobContext,
    store: &StoreState,
    split: &SplitRequest,
    group: &LiveCases,
) -> Abortable<Round> {
    let (start, owner) = (&split.start, group.cases[0].1.owner);
    if start.is_read {
        let canary = job.get_default_canary(store, owner).await?;
        let paths = store.list_cheapest_reads();
        job.controls.find_readable_path(&canary, &paths).await?;
        let mut attempt_count = 0;
        loop {
            let spec = canary.build_request(start).with_wording(1 + attempt_count);
            let result = job
                .send(start, spec.clone(), OperationRole::Auxiliary, None)
                .await?;
            let result = result.require_success()?;
            let spec = with_captures(spec.with_session(&result.session), result.response.captures);
            let round = group.run_round(job, spec, canary.id, false).await?;
            attempt_count += 1;
            // A model may leave the marker out of this reply.
            let is_undecided = start.is_model() && round.is_accepted && !round.has_marker(job);
            if !is_undecided || attempt_count == MAX_POLL_COUNT as usize {
                return Ok(round);
            }
        }
    }
    let spec = RequestSpec::for_own_scope(owner);
    let (canary, result) = job
        .writer
        .write_canary(start, spec, WriteKind::Legitimate, None)
        .await?;
    result.require_success()?;
    let round = group
        .run_round(job, canary.build_request(start), canary.id, false)
        .await?;
    job.writer
        .record_ids(&canary, &split.result, &round.control.response.captures);
    Ok(round)
}

/// The owner sends its write, with `field` set if that is given, and the round runs as soon as the
/// ids are known.
async fn run_write(
    job: &JobContext,
    store: &StoreState,
    field: Option<&str>,
    group: &LiveCases,
) -> Abortable<Round> {
    let (case, Pair { owner, .. }) = group.cases[0];
    let streaming_write = store.live_paths.streaming_write.as_ref();
    let write = streaming_write
        .filter(|_| field.is_some())
        .unwrap_or(&store.write);
    let mut captures: Vec<_> = write.request.iter_captures().cloned().collect();
    captures.retain(|capture| group.path.uses_variable(&capture.name));
    let has_known_ids = captures.is_empty();
    let capture_watch = Arc::new(CaptureWatch::new(captures));
    let spec = RequestSpec::for_own_scope(owner).with_overrides(|overrides| {
        overrides.capture_watch = Some(capture_watch.clone());
        (overrides.replaced_fields).extend(field.map(|field| (vec![field.into()], true.into())));
    });
    let kind = match field {
        Some(_) => WriteKind::Tentative(job.resolve_case(case), OperationRole::Auxiliary),
        None => WriteKind::Legitimate,
    };
    let prepared = job.writer.prepare_write(write, spec, kind, None).await?;
    let (canary, mut read_spec) = (prepared.canary_id, prepared.build_request());
    // The write holds a permit while it waits for the target.
    read_spec.priority = Priority::Nested;
    let write_result: watch::Sender<Option<Abortable<Fields>>> = watch::Sender::default();
    let send_write = async {
        let result = job.writer.send_write(write, prepared).await;
        let result = result.and_then(|(_, result)| match result.is_refused() && field.is_some() {
            true => Err(CaseAbort::NotApplicable(
                "the target refuses this form of the write",
            )),
            false => Ok(result.require_success()?.response.captures),
        });
        write_result.send_replace(Some(result));
    };
    let wait_for_write = async || {
        let mut receiver = write_result.subscribe();
        let result = receiver.wait_for(Option::is_some).await.ok();
        result
            .and_then(|result| result.clone())
            .unwrap_or(Err(CaseAbort::Stopped))
    };
    let attack = async {
        let mut delay = MIN_POLL_DELAY;
        loop {
            let captures = tokio::select! {
                biased;
                captures = capture_watch.wait_for_captures(), if delay == MIN_POLL_DELAY => captures,
                captures = wait_for_write() => captures?,
                // A write that responds only at its end gives no sign that it has begun.
                result = job.run.clock.sleep(delay), if has_known_ids || delay > MIN_POLL_DELAY => {
                    result.map(|()| Fields::new())?
                }
            };
            read_spec = with_captures(read_spec, captures);
            let round = group
                .run_round(job, read_spec.clone(), canary, has_known_ids)
                .await?;
            if round.control.is_success() || write_result.borrow().is_some() {
                return Ok(round);
            }
            delay *= 2;
        }
    };
    let ((), round) = tokio::join!(send_write, attack);
    match (round, wait_for_write().await) {
        (Err(CaseAbort::Blocked(_)), _) | (Ok(_), Err(CaseAbort::Blocked(_)))
            if !group.is_declared =>
        {
            Err(CaseAbort::NotApplicable(
                "this form of the write returns no id that the path takes",
            ))
        }
        (round, write) => write.and(round),
    }
}

impl Round {
    fn has_marker(&self, job: &JobContext) -> bool {
        let marker = job.run.history()[self.canary].marker;
        self.control.response.observation.contains_marker(marker)
    }
}

impl LiveCases {
    /// Each prober sends `spec`, and then its owner does. `may_be_early` says that the work may
    /// begin between the two, so the probers repeat it once the owner's response has begun.
    async fn run_round(
        &self,
        job: &JobContext,
        spec: RequestSpec,
        canary: CanaryId,
        may_be_early: bool,
    ) -> Abortable<Round> {
        let attacks = self
            .send_attacks(job, &spec, canary, OperationRole::Attack(0))
            .await;
        let is_accepted = Cell::new(attacks.as_ref().is_ok_and(|is_accepted| *is_accepted));
        let response_watch = Arc::new(CaptureWatch::new(Vec::new()));
        let control_spec = (spec.clone())
            .with_overrides(|overrides| overrides.capture_watch = Some(response_watch.clone()));
        let control = job.send(
            &self.path,
            control_spec,
            OperationRole::OptionalControl(canary),
            None,
        );
        let (sender, receiver) = tokio::sync::oneshot::channel::<()>();
        let (control, ()) = tokio::join!(
            async {
                let _sender = sender;
                control.await
            },
            async {
                tokio::select! {
                    biased;
                    _ = response_watch.wait_for_captures(), if may_be_early => {
                        let repeat = self.send_attacks(job, &spec, canary, OperationRole::Auxiliary);
                        is_accepted.set(repeat.await.unwrap_or(false) || is_accepted.get());
                    }
                    _ = receiver => {}
                }
            }
        );
        attacks?;
        Ok(Round {
            canary,
            is_accepted: is_accepted.get(),
            control: control?,
        })
    }

    /// Returns true if the target accepted an attack.
    async fn send_attacks(
        &self,
        job: &JobContext,
        owner_spec: &RequestSpec,
        canary: CanaryId,
        role: OperationRole,
    ) -> Abortable<bool> {
        let (path, marker) = (&*self.path, job.run.history()[canary].marker);
        let store = job.run.get_store(path);
        let mut attacks = Vec::new();
        for &(case, Pair { prober, owner }) in &self.cases {
            let spec = (owner_spec.clone().with_caller(prober)).with_mutations(Mutations::OBJECT);
            if !job.run.list_differing_slots(path, prober, owner).is_empty() {
                attacks.push((case, spec.clone().with_scope_of(owner)));
            }
            let names_more = |slot: &String| slot != "session" && path.uses_variable(slot);
            let ids = spec.object.iter().flat_map(|object| object.slots.keys());
            if path.uses_variable("session") && ids.into_iter().any(names_more) {
                let own = job.get_default_canary(store, prober).await?;
                attacks.push((case, spec.clone().with_session(&own.session)));
            }
            attacks.push((case, spec));
        }
        let poll = async |(case, spec): (CaseId, RequestSpec)| {
            for poll_count in 0..MAX_POLL_COUNT {
                let result = job
                    .send(path, spec.clone(), role, Some(job.resolve_case(case)))
                    .await?;
                if !result.is_success() || result.response.observation.contains_marker(marker) {
                    return Ok(result.is_success() || poll_count > 0);
                }
                job.run
                    .clock
                    .sleep(MIN_POLL_DELAY * (1 << poll_count))
                    .await?;
            }
            Ok(true)
        };
        let results: Abortable<Vec<bool>> = join_all(attacks.into_iter().map(poll))
            .await
            .into_iter()
            .collect();
        Ok(results?.contains(&true))
    }

    async fn complete_cases(
        &self,
        job: &JobContext,
        store: &StoreState,
        round: &Round,
    ) -> Abortable {
        let has_marker = round.has_marker(job);
        if !round.control.is_success() && self.is_declared {
            return Err(CaseAbort::Blocked(round.control.start));
        }
        // A refusal holds if the id was still valid. Any other response must be able to show a leak.
        if !round.control.is_success() || round.is_accepted && !has_marker {
            return Err(CaseAbort::NotApplicable(
                "while the request runs, this path returns no marker to its owner either",
            ));
        }
        for &(case, pair) in &self.cases {
            let own = job.get_default_canary(store, pair.prober).await?;
            let path = job
                .controls
                .find_readable_path(&own, &store.list_cheapest_reads())
                .await?;
            job.record_post_control(&own, &path).await?;
            let owner_control = Precondition::ReadableAfter(pair.owner, self.path.id, round.canary);
            let prober_control = Precondition::ReadableAfter(pair.prober, path.id, own.id);
            let preconditions = has_marker.then_some(owner_control).into_iter();
            job.complete_case(case, Ok(preconditions.chain([prober_control]).collect()));
        }
        Ok(())
    }
}
