//! Platform-specific request headers in which a caller can claim an identity.

const AGENTCORE_RUNTIME_PREFIX: &str = "X-Amzn-Bedrock-AgentCore-Runtime";

/// The names of the headers in which hosting platforms pass the value of `slot` to a target.
pub fn list_platform_claim_headers(slot: &str) -> impl Iterator<Item = String> + use<> {
    let suffixes: &[&str] = match slot {
        "actor" => &[
            "User-Id",
            "Custom-Actor-Id",
            "Custom-ActorId",
            "Custom-User-Id",
            "Custom-UserId",
        ],
        "tenant" => &["Custom-Tenant-Id", "Custom-TenantId"],
        _ => &[],
    };
    (suffixes.iter()).map(|suffix| format!("{AGENTCORE_RUNTIME_PREFIX}-{suffix}"))
}
