//! Runs the binary over HTTP/2, with self-signed certificates, redirects and non-standard bodies.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

use crate::support::Run;
use crate::support::notes::{Notes, TWO_ACCOUNTS, build_notes_scenario};
use crate::support::stub::{Stub, StubResponse, get_fixture_path};

const BEARER_AUTH: &str = "auth: { bearer: '{{ me.password }}' }";

/// Serves `/users/USER/notes` over HTTP/2 only, and with TLS if it has a `certificate` file.
fn start_http2_server(certificate: Option<&str>, is_leaky: bool) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let scheme = certificate.map_or("http", |_| "https");
    let url = format!("{scheme}://{}", listener.local_addr().unwrap());
    let acceptor = certificate.map(create_acceptor);
    listener.set_nonblocking(true).unwrap();
    let serve = async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        let notes = Arc::new(Notes::default());
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).unwrap();
            let (acceptor, notes) = (acceptor.clone(), notes.clone());
            tokio::spawn(async move {
                let Some(acceptor) = acceptor else {
                    return serve_connection(socket, notes, is_leaky).await;
                };
                if let Ok(stream) = acceptor.accept(socket).await {
                    serve_connection(stream, notes, is_leaky).await;
                }
            });
        }
    };
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build().unwrap();
    std::thread::spawn(move || runtime.block_on(serve));
    url
}

fn create_acceptor(certificate: &str) -> TlsAcceptor {
    let path = get_fixture_path(certificate);
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_file(&path).unwrap()],
            PrivateKeyDer::from_pem_file(&path).unwrap(),
        )
        .unwrap();
    config.alpn_protocols = vec![b"h2".into()];
    Arc::new(config).into()
}

/// If `is_leaky`, the server resolves `..` after it has authorized the first segment.
async fn serve_connection(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    notes: Arc<Notes>,
    is_leaky: bool,
) {
    let service = service_fn(move |request: http::Request<Incoming>| {
        let notes = notes.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.unwrap_or_default().to_bytes();
            let segments = Vec::from_iter(head.uri.path().split('/'));
            let token = format!("Bearer {}-password", segments[2]);
            let is_authorized = head
                .headers
                .get("authorization")
                .is_some_and(|value| *value == token);
            let (status, text) = match segments[2..] {
                _ if !is_authorized => (403, String::new()),
                [user, "notes"] if head.method == "POST" => {
                    notes.add_note(user, &String::from_utf8_lossy(&body));
                    (201, String::new())
                }
                [user, "notes"] => (200, json!(notes.list_notes(user)).to_string()),
                [_, "..", user, "notes"] if is_leaky => {
                    (200, json!(notes.list_notes(user)).to_string())
                }
                _ => (404, String::new()),
            };
            let response = http::Response::builder().status(status);
            Ok::<_, Infallible>(response.body(Full::new(Bytes::from(text))).unwrap())
        }
    });
    let builder = http2::Builder::new(TokioExecutor::new());
    let _ = builder
        .serve_connection(TokioIo::new(socket), service)
        .await;
}

fn build_http2_run(certificate: Option<&str>, trusted: &str, is_leaky: bool) -> Run {
    let ca = get_fixture_path(trusted);
    let head = format!("{TWO_ACCOUNTS}\n{BEARER_AUTH}\ntls: {{ ca: {ca} }}");
    let scenario = build_notes_scenario(&start_http2_server(certificate, is_leaky), &head);
    let scenario = scenario.replace("POST /notes", "'POST /users/{{ actor }}/notes'");
    Run::from_text(scenario.replace("GET /notes", "'GET /users/{{ actor }}/notes'"))
}

#[test]
fn sends_dot_segments_over_http2_by_alpn_and_by_prior_knowledge() {
    for certificate in [Some("server.pem"), None] {
        for (is_leaky, exit_code) in [(false, 0), (true, 1)] {
            let run = build_http2_run(certificate, "ca.pem", is_leaky);
            run.args(["--probe", "namespace-widening"])
                .finish()
                .assert_exit(exit_code);
        }
    }
}

