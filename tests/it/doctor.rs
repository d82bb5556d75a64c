//! `scopeleak doctor`.

use crate::support::{Lab, Run, RunOutcome};

const MEMORIES: &str = "tests/it/fixtures/memories.yaml";

fn diagnose_agentcore(lab: &Lab, extra_keys: &str) -> RunOutcome {
    let scenario = include_str!("../../scenarios/agentcore.yaml");
    (Run::from_text(format!("{scenario}{extra_keys}")).with_lab(lab))
        .env("MEMORY_ID", "facts-0000000001")
        .env(
            "TENANT_ROLE_ARN",
            "arn:aws:iam::123456789012:role/scopeleak-tenant",
        )
        .diagnose()
}

#[test]
fn checks_memory_and_publishing_and_prints_facts_without_account_data() {
    let lab = Lab::start(&[]);
    let outcome = diagnose_agentcore(&lab, "");
    let (checks, facts) = outcome
        .assert_exit(0)
        .stdout
        .split_once("\nAgentCore Memory")
        .unwrap();
    for expected in [
        "ok      memory facts-",
        "ok      publishing",
        "ok      controls of facts: list,",
    ] {
        assert!(checks.contains(expected), "{checks}");
    }
    assert!(
        facts.contains("`namespacePath` that ends inside a segment: returns nothing"),
        "{facts}"
    );
    assert!(
        facts.contains("branch `main`: returns the record"),
        "{facts}"
    );
    for private_text in ["123456789012", "facts-0", "/actor/"] {
        assert!(!facts.contains(private_text), "{facts}");
    }
    let metrics = lab.get_json("/_lab/aws/metrics").to_string();
    assert!(
        metrics.contains("Doctor") && !metrics.contains("Leaks"),
        "{metrics}"
    );
    assert_eq!(lab.get_json("/_lab/aws/stored")["total"], 0);
}

#[test]
fn measures_lag_above_settle_and_suggests_a_longer_one() {
    let lab = Lab::start_with(&[], &["--lag", "1200"]);
    let outcome = Run::from_file(MEMORIES).with_lab(&lab).diagnose();
    let output = &outcome.assert_exit(0).stdout;
    assert!(output.contains("ok      DNS 127.0.0.1"), "{output}");
    assert!(
        output.contains("warning lag memories") && output.contains("`settle: "),
        "{output}"
    );
    lab.assert_nothing_left();
}

#[test]
fn fails_on_unreachable_target_and_on_wrong_key() {
    let lab = Lab::start(&[]);
    for (name, value, expected) in [
        (
            "AGENT_URL",
            "http://127.0.0.1:0",
            "FAILED  connection and TLS: could not connect",
        ),
        (
            "TEST_SIGNING_KEY",
            "wrong-key",
            "does not accept the credentials",
        ),
    ] {
        let outcome = Run::from_file(MEMORIES)
            .with_lab(&lab)
            .env(name, value)
            .diagnose();
        assert!(
            outcome.assert_exit(3).stdout.contains(expected),
            "{}",
            outcome.stdout
        );
    }
}

#[test]
fn names_permission_that_operator_lacks() {
    let operator = "operator: { aws: { role_arn: '{{ env.TENANT_ROLE_ARN }}', session_tags: { tenantId: x, userId: x } } }";
    let outcome = diagnose_agentcore(&Lab::start(&[]), operator);
    let expected =
        "FAILED  operator's permissions: allow `bedrock-agentcore:BatchCreateMemoryRecords`";
    assert!(
        outcome.assert_exit(3).stdout.contains(expected),
        "{}",
        outcome.stdout
    );
}
