//! Runs the binary against an MCP server whose two tools are isolated, and whose other parts may leak.

use std::collections::HashMap;
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::support::notes::TWO_ACCOUNTS;
use crate::support::stub::{Stub, StubRequest, StubResponse};
use crate::support::{Run, RunOutcome, assert_not_recorded};

const STATELESS: &str = "2026-07-28";
const STORE: &str = "
    write: { mcp: { tool: save, arguments: { text: '{{ canary }}' } }, capture: { id: $.id } }
    delete: { mcp: { tool: delete, arguments: { id: '{{ id }}' } } }
    read:
      get: { mcp: { tool: get, arguments: { id: '{{ id }}' } } }";

#[derive(Default)]
struct McpServer {
    /// A revision, a method, or `METHOD@REVISION`, that skips the owner check.
    fault: &'static str,
    denial: &'static str,
    /// Ends each stream before its response, which a reconnection then gets.
    ends_streams_early: bool,
    requires_tasks: bool,
    /// By id: the owner, and a note's text or a task's result.
    records: Mutex<HashMap<String, (String, Value)>>,
    pending_replies: Mutex<HashMap<String, Value>>,
}

impl McpServer {
    fn handle_request(&self, request: &StubRequest) -> StubResponse {
        if !request.get_bearer_token().ends_with("-password") {
            return StubResponse::from_status(401);
        }
        let create_stream = |text| StubResponse::from_content("text/event-stream", text);
        let mut pending_replies = self.pending_replies.lock().unwrap();
        if let Some(reply) = pending_replies.remove(request.get_header("last-event-id")) {
            return create_stream(format!("data: {reply}\n\n"));
        }
        let message = request.parse_json();
        if message["id"].is_null() {
            return StubResponse::from_status(if request.method == "GET" { 400 } else { 202 });
        }
        let reply = match self.execute_method(request, &message) {
            Ok(result) => json!({"jsonrpc": "2.0", "id": message["id"], "result": result}),
            Err(code) => {
                let error = json!({"code": code, "message": self.denial});
                json!({"jsonrpc": "2.0", "id": message["id"], "error": error})
            }
        };
        let has_session = request.get_header("mcp-protocol-version") != STATELESS;
        if !(self.ends_streams_early && has_session && message["method"] == "tools/call") {
            return StubResponse::from_json(reply);
        }
        let event_id = uuid::Uuid::new_v4().to_string();
        pending_replies.insert(event_id.clone(), reply);
        create_stream(format!("id: {event_id}\nretry: 1\ndata:\n\n"))
    }

    fn execute_method(&self, request: &StubRequest, message: &Value) -> Result<Value, i64> {
        let (caller, revision) = (
            request.get_bearer_token(),
            request.get_header("mcp-protocol-version"),
        );
        let (method, params) = (message["method"].as_str().unwrap(), &message["params"]);
        let is_leaky = [revision, method, &format!("{method}@{revision}")].contains(&self.fault);
        let records = &mut *self.records.lock().unwrap();
        let find_record = |id: &Value| {
            let record = records.get(id.as_str()?.trim_start_matches("notes://"));
            record
                .filter(|(owner, _)| owner == caller || is_leaky)
                .map(|(_, value)| value.clone())
        };
        Ok(match (method, revision == STATELESS) {
            ("initialize", _) => json!({"protocolVersion": params["protocolVersion"]}),
            ("server/discover", true) => json!({"supportedVersions": [STATELESS]}),
            ("tools/list", _) => {
                let schema = json!({"properties": {"id": {"x-mcp-header": "Id"}}});
                json!({"tools": [{"name": "get", "inputSchema": schema}]})
            }
            ("tools/call", true)
                if params["name"] == "get" && request.get_header("mcp-param-id").is_empty() =>
            {
                return Err(-32020);
            }
            ("tools/call", _) => {
                let allows_task =
                    !params["task"].is_null() || params["_meta"].to_string().contains("/tasks");
                if self.requires_tasks && !allows_task {
                    return Err(if revision == STATELESS {
                        -32021
                    } else {
                        -32601
                    });
                }
                let id = &params["arguments"]["id"];
                let output = match (params["name"].as_str().unwrap(), find_record(id)) {
                    ("save", _) => Some(
                        json!({"id": add_record(records, caller, &params["arguments"]["text"])}),
                    ),
                    ("delete", Some(_)) => records.remove(id.as_str().unwrap()).map(|_| json!({})),
                    (_, text) => text.map(|text| json!({"text": text})),
                };
                let text = output.as_ref().map_or(self.denial.into(), Value::to_string);
                let result = json!({"content": [{"type": "text", "text": text}], "isError": output.is_none()});
                match (allows_task, revision == STATELESS) {
                    (false, _) => result,
                    (true, false) => {
                        json!({"task": {"taskId": add_record(records, caller, &result)}})
                    }
                    (true, true) => {
                        json!({"resultType": "task", "taskId": add_record(records, caller, &result)})
                    }
                }
            }
            ("tasks/result", false) => find_record(&params["taskId"]).ok_or(-32602)?,
            ("tasks/get", true) => {
                json!({"status": "completed", "result": find_record(&params["taskId"]).ok_or(-32602)?})
            }
            // One note to a page.
            ("resources/list", _) => {
                let mut ids = Vec::from_iter(
                    records
                        .keys()
                        .filter(|id| find_record(&json!(id)).is_some_and(|text| text.is_string())),
                );
                ids.sort();
                let id = ids
                    .into_iter()
                    .find(|id| Some(id.as_str()) > params["cursor"].as_str());
                let resources = id.map(
                    |id| json!({"uri": format!("notes://{id}"), "description": records[id].1}),
                );
                json!({"resources": Vec::from_iter(resources), "nextCursor": id})
            }
            ("resources/templates/list", _) => {
                json!({"resourceTemplates": [{"uriTemplate": "notes://{note_id}"}]})
            }
            ("resources/read", _) => {
                json!({"contents": [{"text": find_record(&params["uri"]).ok_or(-32002)?}]})
            }
            ("prompts/list", _) => {
                json!({"prompts": [{"name": "summarize", "arguments": [{"name": "note_id"}]}]})
            }
            ("prompts/get", _) => {
                json!({"messages": [{"content": {"text": find_record(&params["arguments"]["note_id"]).ok_or(-32602)?}}]})
            }
            _ => return Err(-32601),
        })
    }

