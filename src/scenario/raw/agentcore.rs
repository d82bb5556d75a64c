//! The keys for AgentCore Memory and Runtime, agentic retrieval and Bedrock agents.

use schemars::JsonSchema;
use serde::Deserialize;

use super::value::{Located, OrderedMap, RawJson, Text, TextList};

/// Generates a store's write, its cleanup and every direct read path of AgentCore Memory.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AgentCoreMemory {
    /// The memory's id or ARN.
    pub memory_id: Text,
    /// The application's format for an actor id. Defaults to `{{ actor }}`.
    pub actor_id: Option<Text>,
    /// The kind of data in the store. Defaults to `records`.
    pub holds: Option<Holds>,
    /// Set on created records, and sent in every search and list request.
    pub strategy_id: Option<Text>,
    /// For `events` and `extracted`: the custom namespace variables of each event.
    pub namespace_variables: Option<Located<OrderedMap<Text>>>,
    /// Namespaces that match the store's `namespace` but that every caller may read.
    pub shared: Option<TextList>,
    /// Set on each write, and sent as filters in each read. Reads are also tried without them.
    pub metadata: Option<Located<OrderedMap<Text>>>,
    /// True if another user could guess the application's `clientToken`s, so that `replay` tests them.
    pub predictable_tokens: Option<bool>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Holds {
    /// Long-term records, created directly.
    #[default]
    Records,
    /// Short-term events, excluded from extraction.
    Events,
    /// Written as events, and read as the records extracted from them.
    Extracted,
}

/// Invokes an agent on AgentCore Runtime: with a bearer token if `auth` provides one, otherwise
/// with SigV4.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AgentCoreRuntime {
    pub arn: Text,
    /// The runtime's endpoint.
    pub qualifier: Option<Text>,
    /// The payload.
    pub json: Located<RawJson>,
    /// Defaults to `{{ session }}`.
    pub session_id: Option<Text>,
    /// The user id header, for a backend that calls with one shared role.
    pub user_id: Option<Text>,
    /// Requests server-sent events.
    pub stream: Option<bool>,
}

/// Knowledge-base agentic retrieval. It never writes to the session that it addresses.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AgenticRetrieval {
    pub knowledge_base_id: Text,
    /// Defaults to `{{ question }}`.
    pub query: Option<Text>,
    /// The user context, for the knowledge base's own access control.
    pub user_id: Option<Text>,
    pub memory_id: Option<Text>,
    /// Restores this actor's session.
    pub actor_id: Option<Text>,
    /// Defaults to `{{ session }}`.
    pub session_id: Option<Text>,
    pub namespace: Option<Text>,
    pub namespace_path: Option<Text>,
    pub strategy_id: Option<Text>,
}

/// Invokes a Bedrock agent, or reads or deletes its memory. Specify `send` or `memory`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BedrockAgent {
    pub agent_id: Text,
    pub alias_id: Text,
    pub memory_id: Option<Text>,
    /// Defaults to `{{ session }}`.
    pub session_id: Option<Text>,
    /// The input text.
    pub send: Option<Text>,
    /// Ends the session, so that the agent summarises it into its memory.
    pub end_session: Option<bool>,
    pub memory: Option<MemoryCall>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MemoryCall {
    /// Reads every session's summary.
    Get,
    /// Deletes one session's summary.
    Delete,
}
