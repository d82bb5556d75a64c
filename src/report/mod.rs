//! The report formats, one module each. Each renders the judge's [`Report`] and decides nothing.

pub mod alarm;
mod aws_remediation;
pub mod cloudwatch;
mod comparison;
mod diff;
mod finding_details;
pub mod github;
mod html;
mod json;
mod junit;
pub mod markdown;
mod output;
mod run_summary;
mod sarif;
pub mod terminal;
#[cfg(test)]
mod tests;
mod text;

use std::io::{self, Write};
use std::path::Path;

use self::output::ReportWriter;
use crate::judge::Report;

pub use output::{WriteError, write_file};

type WriteFormat = fn(&Report, &mut ReportWriter) -> io::Result<()>;

/// Each report file's name, and the function that writes it.
const FORMATS: &[(&str, WriteFormat)] = &[
    ("junit.xml", junit::write_junit),
    ("report.json", json::write_json),
    ("report.html", html::write_html),
    ("report.sarif", sarif::write_sarif),
    ("summary.md", |report, writer| {
        writer.write_all(markdown::render_summary(report).as_bytes())
    }),
];

/// The file names in `FORMATS`.
pub const FILE_NAMES: &[&str] = &{
    let mut names = [""; FORMATS.len()];
    let mut index = 0;
    while index < names.len() {
        names[index] = FORMATS[index].0;
        index += 1;
    }
    names
};

/// Writes every report file into `directory`, each atomically.
///
/// A failed file does not stop the others, and the first error is returned.
pub fn write_reports(report: &Report, directory: &Path) -> Result<(), WriteError> {
    let results = FORMATS.iter().map(|(name, write_format)| {
        write_file(&directory.join(name), |writer| write_format(report, writer))
    });
    results.fold(Ok(()), Result::and)
}
