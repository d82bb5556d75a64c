//! Clients for two principals of a scenario that has one read path.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::canary::{Marker, TenantDigest};
use crate::history::ResponseClass;
use crate::scenario::{Binding, Bindings, Principals, Scenario};
use crate::transport::{
    AdmissionPolicy, CallResult, PrincipalClient, RequestOverrides, TransportCall, TransportContext,
};

const TWO_ACCOUNTS: &str = "
principals:
  - { tenant: acme, actor: alice, secrets: { password: alice-password } }
  - { tenant: acme, actor: bob, secrets: { password: bob-password } }
";

pub const JWT: &str = "auth: { jwt: { key: a-test-key-that-is-long-enough-to-use, claims: { sub: '{{ me.actor }}', aud: notes } } }";

pub fn create_marker() -> Marker {
    Marker::generate(TenantDigest::from_tenant("acme"))
}

/// Admits every request, and allows three attempts with no delay.
pub struct ImmediateRetries;

impl AdmissionPolicy for ImmediateRetries {
    async fn admit_request(&self) -> bool {
        true
    }

    fn get_retry_delay(
        &self,
        attempt_count: u32,
        _: &ResponseClass,
        _: Option<Duration>,
    ) -> Option<Duration> {
        (attempt_count < 3).then_some(Duration::ZERO)
    }
}

pub struct Harness {
    scenario: Arc<Scenario>,
    pub alice: Arc<PrincipalClient>,
    pub bob: Arc<PrincipalClient>,
    pub bindings: Bindings,
}

impl Harness {
    /// `read` is one read path in YAML flow style. `top_level_keys` is added to the scenario.
    pub fn new(url: &str, top_level_keys: &str, read: &str) -> Self {
        let text = format!(
            "version: 1\nbase_url: {url}\n{TWO_ACCOUNTS}\n{top_level_keys}
stores:
  notes:
    scope: actor
    namespace: '/t/{{{{ tenant }}}}/'
    write: {{ http: POST /notes, body: '{{{{ canary }}}}', capture: {{ id: $.id }} }}
    read:
      path: {read}
"
        );
        let scenario = Scenario::parse(&text, Path::new("harness.yaml"), &|_| None);
        let scenario = Arc::new(scenario.unwrap_or_else(|error| panic!("{error}")));
        let shared = TransportContext::new(scenario.clone(), "r1".into()).unwrap();
        let Principals::Listed(listed) = &scenario.principals else {
            unreachable!()
        };
        let mut bindings = Bindings::default();
        bindings.set_all(&listed[0].slots);
        bindings.set("namespace", "/t/acme/");
        bindings.set("id", "n1");
        bindings.set("request_id", "6f9619ff-8b86-4011-b42d-00c04fc964ff");
        Self {
            alice: PrincipalClient::new(shared.clone(), &listed[0]),
            bob: PrincipalClient::new(shared, &listed[1]),
            scenario,
            bindings,
        }
    }

    pub fn for_get_request(url: &str) -> Self {
        Self::new(url, "", "{ http: GET /notes }")
    }

    pub fn with_binding(mut self, name: &'static str, binding: impl Into<Binding>) -> Self {
        self.bindings.set(name, binding);
        self
    }

    pub fn create_call<'a>(&'a self, overrides: &'a RequestOverrides) -> TransportCall<'a> {
        TransportCall {
            request: &self.scenario.stores[0].read_paths[0].request,
            bindings: &self.bindings,
            overrides,
            commits: false,
            keep_documents: false,
        }
    }

    pub async fn send(&self) -> CallResult {
        self.send_with_overrides(RequestOverrides::default()).await
    }

    pub async fn send_with_overrides(&self, overrides: RequestOverrides) -> CallResult {
        self.alice
            .send_call(self.create_call(&overrides), &ImmediateRetries)
            .await
    }

    pub async fn send_as_bob(&self) -> CallResult {
        self.bob
            .send_call(
                self.create_call(&RequestOverrides::default()),
                &ImmediateRetries,
            )
            .await
    }

    pub async fn send_for_outcome(&self) -> ResponseClass {
        self.send().await.observation.class
    }
}
