//! Caches the result of each login, and decides when to repeat it.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::mutex::lock;
use crate::auth::Credentials;
use crate::history::TransportError;
use crate::scenario::Auth;

/// How long a refused login, and one that failed for another reason, stays cached.
const REFUSAL_CACHE_TIME: Duration = Duration::from_secs(30);
const FAILURE_CACHE_TIME: Duration = Duration::from_secs(1);
/// After this many logins that did not fix a 401, a 401 causes a login at most once per
/// `FUTILE_LOGIN_INTERVAL`, and only for credentials with no known lifetime.
const MAX_FUTILE_LOGINS: u32 = 2;
const FUTILE_LOGIN_INTERVAL: Duration = Duration::from_secs(2);

/// One entry for each auth that an identity has used.
#[derive(Default)]
pub(super) struct LoginCache(Mutex<Vec<Arc<CachedLogin>>>);

impl LoginCache {
    pub fn get_login(&self, auth: &Arc<Auth>) -> Arc<CachedLogin> {
        let mut logins = lock(&self.0);
        if let Some(login) = logins.iter().find(|login| Arc::ptr_eq(&login.auth, auth)) {
            return login.clone();
        }
        let login = Arc::new(CachedLogin {
            auth: auth.clone(),
            last_result: Mutex::default(),
            login_lock: tokio::sync::Mutex::default(),
            futile_login_count: AtomicU32::new(0),
        });
        logins.push(login.clone());
        login
    }

    pub fn clear_results(&self) {
        for login in lock(&self.0).iter() {
            *lock(&login.last_result) = None;
        }
    }
}

pub(super) type LoginResult = Result<Arc<Credentials>, TransportError>;

pub(super) struct CachedLogin {
    pub auth: Arc<Auth>,
    last_result: Mutex<Option<(LoginResult, Instant)>>,
    /// Held during a login, so that concurrent calls share it.
    login_lock: tokio::sync::Mutex<()>,
    futile_login_count: AtomicU32,
}

impl CachedLogin {
    /// Waits for any login in progress, and blocks others until the guard is dropped.
    pub async fn lock_login(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.login_lock.lock().await
    }

    pub fn store_result(&self, result: &LoginResult) {
        if !matches!(result, Err(TransportError::Stopped)) {
            *lock(&self.last_result) = Some((result.clone(), Instant::now()));
        }
    }

    /// The last result, unless it is time for another login.
    pub fn get_cached_result(&self, allows_expired: bool) -> Option<LoginResult> {
        let last_result = lock(&self.last_result);
        let (result, time) = last_result.as_ref()?;
        let is_current = match result {
            Ok(credentials) => allows_expired || !credentials.needs_renewal(),
            Err(TransportError::LoginRefused) => time.elapsed() < REFUSAL_CACHE_TIME,
            Err(_) => time.elapsed() < FAILURE_CACHE_TIME,
        };
        is_current.then(|| result.clone())
    }

    /// Records a 401 for these credentials. Returns whether to retry with new ones.
    pub fn record_unauthorized(&self, refused: &Arc<Credentials>) -> bool {
        let mut last_result = lock(&self.last_result);
        let age = match &*last_result {
            Some((Ok(current), time)) if Arc::ptr_eq(current, refused) => time.elapsed(),
            _ => return true,
        };
        // Some targets respond to every attack request with a 401.
        let is_futile = self.futile_login_count.load(Ordering::Relaxed) >= MAX_FUTILE_LOGINS
            && (refused.renew_at.is_some() || age < FUTILE_LOGIN_INTERVAL);
        if is_futile || !uses_identity_provider(&self.auth) {
            return refused.needs_renewal();
        }
        *last_result = None;
        true
    }

    /// Records that new credentials got a 401 too.
    pub fn record_futile_login(&self) {
        self.futile_login_count.fetch_add(1, Ordering::Relaxed);
    }
}

pub(super) fn uses_identity_provider(auth: &Auth) -> bool {
    auth.login.is_some() || auth.oauth2.is_some() || auth.command.is_some()
}
