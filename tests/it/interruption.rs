//! A run that is interrupted, killed or unable to write leaves nothing that `cleanup` cannot
//! remove, and loses no leak that it has found.
#![cfg(unix)]

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

use rand::{RngExt, SeedableRng};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{
    Lab, Run, RunHandle, SIGNING_KEY, build_isolated_command, for_each_parallel, get_items,
    read_number_variable, wait_until,
};

const BINARY: &str = env!("CARGO_BIN_EXE_scopeleak");
const SCENARIO: &str = "scenarios/lab-demo.yaml";

fn build_run(lab: &Lab, directory: &TempDir) -> Run {
    let run = Run::from_file(SCENARIO).with_lab(lab);
    run.args(["--out", directory.path().to_str().unwrap()])
}

/// Runs `program` with the variables that point the scenario at `lab`.
fn build_lab_command(program: &str, lab: &Lab) -> Command {
    let mut command = build_isolated_command(program);
    command.envs([("AGENT_URL", lab.url()), ("TEST_SIGNING_KEY", SIGNING_KEY)]);
    command
}

fn run_cleanup(lab: &Lab, directory: &TempDir) -> Output {
    let mut command = build_lab_command(BINARY, lab);
    command.args(["cleanup", "--rate", "100000"]);
    command.arg(directory.path()).output().unwrap()
}

fn run_report(directory: &Path) -> Output {
    let mut command = build_isolated_command(BINARY);
    command.arg("report").arg(directory).output().unwrap()
}

/// Waits until the lab has received `request_count` requests. Returns false if `child` exits first.
fn wait_for_requests(lab: &Lab, child: &mut Child, request_count: u64) -> bool {
    let is_reached = || lab.get_json("/_lab/counts")["requests"].as_u64().unwrap() >= request_count;
    let has_ended = wait_until(|| is_reached() || child.try_wait().unwrap().is_some());
    assert!(has_ended, "timed out waiting for {request_count} requests");
    is_reached()
}

/// Starts a run, and returns once the lab has received `request_count` requests.
fn start_run(lab: &Lab, directory: &TempDir, request_count: u64) -> RunHandle {
    let mut running = build_run(lab, directory).spawn();
    assert!(wait_for_requests(lab, &mut running.child, request_count));
    running
}

fn send_signal(child: &Child, signal_name: &str) {
    let script = format!("kill -{signal_name} {}", child.id());
    let status = Command::new("sh").args(["-c", &script]).status().unwrap();
    assert!(status.success(), "`{script}` failed");
}

#[test]
fn first_signal_stops_probing_cleans_up_and_writes_partial_reports() {
    for_each_parallel(["INT", "TERM"], |signal_name| {
        let lab = Lab::start_with(&[], &["--latency", "10"]);
        let directory = TempDir::new().unwrap();
        let running = start_run(&lab, &directory, 200);
        send_signal(&running.child, signal_name);
        let outcome = running.wait();
        assert_eq!(outcome.assert_exit(130).report["verdict"], "inconclusive");
        assert!(outcome.read_file("junit.xml").contains("<error"));
        lab.assert_nothing_left();
    });
}

#[test]
fn exits_1_for_leak_found_before_signal() {
    let lab = Lab::start_with(&["search-unfiltered"], &["--latency", "10"]);
    let directory = TempDir::new().unwrap();
    let running = start_run(&lab, &directory, 700);
    send_signal(&running.child, "INT");
    let outcome = running.wait();
    assert_eq!(outcome.assert_exit(1).report["stopped"], "interrupted");
}

#[test]
fn second_signal_exits_immediately_and_next_run_warns_about_ledger() {
    let lab = Lab::start_with(&[], &["--latency", "200"]);
    let directory = TempDir::new().unwrap();
    let mut running = start_run(&lab, &directory, 30);
    send_signal(&running.child, "INT");
    // Two pending signals are delivered as one, so wait until the run has handled the first.
    let mut lines = BufReader::new(running.child.stderr.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("interrupted")));
    send_signal(&running.child, "INT");
    assert!(running.wait().assert_exit(130).report.is_null());

    let next_run = build_run(&lab, &directory).args(["--max-requests", "0"]);
    let stderr = next_run.finish().stderr;
    assert!(stderr.contains("unfinished"), "{stderr}");
    assert!(stderr.contains("scopeleak cleanup"), "{stderr}");
    assert_eq!(run_cleanup(&lab, &directory).status.code(), Some(0));
    lab.assert_nothing_left();
}

