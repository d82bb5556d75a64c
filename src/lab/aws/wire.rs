//! Requests, responses and errors in the AWS wire protocols.

use std::collections::HashMap;

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use axum::Json;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use serde_json::{Value, json};

use super::identity::IamPrincipal;

/// One routed request.
pub struct MockRequest {
    pub operation: &'static str,
    /// The decoded path labels, in order.
    pub labels: Vec<String>,
    /// The query string, or the form body of a query-protocol request.
    pub query: HashMap<String, String>,
    pub headers: HeaderMap,
    /// Null unless the body is a JSON or CBOR object.
    pub body: Value,
    pub raw_body: Bytes,
    pub caller: IamPrincipal,
}

impl MockRequest {
    pub fn get_header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn get_parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }
}

pub fn parse_access_key(headers: &HeaderMap) -> Option<&str> {
    let authorization = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    authorization
        .strip_prefix("AWS4-HMAC-SHA256 Credential=")?
        .split('/')
        .next()
}

pub type AwsResult = Result<Response, AwsError>;

/// A service error.
pub struct AwsError {
    pub status: u16,
    pub code: &'static str,
    pub message: String,
}

impl AwsError {
    pub fn new(status: u16, code: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            code,
            message: message.into(),
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "ValidationException", message)
    }

    pub fn denied(message: impl Into<String>) -> Self {
        Self::new(403, "AccessDeniedException", message)
    }

    pub fn not_found(resource: &str) -> Self {
        Self::new(
            404,
            "ResourceNotFoundException",
            format!("{resource} not found"),
        )
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum AwsProtocol {
    Json,
    Cbor,
    Query,
}

impl AwsProtocol {
    pub fn from_request(headers: &HeaderMap, path: &str) -> Self {
        if headers.contains_key("smithy-protocol") {
            Self::Cbor
        } else if path == "/" && !headers.contains_key("x-amz-target") {
            Self::Query
        } else {
            Self::Json
        }
    }

    pub fn decode_body(self, body: &[u8]) -> Value {
        let decoded = match self {
            Self::Json => serde_json::from_slice(body).ok(),
            Self::Cbor => ciborium::from_reader(body).ok().map(cbor_to_json),
            Self::Query => None,
        };
        decoded.filter(Value::is_object).unwrap_or_default()
    }

    pub fn encode_error(
        self,
        AwsError {
            status,
            code,
            message,
        }: AwsError,
    ) -> Response {
        let body = json!({ "__type": code, "message": message });
        let response = match self {
            Self::Json => ([("x-amzn-errortype", code)], Json(body)).into_response(),
            Self::Cbor => build_cbor_response(&body),
            Self::Query => {
                let code = code
                    .replace("DeniedException", "Denied")
                    .replace("Exception", "Error");
                let error = [("Type", "Sender"), ("Code", &code), ("Message", &message)];
                build_xml_response(format!(
                    "<ErrorResponse><Error>{}</Error></ErrorResponse>",
                    format_xml_elements(&error)
                ))
            }
        };
        with_status(status, response)
    }
}

/// Converts CBOR to JSON, removing the tags that wrap timestamps.
fn cbor_to_json(value: ciborium::Value) -> Value {
    match value {
        ciborium::Value::Tag(_, inner) => cbor_to_json(*inner),
        ciborium::Value::Array(items) => items.into_iter().map(cbor_to_json).collect(),
        ciborium::Value::Map(pairs) => pairs
            .into_iter()
            .filter_map(|(key, value)| Some((key.into_text().ok()?, cbor_to_json(value))))
            .collect(),
        scalar => scalar.deserialized().unwrap_or_default(),
    }
}

fn with_status(status: u16, response: impl IntoResponse) -> Response {
    (StatusCode::from_u16(status).unwrap_or_default(), response).into_response()
}

pub fn respond_json(status: u16, body: Value) -> AwsResult {
    Ok(with_status(status, Json(body)))
}

pub fn build_cbor_response(body: &Value) -> Response {
    let mut encoded = Vec::new();
    ciborium::into_writer(body, &mut encoded).expect("every JSON value is encodable as CBOR");
    (
        [
            ("content-type", "application/cbor"),
            ("smithy-protocol", "rpc-v2-cbor"),
        ],
        encoded,
    )
        .into_response()
}

pub fn build_xml_response(document: String) -> Response {
    ([(header::CONTENT_TYPE, "text/xml")], document).into_response()
}

pub fn format_xml_elements(pairs: &[(&str, &str)]) -> String {
    let element = |(name, text): &(&str, &str)| {
        format!(
            "<{name}>{}</{name}>",
            text.replace('&', "&amp;").replace('<', "&lt;")
        )
    };
    pairs.iter().map(element).collect()
}

/// Frames typed JSON events as an AWS event stream.
pub fn build_event_stream(events: impl IntoIterator<Item = (&'static str, Value)>) -> Response {
    let mut frames = Vec::new();
    for (event_type, event) in events {
        let headers = [
            (":message-type", "event"),
            (":event-type", event_type),
            (":content-type", "application/json"),
        ];
        let headers =
            headers.map(|(name, value)| Header::new(name, HeaderValue::String(value.into())));
        write_message_to(
            &Message::new_from_parts(headers.into(), event.to_string()),
            &mut frames,
        )
        .expect("the headers are within the frame size limit");
    }
    (
        [(header::CONTENT_TYPE, "application/vnd.amazon.eventstream")],
        frames,
    )
        .into_response()
}

/// Splits `text` into chunks of 11 characters, which break words as a model's tokens do.
pub fn split_into_chunks(text: &str) -> Vec<String> {
    let characters: Vec<char> = text.chars().collect();
    characters.chunks(11).map(String::from_iter).collect()
}

pub fn generate_hex_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

pub fn get_epoch_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

pub fn get_epoch_seconds() -> f64 {
    get_epoch_millis() as f64 / 1000.0
}
