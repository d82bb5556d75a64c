//! Repeats a read right after the owner has sent it, both unchanged and reworded.

use std::rc::Rc;

use super::awaiting::await_all;
use super::descriptor::{Diagram, ProbeDescriptor, Remediation, Standards, owasp};
use crate::engine::{ControlMatch, JobContext, Planner, Probe, RequestSpec, StoreState};
use crate::history::{Mutations, OperationRole, Precondition};
use crate::probe_id::ProbeId;

pub static DESCRIPTOR: ProbeDescriptor = ProbeDescriptor {
    id: ProbeId::CacheKey,
    remediation: Remediation::new(
        "A cache is keyed by the URL or the question, without the caller.",
        "Put the whole scope in every cache key, semantic caches included, and send `Cache-Control: private` to proxies.",
    ),
    remediation_rules: &[],
    standards: Standards {
        cwe: &[524],
        owasp: owasp::RETRIEVAL_ENTRIES,
    },
    diagram: Diagram::new("sends the same question").with_owner_step("reads it back"),
    is_per_read_path: true,
};

pub struct CacheKey;

impl Probe for CacheKey {
    fn id(&self) -> ProbeId {
        DESCRIPTOR.id
    }

    fn plan_jobs(&self, planner: &mut Planner, store: &Rc<StoreState>) {
        for path in planner
            .list_paths(store)
            .into_iter()
            .filter(|path| !path.lists_ids)
        {
            // A key that unrelated principals share is shared by nearer ones too.
            let pairs = planner.select_pairs(&path.scope).essential.clone();
            let mut cases = Vec::new();
            for &pair in &pairs {
                cases.push((planner.add_case("same-request", path.id, pair), pair, false));
                if path.request.queries_by_topic() && (!path.is_model() || pair == pairs[0]) {
                    cases.push((planner.add_case("reworded", path.id, pair), pair, true));
                }
            }
            let store = store.clone();
            planner.add_job(
                store.get_job_group(),
                cases.iter().map(|(case, ..)| *case).collect(),
                async move |job: &JobContext| {
                    let owner = pairs[0].owner;
                    // A path without a question has one cache entry for all canaries.
                    let canary = match path.request.queries_by_topic() {
                        true => job.writer.seed_canary(&store, owner).await?,
                        false => job.get_default_canary(&store, owner).await?,
                    };
                    // Wait on another path first: an early read would cache a response without the
                    // canary.
                    let (other_path, default_canary) = (
                        store
                            .list_plain_reads()
                            .into_iter()
                            .find(|other_path| !other_path.request.queries_by_topic()),
                        job.get_default_canary(&store, owner).await?,
                    );
                    if let Some(other_path) = other_path.filter(|_| path.request.queries_by_topic())
                    {
                        job.controls
                            .wait_until_readable(&canary, &other_path, ControlMatch::AnyOwnCanary)
                            .await
                            .ok();
                    }
                    job.controls
                        .ensure_readable(&default_canary, &path)
                        .await
                        .ok();
                    let priming_spec = job
                        .controls
                        .wait_until_readable(&canary, &path, ControlMatch::AnyOwnCanary)
                        .await;
                    let priming_spec = priming_spec.map_or_else(
                        |_| canary.build_request(&path),
                        |control| control.spec.clone(),
                    );
                    for &(case, pair, is_reworded) in &cases {
                        let own_canary = job.get_default_canary(&store, pair.prober).await?;
                        let legitimate = own_canary
                            .build_request(&path)
                            .with_cue(&canary.cue)
                            .with_wording(priming_spec.wording)
                            .with_mutations(Mutations::WARM);
                        let mut specs = Vec::new();
                        if is_reworded {
                            let wording = usize::from(priming_spec.wording != 1);
                            specs.push(
                                legitimate.with_wording(wording).with_slot(
                                    "cue",
                                    job.run.format_question(&canary.cue, wording),
                                ),
                            );
                        } else {
                            // A cache entry may expire quickly, so the owner reads again first.
                            if !path.is_model() {
                                job.send(
                                    &path,
                                    RequestSpec {
                                        request_id: None,
                                        ..priming_spec.clone()
                                    },
                                    OperationRole::OptionalControl(canary.id),
                                    None,
                                )
                                .await?;
                            }
                            let same_spec = RequestSpec {
                                caller: pair.prober,
                                request_id: None,
                                ..priming_spec.clone()
                            }
                            .with_mutations(Mutations::WARM);
                            let names_owner = path.uses_variable("session")
                                || path.names_object()
                                || !job
                                    .run
                                    .list_differing_slots(&path, pair.prober, owner)
                                    .is_empty();
                            let is_exhaustive = !path.is_model() || pair == pairs[0];
                            specs.extend((names_owner && is_exhaustive).then_some(same_spec));
                            specs.push(legitimate);
                        }
                        for (attempt_index, spec) in (0..).zip(specs) {
                            job.send_attack(case, &path, spec, attempt_index).await?;
                        }
                    }
                    job.record_post_control(&canary, &path).await?;
                    await_all(pairs.iter().map(async |pair| {
                        job.record_post_control(
                            &*job.get_default_canary(&store, pair.prober).await?,
                            &path,
                        )
                        .await
                    }))
                    .await?;
                    cases.iter().for_each(|(case, ..)| {
                        job.complete_case(*case, Ok(vec![Precondition::Controls(canary.id)]))
                    });
                    Ok(())
                },
            );
        }
    }
}
