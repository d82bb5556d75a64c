//! The files of Runtime's commands and of Code Interpreter, behind a backend that binds each session
//! to its first user. No command is executed.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::{Value, json};

use super::documents::{get_text, iter_items};
use super::invocation::{Invocation, get_tagged_user};
use super::state::AwsState;
use super::wire::{
    AwsError, AwsResult, MockRequest, build_event_stream, generate_hex_id, get_epoch_seconds,
    respond_json, split_into_chunks,
};

const INTERPRETER: &str = "code-interpreter";

fn authorize_session(
    state: &mut AwsState,
    request: &MockRequest,
    session: &str,
) -> Result<(), AwsError> {
    let user = get_tagged_user(&request.caller);
    let owner = (state.session_owners.entry(session.into())).or_insert_with(|| user.clone());
    let fault = match request.operation {
        "InvokeAgentRuntimeCommand" => "aws-command-session-unbound",
        _ => "aws-interpreter-session-unbound",
    };
    if *owner != user && !state.faults.is_enabled(fault) {
        return Err(AwsError::denied("This session belongs to another user"));
    }
    Ok(())
}

/// Understands `cat FILE`, `rm -f FILE` and `echo BASE64 | base64 -d >> FILE`.
pub fn run_command(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(cat|rm -f|echo (\S+) \| base64 -d >>) ([^\s']+)").expect("a valid pattern")
    });
    let invocation = Invocation::authorize_invocation(state, request)?;
    authorize_session(state, request, &invocation.session)?;
    let command = (COMMAND.captures(get_text(&request.body["command"])))
        .ok_or_else(|| AwsError::invalid("The lab does not know this command"))?;
    let mount = match state.faults.is_enabled("aws-shared-mount") {
        true => "shared",
        false => &invocation.session,
    };
    let (files, path) = (
        state.documents.get_container(&format!("mount/{mount}")),
        &command[3],
    );
    let mut content = files.get(path).map_or("", get_text).to_owned();
    if let Some(encoded) = command.get(2) {
        let bytes = BASE64_STANDARD.decode(encoded.as_str()).unwrap_or_default();
        content.push_str(&String::from_utf8_lossy(&bytes));
        files.insert(path.into(), content.as_str().into());
    } else if &command[1] != "cat" {
        files.shift_remove(path);
    }
    let output = if &command[1] == "cat" { &content } else { "" };
    let exit_code = i32::from(&command[1] == "cat" && output.is_empty());
    let deltas = (split_into_chunks(output).into_iter())
        .map(|text| json!({ "contentDelta": { "stdout": text } }));
    let end = json!({ "contentStop": { "exitCode": exit_code, "status": "COMPLETED" } });
    let chunks = [json!({ "contentStart": {} })]
        .into_iter()
        .chain(deltas)
        .chain([end]);
    Ok(build_event_stream(chunks.map(|chunk| ("chunk", chunk))))
}

fn describe_session(request: &MockRequest, session: &str, time_field: &str) -> AwsResult {
    let interpreter = &request.labels[0];
    respond_json(
        200,
        json!({ "codeInterpreterIdentifier": interpreter, "sessionId": session, time_field: get_epoch_seconds() }),
    )
}

pub fn start_interpreter_session(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let session = generate_hex_id();
    authorize_session(state, request, &session)?;
    state.live_sessions.insert((INTERPRETER, session.clone()));
    describe_session(request, &session, "createdAt")
}

/// Returns the name of the session's container.
fn find_interpreter_session(
    state: &mut AwsState,
    request: &MockRequest,
    session: &str,
) -> Result<String, AwsError> {
    if !state.live_sessions.contains(&(INTERPRETER, session.into())) {
        return Err(AwsError::not_found("Session"));
    }
    authorize_session(state, request, session)?;
    Ok(format!("{INTERPRETER}/{session}"))
}

pub fn stop_interpreter_session(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let session = request.get_parameter("sessionId").unwrap_or_default();
    let container = find_interpreter_session(state, request, session)?;
    state.documents.get_container(&container).clear();
    state.live_sessions.remove(&(INTERPRETER, session.into()));
    describe_session(request, session, "lastUpdatedAt")
}

pub fn invoke_interpreter(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let session = request.get_header("x-amzn-code-interpreter-session-id");
    let container = find_interpreter_session(state, request, session.unwrap_or_default())?;
    let (files, arguments) = (
        state.documents.get_container(&container),
        &request.body["arguments"],
    );
    let paths = iter_items(&arguments["paths"]).map(get_text);
    let mut content = Vec::new();
    match get_text(&request.body["name"]) {
        "writeFiles" => files.extend(
            iter_items(&arguments["content"])
                .map(|file| (get_text(&file["path"]).into(), file["text"].clone())),
        ),
        "removeFiles" => paths.for_each(|path| drop(files.shift_remove(path))),
        "readFiles" => content.extend(paths.map(|path| match files.get(path) {
            Some(text) => {
                json!({ "type": "resource", "resource": { "type": "text", "text": text } })
            }
            None => json!({ "type": "text", "text": "File not found" }),
        })),
        _ => return Err(AwsError::invalid("The lab does not know this tool")),
    }
    let is_error = content.iter().any(|item: &Value| item["type"] == "text");
    Ok(build_event_stream([(
        "result",
        json!({ "content": content, "isError": is_error }),
    )]))
}
