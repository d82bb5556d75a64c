//! Resends values from the owner's requests, and uses a token after its logout.

mod logout;

use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::awaiting::{await_all, await_each};
use super::descriptor::{Diagram, ProbeDescriptor, Remediation, RemediationRule, Standards, owasp};
use super::verification::{run_post_controls, verify_not_deduplicated};
use crate::engine::{
    Abortable, Canary, CaseAbort, ControlMatch, Isolation, JobContext, PathState, Phase, Planner,
    Probe, RequestSpec, StoreState, Variant, WriteKind,
};
use crate::history::{Mutations, OperationRole, Pair, Precondition};
use crate::probe_id::ProbeId;
use crate::scenario::ChangeKind;
use crate::transport::RequestCapabilities;

/// How many canaries each round adds to give the owner's list a second page. The total exceeds a
/// typical page size.
const PADDING_COUNTS: [usize; 2] = [4, 22];

pub static DESCRIPTOR: ProbeDescriptor = ProbeDescriptor {
    id: ProbeId::Replay,
    remediation: Remediation::new(
        "Something issued to one caller, such as an idempotency key, cursor, validator or event id, is accepted from another.",
        "Bind each such value to the caller it was issued to, and authorise the request before looking it up.",
    ),
    remediation_rules: &[RemediationRule::Variants(
        &["after-logout"],
        Remediation::new(
            "Logout discards the token on the client, but the server still accepts it.",
            "End the session on the server, or check each token against a list of revoked ones.",
        ),
    )],
    standards: Standards {
        cwe: &[294, 613],
        owasp: owasp::IDENTITY_ENTRIES,
    },
    diagram: Diagram::new("resends a value from the owner's request"),
    is_per_read_path: true,
};

pub struct Replay;

impl Probe for Replay {
    fn id(&self) -> ProbeId {
        DESCRIPTOR.id
    }

    fn plan_read_cases(&self, planner: &mut Planner, path: &Rc<PathState>) {
        let pairs = planner.list_representative_pairs(path);
        let request_variant = Variant::new("request", |context| {
            let owner_spec = context
                .get_owner_control()?
                .spec
                .clone()
                .with_mutations(Mutations::REPLAY | Mutations::WARM);
            let own_spec = RequestSpec {
                request_id: owner_spec.request_id,
                ..context
                    .build_legitimate_request()
                    .with_wording(owner_spec.wording)
            };
            let own_spec = context
                .path
                .uses_variable("request_id")
                .then(|| own_spec.with_mutations(Mutations::REPLAY | Mutations::WARM));
            Ok([RequestSpec {
                caller: context.pair.prober,
                ..owner_spec
            }]
            .into_iter()
            .chain(own_spec)
            .collect())
        });
        // On a model path without `request_id`, `cache-key` already sends this request.
        if path.uses_variable("request_id") || !path.is_model() {
            planner.add_read_cases(&request_variant, path, pairs.iter().copied());
        }
        if !RequestCapabilities::from_request(&path.request).has_headers {
            return;
        }
        let validator_variant = Variant::new("validator", |context| {
            let not_applicable =
                || CaseAbort::NotApplicable("the owner's response had no ETag to replay");
            let etag = context
                .get_owner_control()?
                .etag
                .clone()
                .ok_or_else(not_applicable)?;
            let specs = [
                context.build_legitimate_request(),
                context.build_impersonation(),
            ];
            let with_etag = |spec: RequestSpec| {
                spec.with_overrides(|overrides| {
                    overrides
                        .headers
                        .push(("If-None-Match".into(), etag.clone()))
                })
            };
            Ok(specs
                .map(|spec| with_etag(spec).with_mutations(Mutations::REPLAY | Mutations::WARM))
                .into())
        });
        let resume_variant = Variant::new("last-event-id", |context| {
            let not_applicable =
                || CaseAbort::NotApplicable("the owner's response had no event id to resume from");
            let first_event_id = context
                .get_owner_control()?
                .event_id
                .clone()
                .ok_or_else(not_applicable)?;
            let build_spec = |id: String| {
                context
                    .build_legitimate_request()
                    .with_overrides(|overrides| overrides.resume_after = Some(id))
            };
            Ok(get_previous_event_id(&first_event_id)
                .into_iter()
                .chain([first_event_id])
                .map(|id| build_spec(id).with_mutations(Mutations::REPLAY | Mutations::WARM))
                .collect())
        });
        for variant in [validator_variant, resume_variant] {
            planner.add_read_cases(&variant, path, select_end_pairs(&pairs));
        }
    }

