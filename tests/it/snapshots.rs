//! Snapshots of the binary's output. After an intended change, run
//! `INSTA_UPDATE=always cargo test --test it snapshots::` and review the diff.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use indexmap::IndexMap;
use insta::assert_snapshot;
use regex::Regex;
use tempfile::TempDir;

use crate::support::{
    Lab, Run, build_scopeleak_command, get_placeholder_variable, replace_required,
};

/// Runs `command`, and formats its exit code, stdout and stderr.
fn capture_output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let mut text = format!("exit code {}\n", output.status.code().unwrap());
    for (name, bytes) in [("stdout", output.stdout), ("stderr", output.stderr)] {
        if !bytes.is_empty() {
            write!(text, "--- {name}\n{}", String::from_utf8(bytes).unwrap()).unwrap();
        }
    }
    text
}

fn read_project_file(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

/// Runs `subcommand` on `scenario`. Each variable gets a placeholder, unless its name has `UNSET`.
fn capture_scenario_output(subcommand: &str, scenario: &str, arguments: &[&str]) -> String {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("scenario.yaml"), scenario).unwrap();
    let mut command = build_scopeleak_command();
    for variable in scenario.split("env.").skip(1) {
        let mut words =
            variable.split(|character: char| !character.is_alphanumeric() && character != '_');
        let name = words.next().unwrap();
        if !name.contains("UNSET") && !name.starts_with("AWS_") {
            command.env(name, get_placeholder_variable(name).unwrap());
        }
    }
    command.current_dir(&directory);
    capture_output(command.args([subcommand, "scenario.yaml"]).args(arguments))
}

/// Snapshots the terminal output of `scopeleak report` on a sample history, and `file_names`.
fn assert_report_snapshots(sample: &str, file_names: &[&str]) {
    let directory = TempDir::new().unwrap();
    let run_directory = directory.path().join("run");
    let history = read_project_file(&format!("tests/formats/{sample}/history.jsonl"));
    fs::create_dir(&run_directory).unwrap();
    fs::write(run_directory.join("history.jsonl"), history).unwrap();

    let mut terminal_output = String::new();
    for (flag, variable) in [
        (None, None),
        (Some("--verbose"), None),
        (Some("--quiet"), Some(("GITHUB_ACTIONS", "true"))),
    ] {
        let mut command = build_scopeleak_command();
        command.current_dir(&directory).envs(variable);
        let output = capture_output(command.args(["report", "run"]).args(flag));
        writeln!(
            terminal_output,
            "=== {}\n{output}",
            flag.unwrap_or("default")
        )
        .unwrap();
    }
    assert_snapshot!(format!("{sample}-terminal"), terminal_output);

    let version = regex::escape(env!("CARGO_PKG_VERSION"));
    let version_pattern = Regex::new(&format!(r"\b{version}\b")).unwrap();
    for file_name in file_names {
        let content = fs::read_to_string(run_directory.join(file_name)).unwrap();
        let content = version_pattern.replace_all(&content, "[version]");
        assert_snapshot!(format!("{sample}-{}", file_name.replace('.', "-")), content);
    }
}

#[test]
fn renders_reports_of_run_with_leaks() {
    let file_names = [
        "report.json",
        "junit.xml",
        "report.html",
        "report.sarif",
        "summary.md",
    ];
    assert_report_snapshots("run-1", &file_names);
}

#[test]
fn renders_reports_of_run_with_unexplained_responses() {
    let file_names = ["report.json", "junit.xml", "report.sarif", "summary.md"];
    assert_report_snapshots("history-2-unexplained", &file_names);
}

#[test]
fn renders_reports_of_run_stopped_by_existing_data() {
    let file_names = ["report.json", "junit.xml", "summary.md"];
    assert_report_snapshots("history-2-existing-data", &file_names);
}

