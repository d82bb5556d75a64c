//! Obtains credentials from a command, a token endpoint, a login request or a signing key.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::time::Instant;
use url::form_urlencoded::byte_serialize;

use super::call::{CallResult, RequestOverrides, TransportCall, create_internal_request};
use super::context::TransportContext;
use super::identity::ClientIdentity;
use super::login_cache::{CachedLogin, LoginResult, uses_identity_provider};
use super::mutex::lock;
use super::render::create_template_context;
use super::response::add_marker_matches;
use super::state::TransportState;
use crate::auth::{CookieJar, Credentials, TOKEN_FIELD, format_basic_auth, jwt};
use crate::history::{Observation, ResponseClass, TransportError};
use crate::scenario::{
    Action, Auth, Bindings, BodyTemplate, Capture, CaptureSource, CommandAction, Endpoint, Fields,
    HttpAction, JsonTemplate, OAuth2Config, Request, Template, value_to_text,
};

/// Sends the requests of a login. It is a trait because a call may log in, and a login makes calls.
pub(super) trait LoginSender: Sync {
    fn shared(&self) -> &TransportContext;

    fn send_login_request<'a>(
        &'a self,
        identity: &'a ClientIdentity,
        call: TransportCall<'a>,
        me: Arc<Fields>,
        cookies: Option<Arc<CookieJar>>,
    ) -> BoxFuture<'a, CallResult>;
}

/// What the logins of a run have learned about the identity provider.
#[derive(Default)]
struct ProviderState {
    /// The label of the principal that got the credentials with each fingerprint.
    holders: Mutex<HashMap<u64, String>>,
    /// The token endpoint expects the client secret in the form, not in a header.
    secret_in_form: AtomicBool,
}

impl TransportState for ProviderState {}

/// Returns the cached result of `login`, or else logs in and adds those requests and their markers
/// to `observation`. `allows_expired` accepts credentials that are due for renewal.
pub(super) async fn get_credentials(
    sender: &dyn LoginSender,
    identity: &ClientIdentity,
    login: &CachedLogin,
    allows_expired: bool,
    observation: &mut Observation,
) -> LoginResult {
    if let Some(result) = login.get_cached_result(allows_expired) {
        return result;
    }
    let _guard = login.lock_login().await;
    if let Some(result) = login.get_cached_result(allows_expired) {
        return result;
    }
    let attempt = LoginAttempt {
        sender,
        provider: sender.shared().states.get_or_default(),
        identity,
        observation,
        me: Fields::clone(&identity.me()),
        cookies: login.auth.login.as_ref().map(|_| Arc::default()),
        lifetime: None,
    };
    let result = Box::pin(attempt.run(&login.auth)).await.map(Arc::new);
    login.store_result(&result);
    result
}

struct LoginAttempt<'a> {
    sender: &'a dyn LoginSender,
    provider: Arc<ProviderState>,
    identity: &'a ClientIdentity,
    observation: &'a mut Observation,
    me: Fields,
    cookies: Option<Arc<CookieJar>>,
    lifetime: Option<Duration>,
}

