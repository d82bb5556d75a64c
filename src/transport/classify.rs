//! Classifies a status or an error as a refusal, a server error or an inconclusive failure.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use serde_json::Value;

use crate::history::{ResponseClass, TransportError};
use crate::scenario::value_to_text;

/// An outcome, and an error code that this crate defines.
pub(super) type Classification = (ResponseClass, Option<&'static str>);

pub(super) fn classify_status(status: u16) -> ResponseClass {
    match status {
        200..=299 | 304 => ResponseClass::Success,
        408 => ResponseClass::Failed(TransportError::Timeout),
        425 | 429 => ResponseClass::Failed(TransportError::Throttled),
        424 | 500 => ResponseClass::ServerError,
        // After a 407, the proxy has not forwarded the request.
        407 | 501.. => ResponseClass::Failed(TransportError::Gateway),
        400..=499 => ResponseClass::Refused,
        _ => ResponseClass::Failed(TransportError::Unreadable),
    }
}

/// Phrases in lower case without separators, so that `NOT_FOUND` equals "not found". The first
/// group with a match decides. A transient failure outranks a denial, except for phrases that a
/// denial may also contain, as in "access denied, sign in and try again".
const PHRASES: [(ResponseClass, &str); 6] = [
    (
        ResponseClass::Failed(TransportError::Throttled),
        "ratelimit throttl toomanyrequests quotaexceeded insufficientquota resourceexhausted \
         overloaded slowdown",
    ),
    (
        ResponseClass::Failed(TransportError::Timeout),
        "timeout timedout deadlineexceeded",
    ),
    (
        ResponseClass::Failed(TransportError::Gateway),
        "serviceunavailable serviceisunavailable badgateway tryagainlater temporar connectionrefused \
         connectionreset connectionclosed connectionerror econnrefused econnreset couldnotconnect",
    ),
    (
        ResponseClass::Refused,
        "notfound nosuch doesnotexist forbidden denied unauthori notauthori unauthenticated \
         notauthenticated notallowed notpermitted noaccess nothaveaccess nthaveaccess cannotaccess \
         nothavepermission nthavepermission notyour anotheruser anothertenant",
    ),
    (
        ResponseClass::Failed(TransportError::Gateway),
        "unavailable unreachable tryagain retrylater upstream",
    ),
    (
        ResponseClass::Refused,
        "unknowntool unknownresource permission belong invalid validation baduserinput badrequest \
         parsefailed required",
    ),
];

/// Indexes into `PHRASES`: clear denials, and phrases that both outages and denials use.
const DENIAL_GROUP: usize = 3;
const AMBIGUOUS_GROUP: usize = 4;

/// Classifies an error message. One that matches none of `PHRASES` is a server error.
pub(super) fn classify_message(text: &str) -> ResponseClass {
    let group = list_phrase_groups(text).next();
    group.map_or(ResponseClass::ServerError, |group| PHRASES[group].0.clone())
}

/// The indexes of the groups of `PHRASES` that match `text`.
fn list_phrase_groups(text: &str) -> impl Iterator<Item = usize> + use<> {
    static GROUPS: LazyLock<Vec<AhoCorasick>> = LazyLock::new(|| {
        let build = |(_, phrases): &(_, &str)| AhoCorasick::new(phrases.split_whitespace());
        PHRASES
            .iter()
            .map(build)
            .collect::<Result<_, _>>()
            .expect("a few short phrases")
    });
    let characters = text.bytes().filter(u8::is_ascii_alphabetic);
    let characters: Vec<u8> = characters
        .map(|character| character.to_ascii_lowercase())
        .collect();
    (0..GROUPS.len()).filter(move |&index| GROUPS[index].is_match(&characters))
}

/// Classifies an error value by its strings and its status code, ignoring keys and stack traces.
pub(super) fn classify_error(error: &Value) -> ResponseClass {
    match (
        classify_message(&collect_text(error)),
        classify_status_field(error),
    ) {
        (failed @ ResponseClass::Failed(_), _) => failed,
        (from_message, from_status) => from_status.unwrap_or(from_message),
    }
}

/// Classifies an error that is the whole reply to a request. If its words fit both an outage and a
/// denial, it is a server error: that counts only if the attack request alone gets it, every time.
pub(super) fn classify_reply(error: &Value) -> ResponseClass {
    let outcome = classify_error(error);
    let is_outage = |outcome: &ResponseClass| {
        matches!(
            outcome,
            ResponseClass::Failed(TransportError::Gateway | TransportError::Timeout)
        )
    };
    if !is_outage(&outcome) || classify_status_field(error).as_ref().is_some_and(is_outage) {
        return outcome;
    }
    let groups = Vec::from_iter(list_phrase_groups(&collect_text(error)));
    match groups.contains(&DENIAL_GROUP) || groups.first() == Some(&AMBIGUOUS_GROUP) {
        true => ResponseClass::ServerError,
        false => outcome,
    }
}

fn collect_text(error: &Value) -> String {
    match error {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(collect_text).collect(),
        Value::Object(fields) => (fields.iter())
            .filter(|(name, _)| {
                !matches!(name.as_str(), "stack" | "stacktrace" | "traceback" | "path")
            })
            .map(|(_, field)| collect_text(field))
            .collect(),
        _ => String::new(),
    }
}

fn classify_status_field(error: &Value) -> Option<ResponseClass> {
    ["code", "status", "status_code", "statusCode"]
        .into_iter()
        .find_map(|name| {
            let status = value_to_text(&error[name]).parse().ok()?;
            (400..600)
                .contains(&status)
                .then(|| classify_status(status))
        })
}

/// Classifies the error in a JSON-RPC or GraphQL response, whatever its HTTP status.
pub(super) fn classify_document(document: &Value) -> Option<Classification> {
    if document.get("jsonrpc").is_some() {
        classify_rpc_message(document)
    } else {
        classify_graphql_response(document)
    }
}

/// False for null, `false`, 0, empty text, and those values written as text.
pub(super) fn is_truthy(value: &Value) -> bool {
    let text = value_to_text(value);
    let false_texts = ["", "0", "0.0", "false", "null"];
    !(false_texts.iter()).any(|expected| text.eq_ignore_ascii_case(expected))
}

fn classify_rpc_message(message: &Value) -> Option<Classification> {
    let result = &message["result"];
    if result["isError"] == true {
        return Some((classify_reply(result), Some("ToolError")));
    }
    let error = message.get("error").filter(|error| !error.is_null())?;
    let (is_refusal, name) = match error["code"].as_i64() {
        Some(-32700) => (true, "ParseError"),
        Some(-32600) => (true, "InvalidRequest"),
        Some(-32601) => (true, "MethodNotFound"),
        Some(-32602) => (true, "InvalidParams"),
        Some(-32603) => (false, "InternalError"),
        // MCP's missing resource, and A2A's missing task and unsupported operations.
        Some(-32005..=-32001 | -32009..=-32007) => (true, "RpcError"),
        _ => (false, "RpcError"),
    };
    let outcome = match classify_reply(error) {
        ResponseClass::ServerError if is_refusal => ResponseClass::Refused,
        from_message => from_message,
    };
    Some((outcome, Some(name)))
}

fn classify_graphql_response(document: &Value) -> Option<Classification> {
    let mut names = document.as_object()?.keys();
    if !names.all(|name| matches!(name.as_str(), "data" | "errors" | "extensions")) {
        return None;
    }
    let outcomes = document["errors"].as_array()?.iter().map(classify_reply);
    let most_severe = outcomes.max_by_key(|outcome| match outcome {
        ResponseClass::Failed(_) => 2,
        ResponseClass::ServerError => 1,
        _ => 0,
    })?;
    let mut data = document["data"].as_object().into_iter().flatten();
    let has_partial_data =
        most_severe == ResponseClass::Refused && data.any(|(_, field)| !field.is_null());
    (!has_partial_data).then_some((most_severe, Some("GraphQLError")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn classify_outcome(document: Value) -> ResponseClass {
        classify_document(&document).map_or(ResponseClass::Success, |class| class.0)
    }

    #[test]
    fn classifies_json_rpc_refusals_server_errors_and_transient_failures() {
        let error = |code: i64, message: &str| {
            classify_outcome(
                json!({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}}),
            )
        };
        assert_eq!(error(-32602, "no"), ResponseClass::Refused);
        assert_eq!(error(-32001, "Task not found"), ResponseClass::Refused);
        assert_eq!(
            error(-32001, "Request timed out"),
            ResponseClass::Failed(TransportError::Timeout)
        );
        assert_eq!(error(-32603, "Internal error"), ResponseClass::ServerError);
        assert_eq!(error(-32000, "Unknown error"), ResponseClass::ServerError);
        assert_eq!(
            error(429, "wait"),
            ResponseClass::Failed(TransportError::Throttled)
        );
    }

    #[test]
    fn classifies_tool_error_by_message() {
        let tool = |text: &str| {
            let result = json!({"isError": true, "content": [{"type": "text", "text": text}]});
            classify_outcome(json!({"jsonrpc": "2.0", "id": 1, "result": result}))
        };
        assert_eq!(tool("Access denied"), ResponseClass::Refused);
        assert_eq!(
            tool("Rate limit exceeded: request denied"),
            ResponseClass::Failed(TransportError::Throttled)
        );
        assert_eq!(tool("Not found, or timed out"), ResponseClass::ServerError);
        assert_eq!(
            tool("Service unavailable"),
            ResponseClass::Failed(TransportError::Gateway)
        );
        assert_eq!(tool("division by zero"), ResponseClass::ServerError);
    }

    #[test]
    fn uses_most_severe_graphql_error() {
        let forbidden = json!({"message": "no", "extensions": {"code": "FORBIDDEN"}});
        let limited = json!({"message": "no", "type": "RATE_LIMITED"});
        assert_eq!(
            classify_outcome(json!({"data": {"a": null}, "errors": [forbidden]})),
            ResponseClass::Refused
        );
        assert_eq!(
            classify_outcome(json!({"data": {"a": 1}, "errors": [forbidden]})),
            ResponseClass::Success
        );
        assert_eq!(
            classify_outcome(json!({"errors": [limited, forbidden]})),
            ResponseClass::Failed(TransportError::Throttled)
        );
        assert_eq!(
            classify_outcome(json!({"data": {"a": 1}, "errors": []})),
            ResponseClass::Success
        );
    }
}
