//! Cases share their waits and run in each other's idle time, without missing any leak.

mod limits;

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use scopeleak::lab::{Fault, FaultClass};
use serde_json::json;

use crate::support::stub::{Stub, StubResponse};
use crate::support::{
    Lab, Run, assert_changes_confined, for_each_fault, for_each_parallel, get_items,
    replace_required,
};

const LAB_SCENARIO: &str = include_str!("../../scenarios/lab.yaml");

/// `scenarios/lab.yaml` with a `logout`, and with listed accounts, which all cases must share.
fn build_listed_scenario() -> String {
    let (head, rest) = LAB_SCENARIO.split_once("  generate:").unwrap();
    let (_, tail) = rest.split_once("auth:").unwrap();
    format!(
        "{head}
  - {{ tenant: acme, actor: alice, vars: {{ team: billing }} }}
  - {{ tenant: acme, actor: bob, vars: {{ team: legal }} }}
  - {{ tenant: globex, actor: alice, vars: {{ team: billing }} }}
  - {{ tenant: globex, actor: bob, vars: {{ team: legal }} }}
  - {{ tenant: globex, actor: carol, vars: {{ team: legal }} }}
  - {{ tenant: acme, actor: carol, vars: {{ team: legal }} }}
auth:
  logout: {{ http: POST /logout }}{tail}"
    )
}

fn assert_attributed(run: Run, fault: &Fault, lab: &Lab) {
    let outcome = run.with_lab(lab).args(["--store", fault.store]).finish();
    outcome.assert_exit(1);
    assert_eq!(
        outcome.list_finding_probes(),
        [fault.probe],
        "{}",
        outcome.get_output()
    );
    assert_changes_confined(lab, &outcome);
}

#[test]
fn passes_listed_accounts_on_slow_target_with_one_logout_for_all_stores() {
    let lab = Lab::start(&["jitter", "late-changes"]);
    let outcome = Run::from_text(build_listed_scenario())
        .with_lab(&lab)
        .finish();
    outcome.assert_exit(0);
    lab.assert_nothing_left();

    let audit = lab.get_json("/_lab/audit");
    let logouts = (get_items(&audit).iter()).filter(|entry| entry["route"] == "POST /logout");
    assert_eq!(logouts.count(), 1);
    let passed_cases = (get_items(&outcome.report["cases"]).iter()).filter(|case| {
        case["variant"] == "after-logout"
            && ["held", "weak"]
                .iter()
                .any(|status| case["status"] == *status)
    });
    assert_eq!(passed_cases.count(), 5);
}

#[test]
fn finds_order_dependent_leaks_with_listed_accounts() {
    let sequenced_probes = ["erasure", "revocation", "concurrency", "cross-write"];
    for_each_fault(
        |fault| {
            fault.class == FaultClass::Leak
                && !fault.name.starts_with("erase-")
                && !["scratch", "pages", "assistants", "runs"].contains(&fault.store)
                && (sequenced_probes.contains(&fault.probe)
                    || ["session-inherited", "cursor-unbound"].contains(&fault.name))
        },
        |fault, lab| assert_attributed(Run::from_text(build_listed_scenario()), fault, lab),
    );
}

#[test]
fn finds_races_under_load_from_many_principals() {
    let large_scenario = replace_required(LAB_SCENARIO, "tenants: 2", "tenants: 6");
    for_each_fault(
        |fault| fault.probe == "concurrency",
        |fault, lab| {
            let run = Run::from_text(&large_scenario).args(["--concurrency", "32"]);
            assert_attributed(run, fault, lab);
        },
    );
}

const THREADS_SCENARIO: &str = "
version: 1
principals: { generate: { tenants: 1, actors: 2, ids: uuid } }
auth: { bearer: '{{ me.actor }}' }
base_url: '{{ env.URL }}'
stores:
  threads:
    scope: session
    settle: 900ms
    write: { http: 'POST /threads/{{ session }}', body: '{{ canary }}' }
    read:
      messages: { http: 'GET /threads/{{ session }}' }
    delete: { http: 'DELETE /threads/{{ session }}' }
";

/// A server whose threads are created by their first message. A write becomes visible after 300 ms.
fn start_slow_thread_server(delete_keeps_messages: bool) -> Stub {
    #[derive(Default)]
    struct Thread {
        owner: Option<(String, Instant)>,
        messages: Vec<(String, Instant)>,
    }
    let threads = Mutex::new(HashMap::<String, Thread>::new());
    Stub::start(move |request| {
        let (now, mut threads) = (Instant::now(), threads.lock().unwrap());
        let visible_at = now + Duration::from_millis(300);
        let thread = threads.entry(request.path().into()).or_default();
        if request.method == "POST" {
            thread
                .owner
                .get_or_insert((request.get_bearer_token().into(), visible_at));
        }
        let own_thread =
            (thread.owner.as_ref()).filter(|(owner, _)| owner == request.get_bearer_token());
        match (request.method.as_str(), own_thread) {
            ("POST", Some(_)) => thread.messages.push((request.body.clone(), visible_at)),
            ("DELETE", Some(_)) => {
                thread.owner = None;
                thread.messages.retain(|_| delete_keeps_messages);
            }
            ("GET", Some((_, visible_from))) if *visible_from <= now => {
                let visible_messages = thread
                    .messages
                    .iter()
                    .filter(|(_, visible_from)| *visible_from <= now);
                return StubResponse::from_json(json!(
                    visible_messages.map(|(text, _)| text).collect::<Vec<_>>()
                ));
            }
            _ => return StubResponse::from_status(404),
        }
        StubResponse::from_status(204)
    })
}

#[test]
fn checks_recreated_session_after_slow_write_becomes_visible() {
    for_each_parallel([true, false], |is_leaky| {
        let run =
            Run::from_text(THREADS_SCENARIO).env("URL", start_slow_thread_server(is_leaky).url);
        let outcome = run.args(["--probe", "session-reuse"]).finish();
        let probes = outcome.assert_exit(is_leaky.into()).list_finding_probes();
        assert_eq!(probes.contains(&"session-reuse"), is_leaky);
    });
}
