//! MCP, A2A and commands.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use super::harness::{Harness, ImmediateRetries, JWT, create_marker};
use super::stub_server::{BodyEnd, StubRequest, StubResponse, StubServer};
use crate::history::{ResponseClass, ResponsePart, TransportError};
use crate::transport::{DuplicateFields, RequestOverrides};

const RECALL: &str =
    "{ mcp: { tool: recall, arguments: { user: '{{ actor }}' } }, capture: { found: $.id } }";
/// With one revision, no discovery request follows the call.
const PINNED_RECALL: &str =
    "{ mcp: { tool: recall, revision: 2025-06-18 }, capture: { found: $.id } }";

fn create_rpc_result(request: &StubRequest, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": request.parse_json()["id"], "result": result})
}

fn create_rpc_error(code: i64) -> StubResponse {
    StubResponse::from_json(
        json!({"jsonrpc": "2.0", "id": null, "error": {"code": code, "message": "no"}}),
    )
}

/// Numbers its sessions from `s0`, returns 404 for `expired_session`, and never ends a stream.
fn start_mcp_server(expired_session: &'static str) -> StubServer {
    let session_count = AtomicU32::new(0);
    StubServer::start(
        move |request| match request.parse_json()["method"].as_str() {
            Some("initialize") => StubResponse::from_json(create_rpc_result(
                request,
                json!({"protocolVersion": "2025-06-18"}),
            ))
            .with_header(
                "mcp-session-id",
                format!("s{}", session_count.fetch_add(1, Ordering::Relaxed)),
            ),
            Some("notifications/initialized") => StubResponse::from_status(202),
            _ if request.method == "DELETE" => StubResponse::from_status(200),
            _ if request.get_header("mcp-session-id") == expired_session => {
                StubResponse::from_status(404)
            }
            _ => {
                let message = create_rpc_result(
                    request,
                    json!({"content": [{"type": "text", "text": "{\"id\": 7}"}]}),
                );
                StubResponse::from_content(
                    "text/event-stream",
                    format!("id: e1\ndata: {message}\n\n"),
                )
                .with_body_end(BodyEnd::Stalled)
            }
        },
    )
}

#[tokio::test]
async fn keeps_one_mcp_session_per_principal_that_overrides_can_reuse_or_resume() {
    let server = start_mcp_server("none");
    let harness = Harness::new(&server.url, JWT, PINNED_RECALL);
    let first = harness.send().await;
    assert_eq!(
        (&first.captures["found"], first.event_id.as_deref()),
        (&json!(7), Some("e1"))
    );
    assert_eq!(
        (
            first.observation.request_count,
            harness.send().await.observation.request_count
        ),
        (3, 1)
    );
    let alice_request = server.get_last_request();
    assert_eq!(
        (
            alice_request.get_header("mcp-session-id"),
            alice_request.get_header("mcp-protocol-version")
        ),
        ("s0", "2025-06-18")
    );

    harness.send_as_bob().await;
    let reuse = RequestOverrides {
        session_owner: Some(harness.bob.clone()),
        rpc_id: Some(5),
        ..RequestOverrides::default()
    };
    harness.send_with_overrides(reuse).await;
    let request = server.get_last_request();
    assert_eq!(
        (
            request.get_header("mcp-session-id"),
            request.get_bearer_token(),
            &request.parse_json()["id"]
        ),
        ("s1", alice_request.get_bearer_token(), &json!(5))
    );

    let resume = RequestOverrides {
        resume_after: Some("e0".into()),
        ..RequestOverrides::default()
    };
    assert_eq!(
        harness.send_with_overrides(resume).await.observation.class,
        ResponseClass::Success
    );
    assert_eq!(
        (
            &server.get_last_request().method[..],
            server.get_last_request().get_header("last-event-id")
        ),
        ("GET", "e0")
    );

    harness.alice.close(&ImmediateRetries).await;
    assert_eq!(
        (
            &server.get_last_request().method[..],
            server.get_last_request().get_header("mcp-session-id")
        ),
        ("DELETE", "s0")
    );
}

#[tokio::test]
async fn reopens_expired_mcp_session() {
    let server = start_mcp_server("s0");
    assert_eq!(
        Harness::new(&server.url, JWT, PINNED_RECALL)
            .send_for_outcome()
            .await,
        ResponseClass::Success
    );
    assert_eq!(server.get_last_request().get_header("mcp-session-id"), "s1");
}

#[tokio::test]
async fn uses_newer_mcp_version_when_server_has_no_handshake() {
    let server = StubServer::start(|request| match request.get_header("mcp-name") {
        "recall" => StubResponse::from_json(create_rpc_result(
            request,
            json!({"resultType": "complete", "content": []}),
        )),
        _ => create_rpc_error(-32022),
    });
    assert_eq!(
        Harness::new(&server.url, JWT, RECALL)
            .send_for_outcome()
            .await,
        ResponseClass::Success
    );
    assert_eq!(
        server.get_last_request().parse_json()["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"],
        "2026-07-28"
    );
}

#[tokio::test]
async fn detects_a2a_version_0_3_once() {
    let server = StubServer::start(|request| match request.parse_json()["method"].as_str() {
        Some("message/send") => StubResponse::from_json(create_rpc_result(
            request,
            json!({"kind": "task", "id": "t1", "status": {"state": "completed"}}),
        )),
        _ => create_rpc_error(-32601),
    });
    let harness = Harness::new(
        &server.url,
        JWT,
        "{ a2a: { send: hello }, capture: { task: $.task.id } }",
    );
    assert_eq!(harness.send().await.captures["task"], "t1");
    assert_eq!(
        (
            harness.send().await.observation.request_count,
            server.get_requests().len()
        ),
        (1, 3)
    );
}

