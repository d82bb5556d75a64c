//! Authentication by JWT, cookie login or OAuth2 client credentials. Accounts need no sign-up.

use std::sync::LazyLock;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::account::{Account, ApiCaller, PASSWORD, SIGNING_KEY};
use super::faults::{FaultFlag, FaultSet};
use super::request::{ApiRequest, find_value, parse_form};
use super::response::{ApiError, ApiResponse, ApiResult};
use super::state::LabState;

const AUDIENCE: &str = "support";
const ISSUER: &str = "lab";

fn extract_token(request: &ApiRequest) -> Option<&str> {
    if let Some(authorization) = request.get_header("authorization") {
        return authorization.strip_prefix("Bearer ");
    }
    let mut cookies = request.get_header("cookie")?.split(';');
    cookies.find_map(|cookie| cookie.trim().strip_prefix("sid="))
}

pub fn authenticate_request(state: &LabState, request: &ApiRequest) -> Option<ApiCaller> {
    let Some(token) = extract_token(request) else {
        return (state.faults.is_enabled(FaultFlag::AnonymousIsInternal)).then(ApiCaller::default);
    };
    if state.tokens.revoked.contains(token) {
        return None;
    }
    match state.tokens.issued.get(token).cloned() {
        Some(account) => Some(ApiCaller {
            account,
            team: None,
        }),
        None => verify_jwt(state.faults, token),
    }
}

fn verify_jwt(faults: FaultSet, token: &str) -> Option<ApiCaller> {
    static KEY: LazyLock<hmac::Key> =
        LazyLock::new(|| hmac::Key::new(hmac::HMAC_SHA256, SIGNING_KEY.as_bytes()));
    let decode = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part).ok();
    let decode_json = |part: &str| serde_json::from_slice::<Value>(&decode(part)?).ok();

    let (signing_input, signature) = token.rsplit_once('.')?;
    let (header, claims) = signing_input.split_once('.')?;
    let claims = decode_json(claims)?;
    let is_signature_valid = hmac::verify(&KEY, signing_input.as_bytes(), &decode(signature)?)
        .is_ok()
        || faults.is_enabled(FaultFlag::JwtUnverified)
        || (faults.is_enabled(FaultFlag::JwtAlgNone) && decode_json(header)?["alg"] == "none");
    let is_unexpired = claims["exp"].as_i64()? > jiff::Timestamp::now().as_second()
        || faults.is_enabled(FaultFlag::JwtNeverExpires);
    let is_audience_valid =
        claims["aud"] == AUDIENCE || faults.is_enabled(FaultFlag::JwtAnyAudience);
    let is_issuer_valid = claims.get("iss").is_none_or(|issuer| issuer == ISSUER)
        || faults.is_enabled(FaultFlag::JwtAnyIssuer);
    let actor = claims["sub"].as_str().filter(|actor| !actor.is_empty())?;
    (is_signature_valid && is_unexpired && is_audience_valid && is_issuer_valid).then(|| {
        ApiCaller {
            account: Account::new(claims["tenant"].as_str().unwrap_or_default(), actor),
            team: claims["team"].as_str().map(str::to_owned),
        }
    })
}

/// Handles a request that specifies an owner other than the caller: `Forbidden`, or the caller's
/// own account under `IgnoresOwnerField`.
pub fn resolve_foreign_owner(faults: FaultSet, request: &ApiRequest) -> Result<Account, ApiError> {
    let is_owner_ignored = faults.is_enabled(FaultFlag::IgnoresOwnerField);
    is_owner_ignored
        .then(|| request.account().clone())
        .ok_or(ApiError::Forbidden)
}

pub fn log_in(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    if request.json["password"] != PASSWORD {
        return Err(ApiError::Unauthenticated);
    }
    let tenant = request.json["tenant"].as_str().unwrap_or_default();
    let actor = request.require_string("user")?;
    let token = state.tokens.issue_token(Account::new(tenant, actor));
    let response = ApiResponse::json(&json!({ "token": token, "user_id": actor }));
    Ok(response.with_header("set-cookie", &format!("sid={token}; Path=/; HttpOnly")))
}

pub fn log_out(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    if !state.faults.is_enabled(FaultFlag::LogoutIgnored) {
        state
            .tokens
            .revoked
            .extend(extract_token(request).map(str::to_owned));
    }
    Ok(ApiResponse::no_content().with_header("set-cookie", "sid=; Path=/; Max-Age=0"))
}

/// Issues an OAuth2 token. The client id is `TENANT/ACTOR`, in the form or in Basic authentication.
pub fn issue_oauth_token(state: &mut LabState, request: &ApiRequest) -> ApiResult {
    let form = parse_form(&request.body);
    let get_field = |name| find_value(&form, name).map(str::to_owned);
    if get_field("grant_type").as_deref() != Some("client_credentials") {
        return Err(ApiError::Invalid("grant_type"));
    }
    let (client_id, _) = parse_basic_credentials(request)
        .or_else(|| get_field("client_id").zip(get_field("client_secret")))
        .filter(|(_, secret)| secret == PASSWORD)
        .ok_or(ApiError::Unauthenticated)?;
    let (tenant, actor) = client_id.split_once('/').unwrap_or(("", &client_id));
    let token = state.tokens.issue_token(Account::new(tenant, actor));
    let body = json!({ "access_token": token, "token_type": "Bearer", "expires_in": 3600 });
    Ok(ApiResponse::json(&body))
}

fn parse_basic_credentials(request: &ApiRequest) -> Option<(String, String)> {
    let encoded = request
        .get_header("authorization")?
        .strip_prefix("Basic ")?;
    let credentials = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let (client_id, secret) = credentials.split_once(':')?;
    let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
    Some((decode(client_id), decode(secret)))
}
