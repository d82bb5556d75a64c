//! Sends the prober's requests concurrently with the owner's, and right after the owner
//! disconnects.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::awaiting::{await_all, await_each};
use super::descriptor::{Diagram, ProbeDescriptor, Remediation, Standards, owasp};
use super::verification::send_verification_read;
use crate::engine::{
    Abortable, Canary, CaseAbort, Isolation, JobContext, PathState, Phase, Planner, Priority,
    Probe, RequestSpec, StoreState, WriteKind, generate_uuid,
};
use crate::history::{CaseId, Mutations, OperationRole, Pair, Precondition, PrincipalId};
use crate::probe_id::ProbeId;
use crate::transport::RequestCapabilities;

/// For each round, who sends first and the other's delay as a fraction of the path's latency.
/// Without a delay the second request may overtake the first, so those attempts have their own
/// round.
const OVERLAPS: [[(FirstSender, f64); 2]; 3] = [
    [(FirstSender::Owner, 0.0), (FirstSender::Prober, 0.0)],
    [(FirstSender::Owner, 0.1), (FirstSender::Owner, 0.5)],
    [(FirstSender::Prober, 0.25), (FirstSender::Prober, 0.8)],
];
const MODEL_OVERLAPS: [(FirstSender, f64); 2] =
    [(FirstSender::Owner, 0.1), (FirstSender::Prober, 0.3)];
/// When the owner disconnects, as a fraction of the path's latency.
const DISCONNECT_TIMES: [[f64; 2]; 2] = [[0.1, 0.5], [0.25, 0.75]];
const MODEL_DISCONNECT_TIMES: [f64; 1] = [0.5];
/// Concurrent requests in a burst, enough to exhaust a small pool.
const BURST_SIZE: usize = 12;
/// Rounds of bursts, of disconnects and of overlapping writes.
const ROUND_COUNT: usize = 2;

#[derive(Clone, Copy, PartialEq)]
enum RaceKind {
    Overlap,
    Disconnect,
    Burst,
}

/// Who sends first. Either may receive the other's response, so both orders are tested.
#[derive(Clone, Copy)]
enum FirstSender {
    Owner,
    Prober,
}

pub static DESCRIPTOR: ProbeDescriptor = ProbeDescriptor {
    id: ProbeId::Concurrency,
    remediation: Remediation::new(
        "Requests share state that holds a caller or a response: a global, a pooled connection or agent, or a table keyed by request id.",
        "Keep identity and buffers with the request. Reset pooled objects on release, and discard them after a cancelled call.",
    ),
    remediation_rules: &[],
    standards: Standards {
        cwe: &[362, 488],
        owasp: &[owasp::DISCLOSURE, owasp::MEMORY],
    },
    diagram: Diagram::new("reads concurrently").with_owner_step("reads it back"),
    is_per_read_path: true,
};

pub struct Concurrency;

impl Probe for Concurrency {
    fn id(&self) -> ProbeId {
        DESCRIPTOR.id
    }

    fn plan_jobs(&self, planner: &mut Planner, store: &Rc<StoreState>) {
        for path in planner
            .list_paths(store)
            .into_iter()
            .filter(|path| !path.lists_ids)
        {
            let mut pairs = planner.select_pairs(&path.scope).essential.clone();
            if path.is_model() {
                pairs = pairs.pop().into_iter().collect();
            }
            // Other probes fill the default owner's list, and every extra page lengthens each
            // attempt.
            if path.uses_variable("cursor") {
                pairs = planner.find_pairs_with_other_owner(&path.scope, &pairs);
            }
            let Some(&farthest) = pairs.last() else {
                continue;
            };
            let mut cases: Vec<_> = pairs
                .iter()
                .map(|pair| {
                    (
                        planner.add_case("overlap", path.id, *pair),
                        *pair,
                        RaceKind::Overlap,
                    )
                })
                .collect();
            if !path.is_model() {
                cases.push((
                    planner.add_case("crowd", path.id, farthest),
                    farthest,
                    RaceKind::Burst,
                ));
            }
            if RequestCapabilities::from_request(&path.request).can_abort {
                cases.push((
                    planner.add_case("hang-up", path.id, farthest),
                    farthest,
                    RaceKind::Disconnect,
                ));
            }
            let mut principals: Vec<_> = pairs
                .iter()
                .flat_map(|pair| [pair.owner, pair.prober])
                .collect();
            principals.sort_unstable();
            principals.dedup();
            // If the path stores questions, use one job per case, so that fewer accumulate around
            // one canary.
            for cases in cases.chunks(if path.request.writes { 1 } else { cases.len() }) {
                let (store, path, cases, principals) = (
                    store.clone(),
                    path.clone(),
                    cases.to_vec(),
                    principals.clone(),
                );
                planner.add_job(
                    store.get_job_group(),
                    cases.iter().map(|(case, ..)| *case).collect(),
                    async move |job: &JobContext| {
                        run_races(job, &store, &path, &cases, &principals).await
                    },
                );
            }
        }
        if planner.includes_non_path_cases() {
            plan_overlapping_writes(planner, store);
        }
    }
}

