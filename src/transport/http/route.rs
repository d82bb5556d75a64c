//! Decides whether a URL may be contacted, and whether credentials are sent to it.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use url::{Position, Url};

use crate::history::TransportError;
use crate::scenario::{Auth, Endpoint, RenderedPart};
use crate::transport::attempt::AttemptContext;
use crate::transport::mutex::lock;
use crate::transport::state::TransportState;

/// The characters that are invalid in a request line.
const INVALID_IN_REQUEST_LINE: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'<')
    .add(b'>')
    .add(b'`');

/// The origins to which the scenario's own URLs have sent an identity, each with the auth used
/// there.
#[derive(Default)]
struct TrustedOrigins(Mutex<Vec<(String, Option<Arc<Auth>>)>>);

impl TransportState for TrustedOrigins {}

pub(super) struct HttpRoute {
    pub url: Url,
    /// The path and query as written, if parsing has changed them in `url`.
    pub raw_target: Option<String>,
    /// Credentials may be sent to this origin.
    pub is_trusted: bool,
}

impl TrustedOrigins {
    fn contains_url(&self, attempt: &AttemptContext<'_>, url: &Url) -> bool {
        let auth_pointer = attempt.step.auth.as_ref().map(Arc::as_ptr);
        (lock(&self.0).iter()).any(|(trusted_origin, auth)| {
            trusted_origin == get_origin(url) && auth.as_ref().map(Arc::as_ptr) == auth_pointer
        })
    }

    /// The base URL of a captured path: the newest origin with the same auth, or else the newest.
    fn get_base_url(&self, attempt: &AttemptContext<'_>) -> Option<Url> {
        let auth_pointer = attempt.step.auth.as_ref().map(Arc::as_ptr);
        let origins = lock(&self.0);
        let with_same_auth = origins
            .iter()
            .rfind(|(_, auth)| auth.as_ref().map(Arc::as_ptr) == auth_pointer);
        with_same_auth.or(origins.last())?.0.parse().ok()
    }
}

impl HttpRoute {
    pub fn new(
        attempt: &AttemptContext<'_>,
        endpoint: &Endpoint,
        text: &str,
    ) -> Result<Self, TransportError> {
        let origins = attempt.identity.states.get_or_default::<TrustedOrigins>();
        // A WebSocket's handshake is an HTTP request.
        let text: &str = &match text.split_once("://") {
            Some(("ws" | "wss", _)) => Cow::from(text.replacen("ws", "http", 1)),
            _ => Cow::from(text),
        };
        let parsed = Url::parse(text)
            .ok()
            .or_else(|| origins.get_base_url(attempt)?.join(text).ok());
        let url =
            (parsed.filter(|url| matches!(url.scheme(), "http" | "https"))).ok_or_else(|| {
                TransportError::Unsendable("the URL does not start with http:// or https://".into())
            })?;
        let mut is_trusted = origins.contains_url(attempt, &url);
        if !is_trusted {
            if !attempt.shared.is_host_allowed(&url) {
                return Err(TransportError::UntrustedHost);
            }
            // A URL captured from a response may be a download on any host. One captured by a login
            // belongs to the API.
            let is_link = matches!(
                endpoint.url.render_parts(attempt.context).next(),
                Some(Ok(RenderedPart::Raw(_)))
            ) && endpoint
                .url
                .iter_variables()
                .next()
                .is_some_and(|name| !name.starts_with("me."));
            is_trusted = !is_link;
            if is_trusted {
                lock(&origins.0).push((get_origin(&url).to_owned(), attempt.step.auth.clone()));
            }
        }
        Ok(Self {
            raw_target: get_raw_target(text),
            is_trusted,
            url,
        })
    }

    pub fn follow_redirect(
        &self,
        attempt: &AttemptContext<'_>,
        location: &str,
    ) -> Result<Self, TransportError> {
        let url = self
            .url
            .join(location)
            .map_err(|_| TransportError::Unreadable)?;
        let is_same_origin = get_origin(&url) == get_origin(&self.url);
        if !is_same_origin && !attempt.shared.is_host_allowed(&url) {
            return Err(TransportError::UntrustedHost);
        }
        let is_https_upgrade =
            url.scheme() == "https" && url.port().is_none() && url.host() == self.url.host();
        Ok(Self {
            is_trusted: self.is_trusted && (is_same_origin || is_https_upgrade),
            raw_target: None,
            url,
        })
    }

    pub fn target(&self) -> &str {
        (self.raw_target.as_deref())
            .unwrap_or(&self.url[Position::BeforePath..Position::AfterQuery])
    }
}

pub(super) fn create_tls_config(
    attempt: &AttemptContext<'_>,
    route: &HttpRoute,
) -> Result<rustls::ClientConfig, TransportError> {
    let shared = attempt.shared;
    if shared
        .proxy
        .iter()
        .chain([&route.url])
        .all(|url| url.scheme() == "http")
    {
        return shared.tls.create_unused_config();
    }
    // A certificate that all principals share identifies none of them, so an anonymous request
    // keeps it.
    let certificate = shared.scenario.network.client_certificate.as_ref();
    let is_personal =
        certificate.is_some_and(|path| path.iter_variables().any(|name| name.starts_with("me.")));
    let sends_certificate = route.is_trusted && !(is_personal && attempt.credentials.is_anonymous);
    shared.tls.create_config(
        &shared.scenario.network,
        sends_certificate.then_some(attempt.context),
    )
}

pub(super) fn get_host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

pub(super) fn get_origin(url: &Url) -> &str {
    &url[..Position::BeforePath]
}

/// Returns the path and query of `text` if URL parsing would drop or rewrite a part of them.
fn get_raw_target(text: &str) -> Option<String> {
    let after_scheme = text.split_once("://")?.1;
    let target = &after_scheme[after_scheme.find('/')?..];
    let path = target.split('?').next()?;
    let is_dots = |segment: &str| {
        [".", "..", "%2e", "%2e%2e", ".%2e", "%2e."]
            .iter()
            .any(|dots| segment.eq_ignore_ascii_case(dots))
    };
    let is_rewritten = path.split('/').any(is_dots)
        || path.contains(['\\', '\t', '\r', '\n'])
        || path.ends_with(' ');
    is_rewritten.then(|| utf8_percent_encode(target, INVALID_IN_REQUEST_LINE).to_string())
}
