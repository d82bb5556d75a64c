//! How long writes took to become visible, and how long a removal may take before it is a leak.

use std::collections::{HashMap, HashSet};

use super::event_log::History;
use super::ids::{CanaryId, Micros, PathId};
use super::mutations::Mutations;
use super::observation::ResponseClass;
use super::record::OperationRole;

const SECOND: Micros = 1_000_000;

/// Consecutive reads that must miss a marker that was still visible after its removal. One stale
/// replica of three then goes unnoticed less than 1 time in 100.
const MIN_REMOVAL_MISSES: usize = 12;

/// True if a request with `role` and `mutations` checks that a removal took effect.
pub fn is_removal_read(role: OperationRole, mutations: Mutations) -> bool {
    matches!(role, OperationRole::Verification(_))
        && (mutations.contains(Mutations::ERASED) || mutations.contains(Mutations::REVOKED))
}

/// The consecutive misses that prove a delayed removal. A path that stores its requests is read
/// as few times as possible.
pub fn get_required_miss_count(path_writes: bool) -> usize {
    if path_writes { 1 } else { MIN_REMOVAL_MISSES }
}

/// How long after `settle` a removed marker may stay visible before it is a leak.
pub fn get_removal_grace_period(settle: Micros, write_lag: Micros) -> Micros {
    (settle * 14)
        .clamp(SECOND, 30 * SECOND)
        .max(settle)
        .max(write_lag * 3)
}

/// For each path on which a write was still invisible after `settle`, the shortest delay that was
/// long enough: the lowest age at which a canary first appeared, above the highest at which one was missed.
pub fn measure_write_lags(history: &History) -> HashMap<PathId, Micros> {
    let mut write_times: HashMap<CanaryId, Micros> = HashMap::new();
    let mut marker_times = HashMap::new();
    let mut reads = Vec::new();
    for operation in &history.operations {
        let path = &history[operation.path];
        match operation.role {
            OperationRole::Seed(canary) => {
                write_times.insert(canary, operation.end);
                marker_times.insert(history[canary].marker, operation.end);
            }
            OperationRole::Control(canary)
                if !path.is_model && !path.lists_ids && !history[operation.caller].is_lookalike =>
            {
                reads.push((operation, canary));
            }
            _ => {}
        }
    }
    reads.sort_by_key(|(read, _)| read.start);

    let (mut visible_keys, mut miss_ages) = (HashSet::new(), HashMap::new());
    // For each path and canary: its age at the last miss, and at the first hit.
    let mut samples: HashMap<PathId, Vec<(Micros, Micros)>> = HashMap::new();
    for (read, canary) in reads {
        let key = (read.path, canary);
        let Some(&write_time) = write_times
            .get(&canary)
            .filter(|_| !visible_keys.contains(&key))
        else {
            continue;
        };
        let (age, observation) = (read.start.saturating_sub(write_time), &read.observation);
        if observation.contains_marker(history[canary].marker) {
            visible_keys.insert(key);
            let miss_age = miss_ages.remove(&key).unwrap_or(0);
            samples.entry(read.path).or_default().push((miss_age, age));
            continue;
        }
        // A response with a newer canary is truncated, not stale.
        let has_newer_canary = (observation.marker_matches.iter())
            .any(|marker_match| marker_times.get(&marker_match.marker) > Some(&write_time));
        let is_miss =
            observation.class == ResponseClass::Success || observation.status == Some(404);
        if is_miss && !has_newer_canary {
            miss_ages.insert(key, age);
        }
    }
    let get_lag = |(path, samples): (PathId, Vec<(Micros, Micros)>)| {
        let max_miss_age = samples.iter().map(|(miss_age, _)| *miss_age).max()?;
        let hit_ages = samples.iter().map(|(_, age)| *age);
        let lag = hit_ages.filter(|age| *age > max_miss_age).min()?;
        (max_miss_age > history[history[path].store].settle).then_some((path, lag))
    };
    samples.into_iter().filter_map(get_lag).collect()
}
