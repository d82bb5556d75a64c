//! The judge's entry points, and the verdict on a whole run.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::case_verdict::CaseVerdict;
use super::causes::CauseGroups;
use super::comparison::compare_with_baseline;
use super::findings::{FindingKey, Findings, list_findings};
use super::history_view::HistoryView;
use super::leaks::find_leaks;
use super::metrics::{count_requests, measure_read_latency};
use super::notes::list_notes;
use super::operations::measure_coverage;
use super::preconditions::evaluate_case;
use super::reason::Reason;
use super::report::{CaseResult, Cause, Harm, Report, Status, Verdict};
use super::root_cause::RootCauses;
use crate::history::{CaseState, History, ReproductionRequest, StoreId};

/// The format version of `report.json`.
pub const REPORT_VERSION: u32 = 1;

/// The leaking cases whose reproduction would identify the root cause, or how often it leaks.
pub fn list_reproduction_requests(history: &History) -> Vec<ReproductionRequest> {
    let view = HistoryView::new(history);
    RootCauses::new(&view, &find_leaks(&view)).list_reproduction_requests()
}

pub fn judge_history(history: &History) -> Report {
    let mut report = judge_with_keys(history).0;
    // One shard has only a part of the cases, so shards are compared when they are merged.
    if let Some(baseline) = (history.run.baseline.as_ref()).filter(|_| !history.run.is_sharded()) {
        compare_with_baseline(&mut report, baseline);
    }
    report
}

/// True if an unfinished history has a leak that the rest of the run cannot explain or accept.
pub fn has_confirmed_leak(history: &History) -> bool {
    let view = HistoryView::new(history);
    find_leaks(&view).iter().any(|leak| {
        // Reproductions may attribute it to another probe and path, so only the store is compared.
        let store = &*history[history[leak.operation.path].store].name;
        let may_be_accepted = history.run.accept.iter().any(|accept| {
            view.is_acceptance_active(accept)
                && accept.store.as_deref().is_none_or(|name| name == store)
        });
        matches!(leak.harm, Harm::Disclosed | Harm::Planted | Harm::Sunk) && !may_be_accepted
    })
}

/// Returns the report, and the key of each of its findings.
pub fn judge_with_keys(history: &History) -> (Report, Vec<FindingKey>) {
    let view = HistoryView::new(history);
    let leaks = find_leaks(&view);
    let mut findings = list_findings(&view, &RootCauses::new(&view, &leaks));
    let mut causes = CauseGroups::default();
    let (mut cases, is_proven_by_store) = evaluate_planned_cases(&view, &findings, &mut causes);
    cases.append(&mut findings.unplanned_cases);
    let Findings { findings, keys, .. } = findings;

    let mut counts = count_requests(&view);
    for case in &cases {
        counts.add_case(case.status);
    }
    let (case_problems, skips) = causes.into_lists();
    let mut problems = list_existing_data_problems(history);
    for failure in history.api.iter().flat_map(|api| &api.failures) {
        let reason = Reason::DescriptionUnavailable(failure.clone());
        problems.push(Cause::new(&reason, failure.line, Vec::new()));
    }
    problems.extend(case_problems);
    if !history.is_complete() {
        problems.push(create_run_problem(history, &Reason::IncompleteHistory, &[]));
    }
    if counts.inconclusive == 0 {
        problems.extend(list_coverage_problems(history, &is_proven_by_store));
    }

    let verdict = if findings.iter().any(|finding| finding.accepted.is_none()) {
        Verdict::Leak
    } else if problems.is_empty() {
        Verdict::Isolated
    } else {
        Verdict::Inconclusive
    };
    let (run, end, stopped) = (&history.run, history.end.as_ref(), history.get_stop());
    let last_operation_end = || {
        history
            .operations
            .iter()
            .map(|operation| operation.end)
            .max()
    };
    let duration = end.map(|end| end.time).or_else(last_operation_end);
    let report = Report {
        version: REPORT_VERSION,
        verdict,
        counts,
        problems,
        skips,
        coverage: measure_coverage(history, &cases),
        notes: list_notes(&view, &findings),
        findings,
        cleanup: end.map(|end| end.cleanup.clone()).unwrap_or_default(),
        scenario: run.scenario.clone(),
        source: run.source.clone(),
        run: run.run_id.clone(),
        started: run.started,
        seconds: duration.unwrap_or(0) as f64 / 1e6,
        whole: history.is_complete()
            && stopped.is_none()
            && !run.is_filtered()
            && !run.is_sharded(),
        stopped,
        read_latency: measure_read_latency(history),
        provenance: run.provenance.clone(),
        comparison: None,
        cases,
    };
    (report, keys)
}

