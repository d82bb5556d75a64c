//! A loopback HTTP/1.1 server that records raw requests and can send incomplete responses.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

pub fn get_fixture_path(name: &str) -> String {
    format!(
        "{}/tests/it/fixtures/tls/{name}",
        env!("CARGO_MANIFEST_DIR")
    )
}

#[derive(Clone, Default)]
pub struct StubRequest {
    pub method: String,
    /// The path and query, byte for byte.
    pub target: String,
    headers: Vec<(String, String)>,
    pub body: String,
    pub connection_index: usize,
}

impl StubRequest {
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    /// Returns an empty string if the header is absent.
    pub fn get_header(&self, name: &str) -> &str {
        let header = self.headers.iter().find(|(key, _)| key == name);
        header.map_or("", |(_, value)| value)
    }

    pub fn get_bearer_token(&self) -> &str {
        self.get_header("authorization")
            .trim_start_matches("Bearer ")
    }

    pub fn get_query_parameter(&self, name: &str) -> Option<String> {
        let mut parameters = url::form_urlencoded::parse(self.target.split_once('?')?.1.as_bytes());
        parameters.find_map(|(key, value)| (key == name).then(|| value.into_owned()))
    }

    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

#[derive(Clone, Default)]
pub struct StubResponse {
    status: u16,
    headers: String,
    body: Vec<u8>,
    body_end: BodyEnd,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum BodyEnd {
    #[default]
    Complete,
    /// Closes the connection one byte before `Content-Length`.
    Truncated,
    /// Stops one byte before `Content-Length`, and leaves the connection open.
    Stalled,
}

impl StubResponse {
    pub fn from_status(status: u16) -> Self {
        Self {
            status,
            ..Self::default()
        }
    }

    pub fn from_content(content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self::from_status(200)
            .with_header("content-type", content_type)
            .with_body(body)
    }

    pub fn from_json(body: Value) -> Self {
        Self::from_content("application/json", body.to_string())
    }

    pub fn with_header(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn with_body(self, body: impl Into<Vec<u8>>) -> Self {
        Self {
            body: body.into(),
            ..self
        }
    }

    pub fn with_body_end(self, body_end: BodyEnd) -> Self {
        Self { body_end, ..self }
    }

    fn to_bytes(&self) -> Vec<u8> {
        let length = self.body.len() + usize::from(self.body_end != BodyEnd::Complete);
        let Self {
            status, headers, ..
        } = self;
        let head = format!("HTTP/1.1 {status} Stub\r\ncontent-length: {length}\r\n{headers}\r\n");
        [head.as_bytes(), &self.body].concat()
    }
}

struct ServerState {
    handler: Box<dyn Fn(&StubRequest) -> StubResponse + Send + Sync>,
    tls: Option<TlsAcceptor>,
    requests: watch::Sender<Vec<StubRequest>>,
    closed_connections: watch::Sender<Vec<usize>>,
}

/// Runs until the test's runtime ends. After its response to `CONNECT`, it opens the tunnel.
pub struct StubServer {
    pub url: String,
    state: Arc<ServerState>,
}

impl StubServer {
    pub fn start(handler: impl Fn(&StubRequest) -> StubResponse + Send + Sync + 'static) -> Self {
        Self::listen(None, handler)
    }

    /// Presents a certificate that `ca.pem` signed.
    pub fn start_tls(
        handler: impl Fn(&StubRequest) -> StubResponse + Send + Sync + 'static,
    ) -> Self {
        let path = get_fixture_path("server.pem");
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(
                vec![CertificateDer::from_pem_file(&path).unwrap()],
                PrivateKeyDer::from_pem_file(&path).unwrap(),
            );
        Self::listen(Some(Arc::new(config.unwrap()).into()), handler)
    }

    fn listen(
        tls: Option<TlsAcceptor>,
        handler: impl Fn(&StubRequest) -> StubResponse + Send + Sync + 'static,
    ) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let state = Arc::new(ServerState {
            handler: Box::new(handler),
            tls,
            requests: watch::Sender::default(),
            closed_connections: watch::Sender::default(),
        });
        tokio::spawn(
            state
                .clone()
                .accept_connections(TcpListener::from_std(listener).unwrap()),
        );
        Self { url, state }
    }

    pub fn get_requests(&self) -> Vec<StubRequest> {
        self.state.requests.borrow().clone()
    }

    pub fn count_requests(&self, path: &str) -> usize {
        let requests = self.state.requests.borrow();
        requests
            .iter()
            .filter(|request| request.path() == path)
            .count()
    }

    pub fn get_last_request(&self) -> StubRequest {
        self.get_requests().pop().expect("the server has a request")
    }

    /// Waits until any connection has closed, and returns the index of each closed one.
    pub async fn wait_for_closed_connections(&self) -> Vec<usize> {
        let mut receiver = self.state.closed_connections.subscribe();
        let closed = receiver.wait_for(|indexes| !indexes.is_empty());
        let closed = tokio::time::timeout(Duration::from_secs(30), closed).await;
        closed.expect("a connection closes").unwrap().clone()
    }
}

impl ServerState {
    async fn accept_connections(self: Arc<Self>, listener: TcpListener) {
        for index in 0..usize::MAX {
            let (socket, _) = listener.accept().await.unwrap();
            socket.set_nodelay(true).unwrap();
            let state = self.clone();
            tokio::spawn(async move {
                // Some tests make the client abort or reject the certificate, so errors are expected.
                if let Some(tls) = &state.tls {
                    if let Ok(socket) = tls.accept(socket).await {
                        let _ = state.serve_connection(socket, index).await;
                    }
                } else {
                    let _ = state.serve_connection(socket, index).await;
                }
                state
                    .closed_connections
                    .send_modify(|indexes| indexes.push(index));
            });
        }
    }

    async fn serve_connection(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin,
        connection_index: usize,
    ) -> io::Result<()> {
        let mut socket = BufReader::new(socket);
        loop {
            let mut lines = (&mut socket).lines();
            let Some(request_line) = lines.next_line().await? else {
                return Ok(());
            };
            let (method, rest) = request_line.split_once(' ').unwrap();
            let mut request = StubRequest {
                method: method.into(),
                target: rest.rsplit_once(' ').unwrap().0.into(),
                connection_index,
                ..StubRequest::default()
            };
            while let Some(line) = lines.next_line().await?
                && let Some((name, value)) = line.split_once(':')
            {
                request
                    .headers
                    .push((name.to_lowercase(), value.trim().into()));
            }
            let length = request.get_header("content-length").parse().unwrap_or(0);
            (&mut socket)
                .take(length)
                .read_to_string(&mut request.body)
                .await?;
            self.requests
                .send_modify(|requests| requests.push(request.clone()));
            let response = (self.handler)(&request);
            socket.write_all(&response.to_bytes()).await?;
            socket.flush().await?;
            if request.method == "CONNECT" {
                let mut target = TcpStream::connect(&request.target).await?;
                return tokio::io::copy_bidirectional(&mut socket, &mut target)
                    .await
                    .map(drop);
            }
            if response.body_end == BodyEnd::Truncated {
                return Ok(());
            }
        }
    }
}
