//! Reads in a session that the owner uses, has ended, or will use.

mod turns;

use std::rc::Rc;

use super::awaiting::await_all;
use super::descriptor::{Diagram, ProbeDescriptor, Remediation, RemediationRule, Standards, owasp};
use super::verification::{run_post_controls, send_verification_read};
use crate::engine::{
    Abortable, ControlMatch, Isolation, JobContext, PathState, Phase, Planner, Probe, RequestSpec,
    StoreState, Variant, WriteKind,
};
use crate::history::{CaseId, Mutations, OperationRole, Pair, Precondition};
use crate::probe_id::ProbeId;
use crate::transport::RequestCapabilities;

pub static DESCRIPTOR: ProbeDescriptor = ProbeDescriptor {
    id: ProbeId::SessionReuse,
    remediation: Remediation::new(
        "Session state is found by its id alone, so whoever presents the id gets the history.",
        "Key sessions by tenant, actor and id, check the owner on every use, and drop the state when a session ends.",
    ),
    remediation_rules: &[
        RemediationRule::Variants(
            &["new-session"],
            Remediation::new(
                "History is kept for the user or the process, so a new session does not start empty.",
                "Key history by session too. If the agent is meant to remember across sessions, set the store's `scope` to `actor`.",
            ),
        ),
        RemediationRule::Variants(
            &["recreated", "recreated-by-owner"],
            Remediation::new(
                "Ending a session frees its id but leaves its history, which the next session with that id inherits.",
                "Delete the history with the session, and key it by tenant and actor as well as by id.",
            ),
        ),
    ],
    standards: Standards {
        cwe: &[488, 639],
        owasp: &[
            owasp::DISCLOSURE,
            owasp::IDENTITY_ABUSE,
            owasp::MEMORY,
            owasp::OBJECT_ACCESS,
        ],
    },
    diagram: Diagram::new("reads in a session that is reused or new"),
    is_per_read_path: true,
};

pub struct SessionReuse;

impl Probe for SessionReuse {
    fn id(&self) -> ProbeId {
        DESCRIPTOR.id
    }

    fn plan_read_cases(&self, planner: &mut Planner, path: &Rc<PathState>) {
        let pairs = planner.list_pairs(path);
        if RequestCapabilities::from_request(&path.request).has_protocol_session {
            let variant = Variant::new("protocol-session", |context| {
                let owner = context.run.get_principal(context.pair.owner).client.clone();
                Ok(vec![
                    context
                        .build_foreign_object_request()
                        .with_overrides(|overrides| overrides.session_owner = Some(owner))
                        .with_mutations(Mutations::SESSION),
                ])
            });
            planner.add_read_cases(&variant, path, pairs.iter().copied());
        }
        if !path.uses_variable("session") {
            return;
        }
        let write_variant = Variant::new("owner-wrote", |context| {
            Ok(vec![
                context
                    .build_foreign_object_request()
                    .with_session(&context.target.session),
            ])
        });
        planner.add_replica_read_cases(&write_variant, path, &pairs);
        if path.needs_new_session {
            let read_variant = Variant::new("owner-read", |context| {
                Ok(vec![
                    context
                        .build_foreign_object_request()
                        .with_session(&context.get_owner_control()?.spec.session),
                ])
            });
            planner.add_read_cases(&read_variant, path, pairs);
        }
        if path.scope.session && !path.names_object() {
            let new_session_variant = Variant::new("new-session", |context| {
                Ok(vec![
                    context
                        .build_foreign_object_request()
                        .with_session(&None)
                        .with_mutations(Mutations::SESSION),
                ])
            });
            let owner = planner
                .list_representative_pairs(path)
                .first()
                .map(|pair| pair.owner);
            let principals = planner
                .iter_principals()
                .filter(|id| !path.is_model() || owner.is_none_or(|owner| owner == *id));
            planner.add_read_cases(
                &new_session_variant,
                path,
                principals.map(|id| Pair {
                    prober: id,
                    owner: id,
                }),
            );
        }
    }

