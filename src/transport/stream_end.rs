//! Decides whether a stream is complete: it has no error event, and it has its terminator.

use serde_json::Value;

use super::body_error::{classify_event, get_event_types, is_envelope, is_listed, normalize_name};
use super::classify::{self, Classification};
use crate::history::{ResponseClass, TransportError};

/// Normalized event types of protocols that require a terminator: OpenAI Responses and Assistants,
/// Anthropic, Bedrock Converse and Strands, AG-UI, Agno, Mastra and the Vercel AI SDK.
const OPENING_EVENTS: &str = "responsecreated responseinprogress responseoutputtextdelta \
    threadruncreated contentblockstart contentblockdelta runstarted teamrunstarted runcontent \
    teamruncontent textmessagecontent startstep stepstart textstart";
/// The terminators of those protocols, and of Cohere and Dify.
const CLOSING_EVENTS: &str = "responsecompleted responseincomplete responsedone threadruncompleted \
    threadrunrequiresaction messagestop messageend streamend runfinished runcompleted runpaused \
    teamruncompleted teamrunpaused workflowcompleted workflowfinished workflowfinish tripwire";
/// Terminators of custom protocols. In a list of records these could be data.
const GENERIC_CLOSING_EVENTS: &str =
    "done end finish finished complete completed final stop close eof";
pub(super) const MISSING_TERMINATOR: Classification = (
    ResponseClass::Failed(TransportError::Truncated),
    Some("NoStreamTerminator"),
);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum StreamEnd {
    /// Not a stream, or one whose end says nothing about other streams.
    #[default]
    Unknown,
    Terminated,
    Unterminated,
}

/// Follows the events of one stream.
#[derive(Default)]
pub(super) struct StreamMonitor {
    is_generated: bool,
    requires_terminator: bool,
    end: StreamEnd,
    event_count: usize,
    starts_with_denial: bool,
    error: Option<Classification>,
}

impl StreamMonitor {
    /// `is_generated` is true if the scenario says that a model produces the stream.
    pub fn new(is_generated: bool) -> Self {
        Self {
            is_generated,
            ..Self::default()
        }
    }

    /// `name` is the event's type in its framing, or empty.
    pub fn observe_event(&mut self, name: &str, event: &Value) {
        let types = get_event_types(name, event);
        let has_type = |list| types.iter().any(|name| is_listed(list, name));
        let is_chat_chunk = event["object"] == "chat.completion.chunk";
        let is_opening =
            has_type(OPENING_EVENTS) || name == "f" && event.get("messageId").is_some();
        self.requires_terminator |= is_opening || is_chat_chunk;
        let is_generated = self.is_generated || self.requires_terminator;
        let is_control_event = is_generated || is_envelope(event);
        if has_type(CLOSING_EVENTS)
            || is_listed(GENERIC_CLOSING_EVENTS, &normalize_name(name))
            || name == "d"
            || *event == "[DONE]"
            || is_control_event && (has_type(GENERIC_CLOSING_EVENTS) || has_final_field(event))
        {
            self.end = StreamEnd::Terminated;
        } else if self.end == StreamEnd::Unknown || is_opening || continues_generation(event) {
            self.end = StreamEnd::Unterminated;
        }
        if self.event_count == 0 {
            self.starts_with_denial = classify::classify_error(event) == ResponseClass::Refused;
        }
        self.event_count += 1;
        // A failure outranks a denial.
        if !matches!(self.error, Some((ResponseClass::Failed(_), _))) {
            self.error = classify_event(name, event, is_generated).or(self.error.take());
        }
    }

    pub fn finish(self) -> (Option<Classification>, StreamEnd) {
        match self.end {
            _ if self.error.is_some() => (self.error, StreamEnd::Unknown),
            StreamEnd::Unterminated if self.requires_terminator => {
                (Some(MISSING_TERMINATOR), self.end)
            }
            // A denial may replace the whole stream, terminator included.
            StreamEnd::Unterminated if self.event_count == 1 && self.starts_with_denial => {
                (None, StreamEnd::Unknown)
            }
            StreamEnd::Unknown if self.is_generated => (None, StreamEnd::Unterminated),
            end => (None, end),
        }
    }
}

/// Whether a field marks the last event: OpenAI chat, Gemini, Bedrock, Ollama, ADK or A2A.
fn has_final_field(event: &Value) -> bool {
    let is_adk_event = event.get("invocationId").is_some() || event.get("invocation_id").is_some();
    let fields = [
        &event["choices"][0]["finish_reason"],
        &event["candidates"][0]["finishReason"],
        &event["promptFeedback"]["blockReason"],
        &event["delta"]["stop_reason"],
        &event["result"]["final"],
    ];
    let top_level = "done final finished complete is_final finish_reason finishReason stopReason";
    let top_level = top_level.split(' ').map(|name| &event[name]);
    fields.into_iter().chain(top_level).any(classify::is_truthy)
        || is_adk_event && event["partial"] != true
}

/// Whether an event adds text, so that an earlier terminator ended only an earlier turn.
fn continues_generation(event: &Value) -> bool {
    classify::is_truthy(&event["choices"][0]["delta"]["content"]) || event["partial"] == true
}
