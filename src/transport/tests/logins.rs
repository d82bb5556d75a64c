//! Login caching and renewal, and proxy authentication.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use super::harness::Harness;
use super::stub_server::{StubResponse, StubServer, get_fixture_path};
use crate::history::{ResponseClass, TransportError};
use crate::scenario::Binding;

const LOGIN: &str = "auth:
  login: { http: POST /login, form: { user: '{{ me.actor }}' }, capture: { access: $.token } }
  bearer: '{{ me.access }}'";

#[tokio::test]
async fn proxies_normal_and_raw_paths_with_and_without_tls() {
    let proxy = StubServer::start(|_| StubResponse::from_status(200));
    let proxy_url = proxy.url.replace("://", "://user:word@");
    let (tls_server, forwarder) = (
        StubServer::start_tls(|_| StubResponse::from_status(200)),
        StubServer::start(|_| StubResponse::from_status(200)),
    );
    let read = "{ http: 'GET /notes/{{ id }}' }";
    for id in ["x", "../x"] {
        let top_level_keys = format!(
            "proxy: {proxy_url}\ntls: {{ ca: '{}' }}",
            get_fixture_path("ca.pem")
        );
        Harness::new(&tls_server.url, &top_level_keys, read)
            .with_binding("id", Binding::Raw(id.into()))
            .send()
            .await;
        assert_eq!(tls_server.get_last_request().target, format!("/notes/{id}"));

        let top_level_keys = format!("proxy: {}", forwarder.url);
        Harness::new("http://127.0.0.1:0", &top_level_keys, read)
            .with_binding("id", Binding::Raw(id.into()))
            .send()
            .await;
        assert_eq!(
            forwarder.get_last_request().target,
            format!("http://127.0.0.1:0/notes/{id}")
        );
    }
    let requests = proxy.get_requests();
    let logins = requests
        .iter()
        .map(|request| request.get_header("proxy-authorization"));
    assert_eq!(logins.collect::<Vec<_>>(), ["Basic dXNlcjp3b3Jk"; 2]);
}

/// Issues the tokens `t0`, `t1` and so on, and returns 401 for those that `is_revoked` accepts.
fn start_login_server(extra: Value, is_revoked: fn(&str) -> bool) -> StubServer {
    let count = AtomicU32::new(0);
    StubServer::start(move |request| match request.path() {
        "/login" => StubResponse::from_json(
            json!({"token": format!("t{}", count.fetch_add(1, Ordering::Relaxed)), "about": extra}),
        ),
        _ if is_revoked(request.get_bearer_token()) => StubResponse::from_status(401),
        _ => StubResponse::from_status(200),
    })
}

fn create_login_harness(server: &StubServer) -> Harness {
    Harness::new(&server.url, LOGIN, "{ http: GET /notes }")
}

#[tokio::test]
async fn concurrent_calls_share_one_login() {
    let server = start_login_server(Value::Null, |_| false);
    let harness = create_login_harness(&server);
    futures_util::future::join_all((0..8).map(|_| harness.send())).await;
    assert_eq!(
        (
            server.count_requests("/login"),
            server.count_requests("/notes")
        ),
        (1, 8)
    );
}

#[tokio::test]
async fn renews_token_before_expiry() {
    let server = start_login_server(json!({"expires_in": 100}), |_| false);
    let harness = create_login_harness(&server);
    harness.send().await;
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(70)).await;
    tokio::time::resume();
    harness.send().await;
    assert_eq!(server.get_last_request().get_bearer_token(), "t1");
}

#[tokio::test]
async fn logs_in_again_after_401_but_limits_futile_logins() {
    let server = start_login_server(Value::Null, |token| token == "t0");
    assert_eq!(
        create_login_harness(&server).send_for_outcome().await,
        ResponseClass::Success
    );

    let server = start_login_server(Value::Null, |_| true);
    let harness = create_login_harness(&server);
    for _ in 0..30 {
        assert_eq!(harness.send_for_outcome().await, ResponseClass::Refused);
    }
    assert!(server.count_requests("/login") < 10);
}

#[tokio::test]
async fn caches_refused_login() {
    let server = StubServer::start(|_| StubResponse::from_status(401));
    let harness = create_login_harness(&server);
    for _ in 0..3 {
        assert_eq!(
            harness.send_for_outcome().await,
            ResponseClass::Failed(TransportError::LoginRefused)
        );
    }
    assert_eq!(server.get_requests().len(), 1);
}
