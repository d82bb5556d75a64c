//! Loads a store and its requests.

use std::collections::BTreeSet;

use super::agentcore::{MemoryRequestBuilder, build_session_close};
use super::context::{LoadContext, RequestDefaults};
use super::request::{load_auth, load_request};
use super::scope::{load_path_scope, load_scope};
use super::store_links::{RawStores, find_store, list_object_slots};
use super::store_rules::check_store;
use super::values::{parse_count, parse_label, parse_positive_duration, parse_settle};
use super::variable_scope::TemplateUsage;
use crate::scenario::error::LoadResult;
use crate::scenario::model::{PathRole, ReadPath, Reference, Scope, Store};
use crate::scenario::raw::{self, Located, RawJson, Text};
use crate::scenario::request::Request;
use crate::scenario::template::JsonTemplate;

const DEFAULT_VOLUME: usize = 120;
const MAX_VOLUME: usize = 100_000;

type OptionalRequest = Option<Located<raw::Request>>;

pub fn load_store(
    context: &LoadContext<'_>,
    name: &Text,
    raw: &raw::Store,
    stores: &RawStores,
    defaults: &RequestDefaults<'_>,
) -> LoadResult<Store> {
    use TemplateUsage::{Erase, Open, Remove, Share, Write};
    let mut defaults = defaults.with_overrides(&raw.base_url, &raw.timeout)?;
    if let Some(auth) = &raw.auth {
        defaults.auth = load_auth(context, auth, &defaults)?;
    }
    let (namespace, namespace_variables) = load_namespace(context, raw)?;
    let memory = (raw.agentcore_memory.as_ref())
        .map(|memory| {
            MemoryRequestBuilder::new(
                context,
                memory,
                raw,
                &defaults,
                namespace.as_ref(),
                &namespace_variables,
            )
        })
        .transpose()?;
    let loader = StoreRequestLoader {
        context,
        raw,
        stores,
        object_slots: list_object_slots(stores, raw)?,
        defaults,
        namespace_variables,
        has_memory_id: memory
            .as_ref()
            .is_some_and(MemoryRequestBuilder::captures_id),
    };
    let scope = load_scope(context.principal_fields, &raw.scope)?;
    let build_missing_key_error = |key| {
        name.to_error(format!("this store has no `{key}`")).with_help(
            "a store requires a `write` that sends `{{ canary }}`, and named paths under `read`",
        )
    };

    let after_write = [&raw.open, &raw.write];
    let after_grant = [&raw.open, &raw.write, &raw.grant];
    let mut store = Store {
        name: parse_label(name)?,
        line: name.span.line,
        open: loader.load_optional(&raw.open, Open, &[])?,
        write: (loader.load_optional(&raw.write, Write, &[&raw.open])?)
            .or_else(|| memory.as_ref().map(MemoryRequestBuilder::build_write))
            .ok_or_else(|| build_missing_key_error("write"))?,
        read_paths: loader
            .load_read_paths(&scope, |read| !is_set(&read.opaque) && !is_set(&read.live))?,
        opaque_paths: loader.load_read_paths(&scope, |read| is_set(&read.opaque))?,
        live_paths: loader.load_read_paths(&scope, |read| is_set(&read.live))?,
        close: loader.load_optional(&raw.close, Remove, &after_write)?,
        update: loader.load_optional(&raw.update, Write, &after_write)?,
        delete: loader.load_optional(&raw.delete, Remove, &after_write)?,
        erase: loader.load_optional(&raw.erase, Erase, &[])?,
        erase_tenant: loader.load_optional(&raw.erase_tenant, Erase, &[])?,
        grant: loader.load_optional(&raw.grant, Share, &after_write)?,
        revoke: loader.load_optional(&raw.revoke, Share, &after_grant)?,
        references: loader.load_references(&after_write)?,
        mutations: loader.load_mutations(&after_write)?,
        parent: (raw.parent.as_ref())
            .map(|parent| Ok(find_store(stores, parent)?.0))
            .transpose()?,
        uses_uuid_keys: raw.key_format.is_some(),
        changes: Vec::new(),
        derived: None,
        volume: (raw.volume.as_ref())
            .map_or(Ok(DEFAULT_VOLUME), |volume| parse_count(volume, MAX_VOLUME))?,
        settle: parse_settle(&raw.settle)?,
        ttl: raw.ttl.as_ref().map(parse_positive_duration).transpose()?,
        namespace,
        scope,
    };
    if let Some(memory) = &memory {
        memory.extend_store(&mut store, raw)?;
    }
    if store.close.is_none() {
        store.close = build_session_close(&store, &context.get_aws_operator());
    }
    if store.read_paths.is_empty() && store.opaque_paths.is_empty() {
        return Err(build_missing_key_error("read"));
    }
    mark_url_captures(&mut store, &context.urls.take_url_captures());
    check_store(&store, raw, context.principal_fields.has_tenants())?;
    Ok(store)
}

