//! Paging, polling, steps, redirects and connection reuse.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::json;

use super::harness::{Harness, JWT, create_marker};
use super::stub_server::{StubResponse, StubServer};
use crate::history::{ResponseClass, TransportError};

const BY_CURSOR: &str = "{ http: 'GET /notes?after={{ cursor }}', next: $.next }";

#[tokio::test]
async fn reads_pages_after_an_empty_page() {
    let marker = create_marker();
    let server = StubServer::start(move |request| {
        StubResponse::from_json(match request.get_query_parameter("after").as_deref() {
            None => json!({"items": [1, 2], "next": "a b", "more": true}),
            Some("a b") => json!({"items": [], "next": "c", "more": true}),
            _ => json!({"items": [marker.to_string()], "next": null, "more": false}),
        })
    });
    let with_flag = "{ http: GET /notes, query: { after: '{{ cursor }}' }, next: { path: $.next, while: $.more } }";
    for read in [BY_CURSOR, with_flag] {
        let call_result = Harness::new(&server.url, "", read).send().await;
        assert!(call_result.observation.contains_marker(marker));
        assert_eq!(
            (
                call_result.observation.class,
                call_result.observation.record_count
            ),
            (ResponseClass::Success, 3)
        );
        assert_eq!(call_result.cursors, ["a b", "c"]);
    }
}

#[tokio::test]
async fn paging_by_offset_ends_at_an_empty_page() {
    let server = StubServer::start(|request| {
        let from = request
            .get_query_parameter("from")
            .unwrap()
            .parse()
            .unwrap();
        StubResponse::from_json(json!({"items": (from..5).take(2).collect::<Vec<u32>>()}))
    });
    let read = "{ http: 'GET /notes?from={{ cursor | default(0) }}', next: { offset: $.items } }";
    let call_result = Harness::new(&server.url, "", read).send().await;
    assert_eq!(call_result.observation.class, ResponseClass::Success);
    assert_eq!(call_result.cursors, [2, 4, 5]);
}

#[tokio::test]
async fn offset_paging_tolerates_shifted_pages_but_not_an_ignored_offset() {
    for (repeat_count, outcome) in [
        (3, ResponseClass::Success),
        (u32::MAX, ResponseClass::Failed(TransportError::UnreadPages)),
    ] {
        let count = AtomicU32::new(0);
        let server = StubServer::start(move |_| {
            let is_over = count.fetch_add(1, Ordering::Relaxed) == repeat_count;
            StubResponse::from_json(if is_over {
                json!([])
            } else {
                json!(["oldest"])
            })
        });
        let read = "{ http: 'GET /notes?from={{ cursor }}', next: { offset: $ } }";
        assert_eq!(
            Harness::new(&server.url, "", read).send_for_outcome().await,
            outcome
        );
    }
}

#[tokio::test]
async fn reports_unread_pages_for_looping_endless_or_refused_paging() {
    let count = AtomicU32::new(0);
    let endless = StubServer::start(move |_| {
        StubResponse::from_json(json!({"next": count.fetch_add(1, Ordering::Relaxed)}))
    });
    let looping = StubServer::start(|_| StubResponse::from_json(json!({"next": "again"})));
    let refusing = StubServer::start(|request| match request.get_query_parameter("after") {
        None => StubResponse::from_json(json!({"next": "a"})),
        Some(_) => StubResponse::from_status(403),
    });
    for (server, requests) in [(endless, 200), (looping, 2), (refusing, 2)] {
        let observation = Harness::new(&server.url, "", BY_CURSOR)
            .send()
            .await
            .observation;
        assert_eq!(
            (observation.class, observation.request_count),
            (ResponseClass::Failed(TransportError::UnreadPages), requests)
        );
    }
}

