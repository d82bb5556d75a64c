//! Reads the routes of a HAR file. Headers and cookies are never deserialized, and no value of a
//! path, a query or a body is kept.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::error::{CatalogError, MAX_HAR_BYTES};
use super::names::{infer_identity, is_field_name, is_id_name, is_listed, to_singular};
use super::operation::{Body, BodyEncoding, Operation, Parameter, ParameterLocation};
use super::route::{normalize_path, parse_method};
use super::schema::{Schema, SchemaKind};
use super::syntax::{convert_json_error, decode_text};

const ASSET_TYPES: &str = "script stylesheet image font manifest ping preflight websocket";
const ASSET_EXTENSIONS: &str = "js mjs css map ico svg woff woff2 ttf otf wasm html webmanifest";
/// Fields, other than ids, whose values can appear in a path.
const KEY_FIELDS: &str = "slug username login handle key filename token tenant actor user";
/// Literal segments that can follow a collection of accounts.
const ACCOUNT_ROUTES: &str = "me self current search list all settings profile info user";

#[derive(Deserialize)]
struct HarFile {
    log: Log,
}

#[derive(Deserialize)]
struct Log {
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    request: Request,
    #[serde(default)]
    response: Response,
    #[serde(rename = "_resourceType")]
    resource_type: Option<String>,
}

#[derive(Deserialize)]
struct Request {
    method: String,
    url: String,
    #[serde(rename = "postData")]
    body: Option<Content>,
}

#[derive(Deserialize, Default)]
struct Response {
    content: Option<Content>,
}

#[derive(Deserialize)]
struct Content {
    #[serde(rename = "mimeType")]
    media_type: Option<String>,
    text: Option<String>,
    encoding: Option<String>,
    params: Option<Vec<FormField>>,
}

#[derive(Deserialize)]
struct FormField {
    name: String,
    #[serde(rename = "fileName")]
    filename: Option<String>,
}

impl Content {
    fn parse_json(&self) -> Option<Value> {
        use base64::Engine as _;
        let text = self.text.as_deref()?;
        match self.encoding.as_deref() {
            Some("base64") => {
                serde_json::from_slice(&base64::prelude::BASE64_STANDARD.decode(text).ok()?).ok()
            }
            _ => serde_json::from_str(text).ok(),
        }
    }
}

pub fn parse_operations(
    bytes: &[u8],
    base_url: Option<&Url>,
) -> Result<Vec<Operation>, CatalogError> {
    let file: HarFile =
        serde_json::from_str(decode_text(bytes, MAX_HAR_BYTES)?).map_err(|error| {
            match error.is_data() {
                true => CatalogError::NotHar,
                false => convert_json_error(&error),
            }
        })?;
    let mut by_origin: IndexMap<_, Vec<_>> = IndexMap::new();
    for entry in &file.log.entries {
        if let Some(url) = Url::parse(&entry.request.url)
            .ok()
            .filter(|url| is_api_request(entry, url))
        {
            by_origin
                .entry(url.origin())
                .or_default()
                .push((entry, url));
        }
    }
    let entries = (base_url.and_then(|url| by_origin.get(&url.origin())))
        .or(by_origin.values().rev().max_by_key(|entries| entries.len()))
        .map_or(&[][..], Vec::as_slice);
    let mut ids = HashSet::new();
    for (entry, _) in entries {
        for content in [&entry.request.body, &entry.response.content]
            .into_iter()
            .flatten()
        {
            collect_ids(&content.parse_json().unwrap_or_default(), false, &mut ids);
        }
    }
    Ok((entries
        .iter()
        .filter_map(|(entry, url)| parse_entry(entry, url, &ids)))
    .collect())
}

