//! Converts the JSON Schemas of a document. Each reference is converted once.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::schema::{Schema, SchemaKind};
use super::syntax::{iter_entries, iter_items};

/// Deeper subschemas are `Any`. This bounds the recursion of parsing and of dropping.
const MAX_DEPTH: usize = 48;
const MAX_REFERENCE_HOPS: usize = 32;
/// Bounds the work for a document in which many operations share large inline schemas. Later
/// schemas are `Any`.
const MAX_COST: usize = 4_000_000;
const MAX_ALLOWED_VALUES: usize = 64;

/// A schema and the number of levels below it.
type ParsedSchema = (Arc<Schema>, usize);

pub struct SchemaParser<'a> {
    document: &'a Value,
    by_reference: HashMap<&'a str, ParsedSchema>,
    cost: usize,
}

impl<'a> SchemaParser<'a> {
    pub fn new(document: &'a Value) -> Self {
        Self {
            document,
            by_reference: HashMap::new(),
            cost: 0,
        }
    }

    /// Resolves references within the document. External references are not fetched.
    pub fn resolve_reference(&self, value: &'a Value) -> &'a Value {
        let resolve_once = |value: &&'a Value| self.find_target(value["$ref"].as_str()?);
        (std::iter::successors(Some(value), resolve_once).take(MAX_REFERENCE_HOPS))
            .last()
            .unwrap_or(value)
    }

    fn find_target(&self, reference: &str) -> Option<&'a Value> {
        let pointer = percent_encoding::percent_decode_str(reference.strip_prefix('#')?);
        self.document.pointer(&pointer.decode_utf8_lossy())
    }

    pub fn parse(&mut self, node: &'a Value) -> Arc<Schema> {
        self.parse_at_depth(node, 0).0
    }

    fn parse_at_depth(&mut self, node: &'a Value, depth: usize) -> ParsedSchema {
        self.cost += 1;
        if depth > MAX_DEPTH || self.cost > MAX_COST || !node.is_object() {
            return ParsedSchema::default();
        }
        let parsed = match node["$ref"].as_str() {
            Some(reference) => self.parse_reference(reference, depth),
            None => self.parse_inline(node, depth),
        };
        match parsed.1 > MAX_DEPTH {
            true => ParsedSchema::default(),
            false => parsed,
        }
    }

    fn parse_reference(&mut self, reference: &'a str, depth: usize) -> ParsedSchema {
        if let Some(parsed) = self.by_reference.get(reference) {
            return parsed.clone();
        }
        // A cycle finds this placeholder.
        self.by_reference.insert(reference, ParsedSchema::default());
        let parsed = (self.find_target(reference))
            .map(|target| self.parse_at_depth(target, depth + 1))
            .unwrap_or_default();
        self.by_reference.insert(reference, parsed.clone());
        parsed
    }

    fn parse_inline(&mut self, node: &'a Value, depth: usize) -> ParsedSchema {
        let mut schema = parse_keywords(node);
        let mut height = 0;
        let mut parse_child = |parser: &mut Self, child| {
            let (child, child_height) = parser.parse_at_depth(child, depth + 1);
            height = height.max(child_height + 1);
            child
        };
        for (name, property) in iter_entries(&node["properties"]) {
            (schema.properties).insert(name.to_owned(), parse_child(self, property));
        }
        schema.items = node.get("items").map(|items| parse_child(self, items));
        let mut parts = Vec::from_iter(iter_items(&node["allOf"]).map(|p| parse_child(self, p)));
        parts.extend(
            (iter_items(&node["anyOf"]).chain(iter_items(&node["oneOf"])))
                .filter(|alternative| alternative["type"] != "null")
                .map(|alternative| parse_child(self, alternative))
                .min_by_key(|part| (part.kind == SchemaKind::Any, part.kind == SchemaKind::Array)),
        );
        for part in parts {
            self.cost += part.properties.len() + part.required.len();
            if self.cost <= MAX_COST {
                schema.merge(&part);
            }
        }
        if schema.kind == SchemaKind::Any && !schema.properties.is_empty() {
            schema.kind = SchemaKind::Object;
        } else if schema.kind == SchemaKind::Any && schema.items.is_some() {
            schema.kind = SchemaKind::Array;
        }
        (Arc::new(schema), height)
    }
}

/// Parses the keywords of `node` that hold no subschema.
fn parse_keywords(node: &Value) -> Schema {
    let get_value = |value: &Value| Some(value.clone()).filter(|value| !value.is_null());
    let type_name = (iter_items(&node["type"]).chain([&node["type"]]))
        .filter_map(Value::as_str)
        .find(|name| *name != "null");
    let is_binary = type_name == Some("file") || node["contentMediaType"].is_string();
    Schema {
        kind: match type_name {
            Some("string" | "file") => SchemaKind::String,
            Some("integer") => SchemaKind::Integer,
            Some("number") => SchemaKind::Number,
            Some("boolean") => SchemaKind::Boolean,
            Some("array") => SchemaKind::Array,
            Some("object") => SchemaKind::Object,
            _ => SchemaKind::Any,
        },
        format: match is_binary {
            true => "binary".into(),
            false => node["format"].as_str().unwrap_or_default().into(),
        },
        required: (iter_items(&node["required"]).filter_map(Value::as_str))
            .map(String::from)
            .collect(),
        allowed_values: (iter_items(&node["enum"]).chain([&node["const"]]))
            .filter_map(get_value)
            .take(MAX_ALLOWED_VALUES)
            .collect(),
        default: get_value(&node["default"]),
        example: get_value(&node["example"]).or_else(|| get_value(&node["examples"][0])),
        pattern: node["pattern"].as_str().map(String::from),
        min_length: node["minLength"].as_u64(),
        max_length: node["maxLength"].as_u64(),
        min_items: node["minItems"].as_u64(),
        minimum: (node["minimum"].as_f64())
            .or(node["exclusiveMinimum"].as_f64().map(|bound| bound + 1.0)),
        maximum: (node["maximum"].as_f64())
            .or(node["exclusiveMaximum"].as_f64().map(|bound| bound - 1.0)),
        is_read_only: node["readOnly"] == true,
        is_deprecated: node["deprecated"] == true,
        ..Schema::default()
    }
}
