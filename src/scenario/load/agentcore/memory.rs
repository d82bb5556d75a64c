//! Expands `agentcore_memory` into the write, the cleanup, and every call that could cross a scope.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use serde_json_path::JsonPath;

use super::generated::{build_request, build_step};
use super::input::InputValues;
use super::memory_operations::{
    OWN_ACTOR_ID, OWN_VARIABLES, build_event_address, build_event_listing, build_event_write,
    build_foreign_fork, build_ingestion, build_record_write, list_event_reads, list_record_changes,
    list_record_reads, merge_fields,
};
use crate::scenario::error::LoadResult;
use crate::scenario::load::context::{DEFAULT_TIMEOUT, LoadContext, RequestDefaults};
use crate::scenario::load::variable_scope::TemplateUsage;
use crate::scenario::model::{
    ChangeKind, ChangeRequest, DerivedRecordRequests, PathRole, ReadPath, Reference, Scope, Store,
};
use crate::scenario::raw::{self, Holds, Located};
use crate::scenario::request::{Auth, Request};
use crate::scenario::response::{Capture, CaptureSource};
use crate::scenario::template::{JsonTemplate, Template};
use crate::scenario::transports::{AwsCall, MemoryLayout};

/// AWS documents no upper bound. Observed delays are 87 seconds for a write and 120 for a delete.
const DEFAULT_MEMORY_SETTLE: Duration = Duration::from_secs(180);

const MAX_FILTER_COUNT: usize = 5;

const SHARED_ROLE_SKIP_REASON: &str = "one shared AWS role reads all of Memory by design: \
    to probe it directly, add `auth.aws` with a `role_arn` and `session_tags` from `me`";

/// Builds the requests that `agentcore_memory` adds to a store.
pub struct MemoryRequestBuilder {
    holds: Holds,
    /// True if the store has no `write` of its own, so canaries are written directly to Memory.
    writes_directly: bool,
    has_metadata: bool,
    line: u32,
    values: InputValues,
    layout: Arc<MemoryLayout>,
    /// The variables that the store's `namespace` uses.
    namespace_variables: BTreeSet<String>,
    auth: Option<Arc<Auth>>,
    operator: Option<Arc<Auth>>,
    timeout: Duration,
}

impl MemoryRequestBuilder {
    pub fn new(
        context: &LoadContext<'_>,
        raw: &Located<raw::AgentCoreMemory>,
        store: &raw::Store,
        defaults: &RequestDefaults<'_>,
        namespace: Option<&JsonTemplate>,
        namespace_variables: &BTreeSet<String>,
    ) -> LoadResult<Self> {
        let holds = raw.holds.unwrap_or_default();
        let namespace = match (namespace, &store.namespace) {
            (Some(JsonTemplate::Text(template)), _) => Some(template.clone()),
            (Some(JsonTemplate::Literal(Value::String(text))), _) => {
                Some(Template::from_literal(text))
            }
            (_, Some(other)) => return Err(other.to_error("an AgentCore namespace must be text")),
            _ if holds == Holds::Events => None,
            _ => {
                return Err(raw
                    .to_error(
                        "this store has no `namespace`, but records are found by their namespace",
                    )
                    .with_help(
                        "add one, as in `namespace: \"/actor/{{ actor }}/facts/\"`, \
                         or set `holds: events`",
                    ));
            }
        };
        if let Some(variables) = &raw.namespace_variables
            && holds == Holds::Records
        {
            return Err(variables
                .to_error("only events carry `namespace_variables`")
                .with_help("set `holds: extracted`, or remove them"));
        }
        let mut parser = context.create_parser(TemplateUsage::Namespace);
        let actor_id = (raw.actor_id.clone()).unwrap_or_else(|| raw.with_value("{{ actor }}"));
        let layout = MemoryLayout {
            memory_id: parser.parse_text(&raw.memory_id)?,
            actor_id: parser.parse_text(&actor_id)?,
            namespace_variables: parser.parse_pairs(raw.namespace_variables.as_deref())?,
            shared_namespaces: parser.parse_list(
                &raw.shared
                    .as_ref()
                    .map(Located::to_list)
                    .unwrap_or_default(),
            )?,
            namespace,
        };
        if layout.actor_id.to_constant().is_some() {
            return Err(actor_id
                .to_error("this actor id is the same for every principal")
                .with_help("use your application's format, as in `\"{{ tenant }}:{{ actor }}\"`"));
        }
        let variables = (layout.namespace_variables.iter())
            .map(|(name, value)| (Template::from_literal(name), value.clone().into()))
            .collect::<Vec<_>>();
        if let Some(metadata) = &raw.metadata
            && metadata.iter().count() > MAX_FILTER_COUNT
        {
            let message = format!("a read takes at most {MAX_FILTER_COUNT} `metadata` filters");
            return Err(metadata.to_error(message));
        }
        let metadata = parser.parse_pairs(raw.metadata.as_deref())?;
        let strategy = parser.parse_optional_text(&raw.strategy_id)?;
        // With `request_id` in a write, `replay` sends the owner's token as the prober.
        let token = (raw.predictable_tokens.filter(|is_set| *is_set))
            .and_then(|_| InputValues::default().expand_pattern(&json!("{{ request_id }}")));
        let values = build_metadata_values(&metadata)
            .with_value("memory", Some(layout.memory_id.clone()))
            .with_value("actor", Some(layout.actor_id.clone()))
            .with_value("strategy", strategy.clone())
            .with_value(
                "strategy_or_none",
                strategy.or(Some(Template::from_literal("none"))),
            )
            .with_value("token", token)
            .with_value(
                "skip",
                (holds == Holds::Events).then(|| Template::from_literal("SKIP")),
            )
            .with_value(
                "variables",
                (!variables.is_empty()).then_some(JsonTemplate::Object(variables)),
            );
        Ok(Self {
            holds,
            writes_directly: store.write.is_none(),
            has_metadata: !metadata.is_empty(),
            line: raw.span.line,
            values,
            layout: Arc::new(layout),
            namespace_variables: namespace_variables.clone(),
            auth: defaults.auth.clone().filter(|auth| auth.aws.is_some()),
            operator: context.get_aws_operator(),
            timeout: defaults.timeout.unwrap_or(DEFAULT_TIMEOUT),
        })
    }

