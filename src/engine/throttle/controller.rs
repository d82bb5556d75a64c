//! Attributes each throttled request to its principal, to the host, to a quota or to the attack.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::gate::{Gate, select_backoff};
use super::pace::RateEstimate;
use crate::engine::clock::RunClock;
use crate::history::{PathId, PrincipalId, Stop};
use crate::rate_limiter::Allowance;

/// Throttling from which no request has recovered for this long is a quota.
const MAX_STALL: Duration = Duration::from_mins(1);
/// The longest wait for a limit to lift, unless `--timeout` leaves more time.
const MAX_WAIT: Duration = Duration::from_secs(125);
/// A longer `Retry-After` is checked before it is obeyed, if it answers an attack.
const MAX_UNCHECKED_WAIT: Duration = Duration::from_secs(10);
/// An operation's own backoff. Its gate makes the longer waits.
const MAX_OPERATION_BACKOFF: Duration = Duration::from_secs(5);
/// Other requests may use up a shared window before a retry is sent, so these prove no quota.
const MAX_MISSED_WINDOWS: u32 = 3;
const MAX_THROTTLED_ATTEMPTS: u32 = 20;
/// Principals throttled in a row, with nothing accepted in between, that show a shared limit.
const MIN_HOST_PRINCIPALS: usize = 3;
/// A new operation wakes this much later than one that holds a permit, and so yields to it.
const QUEUE_DELAY: Duration = Duration::from_millis(2);
/// The requests that cleanup needs for one write: a read, a delete and a read.
const CLEANUP_REQUESTS_PER_WRITE: u64 = 3;
/// An allowance that falls by this much more than its principal sent is shared with the others.
const MIN_SHARED_DROP: u64 = 8;

/// The principal whose credentials a request has, or `None` for the operator.
pub type GateKey = Option<PrincipalId>;

/// The admission of one request.
#[derive(Clone, Copy)]
pub struct Ticket {
    time: Instant,
    principal_sequence: u64,
    host_sequence: u64,
}

/// Why a request is not sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Stopped,
    /// The target would throttle it.
    Throttled,
}

/// What the throttle needs to know of an operation.
#[derive(Clone, Copy, Default)]
pub struct ThrottledRequest {
    pub key: GateKey,
    pub path: Option<PathId>,
    /// An attack, or any request of a look-alike. A target may throttle these and nothing else.
    pub is_attack: bool,
    /// It may store something that cleanup must remove.
    pub is_write: bool,
}

/// The throttled attempts of one operation.
#[derive(Clone, Copy, Default)]
pub struct ThrottleHistory {
    pub count: u32,
    first_time: Option<Instant>,
}

pub enum ThrottleVerdict {
    Retry {
        delay: Duration,
        /// A control should be sent now, to tell a rate limit from a reaction to the attack.
        needs_check: bool,
    },
    GiveUp,
}

#[derive(Default)]
struct PrincipalGate {
    gate: Gate,
    /// Orders the operations that wait without a permit.
    queue: Arc<tokio::sync::Mutex<()>>,
    spare_ticket: Option<Ticket>,
    write_count: u64,
    /// The sequence number and remaining count of the last allowance of a quota.
    last_quota: Option<(u64, u64)>,
}

/// The evidence that the target throttles attacks, whatever their rate.
#[derive(Default)]
struct AttackEvidence {
    passed_check_count: u32,
    refusal_count: u32,
    is_conclusive: bool,
}

#[derive(Default)]
struct State {
    host: Gate,
    principals: BTreeMap<GateKey, PrincipalGate>,
    host_estimate: RateEstimate,
    principal_estimate: RateEstimate,
    /// The principals blocked since the last accepted request, and when the first was.
    streak: Option<(Instant, Vec<GateKey>)>,
    has_host_limit: bool,
    has_shared_quota: bool,
    has_throttled_legitimate: bool,
    attacks: AttackEvidence,
    /// When a throttled operation last got through.
    last_recovery: Option<Instant>,
    /// Paths whose attacks or legitimate requests stayed throttled, and are no longer retried.
    abandoned_paths: BTreeSet<(Option<PathId>, bool)>,
    /// Set once a quota is used up: no request waits beyond it.
    deadline: Option<Instant>,
}

