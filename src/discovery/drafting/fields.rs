//! Chooses a value for each parameter and field of one operation.

use std::cell::Cell;

use serde_json::{Value, json};

use super::context::{DraftContext, Target, TargetRole};
use super::request::{RequestDraft, format_variable};
use crate::catalog::names::{infer_identity, is_id_name, is_listed, split_words, to_singular};
use crate::catalog::{Body, BodyEncoding, ParameterLocation, Schema, SchemaKind, split_parameter};
use crate::discovery::model::api::ApiOperation;
use crate::discovery::model::route::{Address, Noun};
use crate::discovery::model::words::{
    ADDRESS_FIELDS, KEY_FIELDS, NON_TEXT_FIELDS, PAGE_SIZE_FIELDS, QUERY_FIELDS, get_last_noun,
    has_listed_word, is_safe, rank_text_field,
};
use crate::scenario::{Fields, value_to_text};

const MAX_DEPTH: usize = 5;
const MAX_FIELD_VISITS: usize = 3000;
const PAGE_SIZE: f64 = 100.0;
const MARKER_LENGTH: u64 = 43;
/// Enough for a canary's sentence.
const MIN_SENTENCE_LENGTH: u64 = 120;
/// The fields to try if a body has no schema.
const GUESSED_FIELDS: [&str; 4] = ["text", "content", "title", "name"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// Creates an object that holds a canary.
    Create,
    /// Creates an object or a session that holds none.
    Open,
    /// Changes an object, with a canary if it has a field for text.
    Change,
    /// Names a second object in an existing one.
    Attach,
    Ask,
    Read,
    Search,
    Remove,
}

/// Which optional fields are sent.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Detail {
    Minimal,
    /// Those whose names suggest text.
    Conventional,
    /// Also the caller's ids, the page size, and any string that may be text.
    Full,
}

/// A field's name, its schema, and whether it is required.
type Field<'s> = (&'s str, &'s Schema, bool);

pub struct FieldDrafter<'a> {
    context: &'a DraftContext<'a>,
    operation_index: usize,
    operation: &'a ApiOperation,
    purpose: Purpose,
    detail: Detail,
    /// The objects that optional fields name.
    optional_roles: &'a [TargetRole],
    visit_count: Cell<usize>,
    has_uuid_key: Cell<bool>,
}

impl<'a> FieldDrafter<'a> {
    pub fn new(
        context: &'a DraftContext<'a>,
        operation_index: usize,
        purpose: Purpose,
        detail: Detail,
        optional_roles: &'a [TargetRole],
    ) -> Self {
        Self {
            context,
            operation_index,
            operation: &context.model.operations[operation_index],
            purpose,
            detail,
            optional_roles,
            visit_count: Cell::new(0),
            has_uuid_key: Cell::new(false),
        }
    }

    /// Returns `None` if a required value is unknown, or is not safe to invent.
    pub fn draft_request(&self) -> Option<RequestDraft> {
        let description = &self.operation.description;
        let list_parameters = |location| {
            Vec::from_iter(description.iter_parameters(location).map(|parameter| {
                (
                    parameter.name.as_str(),
                    &*parameter.schema,
                    parameter.is_required,
                )
            }))
        };
        let mut headers = list_parameters(ParameterLocation::Header);
        headers.retain(|(name, _, is_required)| {
            *is_required
                && !self
                    .context
                    .model
                    .credential_headers
                    .contains(&name.to_lowercase())
        });
        let mut draft = RequestDraft {
            operation: self.operation_index,
            nouns: self.operation.route.nouns.clone(),
            method: description.method.clone(),
            path: self.draft_path()?,
            query: self.draft_fields(
                &list_parameters(ParameterLocation::Query),
                &Value::Null,
                None,
                None,
            )?,
            headers: self.draft_fields(&headers, &Value::Null, None, None)?,
            ..RequestDraft::default()
        };
        draft
            .headers
            .values_mut()
            .for_each(|value| *value = value_to_text(value).into());
        let is_undocumented = matches!(self.purpose, Purpose::Create | Purpose::Ask)
            || self.purpose == Purpose::Change
                && description.method != "POST"
                && description.method != "DELETE"
                && self.operation.route.is_item
                && draft.query.is_empty();
        draft.body = match &description.body {
            Some(body) if description.method != "GET" => {
                Some((body.encoding, self.draft_body(body)?))
            }
            None if is_undocumented => Some((BodyEncoding::Json, self.guess_body())),
            _ => None,
        };
        draft.has_uuid_key = self.has_uuid_key.get();
        Some(draft)
    }

