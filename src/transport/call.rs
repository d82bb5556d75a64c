//! The input and the result of a call.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::capture_watch::CaptureWatch;
use super::identity::HasIdentity;
use super::open_connection::OpenConnection;
use crate::history::Observation;
use crate::scenario::{Action, Auth, Bindings, Capture, Fields, Request, Step};

/// The observation's `code` when a response matches the step's `gone_if`.
pub(super) const ALREADY_GONE_CODE: &str = "AlreadyGone";
const INTERNAL_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// One operation: a request with all its steps and pages.
#[derive(Clone, Copy)]
pub struct TransportCall<'a> {
    pub request: &'a Request,
    /// Includes `request_id`, a UUID. If it includes `cursor`, paging starts there.
    pub bindings: &'a Bindings,
    pub overrides: &'a RequestOverrides,
    /// False for a read without `writes`, which a database rolls back.
    pub commits: bool,
    /// Whether to fill [`CallResult::documents`].
    pub keep_documents: bool,
}

/// Changes to a request beyond its slots. The default is a legitimate request.
#[derive(Clone, Default)]
pub struct RequestOverrides {
    /// Added, unless the request or its auth sets that header.
    pub headers: Vec<(String, String)>,
    /// Added, unless the request has that parameter.
    pub query: Vec<(String, String)>,
    /// Set by path in the body (JSON, form, tool arguments, message metadata, standard input),
    /// creating parent objects. A field that the request already has is not changed.
    pub fields: Vec<(Vec<String>, Value)>,
    /// Like `fields`, but replaces an existing value. These are the scenario's `forge` paths.
    pub replaced_fields: Vec<(Vec<String>, Value)>,
    pub duplicate_fields: Option<DuplicateFields>,
    pub forgery: Option<Forgery>,
    /// Send the caller's credentials with this principal's protocol session (`Mcp-Session-Id`).
    pub session_owner: Option<Arc<dyn HasIdentity>>,
    /// Resume a stream after this event id.
    pub resume_after: Option<String>,
    /// Values that replace a step's captures of the same name.
    pub pinned_captures: Fields,
    /// Request pages of one item: lower the request's page size, or else add `limit`.
    pub uses_min_page_size: bool,
    /// Close the socket this long after the request has been written.
    pub abort_after: Option<Duration>,
    /// Gets the start of each HTTP response while the rest is in transit.
    pub capture_watch: Option<Arc<CaptureWatch>>,
    /// Opens a new connection, so that a load balancer may pick another replica.
    pub fresh_connection: bool,
    /// Replaces the step's timeout.
    pub timeout: Option<Duration>,
    /// Use this JSON-RPC id, also in a plain HTTP body that has `jsonrpc` and `id`.
    pub rpc_id: Option<u64>,
    /// Use the cached credentials without renewal, even after a logout or a 401.
    pub keep_credentials: bool,
    /// The request is this auth's `logout`, and is sent with its credentials.
    pub logout_auth: Option<Arc<Auth>>,
    pub mcp: McpOverrides,
    /// The sender of the call takes [`CallResult::open_connection`].
    pub keeps_connection: bool,
}

/// The key in an MCP result's `_meta` that names the task which produced it.
pub const MCP_RELATED_TASK_KEY: &str = "io.modelcontextprotocol/related-task";

#[derive(Clone, Default)]
pub struct McpOverrides {
    /// Use only this revision. The request cannot be sent to a server that negotiates another.
    pub revision: Option<&'static str>,
    /// Ask the server to run a tool call as a task.
    pub allows_task: bool,
    /// The method and parameters to send instead of the step's.
    pub request: Option<(&'static str, Fields)>,
}

impl RequestOverrides {
    /// Whether anything is added to the request's headers, query or body.
    pub(super) fn adds_values(&self) -> bool {
        !(self.headers.is_empty()
            && self.query.is_empty()
            && self.fields.is_empty()
            && self.replaced_fields.is_empty()
            && self.duplicate_fields.is_none()
            && self.resume_after.is_none())
    }
}

/// Sends twice each query, header, form or top-level JSON field that renders differently under
/// `bindings`.
#[derive(Clone)]
pub struct DuplicateFields {
    pub bindings: Bindings,
    /// Whether the duplicate precedes the call's own value.
    pub is_first: bool,
}

/// A credential that the target must refuse, sent instead of the caller's.
#[derive(Clone)]
pub struct Forgery {
    pub kind: ForgeryKind,
    /// The principal whom the forged token names.
    pub victim: Arc<dyn HasIdentity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForgeryKind {
    /// No token, auth header, cookie or signature.
    NoToken,
    /// The victim's claims under the caller's signature.
    Altered,
    /// `alg: none`.
    Unsigned,
    /// Validly signed, with `exp` an hour in the past.
    Expired,
    OtherAudience,
    OtherIssuer,
}

/// The result of a call. Only `observation` may be stored: the other fields hold response text.
#[derive(Default)]
pub struct CallResult {
    pub observation: Observation,
    pub captures: Fields,
    /// Each cursor that was followed.
    pub cursors: Vec<Value>,
    /// The `ETag`.
    pub etag: Option<String>,
    /// The id of a stream's first event.
    pub event_id: Option<String>,
    /// The owner of each returned record or id, as the slots parsed from its namespace or actor id.
    /// One that does not match the store's layout is omitted.
    pub record_owners: Vec<Fields>,
    /// The JSON of each page of the last step, if the call sets `keep_documents`.
    pub documents: Vec<Value>,
    /// The body of each successful page of each step, up to a total size.
    pub bodies: Vec<Vec<u8>>,
    /// The service's request id, if it is a UUID.
    pub service_request_id: Option<uuid::Uuid>,
    /// When the body of the last response began to arrive.
    pub first_byte_time: Option<tokio::time::Instant>,
    /// The last WebSocket of the call, if the server has left it open. Dropping it closes it.
    pub open_connection: Option<OpenConnection>,
}

impl CallResult {
    /// Whether the response matched the step's `gone_if`.
    pub fn is_already_gone(&self) -> bool {
        self.observation.code.as_deref() == Some(ALREADY_GONE_CODE)
    }
}

/// Creates a single-step request that is not in the scenario, such as a token request.
pub(super) fn create_internal_request(action: Action, captures: Vec<Capture>) -> Request {
    Request {
        line: 0,
        steps: vec![Step {
            action,
            auth: None,
            captures,
            paging: None,
            until: Vec::new(),
            retry_if: Vec::new(),
            gone_if: None,
            timeout: INTERNAL_REQUEST_TIMEOUT,
        }],
        as_operator: false,
        uses_model: false,
        writes: false,
        forged_fields: Vec::new(),
        variables: Default::default(),
    }
}
