//! Finds how a list is paged, from the names in its request and its response.

use serde_json::{Value, json};

use super::request::{RequestDraft, format_variable};
use super::response::format_json_path;
use crate::catalog::names::{find_rank, is_listed};
use crate::catalog::{Operation, ParameterLocation, Schema, SchemaKind};
use crate::discovery::model::words::is_safe;

const CURSOR_FIELDS: &str =
    "cursor pagetoken nexttoken nextcursor after startingafter continuationtoken";
/// Ranked.
const NEXT_CURSOR_FIELDS: &str =
    "nextcursor nextpagetoken nexttoken continuationtoken endcursor cursor lastid next";
const NEXT_URL_FIELDS: &str = "nexturl nextlink nextpageurl next";
const OFFSET_FIELDS: &str = "offset skip";

/// Adds `next` and its cursor to `draft`, if `operation` is paged in a known way.
pub fn add_paging(draft: &mut RequestDraft, operation: &Operation, response: &Schema) {
    let Some((name, next)) = find_paging(operation, response) else {
        return;
    };
    draft.options.insert("next".into(), next);
    let Some(name) = name else {
        return;
    };
    let is_in_query =
        (operation.iter_parameters(ParameterLocation::Query)).any(|field| field.name == name);
    let fields = match &mut draft.body {
        Some((_, Value::Object(fields))) if !is_in_query => fields,
        _ => &mut draft.query,
    };
    fields.insert(name.to_owned(), format_variable("cursor").into());
}

pub fn has_cursor_field(operation: &Operation) -> bool {
    operation
        .iter_fields()
        .any(|(name, ..)| is_listed(CURSOR_FIELDS, name))
}

/// Returns the name of the cursor's field, unless the next page has a URL, and the value of `next`.
fn find_paging<'a>(
    operation: &'a Operation,
    response: &Schema,
) -> Option<(Option<&'a str>, Value)> {
    let find_request_field = |list| {
        (operation.iter_fields().map(|(name, ..)| name))
            .find(|name| is_safe(name) && is_listed(list, name))
    };
    let mut response_fields = Vec::new();
    for (name, schema) in response.properties.iter().filter(|(name, _)| is_safe(name)) {
        response_fields.push((vec![name.as_str()], schema));
        let nested = schema.properties.iter().filter(|(name, _)| is_safe(name));
        response_fields
            .extend(nested.map(|(nested_name, schema)| (vec![name.as_str(), nested_name], schema)));
    }
    let find_response_field = |list| {
        (response_fields
            .iter()
            .filter(|(_, schema)| !matches!(schema.kind, SchemaKind::Object | SchemaKind::Array)))
        .filter_map(|(keys, _)| Some((find_rank(list, keys.last()?)?, format_json_path(keys))))
        .min()
        .map(|(_, path)| path)
    };
    let by_cursor = (find_request_field(CURSOR_FIELDS)
        .zip(find_response_field(NEXT_CURSOR_FIELDS)))
    .or(find_request_field("page").zip(find_response_field("nextpage")));
    if let Some((name, path)) = by_cursor {
        let next = match find_response_field("hasmore hasnextpage") {
            Some(has_more) => json!({ "path": path, "while": has_more }),
            None => path.into(),
        };
        return Some((Some(name), next));
    }
    if let Some(name) = find_request_field(OFFSET_FIELDS) {
        let mut lists = response_fields
            .iter()
            .filter(|(_, schema)| schema.kind == SchemaKind::Array);
        let items = match response.kind {
            SchemaKind::Array => "$".into(),
            _ => format_json_path(&lists.next()?.0),
        };
        return Some((Some(name), json!({ "offset": items })));
    }
    match find_response_field("nextcursor") {
        // The document omits the parameter.
        Some(path) => Some((Some("cursor"), path.into())),
        None => Some((
            None,
            json!({ "url": find_response_field(NEXT_URL_FIELDS)? }),
        )),
    }
}
