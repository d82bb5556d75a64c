//! Runs a program, never through a shell.

use std::process::{ExitStatus, Stdio};

use futures_util::future::BoxFuture;
use http::HeaderMap;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;

use super::attempt::AttemptContext;
use super::body_reader::BodyReader;
use super::call::TransportCall;
use super::classify::Classification;
use super::protocol::{Transport, TransportCapabilities};
use super::render::{Pairs, RequestRenderer, render_named_texts};
use super::response::AttemptResponse;
use super::shell::quote_word;
use crate::history::{RedactedRequest, ResponseClass, ResponsePart, TransportError};
use crate::scenario::{CommandAction, Template};

/// `EX_NOPERM` and `EX_TEMPFAIL` of `sysexits.h`.
const EXIT_NO_PERMISSION: i32 = 77;
const EXIT_TEMPORARY_FAILURE: i32 = 75;

impl Transport for CommandAction {
    fn get_capabilities(&self) -> TransportCapabilities {
        TransportCapabilities {
            has_body_fields: self.json.is_some(),
            ..TransportCapabilities::default()
        }
    }

    fn prepare(
        &self,
        renderer: &mut RequestRenderer<'_>,
        _: &HeaderMap,
    ) -> Result<(), TransportError> {
        RenderedCommand::render(self, renderer).map(drop)
    }

    fn send<'a>(
        &'a self,
        attempt: &'a AttemptContext<'_>,
    ) -> BoxFuture<'a, Result<AttemptResponse, TransportError>> {
        Box::pin(run_command(attempt, self))
    }

    fn redact(
        &self,
        renderer: &mut RequestRenderer<'_>,
        _: HeaderMap,
        _: TransportCall<'_>,
    ) -> Result<RedactedRequest, TransportError> {
        RenderedCommand::render(self, renderer).map(format_command_line)
    }
}

/// A rendered command line.
#[derive(Clone, PartialEq)]
pub(super) struct RenderedCommand {
    pub argv: Vec<String>,
    pub env: Pairs,
    pub input: Option<String>,
}

impl RenderedCommand {
    pub fn new(
        argv: &[Template],
        env: &[(String, Template)],
        renderer: &RequestRenderer<'_>,
    ) -> Result<Self, TransportError> {
        Ok(Self {
            argv: renderer.render_texts(argv)?,
            env: render_named_texts(env, renderer.context)?,
            input: None,
        })
    }

    pub fn render(
        command: &CommandAction,
        renderer: &mut RequestRenderer<'_>,
    ) -> Result<Self, TransportError> {
        Ok(Self {
            input: command
                .json
                .as_ref()
                .map(|json| renderer.render_json(json).map(|body| body.to_text()))
                .transpose()?,
            ..Self::new(&command.argv, &command.env, renderer)?
        })
    }

    /// The child is killed when it is dropped.
    pub fn spawn(&self) -> Result<Child, TransportError> {
        let (program, arguments) = self.argv.split_first().ok_or(TransportError::Connect)?;
        let mut command = tokio::process::Command::new(program);
        command
            .args(arguments)
            .envs(self.env.iter().cloned())
            .kill_on_drop(true);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command.spawn().map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidInput => TransportError::Unsendable(
                "an argument cannot hold a NUL: pass the value in `json`".into(),
            ),
            _ => TransportError::Connect,
        })
    }
}

async fn run_command(
    attempt: &AttemptContext<'_>,
    command: &CommandAction,
) -> Result<AttemptResponse, TransportError> {
    let command_line = RenderedCommand::render(command, &mut attempt.create_renderer())?;
    let mut child = match command_line.spawn() {
        Err(TransportError::Connect) => return Ok(create_not_started_response()),
        other => other?,
    };
    let (mut output, mut stderr_search) = (
        BodyReader::new(attempt.shared),
        attempt.shared.scanner.start_scan(),
    );
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let write = async {
        if let (Some(mut stdin), Some(input)) = (stdin, &command_line.input) {
            // A program need not read its input.
            let _ = stdin.write_all(format!("{input}\n").as_bytes()).await;
        }
        Ok(())
    };
    let read = output.read_from(
        BufReader::new(stdout.ok_or(TransportError::Connect)?),
        |_| false,
    );
    let wait = async { child.wait().await.map_err(|_| TransportError::Truncated) };
    let all_tasks = async {
        tokio::try_join!(
            write,
            read,
            drain_pipe(stderr, |bytes| stderr_search.feed(bytes)),
            wait
        )
    };
    let result = tokio::time::timeout(attempt.timeout(), all_tasks).await;
    let status = result
        .unwrap_or(Err(TransportError::Timeout))
        .map(|results| results.3);
    let (outcome, code) = (status.clone()).map_or_else(
        |fault| (ResponseClass::Failed(fault), None),
        classify_exit_status,
    );
    let mut response = output.finish(outcome, "", attempt.parse_options);
    response.add_scan_result(stderr_search.finish(), ResponsePart::Stderr);
    response.status = status
        .ok()
        .and_then(|status| status.code()?.try_into().ok());
    response.code = response.code.or(code.map(Into::into));
    Ok(response)
}

pub(super) fn format_command_line(command_line: RenderedCommand) -> RedactedRequest {
    let settings = command_line
        .env
        .iter()
        .map(|(name, value)| format!("{name}={value}"));
    let words = (!command_line.env.is_empty())
        .then(|| "env".to_owned())
        .into_iter();
    let words: Vec<_> = words
        .chain(settings)
        .chain(command_line.argv)
        .map(|word| quote_word(&word))
        .collect();
    let line = words.join(" ");
    RedactedRequest {
        command: Some(match &command_line.input {
            Some(input) => format!("printf '%s\\n' {} | {line}", quote_word(input)),
            None => line.clone(),
        }),
        lines: [line]
            .into_iter()
            .chain(
                command_line
                    .input
                    .iter()
                    .flat_map(|input| input.lines().last())
                    .map(str::to_owned),
            )
            .collect(),
    }
}

pub(super) fn create_not_started_response() -> AttemptResponse {
    AttemptResponse {
        code: Some("ProgramNotStarted".into()),
        ..TransportError::Connect.into()
    }
}

/// Passes each chunk from `pipe` to `consume`, without buffering it.
pub(super) async fn drain_pipe(
    pipe: Option<impl AsyncRead + Unpin>,
    mut consume: impl FnMut(&[u8]),
) -> Result<(), TransportError> {
    let (mut pipe, mut buffer) = (pipe.ok_or(TransportError::Connect)?, vec![0; 32 << 10]);
    loop {
        match pipe
            .read(&mut buffer)
            .await
            .map_err(|_| TransportError::Truncated)?
        {
            0 => return Ok(()),
            length => consume(&buffer[..length]),
        }
    }
}

pub(super) fn classify_exit_status(status: ExitStatus) -> Classification {
    match status.code() {
        Some(0) => (ResponseClass::Success, None),
        Some(EXIT_NO_PERMISSION) => (ResponseClass::Refused, None),
        Some(EXIT_TEMPORARY_FAILURE) => (ResponseClass::Failed(TransportError::Throttled), None),
        // The exit codes with which `env` and wrapper scripts report a program that they could not
        // start.
        Some(126 | 127) => (
            ResponseClass::Failed(TransportError::Connect),
            Some("ProgramNotStarted"),
        ),
        Some(129..=159) | None => (
            ResponseClass::Failed(TransportError::Truncated),
            Some("KilledBySignal"),
        ),
        Some(_) => (ResponseClass::ServerError, None),
    }
}
