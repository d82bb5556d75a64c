//! The result of one attempt, on any transport.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::HeaderMap;
use serde_json::Value;
use serde_json_path::JsonPath;
use tokio::sync::OwnedSemaphorePermit;

use super::admission::DynAdmissionPolicy;
use super::call::ALREADY_GONE_CODE;
use super::classify::Classification;
use super::open_connection::OpenConnection;
use super::stream_end::StreamEnd;
use crate::canary::{MarkerScanner, ScanResult};
use crate::history::{MarkerMatch, ResponseClass, ResponsePart, TransportError};
use crate::scenario::{Capture, CaptureSource, Fields, GoneCondition, value_to_text};

/// The maximum length of a capture or a cursor.
pub(super) const MAX_VALUE_LENGTH: usize = 64 << 10;

/// A response body that the receiver takes, and reads at its own pace.
#[derive(Clone)]
pub(super) struct UnreadBody(pub Arc<Mutex<Option<reqwest::Body>>>);

#[derive(Default)]
pub(super) struct AttemptResponse {
    pub outcome: ResponseClass,
    pub status: Option<u16>,
    pub code: Option<Cow<'static, str>>,
    pub marker_matches: Vec<MarkerMatch>,
    /// The number of earlier requests in the same attempt: redirects, or a protocol's handshake.
    pub earlier_request_count: u32,
    pub byte_count: u64,
    pub first_byte_time: Option<tokio::time::Instant>,
    pub record_count: u32,
    pub is_html: bool,
    pub retry_after: Option<Duration>,
    pub headers: HeaderMap,
    /// The decoded body, up to a limit.
    pub body: Vec<u8>,
    /// The response as JSON, if it was parsed, followed by other views that a JSONPath may address.
    pub documents: Vec<Value>,
    /// The first document is a list of a stream's events.
    pub is_stream: bool,
    pub stream_end: StreamEnd,
    /// The URL of the last HTTP request, against which a relative link is resolved.
    pub url: Option<url::Url>,
    pub event_id: Option<String>,
    pub record_owners: Vec<Fields>,
    pub service_request_id: Option<uuid::Uuid>,
    /// The step's captures that matched a redirect before this response.
    pub redirect_captures: Fields,
    /// The unread body, if the request has `keeps_stream`.
    pub stream: Option<UnreadBody>,
    /// Yields the socket after a 101 response.
    pub upgrade: Option<hyper::upgrade::OnUpgrade>,
    /// The WebSocket of this attempt, if the server has left it open.
    pub open_connection: Option<OpenConnection>,
    /// A large response's permit to use memory, released on drop.
    pub memory_permit: Option<OwnedSemaphorePermit>,
}

impl From<TransportError> for AttemptResponse {
    fn from(fault: TransportError) -> Self {
        Self {
            outcome: ResponseClass::Failed(fault),
            ..Self::default()
        }
    }
}

impl AttemptResponse {
    /// Keeps an earlier failure, if there is one.
    pub fn record_failure(&mut self, fault: TransportError) {
        self.set_outcome((ResponseClass::Failed(fault), None));
    }

    /// Sets the outcome and the code, unless the outcome is already a failure.
    pub fn set_outcome(&mut self, (outcome, code): Classification) {
        if !matches!(self.outcome, ResponseClass::Failed(_)) {
            self.outcome = outcome;
            self.code = code.map(Cow::Borrowed);
        }
    }

    pub fn add_scan_result(&mut self, scan_result: ScanResult, part: ResponsePart) {
        if scan_result.is_incomplete {
            self.record_failure(TransportError::Unreadable);
        }
        let marker_matches = scan_result
            .matches
            .into_iter()
            .map(|scan_match| MarkerMatch {
                marker: scan_match.marker,
                place: part,
                offset: scan_match.offset,
                disguise: scan_match.encodings,
            });
        add_marker_matches(&mut self.marker_matches, marker_matches);
    }

    /// Scans the header names and values, and the status line's `reason` phrase.
    pub fn scan_headers(&mut self, scanner: &MarkerScanner, reason: &[u8]) {
        let mut text = Vec::with_capacity(512);
        for (name, value) in &self.headers {
            for part in [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\n"] {
                text.extend_from_slice(part);
            }
        }
        text.extend_from_slice(reason);
        self.add_scan_result(scanner.scan_bytes(&text), ResponsePart::Header);
    }

    /// Awaits `next` once it is admitted, and adds this response's counts and markers to its
    /// result.
    pub async fn chain_request(
        mut self,
        admission: &dyn DynAdmissionPolicy,
        next: impl Future<Output = Result<AttemptResponse, TransportError>>,
    ) -> Self {
        (self.body, self.documents, self.memory_permit) = Default::default();
        let next = self.send_alongside(admission, next).await;
        self.replace_with(next);
        self
    }

    /// Awaits `other` once it is admitted, and adds its counts and markers to this response.
    pub async fn send_alongside(
        &mut self,
        admission: &dyn DynAdmissionPolicy,
        other: impl Future<Output = Result<AttemptResponse, TransportError>>,
    ) -> Self {
        // Waiting for a second permit while holding one could deadlock.
        self.memory_permit = None;
        let other = if admission.admit_follow_up().await {
            other.await
        } else {
            Err(TransportError::Stopped)
        };
        let other = other.unwrap_or_else(Self::from);
        self.earlier_request_count += 1;
        self.add_counts(&other);
        other
    }

