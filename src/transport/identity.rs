//! The fields, logins and sessions of one principal, or of the operator.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::login_cache::LoginCache;
use super::mutex::lock;
use super::state::StateMap;
use crate::scenario::Fields;

/// Lets an override refer to another principal's client.
pub trait HasIdentity: Send + Sync {
    fn identity(&self) -> &ClientIdentity;
}

pub struct ClientIdentity {
    /// The key of its idle connections in the run's pools.
    pub(super) id: u64,
    pub(super) label: String,
    /// The values of the `me.*` template variables.
    me: Mutex<Arc<Fields>>,
    pub(super) logins: LoginCache,
    pub(super) states: StateMap,
}

impl ClientIdentity {
    pub(super) fn new(label: String, me: Fields) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            label,
            me: Mutex::new(Arc::new(me)),
            logins: LoginCache::default(),
            states: StateMap::default(),
        }
    }

    pub(super) fn me(&self) -> Arc<Fields> {
        lock(&self.me).clone()
    }

    pub(super) fn add_fields(&self, fields: Fields) {
        Arc::make_mut(&mut lock(&self.me)).extend(fields);
    }
}