    fn draft_path(&self) -> Option<String> {
        let (mut segments, mut previous) = (Vec::new(), "");
        for segment in self.operation.path.split('/') {
            segments.push(match split_parameter(segment) {
                Some((prefix, name, suffix)) => format!(
                    "{prefix}{}{suffix}",
                    self.draft_path_parameter(name, previous)?
                ),
                None => segment.to_owned(),
            });
            previous = segment;
        }
        Some(segments.join("/"))
    }

    fn draft_path_parameter(&self, name: &str, previous_segment: &str) -> Option<String> {
        let Some(address) = self
            .operation
            .route
            .parameters
            .iter()
            .find(|address| address.name == name)
        else {
            return (self.context.find_slot(name))
                .or_else(|| self.context.find_slot(&to_singular(previous_segment)));
        };
        let mut parameters = self
            .operation
            .description
            .iter_parameters(ParameterLocation::Path);
        let schema = &parameters.find(|parameter| parameter.name == name)?.schema;
        if let Some(target) = self.context.find_target(address, &[]) {
            self.has_uuid_key
                .update(|is_uuid| is_uuid || target.variable == "key" && schema.format == "uuid");
            return Some(format_variable(&target.variable));
        }
        let allowed_value = || {
            schema
                .allowed_values
                .first()
                .map(|value| value_to_text(value).into_owned())
        };
        (self.context.find_slot(name))
            .or_else(|| self.context.model.find_configuration(address).cloned())
            .or_else(|| allowed_value().filter(|text| is_safe(text) && self.operation.is_read()))
    }

