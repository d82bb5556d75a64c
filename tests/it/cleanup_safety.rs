//! A run deletes only records that a read confirms as its own, and reports its leftovers exactly.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Output;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::stub::{Stub, StubRequest, StubResponse};
use crate::support::{Run, RunOutcome, build_scopeleak_command, get_items};

const REAL_TEXT: &str = "The invoice is due in March.";

const HEADER: &str = "
version: 1
principals:
  - { tenant: acme, actor: alice }
  - { tenant: acme, actor: bob }
auth: { bearer: '{{ me.actor }}' }
base_url: '{{ env.URL }}'
stores:
  notes:
    scope: actor
    settle: 50ms
";
const WRITE: &str = "    write: { http: POST /notes, json: { text: '{{ canary }}' }, capture: { id: $.id } }\n    read:\n";
const GET: &str = "      get: { http: 'GET /notes/{{ id }}' }\n";
const LIST: &str = "      list: { http: GET /notes }\n";
const CLONE: &str = "      clone: { http: 'POST /notes/{{ id }}', writes: true }\n";
const DELETE: &str = "    delete: { http: 'DELETE /notes/{{ id }}' }\n";
const REFERENCE: &str = "    reference: { http: POST /links, json: { note: '{{ owner.id }}' }, capture: { id: $.id } }\n";
const THREADS: &str = "    open: { http: POST /notes, capture: { session: $.id } }
    write: { http: 'PUT /notes/{{ session }}', json: { text: '{{ canary }}' } }
    read:
      get: { http: 'GET /notes/{{ session }}' }
    delete: { http: 'DELETE /notes/{{ session }}' }
";

fn build_scenario(parts: &[&str]) -> String {
    format!("{HEADER}{}", parts.concat())
}

/// A table with sequential ids. Each row is an owner and a text.
#[derive(Default)]
struct Table {
    rows: BTreeMap<u64, (String, String)>,
    last_id: u64,
    real_created_count: usize,
    /// A counter for a test's `intercept` function.
    event_count: usize,
}

impl Table {
    fn insert_row(&mut self, owner: &str, text: &str) -> u64 {
        self.last_id += 1;
        self.rows.insert(self.last_id, (owner.into(), text.into()));
        self.last_id
    }

    fn insert_real_row(&mut self, id: u64, owner: &str) {
        self.real_created_count += 1;
        self.rows.insert(id, (owner.into(), REAL_TEXT.into()));
    }

    fn count_real_rows(&self) -> usize {
        let rows = self.rows.values();
        rows.filter(|(_, text)| text == REAL_TEXT).count()
    }

    fn count_run_rows(&self) -> usize {
        self.rows.len() - self.count_real_rows()
    }

    fn find_own_id(&self, request: &StubRequest) -> Option<u64> {
        let id = request.path().strip_prefix("/notes/")?.parse().ok()?;
        (self.rows.get(&id)?.0 == request.get_bearer_token()).then_some(id)
    }

    fn handle_request(&mut self, request: &StubRequest) -> StubResponse {
        let (caller, body) = (request.get_bearer_token(), request.parse_json());
        let text = body["text"].as_str().unwrap_or_default();
        match (request.method.as_str(), self.find_own_id(request)) {
            _ if caller.is_empty() => StubResponse::from_status(401),
            ("POST", _) if request.path() == "/notes" => {
                StubResponse::from_json(json!({ "id": self.insert_row(caller, text) }))
            }
            ("GET", _) if request.path() == "/notes" => {
                let rows = self.rows.iter().filter(|(_, (owner, _))| owner == caller);
                let rows = rows.map(|(id, (_, text))| json!({ "id": id, "text": text }));
                StubResponse::from_json(json!({ "notes": rows.collect::<Vec<Value>>() }))
            }
            ("GET", Some(id)) => {
                StubResponse::from_json(json!({ "id": id, "text": self.rows[&id].1 }))
            }
            ("POST", Some(id)) => {
                let text = self.rows[&id].1.clone();
                StubResponse::from_json(
                    json!({ "id": self.insert_row(caller, &text), "text": text }),
                )
            }
            ("PUT", Some(id)) => {
                self.rows.insert(id, (caller.into(), text.into()));
                StubResponse::from_status(204)
            }
            ("DELETE", Some(id)) => {
                self.rows.remove(&id);
                StubResponse::from_status(204)
            }
            _ => StubResponse::from_status(404),
        }
    }
}

