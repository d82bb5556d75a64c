//! The Agent2Agent protocol over JSON-RPC, in its versions 1.0 and 0.3.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use futures_util::future::BoxFuture;
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, Method};
use serde::Serialize;
use serde_json::{Value, json};
use serde_json_path::JsonPath;

use super::attempt::AttemptContext;
use super::call::TransportCall;
use super::http::{self as web, HttpRequest};
use super::mutex::lock;
use super::protocol::{DefaultPaging, Transport, TransportCapabilities};
use super::render::{JsonBody, RequestRenderer};
use super::response::AttemptResponse;
use super::state::TransportState;
use super::{body_error, classify, rpc};
use crate::history::{RedactedRequest, ResponseClass, TransportError};
use crate::scenario::{
    A2aAction, A2aMethod, Binding, Fields, JsonTemplate, Paging, Template, value_to_text,
};

const PAGE_SIZE: u32 = 100;
/// Without `historyLength`, the JavaScript SDK for version 0.3 returns no history.
const HISTORY_LENGTH: u32 = 1000;
/// The names that version 1.0 wraps a result in, and version 0.3's `kind` for each.
const RESULT_KINDS: [(&str, &str); 4] = [
    ("task", "task"),
    ("message", "message"),
    ("statusUpdate", "status-update"),
    ("artifactUpdate", "artifact-update"),
];

static TASK_PAGING: LazyLock<Paging> = LazyLock::new(|| {
    Paging::from_cursor_path(JsonPath::parse("$.nextPageToken").expect("a valid path"))
});

#[derive(Clone, Copy, PartialEq)]
enum A2aVersion {
    V1,
    V03,
}

/// The protocol version that each agent URL has accepted.
#[derive(Default)]
struct AgentVersions(Mutex<HashMap<String, A2aVersion>>);

impl TransportState for AgentVersions {}

impl Transport for A2aAction {
    fn get_capabilities(&self) -> TransportCapabilities {
        TransportCapabilities {
            has_body_fields: true,
            needs_document: true,
            checks_final_message: true,
            reads_task_state: true,
            ..TransportCapabilities::for_http()
        }
    }

    fn prepare(
        &self,
        renderer: &mut RequestRenderer<'_>,
        credential_headers: &HeaderMap,
    ) -> Result<(), TransportError> {
        build_request(self, A2aVersion::V1, renderer, credential_headers).map(drop)
    }

    fn send<'a>(
        &'a self,
        attempt: &'a AttemptContext<'_>,
    ) -> BoxFuture<'a, Result<AttemptResponse, TransportError>> {
        Box::pin(send_request(attempt, self))
    }

    fn redact(
        &self,
        renderer: &mut RequestRenderer<'_>,
        credential_headers: HeaderMap,
        call: TransportCall<'_>,
    ) -> Result<RedactedRequest, TransportError> {
        let request = build_request(self, A2aVersion::V1, renderer, &credential_headers)?;
        Ok(web::format_http_request(request, credential_headers, call))
    }

    fn get_default_paging(&self) -> Option<DefaultPaging<'_>> {
        matches!(self.method, A2aMethod::ListTasks).then(|| DefaultPaging::Protocol(&TASK_PAGING))
    }
}

