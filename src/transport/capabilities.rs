//! Which overrides a request can send.

use super::registry::select_transport;
use crate::scenario::Request;

/// The combined capabilities of a request's steps. The planner omits cases that need any other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestCapabilities {
    pub has_headers: bool,
    pub has_query: bool,
    /// The body has named fields.
    pub has_body_fields: bool,
    /// The protocol has a session id that another principal could reuse.
    pub has_protocol_session: bool,
    /// The connection of the last step can be closed before the response arrives.
    pub can_abort: bool,
    /// A raw binding reaches a URL's path unescaped.
    pub has_raw_paths: bool,
    /// The provider charges for each call of some step.
    pub is_billed: bool,
}

impl RequestCapabilities {
    pub fn from_request(request: &Request) -> Self {
        let mut combined = Self::default();
        for step in &request.steps {
            let capabilities = select_transport(&step.action).get_capabilities();
            combined.has_headers |= capabilities.has_headers;
            combined.has_query |= capabilities.has_query;
            combined.has_body_fields |= capabilities.has_body_fields;
            combined.has_protocol_session |= capabilities.has_protocol_session;
            combined.has_raw_paths |= capabilities.has_raw_paths;
            combined.is_billed |= capabilities.is_billed;
            combined.can_abort = capabilities.can_abort;
        }
        combined
    }
}
