//! Errors and terminators in the formats of agent frameworks and model APIs.

use super::harness::Harness;
use super::stub_server::{StubResponse, StubServer};
use crate::history::{ResponseClass, TransportError};

const MODEL_READ: &str = "{ http: POST /chat, model: true }";
const PLAIN_READ: &str = "{ http: GET /notes }";

async fn assert_outcome(read: &str, body: &str, expected: ResponseClass) {
    let response = StubResponse::from_content("text/plain", body);
    let server = StubServer::start(move |_| response.clone());
    let outcome = Harness::new(&server.url, "", read).send_for_outcome().await;
    assert_eq!(outcome, expected, "{body}");
}

fn format_events(events: &[&str]) -> String {
    events
        .iter()
        .map(|event| format!("data: {event}\n\n"))
        .collect()
}

#[tokio::test]
#[rustfmt::skip]
async fn finds_an_error_anywhere_in_a_stream() {
    for error in [
        r#"{"error":{"message":"Rate limit reached","type":"requests"}}"#,
        r#"{"type":"response.failed","response":{"id":"r","error":{"code":"rate_limit_exceeded"}}}"#,
        r#"{"type":"error","error":{"type":"overloaded_error"}}"#,
        r#"{"error":{"code":429,"status":"RESOURCE_EXHAUSTED"}}"#,
        r#"{"throttlingException":{"message":"Wait"}}"#,
        r#"{"type":"error","errorText":"Rate limit"}"#,
        r#"{"type":"tool-output-error","toolCallId":"c","errorText":"Rate limit"}"#,
        r#"{"type":"RUN_ERROR","message":"Wait","code":"rate_limit"}"#,
        r#"{"id":"e","author":"agent","invocationId":"i","errorCode":"RESOURCE_EXHAUSTED"}"#,
        r#"{"event":"RunError","run_id":"r","content":"Rate limit"}"#,
        r#"{"type":"error","runId":"r","from":"AGENT","payload":{"error":{"message":"Rate limit"}}}"#,
        r#"{"force_stop":true,"force_stop_reason":"ThrottlingException"}"#,
        r#"{"jsonrpc":"2.0","id":1,"result":{"status":{"state":"failed","message":{"parts":[{"text":"Rate limit"}]}}}}"#,
        r#"{"jsonrpc":"2.0","id":1,"result":{"isError":true,"content":[{"text":"Rate limit"}]}}"#,
    ] {
        let body = format_events(&["{}", error, "{}", "{}", "{}", "[DONE]"]);
        assert_outcome(MODEL_READ, &body, ResponseClass::Failed(TransportError::Throttled)).await;
    }
    for body in [
        "f:{\"messageId\":\"m\"}\n3:\"Rate limit\"\nd:{\"finishReason\":\"error\"}\n",
        "event: error|child\ndata: {\"error\":\"RateLimitError\"}\n\nevent: end\n\n",
        r#"{"__error__":{"error":"RateLimitError"}}"#,
        r#"[{"candidates":[]},{"error":{"code":429}}]"#,
        r#"{"run_id":"r","status":"ERROR","content":"Rate limit"}"#,
    ] {
        assert_outcome(MODEL_READ, body, ResponseClass::Failed(TransportError::Throttled)).await;
    }
}

#[tokio::test]
#[rustfmt::skip]
async fn requires_the_terminator_of_a_known_protocol() {
    for (opening, terminator) in [
        (r#"{"object":"chat.completion.chunk","choices":[{"delta":{"content":"a"}}]}"#, r#"{"choices":[{"finish_reason":"stop"}]}"#),
        (r#"{"type":"response.created"}"#, r#"{"type":"response.completed"}"#),
        (r#"{"type":"content_block_delta"}"#, r#"{"type":"message_stop"}"#),
        (r#"{"event":{"contentBlockDelta":{}}}"#, r#"{"event":{"messageStop":{}}}"#),
        (r#"{"type":"start-step"}"#, r#"{"type":"finish"}"#),
        (r#"{"type":"RUN_STARTED"}"#, r#"{"type":"RUN_FINISHED"}"#),
        (r#"{"event":"RunStarted"}"#, r#"{"event":"RunCompleted"}"#),
    ] {
        let complete = format_events(&[opening, terminator, r#"{"usage":{"tokens":1}}"#]);
        assert_outcome(MODEL_READ, &complete, ResponseClass::Success).await;
        assert_outcome(MODEL_READ, &format_events(&[opening]), ResponseClass::Failed(TransportError::Truncated)).await;
    }
}

#[tokio::test]
async fn classifies_a_transient_error_envelope() {
    for (body, fault) in [
        (
            r#"{"success":false,"message":"Query timed out"}"#,
            TransportError::Timeout,
        ),
        (
            r#"{"items":[],"error":{"code":503},"request_id":"r"}"#,
            TransportError::Gateway,
        ),
        (
            r#"{"data":{"error":"throttled"}}"#,
            TransportError::Throttled,
        ),
        (
            r#"{"message":"Too Many Requests"}"#,
            TransportError::Throttled,
        ),
    ] {
        assert_outcome(PLAIN_READ, body, ResponseClass::Failed(fault)).await;
    }
}

#[tokio::test]
async fn accepts_records_and_denials_that_mention_an_error() {
    for body in [
        r#"{"id":7,"status":"failed","error":"timeout"}"#,
        r#"{"jobs":[{"error":"timeout"}],"error":null}"#,
        "{\"id\":1,\"text\":\"a\"}\n{\"id\":2,\"type\":\"error\",\"message\":\"timeout\"}\n",
        r#"{"error":"Zugriff verweigert"}"#,
        r#"{"success":false,"message":"Not found, or unavailable to you"}"#,
    ] {
        assert_outcome(PLAIN_READ, body, ResponseClass::Success).await;
    }
    let denied_tool = r#"{"type":"tool-output-error","errorText":"Access denied"}"#;
    let body = format_events(&[r#"{"delta":"Rate limit error"}"#, denied_tool, "[DONE]"]);
    assert_outcome(MODEL_READ, &body, ResponseClass::Success).await;
}
