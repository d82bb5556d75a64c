//! Finds an object's id in a response.

use serde_json::Value;

use crate::catalog::names::{infer_identity, is_id_name, is_listed};
use crate::catalog::{Schema, SchemaKind};
use crate::discovery::model::resource::Collection;
use crate::discovery::model::route::Noun;
use crate::discovery::model::words::is_safe;

const MAX_ID_DEPTH: usize = 3;
const MAX_VISITS: usize = 1000;

/// Formats `keys`, in which `0` is the first item of a list.
pub fn format_json_path(keys: &[&str]) -> String {
    let format_key = |key: &&str| match *key {
        "0" => "[0]".to_owned(),
        _ if key.starts_with(char::is_alphabetic) && !key.contains(['-', '.']) => format!(".{key}"),
        _ => format!("['{key}']"),
    };
    format!("${}", String::from_iter(keys.iter().map(format_key)))
}

/// Ranks a field as the id of an object of `collection`. Lower is likelier.
pub fn rank_id_field(name: &str, collection: &Collection) -> Option<usize> {
    let noun = Noun::from_id_name(name);
    match name {
        _ if !is_safe(name) || infer_identity(name).is_some() => None,
        _ if is_id_name(name)
            && collection.names.iter().any(|own| own.0.ends_with(&noun.0))
            && !noun.0.is_empty() =>
        {
            Some(1)
        }
        _ if is_listed("id", name) => Some(0),
        _ if is_id_name(name) && noun.0.is_empty() => Some(2),
        _ if is_id_name(name) && collection.is_named(&noun) && noun.0[0] != "parent" => Some(3),
        _ if is_listed("slug key", name) => Some(4),
        _ => None,
    }
}

/// Returns the JSONPaths at which a response of this shape may have the id, likeliest first.
pub fn list_id_paths(response: &Schema, collection: &Collection) -> Vec<String> {
    let mut ranked_paths = Vec::new();
    let mut pending = std::collections::VecDeque::from([(Vec::<&str>::new(), response)]);
    for _ in 0..MAX_VISITS {
        let Some((keys, schema)) = pending.pop_front() else {
            break;
        };
        let is_scalar = !matches!(
            schema.kind,
            SchemaKind::Object | SchemaKind::Array | SchemaKind::Boolean
        );
        let name = keys.iter().rfind(|key| **key != "0");
        if let Some(rank) = name
            .filter(|_| is_scalar)
            .and_then(|name| rank_id_field(name, collection))
        {
            // In `{ user: { id }, note: { id } }`, the wrapper's name decides.
            let is_named = keys
                .iter()
                .any(|key| collection.is_named(&Noun::from_id_name(key)));
            let is_foreign = keys[..keys.len() - 1]
                .iter()
                .any(|key| infer_identity(key).is_some());
            ranked_paths.extend((!is_foreign).then(|| {
                (
                    rank > 2,
                    keys.len(),
                    rank,
                    !is_named,
                    format_json_path(&keys),
                )
            }));
        }
        let properties = (schema.properties.iter().filter(|(name, _)| is_safe(name)))
            .map(|(name, schema)| (name.as_str(), schema));
        let children = properties.chain(schema.items.iter().map(|item| ("0", item)));
        pending.extend(
            children
                .filter(|_| keys.len() < MAX_ID_DEPTH)
                .map(|(key, child)| ([&keys[..], &[key]].concat(), &**child)),
        );
    }
    ranked_paths.sort();
    ranked_paths.into_iter().map(|(.., path)| path).collect()
}

/// Returns the value at `path`, if it can be an id.
pub fn select_id(response: &Value, path: &str) -> Option<Value> {
    let value = serde_json_path::JsonPath::parse(path)
        .ok()?
        .query(response)
        .first()?;
    is_valid_id(value).then(|| value.clone())
}

fn is_valid_id(value: &Value) -> bool {
    value.is_i64()
        || value
            .as_str()
            .is_some_and(|text| (1..=512).contains(&text.len()))
}

/// Lists the outermost objects in `response` that have an id, each with that id.
pub fn list_records<'a>(
    response: &'a Value,
    collection: &Collection,
) -> Vec<(&'a Value, &'a Value)> {
    match response {
        Value::Array(items) => items
            .iter()
            .flat_map(|item| list_records(item, collection))
            .collect(),
        Value::Object(fields) => {
            let ids = fields.iter().filter(|(_, value)| is_valid_id(value));
            match ids
                .filter_map(|(name, id)| Some((rank_id_field(name, collection)?, id)))
                .min_by_key(|(rank, _)| *rank)
            {
                Some((_, id)) => vec![(id, response)],
                None => fields
                    .values()
                    .flat_map(|field| list_records(field, collection))
                    .collect(),
            }
        }
        _ => Vec::new(),
    }
}