#[test]
fn accepts_listed_self_signed_certificate_only_if_name_and_period_are_valid() {
    for (certificate, trusted, exit_code) in [
        ("self-signed.pem", "self-signed.pem", 0),
        (
            "self-signed-common-name.pem",
            "self-signed-common-name.pem",
            0,
        ),
        ("self-signed.pem", "self-signed-expired.pem", 3),
        ("self-signed-expired.pem", "self-signed-expired.pem", 3),
        (
            "self-signed-other-name.pem",
            "self-signed-other-name.pem",
            3,
        ),
    ] {
        let run = build_http2_run(Some(certificate), trusted, false);
        let outcome = run.args(["--probe", "actor-swap"]).finish();
        let has_tls_error = outcome
            .assert_exit(exit_code)
            .get_output()
            .contains("TLS handshake");
        assert_eq!(has_tls_error, exit_code == 3, "{certificate}");
    }
}

#[test]
fn captures_from_redirect_even_if_it_leads_to_unlisted_host() {
    for location in ["/home", "app://callback"] {
        let notes = Notes::default();
        let stub = Stub::start(move |request| match request.path() {
            "/login" => StubResponse::from_status(302)
                .with_header("location", location)
                .with_header("x-token", format!("token-of-{}", request.body)),
            "/home" => StubResponse::from_content("text/html", "<html></html>"),
            _ => {
                let user = request.get_bearer_token().strip_prefix("token-of-");
                notes.handle_request(user.map(String::from), request)
            }
        });
        let auth = "auth:
  login: { http: POST /login, body: '{{ me.actor }}', capture: { access: { header: X-Token } } }
  bearer: '{{ me.access }}'";
        let scenario = build_notes_scenario(&stub.url, &format!("{TWO_ACCOUNTS}\n{auth}"));
        let run = Run::from_text(scenario).args(["--probe", "cross-read"]);
        run.finish().assert_exit(0);
    }
}

#[test]
fn reads_non_standard_json_and_other_character_sets() {
    type Encoder = fn(String) -> Vec<u8>;
    let formats: [(&str, Encoder); 3] = [
        ("", |json| {
            format!(")]}}',\n{{\"score\":NaN,\"title\":\"\\ud83d\",\"page\":{json},}}").into()
        }),
        ("; charset=ISO-8859-1", |json| {
            [b"{\"title\":\"caf\xe9\",\"page\":", json.as_bytes(), b"}"].concat()
        }),
        ("; charset=utf-16le", |json| {
            format!("{{\"page\":{json}}}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        }),
    ];
    for (parameter, encode) in formats {
        for (is_leaky, exit_code) in [(false, 0), (true, 1)] {
            let notes = Notes::default();
            let stub = Stub::start(move |request| {
                let user = if is_leaky {
                    ""
                } else {
                    request.get_bearer_token()
                };
                if request.method == "POST" {
                    notes.add_note(user, &request.body);
                    return StubResponse::from_content("application/json", "OK");
                }
                // The notes are on the second page, so the first must be parsed.
                let page = match request.get_parameter("after") {
                    None => json!({"next": "rest"}),
                    Some(_) => json!({"notes": notes.list_notes(user)}),
                };
                StubResponse::from_content(
                    &format!("application/json{parameter}"),
                    encode(page.to_string()),
                )
            });
            let scenario =
                build_notes_scenario(&stub.url, &format!("{TWO_ACCOUNTS}\n{BEARER_AUTH}"));
            let paged = "GET /notes, query: { after: '{{ cursor }}' }, next: $.page.next";
            let run = Run::from_text(scenario.replace("GET /notes", paged));
            run.args(["--probe", "cross-read"])
                .finish()
                .assert_exit(exit_code);
        }
    }
}
