//! `ledger-discovery.jsonl`: each object that discovery is about to create, with the requests that
//! find and remove it. A run's ledger can name those by their store, but here no scenario exists yet.

use std::cell::RefCell;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::canary::Marker;
use crate::discovery::drafting::request::RequestDraft;
use crate::discovery::model::resource::Collection;
use crate::scenario::Fields;

pub const LEDGER_FILE: &str = "ledger-discovery.jsonl";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LedgerEntry {
    pub kind: EntryKind,
    pub store: String,
    pub account: usize,
    pub collection: Collection,
    pub markers: Vec<Marker>,
    pub variables: Fields,
    /// `id`, `key` or `session`.
    pub id_variable: String,
    /// Tried in order. If there are none, it is removed with its container.
    pub removals: Vec<RequestDraft>,
    /// The reads that may return its markers.
    pub reads: Vec<RequestDraft>,
    /// The entry of its session or parent.
    pub container: Option<usize>,
    pub state: EntryState,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EntryKind {
    #[default]
    Object,
    Session,
    Account,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EntryState {
    /// Its request may have had an effect.
    #[default]
    Unknown,
    Stored,
    /// A read has returned its marker.
    Read,
    /// Its id existed before the write, so it must not be changed.
    Merged,
    /// It was never stored, or it was removed.
    Gone,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LedgerHeader {
    pub run_id: String,
    pub accounts_path: PathBuf,
    /// The label and the slots of each account.
    pub accounts: Vec<(String, Fields)>,
}

/// `intent` and `finished` are as in a run's ledger, so that `run` warns of an unfinished one.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum LedgerLine {
    Discovery(LedgerHeader),
    /// Adds or replaces the entry with this index.
    Intent(usize, Box<LedgerEntry>),
    Gone(usize),
    Finished,
}

pub struct Ledger {
    file: File,
    /// An earlier process wrote it.
    pub is_recovered: bool,
    entries: RefCell<Vec<LedgerEntry>>,
}

impl Ledger {
    pub fn create(path: &Path, header: LedgerHeader) -> io::Result<Self> {
        path.parent().map(std::fs::create_dir_all).transpose()?;
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let ledger = Self::open_locked(options.append(true).create_new(true), path)?;
        ledger.write_line(&LedgerLine::Discovery(header))?;
        Ok(ledger)
    }

    fn open_locked(options: &OpenOptions, path: &Path) -> io::Result<Self> {
        let file = options.open(path)?;
        if let Err(std::fs::TryLockError::WouldBlock) = file.try_lock() {
            return Err(io::Error::other(
                "it belongs to a `discover` that is still going",
            ));
        }
        Ok(Self {
            file,
            is_recovered: false,
            entries: RefCell::default(),
        })
    }

    /// If the ledger has no header, nothing was sent.
    pub fn open(path: &Path) -> io::Result<(Option<LedgerHeader>, Self)> {
        let mut ledger = Self::open_locked(OpenOptions::new().append(true), path)?;
        let (text, mut header) = (std::fs::read_to_string(path)?, None);
        // No request was sent for a truncated last line.
        let length = text.rfind('\n').map_or(0, |end| end + 1);
        ledger.file.set_len(length as u64)?;
        ledger.is_recovered = true;
        let entries = ledger.entries.get_mut();
        for (number, line) in (1..).zip(text[..length].lines()) {
            match serde_json::from_str(line) {
                Ok(LedgerLine::Discovery(found)) => header = Some(found),
                Ok(LedgerLine::Intent(index, entry)) if index == entries.len() => {
                    entries.push(*entry)
                }
                Ok(LedgerLine::Intent(index, entry)) if index < entries.len() => {
                    entries[index] = *entry
                }
                Ok(LedgerLine::Gone(index)) if index < entries.len() => {
                    entries[index].state = EntryState::Gone
                }
                Ok(LedgerLine::Finished) => {}
                _ => {
                    return Err(io::Error::other(format!(
                        "line {number} is not part of a ledger"
                    )));
                }
            }
        }
        Ok((header, ledger))
    }

    fn write_line(&self, line: &LedgerLine) -> io::Result<()> {
        (&self.file).write_all((serde_json::to_string(line)? + "\n").as_bytes())
    }

    /// Returns the entry's index, once it is on disk.
    pub fn append_entry(&self, entry: LedgerEntry) -> io::Result<usize> {
        let index = self.entries.borrow().len();
        self.write_line(&LedgerLine::Intent(index, Box::new(entry.clone())))?;
        self.file.sync_data()?;
        self.entries.borrow_mut().push(entry);
        Ok(index)
    }

    /// If a line cannot be written, a later `cleanup` only has more to check.
    pub fn update_entry(&self, index: usize, update: impl FnOnce(&mut LedgerEntry)) {
        let entry = &mut self.entries.borrow_mut()[index];
        update(entry);
        let _ = self.write_line(&match entry.state {
            EntryState::Gone => LedgerLine::Gone(index),
            _ => LedgerLine::Intent(index, Box::new(entry.clone())),
        });
    }

    pub fn mark_gone(&self, index: usize) {
        self.update_entry(index, |entry| entry.state = EntryState::Gone);
    }

    pub fn mark_finished(&self) {
        let _ = self.write_line(&LedgerLine::Finished);
    }

    pub fn get_entry(&self, index: usize) -> LedgerEntry {
        self.entries.borrow()[index].clone()
    }

    pub fn is_gone(&self, index: usize) -> bool {
        self.entries.borrow()[index].state == EntryState::Gone
    }

    /// Returns the entries that may remain in the target, oldest first.
    pub fn list_open_entries(&self) -> Vec<usize> {
        (0..self.entries.borrow().len())
            .filter(|index| !self.is_gone(*index))
            .collect()
    }
}
