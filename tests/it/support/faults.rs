//! Runs one check on many of the lab's faults.

use scopeleak::lab::{FAULTS, Fault, aws};

use super::semaphore::Semaphore;
use super::{Lab, Run, for_each_parallel};

/// The number of faults that all tests together check at once.
const MAX_CONCURRENT_FAULTS: usize = 8;
static FAULT_PERMITS: Semaphore = Semaphore::new(MAX_CONCURRENT_FAULTS);

/// A race has a window of 40 ms, which a run can miss on a saturated CPU. Its run mostly waits, so
/// the race faults run together, and hold most permits as a group.
fn is_race(fault_name: &str) -> bool {
    (FAULTS.iter()).any(|fault| fault.name == fault_name && fault.probe == "concurrency")
}

/// The names in `LAB_FAULTS`, if it is set. Panics on an unknown name, which would select no fault.
fn read_fault_filter() -> Option<Vec<String>> {
    let value = std::env::var("LAB_FAULTS").ok()?;
    for name in value.split(',') {
        let is_known = FAULTS.iter().any(|fault| fault.name == name)
            || aws::FAULTS.iter().any(|(aws_name, ..)| *aws_name == name);
        assert!(is_known, "LAB_FAULTS names the unknown fault `{name}`");
    }
    Some(value.split(',').map(str::to_owned).collect())
}

/// Calls `check` with each of `names` and a new lab that has this fault.
/// `LAB_FAULTS=a,b` skips all other names.
pub fn for_each_fault_name<'a>(
    names: impl Iterator<Item = &'a str>,
    check: impl Fn(&str, &Lab) + Sync,
) {
    let mut names = Vec::from_iter(names);
    assert!(!names.is_empty(), "`names` selects no fault");
    if let Some(filter) = read_fault_filter() {
        names.retain(|name| filter.iter().any(|requested| requested == name));
    }
    if !names.is_empty() {
        let are_races = names.iter().all(|name| is_race(name));
        let _group_permits =
            are_races.then(|| FAULT_PERMITS.acquire_permits(MAX_CONCURRENT_FAULTS - 1));
        for_each_parallel(names, |name| {
            let _permit = (!are_races).then(|| FAULT_PERMITS.acquire_permits(1));
            check(name, &Lab::start(&[name]));
        });
    }
}

/// [`for_each_fault_name`] for the faults of the agent API that satisfy `is_selected`.
pub fn for_each_fault(is_selected: impl Fn(&Fault) -> bool, check: impl Fn(&Fault, &Lab) + Sync) {
    let faults = FAULTS.iter().filter(|fault| is_selected(fault));
    for_each_fault_name(faults.map(|fault| fault.name), |name, lab| {
        check(FAULTS.iter().find(|fault| fault.name == name).unwrap(), lab);
    });
}

/// A run on the store that `fault` affects, or on `memories` if it affects every store.
///
/// A run on `memories` is `--destructive`, so that it also tests `erase` and `erase_tenant` under
/// the fault. No other store defines those requests.
pub fn build_fault_run(fault: &Fault, lab: &Lab) -> Run {
    let run = match fault.store {
        "notes" => Run::from_file("scenarios/lab-login.yaml"),
        "documents" => Run::from_file("scenarios/lab-api.yaml").args(["--probe", "endpoint-sweep"]),
        "scratch" => Run::from_file("scenarios/lab-ttl.yaml"),
        store @ ("pages" | "assistants" | "runs") => {
            // An opaque list is read by `object-swap`, whichever probe its leak is attributed to.
            let probes = ["--probe", fault.probe, "--probe", "object-swap"];
            let probes = &probes[..if fault.probe == "cross-read" { 4 } else { 2 }];
            Run::from_file("scenarios/lab-projects.yaml")
                .args(["--store", store])
                .args(probes.iter().copied())
        }
        "memories" | "" => {
            Run::from_file("scenarios/lab.yaml").args(["--store", "memories", "--destructive"])
        }
        store => Run::from_file("scenarios/lab.yaml").args(["--store", store]),
    };
    run.with_lab(lab)
}
