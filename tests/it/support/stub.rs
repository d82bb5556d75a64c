//! An HTTP server that responds through a test's handler, and records every request.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

/// The path of a test key or certificate.
pub fn get_fixture_path(name: &str) -> String {
    format!(
        "{}/tests/it/fixtures/tls/{name}",
        env!("CARGO_MANIFEST_DIR")
    )
}

#[derive(Clone, Debug, Default)]
pub struct StubRequest {
    pub method: String,
    /// The path and query, byte for byte.
    pub target: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
    /// The index of the connection, in the order of acceptance.
    pub connection: usize,
    /// The client's certificate.
    pub certificate: Option<Vec<u8>>,
}

impl StubRequest {
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    /// The value of the header `name`, or an empty string if it is absent.
    pub fn get_header(&self, name: &str) -> &str {
        let found = self.headers.iter().find(|(key, _)| key == name);
        found.map_or("", |(_, value)| value)
    }

    pub fn get_bearer_token(&self) -> &str {
        self.get_header("authorization")
            .trim_start_matches("Bearer ")
    }

    /// The query parameter `name`, or the form field if the request has no query.
    pub fn get_parameter(&self, name: &str) -> Option<String> {
        let query = self
            .target
            .split_once('?')
            .map_or(&self.body[..], |(_, query)| query);
        let mut fields = url::form_urlencoded::parse(query.as_bytes());
        fields
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into())
    }

    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

#[derive(Clone, Default)]
pub struct StubResponse {
    status_code: u16,
    headers: Vec<(&'static str, String)>,
    content: Vec<u8>,
}

impl StubResponse {
    pub fn from_status(status_code: u16) -> Self {
        Self {
            status_code,
            ..Self::default()
        }
    }

    pub fn from_json(value: Value) -> Self {
        Self::from_content("application/json", value.to_string())
    }

    pub fn from_content(content_type: &str, content: impl Into<Vec<u8>>) -> Self {
        Self::from_status(200)
            .with_header("content-type", content_type)
            .with_body(content)
    }

    pub fn with_header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn with_body(mut self, content: impl Into<Vec<u8>>) -> Self {
        self.content = content.into();
        self
    }
}

/// A server that runs until the test process exits.
pub struct Stub {
    pub url: String,
    requests: Arc<Mutex<Vec<StubRequest>>>,
}

type StubHandler = dyn Fn(&StubRequest) -> StubResponse + Send + Sync;

impl Stub {
    pub fn start(handler: impl Fn(&StubRequest) -> StubResponse + Send + Sync + 'static) -> Self {
        Self::listen(None, Arc::new(handler))
    }

    /// Serves TLS with a certificate from the test CA, and accepts client certificates from that
    /// CA.
    pub fn start_tls(
        handler: impl Fn(&StubRequest) -> StubResponse + Send + Sync + 'static,
    ) -> Self {
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_file(get_fixture_path("ca.pem")).unwrap())
            .unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .allow_unauthenticated();
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients.build().unwrap())
            .with_single_cert(
                vec![CertificateDer::from_pem_file(get_fixture_path("server.pem")).unwrap()],
                PrivateKeyDer::from_pem_file(get_fixture_path("server.pem")).unwrap(),
            );
        Self::listen(Some(Arc::new(config.unwrap())), Arc::new(handler))
    }

    fn listen(tls: Option<Arc<ServerConfig>>, handler: Arc<StubHandler>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let stub = Self {
            url: format!("{scheme}://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = stub.requests.clone();
        thread::spawn(move || {
            for (connection, socket) in listener.incoming().flatten().enumerate() {
                let (tls, handler, requests) = (tls.clone(), handler.clone(), requests.clone());
                thread::spawn(move || {
                    let _ = accept_connection(socket, tls, connection, &*handler, &requests);
                });
            }
        });
        stub
    }

    pub fn get_requests(&self) -> Vec<StubRequest> {
        self.requests.lock().unwrap().clone()
    }

    pub fn get_requests_to(&self, path: &str) -> Vec<StubRequest> {
        self.get_requests()
            .into_iter()
            .filter(|request| request.path() == path)
            .collect()
    }
}

fn accept_connection(
    mut socket: TcpStream,
    tls: Option<Arc<ServerConfig>>,
    connection: usize,
    handler: &StubHandler,
    requests: &Mutex<Vec<StubRequest>>,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut request_template = StubRequest {
        connection,
        ..StubRequest::default()
    };
    let Some(tls) = tls else {
        return serve_requests(socket, request_template, handler, requests);
    };
    let mut session = ServerConnection::new(tls).unwrap();
    session.complete_io(&mut socket)?;
    request_template.certificate = session.peer_certificates().map(|chain| chain[0].to_vec());
    serve_requests(
        StreamOwned::new(session, socket),
        request_template,
        handler,
        requests,
    )
}

fn serve_requests(
    socket: impl Read + Write,
    request_template: StubRequest,
    handler: &StubHandler,
    requests: &Mutex<Vec<StubRequest>>,
) -> io::Result<()> {
    let mut socket = BufReader::new(socket);
    while let Some(request) = read_request(&mut socket, request_template.clone())? {
        requests.lock().unwrap().push(request.clone());
        let response = handler(&request);
        let length = response.content.len();
        let mut head = format!(
            "HTTP/1.1 {} Stub\r\ncontent-length: {length}\r\n",
            response.status_code
        );
        for (name, value) in &response.headers {
            head += &format!("{name}: {value}\r\n");
        }
        socket
            .get_mut()
            .write_all(&[head.as_bytes(), b"\r\n", &response.content].concat())?;
        socket.get_mut().flush()?;
    }
    Ok(())
}

/// Reads the next request into `request`. Returns `None` if the client has closed the connection.
pub fn read_request(
    socket: &mut impl BufRead,
    mut request: StubRequest,
) -> io::Result<Option<StubRequest>> {
    let mut lines = socket.lines();
    let Some(request_line) = lines.next().transpose()? else {
        return Ok(None);
    };
    let mut words = request_line.split(' ').map(str::to_owned);
    (request.method, request.target) = (words.next().unwrap(), words.next().unwrap_or_default());
    for line in lines {
        let line = line?;
        let Some((name, value)) = line.split_once(':') else {
            break;
        };
        request
            .headers
            .push((name.to_lowercase(), value.trim().into()));
    }
    let length = request.get_header("content-length").parse().unwrap_or(0);
    socket.take(length).read_to_string(&mut request.body)?;
    Ok(Some(request))
}
