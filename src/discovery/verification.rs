//! Runs the controls of the discovered scenario, and removes what fails them.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use super::accounts::AccountsFile;
use super::document::assemble_scenario;
use super::error::DiscoveryError;
use super::live::explorer::Exploration;
use crate::check::Check;
use crate::engine::{Monitor, Options};
use crate::history::{Cleanup, Stop};
use crate::judge::{Report, Status};

const MAX_ROUNDS: usize = 5;
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(50);
const HEADER_COMMENT: &str = "\
# Written by `scopeleak discover`. Each request worked on the target, and each read path returned
# what `write` stored. Read the REVIEW comments: only you know who is meant to see what.
";

pub struct Verifier<'a> {
    pub accounts: &'a AccountsFile,
    pub options: Options,
    pub monitor: &'a Monitor,
    pub request_count: Cell<usize>,
    pub directory: &'a Path,
    /// The file in which `cleanup` finds the scenario of a round that was killed.
    pub output_path: &'a Path,
}

impl Verifier<'_> {
    /// Returns the scenario's text, and adds to `cleanup` what its controls left.
    pub async fn verify_scenario(
        &self,
        exploration: &mut Exploration,
        cleanup: &mut Cleanup,
        save: impl Fn(&str) -> Result<(), DiscoveryError>,
    ) -> Result<String, DiscoveryError> {
        let preamble = format!("{HEADER_COMMENT}{}", self.accounts.text());
        for round in 1..=MAX_ROUNDS {
            let parse = |text: &str| self.accounts.parse_scenario(text);
            let (mut text, mut scenario) =
                assemble_scenario(&preamble, &mut exploration.stores, &find_comment, parse)?
                    .ok_or(DiscoveryError::NoStore)?;
            if !exploration.skipped.is_empty() {
                text += "\n# Collections that are no store here. `endpoint-sweep` still calls their reads.\n";
                text.extend(
                    exploration
                        .skipped
                        .iter()
                        .map(|(name, reason)| format!("#   {name}: {reason}\n")),
                );
            }
            save(&text)?;
            scenario.source_path = self.output_path.to_owned();
            let report = self.run_controls(Check::new(scenario)).await?;
            cleanup.failed.extend(report.cleanup.failed.clone());
            match self.monitor.stopped().or(report.stopped) {
                // The run's own check is the stricter one, so the stores that it names are given up.
                Some(Stop::ExistingData) => {
                    for problem in &report.problems {
                        let stores = exploration
                            .stores
                            .iter()
                            .filter(|store| problem.places.contains(&store.name));
                        for resource in Vec::from_iter(stores.map(|store| store.resource)) {
                            exploration.drop_store(resource, &problem.reason);
                        }
                    }
                    continue;
                }
                Some(stop) => return Err(DiscoveryError::Stopped(stop)),
                None => {}
            }
            if !remove_failed_paths(exploration, &report) {
                return Ok(text);
            }
            tracing::info!(round, "controls failed");
        }
        Err(DiscoveryError::Target(format!(
            "controls still failed after {MAX_ROUNDS} rounds of removing the paths that did"
        )))
    }

    /// Each round has its own monitor, since a stop is final.
    async fn run_controls(&self, mut check: Check) -> Result<Report, DiscoveryError> {
        check.options = self.options.clone();
        check.options.controls_only = true;
        let monitor = check.monitor.clone();
        let forward_stop = async {
            loop {
                self.monitor
                    .stopped()
                    .into_iter()
                    .for_each(|stop| monitor.stop(stop));
                tokio::time::sleep(STOP_POLL_INTERVAL).await;
            }
        };
        let result = tokio::select! {
            result = check.run(Some(self.directory)) => result,
            never = forward_stop => never,
        };
        self.request_count
            .update(|count| count + monitor.progress().requests);
        result
            .map(|checked| checked.report)
            .map_err(|error| DiscoveryError::Input(error.to_string()))
    }
}

/// Returns whether a control failed.
fn remove_failed_paths(exploration: &mut Exploration, report: &Report) -> bool {
    let failures = report
        .cases
        .iter()
        .filter(|case| case.status == Status::Inconclusive);
    let failures: indexmap::IndexMap<_, _> = failures
        .map(|case| {
            (
                (&*case.store, &*case.path),
                case.reason.as_deref().unwrap_or_default(),
            )
        })
        .collect();
    let mut has_changed = false;
    for ((store_name, path), reason) in failures {
        let Some(store) = exploration
            .stores
            .iter_mut()
            .find(|store| store.name == store_name)
        else {
            continue;
        };
        has_changed = true;
        let (resource, reason) = (
            store.resource,
            format!("its control failed: {}", reason.replace('\n', " ")),
        );
        match store.remove_request(path) {
            true => exploration
                .skipped
                .push((format!("{store_name}/{path}"), reason)),
            false => exploration.drop_store(resource, &reason),
        }
    }
    has_changed
}

fn find_comment(key: &str, value: &str) -> Option<&'static str> {
    Some(match (key, value) {
        ("scope", _) => "only the owner could read it",
        ("parent", _) => "each object is created in a new one of these",
        ("mutations", "") => "further changes, each tried on another's object",
        ("references", "") => "each is tried with another's object as `owner`",
        ("opaque", _) => "holds no text, so responses are compared",
        _ => return None,
    })
}