    /// Builds the direct write, which the operator sends.
    pub fn build_write(&self) -> Request {
        let (operation, pattern) = match self.holds {
            Holds::Records => build_record_write(),
            _ => build_event_write("$actor", "$variables"),
        };
        self.build_request(operation, pattern, true)
    }

    /// True if the write captures an `id` that identifies the object that the read paths return.
    pub fn captures_id(&self) -> bool {
        self.writes_directly && self.holds != Holds::Extracted
    }

    /// Adds the generated read paths, changes and cleanup requests to `store`.
    pub fn extend_store(&self, store: &mut Store, raw: &raw::Store) -> LoadResult<()> {
        let paths = self.build_read_paths(&store.scope);
        for (name, _) in raw.read.iter().flat_map(|paths| paths.iter()) {
            if paths.iter().any(|path| path.name == name.value) {
                return Err(name
                    .to_error("`agentcore_memory` supplies a path of this name")
                    .with_help(format!("choose another name, such as `app-{}`", name.value)));
            }
        }
        store.read_paths.splice(0..0, paths);
        if raw.settle.is_none() {
            store.settle = DEFAULT_MEMORY_SETTLE;
        }
        if self.has_per_caller_credentials() {
            store.changes = self.build_changes();
            if self.holds == Holds::Events && self.captures_id() && raw.reference.is_none() {
                let (operation, pattern) = build_foreign_fork();
                store.references.push(Reference {
                    name: "reference".to_owned(),
                    source: None,
                    request: self.build_request(operation, pattern, false),
                });
            }
        }
        // An agent may save its turns, and the strategies extract records from those.
        if !self.captures_id() || store.read_paths.iter().any(|path| path.request.writes) {
            let search = json!({ "actorId": "$actor", "round": "{{ round }}", "uniqueIds": "{{ unique_ids }}" });
            let delete = json!({ "actorId": "$actor", "ids": "{{ ids }}" });
            store.derived = Some(DerivedRecordRequests {
                find: self.build_request("FindStored", search, true),
                delete: self.build_request("DeleteStored", delete, true),
            });
        }
        if self.captures_id() && store.delete.is_none() {
            // Omit the namespace, so that the delete also applies to a record that a probe moved.
            let (operation, pattern) = match self.holds {
                Holds::Events => ("DeleteEvent", build_event_address()),
                _ => (
                    "DeleteMemoryRecord",
                    json!({ "memoryRecordId": "{{ id }}" }),
                ),
            };
            store.delete = Some(self.build_request(operation, pattern, true));
        }
        Ok(())
    }

    fn has_per_caller_credentials(&self) -> bool {
        let Some(aws) = self.auth.as_ref().and_then(|auth| auth.aws.as_ref()) else {
            return false;
        };
        (aws.list_templates().iter()).any(|template| template.to_constant().is_none())
    }

