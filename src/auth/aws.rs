//! AWS credentials: from the default chain, a profile, or a role session with a principal's tags.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use aws_config::retry::RetryConfig;
use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{AppName, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sdk_sts::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sts::types::{PolicyDescriptorType, Tag};
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
    UriPathNormalizationMode,
};
use tokio::sync::OnceCell;

use crate::history::TransportError;
use crate::scenario::{AwsAuthConfig, RenderContext, Template, strip_aws_suffix, value_to_text};

/// Credentials are renewed this long before they expire, which is longer than a model may take to
/// respond.
const RENEWAL_MARGIN: Duration = Duration::from_secs(180);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);

type SharedMap<K, V> = Mutex<HashMap<K, Arc<V>>>;

/// Every AWS session of a run. Principals share the SDK's clients and connections, and differ only
/// in the credentials that sign each request.
pub struct AwsSessions {
    session_name: String,
    profiles: SharedMap<Option<String>, OnceCell<Arc<AwsProfile>>>,
    roles: SharedMap<RoleKey, CachedCredentials>,
}

/// The SDK's configuration and clients for one profile, or for the default chain.
pub struct AwsProfile {
    pub config: SdkConfig,
    pub agentcore: aws_sdk_bedrockagentcore::Client,
    pub agents: aws_sdk_bedrockagentruntime::Client,
    sts: aws_sdk_sts::Client,
    credentials: CachedCredentials,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct RoleKey {
    profile: Option<String>,
    arn: String,
    tags: Vec<(String, String)>,
    external_id: Option<String>,
    policy: Option<String>,
    policy_arns: Vec<String>,
    web_identity_token: Option<String>,
}

/// The credentials and region with which one caller signs.
#[derive(Clone)]
pub struct AwsSigner {
    pub profile: Arc<AwsProfile>,
    pub credentials: Credentials,
    pub region: Region,
}

#[derive(Default)]
struct CachedCredentials(tokio::sync::Mutex<Option<Credentials>>);

impl CachedCredentials {
    async fn get_or_renew(
        &self,
        renew: impl Future<Output = Result<Credentials, TransportError>>,
    ) -> Result<Credentials, TransportError> {
        let mut slot = self.0.lock().await;
        let renewal_deadline = SystemTime::now() + RENEWAL_MARGIN;
        match &*slot {
            Some(cached)
                if cached
                    .expiry()
                    .is_none_or(|expiry| expiry > renewal_deadline) =>
            {
                Ok(cached.clone())
            }
            _ => {
                let renewed = tokio::time::timeout(LOGIN_TIMEOUT, Box::pin(renew)).await;
                Ok(slot
                    .insert(renewed.or(Err(TransportError::Timeout))??)
                    .clone())
            }
        }
    }
}

impl AwsSessions {
    /// Reads no settings until the first call.
    pub fn new(run_id: &str) -> Self {
        Self {
            session_name: format!("scopeleak-{run_id}"),
            profiles: Mutex::default(),
            roles: Mutex::default(),
        }
    }

    /// The signer that `auth` gives the caller. `resource_region` is the region in the ARN or host
    /// of the addressed resource, if it has one.
    pub async fn get_signer(
        &self,
        auth: &AwsAuthConfig,
        context: RenderContext<'_>,
        resource_region: Option<&str>,
    ) -> Result<AwsSigner, TransportError> {
        let render =
            |template: &Template| template.render_text(context).map_err(create_login_error);
        let profile_name = auth.profile.as_ref().map(render).transpose()?;
        let profile = self.get_profile(profile_name.clone()).await;
        let region = (auth.region.as_ref().map(render).transpose()?)
            .or(resource_region.map(str::to_owned))
            .map(Region::new)
            .or_else(|| profile.config.region().cloned())
            .ok_or_else(|| create_login_error("no AWS region is set (set AWS_REGION)"))?;
        let credentials = match &auth.role_arn {
            None => profile.get_credentials().await?,
            Some(arn) => {
                let policy = (auth.policy.as_ref()).map(|policy| policy.render_value(context));
                let policy = policy.transpose().map_err(create_login_error)?.flatten();
                let role = RoleKey {
                    external_id: auth.external_id.as_ref().map(render).transpose()?,
                    policy: policy.map(|policy| value_to_text(&policy).into_owned()),
                    policy_arns: auth
                        .policy_arns
                        .iter()
                        .map(render)
                        .collect::<Result<_, _>>()?,
                    web_identity_token: auth.web_identity_token.as_ref().map(render).transpose()?,
                    profile: profile_name,
                    arn: render(arn)?,
                    tags: (auth.session_tags.iter())
                        .map(|(key, value)| Ok((key.clone(), render(value)?)))
                        .collect::<Result<_, TransportError>>()?,
                };
                let session = get_or_insert_entry(&self.roles, role.clone());
                (session.get_or_renew(profile.assume_role(role, &self.session_name, &region)))
                    .await?
            }
        };
        Ok(AwsSigner {
            profile,
            credentials,
            region,
        })
    }

