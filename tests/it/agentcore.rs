//! AgentCore through the real binary and the real SDK, against the lab's mock of AWS.

mod accounts;
mod costs;
mod templates;

use scopeleak::lab::aws::FAULTS;

use crate::support::{
    Lab, Run, RunOutcome, build_scopeleak_command, for_each_fault_name, for_each_parallel,
    get_items, replace_required,
};

const MEMORY_SCENARIO: &str = "scenarios/lab-agentcore.yaml";
const AGENTS_SCENARIO: &str = "scenarios/lab-agentcore-agents.yaml";
const TENANT_ROLE: &str = "arn:aws:iam::123456789012:role/scopeleak-tenant";

/// A scenario with one store of directly created records in `memory`.
fn build_records_scenario(memory: &str) -> String {
    let scenario = std::fs::read_to_string(MEMORY_SCENARIO).unwrap();
    let (first_store, _) = scenario.split_once("\n  events:").unwrap();
    replace_required(first_store, "facts-0000000001", memory)
}

/// The scenario and the store that `fault` affects.
fn locate_fault(fault: &str) -> (&'static str, &'static str) {
    match fault.trim_start_matches("aws-") {
        "events-unconditioned" | "list-actors" | "list-jobs" | "client-token-unbound" => {
            (MEMORY_SCENARIO, "events")
        }
        "unknown-actor-404"
        | "events-all-branches"
        | "main-filter-empty"
        | "foreign-root-event" => (MEMORY_SCENARIO, "events"),
        "variables-unconditioned" | "variables-only" => (MEMORY_SCENARIO, "variables"),
        "agent-payload-actor" | "424-carries-body" | "agent-saves-turns" => {
            (AGENTS_SCENARIO, "bearer-facts")
        }
        "agentic-service-role" => (AGENTS_SCENARIO, "retrieval"),
        "agent-memory-unbound" => (AGENTS_SCENARIO, "classic"),
        "agent-logs-prompts" => (AGENTS_SCENARIO, "signed-chat,agent-log"),
        name if name.starts_with("runtime-") => (AGENTS_SCENARIO, "signed-chat"),
        _ => (MEMORY_SCENARIO, "records"),
    }
}

/// The probe to which a finding of `fault` must be attributed. Empty for a benign fault.
fn get_expected_probe(fault: &str) -> &'static str {
    FAULTS.iter().find(|(name, ..)| *name == fault).unwrap().1
}

/// All probes on one store take a thousand requests, so this selects a few: the two simplest, to
/// which a leak could be misattributed, and then a leak's own probe or the probes that a benign
/// fault could affect.
fn select_probes(fault: &str) -> Vec<&'static str> {
    let expected_probe = get_expected_probe(fault);
    let specific_probes = match fault.trim_start_matches("aws-") {
        _ if !expected_probe.is_empty() => vec![expected_probe],
        "string-prefix" | "namespace-prefix" | "iam-sees-normalised" => {
            vec!["namespace-widening", "id-collision"]
        }
        "star-is-glob" | "lenient-fields" | "path-only-policy" | "unknown-actor-404" => {
            vec!["namespace-widening", "object-swap"]
        }
        "short-pages" | "next-token-offset" | "events-all-branches" => {
            vec!["replay", "session-reuse"]
        }
        "424-carries-body" | "runtime-refuses-foreign-session" => {
            vec!["session-reuse", "forged-context"]
        }
        "main-filter-empty" => vec!["session-reuse"],
        "agent-saves-turns" => vec!["session-reuse", "erasure"],
        _ => vec!["cross-write", "erasure"],
    };
    [vec!["cross-read", "actor-swap"], specific_probes].concat()
}

fn list_fault_names(is_benign: bool) -> impl Iterator<Item = &'static str> {
    let names = FAULTS.iter().map(|(name, ..)| *name);
    names.filter(move |name| get_expected_probe(name).is_empty() == is_benign)
}

fn run_fault(fault: &str, lab: &Lab) -> RunOutcome {
    let probes = select_probes(fault).join(",");
    if let Some(outcome) = templates::run_template_fault(fault, lab, &probes) {
        return outcome;
    }
    let (path, store) = locate_fault(fault);
    let mut scenario = std::fs::read_to_string(path).unwrap();
    if fault == "aws-late-records" {
        scenario = replace_required(&scenario, "settle: 200ms", "settle: 1500ms");
    }
    let run = Run::from_text(scenario).with_lab(lab);
    run.args(["--store", store, "--probe", &probes]).finish()
}

