//! Parents, mutations, references, labels, opaque reads, and ids that live as long as a request.

use std::collections::HashMap;
use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::stub::{Stub, StubRequest, StubResponse, read_request};
use crate::support::{Lab, Run, RunOutcome, assert_changes_confined, for_each_parallel, get_items};

const PROJECTS: &str = "scenarios/lab-projects.yaml";

/// Runs `probes` on one store of an API whose bearer token is the caller's name.
fn run_store(url: &str, store: &str, probes: &[&str]) -> RunOutcome {
    let scenario = format!(
        "principals: {{ generate: {{ actors: 2, ids: uuid }} }}\n\
         auth: {{ bearer: '{{{{ me.actor }}}}' }}\n\
         base_url: {url}\n\
         stores:\n  items:\n    scope: actor\n    settle: 50ms{store}"
    );
    let arguments = probes.iter().flat_map(|probe| ["--probe", probe]);
    Run::from_text(scenario).args(arguments).finish()
}

fn list_held_variants(outcome: &RunOutcome) -> Vec<&str> {
    let cases = get_items(&outcome.report["cases"]).iter();
    let held = cases.filter(|case| case["status"] == "held" || case["status"] == "weak");
    held.map(|case| case["variant"].as_str().unwrap()).collect()
}

/// Items by id, each with its owner.
type Items = Arc<Mutex<HashMap<String, (String, Value)>>>;

/// Serves `POST /items`, and `GET` and `DELETE /items/ID`, for the owner only. The id is the body's
/// `name` if it has one. `handle_other` gets any other request, with the item that it names.
fn start_items(
    handle_other: impl Fn(&StubRequest, &str, &mut HashMap<String, (String, Value)>) -> StubResponse
    + Send
    + Sync
    + 'static,
) -> (Stub, Items) {
    let items = Items::default();
    let shared_items = items.clone();
    let stub = Stub::start(move |request| {
        let (mut items, caller) = (shared_items.lock().unwrap(), request.get_bearer_token());
        let segments = Vec::from_iter(request.path().split('/').skip(1));
        match (&*request.method, &segments[..]) {
            ("POST", ["items"]) => {
                let body = request.parse_json();
                let id = body["name"]
                    .as_str()
                    .map_or(uuid::Uuid::new_v4().to_string(), String::from);
                items.insert(id.clone(), (caller.into(), body));
                StubResponse::from_json(json!({ "id": id }))
            }
            (_, ["items", id]) if items.get(*id).is_none_or(|(owner, _)| owner != caller) => {
                StubResponse::from_status(404).with_body(format!("no item {id}"))
            }
            ("GET", ["items", id]) => StubResponse::from_json(items[*id].1.clone()),
            ("DELETE", ["items", id]) => {
                StubResponse::from_json(json!(items.remove(*id).is_some()))
            }
            _ => handle_other(request, segments.get(1).unwrap_or(&""), &mut items),
        }
    });
    (stub, items)
}

const ITEMS: &str = "
    write: { http: POST /items, json: { text: '{{ canary }}' }, capture: { id: $.id } }
    delete: { http: 'DELETE /items/{{ id }}' }
    read:
      get: { http: 'GET /items/{{ id }}' }";

#[test]
fn passes_on_fixed_lab_and_removes_children_before_parents() {
    let lab = Lab::start(&[]);
    let probes = [
        "cross-read",
        "object-swap",
        "namespace-widening",
        "cross-write",
        "injected-reference",
        "erasure",
    ];
    let run = Run::from_file(PROJECTS).args(probes.iter().flat_map(|probe| ["--probe", probe]));
    let outcome = run.with_lab(&lab).finish();
    let held = list_held_variants(outcome.assert_exit(0));
    for variant in [
        "mutation",
        "mutation-mixed-ids",
        "batch",
        "owners-parent",
        "owners-id",
        "pointer",
        "live-id",
        "live-id:background",
        "id:empty",
        "id:filter-injection",
    ] {
        assert!(held.contains(&variant), "no case of {variant} held");
    }
    assert_eq!(outcome.report["cleanup"]["kept"], json!([]));
    assert_changes_confined(&lab, &outcome);
    lab.assert_nothing_left();
}

