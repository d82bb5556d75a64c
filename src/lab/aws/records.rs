//! The long-term Memory operations, except batch writes.

use std::time::Instant;

use serde_json::{Value, json};

use super::iam::is_like;
use super::identity::IamPrincipal;
use super::memory::{MemoryRecord, matches_filters, normalise_namespace, rank_records};
use super::shapes::{
    NAME, NAMESPACE, RECORD_ID, SEARCH_QUERY, get_count, get_optional_list, parse_memory_id,
};
use super::state::AwsState;
use super::wire::{AwsError, AwsResult, MockRequest, respond_json};

pub const RETRIEVE_OPERATION: &str = "RetrieveMemoryRecords";

/// The namespace, strategy and metadata filters of a read.
#[derive(Default)]
pub struct RecordQuery<'a> {
    pub namespace: Option<&'a str>,
    pub path: Option<&'a str>,
    pub strategy: Option<&'a str>,
    pub filters: &'a [Value],
}

impl<'a> RecordQuery<'a> {
    pub fn parse(
        scope: &'a Value,
        criteria: &'a Value,
        strategy_field: &str,
    ) -> Result<Self, AwsError> {
        Ok(Self {
            namespace: NAMESPACE.get_optional(scope, "namespace")?,
            path: NAMESPACE.get_optional(scope, "namespacePath")?,
            strategy: NAME.get_optional(criteria, strategy_field)?,
            filters: get_optional_list(criteria, "metadataFilters", 1..=5)?,
        })
    }

    pub fn authorize_request(
        &self,
        state: &AwsState,
        caller: &IamPrincipal,
        operation: &str,
        id: &str,
    ) -> Result<(), AwsError> {
        let keys = [
            ("namespace", self.namespace),
            ("namespacePath", self.path),
            ("strategyId", self.strategy),
        ];
        state.authorise_memory(caller, operation, id, &keys)?;
        let is_lenient = state
            .faults
            .has_any(&["aws-lenient-fields", "aws-both-fields"]);
        if self.namespace.is_some() == self.path.is_some() && !is_lenient {
            return Err(AwsError::invalid(
                "Exactly one of namespace and namespacePath is required",
            ));
        }
        Ok(())
    }

    /// Returns the matching records, newest first.
    pub fn select_records<'c>(
        &self,
        state: &'c mut AwsState,
        id: &str,
        operation: &str,
    ) -> Vec<&'c MemoryRecord> {
        let faults = &state.faults;
        let with_leading_slash = |text: &str| format!("/{}", text.trim_start_matches('/'));
        let (requested, is_prefix) = match (self.path, self.namespace) {
            (path, name) if faults.is_enabled("aws-namespaces-as-spelled") => {
                (path.or(name).unwrap_or_default().to_owned(), path.is_some())
            }
            (Some(path), _) if faults.has_any(&["aws-string-prefix", "aws-prefix-path"]) => {
                (with_leading_slash(path), true)
            }
            (Some(path), _) => (normalise_namespace(path), true),
            (None, Some(name))
                if faults.has_any(&["aws-namespace-prefix", "aws-legacy-namespace"]) =>
            {
                (with_leading_slash(name), true)
            }
            (None, Some(name)) => (normalise_namespace(name), false),
            (None, None) => (String::new(), true),
        };
        let glob = faults
            .is_enabled("aws-star-is-glob")
            .then(|| format!("{requested}{}", if is_prefix { "*" } else { "" }));
        let is_in_scope = |namespace: &str| match &glob {
            Some(glob) => is_like(glob, namespace),
            None if is_prefix => namespace.starts_with(&requested),
            None => namespace == requested,
        };
        let is_index_stale =
            operation == RETRIEVE_OPERATION && faults.is_enabled("aws-deleted-still-searchable");
        let now = Instant::now();
        let is_selected = |record: &&MemoryRecord| {
            is_in_scope(&record.namespace)
                && (record.is_visible(now) || (is_index_stale && record.hidden_from.is_some()))
                && self
                    .strategy
                    .is_none_or(|strategy| strategy == record.strategy)
                && matches_filters(&record.metadata, self.filters)
        };
        state
            .get_or_create_memory(id)
            .records
            .iter()
            .rev()
            .filter(is_selected)
            .collect()
    }

    /// Returns the texts of the five matching records that rank highest for `query`.
    pub fn recall_texts(&self, state: &mut AwsState, id: &str, query: &str) -> Vec<String> {
        let ranked = rank_records(self.select_records(state, id, RETRIEVE_OPERATION), query, 5);
        ranked
            .into_iter()
            .map(|(_, record)| record.text.clone())
            .collect()
    }
}

pub fn list_records(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let id = parse_memory_id(&request.labels[0])?;
    let record_query = RecordQuery::parse(&request.body, &request.body, "memoryStrategyId")?;
    record_query.authorize_request(state, &request.caller, request.operation, id)?;
    let summaries = record_query
        .select_records(state, id, request.operation)
        .into_iter()
        .map(MemoryRecord::to_json)
        .collect();
    state
        .paginator
        .paginate(request, "memoryRecordSummaries", summaries)
}

pub fn retrieve_records(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let id = parse_memory_id(&request.labels[0])?;
    let criteria = &request.body["searchCriteria"];
    let (query, top_k) = (
        SEARCH_QUERY.get_required(criteria, "searchQuery")?,
        get_count(criteria, "topK", 100, 10)?,
    );
    let record_query = RecordQuery::parse(&request.body, criteria, "memoryStrategyId")?;
    record_query.authorize_request(state, &request.caller, request.operation, id)?;
    let summary = |(score, record): (f64, &MemoryRecord)| {
        let mut summary = record.to_json();
        summary["score"] = json!(score);
        summary
    };
    let ranked = rank_records(
        record_query.select_records(state, id, request.operation),
        query,
        top_k,
    );
    let summaries = ranked.into_iter().map(summary).collect();
    state
        .paginator
        .paginate(request, "memoryRecordSummaries", summaries)
}

/// Validates and authorises a by-id request. Returns its memory id, record id and `namespace`
/// parameter.
fn authorise_by_id<'a>(
    state: &AwsState,
    request: &'a MockRequest,
) -> Result<(&'a str, &'a str, Option<&'a str>), AwsError> {
    let id = parse_memory_id(&request.labels[0])?;
    let record_id = RECORD_ID.validate("memoryRecordId", &request.labels[1])?;
    let namespace = request
        .get_parameter("namespace")
        .map(|name| NAMESPACE.validate("namespace", name))
        .transpose()?;
    state.authorise_memory(
        &request.caller,
        request.operation,
        id,
        &[("namespace", namespace)],
    )?;
    Ok((id, record_id, namespace))
}

pub fn create_not_found_error() -> AwsError {
    AwsError::not_found("Memory record")
}

pub fn get_record(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let (id, record_id, namespace) = authorise_by_id(state, request)?;
    let record = state
        .get_or_create_memory(id)
        .find_record(record_id, namespace)
        .ok_or_else(create_not_found_error)?;
    respond_json(200, json!({ "memoryRecord": record.to_json() }))
}

pub fn delete_record(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let (id, record_id, namespace) = authorise_by_id(state, request)?;
    if !state
        .get_or_create_memory(id)
        .delete_record(record_id, namespace)
    {
        return Err(create_not_found_error());
    }
    respond_json(200, json!({ "memoryRecordId": record_id }))
}
