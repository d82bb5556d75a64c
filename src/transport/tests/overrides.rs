//! How values, overrides and forged credentials are rendered, sent and redacted.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::harness::{Harness, JWT};
use super::stub_server::{BodyEnd, StubResponse, StubServer, get_fixture_path};
use crate::history::{ResponseClass, TransportError};
use crate::scenario::Binding;
use crate::transport::{DuplicateFields, Forgery, ForgeryKind, RequestOverrides};

fn start_ok_server() -> StubServer {
    StubServer::start(|_| StubResponse::from_status(200))
}

fn is_unsendable(outcome: &ResponseClass) -> bool {
    matches!(
        outcome,
        ResponseClass::Failed(TransportError::Unsendable(_))
    )
}

#[tokio::test]
async fn escapes_path_values_unless_raw_with_and_without_tls() {
    let tls_keys = format!("tls: {{ ca: '{}' }}", get_fixture_path("ca.pem"));
    for server in [
        start_ok_server(),
        StubServer::start_tls(|_| StubResponse::from_status(200)),
    ] {
        for (id, target) in [
            (Binding::from("a/b ?#%"), "/s/t/acme/n/a%2Fb%20%3F%23%25"),
            (Binding::from(".."), "/s/t/acme/n/%2E%2E"),
            (Binding::Raw("../bob/./x".into()), "/s/t/acme/n/../bob/./x"),
            (Binding::Raw("..\\x".into()), "/s/t/acme/n/..\\x"),
            (Binding::Absent, "/s/t/acme/n/"),
        ] {
            let harness = Harness::new(
                &server.url,
                &tls_keys,
                "{ http: 'GET /s{{ namespace }}n/{{ id }}' }",
            );
            assert_eq!(
                harness.with_binding("id", id).send_for_outcome().await,
                ResponseClass::Success
            );
            assert_eq!(server.get_last_request().target, target);
        }
    }
}

#[tokio::test]
async fn flattens_query_values_and_omits_absent_ones() {
    let server = start_ok_server();
    for (actor, target, header) in [
        (
            Binding::from(json!(["a", "b"])),
            "/notes?user=a&user=b",
            r#"["a","b"]"#,
        ),
        (
            Binding::from(json!({"$ne": "x"})),
            "/notes?user%5B%24ne%5D=x",
            r#"{"$ne":"x"}"#,
        ),
        (Binding::Absent, "/notes", ""),
    ] {
        let read = "{ http: GET /notes, query: { user: '{{ actor }}' }, headers: { X-User: '{{ actor }}' } }";
        Harness::new(&server.url, "", read)
            .with_binding("actor", actor)
            .send()
            .await;
        assert_eq!(
            (
                &server.get_last_request().target[..],
                server.get_last_request().get_header("x-user")
            ),
            (target, header)
        );
    }
}

#[tokio::test]
async fn adds_overrides_only_for_unset_names() {
    let server = start_ok_server();
    let harness = Harness::new(
        &server.url,
        JWT,
        "{ http: 'POST /notes?a=1', json: { user: '{{ actor }}', limit: 50 } }",
    );
    let pair = |name: &str| (name.to_owned(), "bob".to_owned());
    let field = |path: &str| (path.split('.').map(str::to_owned).collect(), json!("bob"));
    let claims = RequestOverrides {
        headers: vec![pair("X-User"), pair("Authorization")],
        query: vec![pair("a"), pair("user")],
        fields: vec![field("user"), field("metadata.user")],
        uses_min_page_size: true,
        ..RequestOverrides::default()
    };
    harness.send_with_overrides(claims).await;
    let request = server.get_last_request();
    assert_eq!(
        (&request.target[..], request.get_header("x-user")),
        ("/notes?a=1&user=bob", "bob")
    );
    assert_ne!(request.get_bearer_token(), "bob");
    assert_eq!(
        request.parse_json(),
        json!({"user": "alice", "limit": 1, "metadata": {"user": "bob"}})
    );

    let inapplicable = RequestOverrides {
        headers: vec![("X-User".into(), "a\nb".into())],
        fields: vec![field("user")],
        ..RequestOverrides::default()
    };
    assert!(is_unsendable(
        &harness
            .send_with_overrides(inapplicable)
            .await
            .observation
            .class
    ));
    assert_eq!(server.get_requests().len(), 1);
}

#[tokio::test]
async fn duplicates_each_differing_field() {
    let server = start_ok_server();
    let harness = Harness::new(
        &server.url,
        "",
        "{ http: 'POST /notes?u={{ actor }}', json: { u: '{{ actor }}', t: '{{ tenant }}' } }",
    );
    let mut bindings = harness.bindings.clone();
    bindings.set("actor", "bob");
    let overrides = RequestOverrides {
        duplicate_fields: Some(DuplicateFields {
            bindings,
            is_first: true,
        }),
        ..RequestOverrides::default()
    };
    harness.send_with_overrides(overrides.clone()).await;
    assert_eq!(server.get_last_request().target, "/notes?u=bob&u=alice");
    assert_eq!(
        server.get_last_request().body,
        r#"{"u":"bob","u":"alice","t":"acme"}"#
    );
    assert!(is_unsendable(
        &Harness::for_get_request(&server.url)
            .send_with_overrides(overrides)
            .await
            .observation
            .class
    ));
}

