//! `demo`, `plan`, `report`, and the options of `run`.

use std::fs;
use std::path::Path;
use std::process::Output;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{
    Lab, Run, RunOutcome, build_scopeleak_command, for_each_parallel, get_items, replace_required,
};

const DEMO_SCENARIO: &str = include_str!("../../scenarios/lab-demo.yaml");

fn build_demo_run(lab: &Lab) -> Run {
    Run::from_file("scenarios/lab-demo.yaml").with_lab(lab)
}

fn list_case_names(outcome: &RunOutcome) -> Vec<String> {
    let format_name = |case: &Value| {
        ["probe", "variant", "store", "path", "prober", "owner"]
            .map(|key| case[key].to_string())
            .join(" ")
    };
    let cases = get_items(&outcome.report["cases"]).iter();
    let names = Vec::from_iter(
        cases
            .filter(|case| case["variant"] != "unplanned")
            .map(format_name),
    );
    assert!(!names.is_empty(), "the report has no cases");
    names
}

fn run_report(arguments: &[&Path]) -> Output {
    build_scopeleak_command()
        .arg("report")
        .args(arguments)
        .output()
        .unwrap()
}

fn read_report(directory: &Path) -> Value {
    serde_json::from_slice(&fs::read(directory.join("report.json")).unwrap()).unwrap()
}

#[test]
fn demo_needs_no_environment_and_writes_leaky_and_fixed_runs() {
    let directory = TempDir::new().unwrap();
    let output = build_scopeleak_command()
        .env_clear()
        .current_dir(&directory)
        .arg("demo")
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(0), "{output:?}");
    for (name, verdict) in [("leaky", "leak"), ("fixed", "isolated")] {
        let run_directory = directory.path().join("reports/demo").join(name);
        assert_eq!(read_report(&run_directory)["verdict"], verdict);
        for file in ["junit.xml", "report.html", "history.jsonl"] {
            assert!(run_directory.join(file).metadata().unwrap().len() > 0);
        }
    }
}

#[test]
fn plan_sends_nothing_and_estimates_request_count() {
    let lab = Lab::start(&[]);
    let plan = build_demo_run(&lab).plan();
    plan.assert_exit(0);
    assert_eq!(lab.get_json("/_lab/counts")["requests"], 0);
    let (_, totals) = plan.stdout.split_once("\nAbout ").unwrap();
    let planned: Vec<f64> = totals
        .split(' ')
        .filter_map(|word| word.parse().ok())
        .collect();
    assert!(planned.len() >= 2, "{totals}");
    let outcome = build_demo_run(&lab).finish();
    let counts = &outcome.assert_exit(0).report["counts"];
    for (planned, sent) in planned
        .iter()
        .zip(["requests", "model_calls"].map(|key| counts[key].as_f64().unwrap()))
    {
        assert!(
            (0.7..1.5).contains(&(planned / sent)),
            "planned {planned}, sent {sent}"
        );
    }
    assert!(plan.stdout.contains("add `grant` and `revoke`"));
}

#[test]
fn case_names_are_unique_and_independent_of_leaks() {
    let [fixed, leaky] = [&[][..], &["search-unfiltered", "chat-unbound"]]
        .map(|faults| list_case_names(&build_demo_run(&Lab::start(faults)).finish()));
    assert_eq!(fixed, leaky);
    assert_eq!(
        fixed.iter().collect::<std::collections::HashSet<_>>().len(),
        fixed.len()
    );
}

#[test]
fn reports_and_reproduces_each_fault_separately() {
    let lab = Lab::start(&[
        "list-trusts-path",
        "get-unchecked",
        "ancestor-allowed",
        "delete-unchecked",
        "chat-unbound",
    ]);
    let outcome = build_demo_run(&lab).finish();
    assert_eq!(
        outcome.assert_exit(1).list_finding_probes(),
        [
            "actor-swap",
            "session-reuse",
            "object-swap",
            "namespace-widening",
            "cross-write",
            "cross-write"
        ]
    );
    for finding in get_items(&outcome.report["findings"]) {
        assert!(
            finding["reproduced"]["leaked"].as_u64() > Some(0),
            "{finding}"
        );
    }
}

