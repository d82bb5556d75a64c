//! Creates HTTP clients and keeps the idle ones. Each client holds one connection.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::route::{HttpRoute, create_tls_config};
use super::version::{HttpVersion, MAX_HEADER_LIST_BYTES};
use crate::history::TransportError;
use crate::transport::attempt::AttemptContext;
use crate::transport::connection_pool::ConnectionPool;
use crate::transport::state::{CloseRequest, TransportState};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The target holds each connection open too, and its own limit may be 1,024 files.
const MAX_IDLE_CONNECTIONS: u64 = 384;
/// The lowest limit on open files that a common system sets.
const MIN_OPEN_FILE_LIMIT: u64 = 256;

pub(super) struct HttpClientPool(pub ConnectionPool<reqwest::Client>);

impl Default for HttpClientPool {
    fn default() -> Self {
        let file_limit = get_open_file_limit().unwrap_or(MIN_OPEN_FILE_LIMIT);
        Self(ConnectionPool::new(
            (file_limit / 2).clamp(1, MAX_IDLE_CONNECTIONS) as usize,
        ))
    }
}

impl TransportState for HttpClientPool {
    fn close(&self, identity_id: u64) -> BoxFuture<'_, Vec<CloseRequest>> {
        self.0.close_connections(identity_id);
        Box::pin(async { Vec::new() })
    }
}

#[cfg(unix)]
fn get_open_file_limit() -> Option<u64> {
    rustix::process::getrlimit(rustix::process::Resource::Nofile).current
}

#[cfg(not(unix))]
fn get_open_file_limit() -> Option<u64> {
    None
}

/// Creates a client with no automatic redirects, retries, decompression or environment proxy.
pub(super) fn create_client(
    attempt: &AttemptContext<'_>,
    route: &HttpRoute,
    version: HttpVersion,
) -> Result<reqwest::Client, TransportError> {
    let mut tls_config = create_tls_config(attempt, route)?;
    tls_config.alpn_protocols = version.list_alpn_protocols();
    let builder = reqwest::Client::builder()
        .tls_backend_preconfigured(tls_config)
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .no_proxy()
        .no_decompression()
        .http2_max_header_list_size(MAX_HEADER_LIST_BYTES)
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(None)
        .pool_max_idle_per_host(1);
    let builder = match version {
        HttpVersion::Http1 => builder.http1_only(),
        HttpVersion::Negotiated => builder,
        HttpVersion::Http2PriorKnowledge => builder.http2_prior_knowledge(),
    };
    let builder = match &attempt.shared.proxy {
        Some(proxy) => reqwest::Proxy::all(proxy.clone()).map(|proxy| builder.proxy(proxy)),
        None => Ok(builder),
    };
    builder
        .and_then(reqwest::ClientBuilder::build)
        .map_err(|_| TransportError::Connect)
}
