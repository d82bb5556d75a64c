//! The sequential test for a shared prompt cache. The probe stops by it, and the judge decides by it.
//!
//! In each trial the prober sends one of the owner's prompts and one new prompt, in random order.
//! Without a shared cache, each is equally likely to be the cheaper, whatever the target's noise.

use serde::{Deserialize, Serialize};

/// The probability of a false finding, over all cases and signals of a run.
const MAX_FALSE_POSITIVE_RATE: f64 = 1e-4;
/// The likelihood ratio that establishes a control or a hold.
const MIN_HOLD_EVIDENCE: f64 = 100.0;
/// Above this likelihood ratio for a leak, a case does not hold even at `MAX_TRIALS`.
const MAX_RESIDUAL_EVIDENCE: f64 = 20.0;
/// The alternatives to a fair coin: each is a probability of success, and its prior weight.
const ALTERNATIVES: [(f64, f64); 3] = [(0.99, 0.5), (0.9, 0.3), (0.75, 0.2)];
/// Two random prompts may share their first tokens.
const MIN_TOKEN_DIFFERENCE: i64 = 16;
/// Above the resolution of timers.
const MIN_MICROS_DIFFERENCE: i64 = 2000;
/// A time differs from another by at least the owner's median saving, divided by this.
const TIME_MARGIN_DIVISOR: i64 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CacheSignal {
    #[default]
    CachedTokens,
    FirstByte,
    /// For a stream that opens with an event before the prompt has been processed.
    LastByte,
}

const SIGNALS: [CacheSignal; 3] = [
    CacheSignal::CachedTokens,
    CacheSignal::FirstByte,
    CacheSignal::LastByte,
];

/// The measurements of one response.
#[derive(Clone, Copy, Default)]
pub struct CacheSample {
    pub cached_token_count: u32,
    pub first_byte_micros: u64,
    pub last_byte_micros: u64,
}

impl CacheSample {
    /// How much cheaper `self` is than `other`, in the unit of `signal`.
    fn get_saving(self, other: Self, signal: CacheSignal) -> i64 {
        let get_cost = |sample: Self| match signal {
            CacheSignal::CachedTokens => -i64::from(sample.cached_token_count),
            CacheSignal::FirstByte => sample.first_byte_micros as i64,
            CacheSignal::LastByte => sample.last_byte_micros as i64,
        };
        get_cost(other) - get_cost(self)
    }
}

/// Half a trial: the owner sends a new prompt twice, and then the prober sends a prompt.
#[derive(Clone, Copy, Default)]
pub struct TrialArm {
    pub owner_first: CacheSample,
    pub owner_repeat: CacheSample,
    pub prober: CacheSample,
}

/// The numbers of trials with each outcome, for one signal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CacheTally {
    pub signal: CacheSignal,
    /// The number of such tests in the run, which share its false-positive rate.
    pub case_count: u16,
    pub trial_count: u8,
    /// For the prober, the owner's prompt was cheaper than a new one; or costlier.
    pub prober_hit_count: u8,
    pub prober_inverse_count: u8,
    /// For the owner, the repeat was cheaper than the first request; or costlier.
    pub owner_hit_count: u8,
    pub owner_inverse_count: u8,
    pub common_hit_count: u8,
}

impl CacheTally {
    fn get_leak_evidence(&self) -> f64 {
        compute_likelihood_ratio(self.prober_hit_count, self.prober_inverse_count)
    }

    fn proves_leak(&self) -> bool {
        let test_count = usize::from(self.case_count.max(1)) * SIGNALS.len();
        self.get_leak_evidence() >= test_count as f64 / MAX_FALSE_POSITIVE_RATE
    }

    fn get_control_evidence(&self) -> f64 {
        compute_likelihood_ratio(self.owner_hit_count, self.owner_inverse_count)
    }

