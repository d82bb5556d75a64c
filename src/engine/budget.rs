//! Limits what a run spends, by default to twice what its dry run did.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::clock::RunClock;
use super::options::Options;
use crate::history::{History, Operation, PathInfo, ResponseClass, Stop};
use crate::transport::aws;

/// The least that a default budget adds to the estimate, since one unexplained response can double
/// a small run.
const MIN_MARGIN: Usage = Usage {
    requests: 100,
    model_calls: 10,
    billed_calls: 20,
};
/// The attempts of each attack on a model path in a dry run, whose model never misses.
const PLANNED_REPEAT_COUNT: u32 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub requests: usize,
    pub model_calls: usize,
    /// Calls for which a managed service charges.
    pub billed_calls: usize,
}

/// What a run spends on a correct target without lag.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    pub total: Usage,
    pub cleanup: Usage,
}

impl Usage {
    pub fn from_requests(requests: usize) -> Self {
        Self {
            requests,
            ..Self::default()
        }
    }

    pub fn from_path(path: &PathInfo, requests: usize) -> Self {
        let price = path.aws_operation.as_deref().and_then(aws::get_call_price);
        Self {
            requests,
            model_calls: if path.is_model { requests } else { 0 },
            billed_calls: if price.is_some() { requests } else { 0 },
        }
    }

    /// A refused request never reaches a model.
    pub fn from_operations(history: &History, operations: &[Operation]) -> Self {
        operations.iter().fold(Self::default(), |sum, operation| {
            let observation = &operation.observation;
            let mut usage =
                Self::from_path(&history[operation.path], observation.request_count as usize);
            if observation.class == ResponseClass::Refused {
                usage.model_calls = 0;
            }
            sum.combine(usage, usize::saturating_add)
        })
    }

    /// Only the model calls.
    pub fn to_model_calls(self) -> Self {
        Self {
            model_calls: self.model_calls,
            ..Self::default()
        }
    }

    fn combine(self, other: Self, operator: fn(usize, usize) -> usize) -> Self {
        Self {
            requests: operator(self.requests, other.requests),
            model_calls: operator(self.model_calls, other.model_calls),
            billed_calls: operator(self.billed_calls, other.billed_calls),
        }
    }

    /// Adds `cost`, or fails with the first quantity that it would take past `limit`.
    fn add_within(&mut self, cost: Self, limit: Self) -> Result<(), Stop> {
        let sum = self.combine(cost, usize::saturating_add);
        let excess = (sum.combine(limit, usize::saturating_sub)).combine(cost, usize::min);
        match excess {
            Self {
                model_calls: 1.., ..
            } => return Err(Stop::OutOfModelCalls),
            Self {
                billed_calls: 1.., ..
            } => return Err(Stop::OutOfBilledCalls),
            Self { requests: 1.., .. } => return Err(Stop::OutOfRequests),
            _ => *self = sum,
        }
        Ok(())
    }
}

impl Estimate {
    /// The default limits on a whole run, cleanup included.
    pub fn get_default_budget(&self) -> Usage {
        let margin = self.total.combine(MIN_MARGIN, usize::max);
        self.total.combine(margin, usize::saturating_add)
    }
}

#[derive(Default)]
struct Account {
    /// Without one there is no default budget.
    estimate: Option<Estimate>,
    /// Every request, as the options count them.
    sent: Usage,
    /// Each step of each operation once, as the dry run counts them.
    planned: Usage,
    /// The part of `planned` that removed canaries, which never counts against probing.
    removals: Usage,
    max_repeat_count: u32,
}

pub struct Budget {
    clock: Arc<RunClock>,
    /// `usize::MAX` where the options leave the default.
    explicit_limit: Usage,
    account: Mutex<Account>,
}

impl Budget {
    pub fn new(options: &Options, clock: Arc<RunClock>) -> Self {
        Self {
            clock,
            explicit_limit: Usage {
                requests: options.max_requests.unwrap_or(usize::MAX),
                model_calls: options.max_model_calls.unwrap_or(usize::MAX),
                billed_calls: options.max_billed_calls.unwrap_or(usize::MAX),
            },
            account: Mutex::default(),
        }
    }

    pub fn set_estimate(&self, estimate: Estimate) {
        self.update_account(|account| account.estimate = Some(estimate));
    }

    /// Adds work whose size is known only at run time. The default budget grows by twice `usage`.
    pub fn extend_estimate(&self, usage: Usage) {
        self.update_account(|account| {
            if let Some(estimate) = &mut account.estimate {
                estimate.total = estimate.total.combine(usage, usize::saturating_add);
            }
        });
    }

    /// Records how often a model's measured recall requires each attack to be sent.
    pub fn record_repeat_count(&self, repeat_count: u32) {
        let account = &mut *self.lock_account();
        account.max_repeat_count = account.max_repeat_count.max(repeat_count);
    }

    /// Counts an operation against the default budget, and stops the run if that is spent.
    pub fn charge_operation(&self, cost: Usage) {
        self.update_account(|account| {
            let unlimited = cost.combine(cost, |_, _| usize::MAX);
            let limit = (account.estimate.filter(|_| !self.clock.is_cleaning())).map_or(
                unlimited,
                |estimate| {
                    self.get_default_limit(estimate, account.max_repeat_count)
                        .combine(account.removals, usize::saturating_add)
                },
            );
            if self.clock.is_cleaning() {
                account.removals = account.removals.combine(cost, usize::saturating_add);
            }
            if let Err(reason) = account.planned.add_within(cost, limit) {
                self.clock.monitor.stop(reason);
            }
        });
    }

    pub fn refund_operation(&self, cost: Usage) {
        self.update_account(|account| {
            account.planned = account.planned.combine(cost, usize::saturating_sub);
        });
    }

    /// Counts a request against the options' limits, and stops the run if it would exceed one.
    pub fn charge_request(&self, cost: Usage) {
        if !self.clock.is_cleaning()
            && let Err(reason) = (self.lock_account().sent).add_within(cost, self.explicit_limit)
        {
            self.clock.monitor.stop(reason);
        }
    }

    pub fn refund_request(&self, cost: Usage) {
        let account = &mut *self.lock_account();
        account.sent = account.sent.combine(cost, usize::saturating_sub);
    }

    /// The limit on probing, which leaves cleanup its share.
    fn get_default_limit(&self, mut estimate: Estimate, repeat_count: u32) -> Usage {
        let extra_repeat_count = repeat_count.saturating_sub(PLANNED_REPEAT_COUNT) as usize;
        let extra_count =
            estimate.total.model_calls * extra_repeat_count / PLANNED_REPEAT_COUNT as usize;
        estimate.total.requests += extra_count;
        estimate.total.model_calls += extra_count;
        let limit =
            (estimate.get_default_budget()).combine(estimate.cleanup, usize::saturating_sub);
        limit.combine(self.explicit_limit, |default, explicit| match explicit {
            usize::MAX => default,
            _ => usize::MAX,
        })
    }

    fn update_account(&self, update: impl FnOnce(&mut Account)) {
        let (account, monitor) = (&mut *self.lock_account(), &self.clock.monitor);
        update(account);
        let total = account.estimate.unwrap_or_default().total;
        monitor.planned_count.store(total.requests, Relaxed);
        (monitor.planned_done_count).store(account.planned.requests, Relaxed);
    }

    fn lock_account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