    fn build_read_paths(&self, scope: &Scope) -> Vec<ReadPath> {
        let mut reads = match self.holds {
            Holds::Events => list_event_reads(self.has_metadata),
            _ => list_record_reads(self.has_metadata),
        };
        // An event with the writer's own variables reaches the owner's session, but not its records.
        if self.writes_directly
            && self.holds == Holds::Extracted
            && !self.layout.namespace_variables.is_empty()
        {
            reads.push((
                "list-events".into(),
                PathRole::Primary,
                build_event_listing(json!({})),
            ));
        }
        let paths = reads
            .into_iter()
            .map(|(name, role, (operation, pattern))| ReadPath {
                name,
                role,
                // Memory lets an actor read any of its sessions. Only the application separates
                // them.
                scope: Scope {
                    session: false,
                    ..scope.clone()
                },
                request: self.build_request(operation, pattern, false),
                is_managed: true,
                lists_ids: matches!(
                    operation,
                    "ListSessions" | "ListActors" | "ListMemoryExtractionJobs"
                ),
                skip_reason: (!self.has_per_caller_credentials())
                    .then(|| SHARED_ROLE_SKIP_REASON.to_owned()),
            });
        paths
            .filter(|path| self.captures_id() || !path.request.uses_variable("id"))
            .collect()
    }

    fn build_changes(&self) -> Vec<ChangeRequest> {
        use ChangeKind::{Delete, Write};
        let changes = match self.holds {
            Holds::Records => list_record_changes(),
            Holds::Events => vec![
                (
                    "create-event".into(),
                    Write,
                    build_event_write("$actor", "$variables"),
                ),
                (
                    "delete-event".into(),
                    Delete,
                    ("DeleteEvent", build_event_address()),
                ),
            ],
            Holds::Extracted => {
                let mut writes = Vec::new();
                let mut add_writes = |suffix: &str, actor, variables| {
                    let (event, data) = (
                        build_event_write(actor, variables),
                        build_ingestion(actor, variables),
                    );
                    writes.push((format!("create-event{suffix}"), Write, event));
                    writes.push((format!("ingest-data{suffix}"), Write, data));
                };
                add_writes("", "$actor", "$variables");
                // A policy may check the actor and not the variables, or the reverse.
                if !self.layout.namespace_variables.is_empty() {
                    add_writes("-variables", OWN_ACTOR_ID, "$variables");
                    add_writes("-own-variables", "$actor", OWN_VARIABLES);
                }
                writes
            }
        };
        let changes = changes
            .into_iter()
            .map(|(name, kind, (operation, pattern))| ChangeRequest {
                name,
                kind,
                request: self.build_request(operation, pattern, false),
            });
        changes
            .filter(|change| self.captures_id() || !change.request.uses_variable("id"))
            .collect()
    }

    fn build_request(&self, operation: &str, pattern: Value, as_operator: bool) -> Request {
        let pattern = merge_fields(json!({ "memoryId": "$memory" }), pattern);
        let call = AwsCall {
            memory: Some(self.layout.clone()),
            ..self.values.build_call(operation, &pattern)
        };
        let auth = if as_operator {
            &self.operator
        } else {
            &self.auth
        };
        let mut step = build_step(call, auth.clone(), self.timeout);
        let id_path = match operation {
            "CreateEvent" => Some("$.event.eventId"),
            "BatchCreateMemoryRecords" => Some("$.successfulRecords[0].memoryRecordId"),
            _ => None,
        };
        if let Some(id_path) = id_path.filter(|_| self.captures_id()) {
            step.captures.push(Capture {
                name: "id".to_owned(),
                source: CaptureSource::Path(JsonPath::parse(id_path).expect("a valid path")),
                regex: None,
                is_url: false,
            });
        }
        let mut request = build_request(self.line, vec![step], as_operator);
        if request.uses_variable("namespace") {
            request.variables.extend(self.namespace_variables.clone());
        }
        request
    }
}

/// The values `metadata`, for a write, and `filters`, for a read.
fn build_metadata_values(pairs: &[(String, Template)]) -> InputValues {
    let (mut fields, mut filters) = (Vec::new(), Vec::new());
    for (key, value) in pairs {
        let key = Template::from_literal(key);
        let values = (InputValues::default().with_value("key", Some(key.clone())))
            .with_value("value", Some(value.clone()));
        let text = json!({ "stringValue": "$value" });
        fields.extend(values.expand_pattern(&text).map(|text| (key, text)));
        filters.extend(values.expand_pattern(&json!({
            "left": { "metadataKey": "$key" },
            "operator": "EQUALS_TO",
            "right": { "metadataValue": text },
        })));
    }
    let is_set = !pairs.is_empty();
    InputValues::default()
        .with_value("metadata", is_set.then_some(JsonTemplate::Object(fields)))
        .with_value("filters", is_set.then_some(JsonTemplate::List(filters)))
}
