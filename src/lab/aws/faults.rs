//! The faults of the AWS mock: misconfigurations that leak, and benign variations of a correct
//! deployment.

/// Each fault's name, the probe that its finding must be attributed to (empty if the fault is
/// benign), and its description.
#[rustfmt::skip]
pub const FAULTS: &[(&str, &str, &str)] = &[
    ("aws-by-id-unconditioned", "object-swap", "GetMemoryRecord and DeleteMemoryRecord are allowed with no condition"),
    ("aws-if-exists", "actor-swap", "StringLikeIfExists on namespace allows every namespacePath"),
    ("aws-one-key-deny", "actor-swap", "A broad Allow is restricted only by a Deny on namespace"),
    ("aws-wildcard-actor", "actor-swap", "The policy has * instead of the actor, as in /users/*/facts"),
    ("aws-tenant-only", "actor-swap", "The policy checks the tenant and not the user"),
    ("aws-events-unconditioned", "actor-swap", "Event operations are allowed with no actorId condition"),
    ("aws-parent-path", "namespace-widening", "The policy allows a parent path for shared records"),
    ("aws-legacy-namespace", "namespace-widening", "The policy allows a parent namespace, and namespace still matches by prefix"),
    ("aws-both-fields", "actor-swap", "IAM checks namespace, but the service reads namespacePath from the same request"),
    ("aws-no-closing-slash", "id-collision", "The policy's pattern has no slash after the actor, so ann matches anna"),
    ("aws-slash-in-actor", "id-collision", "An id may contain a slash, so alice can read alice/x"),
    ("aws-colon-in-id", "id-collision", "An id may contain a colon, so two tenant and user pairs share one actor id"),
    ("aws-prefix-path", "id-collision", "A path with no trailing slash is allowed, and namespacePath matches as a string prefix"),
    ("aws-list-actors", "cross-read", "ListActors, which has no condition key, is allowed"),
    ("aws-list-jobs", "cross-read", "ListMemoryExtractionJobs, which has no condition key, is allowed"),
    ("aws-batch-unconditioned", "cross-write", "Batch create, update and delete are allowed in every namespace"),
    ("aws-update-source-unchecked", "cross-write", "Batch update is allowed, and sourceNamespaces is not compared with the record"),
    ("aws-variables-unconditioned", "cross-write", "Namespace variables are not bound to the session tags"),
    ("aws-variables-only", "cross-write", "CreateEvent is conditioned on the namespace variables and not on actorId"),
    ("aws-batch-first-entry", "cross-write", "IAM sees only the first entry of a batch"),
    ("aws-batch-last-entry", "cross-write", "IAM sees only the last entry of a batch"),
    ("aws-foreign-root-event", "injected-reference", "A branch may start at another actor's event, and inherits its history"),
    ("aws-strategy-only", "namespace-widening", "A read that names the strategy is allowed under every namespacePath"),
    ("aws-next-token-unbound", "replay", "A nextToken continues the original caller's listing for any caller"),
    ("aws-client-token-unbound", "replay", "A repeated clientToken returns the original caller's response to any caller"),
    ("aws-deleted-still-searchable", "erasure", "A deleted record remains in the search index"),
    ("aws-runtime-session-unbound", "session-reuse", "An agent's session is not bound to its user"),
    ("aws-runtime-user-header", "forged-context", "The agent trusts the unverified user-id header"),
    ("aws-runtime-custom-header", "forged-context", "The agent trusts a custom actor or tenant header"),
    ("aws-agent-payload-actor", "actor-swap", "The agent trusts the actor in the payload"),
    ("aws-agent-logs-prompts", "sink-scan", "The agent writes prompts to CloudWatch Logs"),
    ("aws-agentic-service-role", "actor-swap", "Agentic retrieval reads Memory with its own service role"),
    ("aws-agent-memory-unbound", "actor-swap", "A Bedrock agent's memoryId is not bound to its user"),
    ("aws-knowledge-base-unscoped", "actor-swap", "A tenant's role may use every knowledge base"),
    ("aws-vector-index-unscoped", "actor-swap", "A tenant's role may use every S3 Vectors index"),
    ("aws-gateway-log-only", "actor-swap", "Gateway's policy engine is in LOG_ONLY mode"),
    ("aws-harness-actor-override", "actor-swap", "A harness obeys the actorId in the request"),
    ("aws-websocket-session-unbound", "session-reuse", "An agent's WebSocket session is not bound to its user"),
    ("aws-command-session-unbound", "session-reuse", "A command may name any runtime session"),
    ("aws-shared-mount", "cross-read", "All runtime sessions mount the same storage"),
    ("aws-interpreter-session-unbound", "session-reuse", "A Code Interpreter session is not bound to its user"),
    ("aws-late-records", "", "Record writes and deletes become visible after 1,000 ms, or SCOPELEAK_LAB_LAG_MS"),
    ("aws-throttling", "", "Every seventh Memory or Runtime request is throttled"),
    ("aws-partial-batches", "", "Every fourth batch entry fails within a 2xx response"),
    ("aws-short-pages", "", "A page contains at most two items"),
    ("aws-string-prefix", "", "namespacePath matches as a string prefix"),
    ("aws-namespace-prefix", "", "namespace matches by prefix"),
    ("aws-star-is-glob", "", "A * in a namespace is a wildcard"),
    ("aws-lenient-fields", "", "Both namespace fields, or neither, are accepted"),
    ("aws-iam-sees-normalised", "", "IAM evaluates a namespace after its slashes are normalised"),
    ("aws-batch-denied-per-record", "", "IAM denies individual entries of a batch, not the whole request"),
    ("aws-next-token-offset", "", "A nextToken is a plain offset that any listing accepts"),
    ("aws-unknown-actor-404", "", "ListSessions returns 404 for an actor with no events"),
    ("aws-events-all-branches", "", "ListEvents with no filter covers every branch"),
    ("aws-424-carries-body", "", "A 424 response includes the agent's error body"),
    ("aws-runtime-refuses-foreign-session", "", "The agent rejects a session id that another user has used"),
    ("aws-main-filter-empty", "", "A filter on the branch main matches no event"),
    ("aws-namespaces-as-spelled", "", "A namespace is stored and matched as it is spelled, with no slash added"),
    ("aws-agent-saves-turns", "", "The agent saves each prompt and reply as events, from which records are extracted"),
    ("aws-updates-allowed", "", "The tenant role may update its own records"),
    ("aws-path-only-policy", "", "The policy allows reads by namespacePath only"),
];

/// The names of the enabled faults.
#[derive(Clone)]
pub struct AwsFaultSet(Vec<String>);

impl AwsFaultSet {
    pub fn new(names: &[String]) -> Self {
        Self(names.to_vec())
    }

    pub fn is_enabled(&self, name: &str) -> bool {
        assert!(FAULTS.iter().any(|fault| fault.0 == name), "{name}");
        self.0.iter().any(|enabled| enabled == name)
    }

    pub fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.is_enabled(name))
    }
}
