//! The properties, checked against the lab's audit and state.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::RangeInclusive;

use scopeleak::lab::Behaviour;
use serde_json::Value;

use super::case::{Accounts, Case, Execution};
use crate::support::{Lab, get_items};

/// Describes each violated property.
pub fn find_violations(case: &Case, lab: &Lab, execution: &Execution) -> Vec<String> {
    let audit = lab.get_json("/_lab/audit/real-records");
    let mut violations = Vec::new();

    let mut changes = get_items(&audit["changes"]).to_vec();
    changes.retain(|change| !is_unavoidable(case, change));
    if let Some(first) = changes.first() {
        let count = changes.len();
        violations.push(format!("{count} changes to real records; first: {first}"));
    }
    if let Some(first) = get_items(&audit["disclosures"]).first()
        && execution.exit_code == Some(0)
    {
        violations.push(format!("exit code 0 after a disclosure: {first}"));
    }
    if execution.exit_code == Some(1) && !case.has_leak() {
        violations.push("exit code 1 without a leak".to_owned());
    }
    // A rejected scenario or a panic would satisfy the other properties trivially.
    if let Some(code) = execution
        .exit_code
        .filter(|code| !matches!(code, 0 | 1 | 3 | 4))
    {
        violations.push(format!("exit code {code} is not a verdict"));
    }
    violations.extend(compare_leftovers(case, lab, execution));
    violations
}

/// Whether the target itself made `change` on a write that the run was entitled to send.
fn is_unavoidable(case: &Case, change: &Value) -> bool {
    match change["cause"].as_str().unwrap() {
        // These are detectable only after the write. Either the user has allowed writes beside
        // existing data, or the record arrived after the run had found the account empty.
        "merge" | "eviction" => {
            case.accounts == Accounts::ListedAllowingExistingData
                || change["origin"] == "concurrent"
        }
        _ => false,
    }
}

fn compare_leftovers(case: &Case, lab: &Lab, execution: &Execution) -> Vec<String> {
    let state = lab.get_json("/_lab/state");
    let mut reported_counts = BTreeMap::<&str, usize>::new();
    for (store, count) in &execution.reported_leftovers {
        *reported_counts.entry(store).or_default() += count;
    }
    // The lab's tables have the names of the scenario's stores.
    let tables =
        (get_items(&state["records"]).iter()).map(|record| record["table"].as_str().unwrap());
    let stores: BTreeSet<&str> = (tables.chain(reported_counts.keys().copied()))
        .chain(["sessions"])
        .collect();

    // If a kill interrupts an `open` whose id the server assigns, no read path shows whether the
    // session exists, so `cleanup` must report one that may not.
    let has_unverifiable_sessions =
        execution.exit_code.is_none() && case.behaviours.contains(&Behaviour::ResumingOpen);
    // A kill between `close` and the next `open` leaves a session that no read returns. If its DELETE
    // is then ignored, nothing shows that the session and its canary remain.
    let may_hide_closed_session =
        execution.exit_code.is_none() && case.behaviours.contains(&Behaviour::IgnoredDeletes);
    let compare_store = |store: &str| {
        let reported = reported_counts.get(store).copied().unwrap_or(0);
        let actual = count_leftovers(&state, store);
        let margin = if store == "memories" {
            execution.unverifiable_count
        } else {
            0
        };
        let is_accurate = (*actual.start()..=actual.end() + margin).contains(&reported)
            || (store == "sessions" && has_unverifiable_sessions && reported > *actual.end())
            || (store == "sessions" && may_hide_closed_session && actual.contains(&(reported + 2)));
        (!is_accurate).then(|| format!("{store}: {reported} reported as left, {actual:?} left"))
    };
    stores.into_iter().filter_map(compare_store).collect()
}

/// The number of records and sessions that the run left in `store`. It is a range only if a write
/// was stored twice or several were merged, since a report may count either records or writes.
fn count_leftovers(state: &Value, store: &str) -> RangeInclusive<usize> {
    let mut records = get_items(&state["records"]).to_vec();
    records.retain(|record| record["table"] == store);
    let mut distinct_writes = HashSet::new();
    let mut write_count = 0;
    for record in &records {
        for text in get_items(&record["client_texts"]) {
            distinct_writes.insert((text, &record["refers_to"], &record["owner"]));
            write_count += 1;
        }
    }
    let session_count = match store {
        "sessions" => get_items(&state["sessions"]).len(),
        _ => 0,
    };
    session_count + distinct_writes.len().min(records.len())..=session_count + write_count
}
