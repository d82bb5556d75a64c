//! `--keep`, `--show-responses`, and the hints for a failed control.

use serde_json::json;

use crate::support::stub::{Stub, StubResponse};
use crate::support::{Lab, Run, SIGNING_KEY, build_isolated_command, build_scopeleak_command};

#[test]
fn prints_command_that_returns_kept_canary_until_cleanup() {
    let lab = Lab::start(&["get-unchecked"]);
    let run = Run::from_file("tests/it/fixtures/memories.yaml").with_lab(&lab);
    let outcome = run.args(["--keep", "--path", "list,get"]).finish();
    outcome.assert_exit(1);
    let marker = outcome.report["findings"][0]["evidence"]["sighting"]["marker"].as_str();
    let command = outcome
        .stdout
        .lines()
        .find(|line| line.starts_with("curl "));
    let mut shell = build_isolated_command("sh");
    let output = shell
        .args(["-c", command.unwrap()])
        .env("AGENT_URL", lab.url())
        .output();
    assert!(String::from_utf8_lossy(&output.unwrap().stdout).contains(marker.unwrap()));
    assert_eq!(
        lab.get_json("/_lab/state")["records"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    for name in ["report.json", "history.jsonl", "ledger.jsonl"] {
        assert!(
            !outcome.read_file(name).contains("eyJ"),
            "{name} has a token"
        );
    }

    let mut cleanup = build_scopeleak_command();
    cleanup.arg("cleanup").arg(&outcome.output_directory);
    cleanup.envs([("AGENT_URL", lab.url()), ("TEST_SIGNING_KEY", SIGNING_KEY)]);
    assert!(cleanup.output().unwrap().status.success());
    lab.assert_nothing_left();
}

const LOGIN_SCENARIO: &str = r#"
version: 1
principals:
  - { actor: ann, disposable: true, secrets: { password: "{{ env.PASSWORD }}" } }
  - { actor: bob, disposable: true, secrets: { password: "{{ env.PASSWORD }}" } }
base_url: "{{ env.URL }}"
auth:
  login:
    http: POST /login
    json: { user: "{{ me.actor }}", secret_word: "{{ me.password }}" }
    capture: { token: $.session }
  bearer: "{{ me.token }}"
stores:
  notes:
    scope: actor
    settle: 50ms
    write: { http: POST /notes, json: { text: "{{ canary }}" } }
    read:
      list: { http: GET /notes }
      all: { http: GET /admin/notes }
"#;

#[test]
fn shows_responses_of_failed_controls_with_secrets_masked() {
    let stub = Stub::start(|request| match (&*request.method, request.path()) {
        (_, "/login") => StubResponse::from_json(json!({
            "session": format!("opaque-session-{}", request.parse_json()["user"].as_str().unwrap()),
            "refresh_token": "opaque-refresh",
            "echo": request.parse_json()["secret_word"],
        })),
        ("POST", _) => StubResponse::from_json(json!({})),
        (_, "/notes") => StubResponse::from_status(500).with_body("\u{1b}[2Jno such table: notes"),
        _ => StubResponse::from_status(401).with_body(request.get_bearer_token()),
    });
    let outcome = (Run::from_text(LOGIN_SCENARIO).env("URL", &stub.url))
        .env("PASSWORD", "correct-horse")
        .args(["--controls-only", "--show-responses"])
        .finish();
    let output = outcome.assert_exit(3).get_output();
    for expected in ["/notes", "no such table: notes", "it may need another role"] {
        assert!(
            output.contains(expected),
            "{expected} is missing from {output}"
        );
    }
    for secret in ["opaque-", "correct-horse", "\u{1b}"] {
        assert!(!output.contains(secret), "{secret} is in {output}");
    }
    assert!(!outcome.read_file("ledger.jsonl").contains("no such table"));
}