/// Uses version 1.0, and falls back to 0.3 for an agent that rejects it.
async fn send_request(
    attempt: &AttemptContext<'_>,
    a2a: &A2aAction,
) -> Result<AttemptResponse, TransportError> {
    let send_version = async |version| {
        let request = build_request(
            a2a,
            version,
            &mut attempt.create_renderer(),
            &attempt.credentials.headers,
        )?;
        Ok::<_, TransportError>(web::send_request(attempt, &a2a.endpoint, request).await)
    };
    let agent_url = web::render_url_template(&a2a.endpoint.url, attempt.context)?;
    let versions = attempt.shared.states.get_or_default::<AgentVersions>();
    let known_version = lock(&versions.0).get(&agent_url).copied();
    let mut version = known_version.unwrap_or(A2aVersion::V1);
    let mut response = send_version(version).await?;
    if known_version.is_none()
        && matches!(
            rpc::get_error_code(&response),
            Some(rpc::METHOD_NOT_FOUND | -32600 | -32009)
        )
    {
        version = A2aVersion::V03;
        response = response
            .chain_request(attempt.admission, send_version(version))
            .await;
    }
    let results = rpc::take_results(&mut response);
    let Some(last) = results.last() else {
        return Ok(response);
    };
    if known_version.is_none() {
        lock(&versions.0).insert(agent_url, version);
    }
    if matches!(a2a.method, A2aMethod::Send { .. }) {
        let steps = &attempt.call.request.steps;
        let expects_completion = !attempt.call.commits
            && steps
                .last()
                .is_some_and(|step| std::ptr::eq(step, attempt.step));
        classify_task_state(&results, expects_completion, &mut response);
    }
    response.record_count = last["tasks"]
        .as_array()
        .map_or(0, |tasks| tasks.len() as u32);
    response.documents = [last, &results[0]]
        .into_iter()
        .flat_map(to_versioned_forms)
        .collect();
    Ok(response)
}

/// Classifies the last task state, because a successful response may report a failed or rejected
/// task.
fn classify_task_state(
    results: &[Value],
    expects_completion: bool,
    response: &mut AttemptResponse,
) {
    let mut statuses = results
        .iter()
        .filter_map(|result| unwrap_result(result).get("status"));
    let Some(status) = statuses.next_back() else {
        return;
    };
    let state = value_to_text(&status["state"])
        .to_ascii_lowercase()
        .replace('_', "-");
    let ends_in_message = results
        .last()
        .is_some_and(|last| unwrap_result(last).get("parts").is_some());
    match state.trim_start_matches("task-state-") {
        "rejected" | "auth-required" => {
            response.set_outcome((ResponseClass::Refused, Some("TaskRejected")))
        }
        "failed" => response.set_outcome((
            body_error::to_incomplete(classify::classify_error(&status["message"]["parts"])),
            Some("TaskFailed"),
        )),
        "canceled" | "cancelled" => response.record_failure(TransportError::Truncated),
        "submitted" | "working" if expects_completion && !ends_in_message => {
            response.set_outcome((
                ResponseClass::Failed(TransportError::Truncated),
                Some("TaskUnfinished"),
            ));
        }
        _ => {}
    }
}

fn unwrap_result(result: &Value) -> &Value {
    RESULT_KINDS
        .iter()
        .find_map(|(name, _)| result.get(name))
        .unwrap_or(result)
}

/// A result in the form of each version, so that `$.task.id` and `$.id` both find a task's id.
fn to_versioned_forms(result: &Value) -> [Value; 2] {
    let inner = unwrap_result(result);
    let kind = RESULT_KINDS
        .iter()
        .find(|(name, kind)| result.get(name).is_some() || result["kind"] == *kind);
    [
        json!({kind.map_or("task", |kind| kind.0): inner}),
        inner.clone(),
    ]
}

#[derive(Serialize)]
#[serde(untagged)]
enum A2aParams<'a> {
    Send {
        #[serde(skip_serializing_if = "Option::is_none")]
        tenant: Option<Value>,
        message: WithMetadata<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        metadata: Option<&'a JsonBody>,
        #[serde(skip_serializing_if = "Option::is_none")]
        configuration: Option<Value>,
    },
    Query(Fields),
}

/// `metadata` is separate from `fields` because it may repeat a name.
#[derive(Serialize)]
struct WithMetadata<'a> {
    #[serde(flatten)]
    fields: Fields,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<&'a JsonBody>,
}

/// A claim named `tenant` replaces the protocol's own parameter, which every method has.
fn find_claimed_tenant(renderer: &mut RequestRenderer<'_>) -> Option<Value> {
    let overrides = renderer.overrides;
    let mut claims = overrides.replaced_fields.iter().chain(&overrides.fields);
    let (_, value) = claims.find(|(path, _)| path[..] == ["tenant"])?;
    renderer.has_applied_override = true;
    Some(value_to_text(value).into())
}

