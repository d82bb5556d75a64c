//! The CloudWatch Logs operations.

use serde_json::{Value, json};

use super::identity::ACCOUNT_ID;
use super::shapes::{create_constraint_error, get_count, get_list};
use super::state::AwsState;
use super::wire::{AwsError, AwsResult, MockRequest, respond_json};

/// Authorises `request`, and returns the name of its log group.
fn authorise_log_group<'a>(
    state: &AwsState,
    request: &'a MockRequest,
) -> Result<&'a str, AwsError> {
    let name_or_arn = request.body["logGroupName"]
        .as_str()
        .or(request.body["logGroupIdentifier"].as_str());
    let name_or_arn =
        name_or_arn.ok_or_else(|| create_constraint_error("logGroupName", "not be null"))?;
    let name = name_or_arn
        .split_once(":log-group:")
        .map_or(name_or_arn, |(_, name)| name);
    let arn = format!("arn:aws:logs:us-east-1:{ACCOUNT_ID}:log-group:{name}:*");
    state.roles.authorize_action(
        &request.caller,
        &format!("logs:{}", request.operation),
        &arn,
        Vec::new(),
    )?;
    Ok(name)
}

/// Handles CreateLogGroup and CreateLogStream. Only the group is stored; streams are implicit.
pub fn create_log_group(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let name = authorise_log_group(state, request)?;
    state.logs.create_group(name);
    respond_json(200, json!({}))
}

pub fn put_log_events(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let name = authorise_log_group(state, request)?;
    for event in get_list(&request.body, "logEvents", 1..=10_000)? {
        state.logs.append_event(
            name,
            request.body["logStreamName"].as_str().unwrap_or_default(),
            event,
        );
    }
    respond_json(200, json!({}))
}

/// The first page is always empty and has a `nextToken`, which AWS can return for a large group.
pub fn filter_log_events(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let name = authorise_log_group(state, request)?;
    let events = state.logs.get_events(name).ok_or_else(|| AwsError {
        status: 400,
        ..AwsError::not_found("Log group")
    })?;
    let invalid_parameter = |parameter| {
        AwsError::new(
            400,
            "InvalidParameterException",
            format!("Invalid {parameter}"),
        )
    };
    let terms = shlex::split(request.body["filterPattern"].as_str().unwrap_or_default())
        .ok_or_else(|| invalid_parameter("filter pattern"))?;
    let Some(token) = request.body["nextToken"].as_str() else {
        return respond_json(200, json!({ "events": [], "nextToken": "0" }));
    };
    let offset: usize = token.parse().map_err(|_| invalid_parameter("nextToken"))?;
    let page_size = get_count(&request.body, "limit", 10_000, 10_000)?.min(200);
    let time_range = request.body["startTime"].as_i64().unwrap_or(0)
        ..=request.body["endTime"].as_i64().unwrap_or(i64::MAX);
    let is_match = |event: &&Value| {
        event["timestamp"]
            .as_i64()
            .is_some_and(|time| time_range.contains(&time))
            && matches_terms(&terms, event["message"].as_str().unwrap_or_default())
    };
    let mut page = json!({ "events": events.iter().skip(offset).take(page_size).filter(is_match).collect::<Vec<_>>() });
    if offset.saturating_add(page_size) < events.len() {
        page["nextToken"] = json!((offset + page_size).to_string());
    }
    respond_json(200, page)
}

/// True if `message` contains every plain term. If there is none, one of the `?` terms must match.
fn matches_terms(terms: &[String], message: &str) -> bool {
    let (optional, required): (Vec<_>, Vec<_>) =
        terms.iter().partition(|term| term.starts_with('?'));
    if required.is_empty() && !optional.is_empty() {
        return optional.iter().any(|term| message.contains(&term[1..]));
    }
    required.iter().all(|term| message.contains(term.as_str()))
}
