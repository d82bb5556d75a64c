//! GetMemory, the one control-plane call, as a signed plain request: its SDK crate is twice the size
//! of the data plane's.

use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::auth::aws::{AwsSessions, AwsSigner, parse_arn_region};
use crate::history::TransportError;
use crate::scenario::{AwsAuthConfig, Bindings, Fields, RenderContext, format_aws_host};

/// The namespaces in which a memory's strategies store records.
#[derive(Clone, Debug, Default)]
pub struct MemoryDescription {
    pub namespaces: Vec<StrategyNamespace>,
    pub variables: Vec<NamespaceVariable>,
    /// The customer-managed KMS key, which every caller must be allowed to use.
    pub key_arn: Option<String>,
}

/// A custom namespace variable, and the rules for its values.
#[derive(Clone, Debug)]
pub struct NamespaceVariable {
    pub name: String,
    /// Empty if any value is allowed.
    pub allowed_values: Vec<String>,
    pub pattern: Option<String>,
}

#[derive(Clone, Debug)]
pub struct StrategyNamespace {
    /// The strategy's name, with `-reflections` for an episodic strategy's second template.
    pub name: String,
    pub strategy_id: String,
    /// The strategy's status, unless it is `ACTIVE`.
    pub inactive_status: Option<String>,
    /// With `{actorId}`, `{sessionId}` and custom variables; `{memoryStrategyId}` is filled in.
    pub template: String,
}

#[derive(Debug, thiserror::Error)]
pub enum DescribeMemoryError {
    #[error("GetMemory was denied: these AWS credentials need `bedrock-agentcore:GetMemory`")]
    Denied,
    #[error("there is no such memory in {0}: check the id and AWS_REGION")]
    NotFound(String),
    #[error("that is not a memory id: an id is a name, `-` and ten letters or digits")]
    InvalidId,
    #[error("GetMemory returned status {0}")]
    Status(u16),
    #[error("GetMemory: {0}")]
    Fault(#[from] TransportError),
}

/// Describes a memory, by id or ARN, using the default credential chain.
pub async fn describe_memory(memory: &str) -> Result<MemoryDescription, DescribeMemoryError> {
    let context = RenderContext {
        me: &Fields::new(),
        bindings: &Bindings::default(),
        masks_secrets: false,
    };
    let (sessions, default_auth) = (AwsSessions::new("init"), AwsAuthConfig::default());
    let signer = sessions.get_signer(&default_auth, context, parse_arn_region(memory));
    get_memory(&signer.await?, memory).await
}

pub(super) async fn get_memory(
    signer: &AwsSigner,
    memory: &str,
) -> Result<MemoryDescription, DescribeMemoryError> {
    let endpoint = std::env::var("AWS_ENDPOINT_URL_BEDROCK_AGENTCORE_CONTROL")
        .ok()
        .or_else(|| signer.profile.config.endpoint_url().map(str::to_owned))
        .unwrap_or_else(|| {
            let host = format_aws_host("bedrock-agentcore-control", signer.region.as_ref());
            format!("https://{host}")
        });
    // Unlike the data plane, this call takes no ARN.
    let id = memory.split_once(":memory/").map_or(memory, |(_, id)| id);
    const RESERVED_CHARACTERS: &percent_encoding::AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    let url = format!(
        "{}/memories/{}/details?view=without_decryption",
        endpoint.trim_end_matches('/'),
        utf8_percent_encode(id, RESERVED_CHARACTERS)
    );
    let mut headers = http::HeaderMap::new();
    signer.sign_request(
        "bedrock-agentcore",
        &http::Method::GET,
        &url,
        &mut headers,
        b"",
    )?;
    let client = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(Duration::from_secs(30))
        .user_agent("scopeleak")
        .build()
        .or(Err(TransportError::Tls))?;
    let response =
        (client.get(url).headers(headers).send().await).or(Err(TransportError::Connect))?;
    match response.status().as_u16() {
        200 => {}
        400 => return Err(DescribeMemoryError::InvalidId),
        403 => return Err(DescribeMemoryError::Denied),
        404 => return Err(DescribeMemoryError::NotFound(signer.region.to_string())),
        status => return Err(DescribeMemoryError::Status(status)),
    }
    let body: Value = response.json().await.or(Err(TransportError::Unreadable))?;
    Ok(parse_memory(
        body.get("memory").ok_or(TransportError::Unreadable)?,
    ))
}

fn parse_memory(memory: &Value) -> MemoryDescription {
    let mut namespaces = Vec::new();
    for strategy in iterate_items(&memory["strategies"]) {
        let get_text = |field: &str| strategy[field].as_str().unwrap_or_default();
        let reflection = &strategy["configuration"]["reflection"];
        for (suffix, configuration) in [
            ("", strategy),
            (
                "-reflections",
                &reflection["episodicReflectionConfiguration"],
            ),
            (
                "-reflections",
                &reflection["customReflectionConfiguration"]["episodicReflectionOverride"],
            ),
        ] {
            let mut templates = collect_strings(&configuration["namespaceTemplates"]);
            if templates.is_empty() {
                templates = collect_strings(&configuration["namespaces"]);
            }
            namespaces.extend(templates.iter().map(|template| {
                StrategyNamespace {
                    name: format!("{}{suffix}", get_text("name")),
                    strategy_id: get_text("strategyId").to_owned(),
                    inactive_status: (strategy["status"].as_str())
                        .filter(|status| *status != "ACTIVE")
                        .map(str::to_owned),
                    template: template.replace("{memoryStrategyId}", get_text("strategyId")),
                }
            }));
        }
    }
    let variables = iterate_items(&memory["namespaceKeys"]).filter_map(|key| {
        let validation = &key["validation"];
        Some(NamespaceVariable {
            name: key["key"].as_str()?.to_owned(),
            allowed_values: collect_strings(&validation["allowedValues"]),
            pattern: validation["regexPattern"].as_str().map(str::to_owned),
        })
    });
    MemoryDescription {
        namespaces,
        variables: variables.collect(),
        key_arn: memory["encryptionKeyArn"].as_str().map(str::to_owned),
    }
}

fn iterate_items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn collect_strings(list: &Value) -> Vec<String> {
    (iterate_items(list)
        .filter_map(Value::as_str)
        .map(str::to_owned))
    .collect()
}
