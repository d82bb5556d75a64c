//! Runs the steps, pages, polls and retries of a call, for every transport.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::admission::AdmissionPolicy;
use super::admission::headers::parse_allowance;
use super::attempt::AttemptContext;
use super::body_error;
use super::body_reader::ParseOptions;
use super::call::{CallResult, RequestOverrides, TransportCall};
use super::capabilities::RequestCapabilities;
use super::context::TransportContext;
use super::forgery::forge_credentials;
use super::identity::ClientIdentity;
use super::login::{LoginSender, get_credentials};
use super::login_cache::CachedLogin;
use super::paging::{NextPage, Paginator};
use super::registry::select_transport;
use super::render::create_template_context;
use super::response::{AttemptResponse, add_marker_matches};
use super::transcribe::transcribe_attempt;
use crate::auth::{CookieJar, Credentials, TOKEN_FIELD};
use crate::history::{ResponseClass, TransportError};
use crate::scenario::{Auth, Binding, Bindings, CaptureSource, Fields, Principals, Step};

/// The limit on the total size of the documents and bodies that one call keeps.
const MAX_DOCUMENT_BYTES: u64 = 8 << 20;
/// The delay between polls grows by half each time, from the minimum to the maximum.
const MIN_POLL_DELAY: Duration = Duration::from_millis(25);
const MAX_POLL_DELAY: Duration = Duration::from_secs(2);

/// Runs the requests of a login like any other call.
pub(super) struct CallExecutor<'a, P> {
    pub shared: &'a TransportContext,
    pub admission: &'a P,
}

impl<P: AdmissionPolicy> LoginSender for CallExecutor<'_, P> {
    fn shared(&self) -> &TransportContext {
        self.shared
    }

    fn send_login_request<'a>(
        &'a self,
        identity: &'a ClientIdentity,
        call: TransportCall<'a>,
        me: Arc<Fields>,
        cookies: Option<Arc<CookieJar>>,
    ) -> BoxFuture<'a, CallResult> {
        let mut execution =
            CallExecution::new(self.shared, identity, call, self.admission).with_me(me);
        execution.cookie_jar = cookies;
        Box::pin(execution.run())
    }
}

pub(super) struct CallExecution<'a, P> {
    shared: &'a TransportContext,
    identity: &'a ClientIdentity,
    call: TransportCall<'a>,
    admission: &'a P,
    /// Replaces the identity's `me`.
    me: Option<Arc<Fields>>,
    /// Set if this call is a login: stores its cookies.
    cookie_jar: Option<Arc<CookieJar>>,
    /// Set if this call is the logout of this auth.
    logout_auth: Option<Arc<Auth>>,
    bindings: Cow<'a, Bindings>,
    /// The URL of the current page, when paging by URL.
    page_url: Option<String>,
    /// How long rate limits have delayed the current poll. It does not count against the timeout.
    admission_wait: Duration,
    call_result: CallResult,
}

/// The credentials of one attempt.
struct AttemptCredentials {
    login: Option<Arc<CachedLogin>>,
    legitimate: Arc<Credentials>,
    forged: Option<Credentials>,
}

impl<'a, P: AdmissionPolicy> CallExecution<'a, P> {
    pub fn new(
        shared: &'a TransportContext,
        identity: &'a ClientIdentity,
        call: TransportCall<'a>,
        admission: &'a P,
    ) -> Self {
        Self {
            shared,
            identity,
            call,
            admission,
            me: None,
            cookie_jar: None,
            logout_auth: call.overrides.logout_auth.clone(),
            bindings: Cow::Borrowed(call.bindings),
            page_url: None,
            admission_wait: Duration::ZERO,
            call_result: CallResult::default(),
        }
    }

    pub fn with_me(mut self, me: Arc<Fields>) -> Self {
        self.me = Some(me);
        self
    }

    pub async fn run(mut self) -> CallResult {
        if let Err(fault) = self.run_steps().await {
            self.call_result.observation.class = ResponseClass::Failed(fault);
        }
        self.call_result
    }

    async fn run_steps(&mut self) -> Result<(), TransportError> {
        self.check_overrides().await?;
        let Some((last, earlier_steps)) = self.call.request.steps.split_last() else {
            return Ok(());
        };
        for step in earlier_steps {
            let overrides = RequestOverrides {
                abort_after: None,
                resume_after: None,
                uses_min_page_size: self.call.overrides.uses_min_page_size && step.paging.is_some(),
                ..self.call.overrides.clone()
            };
            Box::pin(self.run_step(step, &overrides, false)).await?;
            if self.call_result.observation.class != ResponseClass::Success {
                return Ok(());
            }
        }
        self.run_step(last, self.call.overrides, true).await
    }

