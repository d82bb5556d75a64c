//! Splits the read cases into background and foreground ones, and orders each kind.

use std::collections::BTreeSet;

use super::read_case::ReadCase;
use super::read_runner::MAX_INTERLEAVED_PROBERS;
use crate::engine::path_state::PathState;
use crate::engine::plan::contents::Plan;
use crate::engine::run_context::RunContext;
use crate::history::{Case, PathKind, PrincipalId, ProbeId};

/// Returns the background and the foreground cases. A background case stores nothing and shares no
/// principal with a job, so it can use the permits that the jobs leave idle.
pub fn partition_read_cases<'a>(
    run: &RunContext,
    plan: &'a Plan,
) -> (Vec<&'a ReadCase>, Vec<&'a ReadCase>) {
    let history = run.history();
    let job_cases = plan.jobs.iter().flat_map(|job| &job.cases);
    // A race of reads changes nothing, and pauses the background cases anyway.
    let is_read_race = |case: &&Case| {
        case.probe == ProbeId::Concurrency && history[case.path].kind == PathKind::Read
    };
    let job_cases = job_cases
        .map(|case| &history[*case])
        .filter(|case| !is_read_race(case));
    let pairs = job_cases.filter_map(|case| case.pair);
    let job_principals: BTreeSet<_> = pairs.flat_map(|pair| [pair.owner, pair.prober]).collect();
    // Look-alikes stay in the foreground. Sent later, they obscure the root cause of a cache leak.
    let is_unused_by_jobs =
        |id: PrincipalId| !job_principals.contains(&id) && !run.get_principal(id).is_lookalike;
    let (mut background, mut foreground): (Vec<_>, Vec<_>) = (plan
        .read_cases
        .iter()
        .filter(|read_case| !read_case.is_deferred()))
    .partition(|read_case| {
        is_unused_by_jobs(read_case.pair.owner)
                && is_unused_by_jobs(read_case.pair.prober)
                && !(read_case.path.changes_state() || read_case.path.needs_new_session)
                && run.get_store(&read_case.path).get_short_ttl().is_none()
                // Other requests come between background ones, so their connections would not be
                // consecutive.
                && !read_case.connections.is_repeated()
    });
    // A managed service limits each path separately, so the paths are interleaved to use every
    // limit.
    let mut positions = vec![0..; history.paths.len()];
    let mut next_position =
        |path: &PathState| path.is_managed.then(|| positions[path.id.index()].next());
    foreground.sort_by_cached_key(|read_case| next_position(&read_case.path));
    // Elsewhere the probers are interleaved, since a caller's overlapping requests each need a
    // connection.
    let mut positions = vec![0..; run.principals.len()];
    background.sort_by_cached_key(|read_case| {
        let prober = read_case.pair.prober.index();
        next_position(&read_case.path).map_or_else(
            || (prober / MAX_INTERLEAVED_PROBERS, positions[prober].next()),
            |next_position| (0, next_position),
        )
    });
    (background, foreground)
}
