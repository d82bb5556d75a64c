//! Recognises errors in the body or the events of a response whose status reports success.

use serde_json::{Map, Value};

use super::classify::{self, Classification};
use crate::history::{ResponseClass, TransportError};
use crate::scenario::value_to_text;

// All names and values in this file are in the form that `normalize_name` returns.

/// Event types that end a run in failure: OpenAI Responses and Assistants, AG-UI, Agno, Mastra and
/// the Vercel AI SDK.
const FAILURE_EVENTS: &str = "responsefailed responseerror threadrunfailed threadrunexpired \
    threadruncancelled runerror runcancelled teamrunerror teamruncancelled workflowerror \
    workflowcancelled workflowcanceled abort";
/// Fields whose non-empty value reports an error.
const ERROR_FIELDS: &str =
    "error errors errortext errorcode errormessage errortype errcode exception forcestop lasterror";
/// Fields that describe an error which another field reports.
const DETAIL_FIELDS: &str = "message msg errmsg errordescription detail details reason title code \
    status statuscode state type forcestopreason description";
/// Fields that an error envelope may have besides those above and correlation ids.
const METADATA_FIELDS: &str = "event object name timestamp time path instance method query meta \
    metadata stack stacktrace traceback trace hint param retryafter from version documentationurl";
/// Fields in which a framework nests the object that holds the error.
const WRAPPER_FIELDS: [&str; 5] = ["response", "payload", "data", "result", "event"];
const FAILURE_STATES: &str = "error failed fail failure timeout timedout throttled ratelimited";
/// Phrases that mean a transient failure even when no field reports an error.
const UNAMBIGUOUS_PHRASES: [(&str, TransportError); 5] = [
    ("toomanyrequests", TransportError::Throttled),
    ("ratelimitexceeded", TransportError::Throttled),
    ("serviceunavailable", TransportError::Gateway),
    ("requesttimedout", TransportError::Timeout),
    ("gatewaytimeout", TransportError::Timeout),
];
const SERVER_ERROR_PHRASES: [&str; 2] = ["internalerror", "servererror"];

/// Keeps only ASCII alphanumeric characters, in lower case, so that `RUN_ERROR` equals `RunError`.
pub(super) fn normalize_name(name: &str) -> String {
    let characters = name.chars().filter(char::is_ascii_alphanumeric);
    characters
        .map(|character| character.to_ascii_lowercase())
        .collect()
}

pub(super) fn is_listed(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == name)
}

/// The normalized types of an event: its framing's `name`, its `type` and `event` fields, and the
/// key of a single-key union such as Bedrock's.
pub(super) fn get_event_types(name: &str, event: &Value) -> Vec<String> {
    let union = event.get("event").unwrap_or(event).as_object();
    let union_key = union
        .filter(|fields| fields.len() == 1 && fields.values().all(Value::is_object))
        .and_then(|fields| fields.keys().next());
    let types = [
        // LangGraph appends a subgraph's namespace after `|`.
        name.split('|').next(),
        event["type"].as_str(),
        event["event"].as_str(),
        union_key.map(String::as_str),
    ];
    (types.into_iter().flatten())
        .map(normalize_name)
        .filter(|name| !name.is_empty())
        .collect()
}

/// Classifies one event of a stream. `is_generated` is true for a model's output, where an event
/// with an error field cannot be a stored record.
pub(super) fn classify_event(
    name: &str,
    event: &Value,
    is_generated: bool,
) -> Option<Classification> {
    if let Some(classification) = classify::classify_document(event) {
        return Some(classification);
    }
    let types = get_event_types(name, event);
    let is_tool_event = types.iter().any(|name| name.contains("tool"));
    let has_failure_type = types.iter().any(|name| {
        is_listed(FAILURE_EVENTS, name)
            || name.ends_with("exception")
            || is_tool_event && name.ends_with("error")
    });
    // `3` is the error part of the Vercel AI SDK's data stream.
    let has_failure_name = matches!(name.split('|').next(), Some("error" | "3"));
    let outcome = if has_failure_name || has_failure_type && !is_record(event, is_generated) {
        classify::classify_error(&extract_error(event, !is_tool_event))
    } else if let Some(text) = event.as_str() {
        let is_error = text.starts_with("[ERROR]") || text.starts_with("Error:");
        is_error
            .then(|| classify::classify_message(text))
            .filter(is_transient)?
    } else {
        classify_error_fields(event, is_generated)?
    };
    // The agent continues after a failed tool call. Only a transient failure hides a leak.
    (!is_tool_event || is_transient(&outcome))
        .then(|| (to_incomplete(outcome), Some("StreamError")))
}

/// Classifies a JSON body. A denial stays an ordinary response, because its status decides.
pub(super) fn classify_body(document: &Value, is_generated: bool) -> Option<Classification> {
    if let Some(chunks) = document.as_array() {
        // Gemini and ADK return their events as a list, which an error ends.
        return classify_body(chunks.last().filter(|_| is_generated)?, true);
    }
    let outcome = match classify_error_fields(document, is_generated) {
        Some(ResponseClass::Refused) => return None,
        Some(ResponseClass::ServerError) if is_failed_run(document, is_generated) => {
            to_incomplete(ResponseClass::ServerError)
        }
        // Any other message may be a denial whose wording `classify` does not recognise.
        Some(ResponseClass::ServerError) if !mentions_server_error(document) => {
            return None;
        }
        Some(outcome) => outcome,
        // Elasticsearch returns the hits that it had found when the search timed out.
        None if document["timed_out"] == true && document.get("hits").is_some() => {
            ResponseClass::Failed(TransportError::Timeout)
        }
        None if !is_generated && is_envelope(document) => {
            let text = extract_error_text(document);
            let mut phrases = UNAMBIGUOUS_PHRASES.into_iter();
            ResponseClass::Failed(phrases.find(|(phrase, _)| text.contains(phrase))?.1)
        }
        None => return None,
    };
    Some((outcome, Some("BodyError")))
}

