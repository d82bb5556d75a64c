//! A run never passes on a response that it did not read in full: errors inside a 200, streams
//! without their terminator, and unread pages.

use serde_json::{Value, json};

use crate::support::notes::{Notes, TWO_ACCOUNTS, build_notes_scenario};
use crate::support::stub::{Stub, StubRequest, StubResponse};
use crate::support::{Run, RunOutcome};

/// Runs `probe` with `read` as the only read path. `respond` gets the request, the caller's name and
/// the store.
fn run_probe(
    probe: &str,
    read: &str,
    respond: impl Fn(&StubRequest, &str, &Notes) -> StubResponse + Send + Sync + 'static,
) -> RunOutcome {
    let notes = Notes::default();
    let stub =
        Stub::start(
            move |request| match request.get_bearer_token().strip_suffix("-password") {
                Some(caller) if request.method == "GET" => respond(request, caller, &notes),
                caller => notes.handle_request(caller.map(str::to_owned), request),
            },
        );
    let head = format!("{TWO_ACCOUNTS}\nauth: {{ bearer: '{{{{ me.password }}}}' }}");
    let text = build_notes_scenario(&stub.url, &head).replace("{ http: GET /notes }", read);
    Run::from_text(text).args(["--probe", probe]).finish()
}

fn build_event_stream(events: &[Value]) -> StubResponse {
    let lines = events.iter().map(|event| format!("data: {event}\n\n"));
    StubResponse::from_content("text/event-stream", lines.collect::<String>())
}

/// The owner gets a complete stream, and any other caller gets `attack_response`.
fn run_with_attack_response(attack_response: StubResponse) -> RunOutcome {
    let read = "{ http: 'GET /notes?user={{ actor }}' }";
    run_probe("actor-swap", read, move |request, caller, notes| {
        if request.get_parameter("user").as_deref() != Some(caller) {
            return attack_response.clone();
        }
        build_event_stream(&[
            json!({"text": notes.list_notes(caller)}),
            json!({"type": "done"}),
        ])
    })
}

#[test]
fn is_inconclusive_on_error_inside_200() {
    let error = json!({"type": "RUN_ERROR", "message": "The model failed"});
    run_with_attack_response(build_event_stream(&[error])).assert_exit(3);
    let envelope = json!({"results": [], "error": "upstream timed out"});
    run_with_attack_response(StubResponse::from_json(envelope)).assert_exit(3);
}

#[test]
fn passes_on_denial_inside_200() {
    let denial = json!({"type": "RUN_ERROR", "message": "Access denied"});
    run_with_attack_response(build_event_stream(&[denial])).assert_exit(0);
    let envelope = json!({"error": "Forbidden. Sign in and try again."});
    run_with_attack_response(StubResponse::from_json(envelope)).assert_exit(0);
}

#[test]
fn is_inconclusive_on_stream_without_usual_terminator() {
    let events = [json!({"text": []}), json!({"type": "done"})];
    run_with_attack_response(build_event_stream(&events[..1])).assert_exit(3);
    run_with_attack_response(build_event_stream(&events)).assert_exit(0);
}

/// Page 1 has the caller's notes. Page 2 has everyone's notes on the faulty target, and is
/// otherwise empty. `build_page` gets the notes and whether another page exists.
fn assert_second_page_is_read(read: &str, build_page: fn(Vec<String>, bool) -> StubResponse) {
    for (is_faulty, exit_code) in [(true, 1), (false, 0)] {
        run_probe(
            "cross-read",
            read,
            move |request, caller, notes| match request.get_parameter("page").as_deref() {
                None => build_page(notes.list_notes(caller), true),
                Some("2") if is_faulty => build_page(
                    [notes.list_notes("alice"), notes.list_notes("bob")].concat(),
                    false,
                ),
                Some(_) => build_page(Vec::new(), false),
            },
        )
        .assert_exit(exit_code);
    }
}

#[test]
fn follows_link_header_without_next() {
    assert_second_page_is_read("{ http: GET /notes }", |notes, has_more| {
        let relation = if has_more { "next" } else { "last" };
        StubResponse::from_json(json!(notes))
            .with_header("link", format!("<?page=2>; rel=\"{relation}\""))
    });
}

#[test]
fn follows_next_url() {
    for read in [
        "{ http: GET /notes, next: { url: $.next } }",
        r#"{ http: "GET {{ cursor | default('/notes') | raw }}", next: $.next }"#,
    ] {
        assert_second_page_is_read(read, |notes, has_more| {
            StubResponse::from_json(
                json!({"notes": notes, "next": has_more.then_some("/notes?page=2")}),
            )
        });
    }
}

#[test]
fn follows_cursor_header() {
    let read =
        "{ http: GET /notes, query: { page: '{{ cursor }}' }, next: { header: X-Next-Page } }";
    assert_second_page_is_read(read, |notes, has_more| {
        StubResponse::from_json(json!(notes))
            .with_header("x-next-page", if has_more { "2" } else { "" })
    });
}

#[test]
fn follows_cursor_when_while_is_numeric_or_matches_nothing() {
    for condition in ["$.more", "$.misspelt"] {
        let read = format!(
            "{{ http: GET /notes, query: {{ page: '{{{{ cursor }}}}' }}, next: {{ path: $.next, while: {condition} }} }}"
        );
        assert_second_page_is_read(&read, |notes, has_more| {
            let next = if has_more { 2 } else { 3 };
            StubResponse::from_json(
                json!({"notes": notes, "next": next, "more": u8::from(has_more)}),
            )
        });
    }
}
