//! `report.sarif`: SARIF 2.1.0, with a rule for each probe and a result for each finding.

use std::io::{self, Write};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::finding_details::FindingDetails;
use super::output::ReportWriter;
use super::run_summary::list_inconclusive_reasons;
use crate::judge::{Finding, Report, Verdict};
use crate::probe::{ProbeDescriptor, get_descriptor};
use crate::probe_id::ProbeId;

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

pub(super) fn write_sarif(report: &Report, writer: &mut ReportWriter) -> io::Result<()> {
    let notifications = list_inconclusive_reasons(report).into_iter().map(|(text, line)| {
        json!({ "level": "error", "message": build_message(&text), "locations": [build_location(report, line)] })
    });
    let results = report
        .findings
        .iter()
        .map(|finding| build_result(report, finding));
    let log = json!({
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": {
                "name": "scopeleak",
                "semanticVersion": env!("CARGO_PKG_VERSION"),
                "rules": ProbeId::ALL.map(build_rule),
            }},
            "invocations": [{
                "executionSuccessful": report.verdict != Verdict::Inconclusive,
                "startTimeUtc": format!("{:.3}", report.started),
                "toolExecutionNotifications": notifications.collect::<Value>(),
            }],
            "results": results.collect::<Value>(),
            "properties": {
                "scenario": report.scenario,
                "verdict": report.verdict,
                "whole": report.whole,
                "coverage": { "known": report.coverage.known, "tested": report.coverage.tested },
            },
        }],
    });
    serde_json::to_writer_pretty(&mut *writer, &log)?;
    writeln!(writer)
}

fn build_rule(probe: ProbeId) -> Value {
    let ProbeDescriptor {
        remediation,
        standards,
        ..
    } = get_descriptor(probe);
    let mut tags = vec!["security".to_owned()];
    tags.extend(
        standards
            .cwe
            .iter()
            .map(|id| format!("external/cwe/cwe-{id}")),
    );
    tags.extend(
        standards
            .owasp
            .iter()
            .map(|id| format!("external/owasp/{id}")),
    );
    json!({
        "id": probe,
        "shortDescription": build_message(&format!("Isolation is broken: {probe}")),
        "fullDescription": build_message(&remediation.cause),
        "help": build_message(&remediation.fix),
        "defaultConfiguration": { "level": "error" },
        "properties": { "tags": tags, "precision": "very-high", "security-severity": "8.0" },
    })
}

fn build_result(report: &Report, finding: &Finding) -> Value {
    let details = FindingDetails::new(report, finding);
    let Finding {
        probe,
        store,
        path,
        boundary,
        ..
    } = finding;
    let suppression = details
        .accepted
        .iter()
        .map(|reason| json!({ "kind": "external", "status": "accepted", "justification": reason }));
    json!({
        "ruleId": probe,
        "ruleIndex": *probe as usize,
        "level": if finding.accepted.is_some() { "note" } else { "error" },
        "message": build_message(&format!("{}.\n{}", details.title, details.render_plain())),
        "locations": [build_location(report, finding.line)],
        "partialFingerprints": { "finding/v1": format!("{probe} {store}/{path} {boundary}") },
        "suppressions": suppression.collect::<Value>(),
        "properties": { "boundary": boundary, "rerun": details.rerun },
    })
}

/// Escapes braces and square brackets, which SARIF reads as placeholders and links.
fn build_message(text: &str) -> Value {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '{' | '}' => escaped.push(character),
            '[' | ']' => escaped.push('\\'),
            _ => {}
        }
        escaped.push(character);
    }
    json!({ "text": escaped })
}

fn build_location(report: &Report, line: u32) -> Value {
    let path = report.source.trim_start_matches("./");
    let scheme = if path.starts_with('/') { "file://" } else { "" };
    let uri = format!("{scheme}{}", utf8_percent_encode(path, ESCAPED_IN_PATH));
    json!({ "physicalLocation": {
        "artifactLocation": { "uri": uri },
        "region": { "startLine": line.max(1) },
    }})
}
