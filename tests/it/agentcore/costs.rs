//! The calls that a run makes, and that AWS bills or limits.

use super::{assert_clean_pass, build_records_scenario};
use crate::support::{Lab, Run, get_items, replace_required};

fn count_calls(lab: &Lab, operation: &str) -> u64 {
    let usage = lab.get_json("/_lab/aws/operations");
    usage[operation]["count"].as_u64().unwrap_or(0)
}

#[test]
fn keeps_one_store_within_call_budget_and_near_its_plan() {
    let (scenario, lab) = (build_records_scenario("facts-0000000001"), Lab::start(&[]));
    assert_clean_pass(&lab, &Run::from_text(&scenario).with_lab(&lab).finish());
    let search_count = count_calls(&lab, "RetrieveMemoryRecords");
    assert!((1..=200).contains(&search_count), "{search_count}");
    let operations = lab.get_json("/_lab/aws/operations");
    let counts = (operations.as_object().unwrap().values()).map(|usage| usage["count"].as_u64());
    assert!(counts.sum::<Option<u64>>().unwrap() <= 1500, "{operations}");

    let plan = Run::from_text(&scenario).plan().assert_exit(0).get_output();
    let (_, cost_line) = plan.split_once("Billed calls: about ").expect(&plan);
    let planned_count: u64 = cost_line.split(' ').next().unwrap().parse().unwrap();
    assert!(
        planned_count.abs_diff(search_count) < search_count / 2,
        "{plan}"
    );
    let cost = format!("${:.2} a run", planned_count as f64 * 0.0005 + 1e-9);
    assert!(
        cost_line.contains(&cost) && cost_line.contains("2026"),
        "{plan}"
    );
}

#[test]
fn lists_pooled_namespaces_once_and_deletes_in_batches() {
    let scenario = build_records_scenario("pooled-0000000004");
    let scenario = replace_required(&scenario, "/facts/", "/episodes/{{ session }}/");
    let scenario = replace_required(&scenario, "holds: records", "holds: extracted");
    let lab = Lab::start(&[]);
    let filters = ["--probe", "cross-read", "--path", "list"];
    let outcome = Run::from_text(scenario)
        .with_lab(&lab)
        .args(filters)
        .finish();
    assert_clean_pass(&lab, &outcome);
    assert_eq!(count_calls(&lab, "DeleteMemoryRecord"), 0);
    assert_eq!(count_calls(&lab, "BatchDeleteMemoryRecords"), 4);
    // In each of two rounds, four actors each list their sessions and their own path, and one of
    // them lists the two pools. The first round also lists a session.
    let history = outcome.read_file("history.jsonl");
    let lines = history
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    let events = serde_json::Value::Array(lines.collect());
    let mut paths = get_items(&events)
        .iter()
        .filter_map(|event| event.get("path"));
    let search_index = paths
        .position(|path| path["name"] == "find-derived")
        .unwrap();
    let searches =
        (get_items(&events).iter()).filter(|event| event["operation"]["path"] == search_index);
    let request_counts =
        searches.map(|event| event["operation"]["observation"]["requests"].as_u64());
    assert_eq!(
        request_counts.sum::<Option<u64>>(),
        Some(2 * (4 * 2 + 2) + 4)
    );
}
