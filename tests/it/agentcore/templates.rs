//! The templates for the other AWS services, each on the fixed lab and on a leaking one.

use super::{assert_clean_pass, assert_lab_restored};
use crate::support::{Lab, Run, RunOutcome, for_each_parallel};

/// Each template, and the faults that it must find.
const TEMPLATE_FAULTS: [(&str, &[&str]); 7] = [
    ("knowledge-base", &["aws-knowledge-base-unscoped"]),
    ("s3-vectors", &["aws-vector-index-unscoped"]),
    ("agentcore-gateway", &["aws-gateway-log-only"]),
    ("agentcore-harness", &["aws-harness-actor-override"]),
    (
        "agentcore-commands",
        &["aws-command-session-unbound", "aws-shared-mount"],
    ),
    ("agentcore-websocket", &["aws-websocket-session-unbound"]),
    (
        "agentcore-interpreter",
        &["aws-interpreter-session-unbound"],
    ),
];

fn build_template_run(name: &str, lab: &Lab) -> Run {
    let template = std::fs::read_to_string(format!("scenarios/{name}.yaml")).unwrap();
    let (head, tail) = template.split_once("settle: ").unwrap();
    let scenario = format!("{head}settle: 200ms\n{}", tail.split_once('\n').unwrap().1);
    let runtime = match name {
        "agentcore-websocket" => "jwt_agent-0000000002",
        _ => "iam_agent-0000000001",
    };
    let arn_prefix = "arn:aws:bedrock-agentcore:us-east-1:123456789012";
    let urls = [
        "AGENTCORE",
        "BEDROCK_AGENT",
        "BEDROCK_AGENT_RUNTIME",
        "S3_VECTORS",
    ];
    let run = Run::from_text(scenario).with_lab(lab);
    let run = (urls.iter()).fold(run, |run, name| run.env(&format!("{name}_URL"), lab.url()));
    run.env("GATEWAY_URL", format!("{}/service/gateway/mcp", lab.url()))
        .env("TENANT_ROLE_ARN", super::TENANT_ROLE)
        .env("RUNTIME_ARN", format!("{arn_prefix}:runtime/{runtime}"))
        .env(
            "HARNESS_ARN",
            format!("{arn_prefix}:harness/support-0000000001"),
        )
        .env("MEMORY_ID", "facts-0000000001")
        .env("CODE_INTERPRETER_ID", "aws.codeinterpreter.v1")
        .env("ACME_KNOWLEDGE_BASE", "ACME000000")
        .env("ACME_DATA_SOURCE", "SOURCE0001")
        .env("GLOBEX_KNOWLEDGE_BASE", "GLOBEX0000")
        .env("GLOBEX_DATA_SOURCE", "SOURCE0002")
        .env("VECTOR_BUCKET", "tenants")
        .env("ACME_INDEX", "acme")
        .env("GLOBEX_INDEX", "globex")
}

#[test]
fn passes_fixed_lab_with_every_template() {
    for_each_parallel(TEMPLATE_FAULTS.map(|(name, _)| name), |name| {
        let lab = Lab::start(&[]);
        assert_clean_pass(&lab, &build_template_run(name, &lab).finish());
    });
}

/// Runs the template that finds `fault`, if there is one, with `probes`.
pub fn run_template_fault(fault: &str, lab: &Lab, probes: &str) -> Option<RunOutcome> {
    let (name, _) = TEMPLATE_FAULTS
        .iter()
        .find(|(_, faults)| faults.contains(&fault))?;
    Some(
        build_template_run(name, lab)
            .args(["--probe", probes])
            .finish(),
    )
}

#[test]
fn finds_tenants_that_share_an_index() {
    let rows = [
        (
            "s3-vectors",
            "aws-vector-index-unscoped",
            "GLOBEX_INDEX",
            "acme",
        ),
        (
            "knowledge-base",
            "aws-knowledge-base-unscoped",
            "GLOBEX_KNOWLEDGE_BASE",
            "ACME000000",
        ),
    ];
    for_each_parallel(rows, |(name, fault, variable, shared_name)| {
        let lab = Lab::start(&[fault]);
        let run = build_template_run(name, &lab).env(variable, shared_name);
        let outcome = run.args(["--probe", "cross-read"]).finish();
        assert_lab_restored(&lab, outcome.assert_exit(1));
    });
}