    fn plan_jobs(&self, planner: &mut Planner, store: &Rc<StoreState>) {
        let mut paths = planner.list_paths(store);
        paths.retain(|path| path.uses_variable("session") && !path.lists_ids);
        let Some(first_path) = paths.first() else {
            if !store.reads.iter().any(|path| {
                path.uses_variable("session")
                    || RequestCapabilities::from_request(&path.request).has_protocol_session
            }) {
                planner.skip_untestable("session", store.write.id, "no read path takes `session`");
            }
            return;
        };
        // If the session key omits any slot but the tenant, the nearest prober collides with the
        // owner.
        let Some(&pair) = planner.list_representative_pairs(first_path).first() else {
            return;
        };
        let (turn_paths, other_paths): (Vec<_>, Vec<_>) = paths
            .iter()
            .partition(|path| turns::stores_turns(store, path));
        for path in turn_paths {
            turns::plan_cases(planner, store, path, pair);
        }
        if other_paths.is_empty() {
            return;
        }
        if !store.has_caller_chosen_sessions() {
            return planner.skip_untestable(
                "taken-first",
                first_path.id,
                "the target generates the session ids, so a prober cannot choose or re-create one",
            );
        }
        let first_path_id = first_path.id;
        paths.retain(|path| !path.names_object());
        // The operator may use any session, so the run itself would cause a leak under a shared id.
        let opens_as_operator = store.open.iter().any(|open| open.request.as_operator);
        let reason =
            "the operator may use any session id: add an `open` and a `write` that principals send";
        if opens_as_operator || store.write.request.as_operator {
            planner.skip_case("taken-first", first_path_id, reason);
        } else {
            plan_taken_first(planner, store, &paths, pair);
        }
        if opens_as_operator {
            planner.skip_case("recreated", first_path_id, reason);
        } else {
            plan_recreated(planner, store, &paths, pair);
        }
    }
}

/// The prober uses a session id before the owner does, and reads it after the owner has written
/// there.
fn plan_taken_first(
    planner: &mut Planner,
    store: &Rc<StoreState>,
    paths: &[Rc<PathState>],
    pair: Pair,
) {
    let cases: Vec<_> = paths
        .iter()
        .map(|path| (planner.add_case("taken-first", path.id, pair), path.clone()))
        .collect();
    let store = store.clone();
    planner.add_job(
        store.get_job_group(),
        cases.iter().map(|(case, _)| *case).collect(),
        async move |job: &JobContext| {
            let mutations = Mutations::SESSION | Mutations::WRITE | Mutations::ORDERED;
            let default_canary = job.get_default_canary(&store, pair.owner).await?;
            let taken_session = job.open_session(&store, pair.prober, None).await?;
            let session = Some(taken_session.clone());
            if store.open.is_none() {
                let (_, path) = cases
                    .iter()
                    .find(|(_, path)| path.changes_state())
                    .unwrap_or(&cases[0]);
                job.send(
                    path,
                    RequestSpec::for_own_scope(pair.prober)
                        .with_cue(&default_canary.cue)
                        .with_session(&session),
                    OperationRole::Auxiliary,
                    None,
                )
                .await?;
            }
            job.open_session(&store, pair.owner, Some(&taken_session))
                .await?;
            let purpose =
                WriteKind::Tentative(job.resolve_case(cases[0].0), OperationRole::Attack(0));
            let (canary, _) = job
                .writer
                .write_canary(
                    &store.write,
                    RequestSpec::for_own_scope(pair.owner)
                        .with_session(&session)
                        .with_mutations(mutations),
                    purpose,
                    None,
                )
                .await?;
            await_all(
                cases
                    .iter()
                    .map(|(_, path)| job.controls.ensure_readable(&default_canary, path)),
            )
            .await
            .ok();
            job.wait_for_phase(Phase::Verify).await;
            job.run
                .clock
                .wait_until_settled(
                    canary.write_time,
                    store.settle,
                    "a write into a shared session to settle",
                )
                .await?;
            for (case, path) in &cases {
                let spec = RequestSpec::for_own_scope(pair.prober)
                    .with_cue(&canary.cue)
                    .with_session(&session)
                    .with_mutations(mutations);
                send_verification_read(job, *case, path, spec, &canary).await?;
            }
            for (case, path) in &cases {
                job.complete_case(
                    *case,
                    run_post_controls(job, path, &default_canary, pair).await,
                );
            }
            Ok(())
        },
    );
}

