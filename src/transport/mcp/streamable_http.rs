//! MCP over HTTP: Streamable HTTP, with a fallback to HTTP+SSE.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::http_message::{attach_message, build_request};
use super::http_sse::SseConnection;
use super::message::{
    INITIALIZED_NOTIFICATION, McpMessage, RevisionChoice, create_initialize_request,
    get_negotiated_revision,
};
use super::reconnect::send_with_reconnection;
use super::session::{McpSession, McpSessions, SESSION_ID_HEADER, SessionSlot};
use super::stateless::{build_parameter_headers, learn_parameter_headers, mark_only_stateless};
use crate::history::{ResponseClass, TransportError};
use crate::scenario::{Endpoint, MCP_STATELESS_REVISION};
use crate::transport::attempt::AttemptContext;
use crate::transport::call::RequestOverrides;
use crate::transport::http::{HttpRequest, send_request};
use crate::transport::response::AttemptResponse;

/// How long a resumed stream is read. It sends its backlog immediately, and then stays open.
const RESUMED_STREAM_TIME: Duration = Duration::from_secs(1);

pub(super) async fn send_message(
    attempt: &AttemptContext<'_>,
    endpoint: &Endpoint,
    revision: RevisionChoice,
    message: &McpMessage,
) -> Result<AttemptResponse, TransportError> {
    let sender = MessageSender {
        attempt,
        endpoint,
        message,
    };
    if revision.offered() == MCP_STATELESS_REVISION {
        let revision = MCP_STATELESS_REVISION.into();
        return sender
            .send_in_session(&McpSession { revision, id: None })
            .await;
    }
    let sessions = attempt.identity.states.get_or_default::<McpSessions>();
    let slot = sessions.get_slot(attempt, endpoint, revision)?;
    if let Some(owner) = &attempt.overrides.session_owner {
        let owner_sessions = owner.identity().states.get_or_default::<McpSessions>();
        let session = owner_sessions
            .get_session_for_reuse(&slot.base_request.url)
            .await?;
        return sender.send_in_session(&session).await;
    }
    if slot.uses_sse.load(Relaxed) {
        return Box::pin(sender.send_over_sse(&slot)).await;
    }
    let (mut response, session) = sender.send_in_own_session(&slot).await?;
    let Some(session) = session else {
        if !matches!(response.status, Some(400 | 404 | 405)) {
            return Ok(response);
        }
        let fallback = Box::pin(sender.send_over_sse(&slot));
        let fallback = response.send_alongside(attempt.admission, fallback).await;
        if slot.uses_sse.load(Relaxed) {
            response.replace_with(fallback);
        }
        return Ok(response);
    };
    if !(session.id.is_some() && sender.is_session_expired(&response)) {
        return Ok(response);
    }
    (slot.session.lock().await).take_if(|current| *current == session);
    let retry = async { Ok(sender.send_in_own_session(&slot).await?.0) };
    Ok(Box::pin(response.chain_request(attempt.admission, retry)).await)
}

#[derive(Clone, Copy)]
struct MessageSender<'a> {
    attempt: &'a AttemptContext<'a>,
    endpoint: &'a Endpoint,
    message: &'a McpMessage,
}