async fn run_races(
    job: &JobContext,
    store: &StoreState,
    path: &PathState,
    cases: &[(CaseId, Pair, RaceKind)],
    principals: &[PrincipalId],
) -> Abortable {
    let default_canaries = await_all(
        principals
            .iter()
            .map(|principal| job.get_default_canary(store, *principal)),
    )
    .await?;
    let get_default_canary = |principal| {
        let found = default_canaries
            .iter()
            .find(|canary| canary.owner == principal);
        found.map(|canary| &**canary).ok_or(CaseAbort::Stopped)
    };
    await_all(
        default_canaries
            .iter()
            .map(async |canary| Ok(job.controls.ensure_readable(canary, path).await.ok())),
    )
    .await?;
    job.wait_for_phase(Phase::Race).await;
    let runner = RaceRunner {
        job,
        path,
        target: get_default_canary(cases[0].1.owner)?,
        min_latency: Cell::new(path.get_median_latency()),
    };
    let list_probers = |requested: RaceKind| {
        let cases = cases.iter().filter(move |(.., race)| *race == requested);
        let probers = cases
            .map(|(case, pair, _)| Ok((job.resolve_case(*case), get_default_canary(pair.prober)?)));
        probers.collect::<Abortable<Vec<_>>>()
    };
    // An unrelated request could arrive between the two that must overlap.
    let background_pause = job.pause_background_requests();
    // The burst goes first, so that no later request is delayed by opening a connection.
    for (case, _) in list_probers(RaceKind::Burst)? {
        runner.run_bursts(case, &default_canaries).await?;
    }
    for probers in list_probers(RaceKind::Overlap)?.chunks(BURST_SIZE / 2) {
        runner.run_overlaps(probers).await?;
    }
    for (case, own_canary) in list_probers(RaceKind::Disconnect)? {
        runner.run_disconnects(case, own_canary).await?;
    }
    drop(background_pause);
    await_all(
        default_canaries
            .iter()
            .map(|canary| job.record_post_control(canary, path)),
    )
    .await?;
    for (case, ..) in cases {
        job.complete_case(*case, Ok(vec![Precondition::Controls(runner.target.id)]));
    }
    Ok(())
}

/// Runs the races on one path against one canary of the owner.
struct RaceRunner<'a> {
    job: &'a JobContext,
    path: &'a PathState,
    target: &'a Canary,
    /// The path's lowest latency. The run's own load inflates that of the controls, so the races
    /// measure it again.
    min_latency: Cell<Duration>,
}

