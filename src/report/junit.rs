//! `junit.xml`: one test suite per probe, and one test case per case.

use std::collections::BTreeMap;
use std::io::{self, Write};

use junit_report::{Duration, TestCase, TestResult, TestSuite};
use memchr::memmem;

use super::finding_details::{FindingDetails, format_store_path};
use super::output::ReportWriter;
use super::run_summary::list_inconclusive_reasons;
use super::text::escape_unprintable;
use crate::judge::{CaseResult, Coverage, Report, Status, Verdict};

/// `junit_report` holds a whole document in memory, so it gets this many cases at a time.
const CHUNK_SIZE: usize = 500;
/// A finding's cases beyond this count carry only its rerun command, which bounds the file's size.
const MAX_DETAILED_CASES: usize = 100;

pub(super) fn write_junit(report: &Report, writer: &mut ReportWriter) -> io::Result<()> {
    let mut by_probe: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for case in &report.cases {
        by_probe.entry(case.probe).or_default().push(case);
    }
    let mut renderer = TestCaseRenderer::new(report);
    let verdict_case = renderer.build_verdict_case();
    let statuses = report.cases.iter().map(|case| case.status);
    let totals =
        Totals::from_statuses(statuses.chain(verdict_case.as_ref().map(|(status, _)| *status)));
    writeln!(writer, r#"<?xml version="1.0" encoding="utf-8"?>"#)?;
    writeln!(
        writer,
        r#"<testsuites name="scopeleak" {totals} time="{:.3}">"#,
        report.seconds
    )?;
    if let Some((status, case)) = verdict_case {
        write_suite_start(writer, report, "run", &Totals::from_statuses([status]), 0)?;
        write_cases(writer, vec![case])?;
        writeln!(writer, "</testsuite>")?;
    }
    for (probe, results) in by_probe {
        let totals = Totals::from_statuses(results.iter().map(|case| case.status));
        let micros = results.iter().map(|case| case.micros).sum();
        write_suite_start(writer, report, probe.name(), &totals, micros)?;
        for chunk in results.chunks(CHUNK_SIZE) {
            write_cases(
                writer,
                chunk
                    .iter()
                    .map(|case| renderer.render_case(case))
                    .collect(),
            )?;
        }
        writeln!(writer, "</testsuite>")?;
    }
    writeln!(writer, "</testsuites>")
}

#[derive(Default)]
struct Totals {
    tests: usize,
    failures: usize,
    errors: usize,
    skipped: usize,
}

impl Totals {
    fn from_statuses(statuses: impl IntoIterator<Item = Status>) -> Self {
        let mut totals = Self::default();
        for status in statuses {
            totals.tests += 1;
            match status {
                Status::Held | Status::Weak => {}
                Status::Leak => totals.failures += 1,
                Status::Inconclusive => totals.errors += 1,
                Status::Accepted | Status::Skipped => totals.skipped += 1,
            }
        }
        totals
    }
}

/// The attributes that Jenkins allows on both the root and a suite.
impl std::fmt::Display for Totals {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            tests,
            failures,
            errors,
            ..
        } = self;
        write!(
            formatter,
            r#"tests="{tests}" failures="{failures}" errors="{errors}""#
        )
    }
}

/// Writes a suite's start tag. `junit_report` would omit `skipped`, and give `time` more decimals
/// than the Jenkins schema allows. No attribute holds user-supplied text.
fn write_suite_start(
    writer: &mut ReportWriter,
    report: &Report,
    name: &str,
    totals: &Totals,
    micros: u64,
) -> io::Result<()> {
    writeln!(
        writer,
        r#"<testsuite name="{name}" {totals} skipped="{}" time="{:.3}" timestamp="{}">"#,
        totals.skipped,
        micros as f64 / 1e6,
        report.started.strftime("%Y-%m-%dT%H:%M:%S"),
    )?;
    let Coverage { known, tested, .. } = report.coverage;
    writeln!(
        writer,
        r#"<properties><property name="coverage.known" value="{known}"/><property name="coverage.tested" value="{tested}"/></properties>"#
    )
}

/// Writes only the `testcase` elements. `junit_report` can serialise nothing smaller than a
/// document, so they are cut out of one.
fn write_cases(writer: &mut ReportWriter, testcases: Vec<TestCase>) -> io::Result<()> {
    let mut document = junit_report::Report::new();
    document.add_testsuite(TestSuite {
        testcases,
        ..TestSuite::new("")
    });
    let mut xml = Vec::new();
    document.write_xml(&mut xml).map_err(io::Error::other)?;
    let bounds = memmem::find(&xml, b"<testcase ").zip(memmem::rfind(&xml, b"</testsuite>"));
    let (start, end) = bounds.ok_or_else(|| io::Error::other("a suite has no cases"))?;
    writer.write_all(&xml[start..end])?;
    writeln!(writer)
}

