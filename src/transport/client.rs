//! Sends calls as one principal.

use std::sync::Arc;
use std::time::Duration;

use super::admission::{AdmissionPolicy, NoRetries};
use super::call::{CallResult, RequestOverrides, TransportCall};
use super::context::TransportContext;
use super::execution::{CallExecution, CallExecutor};
use super::identity::{ClientIdentity, HasIdentity};
use super::login::get_credentials;
use super::redact::redact_call;
use super::sinks::search_sink;
use super::state::CloseRequest;
use crate::history::{Observation, RedactedRequest, ResponseClass};
use crate::scenario::{Bindings, Fields, Principal, Sink};

/// A server that does not respond in this time is left to expire the session.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// One principal's client. No other principal shares its credentials, cookies or connections.
pub struct PrincipalClient {
    shared: Arc<TransportContext>,
    identity: ClientIdentity,
    /// The fields of `me` that are not secret.
    slots: Fields,
}

impl HasIdentity for PrincipalClient {
    fn identity(&self) -> &ClientIdentity {
        &self.identity
    }
}

impl PrincipalClient {
    /// Credentials and connections are created on first use.
    pub fn new(shared: Arc<TransportContext>, principal: &Principal) -> Arc<Self> {
        let mut me = principal.slots.clone();
        me.extend(principal.secrets.clone());
        Arc::new(Self {
            shared,
            identity: ClientIdentity::new(principal.label.clone(), me),
            slots: principal.slots.clone(),
        })
    }

    /// Adds `fields`, such as the captures of `setup`, to `me.*`.
    pub fn add_fields(&self, fields: Fields) {
        if !fields.is_empty() {
            self.identity.add_fields(fields);
            self.clear_credentials();
        }
    }

    /// Gets credentials for the scenario's top-level auth. The result has the login's `tenant` and
    /// `actor` captures.
    pub async fn log_in(&self, admission: &impl AdmissionPolicy) -> CallResult {
        let mut call_result = CallResult::default();
        let Some(auth) = &self.shared.scenario.auth else {
            return call_result;
        };
        let login = self.identity.logins.get_login(auth);
        let observation = &mut call_result.observation;
        let executor = CallExecutor {
            shared: &self.shared,
            admission,
        };
        match get_credentials(&executor, &self.identity, &login, false, observation).await {
            Ok(credentials) => {
                let captures = auth.login.iter().flat_map(|login| login.iter_captures());
                for name in captures.map(|capture| &capture.name) {
                    if let ("tenant" | "actor", Some(value)) =
                        (name.as_str(), credentials.me.get(name))
                    {
                        call_result.captures.insert(name.clone(), value.clone());
                    }
                }
            }
            Err(fault) => observation.class = ResponseClass::Failed(fault),
        }
        call_result
    }

    /// Sends a request with all its steps, pages and retries, and scans every response. A request
    /// marked `as: operator` uses the operator's credentials, with this principal as `me.*`.
    pub async fn send_call(
        &self,
        call: TransportCall<'_>,
        admission: &impl AdmissionPolicy,
    ) -> CallResult {
        let execution = if call.request.as_operator {
            CallExecution::new(&self.shared, &self.shared.operator, call, admission)
                .with_me(self.identity.me())
        } else {
            CallExecution::new(&self.shared, &self.identity, call, admission)
        };
        execution.run().await
    }

    /// Drops the credentials, so that the next call gets new ones.
    pub fn clear_credentials(&self) {
        self.identity.logins.clear_results();
    }

    /// Formats `call` for a report, without secrets. Sends nothing.
    pub fn redact_call(&self, call: TransportCall<'_>) -> RedactedRequest {
        redact_call(
            &self.shared.scenario,
            &self.identity.me(),
            &self.slots,
            call,
        )
    }

    /// Scans a sink for markers. The boolean is true if it contains any of `controls`.
    pub async fn search_sink(
        &self,
        sink: &Sink,
        bindings: &Bindings,
        controls: &[String],
    ) -> (Observation, bool) {
        let result = search_sink(&self.shared, &self.identity.me(), sink, bindings, controls).await;
        result.unwrap_or_else(|fault| (Observation::from_error(fault), false))
    }

    /// Closes this principal's protocol sessions, child processes and idle connections.
    pub async fn close(&self, admission: &impl AdmissionPolicy) {
        // The identity's state goes first, because its close requests use pooled connections.
        for states in [&self.identity.states, &self.shared.states] {
            for CloseRequest { request, headers } in states.close_all(self.identity.id).await {
                let overrides = RequestOverrides {
                    headers,
                    timeout: Some(CLOSE_TIMEOUT),
                    ..RequestOverrides::default()
                };
                let call = TransportCall {
                    request: &request,
                    bindings: &Bindings::default(),
                    overrides: &overrides,
                    commits: true,
                    keep_documents: false,
                };
                self.send_call(call, &NoRetries(admission)).await;
            }
        }
    }
}