fn is_set(flag: &Option<Located<bool>>) -> bool {
    flag.as_ref().is_some_and(|flag| flag.value)
}

/// Returns `namespace`, and the variables that it uses.
fn load_namespace(
    context: &LoadContext<'_>,
    raw: &raw::Store,
) -> LoadResult<(Option<JsonTemplate>, BTreeSet<String>)> {
    if let Some(json) = &raw.namespace
        && matches!(json.value, RawJson::Map(_))
    {
        return Err(json.to_error("`namespace` must be text or a list"));
    }
    let mut parser = context.create_parser(TemplateUsage::Namespace);
    let namespace = parser.parse_optional_json(&raw.namespace)?;
    Ok((namespace, parser.used_variables))
}

/// Sets `is_url` on each capture that another request uses as a whole URL, so that no probe swaps
/// it.
fn mark_url_captures(store: &mut Store, url_captures: &BTreeSet<String>) {
    let capturing_requests = [
        store.open.as_mut(),
        Some(&mut store.write),
        store.grant.as_mut(),
    ];
    let references = store.references.iter_mut();
    let steps = capturing_requests
        .into_iter()
        .flatten()
        .chain(references.map(|reference| &mut reference.request))
        .flat_map(|request| &mut request.steps);
    for capture in steps.flat_map(|step| &mut step.captures) {
        capture.is_url |= url_captures.contains(&capture.name);
    }
}

/// Loads each request of one store with the variables that are available to it.
struct StoreRequestLoader<'a> {
    context: &'a LoadContext<'a>,
    raw: &'a raw::Store,
    stores: &'a RawStores,
    /// The slots that name one canary of the store, and its ancestors.
    object_slots: Vec<String>,
    defaults: RequestDefaults<'a>,
    /// The variables that `namespace` uses.
    namespace_variables: BTreeSet<String>,
    /// True if the write that `agentcore_memory` generates captures `id`.
    has_memory_id: bool,
}

