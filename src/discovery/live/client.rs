//! Sends drafts as one of the principals.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::pacer::{Pacer, RequestPolicy};
use crate::canary::Marker;
use crate::catalog::BodyEncoding;
use crate::discovery::drafting::request::RequestDraft;
use crate::discovery::error::DiscoveryError;
use crate::history::{Observation, ResponseClass, TransportError};
use crate::scenario::{
    Action, Bindings, BodyTemplate, Endpoint, Fields, HttpAction, JsonTemplate, MultipartTemplate,
    Principal, Request, Scenario, Template, value_to_text,
};
use crate::transport::{
    CallResult, PrincipalClient, RequestOverrides, TranscriptMode, TransportCall, TransportContext,
};

/// A read that takes longer is probably a stream.
const READ_TIMEOUT: Duration = Duration::from_secs(15);
const MODEL_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Account {
    pub principal: Principal,
    pub client: Arc<PrincipalClient>,
}

#[derive(Default)]
pub struct Response {
    pub observation: Observation,
    /// Of the first page, or of the error.
    pub body: Vec<u8>,
    /// The body as JSON. For a stream, it is the first event that is an object.
    pub json: Value,
    pub location: Option<Value>,
}

impl Response {
    pub fn from_error(error: TransportError) -> Self {
        Self {
            observation: Observation::from_error(error),
            ..Self::default()
        }
    }

    pub fn is_success(&self) -> bool {
        self.observation.class == ResponseClass::Success && !self.observation.is_html
    }

    /// True if the request had no effect.
    pub fn is_rejected(&self) -> bool {
        use TransportError::{Connect, Stopped, Throttled, Unsendable};
        matches!(
            self.observation.class,
            ResponseClass::Refused
                | ResponseClass::Failed(Connect | Stopped | Throttled | Unsendable(_))
        )
    }

    pub fn has_status(&self, statuses: &[u16]) -> bool {
        self.observation
            .status
            .is_some_and(|status| statuses.contains(&status))
    }

    pub fn contains_any(&self, markers: &[Marker]) -> bool {
        markers
            .iter()
            .any(|marker| self.observation.contains_marker(*marker))
    }
}

pub struct Client {
    pub context: Arc<TransportContext>,
    pub pacer: Pacer,
    pub accounts: Vec<Account>,
    /// The bodies of the errors of requests in flight, by request id.
    error_bodies: RefCell<HashMap<String, Vec<u8>>>,
}

impl Client {
    /// `scenario` is an accounts file with its placeholder store.
    pub fn new(scenario: Scenario, run_id: String, pacer: Pacer) -> Result<Self, DiscoveryError> {
        let mut context =
            TransportContext::new(Arc::new(scenario), run_id).map_err(DiscoveryError::Input)?;
        if let Some(context) = Arc::get_mut(&mut context) {
            context.transcripts.mode = TranscriptMode::All;
        }
        Ok(Self {
            context,
            pacer,
            accounts: Vec::new(),
            error_bodies: RefCell::default(),
        })
    }

    pub fn scenario(&self) -> &Scenario {
        &self.context.scenario
    }

    pub fn add_account(&mut self, principal: Principal) {
        let client = PrincipalClient::new(self.context.clone(), &principal);
        self.accounts.push(Account { principal, client });
    }

    /// The request whose URL is the base URL with a slash, and which has the top-level `auth`.
    fn get_placeholder_request(&self) -> &Request {
        &self.scenario().stores[0].write
    }

    pub fn get_base_url(&self) -> Template {
        match &self.get_placeholder_request().steps[0].action {
            Action::Http(action) => action.endpoint.url.clone(),
            _ => Template::from_literal(""),
        }
    }

    /// Sends the first step of `draft`. The account's own slots fill those that `variables` lacks.
    pub async fn send_draft(
        &self,
        account: usize,
        draft: &RequestDraft,
        variables: &Fields,
    ) -> Response {
        let mut all_variables = self.accounts[account].principal.slots.clone();
        all_variables.extend(variables.clone());
        all_variables.insert("request_id".into(), uuid::Uuid::new_v4().to_string().into());
        all_variables.insert("now".into(), jiff::Timestamp::now().to_string().into());
        let Some(concrete) = draft.substitute(&all_variables) else {
            return Response::from_error(TransportError::Unsendable(
                "a variable has no value".into(),
            ));
        };
        let url = self
            .get_base_url()
            .with_suffix(Template::from_literal(&concrete.path[1..]));
        let mut request = self.build_request(&concrete, url);
        request.uses_model = draft.uses_model();
        let timeout = &mut request.steps[0].timeout;
        match draft.method.as_str() {
            _ if draft.uses_model() => *timeout = MODEL_TIMEOUT.max(*timeout),
            "GET" => *timeout = self.scenario().api.timeout.unwrap_or(READ_TIMEOUT),
            _ => {}
        }
        let response = self
            .send_for_response(account, &request, draft.method == "GET")
            .await;
        tracing::debug!(method = draft.method, path = draft.path, account, result = %response.observation, markers = response.observation.marker_matches.len());
        response
    }

