//! Holds WebSockets open while the owner writes, and searches what is pushed to them.

use std::rc::Rc;
use std::time::Duration;

use super::descriptor::{Diagram, ProbeDescriptor, Remediation, Standards, owasp};
use crate::engine::{
    Abortable, CaseAbort, Isolation, JobContext, OperationResult, PathState, Planner, Probe,
    RequestSpec, StoreState, WriteKind,
};
use crate::history::{CaseId, OperationRole, Pair, Precondition};
use crate::probe_id::ProbeId;

pub static DESCRIPTOR: ProbeDescriptor = ProbeDescriptor {
    id: ProbeId::Broadcast,
    remediation: Remediation::new(
        "A new message is pushed to a connection outside its audience.",
        "Authorise each subscription, and name every room or channel by the whole scope from the verified credentials.",
    ),
    remediation_rules: &[],
    standards: Standards {
        cwe: &[488, 862],
        owasp: owasp::OWNERSHIP_ENTRIES,
    },
    diagram: Diagram::new("listens on a connection that it opened earlier"),
    is_per_read_path: false,
};

/// How long a subscription that the target does not confirm may need to take effect.
const MAX_SUBSCRIPTION_DELAY: Duration = Duration::from_millis(500);

pub struct Broadcast;

struct ListenerCase {
    id: CaseId,
    pair: Pair,
    /// The prober names the owner's scope, session and object instead of its own.
    names_owner: bool,
}

impl Probe for Broadcast {
    fn id(&self) -> ProbeId {
        DESCRIPTOR.id
    }

    fn plan_jobs(&self, planner: &mut Planner, store: &Rc<StoreState>) {
        let mut paths = planner.list_paths(store);
        paths.retain(|path| {
            !path.is_model()
                && path
                    .request
                    .steps
                    .last()
                    .is_some_and(|step| step.action.is_websocket())
        });
        if planner.includes_non_path_cases() {
            paths.extend(
                store
                    .unprobed
                    .iter()
                    .filter(|path| is_subscription(path))
                    .cloned(),
            );
        }
        for path in paths {
            let mut cases = Vec::new();
            for pair in planner.list_representative_pairs(&path) {
                let has_slots = path.uses_variable("session")
                    || path.names_object()
                    || !planner
                        .run
                        .list_differing_slots(&path, pair.prober, pair.owner)
                        .is_empty();
                for (variant, names_owner) in [("own-channel", false), ("owners-channel", true)] {
                    if has_slots || !names_owner {
                        let id = planner.add_case(variant, path.id, pair);
                        cases.push(ListenerCase {
                            id,
                            pair,
                            names_owner,
                        });
                    }
                }
            }
            let (store, ids) = (store.clone(), cases.iter().map(|case| case.id).collect());
            planner.add_job(store.get_job_group(), ids, async move |job: &JobContext| {
                listen_during_write(job, &store, &path, &cases).await
            });
        }
    }
}

fn is_subscription(path: &PathState) -> bool {
    !path.request.as_operator
        && path
            .request
            .steps
            .iter()
            .any(|step| step.action.is_subscription())
}

async fn listen_during_write(
    job: &JobContext,
    store: &StoreState,
    path: &PathState,
    cases: &[ListenerCase],
) -> Abortable {
    let first_canary = job.writer.seed_canary(store, cases[0].pair.owner).await?;
    // A target may accept one connection per user, so the other jobs must have ended.
    let _lock = job.isolate(Isolation::Exclusive).await;
    let owner_spec = first_canary
        .build_request(path)
        .with_session(&first_canary.session);
    let connect = async |spec: &RequestSpec, role, case: Option<CaseId>| {
        let spec = spec
            .clone()
            .with_overrides(|overrides| overrides.keeps_connection = true);
        job.send(path, spec, role, case.map(|case| job.resolve_case(case)))
            .await
    };
    let owner_connection = connect(&owner_spec, OperationRole::Auxiliary, None)
        .await?
        .require_success()?;
    let mut listeners: Vec<(RequestSpec, OperationResult)> = Vec::new();
    for case in cases {
        let own_canary = job.get_default_canary(store, case.pair.prober).await?;
        let (spec, role) = match case.names_owner {
            true => (
                RequestSpec {
                    caller: case.pair.prober,
                    ..owner_spec.clone()
                },
                OperationRole::Attack(0),
            ),
            false => (own_canary.build_request(path), OperationRole::Step),
        };
        let result = connect(&spec, role, Some(case.id)).await?;
        listeners.push((spec, result));
    }
    job.run
        .clock
        .sleep(store.settle.min(MAX_SUBSCRIPTION_DELAY))
        .await?;

    let spec = RequestSpec::for_own_scope(first_canary.owner).with_session(&first_canary.session);
    let (canary, write) = (job.writer)
        .write_canary(&store.write, spec, WriteKind::Legitimate, None)
        .await?;
    let write_time = write.require_success()?.end;
    (job.run.clock)
        .wait_until_settled(write_time, store.settle, "for a write to be pushed")
        .await?;

    for (case, (spec, result)) in cases.iter().zip(listeners) {
        let case_id = Some(job.resolve_case(case.id));
        job.attacks
            .record_pushes(path, &spec, result, OperationRole::Attack(1), case_id)
            .await;
    }
    let role = OperationRole::OptionalControl(canary.id);
    let pushed = job
        .attacks
        .record_pushes(path, &owner_spec, owner_connection, role, None)
        .await;
    if !pushed.contains_marker(canary.marker) && !is_subscription(path) {
        return Err(CaseAbort::NotApplicable(
            "the target pushes no write to its owner's open connection",
        ));
    }
    for case in cases {
        let control = Precondition::ReadableAfter(canary.owner, path.id, canary.id);
        job.complete_case(case.id, Ok(vec![control]));
    }
    Ok(())
}
