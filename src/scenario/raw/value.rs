//! Generic value types that record their source location.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::{Location, Spanned};

use crate::scenario::error::{Diagnostic, SourceSpan};

/// A value with its location in the file.
#[derive(Clone, Default)]
pub struct Located<T> {
    pub value: T,
    pub span: SourceSpan,
}

/// A scalar's source text, so that `007` and `no` are not converted to a number or a boolean.
pub type Text = Located<String>;

/// A string, or a list of strings.
pub type TextList = Located<ShortOrLong<Vec<Text>>>;

/// A mapping, in source order.
#[derive(Clone)]
pub struct OrderedMap<T>(pub Vec<(Text, T)>);

/// The value of a key that accepts either a scalar or the long form `T`.
#[derive(Clone)]
pub enum ShortOrLong<T> {
    Short(String),
    Long(T),
}

/// A list, or a mapping.
pub enum ListOrMap<L, M> {
    List(Vec<L>),
    Map(M),
}

/// Any JSON value.
#[derive(Clone)]
pub enum RawJson {
    Scalar(Value),
    List(Vec<Located<RawJson>>),
    Map(OrderedMap<Located<RawJson>>),
}

impl<T> Located<T> {
    pub fn to_error(&self, message: impl Into<String>) -> Diagnostic {
        self.span.to_error(message)
    }

    /// Returns `value` with the location of `self`.
    pub fn with_value<U>(&self, value: impl Into<U>) -> Located<U> {
        Located {
            value: value.into(),
            span: self.span,
        }
    }
}

impl Located<ShortOrLong<Vec<Text>>> {
    /// Returns the list's items, or the scalar as a list of one item.
    pub fn to_list(&self) -> Vec<Text> {
        match &self.value {
            ShortOrLong::Short(text) => vec![self.with_value(text)],
            ShortOrLong::Long(items) => items.clone(),
        }
    }
}

pub fn get_span<T>(value: &Option<Located<T>>) -> Option<SourceSpan> {
    value.as_ref().map(|value| value.span)
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Deref for OrderedMap<T> {
    type Target = [(Text, T)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> Default for OrderedMap<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl From<Location> for SourceSpan {
    fn from(location: Location) -> Self {
        Self {
            line: location.line() as u32,
            column: location.column() as u32,
            length: location.span().len() as u32,
            byte_offset: location.span().byte_offset().unwrap_or_default() as u32,
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Spanned::deserialize(deserializer).map(|spanned| Self {
            value: spanned.value,
            span: spanned.defined.into(),
        })
    }
}

/// A serde visitor for the YAML node types that `T` accepts.
struct NodeVisitor<T>(PhantomData<T>);

fn deserialize_any_node<'de, D: Deserializer<'de>, T>(deserializer: D) -> Result<T, D::Error>
where
    NodeVisitor<T>: Visitor<'de, Value = T>,
{
    deserializer.deserialize_any(NodeVisitor(PhantomData))
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OrderedMap<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(NodeVisitor::<Self>(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for NodeVisitor<OrderedMap<T>> {
    type Value = OrderedMap<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a mapping")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<OrderedMap<T>, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(OrderedMap)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ShortOrLong<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_any_node(deserializer)
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for NodeVisitor<ShortOrLong<T>> {
    type Value = ShortOrLong<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("text, or this key's long form")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<ShortOrLong<T>, E> {
        Ok(ShortOrLong::Short(text.to_owned()))
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<ShortOrLong<T>, E> {
        Ok(ShortOrLong::Short(value.to_string()))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<ShortOrLong<T>, E> {
        Ok(ShortOrLong::Short(value.to_string()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<ShortOrLong<T>, A::Error> {
        T::deserialize(SeqAccessDeserializer::new(list)).map(ShortOrLong::Long)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<ShortOrLong<T>, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(ShortOrLong::Long)
    }
}

impl<'de, L: Deserialize<'de>, M: Deserialize<'de>> Deserialize<'de> for ListOrMap<L, M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_any_node(deserializer)
    }
}

impl<'de, L: Deserialize<'de>, M: Deserialize<'de>> Visitor<'de> for NodeVisitor<ListOrMap<L, M>> {
    type Value = ListOrMap<L, M>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list or a mapping")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(ListOrMap::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        M::deserialize(MapAccessDeserializer::new(map)).map(ListOrMap::Map)
    }
}

impl<'de> Deserialize<'de> for RawJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_any_node(deserializer)
    }
}

macro_rules! visit_scalars {
    ($($method:ident($kind:ty)),*) => {$(
        fn $method<E: de::Error>(self, value: $kind) -> Result<RawJson, E> {
            Ok(RawJson::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor<RawJson> {
    type Value = RawJson;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON-compatible value")
    }

    visit_scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_u128<E: de::Error>(self, digits: u128) -> Result<RawJson, E> {
        Ok(RawJson::Scalar(digits.to_string().into()))
    }

    fn visit_unit<E: de::Error>(self) -> Result<RawJson, E> {
        Ok(RawJson::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<RawJson, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(RawJson::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<RawJson, A::Error> {
        OrderedMap::deserialize(MapAccessDeserializer::new(map)).map(RawJson::Map)
    }
}

/// Implements `JsonSchema` inline, so that the wrapper type has no definition in the schema.
macro_rules! inline_schema {
    ($name:ident $(<$($parameter:ident),*>)?, |$generator:pat_param| $schema:expr) => {
        impl$(<$($parameter: JsonSchema),*>)? JsonSchema for $name$(<$($parameter),*>)? {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

inline_schema!(Located<T>, |generator| match &*T::schema_id() {
    "string" => json_schema!({ "type": ["string", "number", "boolean"] }),
    _ => generator.subschema_for::<T>(),
});
inline_schema!(OrderedMap<T>, |generator| {
    BTreeMap::<String, T>::json_schema(generator)
});
inline_schema!(ShortOrLong<T>, |generator| json_schema!({
    "anyOf": [generator.subschema_for::<Text>(), generator.subschema_for::<T>()]
}));
inline_schema!(ListOrMap<L, M>, |generator| json_schema!({
    "anyOf": [generator.subschema_for::<Vec<L>>(), generator.subschema_for::<M>()]
}));
inline_schema!(RawJson, |_| json_schema!({}));
