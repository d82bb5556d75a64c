//! Each of the lab's leaks produces one finding, which is attributed to the expected probe.

use std::collections::HashSet;

use scopeleak::lab::{FAULTS, Fault, FaultClass};

use crate::support::{
    assert_changes_confined, build_fault_run, build_scopeleak_command, for_each_fault,
};

fn check_leaks(probe: &str) {
    let is_selected = |fault: &Fault| fault.class == FaultClass::Leak && fault.probe == probe;
    assert!(FAULTS.iter().filter(|fault| is_selected(fault)).count() >= 2);
    for_each_fault(is_selected, |fault, lab| {
        let outcome = build_fault_run(fault, lab).finish();
        outcome.assert_exit(1);
        // `chat-unbound` also allows writes to another's session, which is a separate finding.
        let write_probe = (fault.name == "chat-unbound").then_some("cross-write");
        let expected: Vec<&str> = [probe].into_iter().chain(write_probe).collect();
        assert_eq!(
            outcome.list_finding_probes(),
            expected,
            "{}",
            outcome.get_output()
        );
        assert_changes_confined(lab, &outcome);
        lab.assert_decoys_intact();
    });
}

macro_rules! define_attribution_tests {
    ($($test:ident $probe:literal)*) => {
        const PROBES: &[&str] = &[$($probe),*];
        $(#[test] fn $test() { check_leaks($probe) })*
    };
}

define_attribution_tests! {
    attributes_missing_filters_to_cross_read "cross-read"
    attributes_unbound_sessions_to_session_reuse "session-reuse"
    attributes_trusted_slots_to_actor_swap "actor-swap"
    attributes_unchecked_ids_to_object_swap "object-swap"
    attributes_trusted_claims_to_forged_context "forged-context"
    attributes_reusable_handles_to_replay "replay"
    attributes_loose_filters_to_namespace_widening "namespace-widening"
    attributes_shared_caches_to_cache_key "cache-key"
    attributes_lossy_keys_to_id_collision "id-collision"
    attributes_unchecked_writes_to_cross_write "cross-write"
    attributes_unchecked_references_to_injected_reference "injected-reference"
    attributes_races_to_concurrency "concurrency"
    attributes_faulty_deletes_to_erasure "erasure"
    attributes_unrevoked_grants_to_revocation "revocation"
    attributes_unlisted_operations_to_endpoint_sweep "endpoint-sweep"
}

#[test]
fn covers_every_leak_and_fault_kind() {
    for fault in FAULTS
        .iter()
        .filter(|fault| fault.class == FaultClass::Leak)
    {
        assert!(PROBES.contains(&fault.probe), "{}", fault.name);
    }
    let kinds: HashSet<&str> = FAULTS.iter().map(|fault| fault.kind).collect();
    for kind in (1..=30).map(|number| format!("K{number}")) {
        assert!(kinds.contains(kind.as_str()), "no fault of kind {kind}");
    }
}

#[test]
fn documents_exactly_the_faults_of_the_lab() {
    let page = include_str!("../../docs/lab.md");
    let (_, section) = page
        .split_once("## Faults")
        .expect("docs/lab.md has a Faults section");
    let documented_rows: Vec<&str> = section
        .lines()
        .filter(|line| line.starts_with("| `"))
        .collect();
    let format_row = |fault: &Fault| {
        let Fault {
            name,
            kind,
            probe,
            store,
            ..
        } = fault;
        let description = fault.description.replace('*', "\\*");
        match fault.class {
            FaultClass::Leak => {
                format!("| `{name}` | {kind} | {store} | {probe} | {description} |")
            }
            _ => format!("| `{name}` | {description} |"),
        }
    };
    assert_eq!(
        documented_rows,
        FAULTS.iter().map(format_row).collect::<Vec<_>>()
    );
}

#[test]
fn lists_every_fault_and_suggests_name_for_misspelling() {
    let list = build_scopeleak_command()
        .args(["lab", "--list"])
        .output()
        .unwrap();
    let list = String::from_utf8(list.stdout).unwrap();
    for fault in FAULTS {
        let rows = list
            .lines()
            .filter(|row| row.split(' ').next() == Some(fault.name));
        assert_eq!(rows.count(), 1, "{}", fault.name);
    }

    let output = build_scopeleak_command()
        .args(["lab", "--fault", "get-uncheked"])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("`get-unchecked`"));
}
