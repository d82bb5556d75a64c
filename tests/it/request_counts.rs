//! How many requests, logins and connections a run uses. The benchmarks measure time.

mod capacity;

use std::collections::HashSet;

use serde_json::json;

use crate::support::notes::{self, Notes};
use crate::support::stub::{Stub, StubResponse};
use crate::support::{Lab, Run};

fn count_principals(history: &str) -> u64 {
    let lines = history.lines();
    lines
        .filter(|line| line.starts_with("{\"principal\""))
        .count() as u64
}

#[test]
fn reports_all_model_calls_and_makes_about_100_for_one_chat_path() {
    let lab = Lab::start(&[]);
    let run = Run::from_file("scenarios/lab-demo.yaml").with_lab(&lab);
    let outcome = run.args(["--store", "chat"]).finish();
    let call_count = lab.get_json("/_lab/counts")["model_calls"]
        .as_u64()
        .unwrap();
    // Timing decides how many controls are shared, so the count varies by a few.
    assert!((1..=110).contains(&call_count), "{call_count}");
    // An aborted request may never reach the model.
    let reported_count = outcome.assert_exit(0).report["counts"]["model_calls"].as_u64();
    assert!(
        (call_count..=call_count + 2).contains(&reported_count.unwrap()),
        "{reported_count:?}"
    );
}

#[test]
fn logs_in_once_per_principal_and_reuses_connections() {
    let store = Notes::default();
    let stub = Stub::start(move |request| match request.path() {
        "/login" => StubResponse::from_json(json!({ "token": request.body })),
        _ => store.handle_request(
            request
                .get_bearer_token()
                .strip_prefix("user-")
                .map(Into::into),
            request,
        ),
    });
    let head = "
principals: { generate: { actors: 12, ids: uuid } }
auth:
  login: { http: POST /login, body: 'user-{{ me.actor }}', capture: { token: $.token } }
  bearer: '{{ me.token }}'";
    let run = Run::from_text(notes::build_notes_scenario(&stub.url, head));
    let arguments = [
        "--probe",
        "cross-read",
        "--probe",
        "replay",
        "--pairs",
        "all",
    ];
    run.args(arguments)
        .args(["--concurrency", "1"])
        .finish()
        .assert_exit(0);
    assert_eq!(stub.get_requests_to("/login").len(), 12);
    let requests = stub.get_requests_to("/notes");
    let connections: HashSet<usize> = requests.iter().map(|request| request.connection).collect();
    assert!(requests.len() > 12 * 12);
    assert_eq!(connections.len(), 12);
}

#[test]
fn assumes_role_once_per_principal_for_all_stores() {
    let lab = Lab::start(&[]);
    let run = Run::from_file("scenarios/lab-agentcore.yaml").with_lab(&lab);
    let outcome = run.args(["--probe", "actor-swap"]).finish();
    let history = outcome.assert_exit(0).read_file("history.jsonl");
    let principal_count = count_principals(&history);
    assert!(principal_count > 0);
    assert_eq!(lab.get_json("/_lab/aws/assume_role"), principal_count);
}
