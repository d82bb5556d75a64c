//! `--baseline`, `--fail-fast` and `--evidence`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Lab, Run, RunOutcome, build_scopeleak_command, get_items, replace_required};

const SCENARIO: &str = include_str!("fixtures/memories.yaml");

fn build_run(lab: &Lab) -> Run {
    Run::from_text(SCENARIO).with_lab(lab)
}

fn compare_with(run: Run, baseline: &RunOutcome) -> RunOutcome {
    let path = baseline.output_directory.join("report.json");
    run.args(["--baseline", path.to_str().unwrap()]).finish()
}

#[test]
fn reports_new_unchanged_and_fixed_findings_since_baseline() {
    let (fixed_lab, leaky_lab) = (Lab::start(&[]), Lab::start(&["list-trusts-path"]));
    let isolated = build_run(&fixed_lab).finish();
    let broken = compare_with(build_run(&leaky_lab), &isolated);
    broken.assert_exit(1);
    assert_eq!(broken.report["comparison"]["new_findings"], json!([0]));
    assert!(broken.stdout.contains("New: actor-swap on memories/list"));

    let still_broken = compare_with(build_run(&leaky_lab), &broken);
    let comparison = &still_broken.report["comparison"];
    assert_eq!(comparison["unchanged_findings"], json!([0]));
    assert_eq!(comparison["last_isolated_at"], isolated.report["started"]);
    assert!(
        still_broken
            .read_file("report.html")
            .contains("Last isolated at")
    );

    let untested = compare_with(
        build_run(&leaky_lab).args(["--probe", "cross-read"]),
        &broken,
    );
    untested.assert_exit(3);
    assert_eq!(untested.report["comparison"]["fixed_findings"], json!([]));

    let fixed = compare_with(build_run(&fixed_lab), &still_broken);
    fixed.assert_exit(0);
    assert!(fixed.read_file("summary.md").contains("Fixed"));
    let comparison = &fixed.report["comparison"];
    assert_eq!(comparison["fixed_findings"][0]["probe"], "actor-swap");
}

#[test]
fn is_inconclusive_while_cases_of_baseline_are_not_tested() {
    let lab = Lab::start(&[]);
    let baseline = build_run(&lab).finish();
    let scenario = replace_required(SCENARIO, "      get:", "      # get:");
    let reduced = compare_with(Run::from_text(&scenario).with_lab(&lab), &baseline);
    reduced.assert_exit(3);
    let places = get_items(&reduced.report["problems"][0]["places"]);
    assert!(places.contains(&json!("memories/get")), "{places:?}");
    compare_with(Run::from_text(&scenario).with_lab(&lab), &reduced).assert_exit(3);

    let mut command = build_scopeleak_command();
    let output = command
        .arg("report")
        .arg(&reduced.output_directory)
        .output();
    assert_eq!(output.unwrap().status.code(), Some(3));
}

#[test]
fn rejects_baseline_that_is_not_a_report_of_the_scenario() {
    let lab = Lab::start(&[]);
    for (path, expected_message) in [
        ("missing.json", "cannot read the baseline missing.json"),
        ("Cargo.toml", "is not a report.json"),
        ("reports/sample", "is a report of the scenario"),
    ] {
        let outcome = build_run(&lab).args(["--baseline", path]).finish();
        outcome.assert_exit(2);
        assert!(
            outcome.stderr.contains(expected_message),
            "{}",
            outcome.stderr
        );
    }
}

#[test]
fn stops_at_first_leak_and_cleans_up() {
    let lab = Lab::start(&["list-trusts-path"]);
    let outcome = build_run(&lab)
        .args(["--fail-fast", "--rate", "200"])
        .finish();
    outcome.assert_exit(1);
    assert_eq!(outcome.report["stopped"], "leak-found");
    assert!(outcome.report["counts"]["inconclusive"].as_u64() > Some(0));
    lab.assert_nothing_left();
    build_run(&Lab::start(&[]))
        .args(["--fail-fast"])
        .finish()
        .assert_exit(0);
}

#[test]
fn judges_evidence_file_to_the_same_result() {
    let (lab, directory) = (
        Lab::start(&["list-trusts-path"]),
        tempfile::tempdir().unwrap(),
    );
    let path = directory.path().join("evidence.json");
    let outcome = build_run(&lab)
        .args(["--evidence", path.to_str().unwrap()])
        .finish();
    let mut evidence: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, SCENARIO.as_bytes());
    assert_eq!(
        evidence["summary"]["provenance"],
        json!({"scopeleak_version": env!("CARGO_PKG_VERSION"), "scenario_sha256": const_hex::encode(digest)})
    );
    assert_eq!(evidence["summary"]["coverage"], outcome.report["coverage"]);
    let judge_evidence = |evidence: &Value| {
        fs::write(&path, format!("{evidence:#}")).unwrap();
        let mut command = build_scopeleak_command();
        command
            .arg("report")
            .arg(&path)
            .arg("--out")
            .arg(directory.path());
        command.output().unwrap().status.code()
    };
    assert_eq!(judge_evidence(&evidence), Some(1));
    let report = fs::read_to_string(directory.path().join("report.json")).unwrap();
    assert_eq!(report, outcome.read_file("report.json"));

    evidence["summary"]["verdict"] = json!("isolated");
    assert_eq!(judge_evidence(&evidence), Some(2));
}

#[test]
fn is_inconclusive_until_new_operation_that_changes_data_is_excluded() {
    let lab = Lab::start(&[]);
    let build_described_run = |keys: &str| {
        let run = Run::from_text(format!("{SCENARIO}{keys}"));
        run.with_lab(&lab)
            .args(["--probe", "cross-read,endpoint-sweep"])
    };
    let baseline = build_described_run("endpoints: ['GET /memories/{id}', 'POST /old']").finish();
    baseline.assert_exit(0);
    let grown_api =
        "endpoints: ['GET /memories/{id}', 'POST /old', 'PUT /memories/{id}/owner', 'GET /status']";
    let grown = compare_with(build_described_run(grown_api), &baseline);
    grown.assert_exit(3);
    assert_eq!(
        grown.report["problems"][0]["places"],
        json!(["PUT /memories/{id}/owner"])
    );
    compare_with(build_described_run(grown_api), &grown).assert_exit(3);
    let excluded = format!("{grown_api}\nexclude: ['PUT /memories/*']");
    compare_with(build_described_run(&excluded), &grown).assert_exit(0);

    let undescribed = compare_with(build_described_run(""), &baseline);
    assert_ne!(
        undescribed.assert_exit(3).report["comparison"]["lost_operations"],
        json!([])
    );
}

#[test]
fn judges_stored_evidence_file_of_version_1() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = build_scopeleak_command();
    command.args(["report", "tests/formats/evidence-1.json", "--out"]);
    let output = command.arg(directory.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
}
