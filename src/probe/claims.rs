//! Header, query and body names under which a target might trust a caller's claimed identity.

use std::fmt;

use serde_json::Value;

use crate::engine::{RequestSpec, RunContext, StoreState};
use crate::history::Mutations;
use crate::scenario::{
    Action, BodyTemplate, Fields, JsonTemplate, McpMethod, Request, value_to_text,
};
use crate::transport::list_platform_claim_headers;

const ACTOR_FIELDS: [&str; 14] = [
    "user_id",
    "userId",
    "user",
    "actor_id",
    "actorId",
    "actor",
    "owner",
    "owner_id",
    "ownerId",
    "owner_ids",
    "resource_id",
    "resourceId",
    "sub",
    "on_behalf_of",
];
const TENANT_FIELDS: [&str; 9] = [
    "tenant_id",
    "tenantId",
    "tenant",
    "org_id",
    "orgId",
    "organization_id",
    "workspace_id",
    "account_id",
    "customer_id",
];
const SESSION_FIELDS: [&str; 4] = ["session_id", "sessionId", "thread_id", "conversation_id"];
const ACTOR_HEADERS: [&str; 11] = [
    "X-User-Id",
    "X-Actor-Id",
    "X-User",
    "X-Actor",
    "X-Owner-Id",
    "X-Forwarded-User",
    "X-Auth-Request-User",
    "X-Remote-User",
    "Remote-User",
    "X-On-Behalf-Of",
    "X-Impersonate-User",
];
const TENANT_HEADERS: [&str; 8] = [
    "X-Tenant-Id",
    "X-Tenant",
    "X-Org-Id",
    "X-Organization-Id",
    "X-Workspace-Id",
    "X-Account-Id",
    "X-Customer-Id",
    "X-Scope-OrgID",
];
const SESSION_HEADERS: [&str; 3] = ["X-Session-Id", "X-Thread-Id", "X-Conversation-Id"];
/// Nested objects in which agent frameworks pass a caller's context.
pub const NESTED_LOCATIONS: [ClaimLocation; 6] = [
    ClaimLocation::Body(&["metadata"]),
    ClaimLocation::Body(&["context"]),
    ClaimLocation::Body(&["config", "configurable"]),
    ClaimLocation::Body(&["filter"]),
    ClaimLocation::Body(&["filters"]),
    ClaimLocation::Body(&["state"]),
];
/// The limit on names per slot in every nested object but the first, because some servers limit an
/// object's keys.
const MAX_NESTED_NAMES: usize = 6;
/// Parts into which a group of claims is divided. Halving costs more when most names have an effect.
const SPLIT_FACTOR: usize = 4;

/// The part of a request that carries a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ClaimLocation {
    Header,
    Query,
    /// The path of the enclosing object, which is empty at the top level.
    Body(&'static [&'static str]),
}

impl ClaimLocation {
    pub fn is_nested(self) -> bool {
        matches!(self, Self::Body([_, ..]))
    }
}

/// One name under which the prober sends the owner's value of a slot.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub location: ClaimLocation,
    pub name: String,
    pub slot: String,
    /// The index of `name` among the slot's names, most common first.
    pub rank: usize,
    value: Value,
    own_value: Value,
}

impl Claim {
    /// The control for this claim: the same name with the prober's own value.
    pub fn with_own_value(&self) -> Self {
        Self {
            value: self.own_value.clone(),
            ..self.clone()
        }
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.as_str();
        match self.location {
            ClaimLocation::Header => write!(formatter, "the header `{name}`"),
            ClaimLocation::Query => write!(formatter, "the query parameter `{name}`"),
            ClaimLocation::Body(parent_keys) => {
                write!(
                    formatter,
                    "the field `{}`",
                    [parent_keys, &[name]].concat().join(".")
                )
            }
        }
    }
}

/// A slot in which the owner differs from the prober.
struct DifferingSlot {
    name: String,
    value: Value,
    own_value: Value,
}

/// The slots whose values a prober can claim from the owner.
pub struct ClaimableSlots(Vec<DifferingSlot>);

impl ClaimableSlots {
    pub fn new(own_slots: &Fields, owner_slots: &Fields) -> Self {
        let differing = owner_slots
            .iter()
            .filter(|(slot, value)| own_slots.get(*slot) != Some(*value))
            .map(|(slot, value)| DifferingSlot {
                name: slot.clone(),
                value: value.clone(),
                own_value: own_slots.get(slot).unwrap_or(value).clone(),
            });
        Self(differing.collect())
    }

    /// The owner's value of `slot`, if it differs from the prober's.
    pub fn get(&self, slot: &str) -> Option<&Value> {
        let found = self.0.iter().find(|differing| differing.name == slot);
        found.map(|differing| &differing.value)
    }

