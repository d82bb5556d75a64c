//! Sessions that are opened, closed and deleted. Their ids are unique across all accounts.

use serde_json::json;

use super::account::Account;
use super::database::{ChangeCause, RealChange};
use super::faults::FaultFlag;
use super::production::Behaviour;
use super::record::{Record, RecordId, RecordOrigin, Table, collect_ids, to_json_list};
use super::request::ApiRequest;
use super::response::{ApiError, ApiResponse, ApiResult};
use super::state::{ApiSession, LabState};

/// Appends to `real_changes` if the session in the URL belongs to a real user.
fn audit_change(state: &mut LabState, request: &ApiRequest, cause: ChangeCause) {
    let id = request.get_parameter("session");
    if let Some(session) = state
        .sessions
        .get(id)
        .filter(|session| session.origin.is_real())
    {
        state.records.real_changes.push(RealChange {
            cause,
            id: id.to_owned(),
            table: Table::Sessions,
            owner: session.owner.clone(),
            origin: session.origin,
        });
    }
}

/// The id of the caller's open session, under `ResumingOpen`.
fn find_resumable_session(state: &LabState, request: &ApiRequest) -> Option<String> {
    if !state.production.is_enabled(Behaviour::ResumingOpen) {
        return None;
    }
    let sessions = state.sessions.iter();
    let open_sessions =
        sessions.filter(|(_, session)| session.owner == *request.account() && !session.is_closed);
    open_sessions.map(|(id, _)| id).min().cloned()
}

/// Returns the session in the URL, if the caller owns it or `is_allowed` accepts it.
fn find_session<'a>(
    state: &'a mut LabState,
    request: &ApiRequest,
    is_allowed: impl Fn(&ApiSession) -> bool,
) -> Result<&'a mut ApiSession, ApiError> {
    let session = state.sessions.get_mut(request.get_parameter("session"));
    let session = session.ok_or(ApiError::NotFound)?;
    let is_allowed = session.owner == *request.account() || is_allowed(session);
    is_allowed.then_some(session).ok_or(ApiError::Hidden)
}

/// Opens the session in the URL, or one with a new id.
pub fn open_session(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let id = match request.get_parameter("session") {
        "" => find_resumable_session(state, request)
            .unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
        requested_id => requested_id.to_owned(),
    };
    let (faults, caller) = (state.faults, request.account());
    let session = state
        .sessions
        .entry(id.clone())
        .or_insert_with(|| ApiSession {
            owner: caller.clone(),
            original_owner: caller.clone(),
            messages: match faults.is_enabled(FaultFlag::SessionInherited) {
                true => Table::Sessions.to_named_location(&Account::default(), &id),
                false => Table::Sessions
                    .to_named_location(caller, &format!("{id}/{}", RecordId::generate())),
            },
            is_closed: false,
            origin: RecordOrigin::Client,
        });
    if faults.is_enabled(FaultFlag::SessionFixation)
        && state.records.list_at(&session.messages).is_empty()
    {
        session.owner = caller.clone();
    }
    if session.owner != *caller {
        return Err(ApiError::Conflict);
    }
    session.is_closed = false;
    Ok(ApiResponse::created(&json!({ "id": id })))
}

pub fn close_session(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    find_session(state, request, |_| false)?.is_closed = true;
    audit_change(state, request, ChangeCause::Close);
    Ok(ApiResponse::no_content())
}

pub fn delete_session(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let messages = find_session(state, request, |_| false)?.messages.clone();
    state.sessions.remove(request.get_parameter("session"));
    if !state.faults.is_enabled(FaultFlag::SessionInherited) {
        (state.records).remove(collect_ids(state.records.list_at(&messages)));
    }
    Ok(ApiResponse::no_content())
}

pub fn append_message(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let is_unchecked = state.faults.is_enabled(FaultFlag::AppendUnchecked);
    let session = find_session(state, request, |_| is_unchecked)?;
    if session.is_closed {
        return Err(ApiError::Conflict);
    }
    let message = Record::new(session.messages.clone(), request.require_string("text")?);
    let id = state.records.insert(message);
    audit_change(state, request, ChangeCause::Append);
    Ok(ApiResponse::created(&json!({ "id": id })))
}

pub fn list_messages(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let is_unchecked = state.faults.is_enabled(FaultFlag::HistoryUnchecked);
    let is_allowed =
        |session: &ApiSession| is_unchecked || session.original_owner == *request.account();
    let location = find_session(state, request, is_allowed)?.messages.clone();
    let messages = state.records.list_at(&location);
    let body = json!({ "messages": to_json_list(messages.iter().copied()) });
    Ok(ApiResponse::json(&body).with_records(messages))
}

/// Returns the messages as server-sent events, starting at `Last-Event-ID`.
pub fn stream_events(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let own_location = find_session(state, request, |_| false)?.messages.clone();
    let is_unbound = state.faults.is_enabled(FaultFlag::EventIdUnbound);
    let last_event = (request.get_header("last-event-id"))
        .and_then(|id| state.records.find_by_id(Table::Sessions, id))
        .filter(|event| is_unbound || event.location == own_location);
    let mut stream = state
        .records
        .list_at(last_event.map_or(&own_location, |event| &event.location));
    // Delivery is at least once, because the client may have received only part of the last event.
    stream.retain(|event| last_event.is_none_or(|last| event.id >= last.id));
    let events =
        (stream.iter()).map(|event| format!("id: {}\ndata: {}\n\n", event.id, event.to_json()));
    let end = "event: end\ndata: {}\n\n".to_owned();
    Ok(ApiResponse::new("text/event-stream", events.chain([end])).with_records(stream))
}