#[tokio::test]
async fn scans_every_attempt_when_retry_if_matches() {
    let (marker, count) = (create_marker(), AtomicU32::new(0));
    let server = StubServer::start(move |_| match count.fetch_add(1, Ordering::Relaxed) {
        0 => StubResponse::from_json(json!({"busy": true, "hint": marker.to_string()})),
        _ => StubResponse::from_json(json!({})),
    });
    let read = "{ http: GET /notes, retry_if: { $.busy: true } }";
    let observation = Harness::new(&server.url, "", read).send().await.observation;
    assert!(observation.contains_marker(marker));
    assert_eq!(
        (observation.class, observation.request_count),
        (ResponseClass::Success, 2)
    );
}

const EXPORT: &str = "{ steps: [
        { http: POST /exports, capture: { job: { header: Location, regex: '/(\\w+)$' } } },
        { http: 'GET /exports/{{ job }}', until: { $.state: done }, capture: { url: $.url } },
        { http: 'GET {{ url | raw }}' } ] }";

fn start_export_server(download: String) -> StubServer {
    let poll_count = AtomicU32::new(0);
    StubServer::start(move |request| match request.path() {
        "/exports" => StubResponse::from_status(202).with_header("location", "/exports/j7"),
        "/exports/j7" if poll_count.fetch_add(1, Ordering::Relaxed) < 2 => {
            StubResponse::from_json(json!({"state": "running"}))
        }
        "/exports/j7" => StubResponse::from_json(json!({"state": "done", "url": download})),
        _ => StubResponse::from_status(200),
    })
}

#[tokio::test]
async fn download_from_another_host_requires_hosts_and_omits_credentials() {
    let marker = create_marker();
    let files =
        StubServer::start(move |_| StubResponse::from_content("text/csv", marker.to_string()));
    let api = start_export_server(format!("{}/file?sig=a%2Bb", files.url));

    assert_eq!(
        Harness::new(&api.url, JWT, EXPORT).send_for_outcome().await,
        ResponseClass::Failed(TransportError::UntrustedHost)
    );
    assert!(files.get_requests().is_empty());

    let top_level_keys = format!("{JWT}\nhosts: ['{}']", files.url);
    assert!(
        Harness::new(&api.url, &top_level_keys, EXPORT)
            .send()
            .await
            .observation
            .contains_marker(marker)
    );
    assert_eq!(
        (
            &files.get_last_request().target[..],
            files.get_last_request().get_bearer_token()
        ),
        ("/file?sig=a%2Bb", "")
    );
}

#[tokio::test]
async fn fetches_captured_path_from_same_origin_with_credentials() {
    let api = start_export_server("/file".into());
    assert_eq!(
        Harness::new(&api.url, JWT, EXPORT).send_for_outcome().await,
        ResponseClass::Success
    );
    assert!(
        api.get_last_request().target == "/file"
            && !api.get_last_request().get_bearer_token().is_empty()
    );
}