pub struct Throttle {
    clock: Arc<RunClock>,
    state: Mutex<State>,
    changed: Notify,
}

impl State {
    fn get_gates(&mut self, key: GateKey) -> [&mut Gate; 2] {
        let principal = self.principals.entry(key).or_default();
        [&mut principal.gate, &mut self.host]
    }

    fn issue_ticket(&mut self, key: GateKey, slot_count: u64, now: Instant) -> Ticket {
        let [principal_sequence, host_sequence] = self.get_gates(key).map(|gate| {
            let sequence = gate.record_send(now);
            gate.reserve_slots(slot_count, now);
            sequence
        });
        Ticket {
            time: now,
            principal_sequence,
            host_sequence,
        }
    }

    fn is_abandoned(&self, request: ThrottledRequest) -> bool {
        request.is_attack && self.attacks.is_conclusive && !self.has_throttled_legitimate
            || (self.abandoned_paths).contains(&(request.path, request.is_attack))
    }

    /// Blocks the gate that the limit belongs to.
    fn block_gates(
        &mut self,
        key: GateKey,
        ticket: Ticket,
        retry_after: Option<Duration>,
        now: Instant,
    ) {
        let [gate, host] = self.get_gates(key);
        let is_host_blocked = host.block.is_some();
        if is_host_blocked || host.is_paced() {
            host.record_throttle(ticket.time, retry_after, now);
        }
        if is_host_blocked && gate.block.is_none()
            || !gate.record_throttle(ticket.time, retry_after, now)
            || host.block.is_some()
        {
            return;
        }
        let (_, keys) = self.streak.get_or_insert((now, Vec::new()));
        keys.push(key);
        if keys.len() >= MIN_HOST_PRINCIPALS || self.has_host_limit && keys.len() > 1 {
            self.has_host_limit = true;
            for _ in 0..keys.len() {
                self.host.record_throttle(ticket.time, retry_after, now);
            }
        }
    }

    /// True if a quota that resets too late to wait for has only cleanup's requests left.
    fn is_quota_reserved(&mut self, key: GateKey, sequence: u64, remaining_count: u64) -> bool {
        let principal = self.principals.entry(key).or_default();
        let own_write_count = principal.write_count;
        if let Some((last_sequence, last_count)) =
            principal.last_quota.replace((sequence, remaining_count))
        {
            let own_count = sequence.abs_diff(last_sequence);
            self.has_shared_quota |=
                last_count.saturating_sub(remaining_count) >= own_count + MIN_SHARED_DROP;
        }
        let write_count = match self.has_shared_quota {
            true => self.principals.values().map(|gate| gate.write_count).sum(),
            false => own_write_count,
        };
        remaining_count <= MIN_SHARED_DROP + write_count * CLEANUP_REQUESTS_PER_WRITE
    }
}

impl Throttle {
    pub fn new(clock: Arc<RunClock>) -> Self {
        Self {
            clock,
            state: Mutex::default(),
            changed: Notify::new(),
        }
    }

    /// True if a request may have to wait.
    pub fn is_limited(&self, key: GateKey) -> bool {
        (self.lock_state().get_gates(key).iter()).any(|gate| gate.get_ready_time().is_some())
    }

    pub fn is_quota_exhausted(&self) -> bool {
        self.lock_state().deadline.is_some()
    }

    pub fn is_blocked(&self, key: GateKey) -> bool {
        (self.lock_state().get_gates(key).iter()).any(|gate| gate.block.is_some())
    }

