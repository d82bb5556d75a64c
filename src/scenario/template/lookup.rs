//! Resolves a variable name in a render context.

use std::borrow::Cow;

use serde_json::Value;

use crate::scenario::bindings::{Binding, RenderContext};

/// One rendered part of a template.
#[derive(Clone, Debug, PartialEq)]
pub enum RenderedPart<'a> {
    /// Text from the scenario file or from the environment. It is never escaped.
    Literal(Cow<'a, str>),
    /// A value to escape, or to bind as a parameter.
    Value(Cow<'a, Value>),
    /// A value that is inserted into a URL unescaped: `| raw`, `| urlencode` or a raw binding.
    Raw(Cow<'a, Value>),
    Absent,
}

pub(super) fn resolve_variable<'a>(
    name: &str,
    context: RenderContext<'a>,
) -> Option<RenderedPart<'a>> {
    if let Some(binding) = context.bindings.get(name) {
        return Some(match binding {
            Binding::Value(value) => RenderedPart::Value(Cow::Borrowed(value)),
            Binding::Raw(text) => RenderedPart::Raw(Cow::Owned(text.as_str().into())),
            Binding::Absent => RenderedPart::Absent,
        });
    }
    // The fields of `owner` have dotted names too, such as `parent.id`.
    if let Some((root, field)) = name.split_once('.')
        && let Some(Binding::Value(fields)) = context.bindings.get(root)
        && let Some(value) = fields.get(field)
    {
        return Some(RenderedPart::Value(Cow::Borrowed(value)));
    }
    let value = match name.rsplit_once('.') {
        Some(("me", field)) => Cow::Borrowed(context.me.get(field)?),
        Some((parent, field)) => match resolve_variable(parent, context)? {
            RenderedPart::Value(Cow::Borrowed(parent)) => Cow::Borrowed(get_child(parent, field)?),
            RenderedPart::Absent => return Some(RenderedPart::Absent),
            _ => return None,
        },
        None => match name {
            "cursor" => return Some(RenderedPart::Absent),
            "now" => Cow::Owned(format!("{:.3}", jiff::Timestamp::now()).into()),
            "me" => Cow::Owned(context.me.clone().into()),
            _ => return None,
        },
    };
    Some(RenderedPart::Value(value))
}

fn get_child<'a>(parent: &'a Value, field: &str) -> Option<&'a Value> {
    match parent {
        Value::Array(items) => items.get(field.parse::<usize>().ok()?),
        _ => parent.get(field),
    }
}
