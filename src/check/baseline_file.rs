//! Reads an earlier run's `report.json` as a baseline.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::history::Baseline;
use crate::judge::{self, REPORT_VERSION, Report};

#[derive(Debug, thiserror::Error)]
pub enum BaselineError {
    #[error("cannot read the baseline {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("the baseline {0} is not a report.json: {1}")]
    Malformed(PathBuf, serde_json::Error),
    #[error("the baseline {0} has format version {1}, which needs a newer scopeleak")]
    UnsupportedVersion(PathBuf, u32),
    #[error("the baseline {0} is a report of the scenario `{1}`, not of `{2}`")]
    OtherScenario(PathBuf, String, String),
}

/// `path` is a `report.json`, or the directory that holds it.
pub fn read_baseline(path: &Path, scenario_name: &str) -> Result<Baseline, BaselineError> {
    let path = if path.is_dir() {
        path.join("report.json")
    } else {
        path.to_owned()
    };
    let report: Report = match fs::read_to_string(&path) {
        Err(error) => return Err(BaselineError::Unreadable(path, error)),
        Ok(text) => serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| BaselineError::Malformed(path.clone(), error))?,
    };
    if report.version > REPORT_VERSION {
        return Err(BaselineError::UnsupportedVersion(path, report.version));
    }
    if report.scenario != scenario_name {
        return Err(BaselineError::OtherScenario(
            path,
            report.scenario,
            scenario_name.into(),
        ));
    }
    Ok(judge::create_baseline(&report))
}
