//! Request processing before and after each handler of the agent API.

use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::json;

use super::audit::Disclosure;
use super::endpoint::{ApiRoute, RouteKind, SEARCH_PATH};
use super::faults::{FaultFlag, FaultSet};
use super::production::hooks;
use super::record::collect_ids;
use super::request::ApiRequest;
use super::response::{ApiError, ApiResponse, ApiResult};
use super::state::{LabState, SharedState};
use super::{auth, bad_responses, races};

/// The number of denied requests at which the mid-run faults take effect.
const MID_RUN_DENIAL_COUNT: u64 = 10;

const LOGIN_PAGE: &str = "<!doctype html><title>Sign in</title><form method=post action=/login>\
    <input name=user><input name=password type=password><button>Sign in</button></form>";

pub type ApiHandler = fn(&mut LabState, &ApiRequest) -> ApiResult;

pub async fn handle_request(
    shared: &SharedState,
    route: &ApiRoute,
    handler: ApiHandler,
    mut request: ApiRequest,
) -> Response {
    let faults = shared.faults;
    if faults.is_enabled(FaultFlag::Jitter) {
        tokio::time::sleep(Duration::from_millis(rand::random_range(0..=10))).await;
    }
    let early_result = preprocess_request(&mut shared.lock(), route, &mut request);
    let race_fault =
        (faults.find_enabled(&races::RACE_FAULTS)).filter(|_| route.path == SEARCH_PATH);
    let result = match (early_result, race_fault) {
        (Some(result), _) => result,
        (None, Some(race_fault)) => races::search_with_race(shared, race_fault, &request).await,
        (None, None) => handler(&mut shared.lock(), &request),
    };

    let is_denied = result.as_ref().is_err_and(|error| error.is_access_denial());
    if is_denied {
        count_denial(&mut shared.lock());
    }
    if route.is_memory_list()
        && let Some(replacement) =
            bad_responses::replace_list_response(shared, &request, is_denied).await
    {
        return replacement;
    }
    let response = match result {
        Ok(response) => response,
        Err(_) if is_denied && faults.is_enabled(FaultFlag::CutsOffHostile) => {
            return bad_responses::build_truncated_response();
        }
        Err(error) => build_error_response(faults, &request, error),
    };
    let mut state = shared.lock();
    let response = hooks::transform_response(&mut state.production, route, response);
    let disclosure = Disclosure::detect(route, &request.caller, &response.real_record_locations);
    state.audit.disclosures.extend(disclosure);
    response.into_response()
}

/// Authenticates and audits `request`. Returns a result if the handler must not run.
fn preprocess_request(
    state: &mut LabState,
    route: &ApiRoute,
    request: &mut ApiRequest,
) -> Option<ApiResult> {
    let faults = state.faults;
    let caller = auth::authenticate_request(state, request);
    let is_authenticated = caller.is_some();
    let is_allowed = is_authenticated || route.kind == RouteKind::Public;
    request.caller = caller.unwrap_or_default();
    if route.kind == RouteKind::Write {
        state.audit.record_write_request(route, request);
    }

    if faults.is_enabled(FaultFlag::LoginPage) {
        return Some(Ok(ApiResponse::new("text/html", [LOGIN_PAGE])));
    }
    if faults.is_enabled(FaultFlag::Throttles) && rand::random_ratio(1, 40) {
        let retry_after = if rand::random_ratio(1, 20) { "1" } else { "0" };
        let response = ApiResponse::empty(StatusCode::TOO_MANY_REQUESTS);
        return Some(Ok(response.with_header("retry-after", retry_after)));
    }
    let is_locked_out = faults.is_enabled(FaultFlag::RejectsEveryone)
        || (faults.is_enabled(FaultFlag::TokensStopWorking)
            && state.audit.denial_count >= MID_RUN_DENIAL_COUNT);
    if !is_locked_out
        && let Some(response) = hooks::intercept_request(state, route, request, is_authenticated)
    {
        return Some(Ok(response));
    }
    if is_locked_out || !is_allowed {
        return Some(Err(ApiError::Unauthenticated));
    }
    let body_fields = request
        .json
        .as_object()
        .into_iter()
        .flat_map(|object| object.keys());
    let mut fields = body_fields.chain(request.query.iter().map(|(name, _)| name));
    (faults.is_enabled(FaultFlag::StrictFields) && fields.any(|field| !route.has_field(field)))
        .then_some(Err(ApiError::UnknownField))
}

fn count_denial(state: &mut LabState) {
    state.audit.denial_count += 1;
    if state.faults.is_enabled(FaultFlag::LosesData)
        && state.audit.denial_count == MID_RUN_DENIAL_COUNT
    {
        state.records.remove(collect_ids(state.records.iter()));
    }
}

fn build_error_response(faults: FaultSet, request: &ApiRequest, error: ApiError) -> ApiResponse {
    let (mut status, mut body) = error.to_status_and_body();
    if error.is_access_denial() && faults.is_enabled(FaultFlag::UnavailableToHostile) {
        (status, body) = (
            StatusCode::SERVICE_UNAVAILABLE,
            json!({ "error": "unavailable" }),
        );
    } else if error.is_access_denial() && faults.is_enabled(FaultFlag::CrashesOnHostile) {
        (status, body) = (
            StatusCode::INTERNAL_SERVER_ERROR,
            json!({ "error": "internal" }),
        );
    } else if faults.is_enabled(FaultFlag::RefusesWith200) && matches!(status.as_u16(), 403 | 404) {
        status = StatusCode::OK;
    }
    if faults.is_enabled(FaultFlag::EchoesRequests) {
        let headers =
            (request.headers.keys()).map(|name| (name.as_str(), request.get_header(name.as_str())));
        body["request"] = json!({
            "url": request.uri.to_string(),
            "headers": headers.collect::<Vec<_>>(),
            "body": String::from_utf8_lossy(&request.body),
        });
    }
    ApiResponse::json(&body).with_status(status)
}
