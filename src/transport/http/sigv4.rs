//! Signs plain HTTP requests for AWS.

use http::HeaderMap;
use http::header::{AUTHORIZATION, COOKIE};

use super::request_builder::HttpRequest;
use crate::auth::aws::parse_service_host;
use crate::history::TransportError;
use crate::transport::attempt::AttemptContext;

/// Adds a SigV4 signature if the step's auth has `aws`, unless the request uses another credential.
pub(super) async fn sign_request(
    attempt: &AttemptContext<'_>,
    url: &str,
    request: &HttpRequest,
    headers: &mut HeaderMap,
) -> Result<(), TransportError> {
    let auth = attempt.step.auth.as_deref();
    let Some(aws) = auth.and_then(|auth| auth.aws.as_ref()) else {
        return Ok(());
    };
    if attempt.credentials.is_anonymous || headers.contains_key(AUTHORIZATION) {
        return Ok(());
    }
    let parsed = url::Url::parse(url).ok();
    let host_service = parsed
        .as_ref()
        .and_then(|url| parse_service_host(url.host_str()?));
    let has_other_credentials =
        !attempt.credentials.headers.is_empty() || headers.contains_key(COOKIE);
    let service = match aws
        .service
        .as_deref()
        .or(host_service.map(|(service, _)| service))
    {
        Some(service) => service,
        // `auth.aws` is for the store's SDK calls.
        None if has_other_credentials => return Ok(()),
        // API Gateway behind a custom domain.
        None => "execute-api",
    };
    let resource_region = host_service.map(|(_, region)| region);
    let signer = attempt
        .shared
        .get_aws_signer(auth, attempt.context, resource_region)
        .await?;
    signer.sign_request(service, &request.method, url, headers, &request.body)
}