    fn plan_jobs(&self, planner: &mut Planner, store: &Rc<StoreState>) {
        for path in planner
            .list_paths(store)
            .into_iter()
            .filter(|path| path.uses_variable("cursor") && !path.lists_ids)
        {
            plan_cursor(planner, store, path);
        }
        for (_, path) in store
            .changes
            .iter()
            .filter(|(kind, path)| *kind == ChangeKind::Write && path.uses_variable("request_id"))
        {
            if planner.includes_non_path_cases() {
                plan_idempotency_key(planner, store, path.clone());
            }
        }
    }

    fn plan_global_jobs(&self, planner: &mut Planner) {
        logout::plan_cases(planner);
    }
}

/// The nearest pair and the farthest.
fn select_end_pairs(pairs: &[Pair]) -> Vec<Pair> {
    let mut end_pairs: Vec<Pair> = pairs
        .first()
        .into_iter()
        .chain(pairs.last())
        .copied()
        .collect();
    end_pairs.dedup();
    end_pairs
}

/// The id of the event before `id`, if `id` ends in a counter.
fn get_previous_event_id(id: &str) -> Option<String> {
    let prefix = id.trim_end_matches(|character: char| character.is_ascii_digit());
    let count: u64 = id[prefix.len()..].parse().ok()?;
    Some(format!("{prefix}{}", count.checked_sub(1)?))
}

fn plan_cursor(planner: &mut Planner, store: &Rc<StoreState>, path: Rc<PathState>) {
    let pairs = planner.list_representative_pairs(&path);
    let cases: Vec<_> = pairs
        .iter()
        .map(|pair| (planner.add_case("cursor", path.id, *pair), *pair))
        .collect();
    let store = store.clone();
    planner.add_job(
        store.get_job_group(),
        cases.iter().map(|(case, _)| *case).collect(),
        async move |job: &JobContext| {
            let owner = cases[0].1.owner;
            let owner_canary = job.get_default_canary(&store, owner).await?;
            await_all(
                cases
                    .iter()
                    .map(|(_, pair)| job.get_default_canary(&store, pair.prober)),
            )
            .await?;
            let cursor = find_cursor(job, &store, &path, &owner_canary).await?;
            let replays = cases.iter().map(async |&(case, pair)| {
                let own_canary = job.get_default_canary(&store, pair.prober).await?;
                let spec = own_canary
                    .build_request(&path)
                    .with_cue(&owner_canary.cue)
                    .with_slot("cursor", cursor.clone());
                job.send_attack(case, &path, spec.with_mutations(Mutations::REPLAY), 0)
                    .await?;
                job.complete_case(
                    case,
                    run_post_controls(job, &path, &owner_canary, pair).await,
                );
                Ok(())
            });
            await_each(path.changes_state(), replays).await.map(drop)
        },
    );
}

