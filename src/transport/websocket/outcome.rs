//! Classifies the ways in which a server ends an exchange before the awaited message.
//!
//! A WebSocket has no status, so a denial may be any message, a close, or silence. Those that state
//! no cause are server errors: they count only if the attack request alone gets them, every time.

use serde_json::Value;

use super::socket_io::CONNECT_ERROR_EVENT;
use crate::history::{ResponseClass, TransportError};
use crate::transport::body_error::{classify_event, get_event_types};
use crate::transport::classify::{self, Classification};

pub(super) const NO_REPLY: Classification = (ResponseClass::ServerError, Some("NoReply"));

/// Returns the outcome if `event` reports an error.
pub(super) fn classify_message(event: &Value, is_generated: bool) -> Option<Classification> {
    if event["event"] == CONNECT_ERROR_EVENT {
        // The packet is a refusal, whatever its words. Python's default is "Connection refused".
        let outcome = match classify::classify_error(&event["data"]) {
            throttled @ ResponseClass::Failed(TransportError::Throttled) => throttled,
            _ => ResponseClass::Refused,
        };
        return Some((outcome, Some("ConnectError")));
    }
    let has_error_type = (get_event_types("", event).iter()).any(|name| name.ends_with("error"));
    let name = if has_error_type { "error" } else { "" };
    Some(match classify_event(name, event, is_generated)? {
        (ResponseClass::Failed(TransportError::Truncated), code) => {
            (ResponseClass::ServerError, code)
        }
        (ResponseClass::Failed(_), code)
            if classify::classify_reply(event) == ResponseClass::ServerError =>
        {
            (ResponseClass::ServerError, code)
        }
        classification => classification,
    })
}

/// `has_output` is true if a model had begun its response.
pub(super) fn classify_close(close_code: u16, has_output: bool) -> Classification {
    let outcome = match close_code {
        // Applications commonly add an HTTP status to 4000.
        4400..=4599 => classify::classify_status(close_code - 4000),
        1013 | 4029 => ResponseClass::Failed(TransportError::Throttled),
        1001 | 1012 | 1014 => ResponseClass::Failed(TransportError::Gateway),
        3008 => ResponseClass::Failed(TransportError::Timeout),
        1003 | 1007 | 1008 | 3000 | 3003 => ResponseClass::Refused,
        _ if has_output => ResponseClass::Failed(TransportError::Truncated),
        _ => ResponseClass::ServerError,
    };
    (outcome, Some("ConnectionClosed"))
}
