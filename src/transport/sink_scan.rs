//! Scans files, a command's output or a stream for markers and control strings.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use aho_corasick::AhoCorasick;
use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::call::RequestOverrides;
use super::command::{self, RenderedCommand};
use super::context::TransportContext;
use super::render::RequestRenderer;
use super::response::{AttemptResponse, add_marker_matches};
use crate::canary::StreamingScan;
use crate::canary::files::{self, FileScanObserver, FileScanResult};
use crate::history::{ResponseClass, ResponsePart, TransportError};
use crate::scenario::{RenderContext, Template};

/// Applies to a command or a service. Reading files has no timeout.
pub(super) const SINK_TIMEOUT: Duration = Duration::from_secs(300);
const PIPE_CHUNK_SIZE: usize = 32 << 10;

/// The results so far for one sink.
pub(super) struct SinkSearch {
    shared: Arc<TransportContext>,
    controls: AhoCorasick,
    /// The last bytes read, which may hold the start of a control string.
    tail: Vec<u8>,
    pub has_control: bool,
    pub response: AttemptResponse,
}

impl FileScanObserver for SinkSearch {
    fn on_content(&mut self, bytes: &[u8]) {
        self.response.byte_count += bytes.len() as u64;
        if !self.has_control {
            self.tail.extend_from_slice(bytes);
            self.has_control = self.controls.is_match(&self.tail);
            self.tail.drain(
                ..self
                    .tail
                    .len()
                    .saturating_sub(self.controls.max_pattern_len()),
            );
        }
    }

    fn on_result(&mut self, searched: FileScanResult) {
        let is_first_problem =
            searched.error.is_some() && self.response.outcome == ResponseClass::Success;
        self.response
            .add_scan_result(searched.scan_result, ResponsePart::Sink);
        if is_first_problem {
            let name = format_file_name(&searched.name);
            self.response.code = Some(format!("not read in full: {name}").into());
        }
    }
}

impl SinkSearch {
    pub fn new(shared: Arc<TransportContext>, controls: &[String]) -> Result<Self, TransportError> {
        let controls = controls.iter().filter(|control| !control.is_empty());
        let controls = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .build(controls);
        Ok(Self {
            shared,
            controls: controls.map_err(|_| TransportError::TooLarge)?,
            tail: Vec::new(),
            has_control: false,
            response: AttemptResponse::default(),
        })
    }

    pub fn feed_bytes(&mut self, search: &mut StreamingScan<'_>, bytes: &[u8]) {
        search.feed(bytes);
        self.on_content(bytes);
    }

    pub fn finish_search(&mut self, search: StreamingScan<'_>) {
        self.response
            .add_scan_result(search.finish(), ResponsePart::Sink);
    }

    pub fn search_files(&mut self, patterns: &[String]) {
        let (shared, mut has_match) = (self.shared.clone(), false);
        for pattern in patterns {
            let Ok(paths) = glob::glob(pattern) else {
                self.response.record_failure(TransportError::Unsendable(
                    "a pattern in `files` is not a valid glob".into(),
                ));
                continue;
            };
            for path in paths {
                match path {
                    // A pipe or a device may never end.
                    Ok(path) if path.is_file() || path.is_dir() => {
                        has_match = true;
                        files::scan_path(&shared.scanner, &path, self);
                    }
                    Ok(_) => {}
                    Err(_) => self.response.record_failure(TransportError::Unreadable),
                }
            }
        }
        if !has_match {
            self.response.code = Some("NoFileMatches".into());
        }
    }

    pub async fn search_output(
        &mut self,
        argv: &[Template],
        context: RenderContext<'_>,
    ) -> Result<(), TransportError> {
        let command_line = RenderedCommand::new(
            argv,
            &[],
            &RequestRenderer::new(context, &RequestOverrides::default()),
        )?;
        let Ok(mut child) = command_line.spawn() else {
            self.response = command::create_not_started_response();
            return Ok(());
        };
        let deadline = Instant::now() + SINK_TIMEOUT;
        drop(child.stdin.take());
        // Commands such as `docker logs` print part of the log to each stream.
        let (stdout, stderr) = tokio::join!(
            self.create_sibling()
                .search_pipe("standard output", child.stdout.take(), deadline),
            self.create_sibling()
                .search_pipe("standard error", child.stderr.take(), deadline),
        );
        self.merge_results(stdout?);
        self.merge_results(stderr?);
        let exit = tokio::time::timeout_at(deadline, child.wait()).await;
        let status = exit
            .map_err(|_| TransportError::Timeout)?
            .map_err(|_| TransportError::Truncated)?;
        self.response.status = status.code().and_then(|code| code.try_into().ok());
        self.response
            .set_outcome(command::classify_exit_status(status));
        Ok(())
    }

    /// Creates an empty scan with the same controls.
    fn create_sibling(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            controls: self.controls.clone(),
            tail: Vec::new(),
            has_control: false,
            response: AttemptResponse::default(),
        }
    }

    /// Searches a pipe as a file is searched, so that compressed output is decoded or reported.
    async fn search_pipe(
        mut self,
        name: &'static str,
        pipe: Option<impl AsyncRead + Unpin>,
        deadline: Instant,
    ) -> Result<Self, TransportError> {
        let mut pipe = pipe.ok_or(TransportError::Connect)?;
        let (sender, receiver) = mpsc::channel(4);
        let search = tokio::task::spawn_blocking(move || {
            let (shared, chunk) = (self.shared.clone(), Bytes::new());
            let reader = ChannelReader { receiver, chunk };
            files::scan_reader(&shared.scanner, name, reader, &mut self);
            self
        });
        let forward = async move {
            loop {
                let mut chunk = Vec::<u8>::with_capacity(PIPE_CHUNK_SIZE);
                if pipe
                    .read_buf(&mut chunk)
                    .await
                    .map_err(|_| TransportError::Truncated)?
                    == 0
                {
                    return Ok::<(), TransportError>(());
                }
                // After the search has failed, the pipe is still drained so that the command exits.
                let _ = sender.send(Bytes::from(chunk)).await;
            }
        };
        let forwarded = tokio::time::timeout_at(deadline, forward).await;
        let mut scan = search.await.map_err(|_| TransportError::Stopped)?;
        if let Err(fault) = forwarded.unwrap_or(Err(TransportError::Timeout)) {
            scan.response.record_failure(fault);
        }
        Ok(scan)
    }

    fn merge_results(&mut self, other: Self) {
        self.has_control |= other.has_control;
        self.response.byte_count += other.response.byte_count;
        add_marker_matches(
            &mut self.response.marker_matches,
            other.response.marker_matches,
        );
        if self.response.outcome == ResponseClass::Success {
            (self.response.outcome, self.response.code) =
                (other.response.outcome, other.response.code);
        }
    }
}

/// Gives a blocking search the chunks that an async task reads.
struct ChannelReader {
    receiver: mpsc::Receiver<Bytes>,
    chunk: Bytes,
}

impl Read for ChannelReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.is_empty() {
            self.chunk = self.receiver.blocking_recv().unwrap_or_default();
        }
        Read::read(&mut (&mut self.chunk).reader(), buffer)
    }
}

/// The outermost file's name. Its directory may come from a secret, and archive members are content.
fn format_file_name(searched_name: &str) -> String {
    let path = Path::new(searched_name.split('!').next().unwrap_or_default());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.replace(char::is_control, "\u{fffd}")
}
