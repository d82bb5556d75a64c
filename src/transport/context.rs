//! The state that all clients of a run share.

use std::sync::Arc;

use http::HeaderValue;
use tokio::sync::Semaphore;
use url::Url;

use super::identity::ClientIdentity;
use super::state::StateMap;
use super::terminated_steps::TerminatedSteps;
use super::tls::TlsSettings;
use super::transcript::TranscriptLog;
use crate::auth::aws::{AwsSessions, AwsSigner};
use crate::canary::MarkerScanner;
use crate::history::TransportError;
use crate::scenario::{Auth, AwsAuthConfig, Fields, RenderContext, Scenario};

/// How many large responses may be in memory at once.
const MAX_LARGE_RESPONSES: usize = 2;

pub struct TransportContext {
    pub scenario: Arc<Scenario>,
    /// Appears in the User-Agent and the role session name.
    pub run_id: String,
    pub scanner: MarkerScanner,
    /// Multiplies the rate limits of AWS operations.
    pub rate_scale: f64,
    pub transcripts: TranscriptLog,
    pub(super) started_at: jiff::Timestamp,
    aws_sessions: AwsSessions,
    pub(super) user_agent: HeaderValue,
    pub(super) tls: TlsSettings,
    pub(super) proxy: Option<Url>,
    pub(super) large_response_permits: Arc<Semaphore>,
    pub(super) operator: ClientIdentity,
    pub(super) terminated_steps: TerminatedSteps,
    pub(super) states: StateMap,
}

impl TransportContext {
    /// Sends nothing. The error is a message for the user, such as for an invalid certificate.
    pub fn new(scenario: Arc<Scenario>, run_id: String) -> Result<Arc<Self>, String> {
        let user_agent = format!("scopeleak/{} (run {run_id})", env!("CARGO_PKG_VERSION"));
        let proxy = scenario.network.proxy.as_deref().map(|text| {
            (Url::parse(text).ok())
                .filter(|url| matches!(url.scheme(), "http" | "https"))
                .ok_or("`proxy` must be an http:// or https:// URL")
        });
        Ok(Arc::new(Self {
            user_agent: HeaderValue::try_from(user_agent).map_err(|error| error.to_string())?,
            tls: TlsSettings::new(&scenario.network)?,
            proxy: proxy.transpose()?,
            large_response_permits: Arc::new(Semaphore::new(MAX_LARGE_RESPONSES)),
            operator: ClientIdentity::new("operator".into(), Fields::new()),
            states: StateMap::default(),
            terminated_steps: TerminatedSteps::default(),
            scanner: MarkerScanner::default(),
            rate_scale: 1.0,
            transcripts: TranscriptLog::default(),
            started_at: jiff::Timestamp::now(),
            aws_sessions: AwsSessions::new(&run_id),
            scenario,
            run_id,
        }))
    }

    /// Whether the scenario allows the host of `url`, with any port or with that of `url`.
    pub(super) fn is_host_allowed(&self, url: &Url) -> bool {
        let (Some(host), Some(port)) = (url.host_str(), url.port_or_known_default()) else {
            return false;
        };
        let with_port = format!("{host}:{port}");
        let matches_pattern = |pattern: &str, actual: &str| match pattern.strip_prefix('*') {
            Some(domain) => actual.ends_with(domain),
            None => actual == pattern,
        };
        let mut hosts = self.scenario.allowed_hosts.iter();
        matches!(url.scheme(), "http" | "https")
            && hosts.any(|pattern| {
                matches_pattern(pattern, host) || matches_pattern(pattern, &with_port)
            })
    }

    /// Uses the default credential chain if `auth` has no `aws`.
    pub(super) async fn get_aws_signer(
        &self,
        auth: Option<&Auth>,
        context: RenderContext<'_>,
        resource_region: Option<&str>,
    ) -> Result<AwsSigner, TransportError> {
        let default_auth = AwsAuthConfig::default();
        let aws = auth
            .and_then(|auth| auth.aws.as_ref())
            .unwrap_or(&default_auth);
        Box::pin(self.aws_sessions.get_signer(aws, context, resource_region)).await
    }
}
