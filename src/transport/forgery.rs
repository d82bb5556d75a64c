//! Creates credentials that a target must refuse.

use std::sync::Arc;
use std::time::Duration;

use super::call::{Forgery, ForgeryKind};
use super::login::{LoginSender, get_credentials};
use super::render::create_template_context;
use crate::auth::jwt::{self, JwtParts};
use crate::auth::{Credentials, TOKEN_FIELD};
use crate::history::{Observation, TransportError};
use crate::scenario::{Auth, Bindings};

/// Far more than any allowance for clock skew.
const EXPIRED_TOKEN_AGE: Duration = Duration::from_secs(3600);
const FOREIGN_URL: &str = "https://other.scopeleak.invalid";

pub(super) async fn forge_credentials(
    forgery: &Forgery,
    auth: &Arc<Auth>,
    credentials: &Credentials,
    sender: &dyn LoginSender,
) -> Result<Credentials, TransportError> {
    if forgery.kind == ForgeryKind::NoToken {
        if credentials.compute_fingerprint().is_none() && auth.aws.is_none() {
            return Err(TransportError::Unsendable(
                "there is no credential to leave out: add `auth`".into(),
            ));
        }
        return Ok(credentials.to_anonymous());
    }
    let missing_jwt_error =
        || TransportError::Unsendable("the credentials hold no JWT: add `auth.jwt`".into());
    let caller_token = credentials.find_jwt().ok_or_else(missing_jwt_error)?;
    let forged = match forgery.kind {
        ForgeryKind::Altered | ForgeryKind::Unsigned => {
            let victim = forgery.victim.identity();
            // Markers in the victim's login responses were not returned to this caller.
            let discarded = &mut Observation::default();
            let login = victim.logins.get_login(auth);
            let victim_token = get_credentials(sender, victim, &login, false, discarded).await?;
            let victim_token = victim_token.find_jwt().ok_or_else(missing_jwt_error)?;
            let victim_token =
                JwtParts::find(victim_token.as_bytes()).ok_or_else(missing_jwt_error)?;
            if forgery.kind == ForgeryKind::Unsigned {
                victim_token.to_unsigned()
            } else {
                JwtParts::find(caller_token.as_bytes())
                    .and_then(|credentials| credentials.replace_payload(&victim_token))
                    .ok_or_else(|| {
                        TransportError::Unsendable(
                            "the JWT does not identify its principal: add a claim from `me`".into(),
                        )
                    })?
            }
        }
        _ if credentials
            .me
            .get(TOKEN_FIELD)
            .is_some_and(|token| *token == caller_token) =>
        {
            sign_invalid_token(forgery, auth)?
        }
        _ => return Err(create_missing_key_error()),
    };
    Ok(credentials.with_replaced_token(&caller_token, &forged))
}

/// Signs a token for the victim that has one invalid claim: `aud`, `iss` or `exp`.
fn sign_invalid_token(forgery: &Forgery, auth: &Auth) -> Result<String, TransportError> {
    let key = auth.jwt.as_ref().ok_or_else(create_missing_key_error)?;
    let (me, bindings) = (forgery.victim.identity().me(), Bindings::default());
    let context = create_template_context(&me, &bindings);
    let (age, claim) = match forgery.kind {
        ForgeryKind::OtherAudience => (Duration::ZERO, Some("aud")),
        ForgeryKind::OtherIssuer => (Duration::ZERO, Some("iss")),
        _ => (key.lifetime + EXPIRED_TOKEN_AGE, None),
    };
    let mut claims = jwt::create_claims(key, context, age)?;
    if let Some(name) = claim {
        let missing_claim_error = || {
            TransportError::Unsendable(
                format!("the JWT has no `{name}`: add it to `auth.jwt.claims`").into(),
            )
        };
        *claims.get_mut(name).ok_or_else(missing_claim_error)? = FOREIGN_URL.into();
    }
    jwt::sign_token(key, context, &claims)
}

fn create_missing_key_error() -> TransportError {
    TransportError::Unsendable("there is no key to sign a JWT with: add `auth.jwt`".into())
}
