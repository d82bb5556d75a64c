//! Group commit for the ledger: one `fdatasync`, off the engine's thread, covers every waiting entry.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct LedgerSync {
    file: Arc<File>,
    path: PathBuf,
    pub synced_entry_count: std::cell::Cell<usize>,
    /// Held by the one caller that syncs.
    pub lock: tokio::sync::Mutex<()>,
}

impl LedgerSync {
    pub fn new(file: Arc<File>, path: &Path) -> Self {
        Self {
            file,
            path: std::path::absolute(path).unwrap_or_else(|_| path.to_owned()),
            synced_entry_count: Default::default(),
            lock: Default::default(),
        }
    }

    pub async fn sync_file(&self) -> io::Result<()> {
        let file = self.file.clone();
        let new_path = (self.synced_entry_count.get() == 0).then(|| self.path.clone());
        let task = tokio::task::spawn_blocking(move || {
            // The output directory and its parent may be new too. Not every system can sync one.
            for directory in new_path
                .iter()
                .flat_map(|path| path.ancestors().skip(1).take(3))
            {
                let _ = File::open(directory).and_then(|directory| directory.sync_all());
            }
            file.sync_data().or_else(|error| match error.kind() {
                io::ErrorKind::Unsupported | io::ErrorKind::InvalidInput => Ok(()),
                _ => Err(error),
            })
        });
        task.await.map_err(io::Error::other)?
    }
}
