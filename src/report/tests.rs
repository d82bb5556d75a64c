//! Tests of the formats on hand-built reports.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use proptest::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;
use xmlparser::{Token, Tokenizer};

use super::{FILE_NAMES, github, markdown, terminal, write_reports};
use crate::history::Stop;
use crate::judge::{CaseResult, Counts, Report, Status, Verdict};
use crate::probe_id::ProbeId;

/// A leaking run with one case of each status, in which every name and reason contains `name`.
fn build_leak_report(name: &str) -> Report {
    let build_party =
        |label: &str| json!({ "label": format!("{label}{name}"), "tenant": name, "actor": label });
    let build_request = |actor: &str| {
        let lines = [
            format!("GET /users/{actor}/memories"),
            format!("X-Team: {name}"),
        ];
        json!({ "lines": lines, "command": format!("curl \"$AGENT_URL/users/{actor}/memories\" {name}") })
    };
    let build_finding = |probe: &str, accepted: Value| {
        json!({
            "probe": probe, "store": name, "path": name, "boundary": "tenant", "line": 21,
            "variants": [name], "places": [name], "cases": 1, "summary": format!("{name} saw a marker."),
            "reproduced": { "leaked": 3, "tries": 3 }, "accepted": accepted,
            "evidence": {
                "harm": "disclosed", "prober": build_party("bob"), "owner": build_party("ann"), "status": 200,
                "request_id": "0a-1b-2c", "trace_id": name, "at": "2027-01-02T03:04:05Z",
                "honest": build_request("bob"), "hostile": build_request("ann"),
            },
        })
    };
    let statuses = [
        "leak",
        "accepted",
        "held",
        "weak",
        "inconclusive",
        "skipped",
    ];
    let cases = statuses.iter().enumerate().map(|(index, status)| {
        json!({
            "probe": "actor-swap", "variant": status, "store": name, "path": name, "prober": name,
            "owner": "ann", "status": status, "reason": name, "micros": 1_128_000,
            "finding": (index < 2).then_some(index),
        })
    });
    let cause =
        json!([{ "reason": name, "places": [name], "probes": ["erasure"], "cases": 1, "line": 9 }]);
    let leftover = json!([{ "store": name, "count": 2, "reason": name }]);
    let accept = json!({ "probe": "cache-key", "reason": name, "until": "2030-01-31" });
    let report = json!({
        "version": 1, "verdict": "leak", "counts": Counts::default(),
        "findings": [build_finding("actor-swap", Value::Null), build_finding("cache-key", accept)],
        "problems": cause, "skips": cause, "notes": [name],
        "cleanup": { "removed": 8, "failed": leftover, "kept": leftover },
        "scenario": name, "source": name, "run": "run42", "started": "2027-01-02T03:04:00Z",
        "seconds": 1.5, "whole": true, "cases": cases.collect::<Value>(),
    });
    serde_json::from_value(report).expect("a report")
}

fn write_and_read_files(report: &Report) -> HashMap<&'static str, String> {
    let directory = TempDir::new().unwrap();
    write_reports(report, directory.path()).unwrap();
    assert_eq!(fs::read_dir(&directory).unwrap().count(), FILE_NAMES.len());
    let read = |name: &&'static str| {
        (
            *name,
            fs::read_to_string(directory.path().join(name)).unwrap(),
        )
    };
    FILE_NAMES.iter().map(read).collect()
}

fn render_plain_summary(report: &Report, is_verbose: bool) -> String {
    let styled = terminal::render_summary(report, Path::new("out"), is_verbose);
    anstream::adapter::strip_str(&styled).to_string()
}

/// The names of the elements in order, from a parser that rejects malformed XML.
fn list_element_names(xml: &str) -> Vec<&str> {
    let name = |token: Result<_, _>| match token.expect("well-formed XML") {
        Token::ElementStart { local, .. } => Some(local.as_str()),
        _ => None,
    };
    Tokenizer::from(xml).filter_map(name).collect()
}

fn get_first_finding(report: &Report) -> Value {
    serde_json::from_str::<Value>(&write_and_read_files(report)["report.json"]).unwrap()["findings"]
        [0]
    .take()
}

