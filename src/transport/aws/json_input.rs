//! Reads the fields of an operation's JSON input for the SDK's builders.

use aws_smithy_types::error::operation::BuildError;
use serde_json::Value;

use crate::history::TransportError;

pub(super) type InputResult<T> = Result<T, TransportError>;

/// An input, read by JSON pointer.
#[derive(Clone, Copy)]
pub(super) struct JsonInput<'a>(pub &'a Value);

impl JsonInput<'_> {
    pub fn get_text(self, pointer: &str) -> InputResult<Option<String>> {
        match self.0.pointer(pointer) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.clone())),
            Some(Value::Array(_) | Value::Object(_)) => {
                let field = pointer.strip_prefix('/').unwrap_or("namespaceVariables");
                Err(TransportError::Unsendable(
                    format!("the API takes only text as `{field}`").into(),
                ))
            }
            Some(scalar) => Ok(Some(scalar.to_string())),
        }
    }

    pub fn get_number(self, pointer: &str) -> Option<i32> {
        self.0.pointer(pointer)?.as_i64()?.try_into().ok()
    }

    pub fn get_bool(self, pointer: &str) -> Option<bool> {
        self.0.pointer(pointer)?.as_bool()
    }

    /// The API's namespace lists hold one entry at most.
    pub fn get_single_item_list(self, pointer: &str) -> InputResult<Option<Vec<String>>> {
        Ok(self
            .get_text(&format!("{pointer}/0"))?
            .map(|text| vec![text]))
    }

    pub fn map_items<T>(
        self,
        pointer: &str,
        convert: impl Fn(JsonInput<'_>) -> InputResult<T>,
    ) -> InputResult<Option<Vec<T>>> {
        let items = self.0.pointer(pointer).and_then(Value::as_array);
        (items.map(|items| items.iter().map(JsonInput).map(convert).collect())).transpose()
    }
}

/// Sets each of a builder's text fields from the input: `set_actor_id = "/actorId"`.
macro_rules! fill {
    ($builder:expr, $input:ident, $($setter:ident = $pointer:literal),+ $(,)?) => {
        $builder$(.$setter($input.get_text($pointer)?))+
    };
}

pub(super) use fill;

pub(super) fn convert_build_error(_: BuildError) -> TransportError {
    TransportError::Unsendable("a field that the API requires is missing".into())
}