    /// Admits an operation that has no permit yet. Returns `None` once the limit has ended.
    pub async fn wait_in_queue(&self, key: GateKey) -> Result<Option<Ticket>, Refusal> {
        let queue = (self.lock_state().principals.entry(key).or_default().queue).clone();
        let _turn = queue.lock().await;
        while self.is_limited(key) {
            let changed = self.changed.notified();
            match self.try_admit(key) {
                Ok(result) => return result.map(Some),
                Err(time) => self.wait_for_change(changed, time + QUEUE_DELAY).await?,
            }
        }
        Ok(None)
    }

    /// Passes an unused admission to the principal's next request.
    pub fn return_ticket(&self, key: GateKey, ticket: Ticket) {
        let mut state = self.lock_state();
        state.principals.entry(key).or_default().spare_ticket = Some(ticket);
    }

    /// Admits a request if it need not wait. `ticket` is used unless a block has followed it.
    pub fn admit_if_ready(&self, key: GateKey, ticket: Option<Ticket>) -> Option<Ticket> {
        let (state, now) = (&mut *self.lock_state(), Instant::now());
        let ticket = ticket.or_else(|| state.principals.get_mut(&key)?.spare_ticket.take());
        let gates = state.get_gates(key);
        let mut blocks = gates.iter().flat_map(|gate| &gate.block);
        match ticket {
            Some(ticket) if blocks.all(|block| ticket.time > block.start) => Some(ticket),
            _ if gates.iter().any(|gate| gate.get_ready_time() > Some(now)) => None,
            _ => Some(state.issue_ticket(key, 1, now)),
        }
    }

    /// Admits a request of an operation that holds its permit.
    pub async fn admit_request(&self, key: GateKey) -> Result<Ticket, Refusal> {
        loop {
            let changed = self.changed.notified();
            match self.try_admit(key) {
                Ok(result) => return result,
                Err(time) => self.wait_for_change(changed, time).await?,
            }
        }
    }

    /// Admits a request at once: a check, or one whose slot has been reserved.
    pub fn admit_immediately(&self, key: GateKey) -> Ticket {
        self.lock_state().issue_ticket(key, 0, Instant::now())
    }

    /// Waits for the pace but not for a block, for a change that must closely follow its read.
    pub async fn admit_without_block(&self, key: GateKey) -> Ticket {
        let now = Instant::now();
        let slots = (self.lock_state().get_gates(key)).map(|gate| gate.reserve_slots(1, now));
        if let Some(slot) = slots.into_iter().flatten().max() {
            sleep_until(slot).await;
        }
        self.admit_immediately(key)
    }

    /// Waits until the limits have room for one simultaneous request by each of `callers`.
    pub async fn reserve_burst(&self, callers: &[PrincipalId]) {
        let mut counts: BTreeMap<GateKey, u64> = BTreeMap::new();
        for caller in callers {
            *counts.entry(Some(*caller)).or_default() += 1;
        }
        for reserves_slots in [false, true] {
            let (now, mut ready_time) = (Instant::now(), None);
            for (key, count) in &counts {
                for gate in self.lock_state().get_gates(*key) {
                    ready_time = ready_time.max(match reserves_slots {
                        true => gate.reserve_slots(*count, now),
                        false => gate.get_reopening_time(*count),
                    });
                }
            }
            if let Some(time) = ready_time {
                let delay = time.saturating_duration_since(now);
                self.clock.sleep(delay).await.ok();
            }
        }
    }

    /// Waits out an operation's own backoff, unless its retry becomes pointless first.
    pub async fn wait_for_retry(
        &self,
        request: ThrottledRequest,
        time: Instant,
    ) -> Result<(), Refusal> {
        loop {
            let changed = self.changed.notified();
            if self.lock_state().is_abandoned(request) {
                return Err(Refusal::Throttled);
            } else if time <= Instant::now() {
                return Ok(());
            }
            self.wait_for_change(changed, time).await?;
        }
    }

