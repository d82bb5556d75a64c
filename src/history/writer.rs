//! Appends a run's events to `history.jsonl` as they happen.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::event::Event;
use super::event_log::History;

pub struct HistoryWriter {
    file: BufWriter<File>,
}

impl HistoryWriter {
    /// Creates or truncates the file at `path`, and writes and flushes the records of `history`,
    /// to which no amendment may have been applied.
    pub fn create(path: &Path, history: &History) -> io::Result<Self> {
        let mut file = BufWriter::with_capacity(64 * 1024, File::create(path)?);
        history.write(&mut file)?;
        Ok(Self { file })
    }

    /// Buffers `event`. It survives a kill only after [`Self::flush`].
    pub fn append_event(&mut self, event: &Event) -> io::Result<()> {
        event.write_line(&mut self.file)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
