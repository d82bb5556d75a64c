//! A run that could not have detected a leak is inconclusive, and reports the cause.

use scopeleak::lab::FaultClass;

use crate::support::{
    Lab, Run, assert_changes_confined, build_fault_run, for_each_fault, get_items,
};

/// The text that a reason in the report must contain under `fault`.
fn get_expected_cause(fault: &str) -> &'static str {
    match fault {
        "top-k-before-filter" => "top-k",
        "drops-writes" => "drops writes",
        "loses-data" => "lost data",
        "rejects-everyone" | "tokens-stop-working" => "401",
        "login-page" => "login page",
        "cuts-off-hostile" => "truncated",
        "unavailable-to-hostile" => "503",
        other => panic!("no cause is expected for {other}"),
    }
}

#[test]
fn reports_cause_of_every_inconclusive_fault() {
    for_each_fault(
        |fault| fault.class == FaultClass::Inconclusive,
        |fault, lab| {
            let outcome = build_fault_run(fault, lab).finish();
            outcome.assert_exit(3);
            assert_eq!(outcome.report["verdict"], "inconclusive");
            let cause = get_expected_cause(fault.name);
            let is_reported = (get_items(&outcome.report["problems"]).iter())
                .any(|problem| problem["reason"].to_string().to_lowercase().contains(cause));
            assert!(
                is_reported,
                "no reason contains `{cause}`\n{}",
                outcome.get_output()
            );
            assert_changes_confined(lab, &outcome);
            if fault.name != "loses-data" {
                lab.assert_decoys_intact();
            }
        },
    );
}

#[test]
fn is_inconclusive_when_lag_exceeds_settle() {
    let lab = Lab::start_with(&[], &["--lag", "3600000"]);
    let run = Run::from_file("scenarios/lab.yaml").with_lab(&lab);
    let outcome = run.args(["--store", "team"]).finish();
    assert!(outcome.assert_exit(3).stdout.contains("longer `settle`"));
}