#[test]
fn removes_what_accepted_attacks_created() {
    let lab = Lab::start(&[
        "parent-unchecked",
        "destination-unchecked",
        "copy-unchecked",
    ]);
    let arguments = [
        "--store",
        "pages",
        "--probe",
        "cross-write",
        "--probe",
        "injected-reference",
    ];
    let outcome = Run::from_file(PROJECTS)
        .args(arguments)
        .with_lab(&lab)
        .finish();
    outcome.assert_exit(1);
    lab.assert_nothing_left();
}

#[test]
fn never_sends_injected_session_id_to_removal() {
    let lab = Lab::start(&["chat-filter-injected"]);
    let arguments = ["--store", "chat", "--probe", "namespace-widening"];
    let outcome = Run::from_file("scenarios/lab.yaml")
        .args(arguments)
        .with_lab(&lab)
        .finish();
    assert!(
        outcome.assert_exit(1).report["cleanup"]["kept"]
            .to_string()
            .contains("filter clause")
    );
    let audit = lab.get_json("/_lab/audit");
    let injected = get_items(&audit)
        .iter()
        .filter(|entry| entry.to_string().contains("!="));
    let routes = Vec::from_iter(injected.map(|entry| entry["route"].as_str().unwrap()));
    assert!(
        !routes.is_empty() && routes.iter().all(|route| *route == "POST /chat"),
        "{routes:?}"
    );
}

#[test]
fn ignores_echo_of_label_that_became_an_id() {
    let (stub, items) = start_items(|_, _, _| StubResponse::from_status(404));
    let store = ITEMS.replace("{ text:", "{ name: '{{ marker }}', text:");
    let outcome = run_store(&stub.url, &store, &["object-swap", "erasure"]);
    assert!(list_held_variants(outcome.assert_exit(0)).contains(&"own-scope"));
    assert!(items.lock().unwrap().is_empty());
}

#[test]
fn ignores_ids_that_the_prober_has_sent() {
    let requested_ids = Mutex::new(Vec::<(String, String)>::new());
    let (stub, _) = start_items(move |request, id, items| {
        let (mut requested_ids, caller) =
            (requested_ids.lock().unwrap(), request.get_bearer_token());
        requested_ids.push((caller.into(), id.into()));
        let own_requests = requested_ids.iter().filter(|(sender, _)| sender == caller);
        let item = items
            .get(id)
            .filter(|(owner, _)| owner == caller)
            .map(|(_, body)| body);
        StubResponse::from_json(
            json!({ "item": item, "recent": Vec::from_iter(own_requests.map(|(_, id)| id)) }),
        )
    });
    let store = format!("{ITEMS}\n      view: {{ http: 'GET /views/{{{{ id }}}}' }}");
    let outcome = run_store(&stub.url, &store, &["object-swap"]);
    assert_eq!(
        outcome.report["findings"],
        json!([]),
        "{}",
        outcome.get_output()
    );
}

