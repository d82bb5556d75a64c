//! `init`, drafting from OpenAPI, and shell completions.

use std::fs;
use std::path::Path;

use scopeleak::Scenario;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Run, build_scopeleak_command, get_placeholder_variable, replace_required};

const NOTES_API: &str = r##"openapi: 3.0.3
info: { title: Notes API, version: "1" }
servers: [{ url: "https://production.example.com/api/" }]
security: [{ token: [] }]
paths:
  /orgs/{orgId}/notes:
    post:
      requestBody: { $ref: "#/components/requestBodies/Note" }
      responses:
        201:
          content:
            application/json:
              schema: { properties: { note: { $ref: "#/components/schemas/Note" } } }
  /orgs/{orgId}/users/{userId}/notes:
    get:
      parameters: [{ name: pageToken, in: query, schema: { type: string } }]
      responses:
        200:
          content:
            application/json:
              schema: { properties: { notes: { type: array }, nextPageToken: { type: string } } }
    delete: {}
  /notes/{noteId}: { get: {}, delete: {} }
  /notes/search:
    post:
      requestBody:
        content:
          application/json: { schema: { properties: { q: { type: string }, offset: { type: integer } } } }
      responses: { 200: { content: { application/json: { schema: { type: array } } } } }
  /settings:
    get: {}
    post: { requestBody: { $ref: "#/components/requestBodies/Note" } }
components:
  securitySchemes:
    token: { type: http, scheme: bearer }
  requestBodies:
    Note: { content: { application/json: { schema: { $ref: "#/components/schemas/Note" } } } }
  schemas:
    Note:
      allOf:
        - $ref: "#/components/schemas/Note"
        - required: [kind, text]
          properties:
            id: { type: string, readOnly: true }
            kind: { type: string, enum: [plain, rich] }
            text: { type: string, nullable: true }
            user_id: { type: string }
"##;

#[track_caller]
fn assert_loads(scenario: &str) {
    if let Err(error) = Scenario::parse(scenario, "scenario.yaml", &get_placeholder_variable) {
        panic!("{error}\n{scenario}");
    }
}

/// Returns the exit code, and stdout followed by stderr.
fn run_command(directory: &Path, arguments: &[&str]) -> (i32, String) {
    let output = build_scopeleak_command()
        .current_dir(directory)
        .args(arguments)
        .output()
        .unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), printed)
}

fn draft_scenario(document: &str) -> (i32, String) {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("api"), document).unwrap();
    run_command(
        directory.path(),
        &["init", "--openapi", "api", "--out", "-"],
    )
}

#[test]
fn writes_loadable_scenario_for_every_template() {
    let directory = TempDir::new().unwrap();
    let (_, list) = run_command(directory.path(), &["init", "--list"]);
    assert!(list.lines().count() > 10, "{list}");
    for name in list.lines().map(|line| line.split(' ').next().unwrap()) {
        let file = format!("new/{name}.yaml");
        let (code, printed) = run_command(directory.path(), &["init", name, "--out", &file]);
        assert_eq!(code, 0, "{printed}");
        assert!(
            printed.contains(&format!("scopeleak plan {file}")),
            "{printed}"
        );
        assert_loads(&fs::read_to_string(directory.path().join(file)).unwrap());
    }
}

#[test]
fn names_required_variables_and_never_overwrites() {
    let directory = TempDir::new().unwrap();
    let (_, printed) = run_command(directory.path(), &["init"]);
    assert!(
        printed.contains("export AGENT_URL=... TEST_SIGNING_KEY=..."),
        "{printed}"
    );

    let file = directory.path().join("scenario.yaml");
    fs::write(&file, "mine").unwrap();
    let (code, printed) = run_command(directory.path(), &["init", "mcp"]);
    assert_eq!(code, 2);
    assert!(printed.contains("exists already"), "{printed}");
    assert_eq!(fs::read_to_string(file).unwrap(), "mine");
}

