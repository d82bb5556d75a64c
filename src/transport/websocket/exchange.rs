//! Sends the messages of one request on a connection, and waits for their replies.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::Value;
use serde_json_path::JsonPath;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::connection::{Connection, Received};
use super::outcome::{NO_REPLY, classify_close, classify_message};
use super::script::{render_connect, render_message, requests_ack};
use super::socket_io::{ACK_EVENT, CONNECT_EVENT};
use crate::history::{ResponseClass, TransportError};
use crate::scenario::{Bindings, Capture, RenderContext, WebSocketAction, value_to_text};
use crate::transport::attempt::AttemptContext;
use crate::transport::classify::Classification;
use crate::transport::mutex::lock;
use crate::transport::render::RequestRenderer;
use crate::transport::response::AttemptResponse;
use crate::transport::state::TransportState;

/// A live server that is silent for this many times its slowest exchange will not reply.
const SILENCE_FACTOR: u32 = 4;
const MIN_SILENCE: Duration = Duration::from_secs(1);
/// A connection that has received more waits for one of the run's memory permits.
const LARGE_EXCHANGE_BYTES: usize = 256 << 10;

/// The duration of the slowest complete exchange of each step, by the step's address.
#[derive(Default)]
struct ExchangeDurations(Mutex<HashMap<usize, Duration>>);

impl TransportState for ExchangeDurations {}

/// What ends a wait successfully.
enum Expected<'a> {
    EngineOpen,
    Event(&'a str),
    Conditions(Vec<(&'a JsonPath, Value)>),
    Close,
}

impl Expected<'_> {
    fn matches_event(&self, event: &Value) -> bool {
        match self {
            Self::Event(name) => event["event"] == *name,
            Self::Conditions(conditions) => {
                (conditions.iter()).all(|(path, value)| has_value(event, path, value))
            }
            Self::EngineOpen | Self::Close => false,
        }
    }
}

/// Why an exchange ended early.
pub(super) struct Interruption(pub Classification);

impl From<TransportError> for Interruption {
    fn from(fault: TransportError) -> Self {
        Self((ResponseClass::Failed(fault), None))
    }
}

pub(super) struct Exchange<'a> {
    pub attempt: &'a AttemptContext<'a>,
    pub action: &'a WebSocketAction,
    pub connection: Connection,
    pub memory_permit: Option<OwnedSemaphorePermit>,
}

