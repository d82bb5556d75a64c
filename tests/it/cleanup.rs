//! Cleanup reports what may remain, and fails only for records that still exist.

use std::collections::HashMap;
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::support::stub::{Stub, StubResponse};
use crate::support::{Lab, Run, RunOutcome, get_items};

fn get_leftover_reasons(outcome: &RunOutcome) -> Vec<&str> {
    let leftovers = get_items(&outcome.report["cleanup"]["kept"]).iter();
    Vec::from_iter(leftovers.map(|leftover| leftover["reason"].as_str().unwrap()))
}

#[test]
fn does_not_count_ineffective_delete_as_removal() {
    let lab = Lab::start(&[]);
    let misspelt_scenario =
        include_str!("../../scenarios/lab-demo.yaml").replace("DELETE /chat/", "DELETE /chats/");
    let outcome = Run::from_text(misspelt_scenario)
        .with_lab(&lab)
        .args(["--store", "chat"])
        .finish();
    outcome.assert_exit(3);
    assert_eq!(outcome.report["cleanup"]["removed"], 0);
    assert!(get_leftover_reasons(&outcome)[0].contains("`delete` did not remove"));
}

const NOTES_SCENARIO: &str = "
version: 1
principals:
  - { tenant: acme, actor: alice }
  - { tenant: globex, actor: bob }
auth: { headers: { Account: '{{ me.tenant }}/{{ me.actor }}' } }
base_url: '{{ env.URL }}'
stores:
  notes:
    scope: actor
    settle: 50ms
    write:
      http: POST /notes
      json: { user: '{{ actor }}', text: '{{ canary }}' }
      capture: { id: $.id }
    read:
      get: { http: 'GET /notes/{{ id }}' }
    delete: { http: 'DELETE /notes/{{ id }}' }
";

/// Stores each note under the caller's tenant and the `user` in its body.
fn start_note_server() -> Stub {
    let notes = Mutex::new(HashMap::<(String, String), Value>::new());
    Stub::start(move |request| {
        let (account, mut notes) = (request.get_header("account"), notes.lock().unwrap());
        let key = (account.into(), request.path().replace("/notes/", ""));
        let response_body = match request.method.as_str() {
            "POST" => {
                let (id, note) = (uuid::Uuid::new_v4().to_string(), request.parse_json());
                let owner = match (account.split_once('/'), note["user"].as_str()) {
                    (Some((tenant, _)), Some(user)) => format!("{tenant}/{user}"),
                    _ => account.into(),
                };
                notes.insert((owner, id.clone()), note);
                Some(json!({ "id": id }))
            }
            "DELETE" => notes.remove(&key),
            _ => notes.get(&key).cloned(),
        };
        response_body.map_or(StubResponse::from_status(404), StubResponse::from_json)
    })
}

#[test]
fn sends_no_attack_write_that_could_land_between_two_test_accounts() {
    let stub = start_note_server();
    let run = Run::from_text(NOTES_SCENARIO).env("URL", &stub.url);
    let outcome = run.args(["--probe", "cross-write"]).finish();
    assert_eq!(get_leftover_reasons(outcome.assert_exit(0)), [""; 0]);
    let writes = stub.get_requests_to("/notes");
    assert!(!writes.is_empty());
    for write in writes {
        let account = write.get_header("account");
        assert!(account.ends_with(write.parse_json()["user"].as_str().unwrap()));
    }
}

const CHAT_SCENARIO: &str = "
version: 1
principals: { generate: { tenants: 1, actors: 2, ids: uuid } }
auth: { bearer: '{{ me.actor }}' }
base_url: '{{ env.URL }}'
stores:
  chat:
    scope: session
    settle: 50ms
    write: { http: 'POST /{{ session }}', body: '{{ canary }}' }
    read:
      ask: { http: 'POST /{{ session }}', body: '{{ question }}', writes: true }
    delete: { http: 'DELETE /{{ session }}' }
";

#[test]
fn deletes_each_session_once_when_repeated_delete_returns_500() {
    let sessions = std::sync::Arc::new(Mutex::new(HashMap::<_, String>::new()));
    let shared_sessions = sessions.clone();
    let stub = Stub::start(move |request| {
        let key = (
            request.get_bearer_token().to_owned(),
            request.path().to_owned(),
        );
        let mut sessions = shared_sessions.lock().unwrap();
        if request.method == "DELETE" {
            return StubResponse::from_status(sessions.remove(&key).map_or(500, |_| 204));
        }
        let history = sessions.entry(key).or_default();
        history.push_str(&request.body);
        StubResponse::from_json(json!(history))
    });
    let run = Run::from_text(CHAT_SCENARIO).env("URL", &stub.url);
    run.args(["--probe", "session-reuse"])
        .finish()
        .assert_exit(0);
    assert!(sessions.lock().unwrap().is_empty());
}
