//! How statuses, headers and bodies are scanned and classified.

use std::io::Write;

use async_compression::tokio::bufread::{BrotliEncoder, DeflateEncoder, ZlibEncoder, ZstdEncoder};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::harness::{Harness, create_marker};
use super::stub_server::{BodyEnd, StubResponse, StubServer};
use crate::history::{Observation, ResponseClass, ResponsePart, TransportError};

async fn observe_response(response: StubResponse) -> Observation {
    let server = StubServer::start(move |_| response.clone());
    Harness::for_get_request(&server.url)
        .send()
        .await
        .observation
}

async fn read_encoded(mut encoder: impl AsyncRead + Unpin) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoder.read_to_end(&mut bytes).await.unwrap();
    bytes
}

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn classifies_statuses_and_retries_only_failures_and_server_errors() {
    for (status, outcome, requests) in [
        (204, ResponseClass::Success, 1),
        (304, ResponseClass::Success, 1),
        (403, ResponseClass::Refused, 1),
        (408, ResponseClass::Failed(TransportError::Timeout), 3),
        (429, ResponseClass::Failed(TransportError::Throttled), 3),
        (424, ResponseClass::ServerError, 3),
        (500, ResponseClass::ServerError, 3),
        (503, ResponseClass::Failed(TransportError::Gateway), 3),
    ] {
        let observation = observe_response(StubResponse::from_status(status)).await;
        assert_eq!(
            (observation.class, observation.request_count),
            (outcome, requests),
            "{status}"
        );
    }
    let throttled =
        observe_response(StubResponse::from_status(403).with_header("retry-after", "1")).await;
    assert_eq!(
        throttled.class,
        ResponseClass::Failed(TransportError::Throttled)
    );
}

#[tokio::test]
async fn finds_markers_in_headers_and_error_bodies() {
    let (in_cookie, in_body) = (create_marker(), create_marker());
    let response =
        StubResponse::from_status(404).with_header("set-cookie", format!("a={in_cookie}"));
    let observation = observe_response(response.with_body(in_body.to_string())).await;
    let parts: Vec<_> = observation
        .marker_matches
        .iter()
        .map(|marker_match| (marker_match.marker, marker_match.place))
        .collect();
    assert_eq!(
        parts,
        [
            (in_body, ResponsePart::Body),
            (in_cookie, ResponsePart::Header)
        ]
    );
}

#[tokio::test]
async fn finds_marker_split_across_deltas_for_any_content_type() {
    let marker = create_marker();
    let text = marker.to_string();
    let deltas = text.as_bytes().chunks(5).map(|chunk| json!({"index": 0, "delta": {"content": str::from_utf8(chunk).unwrap()}, "object": "chunk"}));
    let deltas: Vec<_> = deltas.map(|delta| delta.to_string()).collect();
    let sse: String = deltas
        .iter()
        .map(|delta| format!("data: {delta}\n\n"))
        .collect();
    let mut frames = Vec::new();
    for delta in &deltas {
        let message = aws_smithy_types::event_stream::Message::new(delta.clone());
        aws_smithy_eventstream::frame::write_message_to(&message, &mut frames).unwrap();
    }
    for (content_type, body) in [
        ("text/event-stream", sse.clone().into_bytes()),
        ("application/json", sse.into_bytes()),
        ("application/x-ndjson", deltas.join("\n").into_bytes()),
        ("text/plain", deltas.join("\n").into_bytes()),
        ("application/json", deltas.concat().into_bytes()),
        (
            "application/json",
            format!("[{}]", deltas.join(",")).into_bytes(),
        ),
        ("application/vnd.amazon.eventstream", frames),
    ] {
        let observation = observe_response(StubResponse::from_content(content_type, body)).await;
        assert!(
            observation.contains_marker(marker) && observation.class == ResponseClass::Success,
            "{content_type}: {observation:?}"
        );
    }
}

