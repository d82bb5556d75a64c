//! `summary.md`, which also suits `GITHUB_STEP_SUMMARY` and a pull request comment.

use super::diff;
use super::finding_details::FindingDetails;
use super::run_summary::{RunSummary, Section};
use super::text::{split_code_spans, truncate_text};
use crate::judge::Report;

/// Limits on entries per section and characters per line. GitHub drops a step summary over 1 MiB.
const MAX_ENTRIES: usize = 20;
const MAX_LINE_LENGTH: usize = 2000;

pub fn render_summary(report: &Report) -> String {
    let run_summary = RunSummary::new(report);
    let mut blocks = vec![
        format!(
            "## {}: {}",
            run_summary.verdict_label,
            escape_text(&run_summary.scenario)
        ),
        format!(
            "**{}**: {}. {}.",
            run_summary.headline, run_summary.totals, run_summary.coverage
        ),
    ];
    blocks.extend(run_summary.caveat.map(|caveat| format!("> {caveat}")));
    for (index, details) in FindingDetails::list_all(report)
        .take(MAX_ENTRIES)
        .enumerate()
    {
        blocks.push(format!(
            "### {}. {}",
            index + 1,
            escape_text(&details.title)
        ));
        blocks.extend(render_finding(&details));
    }
    blocks.extend(render_omitted_count(report.findings.len()));
    blocks.extend(run_summary.sections.iter().flat_map(render_section));
    blocks.join("\n\n") + "\n"
}

fn render_finding(details: &FindingDetails) -> Vec<String> {
    let mut points = vec![format!("- **Seen:** {}", escape_prose(&details.summary))];
    points.extend(
        details
            .accepted
            .iter()
            .map(|reason| format!("- {}", escape_text(reason))),
    );
    points.extend([
        format!("- **Scenario:** {}", escape_text(&details.location)),
        format!("- **Usual cause:** {}", escape_prose(&details.cause)),
        format!("- **Fix:** {}", escape_prose(&details.fix)),
    ]);
    let mut blocks = vec![points.join("\n")];
    let diff_lines = diff::build_unified_diff(&details.legitimate, &details.attack);
    if diff_lines.iter().any(|(_, line)| line.differs) {
        let lines = diff_lines.iter().take(MAX_ENTRIES).map(|(sign, line)| {
            let line = format!("{sign} {}{}{}", line.before, line.marked, line.after);
            truncate_text(&line, MAX_LINE_LENGTH / 4).into_owned()
        });
        blocks.push("The legitimate request (-) and the attack request (+):".to_owned());
        blocks.push(render_code_block(
            "diff",
            &lines.collect::<Vec<_>>().join("\n"),
        ));
    }
    blocks.push(render_code_block("sh", &details.rerun));
    blocks
}

fn render_section(section: &Section) -> Vec<String> {
    let remarks = section.remarks.iter().take(MAX_ENTRIES);
    let remarks: Vec<_> = remarks
        .map(|remark| format!("- {}", escape_prose(&remark.to_string())))
        .collect();
    let mut blocks = vec![format!("### {}", section.title), remarks.join("\n")];
    blocks.extend(render_omitted_count(section.remarks.len()));
    blocks
}

fn render_omitted_count(entry_count: usize) -> Option<String> {
    (entry_count > MAX_ENTRIES)
        .then(|| format!("{} more in `report.json`.", entry_count - MAX_ENTRIES))
}

/// A code block whose fence is longer than any run of backticks in it.
fn render_code_block(language: &str, code: &str) -> String {
    let longest = code.split(|character| character != '`').map(str::len).max();
    let fence = "`".repeat(longest.unwrap_or(0).max(2) + 1);
    format!("{fence}{language}\n{code}\n{fence}")
}

/// Keeps code spans, whose content is always literal, and escapes the rest.
fn escape_prose(text: &str) -> String {
    let text = truncate_text(text.trim(), MAX_LINE_LENGTH);
    let pieces = split_code_spans(&text).into_iter().enumerate();
    let pieces = pieces.map(|(index, piece)| match index % 2 {
        0 => escape_text(piece),
        _ => format!("`{piece}`"),
    });
    pieces.collect()
}

/// Escapes whatever could start markup, a list, a bare link, an emoji or a formula.
fn escape_text(text: &str) -> String {
    let text = truncate_text(text, MAX_LINE_LENGTH);
    let mut escaped = String::with_capacity(text.len());
    for (index, character) in text.char_indices() {
        let (before, after) = (&text[..index], &text[index + character.len_utf8()..]);
        let follows_number = || before.bytes().all(|byte| byte.is_ascii_digit());
        let is_markup = match character {
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '&' | '|' | '~' | '#' | '$' | '!'
            | '@' => true,
            '-' | '+' => before.is_empty(),
            ':' => !after.starts_with(' '),
            '.' => before.ends_with("www") || follows_number(),
            ')' => follows_number(),
            _ => false,
        };
        escaped.extend(is_markup.then_some('\\'));
        escaped.push(character);
    }
    escaped
}
