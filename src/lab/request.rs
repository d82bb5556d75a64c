//! A parsed request to the agent API.

use axum::extract::RawPathParams;
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Uri};
use serde_json::Value;

use super::account::{Account, ApiCaller};
use super::response::ApiError;

pub struct ApiRequest {
    pub caller: ApiCaller,
    pub uri: Uri,
    /// The decoded path parameters.
    pub parameters: Vec<(String, String)>,
    pub query: Vec<(String, String)>,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The parsed body, or null if it is not JSON.
    pub json: Value,
}

impl ApiRequest {
    /// Parses a request. `caller` is anonymous until the middleware authenticates it.
    pub fn new(parameters: RawPathParams, parts: Parts, body: Bytes) -> Self {
        let to_owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        Self {
            caller: ApiCaller::default(),
            parameters: parameters.iter().map(to_owned).collect(),
            query: parse_form(parts.uri.query().unwrap_or_default().as_bytes()),
            uri: parts.uri,
            headers: parts.headers,
            json: serde_json::from_slice(&body).unwrap_or_default(),
            body,
        }
    }

    pub fn account(&self) -> &Account {
        &self.caller.account
    }

    pub fn get_parameter(&self, name: &str) -> &str {
        find_value(&self.parameters, name).unwrap_or_default()
    }

    pub fn get_header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    /// Returns the body field `name`, which must be a non-empty string.
    pub fn require_string(&self, name: &'static str) -> Result<&str, ApiError> {
        let text = self.json[name].as_str().filter(|text| !text.is_empty());
        text.ok_or(ApiError::Invalid(name))
    }
}

pub fn parse_form(encoded: &[u8]) -> Vec<(String, String)> {
    url::form_urlencoded::parse(encoded).into_owned().collect()
}

/// Returns the first value in `pairs` whose key is `name`.
pub fn find_value<'a>(pairs: &'a [(String, String)], name: &str) -> Option<&'a str> {
    let pair = pairs.iter().find(|(key, _)| key == name);
    pair.map(|(_, value)| value.as_str())
}
