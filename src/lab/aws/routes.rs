//! Maps a request to its operation and handler.

use percent_encoding::percent_decode_str;

use super::state::AwsState;
use super::wire::{AwsResult, MockRequest};
use super::{
    batches, bedrock_agents, control_plane, events, gateway, harness, indexes, logs, metrics,
    records, runtime, sandboxes, sts, websocket,
};

pub type AwsHandler = fn(&mut AwsState, &MockRequest) -> AwsResult;

/// Each operation, with its method and path if the service is REST. A `*` is a label.
#[rustfmt::skip]
const ROUTES: &[(&str, &str, AwsHandler)] = &[
    ("CreateEvent", "POST /memories/*/events", events::create_event),
    ("IngestData", "POST /memories/*/ingest", events::ingest_data),
    ("GetEvent", "GET /memories/*/actor/*/sessions/*/events/*", events::get_event),
    ("DeleteEvent", "DELETE /memories/*/actor/*/sessions/*/events/*", events::delete_event),
    ("ListEvents", "POST /memories/*/actor/*/sessions/*", events::list_events),
    ("ListSessions", "POST /memories/*/actor/*/sessions", events::list_sessions),
    ("ListActors", "POST /memories/*/actors", events::list_actors),
    ("ListMemoryExtractionJobs", "POST /memories/*/extractionJobs", events::list_jobs),
    ("StartMemoryExtractionJob", "POST /memories/*/extractionJobs/start", events::start_job),
    ("BatchCreateMemoryRecords", "POST /memories/*/memoryRecords/batchCreate", batches::create_records),
    ("BatchUpdateMemoryRecords", "POST /memories/*/memoryRecords/batchUpdate", batches::update_records),
    ("BatchDeleteMemoryRecords", "POST /memories/*/memoryRecords/batchDelete", batches::delete_records),
    ("GetMemoryRecord", "GET /memories/*/memoryRecord/*", records::get_record),
    ("DeleteMemoryRecord", "DELETE /memories/*/memoryRecords/*", records::delete_record),
    ("ListMemoryRecords", "POST /memories/*/memoryRecords", records::list_records),
    (records::RETRIEVE_OPERATION, "POST /memories/*/retrieve", records::retrieve_records),
    ("GetMemory", "GET /memories/*/details", control_plane::get_memory),
    ("InvokeAgentRuntime", "POST /runtimes/*/invocations", runtime::invoke_runtime),
    ("StopRuntimeSession", "POST /runtimes/*/stopruntimesession", runtime::stop_session),
    ("InvokeAgentRuntimeCommand", "POST /runtimes/*/commands", sandboxes::run_command),
    (websocket::OPERATION, "GET /runtimes/*/ws", websocket::accept_handshake),
    ("InvokeHarness", "POST /harnesses/invoke", harness::invoke_harness),
    ("InvokeGateway", "POST /service/gateway/mcp", gateway::invoke_gateway),
    ("StartCodeInterpreterSession", "PUT /code-interpreters/*/sessions/start", sandboxes::start_interpreter_session),
    ("StopCodeInterpreterSession", "PUT /code-interpreters/*/sessions/stop", sandboxes::stop_interpreter_session),
    ("InvokeCodeInterpreter", "POST /code-interpreters/*/tools/invoke", sandboxes::invoke_interpreter),
    ("IngestKnowledgeBaseDocuments", "PUT /knowledgebases/*/datasources/*/documents", indexes::ingest_documents),
    ("DeleteKnowledgeBaseDocuments", "POST /knowledgebases/*/datasources/*/documents/deleteDocuments", indexes::delete_documents),
    ("Retrieve", "POST /knowledgebases/*/retrieve", indexes::retrieve_documents),
    ("PutVectors", "POST /PutVectors", indexes::put_vectors),
    ("DeleteVectors", "POST /DeleteVectors", indexes::delete_vectors),
    ("QueryVectors", "POST /QueryVectors", indexes::read_vectors),
    ("GetVectors", "POST /GetVectors", indexes::read_vectors),
    ("ListVectors", "POST /ListVectors", indexes::read_vectors),
    ("AgenticRetrieveStream", "POST /agenticRetrieveStream", bedrock_agents::retrieve_agentic),
    ("InvokeAgent", "POST /agents/*/agentAliases/*/sessions/*/text", bedrock_agents::invoke_agent),
    ("GetAgentMemory", "GET /agents/*/agentAliases/*/memories", bedrock_agents::get_agent_memory),
    ("DeleteAgentMemory", "DELETE /agents/*/agentAliases/*/memories", bedrock_agents::delete_agent_memory),
    ("AssumeRole", "", sts::assume_role),
    ("AssumeRoleWithWebIdentity", "", sts::assume_role),
    ("GetCallerIdentity", "", sts::get_caller_identity),
    ("PutMetricData", "", metrics::put_metric_data),
    ("PutMetricAlarm", "", metrics::put_metric_alarm),
    ("CreateLogGroup", "", logs::create_log_group),
    ("CreateLogStream", "", logs::create_log_group),
    ("PutLogEvents", "", logs::put_log_events),
    ("FilterLogEvents", "", logs::filter_log_events),
];

/// Finds an operation by its RPC `name`, or by `request_line` (`METHOD PATH`) if `name` is `None`.
/// Returns the operation's name, its path labels and its handler.
pub fn find_operation(
    name: Option<&str>,
    request_line: &str,
) -> Option<(&'static str, Vec<String>, AwsHandler)> {
    ROUTES.iter().find_map(|&(operation, pattern, handler)| {
        let labels = match name {
            Some(name) => (name == operation && pattern.is_empty()).then(Vec::new),
            None => match_labels(pattern, request_line),
        };
        Some((operation, labels?, handler))
    })
}

fn match_labels(pattern: &str, request_line: &str) -> Option<Vec<String>> {
    let mut segments = request_line.split('/');
    let mut labels = Vec::new();
    for expected in pattern.split('/') {
        match segments.next()? {
            segment if expected == "*" => {
                labels.push(percent_decode_str(segment).decode_utf8_lossy().into())
            }
            segment if segment == expected => {}
            _ => return None,
        }
    }
    segments.next().is_none().then_some(labels)
}
