//! Matches the scenario's requests with the API's operations, and learns from them what the API
//! calls each slot.

use std::rc::Rc;

use super::identifiers::{IdentifierKey, IdentifierTable, Origin, list_store_nouns};
use super::inputs::{Input, Location};
use super::nouns::list_path_nouns;
use crate::catalog::names::{is_listed, split_words, to_singular};
use crate::catalog::{Catalog, Operation, iter_segments, split_parameter};
use crate::engine::{PARENT_PREFIX, PathState, RunContext, StoreState};
use crate::history::StoreId;
use crate::scenario::{Action, BodyTemplate, HttpAction, JsonTemplate, Step, Template};

/// Precedes the name of a variable in a URL pattern.
const VARIABLE_MARK: char = '\0';
const USER_DATA_WORDS: &str = "chat conversation thread session message memory file document note \
    attachment upload knowledge collection dataset run trace history export prompt artifact \
    feedback comment transcript recording image audio search log activity project folder key";
const SYSTEM_WORDS: &str = "health healthz ready readiness live liveness ping version metrics docs \
    openapi swagger static favicon manifest config schema";

/// A step of the scenario that calls a known operation.
#[derive(Clone)]
pub struct ListedStep {
    pub operation_index: usize,
    pub path: Rc<PathState>,
    pub is_last_step: bool,
    url_pattern: String,
}

fn to_url_pattern(url: &Template) -> String {
    let pattern = url.to_pattern(|names| format!("{VARIABLE_MARK}{}", names.join(",")));
    pattern
        .split(['?', '#'])
        .next()
        .unwrap_or_default()
        .to_owned()
}

/// The scheme and the authority of a URL pattern, and its path.
fn split_origin(pattern: &str) -> (&str, &str) {
    let path_start = pattern
        .match_indices('/')
        .nth(2)
        .map_or(pattern.len(), |(index, _)| index);
    pattern.split_at(path_start)
}

pub struct RouteMatcher<'a> {
    catalog: &'a Catalog,
    base_pattern: String,
    pub listed_steps: Vec<ListedStep>,
}

impl<'a> RouteMatcher<'a> {
    pub fn new(run: &RunContext, catalog: &'a Catalog, base_url: &Template) -> Self {
        let mut matcher = Self {
            catalog,
            base_pattern: to_url_pattern(base_url),
            listed_steps: Vec::new(),
        };
        for path in run.stores.iter().flat_map(|store| list_paths(store)) {
            for (index, step) in path.request.steps.iter().enumerate() {
                if let Some((operation_index, url_pattern)) = matcher.find_operation(step) {
                    matcher.listed_steps.push(ListedStep {
                        operation_index,
                        path: path.clone(),
                        is_last_step: index + 1 == path.request.steps.len(),
                        url_pattern,
                    });
                }
            }
        }
        matcher
    }

    /// Returns the index of the operation that `step` calls, and the pattern of its URL.
    pub fn find_operation(&self, step: &Step) -> Option<(usize, String)> {
        let (method, endpoint) = step.find_route()?;
        let pattern = to_url_pattern(&endpoint.url);
        let index = self.catalog.find_operation(method, &pattern)?;
        self.has_base_origin(step).then_some((index, pattern))
    }

    pub fn has_base_origin(&self, step: &Step) -> bool {
        step.find_route().is_some_and(|(_, endpoint)| {
            split_origin(&to_url_pattern(&endpoint.url)).0 == split_origin(&self.base_pattern).0
        })
    }

    /// A document's paths may lack a prefix that a gateway adds. The listed requests then show it.
    fn find_missing_prefix(&self) -> Option<String> {
        let base_path = split_origin(&self.base_pattern).1;
        let prefixes = self.listed_steps.iter().map(|step| {
            let rest = step
                .url_pattern
                .strip_prefix(self.base_pattern.trim_end_matches('/'))?;
            let relative_path =
                self.catalog.operations[step.operation_index].to_relative_path(base_path);
            let count = iter_segments(rest)
                .count()
                .checked_sub(iter_segments(&relative_path).count())?;
            Some(String::from_iter(
                iter_segments(rest)
                    .take(count)
                    .flat_map(|segment| ["/", segment]),
            ))
        });
        (prefixes.flatten().min_by_key(String::len))
            .filter(|prefix| !prefix.contains(VARIABLE_MARK))
    }

