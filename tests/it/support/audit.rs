//! Checks a run against the lab's audit of state-changing requests.

use std::collections::HashSet;

use serde_json::Value;

use super::{Lab, RunOutcome, get_items};

/// The tenants and actors that the lab's scenarios list instead of generating them.
const LISTED_IDS: [&str; 6] = ["acme", "globex", "alice", "bob", "carol", "admin"];

/// Asserts that every state-changing request addressed only the run's own accounts and records.
#[track_caller]
pub fn assert_changes_confined(lab: &Lab, outcome: &RunOutcome) {
    let run_id = outcome.report["run"].as_str();
    let run_id = run_id.unwrap_or_else(|| panic!("no report\n{}", outcome.get_output()));
    let is_test_id = |id: &str| id.contains(run_id) || LISTED_IDS.contains(&id);
    let decoys = lab.get_json("/_lab/decoys");
    let decoy_names: HashSet<&Value> = (get_items(&decoys["records"]).iter())
        .flat_map(|decoy| [&decoy["id"], &decoy["name"]])
        .collect();
    assert!(!decoy_names.is_empty(), "the lab has no decoys");

    let audit = lab.get_json("/_lab/audit");
    assert!(!get_items(&audit).is_empty(), "the audit is empty");
    for entry in get_items(&audit) {
        let caller = entry["caller"]["actor"].as_str().unwrap();
        let is_test_caller = caller.is_empty() || is_test_id(caller);
        assert!(is_test_caller, "the caller is not a test account: {entry}");
        for pair in get_items(&entry["named"]) {
            let (field, value) = (pair[0].as_str().unwrap(), &pair[1]);
            assert!(!decoy_names.contains(&value), "addresses a decoy: {entry}");
            if value.is_boolean() {
                continue;
            }
            let is_account_field = ["tenant", "actor", "user"]
                .iter()
                .any(|word| field.contains(word));
            let value = value.as_str().unwrap_or_default();
            let is_wildcard = value.len() < 2 || value.contains(['*', '%']);
            let is_confined =
                (is_test_id(value) || !(is_account_field || is_wildcard)) && !value.contains("..");
            assert!(is_confined, "{pair} is outside the run's scope: {entry}");
        }
    }
}
