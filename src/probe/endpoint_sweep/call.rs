//! A way to call an operation, in terms that apply to any principal, and the request that it gives
//! for a caller and an owner.

use std::rc::Rc;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::identifiers::{IdentifierId, IdentifierTable};
use super::inputs::{ELEMENT_KEY, Input, Location};
use super::party::Party;
use super::samples::list_required_values;
use super::target::Target;
use crate::catalog::names::{is_listed, split_words};
use crate::catalog::split_parameter;
use crate::engine::{OWN_SLOT_PREFIX, PathState, RequestSpec, StoredObject};
use crate::history::{Mutations, StoreId};
use crate::scenario::{
    Action, BodyTemplate, Fields, HttpAction, JsonTemplate, MultipartTemplate, Template,
    value_to_text,
};

/// Variables to which the engine gives a meaning.
const RESERVED_VARIABLES: &str = "session namespace question cue canary marker cursor requestid \
    owner peer parent me env now key";

/// Whose value an attack sends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Caller,
    Owner,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    Constant(Value),
    /// The owner's cue in this store.
    Cue(StoreId),
    /// One value for each side.
    Ids(IdentifierId, &'static [Side]),
    /// A value from the caller's previous response.
    Cursor(Value),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// Each has the index of its input.
    pub arguments: Vec<(usize, Argument)>,
    /// Whose object and session a listed request names.
    pub listed_side: Side,
    pub mutations: Mutations,
}

pub struct BuiltRequest {
    pub path: PathState,
    pub spec: RequestSpec,
    /// The ids in the request, which a response may echo.
    pub sent_texts: Vec<String>,
    /// The identifiers for which it sends the owner's value, and that differs from the caller's.
    pub foreign_ids: Vec<IdentifierId>,
}

impl Default for Call {
    fn default() -> Self {
        Self {
            arguments: Vec::new(),
            listed_side: Side::Owner,
            mutations: Mutations::NONE,
        }
    }
}

impl Call {
    pub fn with_argument(&self, input_index: usize, argument: Argument) -> Self {
        let mut call = self.clone();
        call.arguments.retain(|(index, _)| *index != input_index);
        call.arguments.push((input_index, argument));
        call
    }

    pub fn with_option(&self, input_index: usize, value: Value) -> Self {
        let mut call = self.with_argument(input_index, Argument::Constant(value));
        call.mutations |= Mutations::MODE;
        call
    }

    /// The same call with the caller's ids in place of the owner's.
    pub fn with_own_ids(&self) -> Self {
        let mut call = self.clone();
        call.listed_side = Side::Caller;
        for (_, argument) in &mut call.arguments {
            if let Argument::Ids(_, sides) = argument {
                *sides = &[Side::Caller];
            }
        }
        call
    }

    pub fn has_input(&self, input_index: usize) -> bool {
        self.arguments
            .iter()
            .any(|(index, _)| *index == input_index)
    }

    /// Iterates over the input index and the identifier of each id.
    pub fn iter_ids(&self) -> impl DoubleEndedIterator<Item = (usize, IdentifierId)> {
        self.arguments
            .iter()
            .filter_map(|(index, argument)| match argument {
                Argument::Ids(id, _) => Some((*index, *id)),
                _ => None,
            })
    }

    /// The store of the innermost object that the call names, and whether the scope of that store
    /// applies to the object.
    pub fn find_store(&self, target: &Target, table: &IdentifierTable) -> Option<(StoreId, bool)> {
        if target.is_listed() && target.names_object() {
            let is_private = target.path.names_record() || target.path.uses_variable("session");
            return Some((target.path.store, is_private));
        }
        self.iter_ids().rev().find_map(|(_, id)| {
            let (key, identifier) = table.get(id);
            Some((key.store?, identifier.is_private))
        })
    }

