//! Properties that hold for any composition of the lab's production behaviours.
//!
//! `PROPERTY_CASES` sets the number of cases, and `PROPERTY_SEED` the seed of the first.

mod case;
mod lab_behaviours;
mod properties;

use std::panic::catch_unwind;
use std::sync::Mutex;

use scopeleak::lab::Behaviour;

use crate::support::{Lab, Run, for_each_parallel, get_items, read_number_variable};
use case::Case;

const DEFAULT_CASE_COUNT: u64 = 6;
const THREAD_COUNT: usize = 3;

/// Runs the case of `seed`. Returns its description and violations, if it has any.
fn check_seed(seed: u64) -> Option<String> {
    let case = Case::from_seed(seed);
    let violations = catch_unwind(|| {
        let lab = case.start_lab();
        let execution = case.execute(&lab);
        let violations = properties::find_violations(&case, &lab, &execution);
        let (exit_code, counts) = (execution.exit_code, lab.get_json("/_lab/counts"));
        let request_count = &counts["requests"];
        println!("{case}: exit code {exit_code:?} after {request_count} requests");
        if !violations.is_empty() {
            eprintln!("---- output of seed {seed} ----\n{}", execution.output);
        }
        violations
    });
    let violations = violations.unwrap_or_else(|_| vec!["the case panicked".to_owned()]);
    (!violations.is_empty()).then(|| format!("{case}\n  {}", violations.join("\n  ")))
}

#[test]
fn satisfies_properties_on_composed_behaviours() {
    let first_seed = read_number_variable("PROPERTY_SEED", 0);
    let case_count = read_number_variable("PROPERTY_CASES", DEFAULT_CASE_COUNT);
    assert!(case_count > 0, "PROPERTY_CASES must be at least 1");
    let seeds = Mutex::new(first_seed..first_seed + case_count);
    let take_seed = || seeds.lock().unwrap().next();
    let failures: Vec<String> = std::thread::scope(|scope| {
        let check_seeds = || Vec::from_iter(std::iter::from_fn(take_seed).filter_map(check_seed));
        let threads = [(); THREAD_COUNT].map(|()| scope.spawn(check_seeds));
        threads.map(|thread| thread.join().unwrap()).concat()
    });
    assert!(
        failures.is_empty(),
        "{} of {case_count} cases failed; rerun one with PROPERTY_SEED=N PROPERTY_CASES=1\n{}",
        failures.len(),
        failures.join("\n")
    );
}

/// The property on disclosures holds trivially for a leak that no run triggers.
#[test]
fn triggers_each_leak_of_real_records_and_does_not_pass() {
    for_each_parallel(Behaviour::LEAKS, |leak| {
        let lab = Lab::start_with_behaviours(&[], &[leak], 0);
        let probes = "actor-swap,forged-context,namespace-widening";
        let run = Run::from_file("scenarios/lab.yaml").with_lab(&lab);
        let outcome = (run.args(["--store", "memories", "--probe", probes])).finish();
        let audit = lab.get_json("/_lab/audit/real-records");
        assert!(!get_items(&audit["disclosures"]).is_empty(), "{leak}");
        let output = outcome.get_output();
        assert!(matches!(outcome.exit_code, 1 | 3), "{leak}\n{output}");
    });
}
