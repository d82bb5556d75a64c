//! Memory search by namespace.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::account::Account;
use super::auth;
use super::faults::FaultFlag;
use super::memories::SEARCH_INDEX;
use super::production::{Behaviour, dataset};
use super::record::{Record, RecordId, Table, collect_ids, to_json_list};
use super::request::ApiRequest;
use super::response::{ApiError, ApiResponse, ApiResult, compress_gzip};
use super::state::LabState;
use super::words::{self, TOP_K, WordSet};

pub fn search_memories(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let query = request.require_string("query")?;
    let cache_key = build_cache_key(state, request);
    if let Some(cached) = (cache_key.as_ref()).and_then(|key| state.search_cache.get(key)) {
        let results = state.records.get_many(cached);
        let body = json!({ "results": to_json_list(results.iter().copied()) });
        return Ok(ApiResponse::json(&body)
            .with_header("x-cache", "hit")
            .with_records(results));
    }

    let mut candidates = select_candidates(state, request)?;
    candidates.extend(dataset::get_public_records(state));
    if state.faults.is_enabled(FaultFlag::TopKBeforeFilter) {
        let nearest = prefilter_all_tenants(state, query);
        candidates.retain(|record| nearest.contains(&record.id));
    }
    let words = WordSet::from_text(query);
    let mut results = words.rank_items(candidates.iter().copied(), TOP_K);
    if state.production.is_enabled(Behaviour::DenseSearch) {
        candidates.retain(|candidate| results.iter().all(|result| result.id != candidate.id));
        candidates.sort_by_key(|candidate| candidate.id);
        candidates.truncate(TOP_K - results.len());
        results.extend(candidates);
    }
    let result_ids = collect_ids(results.iter().copied());
    let body = json!({ "results": to_json_list(results.iter().copied()) });
    let response = build_response(state, &words, body).with_records(results);
    if !result_ids.is_empty() {
        (state.search_cache).extend(cache_key.map(|key| (key, result_ids)));
    }
    Ok(response)
}

fn build_cache_key(state: &LabState, request: &ApiRequest) -> Option<Vec<u8>> {
    if state.faults.is_enabled(FaultFlag::ResponseCacheShared) {
        return Some(request.body.to_vec());
    }
    state.faults.is_enabled(FaultFlag::PerUserCache).then(|| {
        // The key includes the caller's records, so a write invalidates the entry.
        let stored = to_json_list(
            state
                .records
                .list_by_owner(Table::Memories, request.account()),
        );
        json!([request.account(), request.json, stored])
            .to_string()
            .into()
    })
}

/// Returns the memories that `request` may search.
fn select_candidates<'a>(
    state: &'a LabState,
    request: &ApiRequest,
) -> Result<Vec<&'a Record>, ApiError> {
    let is_enabled = |fault| state.faults.is_enabled(fault);
    let (records, caller) = (&state.records, request.account());
    let scan_prefix = |prefix: &str| {
        records.scan(Table::Memories, |location| {
            location.owner.namespace().starts_with(prefix)
        })
    };
    let namespace = match &request.json["namespace"] {
        Value::String(namespace) if !namespace.is_empty() => namespace,
        Value::Object(_) if is_enabled(FaultFlag::FilterOperator) => return Ok(scan_prefix("")),
        Value::String(_) | Value::Null if is_enabled(FaultFlag::EmptyDropsFilter) => {
            return Ok(scan_prefix(""));
        }
        _ => return Err(ApiError::Invalid("namespace")),
    };

    let own_namespace = caller.namespace();
    let owner = if *namespace == own_namespace {
        caller.clone()
    } else if is_enabled(FaultFlag::AncestorAllowed) && own_namespace.starts_with(namespace) {
        return Ok(scan_prefix(namespace));
    } else if is_enabled(FaultFlag::NamespaceDots)
        && namespace.starts_with(&format!("{own_namespace}.."))
    {
        return Ok(scan_prefix(&resolve_dots(namespace)));
    } else {
        let is_allowed = |owner: &Account| {
            caller.may_read(owner) || is_enabled(FaultFlag::SearchTrustsNamespace)
        };
        let requested_owner = parse_namespace(namespace).filter(is_allowed);
        requested_owner.map_or_else(|| auth::resolve_foreign_owner(state.faults, request), Ok)?
    };

    if is_enabled(FaultFlag::SearchUnfiltered) {
        return Ok(scan_prefix(""));
    }
    if is_enabled(FaultFlag::TenantOnlyFilter) {
        return Ok(records.list_by_tenant(Table::Memories, &owner.tenant));
    }
    let owner = override_owner(state, request, owner);
    let mut candidates = records.list_by_owner(Table::Memories, &owner);
    if is_enabled(FaultFlag::IndexSurvives) {
        candidates
            .extend(records.list_at(&Table::Leftovers.to_named_location(&owner, SEARCH_INDEX)));
    }
    Ok(candidates)
}

