//! Renders a request's fields and applies the call's overrides to them, for any transport.

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::call::RequestOverrides;
use crate::history::TransportError;
use crate::scenario::{Bindings, Fields, JsonTemplate, RenderContext, Template, value_to_text};

/// Common names of the page size parameter, in lower case and without separators.
const PAGE_SIZE_NAMES: [&str; 12] = [
    "limit",
    "pagesize",
    "perpage",
    "maxresults",
    "maxitems",
    "size",
    "count",
    "first",
    "take",
    "top",
    "topk",
    "k",
];

/// Names and values in the order they are sent. A name may repeat.
pub(super) type Pairs<T = String> = Vec<(String, T)>;

#[derive(Clone)]
pub(super) enum JsonBody {
    Value(Value),
    /// The members of an object in which a name may repeat, which `Value` cannot represent.
    Members(Pairs<Value>),
}

impl JsonBody {
    pub fn is_empty_object(&self) -> bool {
        match self {
            Self::Value(value) => value.as_object().is_some_and(Fields::is_empty),
            Self::Members(members) => members.is_empty(),
        }
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(self).expect("all keys are strings")
    }
}

impl Serialize for JsonBody {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Value(value) => value.serialize(serializer),
            Self::Members(members) => {
                serializer.collect_map(members.iter().map(|(name, value)| (name, value)))
            }
        }
    }
}

pub(super) struct RequestRenderer<'a> {
    pub context: RenderContext<'a>,
    pub overrides: &'a RequestOverrides,
    /// At least one header, query or body override has been applied.
    pub has_applied_override: bool,
    /// The request will not be sent, so the overrides after the first applied one can be skipped.
    pub is_trial: bool,
    /// The page size has been lowered, or no override asks for that.
    pub is_page_size_final: bool,
}

impl<'a> RequestRenderer<'a> {
    pub fn new(context: RenderContext<'a>, overrides: &'a RequestOverrides) -> Self {
        Self {
            context,
            overrides,
            has_applied_override: false,
            is_trial: false,
            is_page_size_final: !overrides.uses_min_page_size,
        }
    }

    pub fn can_skip_overrides(&self) -> bool {
        self.is_trial && self.has_applied_override
    }

    pub fn render_texts(&self, templates: &[Template]) -> Result<Vec<String>, TransportError> {
        let texts = templates
            .iter()
            .map(|template| template.render_text(self.context));
        Ok(texts.collect::<Result<_, _>>()?)
    }

    /// Renders named values, and adds those that differ under the bindings of `duplicate_fields`.
    pub fn render_with_duplicates<T: PartialEq>(
        &mut self,
        render_values: impl Fn(RenderContext<'_>) -> Result<Vec<(String, T)>, TransportError>,
    ) -> Result<Vec<(String, T)>, TransportError> {
        let mut values = render_values(self.context)?;
        let Some(duplicate_fields) = &self.overrides.duplicate_fields else {
            return Ok(values);
        };
        let mut bindings = self.context.bindings.clone();
        for (name, binding) in duplicate_fields.bindings.iter() {
            bindings.set(name.to_owned(), binding.clone());
        }
        let mut duplicates = render_values(RenderContext {
            bindings: &bindings,
            ..self.context
        })?;
        duplicates.retain(|duplicate| !values.contains(duplicate));
        self.has_applied_override |= !duplicates.is_empty();
        let index = if duplicate_fields.is_first {
            0
        } else {
            values.len()
        };
        values.splice(index..index, duplicates);
        Ok(values)
    }

    pub fn render_json(&mut self, template: &JsonTemplate) -> Result<JsonBody, TransportError> {
        let mut value = template.render_value(self.context)?.unwrap_or_default();
        let Value::Object(fields) = &mut value else {
            return Ok(JsonBody::Value(value));
        };
        self.apply_field_overrides(fields);
        if !self.is_page_size_final {
            self.is_page_size_final = minimize_page_size(fields);
        }
        if !self.is_page_size_final && template.list_variables().contains(&"cursor") {
            fields.insert("limit".into(), 1.into());
            self.is_page_size_final = true;
        }
        if let Some(id) = self.overrides.rpc_id
            && fields.contains_key("jsonrpc")
            && let Some(id_field) = fields.get_mut("id")
        {
            *id_field = id.into();
        }
        if self.overrides.duplicate_fields.is_none() {
            return Ok(JsonBody::Value(value));
        }
        let members = self.render_with_duplicates(|context| {
            Ok(match template.render_value(context)? {
                Some(Value::Object(fields)) => fields.into_iter().collect(),
                _ => Vec::new(),
            })
        })?;
        Ok(JsonBody::Members(members))
    }

    /// Applies the field overrides to `object`.
    pub fn apply_field_overrides(&mut self, object: &mut Fields) {
        for (path, value, replaces) in self.iterate_field_overrides() {
            self.has_applied_override |=
                !self.can_skip_overrides() && set_field(object, path, value, replaces);
        }
    }

    /// Applies the field overrides to a form.
    pub fn apply_form_overrides(&mut self, pairs: &mut Pairs) {
        for (path, value, replaces) in self.iterate_field_overrides() {
            let Some((first, rest)) = path.split_first() else {
                continue;
            };
            let name = rest
                .iter()
                .fold(first.clone(), |name, key| format!("{name}[{key}]"));
            if replaces {
                pairs.retain(|(key_name, _)| *key_name != name);
            }
            if pairs.iter().all(|(key_name, _)| *key_name != name) {
                flatten_value(name, value, pairs);
                self.has_applied_override = true;
            }
        }
    }

    fn iterate_field_overrides(
        &self,
    ) -> impl Iterator<Item = (&'a [String], &'a Value, bool)> + use<'a> {
        let added = self
            .overrides
            .fields
            .iter()
            .map(|(path, value)| (&path[..], value, false));
        added.chain(
            self.overrides
                .replaced_fields
                .iter()
                .map(|(path, value)| (&path[..], value, true)),
        )
    }

