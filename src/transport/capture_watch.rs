//! Reports the captures of an HTTP response that is still being received.

use std::sync::{Mutex, PoisonError};

use http::HeaderMap;
use http::response::Parts;
use serde_json::Value;
use tokio::sync::watch;

use super::response::AttemptResponse;
use crate::scenario::{Capture, Fields};

/// A stream announces its ids in its first events.
const MAX_WATCHED_BYTES: usize = 64 << 10;

pub struct CaptureWatch {
    captures: Vec<Capture>,
    /// The headers of the current response, if its status is a success.
    headers: Mutex<Option<HeaderMap>>,
    values: watch::Sender<Option<Fields>>,
}

impl CaptureWatch {
    pub fn new(captures: Vec<Capture>) -> Self {
        Self {
            captures,
            headers: Mutex::default(),
            values: watch::Sender::default(),
        }
    }

    /// Returns once a successful response has begun, and has given a value to every capture.
    pub async fn wait_for_captures(&self) -> Fields {
        let mut receiver = self.values.subscribe();
        let values = receiver.wait_for(Option::is_some).await.ok();
        values.and_then(|values| values.clone()).unwrap_or_default()
    }

    pub(super) fn observe_head(&self, head: &Parts) {
        *self.headers.lock().unwrap_or_else(PoisonError::into_inner) =
            head.status.is_success().then(|| head.headers.clone());
        self.observe_body(&[]);
    }

    /// `body` is all that has been received so far.
    pub(super) fn observe_body(&self, body: &[u8]) {
        let headers = self.headers.lock().unwrap_or_else(PoisonError::into_inner);
        let is_pending = self.values.borrow().is_none() && body.len() <= MAX_WATCHED_BYTES;
        let Some(headers) = headers.as_ref().filter(|_| is_pending) else {
            return;
        };
        // A regex must not match the start of an id whose end is still in transit.
        let lines = &body[..memchr::memrchr(b'\n', body).unwrap_or(0)];
        let events = lines.split(|byte| *byte == b'\n').filter_map(|line| {
            serde_json::from_slice::<Value>(&line[memchr::memchr(b'{', line)?..]).ok()
        });
        let response = AttemptResponse {
            headers: headers.clone(),
            body: lines.to_vec(),
            documents: vec![events.collect()],
            is_stream: true,
            ..AttemptResponse::default()
        };
        let extract =
            |capture: &Capture| Some((capture.name.clone(), response.extract_capture(capture)?));
        if let Some(values) = self.captures.iter().map(extract).collect() {
            self.values.send_replace(Some(values));
        }
    }
}
