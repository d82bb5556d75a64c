//! The values that a template is rendered with.

use std::borrow::Cow;

use serde_json::Value;

/// Named values, in insertion order.
pub type Fields = serde_json::Map<String, Value>;

/// The value of one variable in one request.
#[derive(Clone, Debug, PartialEq)]
pub enum Binding {
    /// Escaped, or bound as a parameter, according to where the template is used.
    Value(Value),
    /// Inserted into a URL path unescaped, including dot segments. Elsewhere it is ordinary text.
    Raw(String),
    /// A field that consists only of this variable is omitted. Within longer text it is empty.
    Absent,
}

impl<T: Into<Value>> From<T> for Binding {
    fn from(value: T) -> Self {
        Self::Value(value.into())
    }
}

/// The variables of one request, except `me.*`, `env.*` and `now`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bindings(Vec<(Cow<'static, str>, Binding)>);

impl Bindings {
    pub fn get(&self, name: &str) -> Option<&Binding> {
        self.iter()
            .find(|(key, _)| *key == name)
            .map(|(_, binding)| binding)
    }

    pub fn set(&mut self, name: impl Into<Cow<'static, str>>, binding: impl Into<Binding>) {
        let (name, binding) = (name.into(), binding.into());
        match self.0.iter_mut().find(|(key, _)| *key == name) {
            Some((_, existing)) => *existing = binding,
            None => self.0.push((name, binding)),
        }
    }

    pub fn set_all(&mut self, fields: &Fields) {
        for (name, value) in fields {
            self.set(name.clone(), value.clone());
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Binding)> {
        self.0
            .iter()
            .map(|(name, binding)| (name.as_ref(), binding))
    }
}

/// The inputs for rendering a template.
#[derive(Clone, Copy)]
pub struct RenderContext<'a> {
    /// The caller's ids, secrets and login captures.
    pub me: &'a Fields,
    pub bindings: &'a Bindings,
    /// If true, `env.NAME` renders as `${NAME}` instead of its value. Used for display.
    pub masks_secrets: bool,
}

/// Converts `value` to text: a string without quotes, null as the empty string, any other as JSON.
pub fn value_to_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => Cow::Borrowed(text),
        Value::Null => Cow::Borrowed(""),
        other => Cow::Owned(other.to_string()),
    }
}

/// Iterates over the values of a list of name-value pairs.
pub(super) fn iter_values<T>(pairs: &[(String, T)]) -> impl Iterator<Item = &T> {
    pairs.iter().map(|(_, value)| value)
}
