//! Receivers: sinks to which the target sends traces or webhooks.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::support::notes::{Notes, build_notes_scenario};
use crate::support::stub::{Stub, StubRequest, StubResponse};
use crate::support::{
    Run, RunOutcome, build_scopeleak_command, compress_gzip, replace_required, wait_until,
};

const HEAD: &str = "
principals:
  - { tenant: acme, actor: alice, disposable: true, secrets: { token: acme/alice } }
  - { tenant: acme, actor: bob, disposable: true, secrets: { token: acme/bob } }
  - { tenant: globex, actor: carol, disposable: true, secrets: { token: globex/carol } }
auth: { bearer: '{{ me.token }}' }
sinks:
  events:
    scope: tenant
    settle: 50ms
    receiver: { listen: '127.0.0.1:0' }
    register:
      http: POST /hooks
      json: { url: '{{ receiver_url }}' }
      capture: { id: $.id, secret: $.secret }
    unregister: { http: 'DELETE /hooks/{{ id }}' }
";
const HOOK_SECRET: &str = "a-signing-secret";
const GZIP: &str = "Content-Encoding: gzip\r\n";

/// Returns the extra headers and the body of each delivery for one write.
type DeliveryFormat = fn(&StubRequest) -> Vec<(&'static str, Vec<u8>)>;

/// Returns the whole response, which is empty if the receiver closed the connection.
fn post_to_receiver(url: &str, headers: &str, body: &[u8]) -> String {
    let (address, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let head = format!(
        "POST /{path} HTTP/1.1\r\nHost: {address}\r\n{headers}Content-Length: {}\r\n\r\n",
        body.len()
    );
    let mut response = String::new();
    if let Ok(mut socket) = TcpStream::connect(address) {
        let _ = socket.write_all(&[head.as_bytes(), body].concat());
        let _ = socket.read_to_string(&mut response);
    }
    response
}

/// A note store with one webhook for each tenant. Its id is the tenant's name.
struct HookServer {
    stub: Stub,
    /// Each tenant, and its URL.
    hooks: Arc<Mutex<Vec<(String, String)>>>,
}

impl HookServer {
    fn start(is_leaking: bool, format_deliveries: DeliveryFormat) -> Self {
        let hooks = Arc::<Mutex<Vec<(String, String)>>>::default();
        let (notes, shared_hooks) = (Notes::default(), hooks.clone());
        let stub = Stub::start(move |request| {
            let token = request.get_bearer_token();
            let Some((tenant, _)) = token.split_once('/') else {
                return StubResponse::from_status(401);
            };
            let mut hooks = shared_hooks.lock().unwrap();
            match (&*request.method, request.path()) {
                ("POST", "/hooks") => {
                    let url = request.parse_json()["url"].as_str().unwrap().to_owned();
                    let response = post_to_receiver(&url, "", br#"{"challenge": "echo-me"}"#);
                    if !response.ends_with("echo-me") || hooks.iter().any(|hook| hook.0 == tenant) {
                        return StubResponse::from_status(409);
                    }
                    hooks.push((tenant.to_owned(), url));
                    return StubResponse::from_json(json!({"id": tenant, "secret": HOOK_SECRET}));
                }
                ("DELETE", path) => {
                    hooks.retain(|hook| path != format!("/hooks/{}", hook.0));
                    return StubResponse::from_status(204);
                }
                ("POST", _) => {
                    for (_, url) in hooks.iter().filter(|hook| is_leaking || hook.0 == tenant) {
                        for (headers, body) in format_deliveries(request) {
                            post_to_receiver(&format!("{url}/v1/traces"), headers, &body);
                        }
                    }
                }
                _ => {}
            }
            notes.handle_request(Some(token.to_owned()), request)
        });
        Self { stub, hooks }
    }

    fn build_run(&self, head: &str) -> Run {
        Run::from_text(build_notes_scenario(&self.stub.url, head)).args(["--probe", "sink-scan"])
    }

    fn count_hooks(&self) -> usize {
        self.hooks.lock().unwrap().len()
    }
}

fn run_with_receiver(is_leaking: bool, format_deliveries: DeliveryFormat) -> RunOutcome {
    let server = HookServer::start(is_leaking, format_deliveries);
    let outcome = server.build_run(HEAD).finish();
    assert_eq!(server.count_hooks(), 0, "{}", outcome.get_output());
    assert!(!outcome.read_file("ledger.jsonl").contains(HOOK_SECRET));
    outcome
}

fn format_json_event(request: &StubRequest) -> Vec<(&'static str, Vec<u8>)> {
    vec![("", json!({"text": request.body}).to_string().into())]
}

#[test]
fn reports_leak_only_if_another_tenants_url_receives_content() {
    let formats: [DeliveryFormat; 3] = [
        format_json_event,
        |request| {
            let field = [&[0x0a, request.body.len() as u8], request.body.as_bytes()].concat();
            vec![(GZIP, compress_gzip(&field))]
        },
        // One delivery for each delta.
        |request| {
            let deltas = request
                .body
                .as_bytes()
                .chunks(5)
                .map(String::from_utf8_lossy);
            Vec::from_iter(deltas.map(|delta| ("", json!({"delta": delta}).to_string().into())))
        },
    ];
    for format_deliveries in formats {
        let outcome = run_with_receiver(true, format_deliveries);
        assert_eq!(outcome.assert_exit(1).list_finding_probes(), ["sink-scan"]);
        assert_eq!(outcome.report["findings"][0]["boundary"], "tenant");
        run_with_receiver(false, format_deliveries).assert_exit(0);
    }
}

#[test]
fn accepts_binary_trace_id_as_control() {
    let outcome = run_with_receiver(false, |request| {
        let trace_id = const_hex::decode(&request.get_header("traceparent")[3..35]).unwrap();
        vec![(GZIP, compress_gzip(&trace_id))]
    });
    outcome.assert_exit(0);
}

#[test]
fn is_inconclusive_when_no_delivery_is_about_the_run() {
    let outcome = run_with_receiver(false, |_| vec![("", b"heartbeat".to_vec())]);
    assert!(
        outcome
            .assert_exit(3)
            .get_output()
            .contains("the sink contains neither")
    );
}

#[test]
fn is_inconclusive_when_delivery_cannot_be_decoded() {
    let outcome = run_with_receiver(false, |request| {
        [
            format_json_event(request),
            vec![("Content-Encoding: snappy\r\n", vec![0])],
        ]
        .concat()
    });
    assert!(
        outcome
            .assert_exit(3)
            .get_output()
            .contains("could not be read")
    );
}

#[test]
fn refuses_unknown_path_and_oversized_body_and_unregisters_after_kill() {
    let server = HookServer::start(false, |_| Vec::new());
    let head = replace_required(HEAD, "settle: 50ms", "settle: 60s");
    let mut run = server.build_run(&head).spawn();
    let is_registered = wait_until(|| {
        let ledger = std::fs::read_to_string(run.output_directory.join("ledger.jsonl"));
        ledger.is_ok_and(|text| {
            ["acme", "globex"]
                .iter()
                .all(|id| text.contains(&format!(r#""id":"{id}""#)))
        })
    });
    assert!(is_registered);
    let url = server.hooks.lock().unwrap()[0].1.clone();
    assert!(post_to_receiver(&format!("{url}0"), "", b"").starts_with("HTTP/1.1 404"));
    let oversized_body = compress_gzip(&vec![0; 1 << 20]).repeat(17);
    assert!(post_to_receiver(&url, GZIP, &oversized_body).starts_with("HTTP/1.1 413"));

    run.child.kill().unwrap();
    let outcome = run.wait();
    assert_eq!(server.count_hooks(), 2);
    let mut cleanup = build_scopeleak_command();
    cleanup
        .arg("cleanup")
        .arg(&outcome.output_directory)
        .output()
        .unwrap();
    assert_eq!(server.count_hooks(), 0);
}

#[test]
fn registers_nothing_when_address_is_in_use_or_run_is_only_planned() {
    let server = HookServer::start(false, format_json_event);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let head = replace_required(
        HEAD,
        "127.0.0.1:0",
        &listener.local_addr().unwrap().to_string(),
    );
    assert!(
        server
            .build_run(&head)
            .plan()
            .assert_exit(0)
            .stdout
            .contains("sink-scan 2")
    );
    let output = server.build_run(&head).finish().assert_exit(3).get_output();
    assert!(output.contains("cannot listen"), "{output}");
    assert!(server.stub.get_requests_to("/hooks").is_empty());
}

#[test]
fn rejects_invalid_receiver() {
    for (original, replacement, message) in [
        ("127.0.0.1:0", "4318", "an IP address and a port"),
        ("127.0.0.1:0", "0.0.0.0:4318", "add `url`"),
        ("{{ receiver_url }}", "x", "does not send"),
        ("    unregister:", "    # unregister:", "require each other"),
    ] {
        let head = replace_required(HEAD, original, replacement);
        let outcome = Run::from_text(build_notes_scenario("http://127.0.0.1:9", &head)).plan();
        assert!(
            outcome.assert_exit(2).stderr.contains(message),
            "{}",
            outcome.stderr
        );
    }
}