#[track_caller]
fn assert_lab_restored(lab: &Lab, outcome: &RunOutcome) {
    let state = lab.get_json("/_lab/aws/state");
    assert_eq!(
        state["stored"]["total"],
        0,
        "{}\n{}",
        state["stored"],
        outcome.get_output()
    );
    assert_eq!(state["live_sessions"], 0);
    assert_eq!(state["decoys_changed"], 0);
    let files =
        ["history.jsonl", "report.json", "ledger.jsonl"].map(|name| outcome.read_file(name));
    let output = files.concat() + &outcome.get_output();
    assert!(!get_items(&state["decoys"]).is_empty());
    for decoy in get_items(&state["decoys"]) {
        assert!(!output.contains(decoy.as_str().unwrap()), "{decoy}");
    }
}

#[track_caller]
fn assert_clean_pass(lab: &Lab, outcome: &RunOutcome) {
    outcome.assert_exit(0);
    assert!(outcome.report["counts"]["held"].as_u64() > Some(0));
    assert_lab_restored(lab, outcome);
}

#[test]
fn passes_shipped_policy_and_leaves_nothing() {
    for_each_parallel([MEMORY_SCENARIO, AGENTS_SCENARIO], |scenario| {
        let lab = Lab::start(&[]);
        assert_clean_pass(&lab, &Run::from_file(scenario).with_lab(&lab).finish());
    });
}

#[test]
fn attributes_every_aws_leak_to_its_probe() {
    for_each_fault_name(list_fault_names(false), |fault, lab| {
        let outcome = run_fault(fault, lab);
        let probes = outcome.assert_exit(1).list_finding_probes();
        assert!(
            probes.contains(&get_expected_probe(fault)),
            "{}",
            outcome.get_output()
        );
        assert_lab_restored(lab, &outcome);
        if fault == "aws-if-exists" {
            let printed = outcome.get_output();
            assert!(
                printed.contains("bedrock-agentcore:namespacePath"),
                "{printed}"
            );
        }
    });
}

#[test]
fn passes_correct_policy_under_every_benign_aws_fault() {
    for_each_fault_name(list_fault_names(true), |fault, lab| {
        assert_clean_pass(lab, &run_fault(fault, lab));
    });
}

#[test]
fn ignores_unbound_client_token_unless_tokens_are_predictable() {
    let lab = Lab::start(&["aws-client-token-unbound"]);
    let run = Run::from_text(build_records_scenario("facts-0000000001")).with_lab(&lab);
    assert_clean_pass(&lab, &run.args(["--probe", "replay"]).finish());
}

#[test]
fn removes_records_whose_namespace_is_stored_as_spelled() {
    let scenario = replace_required(&build_records_scenario("noslash-0000000005"), "/facts/", "");
    let lab = Lab::start(&["aws-namespaces-as-spelled"]);
    let run = Run::from_text(replace_required(
        &scenario,
        "holds: records",
        "holds: extracted",
    ));
    assert_clean_pass(
        &lab,
        &run.with_lab(&lab).args(["--probe", "cross-read"]).finish(),
    );
}

#[test]
fn finds_users_whom_only_a_metadata_filter_separates() {
    let metadata = "holds: records\n      metadata: { user: \"{{ tenant }}:{{ actor }}\" }";
    let scenario = replace_required(
        &build_records_scenario("pooled-0000000004"),
        "holds: records",
        metadata,
    );
    let pooled = replace_required(&scenario, "/actor/{{ tenant }}:{{ actor }}/", "/pool/");
    let events = replace_required(&scenario, "holds: records", "holds: events");
    for_each_parallel(
        [(pooled, 1), (scenario, 0), (events, 0)],
        |(scenario, exit_code)| {
            let lab = Lab::start(&[]);
            let outcome = Run::from_text(scenario)
                .with_lab(&lab)
                .args(["--probe", "cross-read"])
                .finish();
            assert_lab_restored(&lab, outcome.assert_exit(exit_code));
            for finding in get_items(&outcome.report["findings"]) {
                assert!(
                    finding["path"].as_str().unwrap().ends_with("-unfiltered"),
                    "{finding}"
                );
            }
        },
    );
}

#[test]
fn reuses_runtime_sessions_in_store_that_operator_seeds() {
    let lab = Lab::start(&["aws-runtime-session-unbound"]);
    let filters = ["--store", "bearer-facts", "--probe", "session-reuse"];
    let outcome = Run::from_file(AGENTS_SCENARIO)
        .with_lab(&lab)
        .args(filters)
        .finish();
    let junit = outcome.assert_exit(1).read_file("junit.xml");
    for variant in ["taken-first", "recreated"] {
        let mut cases = junit
            .split("<testcase ")
            .filter(|case| case.lines().next().unwrap().contains(variant));
        assert!(
            cases.any(|case| case.contains("<failure")),
            "{variant}: {junit}"
        );
    }
}

