//! `report.html`: one self-contained page without scripts.

mod case_matrix;
mod operations;
mod sequence;

use std::io::{self, Write};

use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, Value};
use serde::Serialize;

use self::case_matrix::CaseMatrix;
use self::operations::{OperationGroup, list_operation_groups};
use self::sequence::SequenceDiagram;
use super::finding_details::FindingDetails;
use super::output::ReportWriter;
use super::run_summary::{RunSummary, UNTESTED_OPERATIONS_TITLE};
use super::text::{escape_unprintable, split_code_spans};
use crate::judge::{Counts, Latency, Report};

/// The limit on findings, and on remarks per section.
const MAX_ENTRIES: usize = 100;

#[derive(Serialize)]
struct PageContext<'a> {
    run_summary: RunSummary,
    counts: &'a Counts,
    latency: Option<Latency>,
    removed: usize,
    source: &'a str,
    run: &'a str,
    started: String,
    seconds: String,
    version: &'static str,
    max_entries: usize,
    total_findings: usize,
    findings: Vec<(FindingDetails, SequenceDiagram)>,
    operation_groups: Vec<OperationGroup>,
    paths: CaseMatrix,
    principals: CaseMatrix,
    look_alikes: CaseMatrix,
}

pub(super) fn write_html(report: &Report, writer: &mut ReportWriter) -> io::Result<()> {
    let diagrams = report.findings.iter().map(SequenceDiagram::from_finding);
    let mut run_summary = RunSummary::new(report);
    // The page lists these operations in full.
    (run_summary.sections).retain(|section| section.title != UNTESTED_OPERATIONS_TITLE);
    let page = PageContext {
        run_summary,
        counts: &report.counts,
        latency: report.read_latency,
        removed: report.cleanup.removed,
        source: &escape_unprintable(&report.source),
        run: &escape_unprintable(&report.run),
        started: report.started.strftime("%Y-%m-%d %H:%M:%S UTC").to_string(),
        seconds: format!("{:.1}", report.seconds),
        version: env!("CARGO_PKG_VERSION"),
        max_entries: MAX_ENTRIES,
        total_findings: report.findings.len(),
        findings: FindingDetails::list_all(report)
            .zip(diagrams)
            .take(MAX_ENTRIES)
            .collect(),
        operation_groups: list_operation_groups(&report.coverage),
        paths: CaseMatrix::by_probe(&report.cases),
        principals: CaseMatrix::by_principal(&report.cases),
        look_alikes: CaseMatrix::by_collision_kind(&report.cases),
    };
    writer.write_all(render_page(&page).map_err(io::Error::other)?.as_bytes())
}

fn render_page(page: &PageContext) -> Result<String, minijinja::Error> {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.add_global(
        "style",
        Value::from_safe_string(include_str!("style.css").to_owned()),
    );
    templates.add_filter("split_code_spans", |text: &str| {
        split_code_spans(text)
            .into_iter()
            .map(Value::from)
            .collect::<Vec<_>>()
    });
    // The `.html` suffix of the name enables HTML escaping.
    templates.render_named_str("page.html", include_str!("page.html"), Serde(page))
}
