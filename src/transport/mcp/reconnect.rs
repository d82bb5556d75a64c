//! Resumes a stream that the server has ended before its response.

use std::time::{Duration, Instant};

use super::http_message::encode_header_value;
use crate::history::{ResponseClass, TransportError};
use crate::scenario::Endpoint;
use crate::transport::attempt::AttemptContext;
use crate::transport::http::{HttpRequest, send_request};
use crate::transport::response::AttemptResponse;

/// The pause grows by half each time, unless the server requests a longer one.
const MIN_RECONNECT_DELAY: Duration = Duration::from_millis(10);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(2);

/// Sends `request`, and reconnects with `Last-Event-ID` until a stream has the response.
pub(super) async fn send_with_reconnection(
    attempt: &AttemptContext<'_>,
    endpoint: &Endpoint,
    mut request: HttpRequest,
) -> AttemptResponse {
    let (start, mut delay) = (Instant::now(), MIN_RECONNECT_DELAY);
    let mut response = send_request(attempt, endpoint, request.clone()).await;
    let first_event_id = response.event_id.clone();
    request.convert_to_get();
    let mut requested_delay = Duration::ZERO;
    while first_event_id.is_some() && is_unfinished(&response) {
        if let Some(id) = find_last_field(&response.body, "id:") {
            let value = id.try_into().unwrap_or_else(|_| encode_header_value(id));
            request.headers.insert("last-event-id", value);
        }
        let milliseconds =
            find_last_field(&response.body, "retry:").and_then(|text| text.parse().ok());
        requested_delay = milliseconds.map_or(requested_delay, Duration::from_millis);
        let pause = requested_delay.max(delay);
        if pause >= attempt.timeout().saturating_sub(start.elapsed()) {
            response.outcome = ResponseClass::Failed(TransportError::Timeout);
            break;
        }
        tokio::time::sleep(pause).await;
        delay = delay.mul_f32(1.5).min(MAX_RECONNECT_DELAY);
        let resume = async { Ok(send_request(attempt, endpoint, request.clone()).await) };
        response = Box::pin(response.chain_request(attempt.admission, resume)).await;
        if response.status != Some(200) {
            // The refusal concerns the resumption, and says nothing of the request.
            response.record_failure(TransportError::Truncated);
            response.status = None;
        }
    }
    response.event_id = first_event_id;
    response
}

fn is_unfinished(response: &AttemptResponse) -> bool {
    let mut messages = response.events().iter();
    response.status == Some(200)
        && matches!(
            response.outcome,
            ResponseClass::Success | ResponseClass::Failed(TransportError::Truncated)
        )
        && !messages.any(|message| message.get("result").or(message.get("error")).is_some())
}

/// The last value of an SSE field in the events that are complete.
fn find_last_field<'a>(stream: &'a [u8], prefix: &str) -> Option<&'a str> {
    let text = stream.utf8_chunks().next()?.valid();
    let end = text.rfind("\n\n").max(text.rfind("\r\n\r\n"))?;
    let mut lines = text[..end].lines().rev();
    lines
        .find_map(|line| line.strip_prefix(prefix))
        .map(str::trim)
}