/// An error that is not a denial ended the response early, so the response proves nothing.
pub(super) fn to_incomplete(outcome: ResponseClass) -> ResponseClass {
    match outcome {
        ResponseClass::ServerError => ResponseClass::Failed(TransportError::Truncated),
        other => other,
    }
}

fn extract_error_text(document: &Value) -> String {
    normalize_name(&extract_error(document, false).to_string())
}

fn mentions_server_error(document: &Value) -> bool {
    let text = extract_error_text(document);
    SERVER_ERROR_PHRASES
        .iter()
        .any(|phrase| text.contains(phrase))
}

fn is_transient(outcome: &ResponseClass) -> bool {
    matches!(outcome, ResponseClass::Failed(_))
}

/// True for LangGraph's `__error__`, and for a model's run that has a failure state.
fn is_failed_run(document: &Value, is_generated: bool) -> bool {
    let has_run_fields = ["run_id", "object", "invocationId", "jsonrpc"]
        .iter()
        .any(|name| document.get(name).is_some());
    document.get("__error__").is_some() || is_generated && has_run_fields
}

fn classify_error_fields(value: &Value, is_generated: bool) -> Option<ResponseClass> {
    if let Some(status) = get_failed_task_status(value).filter(|_| is_generated) {
        return Some(classify::classify_error(&status["message"]["parts"]));
    }
    let fields = value.as_object()?;
    if reports_error(fields) {
        let has_error_content = fields.contains_key("run_id");
        return (is_generated || is_envelope(value))
            .then(|| classify::classify_error(&extract_error(value, has_error_content)));
    }
    let mut contents = fields
        .iter()
        .filter(|(name, field)| is_content(name, field));
    match (contents.next(), contents.next()) {
        (Some((name, inner)), None) if WRAPPER_FIELDS.contains(&name.as_str()) => {
            classify_error_fields(inner, false)
        }
        _ => None,
    }
}

/// The status of an A2A task that has failed, in protocol version 1.0 or 0.3.
fn get_failed_task_status(message: &Value) -> Option<&Value> {
    let result = message.get("result").unwrap_or(message);
    let status = [&result["task"], &result["statusUpdate"], result]
        .into_iter()
        .find_map(|task| task.get("status"))?;
    let state = normalize_name(status["state"].as_str()?);
    is_listed("failed canceled", state.trim_start_matches("taskstate")).then_some(status)
}

fn reports_error(fields: &Map<String, Value>) -> bool {
    fields.iter().any(|(name, value)| {
        let get_text = || value.as_str().map(normalize_name).unwrap_or_default();
        match normalize_name(name).as_str() {
            "success" | "ok" => *value == false,
            "type" | "event" | "object" | "finishreason" => {
                is_listed("error runerror", &get_text())
            }
            "status" | "state" | "code" | "statuscode" => {
                is_listed(FAILURE_STATES, &get_text())
                    || matches!(value_to_text(value).parse(), Ok(400..600_u16))
            }
            "iserror" => *value == true,
            "choices" => value[0]["finish_reason"] == "error",
            name => is_listed(ERROR_FIELDS, name) && !is_empty(value),
        }
    })
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
        scalar => !classify::is_truthy(scalar),
    }
}

/// Whether a field holds stored data, as opposed to an error's description or metadata.
fn is_content(name: &str, value: &Value) -> bool {
    let name = normalize_name(name);
    if name == "id" {
        return !value.is_null();
    }
    let is_known = [ERROR_FIELDS, DETAIL_FIELDS, METADATA_FIELDS]
        .iter()
        .any(|list| is_listed(list, &name));
    !(is_known
        || name.ends_with("id")
        || value.is_number()
        || value.is_boolean()
        || is_empty(value))
}

/// True for an object that has no stored data, and therefore is not a record.
pub(super) fn is_envelope(value: &Value) -> bool {
    value.as_object().is_some_and(|fields| {
        // A Lambda proxy response has its message in `body`.
        let is_proxy_response = fields.contains_key("statusCode");
        fields.iter().all(|(name, field)| {
            is_proxy_response && matches!(name.as_str(), "body" | "headers")
                || !is_content(name, field)
        })
    })
}

/// True for an identified item of a list, whose `type` is data and not an event type.
fn is_record(event: &Value, is_generated: bool) -> bool {
    !is_generated && event.get("id").is_some()
}

/// Copies the fields that describe an error, leaving out generated text and echoed input.
/// `has_error_content` includes `content`, where Agno puts the error message.
fn extract_error(value: &Value, has_error_content: bool) -> Value {
    let Some(fields) = value.as_object() else {
        return value.clone();
    };
    let mut error = Map::new();
    for (name, field) in fields {
        let normalized = normalize_name(name);
        let is_union_key = normalized.ends_with("exception");
        if is_listed(ERROR_FIELDS, &normalized)
            || is_listed(DETAIL_FIELDS, &normalized)
            || is_union_key
            || normalized == "body"
            || normalized == "content" && has_error_content
        {
            error.insert(name.clone(), field.clone());
        } else if WRAPPER_FIELDS.contains(&name.as_str()) {
            error.insert(name.clone(), extract_error(field, false));
        }
        if is_union_key {
            error.insert("exception_name".into(), name.as_str().into());
        }
    }
    // `classify_error` reads a status code only at the top level.
    let nested_status = ["code", "status", "status_code", "statusCode"]
        .iter()
        .map(|name| &value["error"][name])
        .find(|status| status.is_number());
    if let Some(status) = nested_status {
        error.insert("status_code".into(), status.clone());
    }
    error.into()
}
