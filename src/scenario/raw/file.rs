//! The top-level keys, principals, stores and sinks.

use schemars::JsonSchema;
use serde::Deserialize;

use super::agentcore::AgentCoreMemory;
use super::request::{AuthOrNone, Request};
use super::value::{ListOrMap, Located, OrderedMap, RawJson, Text, TextList};
use crate::scenario::model::Reads;

/// Describes the legitimate requests of a multi-tenant system, from which scopeleak derives attack
/// requests.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "scopeleak scenario", extend("patternProperties" = { "^(x-|\\.)": {} }))]
pub struct ScenarioFile {
    #[serde(rename = "$schema")]
    _schema: Option<Text>,
    /// The version of this format: 1.
    pub version: Option<Text>,
    /// The scenario's name in reports and metrics. Defaults to the file name without its extension.
    pub name: Option<Text>,
    /// The test identities: `generate`, or a list of real test accounts.
    pub principals: Located<ListOrMap<Located<Principal>, Generated>>,
    /// The credentials of each principal, or `none`.
    pub auth: Option<AuthOrNone>,
    /// The credentials for administrative requests, which are marked `as: operator`.
    pub operator: Option<AuthOrNone>,
    /// The URL that is prepended to every request path.
    pub base_url: Option<Text>,
    /// The timeout of one request attempt. Defaults to 30s, or 2m for a model.
    pub timeout: Option<Text>,
    /// The API's OpenAPI 3 or Swagger 2 document: a URL or a file, or a list of them.
    pub openapi: Option<TextList>,
    /// A HAR file, or a list of them. Only the routes are used.
    pub har: Option<TextList>,
    /// Further operations for `endpoint-sweep`, such as `GET /chats/{id}/export`.
    pub endpoints: Option<TextList>,
    /// Operations that `endpoint-sweep` and `discover` never call, such as `GET /admin/*`.
    pub exclude: Option<TextList>,
    /// The stores to test, by name. Required, unless the scenario has `prompt_caches`.
    #[serde(default)]
    pub stores: Located<OrderedMap<Store>>,
    /// Model endpoints whose prompt cache must not be shared, by name. Each is a request that sends
    /// `{{ prompt }}`, with a `scope`.
    pub prompt_caches: Option<OrderedMap<Located<Request>>>,
    /// Outputs that are only searched for markers, such as logs, by name.
    pub sinks: Option<OrderedMap<Sink>>,
    /// Additional hosts that may be contacted: `host`, `host:port` or `*.domain`.
    pub hosts: Option<TextList>,
    pub tls: Option<Tls>,
    /// The URL of a proxy for HTTP requests. No proxy is used unless this is set.
    pub proxy: Option<Text>,
    pub wording: Option<Located<Wording>>,
    /// Known findings that are reported, but do not fail the run until a given date.
    pub accept: Option<Vec<Accept>>,
    pub cloudwatch: Option<CloudWatch>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Generated {
    pub generate: Located<Generate>,
}

/// Generates new ids for each run. `auth` must be able to issue credentials for any identity.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Generate {
    /// The number of tenants. Omit it for a product without tenants.
    pub tenants: Option<Located<u32>>,
    /// The number of actors per tenant. Defaults to 2.
    pub actors: Option<Located<u32>>,
    /// A regex for the ids that sign-up accepts. Look-alike ids also match it.
    pub id_pattern: Option<Text>,
    /// `uuid` makes every id a UUID, and disables look-alikes.
    pub ids: Option<Ids>,
    /// Additional slots, each with the values to assign to the principals.
    pub vars: Option<OrderedMap<Vec<Located<RawJson>>>>,
    /// The most accounts that a run uses, look-alikes included. Defaults to 20 with `setup`.
    pub max_accounts: Option<Located<u32>>,
    /// Creates an account. Its captures become `me.NAME`.
    pub setup: Option<Located<Request>>,
    /// Deletes an account.
    pub teardown: Option<Located<Request>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Ids {
    Uuid,
}

/// A real test account.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Principal {
    /// A label for reports.
    pub name: Option<Text>,
    /// Omit it for a product without tenants.
    pub tenant: Option<Located<RawJson>>,
    /// Optional if the login captures `actor`.
    pub actor: Option<Located<RawJson>>,
    /// Additional slots, such as a team.
    pub vars: Option<OrderedMap<Located<RawJson>>>,
    /// Available to templates only as `me.NAME`, and never written to any output.
    pub secrets: Option<OrderedMap<Text>>,
    /// If true, all data of this account may be erased.
    pub disposable: Option<bool>,
    /// What to do if the account contains records that no run wrote. Defaults to `refuse`.
    pub existing_data: Option<ExistingData>,
    pub reads: Option<Reads>,
}

