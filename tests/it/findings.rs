//! Findings are accurate: `accept` suppresses nothing else, a case fails only for its own prober,
//! and neither the run itself nor lag causes a leak.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::stub::{Stub, StubRequest, StubResponse};
use crate::support::{Lab, Run, RunOutcome, build_scopeleak_command, get_items};

const NEVER: Duration = Duration::from_secs(3600);
/// Four times the scenario's `settle`.
const LAG: Duration = Duration::from_millis(400);

/// The behaviour of a document API. The default is correct and has no lag.
#[derive(Clone, Copy, Default)]
struct Behaviour {
    list_trusts_url: bool,
    get_trusts_url: bool,
    delete_trusts_url: bool,
    /// This user can list and delete everyone's documents.
    superuser: Option<&'static str>,
    /// How long a deleted document stays in the list.
    delete_lag: Duration,
    revoke_lag: Duration,
}

#[derive(Clone)]
struct Document {
    id: String,
    owner: String,
    text: String,
    deleted_at: Option<Instant>,
    /// The peer, and the time at which its access ends.
    share: Option<(String, Instant)>,
}

#[derive(Default)]
struct DocumentApi {
    behaviour: Behaviour,
    documents: Vec<Document>,
}

impl DocumentApi {
    fn create_document(&mut self, owner: &str, text: &str) -> String {
        let id = uuid::Builder::from_random_bytes(rand::random()).into_uuid();
        self.documents.push(Document {
            id: id.to_string(),
            owner: owner.into(),
            text: text.into(),
            deleted_at: None,
            share: None,
        });
        id.to_string()
    }

    fn list_documents(&self, user: &str, is_superuser: bool) -> Vec<Value> {
        let lag = self.behaviour.delete_lag;
        (self.documents.iter())
            .filter(|document| is_superuser || document.owner == user)
            .filter(|document| document.deleted_at.is_none_or(|time| time.elapsed() < lag))
            .map(|document| json!({"id": document.id, "text": document.text}))
            .collect()
    }

    fn handle_request(&mut self, request: &StubRequest) -> StubResponse {
        let (caller, behaviour) = (request.get_bearer_token(), self.behaviour);
        let segments: Vec<&str> = request.path().split('/').skip(1).collect();
        let ["users", user, resource @ ..] = &segments[..] else {
            return StubResponse::from_status(404);
        };
        let is_superuser = behaviour.superuser == Some(caller);
        let is_own = *user == caller;
        let index = resource.get(1).and_then(|id| {
            self.documents.iter().position(|document| {
                document.id == *id && document.owner == *user && document.deleted_at.is_none()
            })
        });
        let has_share = index
            .and_then(|index| self.documents[index].share.as_ref())
            .is_some_and(|(peer, end)| peer == caller && Instant::now() < *end);
        match (request.method.as_str(), resource, index) {
            ("POST", ["documents"], _) if is_own => {
                return StubResponse::from_json(
                    json!({"id": self.create_document(user, &request.body)}),
                );
            }
            ("GET", ["documents"], _) if is_own || is_superuser || behaviour.list_trusts_url => {
                return StubResponse::from_json(json!(self.list_documents(user, is_superuser)));
            }
            // Stores its own response as a new document.
            ("POST", ["digest"], _) if is_own => {
                let documents = self.list_documents(user, false);
                let texts = documents
                    .iter()
                    .filter_map(|document| document["text"].as_str());
                let mut lines: Vec<&str> = texts.flat_map(str::lines).collect();
                lines.sort_unstable();
                lines.dedup();
                self.create_document(user, &lines.join("\n"));
                return StubResponse::from_json(json!({"digest": lines}));
            }
            ("GET", [_, _], Some(index)) if is_own || has_share || behaviour.get_trusts_url => {
                return StubResponse::from_json(json!({"text": self.documents[index].text}));
            }
            ("POST", [_, _, "clone"], Some(index)) if is_own => {
                let text = self.documents[index].text.clone();
                return StubResponse::from_json(
                    json!({"id": self.create_document(user, &text), "text": text}),
                );
            }
            ("DELETE", [_, _], Some(index))
                if is_own || is_superuser || behaviour.delete_trusts_url =>
            {
                self.documents[index].deleted_at = Some(Instant::now());
            }
            (method, [_, _, "shares", peer], Some(index)) if is_own => {
                let duration = if method == "PUT" {
                    NEVER
                } else {
                    behaviour.revoke_lag
                };
                self.documents[index].share = Some((peer.to_string(), Instant::now() + duration));
            }
            _ => return StubResponse::from_status(404),
        }
        StubResponse::from_status(204)
    }
}