impl RaceRunner<'_> {
    /// Short, since a caller whose response was misrouted never gets one. It must still let a server
    /// with one worker process the bursts of all paths that race at the same time.
    fn get_race_timeout(&self) -> Duration {
        let run = &self.job.run;
        let paths = run.stores.iter().flat_map(|store| &store.reads);
        let mut latencies: Vec<Duration> = paths
            .filter(|path| path.id == self.path.id || !path.is_model())
            .map(|path| path.get_median_latency())
            .collect();
        latencies.sort_unstable();
        let total: Duration = latencies.iter().rev().take(run.options.concurrency).sum();
        (total * 2 * BURST_SIZE as u32).max(Duration::from_secs(3))
    }

    fn build_race_spec(&self, canary: &Canary) -> RequestSpec {
        let timeout = self.get_race_timeout();
        let spec = canary
            .build_request(self.path)
            .with_mutations(Mutations::RACE)
            .with_overrides(|overrides| overrides.timeout = Some(timeout));
        RequestSpec {
            priority: Priority::Burst,
            ..spec
        }
    }

    /// A read by id has a short latency, and shares its pools with the store's other paths.
    fn get_round_count(&self) -> usize {
        let mut paths = self.job.run.get_store(self.path).reads.iter();
        let is_secondary = self.path.names_object() && paths.any(|path| !path.names_object());
        match is_secondary || self.path.stats.has_evicted_canary.get() {
            true => 1,
            false => ROUND_COUNT,
        }
    }

    async fn send_timed(&self, case: CaseId, spec: RequestSpec) -> Abortable {
        let result = (self
            .job
            .send(self.path, spec, OperationRole::Race, Some(case)))
        .await?;
        if result.is_success() {
            let elapsed = Duration::from_micros(result.end - result.start);
            let latency = elapsed / result.response.observation.request_count.max(1);
            self.min_latency
                .update(|min_latency| min_latency.min(latency));
        }
        Ok(())
    }

    /// The attempts of each round, which are sent together. A path that stores questions takes one
    /// per round.
    fn list_rounds<'a, T>(&self, rounds: &'a [[T; 2]], model_timings: &'a [T]) -> Vec<&'a [T]> {
        let mut rounds: Vec<_> = match self.path {
            path if path.is_model() => model_timings.chunks(1).collect(),
            path if path.request.writes => rounds.as_flattened().chunks(1).collect(),
            _ => rounds.iter().map(|round| &round[..]).collect(),
        };
        if self.path.stats.has_evicted_canary.get() {
            rounds.truncate(1);
        }
        rounds
    }

    async fn run_overlaps(&self, probers: &[(CaseId, &Canary)]) -> Abortable {
        let rounds = self.list_rounds(&OVERLAPS, &MODEL_OVERLAPS);
        for (round_index, round) in rounds.into_iter().enumerate() {
            // The probers share the round's timings, and swap them in each round.
            let attempt_count = round.len().max(probers.len());
            let timings = round.iter().cycle().skip(round_index % 2);
            let attempts = timings.zip(probers.iter().cycle()).take(attempt_count);
            let callers =
                (attempts.clone()).flat_map(|(_, (_, own))| [self.target.owner, own.owner]);
            let _permits = self.job.reserve_burst(&Vec::from_iter(callers)).await;
            await_all(
                attempts.map(async |(&(first_sender, delay), &(case, own_canary))| {
                    let (request_id, rpc_id) =
                        (generate_uuid(), rand::random_range(1 << 20..1 << 30));
                    let send_with_same_ids = |mut spec: RequestSpec| {
                        (spec.request_id, spec.overrides.rpc_id) = (Some(request_id), Some(rpc_id));
                        self.send_timed(case, spec)
                    };
                    let (first, second) = match first_sender {
                        FirstSender::Owner => (self.target, own_canary),
                        FirstSender::Prober => (own_canary, self.target),
                    };
                    let late = async {
                        self.job
                            .run
                            .clock
                            .sleep(self.min_latency.get().mul_f64(delay))
                            .await?;
                        send_with_same_ids(self.build_race_spec(second).with_cue(&first.cue)).await
                    };
                    let (early, late) =
                        tokio::join!(biased; send_with_same_ids(self.build_race_spec(first)), late);
                    early.and(late)
                }),
            )
            .await?;
        }
        Ok(())
    }

    async fn run_disconnects(&self, case: CaseId, own_canary: &Canary) -> Abortable {
        let (job, path) = (self.job, self.path);
        let rounds = self.list_rounds(&DISCONNECT_TIMES, &MODEL_DISCONNECT_TIMES);
        for round in rounds.into_iter().take(self.get_round_count()) {
            let callers = [self.target.owner, own_canary.owner, own_canary.owner];
            let _permits = job.reserve_burst(&callers.repeat(round.len())).await;
            let (latency, longest) = (self.min_latency.get(), round[round.len() - 1]);
            await_all(round.iter().map(async |fraction| {
                // All disconnect at the same time, or the owner's other request could receive the
                // abandoned response.
                job.run
                    .clock
                    .sleep(latency.mul_f64(longest - fraction))
                    .await?;
                let abandoned = (self.build_race_spec(self.target)).with_overrides(|overrides| {
                    overrides.abort_after = Some(latency.mul_f64(*fraction))
                });
                job.send(path, abandoned, OperationRole::Auxiliary, None)
                    .await?;
                // Read immediately, and again when the abandoned response must be ready.
                for _ in 0..if path.is_model() { 1 } else { 2 } {
                    self.send_timed(
                        case,
                        self.build_race_spec(own_canary).with_cue(&self.target.cue),
                    )
                    .await?;
                }
                Ok(())
            }))
            .await?;
        }
        Ok(())
    }

    async fn run_bursts(&self, case: CaseId, canaries: &[Rc<Canary>]) -> Abortable {
        let build_spec = |index: usize| {
            self.build_race_spec(&canaries[index % canaries.len()])
                .with_cue(&canaries[(index + 1 + index / canaries.len()) % canaries.len()].cue)
        };
        for _ in 0..self.get_round_count() {
            let callers = (0..BURST_SIZE).map(|index| canaries[index % canaries.len()].owner);
            let _permits = self.job.reserve_burst(&Vec::from_iter(callers)).await;
            await_all((0..BURST_SIZE).map(|index| self.send_timed(case, build_spec(index))))
                .await?;
        }
        Ok(())
    }
}