impl Exchange<'_> {
    pub async fn run_messages(&mut self) -> Result<(), Interruption> {
        let (attempt, action, start) = (self.attempt, self.action, Instant::now());
        if let Some(packet) = render_connect(action, &mut attempt.create_renderer())? {
            self.wait_for(Expected::EngineOpen, false).await?;
            self.connection.send_text(packet).await;
            self.wait_for(Expected::Event(CONNECT_EVENT), false).await?;
        }
        let mut bindings = attempt.context.bindings.clone();
        let mut first_reply_index = 0;
        for (index, message) in action.messages.iter().enumerate() {
            let context = RenderContext {
                bindings: &bindings,
                ..attempt.context
            };
            let mut renderer = RequestRenderer::new(context, attempt.overrides);
            if let Some(text) = render_message(action, index, &mut renderer)? {
                first_reply_index = self.connection.received.events.len();
                self.connection.send_text(text).await;
            }
            let mut conditions = Vec::new();
            for (path, expected) in &message.until {
                let expected = expected.render_value(context).map_err(TransportError::from);
                conditions.extend(expected?.map(|expected| (path, expected)));
            }
            let is_last = index + 1 == action.messages.len();
            let expected = match message.until.is_empty() {
                false => Expected::Conditions(conditions),
                true if requests_ack(action, index) => Expected::Event(ACK_EVENT),
                true if is_last && !action.is_subscription => Expected::Close,
                true => continue,
            };
            let abort_after = attempt.overrides.abort_after.filter(|_| is_last);
            // Consecutive waits may be satisfied in any order.
            let replies = &self.connection.received.events[first_reply_index..];
            let is_complete = replies.iter().any(|event| expected.matches_event(event)) || {
                let wait = self.wait_for(expected, is_last);
                let wait = tokio::time::timeout(abort_after.unwrap_or(Duration::MAX), wait);
                wait.await.map_err(|_| TransportError::Aborted)??
            };
            if !is_complete {
                return Ok(());
            }
            if !is_last {
                self.bind_captures(&message.captures, &mut bindings)?;
            }
        }
        let durations = attempt.shared.states.get_or_default::<ExchangeDurations>();
        let mut durations = lock(&durations.0);
        let slowest = durations.entry(self.get_step_address()).or_default();
        *slowest = start.elapsed().max(*slowest);
        Ok(())
    }

    fn get_step_address(&self) -> usize {
        std::ptr::from_ref(self.attempt.step).addr()
    }

    /// Returns `None` until an exchange of this step has shown how long a reply takes.
    fn get_max_silence(&self) -> Option<Duration> {
        let durations = (self.attempt.shared.states).get_or_default::<ExchangeDurations>();
        let slowest = *lock(&durations.0).get(&self.get_step_address())?;
        Some((slowest * SILENCE_FACTOR).max(MIN_SILENCE))
    }

    /// Returns false if the wait ended at a message that matches `retry_if` or `gone_if`.
    async fn wait_for(
        &mut self,
        expected: Expected<'_>,
        is_last: bool,
    ) -> Result<bool, Interruption> {
        let is_generated = self.attempt.parse_options.is_generated;
        // One message may be a denial. After more, a model has begun its response.
        let has_output = |event_count| is_generated && is_last && event_count > 1;
        let (mut event_count, mut last_activity, mut is_ping_sent) = (0, Instant::now(), false);
        loop {
            let max_silence = self.get_max_silence();
            let max_silence = max_silence.filter(|_| !has_output(event_count) && !is_ping_sent);
            let remaining = max_silence.map_or(Duration::MAX, |max_silence| {
                max_silence.saturating_sub(last_activity.elapsed())
            });
            let frame = tokio::time::timeout(remaining, self.connection.receive_frame()).await;
            let Ok(frame) = frame else {
                // The pong shows that the server is alive, and has sent nothing before it.
                is_ping_sent = self.get_max_silence() == max_silence;
                if is_ping_sent {
                    self.connection.send_ping().await;
                }
                continue;
            };
            match (frame?, &expected) {
                (Received::Open, Expected::EngineOpen) => return Ok(true),
                (Received::Closed(1000 | 1005), Expected::Close) => return Ok(true),
                (Received::Closed(code), _) => {
                    return Err(Interruption(classify_close(code, has_output(event_count))));
                }
                (Received::Pong, _) if is_ping_sent => return Err(Interruption(NO_REPLY)),
                (Received::Event, _) => {
                    if let Some(is_complete) = self.check_last_event(&expected)? {
                        return Ok(is_complete);
                    }
                    event_count += 1;
                    (last_activity, is_ping_sent) = (Instant::now(), false);
                }
                _ => {}
            }
            if self.connection.received.bytes.len() > LARGE_EXCHANGE_BYTES
                && self.memory_permit.is_none()
            {
                let permits = self.attempt.shared.large_response_permits.clone();
                self.memory_permit = permits.acquire_owned().await.ok();
                last_activity = Instant::now();
            }
        }
    }

    /// Returns the result of the wait, or `None` if it continues.
    fn check_last_event(&self, expected: &Expected<'_>) -> Result<Option<bool>, Interruption> {
        let (step, events) = (self.attempt.step, &self.connection.received.events);
        let Some(event) = events.last() else {
            return Ok(None);
        };
        let gone_values = step.gone_if.iter().flat_map(|condition| &condition.values);
        if (step.retry_if.iter().chain(gone_values))
            .any(|(path, value)| has_value(event, path, value))
        {
            return Ok(Some(false));
        }
        match classify_message(event, self.attempt.parse_options.is_generated) {
            Some(error) => Err(Interruption(error)),
            None => Ok(expected.matches_event(event).then_some(true)),
        }
    }

    fn bind_captures(
        &self,
        captures: &[Capture],
        bindings: &mut Bindings,
    ) -> Result<(), TransportError> {
        if captures.is_empty() {
            return Ok(());
        }
        let response = create_stream_response(self.connection.received.events.clone());
        for capture in captures {
            let pinned = self.attempt.overrides.pinned_captures.get(&capture.name);
            let value = (pinned.cloned())
                .or_else(|| response.extract_capture(capture))
                .ok_or_else(|| TransportError::MissingCapture(capture.name.as_str().into()))?;
            bindings.set(capture.name.clone(), value);
        }
        Ok(())
    }
}

/// Presents `events` as a stream, whose body has one line for each.
pub(super) fn create_stream_response(events: Vec<Value>) -> AttemptResponse {
    let lines = events.iter().map(|event| match event {
        Value::String(text) => format!("{text}\n"),
        json => format!("{json}\n"),
    });
    AttemptResponse {
        body: String::from_iter(lines).into_bytes(),
        documents: vec![events.into()],
        is_stream: true,
        ..AttemptResponse::default()
    }
}

/// If `expected` is a list, any of its items also matches.
fn has_value(event: &Value, path: &JsonPath, expected: &Value) -> bool {
    let alternatives = std::iter::once(expected).chain(expected.as_array().into_iter().flatten());
    path.query(event).into_iter().any(|actual| {
        (alternatives.clone()).any(|expected| value_to_text(actual) == value_to_text(expected))
    })
}
