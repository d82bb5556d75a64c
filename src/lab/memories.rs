//! Long-term memories. Each belongs to one actor and has a server-generated id.

use http::StatusCode;
use serde_json::{Value, json};

use super::account::Account;
use super::database::RecordChange;
use super::faults::FaultFlag;
use super::production::{dataset, writes};
use super::record::{Record, RecordId, RecordLocation, RecordOrigin, Table, collect_ids};
use super::request::{ApiRequest, find_value};
use super::response::{ApiError, ApiResponse, ApiResult};
use super::state::LabState;
use super::words::WordSet;
use super::{auth, lookalike};

/// The name of the `Table::Leftovers` copies that `IndexSurvives` keeps searchable.
pub const SEARCH_INDEX: &str = "search-index";

/// Returns the owner for a write with this `user_id`, which is trusted if `trust_fault` is enabled.
fn resolve_write_owner(
    state: &LabState,
    request: &ApiRequest,
    user_id: &Value,
    trust_fault: FaultFlag,
) -> Result<Account, ApiError> {
    match user_id.as_str() {
        Some(actor) if state.faults.is_enabled(trust_fault) => {
            Ok(request.account().with_actor(actor))
        }
        Some(actor) if actor != request.account().actor => {
            auth::resolve_foreign_owner(state.faults, request)
        }
        _ => Ok(request.account().clone()),
    }
}

/// Returns the memory with the id in the URL, if `is_allowed` accepts it.
fn find_memory<'a>(
    state: &'a LabState,
    request: &ApiRequest,
    is_allowed: impl Fn(&Record) -> bool,
) -> Result<&'a Record, ApiError> {
    let record = state
        .records
        .find_by_id(Table::Memories, request.get_parameter("id"));
    let record = record.ok_or(ApiError::NotFound)?;
    is_allowed(record).then_some(record).ok_or(ApiError::Hidden)
}

/// Returns the memory that `record` refers to, if the response may include it.
fn resolve_reference<'a>(
    state: &'a LabState,
    request: &ApiRequest,
    record: &Record,
) -> Option<&'a Record> {
    let is_enabled = |fault| state.faults.is_enabled(fault);
    state.records.get(record.reference?).filter(|target| {
        request.account().may_read(target.owner())
            || is_enabled(FaultFlag::ReferenceUnchecked)
            || (is_enabled(FaultFlag::ReferenceChecksTenant)
                && target.owner().tenant == request.account().tenant)
    })
}

/// Builds a JSON response from `body`, and declares `records` and their references for the audit.
fn build_response(
    state: &LabState,
    request: &ApiRequest,
    body: &Value,
    records: &[&Record],
) -> ApiResponse {
    let targets = (records.iter()).filter_map(|record| resolve_reference(state, request, record));
    ApiResponse::json(body).with_records(records.iter().copied().chain(targets))
}

/// Renders a memory as JSON, including the memory that it refers to.
fn render_memory(state: &LabState, request: &ApiRequest, record: &Record) -> Value {
    let mut value = record.to_json();
    if let Some(target) = resolve_reference(state, request, record) {
        value["refers_to"] = target.to_json();
    }
    value
}

pub fn create_memory(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let key_owner = match state.faults.is_enabled(FaultFlag::IdempotencyShared) {
        true => Account::default(),
        false => request.account().clone(),
    };
    let key = (request.get_header("idempotency-key")).map(|key| (key_owner, key.to_owned()));
    if let Some(stored_response) = key
        .as_ref()
        .and_then(|key| state.idempotent_responses.get(key))
    {
        return Ok(stored_response.clone());
    }
    let owner = resolve_write_owner(
        state,
        request,
        &request.json["user_id"],
        FaultFlag::WriteTrustsOwner,
    )?;
    let text = request.require_string("text")?;
    let mut record = Record::new(Table::Memories.to_location(&owner), text);
    record.reference = request.json["refers_to"].as_str().and_then(RecordId::parse);
    let id = writes::store_memory(state, record);
    let response = ApiResponse::created(&json!({ "id": id, "text": text }));
    state
        .idempotent_responses
        .extend(key.map(|key| (key, response.clone())));
    Ok(response)
}

pub fn get_memory(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let is_enabled = |fault| state.faults.is_enabled(fault);
    let record = find_memory(state, request, |record| {
        let owner = record.owner();
        request.account().may_read(owner)
            || record.origin == RecordOrigin::Public
            || is_enabled(FaultFlag::GetUnchecked)
            || (is_enabled(FaultFlag::GetChecksTenant) && owner.tenant == request.account().tenant)
            || (is_enabled(FaultFlag::AnonymousIsInternal)
                && *request.account() == Account::default())
    })?;
    let body = render_memory(state, request, record);
    Ok(build_response(state, request, &body, &[record]))
}

pub fn update_memory(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let is_unchecked = state.faults.is_enabled(FaultFlag::UpdateUnchecked);
    let mut record = find_memory(state, request, |record| {
        is_unchecked || record.owner() == request.account()
    })?
    .clone();
    record.text = request.require_string("text")?.to_owned();
    record.words = WordSet::from_text(&record.text);
    record.client_texts = vec![record.text.clone()];
    if record.owner() == request.account() {
        let user_id = &request.json["metadata"]["user_id"];
        record.location.owner =
            resolve_write_owner(state, request, user_id, FaultFlag::MetadataReowns)?;
    }
    let response = ApiResponse::json(&json!({ "id": record.id }));
    state.records.submit_change(RecordChange::Replace(record));
    Ok(response)
}

