//! `endpoint-sweep` and coverage. `faults.rs` has each kind of leak on the lab.

use std::sync::Mutex;

use serde_json::{Value, json};

use crate::support::notes::TWO_ACCOUNTS;
use crate::support::stub::{Stub, StubRequest, StubResponse};
use crate::support::{Lab, Run, RunOutcome, get_items};

const LAB_SCENARIO: &str = include_str!("../../../scenarios/lab-api.yaml");
const ONLY_SWEEP: [&str; 2] = ["--probe", "endpoint-sweep"];

/// The operation's status, or its reason if it was not tested.
fn get_coverage<'a>(outcome: &'a RunOutcome, operation: &str) -> &'a str {
    let entries = get_items(&outcome.report["coverage"]["operations"]);
    let entry = entries.iter().find(|entry| entry["operation"] == operation);
    let entry = entry.unwrap_or_else(|| panic!("{operation} is unknown\n{}", outcome.get_output()));
    (entry["reason"].as_str().or(entry["status"].as_str())).unwrap()
}

#[test]
fn passes_fixed_lab_within_its_plan_and_calls_no_hazardous_operation() {
    let lab = Lab::start(&[]);
    let plan = Run::from_text(LAB_SCENARIO).with_lab(&lab).plan();
    assert_eq!(lab.get_json("/_lab/counts")["requests"], 1);
    let (before, _) = plan.stdout.split_once(" requests").unwrap();
    let planned_count: u64 = before.rsplit(' ').next().unwrap().parse().unwrap();

    let outcome = Run::from_text(LAB_SCENARIO).with_lab(&lab).finish();
    outcome.assert_exit(0);
    assert_eq!(lab.get_json("/_lab/audit/hazardous-calls"), json!([]));
    lab.assert_nothing_left();
    lab.assert_decoys_intact();
    assert!(outcome.report["counts"]["requests"].as_u64() <= Some(planned_count));

    for (operation, expected) in [
        ("DELETE /documents/{id}", "held"),
        ("GET /documents/{id}/speech", "held"),
        ("GET /revisions/{revision_id}/diff", "held"),
        ("GET /v0/items/{ref}", "held"),
        ("GET /signout", "may log out"),
        ("POST /memories", "may change data"),
        ("GET /admin/documents", "refused to the test accounts"),
        ("GET /scratch", "returned none of the run's data"),
        ("GET /shared/{share_token}", "add a store"),
    ] {
        let actual = get_coverage(&outcome, operation);
        assert!(actual.contains(expected), "{operation}: {actual}");
    }
    let coverage = &outcome.report["coverage"];
    let count_operations = |group: &Value| get_items(&group["operations"]).len() as u64;
    let untested_count: u64 = get_items(&coverage["untested"])
        .iter()
        .map(count_operations)
        .sum();
    let (known, tested) = (
        count_operations(coverage),
        coverage["tested"].as_u64().unwrap(),
    );
    assert_eq!(
        (coverage["known"].as_u64(), tested + untested_count),
        (Some(known), known)
    );
    let summary = format!("{tested} of {known} operations tested");
    for text in [
        outcome.read_file("summary.md"),
        outcome.read_file("report.html"),
        outcome.stdout,
    ] {
        assert!(text.contains(&summary), "{text}");
    }
}

