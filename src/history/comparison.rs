//! The result of comparing responses that cannot hold a marker.

use serde::{Deserialize, Serialize};

use super::ids::{CanaryId, Micros};

/// Counts of the *parts* of a response: its JSON values, its lines, or its blocks of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub canary: CanaryId,
    /// The start time of the attack request.
    pub attack_start: Micros,
    /// The parts that identify the owner's object, or the effect of a change.
    pub distinctive_count: u32,
    /// Those of them that followed the attack.
    pub matched_count: u32,
    /// The parts that a correct target would not have returned.
    pub unexplained_count: u32,
}

impl Comparison {
    pub fn is_match(&self) -> bool {
        self.distinctive_count > 0 && self.matched_count == self.distinctive_count
    }
}
