//! The keys of each authentication mechanism.

use schemars::JsonSchema;
use serde::Deserialize;

use super::value::{Located, OrderedMap, RawJson, Text, TextList};

/// Signs a token for each principal.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Jwt {
    /// An HMAC secret, or a private key in PEM format.
    pub key: Text,
    /// Defaults to HS256. Also supported: RS256, PS256, ES256, their larger hash sizes, and EdDSA.
    pub algorithm: Option<Text>,
    /// The key id for the token's header.
    pub kid: Option<Text>,
    /// The token's claims. `iat` and `exp` are added.
    pub claims: Located<RawJson>,
    /// The interval from `iat` to `exp`. Defaults to 15m.
    pub lifetime: Option<Text>,
}

/// Gets a token from an OAuth 2 server, by default with the client credentials grant.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth2 {
    pub token_url: Text,
    pub client_id: Text,
    pub client_secret: Option<Text>,
    pub scope: Option<TextList>,
    pub audience: Option<Text>,
    pub grant_type: Option<Text>,
    /// Selects the password grant.
    pub username: Option<Text>,
    pub password: Option<Text>,
    /// Additional form fields of the token request.
    pub form: Option<OrderedMap<Text>>,
}

/// AWS credentials, which also sign plain HTTP requests.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Aws {
    /// The role that each principal assumes.
    pub role_arn: Option<Text>,
    /// The tags of the role session.
    pub session_tags: Option<Located<OrderedMap<Text>>>,
    /// The `ExternalId` that the role's trust policy demands.
    pub external_id: Option<Text>,
    /// A session policy, which narrows the role's permissions.
    pub policy: Option<Located<RawJson>>,
    /// Managed session policies.
    pub policy_arns: Option<TextList>,
    /// An OpenID Connect token, with which the role is assumed without AWS credentials.
    pub web_identity_token: Option<Text>,
    pub profile: Option<Text>,
    /// The SigV4 service name for plain HTTP requests. Defaults to the name in the host.
    pub service: Option<Text>,
    pub region: Option<Text>,
}
