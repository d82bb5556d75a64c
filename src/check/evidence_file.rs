//! One file that states a verdict and holds all that is needed to reach it again.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::run_directory::HISTORY_FILE;
use crate::history::{History, Provenance, ReadError};
use crate::judge::{Counts, Coverage, Report, Verdict};
use crate::report::{WriteError, write_file};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct EvidenceFile {
    version: u32,
    summary: EvidenceSummary,
    /// The events of each shard.
    histories: Vec<Vec<Box<RawValue>>>,
}

/// What the histories must lead to.
#[derive(PartialEq, Serialize, Deserialize)]
struct EvidenceSummary {
    scenario: String,
    /// `None` for a run of a version that did not record it.
    provenance: Option<Provenance>,
    run: String,
    started: jiff::Timestamp,
    verdict: Verdict,
    whole: bool,
    counts: Counts,
    coverage: Coverage,
}

#[derive(Debug, thiserror::Error)]
pub enum EvidenceError {
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("{0} is not an evidence file: {1}")]
    Malformed(PathBuf, serde_json::Error),
    #[error("{0} has format version {1}, which needs a newer scopeleak")]
    UnsupportedVersion(PathBuf, u32),
    #[error("history {0} of the evidence file is invalid: {1}")]
    InvalidHistory(usize, ReadError),
    #[error(transparent)]
    Write(#[from] WriteError),
}

impl EvidenceSummary {
    fn from_report(report: &Report) -> Self {
        Self {
            scenario: report.scenario.clone(),
            provenance: report.provenance.clone(),
            run: report.run.clone(),
            started: report.started,
            verdict: report.verdict,
            whole: report.whole,
            counts: report.counts.clone(),
            coverage: report.coverage.clone(),
        }
    }
}

impl EvidenceFile {
    /// `report` is the judgement of the histories in `run_directories`.
    pub fn from_runs(report: &Report, run_directories: &[PathBuf]) -> Result<Self, EvidenceError> {
        let read_events = |directory: &PathBuf| {
            let path = directory.join(HISTORY_FILE);
            let text = fs::read(&path).map_err(|error| EvidenceError::Unreadable(path, error))?;
            // The last line of a killed run may be truncated.
            let events = serde_json::Deserializer::from_slice(&text).into_iter();
            Ok(events.map_while(Result::ok).collect())
        };
        Ok(Self {
            version: FORMAT_VERSION,
            summary: EvidenceSummary::from_report(report),
            histories: (run_directories.iter().map(read_events))
                .collect::<Result<_, EvidenceError>>()?,
        })
    }

    pub fn write(&self, path: &Path) -> Result<(), EvidenceError> {
        Ok(write_file(path, |writer| {
            Ok(serde_json::to_writer_pretty(writer, self)?)
        })?)
    }

    pub fn read(path: &Path) -> Result<Self, EvidenceError> {
        let file =
            File::open(path).map_err(|error| EvidenceError::Unreadable(path.into(), error))?;
        let evidence: Self = serde_json::from_reader(BufReader::new(file))
            .map_err(|error| EvidenceError::Malformed(path.into(), error))?;
        match evidence.version {
            ..=FORMAT_VERSION => Ok(evidence),
            version => Err(EvidenceError::UnsupportedVersion(path.into(), version)),
        }
    }

    pub fn iter_histories(&self) -> impl Iterator<Item = Result<History, EvidenceError>> {
        (1..).zip(&self.histories).map(|(number, events)| {
            // A reformatted file has each event on several lines.
            let to_line = |event: &RawValue| {
                serde_json::from_str::<Value>(event.get()).map(|event| format!("{event}\n"))
            };
            let lines: Result<String, _> = events.iter().map(|event| to_line(event)).collect();
            (lines.map_err(|error| ReadError::Io(error.into())))
                .and_then(|lines| History::read(lines.as_bytes()))
                .map_err(|error| EvidenceError::InvalidHistory(number, error))
        })
    }

    /// True if `report`, the new judgement of its histories, is what the file states.
    pub fn is_confirmed_by(&self, report: &Report) -> bool {
        self.summary == EvidenceSummary::from_report(report)
    }
}