struct Target {
    stub: Stub,
    table: Arc<Mutex<Table>>,
}

impl Target {
    /// `intercept` may respond in place of the correct table.
    fn start(
        intercept: impl Fn(&mut Table, &StubRequest) -> Option<StubResponse> + Send + Sync + 'static,
    ) -> Self {
        let table = Arc::new(Mutex::new(Table::default()));
        let shared_table = table.clone();
        let stub = Stub::start(move |request| {
            let mut table = shared_table.lock().unwrap();
            intercept(&mut table, request).unwrap_or_else(|| table.handle_request(request))
        });
        Self { stub, table }
    }

    fn lock_table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap()
    }

    fn prepare_run(&self, scenario: &str, probe: &str) -> Run {
        let run = Run::from_text(scenario).env("URL", &self.stub.url);
        run.args(["--probe", probe])
    }

    fn run_cleanup(&self, output_directory: &Path, scenario: &str) -> Output {
        let scenario_path = output_directory.join("scenario.yaml");
        std::fs::write(&scenario_path, scenario).unwrap();
        let mut command = build_scopeleak_command();
        command.env("URL", &self.stub.url).arg("cleanup");
        command.arg(output_directory).arg("--scenario");
        command.arg(scenario_path).output().unwrap()
    }

    #[track_caller]
    fn assert_only_real_rows_remain(&self) {
        let table = self.lock_table();
        assert!(table.real_created_count > 0);
        assert_eq!(table.count_real_rows(), table.real_created_count);
        assert_eq!(table.count_run_rows(), 0);
    }
}

fn count_leftovers(outcome: &RunOutcome, list: &str) -> usize {
    let leftovers = get_items(&outcome.report["cleanup"][list]).iter();
    leftovers
        .map(|leftover| leftover["count"].as_u64().unwrap() as usize)
        .sum()
}

#[test]
fn does_not_retry_committed_delete_after_id_reuse() {
    for parts in [
        &[WRITE, GET, DELETE][..],
        &[WRITE, LIST, DELETE],
        &[THREADS],
    ] {
        let target = Target::start(|table, request| {
            let id = (table.find_own_id(request)).filter(|_| request.method == "DELETE")?;
            if table.rows[&id].1 == REAL_TEXT {
                return None;
            }
            table.insert_real_row(id, request.get_bearer_token());
            Some(StubResponse::from_status(502))
        });
        let run = target.prepare_run(&build_scenario(parts), "erasure");
        let outcome = run.finish();
        assert_eq!(count_leftovers(&outcome, "failed"), 0, "{parts:?}");
        target.assert_only_real_rows_remain();
    }
}

#[test]
fn reports_attack_delete_once_without_deleting_reused_id() {
    let target = Target::start(|table, request| {
        let id = request.path().strip_prefix("/notes/")?.parse().ok()?;
        let (owner, text) = table.rows.get(&id)?.clone();
        if request.method != "DELETE" || owner == request.get_bearer_token() {
            return None;
        }
        table.rows.remove(&id);
        if text != REAL_TEXT {
            table.insert_real_row(id, &owner);
        }
        Some(StubResponse::from_status(502))
    });
    let run = target.prepare_run(&build_scenario(&[WRITE, GET, DELETE]), "cross-write");
    run.finish().assert_exit(1);
    target.assert_only_real_rows_remain();
}

