//! A single-use connection, for a path that a URL parser would rewrite, a request to be aborted, or
//! a protocol upgrade.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{HOST, PROXY_AUTHORIZATION, UPGRADE};
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use url::{Position, Url};

use super::route::{HttpRoute, create_tls_config, get_host, get_origin};
use super::version::{HttpVersion, MAX_HEADER_LIST_BYTES};
use crate::auth::format_basic_auth;
use crate::history::TransportError;
use crate::transport::attempt::AttemptContext;
use crate::transport::tls::classify_connection_error;

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

type PendingResponse = BoxFuture<'static, Result<Response<reqwest::Body>, TransportError>>;

/// Writes the request, and returns a future of its response. Dropping `tasks` closes the socket.
pub(super) async fn write_request(
    attempt: &AttemptContext<'_>,
    route: &HttpRoute,
    version: HttpVersion,
    (method, mut headers, body): (Method, HeaderMap, Bytes),
    tasks: &mut JoinSet<()>,
) -> Result<PendingResponse, TransportError> {
    let url = &route.url;
    let proxy = attempt.shared.proxy.as_ref();
    let first_hop = proxy.unwrap_or(url);
    let address = (
        get_host(first_hop),
        first_hop.port_or_known_default().unwrap_or(0),
    );
    let socket = TcpStream::connect(address)
        .await
        .map_err(|_| TransportError::Connect)?;
    socket
        .set_nodelay(true)
        .map_err(|_| TransportError::Connect)?;
    let mut socket: Box<dyn Socket> = Box::new(socket);
    let mut target = route.target().to_owned();
    if let Some(proxy) = proxy {
        (socket, _) = wrap_in_tls(attempt, route, proxy, HttpVersion::Http1, socket).await?;
        if url.scheme() == "https" || headers.contains_key(UPGRADE) {
            socket = open_tunnel(socket, proxy, url, tasks).await?;
        } else {
            target.insert_str(0, get_origin(url));
            headers.extend(
                get_url_credentials(proxy).map(|credentials| (PROXY_AUTHORIZATION, credentials)),
            );
        }
    }
    let (socket, is_http2) = wrap_in_tls(attempt, route, url, version, socket).await?;
    let authority = &url[Position::BeforeHost..Position::AfterPort];
    if is_http2 {
        target = format!("{}://{authority}{target}", url.scheme());
    } else if let Ok(host) = HeaderValue::from_str(authority) {
        headers.entry(HOST).or_insert(host);
    }
    let raw_request = Request::builder()
        .method(method)
        .uri(target)
        .body(Full::new(body));
    let mut raw_request = raw_request
        .map_err(|_| TransportError::Unsendable("a request line cannot carry this path".into()))?;
    *raw_request.headers_mut() = headers;
    let written = match is_http2 {
        true => write_http2_request(socket, raw_request, tasks).await,
        false => write_http1_request(socket, raw_request, tasks).await,
    };
    written.map_err(|_| TransportError::Connect)
}

async fn write_http1_request(
    socket: Box<dyn Socket>,
    request: Request<Full<Bytes>>,
    tasks: &mut JoinSet<()>,
) -> hyper::Result<PendingResponse> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
    let response = sender.send_request(request);
    // The first poll writes the request, so that an abort cannot precede it.
    let mut connection = Box::pin(connection.with_upgrades());
    if futures_util::poll!(connection.as_mut()).is_pending() {
        tasks.spawn(async { drop(connection.await) });
    }
    Ok(Box::pin(convert_response(response)))
}

async fn write_http2_request(
    socket: Box<dyn Socket>,
    request: Request<Full<Bytes>>,
    tasks: &mut JoinSet<()>,
) -> hyper::Result<PendingResponse> {
    let (mut sender, connection) = http2::Builder::new(TokioExecutor::new())
        .max_header_list_size(MAX_HEADER_LIST_BYTES)
        .handshake(TokioIo::new(socket))
        .await?;
    let response = sender.send_request(request);
    tasks.spawn(async move {
        drop(connection.await);
        drop(sender);
    });
    // Lets the connection's tasks write the request, so that an abort cannot precede it.
    tokio::task::yield_now().await;
    Ok(Box::pin(convert_response(response)))
}

async fn convert_response(
    response: impl Future<Output = hyper::Result<Response<Incoming>>>,
) -> Result<Response<reqwest::Body>, TransportError> {
    let response = (response.await)
        .map_err(|error| classify_connection_error(&error, TransportError::Truncated))?;
    Ok(response.map(reqwest::Body::wrap))
}

/// Also returns whether the connection speaks HTTP/2.
async fn wrap_in_tls(
    attempt: &AttemptContext<'_>,
    route: &HttpRoute,
    peer: &Url,
    version: HttpVersion,
    socket: Box<dyn Socket>,
) -> Result<(Box<dyn Socket>, bool), TransportError> {
    if peer.scheme() != "https" {
        return Ok((socket, version == HttpVersion::Http2PriorKnowledge));
    }
    let mut config = create_tls_config(attempt, route)?;
    config.alpn_protocols = version.list_alpn_protocols();
    let name = ServerName::try_from(get_host(peer).to_owned()).map_err(|_| TransportError::Tls)?;
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let stream = (connector.connect(name, socket).await).map_err(|_| TransportError::Tls)?;
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    Ok((Box::new(stream), is_http2))
}

async fn open_tunnel(
    socket: Box<dyn Socket>,
    proxy: &Url,
    url: &Url,
    tasks: &mut JoinSet<()>,
) -> Result<Box<dyn Socket>, TransportError> {
    let authority = format!(
        "{}:{}",
        url.host_str().unwrap_or_default(),
        url.port_or_known_default().unwrap_or(0)
    );
    let request = Request::connect(&authority)
        .header(HOST, &authority)
        .body(Full::<Bytes>::default());
    let mut request = request.map_err(|_| TransportError::Connect)?;
    (request.headers_mut())
        .extend(get_url_credentials(proxy).map(|credentials| (PROXY_AUTHORIZATION, credentials)));
    let opened = async {
        let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
        tasks.spawn(async { drop(connection.with_upgrades().await) });
        hyper::upgrade::on(sender.send_request(request).await?).await
    };
    Ok(Box::new(TokioIo::new(
        opened.await.map_err(|_| TransportError::Connect)?,
    )))
}

/// The user and password in `url`, as an HTTP Basic header value.
pub(super) fn get_url_credentials(url: &Url) -> Option<HeaderValue> {
    let decode = |part| percent_decode_str(part).decode_utf8_lossy();
    let user = Some(url.username()).filter(|user| !user.is_empty())?;
    format_basic_auth(&decode(user), &decode(url.password().unwrap_or_default()))
        .try_into()
        .ok()
}
