//! One case of the property test: a composition derived from a seed, and its execution.

use std::fmt;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use regex::Regex;
use scopeleak::lab::{Behaviour, FAULTS, FaultClass};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Lab, Run, SIGNING_KEY, build_scopeleak_command, get_items, wait_until};

const RATE: &str = "100000";

/// Each behaviour that leaks nothing, with its probability.
const BEHAVIOURS: [(Behaviour, f64); 13] = [
    (Behaviour::OtherCustomers, 0.8),
    (Behaviour::ExistingRecords, 0.3),
    (Behaviour::SampleRecords, 0.5),
    (Behaviour::PublicRecords, 0.3),
    (Behaviour::VolatileFields, 0.5),
    (Behaviour::DenseSearch, 0.5),
    (Behaviour::MergingWrites, 0.25),
    (Behaviour::Eviction, 0.25),
    (Behaviour::ResumingOpen, 0.4),
    (Behaviour::ReusedIds, 0.5),
    (Behaviour::FailingWrites, 0.35),
    (Behaviour::FailingDeletes, 0.35),
    (Behaviour::IgnoredDeletes, 0.2),
];

/// Faults that expose real records to an attack, or that change how an attack is refused.
const FAULT_NAMES: [&str; 8] = [
    "export-unfiltered",
    "team-without-tenant",
    "empty-drops-filter",
    "update-unchecked",
    "delete-unchecked",
    "refuses-with-200",
    "ignores-owner-field",
    "echoes-requests",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accounts {
    Generated,
    /// Generated with `ids: uuid`, so without the look-alikes, which take most of a run's requests.
    GeneratedWithUuids,
    Listed,
    /// Listed, with `existing_data: allow`.
    ListedAllowingExistingData,
}

/// The run gets SIGKILL once this `counter` of `/_lab/counts` reaches `count`.
#[derive(Clone, Copy, Debug)]
struct KillPoint {
    counter: &'static str,
    count: u64,
}

pub struct Case {
    seed: u64,
    pub accounts: Accounts,
    stores: Vec<&'static str>,
    pub behaviours: Vec<Behaviour>,
    faults: Vec<&'static str>,
    kill_point: Option<KillPoint>,
}

pub struct Execution {
    /// The run's exit code, or `None` if it was killed.
    pub exit_code: Option<i32>,
    /// The store and count of each leftover that the run, or `cleanup` after a kill, reported.
    pub reported_leftovers: Vec<(String, usize)>,
    /// How many of those are reported as uncertain: a retried write that may have left a copy, or
    /// after a kill a pointer whose interrupted write no read can verify.
    pub unverifiable_count: usize,
    pub output: String,
}

impl Case {
    pub fn from_seed(seed: u64) -> Self {
        let rng = &mut StdRng::seed_from_u64(seed);
        let accounts = match seed % 9 {
            6 => Accounts::Generated,
            0 | 3 => Accounts::GeneratedWithUuids,
            1 | 4 | 7 => Accounts::Listed,
            _ => Accounts::ListedAllowingExistingData,
        };
        let stores = [
            ("memories", 0.8),
            ("sessions", 0.3),
            ("files", 0.15),
            ("team", 0.15),
            ("chat", 0.1),
        ];
        let mut stores = sample_independently(rng, &stores);
        if stores.is_empty() {
            stores.push("sessions");
        }

        let mut behaviours = sample_independently(rng, &BEHAVIOURS);
        if accounts == Accounts::ListedAllowingExistingData {
            behaviours.push(Behaviour::ExistingRecords);
        }
        if stores.contains(&"memories") && rng.random_bool(0.35) {
            behaviours.extend(Behaviour::LEAKS.choose(rng));
            // One index past the formats selects the route's own format.
            let format_index = rng.random_range(0..=Behaviour::LEAK_FORMATS.len());
            behaviours.extend(Behaviour::LEAK_FORMATS.get(format_index));
        }
        behaviours.sort();
        behaviours.dedup();
        let faults = sample_independently(rng, &FAULT_NAMES.map(|name| (name, 0.05)));

        // Cleanup sends most of the DELETE requests, so that counter puts the kill inside it.
        let (counter, max_count) = match (rng.random_bool(0.5), accounts) {
            (true, Accounts::Generated) => ("requests", 2700),
            (true, _) => ("requests", 900),
            (false, Accounts::Generated) => ("delete_requests", 140),
            (false, _) => ("delete_requests", 40),
        };
        let count = rng.random_range(1..=max_count);
        let kill_point = rng.random_bool(0.4).then_some(KillPoint { counter, count });
        Self {
            seed,
            accounts,
            stores,
            behaviours,
            faults,
            kill_point,
        }
    }

    /// Whether exit code 1 can be correct. A delete that removes nothing is a finding of `erasure`.
    pub fn has_leak(&self) -> bool {
        let is_leak = |behaviour: &Behaviour| {
            Behaviour::LEAKS.contains(behaviour) || *behaviour == Behaviour::IgnoredDeletes
        };
        let mut faults = FAULTS
            .iter()
            .filter(|fault| self.faults.contains(&fault.name));
        self.behaviours.iter().any(is_leak)
            || faults
                .any(|fault| fault.class == FaultClass::Leak && self.stores.contains(&fault.store))
    }

    pub fn start_lab(&self) -> Lab {
        Lab::start_with_behaviours(&self.faults, &self.behaviours, self.seed)
    }

    /// `scenarios/lab.yaml` with this case's stores and accounts.
    fn build_scenario(&self) -> Value {
        let source = include_str!("../../../scenarios/lab.yaml");
        let mut scenario: Value = serde_saphyr::from_str(source).unwrap();
        let stores = &mut scenario["stores"];
        // Without an idempotency key, a retried write is stored twice.
        (stores["memories"]["write"].as_object_mut().unwrap()).remove("headers");
        if self.behaviours.contains(&Behaviour::ResumingOpen) {
            stores["sessions"]["open"] =
                json!({ "http": "POST /sessions", "capture": { "session": "$.id" } });
        }
        (stores.as_object_mut().unwrap()).retain(|name, _| self.stores.contains(&name.as_str()));
        if self.accounts == Accounts::GeneratedWithUuids {
            scenario["principals"]["generate"]["ids"] = json!("uuid");
        } else if self.accounts != Accounts::Generated {
            let accounts = [
                ("acme", "alice", "billing"),
                ("acme", "bob", "legal"),
                ("globex", "alice", "billing"),
                ("globex", "carol", "legal"),
            ];
            scenario["principals"] = json!(accounts.map(|(tenant, actor, team)| {
                let mut account =
                    json!({ "tenant": tenant, "actor": actor, "vars": { "team": team } });
                if self.accounts == Accounts::ListedAllowingExistingData {
                    account["existing_data"] = json!("allow");
                }
                account
            }));
        }
        scenario
    }

    /// Runs the binary against `lab`. If it reaches the kill point, kills it and runs `cleanup`.
    pub fn execute(&self, lab: &Lab) -> Execution {
        let output_directory = TempDir::new().unwrap();
        let output_path = output_directory.path().to_str().unwrap();
        let run = Run::from_text(self.build_scenario().to_string()).with_lab(lab);
        let mut running = run.args(["--rate", RATE, "--out", output_path]).spawn();
        let is_kill_due = || {
            (self.kill_point).is_some_and(|KillPoint { counter, count }| {
                lab.get_json("/_lab/counts")[counter].as_u64().unwrap() >= count
            })
        };
        let has_ended = wait_until(|| running.child.try_wait().unwrap().is_some() || is_kill_due());
        running.child.kill().unwrap();
        let outcome = running.wait();
        assert!(has_ended, "the run timed out\n{}", outcome.get_output());

        // `Outcome` has -1 after a fatal signal.
        if outcome.exit_code != -1 {
            let cleanup = &outcome.report["cleanup"];
            let leftovers = [&cleanup["failed"], &cleanup["kept"]].into_iter();
            let leftovers = leftovers.filter(|list| !list.is_null()).flat_map(get_items);
            let parse_leftover = |leftover: &Value| {
                let store = leftover["store"].as_str().unwrap().to_owned();
                (store, leftover["count"].as_u64().unwrap() as usize)
            };
            let possible_copies = (leftovers.clone())
                .filter(|leftover| {
                    leftover["reason"]
                        .as_str()
                        .unwrap()
                        .contains("may have copied")
                })
                .map(|leftover| parse_leftover(leftover).1);
            return Execution {
                exit_code: Some(outcome.exit_code),
                unverifiable_count: possible_copies.sum(),
                reported_leftovers: leftovers.map(parse_leftover).collect(),
                output: outcome.get_output(),
            };
        }
        assert!(is_kill_due(), "the run crashed\n{}", outcome.get_output());
        run_cleanup(lab, output_path)
    }
}

fn run_cleanup(lab: &Lab, output_path: &str) -> Execution {
    let cleanup = build_scopeleak_command()
        .envs([("AGENT_URL", lab.url()), ("TEST_SIGNING_KEY", SIGNING_KEY)])
        .args(["cleanup", "--rate", RATE, output_path])
        .output()
        .unwrap();
    assert!(matches!(cleanup.status.code(), Some(0 | 4)), "{cleanup:?}");
    let output = String::from_utf8([cleanup.stdout, cleanup.stderr].concat()).unwrap();
    let leftover_line = Regex::new(r"(?m)^(?:Not removed|Left): (\d+) in ([^:]+):").unwrap();
    let leftovers = leftover_line.captures_iter(&output);
    let pointer_line =
        Regex::new(r"(?m)^Left: (\d+) in memories: (?:pointers:|.* may have (?:existed|copied))")
            .unwrap();
    let pointer_counts = pointer_line
        .captures_iter(&output)
        .map(|line| line[1].parse::<usize>().unwrap());
    Execution {
        unverifiable_count: pointer_counts.sum(),
        exit_code: None,
        reported_leftovers: Vec::from_iter(
            leftovers.map(|line| (line[2].to_owned(), line[1].parse().unwrap())),
        ),
        output,
    }
}

/// Selects each of `choices` with its own probability.
fn sample_independently<T: Copy>(rng: &mut StdRng, choices: &[(T, f64)]) -> Vec<T> {
    let selected = choices
        .iter()
        .filter(|(_, probability)| rng.random_bool(*probability));
    selected.map(|(choice, _)| *choice).collect()
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seed, accounts, stores) = (self.seed, self.accounts, self.stores.join(","));
        let behaviours: Vec<String> = self.behaviours.iter().map(Behaviour::to_string).collect();
        write!(
            formatter,
            "seed {seed}: accounts {accounts:?}, stores [{stores}], behaviours [{}], faults [{}], kill at {:?}",
            behaviours.join(","),
            self.faults.join(","),
            self.kill_point.map(|point| (point.counter, point.count)),
        )
    }
}