    fn build_request(&self, draft: &RequestDraft, url: Template) -> Request {
        let to_text = |value: &Value| Template::from_literal(value_to_text(value));
        let to_pairs = |fields: &Fields| {
            Vec::from_iter(
                fields
                    .iter()
                    .map(|(name, value)| (name.clone(), JsonTemplate::Literal(value.clone()))),
            )
        };
        let to_part = |part: &Value| MultipartTemplate {
            filename: part.get("filename").map(to_text),
            content_type: part["content_type"].as_str().map(String::from),
            content: to_text(part.get("content").unwrap_or(part)),
        };
        let body = draft
            .body
            .as_ref()
            .map(|(encoding, body)| match (encoding, body) {
                (BodyEncoding::Form, Value::Object(fields)) => BodyTemplate::Form(to_pairs(fields)),
                (BodyEncoding::Multipart, Value::Object(fields)) => BodyTemplate::Multipart(
                    fields
                        .iter()
                        .map(|(name, part)| (name.clone(), to_part(part)))
                        .collect(),
                ),
                (BodyEncoding::Raw, _) => BodyTemplate::Text(to_text(body)),
                _ => BodyTemplate::Json(JsonTemplate::Literal(body.clone())),
            });
        let mut request = self.get_placeholder_request().clone();
        request.steps[0].action = Action::Http(HttpAction {
            method: draft.method.parse().unwrap_or_default(),
            endpoint: Endpoint {
                url,
                query: to_pairs(&draft.query),
                headers: draft
                    .headers
                    .iter()
                    .map(|(name, value)| (name.clone(), to_text(value)))
                    .collect(),
            },
            body,
        });
        request
    }

    async fn send_for_response(
        &self,
        account: usize,
        request: &Request,
        is_repeatable: bool,
    ) -> Response {
        // Without `commits`, a response need not have the `Location` that the request captures.
        let (mut result, error_body) = self
            .send_request(account, request, false, is_repeatable)
            .await;
        let body = result.bodies.drain(..).next().unwrap_or(error_body);
        let first_event = || {
            result
                .documents
                .first()?
                .as_array()?
                .iter()
                .find(|event| event.is_object())
                .cloned()
        };
        Response {
            json: serde_json::from_slice(&body)
                .ok()
                .or_else(first_event)
                .unwrap_or_default(),
            location: result.captures.remove("location"),
            observation: result.observation,
            body,
        }
    }

    /// Returns the result, and the body of the last response if that was an error.
    pub async fn send_request(
        &self,
        account: usize,
        request: &Request,
        commits: bool,
        is_repeatable: bool,
    ) -> (CallResult, Vec<u8>) {
        let (account, request_id) = (&self.accounts[account], uuid::Uuid::new_v4().to_string());
        let mut bindings = Bindings::default();
        bindings.set_all(&account.principal.slots);
        bindings.set("request_id", request_id.clone());
        let call = TransportCall {
            request,
            bindings: &bindings,
            overrides: &RequestOverrides::default(),
            commits,
            keep_documents: request.uses_model,
        };
        let policy = RequestPolicy {
            pacer: &self.pacer,
            is_repeatable,
        };
        let _permit = self.pacer.permits.acquire().await;
        let result = account.client.send_call(call, &policy).await;
        self.pacer.record_outcome(&result.observation.class);
        let mut error_bodies = self.error_bodies.borrow_mut();
        let transcripts = self.context.transcripts.take_transcripts().into_iter();
        error_bodies.extend(
            transcripts
                .filter(|transcript| transcript.observation.class != ResponseClass::Success)
                .map(|transcript| (transcript.request_id, transcript.body)),
        );
        (result, error_bodies.remove(&request_id).unwrap_or_default())
    }

    /// Logs an account in, and adopts the ids that its login returns.
    pub async fn log_in(&mut self, account: usize) -> Result<(), DiscoveryError> {
        let policy = RequestPolicy {
            pacer: &self.pacer,
            is_repeatable: true,
        };
        let Account { principal, client } = &mut self.accounts[account];
        let result = client.log_in(&policy).await;
        principal.slots.extend(result.captures);
        match result.observation.class {
            ResponseClass::Success => Ok(()),
            _ => Err(DiscoveryError::Target(format!(
                "{} cannot log in: {}",
                principal.label, result.observation
            ))),
        }
    }
}