    /// Fails if an override cannot be sent. Without it an attack request would be a legitimate one,
    /// whose response proves nothing.
    async fn check_overrides(&mut self) -> Result<(), TransportError> {
        let TransportCall {
            request, overrides, ..
        } = self.call;
        let reads_token = || {
            let mut variables = request
                .list_templates()
                .into_iter()
                .flat_map(|template| template.iter_variables());
            variables.any(|variable| variable.strip_prefix("me.") == Some(TOKEN_FIELD))
        };
        let sends_credentials = |step: &Step| {
            step.auth.is_some()
                && (select_transport(&step.action)
                    .get_capabilities()
                    .sends_credentials
                    || reads_token())
        };
        let reason = if overrides.forgery.is_some() && !request.steps.iter().any(sends_credentials)
        {
            "the request sends no credentials to forge: add `auth`"
        } else if overrides.abort_after.is_some()
            && !RequestCapabilities::from_request(request).can_abort
        {
            "only an HTTP request can be aborted"
        } else if overrides.session_owner.is_some()
            && !RequestCapabilities::from_request(request).has_protocol_session
        {
            "only MCP over HTTP has a session id to reuse"
        } else if !overrides.adds_values() || Box::pin(self.applies_overrides()).await? {
            return Ok(());
        } else if overrides.duplicate_fields.is_some() {
            "no query, header or top-level body field names a slot, so none can be repeated"
        } else {
            "the request has no free header, query or body field that could carry the claim"
        };
        Err(TransportError::Unsendable(reason.into()))
    }

    async fn applies_overrides(&mut self) -> Result<bool, TransportError> {
        let TransportCall {
            request, overrides, ..
        } = self.call;
        let mut bindings = Cow::Borrowed(self.call.bindings);
        for step in &request.steps {
            let attempt_credentials = self.get_attempt_credentials(step).await?;
            let attempt = self.create_attempt(step, overrides, &attempt_credentials, &bindings);
            let mut renderer = attempt.create_renderer();
            renderer.is_trial = true;
            select_transport(&step.action).prepare(&mut renderer, &attempt.credentials.headers)?;
            if renderer.has_applied_override {
                return Ok(true);
            }
            for capture in &step.captures {
                bindings.to_mut().set(capture.name.clone(), "unknown");
            }
        }
        Ok(false)
    }

    async fn run_step(
        &mut self,
        step: &Step,
        overrides: &RequestOverrides,
        is_last: bool,
    ) -> Result<(), TransportError> {
        let mut captures = Fields::new();
        let mut paginator = Paginator::new(self.call, step);
        self.page_url = paginator.get_start_url();
        loop {
            let mut response = self.poll_until_ready(step, overrides).await?;
            match &response.outcome {
                ResponseClass::Success => {}
                ResponseClass::Refused | ResponseClass::ServerError
                    if paginator.is_past_first_page() =>
                {
                    return Err(TransportError::UnreadPages);
                }
                _ => return Ok(()),
            }
            for capture in &step.captures {
                if !captures.contains_key(&capture.name) {
                    captures.extend(
                        response
                            .extract_capture(capture)
                            .map(|value| (capture.name.clone(), value)),
                    );
                }
            }
            self.call_result.captures.extend(captures.clone());
            let next_page = paginator.find_next_page(&response);
            if is_last {
                self.store_page(&mut response)?;
            }
            let kept_byte_count: usize = self.call_result.bodies.iter().map(Vec::len).sum();
            if kept_byte_count < MAX_DOCUMENT_BYTES as usize {
                self.call_result
                    .bodies
                    .push(std::mem::take(&mut response.body));
            }
            let cursor = match next_page? {
                None => break,
                Some(NextPage::Url(url)) => self.page_url.insert(url).as_str().into(),
                Some(NextPage::Cursor(cursor)) => {
                    self.bindings.to_mut().set("cursor", cursor.clone());
                    cursor
                }
            };
            self.call_result.cursors.push(cursor);
        }
        let is_optional = is_last && !self.call.commits;
        for name in step.captures.iter().map(|capture| &capture.name) {
            match overrides.pinned_captures.get(name).or(captures.get(name)) {
                Some(value) if !is_last => self.bind_capture(name, value),
                None if !is_optional => {
                    return Err(TransportError::MissingCapture(name.as_str().into()));
                }
                _ => {}
            }
        }
        if !is_last && paginator.is_past_first_page() {
            let start = self.call.bindings.get("cursor").cloned();
            self.bindings
                .to_mut()
                .set("cursor", start.unwrap_or(Binding::Absent));
        }
        Ok(())
    }