fn build_request(
    a2a: &A2aAction,
    version: A2aVersion,
    renderer: &mut RequestRenderer<'_>,
    credential_headers: &HeaderMap,
) -> Result<HttpRequest, TransportError> {
    let context = renderer.context;
    let render_id = |template: &Option<Template>| {
        let value = template
            .as_ref()
            .map(|template| template.render_value(context))
            .transpose()?;
        Ok::<_, TransportError>(value.flatten().map(|value| {
            if value.is_number() {
                value.to_string().into()
            } else {
                value
            }
        }))
    };
    let get_binding = |name: &str| match context.bindings.get(name) {
        Some(Binding::Value(value)) => Some(value.clone()),
        _ => None,
    };
    let build_object = |fields: Vec<(&str, Option<Value>)>| {
        let fields = fields
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?)));
        fields.collect::<Fields>()
    };
    let tenant = find_claimed_tenant(renderer)
        .map_or_else(|| render_id(&a2a.tenant), |claim| Ok(Some(claim)))?;
    let history_length = (version == A2aVersion::V03).then(|| HISTORY_LENGTH.into());
    let rendered_metadata;
    let (methods, params) = match &a2a.method {
        A2aMethod::Send { text, stream } => {
            let text = text.render_text(context)?;
            let (role, part, kind) = match version {
                A2aVersion::V1 => ("ROLE_USER", json!({"text": text}), None),
                A2aVersion::V03 => (
                    "user",
                    json!({"kind": "text", "text": text}),
                    Some("message".into()),
                ),
            };
            let fields = build_object(vec![
                ("kind", kind),
                ("messageId", get_binding("request_id")),
                ("role", Some(role.into())),
                ("parts", Some(json!([part]))),
                ("contextId", render_id(&a2a.context)?),
                ("taskId", render_id(&a2a.task)?),
            ]);
            let empty_object = JsonTemplate::Literal(Fields::new().into());
            rendered_metadata =
                renderer.render_json(a2a.metadata.as_ref().unwrap_or(&empty_object))?;
            // Agents read metadata from either the message or the parameters.
            let metadata = (!rendered_metadata.is_empty_object()).then_some(&rendered_metadata);
            let params = A2aParams::Send {
                tenant,
                message: WithMetadata { fields, metadata },
                metadata,
                configuration: (version == A2aVersion::V03).then(|| json!({"blocking": true})),
            };
            let methods = if *stream {
                ("SendStreamingMessage", "message/stream")
            } else {
                ("SendMessage", "message/send")
            };
            (methods, params)
        }
        A2aMethod::GetTask => (
            ("GetTask", "tasks/get"),
            A2aParams::Query(build_object(vec![
                ("tenant", tenant),
                ("id", render_id(&a2a.task)?),
                ("historyLength", history_length),
            ])),
        ),
        A2aMethod::ListTasks => {
            let page_size = if renderer.overrides.uses_min_page_size {
                1
            } else {
                PAGE_SIZE
            };
            let params = build_object(vec![
                ("contextId", render_id(&a2a.context)?),
                ("tenant", tenant),
                ("historyLength", history_length),
                ("pageSize", Some(page_size.into())),
                ("pageToken", get_binding("cursor")),
                ("includeArtifacts", Some(true.into())),
            ]);
            (("ListTasks", "tasks/list"), A2aParams::Query(params))
        }
    };
    renderer.is_page_size_final = true;
    let mut request = HttpRequest::render_without_body(
        Method::POST,
        &a2a.endpoint,
        renderer,
        credential_headers,
    )?;
    let (method, version_number) = match version {
        A2aVersion::V1 => (methods.0, "1.0"),
        A2aVersion::V03 => (methods.1, "0.3"),
    };
    request
        .headers
        .insert("a2a-version", HeaderValue::from_static(version_number));
    if matches!(a2a.method, A2aMethod::Send { stream: true, .. }) {
        (request.headers.entry(ACCEPT)).or_insert(HeaderValue::from_static("text/event-stream"));
    }
    Ok(request.with_body(
        "application/json",
        rpc::format_request(method, &params, renderer.overrides),
    ))
}