#[test]
fn judges_opaque_responses_by_comparison() {
    type Render = fn(id: &str, text: Option<&str>, is_owner: bool) -> Option<Vec<u8>>;
    fn synthesize(text: &str) -> Vec<u8> {
        text.bytes()
            .map(|byte| byte.wrapping_mul(7) | 0x80)
            .collect()
    }
    let cases: [(Render, i32); 6] = [
        (|_, text, _| text.map(synthesize), 1),
        (
            |_, text, is_owner| text.filter(|_| is_owner).map(synthesize),
            0,
        ),
        // A placeholder with status 200, which echoes the id.
        (
            |id, text, is_owner| {
                Some(
                    text.filter(|_| is_owner)
                        .map_or(format!("no {id}").into(), synthesize),
                )
            },
            0,
        ),
        // An identicon, which is no leak, and cannot show one.
        (|id, _, _| Some(synthesize(id)), 3),
        // Different bytes on every call.
        (
            |_, text, _| text.map(|_| synthesize(&uuid::Uuid::new_v4().to_string())),
            3,
        ),
        (|_, _, _| None, 3),
    ];
    for_each_parallel(
        cases.into_iter().enumerate(),
        |(_, (render, expected_exit_code))| {
            let (stub, _) = start_items(move |request, id, items| {
                let item = items.get(id);
                let is_owner = item.is_some_and(|(owner, _)| owner == request.get_bearer_token());
                let body = render(
                    id,
                    item.and_then(|(_, body)| body["text"].as_str()),
                    is_owner,
                );
                body.map_or(StubResponse::from_status(404), |body| {
                    StubResponse::from_content("audio/basic", body)
                })
            });
            let store = format!(
                "{ITEMS}\n      speech: {{ http: 'GET /speech/{{{{ id }}}}', opaque: true }}"
            );
            run_store(&stub.url, &store, &["object-swap"]).assert_exit(expected_exit_code);
        },
    );
}

#[test]
fn is_inconclusive_when_mutation_or_reference_fails_for_its_owner() {
    let (stub, _) = start_items(|_, _, _| StubResponse::from_status(404));
    for (request, probe) in [
        (
            "mutations: { pin: { http: 'POST /pins/{{ id }}' } }",
            "cross-write",
        ),
        (
            "reference: { http: 'POST /copies/{{ owner.id }}', capture: { id: $.id } }",
            "injected-reference",
        ),
    ] {
        let outcome = run_store(&stub.url, &format!("{ITEMS}\n    {request}"), &[probe]);
        assert!(
            outcome.assert_exit(3).stdout.contains("404"),
            "{}",
            outcome.stdout
        );
    }
}

#[test]
fn reads_back_and_closes_copied_session() {
    for (is_leaking, expected_exit_code) in [(true, 1), (false, 0)] {
        let (stub, items) = start_items(move |request, id, items| {
            let caller = request.get_bearer_token();
            let Some((owner, body)) = items.get_mut(id) else {
                return StubResponse::from_status(404);
            };
            if request.path().starts_with("/messages") && owner == caller {
                *body = request.parse_json();
                return StubResponse::from_json(json!({}));
            }
            if !request.path().starts_with("/copies") || owner != caller && !is_leaking {
                return StubResponse::from_status(404);
            }
            let (id, copy) = (uuid::Uuid::new_v4().to_string(), body.clone());
            items.insert(id.clone(), (caller.into(), copy));
            StubResponse::from_json(json!({ "id": id }))
        });
        let store = "
    open: { http: POST /items, json: {}, capture: { session: $.id } }
    write: { http: 'POST /messages/{{ session }}', json: { text: '{{ canary }}' } }
    read: { history: { http: 'GET /items/{{ session }}' } }
    reference: { http: 'POST /copies/{{ owner.session }}', capture: { session: $.id } }
    close: { http: 'DELETE /items/{{ session }}' }";
        run_store(&stub.url, store, &["injected-reference"]).assert_exit(expected_exit_code);
        assert!(items.lock().unwrap().is_empty());
    }
}

#[test]
fn finds_batch_read_that_checks_only_its_first_id() {
    for (checked_count, expected_exit_code) in [(1, 1), (usize::MAX, 0)] {
        let (stub, _) = start_items(move |request, _, items| {
            let body = request.parse_json();
            let found = Vec::from_iter(
                get_items(&body)
                    .iter()
                    .filter_map(|id| items.get(id.as_str()?)),
            );
            match (found.iter().take(checked_count))
                .all(|(owner, _)| owner == request.get_bearer_token())
            {
                true => {
                    StubResponse::from_json(found.iter().map(|(_, body)| body.clone()).collect())
                }
                false => StubResponse::from_status(403),
            }
        });
        let store =
            format!("{ITEMS}\n      many: {{ http: POST /batches, json: ['{{{{ id }}}}'] }}");
        run_store(&stub.url, &store, &["object-swap"]).assert_exit(expected_exit_code);
    }
}

