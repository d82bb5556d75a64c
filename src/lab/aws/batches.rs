//! The batch writes of Memory, which return 2xx and list the entries that failed.

use serde_json::{Value, json};

use super::memory::MockMemory;
use super::records::create_not_found_error;
use super::shapes::{
    self, NAME, NAMESPACE, RECORD_ID, RECORD_TEXT, REQUEST_IDENTIFIER, get_list, get_optional_list,
    parse_memory_id,
};
use super::state::AwsState;
use super::wire::{AwsError, AwsResult, MockRequest};

/// One validated entry of a batch create, update or delete.
#[derive(Default)]
struct BatchEntry<'a> {
    record_id: Option<&'a str>,
    request_identifier: Option<&'a str>,
    namespace: Option<&'a str>,
    source_namespace: Option<&'a str>,
    text: Option<&'a str>,
    strategy: Option<&'a str>,
    metadata: Value,
}

impl<'a> BatchEntry<'a> {
    /// Parses the fields that are common to create and update.
    fn parse_write_fields(entry: &'a Value) -> Result<Self, AwsError> {
        shapes::get_number(entry, "timestamp")?;
        Ok(Self {
            namespace: parse_single_namespace(entry, "namespaces")?,
            text: RECORD_TEXT.get_optional(&entry["content"], "text")?,
            strategy: NAME.get_optional(entry, "memoryStrategyId")?,
            metadata: shapes::get_metadata(entry, 20)?.clone(),
            ..Self::default()
        })
    }
}

fn parse_single_namespace<'a>(entry: &'a Value, field: &str) -> Result<Option<&'a str>, AwsError> {
    let first = get_optional_list(entry, field, 0..=1)?.first();
    first
        .map(|name| NAMESPACE.validate(field, name.as_str().unwrap_or_default()))
        .transpose()
}

pub fn create_records(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let parse = |entry| {
        get_list(entry, "namespaces", 0..=1)?;
        RECORD_TEXT.get_required(&entry["content"], "text")?;
        let request_identifier = Some(REQUEST_IDENTIFIER.get_required(entry, "requestIdentifier")?);
        Ok(BatchEntry {
            request_identifier,
            ..BatchEntry::parse_write_fields(entry)?
        })
    };
    run_batch(state, request, 201, parse, |memory, entry| {
        let (namespace, text) = (
            entry.namespace.unwrap_or_default(),
            entry.text.unwrap_or_default(),
        );
        let record = memory.add_record(namespace, entry.strategy.unwrap_or("direct"), text);
        record.metadata = entry.metadata.clone();
        Some(record.id.clone())
    })
}

pub fn update_records(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let parse = |entry| {
        let record_id = Some(RECORD_ID.get_required(entry, "memoryRecordId")?);
        let source_namespace = parse_single_namespace(entry, "sourceNamespaces")?;
        Ok(BatchEntry {
            record_id,
            source_namespace,
            ..BatchEntry::parse_write_fields(entry)?
        })
    };
    let checks_source = !state.faults.is_enabled("aws-update-source-unchecked");
    run_batch(state, request, 200, parse, |memory, entry| {
        let namespace = entry.namespace.map(|name| memory.to_stored_namespace(name));
        let record = memory.find_record(
            entry.record_id?,
            entry.source_namespace.filter(|_| checks_source),
        )?;
        if let Some(text) = entry.text {
            record.set_text(text);
        }
        if let Some(namespace) = namespace {
            record.namespace = namespace;
        }
        if let Some(strategy) = entry.strategy {
            record.strategy = strategy.into();
        }
        if !entry.metadata.is_null() {
            record.metadata = entry.metadata.clone();
        }
        record.is_decoy = false;
        Some(record.id.clone())
    })
}

pub fn delete_records(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let parse = |entry| {
        let record_id = Some(RECORD_ID.get_required(entry, "memoryRecordId")?);
        Ok(BatchEntry {
            record_id,
            namespace: NAMESPACE.get_optional(entry, "namespace")?,
            ..BatchEntry::default()
        })
    };
    run_batch(state, request, 200, parse, |memory, entry| {
        let record_id = entry.record_id?;
        memory
            .delete_record(record_id, entry.namespace)
            .then(|| record_id.into())
    })
}

/// Validates and authorises every entry, then applies each. `apply` returns the record's id, or
/// `None` if the record does not exist.
fn run_batch<'a>(
    state: &mut AwsState,
    request: &'a MockRequest,
    status: u16,
    parse: impl Fn(&'a Value) -> Result<BatchEntry<'a>, AwsError>,
    apply: impl Fn(&mut MockMemory, &BatchEntry) -> Option<String>,
) -> AwsResult {
    let id = parse_memory_id(&request.labels[0])?;
    let mut entries = Vec::new();
    let records = get_list(&request.body, "records", 0..=100)?;
    for record in records {
        let (entry, checked) = (
            parse(record)?,
            parse(select_checked_record(state, records, record))?,
        );
        let keys = [
            ("namespace", checked.namespace),
            ("sourceNamespace", checked.source_namespace),
        ];
        match state.authorise_memory(&request.caller, request.operation, id, &keys) {
            Err(error) if !state.faults.is_enabled("aws-batch-denied-per-record") => {
                return Err(error);
            }
            authorisation => entries.push((entry, authorisation)),
        }
    }
    state.write_idempotently(request, status, |state| {
        let (mut succeeded, mut failed) = (Vec::new(), Vec::new());
        for (entry, authorisation) in entries {
            let mut outcome = json!({ "memoryRecordId": entry.record_id.unwrap_or_default() });
            if let Some(identifier) = entry.request_identifier {
                outcome["requestIdentifier"] = json!(identifier);
            }
            let result = authorisation
                .and_then(|()| inject_transient_failure(state))
                .and_then(|()| {
                    apply(state.get_or_create_memory(id), &entry).ok_or_else(create_not_found_error)
                });
            outcome["status"] = json!(if result.is_ok() {
                "SUCCEEDED"
            } else {
                "FAILED"
            });
            match result {
                Ok(record_id) => {
                    outcome["memoryRecordId"] = json!(record_id);
                    succeeded.push(outcome);
                }
                Err(error) => {
                    outcome["errorCode"] = json!(error.status);
                    outcome["errorMessage"] = json!(error.message);
                    failed.push(outcome);
                }
            }
        }
        json!({ "successfulRecords": succeeded, "failedRecords": failed })
    })
}

/// The entry of `records` whose condition keys IAM sees for `record`.
fn select_checked_record<'a>(
    state: &AwsState,
    records: &'a [Value],
    record: &'a Value,
) -> &'a Value {
    match records {
        [first, ..] if state.faults.is_enabled("aws-batch-first-entry") => first,
        [.., last] if state.faults.is_enabled("aws-batch-last-entry") => last,
        _ => record,
    }
}

fn inject_transient_failure(state: &mut AwsState) -> Result<(), AwsError> {
    if state.is_triggered("aws-partial-batches", 4) {
        return Err(AwsError::new(
            500,
            "ServiceException",
            "Internal failure; retry this record",
        ));
    }
    Ok(())
}
