//! Locking without poison errors.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning: no mutex in this module guards data that a panic could leave inconsistent.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
