//! One operation of an API.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::route::{RoutePattern, iter_segments, split_parameter};
use super::schema::Schema;

#[derive(Debug, Clone, Default)]
pub struct Operation {
    /// In upper case.
    pub method: String,
    /// Such as `/chats/{id}/export`. It has only characters that are safe in a URL and a template.
    pub path: String,
    /// The path of the document's server, without a trailing slash. See `to_relative_path`.
    pub base_path: String,
    pub operation_id: String,
    pub summary: String,
    /// The start of the description.
    pub description: String,
    /// Includes every parameter of `path`, even if the document omits it.
    pub parameters: Vec<Parameter>,
    pub body: Option<Body>,
    /// The schema of a successful response. It is `Any` if unknown.
    pub response_schema: Arc<Schema>,
    /// The media type of a successful response, or empty if unknown.
    pub response_media_type: String,
    pub security: Security,
    pub is_deprecated: bool,
    pub class: OperationClass,
}

#[derive(Debug, Clone)]
pub struct Parameter {
    pub name: String,
    pub location: ParameterLocation,
    pub is_required: bool,
    /// Includes the parameter's example.
    pub schema: Arc<Schema>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ParameterLocation {
    Path,
    Query,
    Header,
    Cookie,
}

#[derive(Debug, Clone)]
pub struct Body {
    pub encoding: BodyEncoding,
    /// Includes the fields that only the examples have.
    pub schema: Arc<Schema>,
    pub examples: Vec<Value>,
}

/// Ordered by preference.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum BodyEncoding {
    Json,
    Multipart,
    Form,
    /// Text or bytes.
    Raw,
}

impl BodyEncoding {
    pub fn from_media_type(media_type: &str) -> Self {
        match media_type {
            _ if media_type.contains("json") || media_type == "*/*" => Self::Json,
            _ if media_type.starts_with("multipart/") => Self::Multipart,
            _ if media_type.contains("urlencoded") => Self::Form,
            _ => Self::Raw,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Security {
    #[default]
    Unspecified,
    Required,
    /// The document declares that this operation needs no credentials, and that others do.
    Public,
}

/// How a document's callers authenticate.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SecurityScheme {
    OAuth2Password { token_url: String },
    OAuth2ClientCredentials { token_url: String },
    Header { name: String },
    Cookie { name: String },
    Basic,
    Jwt,
    Bearer,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OperationClass {
    ReadOnly,
    /// Creates, changes or removes the objects that it addresses.
    #[default]
    Change,
    /// Never called, unless the scenario lists it.
    Hazardous(Hazard),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Hazard {
    LogsOut,
    SendsMessage,
    Charges,
    ChangesCredentials,
    RegistersWebhook,
    ChangesAccount,
    RemovesManyRecords,
    ChangesSystem,
    RunsJob,
    ContactsOtherHost,
}

impl fmt::Display for Hazard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::LogsOut => "may log out",
            Self::SendsMessage => "may send mail or a notification",
            Self::Charges => "may charge money",
            Self::ChangesCredentials => "may issue, rotate or revoke a credential",
            Self::RegistersWebhook => "may register or call a webhook",
            Self::ChangesAccount => "may change or remove an account",
            Self::RemovesManyRecords => "may change or remove many records",
            Self::ChangesSystem => "may change the system's configuration or state",
            Self::RunsJob => "may run code or schedule a job",
            Self::ContactsOtherHost => "may contact another host",
        })
    }
}

impl Operation {
    /// Returns the path to append to a base URL whose path is `base_url_path`. The prefix that both
    /// have is not repeated.
    pub fn to_relative_path(&self, base_url_path: &str) -> String {
        let base_url_path = base_url_path.trim_end_matches('/');
        let full_path = format!("{}{}", self.base_path, self.path);
        match full_path.strip_prefix(base_url_path) {
            Some(rest) if rest.starts_with('/') => rest.to_owned(),
            _ if base_url_path.ends_with(&self.base_path) => self.path.clone(),
            _ => full_path,
        }
    }

    /// True if one of `patterns` matches the path, with or without the base path.
    pub fn is_excluded(&self, patterns: &[RoutePattern]) -> bool {
        patterns.iter().any(|pattern| {
            pattern.matches_route(&self.method, &self.path)
                || pattern.matches_route(&self.method, &format!("{}{}", self.base_path, self.path))
        })
    }

    pub fn iter_parameters(&self, location: ParameterLocation) -> impl Iterator<Item = &Parameter> {
        (self.parameters.iter()).filter(move |parameter| parameter.location == location)
    }

    /// Iterates over the query parameters and the top-level body fields: the name, the schema, and
    /// whether it is required.
    pub fn iter_fields(&self) -> impl Iterator<Item = (&str, &Schema, bool)> {
        let query = (self.iter_parameters(ParameterLocation::Query))
            .map(|field| (field.name.as_str(), &*field.schema, field.is_required));
        query.chain(self.body.iter().flat_map(|body| {
            (body.schema.properties.iter())
                .map(|(name, schema)| (name.as_str(), &**schema, body.schema.is_required(name)))
        }))
    }

    /// Makes the path parameters match `path`.
    pub(super) fn complete_path_parameters(&mut self) {
        let (declared, others): (Vec<_>, Vec<_>) = (self.parameters.drain(..))
            .partition(|parameter| parameter.location == ParameterLocation::Path);
        self.parameters = (iter_segments(&self.path).filter_map(split_parameter))
            .map(|(_, name, _)| Parameter {
                name: name.to_owned(),
                location: ParameterLocation::Path,
                is_required: true,
                schema: (declared.iter().find(|parameter| parameter.name == name))
                    .map(|parameter| parameter.schema.clone())
                    .unwrap_or_default(),
            })
            .chain(others)
            .collect();
    }
}

/// `METHOD /path`.
impl fmt::Display for Operation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.method, self.path)
    }
}