    async fn get_profile(&self, session_name: Option<String>) -> Arc<AwsProfile> {
        let cell = get_or_insert_entry(&self.profiles, session_name.clone());
        let load = || Box::pin(AwsProfile::load(session_name, &self.session_name));
        cell.get_or_init(load).await.clone()
    }
}

impl AwsProfile {
    async fn load(name: Option<String>, application: &str) -> Arc<Self> {
        // The SDK must not retry, because every response is scanned. A model may pause for minutes
        // between two bytes.
        let mut loader = aws_config::from_env()
            .retry_config(RetryConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .identity_cache(aws_config::identity::IdentityCache::no_cache())
            .timeout_config(
                TimeoutConfig::builder()
                    .connect_timeout(Duration::from_secs(10))
                    .build(),
            );
        if let Ok(application) = AppName::new(application.to_owned()) {
            loader = loader.app_name(application);
        }
        if let Some(name) = name {
            loader = loader.profile_name(name);
        }
        let config = loader.load().await;
        Arc::new(Self {
            agentcore: aws_sdk_bedrockagentcore::Client::new(&config),
            agents: aws_sdk_bedrockagentruntime::Client::new(&config),
            sts: aws_sdk_sts::Client::new(&config),
            config,
            credentials: CachedCredentials::default(),
        })
    }

    async fn get_credentials(&self) -> Result<Credentials, TransportError> {
        let missing_error = || create_login_error("no AWS credentials were found");
        let provider = self
            .config
            .credentials_provider()
            .ok_or_else(missing_error)?;
        let load = async {
            provider
                .provide_credentials()
                .await
                .map_err(|_| missing_error())
        };
        self.credentials.get_or_renew(load).await
    }

    async fn assume_role(
        &self,
        role: RoleKey,
        name: &str,
        region: &Region,
    ) -> Result<Credentials, TransportError> {
        let settings = aws_sdk_sts::Config::builder()
            .retry_config(RetryConfig::standard())
            .region(region.clone());
        let policy_arns = (role.policy_arns.into_iter())
            .map(|arn| PolicyDescriptorType::builder().arn(arn).build());
        let policy_arns = Some(Vec::from_iter(policy_arns)).filter(|arns| !arns.is_empty());
        let session = if let Some(token) = role.web_identity_token {
            let call = (self.sts.assume_role_with_web_identity())
                .role_arn(role.arn)
                .role_session_name(name)
                .web_identity_token(token)
                .set_policy(role.policy)
                .set_policy_arns(policy_arns);
            let response = call.customize().config_override(settings).send().await;
            response.map_err(classify_sts_error)?.credentials
        } else {
            let tags = (role.tags.into_iter())
                .map(|(key, value)| Tag::builder().key(key).value(value).build())
                .collect::<Result<Vec<_>, _>>()
                .map_err(create_login_error)?;
            let call = (self.sts.assume_role())
                .role_arn(role.arn)
                .role_session_name(name)
                .set_tags(Some(tags).filter(|tags| !tags.is_empty()))
                .set_external_id(role.external_id)
                .set_policy(role.policy)
                .set_policy_arns(policy_arns);
            let settings = settings.credentials_provider(self.get_credentials().await?);
            let response = call.customize().config_override(settings).send().await;
            response.map_err(classify_sts_error)?.credentials
        };
        let session =
            session.ok_or_else(|| create_login_error("AssumeRole returned no credentials"))?;
        Ok(Credentials::new(
            session.access_key_id,
            session.secret_access_key,
            Some(session.session_token),
            SystemTime::try_from(session.expiration).ok(),
            "scopeleak",
        ))
    }
}

fn classify_sts_error(error: SdkError<impl ProvideErrorMetadata>) -> TransportError {
    let status = error.raw_response().map(|raw| raw.status().as_u16());
    match (error.code(), status) {
        _ if matches!(error, SdkError::DispatchFailure(_)) => TransportError::Connect,
        (Some("Throttling" | "ThrottlingException"), _) | (_, Some(429)) => {
            TransportError::Throttled
        }
        (Some("InvalidClientTokenId" | "SignatureDoesNotMatch" | "ExpiredToken"), _) => {
            create_login_error("STS does not accept the ambient AWS credentials")
        }
        (Some("MalformedPolicyDocument" | "PackedPolicyTooLarge"), _) => {
            create_login_error("STS rejects `auth.aws.policy` as malformed or too large")
        }
        (Some("IDPCommunicationError"), _) | (_, Some(500..)) => TransportError::Gateway,
        (_, Some(400 | 403)) => TransportError::LoginRefused,
        _ => create_login_error("the AssumeRole response could not be parsed"),
    }
}

impl AwsSigner {
    /// Adds a SigV4 signature to `headers`. `url` and `body` must be exactly what is sent.
    pub fn sign_request(
        &self,
        service: &str,
        method: &http::Method,
        url: &str,
        headers: &mut http::HeaderMap,
        body: &[u8],
    ) -> Result<(), TransportError> {
        let signing_error =
            || TransportError::Unsendable("the request cannot be signed with SigV4".into());
        let mut settings = SigningSettings::default();
        if service == "s3" {
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        }
        if matches!(service, "s3" | "aoss") {
            settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        }
        let identity = self.credentials.clone().into();
        let parameters = aws_sigv4::sign::v4::SigningParams::builder()
            .identity(&identity)
            .region(self.region.as_ref())
            .name(service)
            .time(SystemTime::now())
            .settings(settings)
            .build()
            .map_err(|_| signing_error())?;
        let signed = (headers.iter())
            .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let signature =
            SignableRequest::new(method.as_str(), url, signed, SignableBody::Bytes(body))
                .and_then(|request| aws_sigv4::http_request::sign(request, &parameters.into()))
                .map_err(|_| signing_error())?;
        for (name, value) in signature.output().headers() {
            let name = http::HeaderName::try_from(name).map_err(|_| signing_error())?;
            let mut value = http::HeaderValue::try_from(value).map_err(|_| signing_error())?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(())
    }
}

/// Parses the signing name and the region from an AWS host, such as
/// `ID.execute-api.REGION.amazonaws.com`.
pub fn parse_service_host(host: &str) -> Option<(&str, &str)> {
    let rest = strip_aws_suffix(host)?.trim_end_matches(".vpce");
    let is_region = |label: &str| {
        label.matches('-').count() >= 2 && label.ends_with(|last: char| last.is_ascii_digit())
    };
    let mut labels = rest.rsplit('.');
    let (service, region) = match (labels.next()?, labels.next()?) {
        (region, service) if is_region(region) => (service, region),
        // OpenSearch hosts have the region before the service.
        (service, region) if is_region(region) => (service, region),
        _ => return None,
    };
    let service = match service.trim_end_matches("-fips") {
        "lambda-url" => "lambda",
        "appsync-api" => "appsync",
        "bedrock-agentcore-control" => "bedrock-agentcore",
        "bedrock-runtime" | "bedrock-agent" | "bedrock-agent-runtime" => "bedrock",
        other => other,
    };
    Some((service, region))
}

pub fn parse_arn_region(arn: &str) -> Option<&str> {
    arn.strip_prefix("arn:")?
        .split(':')
        .nth(2)
        .filter(|region| !region.is_empty())
}

fn get_or_insert_entry<K: Eq + std::hash::Hash, V: Default>(
    map: &SharedMap<K, V>,
    key: K,
) -> Arc<V> {
    let mut map = map.lock().unwrap_or_else(PoisonError::into_inner);
    map.entry(key).or_default().clone()
}

fn create_login_error(cause: impl ToString) -> TransportError {
    TransportError::LoginFailed(cause.to_string().into())
}

#[cfg(test)]
mod tests {
    use super::parse_service_host;
    use crate::scenario::format_aws_host;