impl LoginAttempt<'_> {
    async fn run(mut self, auth: &Auth) -> Result<Credentials, TransportError> {
        let requested_at = Instant::now();
        if let Some(argv) = &auth.command {
            self.run_command(argv).await?;
        }
        if let Some(oauth2) = &auth.oauth2 {
            self.request_oauth2_token(oauth2).await?;
        }
        if let Some(login) = &auth.login {
            let captures = self
                .send_request(login, &RequestOverrides::default())
                .await?
                .captures;
            self.me.extend(captures.clone());
            self.identity.add_fields(captures);
        }
        if let Some(key) = &auth.jwt {
            let bindings = Bindings::default();
            let context = create_template_context(&self.me, &bindings);
            let token = jwt::sign_token(
                key,
                context,
                &jwt::create_claims(key, context, Duration::ZERO)?,
            )?;
            self.lifetime = self.lifetime.into_iter().chain([key.lifetime]).min();
            self.me.insert(TOKEN_FIELD.into(), token.into());
        }
        if auth.aws.as_ref().is_some_and(|aws| aws.role_arn.is_some()) {
            let bindings = Bindings::default();
            let context = create_template_context(&self.me, &bindings);
            self.sender
                .shared()
                .get_aws_signer(Some(auth), context, None)
                .await?;
        }
        let credentials = Credentials::new(auth, self.me, self.cookies)?
            .with_lifetime(self.lifetime, requested_at);
        if let Some(fingerprint) = credentials
            .compute_fingerprint()
            .filter(|_| uses_identity_provider(auth))
        {
            let label = &self.identity.label;
            let mut holders = lock(&self.provider.holders);
            let holder = holders.entry(fingerprint).or_insert_with(|| label.clone());
            if holder != label {
                return Err(create_login_error(format!(
                    "it returned the same credentials as for {holder}"
                )));
            }
        }
        Ok(credentials)
    }

    async fn send_request(
        &mut self,
        request: &Request,
        overrides: &RequestOverrides,
    ) -> Result<CallResult, TransportError> {
        let mut bindings = Bindings::default();
        bindings.set("request_id", uuid::Uuid::new_v4().to_string());
        let call = TransportCall {
            request,
            bindings: &bindings,
            overrides,
            commits: true,
            keep_documents: true,
        };
        let (me, cookies) = (Arc::new(self.me.clone()), self.cookies.clone());
        let mut call_result = self
            .sender
            .send_login_request(self.identity, call, me, cookies)
            .await;
        let observation = &mut call_result.observation;
        self.observation.request_count += observation.request_count;
        self.observation.byte_count += observation.byte_count;
        add_marker_matches(
            &mut self.observation.marker_matches,
            std::mem::take(&mut observation.marker_matches),
        );
        match &observation.class {
            ResponseClass::Success => {
                let stated_lifetimes = call_result
                    .documents
                    .iter()
                    .filter_map(find_stated_lifetime);
                self.lifetime = stated_lifetimes.chain(self.lifetime).min();
                Ok(call_result)
            }
            ResponseClass::Refused => {
                self.observation.status = observation.status;
                Err(TransportError::LoginRefused)
            }
            ResponseClass::Failed(
                fault @ (TransportError::Stopped | TransportError::LoginFailed(_)),
            ) => Err(fault.clone()),
            _ => Err(create_login_error(observation.to_string())),
        }
    }

    /// The command prints a token, or JSON that contains one.
    async fn run_command(&mut self, argv: &[Template]) -> Result<(), TransportError> {
        let command = CommandAction {
            argv: argv.to_vec(),
            json: None,
            env: Vec::new(),
        };
        let output_capture = Capture {
            name: TOKEN_FIELD.into(),
            source: CaptureSource::Body,
            regex: None,
            is_url: false,
        };
        let request = create_internal_request(Action::Command(command), vec![output_capture]);
        let call_result = self
            .send_request(&request, &RequestOverrides::default())
            .await?;
        let text = call_result
            .captures
            .get(TOKEN_FIELD)
            .and_then(Value::as_str);
        self.store_token(find_token(&call_result).or(text))
    }

    /// Providers expect the client secret either in the form or in a header, so a refusal is
    /// retried with the other.
    async fn request_oauth2_token(&mut self, oauth2: &OAuth2Config) -> Result<(), TransportError> {
        let in_form = self.provider.secret_in_form.load(Ordering::Relaxed);
        let mut call_result = self.post_grant(oauth2, in_form).await;
        if matches!(call_result, Err(TransportError::LoginRefused))
            && oauth2.client_secret.is_some()
        {
            call_result = self.post_grant(oauth2, !in_form).await;
            if call_result.is_ok() {
                self.provider
                    .secret_in_form
                    .store(!in_form, Ordering::Relaxed);
                self.observation.status = None;
            }
        }
        self.store_token(find_token(&call_result?))
    }

    async fn post_grant(
        &mut self,
        oauth2: &OAuth2Config,
        secret_in_form: bool,
    ) -> Result<CallResult, TransportError> {
        let create_field =
            |name: &str, value: &Template| (name.to_owned(), JsonTemplate::Text(value.clone()));
        let mut form: Vec<_> = oauth2
            .form
            .iter()
            .map(|(name, value)| create_field(name, value))
            .collect();
        if !form.iter().any(|(name, _)| name == "grant_type") {
            form.push((
                "grant_type".into(),
                JsonTemplate::Literal("client_credentials".into()),
            ));
        }
        form.extend(
            oauth2
                .scope
                .iter()
                .map(|scope| create_field("scope", scope)),
        );
        let mut overrides = RequestOverrides::default();
        match &oauth2.client_secret {
            Some(secret) if !secret_in_form => {
                let bindings = Bindings::default();
                let encode = |part: &Template| {
                    let text = part.render_text(create_template_context(&self.me, &bindings))?;
                    Ok::<String, TransportError>(byte_serialize(text.trim().as_bytes()).collect())
                };
                let header = format_basic_auth(&encode(&oauth2.client_id)?, &encode(secret)?);
                overrides.headers.push(("authorization".into(), header));
            }
            secret => {
                form.push(create_field("client_id", &oauth2.client_id));
                form.extend(
                    secret
                        .iter()
                        .map(|secret| create_field("client_secret", secret)),
                );
            }
        }
        overrides
            .headers
            .push(("accept".into(), "application/json".into()));
        let http = HttpAction {
            method: http::Method::POST,
            endpoint: Endpoint {
                url: oauth2.token_url.clone(),
                query: Vec::new(),
                headers: Vec::new(),
            },
            body: Some(BodyTemplate::Form(form)),
        };
        self.send_request(
            &create_internal_request(Action::Http(http), Vec::new()),
            &overrides,
        )
        .await
    }

    fn store_token(&mut self, token: Option<&str>) -> Result<(), TransportError> {
        let token = token.map(str::trim).filter(|token| !token.is_empty());
        let token = token.ok_or_else(|| create_login_error("it returned no token".into()))?;
        self.me.insert(TOKEN_FIELD.into(), token.into());
        Ok(())
    }
}

fn create_login_error(cause: String) -> TransportError {
    TransportError::LoginFailed(cause.into())
}

fn find_token(call_result: &CallResult) -> Option<&str> {
    let document = call_result.documents.first()?;
    let mut fields = ["access_token", "accessToken", "token"].into_iter();
    fields
        .find_map(|name| document[name].as_str())
        .or(document.as_str())
}

/// Finds `expires_in` at any depth, ignoring case and underscores.
fn find_stated_lifetime(document: &Value) -> Option<Duration> {
    document.as_object()?.iter().find_map(|(name, value)| {
        if name.replace('_', "").eq_ignore_ascii_case("expiresin") {
            let lifetime = Duration::try_from_secs_f64(value_to_text(value).parse().ok()?).ok();
            lifetime.filter(|lifetime| !lifetime.is_zero())
        } else {
            find_stated_lifetime(value)
        }
    })
}
