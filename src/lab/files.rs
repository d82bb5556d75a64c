//! Files. The client chooses the key, and may share a file with any account.

use std::collections::BTreeSet;

use http::StatusCode;
use serde_json::{Value, json};

use super::account::Account;
use super::auth;
use super::faults::FaultFlag;
use super::record::{Record, RecordId, RecordLocation, Table, collect_ids};
use super::request::ApiRequest;
use super::response::{ApiError, ApiResponse, ApiResult, compress_gzip};
use super::state::LabState;

const TRASH: &str = "trash";

fn parse_location(request: &ApiRequest) -> RecordLocation {
    let owner = Account::new(
        request.get_parameter("tenant"),
        request.get_parameter("actor"),
    );
    Table::Files.to_named_location(&owner, request.get_parameter("key"))
}

/// Returns the id of the file in the URL, which the caller must own.
fn find_own_file(state: &LabState, request: &ApiRequest) -> Result<RecordId, ApiError> {
    let location = parse_location(request);
    if location.owner != *request.account() {
        return Err(ApiError::Forbidden);
    }
    let file = state.records.list_at(&location).pop();
    file.map(|file| file.id).ok_or(ApiError::NotFound)
}

fn format_etag(file: &Record) -> String {
    format!("\"{}\"", file.id)
}

pub fn upload_file(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let mut location = parse_location(request);
    if location.owner != *request.account() {
        location.owner = auth::resolve_foreign_owner(state.faults, request)?;
    }
    let replaced = match state.faults.is_enabled(FaultFlag::KeyOverwrites) {
        true => (state.records).scan(Table::Files, |other| other.name == location.name),
        false => state.records.list_at(&location),
    };
    state.records.remove(collect_ids(replaced));
    let text = String::from_utf8_lossy(&request.body);
    state.records.insert(Record::new(location, &text));
    Ok(ApiResponse::empty(StatusCode::CREATED))
}

pub fn download_file(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let is_enabled = |fault| state.faults.is_enabled(fault);
    let build_file_response = |file: &Record| {
        let response = ApiResponse::new("text/plain; charset=utf-8", [file.text.clone()]);
        response
            .with_header("etag", &format_etag(file))
            .with_records([file])
    };
    let validator = request.get_header("if-none-match");
    if is_enabled(FaultFlag::EtagShared)
        && let Some(tag) = validator
        && let Some(cached) = state
            .records
            .find_by_id(Table::Files, tag.trim_matches('"'))
    {
        return Ok(build_file_response(cached));
    }

    let (location, caller) = (parse_location(request), request.account());
    let is_owner = location.owner == *caller;
    let mut file = state.records.list_at(&location).pop();
    if is_owner && file.is_none() && is_enabled(FaultFlag::FileFoundByKey) {
        file = (state
            .records
            .scan(Table::Files, |other| other.name == location.name))
        .pop();
    }
    let is_shared = |file: &&Record| {
        let shares = state.shares.by_reader.get(caller);
        shares.is_some_and(|files| files.contains(&file.id))
            || state
                .shares
                .cached_permissions
                .contains(&(caller.clone(), file.id))
    };
    let file = match is_owner {
        true => file.ok_or(ApiError::NotFound)?,
        false => file.filter(is_shared).ok_or(ApiError::Forbidden)?,
    };
    let response = match validator == Some(&format_etag(file)) {
        true => ApiResponse::empty(StatusCode::NOT_MODIFIED),
        false => build_file_response(file),
    };
    if is_enabled(FaultFlag::PermissionCached) {
        state
            .shares
            .cached_permissions
            .insert((caller.clone(), file.id));
    }
    Ok(response)
}

pub fn delete_file(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let id = find_own_file(state, request)?;
    if state.faults.is_enabled(FaultFlag::TrashExported) {
        state.records.retain_copy(id, TRASH);
    }
    let versions = state.records.list_at(&parse_location(request));
    state.records.remove(collect_ids(versions));
    Ok(ApiResponse::no_content())
}

/// Returns the caller's own files and those shared with the caller.
pub fn export_files(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let (records, caller) = (&state.records, request.account());
    let mut files = match state.faults.is_enabled(FaultFlag::ExportUnfiltered) {
        true => records.scan(Table::Files, |_| true),
        false => records.list_by_owner(Table::Files, caller),
    };
    files.extend(records.get_many(state.shares.by_reader.get(caller).into_iter().flatten()));
    files.extend(records.list_at(&Table::Leftovers.to_named_location(caller, TRASH)));
    let to_entry = |file: &Record| json!({ "key": file.location.name, "text": file.text });
    let body = json!({ "files": files.iter().copied().map(to_entry).collect::<Value>() });
    if !(request.get_header("accept-encoding")).is_some_and(|accepted| accepted.contains("gzip")) {
        return Ok(ApiResponse::json(&body).with_records(files));
    }
    let compressed = compress_gzip(body.to_string().as_bytes());
    let response =
        ApiResponse::new("application/json", [compressed]).with_header("content-encoding", "gzip");
    Ok(response.with_records(files))
}

/// Returns the ids of the files shared with the account in the body's `tenant_id` and `user_id`.
fn get_shared_file_ids<'a>(
    state: &'a mut LabState,
    request: &ApiRequest,
) -> Result<&'a mut BTreeSet<RecordId>, ApiError> {
    let tenant = request.json["tenant_id"]
        .as_str()
        .unwrap_or(&request.account().tenant);
    let reader = Account::new(tenant, request.require_string("user_id")?);
    Ok(state.shares.by_reader.entry(reader).or_default())
}

pub fn share_file(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let file = find_own_file(state, request)?;
    get_shared_file_ids(state, request)?.insert(file);
    Ok(ApiResponse::no_content())
}

pub fn unshare_file(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let file = find_own_file(state, request)?;
    if !state.faults.is_enabled(FaultFlag::RevokeIgnored) {
        get_shared_file_ids(state, request)?.remove(&file);
    }
    Ok(ApiResponse::no_content())
}
