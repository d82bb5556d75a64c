//! The lines of `ledger.jsonl`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::entry::{LedgerEntry, WriteStatus};
use crate::history::PrincipalId;
use crate::scenario::Fields;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LedgerLine {
    Run(LedgerHeader),
    Principal(LedgerPrincipal),
    /// Entries are numbered from 0, in the order of these lines.
    Intent(Box<LedgerEntry>),
    #[serde(rename = "answer")]
    Response {
        entry: usize,
        #[serde(rename = "fate")]
        status: WriteStatus,
        slots: Fields,
    },
    /// The entry's ids are known to hold its marker.
    #[serde(rename = "seen")]
    IdVerified(usize),
    /// The entry's ids were absent from its account before the write.
    Created(usize),
    /// A read returned the marker of an entry that has no `Seen` line.
    #[serde(rename = "sighted")]
    Read(usize),
    /// A storing read by `holder` returned the entry's marker, so it may have stored a copy.
    Copied {
        entry: usize,
        holder: PrincipalId,
        /// The read has no model, so it may have cloned the record.
        may_be_clone: bool,
    },
    #[serde(rename = "gone")]
    Removed(usize),
    /// A read returned the entry's marker after its `Gone` line.
    Reopened(usize),
    /// Cleanup ended with no open entry. Version 1 also wrote it in place of `Retained`.
    Finished,
    /// Cleanup ended without a failure, but the scenario cannot remove some entries.
    Retained,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LedgerHeader {
    pub version: u32,
    #[serde(rename = "stem")]
    pub run_id: String,
    pub scenario: PathBuf,
}

/// A principal, without its secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct LedgerPrincipal {
    pub id: PrincipalId,
    pub label: String,
    pub slots: Fields,
    #[serde(rename = "lookalike")]
    pub is_lookalike: bool,
}
