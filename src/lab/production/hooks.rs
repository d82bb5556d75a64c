//! The middleware hooks that apply production behaviours to each request.

use http::{Method, StatusCode};
use rand::RngExt;
use serde_json::json;

use super::{Behaviour, ProductionState, dataset, leaks, writes};
use crate::lab::endpoint::{ApiRoute, RouteKind};
use crate::lab::request::ApiRequest;
use crate::lab::response::ApiResponse;
use crate::lab::state::LabState;

/// Runs before the route's handler. Returns the response if a behaviour replaces the handler.
pub fn intercept_request(
    state: &mut LabState,
    route: &ApiRoute,
    request: &ApiRequest,
    is_authenticated: bool,
) -> Option<ApiResponse> {
    writes::insert_background_record(state);
    if !is_authenticated {
        return leaks::serve_anonymous_list(state, route, request);
    }
    dataset::insert_sample_records(state, request.account());
    let production = &state.production;
    if route.method == Method::DELETE
        && production.is_enabled(Behaviour::IgnoredDeletes)
        && production
            .hash_with_seed(request.uri.path())
            .is_multiple_of(4)
    {
        return Some(ApiResponse::json(&json!({ "deleted": true })));
    }
    leaks::serve_unfiltered_read(state, route, request)
}

/// Runs after the route's handler, and therefore after any commit.
pub fn transform_response(
    production: &mut ProductionState,
    route: &ApiRoute,
    response: ApiResponse,
) -> ApiResponse {
    let failure = match route.method {
        Method::DELETE => Behaviour::FailingDeletes,
        _ => Behaviour::FailingWrites,
    };
    if route.kind == RouteKind::Write
        && response.is_success()
        && production.is_triggered(failure, 10)
    {
        return ApiResponse::new("text/html", ["<h1>502 Bad Gateway</h1>"])
            .with_status(StatusCode::BAD_GATEWAY);
    }
    if !production.is_enabled(Behaviour::VolatileFields) {
        return response;
    }
    let request_id = uuid::Builder::from_random_bytes(production.rng.random()).into_uuid();
    let request_id = request_id.to_string();
    response
        .with_header("x-request-id", &request_id)
        .with_json_fields([
            ("request_id", json!(request_id)),
            ("served_at", json!(jiff::Timestamp::now())),
            ("took_ms", json!(production.rng.random_range(1..400))),
        ])
}
