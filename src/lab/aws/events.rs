//! The short-term Memory operations: events, sessions, actors and extraction jobs.

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::memory::{MAIN_BRANCH, MemoryEvent, MockMemory, matches_filters};
use super::shapes::{
    self, ACTOR_ID, EVENT_ID, EVENT_TEXT, MESSAGE_ROLE, NAME, VARIABLE_KEY, VARIABLE_VALUE,
    create_constraint_error, get_list, get_optional_list, parse_memory_id,
};
use super::state::AwsState;
use super::wire::{AwsError, AwsResult, MockRequest, generate_hex_id, respond_json};

pub fn create_event(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let (id, mut event) = authorise_write(
        state,
        request,
        get_list(&request.body, "payload", 0..=100)?,
        "eventTimestamp",
    )?;
    if let Some(branch) = request.body.get("branch") {
        event.branch = NAME.get_required(branch, "name")?.into();
        event.root_event_id = EVENT_ID
            .get_optional(branch, "rootEventId")?
            .map(Into::into);
        if let Some(root) = &event.root_event_id
            && !state.faults.is_enabled("aws-foreign-root-event")
            && !state
                .get_or_create_memory(id)
                .list_events(&event.actor, &event.session)
                .any(|earlier| earlier.id == *root)
        {
            return Err(create_constraint_error(
                "rootEventId",
                "name an event of this session",
            ));
        }
    }
    state.write_idempotently(request, 201, |state| {
        let memory = state.get_or_create_memory(id);
        if request.body["extractionMode"] != "SKIP" {
            memory.extract_records(&event);
        }
        json!({ "event": memory.events.push_mut(event).to_json(id, true) })
    })
}

/// Extracts records without storing an event.
pub fn ingest_data(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let payload = get_list(&request.body["source"]["inline"], "payload", 1..=100)?;
    let (id, event) = authorise_write(state, request, payload, "contentTimestamp")?;
    state.write_idempotently(request, 202, |state| {
        state.get_or_create_memory(id).extract_records(&event);
        json!({ "sessionId": event.session })
    })
}

/// Validates and authorises a write. Returns the memory id and the event to write.
fn authorise_write<'a>(
    state: &AwsState,
    request: &'a MockRequest,
    payload: &[Value],
    time_field: &str,
) -> Result<(&'a str, MemoryEvent), AwsError> {
    let id = parse_memory_id(&request.labels[0])?;
    let actor = ACTOR_ID.get_required(&request.body, "actorId")?;
    let session = NAME.get_optional(&request.body, "sessionId")?;
    payload.iter().try_for_each(validate_payload_item)?;
    let event = MemoryEvent {
        timestamp: shapes::get_number(&request.body, time_field)?,
        metadata: shapes::get_metadata(&request.body, 15)?.clone(),
        variables: parse_variables(&request.body["extractionConfig"]["namespaceVariables"])?,
        ..MemoryEvent::new(actor, session.unwrap_or(&generate_hex_id()), payload)
    };
    let names: Vec<_> = event
        .variables
        .iter()
        .map(|(name, _)| format!("namespaceVariable/{name}"))
        .collect();
    let mut keys = vec![("actorId", Some(actor)), ("sessionId", session)];
    keys.extend(
        names
            .iter()
            .zip(&event.variables)
            .map(|(name, (_, value))| (&**name, Some(&**value))),
    );
    state.authorise_memory(&request.caller, request.operation, id, &keys)?;
    Ok((id, event))
}

fn validate_payload_item(item: &Value) -> Result<(), AwsError> {
    if let Some(message) = item.get("conversational") {
        MESSAGE_ROLE.get_required(message, "role")?;
        EVENT_TEXT.get_required(&message["content"], "text")?;
    } else if item.get("blob").or(item["json"].get("content")).is_none() {
        return Err(create_constraint_error(
            "payload",
            "be conversational, blob or json",
        ));
    }
    Ok(())
}

fn parse_variables(json: &Value) -> Result<Vec<(String, String)>, AwsError> {
    let Some(pairs) = json.as_object() else {
        return Ok(Vec::new());
    };
    shapes::validate_range("namespaceVariables", "length", pairs.len(), &(1..=5))?;
    let parse_pair = |name: &String| {
        Ok((
            VARIABLE_KEY.validate("namespaceVariables", name)?.into(),
            VARIABLE_VALUE.get_required(json, name)?.into(),
        ))
    };
    pairs.keys().map(parse_pair).collect()
}

/// Validates and authorises the memory, actor and session in the request path. Returns the memory
/// id.
fn authorise_path<'a>(state: &AwsState, request: &'a MockRequest) -> Result<&'a str, AwsError> {
    let id = parse_memory_id(&request.labels[0])?;
    let actor = request
        .labels
        .get(1)
        .map(|actor| ACTOR_ID.validate("actorId", actor))
        .transpose()?;
    let session = request
        .labels
        .get(2)
        .map(|session| NAME.validate("sessionId", session))
        .transpose()?;
    state.authorise_memory(
        &request.caller,
        request.operation,
        id,
        &[("actorId", actor), ("sessionId", session)],
    )?;
    Ok(id)
}

fn find_event_index(memory: &MockMemory, request: &MockRequest) -> Result<usize, AwsError> {
    let id = EVENT_ID.validate("eventId", &request.labels[3])?;
    let is_requested = |event: &MemoryEvent| {
        event.id == id && event.actor == request.labels[1] && event.session == request.labels[2]
    };
    memory
        .events
        .iter()
        .position(is_requested)
        .ok_or_else(|| AwsError::not_found("Event"))
}