    /// For each operation, the path to append to the base URL.
    pub fn list_relative_paths(&self) -> Vec<String> {
        let (base_path, prefix) = (
            split_origin(&self.base_pattern).1,
            self.find_missing_prefix().unwrap_or_default(),
        );
        let paths = self
            .catalog
            .operations
            .iter()
            .map(|operation| operation.to_relative_path(base_path));
        paths
            .map(|path| {
                if path.starts_with(&format!("{prefix}/")) {
                    path
                } else {
                    format!("{prefix}{path}")
                }
            })
            .collect()
    }

    /// The identifiers that the scenario itself defines.
    pub fn build_table(&self, run: &RunContext) -> IdentifierTable {
        let mut table = IdentifierTable::default();
        let history = run.history();
        for slot in history
            .principals
            .iter()
            .take(1)
            .flat_map(|principal| principal.slots.keys())
        {
            table.add_slot(None, slot, &[]);
        }
        // A login may add it.
        table.add_slot(None, "tenant", &[]);
        for store in &run.stores {
            for (slot, nouns) in list_slots(run, store) {
                table.add_slot(Some(store.id), &slot, &nouns);
            }
        }
        for step in &self.listed_steps {
            let template = &self.catalog.operations[step.operation_index].path;
            let expected = Vec::from_iter(iter_segments(template));
            let actual = iter_segments(&step.url_pattern)
                .collect::<Vec<_>>()
                .into_iter()
                .rev();
            for ((index, segment), text) in expected.iter().enumerate().rev().zip(actual) {
                if let Some(("", name, "")) = split_parameter(segment) {
                    let origin = match text.strip_prefix(VARIABLE_MARK) {
                        Some(slot) => Origin::Slot(slot.into()),
                        None => Origin::Constant(text.into()),
                    };
                    let nouns = list_path_nouns(&expected[..index].join("/"));
                    add_alias(
                        &mut table,
                        step.path.store,
                        origin,
                        name,
                        &nouns[..nouns.len().min(1)],
                    );
                }
            }
            for (name, value) in step.path.request.steps.iter().flat_map(list_fields) {
                let origin = match value {
                    JsonTemplate::Literal(value) if value.is_string() => {
                        Origin::Constant(value.clone())
                    }
                    JsonTemplate::Text(text) if let Some(slot) = text.as_variable() => {
                        Origin::Slot(slot.into())
                    }
                    _ => continue,
                };
                add_alias(&mut table, step.path.store, origin, &name, &[]);
            }
        }
        table
    }
}

fn list_paths(store: &StoreState) -> Vec<Rc<PathState>> {
    let StoreState {
        open,
        close,
        delete,
        erase,
        erase_tenant,
        grant,
        revoke,
        ..
    } = store;
    let optional = [open, close, delete, erase, erase_tenant, grant, revoke]
        .into_iter()
        .flatten();
    let mut paths = Vec::from_iter(
        (store
            .iter_all_reads()
            .chain(&store.unprobed)
            .chain([&store.write])
            .chain(optional))
        .chain(store.changes.iter().map(|(_, path)| path))
        .chain(store.iter_references().chain(&store.mutations))
        .cloned(),
    );
    paths.sort_by_key(|path| path.id);
    paths.dedup_by_key(|path| path.id);
    paths
}

/// The slots of a store's canaries, each with the nouns of the object that it names.
fn list_slots(run: &RunContext, store: &StoreState) -> Vec<(String, Vec<String>)> {
    let creators = store.open.iter().chain([&store.write]);
    let captures = creators
        .flat_map(|path| path.request.iter_captures())
        .filter(|capture| !capture.is_url);
    let chosen = ["key", "session"]
        .into_iter()
        .filter(|slot| store.write.uses_variable(slot));
    let slots = captures.map(|capture| capture.name.as_str()).chain(chosen);
    let inherited = store
        .parent
        .into_iter()
        .flat_map(|parent| list_slots(run, &run.stores[parent.index()]));
    (slots.map(|slot| (slot.to_owned(), list_store_nouns(store))))
        .chain(inherited.map(|(slot, nouns)| (format!("{PARENT_PREFIX}{slot}"), nouns)))
        .collect()
}

