//! How a run ended, and what its cleanup removed.

use serde::{Deserialize, Serialize};

use super::ids::Micros;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunEnd {
    #[serde(rename = "at")]
    pub time: Micros,
    /// The number of events between `Run` and this one. A history that lost a line cannot pass.
    #[serde(rename = "lines")]
    pub event_count: usize,
    pub stopped: Option<Stop>,
    pub cleanup: Cleanup,
}

/// Why a run ended before its last case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stop {
    Interrupted,
    /// The run reached `--timeout`.
    OutOfTime,
    /// The run reached `--max-requests`, or its default.
    OutOfRequests,
    OutOfModelCalls,
    OutOfBilledCalls,
    /// The target throttled for longer than the run can wait.
    QuotaExhausted,
    /// Legitimate requests that had worked were refused.
    Banned,
    LockedOut,
    /// Legitimate requests kept failing.
    TargetFailing,
    /// The ledger could not be written, so nothing more could be stored safely.
    LedgerFailed,
    /// `History::existing_data` has the account and the cause.
    ExistingData,
    /// `--fail-fast`.
    LeakFound,
}

impl std::fmt::Display for Stop {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Interrupted => "the run was interrupted",
            Self::OutOfTime => "the run reached --timeout",
            Self::OutOfRequests => "the run reached --max-requests, which defaults to twice what `plan` counts",
            Self::OutOfModelCalls => "the run reached --max-model-calls, which defaults to twice what `plan` counts",
            Self::OutOfBilledCalls => "the run reached --max-billed-calls, which defaults to twice what `plan` counts",
            Self::QuotaExhausted => "the run stopped because the target's request quota is used up: raise the test accounts' quota, or run again when it has reset",
            Self::Banned => "the run stopped because the target began to refuse legitimate requests: a firewall may have banned the run, so allow its User-Agent",
            Self::LockedOut => "the run stopped because the target locked a test account: unlock it, and exempt it from the lockout",
            Self::TargetFailing => "the run stopped because legitimate requests kept failing",
            Self::LedgerFailed => "the run stopped because its ledger could not be written",
            Self::LeakFound => "the run stopped at its first leak, as --fail-fast requests",
            Self::ExistingData => "the run stopped to protect existing data",
        })
    }
}

/// The result of removing what a run stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cleanup {
    pub removed: usize,
    /// Canaries whose delete or teardown was accepted, but whose removal no read can verify.
    #[serde(default)]
    pub unverified: usize,
    /// Resources that should have been removed, and were not.
    pub failed: Vec<Leftover>,
    /// Resources for which the scenario has no removal request. They do not fail the run.
    pub kept: Vec<Leftover>,
}

/// Resources of one store that remain for the same reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leftover {
    pub store: String,
    pub count: usize,
    pub reason: String,
}
