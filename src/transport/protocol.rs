//! The interface that each protocol implements.

use futures_util::future::BoxFuture;
use http::HeaderMap;

use super::attempt::AttemptContext;
use super::call::TransportCall;
use super::render::RequestRenderer;
use super::response::AttemptResponse;
use crate::history::{RedactedRequest, TransportError};
use crate::scenario::{HttpAction, Paging};

/// One protocol, implemented on the scenario type that its `Action` variant holds.
pub(super) trait Transport: Sync {
    fn get_capabilities(&self) -> TransportCapabilities;

    /// Renders the request without sending it, so that `renderer` records whether an override
    /// applies. An override must not replace any of `credential_headers`.
    fn prepare(
        &self,
        renderer: &mut RequestRenderer<'_>,
        credential_headers: &HeaderMap,
    ) -> Result<(), TransportError>;

    /// Makes one attempt, whose first request has been admitted. It must scan every response byte,
    /// classify the outcome, and keep response text out of its errors.
    fn send<'a>(
        &'a self,
        attempt: &'a AttemptContext<'_>,
    ) -> BoxFuture<'a, Result<AttemptResponse, TransportError>>;

    /// Formats the request for a report. In `renderer` and `credential_headers`, secrets are already
    /// replaced by shell variables.
    fn redact(
        &self,
        renderer: &mut RequestRenderer<'_>,
        credential_headers: HeaderMap,
        call: TransportCall<'_>,
    ) -> Result<RedactedRequest, TransportError>;

    /// How to find further pages when the step has no `next`.
    fn get_default_paging(&self) -> Option<DefaultPaging<'_>> {
        None
    }
}

/// Which overrides one step can send, and how its response is read.
#[derive(Clone, Copy, Default)]
pub(super) struct TransportCapabilities {
    pub has_headers: bool,
    pub has_query: bool,
    /// The body has named fields.
    pub has_body_fields: bool,
    /// The protocol has a session id that another principal could reuse.
    pub has_protocol_session: bool,
    /// The connection can be closed before the response arrives.
    pub can_abort: bool,
    /// A raw binding reaches a URL's path unescaped.
    pub has_raw_paths: bool,
    /// The provider charges for each call.
    pub is_billed: bool,
    /// The step's `auth` is sent even if no template reads `me.token`.
    pub sends_credentials: bool,
    /// The transport reads each response as JSON, whatever the step captures.
    pub needs_document: bool,
    /// The transport itself detects a stream that lacks its final message.
    pub checks_final_message: bool,
    /// Each response is an agent's output, whose task state the transport classifies.
    pub reads_task_state: bool,
}

impl TransportCapabilities {
    /// The capabilities of any request that this crate's HTTP client sends.
    pub fn for_http() -> Self {
        Self {
            has_headers: true,
            has_query: true,
            can_abort: true,
            has_raw_paths: true,
            sends_credentials: true,
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum DefaultPaging<'a> {
    /// The protocol defines its own `next`.
    Protocol(&'a Paging),
    /// Follow `Link: rel="next"` in the responses to this request.
    LinkHeader(&'a HttpAction),
}