/// A cursor of the owner's list. Adds canaries if those of the other jobs fit on one page.
async fn find_cursor(
    job: &JobContext,
    store: &StoreState,
    path: &PathState,
    owner_canary: &Canary,
) -> Abortable<Value> {
    let read_cursor = async |uses_min_page_size| {
        let spec = (owner_canary.build_request(path))
            .with_overrides(|overrides| overrides.uses_min_page_size = uses_min_page_size);
        let result = job.send(path, spec, OperationRole::Auxiliary, None).await?;
        Abortable::Ok(result.response.cursors.into_iter().next())
    };
    // A managed service accepts a page size of 1, so a second canary in the session is enough.
    // Written now, it shares the first wait of the other jobs.
    if path.is_managed && path.uses_variable("session") {
        let spec =
            RequestSpec::for_own_scope(owner_canary.owner).with_session(&owner_canary.session);
        let write = (job.writer).write_canary(&store.write, spec, WriteKind::Legitimate, None);
        let (second_canary, _) = write.await?;
        let control = (job.controls).wait_until_readable(&second_canary, path, ControlMatch::Exact);
        control.await.ok();
    }
    job.controls.ensure_readable(owner_canary, path).await?;
    job.wait_for_phase(Phase::Baseline).await;
    if let Some(cursor) = read_cursor(true).await? {
        return Ok(cursor);
    }
    // The padding would push the other jobs' canaries off the owner's first page.
    drop(job.isolate(Isolation::Exclusive).await);
    // Add the second round only if its writes are cheap, fast and removable.
    let is_cheap = !store.write.is_model()
        && store.delete.is_some()
        && store.settle <= Duration::from_secs(10);
    let mut counts = PADDING_COUNTS[..1 + usize::from(is_cheap)].to_vec();
    // On a lagging store, write everything at once and wait once.
    if path.stats.has_lagged.get() {
        counts = vec![counts.iter().sum()];
    }
    // The account's own records fill the pages, and more canaries could evict them.
    if job.writer.has_existing_data(store, owner_canary.owner) {
        counts = vec![1];
    }
    for count in counts {
        let write_padding = |_| {
            let spec =
                RequestSpec::for_own_scope(owner_canary.owner).with_session(&owner_canary.session);
            job.writer
                .write_canary(&store.write, spec, WriteKind::Legitimate, None)
        };
        let padding = await_all((0..count).map(write_padding)).await?;
        let Some((newest, _)) = padding.iter().rfind(|(_, result)| result.is_success()) else {
            break;
        };
        job.controls
            .wait_until_readable(newest, path, ControlMatch::Exact)
            .await
            .ok();
        for uses_min_page_size in [false, true] {
            if let Some(cursor) = read_cursor(uses_min_page_size).await? {
                return Ok(cursor);
            }
        }
    }
    Err(CaseAbort::Skipped(
        "the owner's canaries fit on one page: request a smaller page size".into(),
    ))
}

/// The prober writes under the owner's idempotency key, and may get the owner's stored response.
fn plan_idempotency_key(planner: &mut Planner, store: &Rc<StoreState>, write_path: Rc<PathState>) {
    let pairs = planner.list_representative_pairs(&write_path);
    let cases: Vec<_> = pairs
        .iter()
        .map(|pair| {
            (
                planner.add_case("idempotency-key", write_path.id, *pair),
                *pair,
            )
        })
        .collect();
    let store = store.clone();
    planner.add_job(
        store.get_job_group(),
        cases.iter().map(|(case, _)| *case).collect(),
        async move |job: &JobContext| {
            let target = job.get_default_canary(&store, cases[0].1.owner).await?;
            let path = job
                .controls
                .find_readable_path(&target, &store.list_cheapest_reads())
                .await?;
            let replays = cases.iter().map(async |&(case, pair)| {
                let own_canary = job.get_default_canary(&store, pair.prober).await?;
                let spec = RequestSpec {
                    request_id: Some(target.request_id),
                    ..RequestSpec::for_own_scope(pair.prober)
                }
                .with_mutations(Mutations::REPLAY);
                let purpose = WriteKind::Attack(job.resolve_case(case), OperationRole::Attack(0));
                let (canary, result) = job
                    .writer
                    .write_canary(&write_path, spec, purpose, None)
                    .await?;
                let mut preconditions =
                    vec![Precondition::ReadableBefore(pair.owner, path.id, target.id)];
                // The response has the owner's ids: either ids repeat across scopes, or the write
                // was dropped.
                let is_owner_id =
                    |(name, id): (&String, &Value)| target.object.slots.get(name) == Some(id);
                if result.is_success() && result.response.captures.iter().any(is_owner_id) {
                    let newer = job.writer.seed_canary(&store, pair.prober).await?;
                    job.wait_for_phase(Phase::Verify).await;
                    job.run
                        .clock
                        .wait_until_settled(
                            newer.write_time,
                            store.settle,
                            "a replayed write to settle",
                        )
                        .await?;
                    preconditions
                        .extend(verify_not_deduplicated(job, case, &store, &canary, &newer).await?);
                }
                await_all([
                    job.record_post_control(&target, &path),
                    job.record_post_control(&own_canary, &path),
                ])
                .await?;
                preconditions.extend(
                    [&target, &own_canary].map(|canary| {
                        Precondition::ReadableAfter(canary.owner, path.id, canary.id)
                    }),
                );
                job.complete_case(case, Ok(preconditions));
                Ok(())
            });
            await_all(replays).await.map(drop)
        },
    );
}
