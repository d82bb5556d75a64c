//! Tests of loading and validation.

mod diagnostics;
mod formatting;
mod schema;
mod semantics;

use super::{Scenario, ScenarioError};

const SECRET: &str = "hunter2-hunter2";

const BASE: &str = include_str!("base.yaml");

/// Returns a valid value for the environment variable `name`, unless `name` contains `UNSET`.
fn get_test_env(name: &str) -> Option<String> {
    Some(match name {
        _ if name.contains("UNSET") => return None,
        "DATABASE_URL" => "postgres://app@127.0.0.1/app".into(),
        _ if name.contains("URL") => "http://127.0.0.1:9".into(),
        _ if name.ends_with("RUNTIME_ARN") => {
            "arn:aws:bedrock-agentcore:us-east-1:123456789012:runtime/agent-0123456789".into()
        }
        _ if name.ends_with("ARN") => format!("arn:aws:iam::123456789012:role/{name}"),
        _ => format!("{SECRET}-{name}"),
    })
}

fn parse_scenario(text: &str) -> Result<Scenario, ScenarioError> {
    Scenario::parse(text, "scenario.yaml", &get_test_env)
}

#[track_caller]
fn load_scenario(text: &str) -> Scenario {
    parse_scenario(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

#[track_caller]
fn expect_error(text: &str) -> ScenarioError {
    parse_scenario(text)
        .err()
        .unwrap_or_else(|| panic!("expected an error for:\n{text}"))
}

/// Returns `BASE` with the first `old` replaced by `new`, or with `new` appended if `old` is empty.
#[track_caller]
fn edit_base(old: &str, new: &str) -> String {
    assert!(BASE.contains(old), "{old}");
    match old {
        "" => format!("{BASE}{new}\n"),
        _ => BASE.replacen(old, new, 1),
    }
}

/// Returns `BASE` with `accounts` listed from line 4, and `me.token` as the bearer token.
fn build_listed_scenario(accounts: &[&str]) -> String {
    let (head, rest) = BASE.split_once("  generate").unwrap();
    let accounts: String = accounts.iter().map(|a| format!("  - {a}\n")).collect();
    let tail = &rest[rest.find("base_url").unwrap()..];
    format!("{head}{accounts}auth: {{ bearer: \"{{{{ me.token }}}}\" }}\n{tail}")
}