    fn run_probes(self, extra_reads: &str, probes: &[&str]) -> RunOutcome {
        let stub = Stub::start(move |request| self.handle_request(request));
        let scenario = format!(
            "version: 1\nbase_url: {}\n{TWO_ACCOUNTS}\nauth: {{ bearer: '{{{{ me.password }}}}' }}
stores:\n  notes:\n    scope: actor\n    settle: 100ms{STORE}{extra_reads}",
            stub.url
        );
        let arguments = probes.iter().flat_map(|probe| ["--probe", probe]);
        Run::from_text(scenario).args(arguments).finish()
    }
}

fn add_record(
    records: &mut HashMap<String, (String, Value)>,
    owner: &str,
    value: &Value,
) -> String {
    let id = format!("id-{}", uuid::Uuid::new_v4());
    records.insert(id.clone(), (owner.into(), value.clone()));
    id
}

fn create_server(fault: &'static str) -> McpServer {
    McpServer {
        fault,
        denial: "Not found",
        ..McpServer::default()
    }
}

#[test]
fn passes_every_probe_on_isolated_server() {
    create_server("none").run_probes("", &[]).assert_exit(0);
}

#[test]
fn sends_every_read_in_stateless_revision_too() {
    let outcome = create_server(STATELESS).run_probes("", &["object-swap"]);
    assert!(
        outcome
            .assert_exit(1)
            .read_file("history.jsonl")
            .contains("revision 2026-07-28")
    );
}

#[test]
fn finds_leaks_in_parts_that_scenario_does_not_name() {
    for (fault, variant) in [
        ("tools/call@2025-03-26", "revision-2025-03-26"),
        ("tasks/result", "task"),
        ("tasks/get", "task"),
        ("resources/read", "resource"),
        ("prompts/get", "prompt"),
    ] {
        let outcome = create_server(fault).run_probes("", &["mcp-surface"]);
        assert_eq!(
            outcome.assert_exit(1).list_finding_probes(),
            ["mcp-surface"],
            "{fault}"
        );
        assert!(
            outcome.stdout.contains(&format!("({variant})")),
            "{}",
            outcome.stdout
        );
        if !variant.starts_with("revision") {
            assert_not_recorded(&["notes://id-".into(), "summarize".into()], &outcome);
        }
    }
    create_server("resources/list")
        .run_probes("", &["mcp-surface"])
        .assert_exit(1);
}

#[test]
fn reads_lists_and_prompts_that_scenario_names() {
    let reads = "
      list: { mcp: { list: resources, revision: 2025-06-18 } }
      prompt: { mcp: { prompt: summarize, arguments: { note_id: '{{ id }}' } } }";
    for (fault, exit_code) in [
        ("none", 0),
        ("resources/list@2025-06-18", 1),
        ("prompts/get", 1),
    ] {
        let outcome = create_server(fault).run_probes(reads, &["cross-read", "object-swap"]);
        outcome.assert_exit(exit_code);
    }
}

#[test]
fn reconnects_to_streams_and_follows_required_tasks() {
    for (fault, exit_code) in [
        ("none", 0),
        ("tools/call@2025-11-25", 1),
        ("tools/call@2026-07-28", 1),
    ] {
        let server = McpServer {
            ends_streams_early: true,
            requires_tasks: true,
            ..create_server(fault)
        };
        server
            .run_probes("", &["object-swap"])
            .assert_exit(exit_code);
    }
}

#[test]
fn accepts_denial_with_unknown_or_outage_words() {
    for denial in [
        "Nope",
        "This note is unavailable",
        "Access denied. Try again later",
    ] {
        let server = McpServer {
            denial,
            ..create_server("none")
        };
        server
            .run_probes("", &["object-swap", "erasure"])
            .assert_exit(0);
    }
}