    /// In a shared cache, the prober would hit at least as often as the owner.
    fn get_hold_evidence(&self) -> f64 {
        compute_likelihood_ratio(
            self.owner_hit_count.saturating_sub(self.common_hit_count),
            self.prober_hit_count.saturating_sub(self.common_hit_count),
        )
    }

    /// True if the prober hits often enough that some replicas may share their cache.
    fn is_suspicious(&self) -> bool {
        let excess_count = (self.prober_hit_count).saturating_sub(self.prober_inverse_count);
        excess_count > self.trial_count / 10
            && (self.trial_count < CacheTest::MAX_TRIALS
                || self.get_leak_evidence() > MAX_RESIDUAL_EVIDENCE)
    }
}

/// The likelihood ratio against a fair coin. It is a martingale, so by Ville's inequality a fair
/// coin ever reaches the value `x` with a probability of at most `1 / x`, under any stopping rule.
fn compute_likelihood_ratio(success_count: u8, failure_count: u8) -> f64 {
    let ratios = ALTERNATIVES.iter().map(|(probability, weight)| {
        weight
            * (2.0 * probability).powi(success_count.into())
            * (2.0 * (1.0 - probability)).powi(failure_count.into())
    });
    ratios.sum()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CacheOutcome {
    /// Holds the tally that proves it.
    Shared(CacheTally),
    Separate,
    /// The owner's repeats are no cheaper than its first requests.
    NoControl,
    Undecided,
}

impl CacheOutcome {
    pub fn from_tallies(tallies: &[CacheTally]) -> Self {
        if let Some(tally) = tallies.iter().find(|tally| tally.proves_leak()) {
            return Self::Shared(*tally);
        }
        let mut controlled =
            (tallies.iter()).filter(|tally| tally.get_control_evidence() >= MIN_HOLD_EVIDENCE);
        let has_no_signal = |tally: &CacheTally| {
            tally.get_control_evidence().max(tally.get_leak_evidence()) < MAX_RESIDUAL_EVIDENCE
        };
        if !controlled.clone().any(CacheTally::is_suspicious)
            && controlled.any(|tally| tally.get_hold_evidence() >= MIN_HOLD_EVIDENCE)
        {
            Self::Separate
        } else if tallies.iter().all(has_no_signal) {
            Self::NoControl
        } else {
            Self::Undecided
        }
    }
}

/// The state of one case's test.
pub struct CacheTest {
    pub tallies: [CacheTally; 3],
    arms: Vec<TrialArm>,
}

impl CacheTest {
    /// The fewest trials in which a case can hold.
    pub const MIN_TRIALS: u8 = 8;
    /// A case ends here if no cache shows. `plan` counts these, which is half the maximum.
    pub const MAX_TRIALS_WITHOUT_CONTROL: u8 = 40;
    pub const MAX_TRIALS: u8 = 80;
    pub const REQUESTS_PER_TRIAL: usize = 6;

    /// `case_count` is the number of such tests in the run.
    pub fn new(case_count: usize) -> Self {
        Self {
            tallies: SIGNALS.map(|signal| CacheTally {
                signal,
                case_count: case_count.try_into().unwrap_or(u16::MAX),
                ..CacheTally::default()
            }),
            arms: Vec::new(),
        }
    }

    /// In `shared` the prober sent the owner's prompt, and in `fresh` a new one.
    pub fn add_trial(&mut self, shared: TrialArm, fresh: TrialArm) {
        self.arms.extend([shared, fresh]);
        for tally in &mut self.tallies {
            let signal = tally.signal;
            let get_owner_saving =
                |arm: &TrialArm| arm.owner_repeat.get_saving(arm.owner_first, signal);
            // The margin depends only on the owner's samples, so it favours neither arm.
            let mut savings: Vec<i64> = self.arms.iter().map(get_owner_saving).collect();
            savings.sort_unstable();
            let margin = match signal {
                CacheSignal::CachedTokens => MIN_TOKEN_DIFFERENCE,
                _ => (savings[(savings.len() - 1) / 2] / TIME_MARGIN_DIVISOR)
                    .max(MIN_MICROS_DIFFERENCE),
            };
            let owner_saving = get_owner_saving(&shared);
            let prober_saving = shared.prober.get_saving(fresh.prober, signal);
            tally.trial_count += 1;
            tally.prober_hit_count += u8::from(prober_saving >= margin);
            tally.prober_inverse_count += u8::from(prober_saving <= -margin);
            tally.owner_hit_count += u8::from(owner_saving >= margin);
            tally.owner_inverse_count += u8::from(owner_saving <= -margin);
            tally.common_hit_count += u8::from(owner_saving.min(prober_saving) >= margin);
        }
    }

    pub fn is_finished(&self) -> bool {
        let trial_count = self.tallies[0].trial_count;
        match CacheOutcome::from_tallies(&self.tallies) {
            CacheOutcome::Shared(_) | CacheOutcome::Separate => true,
            CacheOutcome::NoControl => trial_count >= Self::MAX_TRIALS_WITHOUT_CONTROL,
            CacheOutcome::Undecided => trial_count >= Self::MAX_TRIALS,
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Runs one test. A miss takes 200 ms and a hit 100 ms, plus exponential noise with a mean of
    /// `noise_millis`. Returns the outcome and the number of trials.
    fn simulate_test(seed: u64, hit_rates: (f64, f64), noise_millis: f64) -> (CacheOutcome, u8) {
        let (mut rng, mut test) = (StdRng::seed_from_u64(seed), CacheTest::new(1));
        let mut draw_sample = |hit_rate: f64| {
            let base_millis = if rng.random_bool(hit_rate) {
                100.0
            } else {
                200.0
            };
            let micros = ((base_millis - noise_millis * rng.random::<f64>().ln()) * 1e3) as u64;
            CacheSample {
                cached_token_count: 0,
                first_byte_micros: micros,
                last_byte_micros: micros,
            }
        };
        while !test.is_finished() {
            let [shared, fresh] = [hit_rates.1, 0.0].map(|prober_hit_rate| TrialArm {
                owner_first: draw_sample(0.0),
                owner_repeat: draw_sample(hit_rates.0),
                prober: draw_sample(prober_hit_rate),
            });
            test.add_trial(shared, fresh);
        }
        let outcome = CacheOutcome::from_tallies(&test.tallies);
        (outcome, test.tallies[0].trial_count)
    }

    #[test]
    fn finds_clear_gap_within_40_trials() {
        for seed in 0..500 {
            let (outcome, trial_count) = simulate_test(seed, (1.0, 1.0), 15.0);
            assert!(matches!(outcome, CacheOutcome::Shared(_)) && trial_count <= 40);
        }
    }

    #[test]
    fn holds_separate_caches_and_reports_no_leak_under_any_noise() {
        assert_eq!(
            simulate_test(0, (1.0, 0.0), 0.1),
            (CacheOutcome::Separate, CacheTest::MIN_TRIALS)
        );
        let mut undecided_count = 0;
        for seed in 0..300 {
            let (outcome, _) = simulate_test(seed, (1.0, 0.0), 15.0);
            assert!(!matches!(outcome, CacheOutcome::Shared(_)));
            undecided_count += usize::from(outcome != CacheOutcome::Separate);
            let (outcome, _) = simulate_test(seed, (1.0, 0.0), 300.0);
            assert!(!matches!(outcome, CacheOutcome::Shared(_)));
        }
        println!("{undecided_count} of 300 undecided");
        assert!(undecided_count <= 6);
    }

    #[test]
    fn rarely_holds_cache_that_half_the_replicas_share() {
        let outcomes = (0..300).map(|seed| simulate_test(seed, (1.0, 0.5), 5.0).0);
        let hold_count = outcomes.filter(|outcome| *outcome == CacheOutcome::Separate);
        assert!(hold_count.count() <= 9);
    }
}