    /// Binds a capture for the later steps. In a login or `setup`, it is also added to `me`.
    fn bind_capture(&mut self, name: &str, value: &Value) {
        self.bindings.to_mut().set(name.to_owned(), value.clone());
        let is_setup = matches!(&self.shared.scenario.principals, Principals::Generated(generate)
        if generate.setup.as_ref().is_some_and(|setup| std::ptr::eq(setup, self.call.request)));
        if is_setup || self.cookie_jar.is_some() {
            let me = self.me.get_or_insert_with(|| self.identity.me());
            Arc::make_mut(me).insert(name.to_owned(), value.clone());
        }
    }

    fn store_page(&mut self, response: &mut AttemptResponse) -> Result<(), TransportError> {
        let call_result = &mut self.call_result;
        call_result.observation.record_count = call_result
            .observation
            .record_count
            .saturating_add(response.record_count);
        call_result
            .record_owners
            .append(&mut response.record_owners);
        call_result.event_id = call_result.event_id.take().or(response.event_id.take());
        call_result.etag = call_result
            .etag
            .take()
            .or_else(|| response.get_header("etag").map(str::to_owned));
        if self.call.keep_documents {
            if call_result.observation.byte_count > MAX_DOCUMENT_BYTES {
                return Err(TransportError::TooLarge);
            }
            call_result
                .documents
                .extend(response.documents.drain(..).next());
        }
        Ok(())
    }

    async fn poll_until_ready(
        &mut self,
        step: &Step,
        overrides: &RequestOverrides,
    ) -> Result<AttemptResponse, TransportError> {
        let (started_at, mut delay) = (Instant::now(), MIN_POLL_DELAY);
        self.admission_wait = Duration::ZERO;
        loop {
            let mut response = self.send_with_retries(step, overrides).await?;
            if response.outcome != ResponseClass::Success
                || step
                    .until
                    .iter()
                    .all(|expected| response.matches_condition(expected))
            {
                return Ok(response);
            }
            // Some targets refuse with status 200, and further polls would get the same response.
            let error = (response.events().last())
                .and_then(|event| body_error::classify_event("", event, true));
            if let Some((ResponseClass::Refused, _)) = error {
                response.outcome = ResponseClass::Refused;
                self.call_result.observation.class = ResponseClass::Refused;
                return Ok(response);
            }
            drop(response);
            if started_at.elapsed().saturating_sub(self.admission_wait) + delay > step.timeout {
                return Err(TransportError::PollTimeout);
            }
            tokio::time::sleep(delay).await;
            delay = delay.mul_f32(1.5).min(MAX_POLL_DELAY);
        }
    }

    /// Sends one request, and retries it as long as the admission policy allows.
    async fn send_with_retries(
        &mut self,
        step: &Step,
        overrides: &RequestOverrides,
    ) -> Result<AttemptResponse, TransportError> {
        let transport = select_transport(&step.action);
        let mut may_log_in = overrides.forgery.is_none() && !overrides.keep_credentials;
        let (mut attempt_count, mut has_logged_in) = (0, false);
        loop {
            // A forgery that cannot be created must not consume the rate limit or the request
            // budget.
            if overrides.forgery.is_some() && attempt_count == 0 {
                self.get_attempt_credentials(step).await?;
            }
            let wait_start = Instant::now();
            if !self.admission.admit_request().await {
                return Err(TransportError::Stopped);
            }
            self.admission_wait += wait_start.elapsed();
            // After admission, because a short-lived token could expire during that wait.
            let attempt_credentials = self.get_attempt_credentials(step).await?;
            let attempt =
                self.create_attempt(step, overrides, &attempt_credentials, &self.bindings);
            let mut response = transport
                .send(&attempt)
                .await
                .unwrap_or_else(AttemptResponse::from);
            // A polled stream ends early by design.
            if step.until.is_empty() && !transport.get_capabilities().checks_final_message {
                (self.shared.terminated_steps).check_terminator(step, &mut response);
            }
            if step
                .retry_if
                .iter()
                .any(|expected| response.matches_condition(expected))
            {
                response.record_failure(TransportError::Throttled);
            } else if let Some(condition) = &step.gone_if {
                response.apply_gone_condition(condition);
            }
            transcribe_attempt(&attempt, &response);
            let allowance = parse_allowance(&response.headers);
            (self.admission).record_response(&response.outcome, response.status, allowance);
            self.record_response(&mut response);
            if let (Some(401), Some(login)) = (response.status, &attempt_credentials.login) {
                if has_logged_in {
                    login.record_futile_login();
                } else if std::mem::take(&mut may_log_in)
                    && login.record_unauthorized(&attempt_credentials.legitimate)
                {
                    has_logged_in = true;
                    continue;
                }
            }
            attempt_count += 1;
            let delay = match &response.outcome {
                ResponseClass::Success | ResponseClass::Refused => None,
                ResponseClass::Failed(
                    TransportError::Aborted
                    | TransportError::Stopped
                    | TransportError::Unsendable(_),
                ) => None,
                outcome => {
                    self.admission
                        .get_retry_delay(attempt_count, outcome, response.retry_after)
                }
            };
            let Some(delay) = delay else {
                return Ok(response);
            };
            drop(response);
            tokio::time::sleep(delay).await;
        }
    }

