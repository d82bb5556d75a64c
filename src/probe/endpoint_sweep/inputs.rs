//! The inputs of an operation: its parameters and body fields, each with the role that its name and
//! schema imply.

use std::sync::Arc;

use serde_json::Value;

use super::nouns::{list_path_nouns, split_field_name};
use crate::catalog::names::{is_id_name, is_listed, normalize_name, split_words};
use crate::catalog::{
    BodyEncoding, Operation, ParameterLocation, Schema, SchemaKind, iter_segments, split_parameter,
};

const MAX_BODY_DEPTH: usize = 4;
const MAX_INPUTS: usize = 60;
/// In the keys of a body field, the first element of an array.
pub const ELEMENT_KEY: &str = "[]";

const SEARCH_NAMES: &str = "q query queries search text term terms keyword keywords prompt question \
    prefix contains phrase searchterm searchtext searchquery searchcontent searchstring querytext \
    querytexts input content message";
const PAGE_SIZE_NAMES: &str =
    "limit pagesize perpage size topk k maxresults maxitems count take first top nresults";
const CURSOR_NAMES: &str = "cursor after before startingafter endingbefore pagetoken nexttoken nextcursor continuationtoken";
const ORDER_NAMES: &str = "sort order sortorder sortby orderby direction sortdirection ordering";
const FILTER_NAMES: &str = "filter filters where metadata";
/// With one of these words, an option may change data, contact someone, or never end.
const UNSAFE_WORDS: &str = "delete remove purge reset clear erase destroy drop wipe force refresh \
    rebuild reindex regenerate generate create save store persist update write mark ack consume send \
    notify email mail sms webhook callback redirect url uri endpoint charge pay rotate revoke logout \
    signout cancel stop execute exec trigger sync follow watch wait poll subscribe publish \
    archive restore confirm commit apply action async background web";
/// After one of these words, an option only selects records.
const SELECTING_WORDS: &str = "include show with only is has exclude hide";
const SECRET_WORDS: &str = "token secret password signature sig apikey authorization cookie";
/// A path parameter with such a name is forwarded, possibly to another host.
const FORWARDED_NAMES: &str = "endpoint url uri subpath fullpath restofpath proxypath route action";
const GUESSED_OWNER_FIELDS: [&str; 5] =
    ["user_id", "owner_id", "tenant_id", "org_id", "workspace_id"];

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Path,
    Query,
    Header,
    /// The keys from the body's root.
    Body(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Names an object or an account.
    Id,
    Search,
    /// A boolean or an enumeration.
    Choice,
    PageSize,
    Offset,
    Page,
    Cursor,
    Order,
    Other,
    /// Never given a value from the run.
    Unsafe,
}

#[derive(Clone, Debug)]
pub struct Input {
    pub name: String,
    pub location: Location,
    /// For a list, the schema of its elements.
    pub schema: Arc<Schema>,
    pub is_list: bool,
    pub is_required: bool,
    /// Required once any field of the same object is sent.
    pub is_required_in_parent: bool,
    /// Not in the description: a common name, in case the handler reads it.
    pub is_guessed: bool,
    pub role: Role,
    /// For an `include` or `expand` without documented values, the names of the stores.
    pub relations: Vec<String>,
    pub normalized_name: String,
    /// The name without its noun, such as `id` or `slug`.
    pub suffix: Option<String>,
    /// The name has a noun, unlike `id`.
    pub has_noun: bool,
    /// What it may name, likeliest first.
    pub nouns: Vec<String>,
}

impl Input {
    fn new(name: &str, location: Location, schema: &Arc<Schema>, is_required: bool) -> Self {
        let is_list = schema.kind == SchemaKind::Array;
        let schema = match is_list {
            true => schema.items.clone().unwrap_or_default(),
            false => schema.clone(),
        };
        let (noun, suffix) = split_field_name(name);
        Self {
            normalized_name: normalize_name(name),
            suffix,
            has_noun: noun.is_some(),
            role: infer_role(name, &location, &schema, is_required),
            nouns: Vec::from_iter(noun),
            name: name.into(),
            location,
            schema,
            is_list,
            is_required,
            is_required_in_parent: is_required,
            is_guessed: false,
            relations: Vec::new(),
        }
    }