fn is_api_request(entry: &Entry, url: &Url) -> bool {
    let extension = url
        .path()
        .rsplit_once('.')
        .map_or("", |(_, extension)| extension);
    let media_type =
        (entry.response.content.as_ref()).and_then(|content| content.media_type.as_deref());
    let is_page = entry.request.method == "GET"
        && media_type.is_some_and(|name| name.starts_with("text/html"));
    let is_asset =
        (entry.resource_type.as_deref()).is_some_and(|name| is_listed(ASSET_TYPES, name));
    url.scheme().starts_with("http")
        && !is_listed(ASSET_EXTENSIONS, extension)
        && (!is_asset && !is_page || url.path().starts_with("/api/"))
}

fn collect_ids(value: &Value, is_id: bool, ids: &mut HashSet<String>) {
    match value {
        Value::String(text) if is_id => drop(ids.insert(text.clone())),
        Value::Array(items) => items.iter().for_each(|item| collect_ids(item, is_id, ids)),
        Value::Object(fields) => {
            for (name, field) in fields {
                collect_ids(field, is_id_name(name) || is_listed(KEY_FIELDS, name), ids);
            }
        }
        _ => {}
    }
}

fn parse_entry(entry: &Entry, url: &Url, ids: &HashSet<String>) -> Option<Operation> {
    let response = entry.response.content.as_ref();
    let parameters =
        (url.query_pairs().filter(|(name, _)| is_field_name(name))).map(|(name, value)| {
            Parameter {
                name: name.into(),
                location: ParameterLocation::Query,
                is_required: false,
                schema: Arc::new(match serde_json::from_str(&value) {
                    Ok(value @ (Value::Bool(_) | Value::Number(_))) => Schema::infer(&value),
                    _ => Schema::from_kind(SchemaKind::String),
                }),
            }
        });
    Some(Operation {
        method: parse_method(&entry.request.method).ok()?,
        path: normalize_path(&replace_ids(url.path(), ids))?,
        parameters: parameters.collect(),
        body: entry.request.body.as_ref().map(parse_body),
        response_schema: Arc::new(Schema::infer(
            &response.and_then(Content::parse_json).unwrap_or_default(),
        )),
        response_media_type: (response
            .and_then(|content| content.media_type.as_deref()?.split(';').next()))
        .unwrap_or_default()
        .to_owned(),
        ..Operation::default()
    })
}

/// Replaces each id in `path` with a parameter that is named after the preceding segment.
fn replace_ids(path: &str, ids: &HashSet<String>) -> String {
    let mut segments: Vec<String> = Vec::new();
    for segment in path.split('/') {
        let previous = segments.last().filter(|previous| !previous.contains('{'));
        let noun = to_singular(previous.map_or("", String::as_str));
        let follows_accounts = previous.is_some_and(|previous| *previous != noun)
            && infer_identity(&noun).is_some()
            && !is_listed(ACCOUNT_ROUTES, segment);
        let is_id = !is_field_name(segment)
            || follows_accounts
            || segments.len() > 1 && ids.contains(segment);
        let mut name = format!(
            "{}_id",
            noun.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
        );
        if noun.is_empty() || segments.contains(&format!("{{{name}}}")) {
            name = format!("id{}", segments.len());
        }
        segments.push(match is_id && !segment.is_empty() {
            true => format!("{{{name}}}"),
            false => segment.to_owned(),
        });
    }
    segments.join("/")
}

fn parse_body(content: &Content) -> Body {
    let (encoding, schema) = match content.parse_json() {
        Some(value) => (BodyEncoding::Json, Schema::infer(&value)),
        None => {
            let fields =
                (content.params.iter().flatten()).filter(|field| is_field_name(&field.name));
            let properties = fields.map(|field| {
                let schema = Schema {
                    format: field.filename.as_ref().map_or("", |_| "binary").into(),
                    ..Schema::from_kind(SchemaKind::String)
                };
                (field.name.clone(), Arc::new(schema))
            });
            let schema = Schema {
                properties: properties.collect(),
                ..Schema::from_kind(SchemaKind::Object)
            };
            (
                BodyEncoding::from_media_type(content.media_type.as_deref().unwrap_or_default()),
                schema,
            )
        }
    };
    Body {
        encoding,
        schema: Arc::new(schema),
        examples: Vec::new(),
    }
}
