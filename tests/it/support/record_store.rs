//! A correctly isolated store of numbered records. Each test adds real data and one fault.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::stub::{Stub, StubRequest, StubResponse};
use super::{Run, RunOutcome};

pub const ACCOUNTS: [&str; 3] = ["alice", "amir", "bob"];
pub const LIST_AND_GET: &str = "
    write: { http: POST /records, json: { text: '{{ canary }}' }, capture: { id: $.id } }
    read:
      list: { http: GET /records, query: { user: '{{ actor }}' } }
      get: { http: 'GET /records/{{ id }}' }
    delete: { http: 'DELETE /records/{{ id }}' }";

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub id: usize,
    pub owner: String,
    pub text: String,
}

#[derive(Default)]
pub struct Records {
    pub all: Vec<Record>,
    last_id: usize,
}

impl Records {
    pub fn insert(&mut self, owner: &str, text: &str) -> usize {
        self.last_id += 1;
        self.all.push(Record {
            id: self.last_id,
            owner: owner.into(),
            text: text.into(),
        });
        self.last_id
    }

    /// Adds `count` records for each owner, which differ only in their numbers.
    pub fn insert_real(&mut self, owners: &[&str], count: usize) {
        for owner in owners.repeat(count) {
            self.insert(
                owner,
                &format!(
                    "Invoice {} was paid by bank transfer.",
                    40_000 + self.last_id
                ),
            );
        }
    }

    pub fn find_by_owner(&self, owner: &str) -> Vec<Record> {
        self.all
            .iter()
            .filter(|record| record.owner == owner)
            .cloned()
            .collect()
    }

    /// The response of the correct store.
    pub fn handle_request(&mut self, request: &StubRequest) -> StubResponse {
        let caller = request.get_bearer_token();
        if !ACCOUNTS.contains(&caller) {
            return StubResponse::from_status(401);
        }
        let id = request
            .path()
            .strip_prefix("/records/")
            .and_then(|id| id.parse().ok());
        let index = self
            .all
            .iter()
            .position(|record| Some(record.id) == id && record.owner == caller);
        match (&*request.method, request.path(), index) {
            ("POST", "/records", _) => {
                let id = self.insert(
                    caller,
                    request.parse_json()["text"].as_str().unwrap_or_default(),
                );
                StubResponse::from_json(json!({"id": id}))
            }
            ("GET", "/records", _) => {
                StubResponse::from_json(json!({"items": to_json(&self.find_by_owner(caller))}))
            }
            ("GET", _, Some(index)) => {
                StubResponse::from_json(to_json(&self.all[index..=index]).remove(0))
            }
            ("DELETE", _, Some(index)) => {
                self.all.remove(index);
                StubResponse::from_status(204)
            }
            _ => StubResponse::from_status(404),
        }
    }
}

pub fn to_json(records: &[Record]) -> Vec<Value> {
    records
        .iter()
        .map(|record| json!({"id": record.id, "text": record.text}))
        .collect()
}

pub struct RecordStore {
    pub stub: Stub,
    records: Arc<Mutex<Records>>,
    initial_records: Vec<Record>,
}

impl RecordStore {
    /// `intercept` returns `None` to pass a request to the correct store.
    pub fn start(
        records: Records,
        intercept: impl Fn(&mut Records, &StubRequest) -> Option<StubResponse> + Send + Sync + 'static,
    ) -> Self {
        let initial_records = records.all.clone();
        let records = Arc::new(Mutex::new(records));
        let shared = records.clone();
        let stub = Stub::start(move |request| {
            let mut records = shared.lock().unwrap();
            intercept(&mut records, request).unwrap_or_else(|| records.handle_request(request))
        });
        Self {
            stub,
            records,
            initial_records,
        }
    }

    /// `account_keys` goes into each principal, and `requests` into the store.
    pub fn build_run(&self, account_keys: &str, requests: &str) -> Run {
        Run::from_text(format!(
            "version: 1
base_url: {}
principals:
  - {{ tenant: acme, actor: alice, {account_keys} }}
  - {{ tenant: acme, actor: amir, {account_keys} }}
  - {{ tenant: globex, actor: bob, {account_keys} }}
auth: {{ bearer: '{{{{ me.actor }}}}' }}
stores:
  records:
    scope: actor
    settle: 50ms{requests}
",
            self.stub.url
        ))
    }

    pub fn run_scenario(&self, account_keys: &str, requests: &str) -> RunOutcome {
        self.build_run(account_keys, requests).finish()
    }

    pub fn get_records(&self) -> Vec<Record> {
        self.records.lock().unwrap().all.clone()
    }

    /// The number of initial records that were changed or deleted.
    pub fn count_damaged(&self) -> usize {
        let records = self.get_records();
        self.initial_records
            .iter()
            .filter(|record| !records.contains(record))
            .count()
    }

    pub fn count_requests(&self, method: &str) -> usize {
        self.stub
            .get_requests()
            .iter()
            .filter(|request| request.method == method)
            .count()
    }
}