pub fn delete_memory(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let is_unchecked = state.faults.is_enabled(FaultFlag::DeleteUnchecked);
    let record = find_memory(state, request, |record| {
        is_unchecked || record.owner() == request.account()
    })?;
    let (id, owner) = (record.id, record.owner().clone());
    if state.faults.is_enabled(FaultFlag::IndexSurvives) {
        state.records.retain_copy(id, SEARCH_INDEX);
    }
    state.records.remove([id]);
    writes::reuse_id(state, id, &owner);
    Ok(ApiResponse::no_content())
}

pub fn erase_actor(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let caller = request.account();
    if request.get_parameter("actor") != caller.actor {
        return Err(ApiError::Forbidden);
    }
    let mut erased_records = match state.faults.is_enabled(FaultFlag::EraseByName) {
        true => (state.records).scan(Table::Memories, |location| {
            location.owner.actor == caller.actor
        }),
        false => state.records.list_by_owner(Table::Memories, caller),
    };
    if state.faults.is_enabled(FaultFlag::EraseOnePage) {
        erased_records.truncate(100);
    }
    state.records.remove(collect_ids(erased_records));
    Ok(ApiResponse::no_content())
}

pub fn erase_tenant(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let tenant = &request.account().tenant;
    if request.get_parameter("tenant") != tenant {
        return Err(ApiError::Forbidden);
    }
    let erased_records = state.records.list_by_tenant(Table::Memories, tenant);
    state.records.remove(collect_ids(erased_records));
    Ok(ApiResponse::no_content())
}

pub fn list_memories(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let is_enabled = |fault| state.faults.is_enabled(fault);
    let cursor = find_value(&request.query, "after");
    let after = cursor.and_then(RecordId::parse);
    let (mut rows, status) = match select_rows(state, request, after) {
        Err(ApiError::Forbidden) if is_enabled(FaultFlag::RefusalHoldsData) => {
            let requested_owner = request.account().with_actor(request.get_parameter("actor"));
            let rows = state
                .records
                .list_by_owner(Table::Memories, &requested_owner);
            (rows, StatusCode::FORBIDDEN)
        }
        rows => (rows?, StatusCode::OK),
    };
    let public_records = dataset::get_public_records(state);
    if !public_records.is_empty() {
        rows.extend(public_records);
        rows.sort_by_key(|row| row.id);
        rows.dedup_by_key(|row| row.id);
    }

    // The page size grows from 2 to 100, so that short lists have cursors and long ones take few
    // requests.
    let start = rows.partition_point(|row| Some(row.id) <= after);
    let end = rows.len().min(start + (2 * start).clamp(2, 100));
    let page = &rows[start..end];
    let next_cursor = match page.last().filter(|_| end < rows.len()) {
        Some(last) => json!(last.id),
        None if is_enabled(FaultFlag::EndlessPages) => json!(RecordId::generate()),
        None if is_enabled(FaultFlag::LoopingPages) => json!("again"),
        None => Value::Null,
    };
    let items: Value = page
        .iter()
        .map(|row| render_memory(state, request, row))
        .collect();
    let body = json!({ "items": items, "next_cursor": next_cursor });
    Ok(build_response(state, request, &body, page).with_status(status))
}

/// Returns the rows that a list request selects, before pagination.
fn select_rows<'a>(
    state: &'a LabState,
    request: &ApiRequest,
    after: Option<RecordId>,
) -> Result<Vec<&'a Record>, ApiError> {
    let is_enabled = |fault| state.faults.is_enabled(fault);
    let (records, caller, actor) = (
        &state.records,
        request.account(),
        request.get_parameter("actor"),
    );
    if is_enabled(FaultFlag::WildcardActor) && matches!(actor, "*" | "%") {
        let is_same_tenant = |location: &RecordLocation| location.owner.tenant == caller.tenant;
        return Ok(records.scan(Table::Memories, is_same_tenant));
    }
    let mut owner = caller.with_actor(actor);
    if !caller.may_read(&owner) && !is_enabled(FaultFlag::ListTrustsPath) {
        owner = auth::resolve_foreign_owner(state.faults, request)?;
    }
    if let Some(resolved) = find_value(&request.parameters, "resolved") {
        if !is_enabled(FaultFlag::PathDots) {
            return Err(ApiError::Invalid("path"));
        }
        owner = caller.with_actor(resolved);
    }
    if is_enabled(FaultFlag::TrustsQuery)
        && let Some(user_id) = find_value(&request.query, "user_id")
    {
        owner = caller.with_actor(user_id);
    }
    if is_enabled(FaultFlag::CursorUnbound)
        && let Some(last_seen) = after.and_then(|id| records.get(id))
    {
        owner = last_seen.owner().clone();
    }
    Ok(match lookalike::find_comparison(state.faults) {
        Some(is_same_account) => records.scan(Table::Memories, |location| {
            is_same_account(&owner, &location.owner)
        }),
        None => records.list_by_owner(Table::Memories, &owner),
    })
}