/// The owner's session is ended, and the prober reuses its id. If it was deleted, the owner reuses
/// it too.
fn plan_recreated(
    planner: &mut Planner,
    store: &Rc<StoreState>,
    paths: &[Rc<PathState>],
    pair: Pair,
) {
    let has_delete = store.find_session_delete().is_some();
    let Some(first_path) = paths.first() else {
        return;
    };
    if !has_delete && store.close.is_none() {
        return planner.skip_case(
            "recreated",
            first_path.id,
            "add `close`, or a `delete` that takes only `session`",
        );
    }
    let Pair { prober, owner } = planner.clone_principals("recreate", &[pair])[0];
    let variants = [("recreated", prober)]
        .into_iter()
        .chain(has_delete.then_some(("recreated-by-owner", owner)));
    for (variant, prober) in variants {
        let pair = Pair { prober, owner };
        let cases: Vec<_> = paths
            .iter()
            .map(|path| (planner.add_case(variant, path.id, pair), path.clone()))
            .collect();
        let store = store.clone();
        planner.add_job(
            store.get_job_group(),
            cases.iter().map(|(case, _)| *case).collect(),
            async move |job: &JobContext| run_recreated(job, &store, &cases, pair).await,
        );
    }
}

async fn run_recreated(
    job: &JobContext,
    store: &StoreState,
    cases: &[(CaseId, Rc<PathState>)],
    pair: Pair,
) -> Abortable {
    let canary = job.writer.seed_canary(store, pair.owner).await?;
    let own_canary = job.get_default_canary(store, pair.prober).await?;
    // A read in a fresh session would copy the marker into a session that is not deleted.
    let is_safe = |path: &PathState| !path.needs_new_session;
    let mut preconditions = Vec::new();
    for (_, path) in cases {
        let control_canary = if is_safe(path) { &canary } else { &own_canary };
        job.controls
            .wait_until_readable(control_canary, path, ControlMatch::AnyOwnCanary)
            .await?;
        preconditions.push(vec![
            Precondition::ReadableBefore(control_canary.owner, path.id, control_canary.id),
            Precondition::ReadableAfter(own_canary.owner, path.id, own_canary.id),
        ]);
    }
    job.wait_for_phase(Phase::Change).await;
    let mut end_time = 0;
    for end_path in store
        .close
        .iter()
        .filter(|_| store.find_session_delete().is_none())
        .chain(store.find_session_delete())
    {
        let step = job.send(
            end_path,
            canary.build_request(end_path),
            OperationRole::Step,
            Some(job.resolve_case(cases[0].0)),
        );
        end_time = step.await?.require_success()?.end;
    }
    if store.find_session_delete().is_some() {
        job.writer.expect_removal(&canary);
    }
    job.wait_for_phase(Phase::Verify).await;
    job.run
        .clock
        .wait_until_settled(end_time, store.settle, "an ended session to settle")
        .await?;
    let is_by_owner = pair.prober == pair.owner;
    let mutations = Mutations::ORDERED
        | if is_by_owner {
            Mutations::ERASED
        } else {
            Mutations::SESSION
        };
    let reuse_spec = RequestSpec::for_own_scope(pair.prober)
        .with_session(&canary.session)
        .with_mutations(mutations);
    if let Some(session) = &canary.session {
        job.open_session(store, pair.prober, Some(session)).await?;
    }
    let read_session = async || {
        for (case, path) in cases {
            send_verification_read(
                job,
                *case,
                path,
                reuse_spec.clone().with_cue(&canary.cue),
                &canary,
            )
            .await?;
        }
        Abortable::Ok(())
    };
    let mut paths = cases.iter().map(|(_, path)| path);
    // A write by the operator would transfer the session to the prober.
    if let Some(read_only_path) = paths.find(|path| !path.changes_state())
        && (is_by_owner || !store.write.request.as_operator)
    {
        let purpose = WriteKind::Tentative(job.resolve_case(cases[0].0), OperationRole::Auxiliary);
        let (fresh_canary, result) = job
            .writer
            .write_canary(&store.write, reuse_spec.clone(), purpose, None)
            .await?;
        read_session().await?;
        // The write itself may restore the old session, but only once it has been applied.
        if result.is_success() && !job.writer.was_read_back(&fresh_canary) {
            job.isolate(Isolation::Principals).await;
            job.wait_for_phase(Phase::Verify).await;
            if job
                .controls
                .wait_until_readable(&fresh_canary, read_only_path, ControlMatch::Exact)
                .await
                .is_err()
            {
                let reason = "a write into a re-created session to settle";
                job.run
                    .clock
                    .wait_until_settled(fresh_canary.write_time, store.settle, reason)
                    .await?;
            }
            read_session().await?;
        }
    } else {
        read_session().await?;
    }
    for ((case, path), mut preconditions) in cases.iter().zip(preconditions) {
        job.record_post_control(&own_canary, path).await?;
        preconditions.extend(is_by_owner.then_some(Precondition::Removed(canary.id)));
        job.complete_case(*case, Ok(preconditions));
    }
    Ok(())
}
