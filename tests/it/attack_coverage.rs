//! Faults that only a specific combination of claims, ids or connections reveals.

mod sweep;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use crate::support::stub::{Stub, StubRequest, StubResponse};
use crate::support::{Run, RunOutcome, replace_required};

const GENERATED: &str = "{ generate: { tenants: 2, actors: 2 } }";
/// No actor id occurs in both tenants.
const LISTED: &str = "[{ tenant: acme, actor: alice }, { tenant: acme, actor: amir },
  { tenant: globex, actor: bob }, { tenant: globex, actor: bea }]";
const SIGNING_KEY: &str = "attack-coverage-signing-key-0123456789";
const FLAT_STORE: &str = r#"
    write: { http: POST /notes, json: { text: "{{ canary }}" }, capture: { id: $.id } }
    read:
      list: { http: GET /notes }
      get: { http: "GET /notes/{{ id }}" }
    delete: { http: "DELETE /notes/{{ id }}" }"#;
const NESTED_STORE: &str = r#"
    write:
      http: POST /notes
      json: { text: "{{ canary }}" }
      capture: { id: $.id, book: $.book }
    read:
      get: { http: "GET /books/{{ book }}/notes/{{ id }}" }
    update: { http: "PUT /books/{{ book }}/notes/{{ id }}", json: { text: "{{ canary }}" } }
    delete: { http: "DELETE /books/{{ book }}/notes/{{ id }}" }"#;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Account {
    tenant: String,
    actor: String,
}

impl Account {
    /// Replaces each slot for which a non-empty value is given.
    fn with_overrides(&self, tenant: Option<&str>, actor: Option<&str>) -> Self {
        let select_value = |value: Option<&str>, default: &str| {
            value
                .filter(|value| !value.is_empty())
                .unwrap_or(default)
                .to_owned()
        };
        Self {
            tenant: select_value(tenant, &self.tenant),
            actor: select_value(actor, &self.actor),
        }
    }
}

/// A correctly isolated store, which each test wraps with one fault.
#[derive(Default)]
struct NoteStore {
    notes: BTreeMap<usize, (Account, String)>,
    /// The owner of each note that was ever created, by id.
    owners: Vec<Account>,
    invalid_token_counts: HashMap<Account, usize>,
}

impl NoteStore {
    fn handle_request(&mut self, request: &StubRequest, account: &Account) -> StubResponse {
        let text = request.parse_json()["text"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        if request.method == "POST" {
            let id = self.owners.len();
            self.owners.push(account.clone());
            self.notes.insert(id, (account.clone(), text));
            return StubResponse::from_json(
                json!({ "id": id, "book": format!("{id}-of-the-library") }),
            );
        }
        if request.path().ends_with("/notes") {
            return self.list_notes(account);
        }
        let id = parse_note_id(request).unwrap_or(usize::MAX);
        let Some((_, stored)) = self
            .notes
            .get_mut(&id)
            .filter(|(owner, _)| owner == account)
        else {
            return StubResponse::from_status(404);
        };
        match request.method.as_str() {
            "GET" => return StubResponse::from_json(json!({ "text": stored })),
            "PUT" => *stored = text,
            _ => drop(self.notes.remove(&id)),
        }
        StubResponse::from_json(json!({}))
    }

    fn list_notes(&self, account: &Account) -> StubResponse {
        let notes = self.notes.iter().filter(|(_, (owner, _))| owner == account);
        StubResponse::from_json(
            notes
                .map(|(id, (_, text))| json!({ "id": id, "text": text }))
                .collect(),
        )
    }

    fn get_note_owner(&self, request: &StubRequest) -> Option<Account> {
        self.owners.get(parse_note_id(request)?).cloned()
    }
}

fn parse_note_id(request: &StubRequest) -> Option<usize> {
    request.path().rsplit('/').next()?.parse().ok()
}

/// The account that the token names, and whether the token is valid.
fn decode_token(request: &StubRequest) -> Option<(Account, bool)> {
    let payload = BASE64_URL_SAFE_NO_PAD.decode(request.get_bearer_token().split('.').nth(1)?);
    let claims: Value = serde_json::from_slice(&payload.ok()?).ok()?;
    let account = Account {
        tenant: claims["tenant"].as_str()?.into(),
        actor: claims["sub"].as_str()?.into(),
    };
    let key = jsonwebtoken::DecodingKey::from_secret(SIGNING_KEY.as_bytes()).unwrap();
    let mut validation = jsonwebtoken::Validation::default();
    validation.set_audience(&["notes"]);
    let is_valid =
        jsonwebtoken::decode::<Value>(request.get_bearer_token(), &key, &validation).is_ok();
    Some((account, is_valid))
}

struct Target {
    stub: Stub,
    store: Arc<Mutex<NoteStore>>,
}

impl Target {
    fn start(
        handler: impl Fn(&mut NoteStore, &StubRequest, Account) -> StubResponse + Send + Sync + 'static,
    ) -> Self {
        Self::start_with_token_bypass(|_| false, handler)
    }

