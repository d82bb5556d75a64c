//! Runs the binary with each kind of credential.

use std::collections::HashMap;
use std::fs;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::{Value, json};

use crate::support::Run;
use crate::support::notes::{Notes, TWO_ACCOUNTS, build_notes_scenario};
use crate::support::stub::{Stub, StubRequest, StubResponse, get_fixture_path};

const LOGIN: &str = "auth:
  login: { http: POST /login, form: { user: '{{ me.actor }}' }, capture: { access: $.token } }
  bearer: '{{ me.access }}'";

fn run(stub: &Stub, top_level_keys: &str) -> Run {
    Run::from_text(build_notes_scenario(
        &stub.url,
        &format!("{TWO_ACCOUNTS}\n{top_level_keys}"),
    ))
}

/// Serves `/notes` to the user that `identify` returns, and every other path from `fallback`.
fn start_notes_server(
    identify: impl Fn(&StubRequest) -> Option<String> + Send + Sync + 'static,
    fallback: impl Fn(&StubRequest) -> StubResponse + Send + Sync + 'static,
) -> Stub {
    let notes = Notes::default();
    Stub::start(move |request| match request.path() {
        "/notes" => notes.handle_request(identify(request), request),
        _ => fallback(request),
    })
}

fn parse_token_user(token: &str) -> Option<String> {
    token.strip_prefix("token-of-").map(str::to_owned)
}

#[test]
fn signs_tokens_with_rsa_and_elliptic_curve_keys() {
    let read_public_key = |name| fs::read(get_fixture_path(name)).unwrap();
    for (algorithm, private, key) in [
        (
            Algorithm::RS256,
            "rs256.key",
            DecodingKey::from_rsa_pem(&read_public_key("rs256.pub")),
        ),
        (
            Algorithm::ES256,
            "es256.key",
            DecodingKey::from_ec_pem(&read_public_key("es256.pub")),
        ),
    ] {
        let key = key.unwrap();
        let identify = move |request: &StubRequest| {
            let token = jsonwebtoken::decode::<Value>(
                request.get_bearer_token(),
                &key,
                &Validation::new(algorithm),
            );
            token.ok()?.claims["sub"].as_str().map(str::to_owned)
        };
        let stub = start_notes_server(identify, |_| StubResponse::from_status(404));
        let auth = format!(
            "auth: {{ jwt: {{ key: '{{{{ env.KEY }}}}', algorithm: {algorithm:?}, claims: {{ sub: '{{{{ me.actor }}}}' }} }} }}"
        );
        let pem = fs::read_to_string(get_fixture_path(private)).unwrap();
        run(&stub, &auth).env("KEY", pem).finish().assert_exit(0);
    }
}

#[test]
fn sends_oauth2_secret_in_form_or_header() {
    let in_form = |request: &StubRequest| {
        Some(format!(
            "{}:{}",
            request.get_parameter("client_id")?,
            request.get_parameter("client_secret")?
        ))
    };
    let in_header = |request: &StubRequest| {
        let pair =
            BASE64_STANDARD.decode(request.get_header("authorization").strip_prefix("Basic ")?);
        String::from_utf8(pair.ok()?).ok()
    };
    for client in [in_form, in_header] {
        let provider = move |request: &StubRequest| match client(request)
            .as_ref()
            .and_then(|pair| pair.split_once(':'))
        {
            Some((id, secret))
                if secret == format!("{id}-password")
                    && request.get_parameter("grant_type").unwrap() == "client_credentials" =>
            {
                StubResponse::from_json(
                    json!({"access_token": format!("token-of-{id}"), "expires_in": 3600}),
                )
            }
            _ => StubResponse::from_status(401),
        };
        let stub = start_notes_server(
            |request| parse_token_user(request.get_bearer_token()),
            provider,
        );
        let auth = "auth: { oauth2: { token_url: /token, client_id: '{{ me.actor }}', client_secret: '{{ me.password }}' } }";
        run(&stub, auth).finish().assert_exit(0);
        assert!(stub.get_requests_to("/token").len() <= 4);
    }
}

