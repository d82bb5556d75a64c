//! Reads or fetches the documents that describe the API, before a run is planned.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use super::loaded_api::LoadedApi;
use super::plan::error::PlanError;
use super::principal::{generate_principals, generate_run_id};
use crate::catalog::{Catalog, CatalogError, MAX_DOCUMENT_BYTES, MAX_HAR_BYTES};
use crate::history::{DescriptionFailure, ResponseClass, TransportError};
use crate::scenario::{
    Action, ApiDocument, Bindings, DocumentLocation, Endpoint, HttpAction, Principal, Principals,
    Request, Scenario, Template,
};
use crate::transport::{AdmissionPolicy, PrincipalClient, TransportCall, TransportContext};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ATTEMPTS: u32 = 3;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);

struct FetchPolicy;

impl AdmissionPolicy for FetchPolicy {
    async fn admit_request(&self) -> bool {
        true
    }

    fn get_retry_delay(
        &self,
        attempt_count: u32,
        outcome: &ResponseClass,
        retry_after: Option<Duration>,
    ) -> Option<Duration> {
        let delay = retry_after.unwrap_or(Duration::from_millis(200) * attempt_count);
        let is_final = attempt_count >= MAX_ATTEMPTS
            || *outcome == ResponseClass::Failed(TransportError::Timeout);
        (!is_final && delay <= MAX_RETRY_DELAY).then_some(delay)
    }
}

/// Returns `None` if the scenario does not describe its API. A bad file is an error of the
/// scenario, whereas a bad URL is a failure of the target.
pub async fn load_api(scenario: &Arc<Scenario>) -> Result<Option<LoadedApi>, PlanError> {
    let Some(base_url) = &scenario.api.base_url else {
        return Ok(None);
    };
    let base_url = url::Url::parse(&base_url.to_pattern(|_| "x".into())).ok();
    let mut api = LoadedApi::default();
    let create_error = |key: &'static str, line: u32, cause: String| PlanError::Description {
        file: scenario.source_path.display().to_string(),
        line,
        key,
        cause,
    };
    for ApiDocument {
        key,
        location,
        line,
    } in &scenario.api.documents
    {
        let bytes = match location {
            DocumentLocation::Url(url) => fetch_document(scenario, url).await,
            DocumentLocation::File(path) => read_document(path, key)
                .map_err(|error| format!("cannot read {}: {error}", path.display())),
        };
        let result = bytes.and_then(|bytes| {
            let catalog = match *key {
                "har" => Catalog::parse_har(&bytes, base_url.as_ref()),
                _ => Catalog::parse_openapi(&bytes),
            };
            (catalog.and_then(|catalog| api.catalog.merge(catalog)))
                .map_err(|error: CatalogError| error.to_string())
        });
        match (result, location) {
            (Ok(()), _) => {}
            (Err(cause), DocumentLocation::File(_)) => return Err(create_error(key, *line, cause)),
            (Err(cause), DocumentLocation::Url(_)) => api.failures.push(DescriptionFailure {
                key: (*key).into(),
                line: *line,
                cause: cause.into(),
            }),
        }
    }
    (api.catalog.merge(scenario.api.endpoints.clone()))
        .map_err(|error| create_error("endpoints", scenario.api.line, error.to_string()))?;
    Ok(Some(api))
}

/// Reads one byte more than the parser accepts, so that it reports the limit.
fn read_document(path: &std::path::Path, key: &str) -> std::io::Result<Vec<u8>> {
    let limit = if key == "har" {
        MAX_HAR_BYTES
    } else {
        MAX_DOCUMENT_BYTES
    };
    let mut bytes = Vec::new();
    std::fs::File::open(path)?
        .take(limit as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Sends no credentials unless the API's own origin asks for them.
async fn fetch_document(scenario: &Arc<Scenario>, url: &Template) -> Result<Vec<u8>, String> {
    let run_id = generate_run_id();
    let context = TransportContext::new(scenario.clone(), run_id.clone())?;
    let (principal, has_account): (Principal, _) = match &scenario.principals {
        Principals::Listed(principals) => (principals[0].clone(), true),
        Principals::Generated(generate) => (
            generate_principals(generate, &run_id).swap_remove(0),
            generate.setup.is_none(),
        ),
    };
    let client = PrincipalClient::new(context, &principal);
    let send = async |auth| {
        let action = Action::Http(HttpAction {
            method: http::Method::GET,
            endpoint: Endpoint {
                url: url.clone(),
                query: Vec::new(),
                headers: Vec::new(),
            },
            body: None,
        });
        let call = TransportCall {
            request: &Request::from_action(
                action,
                auth,
                scenario.api.timeout.unwrap_or(DEFAULT_TIMEOUT),
            ),
            bindings: &Bindings::default(),
            overrides: &Default::default(),
            commits: false,
            keep_documents: false,
        };
        client.send_call(call, &FetchPolicy).await
    };
    let get_origin = |url: &Template| {
        url::Url::parse(&url.to_pattern(|_| "x".into()))
            .ok()
            .map(|url| url.origin())
    };
    let may_log_in = has_account
        && scenario.auth.is_some()
        && scenario.api.base_url.as_ref().and_then(get_origin) == get_origin(url);
    let mut response = send(None).await;
    if may_log_in
        && (response.observation.is_html || matches!(response.observation.status, Some(401 | 403)))
    {
        response = send(scenario.auth.clone()).await;
    }
    let observation = &response.observation;
    match response.bodies.pop() {
        Some(body)
            if (body.len() as u64) < observation.byte_count && observation.request_count == 1 =>
        {
            Err(format!(
                "it is larger than {} MiB: save it as a file",
                body.len() >> 20
            ))
        }
        Some(body) if observation.class == ResponseClass::Success && !observation.is_html => {
            Ok(body)
        }
        _ => Err(format!("the request for it failed: {observation}")),
    }
}