struct TestCaseRenderer<'a> {
    report: &'a Report,
    scenario: String,
    /// Each finding, its full text, and how many test cases have referred to it.
    findings: Vec<(FindingDetails, String, usize)>,
}

impl<'a> TestCaseRenderer<'a> {
    fn new(report: &'a Report) -> Self {
        let findings = FindingDetails::list_all(report).map(|details| {
            let text = format!("{}\n{}", details.title, details.render_plain());
            (details, text, 0)
        });
        Self {
            report,
            // Jenkins reads dots in a class name as packages.
            scenario: escape_unprintable(&report.scenario).replace('.', "_"),
            findings: findings.collect(),
        }
    }

    fn render_case(&mut self, case: &CaseResult) -> TestCase {
        let reason = case
            .reason
            .as_deref()
            .map(|reason| escape_unprintable(reason).into_owned());
        let mut remark = None;
        let result = match case.status {
            Status::Held | Status::Weak => {
                let describe_weak = || "weak: seen only through a model".to_owned();
                remark = reason.or_else(|| (case.status == Status::Weak).then(describe_weak));
                TestResult::Success
            }
            Status::Leak => self.build_failure(case.finding, reason),
            Status::Inconclusive => build_error(reason.unwrap_or_default(), None),
            Status::Accepted => {
                let finding = case.finding.and_then(|index| self.findings.get(index));
                let accepted = finding.and_then(|(details, ..)| details.accepted.clone());
                build_skipped("accepted", accepted.or(reason))
            }
            Status::Skipped => build_skipped("skipped", reason),
        };
        TestCase {
            time: Duration::microseconds(case.micros as i64),
            system_out: remark.as_deref().map(escape_cdata),
            ..self.build_test_case(case.probe.name(), format_case_name(case), result)
        }
    }

    fn build_failure(&mut self, finding: Option<usize>, reason: Option<String>) -> TestResult {
        let (mut message, mut cause) = (reason, None);
        if let Some((details, text, use_count)) =
            finding.and_then(|index| self.findings.get_mut(index))
        {
            *use_count += 1;
            message.get_or_insert_with(|| details.title.clone());
            let text = if *use_count <= MAX_DETAILED_CASES {
                text
            } else {
                &details.rerun
            };
            cause = Some(escape_cdata(text));
        }
        TestResult::Failure {
            type_: "leak".to_owned(),
            message: message.unwrap_or_default(),
            cause,
        }
    }

    /// An extra test case if no case has the verdict's status, so that only an isolated run passes.
    fn build_verdict_case(&mut self) -> Option<(Status, TestCase)> {
        let report = self.report;
        let has_no_case = |status| report.cases.iter().all(|case| case.status != status);
        let (status, result) = match report.verdict {
            Verdict::Leak if has_no_case(Status::Leak) => {
                (Status::Leak, self.build_failure(Some(0), None))
            }
            Verdict::Inconclusive if has_no_case(Status::Inconclusive) => {
                let reasons: Vec<_> = list_inconclusive_reasons(report)
                    .into_iter()
                    .map(|(text, _)| text)
                    .collect();
                let cause = escape_cdata(&reasons.join("\n"));
                (
                    Status::Inconclusive,
                    build_error(reasons[0].clone(), Some(cause)),
                )
            }
            _ => return None,
        };
        Some((
            status,
            self.build_test_case("run", "verdict".to_owned(), result),
        ))
    }

    fn build_test_case(&self, class: &str, name: String, result: TestResult) -> TestCase {
        TestCase {
            name,
            classname: Some([&self.scenario, ".", class].concat()),
            result,
            ..TestCase::success("", Duration::ZERO)
        }
    }
}

/// `memories/list actor-swap[actor] prober -> owner`
fn format_case_name(case: &CaseResult) -> String {
    let mut name = format_store_path(&case.store, &case.path);
    name.extend([" ", case.probe.name()]);
    if !case.variant.is_empty() {
        name.extend(["[", &case.variant, "]"]);
    }
    if !(case.prober.is_empty() && case.owner.is_empty()) {
        name.extend([" ", &case.prober, " -> ", &case.owner]);
    }
    escape_unprintable(&name).into_owned()
}

fn build_error(message: String, cause: Option<String>) -> TestResult {
    let type_ = "inconclusive".to_owned();
    TestResult::Error {
        type_,
        message,
        cause,
    }
}

fn build_skipped(kind: &str, reason: Option<String>) -> TestResult {
    TestResult::SkippedWithCause {
        type_: kind.to_owned(),
        message: reason.unwrap_or_default(),
        cause: None,
    }
}

/// `junit_report` escapes attributes, but lets `]]>` end a CDATA section.
fn escape_cdata(text: &str) -> String {
    text.replace("]]>", "]]]]><![CDATA[>")
}
