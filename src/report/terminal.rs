//! The summary at the end of a run, with styles for `anstream` to keep or strip.

use std::path::Path;

use anstream::adapter::strip_str;
use anstyle::{AnsiColor, Style};

use super::finding_details::FindingDetails;
use super::run_summary::{RunSummary, Section};
use super::text::{escape_unprintable, truncate_text, wrap_words};
use crate::judge::{Report, Verdict};

/// The size of the screen that a non-verbose summary must fit.
const MAX_ROWS: usize = 36;
const MAX_COLUMNS: usize = 100;
/// Findings beyond this count get one line each.
const MAX_FINDINGS_WITH_FIX: usize = 3;

const BOLD: Style = Style::new().bold();

/// A heading and its entries of a few lines each, of which the first `visible_count` are printed.
struct SummaryBlock {
    title: &'static str,
    entries: Vec<Vec<String>>,
    visible_count: usize,
}

/// Renders the verdict, the findings, and what was inconclusive or skipped. Unless `is_verbose`,
/// the result is truncated to one screen.
pub fn render_summary(report: &Report, report_directory: &Path, is_verbose: bool) -> String {
    let run_summary = RunSummary::new(report);
    let get_length_limit = |rows: usize| {
        if is_verbose {
            usize::MAX
        } else {
            rows * MAX_COLUMNS - 4
        }
    };
    let findings = FindingDetails::list_all(report).enumerate();
    let findings = findings.map(|(index, details)| render_finding(index, &details, is_verbose));
    let mut blocks = vec![SummaryBlock::new("Findings", findings.collect())];
    blocks.extend(
        run_summary
            .sections
            .iter()
            .map(|section| SummaryBlock::from_section(section, get_length_limit(3))),
    );
    blocks.retain(|block| !block.entries.is_empty());
    let urgent_count = usize::from(!report.findings.is_empty())
        + run_summary
            .sections
            .iter()
            .filter(|section| section.is_urgent)
            .count();

    let header = render_header(&run_summary);
    let page = report_directory.join("report.html");
    let footer = [
        String::new(),
        format!(
            "{BOLD}Full report{BOLD:#}  {}",
            escape_unprintable(&page.to_string_lossy())
        ),
    ];
    let free_rows = MAX_ROWS.saturating_sub(count_rows(&header) + count_rows(&footer));
    allocate_rows(
        &mut blocks,
        urgent_count,
        if is_verbose { usize::MAX } else { free_rows },
    );

    let lines = header
        .into_iter()
        .chain(blocks.iter().flat_map(SummaryBlock::render_lines));
    lines
        .chain(footer)
        .map(|line| escape_ci_commands(line) + "\n")
        .collect()
}

fn render_header(run_summary: &RunSummary) -> Vec<String> {
    let colour = match run_summary.verdict {
        Verdict::Isolated => AnsiColor::Green,
        Verdict::Inconclusive => AnsiColor::Yellow,
        Verdict::Leak => AnsiColor::Red,
    };
    let style = colour.on_default().bold();
    let verdict = run_summary.verdict_label.to_uppercase();
    let scenario = truncate_text(&run_summary.scenario, MAX_COLUMNS / 2);
    let first = format!(
        "{style}{verdict}{style:#}  {scenario}: {}",
        run_summary.headline
    );
    [first, run_summary.totals.clone()]
        .into_iter()
        .chain([run_summary.coverage.clone()])
        .chain(run_summary.caveat.clone())
        .collect()
}