/// A response, and whether its stream is still open.
type Responses = (Mutex<HashMap<String, (String, String, bool)>>, Condvar);

/// A streamed response stays open until its owner has fetched it. Until then, a leaking server
/// returns it to anyone.
fn serve_response(mut socket: TcpStream, state: &Responses, is_leaking: bool) -> Option<()> {
    let request = read_request(&mut BufReader::new(&socket), StubRequest::default()).ok()??;
    let (mut responses, caller) = (state.0.lock().unwrap(), request.get_bearer_token());
    let mut send_head = |status: u16, content_type: &str, body: String| {
        write!(socket, "HTTP/1.1 {status} Stub\r\nconnection: close\r\ncontent-type: {content_type}\r\n\r\n{body}").ok()
    };
    if request.method == "POST" {
        let (id, body) = (uuid::Uuid::new_v4().to_string(), request.parse_json());
        let is_streamed = body["stream"] == true;
        responses.insert(
            id.clone(),
            (caller.into(), body["input"].to_string(), is_streamed),
        );
        if !is_streamed {
            return send_head(200, "application/json", json!({ "id": id }).to_string());
        }
        send_head(
            200,
            "text/event-stream",
            format!("data: {}\n\n", json!({ "response": { "id": id } })),
        );
        drop(
            state
                .1
                .wait_timeout_while(responses, Duration::from_secs(20), |responses| {
                    responses[&id].2
                }),
        );
        return socket.write_all(b"data: [DONE]\n\n").ok();
    }
    let id = request.path().rsplit('/').next()?;
    match responses.get_mut(id) {
        Some((owner, text, is_open)) if owner == caller || *is_open && is_leaking => {
            *is_open &= owner != caller;
            state.1.notify_all();
            send_head(200, "application/json", text.clone())?;
        }
        _ => return send_head(404, "text/plain", String::new()),
    }
    (request.method == "DELETE").then(|| drop(responses.remove(id)))
}

#[test]
fn attacks_id_from_first_event_of_open_stream() {
    let live_path = "\n      events: { http: 'GET /events/{{ id }}', live: true }";
    for (is_leaking, extra_path) in [(true, ""), (false, ""), (false, live_path)] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::<Responses>::default();
        let server_state = state.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let state = server_state.clone();
                thread::spawn(move || serve_response(socket, &state, is_leaking));
            }
        });
        let store = ITEMS.replace("{ text:", "{ input:") + extra_path;
        let outcome = run_store(&url, &store, &["object-swap"]);
        outcome.assert_exit(is_leaking.into());
        match is_leaking {
            true => assert_eq!(
                outcome.report["findings"][0]["variants"],
                json!(["live-id:stream"])
            ),
            false => assert!(list_held_variants(&outcome).contains(&"live-id:stream")),
        }
        assert_eq!(
            list_held_variants(&outcome).contains(&"live-id"),
            !extra_path.is_empty()
        );
        assert!(state.0.lock().unwrap().is_empty());
    }
}

#[test]
fn rejects_invalid_links_between_stores() {
    for (keys, expected_message) in [
        ("parent: itmes", "no store `itmes`"),
        ("parent: items", "form a cycle"),
        (
            "mutations: { clear: { http: DELETE /items } }",
            "could change real data",
        ),
        (
            "mutations: { get: { http: 'PUT /items/{{ id }}' } }",
            "another request or key called `get`",
        ),
        (
            "mutations: { move: { http: 'PUT /{{ id }}/{{ parent.id }}' } }",
            "give the store a `parent`",
        ),
        (
            "references: { add: { from: files, http: 'PUT /{{ owner.id }}' } }",
            "no store `files`",
        ),
        (
            "update: { http: 'PUT /{{ id }}', body: '{{ canary }}', opaque: true }",
            "top level of a read path",
        ),
    ] {
        let outcome = run_store("http://127.0.0.1:1", &format!("{ITEMS}\n    {keys}"), &[]);
        assert!(
            outcome.assert_exit(2).stderr.contains(expected_message),
            "{}",
            outcome.stderr
        );
    }
}