#[tokio::test]
async fn stops_steps_at_refusal_missing_capture_or_poll_timeout() {
    let job = StubResponse::from_json(json!({"state": "running"})).with_header("location", "/j");
    for (response, outcome) in [
        (StubResponse::from_status(403), ResponseClass::Refused),
        (
            StubResponse::from_status(200),
            ResponseClass::Failed(TransportError::MissingCapture("job".into())),
        ),
        (
            job.clone().with_body(r#"{"error": "not found"}"#),
            ResponseClass::Refused,
        ),
        (job, ResponseClass::Failed(TransportError::PollTimeout)),
    ] {
        let server = StubServer::start(move |_| response.clone());
        assert_eq!(
            Harness::new(&server.url, "timeout: 1s", EXPORT)
                .send_for_outcome()
                .await,
            outcome
        );
    }
}

#[tokio::test]
async fn scans_and_limits_redirects_and_strips_cross_origin_credentials() {
    let marker = create_marker();
    let other = StubServer::start(|_| StubResponse::from_status(200));
    let other_url = other.url.clone();
    let server = StubServer::start(move |request| match request.path() {
        "/notes" => {
            StubResponse::from_status(307).with_header("location", format!("/moved?{marker}"))
        }
        "/moved" => StubResponse::from_status(302).with_header("location", &other_url),
        _ => StubResponse::from_status(302).with_header("location", "/loop"),
    });
    let read = "{ http: GET /notes, headers: { X-Key: '{{ me.password }}' } }";

    let observation = Harness::new(&server.url, JWT, read)
        .send()
        .await
        .observation;
    assert!(
        observation.contains_marker(marker)
            && observation.class == ResponseClass::Failed(TransportError::UntrustedHost)
            && other.get_requests().is_empty()
    );
    assert!(!server.get_last_request().get_bearer_token().is_empty());

    let top_level_keys = format!("{JWT}\nhosts: ['{}']", other.url);
    assert_eq!(
        Harness::new(&server.url, &top_level_keys, read)
            .send_for_outcome()
            .await,
        ResponseClass::Success
    );
    assert_eq!(
        (
            other.get_last_request().get_bearer_token(),
            other.get_last_request().get_header("x-key")
        ),
        ("", "")
    );

    assert_eq!(
        Harness::new(&server.url, "", "{ http: GET /loop }")
            .send_for_outcome()
            .await,
        ResponseClass::Failed(TransportError::RedirectLoop)
    );
}

#[tokio::test]
async fn reuses_connection_only_for_same_principal() {
    let server = StubServer::start(|_| StubResponse::from_status(200));
    let harness = Harness::for_get_request(&server.url);
    for _ in 0..2 {
        harness.send().await;
        harness.send_as_bob().await;
    }
    let connections: Vec<_> = server
        .get_requests()
        .iter()
        .map(|request| request.connection_index)
        .collect();
    assert_eq!(connections, [0, 1, 0, 1]);
    let request = server.get_last_request();
    assert!(
        request.get_header("user-agent").starts_with("scopeleak/")
            && request.get_header("user-agent").ends_with("(run r1)")
    );
    assert_eq!(
        request.get_header("traceparent"),
        "00-6f9619ff8b864011b42d00c04fc964ff-b42d00c04fc964ff-01"
    );
}

#[tokio::test]
async fn paging_ends_when_cursor_zero_restarts_the_list() {
    let server =
        StubServer::start(
            |request| match request.get_query_parameter("after").as_deref() {
                Some("5") => StubResponse::from_json(json!({"next": 0})),
                _ => StubResponse::from_json(json!({"next": 5})),
            },
        );
    let observation = Harness::new(&server.url, "", BY_CURSOR)
        .send()
        .await
        .observation;
    assert_eq!(observation.class, ResponseClass::Success);
    assert_eq!(observation.request_count, 3);
}

#[tokio::test]
async fn gone_if_turns_a_matching_response_into_a_refusal_without_retries() {
    let send = async |status: u16, code: &'static str, condition: &str| {
        let body = json!({ "code": code }).to_string();
        let server =
            StubServer::start(move |_| StubResponse::from_status(status).with_body(body.clone()));
        let read = format!("{{ http: GET /notes, gone_if: {condition} }}");
        Harness::new(&server.url, "", &read)
            .send()
            .await
            .observation
    };
    for (status, condition) in [
        (200, "{ $.code: missing }"),
        (400, "{ status: 400, $.code: missing }"),
        (500, "{ status: [400, 500] }"),
        (503, "{ $.other: 1, $.code: missing }"),
    ] {
        let observation = send(status, "missing", condition).await;
        assert_eq!(observation.class, ResponseClass::Refused, "{condition}");
        assert_eq!(observation.code.as_deref(), Some("AlreadyGone"));
        assert_eq!(observation.request_count, 1);
    }
    for (status, code) in [(400, "locked"), (500, "missing")] {
        let observation = send(status, code, "{ status: 400, $.code: missing }").await;
        assert_eq!(observation.code, None, "{status} {code}");
    }
}