/// CI systems track a test by its class and case name.
#[test]
fn keeps_junit_class_and_case_names() {
    let lab = Lab::start(&[]);
    let outcome = Run::from_file("scenarios/lab-demo.yaml")
        .with_lab(&lab)
        .finish();
    let junit = outcome.assert_exit(0).read_file("junit.xml");
    let pattern = Regex::new(r#"<testcase name="([^"]*)"[^>]* classname="([^"]*)""#).unwrap();
    let mut classes = IndexMap::<String, String>::new();
    for captures in pattern.captures_iter(&junit) {
        let case_names = classes.entry(captures[2].to_owned()).or_default();
        writeln!(case_names, "  {}", captures[1].replace("&gt;", ">")).unwrap();
    }
    assert!(!classes.is_empty(), "{junit}");
    let sections = classes
        .iter()
        .map(|(class_name, case_names)| format!("{class_name}\n{case_names}"));
    assert_snapshot!("junit-names", String::from_iter(sections));
}

/// The dry run's totals vary by a few with its random ids. `request_counts` tests them.
fn mask_totals(text: &str) -> String {
    let line_pattern = Regex::new(r"(?m)^(About|The default budget|Billed calls).*$").unwrap();
    let number_pattern = Regex::new(r"\d[\d.]*").unwrap();
    let mask_line =
        |line: &regex::Captures| number_pattern.replace_all(&line[0], "[n]").into_owned();
    line_pattern.replace_all(text, mask_line).into_owned()
}

#[test]
fn plans_shipped_scenarios() {
    let paths = glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/*.yaml")).unwrap();
    let mut text = String::new();
    for path in paths.map(Result::unwrap) {
        let output = capture_scenario_output("plan", &fs::read_to_string(&path).unwrap(), &[]);
        writeln!(
            text,
            "=== {}\n{output}",
            path.file_name().unwrap().display()
        )
        .unwrap();
    }
    assert_snapshot!("plan-scenarios", mask_totals(&text));
}

#[test]
fn plans_with_case_and_load_options() {
    let scenario = read_project_file("scenarios/lab.yaml");
    let mut text = String::new();
    for options in [
        "--store memories --destructive",
        "--store team --pairs all",
        "--store memories --path list",
        "--store files --shard 2/2",
        "--store sessions --concurrency 32",
        "--store memories --probe actor-swap,erasure --rate 5",
        "--store nope",
        "--probe actor_swap",
        "--concurrency 0",
    ] {
        let output =
            capture_scenario_output("plan", &scenario, &Vec::from_iter(options.split(' ')));
        writeln!(text, "=== {options}\n{output}").unwrap();
    }
    assert_snapshot!("plan-options", mask_totals(&text));
}

/// Lists each probe's variant ids, with their case counts.
#[test]
fn plans_probe_variants() {
    let pattern = Regex::new(r"(?m)^\S+ (\S+ \[.*\]) \S+ -> ").unwrap();
    let mut text = String::new();
    for name in [
        "lab",
        "lab-login",
        "lab-ttl",
        "lab-agentcore",
        "lab-agentcore-agents",
    ] {
        let scenario = read_project_file(&format!("scenarios/{name}.yaml"));
        let output = capture_scenario_output("plan", &scenario, &["-v", "--destructive"]);
        let mut case_counts = IndexMap::<String, usize>::new();
        for captures in pattern.captures_iter(&output) {
            *case_counts.entry(captures[1].to_owned()).or_default() += 1;
        }
        assert!(!case_counts.is_empty(), "{output}");
        case_counts.sort_keys();
        writeln!(text, "=== {name}").unwrap();
        for (variant, case_count) in case_counts {
            writeln!(text, "{variant} {case_count}").unwrap();
        }
    }
    assert_snapshot!("plan-variants", mask_totals(&text));
}

#[test]
fn prints_help_of_every_command() {
    let overview = capture_output(build_scopeleak_command().arg("--help"));
    let (_, listing) = overview.split_once("Commands:\n").unwrap();
    let commands = listing
        .lines()
        .map_while(|line| line.split_whitespace().next());
    let mut text = overview.clone();
    for command in commands.filter(|command| *command != "help") {
        let output = capture_output(build_scopeleak_command().args([command, "--help"]));
        write!(text, "\n=== {command}\n{output}").unwrap();
    }
    assert_snapshot!("help", text);
}

#[test]
fn prints_alarm_templates() {
    let scenario = format!("{VALID_SCENARIO}cloudwatch: {{ namespace: ScopeLeak }}\n");
    let outputs = ["cloudformation", "terraform"]
        .map(|format| capture_scenario_output("alarm", &scenario, &["--format", format]));
    assert_snapshot!("alarm", outputs.join("\n"));
}

const VALID_SCENARIO: &str = r#"version: 1
name: base
principals:
  generate: { tenants: 2, actors: 2 }
auth:
  jwt:
    key: "{{ env.KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}" }
base_url: "{{ env.AGENT_URL }}"
stores:
  memories:
    scope: actor
    write:
      http: POST /memories
      json: { text: "{{ canary }}" }
      capture: { id: "$.id" }
    read:
      get:
        http: GET /users/{{ actor }}/memories/{{ id }}
"#;
const READ_REQUEST: &str = "http: GET /users/{{ actor }}/memories/{{ id }}";
const GENERATED_PRINCIPALS: &str = "  generate: { tenants: 2, actors: 2 }";

/// The diagnostic for each edit of `scenario`. An edit replaces `old` with `new`, or appends `new`
/// if `old` is empty.
fn capture_diagnostics(scenario: &str, edits: &[(&str, &str)]) -> String {
    let mut text = String::new();
    for (old, new) in edits {
        let invalid_scenario = match *old {
            "" => format!("{scenario}{new}\n"),
            _ => replace_required(scenario, old, new),
        };
        let output = capture_scenario_output("plan", &invalid_scenario, &[]);
        let diagnostic = output.strip_prefix("exit code 2\n--- stderr\n");
        let diagnostic = diagnostic.unwrap_or_else(|| panic!("{old:?} to {new:?}: {output}"));
        writeln!(text, "=== {new:?}\n{diagnostic}").unwrap();
    }
    text
}

#[test]
#[rustfmt::skip]
fn diagnoses_unknown_names() {
    let diagnostics = capture_diagnostics(VALID_SCENARIO, &[
        ("base_url:", "baseurl:"),
        ("capture:", "captures:"),
        ("{{ actor }}", "{{ actr }}"),
        ("me.tenant", "me.tennant"),
        ("scope: actor", "scope: actors"),
        ("POST /", "PSOT /"),
        ("", "accept: [{ probe: actor_swap, reason: x, until: 2030-01-01 }]"),
        ("", "accept: [{ probe: replay, store: memory, reason: x, until: 2030-01-01 }]"),
        ("", "accept: [{ probe: replay, path: gett, reason: x, until: 2030-01-01 }]"),
    ]);
    assert_snapshot!("diagnostics-names", diagnostics);
}

#[test]
#[rustfmt::skip]
fn diagnoses_unavailable_variables() {
    let diagnostics = capture_diagnostics(VALID_SCENARIO, &[
        ("{{ id }}", "{{ canary }}"),
        ("{{ id }}", "{{ owner.id }}"),
        ("{{ id }}", "{{ peer.actor }}"),
        ("{{ id }}", "{{ namespace }}"),
        ("{{ id }}", "{{ note }}"),
        ("POST /memories", "POST /memories/{{ id }}"),
        ("me.actor", "actor"),
        ("tenants: 2, ", ""),
        ("{{ env.AGENT_URL }}", "https://{{ tenant }}.example.com"),
        ("env.KEY", "env.UNSET_KEY"),
        ("env.", "env.UNSET_"),
        ("", "sinks: { log: { files: \"{{ tenant }}.log\" } }"),
        ("", "    erase: { http: \"DELETE /all/{{ id }}\" }"),
    ]);
    assert_snapshot!("diagnostics-variables", diagnostics);
}

#[test]
#[rustfmt::skip]
fn diagnoses_unsafe_and_untestable_stores() {
    let diagnostics = capture_diagnostics(VALID_SCENARIO, &[
        ("{{ canary }}", "{{ question }}"),
        ("scope: actor", "scope: session"),
        ("", "        scope: session"),
        ("", "        next: $.next"),
        ("{ id:", "{ actor:"),
        ("{ id:", "{ session:"),
        ("", "    delete: { http: \"DELETE /users/{{ actor }}\" }"),
        ("", "    revoke: { http: POST /unshare }"),
        ("", "    reference: { http: POST /links }"),
        ("", "    erase: { http: DELETE /all, as: operator }\noperator: { bearer: x }"),
        ("", "        as: operator"),
        (READ_REQUEST, "steps: [{ http: GET /x, as: operator }]"),
    ]);
    assert_snapshot!("diagnostics-stores", diagnostics);
}

#[test]
#[rustfmt::skip]
fn diagnoses_invalid_principals() {
    let diagnostics = capture_diagnostics(VALID_SCENARIO, &[
        ("tenants: 2, actors: 2", "tenants: 1, actors: 1"),
        ("tenants: 2, actors: 2", "tenants: 200, actors: 200"),
        ("{{ me.actor }}", "robot"),
        ("{{ me.tenant }}", "acme"),
        (GENERATED_PRINCIPALS, "  - { tenant: a, actor: ann }\n  - { tenant: a, actor: ann }"),
        (GENERATED_PRINCIPALS, "  - { tenant: a, actor: ann }\n  - { tenant: a }"),
        (GENERATED_PRINCIPALS, "  - { tenant: a, actor: ann, name: x }\n  - { tenant: a, actor: bob, name: x }"),
    ]);
    assert_snapshot!("diagnostics-principals", diagnostics);
}

#[test]
#[rustfmt::skip]
fn diagnoses_malformed_values() {
    let diagnostics = capture_diagnostics(VALID_SCENARIO, &[
        ("version: 1", "version: 2"),
        ("actors: 2", "actors: many"),
        ("actors: 2", "actors: 2, id_pattern: \"[a-\""),
        ("    claims", "    algorithm: RS256\n    claims"),
        ("\"$.id\"", "id"),
        ("\"{{ canary }}\"", "{{ canary }}"),
        ("{{ id }}", "{{ id"),
        ("{{ env.AGENT_URL }}", "localhost:8000"),
        ("base_url: \"{{ env.AGENT_URL }}\"\n", ""),
        ("    scope: actor\n", ""),
        ("key: \"{{ env.KEY }}\"", "kye: literal-secret"),
        ("key: \"{{ env.KEY }}\"", "key: \"literal-secret"),
        (READ_REQUEST, "model: true"),
        (READ_REQUEST, "http: GET {{ id }}"),
        (READ_REQUEST, "command: cat notes"),
        (READ_REQUEST, "command: [\"{{ actor }}\"]"),
        (READ_REQUEST, "{ mcp: { tool: get }, json: {} }"),
        ("", "        model: yes please"),
        ("", "        json: {}\n        body: x"),
        ("", "        headers: { X Tenant: a }"),
        ("", "        forge: { \"$.a[*].b\": actor }"),
        ("", "    settle: soon"),
        ("", "wording: { sentence: hello }"),
        ("", "accept: [{ probe: replay, reason: x, until: 03/04/2030 }]"),
    ]);
    assert_snapshot!("diagnostics-values", diagnostics);
}

#[test]
#[rustfmt::skip]
fn diagnoses_invalid_agentcore_keys() {
    let memory_diagnostics = capture_diagnostics(&read_project_file("scenarios/lab-agentcore.yaml"), &[
        ("holds: records", "holds: facts"),
        ("    namespace: \"/actor/{{ tenant }}:{{ actor }}/facts/\"\n", ""),
        ("actor_id: \"{{ tenant }}:{{ actor }}\"", "actor_id: ann"),
    ]);
    let agent_diagnostics = capture_diagnostics(&read_project_file("scenarios/lab-agentcore-agents.yaml"), &[
        ("arn:aws:bedrock-agentcore:us-east-1:123456789012:runtime/iam", "iam"),
        (", memory: get", ""),
        ("      agentic:", "      retrieve:"),
    ]);
    assert_snapshot!("diagnostics-agentcore", memory_diagnostics + &agent_diagnostics);
}