#[test]
fn drafts_stores_slots_paging_and_auth_from_document() {
    let (code, text) = draft_scenario(NOTES_API);
    assert_eq!(code, 0, "{text}");
    assert_loads(&text);
    assert!(text.contains("# GUESS") && !text.contains("production.example.com"));
    let drafted: Value = serde_saphyr::from_str(&text).unwrap();
    assert_eq!(drafted["base_url"], "{{ env.AGENT_URL }}/api");
    assert_eq!(drafted["auth"], json!({ "bearer": "{{ me.token }}" }));
    let notes = json!({
        "scope": "actor",
        "write": {
            "http": "POST /orgs/{{ tenant }}/notes",
            "json": { "kind": "plain", "text": "{{ canary }}", "user_id": "{{ actor }}" },
            "capture": { "id": "$.note.id" },
        },
        "read": {
            "list": {
                "http": "GET /orgs/{{ tenant }}/users/{{ actor }}/notes",
                "query": { "pageToken": "{{ cursor }}" },
                "next": "$.nextPageToken",
            },
            "get": { "http": "GET /notes/{{ id }}" },
            "search": {
                "http": "POST /notes/search",
                "json": { "q": "{{ cue }}", "offset": "{{ cursor }}" },
                "next": { "offset": "$" },
            },
        },
        "delete": { "http": "DELETE /notes/{{ id }}" },
    });
    assert_eq!(drafted["stores"], json!({ "notes": notes }));

    let as_json: Value =
        serde_saphyr::from_str(&replace_required(NOTES_API, "3.0.3", "3.1.0")).unwrap();
    assert_eq!(draft_scenario(&format!("\u{feff}{as_json}")).1, text);
}

#[test]
fn drafts_loadable_auth_for_each_security_scheme() {
    for (scheme, expected) in [
        ("{ type: http, scheme: bearer, bearerFormat: JWT }", "jwt:"),
        ("{ type: http, scheme: basic }", "b64encode"),
        ("{ type: apiKey, in: header, name: X-Key }", "X-Key:"),
        ("{ type: apiKey, in: cookie, name: sid }", "sid="),
        (
            "{ type: oauth2, flows: { clientCredentials: { tokenUrl: /token } } }",
            "client_secret:",
        ),
        (
            "{ type: oauth2, flows: { password: { tokenUrl: token } } }",
            "username:",
        ),
    ] {
        let (_, text) =
            draft_scenario(&NOTES_API.replace("{ type: http, scheme: bearer }", scheme));
        assert!(text.contains(expected), "{text}");
        assert_loads(&text);
    }
}

#[test]
fn prevents_document_from_injecting_templates_or_keys() {
    let malicious_document = (NOTES_API.replace("[plain, rich]", "[\"{{ env.HOME }}\"]"))
        .replace("Notes API", "\"x\\nsinks: {{ env.HOME }}\"")
        .replace("user_id:", "\"{{ env.HOME }}\":")
        .replace("/notes/search:", "\"/notes/{{ env.HOME }}\\nsinks:\":");
    let (code, text) = draft_scenario(&malicious_document);
    assert_eq!(code, 0, "{text}");
    assert_loads(&text);
    let drafted: Value = serde_saphyr::from_str(&text).unwrap();
    assert!(
        !text.contains("env.HOME") && drafted.get("sinks").is_none(),
        "{text}"
    );
}

#[test]
fn explains_why_document_cannot_be_drafted() {
    for (document, cause) in [
        ("swagger: '2.0'", "Swagger 2"),
        ("name: x", "not an OpenAPI 3 document"),
        ("{\"openapi\": ", "not valid JSON"),
        (
            "openapi: 3.1.0\npaths: { /health: { get: {} } }",
            "init rest",
        ),
    ] {
        let (code, printed) = draft_scenario(document);
        assert_eq!(code, 2);
        assert!(printed.contains(cause), "{printed}");
    }
}

#[test]
fn lists_endpoints_that_no_request_covers() {
    let document = tempfile::NamedTempFile::new().unwrap();
    fs::write(&document, NOTES_API).unwrap();
    let mut plan =
        Run::from_text(draft_scenario(NOTES_API).1).env("AGENT_URL", "http://127.0.0.1:0");
    for name in ["ALICE_TOKEN", "BOB_TOKEN", "CAROL_TOKEN"] {
        plan = plan.env(name, name);
    }
    let outcome = plan
        .args(["--openapi", document.path().to_str().unwrap()])
        .plan();
    let expected = "covers: 3\n  DELETE /orgs/{orgId}/users/{userId}/notes\n  GET /settings\n  POST /settings\n";
    assert!(
        outcome.assert_exit(0).stdout.contains(expected),
        "{}",
        outcome.stdout
    );
}

#[test]
fn completions_include_commands_and_templates() {
    for shell in ["bash", "zsh", "fish"] {
        let (code, script) = run_command(Path::new("."), &["completions", shell]);
        assert_eq!(code, 0);
        assert!(
            script.contains("init") && script.contains("openapi"),
            "{shell}"
        );
        assert!(shell == "fish" || script.contains("langgraph"), "{shell}");
    }
}