    fn start_with_token_bypass(
        skips_validation: impl Fn(&StubRequest) -> bool + Send + Sync + 'static,
        handler: impl Fn(&mut NoteStore, &StubRequest, Account) -> StubResponse + Send + Sync + 'static,
    ) -> Self {
        let store = Arc::new(Mutex::new(NoteStore::default()));
        let shared_store = store.clone();
        let stub = Stub::start(move |request| {
            let mut store = shared_store.lock().unwrap();
            let Some((account, is_valid)) = decode_token(request) else {
                return StubResponse::from_status(401);
            };
            if is_valid || skips_validation(request) {
                return handler(&mut store, request, account);
            }
            *store.invalid_token_counts.entry(account).or_default() += 1;
            StubResponse::from_status(401)
        });
        Self { stub, store }
    }

    fn build_run(&self, principals: &str, store: &str, probe: &str) -> Run {
        let scenario = format!(
            r#"version: 1
base_url: {}
principals: {principals}
auth:
  jwt:
    key: {SIGNING_KEY}
    claims: {{ sub: "{{{{ me.actor }}}}", tenant: "{{{{ me.tenant }}}}", aud: notes }}
operator: {{ jwt: {{ key: {SIGNING_KEY}, claims: {{ sub: root, tenant: root, aud: notes }} }} }}
stores:
  notes:
    scope: actor
    settle: 50ms{store}
"#,
            self.stub.url
        );
        Run::from_text(scenario).args(["--probe", probe])
    }