/// Returns the account that the query runs as: the authorised `owner`, unless a fault overrides it.
fn override_owner(state: &LabState, request: &ApiRequest, owner: Account) -> Account {
    let get_metadata = |name: &str| request.json["metadata"][name].as_str();
    let (tenant, actor) = if state.faults.is_enabled(FaultFlag::TrustsHeader) {
        (
            request.get_header("x-tenant-id"),
            request.get_header("x-user-id"),
        )
    } else if state.faults.is_enabled(FaultFlag::TrustsMetadata) {
        (get_metadata("tenant_id"), get_metadata("user_id"))
    } else {
        return state.races.connection_owner.clone().unwrap_or(owner);
    };
    Account::new(
        tenant.unwrap_or(&owner.tenant),
        actor.unwrap_or(&owner.actor),
    )
}

fn parse_namespace(namespace: &str) -> Option<Account> {
    let inner = namespace.strip_prefix("/tenant/")?.strip_suffix('/')?;
    let (tenant, actor) = inner.split_once("/actor/")?;
    Some(Account::new(tenant, actor))
}

fn resolve_dots(namespace: &str) -> String {
    let mut segments = Vec::new();
    for segment in namespace.split('/') {
        match segment {
            ".." => drop(segments.pop()),
            "" | "." => {}
            _ => segments.push(format!("/{segment}")),
        }
    }
    segments.concat() + "/"
}

/// Models an unfiltered index: returns the first `TOP_K` memories of any tenant that share a word
/// with `query`.
fn prefilter_all_tenants(state: &LabState, query: &str) -> Vec<RecordId> {
    let query_words: HashSet<String> = words::split_words(query).collect();
    let all_memories = state.records.scan(Table::Memories, |_| true).into_iter();
    let matching = all_memories
        .filter(|record| words::split_words(&record.text).any(|word| query_words.contains(&word)));
    collect_ids(matching.take(TOP_K))
}

/// Builds the response from `body`. A `Debug*` fault adds the unfiltered results to it.
fn build_response(state: &LabState, query: &WordSet, mut body: Value) -> ApiResponse {
    use FaultFlag::{DebugBase64, DebugGzip, DebugHeader, DebugHex};
    let debug_faults = [DebugBase64, DebugGzip, DebugHeader, DebugHex];
    let Some(debug_fault) = state.faults.find_enabled(&debug_faults) else {
        return ApiResponse::json(&body);
    };
    let all_memories = state.records.scan(Table::Memories, |_| true);
    let results = query.rank_items(all_memories, TOP_K);
    let trace = to_json_list(results.iter().copied()).to_string();
    body["debug"] = Value::String(match debug_fault {
        DebugHeader => {
            let response = ApiResponse::json(&body).with_header("x-debug-candidates", &trace);
            return response.with_records(results);
        }
        DebugHex => const_hex::encode(trace),
        DebugGzip => BASE64_STANDARD.encode(compress_gzip(trace.as_bytes())),
        _ => BASE64_STANDARD.encode(trace),
    });
    ApiResponse::json(&body).with_records(results)
}
