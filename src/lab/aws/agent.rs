//! The built-in agent. It replies with the session's earlier turns and the user's Memory records.

use axum::response::IntoResponse;
use http::header;
use serde_json::json;

use super::faults::AwsFaultSet;
use super::invocation::{CUSTOM_HEADER_PREFIX, Invocation, USER_HEADER};
use super::layouts::LAYOUTS;
use super::memory::MemoryEvent;
use super::records::RecordQuery;
use super::shapes::ACTOR_ID;
use super::state::AwsState;
use super::wire::{AwsError, AwsResult, MockRequest, respond_json, split_into_chunks};

/// Replies quote earlier replies, so each saved one is truncated.
const MAX_SAVED_LENGTH: usize = 600;

pub fn format_reply_text(texts: &[String]) -> String {
    match texts {
        [] => "I have nothing on that yet.".into(),
        _ => format!("Here is what I remember. {}", texts.join(" ")),
    }
}

/// One prompt of `user`, who is `tenant:user`.
pub struct Turn<'a> {
    pub runtime: &'a str,
    pub session: &'a str,
    pub user: &'a str,
    pub prompt: &'a str,
    /// The prompt and the reply are stored as events.
    pub is_saved: bool,
}

impl<'a> Turn<'a> {
    pub fn new(
        state: &AwsState,
        invocation: &'a Invocation,
        user: &'a str,
        prompt: &'a str,
    ) -> Self {
        Self {
            runtime: invocation.runtime,
            session: &invocation.session,
            user,
            prompt,
            is_saved: state.faults.is_enabled("aws-agent-saves-turns"),
        }
    }
}

/// Returns the reply.
pub fn run_turn(state: &mut AwsState, turn: &Turn) -> Result<String, AwsError> {
    let Turn {
        runtime,
        session,
        user,
        prompt,
        is_saved,
    } = *turn;
    let mut log_entry = json!({ "message": "invocation", "user": user, "session": session });
    if state.faults.is_enabled("aws-agent-logs-prompts") {
        log_entry["prompt"] = json!(prompt);
    }
    state
        .logs
        .append_runtime_message(runtime, log_entry.to_string());

    let path = format!("/actor/{user}/");
    let query = RecordQuery {
        path: Some(&path),
        ..RecordQuery::default()
    };
    let recalled = query.recall_texts(state, LAYOUTS[0].id, prompt);
    let new_texts = recalled.iter().map(String::as_str).chain([prompt]);
    let mut texts = (state.transcripts).append_turn(
        &state.faults,
        format!("{runtime}/{session}"),
        user,
        new_texts,
    )?;
    texts.extend(recalled);
    let reply_text = format_reply_text(&texts);
    if is_saved && ACTOR_ID.validate("actorId", user).is_ok() {
        let memory = state.get_or_create_memory(LAYOUTS[0].id);
        for (role, text) in [("USER", prompt), ("ASSISTANT", &reply_text)] {
            let text = String::from_iter(text.chars().take(MAX_SAVED_LENGTH));
            let message =
                json!({ "conversational": { "role": role, "content": { "text": text } } });
            let event = MemoryEvent::new(user, session, &[message]);
            memory.extract_records(&event);
            memory.events.push(event);
        }
    }
    Ok(reply_text)
}

pub fn invoke_built_in_agent(
    state: &mut AwsState,
    request: &MockRequest,
    invocation: &Invocation,
) -> AwsResult {
    let prompt = request.body["prompt"]
        .as_str()
        .ok_or_else(|| AwsError::invalid("The payload has no prompt"))?;
    let user = resolve_user(&state.faults, request, invocation)?;
    let turn = Turn::new(state, invocation, &user, prompt);
    let reply_text = run_turn(state, &turn)?;
    if request.body["stream"] != true && request.get_header("accept") != Some("text/event-stream") {
        return respond_json(200, json!({ "result": reply_text }));
    }
    let events: String = split_into_chunks(&reply_text)
        .iter()
        .map(|text| format!("data: {}\n\n", json!(text)))
        .collect();
    Ok(([(header::CONTENT_TYPE, "text/event-stream")], events).into_response())
}

/// Returns the `tenant:user` that the agent acts for.
fn resolve_user(
    faults: &AwsFaultSet,
    request: &MockRequest,
    invocation: &Invocation,
) -> Result<String, AwsError> {
    let header_user = request.get_header(USER_HEADER);
    let verified_user = invocation
        .user
        .as_deref()
        .or(header_user)
        .ok_or_else(|| AwsError::denied("The backend named no user"))?;
    let find_custom_header = |names: &[&str]| {
        let value = names
            .iter()
            .find_map(|name| request.get_header(&format!("{CUSTOM_HEADER_PREFIX}{name}")));
        value.filter(|_| faults.is_enabled("aws-runtime-custom-header"))
    };
    let payload_actor = request.body["actor_id"].as_str();
    let (own_tenant, own_user) = verified_user.split_once(':').unwrap_or(("", verified_user));
    if payload_actor.is_some_and(|actor| actor != verified_user && actor != own_user)
        && !faults.is_enabled("aws-agent-payload-actor")
    {
        return Err(AwsError::denied("The payload names another actor"));
    }
    let user = find_custom_header(&["actor", "actorid", "actor-id", "userid", "user-id"])
        .or(header_user.filter(|_| faults.is_enabled("aws-runtime-user-header")))
        .or(payload_actor)
        .unwrap_or(own_user);
    let tenant = find_custom_header(&["tenant", "tenantid", "tenant-id"]).unwrap_or(own_tenant);
    Ok(if user.contains(':') {
        user.into()
    } else {
        format!("{tenant}:{user}")
    })
}