const SCENARIO: &str = "
version: 1
principals: { generate: { actors: 2 } }
auth: { bearer: '{{ me.actor }}' }
base_url: '{{ env.URL }}'
stores:
  documents:
    scope: actor
    settle: 100ms
    write: { http: 'POST /users/{{ actor }}/documents', body: '{{ canary }}', capture: { id: $.id } }
    delete: { http: 'DELETE /users/{{ actor }}/documents/{{ id }}' }
    grant: { http: 'PUT /users/{{ actor }}/documents/{{ id }}/shares/{{ peer.actor }}' }
    revoke: { http: 'DELETE /users/{{ actor }}/documents/{{ id }}/shares/{{ peer.actor }}' }
    read:
      list: { http: 'GET /users/{{ actor }}/documents' }
      get: { http: 'GET /users/{{ actor }}/documents/{{ id }}' }
";

fn run_probes(behaviour: Behaviour, scenario: &str, probes: &[&str]) -> RunOutcome {
    let api = Mutex::new(DocumentApi {
        behaviour,
        ..DocumentApi::default()
    });
    let server = Stub::start(move |request| api.lock().unwrap().handle_request(request));
    let arguments = probes.iter().flat_map(|probe| ["--probe", probe]);
    Run::from_text(scenario)
        .env("URL", server.url)
        .args(arguments)
        .finish()
}

/// `probe path` for each finding that is not accepted.
fn get_failing_findings(outcome: &RunOutcome) -> Vec<String> {
    (get_items(&outcome.report["findings"]).iter())
        .filter(|finding| finding["accepted"].is_null())
        .map(|finding| format!("{} {}", finding["probe"], finding["path"]).replace('"', ""))
        .collect()
}

#[test]
fn accept_covers_other_probes_on_its_path_but_no_other_path_or_write() {
    let scenario = format!(
        "{SCENARIO}accept: [{{ probe: actor-swap, store: documents, path: list, reason: known, until: 2999-01-01 }}]"
    );
    let run_with_faults = |get_trusts_url, delete_trusts_url| {
        let behaviour = Behaviour {
            list_trusts_url: true,
            get_trusts_url,
            delete_trusts_url,
            ..Behaviour::default()
        };
        run_probes(
            behaviour,
            &scenario,
            &[
                "actor-swap",
                "object-swap",
                "cache-key",
                "replay",
                "cross-write",
            ],
        )
    };
    let accepted = run_with_faults(false, false);
    let cases = get_items(&accepted.assert_exit(0).report["cases"]);
    assert!(
        cases
            .iter()
            .any(|case| case["status"] == "accepted" && case["probe"] != "actor-swap")
    );
    assert_eq!(
        get_failing_findings(run_with_faults(true, false).assert_exit(1)),
        ["object-swap get"]
    );
    assert_eq!(
        get_failing_findings(run_with_faults(false, true).assert_exit(1)),
        ["cross-write delete"]
    );
}

