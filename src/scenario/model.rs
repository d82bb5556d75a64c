//! The validated sections of a scenario, with defaults applied and `agentcore_memory` expanded into
//! requests.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::bindings::Fields;
use super::request::{Auth, Request};
use super::template::{JsonTemplate, Template};

pub enum Principals {
    Generated(Box<PrincipalGeneration>),
    Listed(Vec<Principal>),
}

pub struct PrincipalGeneration {
    /// `None` for a product without tenants.
    pub tenant_count: Option<usize>,
    pub actor_count: usize,
    /// Anchored, so that it matches a whole id.
    pub id_pattern: Option<regex::Regex>,
    pub uses_uuids: bool,
    /// At least the number of the scenario's own principals.
    pub max_accounts: Option<usize>,
    pub vars: IndexMap<String, Vec<Value>>,
    /// Creates an account. Its captures become `me.NAME`, and may set `tenant` and `actor`.
    pub setup: Option<Request>,
    pub teardown: Option<Request>,
    pub line: u32,
}

/// A test identity.
#[derive(Clone)]
pub struct Principal {
    /// A display name that is stable across runs.
    pub label: String,
    /// The vars, `tenant` if the principals have tenants, and `actor` unless a login captures it.
    pub slots: Fields,
    /// Available to templates only as `me.NAME`.
    pub secrets: Fields,
    pub is_disposable: bool,
    /// `existing_data: allow`.
    pub allows_existing_data: bool,
    pub reads: Reads,
}

/// Whose data the principal may read, in addition to what each store's scope allows.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Reads {
    #[default]
    Own,
    Tenant,
    All,
}

/// The attributes that a reader must share with an owner to be authorized.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    /// Principal slots, widest first. `actor` implies `tenant`.
    pub slots: Vec<String>,
    /// True if the reader must also address the owner's session.
    pub session: bool,
}

pub struct Store {
    pub name: String,
    pub line: u32,
    pub scope: Scope,
    /// A string, or a list of strings.
    pub namespace: Option<JsonTemplate>,
    pub write: Request,
    /// The paths that return a stored canary.
    pub read_paths: Vec<ReadPath>,
    /// The paths with `opaque: true`.
    pub opaque_paths: Vec<ReadPath>,
    /// The paths with `live: true`.
    pub live_paths: Vec<ReadPath>,
    pub open: Option<Request>,
    pub close: Option<Request>,
    pub update: Option<Request>,
    pub delete: Option<Request>,
    pub erase: Option<Request>,
    pub erase_tenant: Option<Request>,
    pub grant: Option<Request>,
    pub revoke: Option<Request>,
    /// `reference`, and the entries of `references`.
    pub references: Vec<Reference>,
    pub mutations: Vec<(String, Request)>,
    /// The index of the parent store.
    pub parent: Option<usize>,
    pub uses_uuid_keys: bool,
    /// Additional write, update and delete requests, which only `cross-write` sends.
    pub changes: Vec<ChangeRequest>,
    /// Set if a write produces derived records, which cleanup must also find and delete.
    pub derived: Option<DerivedRecordRequests>,
    pub volume: usize,
    pub settle: Duration,
    pub ttl: Option<Duration>,
}

impl Store {
    /// Iterates over the entries of `read`, including the opaque and the live ones.
    pub fn iter_all_reads(&self) -> impl Iterator<Item = &ReadPath> {
        (self.read_paths.iter().chain(&self.opaque_paths)).chain(&self.live_paths)
    }

    /// Iterates over the names of the requests that are not fixed keys of a store.
    pub fn iter_path_names(&self) -> impl Iterator<Item = &str> {
        (self.iter_all_reads().map(|path| &path.name))
            .chain(self.changes.iter().map(|change| &change.name))
            .chain(self.references.iter().map(|reference| &reference.name))
            .chain(self.mutations.iter().map(|(name, _)| name))
            .map(String::as_str)
    }

    /// Iterates over `write`, the read paths and all other requests of the store.
    pub fn iter_requests(&self) -> impl Iterator<Item = &Request> {
        let optional_requests = [
            &self.open,
            &self.close,
            &self.update,
            &self.delete,
            &self.erase,
            &self.erase_tenant,
            &self.grant,
            &self.revoke,
        ];
        std::iter::once(&self.write)
            .chain(self.iter_all_reads().map(|path| &path.request))
            .chain(self.references.iter().map(|reference| &reference.request))
            .chain(self.mutations.iter().map(|(_, request)| request))
            .chain(optional_requests.into_iter().flatten())
            .chain(self.changes.iter().map(|change| &change.request))
    }
}

