//! Tests of scenario files through the public API and the binary.

mod documentation;
mod usage_errors;

use scopeleak::Scenario;

const SECRET: &str = "hunter2-hunter2";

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

#[track_caller]
pub fn load_scenario(text: &str) -> Scenario {
    Scenario::parse(text, "scenario.yaml", &get_test_env)
        .unwrap_or_else(|error| panic!("{error}\n{text}"))
}
