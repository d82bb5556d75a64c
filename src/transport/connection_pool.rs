//! Idle connections, each reused only by the identity that opened it.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::mutex::lock;

/// After this long, a firewall may have dropped the connection silently.
const MAX_IDLE_TIME: Duration = Duration::from_secs(30);

/// One pool serves a whole run, so that open sockets do not grow with the number of principals.
pub(super) struct ConnectionPool<T> {
    idle: Mutex<VecDeque<IdleConnection<T>>>,
    capacity: usize,
}

struct IdleConnection<T> {
    identity_id: u64,
    address: String,
    idle_since: Instant,
    connection: T,
}

impl<T> ConnectionPool<T> {
    pub fn new(capacity: usize) -> Self {
        Self {
            idle: Mutex::default(),
            capacity,
        }
    }

    pub fn take_connection(&self, identity_id: u64, address: &str) -> Option<T> {
        let mut idle = lock(&self.idle);
        let index = (idle.iter())
            .rposition(|entry| entry.identity_id == identity_id && entry.address == address)?;
        let found = idle.remove(index)?;
        (found.idle_since.elapsed() < MAX_IDLE_TIME).then_some(found.connection)
    }

    /// If the pool is full, closes the connection that has been idle longest.
    pub fn put_connection(&self, identity_id: u64, address: &str, connection: T) {
        let mut idle = lock(&self.idle);
        if idle.len() == self.capacity {
            idle.pop_front();
        }
        idle.push_back(IdleConnection {
            identity_id,
            address: address.to_owned(),
            idle_since: Instant::now(),
            connection,
        });
    }

    pub fn close_connections(&self, identity_id: u64) {
        lock(&self.idle).retain(|entry| entry.identity_id != identity_id);
    }
}
