//! The lines that say what has changed since the baseline.

use super::text::format_list;
use crate::history::FindingName;
use crate::judge::Report;

/// Each item is a subject and its text. Empty if the run had no baseline.
pub(super) fn describe_comparison(report: &Report) -> Vec<(&'static str, String)> {
    let Some(comparison) = &report.comparison else {
        return Vec::new();
    };
    let describe = |probe, places: &[String]| format!("{probe} on {}", format_list(places, 3));
    let describe_current = |indexes: &[usize]| -> Vec<String> {
        let findings = indexes.iter().map(|index| &report.findings[*index]);
        findings
            .map(|finding| describe(finding.probe, &finding.places))
            .collect()
    };
    let describe_earlier = |names: &[FindingName]| -> Vec<String> {
        names
            .iter()
            .map(|name| describe(name.probe, &name.places))
            .collect()
    };
    let groups = [
        ("New", describe_current(&comparison.new_findings)),
        ("Fixed", describe_earlier(&comparison.fixed_findings)),
        (
            "Unchanged",
            describe_current(&comparison.unchanged_findings),
        ),
        (
            "Not tested again",
            describe_earlier(&comparison.untested_findings),
        ),
    ];
    let last_isolated = match comparison.last_isolated_at {
        Some(time) => ("Last isolated at", format!("{time:.0}")),
        None => ("Last isolated at", "no time on record".into()),
    };
    (groups.into_iter().filter(|(_, items)| !items.is_empty()))
        .map(|(subject, items)| (subject, items.join("; ")))
        .chain([last_isolated])
        .collect()
}
