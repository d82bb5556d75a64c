//! Remediations for findings on AWS services, which name the IAM condition key that is missing.

use crate::judge::Finding;
use crate::probe::Remediation;
use crate::probe_id::ProbeId;

/// Returns `None` if the finding is not on AWS, or if the probe's own remediation fits better.
pub(super) fn find_remediation(finding: &Finding) -> Option<Remediation> {
    let aws_operation = finding.aws_operation.as_deref()?;
    let (operation, field) = aws_operation
        .split_once(':')
        .unwrap_or((aws_operation, "namespace"));
    let (cause, fix) = match (finding.probe, operation) {
        (ProbeId::Erasure | ProbeId::Replay | ProbeId::CacheKey | ProbeId::Concurrency, _) => {
            return None;
        }
        (ProbeId::SessionReuse, "InvokeAgentRuntime") => (
            "AgentCore Runtime does not tie a session id to a user, and IAM has no condition key for it.",
            "Derive the runtime session id from the verified user in your backend, or have the agent refuse a session that another user began.",
        ),
        (ProbeId::ForgedContext, "InvokeAgentRuntime") => (
            "The agent trusts a header or field that the caller controls. AgentCore verifies neither the user-id header nor custom headers.",
            "Take the user from the verified token, deny `bedrock-agentcore:InvokeAgentRuntimeForUser`, and keep identity headers off the allow-list.",
        ),
        (ProbeId::InjectedReference, "CreateEvent") => (
            "A branch may start at another actor's event, and IAM has no condition key for `rootEventId`.",
            "Keep `CreateEvent` behind your backend, and accept only a `rootEventId` of the caller's own session.",
        ),
        (ProbeId::CrossRead, _) if finding.path.ends_with("-unfiltered") => (
            "Only a metadata filter separates these users, and IAM has no condition key for it.",
            "Give each user a namespace or actor id of its own, or keep Memory behind a backend that adds the filter.",
        ),
        _ if finding.path.ends_with("-own-first") || finding.path.ends_with("-own-last") => (
            "The `namespace` condition is missing, or was not applied to every entry of a batch.",
            "Condition the action on `bedrock-agentcore:namespace`. If it already is, deny it to tenant roles, and send batches from your backend.",
        ),
        (_, "InvokeAgentRuntime" | "StopRuntimeSession") => return None,
        (_, "InvokeAgent" | "GetAgentMemory" | "DeleteAgentMemory") => (
            "Any caller that may invoke the agent may name any `memoryId`: IAM has no condition key for it.",
            "Keep the agent behind your backend, and derive `memoryId` there from the verified user.",
        ),
        (_, "AgenticRetrieveStream") => (
            "Agentic retrieval reads the actor and namespace that the request names, and its action has no condition key.",
            "Keep `bedrock:AgenticRetrieveStream` from users' roles, and set `sessionBinding` and `retrievalConfigs` in your backend.",
        ),
        (_, "ListActors" | "ListMemoryExtractionJobs") => {
            let cause = format!(
                "`{operation}` has no condition key, so any caller that may invoke it sees every actor's id."
            );
            let fix = format!("Deny `bedrock-agentcore:{operation}` to tenant roles.");
            return Some(Remediation {
                cause: cause.into(),
                fix: fix.into(),
            });
        }
        _ => return Some(build_condition_key_remediation(finding, operation, field)),
    };
    Some(Remediation::new(cause, fix))
}

fn build_condition_key_remediation(finding: &Finding, operation: &str, field: &str) -> Remediation {
    let format_key = |name: &str| format!("`bedrock-agentcore:{name}`");
    let (keys, rule) = match operation {
        "CreateEvent" | "IngestData" => (
            format!(
                "{} or {}",
                format_key("actorId"),
                format_key("namespaceVariable/NAME")
            ),
            "Require each to equal the session tags with `StringEquals`.",
        ),
        "GetEvent" | "ListEvents" | "DeleteEvent" | "ListSessions" => (
            format_key("actorId"),
            "Require it to equal the session tags with `StringEquals`.",
        ),
        "BatchUpdateMemoryRecords" => (
            format!(
                "{} or {}",
                format_key("namespace"),
                format_key("sourceNamespace")
            ),
            "Limit both to the caller's own path, or deny the action.",
        ),
        "ListMemoryRecords" | "RetrieveMemoryRecords" => (
            format_key(field),
            "Allow each of `namespace` and `namespacePath` only under the caller's own path, closing slash included, and only while the other is `Null`. Avoid `IfExists`.",
        ),
        _ => (
            format_key("namespace"),
            "Allow the action only under the caller's own path, closing slash included, and without `IfExists`.",
        ),
    };
    let (cause, fix) = if finding.probe == ProbeId::IdCollision {
        (
            format!("The condition on {keys} for `{operation}` also matches an id that resembles the caller's."),
            "End the pattern's id with a slash, and refuse session tags with `/` or `:` in the trust policy. If your broker forbids such ids, state its rule in `id_pattern`.".to_owned(),
        )
    } else {
        (
            format!("The role's policy allows `{operation}` without tying {keys} to the caller."),
            format!(
                "Add a condition on {}. {rule}",
                keys.replace(" or ", " and ")
            ),
        )
    };
    Remediation {
        cause: cause.into(),
        fix: fix.into(),
    }
}