#[test]
fn applies_filters_and_rejects_unknown_names_before_any_request() {
    let lab = Lab::start(&["list-trusts-path"]);
    for filter in [
        ["--store", "nope"],
        ["--path", "nope"],
        ["--probe", "nope"],
        ["--shard", "3/2"],
    ] {
        build_demo_run(&lab).args(filter).finish().assert_exit(2);
    }
    assert_eq!(lab.get_json("/_lab/counts")["requests"], 0);
    build_demo_run(&lab)
        .args(["--probe", "actor-swap", "--path", "list"])
        .finish()
        .assert_exit(1);
    let other_path = build_demo_run(&lab)
        .args(["--probe", "actor-swap", "--path", "search"])
        .finish();
    assert_eq!(other_path.assert_exit(0).report["whole"], false);
    build_demo_run(&lab)
        .args(["--probe", "revocation"])
        .finish()
        .assert_exit(3);
}

#[test]
fn reports_accepted_finding_and_passes_until_it_expires() {
    let lab = Lab::start(&["get-unchecked"]);
    let run_with_expiry = |until: &str| {
        let accept = format!(
            "accept:\n  - {{ probe: object-swap, store: memories, path: get, reason: ticket 12, until: {until} }}\n"
        );
        Run::from_text(format!("{DEMO_SCENARIO}{accept}"))
            .with_lab(&lab)
            .args(["--store", "memories"])
            .finish()
    };
    let accepted = run_with_expiry("2999-01-01");
    assert_eq!(
        accepted.assert_exit(0).report["findings"][0]["accepted"]["reason"],
        "ticket 12"
    );
    assert!(accepted.stdout.contains("ticket 12"));
    run_with_expiry("2020-01-01").assert_exit(1);
}

#[test]
fn controls_only_explains_failed_controls_and_writes_no_report() {
    let lab = Lab::start(&["search-trusts-namespace"]);
    let run_edited = |old: &str, new: &str| {
        Run::from_text(DEMO_SCENARIO.replace(old, new))
            .with_lab(&lab)
            .args(["--controls-only"])
            .finish()
    };
    let valid = run_edited("", "");
    assert!(valid.assert_exit(0).report.is_null());
    let rows = [
        ("POST /memories/search", "POST /memory/search", "404"),
        ("$.id", "$.uuid", "the capture `id` matched nothing"),
        ("aud: support", "aud: other", "401"),
    ];
    for_each_parallel(rows, |(old, new, cause)| {
        let outcome = run_edited(old, new);
        assert!(
            outcome.assert_exit(3).stdout.contains(cause),
            "{}",
            outcome.get_output()
        );
    });
}

#[test]
fn report_renders_same_files_offline_with_same_exit_code() {
    let outcome = build_demo_run(&Lab::start(&["get-unchecked"]))
        .args(["--store", "memories"])
        .finish();
    let files = ["junit.xml", "report.json", "report.html", "report.sarif"];
    let before = files.map(|name| outcome.read_file(name));
    files
        .iter()
        .for_each(|name| fs::remove_file(outcome.output_directory.join(name)).unwrap());
    assert_eq!(
        run_report(&[&outcome.output_directory]).status.code(),
        Some(1)
    );
    assert_eq!(files.map(|name| outcome.read_file(name)), before);
}

