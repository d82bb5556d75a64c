//! Atomic writes of output files.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

pub type ReportWriter<'file> = BufWriter<&'file File>;

#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {cause}", path.display())]
pub struct WriteError {
    pub path: PathBuf,
    pub cause: io::Error,
}

/// Writes the file at `path` atomically. On failure, no file is left there.
pub fn write_file(
    path: &Path,
    write_content: impl FnOnce(&mut ReportWriter) -> io::Result<()>,
) -> Result<(), WriteError> {
    let write_atomically = || {
        let directory = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(directory)?;
        // `File::create_new` gives the default permissions, unlike tempfile's 0600: CI often
        // collects reports as another user.
        let temporary_file =
            tempfile::Builder::new().make_in(directory, |path| File::create_new(path))?;
        let mut writer = BufWriter::with_capacity(1 << 16, temporary_file.as_file());
        write_content(&mut writer)?;
        writer.into_inner()?;
        temporary_file.persist(path)?;
        Ok(())
    };
    write_atomically().map_err(|cause| {
        // Otherwise an earlier run's file could be mistaken for this run's.
        let _ = fs::remove_file(path);
        WriteError {
            path: path.into(),
            cause,
        }
    })
}
