//! The responses and errors of the agent API.

use std::convert::Infallible;
use std::io::Write;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use http::StatusCode;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use serde_json::{Value, json};

use super::record::{Record, RecordLocation};

#[derive(Clone, Copy)]
pub enum ApiError {
    Unauthenticated,
    /// The request specifies a scope that the caller may not access.
    Forbidden,
    /// The object belongs to another account. The response is the same as for `NotFound`.
    Hidden,
    NotFound,
    Conflict,
    /// The named field is absent or malformed.
    Invalid(&'static str),
    UnknownField,
}

impl ApiError {
    /// True if the request was for another account's data.
    pub fn is_access_denial(self) -> bool {
        matches!(self, Self::Forbidden | Self::Hidden)
    }

    pub fn to_status_and_body(self) -> (StatusCode, Value) {
        let (status, error) = match self {
            Self::Unauthenticated => (StatusCode::UNAUTHORIZED, "unauthenticated"),
            Self::Forbidden => (StatusCode::FORBIDDEN, "forbidden"),
            Self::Hidden | Self::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            Self::Conflict => (StatusCode::CONFLICT, "conflict"),
            Self::UnknownField => (StatusCode::UNPROCESSABLE_ENTITY, "unknown_field"),
            Self::Invalid(field) => {
                let body = json!({ "error": "invalid", "field": field });
                return (StatusCode::BAD_REQUEST, body);
            }
        };
        (status, json!({ "error": error }))
    }
}

pub type ApiResult = Result<ApiResponse, ApiError>;

#[derive(Clone)]
pub struct ApiResponse {
    status_code: StatusCode,
    headers: HeaderMap,
    /// The body. Each element is sent as a separate chunk.
    chunks: Vec<Bytes>,
    /// The location of each real record in the response, in any encoding.
    pub real_record_locations: Vec<RecordLocation>,
}

impl ApiResponse {
    pub fn empty(status: StatusCode) -> Self {
        Self {
            status_code: status,
            headers: HeaderMap::new(),
            chunks: Vec::new(),
            real_record_locations: Vec::new(),
        }
    }

    pub fn no_content() -> Self {
        Self::empty(StatusCode::NO_CONTENT)
    }

    pub fn new(content_type: &str, chunks: impl IntoIterator<Item: Into<Bytes>>) -> Self {
        let mut response =
            Self::empty(StatusCode::OK).with_header(CONTENT_TYPE.as_str(), content_type);
        response.chunks.extend(chunks.into_iter().map(Into::into));
        response
    }

    pub fn json(value: &Value) -> Self {
        Self::new("application/json", [value.to_string()])
    }

    pub fn created(value: &Value) -> Self {
        Self::json(value).with_status(StatusCode::CREATED)
    }

    pub fn with_status(mut self, status: StatusCode) -> Self {
        self.status_code = status;
        self
    }

    pub fn is_success(&self) -> bool {
        self.status_code.is_success()
    }

    /// Declares the stored `records` that the response contains, for the disclosure audit.
    pub fn with_records<'a>(mut self, records: impl IntoIterator<Item = &'a Record>) -> Self {
        let real_records = records.into_iter().filter(|record| record.origin.is_real());
        (self.real_record_locations).extend(real_records.map(|record| record.location.clone()));
        self
    }

    /// Adds `fields` to the body if it is an uncompressed JSON object.
    pub fn with_json_fields<const N: usize>(mut self, fields: [(&str, Value); N]) -> Self {
        if (self.headers.get(CONTENT_TYPE)).is_some_and(|value| value == "application/json")
            && let [body] = self.chunks.as_mut_slice()
            && let Ok(Value::Object(mut object)) = serde_json::from_slice(body)
        {
            object.extend(fields.map(|(name, value)| (name.to_owned(), value)));
            *body = Value::Object(object).to_string().into();
        }
        self
    }

    /// Appends a header. Does nothing if `value` is not a valid header value.
    pub fn with_header(mut self, name: &'static str, value: &str) -> Self {
        if let Ok(value) = HeaderValue::from_bytes(value.as_bytes()) {
            self.headers.append(name, value);
        }
        self
    }
}

impl IntoResponse for ApiResponse {
    fn into_response(mut self) -> Response {
        let body = if self.chunks.len() > 1 {
            let chunks = self.chunks.into_iter().map(Ok::<_, Infallible>);
            Body::from_stream(futures_util::stream::iter(chunks))
        } else {
            Body::from(self.chunks.pop().unwrap_or_default())
        };
        (self.status_code, self.headers, body).into_response()
    }
}

pub fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let compressed = encoder.write_all(bytes).and_then(|()| encoder.finish());
    compressed.expect("writing to memory cannot fail")
}
