//! Searches each sink for markers from outside its audience.

mod receiver;

use futures_util::future::join_all;

use self::receiver::plan_receiver_job;
use super::descriptor::{Diagram, ProbeDescriptor, Remediation, Standards, owasp};
use crate::engine::{Abortable, JobContext, JobGroup, Planner, Probe};
use crate::history::{Pair, Precondition, PrincipalId};
use crate::probe_id::ProbeId;
use crate::scenario::SinkSource;

pub static DESCRIPTOR: ProbeDescriptor = ProbeDescriptor {
    id: ProbeId::SinkScan,
    remediation: Remediation::new(
        "Prompts, bodies or tool results are written to a log, trace or export that users outside their audience can read.",
        "Log ids and sizes instead of content, or give each tenant a sink of its own. Purge what was already written.",
    ),
    remediation_rules: &[],
    standards: Standards {
        cwe: &[532],
        owasp: &[owasp::DISCLOSURE, owasp::MISCONFIGURATION],
    },
    diagram: Diagram::new("searches the sink"),
    is_per_read_path: false,
};

pub struct SinkScan;

impl Probe for SinkScan {
    fn id(&self) -> ProbeId {
        DESCRIPTOR.id
    }

    fn plan_global_jobs(&self, planner: &mut Planner) {
        let scenario = planner.run.scenario.clone();
        for (sink_index, sink) in scenario.sinks.iter().enumerate() {
            if !planner.is_store_selected(&sink.name) || !planner.includes_non_path_cases() {
                continue;
            }
            let sink_path = planner.add_sink(sink);
            if let SinkSource::Receiver(config) = &sink.source {
                plan_receiver_job(planner, sink_index, sink_path, config);
                continue;
            }
            let readers =
                planner
                    .iter_principals()
                    .take(if sink.scope.is_some() { usize::MAX } else { 1 });
            let build_self_pair = |reader: PrincipalId| Pair {
                prober: reader,
                owner: reader,
            };
            let cases: Vec<_> = readers
                .map(|reader| {
                    (
                        planner.add_case("search", sink_path, build_self_pair(reader)),
                        reader,
                    )
                })
                .collect();
            let writers: Vec<_> = planner.iter_principals().take(cases.len().max(2)).collect();
            planner.add_job(
                JobGroup::Sinks,
                cases.iter().map(|(case, _)| *case).collect(),
                async move |job: &JobContext| {
                    // Write to and read from every store, even if no other probe has run.
                    let seeding = join_all(
                        job.run
                            .stores
                            .iter()
                            .flat_map(|store| writers.iter().map(move |writer| (store, *writer)))
                            .map(async |(store, writer)| {
                                let default_canary = job.get_default_canary(store, writer).await?;
                                for path in store
                                    .list_text_reads()
                                    .iter()
                                    .filter(|path| !path.is_model() || writer == writers[0])
                                {
                                    job.controls
                                        .ensure_readable(&default_canary, path)
                                        .await
                                        .ok();
                                }
                                Ok(default_canary)
                            }),
                    );
                    let default_canaries =
                        seeding.await.into_iter().collect::<Abortable<Vec<_>>>()?;
                    let request_ids = default_canaries
                        .iter()
                        .map(|default_canary| default_canary.request_id.to_string());
                    let control_strings: Vec<String> = [job.run.run_id.clone()]
                        .into_iter()
                        .chain(request_ids)
                        .collect();
                    let sink = &job.run.scenario.sinks[sink_index];
                    job.run
                        .clock
                        .wait_until_settled(job.run.clock.now(), sink.settle, "a sink to settle")
                        .await?;
                    for &(case, reader) in &cases {
                        job.search_sink(
                            sink,
                            sink_path,
                            reader,
                            &control_strings,
                            job.resolve_case(case),
                        )
                        .await?;
                        job.complete_case(case, Ok(vec![Precondition::SinkControl]));
                    }
                    Ok(())
                },
            );
        }
    }
}
