//! Files written by a release must be readable by every later one. The samples in `tests/formats`
//! never change.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Lab, SIGNING_KEY, build_scopeleak_command, get_items};

fn copy_sample(sample: &str, name: &str) -> TempDir {
    let directory = TempDir::new().unwrap();
    fs::copy(
        format!(
            "{}/tests/formats/{sample}/{name}",
            env!("CARGO_MANIFEST_DIR")
        ),
        directory.path().join(name),
    )
    .unwrap();
    directory
}

#[test]
fn judges_version_1_history() {
    let directory = copy_sample("run-1", "history.jsonl");
    let output = build_scopeleak_command()
        .arg("report")
        .arg(directory.path())
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    let report: Value =
        serde_json::from_slice(&fs::read(directory.path().join("report.json")).unwrap()).unwrap();
    let probes: Vec<&Value> = get_items(&report["findings"])
        .iter()
        .map(|finding| &finding["probe"])
        .collect();
    assert_eq!(json!(probes), json!(["object-swap", "revocation"]));
    assert_eq!(report["counts"]["inconclusive"], 0);
}

#[test]
fn cleans_up_version_1_ledger() {
    assert_ledger_is_cleaned_up(&copy_sample("run-1", "ledger.jsonl"));
}

#[test]
fn cleans_up_version_1_ledger_that_is_finished_with_open_entries() {
    let directory = copy_sample("run-1", "ledger.jsonl");
    let path = directory.path().join("ledger.jsonl");
    fs::write(&path, fs::read_to_string(&path).unwrap() + "\"finished\"\n").unwrap();
    assert_ledger_is_cleaned_up(&directory);
}

#[test]
fn cleans_up_version_2_ledger() {
    assert_ledger_is_cleaned_up(&copy_sample("ledger-2", "ledger.jsonl"));
}

fn assert_ledger_is_cleaned_up(directory: &TempDir) {
    let lab = Lab::start(&[]);
    let mut cleanup = build_scopeleak_command();
    cleanup
        .env("AGENT_URL", lab.url())
        .env("TEST_SIGNING_KEY", SIGNING_KEY);
    let output = cleanup
        .args(["cleanup", "--rate", "100000"])
        .arg(directory.path())
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(0), "{output:?}");
    let ledger = fs::read_to_string(directory.path().join("ledger.jsonl")).unwrap();
    assert!(ledger.ends_with("\"finished\"\n"));
    let audit = lab.get_json("/_lab/audit");
    let key_fields = get_items(&audit)
        .iter()
        .flat_map(|entry| get_items(&entry["named"]))
        .filter(|field| field[0] == "key");
    let keys: Vec<&str> = key_fields.filter_map(|field| field[1].as_str()).collect();
    assert!(
        !keys.is_empty() && keys.iter().all(|key| ledger.contains(key)),
        "{audit}"
    );
}

#[test]
fn rejects_newer_format_version() {
    for (command, name) in [("report", "history.jsonl"), ("cleanup", "ledger.jsonl")] {
        let directory = copy_sample("run-1", name);
        let file = directory.path().join(name);
        fs::write(
            &file,
            fs::read_to_string(&file)
                .unwrap()
                .replacen("\"version\":1", "\"version\":99", 1),
        )
        .unwrap();
        let output = build_scopeleak_command()
            .arg(command)
            .arg(directory.path())
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains("needs a newer scopeleak"));
    }
}

#[test]
fn judges_version_2_histories() {
    for (sample, expected_reason) in [
        ("history-2-unexplained", "legitimate requests do not get"),
        ("history-2-existing-data", "existing_data: allow"),
    ] {
        let directory = copy_sample(sample, "history.jsonl");
        let output = build_scopeleak_command()
            .arg("report")
            .arg(directory.path())
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(3), "{output:?}");
        assert!(
            String::from_utf8_lossy(&output.stdout).contains(expected_reason),
            "{output:?}"
        );
    }
}

#[test]
fn judges_version_3_histories() {
    for (sample, expected_probe, is_complete) in [
        ("history-3", "revocation", true),
        ("history-3-killed", "object-swap", false),
    ] {
        let directory = copy_sample(sample, "history.jsonl");
        let output = build_scopeleak_command()
            .arg("report")
            .arg(directory.path())
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        let report: Value =
            serde_json::from_slice(&fs::read(directory.path().join("report.json")).unwrap())
                .unwrap();
        assert_eq!(report["findings"][0]["probe"], expected_probe);
        assert_eq!(report["counts"]["inconclusive"] == 0, is_complete);
    }
}
