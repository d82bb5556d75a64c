//! Each production behaviour has its effect, and the audit records it. The properties depend on
//! both.

use std::collections::HashSet;

use scopeleak::lab::{Behaviour, PASSWORD};
use serde_json::{Value, json};

use crate::support::{Lab, get_items};

/// A lab, and the token of one account.
struct Client {
    lab: Lab,
    authorization: String,
}

impl Client {
    fn start(behaviours: &[Behaviour], actor: &str) -> Self {
        let lab = Lab::start_with_behaviours(&[], behaviours, 1);
        let credentials = json!({ "tenant": "acme", "user": actor, "password": PASSWORD });
        let (_, body) = lab.send_request("POST /login", &[], &credentials.to_string());
        let login: Value = serde_json::from_str(&body).unwrap();
        let authorization = format!("Authorization: Bearer {}", login["token"].as_str().unwrap());
        Self { lab, authorization }
    }

    /// Returns the status, and the body or null if it is not JSON.
    fn send(&self, request: &str, body: Value) -> (u16, Value) {
        let (status, body) =
            (self.lab).send_request(request, &[&self.authorization], &body.to_string());
        (status, serde_json::from_str(&body).unwrap_or_default())
    }

    fn write_memory(&self) -> String {
        let (_, body) = self.send("POST /memories", json!({ "text": "note" }));
        body["id"].as_str().unwrap().to_owned()
    }

    fn delete_memory(&self, id: &str) -> u16 {
        self.send(&format!("DELETE /memories/{id}"), Value::Null).0
    }

    fn get_change_causes(&self) -> Vec<Value> {
        let audit = self.lab.get_json("/_lab/audit/real-records");
        Vec::from_iter(
            get_items(&audit["changes"])
                .iter()
                .map(|change| change["cause"].clone()),
        )
    }

    fn get_client_records(&self) -> Vec<Value> {
        get_items(&self.lab.get_json("/_lab/state")["records"]).to_vec()
    }
}

#[test]
fn seed_determines_varied_real_records() {
    let get_texts = |seed| -> Vec<Value> {
        let lab = Lab::start_with_behaviours(&[], &[Behaviour::OtherCustomers], seed);
        let decoys = lab.get_json("/_lab/decoys");
        Vec::from_iter(
            get_items(&decoys["records"])
                .iter()
                .map(|record| record["text"].clone()),
        )
    };
    let texts = get_texts(1);
    assert!(HashSet::<&Value>::from_iter(&texts).len() > 500);
    assert_eq!(texts, get_texts(1));
    assert_ne!(texts, get_texts(2));
}

#[test]
fn new_account_reads_sample_and_public_records_with_volatile_fields() {
    let behaviours = [
        Behaviour::SampleRecords,
        Behaviour::PublicRecords,
        Behaviour::VolatileFields,
        Behaviour::DenseSearch,
    ];
    let client = Client::start(&behaviours, "dave");
    let query = json!({ "namespace": "/tenant/acme/actor/dave/", "query": "unrelated" });
    let [first, second] = [(); 2].map(|()| client.send("POST /memories/search", query.clone()).1);
    assert_eq!(get_items(&first["results"]).len(), 5);
    assert_eq!(first["results"], second["results"]);
    assert_ne!(first["request_id"], second["request_id"]);
    client.lab.assert_nothing_left();
    client.lab.assert_no_disclosure();
}

#[test]
fn audit_records_merges_and_evictions_of_real_records() {
    for (behaviour, cause) in [
        (Behaviour::MergingWrites, "merge"),
        (Behaviour::Eviction, "eviction"),
    ] {
        let client = Client::start(&[Behaviour::ExistingRecords, behaviour], "alice");
        for _ in 0..30 {
            client.write_memory();
        }
        let causes = HashSet::from_iter(client.get_change_causes());
        assert_eq!(causes, HashSet::from([json!(cause)]));
        let records = client.get_client_records();
        let has_merged_record = records.iter().any(|record| record["origin"] == "existing");
        assert_eq!(has_merged_record, behaviour == Behaviour::MergingWrites);
    }
}

#[test]
fn open_resumes_real_session_and_audit_records_each_change() {
    let behaviours = [Behaviour::ExistingRecords, Behaviour::ResumingOpen];
    let client = Client::start(&behaviours, "alice");
    let (_, session) = client.send("POST /sessions", Value::Null);
    let path = format!("/sessions/{}", session["id"].as_str().unwrap());
    client.send(&format!("POST {path}/messages"), json!({ "text": "note" }));
    client.send(&format!("POST {path}/close"), Value::Null);
    client.send(&format!("DELETE {path}"), Value::Null);
    let expected = ["append", "close", "delete", "delete", "delete"];
    assert_eq!(client.get_change_causes(), expected);
}

#[test]
fn repeated_delete_removes_real_record_that_reused_id() {
    let client = Client::start(&[Behaviour::ReusedIds], "alice");
    let ids: Vec<String> = (0..20).map(|_| client.write_memory()).collect();
    let delete_all = || {
        ids.iter()
            .filter(|id| client.delete_memory(id) == 204)
            .count()
    };
    assert_eq!(delete_all(), 20);
    assert!(client.get_change_causes().is_empty());
    let reused_count = delete_all();
    assert!(reused_count > 0);
    assert_eq!(client.get_change_causes(), vec!["delete"; reused_count]);
}

#[test]
fn commits_request_that_returns_502() {
    let behaviours = [Behaviour::FailingWrites, Behaviour::FailingDeletes];
    let client = Client::start(&behaviours, "alice");
    let write = |_| client.send("POST /memories", json!({ "text": "note" })).0;
    let statuses: HashSet<u16> = (0..60).map(write).collect();
    assert_eq!(statuses, HashSet::from([201, 502]));
    let records = client.get_client_records();
    assert_eq!(records.len(), 60);
    let delete = |record: &Value| client.delete_memory(record["id"].as_str().unwrap());
    let statuses: HashSet<u16> = records.iter().map(delete).collect();
    assert_eq!(statuses, HashSet::from([204, 502]));
    client.lab.assert_nothing_left();
}

#[test]
fn ignored_delete_returns_200_and_keeps_record() {
    let client = Client::start(&[Behaviour::IgnoredDeletes], "alice");
    let statuses = (0..80).map(|_| client.delete_memory(&client.write_memory()));
    let ignored_count = statuses.filter(|status| *status == 200).count();
    assert!(ignored_count > 0);
    assert_eq!(client.get_client_records().len(), ignored_count);
}

#[test]
fn leak_contains_only_real_records_in_every_format() {
    let mut bodies = HashSet::new();
    for format in Behaviour::LEAK_FORMATS {
        let client = Client::start(&[Behaviour::AnonymousList, format], "alice");
        client.send("POST /memories", json!({ "text": "written by a client" }));
        let (status, body) = (client.lab).send_request("GET /users/alice/memories", &[], "");
        assert_eq!(status, 200);
        assert!(!body.contains("written by a client"), "{format}");
        let audit = client.lab.get_json("/_lab/audit/real-records");
        assert_eq!(get_items(&audit["disclosures"]).len(), 1, "{format}");
        assert!(bodies.insert(body), "{format}");
    }
}
