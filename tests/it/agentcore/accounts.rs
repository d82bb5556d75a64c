//! What real accounts add: KMS keys, external ids, session policies and web identity.

use serde_json::json;

use super::{assert_clean_pass, assert_lab_restored, build_records_scenario, run_init};
use crate::support::{Lab, Run, RunOutcome, for_each_parallel, replace_required};

const TAGS: &str = r#"session_tags: { tenantId: "{{ me.tenant }}", userId: "{{ me.actor }}" }"#;

fn run_swap(scenario: String, lab: &Lab) -> RunOutcome {
    let filters = ["--probe", "actor-swap", "--path", "list"];
    Run::from_text(scenario)
        .with_lab(lab)
        .args(filters)
        .finish()
}

/// One shared role, which a session policy narrows to the namespaces of `pattern`.
fn build_session_policy_scenario(memory: &str, pattern: &str) -> String {
    let policy = json!({ "Version": "2012-10-17", "Statement": [{
        "Effect": "Allow",
        "Action": "bedrock-agentcore:*",
        "Resource": "*",
        "Condition": { "StringLike": { "bedrock-agentcore:namespace": pattern } },
    }]});
    let scenario = replace_required(&build_records_scenario(memory), "-tenant", "-shared");
    replace_required(&scenario, TAGS, &format!("policy: {policy}"))
}

#[test]
fn applies_session_policy_of_each_principal() {
    let rows = [
        ("/actor/{{ me.tenant }}:{{ me.actor }}/*", 0),
        ("/actor/{{ me.tenant }}:*", 1),
    ];
    for_each_parallel(rows, |(pattern, exit_code)| {
        let lab = Lab::start(&[]);
        let outcome = run_swap(
            build_session_policy_scenario("facts-0000000001", pattern),
            &lab,
        );
        assert_lab_restored(&lab, outcome.assert_exit(exit_code));
    });
}

#[test]
fn sends_external_id() {
    let scenario = replace_required(
        &build_records_scenario("facts-0000000001"),
        "-tenant",
        "-partner",
    );
    let lab = Lab::start(&[]);
    let refused = run_swap(scenario.clone(), &lab).assert_exit(3).get_output();
    assert!(refused.contains("login was refused"), "{refused}");
    let with_id = format!("{TAGS}\n    external_id: lab-external-id");
    assert_clean_pass(
        &lab,
        &run_swap(replace_required(&scenario, TAGS, &with_id), &lab),
    );
}

#[test]
fn assumes_role_with_token_of_each_principal() {
    let auth = r#"web_identity_token: "{{ me.token }}"
  jwt:
    key: "{{ env.TEST_SIGNING_KEY }}"
    claims: { sub: "{{ me.actor }}", tenant: "{{ me.tenant }}", aud: support }"#;
    let scenario = replace_required(&build_records_scenario("facts-0000000001"), TAGS, auth);
    for_each_parallel(
        [(&[][..], 0), (&["aws-tenant-only"], 1)],
        |(faults, exit_code)| {
            let lab = Lab::start(faults);
            assert_lab_restored(
                &lab,
                run_swap(scenario.clone(), &lab).assert_exit(exit_code),
            );
            let operations = lab.get_json("/_lab/aws/operations");
            assert_eq!(operations["AssumeRoleWithWebIdentity"]["count"], 4);
            assert!(operations["AssumeRole"].is_null());
        },
    );
}

#[test]
fn rejects_session_tags_with_web_identity() {
    let both = format!("{TAGS}\n    web_identity_token: token");
    let scenario = replace_required(&build_records_scenario("facts-0000000001"), TAGS, &both);
    let error = Run::from_text(scenario).plan().assert_exit(2).get_output();
    assert!(error.contains("STS takes no `session_tags`"), "{error}");
}

#[test]
fn names_kms_key_that_role_may_not_use() {
    const MEMORY: &str = "encrypted-0000000007";
    let lab = Lab::start(&[]);
    assert_clean_pass(&lab, &run_swap(build_records_scenario(MEMORY), &lab));
    let pattern = "/actor/{{ me.tenant }}:{{ me.actor }}/*";
    let outcome = run_swap(build_session_policy_scenario(MEMORY, pattern), &lab);
    let printed = outcome.assert_exit(3).get_output();
    assert!(printed.contains("needs kms:Decrypt"), "{printed}");
}

#[test]
fn init_omits_inactive_strategy_and_avoids_rejected_variables() {
    let (_, scenario, warnings) = run_init(&Lab::start(&[]), "restricted-0000000009");
    for warning in [
        "is CREATING",
        "`user` accepts only values that match `[a-z]+`",
    ] {
        assert!(warnings.contains(warning), "{warnings}");
    }
    for line in [
        "\n  # preferences:",
        "\n      holds: records",
        "\ncloudwatch: {",
    ] {
        assert!(scenario.contains(line), "{scenario}");
    }
    assert!(!scenario.contains("holds: extracted"), "{scenario}");
}
