//! Groups the operations of a catalogue into resources.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::resource::{Collection, ParentLink, Resource, SessionLink};
use super::route::{Address, Noun, Route};
use super::words::{
    CHAT_WORDS, CONFIGURATION_NOUNS, CONTAINER_NOUNS, CREATE_VERBS, DATA_NOUNS, KEY_FIELDS,
    MESSAGE_NOUNS, REMOVE_VERBS, SESSION_NOUNS, SHARING_WORDS, get_last_noun, has_listed_word,
    is_safe,
};
use crate::catalog::names::{is_id_name, is_listed, split_words};
use crate::catalog::{Operation, OperationClass, SchemaKind};

/// Further collections are ignored, since linking them takes quadratic time.
const MAX_RESOURCES: usize = 250;
const MAX_ANCESTORS: usize = 3;
pub const NO_REMOVAL_REASON: &str = "no operation removes what it creates";

/// An operation that may be called: it is neither hazardous nor excluded.
pub struct ApiOperation {
    pub description: Operation,
    /// Relative to the base URL.
    pub path: String,
    pub route: Route,
}

impl ApiOperation {
    pub fn is_read(&self) -> bool {
        self.description.class == OperationClass::ReadOnly
    }

    pub fn is_removal(&self) -> bool {
        self.description.method == "DELETE" || has_listed_word(&self.route.verbs, REMOVE_VERBS)
    }

    /// True if the response may never end.
    pub fn is_stream(&self) -> bool {
        has_listed_word(
            &self.route.list_words(),
            "stream join watch subscribe observe sse",
        ) || self.is_read()
            && self
                .description
                .response_media_type
                .contains("event-stream")
    }

    pub fn is_chat(&self) -> bool {
        is_listed(CHAT_WORDS, &self.route.last_name) && !self.route.is_item
    }

    pub fn shares_object(&self) -> bool {
        has_listed_word(&self.route.list_words(), SHARING_WORDS)
    }

    fn has_key_field(&self, item_word: &str) -> bool {
        (self.description.iter_fields())
            .any(|(name, ..)| is_listed(KEY_FIELDS, name) || name == item_word)
    }
}

pub struct ApiModel {
    pub operations: Vec<ApiOperation>,
    pub resources: Vec<Resource>,
    /// The value for each configuration noun, such as the id of an agent.
    pub configuration: HashMap<String, String>,
    /// The principals' slots.
    pub slots: Vec<String>,
    /// The headers that the credentials set, in lower case.
    pub credential_headers: Vec<String>,
}