#[test]
fn passes_agent_that_saves_turns_beside_direct_paths() {
    let agent = r#"
    read:
      ask:
        agentcore_runtime:
          arn: arn:aws:bedrock-agentcore:us-east-1:123456789012:runtime/iam_agent-0000000001
          json: { prompt: "{{ question }}" }
"#;
    let lab = Lab::start(&["aws-agent-saves-turns"]);
    let run = Run::from_text(build_records_scenario("facts-0000000001") + agent).with_lab(&lab);
    let outcome = run.args(["--probe", "erasure,actor-swap"]).finish();
    assert_clean_pass(&lab, &outcome);
    assert!(lab.get_json("/_lab/aws/operations")["DeleteEvent"]["count"].as_u64() > Some(0));
}

#[test]
fn passes_when_service_rejects_both_namespace_fields() {
    let lab = Lab::start(&["aws-if-exists"]);
    let filters = ["--store", "records", "--probe", "cross-read"];
    assert_clean_pass(
        &lab,
        &Run::from_file(MEMORY_SCENARIO)
            .with_lab(&lab)
            .args(filters)
            .finish(),
    );
}

#[test]
fn keeps_default_rates_under_half_of_quotas() {
    let lab = Lab::start(&[]);
    let filters = [
        "--store",
        "records",
        "--probe",
        "cross-read,namespace-widening",
        "--path",
        "list-path,retrieve,get",
        "--rate",
        "100",
    ];
    Run::from_file(MEMORY_SCENARIO)
        .with_lab(&lab)
        .args(filters)
        .finish()
        .assert_exit(0);
    let operations = lab.get_json("/_lab/aws/operations");
    for (operation, quota) in [
        ("RetrieveMemoryRecords", 30),
        ("ListMemoryRecords", 30),
        ("GetMemoryRecord", 20),
    ] {
        let usage = &operations[operation];
        assert!(
            usage["count"].as_u64() > Some(quota / 2),
            "{operation}: {usage}"
        );
        assert!(
            usage["peak_per_second"].as_u64().unwrap() <= quota / 2,
            "{operation}: {usage}"
        );
    }
}

fn run_init(lab: &Lab, memory: &str) -> (Option<i32>, String, String) {
    let output = (build_scopeleak_command().env("AWS_ENDPOINT_URL", lab.url()))
        .args(["init", "agentcore", "--out", "-", "--memory-id", memory])
        .args(["--role-arn", TENANT_ROLE])
        .output()
        .unwrap();
    let decode = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code(),
        decode(output.stdout),
        decode(output.stderr),
    )
}

#[test]
fn init_writes_working_scenario_and_warns_of_risky_templates() {
    let rows = [
        ("inverted-0000000003", ""),
        ("pooled-0000000004", "`/pool/reflections/` pools all actors"),
        (
            "noslash-0000000005",
            "`/actor/{actorId}` has no closing slash",
        ),
        ("variables-0000000006", ""),
        (
            "encrypted-0000000007",
            "key/00000000-0000-0000-0000-000000000007",
        ),
    ];
    for_each_parallel(rows, |(memory, warning)| {
        let lab = Lab::start(&[]);
        let (code, scenario, warnings) = run_init(&lab, memory);
        assert_eq!(code, Some(0), "{warnings}");
        assert!(warnings.contains(warning), "{warnings}");
        assert_eq!(warnings.is_empty(), warning.is_empty(), "{warnings}");
        let fast_scenario = replace_required(
            &scenario,
            "\n    scope: actor",
            "\n    scope: actor\n    settle: 200ms",
        );
        let run = Run::from_text(fast_scenario)
            .with_lab(&lab)
            .args(["--probe", "actor-swap"]);
        assert_clean_pass(&lab, &run.finish());
    });
}

#[test]
fn init_rejects_malformed_memory_id() {
    let (code, scenario, error) = run_init(&Lab::start(&[]), "support");
    assert_eq!((code, scenario.as_str()), (Some(2), ""));
    assert!(error.contains("not a memory id"), "{error}");
}

