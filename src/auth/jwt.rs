//! Signs, parses and forges JSON Web Tokens.

use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::{AlgorithmFamily, EncodingKey, Header, get_current_timestamp};
use regex::bytes::Regex;
use serde_json::Value;

use crate::history::TransportError;
use crate::scenario::{Fields, JwtConfig, RenderContext};

/// The claims of a token issued `age` ago.
pub fn create_claims(
    jwt: &JwtConfig,
    context: RenderContext<'_>,
    age: Duration,
) -> Result<Fields, TransportError> {
    let mut claims = match jwt.claims.render_value(context)? {
        Some(Value::Object(claims)) => claims,
        _ => Fields::new(),
    };
    let issued_at = get_current_timestamp().saturating_sub(age.as_secs());
    let expires_at = issued_at + jwt.lifetime.as_secs();
    if age.is_zero() {
        claims.entry("iat").or_insert(issued_at.into());
        claims.entry("exp").or_insert(expires_at.into());
    } else {
        claims.insert("iat".into(), issued_at.into());
        claims.insert("exp".into(), expires_at.into());
    }
    Ok(claims)
}

pub fn sign_token(
    jwt: &JwtConfig,
    context: RenderContext<'_>,
    claims: &Fields,
) -> Result<String, TransportError> {
    let text = jwt.key.render_text(context)?;
    let bytes = text.trim_end_matches(['\r', '\n']).as_bytes();
    let key = match jwt.algorithm.family() {
        AlgorithmFamily::Hmac => EncodingKey::from_secret(bytes),
        AlgorithmFamily::Rsa => EncodingKey::from_rsa_pem(bytes),
        AlgorithmFamily::Ec => EncodingKey::from_ec_pem(bytes),
        _ => EncodingKey::from_ed_pem(bytes),
    };
    let mut header = Header::new(jwt.algorithm);
    header.kid = (jwt.key_id.as_ref().map(|id| id.render_text(context))).transpose()?;
    key.and_then(|key| jsonwebtoken::encode(&header, claims, &key))
        .map_err(|_| {
            let algorithm = jwt.algorithm;
            let cause = format!(
                "`auth.jwt.key` cannot sign with {algorithm:?}: give a secret for HS256, and otherwise a private key in PKCS#8 PEM"
            );
            TransportError::LoginFailed(cause.into())
        })
}

/// A signed token, borrowed from a longer text.
#[derive(Clone, Copy)]
pub struct JwtParts<'a> {
    pub text: &'a str,
    header: &'a str,
    payload: &'a str,
    signature: &'a str,
}

impl<'a> JwtParts<'a> {
    pub fn find(bytes: &'a [u8]) -> Option<Self> {
        static JWT_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)e[wy][\w-]+\.e[wy][\w-]+\.[\w-]+").expect("a valid pattern")
        });
        let text = str::from_utf8(JWT_PATTERN.find(bytes)?.as_bytes()).ok()?;
        let (header, rest) = text.split_once('.')?;
        let (payload, signature) = rest.split_once('.')?;
        decode_segment(header)?.contains_key("alg").then_some(Self {
            text,
            header,
            payload,
            signature,
        })
    }

    /// The remaining lifetime, if the token has `exp`.
    pub fn get_remaining_lifetime(&self) -> Option<Duration> {
        let claims = decode_segment(self.payload)?;
        let get_timestamp = |name: &str| claims.get(name).and_then(Value::as_f64);
        let expires_at = get_timestamp("exp")?;
        // Either clock may be ahead, so use the shorter of the two lifetimes.
        let starts = [
            Some(jiff::Timestamp::now().as_millisecond() as f64 / 1e3),
            get_timestamp("iat"),
        ];
        (starts.into_iter().flatten())
            .filter_map(|start| Duration::try_from_secs_f64(expires_at - start).ok())
            .min()
    }

    /// The claims of `other` with this token's header and signature, or `None` if the claims are
    /// equal.
    pub fn replace_payload(&self, other: &JwtParts<'_>) -> Option<String> {
        (self.payload != other.payload)
            .then(|| format!("{}.{}.{}", self.header, other.payload, self.signature))
    }

    pub fn to_unsigned(self) -> String {
        let mut header = decode_segment(self.header).unwrap_or_default();
        header.insert("alg".into(), "none".into());
        let header = URL_SAFE_NO_PAD.encode(Value::Object(header).to_string());
        format!("{header}.{}.", self.payload)
    }
}

fn decode_segment(part: &str) -> Option<Fields> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}
