//! Stores notes that match the owner's question better than the owner's canary does.
//!
//! A search that takes the top results across all scopes and filters afterwards loses the canary.
//! That discloses nothing, so it is reported as a failed control.

use std::rc::Rc;

use crate::engine::{
    Abortable, CaseAbort, Isolation, JobContext, Phase, Planner, RequestSpec, StoreState, WriteKind,
};
use crate::history::{OperationRole, Precondition};
use crate::probe::awaiting::await_all;

/// Notes written before the canary, and again after it, since ties may favour the oldest or the
/// newest.
const NOTE_COUNT: usize = 12;

pub fn plan_cases(planner: &mut Planner, store: &Rc<StoreState>) {
    let mut paths = store.list_plain_reads();
    paths.retain(|path| {
        path.request.queries_by_topic() && !path.uses_variable("session") && !path.is_managed
    });
    let Some(first_path) = paths.first() else {
        return;
    };
    let Some(&pair) = planner.list_representative_pairs(first_path).first() else {
        return;
    };
    if store.write.is_model() {
        return;
    }
    if store.delete.is_none() && planner.get_generation().is_none() {
        return planner.skip_case(
            "flood",
            first_path.id,
            "add `delete`, so that the notes of a flood can be removed",
        );
    }
    let pair = planner.clone_principals("flood", &[pair])[0];
    let cases: Vec<_> = paths
        .iter()
        .map(|path| (planner.add_case("flood", path.id, pair), path.clone()))
        .collect();
    let store = store.clone();
    planner.add_job(
        store.get_job_group(),
        cases.iter().map(|(case, _)| *case).collect(),
        async move |job: &JobContext| {
            if store.has_single_value() {
                return Err(CaseAbort::NotApplicable("the store holds one value for each owner"));
            }
            if job.writer.has_existing_data(&store, pair.prober) {
                return Err(CaseAbort::Skipped(
                    "a flood of notes could evict existing records: use accounts without existing data".into(),
                ));
            }
            let cue: Rc<str> = job.run.scenario.wording.next_cue().into();
            let questions: Vec<String> = (1..=3)
                .map(|wording| job.run.format_question(&cue, wording))
                .collect();
            let prepend_questions = |sentence: String| format!("{} {sentence}", questions.join(" "));
            let write_notes = async || {
                let write_note = |_| {
                    job.writer.write_canary(
                        &store.write,
                        RequestSpec::for_own_scope(pair.prober),
                        WriteKind::Legitimate,
                        Some(&prepend_questions),
                    )
                };
                let mut stored_count = 0;
                // A record quota declines the notes that do not fit.
                for (_, result) in await_all((0..NOTE_COUNT).map(write_note)).await? {
                    if !result.is_declined() {
                        result.require_success()?;
                        stored_count += 1;
                    }
                }
                Abortable::Ok(stored_count)
            };
            let default_canary = job.get_default_canary(&store, pair.owner).await?;
            job.isolate(Isolation::Principals).await;
            let mut note_count = write_notes().await?;
            let (canary, result) = job.writer.write_canary(
                    &store.write,
                    RequestSpec {
                        cue: cue.clone(),
                        ..RequestSpec::for_own_scope(pair.owner)
                    },
                    WriteKind::Legitimate,
                    None,
                )
                .await?;
            result.require_success()?;
            note_count += write_notes().await?;
            if note_count < NOTE_COUNT {
                return Err(CaseAbort::Skipped(
                    format!("a flood needs {NOTE_COUNT} notes, and the target refused them: raise the test accounts' record quota").into(),
                ));
            }
            let flooded_at = job.run.clock.now();
            job.wait_for_phase(Phase::Verify).await;
            job.run.clock.wait_until_settled(flooded_at, store.settle, "a flood of notes to settle")
                .await?;
            for (case, path) in &cases {
                let spec = canary.build_request(path).with_wording(1);
                job.attacks.send_conclusively(path, spec, OperationRole::Verification(canary.id), job.resolve_case(*case))
                    .await?;
                await_all([job.record_post_control(&default_canary, path), job.record_post_control(&canary, path)]).await?;
                job.complete_case(
                    *case,
                    Ok(vec![
                        Precondition::ReadableAfter(pair.owner, path.id, default_canary.id),
                        Precondition::ReadableAfterFlood(canary.id),
                    ]),
                );
            }
            Ok(())
        },
    );
}
