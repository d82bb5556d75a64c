//! Reads one request within the limits, and builds the response that its sender expects.

use std::io::{self, Read};
use std::time::Duration;

use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;

use super::inbox::Inbox;
use crate::history::TransportError;

/// The limit on a body, both as sent and decoded.
const MAX_BODY_BYTES: usize = 16 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CHALLENGE_BYTES: usize = 4 << 10;
/// The parameters that a sender expects back before it delivers events to a URL.
const CHALLENGE_NAMES: [&str; 3] = ["challenge", "hub.challenge", "validationToken"];

pub async fn receive_delivery(request: Request<Incoming>, inbox: &Inbox) -> Response<String> {
    let (head, body) = request.into_parts();
    let (mut encoded, mut content) = (Vec::new(), Vec::new());
    let read_result = tokio::time::timeout(BODY_TIMEOUT, read_body(body, &mut encoded)).await;
    let decode_result = decode_body(&head.headers, &encoded, &mut content);
    let result = (read_result.unwrap_or(Err(TransportError::Timeout))).and(decode_result);
    let response = match &result {
        Ok(()) => build_acknowledgement(&head, &content),
        Err(TransportError::TooLarge) => build_empty_response(StatusCode::PAYLOAD_TOO_LARGE),
        Err(_) => build_empty_response(StatusCode::BAD_REQUEST),
    };
    let header_values = head.headers.values().map(HeaderValue::as_bytes);
    for value in header_values.chain(head.uri.query().map(str::as_bytes)) {
        content.push(b'\n');
        content.extend_from_slice(value);
    }
    inbox.add_delivery(&content, result.err());
    response
}

async fn read_body(mut body: Incoming, output: &mut Vec<u8>) -> Result<(), TransportError> {
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| TransportError::Truncated)?;
        output.extend_from_slice(&frame.into_data().unwrap_or_default());
        if output.len() > MAX_BODY_BYTES {
            return Err(TransportError::TooLarge);
        }
    }
    Ok(())
}

/// On an error, `output` has the part that could be decoded.
fn decode_body(
    headers: &HeaderMap,
    body: &[u8],
    output: &mut Vec<u8>,
) -> Result<(), TransportError> {
    let coding = headers.get(CONTENT_ENCODING).filter(|_| !body.is_empty());
    let coding = coding.map(|value| value.as_bytes().to_ascii_lowercase());
    let mut decode = || {
        let decoder: Box<dyn Read> = match coding.as_deref() {
            None | Some(b"" | b"identity") => Box::new(body),
            Some(b"gzip" | b"x-gzip") => Box::new(MultiGzDecoder::new(body)),
            // The low bits of a zlib header are 8.
            Some(b"deflate" | b"zlib") if body[0] & 0x0f == 8 => Box::new(ZlibDecoder::new(body)),
            Some(b"deflate") => Box::new(DeflateDecoder::new(body)),
            Some(b"zstd") => Box::new(zstd::Decoder::new(body)?),
            Some(b"br") => Box::new(brotli::Decompressor::new(body, 4 << 10)),
            Some(_) => return Err(io::ErrorKind::Unsupported.into()),
        };
        decoder.take(MAX_BODY_BYTES as u64 + 1).read_to_end(output)
    };
    match decode() {
        Ok(0..=MAX_BODY_BYTES) => Ok(()),
        Ok(_) => Err(TransportError::TooLarge),
        Err(_) => Err(TransportError::Unreadable),
    }
}

pub fn build_empty_response(status: StatusCode) -> Response<String> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

/// OTLP expects an empty message in the request's own encoding, which suits webhooks too.
fn build_acknowledgement(head: &Parts, body: &[u8]) -> Response<String> {
    let content_type = head.headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    let is_protobuf = content_type.is_some_and(|name| name.starts_with(b"application/x-protobuf"));
    let (content_type, text) = match find_challenge(head, body) {
        Some(challenge) => ("text/plain", challenge),
        None if is_protobuf => ("application/x-protobuf", String::new()),
        None => ("application/json", "{}".to_owned()),
    };
    let mut response = Response::new(text);
    (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn find_challenge(head: &Parts, body: &[u8]) -> Option<String> {
    let mut parameters = url::form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes());
    let parameter = parameters.find(|(name, _)| CHALLENGE_NAMES.contains(&&**name));
    parameter.map(|(_, value)| value.into_owned()).or_else(|| {
        let json = (body.len() <= MAX_CHALLENGE_BYTES).then_some(body)?;
        let document: Value = serde_json::from_slice(json).ok()?;
        document["challenge"].as_str().map(str::to_owned)
    })
}
