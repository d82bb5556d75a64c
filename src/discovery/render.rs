//! Renders stores as YAML. Requests use block style, and their values use flow style.

use serde_json::Value;

use super::drafting::store::StoreDraft;
use super::model::words::is_safe;
use crate::catalog::names::is_listed;
use crate::scenario::Fields;

/// Returns the comment for a key and its rendered value.
pub type CommentLookup<'a> = &'a dyn Fn(&str, &str) -> Option<&'static str>;

pub fn render_store(store: &StoreDraft, find_comment: CommentLookup) -> String {
    let mut text = format!("  {}:\n", render_scalar(&store.name));
    let lookup = |key: &str, value: &str, is_request_key: bool| {
        if is_request_key && key == "scope" {
            return None;
        }
        let own_comment = store.comments.get(key).filter(|_| !is_request_key);
        own_comment
            .cloned()
            .or(find_comment(key, value).map(String::from))
    };
    push_block(&mut text, &store.to_fields(), 2, &lookup);
    text
}

fn is_request(fields: &Fields) -> bool {
    fields.get("http").is_some_and(Value::is_string)
        || fields.get("steps").is_some_and(Value::is_array)
}

fn push_block(
    text: &mut String,
    fields: &Fields,
    depth: usize,
    find_comment: &dyn Fn(&str, &str, bool) -> Option<String>,
) {
    let indent = "  ".repeat(depth);
    for (key, value) in fields {
        let block = value.as_object().filter(|_| !is_request(fields));
        let steps = value
            .as_array()
            .filter(|_| is_request(fields) && key == "steps");
        let inline = match value {
            _ if block.is_some() || steps.is_some() => String::new(),
            Value::String(line) if key == "http" && !line.ends_with(':') => format!(" {line}"),
            _ => format!(" {}", render_flow_style(value)),
        };
        let comment =
            find_comment(key, &inline, is_request(fields)).map(|comment| format!(" # {comment}"));
        *text += &format!(
            "{indent}{}:{inline}{}\n",
            render_scalar(key),
            comment.unwrap_or_default()
        );
        if let Some(block) = block {
            push_block(text, block, depth + 1, find_comment);
        }
        for step in steps.into_iter().flatten().filter_map(Value::as_object) {
            let start = text.len() + indent.len() + 2;
            push_block(text, step, depth + 2, find_comment);
            text.replace_range(start..start + 1, "-");
        }
    }
}

pub fn render_flow_style(value: &Value) -> String {
    match value {
        Value::String(text) => render_scalar(text),
        Value::Array(items) => format!(
            "[{}]",
            Vec::from_iter(items.iter().map(render_flow_style)).join(", ")
        ),
        Value::Object(fields) if !fields.is_empty() => {
            let fields = (fields.iter()).map(|(key, value)| {
                format!("{}: {}", render_scalar(key), render_flow_style(value))
            });
            format!("{{ {} }}", Vec::from_iter(fields).join(", "))
        }
        other => other.to_string(),
    }
}

pub fn render_scalar(text: &str) -> String {
    let is_word = text.starts_with(char::is_alphabetic) && is_safe(text);
    match is_word && !is_listed("true false null nan inf infinity", text) {
        true => text.to_owned(),
        false => Value::from(text).to_string(),
    }
}