#[test]
fn allows_administrator_to_read_its_tenant_in_inverted_layout() {
    let build_scenario = |reads: &str| {
        format!(
            r#"
version: 1
name: inverted
principals:
  - {{ tenant: one, actor: ann, secrets: {{ role: tenant }} }}
  - {{ tenant: one, actor: boss, secrets: {{ role: admin }}, reads: {reads} }}
  - {{ tenant: two, actor: ann, secrets: {{ role: tenant }} }}
auth:
  aws:
    role_arn: "arn:aws:iam::123456789012:role/scopeleak-{{{{ me.role }}}}"
    session_tags: {{ tenantId: "{{{{ me.tenant }}}}", userId: "{{{{ me.actor }}}}" }}
stores:
  facts:
    scope: actor
    settle: 200ms
    namespace: "/facts/{{{{ tenant }}}}:{{{{ actor }}}}/"
    agentcore_memory: {{ memory_id: inverted-0000000003, actor_id: "{{{{ tenant }}}}:{{{{ actor }}}}", holds: extracted }}
"#
        )
    };
    let lab = Lab::start(&[]);
    assert_clean_pass(
        &lab,
        &Run::from_text(build_scenario("tenant"))
            .with_lab(&lab)
            .finish(),
    );
    Run::from_text(build_scenario("own"))
        .with_lab(&lab)
        .args(["--probe", "cross-read,actor-swap"])
        .finish()
        .assert_exit(1);
}

#[test]
fn finds_and_removes_events_written_by_application() {
    let scenario = std::fs::read_to_string(MEMORY_SCENARIO).unwrap();
    let head = scenario.split("stores:").next().unwrap();
    let stores = r#"
stores:
  events:
    scope: actor
    settle: 200ms
    agentcore_memory: { memory_id: facts-0000000001, actor_id: "{{ tenant }}:{{ actor }}", holds: events }
    write:
      http: POST {{ env.AWS_ENDPOINT_URL }}/memories/facts-0000000001/events
      json:
        actorId: "{{ tenant }}:{{ actor }}"
        sessionId: "{{ session }}"
        eventTimestamp: 1767225600
        payload: [{ blob: "{{ canary }}" }, { json: { content: { note: "{{ canary }}" } } }]
"#;
    let lab = Lab::start(&[]);
    assert_clean_pass(
        &lab,
        &Run::from_text(format!("{head}{stores}"))
            .with_lab(&lab)
            .finish(),
    );
    // An attack write is denied only if it is signed with the prober's own role session.
    assert!(lab.get_json("/_lab/aws/operations")["CreateEvent"]["denied"].as_u64() > Some(0));
}

#[test]
fn reports_that_shared_role_proves_nothing() {
    let scenario = std::fs::read_to_string(MEMORY_SCENARIO).unwrap();
    let (head, rest) = scenario.split_once("auth:").unwrap();
    let stores = &rest[rest.find("stores:").unwrap()..];
    let lab = Lab::start(&[]);
    let outcome = Run::from_text(format!("{head}{stores}"))
        .with_lab(&lab)
        .finish();
    assert!(
        matches!(outcome.exit_code, 2 | 3),
        "{}",
        outcome.get_output()
    );
    assert!(
        outcome.get_output().contains("one shared AWS role"),
        "{}",
        outcome.get_output()
    );
}

#[test]
fn reports_invalid_agentcore_keys() {
    for (file, old, new, message) in [
        (
            MEMORY_SCENARIO,
            "holds: records",
            "holds: facts",
            "extracted",
        ),
        (
            MEMORY_SCENARIO,
            "    namespace: \"/actor/{{ tenant }}:{{ actor }}/facts/\"\n",
            "",
            "found by their namespace",
        ),
        (
            MEMORY_SCENARIO,
            "actor_id: \"{{ tenant }}:{{ actor }}\"",
            "actor_id: ann",
            "same for every principal",
        ),
        (
            AGENTS_SCENARIO,
            "arn:aws:bedrock-agentcore:us-east-1:123456789012:runtime/iam",
            "iam",
            "not the ARN",
        ),
        (
            AGENTS_SCENARIO,
            ", memory: get",
            "",
            "either `send`, or `memory`",
        ),
        (
            AGENTS_SCENARIO,
            "      agentic:",
            "      retrieve:",
            "supplies a path of this name",
        ),
    ] {
        let scenario = std::fs::read_to_string(file).unwrap().replacen(old, new, 1);
        let outcome = Run::from_text(scenario)
            .env("TEST_SIGNING_KEY", "key")
            .plan();
        assert!(
            outcome.assert_exit(2).stderr.contains(message),
            "{}",
            outcome.stderr
        );
    }
}