pub fn get_event(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let id = authorise_path(state, request)?;
    let memory = state.get_or_create_memory(id);
    respond_json(
        200,
        json!({ "event": memory.events[find_event_index(memory, request)?].to_json(id, true) }),
    )
}

pub fn delete_event(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let id = authorise_path(state, request)?;
    let memory = state.get_or_create_memory(id);
    let event_index = find_event_index(memory, request)?;
    respond_json(
        200,
        json!({ "eventId": memory.events.remove(event_index).id }),
    )
}

pub fn list_events(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let id = authorise_path(state, request)?;
    let filter = &request.body["filter"];
    let metadata_filters = get_optional_list(filter, "eventMetadata", 1..=5)?;
    let default_branch =
        (!state.faults.is_enabled("aws-events-all-branches")).then_some(MAIN_BRANCH);
    let branch = NAME
        .get_optional(&filter["branch"], "name")?
        .or(default_branch);
    let is_unmatched =
        filter["branch"]["name"] == MAIN_BRANCH && state.faults.is_enabled("aws-main-filter-empty");
    let memory = &*state.get_or_create_memory(id);
    let mut events: Vec<_> = (memory.list_events(&request.labels[1], &request.labels[2]))
        .filter(|_| !is_unmatched)
        .collect();
    // The model's default is true, so the Rust SDK omits that value.
    let include_parents = filter["branch"]["includeParentBranches"] != false;
    // Only `aws-foreign-root-event` lets a branch start in another session.
    if include_parents {
        let is_foreign_root = |root: &&MemoryEvent| {
            root.session != request.labels[2]
                && (events.iter()).any(|event| {
                    Some(&*event.branch) == branch && event.root_event_id.as_ref() == Some(&root.id)
                })
        };
        let roots: Vec<_> = memory.events.iter().filter(is_foreign_root).collect();
        events.splice(0..0, roots);
    }
    if let Some(branch) = branch {
        events = filter_by_branch(&events, branch, include_parents);
    }
    let include_payloads = request.body["includePayloads"] != false;
    let newest_first = events
        .into_iter()
        .rev()
        .filter(|event| matches_filters(&event.metadata, metadata_filters));
    let descriptions = newest_first
        .map(|event| event.to_json(id, include_payloads))
        .collect();
    state.paginator.paginate(request, "events", descriptions)
}

/// Returns the events of `branch`. If `include_parents`, they follow those of its ancestor branches
/// up to each fork.
fn filter_by_branch<'a>(
    session: &[&'a MemoryEvent],
    branch: &str,
    include_parents: bool,
) -> Vec<&'a MemoryEvent> {
    let branch_events: Vec<_> = session
        .iter()
        .copied()
        .filter(|event| event.branch == branch)
        .collect();
    let root = branch_events
        .first()
        .and_then(|first| first.root_event_id.as_ref())
        .filter(|_| include_parents);
    // A root event precedes its branch, so the slice shrinks and the recursion terminates.
    match session.iter().position(|event| Some(&event.id) == root) {
        Some(fork_index) => [
            filter_by_branch(&session[..=fork_index], &session[fork_index].branch, true),
            branch_events,
        ]
        .concat(),
        None => branch_events,
    }
}

pub fn list_sessions(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let id = authorise_path(state, request)?;
    let mut sessions = IndexMap::new();
    for event in state
        .get_or_create_memory(id)
        .events
        .iter()
        .filter(|event| event.actor == request.labels[1])
    {
        let summary = || json!({ "sessionId": event.session, "actorId": event.actor, "createdAt": event.timestamp });
        sessions.entry(&event.session).or_insert_with(summary);
    }
    let summaries: Vec<_> = sessions.into_values().rev().collect();
    if summaries.is_empty() && state.faults.is_enabled("aws-unknown-actor-404") {
        return Err(AwsError::not_found("Actor"));
    }
    state
        .paginator
        .paginate(request, "sessionSummaries", summaries)
}

pub fn list_actors(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let id = authorise_path(state, request)?;
    let actors: indexmap::IndexSet<_> = state
        .get_or_create_memory(id)
        .events
        .iter()
        .map(|event| &event.actor)
        .collect();
    let summaries = actors
        .into_iter()
        .map(|actor| json!({ "actorId": actor }))
        .collect();
    state
        .paginator
        .paginate(request, "actorSummaries", summaries)
}

pub fn list_jobs(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let id = authorise_path(state, request)?;
    let filter = request.body["filter"].as_object();
    let matches_filter = |job: &&Value| {
        filter
            .into_iter()
            .flatten()
            .all(|(field, value)| job[field] == *value)
    };
    let jobs = state
        .get_or_create_memory(id)
        .jobs
        .iter()
        .filter(matches_filter)
        .cloned()
        .collect();
    state.paginator.paginate(request, "jobs", jobs)
}

pub fn start_job(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let id = parse_memory_id(&request.labels[0])?;
    let job_id = NAME.get_required(&request.body["extractionJob"], "jobId")?;
    let job = state
        .get_or_create_memory(id)
        .jobs
        .iter()
        .find(|job| job["jobID"] == job_id)
        .cloned()
        .unwrap_or_default();
    let keys = ["actorId", "sessionId", "strategyId"].map(|key| (key, job[key].as_str()));
    state.authorise_memory(&request.caller, request.operation, id, &keys)?;
    let memory = state.get_or_create_memory(id);
    let event_id = &job["messages"]["messagesList"][0]["eventId"];
    let event = memory
        .events
        .iter()
        .find(|event| *event_id == event.id)
        .ok_or_else(|| AwsError::not_found("Extraction job"))?;
    memory.extract_records(&MemoryEvent {
        is_decoy: false,
        ..event.clone()
    });
    memory.jobs.retain(|other| *other != job);
    respond_json(200, json!({ "jobId": job_id }))
}