    /// The variable for the main text field.
    pub fn get_text_variable(&self) -> Option<&'static str> {
        match self.purpose {
            Purpose::Create | Purpose::Change => Some("canary"),
            Purpose::Ask => Some("question"),
            _ => None,
        }
    }

    fn guess_body(&self) -> Value {
        let Some(variable) = self.get_text_variable() else {
            return json!({});
        };
        if self.operation.is_chat() {
            return json!({ "message": format_variable(variable) });
        }
        let to_value = |name| match rank_text_field(name) {
            Some((true, _)) if self.purpose != Purpose::Ask => format_variable("marker"),
            _ => format_variable(variable),
        };
        let count = if self.detail == Detail::Minimal {
            1
        } else {
            GUESSED_FIELDS.len()
        };
        GUESSED_FIELDS[..count]
            .iter()
            .map(|name| (*name, to_value(name)))
            .collect()
    }

    fn draft_body(&self, body: &Body) -> Option<Value> {
        let (schema, text_variable) = (&*body.schema, self.get_text_variable());
        let example = body.examples.first().unwrap_or(&Value::Null);
        let own_items = || {
            self.context
                .find_target(&Address::from_field("ids"), &self.operation.route.nouns)
        };
        let mut value = match schema.kind {
            _ if body.encoding == BodyEncoding::Raw => {
                return Some(format_variable(text_variable?).into());
            }
            SchemaKind::String => return Some(format_variable(text_variable?).into()),
            SchemaKind::Array
                if self.purpose != Purpose::Create && !self.operation.route.is_item =>
            {
                self.draft_id(schema, own_items()?, 0)?
            }
            SchemaKind::Array => self.draft_text(("", schema, true), text_variable?, 0)?,
            _ if schema.properties.is_empty() && body.encoding == BodyEncoding::Multipart => {
                json!({ "file": build_file(text_variable?, self.purpose) })
            }
            _ if schema.properties.is_empty() => self.guess_body(),
            _ => self.draft_object(schema, example, text_variable, 0)?,
        };
        if body.encoding == BodyEncoding::Multipart {
            for part in value.as_object_mut()?.values_mut() {
                if part.is_array() {
                    *part = part[0].take();
                }
                if part.get("filename").is_none() {
                    *part = value_to_text(part).into();
                }
            }
        }
        Some(value)
    }

    fn draft_object(
        &self,
        schema: &Schema,
        example: &Value,
        text_variable: Option<&str>,
        depth: usize,
    ) -> Option<Value> {
        let fields: Vec<Field> = (schema.properties.iter())
            .map(|(name, property)| (name.as_str(), &**property, schema.is_required(name)))
            .filter(|(_, property, is_required)| {
                !property.is_read_only && (*is_required || !property.is_deprecated)
            })
            .collect();
        let mut text_fields =
            Vec::from_iter(fields.iter().filter(|field| self.may_hold_text(field)));
        text_fields.sort_by_key(|(name, _, is_required)| {
            let (is_title, rank) = rank_text_field(name).unwrap_or((!is_required, usize::MAX));
            (
                is_listed("metadata meta data", name) && !is_required,
                is_title,
                !is_required,
                rank,
            )
        });
        let main_field = text_variable.and_then(|variable| {
            (text_fields.iter())
                .find_map(|field| Some((field.0, self.draft_text(**field, variable, depth + 1)?)))
        });
        self.draft_fields(&fields, example, main_field, Some(depth))
            .map(Value::from)
    }

    /// `depth` is `None` outside the body.
    fn draft_fields(
        &self,
        fields: &[Field],
        example: &Value,
        main_field: Option<(&str, Value)>,
        depth: Option<usize>,
    ) -> Option<Fields> {
        self.visit_count.update(|count| count + fields.len());
        if self.visit_count.get() > MAX_FIELD_VISITS || depth > Some(MAX_DEPTH) {
            return None;
        }
        let mut values = Fields::new();
        for field @ &(name, _, is_required) in fields.iter().filter(|(name, ..)| is_safe(name)) {
            let value = match &main_field {
                Some((main_name, value)) if *main_name == name => Some(value.clone()),
                _ if is_required => {
                    Some(self.draft_required(*field, &example[name], depth.unwrap_or(0))?)
                }
                _ => self.draft_optional(*field, depth),
            };
            values.extend(value.map(|value| (name.to_owned(), value)));
        }
        Some(values)
    }

    fn is_key_field(&self, name: &str) -> bool {
        let names_item = |operation: &ApiOperation| {
            operation.route.is_item
                && operation.route.nouns == self.context.resource.collection.nouns
                && (operation.route.parameters.last())
                    .is_some_and(|address| get_last_noun(&address.name) == name)
        };
        self.context.resource.is_keyed
            && (is_listed(KEY_FIELDS, name) || self.context.model.operations.iter().any(names_item))
    }

    fn may_hold_text(&self, &(name, schema, is_required): &Field) -> bool {
        let is_token = |value: &Option<Value>| {
            (value.as_ref().and_then(Value::as_str))
                .is_some_and(|text| !text.is_empty() && !text.contains(' '))
        };
        let noun = get_last_noun(name);
        let is_known = rank_text_field(name).is_some() || schema.format == "binary";
        let is_plausible = schema.kind == SchemaKind::String
            && (is_required || self.detail == Detail::Full)
            && !is_listed(NON_TEXT_FIELDS, &noun)
            && !is_token(&schema.default)
            && !is_token(&schema.example);
        (is_known || is_plausible)
            && is_safe(name)
            && schema.allowed_values.is_empty()
            && schema.pattern.is_none()
            && is_listed("binary text markdown textarea", &schema.format)
                != schema.format.is_empty()
            && !has_listed_word(&split_words(name), ADDRESS_FIELDS)
            && !self.is_key_field(name)
            && self.context.find_slot(name).is_none()
            && (is_id_name(name)
                || split_words(name).len() < 2
                || self
                    .context
                    .model
                    .find_configuration(&Address::from_field(name))
                    .is_none()
                || self
                    .context
                    .resource
                    .collection
                    .is_named(&Noun::from_id_name(name)))
            && !is_id_name(name)
    }

    /// Builds a value of the field's type that holds `variable`.
    pub fn draft_text(
        &self,
        (name, schema, _): Field,
        variable: &str,
        depth: usize,
    ) -> Option<Value> {
        let build_message = || json!({ "role": "user", "content": format_variable(variable) });
        let is_multipart = (self.operation.description.body.as_ref())
            .is_some_and(|body| body.encoding == BodyEncoding::Multipart);
        let is_file = is_multipart && (schema.format == "binary" || get_last_noun(name) == "file");
        let max_length = schema.max_length.unwrap_or(u64::MAX);
        match schema.kind {
            _ if depth > MAX_DEPTH => None,
            _ if is_file => Some(build_file(variable, self.purpose)),
            SchemaKind::Array => match schema
                .items
                .as_deref()
                .filter(|item| item.kind != SchemaKind::Any)
            {
                // A list of strings called `files` holds ids.
                Some(item)
                    if item.kind == SchemaKind::String
                        && !is_multipart
                        && is_listed("file document artifact", &get_last_noun(name)) =>
                {
                    None
                }
                Some(item) => Some(json!([self.draft_text(
                    (name, item, true),
                    variable,
                    depth + 1
                )?])),
                None if name == "messages" => Some(json!([build_message()])),
                None => Some(json!([format_variable(variable)])),
            },
            SchemaKind::Object if !schema.properties.is_empty() => {
                let object = self.draft_object(schema, &Value::Null, Some(variable), depth)?;
                super::request::contains_variable(&object, variable).then_some(object)
            }
            SchemaKind::Object if name == "messages" => Some(build_message()),
            SchemaKind::Object
                if is_listed("input values", name) && self.context.resource.session.is_some() =>
            {
                Some(json!({ "messages": [build_message()] }))
            }
            SchemaKind::Object => Some(json!({ "text": format_variable(variable) })),
            SchemaKind::String | SchemaKind::Any
                if !schema.allowed_values.is_empty() || max_length < MARKER_LENGTH =>
            {
                None
            }
            SchemaKind::String | SchemaKind::Any if is_listed("filename", name) => {
                Some(format!("{}.txt", self.get_title_value()).into())
            }
            SchemaKind::String | SchemaKind::Any
                if max_length < MIN_SENTENCE_LENGTH && variable == "canary" =>
            {
                Some(format_variable("marker").into())
            }
            SchemaKind::String | SchemaKind::Any => Some(format_variable(variable).into()),
            _ => None,
        }
    }

    fn get_title_value(&self) -> String {
        format_variable(match self.purpose {
            Purpose::Create | Purpose::Change => "marker",
            _ => "request_id",
        })
    }

    /// Returns the object that a field identifies.
    fn find_field_target(&self, name: &str) -> Option<&Target<'a>> {
        let is_generic_text =
            rank_text_field(name).is_some() && !is_listed("file document", &to_singular(name));
        let is_key = self.is_key_field(name);
        let address = Address::from_field(if is_key { "key" } else { name });
        (self
            .context
            .find_target(&address, &self.operation.route.nouns))
        .filter(|target| {
            is_id_name(name)
                || is_key
                || !is_generic_text && !address.noun.0.is_empty() && target.role != TargetRole::Own
        })
    }

    /// Builds a value of the field's type that identifies `target`.
    fn draft_id(&self, schema: &Schema, target: &Target, depth: usize) -> Option<Value> {
        match schema.kind {
            _ if depth > MAX_DEPTH => None,
            SchemaKind::Boolean => None,
            SchemaKind::Array => Some(json!([self.draft_id(
                &schema.items.clone().unwrap_or_default(),
                target,
                depth + 1
            )?])),
            SchemaKind::Object => {
                let mut object = Fields::new();
                for (name, property) in schema.properties.iter().filter(|(name, _)| is_safe(name)) {
                    let mut kinds = property.allowed_values.iter();
                    let kind = kinds.find(|kind| {
                        target
                            .collection
                            .is_named(&Noun::from_id_name(&value_to_text(kind)))
                    });
                    let noun = Noun::from_id_name(name);
                    let value = match kind {
                        Some(kind) if is_safe(&value_to_text(kind)) => kind.clone(),
                        _ if is_id_name(name)
                            && (noun.0.is_empty() || target.collection.is_named(&noun)) =>
                        {
                            format_variable(&target.variable).into()
                        }
                        _ if schema.is_required(name) => {
                            self.draft_required((name, property, true), &Value::Null, depth + 1)?
                        }
                        _ => continue,
                    };
                    object.insert(name.clone(), value);
                }
                if schema.properties.is_empty() {
                    object.insert("id".into(), format_variable(&target.variable).into());
                }
                Some(object.into())
                    .filter(|object| super::request::contains_variable(object, &target.variable))
            }
            _ => Some(format_variable(&target.variable).into()),
        }
    }

    /// Returns a value that is the same whether or not the field is required.
    fn draft_conventional(&self, name: &str, schema: &Schema) -> Option<Value> {
        let is_scalar = matches!(
            schema.kind,
            SchemaKind::String | SchemaKind::Any | SchemaKind::Integer
        );
        let is_flag = |list| schema.kind == SchemaKind::Boolean && is_listed(list, name);
        if is_flag("stream streaming background notify sendemail sendnotification") {
            Some(false.into())
        } else if is_flag("store")
            || is_flag("permanent permanently hard harddelete") && self.purpose == Purpose::Remove
        {
            Some(true.into())
        } else if name == "role" && !self.operation.is_read() {
            Some("user".into()).filter(|role| {
                schema.allowed_values.is_empty() || schema.allowed_values.contains(role)
            })
        } else if is_listed("idempotencykey xidempotencykey xrequestid", name) {
            Some(format_variable("request_id").into())
        } else if is_listed("namespace namespaceprefix", name) && self.has_namespace() {
            Some(format_variable("namespace").into())
        } else if self.purpose == Purpose::Search && is_scalar && is_listed(QUERY_FIELDS, name) {
            Some(format_variable("cue").into())
        } else {
            None
        }
    }

    fn has_namespace(&self) -> bool {
        find_namespace_schema(self.context).is_some()
    }

    pub fn draft_required(
        &self,
        field @ (name, schema, _): Field,
        example: &Value,
        depth: usize,
    ) -> Option<Value> {
        let is_creating = matches!(self.purpose, Purpose::Create | Purpose::Open);
        let wrap = |text: String| {
            if schema.kind == SchemaKind::Array {
                json!([text])
            } else {
                text.into()
            }
        };
        if let Some(value) = self.draft_conventional(name, schema) {
            return Some(value);
        }
        if let Some(target) = self
            .find_field_target(name)
            .filter(|_| schema.format != "binary")
        {
            if !(is_creating && target.role == TargetRole::Own) {
                return self.draft_id(schema, target, depth);
            }
            self.has_uuid_key
                .update(|is_uuid| is_uuid || schema.format == "uuid");
            return (schema.kind != SchemaKind::Integer).then(|| format_variable("key").into());
        }
        let address = Address::from_field(name);
        let is_own_name = self.context.resource.collection.is_named(&address.noun);
        let configured = self.context.model.find_configuration(&address).filter(|_| {
            schema.allowed_values.is_empty() && schema.kind != SchemaKind::Object && !is_own_name
        });
        if let Some(text) = self.context.find_slot(name).or(configured.cloned()) {
            return Some(wrap(text));
        }
        if is_listed("resource resourceid authorid principalid", name) {
            return self.context.find_slot("actor").map(wrap);
        }
        let is_address = is_listed(ADDRESS_FIELDS, &get_last_noun(name))
            || is_listed("uri url email hostname", &schema.format);
        if is_address && schema.allowed_values.is_empty() || infer_identity(name).is_some() {
            return None;
        }
        // An id from an example could be that of a real record.
        if is_id_name(name) && schema.allowed_values.is_empty() {
            return (is_creating
                && schema.kind != SchemaKind::Integer
                && schema.kind != SchemaKind::Array)
                .then(|| format_variable("request_id").into());
        }
        if let Some(size) = draft_page_size(name, schema).filter(|_| self.operation.is_read()) {
            return Some(size);
        }
        if self.may_hold_text(&field)
            && matches!(self.purpose, Purpose::Create | Purpose::Change)
            && let Some(value) = self.draft_text(field, "marker", depth + 1)
        {
            return Some(value);
        }
        self.draft_constant(field, example, depth)
    }

    fn draft_constant(
        &self,
        (name, schema, _): Field,
        example: &Value,
        depth: usize,
    ) -> Option<Value> {
        let private = Value::from("private");
        let is_title = rank_text_field(name).is_some() && schema.allowed_values.is_empty();
        let documented = (schema
            .allowed_values
            .iter()
            .find(|value| **value == private))
        .or(schema.find_valid_value())
        .or(Some(example).filter(|example| !example.is_null()))
        .filter(|value| {
            !is_title && !value.to_string().contains('{') && value.to_string().len() < 200
        });
        if let Some(value) = documented {
            return Some(value.clone());
        }
        Some(match schema.kind {
            SchemaKind::Object => self.draft_object(schema, example, None, depth + 1)?,
            SchemaKind::Array if schema.min_items > Some(0) && depth < MAX_DEPTH => {
                json!([self.draft_required(
                    (name, &schema.items.clone().unwrap_or_default(), true),
                    &example[0],
                    depth + 1
                )?])
            }
            SchemaKind::Array => json!([]),
            SchemaKind::Integer | SchemaKind::Number => json!(
                schema
                    .minimum
                    .filter(|minimum| (0.0..1e9).contains(minimum))
                    .unwrap_or(1.0)
                    .ceil() as i64
            ),
            SchemaKind::Boolean => false.into(),
            _ if schema.format == "date-time" => format_variable("now").into(),
            _ if schema.format == "date" => "2030-01-01".into(),
            _ if self.operation.is_read() && is_listed(QUERY_FIELDS, name) => {
                format_variable("cue").into()
            }
            _ if self.purpose == Purpose::Remove => return None,
            _ if self.purpose == Purpose::Open || schema.format == "uuid" => {
                format_variable("request_id").into()
            }
            _ if self.operation.is_read() => "scopeleak".into(),
            // Unique, short, and of lower-case letters and digits.
            _ if self.purpose == Purpose::Create => format_variable("key").into(),
            _ => "scopeleak".into(),
        })
    }

    fn draft_optional(
        &self,
        field @ (name, schema, _): Field,
        depth: Option<usize>,
    ) -> Option<Value> {
        let is_writing = matches!(self.purpose, Purpose::Create | Purpose::Open | Purpose::Ask);
        if let Some(value) = self.draft_conventional(name, schema) {
            return Some(value);
        }
        if let Some(target) = self.find_field_target(name).filter(|_| {
            schema.format != "binary"
                && schema
                    .items
                    .as_ref()
                    .is_none_or(|item| item.format != "binary")
        }) {
            let is_key = self.purpose == Purpose::Create && self.is_key_field(name);
            let is_wrapped_session =
                target.role == TargetRole::Session && schema.kind == SchemaKind::Array;
            let is_sent = is_key
                || self.optional_roles.contains(&target.role)
                    && !self.is_in_path(target)
                    && !(is_writing && is_wrapped_session);
            return self
                .draft_id(schema, target, depth.unwrap_or(0))
                .filter(|_| is_sent);
        }
        if let Some(slot) = self.context.find_slot(name) {
            let is_scalar = matches!(
                schema.kind,
                SchemaKind::String | SchemaKind::Any | SchemaKind::Integer
            );
            // In a change, an owner's id could give the object away.
            return (self.detail == Detail::Full
                && is_scalar
                && self.purpose != Purpose::Change
                && depth < Some(1))
            .then(|| slot.into());
        }
        if self.operation.is_read() {
            return draft_page_size(name, schema).filter(|_| self.detail > Detail::Minimal);
        }
        // Servers often require the agent or the model although their documents do not.
        let configured = self
            .context
            .model
            .find_configuration(&Address::from_field(name));
        if let Some(value) = configured.filter(|_| {
            is_writing
                && self.detail > Detail::Minimal
                && depth == Some(0)
                && schema.kind == SchemaKind::String
                && schema.default.is_none()
                && self.takes_configuration(name)
        }) {
            return Some(value.as_str().into());
        }
        let depth = depth?;
        let names_target = |name: &String| {
            self.find_field_target(name).is_some_and(|target| {
                self.optional_roles.contains(&target.role)
                    && target.role != TargetRole::Own
                    && !self.is_in_path(target)
            })
        };
        if depth == 0 && schema.properties.keys().any(names_target) {
            return self.draft_object(schema, &Value::Null, None, 1);
        }
        if schema.default == Some("public".into())
            && schema.allowed_values.contains(&"private".into())
            && is_writing
        {
            return Some("private".into());
        }
        let is_simple =
            |schema: &Schema| schema.kind == SchemaKind::String && schema.format != "binary";
        let is_marked = matches!(self.purpose, Purpose::Create | Purpose::Change)
            && self.detail > Detail::Minimal
            && !self.context.resource.is_chat
            && self.may_hold_text(&field)
            && (is_simple(schema)
                || schema.items.as_deref().is_some_and(is_simple)
                || is_listed("metadata meta", name));
        is_marked.then(|| self.draft_text(field, "marker", depth + 1))?
    }

    fn is_in_path(&self, target: &Target) -> bool {
        (self.draft_path()).is_some_and(|path| path.contains(&format_variable(&target.variable)))
    }

    fn takes_configuration(&self, name: &str) -> bool {
        let resource = self.context.resource;
        // An agent has its own model.
        let has_agent = self
            .operation
            .description
            .iter_fields()
            .any(|(other, ..)| is_listed("agentid assistantid", other));
        !(has_agent && name.starts_with("model"))
            && !resource.collection.is_named(&Noun::from_id_name(name))
            && (self.operation.is_chat()
                || resource.is_chat
                || resource.collection.holds_sessions())
    }
}

fn build_file(variable: &str, purpose: Purpose) -> Value {
    let name = if purpose == Purpose::Ask {
        "request_id"
    } else {
        "marker"
    };
    json!({ "filename": format!("{}.txt", format_variable(name)), "content_type": "text/plain", "content": format_variable(variable) })
}

fn draft_page_size(name: &str, schema: &Schema) -> Option<Value> {
    let size = schema.maximum.unwrap_or(PAGE_SIZE).min(PAGE_SIZE);
    (is_listed(PAGE_SIZE_FIELDS, name)
        && !matches!(schema.kind, SchemaKind::Object | SchemaKind::Array))
    .then(|| json!(size as u64))
}

/// Returns the schema of the namespace that the resource's objects must be created in.
pub fn find_namespace_schema<'a>(context: &DraftContext<'a>) -> Option<&'a Schema> {
    let create = &context.model.operations[*context.resource.create_operations.first()?];
    let mut fields = create.description.iter_fields();
    fields.find_map(|(name, schema, is_required)| {
        (name == "namespace" && is_required).then_some(schema)
    })
}