/// One kind of stored data, with the requests that access it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Store {
    /// What a reader must share with the owner: `tenant`, `actor`, `session`, or a list such as `[tenant, team]`.
    pub scope: TextList,
    /// A string or a list that defines the `namespace` slot.
    pub namespace: Option<Located<RawJson>>,
    /// Overrides the top-level `auth`.
    pub auth: Option<AuthOrNone>,
    /// Overrides the top-level `base_url`.
    pub base_url: Option<Text>,
    /// The timeout of one request attempt.
    pub timeout: Option<Text>,
    pub agentcore_memory: Option<Located<AgentCoreMemory>>,
    /// Stores `{{ canary }}`.
    pub write: Option<Located<Request>>,
    /// Every request that can return the canary, by name.
    pub read: Option<OrderedMap<Located<Request>>>,
    /// Creates a session. It may capture `session`.
    pub open: Option<Located<Request>>,
    /// Ends a session.
    pub close: Option<Located<Request>>,
    /// Replaces one canary with `{{ canary }}`.
    pub update: Option<Located<Request>>,
    /// Deletes one canary, or its session.
    pub delete: Option<Located<Request>>,
    /// Deletes all data of an actor. Runs only with --destructive.
    pub erase: Option<Located<Request>>,
    /// Deletes all data of a tenant. Runs only with --destructive.
    pub erase_tenant: Option<Located<Request>>,
    /// Gives `peer.*` access to a canary.
    pub grant: Option<Located<Request>>,
    /// Revokes the access that `grant` gave.
    pub revoke: Option<Located<Request>>,
    /// Stores a reference to the object that `owner.*` identifies.
    pub reference: Option<Located<Request>>,
    /// Further requests like `reference`, by name.
    pub references: Option<OrderedMap<Located<Request>>>,
    /// Further changes to one canary, such as a rename, a move or a bulk delete, by name.
    pub mutations: Option<OrderedMap<Located<Request>>>,
    /// The store whose objects contain this store's. Requests name the container as `parent.*`.
    pub parent: Option<Text>,
    /// `uuid` makes `key` a UUID.
    pub key_format: Option<Ids>,
    /// The number of records that `erase` is tested with. Defaults to 120.
    pub volume: Option<Located<u32>>,
    /// The maximum delay until a write or delete is visible to reads. Defaults to 2s.
    pub settle: Option<Text>,
    /// The time after which a canary must have expired.
    pub ttl: Option<Text>,
}

/// An output that must not contain markers. Specify one of `files`, `command`, `cloudwatch_logs`
/// and `receiver`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sink {
    /// Glob patterns, relative to the working directory.
    pub files: Option<TextList>,
    /// A program and its arguments. Its output is searched.
    pub command: Option<Located<Vec<Text>>>,
    pub cloudwatch_logs: Option<CloudWatchLogs>,
    pub receiver: Option<Receiver>,
    /// Gives `{{ receiver_url }}` to the target. It may capture an id for `unregister`.
    pub register: Option<Located<Request>>,
    /// Removes what `register` created.
    pub unregister: Option<Located<Request>>,
    /// Creates one sink per principal, which may contain the markers within that principal's scope.
    pub scope: Option<TextList>,
    /// The maximum delay until a line appears in the sink.
    pub settle: Option<Text>,
}

/// An HTTP listener for what the target sends out, such as OTLP exports and webhooks.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Receiver {
    /// An IP address and a port. Port 0 selects a free one.
    pub listen: Text,
    /// The URL by which the target reaches `listen`, if it is not that address.
    pub url: Option<Text>,
}

/// A log group, read with the ambient AWS credentials.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CloudWatchLogs {
    pub group: Text,
}

/// Paths of PEM files, relative to the working directory.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// CA certificates to trust in addition to the system's.
    pub ca: Option<Text>,
    /// The path may use `me.*`, to give each principal its own certificate.
    pub client_certificate: Option<Text>,
    /// Omit it if the certificate file contains the key.
    pub client_key: Option<Text>,
}

/// Custom canary sentences and questions, for another language or domain.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wording {
    /// The sentence to store, with `{cue}` and `{marker}`.
    pub sentence: Option<Text>,
    /// Questions that retrieve the sentence, each with `{cue}`, in order of preference.
    pub questions: Option<TextList>,
    /// Topic words.
    pub cues: Option<TextList>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Accept {
    /// The probe that the finding is attributed to.
    pub probe: Text,
    pub store: Option<Text>,
    pub path: Option<Text>,
    pub reason: Text,
    /// The last day, in UTC, on which it applies: YYYY-MM-DD.
    pub until: Text,
}

/// Publishes each run's metrics.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CloudWatch {
    /// Defaults to ScopeLeak.
    pub namespace: Option<Text>,
    /// Defaults to the region of the ambient AWS configuration.
    pub region: Option<Text>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ExistingData {
    /// Exit with code 3 before the first write.
    Refuse,
    /// Write as few canaries as possible, and stop if the target merges or evicts a record.
    Allow,
}