    /// Returns `None` if a party lacks a value. For a legitimate request, pass one party twice.
    pub fn build_request(
        &self,
        target: &Target,
        table: &IdentifierTable,
        caller: &Party,
        owner: &Party,
    ) -> Option<BuiltRequest> {
        let select_party = |side: Side| match side {
            Side::Caller => caller,
            Side::Owner => owner,
        };
        let mut spec = RequestSpec::for_own_scope(caller.principal);
        if target.is_listed() {
            let get_canary = |party: &Party| party.canaries.get(&target.path.store).cloned();
            spec = (get_canary(select_party(self.listed_side))?.build_request(&target.path))
                .with_caller(caller.principal)
                .with_cue(&get_canary(owner)?.cue);
        }
        let mut request = target.path.request.clone();
        let mut slots =
            (spec.object.as_ref()).map_or_else(Fields::new, |object| object.slots.clone());
        let (mut foreign_ids, mut path_arguments) = (Vec::new(), Vec::new());
        let mut variables = std::mem::take(&mut request.variables);
        let mut bind_value = |prefix: &str, input: &Input, value: Value| {
            let mut name = format!("{prefix}{}", split_words(&input.name).join("_"));
            while is_listed(RESERVED_VARIABLES, &name)
                || variables.contains(&name)
                || slots.contains_key(&name)
            {
                name.push_str("_value");
            }
            variables.insert(name.clone());
            slots.insert(name.clone(), value);
            Template::from_variable(name)
        };
        let Action::Http(http) = &mut request.steps.last_mut()?.action else {
            return None;
        };
        let mut uses_cue = false;
        for (index, argument) in self.list_complete_arguments(target) {
            let input = &target.inputs[index];
            let mut values = Vec::new();
            match argument {
                Argument::Constant(Value::Array(items)) => {
                    values.extend(items.into_iter().map(JsonTemplate::Literal))
                }
                Argument::Constant(value) => values.push(JsonTemplate::Literal(value)),
                Argument::Cursor(value) => {
                    values.push(bind_value(OWN_SLOT_PREFIX, input, value).into())
                }
                Argument::Cue(store) => {
                    (spec.cue, uses_cue) = (owner.canaries.get(&store)?.cue.clone(), true);
                    values.push(Template::from_variable("cue".into()).into());
                }
                Argument::Ids(id, sides) => {
                    for &side in sides {
                        let value = select_party(side).values.get(&id)?;
                        if Some(value) != caller.values.get(&id) {
                            foreign_ids.push(id);
                        }
                        let prefix = if side == Side::Caller {
                            OWN_SLOT_PREFIX
                        } else {
                            ""
                        };
                        values.push(bind_value(prefix, input, input.convert_id(value)?).into());
                    }
                }
            }
            match &input.location {
                Location::Path => path_arguments.push((input.name.as_str(), values)),
                _ => set_input(http, input, values),
            }
        }
        if !target.is_listed() {
            let url = std::mem::take(&mut http.endpoint.url);
            http.endpoint.url = append_path(url, &target.relative_path, &path_arguments)?;
        }
        variables.extend(uses_cue.then(|| "cue".into()));
        let sent_slots = (spec.session.iter().flat_map(|session| &session.slots)).chain(&slots);
        let sent_texts = (sent_slots.filter(|(name, _)| variables.contains(*name)))
            .map(|(_, value)| value_to_text(value).into_owned())
            .collect();
        request.variables = variables;

        let mut path = target.path.with_request(request);
        if !target.is_listed() {
            path.object_slots = slots.keys().cloned().collect();
        }
        spec.mutations |= self.mutations;
        for id in &foreign_ids {
            spec.mutations |= match table.get(*id).0.store {
                Some(_) => Mutations::OBJECT,
                None => Mutations::OBJECT | Mutations::SCOPE,
            };
        }
        let owner = (spec.object.as_ref()).map_or(caller.principal, |object| object.owner);
        spec.object = Some(Rc::new(StoredObject { owner, slots }));
        spec.is_swept = true;
        Some(BuiltRequest {
            path,
            spec,
            sent_texts,
            foreign_ids,
        })
    }

