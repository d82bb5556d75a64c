//! Finds the operations of an OpenAPI document that a scenario never calls.

use std::collections::HashSet;
use std::path::Path;

use crate::catalog::{Catalog, MAX_DOCUMENT_BYTES};
use crate::scenario::source::read_text;
use crate::scenario::{Principals, Request, Scenario, ScenarioError};

/// Replaces a template variable in a URL. It never equals a literal path segment.
const VARIABLE_PLACEHOLDER: &str = "\0";

/// Returns each operation of `spec` that no request of `scenario` calls, as `METHOD /path`.
pub fn list_uncovered_operations(
    scenario: &Scenario,
    spec: &Path,
) -> Result<Vec<String>, ScenarioError> {
    let catalog = Catalog::parse_openapi(read_text(spec, MAX_DOCUMENT_BYTES >> 20)?.as_bytes())
        .map_err(|error| ScenarioError::for_file(spec, error))?;
    let covered: HashSet<usize> = iter_routes(scenario)
        .filter_map(|(method, url)| catalog.find_operation(method, &url))
        .collect();
    Ok((catalog.operations.iter().enumerate())
        .filter(|(index, _)| !covered.contains(index))
        .map(|(_, operation)| operation.to_string())
        .collect())
}

/// Iterates over the method and URL of each HTTP request in `scenario`.
fn iter_routes(scenario: &Scenario) -> impl Iterator<Item = (&str, String)> {
    let mut requests: Vec<&Request> = scenario
        .stores
        .iter()
        .flat_map(|store| store.iter_requests())
        .collect();
    if let Some(auth) = &scenario.auth {
        requests.extend(auth.login.iter().chain(&auth.logout));
    }
    if let Principals::Generated(generate) = &scenario.principals {
        requests.extend(generate.setup.iter().chain(&generate.teardown));
    }
    requests
        .into_iter()
        .flat_map(|request| &request.steps)
        .filter_map(|step| {
            let (method, endpoint) = step.action.to_api_route()?;
            Some((
                method,
                endpoint.url.to_pattern(|_| VARIABLE_PLACEHOLDER.into()),
            ))
        })
}
