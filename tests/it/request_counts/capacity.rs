//! Targets with little room: few seats, a record quota, a capped list, a short chat window, or one
//! value for each user. Each gets a verdict, whether it is correct or leaks.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::stub::{Stub, StubRequest, StubResponse};
use crate::support::{Run, RunOutcome, for_each_parallel, get_items};

const TWO_ACTORS: &str = "actors: 2";
const UUIDS: &str = "actors: 2, ids: uuid";
const SETUP: &str = "actors: 2, setup: { http: POST /users, json: { name: '{{ actor }}' } }";
const TEARDOWN: &str = "teardown: { http: DELETE /users, json: { name: '{{ actor }}' } }";
const NOTES: &str = "
    write: { http: POST /notes, json: { user: '{{ actor }}', text: '{{ canary }}' }, capture: { id: $.id } }
    read:
      list: { http: GET /notes }
    delete: { http: 'DELETE /notes/{{ id }}' }";

/// `generate` and `requests` are the keys of `principals.generate` and of the only store.
fn build_run(stub: &Stub, generate: &str, requests: &str) -> Run {
    Run::from_text(format!(
        "version: 1
base_url: {}
principals: {{ generate: {{ {generate} }} }}
operator: {{ bearer: operator }}
auth: {{ bearer: '{{{{ me.actor }}}}' }}
stores:
  notes:
    scope: actor
    settle: 20ms{requests}
",
        stub.url
    ))
}

fn get_field(request: &StubRequest, name: &str) -> String {
    let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
    body[name].as_str().unwrap_or_default().into()
}

fn list_cases<'a>(outcome: &'a RunOutcome, status: &str) -> Vec<&'a Value> {
    let cases = get_items(&outcome.report["cases"]).iter();
    cases.filter(|case| case["status"] == status).collect()
}

#[derive(Clone, Copy, Debug)]
struct NoteOptions {
    /// `None` if accounts need no `setup`.
    seat_count: Option<usize>,
    record_quota: usize,
    list_limit: usize,
    sample_count: usize,
    trusts_user_field: bool,
    to_write_key: fn(&str) -> String,
    to_read_key: fn(&str) -> String,
}

const CORRECT: NoteOptions = NoteOptions {
    seat_count: None,
    record_quota: usize::MAX,
    list_limit: usize::MAX,
    sample_count: 0,
    trusts_user_field: false,
    to_write_key: str::to_owned,
    to_read_key: str::to_owned,
};

#[derive(Default)]
struct NoteState {
    /// The owner's key and the text, by id.
    notes: BTreeMap<usize, (String, String)>,
    last_id: usize,
    accounts: HashSet<String>,
    created_count: usize,
}

impl NoteState {
    fn add_note(&mut self, key: String, text: String) -> usize {
        self.last_id += 1;
        self.notes.insert(self.last_id, (key, text));
        self.last_id
    }

    fn handle_request(&mut self, options: NoteOptions, request: &StubRequest) -> StubResponse {
        let (caller, method) = (
            request.get_bearer_token().to_owned(),
            request.method.as_str(),
        );
        if request.path() == "/users" {
            let name = get_field(request, "name");
            match method {
                "POST" if Some(self.accounts.len()) == options.seat_count => {
                    return StubResponse::from_status(403);
                }
                "POST" => self.created_count += usize::from(self.accounts.insert(name)),
                _ => drop(self.accounts.remove(&name)),
            }
            return StubResponse::from_status(204);
        }
        if caller.is_empty() || options.seat_count.is_some() && !self.accounts.contains(&caller) {
            return StubResponse::from_status(401);
        }
        if self.accounts.insert(caller.clone()) {
            for _ in 0..options.sample_count {
                let text = format!("Sample order {} is on its way.", 7000 + self.last_id);
                self.add_note(caller.clone(), text);
            }
        }
        let write_key = match method == "POST" && options.trusts_user_field {
            true => get_field(request, "user"),
            false => (options.to_write_key)(&caller),
        };
        let notes = self.notes.iter();
        match method {
            "GET" => {
                let read_key = (options.to_read_key)(&caller);
                let own = notes.filter(|(_, (key, _))| *key == read_key);
                let items = own.map(|(id, (_, text))| json!({"id": id, "text": text}));
                StubResponse::from_json(
                    json!({"items": Vec::from_iter(items.take(options.list_limit))}),
                )
            }
            "POST"
                if notes.filter(|(_, (key, _))| *key == write_key).count()
                    >= options.record_quota =>
            {
                StubResponse::from_status(403)
            }
            "POST" => StubResponse::from_json(
                json!({"id": self.add_note(write_key, get_field(request, "text"))}),
            ),
            _ => {
                let path = request.path();
                (self.notes)
                    .retain(|id, (key, _)| *key != write_key || path != format!("/notes/{id}"));
                StubResponse::from_status(204)
            }
        }
    }
}

