//! What a transport observed of one operation, without any response text.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::canary::{EncodingSet, Marker};

/// Covers all steps, pages, redirects and attempts of one operation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Observation {
    /// The class of the last response.
    #[serde(rename = "outcome")]
    pub class: ResponseClass,
    /// An HTTP status, or a command's exit code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// An error code from a list in this crate, such as `AccessDeniedException`, or the name of a
    /// sink file that was not read in full. Never text from a response.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Cow<'static, str>>,
    /// The markers in all responses, each once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "sightings")]
    pub marker_matches: Vec<MarkerMatch>,
    /// The number of requests sent.
    #[serde(rename = "requests")]
    pub request_count: u32,
    /// The number of responses that were server errors.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "crashes")]
    pub server_error_count: u32,
    /// Decoded bytes read.
    #[serde(rename = "bytes")]
    pub byte_count: u64,
    /// The number of items in the response's main list, over all pages.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "records")]
    pub record_count: u32,
    /// The last response was an HTML page, such as a login form.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "html")]
    pub is_html: bool,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Observation {
    /// The code of a read that a managed service rejects because two of its fields exclude each
    /// other.
    pub const CONFLICTING_FIELDS_CODE: &str = "BothNamespaceFields";

    /// True if a policy or request validation refused the request, regardless of the stored data.
    pub fn is_denied(&self) -> bool {
        self.status == Some(403) || self.code.as_deref() == Some(Self::CONFLICTING_FIELDS_CODE)
    }

    pub fn from_error(error: TransportError) -> Self {
        Self {
            class: ResponseClass::Failed(error),
            ..Self::default()
        }
    }

    pub fn contains_marker(&self, marker: Marker) -> bool {
        self.marker_matches
            .iter()
            .any(|marker_match| marker_match.marker == marker)
    }
}

impl fmt::Display for Observation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.class {
            ResponseClass::Success if self.is_html => {
                formatter.write_str("returned an HTML page")?
            }
            ResponseClass::Success => formatter.write_str("responded")?,
            ResponseClass::Refused => formatter.write_str("refused")?,
            ResponseClass::ServerError => formatter.write_str("server error")?,
            ResponseClass::Failed(error) => error.fmt(formatter)?,
        }
        match (self.status, &self.code) {
            (Some(status), Some(code)) => write!(formatter, " ({status} {code})"),
            (Some(status), None) => write!(formatter, " ({status})"),
            (None, Some(code)) => write!(formatter, " ({code})"),
            (None, None) => Ok(()),
        }
    }
}

/// How a request ended. Except for `Failed`, the whole response was read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ResponseClass {
    #[default]
    #[serde(rename = "answered")]
    Success,
    /// The target refused the request: a 4xx other than 408 and 429, or the protocol's equivalent.
    Refused,
    /// The target's own code failed: a 500, or the protocol's equivalent.
    #[serde(rename = "crashed")]
    ServerError,
    Failed(TransportError),
}

/// Why a request has no complete response.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum TransportError {
    /// The identity provider refused the credentials.
    #[error("the login was refused")]
    LoginRefused,
    /// Holds a message from this crate, never text from a response.
    #[error("the login failed: {0}")]
    LoginFailed(Box<str>),
    #[error("could not connect")]
    Connect,
    #[error("the TLS handshake failed")]
    Tls,
    #[error("timed out")]
    Timeout,
    #[error("throttled")]
    Throttled,
    #[error("gateway error")]
    Gateway,
    #[error("the response was truncated")]
    #[serde(rename = "cut-off")]
    Truncated,
    #[error("the response could not be read")]
    Unreadable,
    #[error("the response exceeded the size limit")]
    TooLarge,
    #[error("pages were left unread")]
    #[serde(rename = "pages-left")]
    UnreadPages,
    #[error("too many redirects")]
    RedirectLoop,
    #[error("redirected or linked to a host that the scenario does not name (see `hosts`)")]
    #[serde(rename = "other-host")]
    UntrustedHost,
    #[error("polling timed out before `until` was true")]
    #[serde(rename = "never-ready")]
    PollTimeout,
    #[error("the capture `{0}` matched nothing")]
    MissingCapture(Box<str>),
    /// Nothing was sent, because this transport or credential cannot express the request.
    #[error("cannot be sent: {0}")]
    Unsendable(Box<str>),
    /// The caller closed the connection on purpose.
    #[error("aborted by the caller")]
    #[serde(rename = "hung-up")]
    Aborted,
    #[error("the run had stopped")]
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MarkerMatch {
    pub marker: Marker,
    pub place: ResponsePart,
    pub offset: u64,
    pub disguise: EncodingSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ResponsePart {
    Body,
    Header,
    /// The concatenated text of a stream's events.
    Stream,
    Stderr,
    Sink,
}

/// A request for display. Secrets, environment values and ids from the target are replaced by shell
/// variables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RedactedRequest {
    /// One line for the method and URL, one for each header, then the body, so that two requests
    /// can be diffed.
    pub lines: Vec<String>,
    /// A `curl`, `aws` or other command line that sends it.
    pub command: Option<String>,
}