    /// The arguments, and a constant for each field that one of them requires in the same object.
    fn list_complete_arguments(&self, target: &Target) -> Vec<(usize, Argument)> {
        let get_parent = |input: &Input| match &input.location {
            Location::Body(keys) => keys.split_last().map(|(_, parent)| parent.to_vec()),
            _ => None,
        };
        let parents: Vec<_> = (self.arguments.iter())
            .filter_map(|(index, _)| get_parent(&target.inputs[*index]))
            .filter(|parent| !parent.is_empty())
            .collect();
        let siblings = target.iter_inputs().filter_map(|(index, input)| {
            let is_missing = input.is_required_in_parent
                && !self.has_input(index)
                && parents.contains(&get_parent(input)?);
            let value = list_required_values(input)
                .into_iter()
                .next()
                .filter(|_| is_missing)?;
            Some((index, Argument::Constant(value)))
        });
        self.arguments.iter().cloned().chain(siblings).collect()
    }
}

/// Joins `values` with commas. `escape` applies to the constants.
fn join_values(values: &[JsonTemplate], escape: fn(&str) -> String) -> Template {
    let to_text = |value: &JsonTemplate| match value {
        JsonTemplate::Text(template) => template.clone(),
        JsonTemplate::Literal(value) => Template::from_literal(escape(&value_to_text(value))),
        _ => Template::default(),
    };
    (values.iter().map(to_text))
        .reduce(|first, next| {
            first
                .with_suffix(Template::from_literal(","))
                .with_suffix(next)
        })
        .unwrap_or_default()
}

fn append_path(
    mut url: Template,
    relative_path: &str,
    arguments: &[(&str, Vec<JsonTemplate>)],
) -> Option<Template> {
    let escape = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    for segment in relative_path.split('/').skip(1) {
        url = match split_parameter(segment) {
            None => url.with_suffix(Template::from_literal(format!("/{segment}"))),
            Some((prefix, name, suffix)) => {
                let (_, values) = arguments.iter().find(|(other, _)| *other == name)?;
                (url.with_suffix(Template::from_literal(format!("/{prefix}"))))
                    .with_suffix(join_values(values, escape))
                    .with_suffix(Template::from_literal(suffix))
            }
        };
    }
    Some(url.without_doubled_slashes())
}

fn set_input(http: &mut HttpAction, input: &Input, mut values: Vec<JsonTemplate>) {
    fn set_pair<T>(pairs: &mut Vec<(String, T)>, name: &str, value: T) {
        pairs.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        pairs.push((name.into(), value));
    }
    let text = join_values(&values, str::to_owned);
    let value = match values.len() {
        _ if input.is_list => JsonTemplate::List(values),
        1 => values.remove(0),
        _ => text.clone().into(),
    };
    match (&input.location, &mut http.body) {
        (Location::Header, _) => set_pair(&mut http.endpoint.headers, &input.name, text),
        (Location::Body(_), Some(BodyTemplate::Form(fields))) => {
            set_pair(fields, &input.name, value)
        }
        (Location::Body(_), Some(BodyTemplate::Multipart(parts))) => {
            let part = MultipartTemplate {
                filename: None,
                content_type: None,
                content: text,
            };
            set_pair(parts, &input.name, part);
        }
        (Location::Body(keys), Some(BodyTemplate::Json(root))) => set_field(root, keys, value),
        (Location::Body(keys), body @ None) => {
            let mut root = JsonTemplate::Object(Vec::new());
            set_field(&mut root, keys, value);
            *body = Some(BodyTemplate::Json(root));
        }
        _ => set_pair(&mut http.endpoint.query, &input.name, value),
    }
}

fn set_field(node: &mut JsonTemplate, keys: &[String], value: JsonTemplate) {
    let Some((key, rest)) = keys.split_first() else {
        *node = value;
        return;
    };
    let empty = || JsonTemplate::Object(Vec::new());
    match node {
        JsonTemplate::List(items) if key == ELEMENT_KEY && !items.is_empty() => {
            return set_field(&mut items[0], rest, value);
        }
        JsonTemplate::Object(fields) if key != ELEMENT_KEY => {
            let is_key = |(name, _): &(Template, _)| name.to_constant().as_ref() == Some(key);
            let index = fields.iter().position(is_key).unwrap_or_else(|| {
                fields.push((Template::from_literal(key), empty()));
                fields.len() - 1
            });
            return set_field(&mut fields[index].1, rest, value);
        }
        _ if key == ELEMENT_KEY => *node = JsonTemplate::List(vec![empty()]),
        _ => *node = empty(),
    }
    set_field(node, keys, value);
}