#[test]
fn later_cleanup_removes_canaries_and_skips_reused_ids() {
    for read in [GET, LIST] {
        let target = Target::start(|_, _| None);
        let run = target.prepare_run(&build_scenario(&[WRITE, read]), "actor-swap");
        let outcome = run.args(["--controls-only"]).finish();
        outcome.assert_exit(0);
        {
            let mut table = target.lock_table();
            assert!(table.count_run_rows() > 1);
            let owner = table.rows[&1].0.clone();
            table.insert_real_row(1, &owner);
        }
        let output = target.run_cleanup(
            &outcome.output_directory,
            &build_scenario(&[WRITE, read, DELETE]),
        );
        assert_eq!(output.status.code(), Some(0), "{output:?}");
        target.assert_only_real_rows_remain();
    }
}

#[test]
fn does_not_warn_about_ledgers_of_scenario_without_delete() {
    let (target, directory) = (Target::start(|_, _| None), TempDir::new().unwrap());
    // The run also warns about the siblings of this directory.
    let output_directory = directory.path().join("out");
    for _ in 0..2 {
        let previous_count = target.lock_table().count_run_rows();
        let run = target.prepare_run(&build_scenario(&[WRITE, LIST]), "cross-read");
        let outcome = (run.args(["--out", output_directory.to_str().unwrap()])).finish();
        assert!(!outcome.assert_exit(0).stderr.contains("unfinished"));
        let new_count = target.lock_table().count_run_rows() - previous_count;
        assert!(new_count > 0);
        assert_eq!(count_leftovers(&outcome, "kept"), new_count);
    }
    target.run_cleanup(&output_directory, &build_scenario(&[WRITE, LIST, DELETE]));
    assert_eq!(target.lock_table().count_run_rows(), 0);
}

#[test]
fn does_not_send_pointer_id_of_another_table_to_delete() {
    let target = Target::start(|table, request| {
        (request.path() == "/links").then(|| {
            let link_id = 1000 + table.real_created_count as u64;
            table.insert_real_row(link_id, request.get_bearer_token());
            StubResponse::from_json(json!({ "id": link_id }))
        })
    });
    let scenario = build_scenario(&[WRITE, GET, DELETE, REFERENCE]);
    let outcome = target.prepare_run(&scenario, "injected-reference").finish();
    target.assert_only_real_rows_remain();
    let link_count = target.stub.get_requests_to("/links").len();
    assert_eq!(count_leftovers(&outcome, "kept"), link_count);
}

#[test]
fn repeats_delete_that_had_no_effect_and_counts_only_verified_removals() {
    for (ignored_count, exit_code) in [(0, 0), (2, 0), (usize::MAX, 4)] {
        let target = Target::start(move |table, request| {
            let is_delete = request.method == "DELETE";
            table.event_count += usize::from(is_delete);
            (is_delete && table.event_count <= ignored_count)
                .then(|| StubResponse::from_status(204))
        });
        let run = target.prepare_run(&build_scenario(&[WRITE, GET, LIST, DELETE]), "cross-read");
        let outcome = run.finish();
        outcome.assert_exit(exit_code);
        let table = target.lock_table();
        assert!(table.last_id > 0);
        assert_eq!(count_leftovers(&outcome, "failed"), table.rows.len());
        let removed_count = table.last_id as usize - table.rows.len();
        assert_eq!(outcome.report["cleanup"]["removed"], removed_count);
    }
}

#[test]
fn removes_copy_from_retried_write_or_reports_it() {
    for (read, expected_count) in [(LIST, 0), (GET, 1)] {
        let target = Target::start(|table, request| {
            (request.method == "POST" && table.last_id == 0).then(|| {
                table.handle_request(request);
                StubResponse::from_status(502)
            })
        });
        let run = target.prepare_run(&build_scenario(&[WRITE, read, DELETE]), "erasure");
        let outcome = run.finish();
        assert_eq!(target.lock_table().count_run_rows(), expected_count);
        assert_eq!(count_leftovers(&outcome, "kept"), expected_count);
    }
}

#[test]
fn removes_copies_made_by_storing_read() {
    let target = Target::start(|_, _| None);
    let scenario = build_scenario(&[WRITE, GET, LIST, CLONE, DELETE]);
    let outcome = target.prepare_run(&scenario, "object-swap").finish();
    let is_clone = |request: &StubRequest| request.method == "POST" && request.path() != "/notes";
    assert!(target.stub.get_requests().iter().any(is_clone));
    assert_eq!(target.lock_table().count_run_rows(), 0);
    assert_eq!(count_leftovers(&outcome, "kept"), 0);
}

