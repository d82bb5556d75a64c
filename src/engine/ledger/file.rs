//! `ledger.jsonl`: what a run is about to store, written before the request is sent.

use std::collections::{HashMap, HashSet};
use std::fs::{File, OpenOptions};
use std::io;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use super::entry::{LedgerEntry, ResourceKind, WriteStatus};
use super::line::{LedgerHeader, LedgerLine, LedgerPrincipal};
use super::sync::LedgerSync;
use crate::canary::Marker;
use crate::history::PrincipalId;
use crate::scenario::Fields;

pub const LEDGER_FILE: &str = "ledger.jsonl";
const LEDGER_VERSION: u32 = 2;
/// The possible last lines of a ledger whose cleanup ended without a failure.
const FINAL_LINES: [&[u8; 11]; 2] = [b"\"finished\"\n", b"\"retained\"\n"];
#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error("{0}: {1}")]
    Io(PathBuf, io::Error),
    #[error("{0}: line {1} is not part of a ledger")]
    Malformed(PathBuf, usize),
    #[error("{0} has format version {1}, which needs a newer scopeleak")]
    TooNew(PathBuf, u32),
    #[error("{0} belongs to a run that is still going")]
    InUse(PathBuf),
}

/// A session's number, the caller, and the principal whose scope was addressed.
type SessionKey = (u32, PrincipalId, PrincipalId);

#[derive(Default)]
pub struct Ledger {
    /// `None` in a dry run.
    file: Option<Arc<File>>,
    /// `None` unless this process created the file.
    pub sync: Option<Rc<LedgerSync>>,
    pub error: Option<io::Error>,
    pub entries: Vec<LedgerEntry>,
    /// The canaries that this process read back as gone, during the run or in its cleanup.
    pub removed_count: usize,
    /// Those whose removal no read can verify.
    pub unverified_count: usize,
    pub principals: Vec<LedgerPrincipal>,
    pub recorded_principals: HashSet<PrincipalId>,
    sessions: HashMap<SessionKey, usize>,
    pub indices_by_marker: HashMap<Marker, usize>,
    pub indices_by_label: HashMap<Marker, usize>,
    /// The entries in which each principal is the `caller` or the `other`.
    indices_by_principal: HashMap<PrincipalId, Vec<usize>>,
    /// An earlier process wrote it, so the requests sent after its last line are unknown.
    pub is_recovered: bool,
    has_finished_line: bool,
    ends_with_final_line: bool,
}

