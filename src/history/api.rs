//! The operations of the API that a scenario describes, and the paths that call each.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ids::{PathId, StoreId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApiInfo {
    /// The store that holds the paths of unlisted operations. It has no canary.
    pub store: StoreId,
    pub operations: Vec<ApiOperation>,
    pub failures: Vec<DescriptionFailure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApiOperation {
    /// `METHOD /path`.
    pub name: Arc<str>,
    pub changes_data: bool,
    /// Higher if it is likelier to hold user data.
    pub data_score: u8,
    /// The scenario's requests that call it.
    pub listed_paths: Vec<PathId>,
    /// The paths that `endpoint-sweep` added for it.
    pub swept_paths: Vec<PathId>,
    /// Why it is not swept.
    pub gap: Option<CoverageGap>,
}

/// A reason not to sweep an operation, which is known before any request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum CoverageGap {
    #[error("excluded by `exclude`")]
    Excluded,
    #[error("never called, because it {0}")]
    Hazardous(Arc<str>),
    #[error("may change data, so it is called only if a store lists it")]
    ChangesData,
    #[error("part of the scenario's setup, and no probe attacks it")]
    Unattacked,
    #[error("not selected for this run")]
    NotSelected,
}

/// A description that could not be fetched or parsed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DescriptionFailure {
    /// `openapi` or `har`.
    pub key: Arc<str>,
    pub line: u32,
    /// A message from this crate, never text from a response.
    pub cause: Arc<str>,
}
