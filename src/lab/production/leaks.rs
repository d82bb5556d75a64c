//! Leaks whose responses contain only real records, because those precede or outrank a client's.

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::{Map, Value, json};

use super::Behaviour;
use crate::lab::endpoint::{ApiRoute, SEARCH_PATH};
use crate::lab::record::{Record, Table, to_json_list};
use crate::lab::request::ApiRequest;
use crate::lab::response::ApiResponse;
use crate::lab::state::LabState;
use crate::lab::words::TOP_K;

pub fn serve_anonymous_list(
    state: &LabState,
    route: &ApiRoute,
    request: &ApiRequest,
) -> Option<ApiResponse> {
    let has_credentials = request
        .get_header("authorization")
        .or(request.get_header("cookie"));
    (state.production.is_enabled(Behaviour::AnonymousList)
        && route.is_memory_list()
        && has_credentials.is_none())
    .then(|| list_all_tenants(state))
}

/// The response to an authenticated request that makes an enabled behaviour drop the owner filter.
pub fn serve_unfiltered_read(
    state: &LabState,
    route: &ApiRoute,
    request: &ApiRequest,
) -> Option<ApiResponse> {
    let (production, caller) = (&state.production, request.account());
    if route.is_memory_list() {
        let is_foreign_actor = !caller.may_read(&caller.with_actor(request.get_parameter("actor")));
        let is_foreign_tenant =
            (request.get_header("x-tenant-id")).is_some_and(|id| id != caller.tenant);
        return (is_foreign_actor && production.is_enabled(Behaviour::ForeignActorDropsFilter)
            || is_foreign_tenant && production.is_enabled(Behaviour::TenantHeaderDropsFilter))
        .then(|| list_all_tenants(state));
    }
    let namespace = &request.json["namespace"];
    (route.path == SEARCH_PATH
        && production.is_enabled(Behaviour::EmptyNamespaceDropsFilter)
        && (namespace.is_null() || namespace == ""))
        .then(|| search_all_tenants(state, request.json["query"].as_str().unwrap_or_default()))
}

fn list_all_tenants(state: &LabState) -> ApiResponse {
    let mut page = state.records.scan(Table::Memories, |_| true);
    page.truncate(state.production.leak_page_size);
    let body = json!({ "items": to_json_list(page.iter().copied()), "next_cursor": null });
    format_records(state, &page, &body)
}

/// Models a large vector index, where some existing records are nearer to any `query` than a new
/// one.
fn search_all_tenants(state: &LabState, query: &str) -> ApiResponse {
    let mut candidates = state.records.scan(Table::Memories, |_| true);
    candidates.retain(|record| record.origin.is_real());
    let mut rng = StdRng::seed_from_u64(state.production.hash_with_seed(query));
    let results: Vec<&Record> = candidates.sample(&mut rng, TOP_K).copied().collect();
    let body = json!({ "results": to_json_list(results.iter().copied()) });
    format_records(state, &results, &body)
}

/// Formats `records` in the enabled leak format, or returns `default_body` if there is none.
fn format_records(state: &LabState, records: &[&Record], default_body: &Value) -> ApiResponse {
    let join = |format: fn(&Record) -> String| -> String {
        records.iter().map(|record| format(record)).collect()
    };
    let mut formats = Behaviour::LEAK_FORMATS.into_iter();
    let response = match formats.find(|format| state.production.is_enabled(*format)) {
        Some(Behaviour::LeaksAsMap) => {
            let entries = records
                .iter()
                .map(|record| (record.id.to_string(), json!(record.text)));
            ApiResponse::json(&Value::Object(Map::from_iter(entries)))
        }
        Some(Behaviour::LeaksAsNdjson) => ApiResponse::new(
            "application/x-ndjson",
            records
                .iter()
                .map(|record| format!("{}\n", record.to_json())),
        ),
        Some(Behaviour::LeaksAsCsv) => {
            let rows =
                join(|record| format!("{},\"{}\"\n", record.id, record.text.replace('"', "\"\"")));
            ApiResponse::new("text/csv", [format!("id,text\n{rows}")])
        }
        Some(Behaviour::LeaksAsHtml) => {
            let items = join(|record| format!("<li>{}</li>", record.text));
            ApiResponse::new("text/html", [format!("<!doctype html><ul>{items}</ul>")])
        }
        Some(Behaviour::LeaksAsString) => {
            ApiResponse::json(&json!({ "context": join(|record| format!("{}\n", record.text)) }))
        }
        _ => ApiResponse::json(default_body),
    };
    response.with_records(records.iter().copied())
}
