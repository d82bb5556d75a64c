//! The HTTP+SSE transport of revision 2024-11-05: requests are posted, and their responses arrive on
//! one long-lived stream.

use std::pin::Pin;
use std::sync::LazyLock;

use futures_util::TryStreamExt;
use http::HeaderValue;
use http::header::{ACCEPT, ACCEPT_ENCODING};
use http_body_util::BodyExt;
use regex::bytes::Regex;
use tokio::io::AsyncBufRead;
use tokio_util::io::StreamReader;
use url::Url;

use crate::history::{ResponseClass, TransportError};
use crate::scenario::Endpoint;
use crate::transport::attempt::AttemptContext;
use crate::transport::body_reader::BodyReader;
use crate::transport::http::{HttpRequest, send_request};
use crate::transport::mutex::lock;
use crate::transport::response::AttemptResponse;
use crate::transport::rpc;

/// The first `data` line holds the URL to post to.
static ENDPOINT_DATA: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^data: ?(\S+)\r?\n").expect("the pattern is valid"));

type EventSource = Pin<Box<dyn AsyncBufRead + Send>>;

/// It carries one request at a time.
pub(super) struct SseConnection {
    message_url: Url,
    source: EventSource,
}

impl SseConnection {
    /// Opens the stream at the URL of `request`. There is no connection unless it names an endpoint.
    pub async fn open(
        attempt: &AttemptContext<'_>,
        endpoint: &Endpoint,
        mut request: HttpRequest,
    ) -> (AttemptResponse, Option<Self>) {
        request.convert_to_get();
        request.keeps_stream = true;
        (request.headers).insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        (request.headers).insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let mut head = send_request(attempt, endpoint, request).await;
        let body = head.stream.take().and_then(|stream| lock(&stream.0).take());
        let (Some(body), Some(stream_url)) = (body, head.url.clone()) else {
            return (head, None);
        };
        let mut source: EventSource = Box::pin(StreamReader::new(
            body.into_data_stream().map_err(std::io::Error::other),
        ));
        let mut response = read_events(attempt, &mut source, head, |bytes| {
            ENDPOINT_DATA.is_match(bytes)
        })
        .await;
        let message_url = (ENDPOINT_DATA.captures(&response.body))
            .and_then(|groups| stream_url.join(str::from_utf8(&groups[1]).ok()?).ok());
        let connection = match message_url {
            Some(message_url) if message_url.origin() == stream_url.origin() => {
                response.outcome = ResponseClass::Success;
                Some(Self {
                    message_url,
                    source,
                })
            }
            Some(_) => {
                response.outcome = ResponseClass::Failed(TransportError::UntrustedHost);
                None
            }
            None => None,
        };
        (response, connection)
    }

    /// Posts `request` without waiting for a response on the stream.
    pub async fn post_message(
        &mut self,
        attempt: &AttemptContext<'_>,
        endpoint: &Endpoint,
        mut request: HttpRequest,
    ) -> AttemptResponse {
        let query = request.url.split_once('?').map_or("", |(_, query)| query);
        let is_new =
            |name: &str| (self.message_url.query_pairs()).all(|(own_name, _)| own_name != name);
        let mut url = self.message_url.clone();
        for (name, value) in
            url::form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| is_new(name))
        {
            url.query_pairs_mut().append_pair(&name, &value);
        }
        request.url = url.into();
        send_request(attempt, endpoint, request).await
    }

    pub async fn send_message(
        &mut self,
        attempt: &AttemptContext<'_>,
        endpoint: &Endpoint,
        request: HttpRequest,
    ) -> AttemptResponse {
        let receipt = self.post_message(attempt, endpoint, request).await;
        match receipt.outcome {
            ResponseClass::Success => {
                read_events(attempt, &mut self.source, receipt, rpc::has_response).await
            }
            _ => receipt,
        }
    }
}

/// Reads `source` until `is_complete`, and adds the counts and markers of `head`.
async fn read_events(
    attempt: &AttemptContext<'_>,
    source: &mut EventSource,
    head: AttemptResponse,
    is_complete: fn(&[u8]) -> bool,
) -> AttemptResponse {
    let mut reader = BodyReader::new(attempt.shared);
    match tokio::time::timeout(attempt.timeout(), reader.read_from(source, is_complete)).await {
        Ok(Ok(true)) => {}
        Ok(Ok(false)) => reader.record_failure(TransportError::Truncated),
        Ok(Err(fault)) => reader.record_failure(fault),
        Err(_) => reader.record_failure(TransportError::Timeout),
    }
    let mut response = reader.finish(
        ResponseClass::Success,
        "text/event-stream",
        attempt.parse_options,
    );
    response.add_counts(&head);
    // This transport cannot resume a stream.
    response.event_id = None;
    response
}
