//! Builds the transcript of an attempt.

use http::{HeaderMap, HeaderValue};
use serde_json::Value;

use super::attempt::AttemptContext;
use super::call::TransportCall;
use super::registry::select_transport;
use super::render::RequestRenderer;
use super::response::AttemptResponse;
use super::transcript::{MIN_SECRET_LENGTH, Transcript, TranscriptMode};
use crate::history::{Observation, RedactedRequest};
use crate::scenario::{Binding, RenderContext, value_to_text};

/// The part of a response body that is kept.
const MAX_BODY_BYTES: usize = 64 << 10;

pub(super) fn transcribe_attempt(attempt: &AttemptContext<'_>, response: &AttemptResponse) {
    let log = &attempt.shared.transcripts;
    let body_length = match log.mode {
        TranscriptMode::All => response.body.len().min(MAX_BODY_BYTES),
        TranscriptMode::MarkerMatches if !response.marker_matches.is_empty() => 0,
        _ => return,
    };
    let headers = attempt.credentials.collect_headers();
    log.add_transcript(Transcript {
        caller: attempt.identity.label.clone(),
        line: attempt.call.request.line,
        request_id: match attempt.call.bindings.get("request_id") {
            Some(Binding::Value(id)) => value_to_text(id).into_owned(),
            _ => String::new(),
        },
        changes_state: attempt.call.commits,
        secrets: list_secrets(attempt, &headers),
        request: format_request(attempt, headers),
        observation: Observation {
            class: response.outcome.clone(),
            status: response.status,
            code: response.code.clone(),
            marker_matches: response.marker_matches.clone(),
            ..Observation::default()
        },
        body: response.body[..body_length].to_vec(),
    });
}

fn list_secrets(attempt: &AttemptContext<'_>, headers: &HeaderMap) -> Vec<String> {
    let is_id = |name: &str| matches!(name, "tenant" | "actor") || name.ends_with("id");
    let fields = (attempt.context.me.iter())
        .filter(|(name, _)| !is_id(name))
        .map(|(_, value)| value_to_text(value).into_owned());
    // Without the scheme of `Bearer TOKEN`, and without the name of each cookie.
    let header_values = (headers.values().filter_map(|value| value.to_str().ok()))
        .flat_map(|text| text.split("; "))
        .filter_map(|part| part.rsplit(' ').next())
        .flat_map(|word| [word, word.split_once('=').map_or("", |(_, value)| value)]);
    fields.chain(header_values.map(str::to_owned)).collect()
}

fn format_request(attempt: &AttemptContext<'_>, mut headers: HeaderMap) -> RedactedRequest {
    let hide_environment = |text: &str| {
        let values = attempt.shared.scenario.environment.iter();
        (values.filter(|(_, value)| value.len() >= MIN_SECRET_LENGTH))
            .fold(text.to_owned(), |text, (name, value)| {
                text.replace(value, &format!("${{{name}}}"))
            })
    };
    let mut me = attempt.context.me.clone();
    for value in me.values_mut() {
        if let Value::String(text) = value {
            *text = hide_environment(text);
        }
    }
    for value in headers.values_mut() {
        let text = hide_environment(&String::from_utf8_lossy(value.as_bytes()));
        *value = HeaderValue::try_from(text).unwrap_or(HeaderValue::from_static("${CREDENTIAL}"));
    }
    let context = RenderContext {
        me: &me,
        masks_secrets: true,
        ..attempt.context
    };
    let call = TransportCall {
        overrides: attempt.overrides,
        ..attempt.call
    };
    let renderer = &mut RequestRenderer::new(context, attempt.overrides);
    (select_transport(&attempt.step.action).redact(renderer, headers, call)).unwrap_or_default()
}