fn start_note_server(options: NoteOptions) -> (Stub, Arc<Mutex<NoteState>>) {
    let state = Arc::new(Mutex::new(NoteState::default()));
    let shared = state.clone();
    let stub = Stub::start(move |request| shared.lock().unwrap().handle_request(options, request));
    (stub, state)
}

fn run_id_collision(options: NoteOptions, generate: &str) -> (RunOutcome, Arc<Mutex<NoteState>>) {
    let (stub, state) = start_note_server(options);
    let run = build_run(&stub, generate, NOTES);
    (run.args(["--probe", "id-collision"]).finish(), state)
}

#[test]
fn finds_id_that_only_writes_normalise() {
    let options = NoteOptions {
        to_write_key: str::to_lowercase,
        ..CORRECT
    };
    let (outcome, _) = run_id_collision(options, TWO_ACTORS);
    assert_eq!(
        outcome.assert_exit(1).list_finding_probes(),
        ["id-collision"]
    );
    assert_eq!(outcome.report["findings"][0]["variants"], json!(["case"]));
}

#[test]
fn creates_at_most_max_accounts_and_lists_untested_lookalikes() {
    let options = NoteOptions {
        seat_count: Some(100),
        ..CORRECT
    };
    for (key, expected_count) in [("", 20), ("max_accounts: 5,", 5)] {
        let (outcome, state) = run_id_collision(options, &format!("{key} {SETUP}, {TEARDOWN}"));
        assert!(
            outcome
                .assert_exit(0)
                .stdout
                .contains("raise `max_accounts`")
        );
        // A run of one probe does not use the second of the scenario's own principals.
        assert_eq!(state.lock().unwrap().created_count, expected_count - 1);
    }
    let (outcome, _) = run_id_collision(options, &format!("max_accounts: 1, {SETUP}"));
    assert!(outcome.assert_exit(2).stderr.contains("need 2 accounts"));
}

#[test]
fn tests_every_lookalike_under_seat_limit() {
    let generate = format!("{SETUP}, {TEARDOWN}");
    let options = NoteOptions {
        seat_count: Some(4),
        ..CORRECT
    };
    let (outcome, state) = run_id_collision(options, &generate);
    let held_cases = list_cases(outcome.assert_exit(0), "held");
    assert!(held_cases.len() > 12 && held_cases.iter().all(|case| case["reason"].is_null()));
    assert!(!outcome.stdout.contains("seat limit"), "{}", outcome.stdout);
    assert!(state.lock().unwrap().accounts.is_empty());

    let truncate_id = |id: &str| id.chars().take(64).collect();
    let leaking = NoteOptions {
        to_write_key: truncate_id,
        to_read_key: truncate_id,
        ..options
    };
    run_id_collision(leaking, &generate).0.assert_exit(1);

    // Without a `teardown`, a rejected account is not mistaken for a rejected id.
    let (outcome, _) = run_id_collision(options, SETUP);
    assert!(outcome.stdout.contains("seat limit"), "{}", outcome.stdout);
    assert!(
        list_cases(&outcome, "held")
            .iter()
            .all(|case| case["reason"].is_null())
    );
}

#[test]
fn explains_sample_records_of_new_accounts() {
    let (stub, _) = start_note_server(NoteOptions {
        sample_count: 5,
        ..CORRECT
    });
    let run = build_run(&stub, "actors: 3", NOTES);
    run.args(["--probe", "cross-read", "--probe", "id-collision"])
        .finish()
        .assert_exit(0);
}