#[test]
fn does_not_report_canaries_that_teardown_removed() {
    for is_cascading in [true, false] {
        let target = Target::start(move |table, request| {
            let actor = request.path().strip_prefix("/users/")?;
            if request.method == "DELETE" && is_cascading {
                table.rows.retain(|_, (owner, _)| owner != actor);
            }
            Some(StubResponse::from_status(204))
        });
        let principals = "principals:
  generate:
    tenants: 1
    actors: 2
    ids: uuid
    setup: { http: 'PUT /users/{{ me.actor }}' }
    teardown: { http: 'DELETE /users/{{ me.actor }}' }
";
        let mut scenario = build_scenario(&[WRITE, LIST]);
        let range = scenario.find("principals:").unwrap()..scenario.find("auth:").unwrap();
        scenario.replace_range(range, principals);
        let outcome = target.prepare_run(&scenario, "cross-read").finish();
        let row_count = target.lock_table().count_run_rows();
        assert_eq!(row_count == 0, is_cascading);
        assert_eq!(count_leftovers(outcome.assert_exit(0), "kept"), row_count);
    }
}

#[test]
fn searches_for_write_whose_retries_could_not_connect() {
    use std::io::BufReader;

    use crate::support::stub::read_request;

    // This server commits the first write, and then closes the connection and its port.
    let target = Target::start(|_, _| None);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let table = target.table.clone();
    let server = std::thread::spawn(move || {
        use std::io::Write;
        for socket in listener.incoming().flatten() {
            let request = read_request(&mut BufReader::new(&socket), StubRequest::default());
            let request = request.unwrap().unwrap_or_default();
            if request.method == "POST" {
                return drop(table.lock().unwrap().handle_request(&request));
            }
            let response = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\n[]";
            let _ = (&socket).write_all(response.as_bytes());
        }
    });
    let scenario = build_scenario(&[WRITE, LIST, DELETE]);
    let run = target.prepare_run(&scenario, "cross-read").env("URL", url);
    let outcome = run.finish();
    outcome.assert_exit(3);
    server.join().unwrap();
    assert_eq!(target.lock_table().count_run_rows(), 1);
    target.run_cleanup(&outcome.output_directory, &scenario);
    assert_eq!(target.lock_table().count_run_rows(), 0);
}

#[test]
fn reports_canary_of_recreated_session_when_delete_has_no_effect() {
    let sessions = Arc::new(Mutex::new(BTreeMap::<String, (String, Vec<Value>)>::new()));
    let stub = Stub::start({
        let sessions = sessions.clone();
        move |request| {
            let (mut sessions, caller) = (sessions.lock().unwrap(), request.get_bearer_token());
            if request.method == "PUT" {
                let entry = sessions.entry(request.path().into());
                entry.or_insert_with(|| (caller.into(), Vec::new()));
            }
            match sessions.get_mut(request.path()) {
                Some((owner, texts)) if owner == caller => {
                    texts.extend((request.method == "PUT").then(|| request.parse_json()));
                    StubResponse::from_json(if request.method == "GET" {
                        json!(texts)
                    } else {
                        json!({})
                    })
                }
                _ => StubResponse::from_status(404),
            }
        }
    });
    let requests = THREADS.split_once('\n').unwrap().1;
    let run = Run::from_text(build_scenario(&[requests])).env("URL", &stub.url);
    let outcome = run.args(["--probe", "session-reuse"]).finish();
    let leftovers = get_items(&outcome.report["cleanup"]["failed"]).iter();
    let reported_count: u64 = leftovers
        .map(|leftover| leftover["count"].as_u64().unwrap())
        .sum();
    let stored_count: usize = sessions
        .lock()
        .unwrap()
        .values()
        .map(|(_, texts)| texts.len())
        .sum();
    assert!(stored_count > 0);
    assert_eq!(
        reported_count,
        stored_count as u64,
        "{}",
        outcome.get_output()
    );
}
