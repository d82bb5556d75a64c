//! JSON whose strings and keys are templates.

use serde_json::Value;

use super::error::TemplateError;
use super::text::Template;
use crate::scenario::bindings::{Binding, Fields, RenderContext};

/// If bound to a list of objects, a list whose only item uses one of their fields gets an item for
/// each. No template can name it.
pub const BATCH_VARIABLE: &str = "#batch";

/// A JSON value whose strings and keys are templates.
#[derive(Clone, Debug)]
pub enum JsonTemplate {
    Literal(Value),
    Text(Template),
    List(Vec<JsonTemplate>),
    Object(Vec<(Template, JsonTemplate)>),
}

impl From<Template> for JsonTemplate {
    fn from(template: Template) -> Self {
        match template.as_literal() {
            Some(text) => Self::Literal(text.into()),
            None => Self::Text(template),
        }
    }
}

impl JsonTemplate {
    /// Renders as JSON, omitting each field and item that consists only of an absent variable.
    pub fn render_value(&self, context: RenderContext<'_>) -> Result<Option<Value>, TemplateError> {
        Ok(Some(match self {
            Self::Literal(json) => json.clone(),
            Self::Text(template) => return template.render_value(context),
            Self::List(items)
                if let Some(Binding::Value(Value::Array(batch))) =
                    context.bindings.get(BATCH_VARIABLE)
                    && let Some(Value::Object(first)) = batch.first()
                    && self.is_batch_list(&Vec::from_iter(first.keys().map(String::as_str))) =>
            {
                let mut bindings = context.bindings.clone();
                bindings.set(BATCH_VARIABLE, Binding::Absent);
                let mut rendered = Vec::new();
                for slots in batch.iter().filter_map(Value::as_object) {
                    bindings.set_all(slots);
                    rendered.extend(items[0].render_value(RenderContext {
                        bindings: &bindings,
                        ..context
                    })?);
                }
                rendered.into()
            }
            Self::List(items) => (items.iter())
                .filter_map(|item| item.render_value(context).transpose())
                .collect::<Result<_, _>>()?,
            Self::Object(fields) => {
                let mut object = Fields::with_capacity(fields.len());
                for (key, field) in fields {
                    if let Some(json) = field.render_value(context)? {
                        object.insert(key.render_text(context)?, json);
                    }
                }
                object.into()
            }
        }))
    }

    fn is_batch_list(&self, slots: &[&str]) -> bool {
        matches!(self, Self::List(items) if items.len() == 1)
            && self
                .list_variables()
                .iter()
                .any(|name| slots.contains(name))
    }

    /// True if this is, or contains, a list whose only item uses one of `slots`.
    pub fn has_batch_list(&self, slots: &[&str]) -> bool {
        self.is_batch_list(slots)
            || match self {
                Self::Literal(_) | Self::Text(_) => false,
                Self::List(items) => items.iter().any(|item| item.has_batch_list(slots)),
                Self::Object(fields) => fields.iter().any(|(_, field)| field.has_batch_list(slots)),
            }
    }

    /// Returns all nested templates, including object keys.
    pub fn list_templates(&self) -> Vec<&Template> {
        match self {
            Self::Literal(_) => Vec::new(),
            Self::Text(template) => vec![template],
            Self::List(items) => items.iter().flat_map(Self::list_templates).collect(),
            Self::Object(fields) => (fields.iter())
                .flat_map(|(key, field)| std::iter::once(key).chain(field.list_templates()))
                .collect(),
        }
    }

    /// Returns the dotted names of the variables used.
    pub fn list_variables(&self) -> Vec<&str> {
        (self.list_templates().into_iter())
            .flat_map(Template::iter_variables)
            .collect()
    }
}