    async fn wait_for_change(
        &self,
        changed: impl Future<Output = ()>,
        time: Instant,
    ) -> Result<(), Refusal> {
        let delay = time.saturating_duration_since(Instant::now());
        if delay > MAX_OPERATION_BACKOFF {
            let format_reason = || "the target's rate limit".into();
            self.clock.monitor.report_wait(delay, format_reason);
        }
        tokio::select! {
            biased;
            () = self.clock.wait_until_halted() => Err(Refusal::Stopped),
            () = changed => Ok(()),
            () = sleep_until(time) => Ok(()),
        }
    }

    /// Fails with the time at which to try again.
    fn try_admit(&self, key: GateKey) -> Result<Result<Ticket, Refusal>, Instant> {
        let (mut state, now) = (self.lock_state(), Instant::now());
        let (deadline, mut ready_time) = (state.deadline, None);
        if self.clock.is_halted() {
            return Ok(Err(Refusal::Stopped));
        }
        for gate in state.get_gates(key) {
            let is_too_late = |time| deadline.is_some_and(|deadline| time > deadline.max(now));
            if let Some(block) = gate.block.as_mut().filter(|block| is_too_late(block.until)) {
                // The quota may cover only some routes, so cleanup tries once.
                if std::mem::replace(&mut block.has_final_trial, true) {
                    return Ok(Err(Refusal::Throttled));
                }
                block.until = now;
            }
            ready_time = ready_time.max(gate.get_ready_time());
        }
        match ready_time.filter(|time| *time > now) {
            Some(time) => Err(time),
            None => Ok(Ok(state.issue_ticket(key, 1, now))),
        }
    }

    /// Records a response that the limit let through.
    pub fn record_accept(
        &self,
        request: ThrottledRequest,
        ticket: Ticket,
        history: ThrottleHistory,
        is_refused: bool,
        allowance: Option<Allowance>,
    ) {
        let (state, now) = (&mut *self.lock_state(), Instant::now());
        if history.count > 0 {
            (state.last_recovery, state.deadline) = (Some(now), None);
        }
        state.attacks.refusal_count += u32::from(request.is_attack && is_refused);
        (state.abandoned_paths).remove(&(request.path, request.is_attack));
        state.streak.take_if(|(start, _)| ticket.time > *start);
        let is_rate_limited = state.has_throttled_legitimate || state.last_recovery.is_some();
        let principal = state.principals.entry(request.key).or_default();
        principal.write_count += u64::from(request.is_write && !is_refused);
        let quota = allowance.filter(|allowance| allowance.reset_after > self.get_max_wait());
        let mut has_opened = false;
        for (gate, sequence, estimate, has_allowance) in [
            (
                &mut principal.gate,
                ticket.principal_sequence,
                &mut state.principal_estimate,
                true,
            ),
            (
                &mut state.host,
                ticket.host_sequence,
                &mut state.host_estimate,
                state.has_host_limit,
            ),
        ] {
            let estimate = (is_rate_limited && allowance.is_none()).then_some(estimate);
            has_opened |= gate.record_accept((sequence, ticket.time), estimate, now);
            let allowance = allowance.filter(|_| has_allowance && quota.is_none());
            gate.record_allowance(sequence, allowance, now);
        }
        if let Some(quota) = quota.filter(|_| !self.clock.is_cleaning())
            && state.is_quota_reserved(
                request.key,
                ticket.principal_sequence,
                quota.remaining_count,
            )
        {
            self.clock.monitor.stop(Stop::QuotaExhausted);
        }
        if has_opened {
            self.changed.notify_waiters();
        }
    }

    /// Records a response that says nothing of the limit, so that another request may test it.
    pub fn record_unmetered(&self, key: GateKey, ticket: Ticket) {
        let mut state = self.lock_state();
        if (state.get_gates(key).map(|gate| gate.end_trial(ticket.time))).contains(&true) {
            self.changed.notify_waiters();
        }
    }

