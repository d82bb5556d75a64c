//! Requests as they were sent, and their responses, for `--show-responses`, `--keep` and the repair
//! of discovery's requests. They hold secrets and response text, so they are never stored.

use std::sync::Mutex;

use super::mutex::lock;
use crate::history::{Observation, RedactedRequest};

/// A shorter value would match unrelated text.
pub const MIN_SECRET_LENGTH: usize = 6;

/// One attempt at one step.
pub struct Transcript {
    /// The principal's label.
    pub caller: String,
    /// The line of the request in the scenario.
    pub line: u32,
    pub request_id: String,
    pub changes_state: bool,
    /// Has the caller's credentials. A value from the environment is its shell variable.
    pub request: RedactedRequest,
    pub observation: Observation,
    pub body: Vec<u8>,
    /// The caller's tokens and cookies, and the fields of `me` that are not ids.
    pub secrets: Vec<String>,
}

/// Which attempts get a transcript.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum TranscriptMode {
    #[default]
    Off,
    /// Those that returned a marker, without their response bodies.
    MarkerMatches,
    All,
}

#[derive(Default)]
pub struct TranscriptLog {
    pub mode: TranscriptMode,
    transcripts: Mutex<Vec<Transcript>>,
}

impl TranscriptLog {
    pub fn take_transcripts(&self) -> Vec<Transcript> {
        std::mem::take(&mut lock(&self.transcripts))
    }

    pub(super) fn add_transcript(&self, transcript: Transcript) {
        lock(&self.transcripts).push(transcript);
    }
}