    /// Lowers the page size in a query or a form.
    pub fn minimize_page_size_in_pairs(&mut self, pairs: &mut Pairs) {
        if self.overrides.uses_min_page_size {
            for (_, size) in pairs.iter_mut().filter(|(name, _)| is_page_size(name)) {
                *size = "1".into();
                self.is_page_size_final = true;
            }
        }
    }
}

/// A template context that renders secrets and environment values as they are.
pub(super) fn create_template_context<'a>(
    me: &'a Fields,
    bindings: &'a Bindings,
) -> RenderContext<'a> {
    RenderContext {
        me,
        bindings,
        masks_secrets: false,
    }
}

/// Renders the fields of a query or a form.
pub(super) fn render_pairs(
    fields: &[(String, JsonTemplate)],
    context: RenderContext<'_>,
) -> Result<Pairs, TransportError> {
    let mut pairs = Pairs::new();
    for (name, template) in fields {
        if let Some(value) = template.render_value(context)? {
            flatten_value(name.clone(), &value, &mut pairs);
        }
    }
    Ok(pairs)
}

/// Renders headers or environment variables, omitting those that are absent.
pub(super) fn render_named_texts(
    fields: &[(String, Template)],
    context: RenderContext<'_>,
) -> Result<Pairs, TransportError> {
    let mut pairs = Pairs::new();
    for (name, template) in fields {
        match template.render_value(context)? {
            Some(Value::String(text)) => pairs.push((name.clone(), text)),
            Some(value) => pairs.push((name.clone(), value_to_text(&value).into())),
            None => {}
        }
    }
    Ok(pairs)
}

/// A list repeats its name, and an object's fields become `name[key]`.
fn flatten_value(name: String, value: &Value, pairs: &mut Pairs) {
    match value {
        Value::Array(items) => items
            .iter()
            .for_each(|item| flatten_value(name.clone(), item, pairs)),
        Value::Object(fields) => (fields.iter())
            .for_each(|(key, field)| flatten_value(format!("{name}[{key}]"), field, pairs)),
        scalar => pairs.push((name, value_to_text(scalar).into())),
    }
}

/// Sets `value` at `path`. Returns whether `object` changed.
fn set_field(object: &mut Fields, path: &[String], value: &Value, replaces: bool) -> bool {
    match path {
        [] => false,
        [name] if object.contains_key(name) && !replaces => false,
        [name] => object.insert(name.clone(), value.clone()).as_ref() != Some(value),
        [name, rest @ ..] => {
            let inner = object.entry(name).or_insert_with(|| Fields::new().into());
            set_nested_field(inner, rest, value, replaces)
        }
    }
}

fn set_nested_field(inner: &mut Value, path: &[String], value: &Value, replaces: bool) -> bool {
    match (inner, path) {
        (Value::Object(object), _) => set_field(object, path, value, replaces),
        (Value::Array(items), [index, rest @ ..]) => (index.parse().ok())
            .and_then(|index: usize| items.get_mut(index))
            .is_some_and(|item| set_nested_field(item, rest, value, replaces)),
        _ => false,
    }
}

/// Sets the outermost page size field to 1. Returns whether there was one.
fn minimize_page_size(object: &mut Fields) -> bool {
    let mut fields = object.iter_mut();
    if let Some((_, size)) = fields.find(|(name, size)| size.is_number() && is_page_size(name)) {
        *size = 1.into();
        return true;
    }
    object
        .values_mut()
        .filter_map(Value::as_object_mut)
        .any(minimize_page_size)
}

fn is_page_size(name: &str) -> bool {
    let characters = name.chars().filter(char::is_ascii_alphabetic);
    PAGE_SIZE_NAMES.contains(&characters.collect::<String>().to_ascii_lowercase().as_str())
}