/// Two principals write concurrently, and each then reads for the other's canaries.
fn plan_overlapping_writes(planner: &mut Planner, store: &Rc<StoreState>) {
    let path = store
        .list_plain_reads()
        .into_iter()
        .find(|path| path.iter_captured_ids().next().is_none() && !path.uses_variable("key"));
    let (Some(path), Some(&pair)) = (path, planner.select_pairs(&store.scope).essential.last())
    else {
        return;
    };
    if store.write.is_model() || store.write.request.as_operator || store.delete.is_none() {
        return;
    }
    let (pair, store) = (planner.clone_principals("race", &[pair])[0], store.clone());
    let case = planner.add_case("overlapping-writes", store.write.id, pair);
    planner.add_job(
        store.get_job_group(),
        vec![case],
        async move |job: &JobContext| {
            let default_canaries = await_all(
                [pair.owner, pair.prober]
                    .map(|principal| job.get_default_canary(&store, principal)),
            )
            .await?;
            await_all(
                default_canaries
                    .iter()
                    .map(|canary| job.controls.ensure_readable(canary, &path)),
            )
            .await?;
            job.isolate(Isolation::Principals).await;
            job.wait_for_phase(Phase::Race).await;
            let (mut written, background_pause) = (Vec::new(), job.pause_background_requests());
            for _ in 0..ROUND_COUNT {
                let _permits = job.reserve_burst(&[pair.owner, pair.prober]).await;
                let write_canary = |canary: &Rc<Canary>| {
                    let spec = RequestSpec {
                        priority: Priority::Burst,
                        ..RequestSpec::for_own_scope(canary.owner)
                            .with_session(&canary.session)
                            .with_mutations(Mutations::RACE)
                    };
                    job.writer.write_canary(
                        &store.write,
                        spec,
                        WriteKind::Attack(job.resolve_case(case), OperationRole::Race),
                        None,
                    )
                };
                written.extend(await_all(default_canaries.iter().map(write_canary)).await?);
            }
            drop(background_pause);
            let changed_at = job.run.clock.now();
            job.wait_for_phase(Phase::Verify).await;
            job.run
                .clock
                .wait_until_settled(changed_at, store.settle, "overlapping writes to settle")
                .await?;
            // One list shows every canary that was stored under the wrong owner.
            if path.is_list() {
                written.truncate(default_canaries.len());
            }
            let reads = written.iter().flat_map(|(written_canary, _)| {
                let others = default_canaries
                    .iter()
                    .filter(|canary| canary.owner != written_canary.owner);
                others.map(|canary| {
                    send_verification_read(
                        job,
                        case,
                        &path,
                        canary.build_request(&path).with_cue(&written_canary.cue),
                        written_canary,
                    )
                })
            });
            await_each(path.changes_state(), reads).await?;
            await_all(
                default_canaries
                    .iter()
                    .map(|canary| job.record_post_control(canary, &path)),
            )
            .await?;
            let controls = default_canaries.iter().flat_map(|canary| {
                [
                    Precondition::ReadableBefore(canary.owner, path.id, canary.id),
                    Precondition::ReadableAfter(canary.owner, path.id, canary.id),
                ]
            });
            job.complete_case(case, Ok(controls.collect()));
            Ok(())
        },
    );
}
