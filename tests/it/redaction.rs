//! A pseudo-random target puts private text in every part of its responses. No output may contain
//! it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::support::{Run, assert_not_recorded, for_each_parallel};

/// The prefix of every private text. Record ids have a separate prefix, since the ledger may
/// contain them.
const PRIVATE_PREFIX: &str = "confidentialxyz";
const ID_PREFIX: &str = "recordidentifier";
const TOKEN: &str = "tokenofthetestusers";

struct Target {
    rng: StdRng,
    notes: HashMap<String, String>,
}

impl Target {
    fn generate_private_text(&mut self) -> String {
        format!("{PRIVATE_PREFIX}{}", self.rng.random::<u32>())
    }
}

/// Has no isolation, so that the reports contain findings.
async fn handle_request(State(target): State<Arc<Mutex<Target>>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let body = axum::body::to_bytes(body, 1 << 20)
        .await
        .unwrap_or_default();
    let target = &mut *target.lock().unwrap();
    let [key, text, header, cursor] = [(); 4].map(|()| target.generate_private_text());
    let headers = [
        ("etag", format!("\"{header}\"")),
        ("x-request-id", header.clone()),
        ("set-cookie", format!("{key}={header}")),
        ("x-amzn-errortype", header),
    ];
    let error_body = json!({ &key: text, "code": text, "error": { "code": text, "message": format!("{text} {:?}", head.headers) } });
    let id = head
        .uri
        .path()
        .trim_start_matches("/notes")
        .trim_start_matches('/');
    let (status, content_type, body) = match (target.rng.random_range(0..30), head.method.as_str())
    {
        (0, _) => (500, "application/json", error_body.to_string()),
        (1, _) => (503, "text/html", format!("<html>{text}</html>")),
        (2, "GET") if id.len() < 8 && !id.is_empty() => {
            (200, "application/json", format!("{{\"{key}\": {text}"))
        }
        (_, "POST") => {
            let id = format!("{ID_PREFIX}{}", target.rng.random::<u64>());
            target
                .notes
                .insert(id.clone(), String::from_utf8_lossy(&body).into_owned());
            (
                201,
                "application/json",
                json!({ "id": id, key: text }).to_string(),
            )
        }
        (_, "DELETE") if target.notes.remove(id).is_some() => (200, "text/plain", text),
        (_, "GET") if id.is_empty() => {
            let next = head
                .uri
                .query()
                .is_none_or(|query| !query.contains("after"))
                .then_some(cursor);
            let items: Vec<_> = target
                .notes
                .values()
                .map(|note| json!({ &key: text, "text": note }))
                .collect();
            (
                200,
                "application/json",
                json!({ "items": items, "next": next }).to_string(),
            )
        }
        _ => match target.notes.get(id) {
            Some(note) => (
                200,
                "text/event-stream",
                format!("id: {cursor}\nevent: {key}\ndata: {text} {note}\n\n"),
            ),
            None => (404, "application/json", error_body.to_string()),
        },
    };
    (
        StatusCode::from_u16(status).unwrap(),
        headers,
        [("content-type", content_type)],
        body,
    )
        .into_response()
}

const SCENARIO: &str = r#"
version: 1
name: escapes
principals: { generate: { tenants: 1, actors: 2, ids: uuid } }
auth: { bearer: "{{ env.TOKEN }}-{{ me.actor }}" }
base_url: "{{ env.URL }}"
stores:
  notes:
    scope: actor
    settle: 50ms
    write: { http: POST /notes, body: "{{ canary }}", capture: { id: "$.id" } }
    read:
      list: { http: GET /notes, query: { after: "{{ cursor }}" }, next: "$.next" }
      get: { http: "GET /notes/{{ id }}" }
      script: { command: [sh, -c, 'echo "$0 $1"; echo "$0 $1" >&2; exit 3', "{{ env.PRIVATE }}", "{{ env.TOKEN }}", "{{ me.actor }}"] }
    delete: { http: "DELETE /notes/{{ id }}" }
"#;

#[test]
fn records_no_response_text_and_no_secret() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for_each_parallel(0..2, |seed| {
        let target = Arc::new(Mutex::new(Target {
            rng: StdRng::seed_from_u64(seed),
            notes: HashMap::new(),
        }));
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(
            axum::serve(
                listener,
                axum::Router::new()
                    .fallback(handle_request)
                    .with_state(target),
            )
            .into_future(),
        );
        let run = Run::from_text(SCENARIO)
            .env("URL", url)
            .env("TOKEN", TOKEN)
            .env("PRIVATE", PRIVATE_PREFIX)
            .env("RUST_LOG", "trace");
        let outcome = run
            .args([
                "-vvv",
                "--log-format",
                if seed % 2 == 0 { "text" } else { "json" },
            ])
            .finish();
        assert_not_recorded(
            &[PRIVATE_PREFIX, TOKEN].map(String::from),
            outcome.assert_exit(1),
        );
        std::fs::remove_file(outcome.output_directory.join("ledger.jsonl")).unwrap();
        assert_not_recorded(&[ID_PREFIX.into()], &outcome);
    });
}
