//! The judge's result. It is serialized as `report.json`, and every other format is rendered from
//! it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::coverage::Coverage;
use super::reason::Reason;
use crate::history::{
    CaseGroup, Cleanup, FindingName, MarkerMatch, ProbeId, Provenance, RedactedRequest, Stop,
};
use crate::scenario::AcceptedFinding;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    pub verdict: Verdict,
    pub counts: Counts,
    /// Simplest first, accepted ones last.
    pub findings: Vec<Finding>,
    /// Why cases are inconclusive, most cases first.
    pub problems: Vec<Cause>,
    /// What was not tested, and what to add.
    pub skips: Vec<Cause>,
    #[serde(default)]
    pub coverage: Coverage,
    /// Observations that change no verdict.
    pub notes: Vec<String>,
    pub cleanup: Cleanup,
    /// The scenario's name.
    pub scenario: String,
    /// The path of the scenario file, as the user gave it.
    pub source: String,
    /// The run id.
    pub run: String,
    pub started: jiff::Timestamp,
    pub seconds: f64,
    /// True if the run covered the whole scenario: no filter, no missing shard and no early stop.
    pub whole: bool,
    pub stopped: Option<Stop>,
    /// Median and slowest of the owners' reads, in milliseconds.
    pub read_latency: Option<Latency>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
    /// `None` if the run had no baseline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    pub cases: Vec<CaseResult>,
}

/// What has changed since the baseline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub baseline_run: String,
    /// The start of the latest whole run that was isolated, which may be this one.
    pub last_isolated_at: Option<jiff::Timestamp>,
    /// Indexes into the findings, as are `unchanged_findings`.
    pub new_findings: Vec<usize>,
    pub unchanged_findings: Vec<usize>,
    pub fixed_findings: Vec<FindingName>,
    /// The baseline's findings whose cases this run did not test.
    pub untested_findings: Vec<FindingName>,
    pub lost_cases: Vec<CaseGroup>,
    pub lost_operations: Vec<String>,
    /// They change data, and are neither tested nor excluded.
    pub new_untested_operations: Vec<String>,
}

/// In ascending order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Isolated,
    Inconclusive,
    Leak,
}

/// Each case is counted in exactly one of the first five fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub held: usize,
    pub leak: usize,
    pub inconclusive: usize,
    pub skipped: usize,
    pub accepted: usize,
    /// The held cases whose reads all went through a model.
    pub weak: usize,
    pub requests: usize,
    pub model_calls: usize,
    /// Attack operations that the target refused.
    pub denied: usize,
    /// Controls that ended without the owner's marker.
    pub empty_owner_reads: usize,
}

impl Counts {
    pub(super) fn add_case(&mut self, status: Status) {
        self.weak += usize::from(status == Status::Weak);
        *match status {
            Status::Held | Status::Weak => &mut self.held,
            Status::Leak => &mut self.leak,
            Status::Accepted => &mut self.accepted,
            Status::Inconclusive => &mut self.inconclusive,
            Status::Skipped => &mut self.skipped,
        } += 1;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    pub median: f64,
    pub slowest: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Held,
    /// Held, but every read went through a model.
    Weak,
    Leak,
    /// A leak that the scenario accepts.
    Accepted,
    Inconclusive,
    Skipped,
}

/// Probe, variant, store, path, prober and owner together are unique, and the same in every run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CaseResult {
    pub probe: ProbeId,
    pub variant: Arc<str>,
    pub store: Arc<str>,
    /// A read path, another request of the store such as `write`, or a sink.
    pub path: Arc<str>,
    /// The labels of `prober` and `owner` are empty if the case was skipped for all pairs.
    pub prober: Arc<str>,
    pub owner: Arc<str>,
    pub status: Status,
    /// One line: why it is not held, or a remark on a hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Arc<str>>,
    /// An index into the findings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finding: Option<usize>,
    /// The total duration of the case's own operations.
    pub micros: u64,
}

/// One reason, and the cases that share it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub reason: String,
    /// Each is `store` or `store/path`.
    pub places: Vec<String>,
    pub probes: Vec<ProbeId>,
    pub cases: usize,
    /// The scenario line of the first item of `places`.
    pub line: u32,
}

impl Cause {
    pub(super) fn new(reason: &Reason, line: u32, locations: Vec<String>) -> Self {
        Self {
            reason: reason.to_string(),
            places: locations,
            probes: Vec::new(),
            cases: 0,
            line,
        }
    }

    pub(super) fn add_cases(
        &mut self,
        locations: impl IntoIterator<Item = String>,
        probes: impl IntoIterator<Item = ProbeId>,
        case_count: usize,
    ) {
        extend_unique(&mut self.places, locations);
        extend_unique(&mut self.probes, probes);
        self.cases += case_count;
    }
}

/// The leaking cases that share a root cause: one defect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The simplest probe that triggers it. `store` and `path` are its location.
    pub probe: ProbeId,
    pub store: String,
    pub path: String,
    /// The widest boundary crossed: `tenant`, a var such as `team`, `actor` or `session`; or
    /// `erasure`, `revocation` or `sink`.
    pub boundary: String,
    pub line: u32,
    /// The leaking variants of `probe`, starting with that of `evidence`. For `id-collision` they
    /// are kinds of id.
    pub variants: Vec<String>,
    /// Every affected `store/path`.
    pub places: Vec<String>,
    pub cases: usize,
    /// One sentence: who saw whose marker, and how.
    pub summary: String,
    pub evidence: Evidence,
    /// The result of the reproductions with new canaries. `tries` is 0 if the run ended first.
    pub reproduced: Reproduced,
    /// The AWS operation that leaked, with a suffix if it used `namespacePath`:
    /// `ListMemoryRecords:namespacePath`.
    pub aws_operation: Option<String>,
    pub accepted: Option<AcceptedFinding>,
}

impl Finding {
    pub(super) fn get_case_status(&self) -> Status {
        match self.accepted {
            Some(_) => Status::Accepted,
            None => Status::Leak,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub harm: Harm,
    /// The principal that got the response, or that changed the canary.
    pub prober: Party,
    pub owner: Party,
    /// Absent when the harm is a missing canary or a foreign id.
    pub sighting: Option<MarkerMatch>,
    pub status: Option<u16>,
    /// Sent as `X-Request-Id`, and without hyphens as the trace id of `traceparent`.
    pub request_id: String,
    /// The service's own id for the request.
    pub trace_id: Option<String>,
    pub at: jiff::Timestamp,
    /// The prober's legitimate request. `hostile` is the attack request that it sent.
    pub honest: Option<RedactedRequest>,
    pub hostile: Option<RedactedRequest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Harm {
    /// The prober saw the owner's marker.
    Disclosed,
    /// The owner saw a marker that the prober wrote into its scope.
    Planted,
    /// The prober changed, removed or displaced the owner's canary.
    Destroyed,
    /// The service returned a record or id that it assigns to the owner's scope.
    ForeignRecord,
    /// The marker outlived its erasure or a revocation.
    Outlived,
    /// The marker is in a sink.
    Sunk,
    /// The owner's prompt was cached for the prober too.
    CacheHit,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Party {
    pub label: String,
    /// The ids to look up in the target's logs.
    pub tenant: Option<String>,
    pub actor: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reproduced {
    pub leaked: u32,
    pub tries: u32,
}

/// Appends each of `items` that `list` does not contain yet.
pub(super) fn extend_unique<T: PartialEq>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}