async fn send_forgery(harness: &Harness, kind: ForgeryKind) -> ResponseClass {
    let victim = harness.bob.clone();
    let overrides = RequestOverrides {
        forgery: Some(Forgery { kind, victim }),
        ..RequestOverrides::default()
    };
    harness
        .send_with_overrides(overrides)
        .await
        .observation
        .class
}

#[tokio::test]
async fn forged_token_names_victim_and_has_one_defect() {
    use jsonwebtoken::errors::ErrorKind;
    let server = start_ok_server();
    let harness = Harness::new(&server.url, JWT, "{ http: GET /notes }");
    let decode_segment = |index: usize| -> Value {
        let text = BASE64_URL_SAFE_NO_PAD.decode(
            server
                .get_last_request()
                .get_bearer_token()
                .split('.')
                .nth(index)
                .unwrap(),
        );
        serde_json::from_slice(&text.unwrap()).unwrap()
    };
    let key =
        jsonwebtoken::DecodingKey::from_secret(b"a-test-key-that-is-long-enough-to-use").unwrap();
    let mut validation = jsonwebtoken::Validation::new(jsonwebtoken::Algorithm::HS256);
    validation.set_audience(&["notes"]);
    for (kind, expected_error) in [
        (ForgeryKind::Altered, ErrorKind::InvalidSignature),
        (ForgeryKind::Expired, ErrorKind::ExpiredSignature),
        (ForgeryKind::OtherAudience, ErrorKind::InvalidAudience),
    ] {
        send_forgery(&harness, kind).await;
        let error = jsonwebtoken::decode::<Value>(
            server.get_last_request().get_bearer_token(),
            &key,
            &validation,
        )
        .unwrap_err();
        assert_eq!(
            (error.kind(), &decode_segment(1)["sub"]),
            (&expected_error, &json!("bob"))
        );
    }
    send_forgery(&harness, ForgeryKind::Unsigned).await;
    assert_eq!(
        (&decode_segment(0)["alg"], &decode_segment(1)["sub"]),
        (&json!("none"), &json!("bob"))
    );
    send_forgery(&harness, ForgeryKind::NoToken).await;
    assert_eq!(server.get_last_request().get_bearer_token(), "");
}

#[tokio::test]
async fn impossible_forgery_sends_no_request() {
    let server = start_ok_server();
    let opaque = "auth: { bearer: '{{ me.password }}' }";
    for (auth, kind) in [
        (JWT, ForgeryKind::OtherIssuer),
        (opaque, ForgeryKind::Altered),
        ("", ForgeryKind::NoToken),
    ] {
        assert!(is_unsendable(
            &send_forgery(
                &Harness::new(&server.url, auth, "{ http: GET /notes }"),
                kind
            )
            .await
        ));
    }
    assert!(server.get_requests().is_empty());
}

#[tokio::test]
async fn abort_closes_only_its_own_socket_after_writing_request() {
    let server = StubServer::start(|request| match request.get_header("x-stall") {
        "" => StubResponse::from_status(200),
        _ => StubResponse::from_status(200).with_body_end(BodyEnd::Stalled),
    });
    let harness = Harness::for_get_request(&server.url);
    harness.send().await;
    let overrides = RequestOverrides {
        headers: vec![("x-stall".into(), "yes".into())],
        abort_after: Some(Duration::ZERO),
        ..RequestOverrides::default()
    };
    assert_eq!(
        harness
            .send_with_overrides(overrides)
            .await
            .observation
            .class,
        ResponseClass::Failed(TransportError::Aborted)
    );
    server.wait_for_closed_connections().await;
    harness.send().await;
    let connections: Vec<_> = server
        .get_requests()
        .iter()
        .map(|request| request.connection_index)
        .collect();
    assert_eq!(
        (connections, server.wait_for_closed_connections().await),
        (vec![0, 1, 0], vec![1])
    );
}

#[cfg(unix)]
#[test]
fn redacted_request_omits_secrets_and_quotes_values() {
    let read = "{ http: 'POST /notes/{{ id }}', headers: { X-Key: '{{ me.password }}' }, json: { user: '{{ actor }}' } }";
    let harness = Harness::new("http://127.0.0.1:0", JWT, read)
        .with_binding("id", "${ID}")
        .with_binding("actor", "it's $(id)");
    let redacted = harness
        .alice
        .redact_call(harness.create_call(&RequestOverrides::default()));
    assert_eq!(redacted.lines[0], "POST http://127.0.0.1:0/notes/${ID}");
    assert!(!format!("{redacted:?}").contains("alice-password"));

    let script = format!(
        "curl() {{ printf '%s\\n' \"$@\"; }}; {}",
        redacted.command.unwrap()
    );
    let mut shell = std::process::Command::new("sh");
    let printed = shell
        .args(["-c", &script])
        .envs([("ID", "7"), ("TOKEN", "t"), ("PASSWORD", "p")])
        .output();
    let printed = String::from_utf8(printed.unwrap().stdout).unwrap();
    for line in [
        "http://127.0.0.1:0/notes/7",
        "authorization: Bearer t",
        "x-key: p",
        r#"{"user":"it's $(id)"}"#,
    ] {
        assert!(
            printed.lines().any(|actual| actual == line),
            "{line} in {printed}"
        );
    }
}
