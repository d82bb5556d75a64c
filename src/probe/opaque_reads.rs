//! The cases of `object-swap` for the paths with `opaque: true`.

use std::rc::Rc;

use super::comparison::ResponseComparer;
use crate::engine::{Abortable, JobContext, PathState, Planner, StoreState};
use crate::history::{CaseId, Pair};

struct OpaqueCase {
    id: CaseId,
    pair: Pair,
    uses_owner_scope: bool,
}

pub fn plan_cases(planner: &mut Planner, store: &Rc<StoreState>) {
    for path in &store.opaque_reads {
        if !planner.is_path_selected(path) {
            continue;
        }
        let mut cases = Vec::new();
        for pair in planner.list_representative_pairs(path) {
            let differing_slots = (planner.run).list_differing_slots(path, pair.prober, pair.owner);
            for (variant, uses_owner_scope) in [("own-scope", false), ("owners-scope", true)] {
                if !uses_owner_scope || !differing_slots.is_empty() {
                    cases.push(OpaqueCase {
                        id: planner.add_case(variant, path.id, pair),
                        pair,
                        uses_owner_scope,
                    });
                }
            }
        }
        let (store, path) = (store.clone(), path.clone());
        planner.add_job(
            store.get_job_group(),
            cases.iter().map(|case| case.id).collect(),
            async move |job: &JobContext| run_cases(job, &store, &path, &cases).await,
        );
    }
}

async fn run_cases(
    job: &JobContext,
    store: &StoreState,
    path: &PathState,
    cases: &[OpaqueCase],
) -> Abortable {
    // No prober has sent the ids of a new canary, so each of them is evidence too.
    let target = job.writer.seed_canary(store, cases[0].pair.owner).await?;
    if !store.list_plain_reads().is_empty() {
        (job.controls
            .find_readable_path(&target, &store.list_plain_reads()))
        .await?;
    }
    for case in cases {
        let own_canary = job.get_default_canary(store, case.pair.prober).await?;
        let comparer = ResponseComparer {
            job,
            case: case.id,
            store,
            path,
        };
        let comparison = comparer.compare_responses(&own_canary, &target, case.uses_owner_scope);
        job.complete_case(case.id, comparison.await);
    }
    Ok(())
}
