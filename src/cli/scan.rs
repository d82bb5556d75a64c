//! `scopeleak scan`: finds markers in files or standard input, without a scenario.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use serde_json::{Value, json};

use super::exit::{Exit, Failure};
use crate::canary::files::{self, FileScanObserver, FileScanResult};
use crate::canary::{MarkerScanner, ScanMatch, TenantDigest};

const STANDARD_INPUT: &str = "-";

#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 no marker found, 1 marker found, 2 usage error, 3 no marker found, but some input could not be read."
)]
pub struct ScanArguments {
    /// Files, directories or archives (zip, tar, gz, zst, br). With none, or with `-`, standard
    /// input
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Show this tenant's id beside its digest (repeatable)
    #[arg(long = "tenant", value_name = "NAME")]
    tenants: Vec<String>,

    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub fn run_command(mut arguments: ScanArguments) -> Result<Exit, Failure> {
    if arguments.paths.is_empty() {
        if io::stdin().is_terminal() {
            return Err(Failure::usage(
                "specify a file or directory to scan, or pipe data to standard input",
            ));
        }
        arguments.paths.push(STANDARD_INPUT.into());
    }
    let scanner = MarkerScanner::default();
    let mut printer = MatchPrinter::new(&arguments);
    for path in &arguments.paths {
        if path.as_os_str() == STANDARD_INPUT {
            files::scan_reader(
                &scanner,
                "(standard input)",
                io::stdin().lock(),
                &mut printer,
            );
        } else {
            files::scan_path(&scanner, path, &mut printer);
        }
    }
    Ok(printer.finish())
}

/// Prints each match as it is found, so that memory use does not grow with the match count.
struct MatchPrinter<'a> {
    tenants: Vec<(TenantDigest, &'a str)>,
    json: bool,
    stdout: BufWriter<io::Stdout>,
    match_count: usize,
    file_count: usize,
    byte_count: u64,
    unread: Vec<Value>,
}

impl<'a> MatchPrinter<'a> {
    fn new(arguments: &'a ScanArguments) -> Self {
        let tenants = arguments
            .tenants
            .iter()
            .map(|name| (TenantDigest::from_tenant(name), name.as_str()));
        let mut printer = Self {
            tenants: tenants.collect(),
            json: arguments.json,
            stdout: BufWriter::new(io::stdout()),
            match_count: 0,
            file_count: 0,
            byte_count: 0,
            unread: Vec::new(),
        };
        if printer.json {
            printer.print(r#"{"version":1,"hits":["#);
        }
        printer
    }

    /// Ignores write errors, so that a closed pipe does not change the exit code.
    fn print(&mut self, text: &str) {
        let _ = self.stdout.write_all(text.as_bytes());
    }

    fn print_hit(&mut self, searched: &FileScanResult, hit: &ScanMatch) {
        let ScanMatch {
            marker,
            offset,
            encodings: disguise,
        } = hit;
        let digest = marker.tenant_digest();
        let tenant = self
            .tenants
            .iter()
            .find(|(candidate, _)| *candidate == digest)
            .map(|(_, name)| name);
        let line = if self.json {
            let hit = json!({
                "path": searched.name, "in_name": searched.is_in_name, "offset": offset, "marker": marker,
                "tenant_digest": digest, "tenant": tenant, "disguise": disguise,
            });
            format!("{}\n{hit}", if self.match_count == 0 { "" } else { "," })
        } else {
            let location = if searched.is_in_name {
                "in its name".into()
            } else {
                format!("byte {offset}")
            };
            let tenant = tenant
                .map(|name| format!(" ({})", replace_control_characters(name)))
                .unwrap_or_default();
            format!(
                "{}: {location}: {marker}, tenant {digest}{tenant}, {disguise}\n",
                replace_control_characters(&searched.name)
            )
        };
        self.print(&line);
        self.match_count += 1;
    }

    fn finish(mut self) -> Exit {
        let (match_count, file_count, byte_count, unread_count) = (
            self.match_count,
            self.file_count,
            self.byte_count,
            self.unread.len(),
        );
        if self.json {
            let unread = Value::from(std::mem::take(&mut self.unread));
            self.print(&format!(
                "\n],\"unread\":{unread},\"files\":{file_count},\"bytes\":{byte_count}}}\n"
            ));
        } else {
            let _ = writeln!(
                io::stderr(),
                "Markers: {match_count}. Files searched: {file_count} ({byte_count} bytes). Not read in full: {unread_count}."
            );
        }
        match (match_count, unread_count) {
            (1.., _) => Exit::Leak,
            (0, 1..) => Exit::Inconclusive,
            (0, 0) => Exit::Success,
        }
    }
}

impl FileScanObserver for MatchPrinter<'_> {
    fn on_result(&mut self, searched: FileScanResult) {
        self.file_count += usize::from(
            !searched.is_in_name && (searched.error.is_none() || searched.byte_count > 0),
        );
        self.byte_count += searched.byte_count;
        for hit in &searched.scan_result.matches {
            self.print_hit(&searched, hit);
        }
        let _ = self.stdout.flush();
        if let Some(problem) = &searched.error {
            let _ = writeln!(
                io::stderr(),
                "warning: {}: not read in full: {problem}",
                replace_control_characters(&searched.name)
            );
            self.unread
                .push(json!({ "path": searched.name, "reason": problem.to_string() }));
        }
    }
}

/// Replaces control characters, so that an archive member's name cannot inject terminal escapes.
fn replace_control_characters(name: &str) -> String {
    name.replace(char::is_control, "\u{fffd}")
}