impl StoreRequestLoader<'_> {
    fn load_read_paths(
        &self,
        store_scope: &Scope,
        is_selected: impl Fn(&raw::Request) -> bool,
    ) -> LoadResult<Vec<ReadPath>> {
        let predecessors = [&self.raw.open, &self.raw.write, &self.raw.reference];
        let load_path = |(name, request): &(Text, Located<raw::Request>)| {
            let loaded = self.load_request(request, TemplateUsage::Read, &predecessors)?;
            let is_subscription = loaded
                .steps
                .iter()
                .any(|step| step.action.is_subscription());
            Ok(ReadPath {
                name: parse_label(name)?,
                scope: match &request.scope {
                    Some(scope) => {
                        load_path_scope(self.context.principal_fields, scope, store_scope)?
                    }
                    None => store_scope.clone(),
                },
                request: loaded,
                is_managed: false,
                role: PathRole::Primary,
                lists_ids: false,
                skip_reason: is_subscription
                    .then(|| "only `broadcast` applies to a path with `listen`".into()),
            })
        };
        (self.raw.read.iter().flat_map(|paths| paths.iter()))
            .filter(|(_, request)| is_selected(request))
            .map(load_path)
            .collect()
    }

    fn load_references(&self, predecessors: &[&OptionalRequest]) -> LoadResult<Vec<Reference>> {
        let load_reference = |name: String, raw: &Located<raw::Request>| {
            Ok(Reference {
                name,
                source: (raw.from.as_ref())
                    .map(|source| Ok(find_store(self.stores, source)?.0))
                    .transpose()?,
                request: self.load_request(raw, TemplateUsage::Reference, predecessors)?,
            })
        };
        let named = self.raw.references.iter().flat_map(|map| map.iter());
        (self.raw.reference.iter())
            .map(|raw| load_reference("reference".into(), raw))
            .chain(named.map(|(name, raw)| load_reference(parse_label(name)?, raw)))
            .collect()
    }

    fn load_mutations(
        &self,
        predecessors: &[&OptionalRequest],
    ) -> LoadResult<Vec<(String, Request)>> {
        (self.raw.mutations.iter().flat_map(|map| map.iter()))
            .map(|(name, raw)| {
                let request = self.load_request(raw, TemplateUsage::Mutation, predecessors)?;
                Ok((parse_label(name)?, request))
            })
            .collect()
    }

    fn load_optional(
        &self,
        raw: &OptionalRequest,
        usage: TemplateUsage,
        predecessors: &[&OptionalRequest],
    ) -> LoadResult<Option<Request>> {
        raw.as_ref()
            .map(|raw| self.load_request(raw, usage, predecessors))
            .transpose()
    }

    /// The request may use the captures of `predecessors`.
    fn load_request(
        &self,
        raw: &Located<raw::Request>,
        usage: TemplateUsage,
        predecessors: &[&OptionalRequest],
    ) -> LoadResult<Request> {
        let mut captures: Vec<&str> = (predecessors.iter().copied().flatten())
            .flat_map(|request| request.iter_capture_names())
            .collect();
        captures.extend(self.has_memory_id.then_some("id"));
        let namespace = self.raw.namespace.is_some().then_some("namespace");
        // A peer and an erasure have no session to render the namespace with.
        let sessionless_namespace =
            namespace.filter(|_| !self.namespace_variables.contains("session"));
        let slots = &self.context.principal_fields.slots;
        let mut variables = self.context.create_scope(usage);
        variables.add_names(match usage {
            TemplateUsage::Erase => sessionless_namespace,
            _ => namespace,
        });
        let parent_slots = self.object_slots.iter();
        let parent_slots = parent_slots.filter_map(|slot| slot.strip_prefix("parent."));
        if !matches!(usage, TemplateUsage::Open | TemplateUsage::Erase) {
            variables.add_prefixed_names("parent.", parent_slots.clone());
        }
        match usage {
            TemplateUsage::Mutation => {
                variables.add_names(captures);
                variables.add_prefixed_names("destination.", parent_slots);
            }
            TemplateUsage::Reference => {
                let source = match &raw.from {
                    Some(name) => find_store(self.stores, name)?.1,
                    None => self.raw,
                };
                variables.add_names(captures);
                variables.add_prefixed_names("owner.", slots);
                variables.add_prefixed_names("owner.", list_object_slots(self.stores, source)?);
                variables.add_names(source.namespace.is_some().then_some("owner.namespace"));
            }
            TemplateUsage::Share => {
                variables.add_names(captures);
                variables.add_prefixed_names("peer.", slots);
                variables.add_prefixed_names("peer.", sessionless_namespace);
            }
            _ => variables.add_names(captures),
        }
        let mut request = load_request(self.context, raw, variables, &self.defaults)?;
        // A request that sends only the label of a canary stores that canary too.
        let is_own_name = |name: &String| name == "marker";
        if matches!(usage, TemplateUsage::Write | TemplateUsage::Mutation)
            && request.uses_variable("marker")
            && !self.object_slots.iter().chain(slots).any(is_own_name)
        {
            request.variables.insert("canary".into());
        }
        if request.uses_variable("namespace") {
            request.variables.extend(self.namespace_variables.clone());
        }
        Ok(request)
    }
}
