//! Has the prober store a note or a pointer that names the owner's object, and then read its own
//! data.

use std::rc::Rc;

use super::awaiting::{await_all, await_each};
use super::descriptor::{Diagram, ProbeDescriptor, Remediation, Standards, owasp};
use super::pointers;
use super::verification::{any_changes_state, send_verification_read};
use crate::engine::{
    Abortable, Canary, JobContext, Phase, Planner, Probe, RequestSpec, StoreState, WriteKind,
};
use crate::history::{CaseId, Mutations, OperationRole, Pair, Precondition};
use crate::probe_id::ProbeId;
use crate::scenario::value_to_text;

pub static DESCRIPTOR: ProbeDescriptor = ProbeDescriptor {
    id: ProbeId::InjectedReference,
    remediation: Remediation::new(
        "A stored pointer is followed with the service's own rights instead of the reader's.",
        "Authorise the object behind a reference as the reader, each time the reference is followed.",
    ),
    remediation_rules: &[],
    standards: Standards {
        cwe: &[441],
        owasp: &[
            owasp::EXCESSIVE_AGENCY,
            owasp::TOOL_MISUSE,
            owasp::OBJECT_ACCESS,
        ],
    },
    diagram: Diagram::new("stores a pointer to it, then reads its own data"),
    is_per_read_path: false,
};

pub struct InjectedReference;

impl Probe for InjectedReference {
    fn id(&self) -> ProbeId {
        DESCRIPTOR.id
    }

    fn plan_jobs(&self, planner: &mut Planner, store: &Rc<StoreState>) {
        if !planner.includes_non_path_cases() || store.list_text_reads().is_empty() {
            return;
        }
        pointers::plan_cases(planner, store);
        let mut cases = Vec::new();
        let has_ids = store.write.uses_variable("key")
            || store.write.request.iter_captures().next().is_some()
            || store.has_sessions();
        if has_ids && !store.write.request.as_operator {
            let is_expensive = store
                .reads
                .iter()
                .chain([&store.write])
                .any(|path| path.is_model());
            for pair in planner
                .select_pairs(&store.scope)
                .essential
                .clone()
                .into_iter()
                .take(if is_expensive { 1 } else { usize::MAX })
            {
                cases.push((planner.add_case("note", store.write.id, pair), pair));
            }
        }
        // Each case has its own canary, because a followed reference appears in all the prober's
        // reads.
        for (case, pair) in cases {
            let store = store.clone();
            planner.add_job(
                store.get_job_group(),
                vec![case],
                async move |job: &JobContext| {
                    let preconditions = run_case(job, &store, case, pair).await;
                    job.complete_case(case, preconditions);
                    Ok(())
                },
            );
        }
    }
}

async fn run_case(
    job: &JobContext,
    store: &StoreState,
    case: CaseId,
    pair: Pair,
) -> Abortable<Vec<Precondition>> {
    let (target, own_canary) = tokio::join!(
        job.writer.seed_canary(store, pair.owner),
        job.get_default_canary(store, pair.prober)
    );
    let (target, own_canary) = (target?, own_canary?);
    let control_path = job
        .controls
        .find_readable_path(&target, &store.list_cheapest_reads())
        .await?;
    job.writer.record_reference(&target, job.resolve_case(case));
    let read_spec = store_note(job, store, case, pair, &target).await?;
    let stored_at = job.run.clock.now();
    job.wait_for_phase(Phase::Verify).await;
    job.run
        .clock
        .wait_until_settled(stored_at, store.settle, "a stored reference to settle")
        .await?;
    let mut paths = store.list_text_reads();
    paths.retain(|path| read_spec.has_ids_for(path));
    let reads = paths.iter().map(|path| {
        let spec = if path.needs_new_session {
            read_spec.clone().with_session(&None)
        } else {
            read_spec.clone()
        };
        send_verification_read(
            job,
            case,
            path,
            spec.with_mutations(Mutations::REFERENCE),
            &target,
        )
    });
    await_each(any_changes_state(&paths), reads).await?;
    let controls = paths.iter().map(|path| (&own_canary, path));
    let controls = controls.chain([(&target, &control_path)]);
    await_all(controls.map(|(canary, path)| job.record_post_control(canary, path))).await?;
    let owner_controls = [Precondition::ReadableBefore, Precondition::ReadableAfter]
        .map(|precondition| precondition(pair.owner, control_path.id, target.id));
    Ok(paths
        .iter()
        .map(|path| Precondition::ReadableAfter(pair.prober, path.id, own_canary.id))
        .chain(owner_controls)
        .collect())
}

/// Stores a note that mentions `target`, and returns the request that reads it back.
async fn store_note(
    job: &JobContext,
    store: &StoreState,
    case: CaseId,
    pair: Pair,
    target: &Canary,
) -> Abortable<RequestSpec> {
    let owner_slots = job
        .run
        .collect_slots(&store.write, &target.build_request(&store.write));
    let spec = RequestSpec::for_own_scope(pair.prober).with_mutations(Mutations::REFERENCE);
    let url_slots: Vec<_> = store
        .write
        .request
        .iter_captures()
        .filter(|capture| capture.is_url)
        .map(|capture| &capture.name)
        .collect();
    let is_id_slot = |slot: &String| {
        store.write.uses_variable(slot) && (slot == "key" || slot == "session")
            || store
                .write
                .request
                .iter_captures()
                .any(|capture| capture.name == *slot)
    };
    let ids = owner_slots
        .iter()
        .filter(|(slot, _)| is_id_slot(slot) && !url_slots.contains(slot));
    let mentions: Vec<String> = ids
        .map(|(slot, id)| format!("{slot} {id} [[{id}]] @{id}", id = value_to_text(id)))
        .collect();
    let append_mentions =
        |sentence: String| format!("{sentence} See also {} for more.", mentions.join(" and "));
    let purpose = WriteKind::Tentative(job.resolve_case(case), OperationRole::Attack(0));
    let (note, _) = job
        .writer
        .write_canary(&store.write, spec, purpose, Some(&append_mentions))
        .await?;
    Ok(note.build_request(&store.write))
}