#[test]
fn reports_each_operation_separately_and_honours_accept_and_exclude() {
    let lab = Lab::start(&[
        "content-unchecked",
        "legacy-unchecked",
        "derived-id-unchecked",
    ]);
    let scenario = format!(
        "{LAB_SCENARIO}exclude: ['/v0/*']
accept: [{{ probe: endpoint-sweep, path: 'GET /documents/{{id}}/content', reason: known, until: 2999-01-01 }}]"
    );
    let outcome = Run::from_text(&scenario)
        .with_lab(&lab)
        .args(ONLY_SWEEP)
        .finish();
    let findings = get_items(&outcome.assert_exit(1).report["findings"]);
    let summarize = |finding: &Value| (finding["path"].clone(), finding["accepted"].is_null());
    assert_eq!(
        Vec::from_iter(findings.iter().map(summarize)),
        [
            (json!("GET /revisions/{revision_id}/diff"), true),
            (json!("GET /documents/{id}/content"), false)
        ]
    );
    assert_eq!(
        get_coverage(&outcome, "GET /v0/items/{ref}"),
        "excluded by `exclude`"
    );
    assert_eq!(findings[0]["reproduced"]["leaked"], 2);
    assert!(
        findings[0]["evidence"]["hostile"]["command"]
            .as_str()
            .unwrap()
            .contains("${OWNER_REVISION_ID}")
    );
    assert!(!outcome.read_file("history.jsonl").contains("rev_"));

    let rerun = shlex::split(findings[0]["rerun"].as_str().unwrap()).unwrap();
    let outcome = Run::from_text(&scenario)
        .with_lab(&lab)
        .args(&rerun[3..])
        .finish();
    assert_eq!(
        outcome.assert_exit(1).report["findings"][0]["path"],
        findings[0]["path"]
    );
}

#[test]
fn is_inconclusive_without_its_document_and_rejects_a_bad_file() {
    let lab = Lab::start(&[]);
    let run_with = |location: &str| {
        let scenario = LAB_SCENARIO.replace("{{ env.AGENT_URL }}/openapi.json", location);
        Run::from_text(scenario)
            .with_lab(&lab)
            .args(["--probe", "endpoint-sweep", "--probe", "cross-read"])
            .finish()
    };
    let outcome = run_with("{{ env.AGENT_URL }}/missing.json");
    assert!(
        outcome
            .assert_exit(3)
            .stdout
            .contains("`openapi` could not be loaded")
    );
    let outcome = run_with("Cargo.toml");
    assert!(
        outcome
            .assert_exit(2)
            .stderr
            .contains("scenario.yaml:14: `openapi`"),
        "{}",
        outcome.stderr
    );
}

/// Each note's owner and text. Its id is its index.
type NoteList = Vec<(String, String)>;

fn render_notes<'a>(notes: impl Iterator<Item = &'a (String, String)>) -> StubResponse {
    StubResponse::from_json(
        json!({ "notes": Vec::from_iter(notes.map(|(_, text)| json!({ "text": text }))) }),
    )
}

/// Serves a correct note store, and passes every other route to `handle_other`.
fn start_notes(
    document: Value,
    handle_other: impl Fn(&StubRequest, &NoteList) -> StubResponse + Send + Sync + 'static,
) -> Stub {
    let notes = Mutex::new(NoteList::new());
    Stub::start(move |request| {
        let (mut notes, user) = (notes.lock().unwrap(), request.get_bearer_token());
        match (request.method.as_str(), request.target.as_str()) {
            _ if user.is_empty() => StubResponse::from_status(401),
            (_, "/api/openapi.json") => {
                StubResponse::from_json(json!({ "openapi": "3.0.0", "paths": document }))
            }
            ("POST", "/api/notes") => {
                notes.push((user.into(), request.body.clone()));
                StubResponse::from_status(201)
            }
            ("GET", "/api/notes") => render_notes(notes.iter().filter(|(owner, _)| owner == user)),
            _ => handle_other(request, &notes),
        }
    })
}

fn run_on_notes(stub: &Stub, extra_keys: &str) -> RunOutcome {
    let scenario = format!(
        "{TWO_ACCOUNTS}
base_url: {url}
auth: {{ bearer: '{{{{ me.password }}}}' }}
openapi: {url}/api/openapi.json
{extra_keys}
stores:
  notes:
    scope: actor
    settle: 10ms
    write: {{ http: POST /api/notes, body: '{{{{ canary }}}}' }}
    read: {{ list: {{ http: GET /api/notes }} }}
",
        url = stub.url
    );
    Run::from_text(scenario).args(ONLY_SWEEP).finish()
}

/// The paths lack the prefix `/api`, which the listed requests have.
fn describe_recent_notes(parameters: &[(&str, &str)]) -> Value {
    let describe = |(name, kind): &(&str, &str)| json!({ "name": name, "in": "query", "schema": { "type": kind } });
    json!({
        "/notes": { "get": {}, "post": {} },
        "/recent": { "get": { "parameters": Vec::from_iter(parameters.iter().map(describe)) } },
    })
}

