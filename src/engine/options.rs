//! The options of a run, and their validation.

use std::sync::Arc;
use std::time::Duration;

use super::loaded_api::LoadedApi;
use crate::history::{Baseline, ProbeId, Shard};
use crate::transport::TranscriptMode;

pub const DEFAULT_CONCURRENCY: usize = 8;
/// One below the most common lockout threshold.
const DEFAULT_MAX_INVALID_TOKENS: usize = 4;
/// In requests per second.
pub const DEFAULT_RATE: f64 = 100.0;
#[derive(Clone, Debug)]
pub struct Options {
    /// An empty list selects all, as it does for `stores` and `paths`.
    pub probes: Vec<ProbeId>,
    pub stores: Vec<String>,
    pub paths: Vec<String>,
    /// Probes every pair of principals, instead of one pair for each principal and relation.
    pub all_pairs: bool,
    pub concurrency: usize,
    /// In requests per second.
    pub rate: Option<f64>,
    /// For the whole run, cleanup included.
    pub timeout: Option<Duration>,
    /// Limits seeding and probing, but never cleanup. The default is twice a dry run's count.
    pub max_requests: Option<usize>,
    /// Like `max_requests`, for requests that reach a model.
    pub max_model_calls: Option<usize>,
    /// Like `max_requests`, for calls for which a managed service charges.
    pub max_billed_calls: Option<usize>,
    /// The invalid tokens that may name one account.
    pub max_invalid_tokens: usize,
    pub destructive: bool,
    pub controls_only: bool,
    pub shard: Option<Shard>,
    /// Stops probing at the first confirmed leak.
    pub fail_fast: bool,
    /// Leaves the canary of each finding in the target, for a later `scopeleak cleanup`.
    pub keep: bool,
    /// Collects the exchanges of a run with `controls_only`, for the command line to print.
    #[doc(hidden)]
    pub show_responses: bool,
    #[doc(hidden)]
    pub baseline: Option<Baseline>,
    /// Loaded from the scenario at the start of each run.
    #[doc(hidden)]
    pub api: Option<Arc<LoadedApi>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            probes: Vec::new(),
            stores: Vec::new(),
            paths: Vec::new(),
            all_pairs: false,
            concurrency: DEFAULT_CONCURRENCY,
            rate: None,
            timeout: None,
            max_requests: None,
            max_model_calls: None,
            max_billed_calls: None,
            max_invalid_tokens: DEFAULT_MAX_INVALID_TOKENS,
            destructive: false,
            controls_only: false,
            shard: None,
            fail_fast: false,
            keep: false,
            show_responses: false,
            baseline: None,
            api: None,
        }
    }
}

/// An option that no run can use.
#[derive(Debug, thiserror::Error)]
pub enum OptionsError {
    #[error("`concurrency` is 0, but must be at least 1")]
    ZeroConcurrency,
    #[error("`rate` is {0}, but must be a number of requests per second above 0")]
    InvalidRate(f64),
    #[error("`shard` is {}/{}, but its number must be from 1 to the shard count", .0.number, .0.count)]
    InvalidShard(Shard),
}

impl Options {
    /// `rate`, or its default, which grows with `concurrency` so that it does not cap a higher load.
    pub(crate) fn get_effective_rate(&self) -> f64 {
        self.rate.unwrap_or(match self.concurrency {
            ..=DEFAULT_CONCURRENCY => DEFAULT_RATE,
            concurrency => 25.0 * concurrency as f64,
        })
    }

    /// The factor by which a high `rate` raises a managed service's per-operation limits.
    pub(crate) fn get_rate_scale(&self) -> f64 {
        self.rate.map_or(1.0, |rate| (rate / DEFAULT_RATE).max(1.0))
    }

    pub(super) fn get_transcript_mode(&self) -> TranscriptMode {
        match (self.show_responses && self.controls_only, self.keep) {
            (true, _) => TranscriptMode::All,
            (false, true) => TranscriptMode::MarkerMatches,
            (false, false) => TranscriptMode::Off,
        }
    }

    pub(super) fn validate(&self) -> Result<(), OptionsError> {
        match (self.concurrency, self.rate, self.shard) {
            (0, ..) => Err(OptionsError::ZeroConcurrency),
            (_, Some(rate), _) if rate.is_nan() || rate <= 0.0 => {
                Err(OptionsError::InvalidRate(rate))
            }
            (.., Some(shard)) if !(1..=shard.count).contains(&shard.number) => {
                Err(OptionsError::InvalidShard(shard))
            }
            _ => Ok(()),
        }
    }
}
