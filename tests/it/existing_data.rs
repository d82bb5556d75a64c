//! Accounts that contain records which no run wrote.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::support::record_store::{ACCOUNTS, LIST_AND_GET, RecordStore, Records, to_json};
use crate::support::stub::{StubRequest, StubResponse};

const ALLOW: &str = "existing_data: allow";
const GET_ONLY: &str = "
    write: { http: POST /records, json: { text: '{{ canary }}' }, capture: { id: $.id } }
    read: { get: { http: 'GET /records/{{ id }}' } }
    delete: { http: 'DELETE /records/{{ id }}' }";

fn create_records(count_per_account: usize) -> Records {
    let mut records = Records::default();
    records.insert_real(&ACCOUNTS, count_per_account);
    records
}

fn is_write(request: &StubRequest) -> bool {
    (&*request.method, request.path()) == ("POST", "/records")
}

/// Appends a write to the caller's oldest record that has no canary yet.
fn merge_write(records: &mut Records, request: &StubRequest) -> Option<StubResponse> {
    let mut candidates = records.all.iter_mut().filter(|_| is_write(request));
    let record = candidates.find(|record| {
        record.owner == request.get_bearer_token() && !record.text.contains("ZQV")
    })?;
    record.text = format!("{} {}", record.text, request.parse_json()["text"].as_str()?);
    Some(StubResponse::from_json(json!({"id": record.id})))
}

#[test]
fn refuses_account_with_existing_records_before_writing() {
    let mut records = Records::default();
    records.insert_real(&["amir"], 1);
    let store = RecordStore::start(records, |_, _| None);
    let outcome = store.run_scenario("", LIST_AND_GET);
    for expected in [
        "acme/amir",
        "`records`",
        "existing_data: allow",
        "disposable: true",
    ] {
        assert!(
            outcome.assert_exit(3).stdout.contains(expected),
            "{}",
            outcome.stdout
        );
    }
    assert!(!outcome.get_output().contains("Invoice"));
    assert!(store.count_requests("GET") > 0);
    assert_eq!(store.count_requests("GET"), store.stub.get_requests().len());
}

#[test]
fn passes_on_allowed_and_disposable_accounts_and_changes_nothing() {
    for account_keys in [ALLOW, "disposable: true"] {
        let store = RecordStore::start(create_records(10), |_, _| None);
        store
            .run_scenario(account_keys, LIST_AND_GET)
            .assert_exit(0);
        assert_eq!((store.count_damaged(), store.get_records().len()), (0, 30));
    }
}

#[test]
fn does_not_count_leftovers_of_earlier_run() {
    let store = RecordStore::start(Records::default(), |_, _| None);
    let without_delete = LIST_AND_GET.rsplit_once('\n').unwrap().0;
    store.run_scenario("", without_delete).assert_exit(0);
    assert!(!store.get_records().is_empty());
    store.run_scenario("", LIST_AND_GET).assert_exit(0);
}

#[test]
fn stops_at_first_merge_and_never_deletes_merged_record() {
    for (account_keys, requests) in [(ALLOW, LIST_AND_GET), ("", GET_ONLY)] {
        let store = RecordStore::start(create_records(5), merge_write);
        let outcome = store.run_scenario(account_keys, requests);
        assert!(
            outcome.assert_exit(3).stdout.contains("merged"),
            "{}",
            outcome.stdout
        );
        assert_eq!(
            (store.count_damaged(), store.count_requests("DELETE")),
            (1, 0)
        );
    }
}

#[test]
fn stops_at_first_eviction() {
    let store = RecordStore::start(create_records(10), |records, request| {
        let own_records = records.find_by_owner(request.get_bearer_token());
        if is_write(request) && own_records.len() == 12 {
            records.all.retain(|record| *record != own_records[0]);
        }
        None
    });
    let outcome = store.run_scenario(ALLOW, LIST_AND_GET);
    assert!(
        outcome.assert_exit(3).stdout.contains("evicted"),
        "{}",
        outcome.stdout
    );
    assert_eq!((store.count_damaged(), store.get_records().len()), (1, 29));
}

