//! Why no scenario was written.

use std::io;
use std::path::PathBuf;

use crate::history::Stop;
use crate::scenario::ScenarioError;

#[derive(Debug, thiserror::Error)]
pub enum DiscoveryError {
    #[error(transparent)]
    Scenario(#[from] ScenarioError),
    /// Invalid arguments or files.
    #[error("{0}")]
    Input(String),
    #[error("{0}: {1}")]
    File(PathBuf, io::Error),
    /// The target could not be used.
    #[error("{0}")]
    Target(String),
    #[error(
        "the account {account} holds records in `{store}` that no scopeleak run wrote, so nothing \
         was written. Use an empty account, or give it `disposable: true` or `existing_data: allow`"
    )]
    ExistingData { account: String, store: String },
    #[error("{0}")]
    Stopped(Stop),
    #[error(
        "no store was found: start from `scopeleak init rest`, and add an `openapi` line to it"
    )]
    NoStore,
}