    /// Records a throttled attempt, and decides whether its operation is retried.
    pub fn record_throttle(
        &self,
        request: ThrottledRequest,
        ticket: Ticket,
        history: &mut ThrottleHistory,
        retry_after: Option<Duration>,
    ) -> ThrottleVerdict {
        let (state, now) = (&mut *self.lock_state(), Instant::now());
        self.changed.notify_waiters();
        let first_time = *history.first_time.get_or_insert(now);
        history.count += 1;
        if state.is_abandoned(request) || history.count >= MAX_THROTTLED_ATTEMPTS {
            return ThrottleVerdict::GiveUp;
        }
        state.has_throttled_legitimate |= !request.is_attack;
        let is_too_long = retry_after > Some(self.get_max_wait());
        let is_momentary = retry_after == Some(Duration::ZERO) && history.count == 1;
        if !(is_momentary || is_too_long && request.is_attack) {
            state.block_gates(request.key, ticket, retry_after, now);
        }
        let is_cleaning = self.clock.is_cleaning();
        let blocks = (state.get_gates(request.key).into_iter()).flat_map(|gate| &mut gate.block);
        let block_start = (blocks.map(|block| {
            block.has_final_trial |= is_cleaning && !is_too_long;
            block.start
        }))
        .min();
        let last_recovery = state.last_recovery;
        let has_stalled =
            |start: Instant| now - last_recovery.map_or(start, |time| time.max(start)) >= MAX_STALL;
        let is_gate_stalled =
            block_start.is_some_and(has_stalled) && state.has_throttled_legitimate;
        if is_gate_stalled || is_too_long && !request.is_attack {
            state.deadline.get_or_insert(now + (MAX_WAIT - MAX_STALL));
            if !is_cleaning {
                self.clock.monitor.stop(Stop::QuotaExhausted);
            }
        } else if is_too_long || has_stalled(first_time) && history.count > MAX_MISSED_WINDOWS {
            // Other requests get through, so the limit is this path's.
            (state.abandoned_paths).insert((request.path, request.is_attack));
            state.principal_estimate = RateEstimate::default();
            for gate in state.get_gates(request.key) {
                gate.clear_pace();
                gate.block.iter_mut().for_each(|block| block.until = now);
            }
            return ThrottleVerdict::GiveUp;
        }
        let backoff = select_backoff(history.count - 1, retry_after).min(MAX_OPERATION_BACKOFF);
        let delay = backoff.max(retry_after.unwrap_or_default());
        if (state.deadline).is_some_and(|deadline| now + delay > deadline) {
            return ThrottleVerdict::GiveUp;
        }
        let is_unexplained = !state.has_throttled_legitimate && state.last_recovery.is_none();
        ThrottleVerdict::Retry {
            delay,
            needs_check: request.is_attack
                && is_unexplained
                && (history.count > 1 || delay > MAX_UNCHECKED_WAIT),
        }
    }

    /// Records that a control passed just after an attack by its principal was throttled.
    pub fn record_passed_check(&self, history: ThrottleHistory) {
        let state = &mut *self.lock_state();
        let evidence = &mut state.attacks;
        evidence.passed_check_count += 1;
        // A limit on refused requests lets some through first, and is worth waiting for.
        evidence.is_conclusive |= state.last_recovery.is_none()
            && (history.count >= 3
                || evidence.passed_check_count >= 4 && evidence.refusal_count < 5);
        if evidence.is_conclusive {
            let gates = (state.principals.values_mut()).map(|principal| &mut principal.gate);
            gates.chain([&mut state.host]).for_each(Gate::reopen);
            self.changed.notify_waiters();
        }
    }

    fn get_max_wait(&self) -> Duration {
        MAX_WAIT.max(self.clock.get_time_left().unwrap_or_default())
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