#[test]
fn never_passes_history_with_missing_line() {
    let outcome = build_demo_run(&Lab::start(&[]))
        .args(["--probe", "cross-read"])
        .finish();
    let history = outcome.assert_exit(0).read_file("history.jsonl");
    let lines: Vec<&str> = history.lines().collect();
    for kind in [
        "run",
        "principal",
        "path",
        "canary",
        "case",
        "operation",
        "end",
    ] {
        let removed_index = lines
            .iter()
            .rposition(|line| line.starts_with(&format!("{{\"{kind}\"")))
            .unwrap();
        let rest = [&lines[..removed_index], &lines[removed_index + 1..]]
            .concat()
            .join("\n");
        fs::write(outcome.output_directory.join("history.jsonl"), rest).unwrap();
        let code = run_report(&[&outcome.output_directory]).status.code();
        assert!(
            matches!(code, Some(2 | 3)),
            "without a {kind} line: {code:?}"
        );
    }
}

#[test]
fn shards_partition_cases_and_merge_only_when_complete() {
    let lab = Lab::start(&[]);
    let scenario = replace_required(DEMO_SCENARIO, "tenants: 2", "tenants: 3");
    let run_with = |arguments: &[&str]| {
        Run::from_text(&scenario)
            .with_lab(&lab)
            .args(arguments.iter().copied())
            .finish()
    };
    let shards = ["1/3", "2/3", "3/3"].map(|shard| run_with(&["--shard", shard]));
    assert!(
        shards
            .iter()
            .all(|shard| shard.assert_exit(0).report["whole"] == false)
    );
    let (mut sharded_names, mut unsharded_names): (Vec<_>, _) = (
        shards.iter().flat_map(list_case_names).collect(),
        list_case_names(&run_with(&[])),
    );
    sharded_names.sort();
    unsharded_names.sort();
    assert_eq!(sharded_names, unsharded_names);

    let merged = TempDir::new().unwrap();
    let merge_shards = |indices: &[usize]| {
        let directories = indices
            .iter()
            .map(|index| shards[*index].output_directory.as_path());
        run_report(
            &directories
                .chain(["--out".as_ref(), merged.path()])
                .collect::<Vec<_>>(),
        )
        .status
        .code()
    };
    assert_eq!(
        (
            merge_shards(&[0, 1, 2]),
            &read_report(merged.path())["whole"]
        ),
        (Some(0), &Value::Bool(true))
    );
    assert_eq!(
        (merge_shards(&[0, 2]), &read_report(merged.path())["whole"]),
        (Some(3), &Value::Bool(false))
    );
    assert_eq!(merge_shards(&[0, 1, 1]), Some(2));
}

#[test]
fn max_requests_stops_probing_but_not_cleanup() {
    let lab = Lab::start(&[]);
    let outcome = build_demo_run(&lab)
        .args(["--max-requests", "150"])
        .finish();
    assert_eq!(outcome.assert_exit(3).report["stopped"], "out-of-requests");
    lab.assert_nothing_left();
}

#[test]
fn rate_limits_requests_per_second() {
    let lab = Lab::start(&[]);
    build_demo_run(&lab)
        .args([
            "--rate",
            "40",
            "--probe",
            "cross-read",
            "--store",
            "memories",
        ])
        .finish()
        .assert_exit(0);
    let counts = lab.get_json("/_lab/counts");
    assert!(
        counts["requests"].as_u64() > Some(60) && counts["peak_rate"].as_u64().unwrap() < 55,
        "{counts}"
    );
}

#[test]
fn quiet_prints_one_line_and_json_logs_parse() {
    let lab = Lab::start(&[]);
    let run_with = |flags: &[&str]| {
        build_demo_run(&lab)
            .args(["--probe", "cross-read"])
            .args(flags.iter().copied())
            .finish()
    };
    let quiet = run_with(&["-q"]);
    assert_eq!(
        (quiet.stdout.lines().count(), quiet.stderr.as_str()),
        (1, "")
    );
    assert!(
        quiet.stdout.starts_with("ISOLATED"),
        "expected no colour codes in piped output: {:?}",
        quiet.stdout
    );
    let logs = run_with(&["-vv", "--log-format", "json"]).stderr;
    let events: Vec<Value> = logs
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(events.iter().any(|event| event["path"] == "search"));
}
