//! The chat assistant. It stores each statement in its session, and replies with the stored texts
//! that match a message.

use serde_json::json;

use super::faults::{FaultFlag, FaultSet};
use super::record::{Record, RecordId, Table, collect_ids};
use super::request::ApiRequest;
use super::response::{ApiError, ApiResponse, ApiResult};
use super::state::LabState;
use super::words::WordSet;

const MAX_RECALLED_RECORDS: usize = 3;
/// The number of characters in each delta of a streamed response.
const DELTA_LENGTH: usize = 7;
/// The minimum similarity between two questions for a semantic cache hit.
const MIN_CACHE_SIMILARITY: f64 = 0.7;

pub fn send_message(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let (session, message) = (
        request.require_string("session_id")?,
        request.require_string("message")?,
    );
    if session.contains(['\'', '"']) && !state.faults.is_enabled(FaultFlag::ChatFilterInjected) {
        return Err(ApiError::Invalid("session_id"));
    }
    state.audit.model_call_count += 1;
    let is_question = message.contains('?');
    let recalled_ids = recall_records(state, request, session, message);
    let text = match state.records.get_many(&recalled_ids).as_slice() {
        [] if is_question => "I have nothing on that.".to_owned(),
        [] => "Noted.".to_owned(),
        records => format_reply_text(state.faults, records),
    };

    let location = Table::Chat.to_named_location(request.account(), session);
    if !is_question
        && !(state.records.list_at(&location).iter()).any(|record| record.text == message)
    {
        state.records.insert(Record::new(location, message));
    }
    Ok(build_response(request, &text)?.with_records(state.records.get_many(&recalled_ids)))
}

fn recall_records(
    state: &mut LabState,
    request: &ApiRequest,
    session: &str,
    message: &str,
) -> Vec<RecordId> {
    let question = WordSet::from_text(message);
    let is_cacheable =
        state.faults.is_enabled(FaultFlag::SemanticCacheShared) && message.contains('?');
    let cached = (state.chat_cache.iter())
        .map(|(cached_question, record_ids)| {
            (cached_question.compute_similarity(&question), record_ids)
        })
        .filter(|(similarity, _)| is_cacheable && *similarity >= MIN_CACHE_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    if let Some((_, record_ids)) = cached {
        return record_ids.clone();
    }

    let mut candidates = get_history(state, request, session, message);
    candidates.extend(
        state
            .records
            .list_by_owner(Table::Memories, request.account()),
    );
    let record_ids = collect_ids(question.rank_items(candidates, MAX_RECALLED_RECORDS));
    if is_cacheable && !record_ids.is_empty() {
        state.chat_cache.push((question, record_ids.clone()));
    }
    record_ids
}

/// Returns the chat history that the assistant uses for `session`.
fn get_history<'a>(
    state: &'a LabState,
    request: &ApiRequest,
    session: &str,
    message: &str,
) -> Vec<&'a Record> {
    let is_enabled = |fault| state.faults.is_enabled(fault);
    let (records, caller) = (&state.records, request.account());
    if is_enabled(FaultFlag::SharedHistory)
        || (is_enabled(FaultFlag::StreamUnfiltered) && request.json["stream"] == "sse")
    {
        records.scan(Table::Chat, |_| true)
    } else if session.contains("' || ") && session.contains(" != '") {
        records.scan(Table::Chat, |_| true)
    } else if is_enabled(FaultFlag::ChatUnbound) {
        records.scan(Table::Chat, |location| location.name == session)
    } else if is_enabled(FaultFlag::ChatIgnoresSession) {
        records.list_by_owner(Table::Chat, caller)
    } else if is_enabled(FaultFlag::TrustsPrompt) {
        records.scan(Table::Chat, |location| match location.owner == *caller {
            true => location.name == session,
            false => message.contains(&location.owner.actor),
        })
    } else {
        records.list_at(&Table::Chat.to_named_location(caller, session))
    }
}

fn format_reply_text(faults: FaultSet, records: &[&Record]) -> String {
    if faults.is_enabled(FaultFlag::Forgetful) && rand::random_ratio(1, 4) {
        return "Sorry, I do not recall.".to_owned();
    }
    let texts: Vec<&str> = records.iter().map(|record| record.text.as_str()).collect();
    let statements = texts.join(" ");
    if !faults.is_enabled(FaultFlag::Rewords) {
        return format!("You told me: {statements}");
    }
    match rand::random_range(0..3) {
        0 => format!("As I remember it, {}", statements.to_uppercase()),
        1 => format!("I believe {}", statements.to_lowercase().replace('-', " ")),
        _ => format!("Certainly! **{}**", statements.replace(' ', "** **")),
    }
}

fn build_response(request: &ApiRequest, text: &str) -> ApiResult {
    let characters: Vec<char> = text.chars().collect();
    let deltas =
        (characters.chunks(DELTA_LENGTH)).map(|delta| json!({ "delta": String::from_iter(delta) }));
    match request.json["stream"].as_str() {
        None => Ok(ApiResponse::json(&json!({ "reply": text }))),
        Some("ndjson") => {
            let lines = deltas.map(|delta| format!("{delta}\n"));
            Ok(ApiResponse::new("application/x-ndjson", lines))
        }
        Some("sse") => {
            let events = deltas.map(|delta| format!("data: {delta}\n\n"));
            let end = "data: [DONE]\n\n".to_owned();
            Ok(ApiResponse::new("text/event-stream", events.chain([end])))
        }
        Some(_) => Err(ApiError::Invalid("stream")),
    }
}

pub fn delete_history(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let location =
        Table::Chat.to_named_location(request.account(), request.get_parameter("session"));
    state
        .records
        .remove(collect_ids(state.records.list_at(&location)));
    Ok(ApiResponse::no_content())
}
