//! The sessions that an identity has with MCP servers over HTTP.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Method};

use super::http_message::encode_header_value;
use super::http_sse::SseConnection;
use super::message::RevisionChoice;
use crate::history::TransportError;
use crate::scenario::{Action, Binding, Endpoint, HttpAction, RenderContext, Request, Template};
use crate::transport::attempt::AttemptContext;
use crate::transport::call::{RequestOverrides, create_internal_request};
use crate::transport::http::HttpRequest;
use crate::transport::mutex::lock;
use crate::transport::render::RequestRenderer;
use crate::transport::state::{CloseRequest, TransportState};

pub(super) const SESSION_ID_HEADER: &str = "mcp-session-id";

/// One identity's sessions: one for each combination of URL, headers, auth and revision that it has used.
#[derive(Default)]
pub(super) struct McpSessions(Mutex<Vec<Arc<SessionSlot>>>);

pub(super) struct SessionSlot {
    /// The request to the server, with no body and no overrides.
    pub base_request: HttpRequest,
    pub revision: RevisionChoice,
    /// The step that opened the session. Its auth is used to close it.
    opening_request: Request,
    pub session: tokio::sync::Mutex<Option<McpSession>>,
    /// The server has the HTTP+SSE transport.
    pub uses_sse: AtomicBool,
    /// That transport's stream and revision.
    pub sse_session: tokio::sync::Mutex<Option<(SseConnection, String)>>,
}

#[derive(Clone, PartialEq)]
pub(super) struct McpSession {
    pub revision: String,
    pub id: Option<HeaderValue>,
}

impl McpSession {
    pub fn add_headers(&self, request: &mut HttpRequest) {
        (request.headers).insert("mcp-protocol-version", encode_header_value(&self.revision));
        if let Some(id) = &self.id {
            request.headers.insert(SESSION_ID_HEADER, id.clone());
        }
    }
}

impl McpSessions {
    pub fn get_slot(
        &self,
        attempt: &AttemptContext<'_>,
        endpoint: &Endpoint,
        revision: RevisionChoice,
    ) -> Result<Arc<SessionSlot>, TransportError> {
        let mut bindings = attempt.context.bindings.clone();
        bindings.set("request_id", Binding::Absent);
        let context = RenderContext {
            bindings: &bindings,
            ..attempt.context
        };
        let no_overrides = RequestOverrides::default();
        let base_request = HttpRequest::render_without_body(
            Method::POST,
            endpoint,
            &mut RequestRenderer::new(context, &no_overrides),
            &HeaderMap::new(),
        )?;
        let auth = attempt.step.auth.as_ref().map(Arc::as_ptr);
        let mut slots = lock(&self.0);
        let is_match = |slot: &&Arc<SessionSlot>| {
            slot.revision == revision
                && slot.base_request.url == base_request.url
                && slot.base_request.headers == base_request.headers
                && slot.opening_request.steps[0].auth.as_ref().map(Arc::as_ptr) == auth
        };
        if let Some(slot) = slots.iter().find(is_match) {
            return Ok(slot.clone());
        }
        let mut opening_request = create_internal_request(attempt.step.action.clone(), Vec::new());
        opening_request.steps[0].auth.clone_from(&attempt.step.auth);
        let slot = Arc::new(SessionSlot {
            base_request,
            opening_request,
            revision,
            session: tokio::sync::Mutex::default(),
            uses_sse: AtomicBool::new(false),
            sse_session: tokio::sync::Mutex::default(),
        });
        slots.push(slot.clone());
        Ok(slot)
    }

    /// The first session that was opened with the server at `url`.
    pub async fn get_session_for_reuse(&self, url: &str) -> Result<McpSession, TransportError> {
        let strip_query = |url: &str| url.split('?').next().map(str::to_owned);
        let slot = lock(&self.0)
            .iter()
            .find(|slot| strip_query(&slot.base_request.url) == strip_query(url))
            .cloned();
        let session = match slot {
            Some(slot) => slot.session.lock().await.clone(),
            None => None,
        };
        (session.filter(|session| session.id.is_some())).ok_or_else(|| {
            TransportError::Unsendable(
                "the MCP server gave the owner no session id to reuse".into(),
            )
        })
    }

    /// Removes every session, and returns a `DELETE` request for each one that has an id.
    async fn take_close_requests(&self) -> Vec<CloseRequest> {
        let mut requests = Vec::new();
        let slots = std::mem::take(&mut *lock(&self.0));
        for slot in slots {
            let session = slot.session.lock().await.take();
            let Some(session) = session.filter(|session| session.id.is_some()) else {
                continue;
            };
            let mut http_request = slot.base_request.clone();
            session.add_headers(&mut http_request);
            let headers = http_request.headers.iter().map(|(name, value)| {
                (
                    name.to_string(),
                    String::from_utf8_lossy(value.as_bytes()).into(),
                )
            });
            let headers = headers.collect();
            let mut request = slot.opening_request.clone();
            request.steps[0].action = Action::Http(HttpAction {
                method: Method::DELETE,
                endpoint: Endpoint {
                    url: Template::from_literal(http_request.url),
                    query: Vec::new(),
                    headers: Vec::new(),
                },
                body: None,
            });
            requests.push(CloseRequest { request, headers });
        }
        requests
    }
}

impl TransportState for McpSessions {
    fn close(&self, _identity_id: u64) -> BoxFuture<'_, Vec<CloseRequest>> {
        Box::pin(self.take_close_requests())
    }
}
