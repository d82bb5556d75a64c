//! A run's directory, which holds its reports, its history and its ledger.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use crate::engine::{LEDGER_FILE, Ledger, LedgerError};
use crate::history::{History, ReadError};
use crate::report;

pub const HISTORY_FILE: &str = "history.jsonl";
/// The parent of each run's directory, unless `--out` is given.
pub const DEFAULT_ROOT: &str = "reports";
/// Bounds the search for unfinished runs in a large parent directory.
const MAX_SIBLING_COUNT: usize = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum RunDirectoryError {
    #[error("cannot use {0} for this run's files: {1}")]
    Unusable(PathBuf, io::Error),
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, ReadError),
    #[error("{0}: choose another --out")]
    Ledger(#[from] LedgerError),
}

pub fn get_default_path(run_id: &str) -> PathBuf {
    let timestamp = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S");
    Path::new(DEFAULT_ROOT).join(format!("{timestamp}-{run_id}"))
}

/// Removes an earlier run's reports, so that they cannot be mistaken for the next run's. Its ledger
/// is renamed instead if it has open entries.
pub fn clear_directory(directory: &Path) -> Result<(), RunDirectoryError> {
    let to_error = |error| RunDirectoryError::Unusable(directory.into(), error);
    let ledger_path = directory.join(LEDGER_FILE);
    // A running run keeps its files. If the ledger is only unreadable, the reports still go.
    let opened = ledger_path.is_file().then(|| Ledger::open(&ledger_path));
    if let Some(Err(error @ LedgerError::InUse(_))) = opened {
        return Err(error.into());
    }
    for name in report::FILE_NAMES.iter().chain([&HISTORY_FILE]) {
        match fs::remove_file(directory.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(to_error(error)),
            _ => {}
        }
    }
    match opened.transpose()? {
        Some((Some(header), ledger)) if ledger.has_open_entries() => {
            let new_path = directory.join(format!("ledger-{}.jsonl", header.run_id));
            fs::rename(&ledger_path, new_path).map_err(to_error)
        }
        Some(_) => fs::remove_file(&ledger_path).map_err(to_error),
        None => Ok(()),
    }
}

pub(super) fn prepare_directory(directory: &Path) -> Result<(), RunDirectoryError> {
    fs::create_dir_all(directory)
        .map_err(|error| RunDirectoryError::Unusable(directory.into(), error))?;
    clear_directory(directory)
}

pub fn list_ledgers(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let is_ledger = |name: &str| name.starts_with("ledger") && name.ends_with(".jsonl");
    let entries = fs::read_dir(directory)?
        .flatten()
        .filter(|entry| entry.file_name().to_str().is_some_and(is_ledger));
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}

/// The directories, among `output_directory` and its siblings, whose run did not finish its cleanup.
pub fn list_unfinished_runs(output_directory: Option<&Path>) -> Vec<PathBuf> {
    let root = output_directory
        .map_or(Some(Path::new(DEFAULT_ROOT)), Path::parent)
        .filter(|root| !root.as_os_str().is_empty());
    let siblings = root
        .and_then(|root| fs::read_dir(root).ok())
        .into_iter()
        .flatten()
        .flatten()
        .take(MAX_SIBLING_COUNT);
    let mut directories: Vec<PathBuf> = siblings
        .map(|entry| entry.path())
        .chain(output_directory.map(Path::to_owned))
        .collect();
    directories.sort();
    directories.dedup();
    directories.retain(|directory| {
        list_ledgers(directory)
            .is_ok_and(|ledgers| ledgers.iter().any(|ledger| Ledger::is_abandoned(ledger)))
    });
    directories
}

pub fn read_history(directory: &Path) -> Result<History, RunDirectoryError> {
    let path = directory.join(HISTORY_FILE);
    let file = File::open(&path).map_err(ReadError::from);
    file.and_then(|file| History::read(BufReader::new(file)))
        .map_err(|error| RunDirectoryError::Unreadable(path, error))
}
