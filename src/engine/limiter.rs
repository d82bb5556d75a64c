//! Decides when a request may be sent: by concurrency and priority, by rate, and by budget.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::oneshot;

use super::budget::{Budget, Usage};
use super::clock::RunClock;
use super::options::Options;
use super::throttle::{GateKey, Throttle, Ticket};
use crate::history::PrincipalId;
use crate::rate_limiter::RateLimiter;

/// The order in which waiting operations get a concurrency permit, highest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Part of a race. [`Limiter::reserve_burst`] has already waited for its permit and its rate.
    Burst,
    /// A read that guards a change, and uses that change's permit.
    Nested,
    /// A job's steps are sequential, so each delay lengthens the run.
    #[default]
    Job,
    ReadCase,
    /// For the read cases that no job waits for. They pause during a race.
    Background,
}

#[derive(Default)]
struct PermitQueue {
    available_count: usize,
    background_pause_count: usize,
    /// By priority, and then by arrival.
    waiters: BTreeMap<(Priority, u64), oneshot::Sender<Permit>>,
    arrival_count: u64,
}

pub struct Limiter {
    pub clock: Arc<RunClock>,
    pub budget: Budget,
    pub throttle: Throttle,
    queue: Mutex<PermitQueue>,
    rate_limiter: RateLimiter,
    is_target_overloaded: AtomicBool,
}

/// The right to have one operation in flight, until it is dropped.
pub struct Permit(Arc<Limiter>);

/// Keeps [`Priority::Background`] operations waiting, until it is dropped.
pub struct BackgroundPause(Arc<Limiter>);

impl Limiter {
    pub fn new(options: &Options, clock: Arc<RunClock>) -> Arc<Self> {
        Arc::new(Self {
            budget: Budget::new(options, clock.clone()),
            throttle: Throttle::new(clock.clone()),
            clock,
            queue: Mutex::new(PermitQueue {
                available_count: options.concurrency,
                ..PermitQueue::default()
            }),
            rate_limiter: RateLimiter::new(options.get_effective_rate()),
            is_target_overloaded: AtomicBool::new(false),
        })
    }

    /// Returns `None` at once if `priority` needs no permit.
    pub async fn acquire_permit(self: &Arc<Self>, priority: Priority) -> Option<Permit> {
        if priority < Priority::Job {
            return None;
        }
        let (sender, receiver) = oneshot::channel();
        self.update_queue(|queue| {
            queue.arrival_count += 1;
            queue
                .waiters
                .insert((priority, queue.arrival_count), sender);
        });
        receiver.await.ok()
    }

    /// Like [`Self::acquire_permit`], but holds no permit while the target's limit for `key` makes
    /// the operation wait, so that a throttled principal does not delay the others.
    pub async fn admit_operation(
        self: &Arc<Self>,
        priority: Priority,
        key: GateKey,
    ) -> (Option<Permit>, Option<Ticket>) {
        loop {
            let permit = self.acquire_permit(priority).await;
            if permit.is_none() || !self.throttle.is_limited(key) {
                return (permit, None);
            }
            drop(permit);
            // A refusal is repeated when the request asks to be sent.
            if let Some(ticket) = Box::pin(self.throttle.wait_in_queue(key)).await.transpose() {
                return (self.acquire_permit(priority).await, ticket.ok());
            }
        }
    }

    /// Waits for one permit, and until the rates allow one request by each of `callers` at once.
    pub async fn reserve_burst(self: &Arc<Self>, callers: &[PrincipalId]) -> Option<Permit> {
        self.throttle.reserve_burst(callers).await;
        let permit = self.acquire_permit(Priority::Job).await;
        self.rate_limiter.acquire(callers.len() as u64).await;
        permit
    }

    pub fn pause_background_requests(self: &Arc<Self>) -> BackgroundPause {
        self.update_queue(|queue| queue.background_pause_count += 1);
        BackgroundPause(self.clone())
    }

    /// Waits until `--rate` allows one request.
    pub async fn wait_for_rate(&self, priority: Priority) {
        if priority != Priority::Burst && !self.clock.is_halted() {
            self.rate_limiter.acquire(1).await;
        }
    }

    /// Counts a request that is about to be sent. Returns false if the run has stopped.
    pub fn count_request(&self, cost: Usage) -> bool {
        self.budget.charge_request(cost);
        let is_admitted = !self.clock.is_halted();
        (self.clock.monitor.request_count).fetch_add(usize::from(is_admitted), Relaxed);
        is_admitted
    }

    /// True if the target has throttled, dropped or timed out a request.
    pub fn is_target_overloaded(&self) -> bool {
        self.is_target_overloaded.load(Relaxed)
    }

    pub fn mark_target_overloaded(&self) {
        self.is_target_overloaded.store(true, Relaxed);
    }

    /// Applies `update`, and then gives the available permits to the first waiters.
    fn update_queue(self: &Arc<Self>, update: impl FnOnce(&mut PermitQueue)) {
        let mut queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        update(&mut queue);
        let is_paused = queue.background_pause_count > 0;
        let mut granted = Vec::new();
        while queue.available_count > 0
            && let Some(waiter) = queue.waiters.first_entry()
            && !(is_paused && waiter.key().0 == Priority::Background)
        {
            let sender = waiter.remove();
            if !sender.is_closed() {
                queue.available_count -= 1;
                granted.push(sender);
            }
        }
        // A permit that cannot be delivered is dropped, which takes the lock again.
        drop(queue);
        for sender in granted {
            sender.send(Permit(self.clone())).ok();
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.update_queue(|queue| queue.available_count += 1);
    }
}

impl Drop for BackgroundPause {
    fn drop(&mut self) {
        self.0
            .update_queue(|queue| queue.background_pause_count -= 1);
    }
}
