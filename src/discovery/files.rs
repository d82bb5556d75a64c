//! Reads an input file within a limit, and writes the scenario.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::Path;

use super::error::DiscoveryError;
use crate::catalog::CatalogError;

pub fn read_file(path: &Path, max_bytes: usize) -> Result<Vec<u8>, DiscoveryError> {
    let mut bytes = Vec::new();
    (File::open(path).and_then(|file| file.take(max_bytes as u64 + 1).read_to_end(&mut bytes)))
        .map_err(|error| DiscoveryError::File(path.into(), error))?;
    match bytes.len() > max_bytes {
        true => Err(DiscoveryError::Input(format!(
            "{}: {}",
            path.display(),
            CatalogError::TooLarge(max_bytes)
        ))),
        false => Ok(bytes),
    }
}

/// The scenario repeats the accounts file, so it is no more readable than that.
pub fn save_scenario(text: &str, path: &Path, accounts_path: &Path) -> io::Result<()> {
    path.parent().map(std::fs::create_dir_all).transpose()?;
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
        options.mode(accounts_path.metadata()?.mode() & 0o666 | 0o600);
    }
    options
        .write(true)
        .create(true)
        .truncate(true)
        .open(path)?
        .write_all(text.as_bytes())
}
