//! Listens on the scenario's address, and routes each request to an inbox by its URL.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::delivery::{build_empty_response, receive_delivery};
use super::inbox::Inbox;
use crate::scenario::ReceiverConfig;
use crate::transport::context::TransportContext;

/// Further connections wait in the listener's backlog.
const MAX_CONNECTIONS: usize = 128;
const MAX_CONCURRENT_BODIES: usize = 4;
const MAX_HEAD_BYTES: usize = 64 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// Listens until it is dropped.
pub struct Receiver {
    /// Each inbox, with the URL that delivers to it.
    pub endpoints: Vec<(String, Arc<Inbox>)>,
    _tasks: JoinSet<()>,
}

struct Router {
    inboxes_by_token: HashMap<String, Arc<Inbox>>,
    /// Receives every path, if the target was configured without `register`.
    default_inbox: Option<Arc<Inbox>>,
    body_permits: Semaphore,
}

impl Receiver {
    pub async fn listen(
        shared: &Arc<TransportContext>,
        config: &ReceiverConfig,
        endpoint_count: usize,
    ) -> io::Result<Self> {
        let listener = TcpListener::bind(config.address).await?;
        let local_url = format!("http://{}", listener.local_addr()?);
        let base_url = config.url.as_ref().unwrap_or(&local_url);
        let (mut inboxes_by_token, mut endpoints) = (HashMap::new(), Vec::new());
        for _ in 0..endpoint_count {
            let token = uuid::Uuid::new_v4().simple().to_string();
            let inbox = Arc::new(Inbox::new(shared.clone()));
            endpoints.push((format!("{base_url}/{token}"), inbox.clone()));
            inboxes_by_token.insert(token, inbox);
        }
        let default_endpoint = endpoints.first().filter(|_| config.registration.is_none());
        let router = Router {
            inboxes_by_token,
            default_inbox: default_endpoint.map(|(_, inbox)| inbox.clone()),
            body_permits: Semaphore::new(MAX_CONCURRENT_BODIES),
        };
        let mut tasks = JoinSet::new();
        tasks.spawn(accept_connections(listener, Arc::new(router)));
        Ok(Self {
            endpoints,
            _tasks: tasks,
        })
    }
}

async fn accept_connections(listener: TcpListener, router: Arc<Router>) {
    let mut connections = JoinSet::new();
    loop {
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        let router = router.clone();
        let service = service_fn(move |request| {
            let router = router.clone();
            async move { Ok::<_, Infallible>(router.handle_request(request).await) }
        });
        // One request for each connection, so that idle senders hold none of them.
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_HEAD_BYTES)
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .serve_connection(TokioIo::new(socket), service);
        connections.spawn(connection);
    }
}

impl Router {
    async fn handle_request(&self, request: Request<Incoming>) -> Response<String> {
        // A proxy may put segments before the token, and an exporter appends `/v1/traces`.
        let mut segments = request.uri().path().split('/');
        let inbox = segments.find_map(|segment| self.inboxes_by_token.get(segment));
        let Some(inbox) = inbox.or(self.default_inbox.as_ref()) else {
            return build_empty_response(StatusCode::NOT_FOUND);
        };
        let _permit = self.body_permits.acquire().await;
        receive_delivery(request, inbox).await
    }
}
