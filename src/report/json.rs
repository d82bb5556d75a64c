//! `report.json`: the judge's report, with a remediation added to each finding.

use std::io::{self, Write};

use serde_json::json;

use super::finding_details::FindingDetails;
use super::output::ReportWriter;
use crate::judge::Report;
use crate::probe::get_descriptor;

pub(super) fn write_json(report: &Report, writer: &mut ReportWriter) -> io::Result<()> {
    // Cloned field by field to skip `cases`, which is most of the memory.
    let mut head = serde_json::to_value(Report {
        counts: report.counts.clone(),
        findings: report.findings.clone(),
        problems: report.problems.clone(),
        skips: report.skips.clone(),
        coverage: report.coverage.clone(),
        notes: report.notes.clone(),
        cleanup: report.cleanup.clone(),
        scenario: report.scenario.clone(),
        source: report.source.clone(),
        run: report.run.clone(),
        provenance: report.provenance.clone(),
        comparison: report.comparison.clone(),
        cases: Vec::new(),
        ..*report
    })?;
    for (index, finding) in report.findings.iter().enumerate() {
        let details = FindingDetails::new(report, finding);
        let standards = &get_descriptor(finding.probe).standards;
        let entry = &mut head["findings"][index];
        entry["title"] = json!(details.title);
        entry["cause"] = json!(details.cause);
        entry["fix"] = json!(details.fix);
        entry["cwe"] = json!(standards.list_cwe_ids());
        entry["owasp"] = json!(standards.owasp);
        entry["rerun"] = json!(details.rerun);
    }
    if let Some(fields) = head.as_object_mut() {
        fields.shift_remove("cases");
    }
    // One case per line: pretty-printing them would triple the file's size.
    let head = serde_json::to_string_pretty(&head)?;
    let open = head.strip_suffix("\n}").unwrap_or(&head);
    write!(writer, "{open},\n  \"cases\": [")?;
    for (index, case) in report.cases.iter().enumerate() {
        writer.write_all(if index == 0 { b"\n    " } else { b",\n    " })?;
        serde_json::to_writer(&mut *writer, case)?;
    }
    writer.write_all(b"\n  ]\n}\n")
}
