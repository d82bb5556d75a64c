//! Merges the shards of a run into one report.

use std::collections::{BTreeMap, HashSet};

use super::boundary::get_width;
use super::comparison::compare_with_baseline;
use super::findings::{FindingKey, UNPLANNED_VARIANT};
use super::reason::Reason;
use super::report::{Cause, Report, Status, Verdict, extend_unique};
use super::verdict::judge_with_keys;
use crate::history::History;

#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    #[error("no run directory was given")]
    NoHistory,
    #[error(
        "only the shards of one scenario, run with the same `--shard I/N` count, can be merged"
    )]
    UnrelatedHistories,
    #[error("shard {0} is given twice")]
    DuplicateShard(usize),
}

/// Judges each history in turn, so that only one is in memory at a time. A missing shard is inconclusive.
/// The result does not depend on the order of `histories`.
pub fn merge_shards<E: From<MergeError>>(
    histories: impl IntoIterator<Item = Result<History, E>>,
) -> Result<Report, E> {
    let (mut reports, mut expected_run_key, mut is_whole) = (BTreeMap::new(), None, true);
    let mut baseline = None;
    for history in histories {
        let history = history?;
        baseline = baseline.or_else(|| history.run.baseline.clone());
        let ((report, keys), shard) = (judge_with_keys(&history), history.run.shard);
        is_whole &= !history.run.is_filtered() && report.stopped.is_none() && history.is_complete();
        let run_key = (report.scenario.clone(), shard.map(|shard| shard.count));
        if expected_run_key.is_some_and(|existing| existing != run_key || shard.is_none()) {
            return Err(MergeError::UnrelatedHistories.into());
        }
        expected_run_key = Some(run_key);
        let number = shard.map_or(1, |shard| shard.number);
        if reports.insert(number, (report, keys)).is_some() {
            return Err(MergeError::DuplicateShard(number).into());
        }
    }
    let (declared_count, numbers) = (
        expected_run_key.and_then(|(_, declared_count)| declared_count),
        Vec::from_iter(reports.keys().copied()),
    );
    let mut reports = reports.into_values();
    let (mut merged, mut keys) = reports.next().ok_or(MergeError::NoHistory)?;
    for (report, other_keys) in reports {
        merge_report(&mut merged, &mut keys, report, other_keys);
    }
    sort_findings(&mut merged);
    remove_duplicate_cases(&mut merged);
    let shard_count = declared_count.unwrap_or(0);
    let missing_numbers: Vec<usize> = (1..=shard_count)
        .filter(|number| !numbers.contains(number))
        .collect();
    merged.whole = is_whole && missing_numbers.is_empty();
    if !missing_numbers.is_empty() {
        let reason = Reason::MissingShards {
            shard_count,
            numbers: missing_numbers,
        };
        merged
            .problems
            .insert(0, Cause::new(&reason, 1, Vec::new()));
        merged.verdict = merged.verdict.max(Verdict::Inconclusive);
    }
    if let Some(baseline) = &baseline {
        compare_with_baseline(&mut merged, baseline);
    }
    Ok(merged)
}

/// Restores the order of a single run: by probe, accepted findings last.
fn sort_findings(report: &mut Report) {
    let mut indexed: Vec<_> = report.findings.drain(..).enumerate().collect();
    indexed.sort_by_key(|(_, finding)| (finding.accepted.is_some(), finding.probe));
    let mut new_indexes = vec![0; indexed.len()];
    for (old_index, finding) in indexed {
        new_indexes[old_index] = report.findings.len();
        report.findings.push(finding);
    }
    for case in &mut report.cases {
        case.finding = case.finding.map(|index| new_indexes[index]);
    }
}

/// Several shards can report the same unplanned case.
fn remove_duplicate_cases(report: &mut Report) {
    let mut names = HashSet::new();
    report.cases.retain(|case| {
        let Some(index) = case.finding.filter(|_| &*case.variant == UNPLANNED_VARIANT) else {
            return true;
        };
        let name = [&case.store, &case.path, &case.prober, &case.owner].map(Clone::clone);
        if names.insert((index, name)) {
            return true;
        }
        report.findings[index].cases -= 1;
        match case.status {
            Status::Accepted => report.counts.accepted -= 1,
            _ => report.counts.leak -= 1,
        }
        false
    });
}

/// Adds `other` to `report`. `keys` and `other_keys` have one key for each of their findings.
fn merge_report(
    report: &mut Report,
    keys: &mut Vec<FindingKey>,
    mut other: Report,
    other_keys: Vec<FindingKey>,
) {
    report.verdict = report.verdict.max(other.verdict);
    report.stopped = report.stopped.or(other.stopped);
    report.started = report.started.min(other.started);
    report.seconds = report.seconds.max(other.seconds);
    let (target, source) = (&mut report.counts, &other.counts);
    for (sum, part) in [
        (&mut target.held, source.held),
        (&mut target.leak, source.leak),
        (&mut target.inconclusive, source.inconclusive),
        (&mut target.skipped, source.skipped),
        (&mut target.accepted, source.accepted),
        (&mut target.weak, source.weak),
        (&mut target.requests, source.requests),
        (&mut target.model_calls, source.model_calls),
        (&mut target.denied, source.denied),
        (&mut target.empty_owner_reads, source.empty_owner_reads),
    ] {
        *sum += part;
    }
    if other.read_latency.map(|latency| latency.median)
        > report.read_latency.map(|latency| latency.median)
    {
        report.read_latency = other.read_latency;
    }
    let mut new_indexes = Vec::new();
    for (finding, key) in other.findings.into_iter().zip(other_keys) {
        let index = keys.iter().position(|existing| *existing == key);
        new_indexes.push(index.unwrap_or(report.findings.len()));
        let Some(existing) = index.map(|index| &mut report.findings[index]) else {
            report.findings.push(finding);
            keys.push(key);
            continue;
        };
        if get_width(&finding.boundary) > get_width(&existing.boundary) {
            existing.boundary = finding.boundary;
        }
        existing.cases += finding.cases;
        existing.reproduced.leaked += finding.reproduced.leaked;
        existing.reproduced.tries += finding.reproduced.tries;
        extend_unique(&mut existing.places, finding.places);
        extend_unique(&mut existing.variants, finding.variants);
    }
    other
        .cases
        .iter_mut()
        .for_each(|case| case.finding = case.finding.map(|index| new_indexes[index]));
    report.cases.append(&mut other.cases);
    for (target, source) in [
        (&mut report.problems, other.problems),
        (&mut report.skips, other.skips),
    ] {
        for cause in source {
            match target
                .iter_mut()
                .find(|existing| existing.reason == cause.reason)
            {
                Some(existing) => existing.add_cases(cause.places, cause.probes, cause.cases),
                None => target.push(cause),
            }
        }
    }
    report.coverage.merge(other.coverage);
    extend_unique(&mut report.notes, other.notes);
    report.cleanup.removed += other.cleanup.removed;
    report.cleanup.unverified += other.cleanup.unverified;
    report.cleanup.failed.append(&mut other.cleanup.failed);
    report.cleanup.kept.append(&mut other.cleanup.kept);
}