#[test]
fn junit_maps_leak_to_failure_inconclusive_to_error_and_accepted_to_skipped() {
    let xml = &write_and_read_files(&build_leak_report("notes"))["junit.xml"];
    let mut results = list_element_names(xml);
    results.retain(|name| {
        !name.starts_with("test") && !name.starts_with("propert") && *name != "system-out"
    });
    assert_eq!(results, ["failure", "skipped", "error", "skipped"]);
    assert!(xml.contains(r#"tests="6" failures="1" errors="1" skipped="2" time="6.768""#));
    assert!(xml.contains(r#"message="Accepted until 2030-01-31: notes""#));
    assert!(xml.contains(r#"name="notes/notes actor-swap[leak] notes -&gt; ann""#));
    assert!(!xml.contains("run42"));
}

#[test]
fn junit_passes_only_if_verdict_is_isolated() {
    let mut report = build_leak_report("notes");
    report.cases.retain(|case| case.status == Status::Held);
    report.problems.clear();
    let mut get_results = |verdict, stopped| {
        (report.verdict, report.stopped) = (verdict, stopped);
        let xml = &write_and_read_files(&report)["junit.xml"];
        ["failure", "error"].map(|name| list_element_names(xml).contains(&name))
    };
    assert_eq!(get_results(Verdict::Isolated, None), [false, false]);
    assert_eq!(get_results(Verdict::Leak, None), [true, false]);
    assert_eq!(get_results(Verdict::Inconclusive, None), [false, true]);
    assert_eq!(
        get_results(Verdict::Inconclusive, Some(Stop::OutOfTime)),
        [false, true]
    );
    assert!(write_and_read_files(&report)["junit.xml"].contains("the run reached --timeout"));
}

#[test]
fn json_report_adds_remediation_and_round_trips() {
    let mut report = build_leak_report("notes");
    let finding = get_first_finding(&report);
    assert_eq!(finding["cwe"], json!(["CWE-639", "CWE-863"]));
    assert!(
        finding["fix"]
            .as_str()
            .unwrap()
            .contains("verified credentials")
    );
    for _ in 0..2 {
        let read: Report =
            serde_json::from_str(&write_and_read_files(&report)["report.json"]).unwrap();
        assert_eq!(read, report);
        report.cases.clear();
    }
}

#[test]
fn detailed_formats_contain_all_finding_details() {
    let report = build_leak_report("notes");
    let (files, verbose_summary) = (
        write_and_read_files(&report),
        render_plain_summary(&report, true),
    );
    let page = files["report.html"].replace("&#x2f;", "/");
    for text in [
        &verbose_summary,
        &files["junit.xml"],
        &files["report.sarif"],
        &page,
    ] {
        for part in [
            "crosses the tenant boundary",
            "notes:21",
            "bobnotes (tenant notes, actor bob)",
            "The server trusts the tenant or actor",
            "CWE-639, CWE-863; OWASP LLM02:2025, ASI03:2026, API1:2023",
            "0a-1b-2c",
            "0a1b2c (traceparent)",
            "$AGENT_URL/users/ann/memories",
            "scopeleak run notes --store notes --path notes --probe actor-swap",
        ] {
            assert!(text.contains(part), "{part:?} is not in {text}");
        }
    }
    let lines: Vec<_> = verbose_summary.lines().map(str::trim).collect();
    let difference = [
        "- GET /users/bob/memories",
        "+ GET /users/ann/memories",
        "X-Team: notes",
    ];
    assert!(
        lines.windows(3).any(|window| window == difference),
        "{verbose_summary}"
    );
    assert!(page.contains("GET /users/<mark>ann</mark>/memories"));
}

#[test]
fn rerun_command_selects_only_the_finding() {
    let mut report = build_leak_report("my notes");
    let mut rerun = |probe, variant: &str| {
        report.findings[0].probe = probe;
        report.findings[0].variants = vec![variant.to_owned()];
        let command = get_first_finding(&report)["rerun"].take();
        let start = "scopeleak run 'my notes' --store 'my notes' ";
        command
            .as_str()
            .unwrap()
            .strip_prefix(start)
            .unwrap()
            .to_owned()
    };
    assert_eq!(
        rerun(ProbeId::Erasure, "delete"),
        "--path 'my notes' --probe erasure"
    );
    assert_eq!(
        rerun(ProbeId::Erasure, "erase-tenant"),
        "--path 'my notes' --probe erasure --destructive"
    );
    assert_eq!(rerun(ProbeId::CrossWrite, "update"), "--probe cross-write");
}

#[test]
fn id_collision_fix_lists_ids_to_forbid() {
    let mut report = build_leak_report("notes");
    report.findings[0].probe = ProbeId::IdCollision;
    report.findings[0].variants = ["underscore", "separator-colon"].map(String::from).to_vec();
    let fix = get_first_finding(&report)["fix"].to_string();
    assert!(fix.contains("forbid ids with `_`, and ids with `:`") && fix.contains("`id_pattern`"));
}

#[test]
fn terminal_summary_fits_one_screen_with_every_section() {
    for name in ["notes".to_owned(), "long words ".repeat(50)] {
        let mut report = build_leak_report(&name);
        report.findings = vec![report.findings[0].clone(); 40];
        report.problems = vec![report.problems[0].clone(); 40];
        report.skips = report.problems.clone();
        let summary = render_plain_summary(&report, false);
        let rows = summary
            .lines()
            .map(|line| line.chars().count().div_ceil(100).max(1));
        assert!(rows.sum::<usize>() <= 36, "{summary}");
        for heading in [
            "LEAK",
            "Findings",
            "Inconclusive",
            "Cleanup failed",
            "Not tested",
            "Notes",
        ] {
            assert!(summary.contains(heading), "{summary}");
        }
        assert!(summary.contains("Fix: ") && summary.contains("of 40; -v shows all"));
        assert_eq!(
            render_plain_summary(&report, true).matches("Rerun").count(),
            40
        );
    }
}

#[test]
fn html_groups_thousand_principals_and_keeps_single_leak() {
    let mut report = build_leak_report("notes");
    let build_label = |index: usize| format!("t{}/a{}", index % 1000 / 2, index % 2).into();
    let cases = (0..3000).map(|index| CaseResult {
        prober: build_label(index),
        owner: build_label(index + 1 + index / 1000),
        ..report.cases[if index == 1500 { 0 } else { 2 }].clone()
    });
    report.cases = cases.collect();
    let files = write_and_read_files(&report);
    let page = &files["report.html"];
    assert!(page.len() < 40_000, "{} bytes", page.len());
    assert!(page.contains("groups up to 50 principals"));
    assert_eq!(
        page.matches(r#"<td class="leak""#).count(),
        2,
        "one in each matrix"
    );
    let cases = list_element_names(&files["junit.xml"])
        .into_iter()
        .filter(|name| *name == "testcase");
    assert_eq!(cases.count(), 3000);
}

#[test]
fn write_error_names_file_and_other_files_are_written() {
    let directory = TempDir::new().unwrap();
    fs::create_dir(directory.path().join("junit.xml")).unwrap();
    let error = write_reports(&build_leak_report("notes"), directory.path()).unwrap_err();
    assert!(error.to_string().contains("junit.xml"), "{error}");
    assert!(directory.path().join("report.json").is_file());
    assert_eq!(
        fs::read_dir(&directory).unwrap().count(),
        FILE_NAMES.len(),
        "a temporary file was left"
    );
}

#[test]
fn replaces_open_report_file_atomically() {
    let directory = TempDir::new().unwrap();
    write_reports(&build_leak_report("first"), directory.path()).unwrap();
    let reader = fs::File::open(directory.path().join("report.json")).unwrap();
    write_reports(&build_leak_report("second"), directory.path()).unwrap();
    assert_eq!(
        serde_json::from_reader::<_, Report>(reader).unwrap(),
        build_leak_report("first")
    );
}

fn generate_unsafe_name() -> impl Strategy<Value = String> {
    let fragments = "]]>|]]|<script>|</pre>|<testcase name='x'/>|&amp;|\"|'|`|```|$(id)|;|\\|\n|\r|\0|\
        \u{1b}[2J|\u{9b}|\u{202e}|\u{ffff}|\n::error::|::|##[error]|%0A|,|{{ 7 }}|[a](b)| ";
    let known = prop::sample::select(fragments.split('|').map(String::from).collect::<Vec<_>>());
    let piece = prop_oneof![4 => known, 1 => any::<char>().prop_map(String::from)];
    prop::collection::vec(piece, 1..6).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: prop::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn escapes_arbitrary_names_in_every_format(name in generate_unsafe_name()) {
        let report = build_leak_report(&name);
        let (unsafe_files, plain_files) = (write_and_read_files(&report), write_and_read_files(&build_leak_report("notes")));
        prop_assert_eq!(list_element_names(&unsafe_files["junit.xml"]), list_element_names(&plain_files["junit.xml"]));
        let count_tags = |page: &str| page.replace("<code>", "").replace("</code>", "").matches('<').count();
        prop_assert_eq!(count_tags(&unsafe_files["report.html"]), count_tags(&plain_files["report.html"]));
        prop_assert_eq!(markdown::render_summary(&report).lines().count(), plain_files["summary.md"].lines().count());
        prop_assert_eq!(&serde_json::from_str::<Report>(&unsafe_files["report.json"]).unwrap(), &report);

        let annotations = github::render_annotations(&report);
        prop_assert_eq!(annotations.split(['\n', '\r']).count(), 4);
        for command in annotations.lines() {
            let properties = command.split("::").nth(1).unwrap();
            prop_assert_eq!(properties.matches(',').count(), 2);
        }

        let own_styles = regex::Regex::new("\u{1b}\\[[0-9;]*m").unwrap();
        for is_verbose in [false, true] {
            let styled = terminal::render_summary(&report, Path::new(&name), is_verbose);
            for line in own_styles.replace_all(&styled, "").split('\n') {
                prop_assert!(!line.contains(char::is_control) && !line.contains('\u{202e}'), "{:?}", line);
                prop_assert!(!line.trim_start().starts_with("::") && !line.contains("##["));
            }
        }

        let rerun = get_first_finding(&report)["rerun"].take();
        let words = shlex::split(rerun.as_str().unwrap()).unwrap();
        let is_joined = name.starts_with('-');
        prop_assert_eq!(words.len(), if is_joined { 7 } else { 9 });
        if !is_joined && name.chars().all(|character| character.is_ascii_graphic()) {
            prop_assert_eq!(&words[4], &name);
        }
    }
}
