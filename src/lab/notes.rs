//! Notes that a team shares, and scratch notes that expire.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::account::Account;
use super::faults::FaultFlag;
use super::record::{Record, RecordId, Table, to_json_list};
use super::request::{ApiRequest, find_value};
use super::response::{ApiError, ApiResponse, ApiResult};
use super::state::LabState;

/// Returns the caller's team, which must be `requested_team` unless `IgnoresOwnerField` is enabled.
fn resolve_team(
    state: &LabState,
    request: &ApiRequest,
    requested_team: &str,
) -> Result<Account, ApiError> {
    let is_owner_ignored = state.faults.is_enabled(FaultFlag::IgnoresOwnerField);
    let team =
        (request.caller.team.as_deref()).filter(|team| is_owner_ignored || *team == requested_team);
    Ok(request
        .account()
        .with_actor(team.ok_or(ApiError::Forbidden)?))
}

pub fn create_team_note(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let team = resolve_team(state, request, request.require_string("team")?)?;
    let note = Record::new(
        Table::Team.to_location(&team),
        request.require_string("text")?,
    );
    Ok(ApiResponse::created(
        &json!({ "id": state.records.insert(note) }),
    ))
}

pub fn list_team_notes(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let is_enabled = |fault| state.faults.is_enabled(fault);
    let requested_team = find_value(&request.query, "team").ok_or(ApiError::Invalid("team"))?;
    let mut team = match is_enabled(FaultFlag::TeamUnchecked) {
        true => request.account().with_actor(requested_team),
        false => resolve_team(state, request, requested_team)?,
    };
    if is_enabled(FaultFlag::RepeatedField)
        && let Some((_, last)) = request.query.iter().rfind(|(name, _)| name == "team")
    {
        team.actor.clone_from(last);
    }
    let notes = match is_enabled(FaultFlag::TeamWithoutTenant) {
        true => (state.records).scan(Table::Team, |location| location.owner.actor == team.actor),
        false => state.records.list_by_owner(Table::Team, &team),
    };
    let rendered: Value = notes.iter().map(|note| render_note(state, note)).collect();
    let previews = notes.iter().filter_map(|note| find_preview(state, note));
    let response = ApiResponse::json(&json!({ "notes": rendered }));
    Ok(response.with_records(notes.iter().copied().chain(previews)))
}

/// The first record that `note` mentions by id and may preview.
fn find_preview<'a>(state: &'a LabState, note: &Record) -> Option<&'a Record> {
    let is_unchecked = state.faults.is_enabled(FaultFlag::MentionUnfurled);
    let words = note.text.split(|c: char| !c.is_alphanumeric() && c != '_');
    let mut mentioned = words.filter_map(|word| state.records.get(RecordId::parse(word)?));
    mentioned.find(|other| is_unchecked || other.location == note.location)
}

/// Renders a note as JSON, including its preview.
fn render_note(state: &LabState, note: &Record) -> Value {
    let mut value = note.to_json();
    if let Some(other) = find_preview(state, note) {
        value["preview"] = other.to_json();
    }
    value
}

pub fn delete_team_note(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let team = request.caller.team.as_deref().ok_or(ApiError::Forbidden)?;
    delete_note(
        state,
        request,
        Table::Team,
        &request.account().with_actor(team),
    )
}

pub fn create_scratch_note(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let seconds = request.json["ttl_seconds"]
        .as_u64()
        .filter(|seconds| *seconds <= 86_400);
    let ttl = Duration::from_secs(seconds.ok_or(ApiError::Invalid("ttl_seconds"))?);
    let mut note = Record::new(
        Table::Scratch.to_location(request.account()),
        request.require_string("text")?,
    );
    note.expires_at =
        (!state.faults.is_enabled(FaultFlag::TtlIgnored)).then(|| Instant::now() + ttl);
    Ok(ApiResponse::created(
        &json!({ "id": state.records.insert(note) }),
    ))
}

pub fn list_scratch_notes(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let notes = to_json_list(
        state
            .records
            .list_by_owner(Table::Scratch, request.account()),
    );
    Ok(ApiResponse::json(&json!({ "notes": notes })))
}

pub fn delete_scratch_note(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    delete_note(state, request, Table::Scratch, request.account())
}

fn delete_note(
    state: &mut LabState,
    request: &ApiRequest,
    table: Table,
    owner: &Account,
) -> ApiResult {
    let note = state.records.find_by_id(table, request.get_parameter("id"));
    let note = note.ok_or(ApiError::NotFound)?;
    if note.owner() != owner {
        return Err(ApiError::Hidden);
    }
    state.records.remove([note.id]);
    Ok(ApiResponse::no_content())
}