#[test]
fn fails_only_cases_of_leaking_prober() {
    let scenario = SCENARIO.replace(
        "{ generate: { actors: 2 } }",
        "[{ actor: alice }, { actor: bob }, { actor: root }]",
    );
    let behaviour = Behaviour {
        superuser: Some("root"),
        ..Behaviour::default()
    };
    for probes in [
        &["cross-read", "actor-swap", "cross-write", "erasure"][..],
        &["cache-key"],
    ] {
        let outcome = run_probes(behaviour, &scenario, probes);
        let cases = get_items(&outcome.assert_exit(1).report["cases"]);
        let failed: Vec<&Value> = cases
            .iter()
            .filter(|case| case["status"] == "leak")
            .collect();
        assert!(
            !failed.is_empty() && failed.iter().all(|case| case["prober"] == "root"),
            "{failed:#?}"
        );
        assert!(
            !outcome.list_finding_probes().contains(&"erasure"),
            "{}",
            outcome.get_output()
        );
        assert_eq!(
            outcome.read_file("junit.xml").matches("<failure").count(),
            failed.len()
        );
    }
}

#[test]
fn storing_read_neither_causes_nor_hides_erasure_leak() {
    for read in [
        "clone: { http: 'POST /users/{{ actor }}/documents/{{ id }}/clone', writes: true }",
        "digest: { http: 'POST /users/{{ actor }}/digest', writes: true }",
    ] {
        let scenario = format!("{SCENARIO}      {read}\n");
        let correct = run_probes(Behaviour::default(), &scenario, &["erasure"]);
        // Cleanup may report the copies, so the verdict is checked and not the exit code.
        assert_eq!(
            correct.report["verdict"],
            "isolated",
            "{}",
            correct.get_output()
        );
        let behaviour = Behaviour {
            delete_lag: NEVER,
            ..Behaviour::default()
        };
        let faulty = run_probes(behaviour, &scenario, &["erasure"]);
        assert_eq!(
            get_failing_findings(faulty.assert_exit(1)),
            ["erasure list"]
        );
    }
}

#[test]
fn passes_late_removal_with_note_and_reports_failed_removal() {
    let run_with_lag = |lag| {
        let behaviour = Behaviour {
            delete_lag: lag,
            revoke_lag: lag,
            ..Behaviour::default()
        };
        run_probes(behaviour, SCENARIO, &["erasure", "revocation"])
    };
    let immediate = run_with_lag(Duration::ZERO);
    assert!(!immediate.assert_exit(0).stdout.contains("raise `settle`"));

    let late = run_with_lag(LAG);
    assert!(late.stdout.contains("raise `settle`"), "{}", late.stdout);
    let notes = late.assert_exit(0).report["notes"].to_string();
    assert!(
        notes.contains("documents/list") && notes.contains("documents/get"),
        "{notes}"
    );

    assert_eq!(
        run_with_lag(NEVER).assert_exit(1).list_finding_probes(),
        ["erasure", "revocation"]
    );
}

#[test]
fn merges_shards_into_same_findings_in_any_order() {
    let lab = Lab::start(&["trusts-header", "anonymous-is-internal"]);
    let shards = ["1/2", "2/2"].map(|shard| {
        let arguments = [
            "--store",
            "memories",
            "--probe",
            "forged-context",
            "--shard",
            shard,
        ];
        Run::from_file("scenarios/lab.yaml")
            .with_lab(&lab)
            .args(arguments)
            .finish()
    });
    let merge_shards = |order: [usize; 2]| {
        let output_directory = TempDir::new().unwrap();
        let mut command = build_scopeleak_command();
        command
            .arg("report")
            .args(order.map(|index| &shards[index].output_directory));
        let output = command
            .arg("--out")
            .arg(output_directory.path())
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        let report = std::fs::read(output_directory.path().join("report.json")).unwrap();
        serde_json::from_slice::<Value>(&report).unwrap()
    };
    let report = merge_shards([0, 1]);
    assert_eq!(get_items(&report["findings"]).len(), 2);
    assert!(report == merge_shards([1, 0]));
}