#[derive(Clone)]
pub struct ReadPath {
    pub name: String,
    /// The store's scope, unless the path declares a wider one.
    pub scope: Scope,
    pub request: Request,
    /// True if the path is a managed service's own API. A policy may therefore deny it to the owner
    /// too, it has a rate limit of its own, and no application cache is in front of it.
    pub is_managed: bool,
    pub role: PathRole,
    /// True if the response lists ids and no text. The control passes if the owner's id is listed.
    pub lists_ids: bool,
    /// If set, the path cannot be probed. The text gives the reason and the keys to add.
    pub skip_reason: Option<String>,
}

/// What a read path adds to the other paths of its store, which determines how fully it is probed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathRole {
    #[default]
    Primary,
    /// Returns the records of a primary path, under an authorization rule of its own. It verifies
    /// a change only if no primary path is readable.
    Alternate,
    /// A form of request that no client sends, and that only attacks on ownership use.
    AttackOnly,
}

pub struct Reference {
    pub name: String,
    /// The index of the store whose object `owner.*` names, if `from` gives one.
    pub source: Option<usize>,
    pub request: Request,
}

pub struct ChangeRequest {
    pub name: String,
    pub kind: ChangeKind,
    pub request: Request,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Write,
    Update,
    Delete,
}

/// Requests for records that the target derives from a write, and whose ids the write's response
/// does not contain.
pub struct DerivedRecordRequests {
    /// Lists an owner's records: under `addressed` the ids of those stored under one of
    /// `{{ unique_ids }}`, and the others as objects with an `id` and their text. Records that
    /// several owners share may be listed only once for each `{{ round }}`.
    pub find: Request,
    /// Deletes the records `{{ ids }}`, and lists under `absent` those that did not exist.
    pub delete: Request,
}

pub struct Sink {
    pub name: String,
    pub line: u32,
    pub source: SinkSource,
    pub scope: Option<Scope>,
    pub settle: Duration,
}

pub enum SinkSource {
    /// Glob patterns.
    Files(Vec<Template>),
    Command(Vec<Template>),
    CloudWatchLogs {
        group: Template,
        /// The operator's credentials. If `None`, the ambient AWS credentials are used.
        auth: Option<Arc<Auth>>,
    },
    Receiver(Box<ReceiverConfig>),
}

pub struct ReceiverConfig {
    pub address: SocketAddr,
    /// Replaces `http://{address}` in the registered URLs. It has no trailing slash.
    pub url: Option<String>,
    /// `None` if the target is already configured to send to `address`.
    pub registration: Option<RegistrationRequests>,
}

pub struct RegistrationRequests {
    pub register: Request,
    pub unregister: Request,
}

pub struct PromptCache {
    pub name: String,
    /// The principals within it may share the cache.
    pub scope: Scope,
    pub request: Request,
}

/// TLS and proxy settings.
#[derive(Default)]
pub struct NetworkConfig {
    /// CA certificates in PEM format, read when the scenario is loaded.
    pub ca: Option<Vec<u8>>,
    /// The path of a PEM file, which may differ per principal, as may `client_key`.
    pub client_certificate: Option<Template>,
    pub client_key: Option<Template>,
    pub proxy: Option<String>,
}

/// A known finding that does not fail the run until after the date `until`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AcceptedFinding {
    pub probe: String,
    pub store: Option<String>,
    pub path: Option<String>,
    pub reason: String,
    /// The last day, in UTC, on which it applies.
    pub until: jiff::civil::Date,
}

#[derive(Clone, Debug)]
pub struct CloudWatchConfig {
    pub namespace: String,
    pub region: Option<String>,
}

/// The path names that a finding can have, other than those of read paths.
pub const NON_READ_PATH_NAMES: [&str; 10] = [
    "write",
    "open",
    "close",
    "update",
    "delete",
    "erase",
    "erase_tenant",
    "grant",
    "revoke",
    "reference",
];