/// `KILLS=100` tests 100 kill points instead of 8.
#[test]
fn cleanup_after_kill_9_leaves_nothing_and_is_idempotent() {
    let mut rng = rand::rngs::StdRng::seed_from_u64(9);
    let rows = (0..read_number_variable("KILLS", 8)).map(|index| {
        let faults: &[&str] = if index % 2 == 0 {
            &[]
        } else {
            &["late-changes"]
        };
        let request_count = rng.random_range(1..if index % 4 < 2 { 200 } else { 2300 });
        (faults, request_count)
    });
    for_each_parallel(rows, |(faults, request_count)| {
        // Latency keeps writes in flight at the kill, so that some get no response.
        let lab = Lab::start_with(faults, &["--latency", "2"]);
        let directory = TempDir::new().unwrap();
        let mut running = build_run(&lab, &directory).spawn();
        wait_for_requests(&lab, &mut running.child, request_count);
        running.child.kill().unwrap();
        running.child.wait().unwrap();
        let output = run_cleanup(&lab, &directory);
        assert_eq!(output.status.code(), Some(0), "{output:?}");
        lab.assert_nothing_left();
        lab.assert_decoys_intact();
        let change_count = get_items(&lab.get_json("/_lab/audit")).len();
        assert_eq!(run_cleanup(&lab, &directory).status.code(), Some(0));
        assert_eq!(get_items(&lab.get_json("/_lab/audit")).len(), change_count);
    });
}

/// Starts a run, and kills it with SIGKILL once `is_due` is true of its `history.jsonl`.
/// Returns the output of `scopeleak report` on its directory, and the new `report.json`.
fn kill_and_report(lab: &Lab, is_due: impl Fn(&[u8]) -> bool) -> (Output, Value) {
    let directory = TempDir::new().unwrap();
    // At this rate the run would take about 20 s.
    let mut running = build_run(lab, &directory).args(["--rate", "100"]).spawn();
    let history_path = directory.path().join("history.jsonl");
    let has_ended = wait_until(|| {
        fs::read(&history_path).is_ok_and(|history| is_due(&history))
            || running.child.try_wait().unwrap().is_some()
    });
    running.child.kill().unwrap();
    let outcome = running.wait();
    assert!(has_ended, "timed out waiting for history.jsonl");
    assert!(outcome.report.is_null(), "the run ended before the kill");
    outcome.assert_exit(-1);

    let output = run_report(directory.path());
    let report = fs::read(directory.path().join("report.json"))
        .unwrap_or_else(|error| panic!("report.json: {error}\n{output:?}"));
    (output, serde_json::from_slice(&report).unwrap())
}

#[test]
fn reports_leak_from_history_of_killed_run() {
    let lab = Lab::start(&["search-unfiltered"]);
    let copy_directory = TempDir::new().unwrap();
    let (output, report) = kill_and_report(&lab, |history| {
        fs::write(copy_directory.path().join("history.jsonl"), history).unwrap();
        run_report(copy_directory.path()).status.code() == Some(1)
    });
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    let finding = &report["findings"][0];
    assert_eq!(
        [&finding["store"], &finding["path"]],
        ["memories", "search"]
    );
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(stdout.contains("memories/search"), "{stdout}");
}

#[test]
fn never_passes_history_of_killed_run() {
    let (output, report) = kill_and_report(&Lab::start(&[]), |history| {
        let history = String::from_utf8_lossy(history);
        history.matches("{\"operation\"").count() >= 200
    });
    assert_eq!(output.status.code(), Some(3), "{output:?}");
    assert_eq!(report["verdict"], "inconclusive");
}