    pub fn add_counts(&mut self, other: &Self) {
        self.earlier_request_count += other.earlier_request_count;
        self.byte_count += other.byte_count;
        add_marker_matches(
            &mut self.marker_matches,
            other.marker_matches.iter().cloned(),
        );
    }

    /// Keeps only the counts and markers, which must already include those of `other`.
    pub fn replace_with(&mut self, other: Self) {
        *self = Self {
            earlier_request_count: self.earlier_request_count,
            byte_count: self.byte_count,
            marker_matches: std::mem::take(&mut self.marker_matches),
            ..other
        };
    }

    pub fn get_header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    /// A stream's events, or else the single document.
    pub fn events(&self) -> &[Value] {
        match self.documents.first() {
            Some(Value::Array(events)) if self.is_stream => events,
            first => first.map(std::slice::from_ref).unwrap_or_default(),
        }
    }

    /// The matches of `path` in the first view that has any. In a stream, `path` may address the
    /// list of events or each event.
    pub fn select_values(&self, path: &JsonPath) -> Vec<&Value> {
        let views = self.documents.iter().map(|view| path.query(view).all());
        let in_events = || {
            self.events()
                .iter()
                .flat_map(|event| path.query(event).all())
                .collect()
        };
        views
            .into_iter()
            .find(|matches| !matches.is_empty())
            .unwrap_or_else(in_events)
    }

    pub fn matches_condition(&self, (path, expected): &(JsonPath, Value)) -> bool {
        let mut matches = self.select_values(path).into_iter();
        matches.any(|value| value == expected || value_to_text(value) == value_to_text(expected))
    }

    /// Reclassifies a completely read response that matches `condition` as a refusal.
    pub fn apply_gone_condition(&mut self, condition: &GoneCondition) {
        let is_complete = match self.outcome {
            ResponseClass::Failed(TransportError::Gateway | TransportError::Throttled) => true,
            // With a code, the fault comes from the body's content and not from the transport.
            ResponseClass::Failed(TransportError::Timeout | TransportError::Truncated) => {
                self.code.is_some()
            }
            ResponseClass::Failed(_) => false,
            _ => true,
        };
        let GoneCondition { statuses, values } = condition;
        if is_complete
            && (statuses.is_empty() || self.status.is_some_and(|code| statuses.contains(&code)))
            && (values.is_empty()
                || values
                    .iter()
                    .any(|expected| self.matches_condition(expected)))
        {
            self.outcome = ResponseClass::Refused;
            self.code = Some(ALREADY_GONE_CODE.into());
        }
    }

    /// The last response takes precedence over the redirects that led to it.
    pub fn extract_capture(&self, capture: &Capture) -> Option<Value> {
        (self.extract_own_capture(capture))
            .or_else(|| self.redirect_captures.get(&capture.name).cloned())
    }

    /// An empty value does not match: as an id it would address a whole collection.
    fn extract_own_capture(&self, capture: &Capture) -> Option<Value> {
        let apply_regex = |text: &str| match &capture.regex {
            Some(regex) => {
                let groups = regex.captures(text)?;
                Some(Value::from(groups.get(1).or(groups.get(0))?.as_str()))
            }
            None => Some(Value::from(text)),
        };
        let is_usable =
            |value: &Value| (1..=MAX_VALUE_LENGTH).contains(&value_to_text(value).len());
        match &capture.source {
            CaptureSource::Path(path) if capture.regex.is_none() => self
                .select_values(path)
                .into_iter()
                .find(|value| is_usable(value))
                .cloned(),
            CaptureSource::Path(path) => {
                let matches = self.select_values(path).into_iter();
                matches
                    .filter_map(|value| apply_regex(&value_to_text(value)))
                    .find(is_usable)
            }
            CaptureSource::Header(name) => (self.headers.get_all(name).iter())
                .filter_map(|value| apply_regex(&String::from_utf8_lossy(value.as_bytes())))
                .find(is_usable),
            CaptureSource::Body => {
                apply_regex(String::from_utf8_lossy(&self.body).trim()).filter(is_usable)
            }
        }
    }
}

/// Appends the matches of markers that are not yet in the list.
pub(super) fn add_marker_matches(
    existing: &mut Vec<MarkerMatch>,
    new: impl IntoIterator<Item = MarkerMatch>,
) {
    /// Below this length, a linear search is faster than hashing.
    const MAX_LINEAR_SEARCH_LENGTH: usize = 64;
    let mut new = new.into_iter();
    while existing.len() < MAX_LINEAR_SEARCH_LENGTH {
        let Some(marker_match) = new.next() else {
            return;
        };
        if existing.iter().all(|old| old.marker != marker_match.marker) {
            existing.push(marker_match);
        }
    }
    let mut markers: std::collections::HashSet<_> = existing.iter().map(|old| old.marker).collect();
    existing.extend(new.filter(|marker_match| markers.insert(marker_match.marker)));
}