#[test]
fn logs_in_with_cookies_and_csrf_token_and_checks_logout() {
    for (logout_works, expected_exit_code) in [(true, 0), (false, 1)] {
        let sessions = Arc::new(Mutex::new(HashMap::<String, String>::new()));
        let shared_with_server = sessions.clone();
        let get_session_id = |request: &StubRequest| {
            Some(request.get_header("cookie").split_once("sid=")?.1[..36].to_owned())
        };
        let pages = move |request: &StubRequest| match (&request.method[..], request.path()) {
            ("GET", "/login") => {
                StubResponse::from_content("text/html", "<input name=csrf value=c1>")
                    .with_header("set-cookie", "csrf=c1")
            }
            ("POST", "/login")
                if request.get_header("cookie") == "csrf=c1"
                    && request.get_parameter("csrf").unwrap() == "c1" =>
            {
                let id = uuid::Uuid::new_v4().to_string();
                sessions
                    .lock()
                    .unwrap()
                    .insert(id.clone(), request.get_parameter("user").unwrap());
                StubResponse::from_status(303)
                    .with_header("location", "/home")
                    .with_header("set-cookie", format!("sid={id}; Path=/"))
            }
            (_, "/logout") => {
                if logout_works {
                    sessions
                        .lock()
                        .unwrap()
                        .remove(&get_session_id(request).unwrap());
                }
                StubResponse::from_status(204).with_header("set-cookie", "sid=; Path=/; Max-Age=0")
            }
            (_, "/home") if get_session_id(request).is_some() => StubResponse::from_status(200),
            _ => StubResponse::from_status(403),
        };
        let stub = start_notes_server(
            move |request| {
                shared_with_server
                    .lock()
                    .unwrap()
                    .get(&get_session_id(request)?)
                    .cloned()
            },
            pages,
        );
        let auth = "auth:
  login:
    steps:
      - { http: GET /login, capture: { csrf: { regex: 'value=(\\w+)' } } }
      - { http: POST /login, form: { user: '{{ me.actor }}', csrf: '{{ me.csrf }}' } }
  logout: { http: POST /logout }";
        run(&stub, auth).finish().assert_exit(expected_exit_code);
    }
}

#[cfg(unix)]
#[test]
fn reads_token_from_command_output() {
    let stub = start_notes_server(
        |request| parse_token_user(request.get_bearer_token()),
        |_| StubResponse::from_status(404),
    );
    run(
        &stub,
        "auth: { command: [echo, 'token-of-{{ me.actor }}'] }",
    )
    .finish()
    .assert_exit(0);
}

#[test]
fn operator_creates_and_deletes_each_account() {
    let accounts = Arc::new(Mutex::new(HashMap::<String, String>::new()));
    let (shared_with_server, shared_with_admin) = (accounts.clone(), accounts.clone());
    let admin = move |request: &StubRequest| {
        let (mut accounts, name) = (
            shared_with_admin.lock().unwrap(),
            request.get_parameter("name").unwrap(),
        );
        if request.get_bearer_token() != "operator-token" {
            return StubResponse::from_status(403);
        }
        let key = uuid::Uuid::new_v4().to_string();
        match &request.method[..] {
            "POST" => drop(accounts.insert(key.clone(), name)),
            _ => accounts.retain(|_, account_name| *account_name != name),
        }
        StubResponse::from_json(json!({"key": key}))
    };
    let stub = start_notes_server(
        move |request| {
            shared_with_server
                .lock()
                .unwrap()
                .get(request.get_bearer_token())
                .cloned()
        },
        admin,
    );
    let top_level_keys = "principals:
  generate:
    actors: 2
    setup: { http: 'POST /users?name={{ actor }}', capture: { api_key: $.key } }
    teardown: { http: 'DELETE /users?name={{ actor }}' }
operator: { bearer: operator-token }
auth: { bearer: '{{ me.api_key }}' }";
    Run::from_text(build_notes_scenario(&stub.url, top_level_keys))
        .finish()
        .assert_exit(0);
    assert!(stub.get_requests_to("/users").len() >= 4 && accounts.lock().unwrap().is_empty());
    assert!(
        stub.get_requests_to("/notes")
            .iter()
            .all(|request| request.get_bearer_token() != "operator-token")
    );
}

#[test]
fn presents_client_certificate_per_principal_with_private_ca() {
    let notes = Notes::default();
    let stub = Stub::start_tls(move |request| {
        notes.handle_request(request.certificate.as_ref().map(const_hex::encode), request)
    });
    let tls = format!(
        "tls: {{ ca: '{}', client_certificate: '{}' }}",
        get_fixture_path("ca.pem"),
        get_fixture_path("{{ me.actor }}.pem")
    );
    run(&stub, &tls).finish().assert_exit(0);
}

#[test]
fn ignores_proxy_environment_variables() {
    let proxy = Stub::start(|_| StubResponse::from_status(502));
    let stub = start_notes_server(
        |request| {
            request
                .get_bearer_token()
                .strip_suffix("-password")
                .map(str::to_owned)
        },
        |_| StubResponse::from_status(404),
    );
    let run = run(&stub, "auth: { bearer: '{{ me.password }}' }");
    run.env("HTTP_PROXY", &proxy.url)
        .env("ALL_PROXY", &proxy.url)
        .finish()
        .assert_exit(0);
    assert!(proxy.get_requests().is_empty());
}

#[test]
fn shared_token_is_inconclusive() {
    let stub = start_notes_server(
        |request| parse_token_user(request.get_bearer_token()),
        |_| StubResponse::from_json(json!({"token": "token-of-everyone"})),
    );
    let outcome = run(&stub, LOGIN).finish();
    assert!(
        outcome
            .assert_exit(3)
            .get_output()
            .contains("the same credentials"),
        "{}",
        outcome.get_output()
    );
}