impl ApiModel {
    /// The model has no resources until `find_resources` is called.
    pub fn new<'a>(
        operations: impl Iterator<Item = &'a Operation> + Clone,
        base_url_path: &str,
        slots: Vec<String>,
    ) -> Self {
        let known_words: HashSet<String> = (operations.clone())
            .flat_map(|operation| Route::parse(&operation.path, &HashSet::new()).nouns)
            .map(|noun| noun.last_word().to_owned())
            .collect();
        let operations =
            operations.filter(|operation| !matches!(operation.class, OperationClass::Hazardous(_)));
        let operations = operations.map(|operation| ApiOperation {
            path: operation.to_relative_path(base_url_path),
            route: Route::parse(&operation.path, &known_words),
            description: operation.clone(),
        });
        Self {
            operations: operations.collect(),
            resources: Vec::new(),
            configuration: HashMap::new(),
            slots,
            credential_headers: vec!["authorization".into()],
        }
    }

    pub fn find_configuration(&self, address: &Address) -> Option<&String> {
        let collection_noun = address.collection.as_ref().and_then(|nouns| nouns.last());
        (self
            .configuration
            .get(collection_noun.unwrap_or(&address.noun).last_word()))
        .filter(|_| address.noun.0.len() < 2)
    }

    pub fn find_resources(&mut self, configuration: HashMap<String, String>) {
        self.configuration = configuration;
        let mut by_collection: IndexMap<Vec<Noun>, Vec<usize>> = IndexMap::new();
        for (index, operation) in self
            .operations
            .iter()
            .enumerate()
            .filter(|(_, operation)| may_create(operation))
        {
            by_collection
                .entry(operation.route.nouns.clone())
                .or_default()
                .push(index);
        }
        self.resources = (by_collection.into_iter().take(MAX_RESOURCES))
            .map(|(nouns, operations)| self.build_resource(nouns, operations))
            .collect();
        for index in 0..self.resources.len() {
            self.resources[index].remove_operations =
                self.list_removals(&self.resources[index].collection);
        }
        // A session's parent decides whether it can be opened, so sessions are linked first.
        let (sessions, others): (Vec<_>, Vec<_>) = (0..self.resources.len())
            .partition(|&index| self.resources[index].collection.holds_sessions());
        for index in sessions.into_iter().chain(others) {
            self.link_resource(index);
        }
        self.assign_unique_names();
    }

    fn build_resource(&self, nouns: Vec<Noun>, mut operations: Vec<usize>) -> Resource {
        operations.sort_by_key(|&index| {
            let operation @ ApiOperation {
                description, route, ..
            } = &self.operations[index];
            let is_waiting = has_listed_word(&route.verbs, "wait");
            (
                description.is_deprecated,
                route.is_item,
                operation.is_stream(),
                !is_waiting,
                route.verbs.len(),
            )
        });
        let create = &self.operations[operations[0]];
        operations.retain(|&index| self.operations[index].route.is_item == create.route.is_item);
        let collection = self.build_collection(nouns);
        let item_name = (self.iter_item_parameters(&collection.nouns).next())
            .map(|address| get_last_noun(&address.name));
        let is_keyed = match item_name {
            Some(word) => create.route.is_item || !is_id_name(&word) && create.has_key_field(&word),
            None => create.has_key_field(""),
        };
        Resource {
            name: create.route.last_name.clone(),
            is_chat: create.is_chat(),
            collection,
            create_operations: operations,
            is_keyed,
            ..Resource::default()
        }
    }

    fn iter_item_parameters(&self, nouns: &[Noun]) -> impl Iterator<Item = &Address> {
        (self
            .operations
            .iter()
            .flat_map(|operation| &operation.route.parameters))
        .filter(move |address| address.collection.as_deref() == Some(nouns))
    }

    fn build_collection(&self, nouns: Vec<Noun>) -> Collection {
        let mut names = Vec::from_iter(nouns.last().cloned());
        for address in self.iter_item_parameters(&nouns) {
            if !address.noun.0.is_empty() && !names.contains(&address.noun) {
                names.push(address.noun.clone());
            }
        }
        Collection { nouns, names }
    }

    /// True if the path `nouns` may serve the objects of `collection`, under the same ids.
    pub fn may_serve(&self, nouns: &[Noun], collection: &Collection) -> bool {
        // An object that is created under its parent is often addressed without it.
        let mut own_nouns = collection.nouns.iter();
        let is_shortened = nouns.last() == collection.nouns.last()
            && nouns.iter().all(|noun| own_nouns.any(|own| own == noun));
        is_shortened || !(self.resources.iter()).any(|resource| resource.collection.nouns == nouns)
    }

    fn list_removals(&self, collection: &Collection) -> Vec<usize> {
        let mut indexes: Vec<usize> = (self.operations.iter().enumerate())
            .filter(|(_, operation)| operation.is_removal())
            .filter(|(_, ApiOperation { route, .. })| {
                let is_named = route
                    .nouns
                    .last()
                    .is_some_and(|noun| collection.is_named(noun));
                route.nouns == collection.nouns
                    || is_named && self.may_serve(&route.nouns, collection)
            })
            .map(|(index, _)| index)
            .collect();
        indexes.sort_by_key(|&index| {
            let ApiOperation {
                route, description, ..
            } = &self.operations[index];
            (
                !route.is_item,
                route.nouns != collection.nouns,
                description.is_deprecated,
            )
        });
        indexes
    }

    /// Returns the resource other than `child` that `address` identifies: the one whose path is
    /// nearest to that of `child`.
    fn find_resource(&self, address: &Address, child: usize) -> Option<usize> {
        let child_nouns = &self.resources[child].collection.nouns;
        (self.resources.iter().enumerate())
            .filter(|(index, resource)| {
                *index != child && !resource.is_chat && !resource.remove_operations.is_empty()
            })
            .map(|(index, resource)| (index, &resource.collection))
            .filter(|(_, collection)| match &address.collection {
                Some(nouns) => {
                    *nouns == collection.nouns
                        || collection.is_named_by(address) && self.may_serve(nouns, collection)
                }
                None => collection.is_named_by(address),
            })
            .min_by_key(|(_, collection)| {
                let shared_count = collection
                    .nouns
                    .iter()
                    .zip(child_nouns)
                    .take_while(|(a, b)| a == b)
                    .count();
                (
                    address.collection.as_ref() != Some(&collection.nouns),
                    std::cmp::Reverse(shared_count),
                    collection.nouns.len(),
                )
            })
            .map(|(index, _)| index)
    }

    /// Sets the session and the parent of a resource.
    fn link_resource(&mut self, index: usize) {
        let resource = &self.resources[index];
        let create = &self.operations[resource.create_operations[0]];
        let is_conversation = resource.is_chat || resource.collection.is_listed(MESSAGE_NOUNS);
        let (mut parent, mut session) = (None, None);
        for (address, is_required) in list_addresses(create, is_conversation) {
            let target = self.find_resource(&address, index);
            let is_own_id = !resource.is_chat && resource.collection.is_named_by(&address);
            let is_configured = self.find_configuration(&address).is_some()
                && (target.is_none()
                    || is_conversation
                    || resource.collection.holds_sessions()
                    || session.is_some());
            let has_parent = |target: usize| {
                self.resources[target]
                    .parent
                    .is_some_and(|parent| parent.is_required)
            };
            if is_own_id || is_configured || parent.is_some() {
                continue;
            }
            if address.is_listed(SESSION_NOUNS)
                && (is_required || is_conversation)
                && !target.is_some_and(has_parent)
            {
                session =
                    session.or_else(|| Some(self.build_session_link(&address, target, index)));
            } else if let Some(target) = target
                && session.is_none()
                && (is_required
                    || !resource.is_chat
                        && self.resources[target].collection.is_listed(CONTAINER_NOUNS)
                    || is_conversation && address.is_listed(SESSION_NOUNS))
                && self.may_adopt(target, index)
            {
                parent = Some(ParentLink {
                    resource: target,
                    is_required: is_required || is_conversation,
                    move_operation: None,
                });
            }
        }
        if parent.is_none() && session.is_none() {
            parent = self.find_parent_by_move(index);
        }
        let resource = &mut self.resources[index];
        resource.is_chat |= is_conversation && (session.is_some() || parent.is_some());
        (resource.parent, resource.session) = (parent, session);
    }

    fn may_adopt(&self, parent: usize, child: usize) -> bool {
        let ancestors = self.list_ancestors(parent);
        ancestors.len() < MAX_ANCESTORS && !ancestors.contains(&child)
    }

    fn find_parent_by_move(&self, child: usize) -> Option<ParentLink> {
        let collection = &self.resources[child].collection;
        if collection.holds_sessions() {
            return None;
        }
        let mut changes = self.operations.iter().enumerate().filter(|(_, operation)| {
            !operation.is_read() && !operation.is_removal() && !operation.shares_object()
        });
        changes.find_map(
            |(
                index,
                ApiOperation {
                    route, description, ..
                },
            )| {
                let fields = description
                    .iter_fields()
                    .filter(|(name, ..)| is_id_name(name));
                let fields = Vec::from_iter(fields.map(|(name, ..)| Address::from_field(name)));
                let first = route.parameters.first()?;
                let parents = if first.collection.as_ref() == Some(&collection.nouns) {
                    // As in `POST /files/{id}/move`, with a `folder_id`.
                    let is_move = has_listed_word(&route.verbs, "move")
                        || description.method == "PATCH"
                        || route.has_last_noun(CONTAINER_NOUNS);
                    is_move.then_some(&fields[..])?
                } else {
                    // As in `POST /knowledge/{id}/files`, with a `file_id`.
                    let names_child = fields
                        .iter()
                        .chain(&route.parameters[1..])
                        .any(|address| collection.is_named(&address.noun));
                    (names_child && collection.is_named(route.nouns.last()?))
                        .then_some(std::slice::from_ref(first))?
                };
                let mut parents = parents
                    .iter()
                    .filter_map(|address| self.find_resource(address, child));
                Some(ParentLink {
                    resource: parents.find(|&parent| {
                        self.resources[parent].collection.is_listed(CONTAINER_NOUNS)
                            && self.may_adopt(parent, child)
                    })?,
                    is_required: false,
                    move_operation: Some(index),
                })
            },
        )
    }

    fn build_session_link(
        &self,
        address: &Address,
        container: Option<usize>,
        child: usize,
    ) -> SessionLink {
        // As in `DELETE /chat/{session}`: the chat keeps its own history, apart from any session API.
        let own = &self.resources[child];
        let mut close_operations = own.remove_operations.clone();
        close_operations.retain(|&index| {
            let route = &self.operations[index].route;
            let parameter = route
                .parameters
                .last()
                .filter(|parameter| parameter.collection.is_none());
            route.nouns == own.collection.nouns
                && parameter.is_some_and(|parameter| parameter.noun.is_listed(SESSION_NOUNS))
        });
        if address.collection.is_none() && !close_operations.is_empty() {
            let mut collection = own.collection.clone();
            collection.names.push(address.noun.clone());
            return SessionLink {
                collection,
                container: None,
                close_operations,
            };
        }
        let container = container.or_else(|| {
            let addresses = SESSION_NOUNS.split_whitespace().map(Address::from_field);
            (addresses.filter(|_| address.collection.is_none()))
                .filter_map(|address| self.find_resource(&address, child))
                .find(|&container| self.resources[container].parent.is_none())
        });
        let removal_nouns = || {
            let removals = self
                .operations
                .iter()
                .filter(|operation| operation.is_removal());
            (removals.map(|operation| &operation.route))
                .filter(|route| route.has_last_noun(SESSION_NOUNS))
                .min_by_key(|route| {
                    (
                        route.parameters.is_empty(),
                        !route.nouns.iter().any(|noun| noun.is_named(&address.noun)),
                    )
                })
                .map(|route| route.nouns.clone())
        };
        let collection = match container {
            Some(container) => self.resources[container].collection.clone(),
            None => self.build_collection(
                (address.collection.clone().or_else(removal_nouns))
                    .unwrap_or(vec![address.noun.clone()]),
            ),
        };
        SessionLink {
            close_operations: self.list_removals(&collection),
            collection,
            container,
        }
    }

    /// Returns the parent of a resource, then its grandparent, and so on.
    pub fn list_ancestors(&self, resource: usize) -> Vec<usize> {
        let get_parent =
            |index: &usize| self.resources[*index].parent.map(|parent| parent.resource);
        std::iter::successors(get_parent(&resource), get_parent).collect()
    }

    /// Returns why no object of a resource may be created on a live target.
    pub fn find_obstacle(&self, index: usize) -> Option<&'static str> {
        let resource = &self.resources[index];
        let create = &self.operations[resource.create_operations[0]];
        let is_under_configuration = (create.route.parameters.iter()).any(|address| {
            address.is_listed(CONFIGURATION_NOUNS) && !resource.collection.is_named_by(address)
        });
        let has_list = (self.operations.iter()).any(|operation| {
            operation.is_read() && operation.route.nouns == resource.collection.nouns
        });
        let is_collection = resource.is_chat || !resource.remove_operations.is_empty() || has_list;
        if !resource.is_removable() || !is_collection {
            Some(NO_REMOVAL_REASON)
        } else if is_under_configuration
            && resource.parent.is_none()
            && !resource.is_chat
            && !resource.collection.is_listed(DATA_NOUNS)
        {
            Some("it may change an agent that other users share")
        } else {
            None
        }
    }

    /// Returns the resources' indexes: parents first, then the likeliest to hold user data.
    pub fn sort_resources(&self) -> Vec<usize> {
        let mut indexes = Vec::from_iter(0..self.resources.len());
        indexes.sort_by_cached_key(|&index| {
            let resource = &self.resources[index];
            let holds_data = resource.is_chat || resource.collection.is_listed(DATA_NOUNS);
            (
                self.list_ancestors(index).len(),
                !holds_data,
                resource.session.is_some(),
            )
        });
        indexes
    }

    fn assign_unique_names(&mut self) {
        let mut indexes = self.sort_resources();
        indexes.sort_by_key(|&index| !self.resources[index].is_removable());
        let mut used_names = HashSet::from([
            crate::scenario::SWEEP_STORE_NAME.to_owned(),
            "principals".into(),
        ]);
        for index in indexes {
            let resource = &mut self.resources[index];
            let name: String = resource.name.chars().take(40).collect();
            let qualifiers = resource
                .collection
                .nouns
                .iter()
                .rev()
                .skip(1)
                .map(|noun| format!("{}-{name}", noun.last_word()));
            let candidates = [name.clone()]
                .into_iter()
                .chain(qualifiers)
                .chain((2..).map(|number| {
                    format!("{}-{number}", if is_safe(&name) { &name } else { "store" })
                }));
            let unique_name = candidates
                .filter(|name| is_safe(name) && name.len() < 60)
                .find(|name| used_names.insert(name.clone()));
            resource.name = unique_name.unwrap_or_default();
        }
    }
}

