//! A blocking counting semaphore.

use std::sync::{Condvar, Mutex};

pub struct Semaphore {
    /// Held while waiting, so that small requests cannot starve a large one.
    queue: Mutex<()>,
    available_count: Mutex<usize>,
    released: Condvar,
}

/// Returns its permits when dropped.
pub struct Permits<'a> {
    semaphore: &'a Semaphore,
    count: usize,
}

impl Semaphore {
    pub const fn new(permit_count: usize) -> Self {
        Self {
            queue: Mutex::new(()),
            available_count: Mutex::new(permit_count),
            released: Condvar::new(),
        }
    }

    pub fn acquire_permits(&self, count: usize) -> Permits<'_> {
        let _queue_guard = self.queue.lock().unwrap();
        let guard = self.available_count.lock().unwrap();
        *(self
            .released
            .wait_while(guard, |available| *available < count))
        .unwrap() -= count;
        Permits {
            semaphore: self,
            count,
        }
    }
}

impl Drop for Permits<'_> {
    fn drop(&mut self) {
        *self.semaphore.available_count.lock().unwrap() += self.count;
        self.semaphore.released.notify_all();
    }
}
