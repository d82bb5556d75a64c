//! GitHub Actions workflow commands that annotate the scenario's lines.

use super::finding_details::FindingDetails;
use super::run_summary::list_inconclusive_reasons;
use super::text::escape_unprintable;
use crate::judge::{Report, Verdict};

/// GitHub displays at most this many annotations of one level per step.
const MAX_ANNOTATIONS: usize = 10;

/// One line for each finding, and for each cause of an inconclusive case.
pub fn render_annotations(report: &Report) -> String {
    let findings = report.findings.iter().take(MAX_ANNOTATIONS).map(|finding| {
        let FindingDetails {
            title,
            summary,
            accepted,
            fix,
            rerun,
            ..
        } = FindingDetails::new(report, finding);
        let level = if accepted.is_some() {
            "notice"
        } else {
            "error"
        };
        let next_step = accepted.unwrap_or_else(|| format!("Fix: {fix}"));
        let text = format!("{summary}\n{next_step}\nRerun: {rerun}");
        format_command(level, report, finding.line, &title, &text)
    });
    let level = match report.verdict {
        Verdict::Inconclusive => "error",
        Verdict::Leak | Verdict::Isolated => "warning",
    };
    let reasons = list_inconclusive_reasons(report)
        .into_iter()
        .take(MAX_ANNOTATIONS);
    let reasons =
        reasons.map(|(text, line)| format_command(level, report, line, "Inconclusive", &text));
    findings.chain(reasons).collect()
}

fn format_command(level: &str, report: &Report, line: u32, title: &str, text: &str) -> String {
    let file = escape_property(&escape_unprintable(report.source.trim_start_matches("./")));
    let (line, title, text) = (line.max(1), escape_property(title), escape_data(text));
    format!("::{level} file={file},line={line},title={title}::{text}\n")
}

fn escape_data(text: &str) -> String {
    text.replace('%', "%25").replace('\n', "%0A")
}

fn escape_property(text: &str) -> String {
    escape_data(text).replace(':', "%3A").replace(',', "%2C")
}