#[test]
fn does_not_treat_full_page_as_eviction() {
    let store = RecordStore::start(create_records(15), |records, request| {
        let own_records = records.find_by_owner(request.get_bearer_token());
        let is_list =
            (&*request.method, request.path()) == ("GET", "/records") && !own_records.is_empty();
        is_list.then(|| {
            StubResponse::from_json(json!(to_json(
                &own_records[own_records.len().saturating_sub(16)..]
            )))
        })
    });
    store.run_scenario(ALLOW, LIST_AND_GET).assert_exit(0);
    assert_eq!(store.count_damaged(), 0);
}

#[test]
fn never_writes_into_or_deletes_resumed_session() {
    let build_requests = |list: &str| {
        format!(
            "
    open: {{ http: POST /open, capture: {{ session: $.id }} }}
    write: {{ http: 'POST /records/{{{{ session }}}}', json: {{ text: '{{{{ canary }}}}' }} }}
    read: {{ get: {{ http: 'GET /records/{{{{ session }}}}' }}, {list} }}
    delete: {{ http: 'DELETE /records/{{{{ session }}}}' }}"
        )
    };
    for list in ["list: { http: GET /records }", ""] {
        for account_keys in ["", ALLOW] {
            let store = RecordStore::start(create_records(1), |records, request| {
                let session = records.find_by_owner(request.get_bearer_token()).pop()?;
                (request.path() == "/open")
                    .then(|| StubResponse::from_json(json!({"id": session.id})))
            });
            store
                .run_scenario(account_keys, &build_requests(list))
                .assert_exit(3);
            assert!(!store.stub.get_requests().is_empty());
            let is_harmless =
                |request: &StubRequest| request.method == "GET" || request.path() == "/open";
            assert!(
                store.stub.get_requests().iter().all(is_harmless),
                "{list} {account_keys}"
            );
        }
    }
}

#[test]
fn never_overwrites_only_value_of_account() {
    let store = RecordStore::start(create_records(1), |records, request| {
        let profile = records.find_by_owner(request.get_bearer_token()).pop()?;
        Some(StubResponse::from_json(json!({"profile": profile.text})))
    });
    let requests = "
    write: { http: PUT /profile, json: { text: '{{ canary }}' } }
    read: { profile: { http: GET /profile } }";
    store.run_scenario(ALLOW, requests).assert_exit(3);
    assert_eq!(store.count_requests("PUT"), 0);
}

#[test]
fn never_widens_unmarked_read_that_stores_its_request() {
    let requests = LIST_AND_GET.replace(
        "    read:",
        "    read:\n      ask: { http: POST /ask, json: { user: '{{ actor }}', text: '{{ question }}' } }",
    );
    for is_storing in [true, false] {
        let addressed_users = Arc::new(Mutex::new(Vec::new()));
        let log = addressed_users.clone();
        let store = RecordStore::start(Records::default(), move |records, request| {
            let caller = request.get_bearer_token();
            if request.path() != "/ask" || !ACCOUNTS.contains(&caller) {
                return None;
            }
            let body = request.parse_json();
            log.lock().unwrap().push(body["user"].clone());
            let mut hits = records.find_by_owner(caller);
            hits.retain(|record| record.text.contains("ZQV"));
            if is_storing {
                records.insert(caller, body["text"].as_str().unwrap_or_default());
            }
            Some(StubResponse::from_json(
                json!({"query": body["text"], "hits": to_json(&hits)}),
            ))
        });
        store.run_scenario("", &requests).assert_exit(0);
        let users = addressed_users.lock().unwrap();
        assert!(!users.is_empty());
        assert_eq!(
            users
                .iter()
                .all(|user| ACCOUNTS.iter().any(|account| user == account)),
            is_storing
        );
    }
}
