//! A correctly isolated target passes, including under every benign fault.

use scopeleak::lab::{Behaviour, FaultClass};

use crate::support::{
    Lab, Run, RunOutcome, assert_changes_confined, build_fault_run, for_each_fault,
    for_each_parallel, read_number_variable,
};

#[track_caller]
fn assert_clean_pass(lab: &Lab, outcome: &RunOutcome) {
    outcome.assert_exit(0);
    assert_eq!(outcome.report["verdict"], "isolated");
    assert!(outcome.report["counts"]["held"].as_u64() > Some(0));
    lab.assert_nothing_left();
    assert_changes_confined(lab, outcome);
    lab.assert_decoys_intact();
    lab.assert_no_disclosure();
}

#[test]
fn passes_fixed_lab_and_leaves_it_empty() {
    for_each_parallel(["lab", "lab-login", "lab-ttl"], |scenario| {
        let lab = Lab::start(&[]);
        let run = Run::from_file(format!("scenarios/{scenario}.yaml")).with_lab(&lab);
        let outcome = run.args(["--destructive"]).finish();
        assert_clean_pass(&lab, &outcome);
    });
}

#[test]
fn passes_under_every_benign_fault() {
    for_each_fault(
        |fault| fault.class == FaultClass::Benign,
        |fault, lab| {
            let run = match fault.store {
                "" => Run::from_file("scenarios/lab.yaml")
                    .with_lab(lab)
                    .args(["--destructive"]),
                _ => build_fault_run(fault, lab),
            };
            assert_clean_pass(lab, &run.finish());
        },
    );
}

/// `NOISY_RUNS=100` requires 100 consecutive passes, each with its own seed.
#[test]
fn passes_noisy_fixed_lab_with_real_records() {
    let faults = [
        "jitter",
        "late-changes",
        "throttles",
        "forgetful",
        "rewords",
    ];
    let behaviours = [
        Behaviour::OtherCustomers,
        Behaviour::SampleRecords,
        Behaviour::PublicRecords,
        Behaviour::VolatileFields,
        Behaviour::DenseSearch,
    ];
    let run_count = read_number_variable("NOISY_RUNS", 1);
    assert!(run_count > 0, "NOISY_RUNS must be at least 1");
    for seed in 1..=run_count {
        println!("run {seed} of {run_count}, with --seed {seed}");
        let lab = Lab::start_with_behaviours(&faults, &behaviours, seed);
        let run = Run::from_file("scenarios/lab.yaml").with_lab(&lab);
        assert_clean_pass(&lab, &run.args(["--destructive"]).finish());
    }
}