fn render_finding(index: usize, details: &FindingDetails, is_verbose: bool) -> Vec<String> {
    let (colour, accepted) = match details.accepted {
        Some(_) => (AnsiColor::Yellow, " [accepted]"),
        None => (AnsiColor::Red, ""),
    };
    let style = colour.on_default().bold();
    let title = truncate_text(
        &details.title,
        if is_verbose { usize::MAX } else { MAX_COLUMNS },
    );
    let mut heading = format!("{:>3}. {style}{title}{style:#}{accepted}", index + 1);
    let mut body = Vec::new();
    if is_verbose {
        body = details.render_styled_lines();
        body.push(String::new());
    } else {
        let file_and_line = details.location.rsplit('/').next().unwrap_or_default();
        heading += &format!(" ({})", truncate_text(file_and_line, MAX_COLUMNS / 2));
        if index < MAX_FINDINGS_WITH_FIX {
            let fix = format!("Fix: {}", details.fix);
            let next_step = details.accepted.as_ref().unwrap_or(&fix);
            body.push(truncate_text(&details.summary, 2 * MAX_COLUMNS - 5).into_owned());
            body.extend(wrap_words(
                &truncate_text(next_step, 4 * MAX_COLUMNS),
                MAX_COLUMNS - 5,
            ));
        }
    }
    let indented = body
        .iter()
        .map(|line| format!("     {line}").trim_end().to_owned());
    std::iter::once(heading).chain(indented).collect()
}

impl SummaryBlock {
    fn new(title: &'static str, entries: Vec<Vec<String>>) -> Self {
        Self {
            title,
            entries,
            visible_count: 0,
        }
    }

    fn from_section(section: &Section, limit: usize) -> Self {
        let remarks = section.remarks.iter();
        let entries = remarks
            .map(|remark| vec![format!("  - {}", truncate_text(&remark.to_string(), limit))]);
        Self::new(section.title, entries.collect())
    }

    fn render_lines(&self) -> Vec<String> {
        let mut heading = format!("{BOLD}{}{BOLD:#}", self.title);
        if self.visible_count < self.entries.len() {
            heading += &format!(
                " ({} of {}; -v shows all)",
                self.visible_count,
                self.entries.len()
            );
        }
        let mut lines = vec![String::new(), heading];
        lines.extend(self.entries[..self.visible_count].concat());
        lines.pop_if(|line| line.is_empty());
        lines
    }

    /// Makes the next entry visible and returns true, if there is one and it fits in `free_rows`.
    fn try_show_next(&mut self, free_rows: &mut usize) -> bool {
        let entry = self.entries.get(self.visible_count);
        let Some(remaining_rows) = entry.and_then(|entry| free_rows.checked_sub(count_rows(entry)))
        else {
            return false;
        };
        *free_rows = remaining_rows;
        self.visible_count += 1;
        true
    }
}

/// Fills the first `urgent_count` blocks, and gives the rows that are left to the others. Within
/// each group, blocks take turns.
fn allocate_rows(blocks: &mut [SummaryBlock], urgent_count: usize, free_rows: usize) {
    let mut free_rows = free_rows.saturating_sub(2 * blocks.len());
    let (urgent_blocks, other_blocks) = blocks.split_at_mut(urgent_count);
    for group in [urgent_blocks, other_blocks] {
        while group.iter_mut().fold(false, |has_grown, block| {
            block.try_show_next(&mut free_rows) | has_grown
        }) {}
    }
}

/// The screen rows that `lines` occupy. The terminal wraps long lines, so that they stay whole in a
/// log.
fn count_rows(lines: &[String]) -> usize {
    let get_width = |line: &String| {
        strip_str(line)
            .map(|part| part.chars().count())
            .sum::<usize>()
    };
    lines
        .iter()
        .map(|line| get_width(line).div_ceil(MAX_COLUMNS).max(1))
        .sum()
}

/// Makes untrusted text safe to print as one line, on a terminal or in a CI log.
pub fn escape_line(line: &str) -> String {
    escape_ci_commands(escape_unprintable(line).into_owned())
}

/// CI runners execute `::` at the start of a printed line, and `##[` or `##vso[` anywhere in it.
fn escape_ci_commands(line: String) -> String {
    let line = line.replace("##[", r"##\[").replace("##vso[", r"##vso\[");
    if strip_str(&line).to_string().trim_start().starts_with("::") {
        return line.replacen("::", r"\::", 1);
    }
    line
}
