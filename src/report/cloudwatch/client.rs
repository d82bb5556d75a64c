//! The CloudWatch client, and its errors, which quote nothing from a response.

use std::time::Duration;

use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::provider::ProvideCredentials;
use aws_sdk_cloudwatch::Client;
use aws_sdk_cloudwatch::error::SdkError;
use aws_sdk_cloudwatch::types::Dimension;

use crate::scenario::CloudWatchConfig;

/// The only dimension: tenant and actor ids stay out of CloudWatch.
pub const DIMENSION_NAME: &str = "Scenario";
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
const OPERATION_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum CloudWatchError {
    #[error("CloudWatch needs a region: set AWS_REGION, or `region` under `cloudwatch:`")]
    NoRegion,
    #[error("CloudWatch needs AWS credentials, and none were found")]
    NoCredentials,
    #[error(
        "CloudWatch refused {0}: check that the credentials are current and allow cloudwatch:{0}"
    )]
    Denied(&'static str),
    #[error("CloudWatch responded to {0} with status {1}")]
    Failed(&'static str, u16),
    #[error("CloudWatch did not respond to {0}: check the network and AWS_ENDPOINT_URL")]
    Unreachable(&'static str),
}

impl CloudWatchError {
    pub(in crate::report) fn from_sdk_error<E>(
        operation: &'static str,
        error: &SdkError<E>,
    ) -> Self {
        match error
            .raw_response()
            .map(|response| response.status().as_u16())
        {
            Some(401 | 403) => Self::Denied(operation),
            Some(status) => Self::Failed(operation, status),
            None => Self::Unreachable(operation),
        }
    }
}

pub async fn create_client(settings: &CloudWatchConfig) -> Result<Client, CloudWatchError> {
    let timeouts = TimeoutConfig::builder()
        .operation_attempt_timeout(ATTEMPT_TIMEOUT)
        .operation_timeout(OPERATION_TIMEOUT);
    let mut loader =
        aws_config::defaults(BehaviorVersion::latest()).timeout_config(timeouts.build());
    if let Some(region) = &settings.region {
        loader = loader.region(Region::new(region.clone()));
    }
    let config = loader.load().await;
    config.region().ok_or(CloudWatchError::NoRegion)?;
    // Resolved here, because the SDK reports missing credentials as a network failure.
    let provider = config
        .credentials_provider()
        .ok_or(CloudWatchError::NoCredentials)?;
    let Ok(Ok(credentials)) =
        tokio::time::timeout(OPERATION_TIMEOUT, provider.provide_credentials()).await
    else {
        return Err(CloudWatchError::NoCredentials);
    };
    let config = aws_sdk_cloudwatch::config::Builder::from(&config);
    Ok(Client::from_conf(
        config.credentials_provider(credentials).build(),
    ))
}

pub fn build_dimension(value: &str) -> Dimension {
    Dimension::builder()
        .name(DIMENSION_NAME)
        .value(value)
        .build()
}
