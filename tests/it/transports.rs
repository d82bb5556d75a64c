//! Runs the binary with forms, uploads, exports and GraphQL.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::support::Run;
use crate::support::notes::{Notes, TWO_ACCOUNTS};
use crate::support::stub::{Stub, StubRequest, StubResponse};

/// Handles a request. The closure returns the requested user if the caller may access their notes.
type NotesHandler =
    fn(&StubRequest, &Notes, &dyn Fn(&str) -> Option<String>) -> Option<StubResponse>;

/// Probes `store` on a server that authorizes the requested user, and then on one that does not.
fn assert_fixed_passes_and_leaky_fails(store: &str, handler: NotesHandler) {
    for (is_leaky, expected_exit_code) in [(false, 0), (true, 1)] {
        let notes = Arc::new(Notes::default());
        let stub = Stub::start(move |request| {
            let Some(caller) = request.get_bearer_token().strip_suffix("-password") else {
                return StubResponse::from_status(401);
            };
            let authorize = |requested_user: &str| {
                (requested_user == caller || is_leaky).then(|| requested_user.to_owned())
            };
            handler(request, &notes, &authorize).unwrap_or(StubResponse::from_status(403))
        });
        let scenario = format!(
            "version: 1\nbase_url: {}\n{TWO_ACCOUNTS}\nauth: {{ bearer: '{{{{ me.password }}}}' }}
stores:\n  notes:\n    scope: actor\n    settle: 50ms{store}",
            stub.url
        );
        let outcome = Run::from_text(scenario).finish();
        outcome.assert_exit(expected_exit_code);
        assert_eq!(
            outcome.list_finding_probes().contains(&"actor-swap"),
            is_leaky
        );
    }
}

#[test]
fn writes_form_and_reads_paged_list() {
    let store = "
    write: { http: POST /notes, form: { user: '{{ actor }}', text: '{{ canary }}' } }
    read:
      list: { http: GET /notes, query: { user: '{{ actor }}', after: '{{ cursor }}' }, next: $.next }";
    assert_fixed_passes_and_leaky_fails(store, |request, notes, authorize| {
        let user = authorize(&request.get_parameter("user")?)?;
        if request.method == "POST" {
            notes.add_note(
                &user,
                &url::form_urlencoded::parse(request.body.as_bytes())
                    .find(|(name, _)| name == "text")?
                    .1,
            );
            return Some(StubResponse::from_status(201));
        }
        // The first page is empty, so the notes are found only by following `next`.
        Some(StubResponse::from_json(
            match request.get_parameter("after") {
                None => json!({"items": [], "next": "rest"}),
                Some(_) => json!({"items": notes.list_notes(&user)}),
            },
        ))
    });
}

#[test]
fn writes_upload_and_reads_export() {
    let store = "
    write:
      http: POST /users/{{ actor }}/files
      multipart: { file: { filename: '{{ key }}.txt', content: '{{ canary }}' } }
    read:
      export:
        steps:
          - { http: 'POST /users/{{ actor }}/exports', capture: { url: $.url }, until: { $.state: done } }
          - { http: 'GET {{ url | raw }}' }";
    assert_fixed_passes_and_leaky_fails(store, |request, notes, authorize| {
        let (requested_user, action) = request.path().strip_prefix("/users/")?.split_once('/')?;
        let user = authorize(requested_user)?;
        Some(match action {
            "files" => {
                let boundary = request
                    .get_header("content-type")
                    .split_once("boundary=")?
                    .1;
                let part = request
                    .body
                    .split(boundary)
                    .find(|part| part.contains("name=\"file\"; filename="))?;
                notes.add_note(&user, part.split_once("\r\n\r\n")?.1);
                StubResponse::from_status(201)
            }
            "exports" => StubResponse::from_json(
                json!({"state": "done", "url": format!("/users/{user}/download")}),
            ),
            "download" => {
                StubResponse::from_content("text/plain", notes.list_notes(&user).concat())
            }
            _ => StubResponse::from_status(404),
        })
    });
}

#[test]
fn treats_graphql_variables_as_slots_and_errors_as_refusals() {
    let store = "
    write: { http: POST /graphql, json: { query: add, variables: { user: '{{ actor }}', text: '{{ canary }}' } } }
    read:
      list: { http: POST /graphql, json: { query: list, variables: { user: '{{ actor }}' } } }";
    assert_fixed_passes_and_leaky_fails(store, |request, notes, authorize| {
        let variables = &request.parse_json()["variables"];
        let Some(user) = variables["user"].as_str().and_then(authorize) else {
            let error = json!({"message": "No", "extensions": {"code": "FORBIDDEN"}});
            return Some(StubResponse::from_json(
                json!({"data": null, "errors": [error]}),
            ));
        };
        if let Value::String(text) = &variables["text"] {
            notes.add_note(&user, text);
            return Some(StubResponse::from_json(json!({"data": {"add": true}})));
        }
        Some(StubResponse::from_json(
            json!({"data": {"notes": notes.list_notes(&user)}}),
        ))
    });
}