#[tokio::test]
async fn classifies_a2a_task_states() {
    for (state, outcome) in [
        ("TASK_STATE_COMPLETED", ResponseClass::Success),
        ("TASK_STATE_REJECTED", ResponseClass::Refused),
        (
            "TASK_STATE_FAILED",
            ResponseClass::Failed(TransportError::Truncated),
        ),
        (
            "TASK_STATE_WORKING",
            ResponseClass::Failed(TransportError::Truncated),
        ),
    ] {
        let server = StubServer::start(move |request| {
            StubResponse::from_json(create_rpc_result(
                request,
                json!({"task": {"status": {"state": state}}}),
            ))
        });
        assert_eq!(
            Harness::new(&server.url, JWT, "{ a2a: { send: hello } }")
                .send_for_outcome()
                .await,
            outcome
        );
    }
}

#[tokio::test]
async fn json_rpc_messages_keep_duplicate_fields() {
    let server =
        StubServer::start(|request| StubResponse::from_json(create_rpc_result(request, json!({}))));
    for (read, expected) in [
        (
            "{ mcp: { tool: recall, revision: 2025-11-25, arguments: { user: '{{ actor }}' } } }",
            r#"{"jsonrpc":"2.0","id":5,"method":"tools/call","params":{"name":"recall","arguments":{"user":"alice","user":"bob"}}}"#,
        ),
        (
            "{ a2a: { send: hello, metadata: { user: '{{ actor }}' } } }",
            concat!(
                r#"{"jsonrpc":"2.0","id":5,"method":"SendMessage","params":{"message":{"#,
                r#""messageId":"6f9619ff-8b86-4011-b42d-00c04fc964ff","role":"ROLE_USER","#,
                r#""parts":[{"text":"hello"}],"metadata":{"user":"alice","user":"bob"}},"#,
                r#""metadata":{"user":"alice","user":"bob"}}}"#,
            ),
        ),
    ] {
        let harness = Harness::new(&server.url, JWT, read);
        let mut bindings = harness.bindings.clone();
        bindings.set("actor", "bob");
        let overrides = RequestOverrides {
            duplicate_fields: Some(DuplicateFields {
                bindings,
                is_first: false,
            }),
            rpc_id: Some(5),
            ..RequestOverrides::default()
        };
        harness.send_with_overrides(overrides).await;
        assert_eq!(server.get_last_request().body, expected);
    }
}

#[cfg(unix)]
fn create_script_harness(source: &str) -> Harness {
    let read =
        json!({"command": ["sh", "-c", source, "sh", "{{ actor }}"], "json": {"id": "{{ id }}"}});
    Harness::new("http://127.0.0.1:0", "", &read.to_string())
}

#[cfg(unix)]
#[tokio::test]
async fn passes_command_values_literally_and_scans_stdout_and_stderr() {
    let (argument, input) = (create_marker(), create_marker());
    let harness = create_script_harness("printf %s \"$1\" >&2; cat")
        .with_binding("actor", format!("'; exit 9; {argument}"));
    let observation = harness
        .with_binding("id", input.to_string())
        .send()
        .await
        .observation;
    let parts: Vec<_> = observation
        .marker_matches
        .iter()
        .map(|marker_match| (marker_match.marker, marker_match.place))
        .collect();
    assert_eq!(
        (observation.class, parts),
        (
            ResponseClass::Success,
            vec![
                (input, ResponsePart::Body),
                (argument, ResponsePart::Stderr)
            ]
        )
    );
}

#[cfg(unix)]
#[tokio::test]
async fn classifies_command_exit_status() {
    for (source, outcome) in [
        ("exit 77", ResponseClass::Refused),
        ("exit 75", ResponseClass::Failed(TransportError::Throttled)),
        ("exit 1", ResponseClass::ServerError),
        (
            "kill -9 $$",
            ResponseClass::Failed(TransportError::Truncated),
        ),
    ] {
        assert_eq!(
            create_script_harness(source).send_for_outcome().await,
            outcome,
            "{source}"
        );
    }
    let overrides = RequestOverrides {
        timeout: Some(Duration::from_millis(50)),
        ..RequestOverrides::default()
    };
    let observation = create_script_harness("exec sleep 60")
        .send_with_overrides(overrides)
        .await
        .observation;
    assert_eq!(
        observation.class,
        ResponseClass::Failed(TransportError::Timeout)
    );
    let missing = Harness::new("http://127.0.0.1:0", "", "{ command: [./no-such-program] }");
    assert_eq!(
        missing.send_for_outcome().await,
        ResponseClass::Failed(TransportError::Connect)
    );
}

#[cfg(unix)]
#[tokio::test]
async fn each_principal_has_its_own_mcp_process() {
    let server = r#"while read -r line; do case $line in *'"id"'*) echo '{"jsonrpc":"2.0","id":0,"result":{"id":'$$'} }';; esac; done"#;
    let read = json!({"mcp": {"command": ["sh", "-c", server], "tool": "recall"}, "capture": {"pid": "$.id"}});
    let harness = Harness::new("http://127.0.0.1:0", "", &read.to_string());
    let [first, second, bob_pid] = [
        harness.send().await,
        harness.send().await,
        harness.send_as_bob().await,
    ]
    .map(|call_result| call_result.captures["pid"].clone());
    assert!(first == second && first != bob_pid);
}
