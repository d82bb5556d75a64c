//! Chooses between HTTP/1.1 and HTTP/2: by ALPN over TLS, and by detection without it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::header::{CONNECTION, HOST};
use http::response::Parts;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use super::request_builder::HttpRequest;
use super::route::{HttpRoute, get_host, get_origin};
use crate::history::TransportError;
use crate::transport::attempt::AttemptContext;
use crate::transport::mutex::lock;
use crate::transport::state::TransportState;

/// HTTP/2's connection preface, and an empty SETTINGS frame.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
/// The type, flags and stream id of the SETTINGS frame that a server sends first.
const SETTINGS_HEADER: [u8; 6] = [4, 0, 0, 0, 0, 0];
const DETECTION_TIMEOUT: Duration = Duration::from_secs(2);
/// About the size of the largest response head that the HTTP/1.1 client accepts.
pub(super) const MAX_HEADER_LIST_BYTES: u32 = 400 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum HttpVersion {
    Http1,
    /// The server chooses by ALPN.
    Negotiated,
    Http2PriorKnowledge,
}

impl HttpVersion {
    pub fn list_alpn_protocols(self) -> Vec<Vec<u8>> {
        match self {
            Self::Negotiated => vec![b"h2".into(), b"http/1.1".into()],
            Self::Http1 | Self::Http2PriorKnowledge => Vec::new(),
        }
    }
}

/// The version of each origin without TLS, once a response has shown it.
#[derive(Default)]
struct CleartextVersions(Mutex<HashMap<String, Arc<OnceCell<HttpVersion>>>>);

impl TransportState for CleartextVersions {}

fn get_origin_version(
    attempt: &AttemptContext<'_>,
    route: &HttpRoute,
) -> Arc<OnceCell<HttpVersion>> {
    let versions = attempt.shared.states.get_or_default::<CleartextVersions>();
    let mut versions = lock(&versions.0);
    versions
        .entry(get_origin(&route.url).into())
        .or_default()
        .clone()
}

pub(super) fn select_version(
    attempt: &AttemptContext<'_>,
    route: &HttpRoute,
    request: &HttpRequest,
) -> HttpVersion {
    // In HTTP/2, a `Host` that differs from the URL's authority is malformed.
    if request.upgrade_headers.is_some()
        || request.headers.contains_key(HOST)
        || attempt.credentials.headers.contains_key(HOST)
    {
        HttpVersion::Http1
    } else if route.url.scheme() == "https" {
        HttpVersion::Negotiated
    } else {
        let version = get_origin_version(attempt, route);
        version.get().copied().unwrap_or(HttpVersion::Http1)
    }
}

/// Learns an origin's version from the result of a request over HTTP/1.1. Returns true if the origin
/// speaks only HTTP/2, and so has not processed that request.
pub(super) async fn detect_http2_only(
    attempt: &AttemptContext<'_>,
    route: &HttpRoute,
    head: Option<&Parts>,
    result: &Result<(), TransportError>,
) -> bool {
    if route.url.scheme() != "http" || attempt.shared.proxy.is_some() {
        return false;
    }
    let is_rejected = match head {
        // Kestrel responds with 400, and closes the connection.
        Some(head) if head.status == 400 => {
            (head.headers.get(CONNECTION)).is_some_and(|value| value == "close")
        }
        Some(head) => matches!(head.status.as_u16(), 426 | 505),
        None if *result == Err(TransportError::Truncated) => true,
        None => return false,
    };
    let detect = async || match is_rejected && accepts_preface(route).await == Some(true) {
        true => HttpVersion::Http2PriorKnowledge,
        false => HttpVersion::Http1,
    };
    let version = get_origin_version(attempt, route);
    *version.get_or_init(detect).await == HttpVersion::Http2PriorKnowledge && is_rejected
}

async fn accepts_preface(route: &HttpRoute) -> Option<bool> {
    let address = (get_host(&route.url), route.url.port_or_known_default()?);
    let exchange = async {
        let mut socket = TcpStream::connect(address).await?;
        socket.write_all(PREFACE).await?;
        let mut frame_header = [0; 9];
        socket.read_exact(&mut frame_header).await?;
        std::io::Result::Ok(frame_header.ends_with(&SETTINGS_HEADER))
    };
    tokio::time::timeout(DETECTION_TIMEOUT, exchange)
        .await
        .ok()?
        .ok()
}
