//! Compares a report with a baseline: what is new, what is fixed, and what is no longer tested.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::coverage::{OperationCoverage, OperationStatus};
use super::reason::Reason;
use super::report::{CaseResult, Cause, Comparison, Finding, Report, Status, Verdict};
use crate::history::{Baseline, CaseGroup, FindingName, ProbeId};

type GroupKey<'a> = (ProbeId, &'a str, &'a str, &'a str);

fn get_group_key(group: &CaseGroup) -> GroupKey<'_> {
    (group.probe, &group.variant, &group.store, &group.path)
}

/// Counts the planned cases with a conclusive result.
fn count_tested_cases(cases: &[CaseResult]) -> IndexMap<GroupKey<'_>, usize> {
    let mut counts = IndexMap::new();
    for case in cases {
        if !matches!(case.status, Status::Skipped | Status::Inconclusive)
            && &*case.variant != super::findings::UNPLANNED_VARIANT
        {
            let key = (case.probe, &*case.variant, &*case.store, &*case.path);
            *counts.entry(key).or_default() += 1;
        }
    }
    counts
}

/// Empty unless the API is described, since the cases then say the same.
fn list_operations(
    report: &Report,
    is_match: impl Fn(&OperationCoverage) -> bool,
) -> BTreeSet<String> {
    (report.coverage.operations.iter())
        .filter(|entry| report.coverage.described && is_match(entry))
        .map(|entry| entry.operation.to_string())
        .collect()
}

fn get_finding_name(finding: &Finding) -> FindingName {
    FindingName {
        probe: finding.probe,
        places: finding.places.clone(),
    }
}

/// What `report` lost against its own baseline is still expected, so that a gate which always
/// compares with the previous run does not pass on the second attempt.
pub fn create_baseline(report: &Report) -> Baseline {
    let comparison = report.comparison.clone().unwrap_or_default();
    let mut counts = count_tested_cases(&report.cases);
    for group in &comparison.lost_cases {
        *counts.entry(get_group_key(group)).or_default() += group.count;
    }
    let cases = counts
        .into_iter()
        .map(|((probe, variant, store, path), count)| CaseGroup {
            probe,
            variant: variant.into(),
            store: store.into(),
            path: path.into(),
            count,
        });
    let is_proven = report.verdict == Verdict::Isolated && report.whole;
    Baseline {
        run: report.run.clone(),
        last_isolated_at: is_proven
            .then_some(report.started)
            .or(comparison.last_isolated_at),
        cases: cases.collect(),
        findings: (report.findings.iter().map(get_finding_name))
            .chain(comparison.untested_findings.iter().cloned())
            .collect(),
        tested_operations: (list_operations(report, |entry| entry.status.is_tested()).into_iter())
            .chain(comparison.lost_operations)
            .collect(),
        known_operations: report.coverage.described.then(|| {
            list_operations(report, |entry| {
                !comparison
                    .new_untested_operations
                    .iter()
                    .any(|name| **name == *entry.operation)
            })
        }),
    }
}

pub(super) fn compare_with_baseline(report: &mut Report, baseline: &Baseline) {
    let counts = count_tested_cases(&report.cases);
    let find_loss = |group: &CaseGroup| {
        let count = (group.count)
            .saturating_sub(counts.get(&get_group_key(group)).map_or(0, |count| *count));
        (count > 0).then(|| CaseGroup {
            count,
            ..group.clone()
        })
    };
    let lost_cases: Vec<CaseGroup> = baseline.cases.iter().filter_map(find_loss).collect();
    let format_path = |group: &CaseGroup| format!("{}/{}", group.store, group.path);

    let names: Vec<FindingName> = report.findings.iter().map(get_finding_name).collect();
    let is_in = |list: &[FindingName], name: &FindingName| {
        list.iter().any(|other| other.is_same_defect(name))
    };
    let (unchanged_findings, new_findings) =
        (0..names.len()).partition(|index| is_in(&baseline.findings, &names[*index]));
    let (untested_findings, fixed_findings) = (baseline.findings.iter())
        .filter(|name| !is_in(&names, name))
        .cloned()
        .partition(|name| {
            (lost_cases.iter())
                .any(|group| group.probe == name.probe && name.places.contains(&format_path(group)))
        });

    let tested_operations = list_operations(report, |entry| entry.status.is_tested());
    let lost_operations = Vec::from_iter(
        baseline
            .tested_operations
            .difference(&tested_operations)
            .cloned(),
    );
    let new_untested_operations = Vec::from_iter(list_operations(report, |entry| {
        entry.changes_data
            && entry.status == OperationStatus::Untested
            && (baseline.known_operations.as_ref())
                .is_some_and(|known| !known.contains(&*entry.operation))
    }));

    let mut case_cause = Cause::new(&Reason::CasesNoLongerTested, 0, Vec::new());
    for group in &lost_cases {
        case_cause.add_cases([format_path(group)], [group.probe], group.count);
    }
    let mut causes = vec![
        case_cause,
        Cause::new(
            &Reason::OperationsNoLongerTested,
            0,
            lost_operations.clone(),
        ),
        Cause::new(
            &Reason::NewUntestedOperations,
            0,
            new_untested_operations.clone(),
        ),
    ];
    // A run that stopped early already says why it tested less.
    causes.retain(|cause| !cause.places.is_empty() && report.stopped.is_none());
    if !causes.is_empty() {
        report.problems.append(&mut causes);
        report.verdict = report.verdict.max(Verdict::Inconclusive);
    }
    let is_proven = report.verdict == Verdict::Isolated && report.whole;
    report.comparison = Some(Comparison {
        baseline_run: baseline.run.clone(),
        last_isolated_at: is_proven
            .then_some(report.started)
            .or(baseline.last_isolated_at),
        new_findings,
        unchanged_findings,
        fixed_findings,
        untested_findings,
        lost_cases,
        lost_operations,
        new_untested_operations,
    });
}