    async fn get_attempt_credentials(
        &mut self,
        step: &Step,
    ) -> Result<AttemptCredentials, TransportError> {
        let overrides = self.call.overrides;
        let Some(auth) = self.logout_auth.as_ref().or(step.auth.as_ref()) else {
            let legitimate = Credentials {
                me: self.identity.me(),
                cookies: self.cookie_jar.clone(),
                ..Credentials::default()
            };
            return Ok(AttemptCredentials {
                login: None,
                legitimate: Arc::new(legitimate),
                forged: None,
            });
        };
        let login = self.identity.logins.get_login(auth);
        let observation = &mut self.call_result.observation;
        let executor = CallExecutor {
            shared: self.shared,
            admission: self.admission,
        };
        let allows_expired = overrides.keep_credentials;
        let legitimate = get_credentials(
            &executor,
            self.identity,
            &login,
            allows_expired,
            observation,
        )
        .await?;
        let forged = match &overrides.forgery {
            Some(forgery) => {
                Some(Box::pin(forge_credentials(forgery, auth, &legitimate, &executor)).await?)
            }
            None => None,
        };
        Ok(AttemptCredentials {
            login: Some(login),
            legitimate,
            forged,
        })
    }

    fn create_attempt<'e>(
        &'e self,
        step: &'e Step,
        overrides: &'e RequestOverrides,
        attempt_credentials: &'e AttemptCredentials,
        bindings: &'e Bindings,
    ) -> AttemptContext<'e> {
        let credentials = attempt_credentials
            .forged
            .as_ref()
            .unwrap_or(&attempt_credentials.legitimate);
        // A logout response clears the cookie, which the replay after the logout must still send.
        let keeps_cookies = self.logout_auth.is_none() && !overrides.keep_credentials;
        let cookie_jar = self.cookie_jar.as_ref().or(credentials.cookies.as_ref());
        AttemptContext {
            shared: self.shared,
            identity: self.identity,
            call: self.call,
            step,
            context: create_template_context(self.me.as_ref().unwrap_or(&credentials.me), bindings),
            overrides,
            credentials,
            legitimate_credentials: &attempt_credentials.legitimate,
            page_url: self.page_url.as_deref(),
            cookie_jar: cookie_jar.filter(|_| keeps_cookies).map(Arc::as_ref),
            parse_options: get_parse_options(self.call, step),
            admission: self.admission,
        }
    }

    fn record_response(&mut self, response: &mut AttemptResponse) {
        let observation = &mut self.call_result.observation;
        let is_unsent = matches!(
            response.outcome,
            ResponseClass::Failed(TransportError::Unsendable(_) | TransportError::Stopped)
        );
        observation.request_count += response.earlier_request_count + u32::from(!is_unsent);
        observation.server_error_count += u32::from(response.outcome == ResponseClass::ServerError);
        observation.byte_count += response.byte_count;
        observation.class = response.outcome.clone();
        observation.status = response.status;
        observation.code = response.code.take();
        observation.is_html = response.is_html;
        add_marker_matches(
            &mut observation.marker_matches,
            response.marker_matches.drain(..),
        );
        self.call_result.open_connection = response.open_connection.take();
        self.call_result.first_byte_time = response.first_byte_time;
        self.call_result.service_request_id = response
            .service_request_id
            .or(self.call_result.service_request_id);
    }
}

fn get_parse_options(call: TransportCall<'_>, step: &Step) -> ParseOptions {
    let capabilities = select_transport(&step.action).get_capabilities();
    let is_json_path = |source: &CaptureSource| matches!(source, CaptureSource::Path(_));
    ParseOptions {
        needs_document: call.keep_documents
            || capabilities.needs_document
            || step.paging.is_some()
            || !step.until.is_empty()
            || !step.retry_if.is_empty()
            || step.gone_if.is_some()
            || step
                .captures
                .iter()
                .any(|capture| is_json_path(&capture.source)),
        reassembles_text: call.request.uses_model || capabilities.reads_task_state,
        is_generated: call.request.uses_model && !capabilities.reads_task_state,
    }
}