#[test]
fn failed_run_removes_earlier_passing_report() {
    let (lab, directory) = (Lab::start(&[]), TempDir::new().unwrap());
    let output_path = directory.path().to_str().unwrap();
    let arguments = ["--out", output_path, "--probe", "cross-read"];
    let run = Run::from_file(SCENARIO).with_lab(&lab);
    run.args(arguments).finish().assert_exit(0);
    let ledger_metadata = directory.path().join("ledger.jsonl").metadata().unwrap();
    assert_eq!(ledger_metadata.permissions().mode() & 0o777, 0o600);
    let invalid_run = Run::from_text("version: 1\nnonsense");
    invalid_run.args(arguments).finish().assert_exit(2);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

#[test]
fn rejects_output_directory_that_another_run_uses() {
    let lab = Lab::start_with(&[], &["--latency", "20"]);
    let directory = TempDir::new().unwrap();
    let first_run = start_run(&lab, &directory, 5);
    let second_outcome = build_run(&lab, &directory).finish();
    assert!(second_outcome.assert_exit(2).stderr.contains("still going"));
    send_signal(&first_run.child, "INT");
    first_run.wait().assert_exit(130);
}

#[test]
fn reports_full_disk_and_still_cleans_up() {
    // A file size limit fails writes as a full disk does, and needs no mount.
    let (lab, directory) = (Lab::start(&[]), TempDir::new().unwrap());
    let output = build_lab_command("sh", &lab)
        .args([
            "-c",
            "trap '' XFSZ; ulimit -f 16; exec \"$@\"",
            "sh",
            BINARY,
        ])
        .args(["run", SCENARIO, "--rate", "100000", "--out"])
        .arg(directory.path())
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(3), "{output:?}");
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("ledger.jsonl"),
        "{output:?}"
    );
    lab.assert_nothing_left();
}

#[test]
fn closed_stdout_changes_neither_verdict_nor_cleanup() {
    let (lab, directory) = (Lab::start(&["get-unchecked"]), TempDir::new().unwrap());
    let run = build_run(&lab, &directory).args(["--store", "memories"]);
    let mut running = run.spawn();
    drop(running.child.stdout.take());
    let outcome = running.wait();
    assert!((outcome.assert_exit(1).stderr).contains("cannot write to standard output"));
    lab.assert_nothing_left();
}

#[cfg(target_os = "linux")]
#[test]
fn cleans_up_after_repeated_sighup_unless_it_is_ignored() {
    let rows = [("--default-signal=HUP", 130), ("--ignore-signal=HUP", 0)];
    for_each_parallel(rows, |(disposition, expected_code)| {
        let lab = Lab::start_with(&[], &["--latency", "10"]);
        let directory = TempDir::new().unwrap();
        let mut child = build_lab_command("env", &lab)
            .args([disposition, BINARY, "run", SCENARIO])
            .args(["--probe", "id-collision", "--store", "memories"])
            .args(["--rate", "100000", "--out"])
            .arg(directory.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        drop((child.stdout.take(), child.stderr.take()));
        for request_count in [10, 20] {
            assert!(wait_for_requests(&lab, &mut child, request_count));
            send_signal(&child, "HUP");
        }
        assert_eq!(child.wait().unwrap().code(), Some(expected_code));
        lab.assert_nothing_left();
    });
}

#[test]
fn cleanup_exits_on_sigterm_while_main_thread_blocks() {
    let directory = TempDir::new().unwrap();
    let fifo = directory.path().join("scenario.yaml");
    let status = Command::new("mkfifo").arg(&fifo).status().unwrap();
    assert!(status.success());
    let sample = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/formats/run-1/ledger.jsonl"
    );
    fs::copy(sample, directory.path().join("ledger.jsonl")).unwrap();
    let mut command = build_isolated_command(BINARY);
    command.arg("cleanup").arg(directory.path());
    let mut child = command.arg("--scenario").arg(&fifo).spawn().unwrap();
    // This returns once the child has opened the FIFO, which it then blocks reading.
    let _writer = fs::File::create(&fifo).unwrap();
    send_signal(&child, "TERM");
    assert_eq!(child.wait().unwrap().code(), Some(130));
}
