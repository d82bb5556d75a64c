//! The settings of each authentication mechanism.

use std::time::Duration;

use super::template::{JsonTemplate, Template};

#[derive(Debug)]
pub struct JwtConfig {
    /// An HMAC secret, or a private key in PEM format.
    pub key: Template,
    pub algorithm: jsonwebtoken::Algorithm,
    pub key_id: Option<Template>,
    pub claims: JsonTemplate,
    /// The interval from `iat` to `exp`.
    pub lifetime: Duration,
}

#[derive(Debug)]
pub struct OAuth2Config {
    pub token_url: Template,
    pub client_id: Template,
    pub client_secret: Option<Template>,
    pub scope: Option<Template>,
    /// Additional form fields, such as `audience`, or a `grant_type` with `username` and
    /// `password`.
    pub form: Vec<(String, Template)>,
}

#[derive(Debug, Default)]
pub struct AwsAuthConfig {
    pub role_arn: Option<Template>,
    pub session_tags: Vec<(String, Template)>,
    pub external_id: Option<Template>,
    /// The session policy: a document, or its JSON text.
    pub policy: Option<JsonTemplate>,
    pub policy_arns: Vec<Template>,
    pub web_identity_token: Option<Template>,
    pub profile: Option<Template>,
    /// The SigV4 service name for plain HTTP requests. Defaults to the name in the host.
    pub service: Option<String>,
    pub region: Option<Template>,
}

impl AwsAuthConfig {
    /// The templates that determine the caller's identity and permissions.
    pub fn list_templates(&self) -> Vec<&Template> {
        let singles = [
            &self.role_arn,
            &self.external_id,
            &self.web_identity_token,
            &self.profile,
        ];
        (singles.into_iter().flatten())
            .chain(self.session_tags.iter().map(|(_, value)| value))
            .chain(&self.policy_arns)
            .chain(self.policy.iter().flat_map(JsonTemplate::list_templates))
            .collect()
    }
}
