//! MCP over a child process's standard streams.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout};

use super::message::{
    INITIALIZED_NOTIFICATION, McpMessage, RevisionChoice, create_initialize_request,
    get_negotiated_revision,
};
use crate::history::{ResponseClass, ResponsePart, TransportError};
use crate::scenario::{MCP_STATELESS_REVISION, Template};
use crate::transport::attempt::AttemptContext;
use crate::transport::body_reader::BodyReader;
use crate::transport::command::{RenderedCommand, create_not_started_response, drain_pipe};
use crate::transport::mutex::lock;
use crate::transport::response::AttemptResponse;
use crate::transport::rpc;
use crate::transport::state::{CloseRequest, TransportState};

/// The limit on the distinct command lines that one principal keeps running.
const MAX_PROCESSES: usize = 8;
/// How long a server has to exit after its standard input is closed.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

/// A server handles one call at a time.
type ServerSlot = Arc<tokio::sync::Mutex<Option<McpProcess>>>;

/// A process keeps the revision of its first request.
type ProcessKey = (RenderedCommand, RevisionChoice);

/// One identity's servers, with the most recently used last.
#[derive(Default)]
struct McpProcesses(Mutex<Vec<(ProcessKey, ServerSlot)>>);

impl McpProcesses {
    fn get_slot(&self, key: ProcessKey) -> ServerSlot {
        let mut slots = lock(&self.0);
        let index = slots.iter().position(|(other, _)| *other == key);
        let entry = index.map_or_else(|| (key, ServerSlot::default()), |index| slots.remove(index));
        if slots.len() == MAX_PROCESSES {
            slots.remove(0);
        }
        let slot = entry.1.clone();
        slots.push(entry);
        slot
    }
}

impl TransportState for McpProcesses {
    fn close(&self, _identity_id: u64) -> BoxFuture<'_, Vec<CloseRequest>> {
        let slots = std::mem::take(&mut *lock(&self.0));
        Box::pin(async move {
            for (_, slot) in slots {
                if let Some(mut server) = slot.lock().await.take() {
                    drop(tokio::time::timeout(EXIT_TIMEOUT, server.child.wait()).await);
                }
            }
            Vec::new()
        })
    }
}

struct McpProcess {
    child: Child,
    output: BufReader<ChildStdout>,
    revision: String,
}

pub(super) async fn send_message(
    attempt: &AttemptContext<'_>,
    argv: &[Template],
    env: &[(String, Template)],
    choice: RevisionChoice,
    message: &McpMessage,
) -> Result<AttemptResponse, TransportError> {
    let command_line = RenderedCommand::new(argv, env, &attempt.create_renderer())?;
    let processes = attempt.identity.states.get_or_default::<McpProcesses>();
    let slot = processes.get_slot((command_line.clone(), choice));
    let mut guard = slot.lock().await;
    // The server is taken from its slot, so that it is killed if the call fails or is cancelled.
    let mut server = match guard.take() {
        Some(server) => server,
        None => {
            let mut child = match command_line.spawn() {
                Err(TransportError::Connect) => return Ok(create_not_started_response()),
                other => other?,
            };
            let has_handshake = choice.offered() != MCP_STATELESS_REVISION;
            McpProcess {
                output: BufReader::new(child.stdout.take().ok_or(TransportError::Connect)?),
                child,
                revision: if has_handshake {
                    ""
                } else {
                    MCP_STATELESS_REVISION
                }
                .into(),
            }
        }
    };
    let response = if server.revision.is_empty() {
        let initialize = create_initialize_request(choice.offered());
        let mut handshake = server
            .send_lines(attempt, initialize, attempt.step.timeout)
            .await;
        let Some(revision) = get_negotiated_revision(&mut handshake) else {
            return Ok(handshake);
        };
        let mut lines = message.to_json(&revision, attempt.overrides);
        if revision != MCP_STATELESS_REVISION {
            lines = format!("{INITIALIZED_NOTIFICATION}\n{lines}");
        }
        server.revision = revision;
        let call = async {
            choice.check_revision(&server.revision)?;
            Ok(server.send_lines(attempt, lines, attempt.timeout()).await)
        };
        handshake.chain_request(attempt.admission, call).await
    } else {
        let line = message.to_json(&server.revision, attempt.overrides);
        server.send_lines(attempt, line, attempt.timeout()).await
    };
    if !matches!(response.outcome, ResponseClass::Failed(_)) || rpc::has_response(&response.body) {
        *guard = Some(server);
    }
    Ok(response)
}

impl McpProcess {
    async fn send_lines(
        &mut self,
        attempt: &AttemptContext<'_>,
        lines: String,
        timeout: Duration,
    ) -> AttemptResponse {
        let (mut output, mut stderr_search) = (
            BodyReader::new(attempt.shared),
            attempt.shared.scanner.start_scan(),
        );
        let round_trip = async {
            let input = self.child.stdin.as_mut().ok_or(TransportError::Truncated)?;
            (input.write_all((lines + "\n").as_bytes()).await)
                .map_err(|_| TransportError::Truncated)?;
            let has_response = output
                .read_from(&mut self.output, rpc::has_response)
                .await?;
            has_response.then_some(()).ok_or(TransportError::Truncated)
        };
        let read_stderr = async {
            drop(
                drain_pipe(self.child.stderr.as_mut(), |bytes| {
                    stderr_search.feed(bytes)
                })
                .await,
            );
            tokio::time::sleep(Duration::MAX).await;
        };
        let result = tokio::select! {
            result = tokio::time::timeout(timeout, round_trip) => result.unwrap_or(Err(TransportError::Timeout)),
            () = read_stderr => Err(TransportError::Timeout),
        };
        if let Err(fault) = result {
            output.record_failure(fault);
        }
        let mut response = output.finish(
            ResponseClass::Success,
            "application/x-ndjson",
            attempt.parse_options,
        );
        response.add_scan_result(stderr_search.finish(), ResponsePart::Stderr);
        response
    }
}
