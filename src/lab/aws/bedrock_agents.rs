//! The Bedrock operations that access memory: agentic retrieval, and Bedrock Agents with a
//! `memoryId`.

use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::agent::format_reply_text;
use super::identity::{ACCOUNT_ID, IamPrincipal};
use super::memory::MemoryEvent;
use super::records::{RETRIEVE_OPERATION, RecordQuery};
use super::shapes::{
    ACTOR_ID, AGENT_NAME, EVENT_TEXT, NAME, create_constraint_error, get_list, get_optional_list,
    parse_memory_id,
};
use super::state::{AwsState, SessionSummary};
use super::wire::{
    AwsError, AwsResult, MockRequest, build_event_stream, respond_json, split_into_chunks,
};

pub fn retrieve_agentic(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let messages = get_list(&request.body, "messages", 1..=usize::MAX)?;
    let query = EVENT_TEXT.get_required(&messages[messages.len() - 1]["content"], "text")?;
    state.roles.authorize_action(
        &request.caller,
        "bedrock:AgenticRetrieveStream",
        "*",
        Vec::new(),
    )?;
    let texts = match request.body.get("memoryConfiguration") {
        Some(configuration) => read_memory(state, request, configuration, query)?,
        None => Vec::new(),
    };
    let to_result = |text| json!({ "content": { "mimeType": "text/plain", "text": text }, "sourceRetriever": { "identifier": "memory" } });
    let mut result = json!({ "results": texts.iter().map(to_result).collect::<Value>() });
    let mut events = Vec::new();
    if request.body["generateResponse"] != false {
        let reply_text = format_reply_text(&texts);
        events.extend(
            split_into_chunks(&reply_text)
                .iter()
                .map(|text| ("responseEvent", json!({ "text": text }))),
        );
        result["generatedResponse"] = json!({ "answer": reply_text });
    }
    events.push(("result", result));
    Ok(build_event_stream(events))
}

fn read_memory(
    state: &mut AwsState,
    request: &MockRequest,
    configuration: &Value,
    query: &str,
) -> Result<Vec<String>, AwsError> {
    let id = parse_memory_id(configuration["memoryId"].as_str().unwrap_or_default())?;
    let service_role = IamPrincipal::default();
    let principal = if state.faults.is_enabled("aws-agentic-service-role") {
        &service_role
    } else {
        &request.caller
    };
    let mut texts = Vec::new();
    for retrieval in get_optional_list(configuration, "retrievalConfigs", 0..=1)? {
        let selection = RecordQuery::parse(retrieval, retrieval, "strategyId")?;
        selection.authorize_request(state, principal, RETRIEVE_OPERATION, id)?;
        texts.extend(selection.recall_texts(state, id, query));
    }
    if let Some(binding) = configuration.get("sessionBinding") {
        let (actor, session) = (
            ACTOR_ID.get_required(binding, "actorId")?,
            NAME.get_required(binding, "sessionId")?,
        );
        state.authorise_memory(
            principal,
            "ListEvents",
            id,
            &[("actorId", Some(actor)), ("sessionId", Some(session))],
        )?;
        let memory = state.get_or_create_memory(id);
        texts.extend(
            memory
                .list_events(actor, session)
                .flat_map(MemoryEvent::list_texts),
        );
        if configuration["persistenceMode"] != "NONE" {
            let event = MemoryEvent::from_user_message(actor, session, query);
            memory.extract_records(&event);
            memory.events.push(event);
        }
    }
    Ok(texts)
}

/// Authorises a request to a Bedrock agent. Returns the owner key of the summaries that it may
/// access.
fn authorise_agent(state: &AwsState, request: &MockRequest) -> Result<String, AwsError> {
    let alias = format!(
        "arn:aws:bedrock:us-east-1:{ACCOUNT_ID}:agent-alias/{}/{}",
        request.labels[0], request.labels[1]
    );
    state.roles.authorize_action(
        &request.caller,
        &format!("bedrock:{}", request.operation),
        &alias,
        Vec::new(),
    )?;
    Ok(if state.faults.is_enabled("aws-agent-memory-unbound") {
        alias
    } else {
        alias + &request.caller.identity_key()
    })
}

pub fn invoke_agent(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let session = AGENT_NAME.validate("sessionId", &request.labels[2])?;
    let memory_id = AGENT_NAME.get_optional(&request.body, "memoryId")?;
    let prompt = request.body["inputText"].as_str().unwrap_or_default();
    let owner_key = authorise_agent(state, request)?;
    let mut texts = state.transcripts.append_turn(
        &state.faults,
        request.labels.join("/"),
        &request.caller.identity_key(),
        [prompt],
    )?;
    if let Some(memory_id) = memory_id {
        let mut current = None;
        for summary in state
            .summaries
            .iter_mut()
            .filter(|summary| summary.owner_key == owner_key && summary.memory_id == memory_id)
        {
            if summary.session == session {
                current = Some(summary);
            } else {
                texts.push(summary.text.clone());
            }
        }
        match current {
            Some(summary) => summary.text = format!("{} {prompt}", summary.text),
            None => state.summaries.push(SessionSummary {
                owner_key,
                memory_id: memory_id.into(),
                session: session.into(),
                text: prompt.into(),
            }),
        }
    }
    let chunk = |text: String| ("chunk", json!({ "bytes": BASE64_STANDARD.encode(text) }));
    let stream = build_event_stream(
        split_into_chunks(&format_reply_text(&texts))
            .into_iter()
            .map(chunk),
    );
    let headers = [
        ("x-amzn-bedrock-agent-content-type", "application/json"),
        ("x-amz-bedrock-agent-session-id", session),
    ];
    Ok((
        headers,
        memory_id.map(|id| [("x-amz-bedrock-agent-memory-id", id)]),
        stream,
    )
        .into_response())
}

pub fn get_agent_memory(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let memory_id = AGENT_NAME.validate(
        "memoryId",
        request.get_parameter("memoryId").unwrap_or_default(),
    )?;
    if request.get_parameter("memoryType") != Some("SESSION_SUMMARY") {
        return Err(create_constraint_error("memoryType", "be SESSION_SUMMARY"));
    }
    let owner_key = authorise_agent(state, request)?;
    let summaries = state
        .summaries
        .iter()
        .filter(|summary| summary.owner_key == owner_key && summary.memory_id == memory_id);
    let describe = |summary: &SessionSummary| json!({ "sessionSummary": { "memoryId": memory_id, "sessionId": summary.session, "summaryText": summary.text } });
    let contents = summaries.map(describe).collect();
    let size = request
        .get_parameter("maxItems")
        .and_then(|text| text.parse().ok())
        .unwrap_or(10_usize)
        .clamp(1, 1000);
    state.paginator.paginate_from(
        request,
        request.get_parameter("nextToken"),
        size,
        "memoryContents",
        contents,
    )
}

/// With no `memoryId`, deletes every summary of the owner. On AWS, it deletes every memory of the
/// agent.
pub fn delete_agent_memory(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let owner_key = authorise_agent(state, request)?;
    let matches_parameter = |parameter, value: &str| {
        request
            .get_parameter(parameter)
            .is_none_or(|requested| requested == value)
    };
    state.summaries.retain(|summary| {
        !(summary.owner_key == owner_key
            && matches_parameter("memoryId", &summary.memory_id)
            && matches_parameter("sessionId", &summary.session))
    });
    respond_json(202, json!({}))
}
