//! Child processes and environment variables.

use std::process::Command;

/// The real binary, in the environment of [`build_isolated_command`].
pub fn build_scopeleak_command() -> Command {
    build_isolated_command(env!("CARGO_BIN_EXE_scopeleak"))
}

/// Runs `program` in the project's root, without the host's settings, proxies or AWS credentials.
pub fn build_isolated_command(program: &str) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .envs([
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "dummy-aws-secret"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_CONFIG_FILE", "/dev/null"),
            ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
            // No server can listen on port 0, so SDK calls fail unless a test sets the lab's URL.
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:0"),
        ]);
    command
}

/// The number in the environment variable `name`, or `default` if it is unset.
pub fn read_number_variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| {
        (value.parse()).unwrap_or_else(|error| panic!("{name}={value} is not a number: {error}"))
    })
}

/// A valid value for the scenario variable `name`, distinct for each name.
pub fn get_placeholder_variable(name: &str) -> Option<String> {
    Some(match name {
        "DATABASE_URL" => "postgres://app@127.0.0.1:9/app".into(),
        _ if name.contains("URL") => "http://127.0.0.1:9".into(),
        _ if name.ends_with("RUNTIME_ARN") => {
            "arn:aws:bedrock-agentcore:us-east-1:123456789012:runtime/agent-0123456789".into()
        }
        _ if name.ends_with("ARN") => format!("arn:aws:iam::123456789012:role/{name}"),
        _ => format!("placeholder-value-{name}"),
    })
}