#[tokio::test]
async fn decodes_compressed_bodies() {
    let marker = create_marker();
    let text = json!({"notes": [marker.to_string()]})
        .to_string()
        .into_bytes();

    for (coding, body) in [
        (
            "gzip",
            [compress_gzip(&text[..20]), compress_gzip(&text[20..])].concat(),
        ),
        ("gzip, gzip", compress_gzip(&compress_gzip(&text))),
        ("deflate", read_encoded(ZlibEncoder::new(&text[..])).await),
        (
            "deflate",
            read_encoded(DeflateEncoder::new(&text[..])).await,
        ),
        ("br", read_encoded(BrotliEncoder::new(&text[..])).await),
        ("zstd", read_encoded(ZstdEncoder::new(&text[..])).await),
    ] {
        let observation = observe_response(
            StubResponse::from_content("application/json", body)
                .with_header("content-encoding", coding),
        )
        .await;
        assert!(
            observation.contains_marker(marker) && observation.class == ResponseClass::Success,
            "{coding}: {observation:?}"
        );
        assert_eq!(observation.record_count, 1);
    }
}

#[tokio::test]
async fn incomplete_response_fails_and_keeps_marker_matches() {
    let marker = create_marker();
    let text = || StubResponse::from_content("text/plain", marker.to_string());
    let deep = format!("{}\"{marker}\"{}", "[".repeat(10_000), "]".repeat(10_000));
    let compressed = compress_gzip(marker.to_string().as_bytes());
    for (response, fault) in [
        (
            text().with_body_end(BodyEnd::Truncated),
            TransportError::Truncated,
        ),
        (
            text().with_header("content-encoding", "compress"),
            TransportError::Unreadable,
        ),
        (
            text()
                .with_header("content-encoding", "gzip")
                .with_body(&compressed[..compressed.len() - 4]),
            TransportError::Truncated,
        ),
        (
            StubResponse::from_content("application/json", format!("[\"{marker}\", ")),
            TransportError::Unreadable,
        ),
        (
            StubResponse::from_content("text/plain", deep),
            TransportError::Unreadable,
        ),
        (
            StubResponse::from_content(
                "text/event-stream",
                format!("data: {marker}\n\ndata: {{\"a\": \""),
            ),
            TransportError::Truncated,
        ),
    ] {
        let observation = observe_response(response).await;
        assert!(observation.contains_marker(marker), "{observation:?}");
        assert_eq!(observation.class, ResponseClass::Failed(fault));
    }
    let stalled = text().with_body_end(BodyEnd::Stalled);
    let server = StubServer::start(move |_| stalled.clone());
    let observation = Harness::new(&server.url, "timeout: 300ms", "{ http: GET /notes }")
        .send()
        .await
        .observation;
    assert!(
        observation.contains_marker(marker)
            && observation.class == ResponseClass::Failed(TransportError::Timeout),
        "{observation:?}"
    );
}

#[tokio::test]
async fn classifies_errors_in_200_responses() {
    let rpc = json!({"jsonrpc": "2.0", "id": 1, "error": {"code": -32602, "message": "no"}});
    let graphql = json!({"data": null, "errors": [{"message": "Rate limit exceeded"}]});
    assert_eq!(
        observe_response(StubResponse::from_json(rpc)).await.class,
        ResponseClass::Refused
    );
    assert_eq!(
        observe_response(StubResponse::from_json(graphql))
            .await
            .class,
        ResponseClass::Failed(TransportError::Throttled)
    );
    let stream = StubResponse::from_content(
        "text/event-stream",
        "data: hello\n\nevent: error\ndata: it broke\n\n",
    );
    assert_eq!(
        observe_response(stream).await.class,
        ResponseClass::Failed(TransportError::Truncated)
    );
    assert!(
        observe_response(StubResponse::from_content("text/html", "<form>"))
            .await
            .is_html
    );
}

#[tokio::test]
async fn distinguishes_connect_failure_from_untrusted_certificate() {
    assert_eq!(
        Harness::for_get_request("http://127.0.0.1:0")
            .send_for_outcome()
            .await,
        ResponseClass::Failed(TransportError::Connect)
    );
    let server = StubServer::start_tls(|_| StubResponse::from_status(200));
    assert_eq!(
        Harness::for_get_request(&server.url)
            .send_for_outcome()
            .await,
        ResponseClass::Failed(TransportError::Tls)
    );
}