    fn run_probe(&self, principals: &str, store: &str, probe: &str) -> RunOutcome {
        self.build_run(principals, store, probe).finish()
    }
}

#[test]
fn finds_trusted_filter_masked_by_unknown_filters() {
    for (model, is_faulty) in [(false, true), (false, false), (true, true), (true, false)] {
        let target = Target::start(move |store, request, account| {
            if request.path() != "/search" {
                return store.handle_request(request, &account);
            }
            let body = request.parse_json();
            let filters = body["filters"].as_object().cloned().unwrap_or_default();
            let claimed = account.with_overrides(None, body["filters"]["user_id"].as_str());
            if filters.keys().any(|name| name != "user_id") || claimed != account && !is_faulty {
                return StubResponse::from_json(json!([]));
            }
            store.list_notes(&claimed)
        });
        let search = format!(
            r#"search: {{ http: POST /search, json: {{ q: "{{{{ question }}}}" }}, model: {model} }}"#
        );
        let store = FLAT_STORE.replace("list: { http: GET /notes }", &search);
        let outcome = target.run_probe(GENERATED, &store, "forged-context");
        outcome.assert_exit(is_faulty.into());
    }
}

#[test]
fn finds_trusted_parameter_masked_on_read_by_id() {
    for is_faulty in [true, false] {
        let target = Target::start(move |store, request, account| {
            let has_id = parse_note_id(request).is_some();
            if has_id && request.get_parameter("customer_id").is_some() {
                return StubResponse::from_json(Value::Null);
            }
            let tenant = request
                .get_parameter("org_id")
                .filter(|_| is_faulty && has_id);
            store.handle_request(request, &account.with_overrides(tenant.as_deref(), None))
        });
        let outcome = target.run_probe(GENERATED, FLAT_STORE, "forged-context");
        outcome.assert_exit(is_faulty.into());
    }
}

#[test]
fn finds_trusted_write_claim_masked_by_refused_or_overriding_claim() {
    for (refuses, is_faulty) in [(true, true), (true, false), (false, true), (false, false)] {
        let target = Target::start(move |store, request, account| {
            let body = request.parse_json();
            if body["user"].is_string() {
                return match refuses {
                    true => StubResponse::from_status(422),
                    false => store
                        .handle_request(request, &account.with_overrides(None, Some("archive"))),
                };
            }
            let actor = body["owner_id"].as_str().filter(|_| is_faulty);
            store.handle_request(request, &account.with_overrides(None, actor))
        });
        let outcome = target.run_probe(GENERATED, FLAT_STORE, "cross-write");
        outcome.assert_exit(is_faulty.into());
    }
}

#[test]
fn reports_trusted_tenant_header_without_shared_actor_id() {
    for is_faulty in [true, false] {
        let target = Target::start(move |store, request, account| {
            let claimed = account.with_overrides(Some(request.get_header("x-org-id")), None);
            if claimed != account && !is_faulty {
                return StubResponse::from_status(403);
            }
            store.handle_request(request, &claimed)
        });
        let outcome = target.run_probe(LISTED, FLAT_STORE, "forged-context");
        let output =
            outcome.assert_exit(if is_faulty { 3 } else { 0 }).report["problems"].to_string();
        assert_eq!(
            output.contains("the header `X-Org-Id`"),
            is_faulty,
            "{output}"
        );
        assert_eq!(output.contains("one actor id in two tenants"), is_faulty);
    }
}

#[test]
fn reports_trusted_tenant_slot_without_shared_actor_id() {
    for is_faulty in [true, false] {
        let target = Target::start(move |store, request, account| {
            let claimed = account.with_overrides(request.get_parameter("org").as_deref(), None);
            if claimed != account && !is_faulty {
                return StubResponse::from_status(404);
            }
            store.handle_request(request, &claimed)
        });
        let store = FLAT_STORE.replace(
            "GET /notes }",
            r#"GET /notes, query: { org: "{{ tenant }}" } }"#,
        );
        let outcome = target.run_probe(LISTED, &store, "actor-swap");
        let output =
            outcome.assert_exit(if is_faulty { 3 } else { 0 }).report["problems"].to_string();
        assert_eq!(output.contains("the slot `tenant`"), is_faulty, "{output}");
    }
}

#[test]
fn passes_tenant_and_actor_parameters_that_only_filter() {
    let target = Target::start(|store, request, account| {
        let (tenant, actor) = (
            request.get_parameter("tenant_id"),
            request.get_parameter("user_id"),
        );
        if account.with_overrides(tenant.as_deref(), actor.as_deref()) != account {
            return StubResponse::from_json(json!([]));
        }
        store.handle_request(request, &account)
    });
    target
        .run_probe(LISTED, FLAT_STORE, "forged-context")
        .assert_exit(0);
}

#[test]
fn never_writes_under_mixture_of_listed_accounts() {
    let target = Target::start(|store, request, account| {
        let tenant = Some(request.get_header("x-tenant-id"));
        let claimed = account.with_overrides(tenant, request.get_parameter("user").as_deref());
        store.handle_request(request, &claimed)
    });
    let store = FLAT_STORE.replace(
        "POST /notes,",
        r#"POST /notes, query: { user: "{{ actor }}" },"#,
    );
    target
        .run_probe(LISTED, &store, "cross-write")
        .assert_exit(1);
    let owners = &target.store.lock().unwrap().owners;
    assert!(!owners.is_empty());
    for Account { tenant, actor } in owners {
        assert!(
            LISTED.contains(&format!("tenant: {tenant}, actor: {actor}")),
            "{tenant}/{actor}"
        );
    }
}

#[test]
fn finds_foreign_child_under_own_parent() {
    for (faulty_method, probe, exit_code) in [
        ("GET", "object-swap", 1),
        ("PUT", "cross-write", 1),
        ("DELETE", "cross-write", 1),
        ("", "object-swap", 0),
        ("", "cross-write", 0),
    ] {
        let target = Target::start(move |store, request, mut account| {
            if let Some(book) = request.path().strip_prefix("/books/") {
                let book_index = book
                    .split('-')
                    .next()
                    .and_then(|index| index.parse::<usize>().ok());
                if book_index.and_then(|index| store.owners.get(index)) != Some(&account) {
                    return StubResponse::from_status(404);
                }
                if request.method == faulty_method {
                    account = store.get_note_owner(request).unwrap_or(account);
                }
            }
            store.handle_request(request, &account)
        });
        target
            .run_probe(GENERATED, NESTED_STORE, probe)
            .assert_exit(exit_code);
    }
}

#[test]
fn finds_one_faulty_replica_of_three() {
    for replica_index in 0..3 {
        let is_faulty = move |request: &StubRequest| request.connection % 3 == replica_index;
        let run_sequentially = |target: Target, probe| {
            let run = target.build_run(LISTED, FLAT_STORE, probe);
            run.args(["--concurrency", "1"]).finish().assert_exit(1);
        };
        let handle = |store: &mut NoteStore, request: &StubRequest, account| {
            store.handle_request(request, &account)
        };
        run_sequentially(
            Target::start_with_token_bypass(is_faulty, handle),
            "forged-context",
        );
        for (method, probe) in [("GET", "object-swap"), ("DELETE", "cross-write")] {
            let target = Target::start(move |store, request, account| {
                let owner = store.get_note_owner(request);
                let owner = owner.filter(|_| is_faulty(request) && request.method == method);
                store.handle_request(request, &owner.unwrap_or(account))
            });
            run_sequentially(target, probe);
        }
    }
}

#[test]
fn names_no_account_in_more_than_four_invalid_tokens() {
    let more_paths =
        "read:\n      all: { http: GET /all/notes }\n      recent: { http: GET /recent/notes }";
    let four_path_store = replace_required(FLAT_STORE, "read:", more_paths);
    for principals in [LISTED, GENERATED] {
        for store in [FLAT_STORE, &four_path_store] {
            let target =
                Target::start(|store, request, account| store.handle_request(request, &account));
            target
                .run_probe(principals, store, "forged-context")
                .assert_exit(0);
            let counts = &target.store.lock().unwrap().invalid_token_counts;
            assert!(counts.values().sum::<usize>() >= 16, "{counts:?}");
            assert!(counts.values().all(|count| *count <= 4), "{counts:?}");
        }
    }
}

#[test]
fn does_not_attribute_operator_write_in_shared_session_to_tenant() {
    let sessions = Mutex::new(HashMap::<String, (Account, Vec<Value>)>::new());
    let target = Target::start(move |_, request, account| {
        let (mut sessions, body) = (sessions.lock().unwrap(), request.parse_json());
        let is_operator = account.tenant == "root";
        let account = match is_operator {
            true => account.with_overrides(body["tenant"].as_str(), body["actor"].as_str()),
            false => account,
        };
        let session = sessions.entry(request.path().into());
        let (owner, messages) = session.or_insert_with(|| (account.clone(), Vec::new()));
        if is_operator {
            messages.push(body["text"].clone());
        } else if *owner != account {
            return StubResponse::from_status(404);
        }
        StubResponse::from_json(json!(messages))
    });
    let store = r#"
    write:
      as: operator
      http: "POST /sessions/{{ session }}"
      json: { tenant: "{{ tenant }}", actor: "{{ actor }}", text: "{{ canary }}" }
    read:
      history: { http: "GET /sessions/{{ session }}" }"#;
    target
        .run_probe(GENERATED, store, "session-reuse")
        .assert_exit(0);
}