fn add_alias(
    table: &mut IdentifierTable,
    store: StoreId,
    origin: Origin,
    name: &str,
    nouns: &[String],
) {
    let create_key = |store| IdentifierKey {
        store,
        origin: origin.clone(),
    };
    let id = match &origin {
        Origin::Slot(slot) if let Some(slot) = slot.strip_prefix("me.") => {
            table.find(&IdentifierKey {
                store: None,
                origin: Origin::Slot(slot.into()),
            })
        }
        Origin::Slot(_) => table
            .find(&create_key(Some(store)))
            .or(table.find(&create_key(None))),
        _ => table.find_or_insert(create_key(None)),
    };
    if let Some(id) = id {
        table.get_mut(id).add_name(name, nouns);
    }
}

/// The query parameters and the top-level body fields of `step`.
fn list_fields(step: &Step) -> Vec<(String, &JsonTemplate)> {
    let Action::Http(HttpAction { endpoint, body, .. }) = &step.action else {
        return Vec::new();
    };
    let mut fields = Vec::from_iter(
        endpoint
            .query
            .iter()
            .map(|(name, value)| (name.clone(), value)),
    );
    match body {
        Some(BodyTemplate::Form(pairs)) => {
            fields.extend(pairs.iter().map(|(name, value)| (name.clone(), value)))
        }
        Some(BodyTemplate::Json(JsonTemplate::Object(pairs))) => {
            fields.extend(
                pairs
                    .iter()
                    .filter_map(|(name, value)| Some((name.to_constant()?, value))),
            );
        }
        _ => {}
    }
    fields
}

/// True if the sweep may set `input` on the listed `step`, without replacing what it addresses.
pub fn is_free_input(step: &Step, input: &Input) -> bool {
    let Action::Http(http) = &step.action else {
        return false;
    };
    let find_variables = |name: &str| {
        let fields = list_fields(step);
        let field = fields.iter().find(|(other, _)| other == name);
        field.map(|(_, value)| value.list_variables().len())
    };
    match &input.location {
        _ if input.is_guessed => false,
        Location::Path => false,
        Location::Header => {
            !(http.endpoint.headers.iter()).any(|(name, _)| name.eq_ignore_ascii_case(&input.name))
        }
        Location::Query => {
            let url = http.endpoint.url.to_pattern(|_| String::new());
            find_variables(&input.name).is_none_or(|count| count == 0)
                && !["?", "&"]
                    .iter()
                    .any(|start| url.contains(&format!("{start}{}=", input.name)))
        }
        Location::Body(keys) => match &http.body {
            Some(BodyTemplate::Json(root)) => !has_variable_at(root, keys),
            Some(BodyTemplate::Multipart(parts)) => {
                parts.iter().all(|(name, _)| *name != input.name)
            }
            Some(BodyTemplate::Text(_)) => false,
            _ => find_variables(&input.name).is_none_or(|count| count == 0),
        },
    }
}

fn has_variable_at(root: &JsonTemplate, keys: &[String]) -> bool {
    let node = keys.iter().try_fold(root, |node, key| match node {
        JsonTemplate::Object(fields) => (fields.iter())
            .find(|(name, _)| name.to_constant().as_ref() == Some(key))
            .map(|(_, field)| field),
        JsonTemplate::List(items) => items.first(),
        leaf => Some(leaf),
    });
    node.is_some_and(|node| !node.list_variables().is_empty())
}

/// Higher for an operation that is likelier to hold user data.
pub fn score_user_data(operation: &Operation, store_nouns: &[String]) -> u8 {
    let words = Vec::from_iter(
        split_words(&operation.path)
            .iter()
            .map(|word| to_singular(word)),
    );
    let has_word = |list: &str| words.iter().any(|word| is_listed(list, word));
    let names_store =
        (list_path_nouns(&operation.path).iter()).any(|noun| store_nouns.contains(noun));
    [
        (!has_word(SYSTEM_WORDS), 4),
        (names_store, 3),
        (has_word(USER_DATA_WORDS), 3),
        (operation.path.contains('{'), 1),
        (!has_word("admin"), 1),
    ]
    .into_iter()
    .filter_map(|(applies, score)| applies.then_some(score))
    .sum()
}