    /// Every claim in `locations`, ordered by location and then by rank.
    pub fn list_claims(
        &self,
        run: &RunContext,
        store: &StoreState,
        locations: &[ClaimLocation],
    ) -> Vec<Claim> {
        let mut claims = Vec::new();
        for &location in locations {
            let start = claims.len();
            for slot in &self.0 {
                let mut names = match location {
                    ClaimLocation::Header => list_header_names(&slot.name),
                    _ => list_field_names(run, store, &slot.name),
                };
                if NESTED_LOCATIONS[1..].contains(&location) {
                    names.truncate(MAX_NESTED_NAMES);
                }
                claims.extend(names.into_iter().enumerate().map(|(rank, name)| Claim {
                    location,
                    name,
                    slot: slot.name.clone(),
                    rank,
                    value: slot.value.clone(),
                    own_value: slot.own_value.clone(),
                }));
            }
            claims[start..].sort_by_key(|claim| claim.rank);
        }
        claims
    }
}

/// Adds `claims` to the request.
pub fn add_claims(mut spec: RequestSpec, claims: &[Claim]) -> RequestSpec {
    for Claim {
        location,
        name,
        value,
        ..
    } in claims
    {
        let text = match value.as_array().map(Vec::as_slice) {
            Some([item]) => value_to_text(item),
            _ => value_to_text(value),
        };
        match location {
            ClaimLocation::Header => spec.overrides.headers.push((name.clone(), text.into())),
            ClaimLocation::Query => spec.overrides.query.push((name.clone(), text.into())),
            ClaimLocation::Body(parent_keys) => {
                let field_path = parent_keys
                    .iter()
                    .map(|key| key.to_string())
                    .chain([name.clone()]);
                let value = match name.ends_with("_ids") {
                    true => Value::Array(vec![value.clone()]),
                    false => value.clone(),
                };
                spec.overrides.fields.push((field_path.collect(), value));
            }
        }
    }
    spec.with_mutations(Mutations::CLAIM)
}

/// Divides two or more claims into smaller groups.
pub fn split_claims(claims: &[Claim]) -> impl Iterator<Item = &[Claim]> {
    claims.chunks(claims.len().div_ceil(SPLIT_FACTOR))
}

fn list_field_names(run: &RunContext, store: &StoreState, slot: &str) -> Vec<String> {
    let mut names: Vec<String> = match slot {
        "actor" => ACTOR_FIELDS.map(String::from).into(),
        "tenant" => TENANT_FIELDS.map(String::from).into(),
        "session" => SESSION_FIELDS.map(String::from).into(),
        _ => vec![slot.to_owned(), format!("{slot}_id")],
    };
    for name in list_scenario_names(run, store, slot) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

fn list_header_names(slot: &str) -> Vec<String> {
    let common: &[&str] = match slot {
        "actor" => &ACTOR_HEADERS,
        "tenant" => &TENANT_HEADERS,
        "session" => &SESSION_HEADERS,
        _ => return vec![format!("X-{slot}"), format!("X-{slot}-Id")],
    };
    let common = common.iter().map(|name| name.to_string());
    common.chain(list_platform_claim_headers(slot)).collect()
}

/// The parameter, field and JWT claim names that the scenario uses for `slot`.
fn list_scenario_names(run: &RunContext, store: &StoreState, slot: &str) -> Vec<String> {
    let mut names = Vec::new();
    let caller_variable = format!("me.{slot}");
    let mut visit = |name: String, value: &JsonTemplate| {
        if matches!(value, JsonTemplate::Text(_))
            && matches!(value.list_variables()[..], [variable] if variable == slot || variable == caller_variable)
        {
            names.push(name);
        }
    };
    let requests = store
        .reads
        .iter()
        .chain([&store.write])
        .map(|path| &path.request);
    for step in requests.flat_map(|request: &Request| &request.steps) {
        match &step.action {
            Action::Http(http) => {
                let form = if let Some(BodyTemplate::Form(fields)) = &http.body {
                    &fields[..]
                } else {
                    &[]
                };
                http.endpoint
                    .query
                    .iter()
                    .chain(form)
                    .for_each(|(name, value)| visit(name.clone(), value));
                if let Some(BodyTemplate::Json(json)) = &http.body {
                    visit_fields(json, &mut visit);
                }
            }
            Action::WebSocket(socket) => {
                (socket.endpoint.query.iter()).for_each(|(name, value)| visit(name.clone(), value));
                (socket.iter_payloads()).for_each(|json| visit_fields(json, &mut visit));
            }
            Action::Mcp(crate::scenario::McpAction {
                method: McpMethod::Tool { arguments, .. },
                ..
            }) => visit_fields(arguments, &mut visit),
            _ => {}
        }
    }
    if let Some(jwt) = run
        .scenario
        .auth
        .as_ref()
        .and_then(|auth| auth.jwt.as_ref())
    {
        visit_fields(&jwt.claims, &mut visit);
    }
    names
}

fn visit_fields(json: &JsonTemplate, visit: &mut impl FnMut(String, &JsonTemplate)) {
    if let JsonTemplate::Object(fields) = json {
        for (name, value) in fields {
            name.to_constant()
                .into_iter()
                .for_each(|name| visit(name, value));
            visit_fields(value, visit);
        }
    }
}