    fn from_name(name: &str, location: Location) -> Self {
        let kind = match name {
            "ids" => SchemaKind::Array,
            _ => SchemaKind::Any,
        };
        Self::new(name, location, &Arc::new(Schema::from_kind(kind)), false)
    }

    pub fn is_required_id(&self) -> bool {
        self.is_required && self.role == Role::Id
    }

    pub fn is_paging(&self) -> bool {
        matches!(
            self.role,
            Role::PageSize | Role::Offset | Role::Page | Role::Cursor
        )
    }

    /// True if it may take several ids, as an array or separated by commas.
    pub fn takes_many_ids(&self) -> bool {
        self.is_list || self.normalized_name.ends_with("ids")
    }

    /// Returns `id` in the type of this input, or `None` if the schema rules it out.
    pub fn convert_id(&self, id: &Value) -> Option<Value> {
        let text = crate::scenario::value_to_text(id);
        match self.schema.kind {
            SchemaKind::Integer | SchemaKind::Number => text.parse::<u64>().ok().map(Value::from),
            SchemaKind::String if self.schema.format.starts_with("uuid") => {
                uuid::Uuid::try_parse(&text).ok().map(|_| text.into())
            }
            SchemaKind::String => Some(text.into()),
            SchemaKind::Any => Some(id.clone()),
            _ => None,
        }
    }
}

/// True if an option, or a value of one, with this name may have a side effect.
pub fn is_unsafe_name(name: &str) -> bool {
    let words = split_words(name);
    !words
        .first()
        .is_some_and(|word| is_listed(SELECTING_WORDS, word))
        && words.iter().any(|word| is_listed(UNSAFE_WORDS, word))
}

fn infer_role(name: &str, location: &Location, schema: &Schema, is_required: bool) -> Role {
    let is_choice = !schema.allowed_values.is_empty() || schema.kind == SchemaKind::Boolean;
    let is_secret = (split_words(name).iter()).any(|word| is_listed(SECRET_WORDS, word));
    let is_text = matches!(schema.kind, SchemaKind::String | SchemaKind::Any);
    match location {
        Location::Path if is_choice => Role::Choice,
        Location::Path if is_listed(FORWARDED_NAMES, name) => Role::Unsafe,
        Location::Path if is_listed(SEARCH_NAMES, name) && name != "message" => Role::Search,
        Location::Path => Role::Id,
        _ if is_listed(CURSOR_NAMES, name) && !schema.format.starts_with("date") => Role::Cursor,
        _ if is_listed(ORDER_NAMES, name) => Role::Order,
        _ if !is_choice && (is_id_name(name) || schema.format.starts_with("uuid")) => Role::Id,
        _ if is_unsafe_name(name) && !(is_choice && is_required) => Role::Unsafe,
        _ if is_choice => Role::Choice,
        _ if is_secret && !is_required => Role::Unsafe,
        _ if is_listed(PAGE_SIZE_NAMES, name) => Role::PageSize,
        _ if is_listed("offset skip", name) => Role::Offset,
        _ if is_listed("page pagenumber pageindex", name) => Role::Page,
        _ if is_text && is_listed(SEARCH_NAMES, name) => Role::Search,
        _ if is_secret || is_listed("key keys slug ref", name) => Role::Id,
        _ if is_text && name.ends_with("id") => Role::Id,
        _ => Role::Other,
    }
}

