//! The HTTP entry point of the AWS mock: decodes, authenticates and dispatches each request.

use std::collections::HashMap;
use std::io::Read;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::HeaderMap;
use http::request::Parts;

use super::agent::{Turn, run_turn};
use super::faults::AwsFaultSet;
use super::identity::IamPrincipal;
use super::invocation::Invocation;
use super::local_agent::LocalAgent;
use super::state::AwsState;
use super::wire::{AwsError, AwsProtocol, AwsResult, MockRequest, parse_access_key};
use super::{inspect, routes, websocket};

const MAX_DECOMPRESSED_BYTES: u64 = 16 << 20;

/// Builds a router that serves every operation from one fallback route.
///
/// Unknown names in `faults` are ignored. `policy` replaces the tenant role's policy document.
pub fn build_router(faults: &[String], policy: Option<&str>) -> Result<Router, String> {
    let faults = AwsFaultSet::new(faults);
    let local_agent = LocalAgent::from_env(faults.is_enabled("aws-424-carries-body"))?;
    let state = Mutex::new(AwsState::new(faults, policy)?);
    Ok(Router::new()
        .fallback(handle_request)
        .with_state(Arc::new(MockAws { state, local_agent })))
}

struct MockAws {
    state: Mutex<AwsState>,
    local_agent: Option<LocalAgent>,
}

impl MockAws {
    fn lock_state(&self) -> MutexGuard<'_, AwsState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn dispatch_request(
        self: &Arc<Self>,
        protocol: AwsProtocol,
        parts: Parts,
        body: Bytes,
    ) -> AwsResult {
        let Parts {
            method,
            uri,
            headers,
            mut extensions,
            ..
        } = parts;
        let path = uri.path();
        if let Some(subpath) = path.strip_prefix("/_lab/aws") {
            return inspect::get_state(&self.lock_state(), subpath);
        }
        let raw_body = decompress_body(&headers, body)?;
        let form = if protocol == AwsProtocol::Query {
            &raw_body
        } else {
            uri.query().unwrap_or_default().as_bytes()
        };
        let query: HashMap<_, _> = url::form_urlencoded::parse(form).into_owned().collect();
        let name = match protocol {
            AwsProtocol::Query => query.get("Action").map(String::as_str),
            AwsProtocol::Cbor => path.rsplit('/').next(),
            AwsProtocol::Json => headers
                .get("x-amz-target")
                .and_then(|target| target.to_str().ok()?.rsplit('.').next()),
        };
        let unknown_operation = || {
            AwsError::new(
                404,
                "UnknownOperationException",
                "The lab has no such operation",
            )
        };
        let (operation, labels, handler) =
            routes::find_operation(name, &format!("{method} {path}"))
                .ok_or_else(unknown_operation)?;
        let caller = match parse_access_key(&headers) {
            Some(key) => self
                .lock_state()
                .callers
                .get(key)
                .cloned()
                .unwrap_or_default(),
            // A runtime may accept a bearer token, so its handler authenticates the request.
            None if path.starts_with("/runtimes/") => IamPrincipal::default(),
            None if matches!(operation, "AssumeRoleWithWebIdentity" | "InvokeGateway") => {
                IamPrincipal::default()
            }
            None => return Err(AwsError::denied("Missing Authentication Token")),
        };
        let request = MockRequest {
            operation,
            labels,
            query,
            headers,
            body: protocol.decode_body(&raw_body),
            raw_body,
            caller,
        };
        self.lock_state().count_and_throttle(operation, path)?;
        let result = if LocalAgent::is_target_of(&request) {
            let agent = self
                .local_agent
                .as_ref()
                .ok_or_else(|| AwsError::not_found("SCOPELEAK_LAB_AGENT_URL"))?;
            let invocation = Invocation::start(&mut self.lock_state(), &request)?;
            agent.invoke(&request, invocation).await
        } else {
            handler(&mut self.lock_state(), &request)
        };
        if operation == websocket::OPERATION
            && result.is_ok()
            && let Some(upgrade) = extensions.remove()
        {
            let invocation = Invocation::authorize_invocation(&self.lock_state(), &request)?;
            let mock = self.clone();
            tokio::spawn(websocket::serve_connection(upgrade, move |prompt| {
                let (mut state, user) = (mock.lock_state(), invocation.user.as_deref());
                let turn = Turn::new(&state, &invocation, user.unwrap_or_default(), prompt);
                run_turn(&mut state, &turn)
            }));
        }
        if result.as_ref().is_err_and(|error| error.status == 403) {
            self.lock_state().usage.entry(operation).or_default().denied += 1;
        }
        result
    }
}

async fn handle_request(State(mock): State<Arc<MockAws>>, parts: Parts, body: Bytes) -> Response {
    let protocol = AwsProtocol::from_request(&parts.headers, parts.uri.path());
    let result = mock.dispatch_request(protocol, parts, body).await;
    let request_id = [("x-amzn-requestid", uuid::Uuid::new_v4().to_string())];
    (
        request_id,
        result.unwrap_or_else(|error| protocol.encode_error(error)),
    )
        .into_response()
}

fn decompress_body(headers: &HeaderMap, body: Bytes) -> Result<Bytes, AwsError> {
    if headers
        .get(http::header::CONTENT_ENCODING)
        .is_none_or(|encoding| encoding != "gzip")
    {
        return Ok(body);
    }
    let mut decompressed = Vec::new();
    let mut decoder = flate2::read::GzDecoder::new(&body[..]).take(MAX_DECOMPRESSED_BYTES);
    decoder
        .read_to_end(&mut decompressed)
        .map_err(|_| AwsError::invalid("The body is not gzip"))?;
    Ok(decompressed.into())
}