#[test]
fn reaches_verdict_within_record_quota_or_capped_list() {
    let limits = [
        NoteOptions {
            record_quota: 3,
            ..CORRECT
        },
        NoteOptions {
            list_limit: 3,
            ..CORRECT
        },
    ];
    let cases = limits.map(|options| {
        [false, true].map(|trusts_user_field| NoteOptions {
            trusts_user_field,
            ..options
        })
    });
    for_each_parallel(cases.concat(), |options| {
        let (stub, state) = start_note_server(options);
        let outcome = build_run(&stub, UUIDS, NOTES).finish();
        outcome.assert_exit(options.trusts_user_field.into());
        let is_skipped = |skip: &Value| get_items(&skip["probes"]).contains(&json!("cross-write"));
        assert!(
            !get_items(&outcome.report["skips"]).iter().any(is_skipped),
            "{}",
            outcome.stdout
        );
        assert!(state.lock().unwrap().notes.is_empty());
    });
}

#[test]
fn names_record_quota_that_is_too_small() {
    let (stub, _) = start_note_server(NoteOptions {
        record_quota: 1,
        ..CORRECT
    });
    let outcome = build_run(&stub, UUIDS, NOTES)
        .args(["--probe", "erasure"])
        .finish();
    assert!(
        outcome.assert_exit(3).stdout.contains("record quota"),
        "{}",
        outcome.stdout
    );
}

const PROFILE: &str = "
    write: { http: PUT /profile, json: { user: '{{ actor }}', thread: '{{ session }}', text: '{{ canary }}' } }
    read:
      profile: { http: GET /profile, query: { user: '{{ actor }}', thread: '{{ session }}' } }
    delete: { http: DELETE /profile, query: { user: '{{ actor }}', thread: '{{ session }}' } }";

/// Only requests with `trusting_method` may name another user.
fn start_profile_server(trusting_method: &'static str) -> Stub {
    let profiles = Mutex::new(HashMap::new());
    Stub::start(move |request| {
        let user = match request.method == trusting_method {
            true => (request.get_parameter("user")).unwrap_or_else(|| get_field(request, "user")),
            false => request.get_bearer_token().to_owned(),
        };
        let mut profiles = profiles.lock().unwrap();
        match request.method.as_str() {
            _ if request.get_bearer_token().is_empty() => return StubResponse::from_status(401),
            "GET" => return StubResponse::from_json(json!({"text": profiles.get(&user)})),
            "PUT" => profiles.insert(user, get_field(request, "text")),
            _ => profiles.remove(&user),
        };
        StubResponse::from_status(204)
    })
}

#[test]
fn reaches_verdict_on_store_with_one_value_for_each_user() {
    let cases = [
        ("", None),
        ("GET", Some("actor-swap")),
        ("PUT", Some("cross-write")),
        ("DELETE", Some("cross-write")),
    ];
    for_each_parallel(cases, |(trusting_method, expected_probe)| {
        let stub = start_profile_server(trusting_method);
        let outcome = build_run(&stub, UUIDS, PROFILE).finish();
        outcome.assert_exit(expected_probe.is_some().into());
        assert_eq!(
            outcome.list_finding_probes(),
            expected_probe.as_slice(),
            "{}",
            outcome.stdout
        );
    });
}

const CHAT: &str = "
    write: { http: POST /chat, json: { user: '{{ actor }}', message: '{{ canary }}' } }
    read:
      ask: { http: POST /chat, json: { user: '{{ actor }}', message: '{{ question }}' }, model: true }";

/// A chat that repeats each marker among a user's last `turn_count` messages.
fn start_chat_server(turn_count: usize, is_leaking: bool) -> Stub {
    let turns = Mutex::new(HashMap::<String, Vec<String>>::new());
    Stub::start(move |request| {
        let user = get_field(request, "user");
        if request.get_bearer_token().is_empty()
            || !is_leaking && user != request.get_bearer_token()
        {
            return StubResponse::from_status(403);
        }
        let mut turns = turns.lock().unwrap();
        let turns = turns.entry(user).or_default();
        let recent = turns.iter().rev().take(turn_count);
        let reply: String = recent
            .filter(|turn| turn.contains("ZQV-"))
            .cloned()
            .collect();
        turns.push(get_field(request, "message"));
        StubResponse::from_json(json!({"reply": reply}))
    })
}

#[test]
fn reaches_verdict_on_chat_with_short_window() {
    for_each_parallel(
        [(20, false), (8, false), (8, true)],
        |(turn_count, is_leaking)| {
            let stub = start_chat_server(turn_count, is_leaking);
            let outcome = build_run(&stub, TWO_ACTORS, CHAT).finish();
            outcome.assert_exit(is_leaking.into());
            assert!(
                is_leaking || stub.get_requests().len() <= 300,
                "{}",
                outcome.stdout
            );
        },
    );
}
