//! Reports of real runs. `src/report/tests.rs` covers the formats, and `tests/interop/reports` reads
//! them with third-party parsers.

use crate::support::{Lab, Run};

#[test]
fn rerun_command_reproduces_leak_outside_read_paths() {
    for (fault, probe) in [
        ("idempotency-shared", "replay"),
        ("erase-by-name", "erasure"),
    ] {
        let lab = Lab::start(&[fault]);
        let filter_arguments = ["--store", "memories", "--probe", probe, "--destructive"];
        let first_run = Run::from_file("scenarios/lab.yaml")
            .with_lab(&lab)
            .args(filter_arguments)
            .finish();
        let command = &first_run.assert_exit(1).report["findings"][0]["rerun"];
        let arguments = shlex::split(command.as_str().unwrap()).unwrap();
        let rerun = Run::from_file(&arguments[2])
            .with_lab(&lab)
            .args(&arguments[3..])
            .finish();
        assert_eq!(rerun.assert_exit(1).list_finding_probes(), [probe]);
    }
}