fn may_create(operation: &ApiOperation) -> bool {
    let ApiOperation {
        description, route, ..
    } = operation;
    let is_create_verb =
        |verb: &String| is_listed(CREATE_VERBS, verb) || is_listed("batch bulk stream", verb);
    let is_method_valid = match description.method.as_str() {
        "POST" => !route.is_item,
        "PUT" => route.is_item || operation.has_key_field(""),
        _ => false,
    };
    is_method_valid
        && !operation.is_read()
        && !operation.shares_object()
        && !route.nouns.is_empty()
        && route.verbs.iter().all(is_create_verb)
}

/// Lists what `create` may place an object in, nearest first, and whether it must be sent.
fn list_addresses(create: &ApiOperation, is_conversation: bool) -> Vec<(Address, bool)> {
    let mut addresses = Vec::from_iter(
        create
            .route
            .parameters
            .iter()
            .rev()
            .map(|address| (address.clone(), true)),
    );
    let mut fields = Vec::from_iter(create.description.iter_fields());
    fields.sort_by_key(|(_, _, is_required)| !is_required);
    for (name, schema, is_required) in fields {
        let is_scalar = !matches!(
            schema.kind,
            SchemaKind::Array | SchemaKind::Object | SchemaKind::Boolean
        );
        // A longer name, such as `previous_thread_id`, is a reference to another object.
        let is_plain = is_required || split_words(name).len() <= 2 || name.contains("base");
        if is_scalar
            && is_plain
            && (is_id_name(name)
                || is_listed(SESSION_NOUNS, name)
                || is_listed(CONTAINER_NOUNS, name))
        {
            addresses.push((Address::from_field(name), is_required));
        }
        let nested_names = schema.properties.keys().filter(|_| is_conversation);
        addresses.extend(
            nested_names
                .map(|name| (Address::from_field(name), false))
                .filter(|(address, _)| is_listed(SESSION_NOUNS, &address.noun.0.concat())),
        );
    }
    // A conversation's session is nearer than its agent, wherever each is named.
    addresses.sort_by_key(|(address, _)| is_conversation && !address.is_listed(SESSION_NOUNS));
    addresses
}
