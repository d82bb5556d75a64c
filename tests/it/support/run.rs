//! One invocation of `scopeleak run` or `plan`, and its output.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use scopeleak::lab::{PASSWORD, SIGNING_KEY};
use serde_json::Value;
use tempfile::TempDir;

use super::{Lab, get_items};

/// A run that has not started yet.
pub struct Run {
    command: Command,
    scenario: PathBuf,
    arguments: Vec<String>,
    temporary_directory: TempDir,
}

impl Run {
    /// Runs a scenario file, absolute or relative to the project's root.
    pub fn from_file(path: impl AsRef<Path>) -> Self {
        Self {
            command: super::build_scopeleak_command(),
            scenario: path.as_ref().to_owned(),
            arguments: Vec::new(),
            temporary_directory: TempDir::new().expect("the temporary directory is created"),
        }
    }

    /// Runs a scenario with this content.
    pub fn from_text(scenario: impl AsRef<[u8]>) -> Self {
        let mut run = Self::from_file("");
        run.scenario = run.temporary_directory.path().join("scenario.yaml");
        fs::write(&run.scenario, scenario).expect("the scenario is saved");
        run
    }

    /// Points `AGENT_URL`, `TEST_SIGNING_KEY`, `LAB_PASSWORD` and the AWS SDK at a lab.
    pub fn with_lab(self, lab: &Lab) -> Self {
        self.env("AGENT_URL", lab.url())
            .env("AWS_ENDPOINT_URL", lab.url())
            .env("TEST_SIGNING_KEY", SIGNING_KEY)
            .env("LAB_PASSWORD", PASSWORD)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item: Into<String>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Starts `scopeleak run`. `--out` defaults to a temporary directory, and `--rate` to 100000.
    pub fn spawn(self) -> RunHandle {
        self.with_default_options().launch("run")
    }

    /// Runs `scopeleak doctor`, with the same defaults.
    pub fn diagnose(self) -> RunOutcome {
        self.with_default_options().launch("doctor").wait()
    }

    fn with_default_options(mut self) -> Self {
        let directory = self.temporary_directory.path().join("out");
        for (flag, default) in [
            ("--out", directory.as_os_str()),
            ("--rate", "100000".as_ref()),
        ] {
            if !self.arguments.iter().any(|argument| argument == flag) {
                self = self.args([flag, &default.to_string_lossy()]);
            }
        }
        self
    }

    /// Runs `scopeleak run` and waits for it to exit.
    pub fn finish(self) -> RunOutcome {
        self.spawn().wait()
    }

    /// Runs `scopeleak plan`.
    pub fn plan(self) -> RunOutcome {
        self.launch("plan").wait()
    }

    fn launch(mut self, subcommand: &str) -> RunHandle {
        let output_path = self
            .arguments
            .iter()
            .skip_while(|argument| *argument != "--out")
            .nth(1);
        let child = (self.command.arg(subcommand).arg(&self.scenario))
            .args(&self.arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("the binary starts");
        RunHandle {
            child,
            output_directory: output_path.map_or_else(
                || self.temporary_directory.path().join("out"),
                PathBuf::from,
            ),
            temporary_directory: self.temporary_directory,
        }
    }
}

/// A run in progress.
pub struct RunHandle {
    pub child: Child,
    /// The `--out` directory.
    pub output_directory: PathBuf,
    temporary_directory: TempDir,
}

impl RunHandle {
    pub fn wait(self) -> RunOutcome {
        let output = self.child.wait_with_output().expect("the run ends");
        let report = fs::read(self.output_directory.join("report.json"))
            .map_or(Value::Null, |bytes| {
                serde_json::from_slice(&bytes).expect("report.json is JSON")
            });
        RunOutcome {
            exit_code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            report,
            output_directory: self.output_directory,
            _temporary_directory: self.temporary_directory,
        }
    }
}

/// A finished run. Dropping it removes the temporary directory.
pub struct RunOutcome {
    /// The exit code, or -1 after a fatal signal.
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
    /// `report.json`, or null if there is none.
    pub report: Value,
    /// The `--out` directory.
    pub output_directory: PathBuf,
    _temporary_directory: TempDir,
}

impl RunOutcome {
    #[track_caller]
    pub fn assert_exit(&self, expected_code: i32) -> &Self {
        assert_eq!(self.exit_code, expected_code, "{}", self.get_output());
        self
    }

    /// Standard output, then standard error.
    pub fn get_output(&self) -> String {
        format!("{}\n{}", self.stdout, self.stderr)
    }

    /// The `probe` of each finding.
    #[track_caller]
    pub fn list_finding_probes(&self) -> Vec<&str> {
        let findings = get_items(&self.report["findings"]).iter();
        Vec::from_iter(findings.map(|finding| finding["probe"].as_str().unwrap()))
    }

    /// Reads the file `name` in the output directory.
    #[track_caller]
    pub fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.output_directory.join(name))
            .unwrap_or_else(|error| panic!("{name}: {error}\n{}", self.get_output()))
    }
}
