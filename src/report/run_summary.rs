//! The text that describes the run as a whole. Names and reasons in it are already escaped.

use serde::Serialize;

use super::comparison::describe_comparison;
use super::text::{escape_unprintable, format_count, format_list};
use crate::history::Leftover;
use crate::judge::{Cause, Coverage, Report, UntestedGroup, Verdict};

pub(super) const UNTESTED_OPERATIONS_TITLE: &str = "Operations not tested";

#[derive(Serialize)]
pub(super) struct RunSummary {
    pub verdict: Verdict,
    pub verdict_label: &'static str,
    pub scenario: String,
    /// The reason for the verdict.
    pub headline: String,
    pub totals: String,
    /// How many of the known operations were tested.
    pub coverage: String,
    /// Why the verdict covers less than the whole scenario.
    pub caveat: Option<String>,
    /// The sections that are not empty, most urgent first.
    pub sections: Vec<Section>,
}

#[derive(Serialize)]
pub(super) struct Section {
    pub title: &'static str,
    /// True if it affects the exit code.
    pub is_urgent: bool,
    pub remarks: Vec<Remark>,
}

#[derive(Serialize)]
pub(super) struct Remark {
    /// The cases or items that it concerns. Empty for a note.
    pub subject: String,
    /// Prose in which backticks mark code.
    pub text: String,
}

impl Remark {
    fn new(subject: &str, text: &str) -> Self {
        Self {
            subject: escape_unprintable(subject).into_owned(),
            text: escape_unprintable(text).into_owned(),
        }
    }

    pub fn from_problem(report: &Report, cause: &Cause) -> Self {
        let mut subject = match (cause.cases, format_list(&cause.places, 3)) {
            (0, places) => places,
            (cases, places) if places.is_empty() => format_count(cases, "case"),
            (cases, places) => format!("{} on {places}", format_count(cases, "case")),
        };
        if cause.line > 0 {
            subject += &format!(" ({})", format_location(report, cause.line));
        }
        Self::new(subject.trim_start(), &cause.reason)
    }

    fn from_skip(cause: &Cause) -> Self {
        let mut parts = vec![format_list(&cause.probes, 3), format_list(&cause.places, 3)];
        parts.retain(|part| !part.is_empty());
        Self::new(&parts.join(" on "), &cause.reason)
    }

    fn from_untested_group(group: &UntestedGroup) -> Self {
        Self::new(&format_list(&group.operations, 2), &group.reason)
    }

    fn from_leftover(leftover: &Leftover) -> Self {
        let subject = format!(
            "{} in {}",
            format_count(leftover.count, "item"),
            leftover.store
        );
        Self::new(&subject, &leftover.reason)
    }
}

impl std::fmt::Display for Remark {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let colon = if self.subject.is_empty() { "" } else { ": " };
        write!(formatter, "{}{colon}{}", self.subject, self.text)
    }
}

impl RunSummary {
    pub fn new(report: &Report) -> Self {
        let cleanup = &report.cleanup;
        let sections: [(_, _, Vec<_>); _] = [
            (
                "Inconclusive",
                true,
                report
                    .problems
                    .iter()
                    .map(|cause| Remark::from_problem(report, cause))
                    .collect(),
            ),
            (
                "Cleanup failed",
                true,
                cleanup.failed.iter().map(Remark::from_leftover).collect(),
            ),
            (
                "Since the baseline",
                false,
                (describe_comparison(report).iter())
                    .map(|(subject, text)| Remark::new(subject, text))
                    .collect(),
            ),
            (
                UNTESTED_OPERATIONS_TITLE,
                false,
                (report.coverage.untested.iter())
                    .filter(|_| report.coverage.described)
                    .map(Remark::from_untested_group)
                    .collect(),
            ),
            (
                "Not tested",
                false,
                report.skips.iter().map(Remark::from_skip).collect(),
            ),
            (
                "Left in the target",
                false,
                cleanup.kept.iter().map(Remark::from_leftover).collect(),
            ),
            (
                "Notes",
                false,
                report
                    .notes
                    .iter()
                    .map(|note| Remark::new("", note))
                    .collect(),
            ),
        ];
        Self {
            verdict: report.verdict,
            verdict_label: match report.verdict {
                Verdict::Isolated => "Isolated",
                Verdict::Inconclusive => "Inconclusive",
                Verdict::Leak => "Leak",
            },
            scenario: escape_unprintable(&report.scenario).into_owned(),
            headline: format_headline(report),
            totals: format_totals(report),
            coverage: format_coverage(&report.coverage),
            caveat: match report.stopped {
                Some(stop) => Some(format!("Partial: {stop}.")),
                None if report.whole => None,
                None => Some("Partial: only part of the scenario was run.".to_owned()),
            },
            sections: (sections.into_iter())
                .filter(|(.., remarks)| !remarks.is_empty())
                .map(|(title, is_urgent, remarks)| Section {
                    title,
                    is_urgent,
                    remarks,
                })
                .collect(),
        }
    }
}

/// `file:line`, or the file alone when the line is not known.
pub(super) fn format_location(report: &Report, line: u32) -> String {
    match line {
        0 => report.source.clone(),
        _ => format!("{}:{line}", report.source),
    }
}

/// Every reason why cases are inconclusive, with its scenario line or 0. Never empty if the verdict
/// is inconclusive.
pub(super) fn list_inconclusive_reasons(report: &Report) -> Vec<(String, u32)> {
    let stopped = report.stopped.map(|stop| (stop.to_string(), 0));
    let problems = report.problems.iter();
    let problems =
        problems.map(|cause| (Remark::from_problem(report, cause).to_string(), cause.line));
    let mut reasons: Vec<_> = stopped.into_iter().chain(problems).collect();
    if reasons.is_empty() && report.verdict == Verdict::Inconclusive {
        reasons.push((format_headline(report), 0));
    }
    reasons
}

fn format_headline(report: &Report) -> String {
    let accepted = report
        .findings
        .iter()
        .filter(|finding| finding.accepted.is_some())
        .count();
    let headline = match report.verdict {
        Verdict::Leak => format!(
            "{} to fix",
            format_count(report.findings.len() - accepted, "finding")
        ),
        Verdict::Inconclusive => "isolation was not proved".to_owned(),
        Verdict::Isolated if accepted > 0 => "no new leak".to_owned(),
        Verdict::Isolated => "no marker crossed a boundary".to_owned(),
    };
    match accepted {
        0 => headline,
        _ => format!("{headline}, {}", format_count(accepted, "accepted finding")),
    }
}

fn format_coverage(coverage: &Coverage) -> String {
    let Coverage { known, tested, .. } = *coverage;
    match coverage.described {
        true => format!("{tested} of {} tested", format_count(known, "operation")),
        false => format!(
            "{tested} of {} tested",
            format_count(known, "listed operation")
        ),
    }
}

fn format_totals(report: &Report) -> String {
    let counts = &report.counts;
    let unless_zero = |count: usize, text: String| if count == 0 { String::new() } else { text };
    format!(
        "{} held{}, {} leaked{}, {} inconclusive, {} skipped; {} in {:.1} s",
        counts.held,
        unless_zero(
            counts.weak,
            format!(" ({} only through a model)", counts.weak)
        ),
        counts.leak,
        unless_zero(counts.accepted, format!(", {} accepted", counts.accepted)),
        counts.inconclusive,
        counts.skipped,
        format_count(counts.requests, "request"),
        report.seconds,
    )
}