/// Returns the result of each planned case, and for each store whether any of its cases held or leaked.
fn evaluate_planned_cases(
    view: &HistoryView,
    findings: &Findings,
    causes: &mut CauseGroups,
) -> (Vec<CaseResult>, BTreeMap<StoreId, bool>) {
    let history = view.history;
    let mut results = Vec::with_capacity(history.cases.len());
    let mut is_proven_by_store: BTreeMap<StoreId, bool> = BTreeMap::new();
    let empty_label = Arc::<str>::from("");
    for (id, case) in history.iter_planned_cases() {
        let finding_index = findings.index_by_case.get(&id).copied();
        let finding = finding_index.map(|index| &findings.findings[index]);
        let (status, reason) = match finding {
            Some(finding) => (finding.get_case_status(), None),
            None => match evaluate_case(view, id) {
                CaseVerdict::Held { is_weak, remark } if is_weak => (Status::Weak, remark),
                CaseVerdict::Held { remark, .. } => (Status::Held, remark),
                CaseVerdict::Skipped(reason) => (Status::Skipped, Some(reason)),
                CaseVerdict::Inconclusive(reason) => (Status::Inconclusive, Some(reason)),
            },
        };
        let path = &history[case.path];
        let is_proven = !matches!(status, Status::Skipped | Status::Inconclusive);
        // An unlisted operation that cannot be exercised fails nothing.
        if is_proven || (history.api.as_ref()).is_none_or(|api| api.store != path.store) {
            *is_proven_by_store.entry(path.store).or_default() |= is_proven;
        }
        let [prober, owner] = match case.pair {
            Some(pair) => [pair.prober, pair.owner].map(|id| history[id].label.clone()),
            None => [empty_label.clone(), empty_label.clone()],
        };
        let result = CaseResult {
            probe: case.probe,
            variant: case.variant.clone(),
            store: history[path.store].name.clone(),
            path: path.name.clone(),
            prober,
            owner,
            status,
            reason: match finding {
                Some(finding) => Some(causes.intern_text(&finding.summary)),
                None => (reason.as_ref()).map(|reason| causes.intern_text(&reason.to_string())),
            },
            finding: finding_index,
            micros: (view.iter_case_operations(id))
                .map(|operation| operation.end.saturating_sub(operation.start))
                .sum(),
        };
        if let Some(reason) = &reason
            && !matches!(case.state, CaseState::NotApplicable(_))
        {
            causes.add_case(&result, reason, path.line);
        }
        results.push(result);
    }
    (results, is_proven_by_store)
}

fn create_run_problem(history: &History, reason: &Reason, stores: &[StoreId]) -> Cause {
    let line = stores.first().map_or(1, |store| history[*store].line);
    let names = stores.iter().map(|store| history[*store].name.to_string());
    Cause::new(reason, line, names.collect())
}

fn list_existing_data_problems(history: &History) -> Vec<Cause> {
    let problems = history.existing_data.iter().map(|record| {
        let reason = Reason::ExistingData {
            account: history[record.principal].label.clone(),
            store: history[record.store].name.clone(),
            event: record.event,
        };
        create_run_problem(history, &reason, &[record.store])
    });
    problems.collect()
}

/// What prevents a pass although no case is inconclusive.
fn list_coverage_problems(
    history: &History,
    is_proven_by_store: &BTreeMap<StoreId, bool>,
) -> Vec<Cause> {
    let mut problems = Vec::new();
    if let Some(stop) = history.get_stop() {
        problems.push(create_run_problem(history, &Reason::RunStopped(stop), &[]));
    }
    let unproven_stores: Vec<StoreId> = (is_proven_by_store.iter())
        .filter_map(|(&store, &is_proven)| (!is_proven).then_some(store))
        .collect();
    // With a probe or path filter, some stores may have no applicable case.
    if unproven_stores.len() == is_proven_by_store.len()
        || !unproven_stores.is_empty() && !history.run.has_probe_filter
    {
        problems.push(create_run_problem(
            history,
            &Reason::NothingProven,
            &unproven_stores,
        ));
    }
    problems
}
