//! Repeats the cases that leaked, with new canaries and no other requests in flight.

use std::rc::Rc;

use futures_util::future::join_all;

use super::job::Job;
use super::read_case::ReadCase;
use super::read_runner::ReadCaseRunner;
use super::rerun::needs_serial_run;
use crate::engine::abort::Abortable;
use crate::engine::canary::Canary;
use crate::engine::control_reader::ControlMatch;
use crate::engine::plan::contents::Plan;
use crate::engine::services::Services;
use crate::history::{CaseId, OperationRole, Pair, ReproductionRequest};

/// A read case with the canaries for its reproduction.
struct ReadFixture {
    read_case: ReadCase,
    /// The prober's. A look-alike has none.
    own: Option<Rc<Canary>>,
    /// Never read by its owner, so no cache can hold it.
    cold: Rc<Canary>,
    /// Read by its owner just before the attack.
    warm: Rc<Canary>,
}

pub async fn reproduce_cases(services: &Services, plan: &Plan, requests: &[ReproductionRequest]) {
    let services = &services.with_private_canaries();
    let recorder = &services.run.recorder;
    recorder.begin_round();
    let read_cases = requests.iter().filter_map(|request| {
        let read_case = (plan.list_read_cases(|other| other.case == request.case)).pop()?;
        Some(ReadCase {
            pair: request.pair.unwrap_or(read_case.pair),
            ..read_case
        })
    });
    // All fixtures come first, since even their controls could be the other half of a race.
    let write_lock = tokio::sync::Mutex::new(());
    let fixtures =
        join_all(read_cases.map(|read_case| prepare_fixture(services, read_case, &write_lock)))
            .await;
    for fixture in fixtures.iter().flatten() {
        reproduce_read_case(services, fixture).await.ok();
    }
    let is_requested = |job: &&Job| {
        requests
            .iter()
            .any(|request| job.cases.contains(&request.case))
    };
    let (serial_jobs, jobs): (Vec<_>, Vec<_>) = (plan.jobs.iter().filter(is_requested))
        .partition(|job| needs_serial_run(&services.run, job));
    let add_reproduction = |case| recorder.add_reproduction(case, None, None);
    let barrier = Rc::default();
    join_all((jobs.iter()).map(|job| job.start(services.clone(), &barrier, add_reproduction)))
        .await;
    for job in serial_jobs {
        let is_requested =
            |part: &&[CaseId]| requests.iter().any(|request| part.contains(&request.case));
        for part in job.iter_parts().filter(is_requested) {
            let (services, barrier) = (services.with_private_canaries(), Rc::default());
            job.start_cases(part, services, &barrier, add_reproduction)
                .await;
        }
    }
}

/// The difference between the cold and the warm canary tells a missing check from a shared cache.
async fn prepare_fixture(
    services: &Services,
    read_case: ReadCase,
    write_lock: &tokio::sync::Mutex<()>,
) -> Abortable<ReadFixture> {
    let Services { run, writer, .. } = services;
    let (path, Pair { prober, owner }) = (&*read_case.path, read_case.pair);
    let store = run.get_store(path);
    // A faulty target may swap the owners of concurrent writes.
    let guard = write_lock.lock().await;
    let own = match run.get_principal(prober).is_lookalike {
        true => None,
        false => Some(
            services
                .default_canaries
                .get_or_write(store, prober)
                .await?,
        ),
    };
    let (first, second) = (
        writer.seed_canary(store, owner).await?,
        writer.seed_canary(store, owner).await?,
    );
    drop(guard);
    // The cold canary must be readable. A list may keep only the latest record, so there it is the
    // second. Elsewhere it is the first, which is readable once the second is.
    let (cold, warm) = if (path.is_list() || store.has_single_value()) && !path.is_managed {
        // Any read of this path by the owner would put both in a cache.
        run.clock
            .wait_until_settled(
                second.write_time,
                store.settle,
                "a new canary to be readable",
            )
            .await?;
        (second, first)
    } else {
        services
            .controls
            .wait_until_readable(&second, path, ControlMatch::Exact)
            .await
            .ok();
        (first, second)
    };
    Ok(ReadFixture {
        read_case,
        own,
        cold,
        warm,
    })
}

async fn reproduce_read_case(services: &Services, fixture: &ReadFixture) -> Abortable {
    let ReadFixture {
        read_case,
        own,
        cold,
        warm,
    } = fixture;
    let (recorder, path) = (&services.run.recorder, &*read_case.path);
    for (canary, is_cold) in [(cold, true), (warm, false)] {
        let case = recorder.add_reproduction(
            read_case.case,
            Some(read_case.pair),
            is_cold.then_some(cold.id),
        );
        if !is_cold {
            services.controls.ensure_readable(warm, path).await.ok();
            // This read has the attack's wording, and so its cache key.
            services
                .attacks
                .send_conclusively(
                    path,
                    warm.build_request(path),
                    OperationRole::OptionalControl(warm.id),
                    case,
                )
                .await?;
        }
        // State that the target keeps from its last caller should be the prober's own.
        if let Some(own) = own.as_ref().filter(|_| !path.is_model()) {
            services.controls.send_control(own, path).await?;
        }
        let result = ReadCaseRunner::new(services)
            .send_attacks(read_case, case, canary)
            .await;
        recorder.complete_case(case, result.map(|()| Vec::new()));
    }
    Ok(())
}