    #[test]
    fn parses_signing_name_and_region_from_host() {
        for (host, expected) in [
            ("a1.execute-api.eu-west-1.amazonaws.com", "execute-api"),
            ("a1.lambda-url.eu-west-1.on.aws", "lambda"),
            ("vpce-1.s3vectors.eu-west-1.vpce.amazonaws.com", "s3vectors"),
            ("search-x.eu-west-1.es.amazonaws.com", "es"),
            (
                "g.gateway.bedrock-agentcore.eu-west-1.amazonaws.com",
                "bedrock-agentcore",
            ),
        ] {
            assert_eq!(
                parse_service_host(host),
                Some((expected, "eu-west-1")),
                "{host}"
            );
        }
        assert_eq!(parse_service_host("agent.example.com"), None);
    }

    #[test]
    fn formats_and_parses_hosts_of_every_partition() {
        for (region, suffix) in [
            ("us-gov-west-1", "amazonaws.com"),
            ("cn-north-1", "amazonaws.com.cn"),
            ("eusc-de-east-1", "amazonaws.eu"),
            ("us-iso-east-1", "c2s.ic.gov"),
            ("us-isob-east-1", "sc2s.sgov.gov"),
            ("eu-isoe-west-1", "cloud.adc-e.uk"),
            ("us-isof-south-1", "csp.hci.ic.gov"),
        ] {
            let host = format_aws_host("bedrock-agent-fips", region);
            assert_eq!(host, format!("bedrock-agent-fips.{region}.{suffix}"));
            assert_eq!(parse_service_host(&host), Some(("bedrock", region)));
        }
    }
}
