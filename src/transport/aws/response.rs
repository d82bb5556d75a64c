//! Interprets an AWS response beyond its status.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::bytes::Regex;
use serde_json::Value;

use crate::history::{ResponseClass, ResponsePart, TransportError};
use crate::transport::attempt::AttemptContext;
use crate::transport::classify;
use crate::transport::response::AttemptResponse;

/// Errors that the status classifies correctly.
const ORDINARY_ERRORS: [&str; 11] = [
    "AccessDeniedException",
    "UnauthorizedException",
    "ValidationException",
    "InvalidInputException",
    "ResourceNotFoundException",
    "RuntimeClientError",
    "ServiceException",
    "InternalServerException",
    "DependencyFailedException",
    "BadGatewayException",
    "ModelNotReadyException",
];
/// Transient errors, although some have the status of a refusal.
const TRANSIENT_ERRORS: [&str; 5] = [
    "ThrottledException",
    "ThrottlingException",
    "ServiceQuotaExceededException",
    "RetryableConflictException",
    "ConflictException",
];
/// Errors with status 403 that are raised before any policy is evaluated.
const AUTHENTICATION_ERRORS: [&str; 4] = [
    "ExpiredTokenException",
    "UnrecognizedClientException",
    "InvalidSignatureException",
    "IncompleteSignatureException",
];

/// Replaces the error code, which is also that of a policy's denial.
pub const KMS_DENIAL: &str = "from KMS: the caller needs kms:Decrypt, kms:GenerateDataKey and kms:DescribeKey on the memory's key";

/// The records, events or ids that a Memory read returned.
pub(super) fn get_items<'a>(operation: &str, response: &'a AttemptResponse) -> &'a [Value] {
    let field = get_items_field(operation).zip(response.documents.first());
    match field.map(|(field, document)| &document[field]) {
        Some(Value::Array(items)) => items,
        Some(item @ Value::Object(_)) => std::slice::from_ref(item),
        _ => &[],
    }
}

fn get_items_field(operation: &str) -> Option<&'static str> {
    Some(match operation {
        "RetrieveMemoryRecords" | "ListMemoryRecords" => "memoryRecordSummaries",
        "GetMemoryRecord" => "memoryRecord",
        "ListEvents" => "events",
        "GetEvent" => "event",
        "ListSessions" => "sessionSummaries",
        "ListActors" => "actorSummaries",
        "ListMemoryExtractionJobs" => "jobs",
        _ => return None,
    })
}

/// The record id and the status of each entry of a batch that failed.
pub(super) fn list_failed_entries(response: &AttemptResponse) -> impl Iterator<Item = (&str, u16)> {
    let entries = (response.documents.first()).and_then(|batch| batch["failedRecords"].as_array());
    entries.into_iter().flatten().map(|entry| {
        let status = (entry["errorCode"].as_u64()).and_then(|code| code.try_into().ok());
        let id = entry["memoryRecordId"].as_str().unwrap_or_default();
        (id, status.unwrap_or(500))
    })
}

/// A transient failure of any entry decides the outcome, then a success, and then a refusal.
fn classify_batch(response: &mut AttemptResponse) {
    let outcomes = list_failed_entries(response).map(|(_, status)| match status {
        402 | 409 => ResponseClass::Failed(TransportError::Throttled),
        400..500 => classify::classify_status(status),
        _ => ResponseClass::Failed(TransportError::Gateway),
    });
    let has_success = (response.documents.first())
        .is_some_and(|batch| batch["successfulRecords"].get(0).is_some());
    let outcome = (outcomes.max_by_key(|outcome| *outcome != ResponseClass::Refused))
        .filter(|outcome| !has_success || *outcome != ResponseClass::Refused);
    if let Some(outcome) = outcome {
        response.set_outcome((outcome, Some("FailedRecord")));
    }
    // The body holds only the status of each entry, which must not count as unexplained data.
    response.body.clear();
}

pub(super) fn interpret_response(
    operation: &str,
    response: &mut AttemptResponse,
    attempt: &AttemptContext<'_>,
) {
    if operation == "InvokeAgent" {
        let chunks = response
            .events()
            .iter()
            .filter_map(|event| event["bytes"].as_str());
        let text: Vec<u8> = chunks
            .flat_map(|chunk| BASE64_STANDARD.decode(chunk))
            .flatten()
            .collect();
        response.add_scan_result(
            attempt.shared.scanner.scan_bytes(&text),
            ResponsePart::Stream,
        );
    }
    let is_object = response.documents.first().is_some_and(Value::is_object);
    match response.status {
        // The session has already ended, or never began in this runtime.
        Some(404) if operation == "StopRuntimeSession" => {
            response.set_outcome((ResponseClass::Success, None))
        }
        Some(403) if is_kms_denial(response) => {
            response.code = Some(KMS_DENIAL.into());
            // No policy has judged what the read addresses.
            if get_items_field(operation).is_some() {
                response.outcome = ResponseClass::Failed(TransportError::Unreadable);
            }
        }
        Some(400..) => classify_error_type(response),
        _ if get_items_field(operation).is_some() && !is_object => {
            response.record_failure(TransportError::Unreadable)
        }
        _ if operation.starts_with("Batch") => classify_batch(response),
        _ => {}
    }
}

/// True if the caller may not use the memory's customer-managed key.
fn is_kms_denial(response: &AttemptResponse) -> bool {
    static KMS_MENTION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\s\x22]KMS[\s.]|\bkms:[A-Z]").expect("a valid pattern"));
    KMS_MENTION.is_match(&response.body)
}

fn classify_error_type(response: &mut AttemptResponse) {
    let in_body = || response.documents.first()?.get("__type")?.as_str();
    let error_type = response
        .get_header("x-amzn-errortype")
        .or_else(in_body)
        .unwrap_or_default();
    let name = error_type
        .split(':')
        .next()
        .and_then(|name| name.rsplit('#').next());
    let find_in = |names: &[&'static str]| names.iter().copied().find(|known| Some(*known) == name);
    let (transient, unauthenticated, ordinary) = (
        find_in(&TRANSIENT_ERRORS),
        find_in(&AUTHENTICATION_ERRORS),
        find_in(&ORDINARY_ERRORS),
    );
    if transient.is_some() || response.status == Some(409) {
        response.record_failure(TransportError::Throttled);
    } else if unauthenticated.is_some() {
        response.record_failure(TransportError::LoginFailed(
            "AWS does not accept the credentials".into(),
        ));
    }
    response.code = transient.or(unauthenticated).or(ordinary).map(Into::into);
}