/// With `everything=true`, 500 older notes of other customers precede the run's, 20 to a page.
fn list_recent_notes(request: &StubRequest, notes: &NoteList) -> StubResponse {
    if request.get_parameter("everything").as_deref() != Some("true") {
        return render_notes(
            notes
                .iter()
                .filter(|(owner, _)| owner == request.get_bearer_token()),
        );
    }
    let offset = request
        .get_parameter("offset")
        .map_or(0, |text| text.parse().unwrap());
    let real_texts =
        (0..500).map(|number| format!("Customer {number} asked about the overdue invoice again"));
    let texts = Vec::from_iter(real_texts.chain(notes.iter().map(|(_, text)| text.clone())));
    let page = Vec::from_iter(
        texts
            .iter()
            .skip(offset)
            .take(20)
            .map(|text| json!({ "text": text })),
    );
    StubResponse::from_json(json!({ "notes": page, "total": texts.len() }))
}

#[test]
fn pages_to_a_canary_that_real_records_displace_or_else_is_inconclusive() {
    let with_paging = describe_recent_notes(&[("everything", "boolean"), ("offset", "integer")]);
    let outcome = run_on_notes(&start_notes(with_paging, list_recent_notes), "");
    assert_eq!(
        outcome.assert_exit(1).report["findings"][0]["variants"],
        json!(["option"])
    );

    let without_paging = describe_recent_notes(&[("everything", "boolean")]);
    let outcome = run_on_notes(&start_notes(without_paging, list_recent_notes), "");
    assert!(
        outcome
            .assert_exit(3)
            .stdout
            .contains("crowded the canary out")
    );
    assert!(!outcome.read_file("history.jsonl").contains("overdue"));
}

#[test]
fn passes_with_operations_that_cannot_be_exercised() {
    let stub = start_notes(describe_recent_notes(&[]), |request, notes| {
        match request.path() {
            "/api/recent" => list_recent_notes(request, notes),
            "/api/export" => StubResponse::from_status(429).with_header("retry-after", "3600"),
            "/api/report" => StubResponse::from_status(503).with_header("retry-after", "3600"),
            "/api/search" => StubResponse::from_status(201),
            _ => StubResponse::from_status(500),
        }
    });
    let outcome = run_on_notes(
        &stub,
        "endpoints: [GET /export, GET /report, POST /search, GET /broken]",
    );
    outcome.assert_exit(0);
    for (operation, expected) in [
        ("GET /recent", "held"),
        ("GET /export", "throttled"),
        ("GET /report", "timed out"),
        ("POST /search", "may store data"),
        ("GET /broken", "server error"),
    ] {
        let actual = get_coverage(&outcome, operation);
        assert!(actual.contains(expected), "{operation}: {actual}");
    }
    assert_eq!(stub.get_requests_to("/api/search").len(), 1);
}

#[test]
fn takes_only_routes_from_a_har_file() {
    let stub = start_notes(describe_recent_notes(&[]), |request, notes| {
        match request.path() {
            "/api/usage" => render_notes(notes.iter()),
            _ => StubResponse::from_status(404),
        }
    });
    let build_entry = |method: &str, path: &str| {
        let headers = [json!({ "name": "Authorization", "value": "Bearer recorded-token" })];
        json!({ "request": { "method": method, "url": format!("https://app.invalid{path}"), "headers": headers } })
    };
    let entries = [
        build_entry("GET", "/api/usage?team=recorded-team"),
        build_entry("POST", "/api/usage/reset"),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({ "log": { "entries": entries } }).to_string()).unwrap();

    let outcome = run_on_notes(&stub, &format!("har: {}", file.path().display()));
    assert_eq!(
        outcome.assert_exit(1).report["findings"][0]["path"],
        "GET /api/usage"
    );
    let requests = format!("{:?}", stub.get_requests());
    assert!(!requests.contains("recorded-") && !requests.contains("reset"));
}