impl MessageSender<'_> {
    /// A 404 means that the session has expired, but some servers also return it for a forged
    /// credential.
    fn is_session_expired(self, response: &AttemptResponse) -> bool {
        let overrides = self.attempt.overrides;
        response.status == Some(404)
            && overrides.forgery.is_none()
            && overrides.resume_after.is_none()
    }

    fn build_request(self, revision: &str) -> Result<HttpRequest, TransportError> {
        let (renderer, credentials) = (
            &mut self.attempt.create_renderer(),
            self.attempt.credentials,
        );
        build_request(
            revision,
            self.endpoint,
            self.message,
            renderer,
            &credentials.headers,
        )
    }

    /// Opens a session if `slot` has none. Also returns the session used, unless the handshake failed.
    async fn send_in_own_session(
        self,
        slot: &SessionSlot,
    ) -> Result<(AttemptResponse, Option<McpSession>), TransportError> {
        let mut guard = slot.session.lock().await;
        let mut handshake = None;
        if guard.is_none() {
            let (response, session) = Box::pin(self.open_session(slot)).await;
            (handshake, *guard) = (Some(response), session);
        }
        let Some(session) = guard.clone() else {
            return Ok((handshake.unwrap_or_default(), None));
        };
        drop(guard);
        let send = async {
            slot.revision.check_revision(&session.revision)?;
            self.send_in_session(&session).await
        };
        let response = match handshake {
            Some(handshake) => handshake.chain_request(self.attempt.admission, send).await,
            None => send.await?,
        };
        Ok((response, Some(session)))
    }

    /// The handshake is always legitimate: overrides apply only to the message after it.
    async fn open_session(self, slot: &SessionSlot) -> (AttemptResponse, Option<McpSession>) {
        let Self {
            attempt, endpoint, ..
        } = self;
        let legitimate = AttemptContext {
            overrides: &RequestOverrides::default(),
            credentials: attempt.legitimate_credentials,
            ..*attempt
        };
        let initialize = create_initialize_request(slot.revision.offered());
        let request = attach_message(slot.base_request.clone(), initialize);
        let mut response = send_request(&legitimate, endpoint, request).await;
        let Some(revision) = get_negotiated_revision(&mut response) else {
            return (response, None);
        };
        let id = response.headers.get(SESSION_ID_HEADER).cloned();
        let session = McpSession { revision, id };
        if session.revision != MCP_STATELESS_REVISION {
            let mut request =
                attach_message(slot.base_request.clone(), INITIALIZED_NOTIFICATION.into());
            session.add_headers(&mut request);
            let notify = async { Ok(send_request(&legitimate, endpoint, request).await) };
            response = response.chain_request(attempt.admission, notify).await;
            if matches!(response.outcome, ResponseClass::Failed(_)) {
                return (response, None);
            }
        } else if slot.revision == RevisionChoice::Negotiated {
            mark_only_stateless(attempt, endpoint);
        }
        (response, Some(session))
    }

    async fn send_in_session(
        self,
        session: &McpSession,
    ) -> Result<AttemptResponse, TransportError> {
        let Self {
            attempt,
            endpoint,
            message,
        } = self;
        let mut request = self.build_request(&session.revision)?;
        session.add_headers(&mut request);
        if attempt.overrides.resume_after.is_some() {
            request.max_stream_time = Some(RESUMED_STREAM_TIME);
            return Ok(send_request(attempt, endpoint, request).await);
        }
        if session.revision != MCP_STATELESS_REVISION {
            return Ok(Box::pin(send_with_reconnection(attempt, endpoint, request)).await);
        }
        let send = async |mut request: HttpRequest| {
            (request.headers).extend(build_parameter_headers(attempt, endpoint, message));
            Ok(Box::pin(send_request(attempt, endpoint, request)).await)
        };
        let mut response = send(request.clone()).await?;
        if Box::pin(learn_parameter_headers(
            attempt,
            endpoint,
            message,
            &mut response,
        ))
        .await
        {
            response = response
                .chain_request(attempt.admission, send(request))
                .await;
        }
        Ok(response)
    }

    async fn send_over_sse(self, slot: &SessionSlot) -> Result<AttemptResponse, TransportError> {
        let Self {
            attempt, endpoint, ..
        } = self;
        let mut guard = slot.sse_session.lock().await;
        // The stream is taken from its slot, so that it is closed if the call fails or is cancelled.
        let (handshake, session) = match guard.take() {
            Some(session) => (None, Some(session)),
            None => {
                let (response, session) = Box::pin(self.open_sse_session(slot)).await;
                (Some(response), session)
            }
        };
        let Some((mut connection, revision)) = session else {
            return Ok(handshake.unwrap_or_default());
        };
        let is_reused = handshake.is_none();
        let send = async {
            slot.revision.check_revision(&revision)?;
            let request = self.build_request(&revision)?;
            Ok(connection.send_message(attempt, endpoint, request).await)
        };
        let mut response = match handshake {
            Some(handshake) => handshake.chain_request(attempt.admission, send).await,
            None => send.await?,
        };
        if is_reused && self.is_session_expired(&response) {
            response.record_failure(TransportError::Connect);
        }
        if !matches!(response.outcome, ResponseClass::Failed(_)) {
            *guard = Some((connection, revision));
        }
        Ok(response)
    }

    async fn open_sse_session(
        self,
        slot: &SessionSlot,
    ) -> (AttemptResponse, Option<(SseConnection, String)>) {
        let Self {
            attempt, endpoint, ..
        } = self;
        let legitimate = &AttemptContext {
            overrides: &RequestOverrides::default(),
            credentials: attempt.legitimate_credentials,
            ..*attempt
        };
        let (mut response, connection) =
            SseConnection::open(legitimate, endpoint, slot.base_request.clone()).await;
        let Some(mut connection) = connection else {
            return (response, None);
        };
        slot.uses_sse.store(true, Relaxed);
        let create_request = |message| attach_message(slot.base_request.clone(), message);
        let request = create_request(create_initialize_request(slot.revision.offered()));
        let initialize = async { Ok(connection.send_message(legitimate, endpoint, request).await) };
        response = response.chain_request(attempt.admission, initialize).await;
        let Some(revision) = get_negotiated_revision(&mut response) else {
            return (response, None);
        };
        let request = create_request(INITIALIZED_NOTIFICATION.into());
        let notify = async { Ok(connection.post_message(legitimate, endpoint, request).await) };
        response = response.chain_request(attempt.admission, notify).await;
        let is_open = response.outcome == ResponseClass::Success;
        (response, is_open.then_some((connection, revision)))
    }
}
