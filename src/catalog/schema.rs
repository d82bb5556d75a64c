//! The shape of a JSON value, from a schema or from an example.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use super::names::is_field_name;

const MAX_INFERRED_DEPTH: usize = 8;
const MAX_INFERRED_PROPERTIES: usize = 100;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SchemaKind {
    #[default]
    Any,
    String,
    Integer,
    Number,
    Boolean,
    Array,
    Object,
}

/// A schema with references resolved, `allOf` merged, and the simplest `anyOf` or `oneOf`
/// alternative selected. A cyclic reference is `Any`. Subschemas are shared, so a traversal needs
/// a limit on its depth and on its visit count.
#[derive(Clone, Default)]
pub struct Schema {
    pub kind: SchemaKind,
    /// Such as `uuid` or `binary`, or empty.
    pub format: String,
    pub properties: IndexMap<String, Arc<Schema>>,
    pub required: Vec<String>,
    pub items: Option<Arc<Schema>>,
    /// From `enum` or `const`.
    pub allowed_values: Vec<Value>,
    pub default: Option<Value>,
    pub example: Option<Value>,
    pub pattern: Option<String>,
    pub min_length: Option<u64>,
    pub max_length: Option<u64>,
    pub min_items: Option<u64>,
    pub minimum: Option<f64>,
    pub maximum: Option<f64>,
    pub is_read_only: bool,
    pub is_deprecated: bool,
}

/// Omits the subschemas, whose expansion can be exponential.
impl std::fmt::Debug for Schema {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:?} {:?}", self.kind, self.properties.keys())
    }
}

impl Schema {
    pub fn from_kind(kind: SchemaKind) -> Self {
        Self {
            kind,
            ..Self::default()
        }
    }

    /// Infers the field names and types of `value`. It keeps no value, and no key that is an id.
    pub fn infer(value: &Value) -> Self {
        Self::infer_at_depth(value, 0)
    }

    fn infer_at_depth(value: &Value, depth: usize) -> Self {
        let infer_child = |child| Arc::new(Self::infer_at_depth(child, depth + 1));
        match value {
            _ if depth > MAX_INFERRED_DEPTH => Self::default(),
            Value::Null => Self::default(),
            Value::Bool(_) => Self::from_kind(SchemaKind::Boolean),
            Value::Number(number) if number.is_f64() => Self::from_kind(SchemaKind::Number),
            Value::Number(_) => Self::from_kind(SchemaKind::Integer),
            Value::String(_) => Self::from_kind(SchemaKind::String),
            Value::Array(items) => Self {
                items: items.first().map(infer_child),
                ..Self::from_kind(SchemaKind::Array)
            },
            Value::Object(fields) => Self {
                properties: (fields.iter().filter(|(name, _)| is_field_name(name)))
                    .take(MAX_INFERRED_PROPERTIES)
                    .map(|(name, field)| (name.clone(), infer_child(field)))
                    .collect(),
                ..Self::from_kind(SchemaKind::Object)
            },
        }
    }

    pub fn is_required(&self, property: &str) -> bool {
        self.required.iter().any(|name| name == property)
    }

    /// Returns a value that the description gives as valid.
    pub fn find_valid_value(&self) -> Option<&Value> {
        (self.default.as_ref())
            .or(self.allowed_values.first())
            .or(self.example.as_ref())
    }

    /// Adds what `other` specifies and `self` does not.
    pub fn merge(&mut self, other: &Self) {
        fn fill<T: Clone>(field: &mut Option<T>, other: &Option<T>) {
            if field.is_none() {
                field.clone_from(other);
            }
        }
        if self.kind == SchemaKind::Any {
            self.kind = other.kind;
        }
        if self.format.is_empty() {
            self.format.clone_from(&other.format);
        }
        if self.allowed_values.is_empty() {
            self.allowed_values.clone_from(&other.allowed_values);
        }
        for (name, property) in &other.properties {
            (self.properties.entry(name.clone())).or_insert_with(|| property.clone());
        }
        self.required.extend_from_slice(&other.required);
        self.required.sort();
        self.required.dedup();
        fill(&mut self.items, &other.items);
        fill(&mut self.default, &other.default);
        fill(&mut self.example, &other.example);
        fill(&mut self.pattern, &other.pattern);
        fill(&mut self.min_length, &other.min_length);
        fill(&mut self.max_length, &other.max_length);
        fill(&mut self.min_items, &other.min_items);
        fill(&mut self.minimum, &other.minimum);
        fill(&mut self.maximum, &other.maximum);
        self.is_read_only |= other.is_read_only;
    }
}