impl Ledger {
    pub fn create(path: &Path, run_id: &str, scenario: &Path) -> Result<Self, LedgerError> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut ledger = Self::open_locked(options.append(true).create_new(true), path)?;
        let scenario = std::path::absolute(scenario).unwrap_or_else(|_| scenario.to_owned());
        ledger.write_line(&LedgerLine::Run(LedgerHeader {
            version: LEDGER_VERSION,
            run_id: run_id.into(),
            scenario,
        }));
        ledger.sync = (ledger.file.clone()).map(|file| Rc::new(LedgerSync::new(file, path)));
        match ledger.error.take() {
            Some(error) => Err(LedgerError::Io(path.into(), error)),
            None => Ok(ledger),
        }
    }

    fn open_locked(options: &OpenOptions, path: &Path) -> Result<Self, LedgerError> {
        let file = options
            .open(path)
            .map_err(|error| LedgerError::Io(path.into(), error))?;
        if let Err(std::fs::TryLockError::WouldBlock) = file.try_lock() {
            return Err(LedgerError::InUse(path.into()));
        }
        Ok(Self {
            file: Some(Arc::new(file)),
            ..Self::default()
        })
    }

    /// Opens an earlier run's ledger for appending. If it has no header, that run sent nothing.
    pub fn open(path: &Path) -> Result<(Option<LedgerHeader>, Self), LedgerError> {
        let mut ledger = Self::open_locked(OpenOptions::new().append(true), path)?;
        let to_error = |error| LedgerError::Io(path.into(), error);
        let bytes = std::fs::read(path).map_err(to_error)?;
        let modified = path
            .metadata()
            .and_then(|metadata| metadata.modified())
            .map_err(to_error)?;
        let end_time = jiff::Timestamp::try_from(modified).ok();
        // No request was sent for a truncated last line.
        let complete_length = bytes
            .iter()
            .rposition(|byte| *byte == b'\n')
            .map_or(0, |end| end + 1);
        if let Some(file) = ledger
            .file
            .as_ref()
            .filter(|_| complete_length < bytes.len())
        {
            file.set_len(complete_length as u64).map_err(to_error)?;
        }
        let mut header = None;
        for (line_number, text) in
            (1..).zip(bytes[..complete_length].split_inclusive(|byte| *byte == b'\n'))
        {
            let malformed = || LedgerError::Malformed(path.into(), line_number);
            match serde_json::from_slice(text).map_err(|_| malformed())? {
                LedgerLine::Run(LedgerHeader { version, .. }) if version > LEDGER_VERSION => {
                    return Err(LedgerError::TooNew(path.into(), version));
                }
                LedgerLine::Run(found) => header = Some(found),
                line => ledger.apply_line(line).ok_or_else(malformed)?,
            }
        }
        // An entry precedes its request, which may have been sent as late as the end of the run.
        if let Some(end_time) = end_time {
            ledger
                .entries
                .iter_mut()
                .for_each(|entry| entry.time = entry.time.max(end_time));
        }
        ledger.is_recovered = true;
        for entry in &mut ledger.entries {
            entry.was_read |= entry.has_verified_id;
        }
        if header.as_ref().is_some_and(|header| header.version == 1) {
            ledger.widen_version_1_entries();
        }
        Ok((header, ledger))
    }

    /// Version 1 called a write unsent if only its last attempt was, and did not record which
    /// refused attack writes a read had returned. Cleanup must search for both.
    fn widen_version_1_entries(&mut self) {
        for entry in &mut self.entries {
            match entry.status {
                WriteStatus::Unsent if entry.is_legitimate_canary() => {
                    entry.status = WriteStatus::Unknown
                }
                WriteStatus::Refused
                    if !self.has_finished_line && !entry.is_legitimate_canary() =>
                {
                    entry.was_read |= entry.marker().is_some();
                }
                _ => {}
            }
        }
    }

    /// True if the ledger's run has ended, and its cleanup failed or was interrupted.
    pub fn is_abandoned(path: &Path) -> bool {
        let ends_finished = |mut file: File| {
            let mut tail = [0; FINAL_LINES[0].len()];
            file.seek(SeekFrom::End(-(tail.len() as i64)))
                .and_then(|_| file.read_exact(&mut tail))
                .is_ok()
                && FINAL_LINES.contains(&&tail)
        };
        // Taking the lock could fail a run that is just starting, so it is only tested on a ledger with entries.
        File::open(path).is_ok_and(|file| !ends_finished(file))
            && std::fs::read_to_string(path).is_ok_and(|text| text.contains("{\"intent\""))
            && File::open(path).is_ok_and(|file| file.try_lock_shared().is_ok())
    }

    pub fn has_open_entries(&self) -> bool {
        self.entries.iter().any(LedgerEntry::is_open)
    }

    /// True if `cleanup` has nothing to remove and nothing to record.
    pub fn is_finished(&self) -> bool {
        self.entries.is_empty() || self.ends_with_final_line && !self.has_open_entries()
    }

    pub fn find_by_marker(&self, marker: Marker) -> Option<&LedgerEntry> {
        Some(&self.entries[*self.indices_by_marker.get(&marker)?])
    }

    /// The entries of `store` that may be in the scope of `principal` under `ids`, oldest first.
    pub fn find_by_ids(
        &self,
        store: &str,
        principal: PrincipalId,
        ids: &Fields,
    ) -> Vec<&LedgerEntry> {
        let indices = self.indices_by_principal.get(&principal);
        (indices.into_iter().flatten())
            .map(|index| &self.entries[*index])
            .filter(|entry| entry.store == store && entry.has_ids(ids))
            .collect()
    }

    fn push_entry(&mut self, entry: LedgerEntry) -> Option<()> {
        let index = self.entries.len();
        for principal in entry.other.into_iter().chain([entry.caller]) {
            self.recorded_principals.get(&principal)?;
            let indices = self.indices_by_principal.entry(principal).or_default();
            indices.push(index);
        }
        (self.indices_by_marker).extend(entry.marker().map(|marker| (marker, index)));
        (self.indices_by_label).extend(entry.label.map(|label| (label, index)));
        self.entries.push(entry);
        Some(())
    }

    fn apply_line(&mut self, line: LedgerLine) -> Option<()> {
        self.ends_with_final_line = matches!(line, LedgerLine::Finished | LedgerLine::Retained);
        match line {
            LedgerLine::Run(_) | LedgerLine::Retained => {}
            LedgerLine::Principal(principal) => {
                self.recorded_principals.insert(principal.id);
                self.principals.push(principal);
            }
            LedgerLine::Intent(entry) => self.push_entry(*entry)?,
            LedgerLine::Response {
                entry,
                status,
                slots,
            } => {
                let entry = self.entries.get_mut(entry)?;
                entry.status = status;
                entry.slots.extend(slots);
            }
            LedgerLine::IdVerified(entry) => self.entries.get_mut(entry)?.has_verified_id = true,
            LedgerLine::Read(entry) => self.entries.get_mut(entry)?.was_read = true,
            LedgerLine::Copied {
                entry,
                holder,
                may_be_clone,
            } => {
                self.recorded_principals.get(&holder)?;
                let entry = self.entries.get_mut(entry)?;
                entry.may_have_clones |= may_be_clone;
                if !entry.copy_holders.contains(&holder) {
                    entry.copy_holders.push(holder);
                }
            }
            LedgerLine::Reopened(entry) => self.entries.get_mut(entry)?.is_removed = false,
            LedgerLine::Created(entry) => self.entries.get_mut(entry)?.may_preexist = false,
            LedgerLine::Removed(entry) => self.entries.get_mut(entry)?.is_removed = true,
            LedgerLine::Finished => self.has_finished_line = true,
        }
        Some(())
    }

    fn write_line(&mut self, line: &LedgerLine) {
        // After a failure the file may end in a partial line, so nothing more is appended.
        if let Some(mut file) = self.file.as_deref().filter(|_| self.error.is_none()) {
            let text = serde_json::to_string(line).map_err(io::Error::from);
            self.error = text
                .and_then(|text| file.write_all((text + "\n").as_bytes()))
                .err();
        }
    }

    pub fn add_line(&mut self, line: LedgerLine) {
        self.write_line(&line);
        self.apply_line(line);
    }

    /// Sets `is_kept` on an open canary, its session, and the accounts of its owner and `reader`.
    pub fn keep_canary(&mut self, marker: Marker, reader: Option<PrincipalId>) -> bool {
        let Some(canary) = self
            .find_by_marker(marker)
            .filter(|entry| entry.is_open())
            .cloned()
        else {
            return false;
        };
        let accounts = [Some(canary.caller), canary.other, reader];
        for entry in &mut self.entries {
            entry.is_kept |= match entry.resource {
                ResourceKind::Account => accounts.contains(&Some(entry.caller)),
                ResourceKind::Session => {
                    entry.store == canary.store && canary.has_ids(&entry.slots)
                }
                _ => entry.marker() == Some(marker),
            };
        }
        true
    }

    pub fn mark_created(&mut self, entry_index: usize) {
        self.add_line(LedgerLine::Created(entry_index));
    }

    pub fn mark_removed(&mut self, entry: usize) {
        self.add_line(LedgerLine::Removed(entry));
    }

    /// Records that cleanup ended without a failure. Open entries stay open.
    pub fn record_finish(&mut self) {
        if !self.ends_with_final_line {
            self.add_line(match self.has_open_entries() {
                true => LedgerLine::Retained,
                false => LedgerLine::Finished,
            });
        }
    }

    pub fn index_session(&mut self, key: SessionKey, entry: usize) {
        self.sessions.insert(key, entry);
    }

    /// The open entry for a session that is about to be used.
    pub fn find_open_session(&mut self, key: SessionKey) -> Option<usize> {
        let index = *self.sessions.get(&key)?;
        let entry = &self.entries[index];
        (!entry.is_removed && !matches!(entry.status, WriteStatus::Refused | WriteStatus::Unsent))
            .then_some(index)
    }
}
