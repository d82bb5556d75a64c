//! Loads the settings of each authentication mechanism.

use std::time::Duration;

use jsonwebtoken::{Algorithm, AlgorithmFamily, EncodingKey, Header};

use super::template_parser::{TemplateParser, resolve_optional_text, resolve_text};
use super::url::UrlRegistry;
use super::values::parse_positive_duration;
use crate::scenario::credentials::{AwsAuthConfig, JwtConfig, OAuth2Config};
use crate::scenario::error::LoadResult;
use crate::scenario::raw::{self, RawJson, Text};
use crate::scenario::template::Template;

const DEFAULT_TOKEN_LIFETIME: Duration = Duration::from_secs(15 * 60);
const ALGORITHMS: [&str; 12] = [
    "HS256", "HS384", "HS512", "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256",
    "ES384", "EdDSA",
];

pub fn load_bearer(parser: &mut TemplateParser<'_>, text: &Text) -> LoadResult<Template> {
    let token = text.trim().strip_prefix("Bearer ").unwrap_or(text.trim());
    parser.parse_named_text("token", &text.with_value(token))
}

pub fn load_jwt(parser: &mut TemplateParser<'_>, raw: &raw::Jwt) -> LoadResult<JwtConfig> {
    let algorithm = match &raw.algorithm {
        None => Algorithm::HS256,
        Some(text) => {
            let name = resolve_text(parser.source, text)?;
            name.parse().map_err(|_| {
                text.to_error("unknown algorithm")
                    .with_suggestion(&name, ALGORITHMS)
            })?
        }
    };
    let key = parser.parse_text(&raw.key)?.with_mask("SIGNING_KEY");
    if let Some(key) = key.to_constant() {
        check_signing_key(&raw.key.with_value(key), algorithm)?;
    }
    if !matches!(raw.claims.value, RawJson::Map(_)) {
        return Err(raw
            .claims
            .to_error("`claims` must be a mapping")
            .with_help("write it as `{ sub: \"{{ me.actor }}\" }`"));
    }
    Ok(JwtConfig {
        key,
        algorithm,
        key_id: parser.parse_optional_text(&raw.kid)?,
        claims: parser.parse_json(&raw.claims)?,
        lifetime: (raw.lifetime.as_ref())
            .map_or(Ok(DEFAULT_TOKEN_LIFETIME), parse_positive_duration)?,
    })
}

pub fn load_oauth2(
    parser: &mut TemplateParser<'_>,
    raw: &raw::OAuth2,
    urls: &UrlRegistry,
    base_url: Option<&Text>,
) -> LoadResult<OAuth2Config> {
    let implied_grant = raw
        .username
        .as_ref()
        .map(|username| username.with_value("password"));
    let mut form = parser.parse_pairs(raw.form.as_ref())?;
    for (name, value) in [
        (
            "grant_type",
            raw.grant_type.as_ref().or(implied_grant.as_ref()),
        ),
        ("audience", raw.audience.as_ref()),
        ("username", raw.username.as_ref()),
        ("password", raw.password.as_ref()),
    ] {
        if let Some(value) = value {
            form.push((name.to_owned(), parser.parse_named_text(name, value)?));
        }
    }
    let scope = raw.scope.as_ref().map(|scopes| {
        let names = Vec::from_iter(scopes.to_list().into_iter().map(|scope| scope.value));
        scopes.with_value(names.join(" "))
    });
    Ok(OAuth2Config {
        token_url: urls.parse_url(parser, &raw.token_url, base_url)?,
        client_id: parser.parse_text(&raw.client_id)?,
        client_secret: (raw.client_secret.as_ref())
            .map(|secret| parser.parse_named_text("client_secret", secret))
            .transpose()?,
        scope: parser.parse_optional_text(&scope)?,
        form,
    })
}

pub fn load_aws(parser: &mut TemplateParser<'_>, raw: &raw::Aws) -> LoadResult<AwsAuthConfig> {
    let policy_arns = raw.policy_arns.as_ref();
    let session_keys = [
        (
            "session_tags",
            raw.session_tags.as_ref().map(|tags| tags.with_value("")),
        ),
        ("external_id", raw.external_id.clone()),
        (
            "policy",
            raw.policy.as_ref().map(|policy| policy.with_value("")),
        ),
        ("policy_arns", policy_arns.map(|arns| arns.with_value(""))),
        ("web_identity_token", raw.web_identity_token.clone()),
    ];
    for (key, value) in session_keys {
        let Some(value) = value else { continue };
        if raw.role_arn.is_none() {
            return Err(value.to_error(format!("`{key}` requires a `role_arn` to assume")));
        }
        if raw.web_identity_token.is_some() && matches!(key, "session_tags" | "external_id") {
            return Err(value
                .to_error(format!("STS takes no `{key}` with a `web_identity_token`"))
                .with_help("the session's tags come from the token's claims"));
        }
    }
    Ok(AwsAuthConfig {
        role_arn: parser.parse_optional_text(&raw.role_arn)?,
        session_tags: parser.parse_pairs(raw.session_tags.as_deref())?,
        external_id: parser.parse_optional_text(&raw.external_id)?,
        policy: parser.parse_optional_json(&raw.policy)?,
        policy_arns: parser
            .parse_list(&policy_arns.map(|arns| arns.to_list()).unwrap_or_default())?,
        web_identity_token: parser.parse_optional_text(&raw.web_identity_token)?,
        profile: parser.parse_optional_text(&raw.profile)?,
        service: resolve_optional_text(parser.source, &raw.service)?,
        region: parser.parse_optional_text(&raw.region)?,
    })
}

/// Validates `key` by signing a token, because parsing alone would accept a public key.
fn check_signing_key(key: &Text, algorithm: Algorithm) -> LoadResult<()> {
    let parsed = match algorithm.family() {
        AlgorithmFamily::Hmac if key.starts_with("-----BEGIN") => {
            return Err(key
                .to_error(format!(
                    "the key is in PEM format, but {algorithm:?} requires a shared secret"
                ))
                .with_help("set `algorithm` to match the key, as in `algorithm: RS256`"));
        }
        AlgorithmFamily::Hmac => EncodingKey::from_secret(key.as_bytes()),
        AlgorithmFamily::Rsa => EncodingKey::from_rsa_pem(key.as_bytes()),
        AlgorithmFamily::Ec => EncodingKey::from_ec_pem(key.as_bytes()),
        _ => EncodingKey::from_ed_pem(key.as_bytes()),
    };
    if parsed
        .and_then(|parsed| jsonwebtoken::encode(&Header::new(algorithm), &(), &parsed))
        .is_ok()
    {
        return Ok(());
    }
    let help = match algorithm.family() {
        AlgorithmFamily::Hmac => "use the secret that the target verifies tokens with",
        _ => {
            "use the unencrypted private key in PKCS#8 PEM format, with real line breaks, \
              as printed by `openssl pkcs8 -topk8 -nocrypt -in key.pem`"
        }
    };
    Err(key
        .to_error(format!("this key cannot sign with {algorithm:?}"))
        .with_help(help))
}
