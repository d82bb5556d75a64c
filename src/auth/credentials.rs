//! The headers and cookies that authenticate one principal.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::time::Instant;

use super::cookies::CookieJar;
use super::jwt::JwtParts;
use crate::history::TransportError;
use crate::scenario::{Auth, Bindings, Fields, RenderContext, TemplateError, value_to_text};

/// The field of `me` that holds the token from `jwt`, `oauth2` or `command`.
pub const TOKEN_FIELD: &str = "token";
/// Credentials are renewed when this fraction of their lifetime remains, or `MAX_RENEWAL_MARGIN` if
/// that is less.
const RENEWAL_FRACTION: f64 = 0.4;
const MAX_RENEWAL_MARGIN: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Credentials {
    /// The principal's fields, with its token and its login's captures.
    pub me: Arc<Fields>,
    pub headers: HeaderMap,
    pub cookies: Option<Arc<CookieJar>>,
    /// The credentials were removed on purpose, so the request must not be signed either.
    pub is_anonymous: bool,
    /// `None` if the lifetime is unknown.
    pub renew_at: Option<Instant>,
}

impl From<TemplateError> for TransportError {
    fn from(error: TemplateError) -> Self {
        Self::Unsendable(error.0.into())
    }
}

impl Credentials {
    pub fn new(
        auth: &Auth,
        me: Fields,
        cookies: Option<Arc<CookieJar>>,
    ) -> Result<Self, TransportError> {
        let context = RenderContext {
            me: &me,
            bindings: &Bindings::default(),
            masks_secrets: false,
        };
        let mut headers = HeaderMap::new();
        let mut add_header = |name: &str, text: &str| {
            let parsed = HeaderName::try_from(name).ok();
            let (name, mut value) = parsed
                .zip(HeaderValue::from_str(text.trim_matches(['\r', '\n'])).ok())
                .ok_or_else(|| create_header_error(name))?;
            value.set_sensitive(true);
            headers.insert(name, value);
            Ok::<_, TransportError>(())
        };
        let bearer = match &auth.bearer {
            Some(template) => Some(template.render_text(context)?),
            None if Self::sends_token_as_bearer(auth) => {
                me.get(TOKEN_FIELD).map(|token| value_to_text(token).into())
            }
            None => None,
        };
        if let Some(token) = bearer {
            add_header(AUTHORIZATION.as_str(), &format!("Bearer {}", token.trim()))?;
        }
        for (name, template) in &auth.headers {
            add_header(name, &template.render_text(context)?)?;
        }
        Ok(Self {
            me: Arc::new(me),
            headers,
            cookies,
            ..Self::default()
        })
    }

    /// Whether the token is sent in `Authorization`: true unless a header template reads
    /// `me.token`.
    pub fn sends_token_as_bearer(auth: &Auth) -> bool {
        let mut header_variables = auth
            .headers
            .iter()
            .flat_map(|(_, value)| value.iter_variables());
        (auth.jwt.is_some() || auth.oauth2.is_some() || auth.command.is_some())
            && !header_variables.any(|variable| variable.strip_prefix("me.") == Some(TOKEN_FIELD))
    }

    /// Sets `renew_at` from the shortest of `stated_lifetime`, a JWT's lifetime and the cookies'
    /// lifetimes.
    pub fn with_lifetime(
        mut self,
        stated_lifetime: Option<Duration>,
        requested_at: Instant,
    ) -> Self {
        let cookie_lifetime = self
            .cookies
            .as_ref()
            .and_then(|cookies| cookies.get_latest_cookies().1);
        let headers = self.collect_headers();
        let token_lifetimes = headers
            .values()
            .filter_map(|value| JwtParts::find(value.as_bytes())?.get_remaining_lifetime());
        let lifetime = token_lifetimes
            .chain(stated_lifetime)
            .chain(cookie_lifetime)
            .min();
        self.renew_at = lifetime.and_then(|lifetime| {
            let margin = lifetime
                .min(MAX_RENEWAL_MARGIN.div_f64(RENEWAL_FRACTION))
                .mul_f64(RENEWAL_FRACTION);
            requested_at.checked_add(lifetime - margin)
        });
        self
    }

    pub fn needs_renewal(&self) -> bool {
        self.renew_at.is_some_and(|time| time <= Instant::now())
    }

    /// The headers, including the login's cookies.
    pub fn collect_headers(&self) -> HeaderMap {
        let mut headers = self.headers.clone();
        if let Some(cookies) = self
            .cookies
            .as_ref()
            .and_then(|cookies| cookies.get_latest_cookies().0)
        {
            headers.append(COOKIE, cookies);
        }
        headers
    }

    /// A hash of the headers and cookies, or `None` if there are none.
    pub fn compute_fingerprint(&self) -> Option<u64> {
        let headers = self.collect_headers();
        let mut hasher = DefaultHasher::new();
        headers.iter().for_each(|header| header.hash(&mut hasher));
        (!headers.is_empty()).then(|| hasher.finish())
    }

    /// Finds a JWT in the headers or cookies.
    pub fn find_jwt(&self) -> Option<String> {
        let headers = self.collect_headers();
        let token = headers
            .values()
            .find_map(|value| JwtParts::find(value.as_bytes()));
        token.map(|token| token.text.to_owned())
    }

    /// Returns a copy in which `forged` replaces `token`.
    pub fn with_replaced_token(&self, token: &str, forged: &str) -> Self {
        let mut headers = self.collect_headers();
        for value in headers.values_mut() {
            let text = String::from_utf8_lossy(value.as_bytes()).replace(token, forged);
            if let Ok(replaced) = HeaderValue::from_str(&text) {
                *value = replaced;
                value.set_sensitive(true);
            }
        }
        let mut me = Fields::clone(&self.me);
        for value in me.values_mut().filter(|value| *value == token) {
            *value = forged.into();
        }
        Self {
            me: Arc::new(me),
            headers,
            ..Self::default()
        }
    }

    pub fn to_anonymous(&self) -> Self {
        let mut me = Fields::clone(&self.me);
        me.entry(TOKEN_FIELD).and_modify(|token| *token = "".into());
        Self {
            me: Arc::new(me),
            is_anonymous: true,
            ..Self::default()
        }
    }
}

/// The value of an `Authorization` header for HTTP Basic.
pub fn format_basic_auth(user: &str, password: &str) -> String {
    format!(
        "Basic {}",
        BASE64_STANDARD.encode(format!("{user}:{password}"))
    )
}

/// The error for a value that is not valid in the header `name`.
pub fn create_header_error(name: &str) -> TransportError {
    TransportError::Unsendable(format!("the header `{name}` cannot carry this value").into())
}
