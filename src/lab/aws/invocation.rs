//! Authentication and session selection for requests to AgentCore Runtime.

use axum::response::{IntoResponse, Response};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::Value;

use super::identity::{ACCOUNT_ID, IAM_AGENT, IamPrincipal, IamRole, RUNTIMES};
use super::shapes::RUNTIME_SESSION_ID;
use super::state::AwsState;
use super::wire::{AwsError, MockRequest, generate_hex_id, parse_access_key};
use crate::lab::account::SIGNING_KEY;

pub const USER_HEADER: &str = "x-amzn-bedrock-agentcore-runtime-user-id";
pub const CUSTOM_HEADER_PREFIX: &str = "x-amzn-bedrock-agentcore-runtime-custom-";
pub const SESSION_HEADER: &str = "x-amzn-bedrock-agentcore-runtime-session-id";

/// An authenticated request to a runtime.
pub struct Invocation {
    pub runtime: &'static str,
    pub session: String,
    /// The verified `tenant:user`, or `None` for a shared role.
    pub user: Option<String>,
}

impl Invocation {
    pub fn authorize_invocation(state: &AwsState, request: &MockRequest) -> Result<Self, AwsError> {
        let runtime = find_runtime(request).ok_or_else(|| AwsError::not_found("Agent runtime"))?;
        let user = match (runtime, get_bearer_token(request)) {
            (IAM_AGENT, None) if parse_access_key(&request.headers).is_some() => {
                authorise_sigv4(state, request)?
            }
            (IAM_AGENT, _) => return Err(AwsError::denied("This runtime takes SigV4 only")),
            _ => Some(authenticate_bearer(request)?),
        };
        let session = match request.get_header(SESSION_HEADER) {
            None if request.operation == "InvokeAgentRuntime" => {
                format!("session-{}", generate_hex_id())
            }
            header => RUNTIME_SESSION_ID
                .validate("runtimeSessionId", header.unwrap_or_default())?
                .into(),
        };
        Ok(Self {
            runtime,
            session,
            user,
        })
    }

    pub fn start(state: &mut AwsState, request: &MockRequest) -> Result<Self, AwsError> {
        let invocation = Self::authorize_invocation(state, request)?;
        state
            .live_sessions
            .insert((invocation.runtime, invocation.session.clone()));
        Ok(invocation)
    }

    pub fn add_session_header(&self, response: Response) -> Response {
        ([(SESSION_HEADER, self.session.as_str())], response).into_response()
    }
}

pub fn find_runtime(request: &MockRequest) -> Option<&'static str> {
    let get_id = request.labels[0].rsplit('/').next()?;
    RUNTIMES.into_iter().find(|runtime| *runtime == get_id)
}

fn authorise_sigv4(state: &AwsState, request: &MockRequest) -> Result<Option<String>, AwsError> {
    let arn = format!("arn:aws:bedrock-agentcore:us-east-1:{ACCOUNT_ID}:runtime/{IAM_AGENT}");
    let for_user = request
        .get_header(USER_HEADER)
        .map(|_| "InvokeAgentRuntimeForUser");
    for operation in std::iter::once(request.operation).chain(for_user) {
        state.roles.authorize_action(
            &request.caller,
            &format!("bedrock-agentcore:{operation}"),
            &arn,
            Vec::new(),
        )?;
    }
    let is_per_user = matches!(request.caller.role, IamRole::Tenant | IamRole::TenantAdmin);
    Ok(is_per_user.then(|| get_tagged_user(&request.caller)))
}

/// The `tenant:user` in the session tags of `caller`.
pub fn get_tagged_user(caller: &IamPrincipal) -> String {
    let get_tag = |key: &str| caller.tags.get(key).map_or("", String::as_str);
    format!("{}:{}", get_tag("tenantId"), get_tag("userId"))
}

fn get_bearer_token(request: &MockRequest) -> Option<&str> {
    request.get_header("authorization")?.strip_prefix("Bearer ")
}

/// Returns the `tenant:user` of the request's token.
pub fn authenticate_bearer(request: &MockRequest) -> Result<String, AwsError> {
    let user = get_bearer_token(request).and_then(verify_token);
    user.ok_or_else(|| {
        AwsError::new(
            401,
            "UnauthorizedException",
            "A valid bearer token is required",
        )
    })
}

/// Verifies a JWT and returns its `tenant:user`. Rejects an id that contains `:` or `/`, which the
/// identity provider does not issue.
pub fn verify_token(token: &str) -> Option<String> {
    let mut validation = Validation::new(Algorithm::HS256);
    validation.set_audience(&["support"]);
    validation.set_issuer(&["scopeleak-lab"]);
    let key = DecodingKey::from_secret(SIGNING_KEY.as_bytes()).ok()?;
    let claims: Value = jsonwebtoken::decode(token, &key, &validation).ok()?.claims;
    let get_id = |claim: &str| {
        claims[claim]
            .as_str()
            .filter(|get_id| !get_id.contains([':', '/']))
    };
    Some(format!("{}:{}", get_id("tenant")?, get_id("sub")?))
}

/// Wraps an agent's error in a 424, as Runtime does for any `status`.
pub fn wrap_agent_error(status: u16, body: &str, include_body: bool) -> AwsError {
    let detail = if include_body {
        body
    } else {
        "Check your CloudWatch logs."
    };
    AwsError::new(
        424,
        "RuntimeClientError",
        format!("Received error ({status}) from runtime. {detail}"),
    )
}