pub fn list_inputs(operation: &Operation) -> Vec<Input> {
    let mut inputs = Vec::new();
    for parameter in &operation.parameters {
        let location = match parameter.location {
            ParameterLocation::Path => Location::Path,
            ParameterLocation::Query => Location::Query,
            ParameterLocation::Header => Location::Header,
            ParameterLocation::Cookie => continue,
        };
        let mut input = Input::new(
            &parameter.name,
            location,
            &parameter.schema,
            parameter.is_required,
        );
        input.is_required_in_parent = false;
        inputs.push(input);
    }
    let body = operation.body.as_ref();
    if let Some(body) = body.filter(|body| body.encoding != BodyEncoding::Raw) {
        add_body_inputs(&mut inputs, Vec::new(), &body.schema, (true, true));
    }
    add_guessed_inputs(&mut inputs, operation);
    let path_nouns = list_path_nouns(&operation.path);
    for input in &mut inputs {
        if input.location == Location::Path {
            let is_input = |segment: &&str| {
                split_parameter(segment).is_some_and(|(_, name, _)| name == input.name)
            };
            let prefix = iter_segments(&operation.path).take_while(|segment| !is_input(segment));
            let collection = list_path_nouns(&Vec::from_iter(prefix).join("/"));
            input.nouns.extend(collection.into_iter().take(1));
        } else if input.nouns.is_empty() || input.role == Role::Search {
            input.nouns.clone_from(&path_nouns);
        }
    }
    inputs
}

/// The flags say whether the value at `keys` is required in the request, and in its parent.
fn add_body_inputs(
    inputs: &mut Vec<Input>,
    keys: Vec<String>,
    schema: &Arc<Schema>,
    (is_required, is_required_in_parent): (bool, bool),
) {
    if keys.len() > MAX_BODY_DEPTH || inputs.len() >= MAX_INPUTS || schema.is_read_only {
        return;
    }
    let name = (keys.iter().rfind(|key| *key != ELEMENT_KEY)).map_or("ids", String::as_str);
    let with_key = |key: &str| [&keys[..], &[key.to_owned()]].concat();
    let element = schema.items.as_ref();
    if let Some(element) = element.filter(|element| !element.properties.is_empty()) {
        add_body_inputs(inputs, with_key(ELEMENT_KEY), element, (is_required, true));
    } else if !schema.properties.is_empty() {
        if !is_required && is_unsafe_name(name) {
            return;
        }
        for (key, property) in &schema.properties {
            let is_listed_as_required = schema.is_required(key);
            let flags = (is_required && is_listed_as_required, is_listed_as_required);
            add_body_inputs(inputs, with_key(key), property, flags);
        }
    } else if !keys.is_empty() || schema.kind == SchemaKind::Array {
        let is_free_form = matches!(schema.kind, SchemaKind::Object | SchemaKind::Any);
        inputs.push(Input {
            is_required_in_parent,
            ..Input::new(name, Location::Body(keys.clone()), schema, is_required)
        });
        if is_free_form && is_listed(FILTER_NAMES, name) {
            let names = GUESSED_OWNER_FIELDS[..3].iter().chain(&["id"]);
            inputs.extend(names.map(|name| Input::from_name(name, Location::Body(with_key(name)))));
        }
    }
}

/// A description often lacks the inputs that a handler reads.
fn add_guessed_inputs(inputs: &mut Vec<Input>, operation: &Operation) {
    let has_fields =
        (inputs.iter()).any(|input| matches!(input.location, Location::Query | Location::Body(_)));
    let is_get = operation.method == "GET";
    let locate = |name: &str| match is_get {
        true => Location::Query,
        false => Location::Body(vec![name.to_owned()]),
    };
    let is_search = (split_words(&operation.path).iter())
        .any(|word| is_listed("search query find suggest autocomplete typeahead", word));
    let names: &[&str] = match (has_fields, is_get) {
        (false, false) => &["query", "q", "ids", "id"],
        (false, true) if is_search => &["query", "q"],
        _ => &[],
    };
    inputs.extend(
        names
            .iter()
            .map(|name| Input::from_name(name, locate(name))),
    );
    let has_array_body = (inputs.iter()).any(
        |input| matches!(&input.location, Location::Body(keys) if keys.first().is_none_or(|key| key == ELEMENT_KEY)),
    );
    if has_array_body || inputs.iter().any(Input::is_required_id) {
        return;
    }
    for name in GUESSED_OWNER_FIELDS {
        if inputs.iter().all(|input| input.name != name) {
            inputs.push(Input {
                is_guessed: true,
                ..Input::from_name(name, locate(name))
            });
        }
    }
}
