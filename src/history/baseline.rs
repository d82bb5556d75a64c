//! What an earlier run covered and found, for comparison with the current one.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::probe_id::ProbeId;

/// Stored in the history, so that `report` reaches the same verdict without the earlier report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    /// The id of the earlier run.
    pub run: String,
    pub last_isolated_at: Option<jiff::Timestamp>,
    pub cases: Vec<CaseGroup>,
    pub findings: Vec<FindingName>,
    /// Each operation is `METHOD /path`.
    pub tested_operations: BTreeSet<String>,
    /// `None` if the earlier run had no API description.
    pub known_operations: Option<BTreeSet<String>>,
}

/// The conclusive cases that differ only in their pair. Pairs are counted and not named, so that
/// accounts can be renamed or added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CaseGroup {
    pub probe: ProbeId,
    pub variant: String,
    pub store: String,
    pub path: String,
    pub count: usize,
}

/// Identifies a finding across runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FindingName {
    pub probe: ProbeId,
    /// Every affected `store/path`.
    pub places: Vec<String>,
}

impl FindingName {
    pub fn is_same_defect(&self, other: &Self) -> bool {
        self.probe == other.probe && self.places.iter().any(|path| other.places.contains(path))
    }
}
