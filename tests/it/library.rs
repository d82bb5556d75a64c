//! The library API: `Check::run` is `Send`, validates its options, and cleans up when dropped.

use std::fs;

use scopeleak::{Check, Report, Scenario, Verdict};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::support::{Lab, SIGNING_KEY, get_items, wait_until};

fn build_check(lab: &Lab) -> Check {
    let get_variable = |name: &str| match name {
        "AGENT_URL" => Some(lab.url().to_owned()),
        "TEST_SIGNING_KEY" => Some(SIGNING_KEY.to_owned()),
        _ => None,
    };
    let source = include_str!("../../scenarios/lab-demo.yaml");
    Check::new(Scenario::parse(source, "lab-demo.yaml", &get_variable).unwrap())
}

/// This compiles only if the future of `Check::run` is `Send`.
fn spawn_check(
    runtime: &Runtime,
    check: Check,
    directory: &TempDir,
) -> JoinHandle<Result<Report, String>> {
    let output_path = directory.path().to_owned();
    runtime.spawn(async move {
        match check.run(Some(output_path.as_path())).await {
            Ok(checked) => Ok(checked.report),
            Err(error) => Err(error.to_string()),
        }
    })
}

fn run_check(check: Check) -> Result<Report, String> {
    let (runtime, directory) = (Runtime::new().unwrap(), TempDir::new().unwrap());
    let task = spawn_check(&runtime, check, &directory);
    assert!(wait_until(|| task.is_finished()), "the check timed out");
    runtime.block_on(task).unwrap()
}

#[test]
fn runs_as_spawned_task() {
    let lab = Lab::start(&["list-trusts-path"]);
    let mut check = build_check(&lab);
    check.options.rate = Some(100_000.0);
    let report = run_check(check).unwrap();
    assert_eq!(report.verdict, Verdict::Leak);
    assert_eq!(report.findings[0].probe.name(), "actor-swap");
    lab.assert_nothing_left();
}

#[test]
fn rejects_invalid_option_by_name_before_any_request() {
    let lab = Lab::start(&[]);
    for (option_name, concurrency, rate) in [
        ("concurrency", 0, 100.0),
        ("rate", 8, 0.0),
        ("rate", 8, -1.0),
        ("rate", 8, f64::NAN),
    ] {
        let mut check = build_check(&lab);
        check.options.concurrency = concurrency;
        check.options.rate = Some(rate);
        let Err(message) = run_check(check) else {
            panic!("concurrency {concurrency} and rate {rate} were accepted");
        };
        assert!(message.contains(option_name), "{message}");
    }
    assert_eq!(lab.get_json("/_lab/counts")["requests"], 0);
}

#[test]
fn stops_probing_and_cleans_up_when_future_is_dropped() {
    let lab = Lab::start(&[]);
    let (runtime, directory) = (Runtime::new().unwrap(), TempDir::new().unwrap());
    // A complete run sends over 2,000 requests, which takes 20 s at the default rate.
    let task = spawn_check(&runtime, build_check(&lab), &directory);
    let count_records = || get_items(&lab.get_json("/_lab/state")["records"]).len();
    assert!(wait_until(|| count_records() >= 4 || task.is_finished()));

    task.abort();
    assert!(
        runtime
            .block_on(task)
            .is_err_and(|error| error.is_cancelled())
    );
    let ledger_path = directory.path().join("ledger.jsonl");
    let is_ledger_finished = || {
        fs::read_to_string(&ledger_path)
            .unwrap()
            .ends_with("\"finished\"\n")
    };
    let is_cleaned_up = wait_until(|| count_records() == 0 && is_ledger_finished());
    assert!(is_cleaned_up, "timed out waiting for cleanup");
    lab.assert_nothing_left();
    let request_count = lab.get_json("/_lab/counts")["requests"].as_u64().unwrap();
    assert!(
        request_count < 1000,
        "the run sent {request_count} requests"
    );
}
