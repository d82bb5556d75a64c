//! Detects a truncated stream in a protocol whose terminator is optional.

use std::collections::HashSet;
use std::sync::Mutex;

use super::mutex::lock;
use super::response::AttemptResponse;
use super::stream_end::{MISSING_TERMINATOR, StreamEnd};
use crate::history::ResponseClass;
use crate::scenario::Step;

/// The addresses of the steps that have returned a stream with a terminator.
#[derive(Default)]
pub(super) struct TerminatedSteps(Mutex<HashSet<usize>>);

impl TerminatedSteps {
    /// Fails `response` if it lacks the terminator that an earlier stream of `step` had.
    pub fn check_terminator(&self, step: &Step, response: &mut AttemptResponse) {
        if response.outcome != ResponseClass::Success {
            return;
        }
        let address = std::ptr::from_ref(step).addr();
        match response.stream_end {
            StreamEnd::Terminated => {
                lock(&self.0).insert(address);
            }
            StreamEnd::Unterminated if lock(&self.0).contains(&address) => {
                response.set_outcome(MISSING_TERMINATOR);
            }
            _ => {}
        }
    }
}
