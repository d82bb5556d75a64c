//! The part of a report that says which of the known operations were tested.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    pub known: usize,
    /// The operations that worked for an owner, and were then attacked with a conclusive result.
    pub tested: usize,
    /// False if the scenario does not describe its API. The operations are then its own paths.
    pub described: bool,
    /// The other operations by reason, likeliest to hold user data first.
    pub untested: Vec<UntestedGroup>,
    /// Likeliest to hold user data first.
    pub operations: Vec<OperationCoverage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UntestedGroup {
    pub reason: Arc<str>,
    pub operations: Vec<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OperationCoverage {
    /// `METHOD /path`, or `store/path` if the API is not described.
    pub operation: Arc<str>,
    pub status: OperationStatus,
    pub changes_data: bool,
    /// Why it was not tested.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Arc<str>>,
}

/// In ascending order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OperationStatus {
    Untested,
    Excluded,
    Held,
    Leak,
}

impl OperationStatus {
    pub fn is_tested(self) -> bool {
        self >= Self::Held
    }
}

impl Coverage {
    pub(super) fn new(described: bool, operations: Vec<OperationCoverage>) -> Self {
        let mut groups: IndexMap<Arc<str>, Vec<Arc<str>>> = IndexMap::new();
        for entry in &operations {
            if let Some(reason) = &entry.reason {
                (groups.entry(reason.clone()).or_default()).push(entry.operation.clone());
            }
        }
        Self {
            known: operations.len(),
            tested: (operations.iter())
                .filter(|entry| entry.status.is_tested())
                .count(),
            described,
            untested: (groups.into_iter())
                .map(|(reason, operations)| UntestedGroup { reason, operations })
                .collect(),
            operations,
        }
    }

    /// Adds the coverage of another shard.
    pub(super) fn merge(&mut self, other: Self) {
        let mut by_name: IndexMap<Arc<str>, OperationCoverage> = IndexMap::new();
        for entry in self.operations.drain(..).chain(other.operations) {
            let known = by_name.get(&entry.operation);
            if known.is_none_or(|known| known.status < entry.status) {
                by_name.insert(entry.operation.clone(), entry);
            }
        }
        *self = Self::new(self.described, by_name.into_values().collect());
    }
}
