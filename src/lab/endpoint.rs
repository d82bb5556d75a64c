//! The description of one route of the agent API.

use std::fmt;

use http::Method;

pub const SEARCH_PATH: &str = "/memories/search";
pub const LIST_PATH: &str = "/users/{actor}/memories";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RouteKind {
    Read,
    Write,
    /// Requires no token.
    Public,
}

pub struct ApiRoute {
    pub method: Method,
    pub path: &'static str,
    pub kind: RouteKind,
    /// The documented query and body fields, as [`parse_field`] reads them. `StrictFields` rejects
    /// any other.
    pub fields: &'static [&'static str],
}

/// Splits `name`, `name!` or `name:TYPE` into the name, whether it is required, and the type. The
/// type is a JSON Schema type, or the allowed values between bars.
pub fn parse_field(field: &str) -> (&str, bool, &str) {
    let (name, kind) = field.split_once(':').unwrap_or((field, ""));
    (name.trim_end_matches('!'), name.ends_with('!'), kind)
}

impl ApiRoute {
    pub fn has_field(&self, name: &str) -> bool {
        self.fields.iter().any(|field| parse_field(field).0 == name)
    }

    pub fn is_memory_list(&self) -> bool {
        self.method == Method::GET && self.path == LIST_PATH
    }
}

/// Formats the route as `METHOD PATH`.
impl fmt::Display for ApiRoute {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.method, self.path)
    }
}
