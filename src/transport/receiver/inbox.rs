//! What one receiver URL has received. Content stays in memory only until it is scanned.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use aho_corasick::AhoCorasick;

use crate::history::{Observation, ResponsePart, TransportError};
use crate::transport::context::TransportContext;
use crate::transport::response::AttemptResponse;

/// Content beyond this is scanned at once, without waiting for the control strings.
const MAX_PENDING_BYTES: usize = 1 << 20;
/// Scanned content that is scanned again, since a marker's deltas may arrive in several requests.
const OVERLAP_BYTES: usize = 64 << 10;

pub struct Inbox {
    shared: Arc<TransportContext>,
    state: Mutex<InboxState>,
}

#[derive(Default)]
struct InboxState {
    content: Vec<u8>,
    scanned_length: usize,
    has_control: bool,
    response: AttemptResponse,
}

impl Inbox {
    pub fn new(shared: Arc<TransportContext>) -> Self {
        Self {
            shared,
            state: Mutex::default(),
        }
    }

    /// `failure` says why `content` is not the whole request.
    pub(super) fn add_delivery(&self, content: &[u8], failure: Option<TransportError>) {
        let mut state = self.lock_state();
        state.content.extend_from_slice(content);
        state.content.push(b'\n');
        state.response.byte_count += content.len() as u64;
        if let Some(failure) = failure {
            state.response.record_failure(failure);
        }
        if state.content.len() > MAX_PENDING_BYTES {
            self.scan_pending(&mut state);
        }
    }

    /// Makes [`Self::has_control`] ignore all that has arrived so far.
    pub fn reset_control(&self) {
        let mut state = self.lock_state();
        self.scan_pending(&mut state);
        state.has_control = false;
    }

    /// True if a new marker, or one of `controls`, has arrived since the last reset.
    pub fn has_control(&self, controls: &AhoCorasick) -> bool {
        let mut state = self.lock_state();
        state.has_control |= controls.is_match(&state.content[state.scanned_length..]);
        self.scan_pending(&mut state);
        state.has_control
    }

    /// Returns the markers and any failure since the last call.
    pub fn take_observation(&self) -> Observation {
        let mut state = self.lock_state();
        self.scan_pending(&mut state);
        let response = std::mem::take(&mut *state).response;
        Observation {
            class: response.outcome,
            marker_matches: response.marker_matches,
            byte_count: response.byte_count,
            ..Observation::default()
        }
    }

    fn scan_pending(&self, state: &mut InboxState) {
        if state.scanned_length == state.content.len() {
            return;
        }
        let known_count = state.response.marker_matches.len();
        let scan_result = self.shared.scanner.scan_bytes(&state.content);
        (state.response).add_scan_result(scan_result, ResponsePart::Sink);
        state.has_control |= state.response.marker_matches.len() > known_count;
        state.content = state.content[state.content.len().saturating_sub(OVERLAP_BYTES)..].to_vec();
        state.scanned_length = state.content.len();
    }

    fn lock_state(&self) -> MutexGuard<'_, InboxState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
