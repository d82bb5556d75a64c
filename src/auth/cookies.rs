//! The cookies of one login.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use http::header::SET_COOKIE;
use http::{HeaderMap, HeaderValue};
use reqwest::cookie::{CookieStore, Jar};
use url::Url;

#[derive(Default)]
pub struct CookieJar {
    jar: Jar,
    metadata: Mutex<CookieMetadata>,
}

#[derive(Default)]
struct CookieMetadata {
    last_url: Option<Url>,
    min_lifetime: Option<Duration>,
}

impl CookieJar {
    pub fn store_cookies(&self, headers: &HeaderMap, url: &Url) {
        if !headers.contains_key(SET_COOKIE) {
            return;
        }
        self.jar
            .set_cookies(&mut headers.get_all(SET_COOKIE).iter(), url);
        let mut response = http::Response::new("");
        *response.headers_mut() = headers.clone();
        let response = reqwest::Response::from(response);
        let lifetimes = response.cookies().filter_map(|cookie| {
            let until_expiry = || cookie.expires()?.duration_since(SystemTime::now()).ok();
            // A lifetime of zero deletes a cookie.
            (cookie.max_age().or_else(until_expiry)).filter(|lifetime| !lifetime.is_zero())
        });
        let mut metadata = self.metadata.lock().unwrap_or_else(PoisonError::into_inner);
        metadata.min_lifetime = lifetimes.chain(metadata.min_lifetime).min();
        metadata.last_url = Some(url.clone());
    }

    pub fn get_header(&self, url: &Url) -> Option<HeaderValue> {
        self.jar.cookies(url)
    }

    /// Returns the `Cookie` header for the URL that last set a cookie, and the shortest lifetime of
    /// any cookie.
    pub fn get_latest_cookies(&self) -> (Option<HeaderValue>, Option<Duration>) {
        let metadata = self.metadata.lock().unwrap_or_else(PoisonError::into_inner);
        let header = metadata
            .last_url
            .as_ref()
            .and_then(|url| self.get_header(url));
        (header, metadata.min_lifetime)
    }
}
