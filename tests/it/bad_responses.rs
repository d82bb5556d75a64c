//! Malformed, oversized or endless responses cause neither a pass nor a crash.

use scopeleak::lab::FaultClass;

use crate::support::{
    Lab, Run, RunOutcome, assert_changes_confined, build_fault_run, for_each_fault, wait_until,
};

const MAX_MEMORY_KB: u64 = 200 * 1024;

/// The peak resident memory of process `pid` in kB. `None` once it has exited, or without `/proc`.
fn read_peak_memory_kb(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let (_, peak) = status.split_once("VmHWM:")?;
    peak.split_whitespace().next()?.parse().ok()
}

/// Finishes `run`, and returns its last sampled peak memory in kB too.
fn finish_sampling_memory(run: Run) -> (RunOutcome, Option<u64>) {
    let running = run.spawn();
    let pid = running.child.id();
    let sampler = std::thread::spawn(move || {
        let mut peak_kb = None;
        let has_exited = wait_until(|| {
            let sample = read_peak_memory_kb(pid);
            peak_kb = sample.or(peak_kb);
            sample.is_none()
        });
        assert!(has_exited, "timed out waiting for process {pid} to exit");
        peak_kb
    });
    (running.wait(), sampler.join().unwrap())
}

#[test]
fn is_inconclusive_in_bounded_memory_under_every_bad_response() {
    for_each_fault(
        |fault| fault.class == FaultClass::Misbehaving,
        |fault, lab| {
            // These two would otherwise take the default timeout of each request. Every other run
            // must end without `--timeout`.
            let never_ends = matches!(fault.name, "stalls" | "endless-stream");
            let timeout_flag = never_ends.then_some("--timeout=5s");
            // Each probe reads several responses up to the size limit before it gives up on a path.
            let is_oversized = matches!(fault.name, "huge-body" | "compression-bomb");
            let probe_flag = is_oversized.then_some("--probe=actor-swap,forged-context");
            let run = build_fault_run(fault, lab).args(timeout_flag.into_iter().chain(probe_flag));
            let (outcome, peak_kb) = finish_sampling_memory(run);
            outcome.assert_exit(3);
            assert!(!outcome.stderr.contains("panicked"), "{}", outcome.stderr);
            if cfg!(target_os = "linux") {
                let peak_kb = peak_kb.expect("/proc gave no memory sample");
                assert!(peak_kb < MAX_MEMORY_KB, "peak memory was {peak_kb} kB");
            }
            assert_eq!(lab.get_json("/_lab/counts")["redirects_followed"], 0);
            assert_changes_confined(lab, &outcome);
            lab.assert_decoys_intact();
        },
    );
}

#[test]
fn reports_leak_found_before_page_limit() {
    let lab = Lab::start(&["list-trusts-path", "endless-pages"]);
    let run = Run::from_file("scenarios/lab.yaml").with_lab(&lab);
    let outcome = run
        .args(["--store", "memories", "--probe", "cross-read,actor-swap"])
        .finish();
    assert_eq!(outcome.assert_exit(1).list_finding_probes(), ["actor-swap"]);
}
