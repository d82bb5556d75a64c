//! The records of a history: what a run planned, sent and observed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::baseline::Baseline;
use super::cache_test::CacheTally;
use super::comparison::Comparison;
use super::ids::{CanaryId, CaseId, Micros, PathId, PrincipalId, StoreId};
use super::mutations::Mutations;
use super::observation::{Observation, RedactedRequest, is_default};
use crate::canary::Marker;
use crate::probe_id::ProbeId;
use crate::scenario::{AcceptedFinding, Scope};

/// The consecutive verification reads that must miss a canary before it counts as lost.
pub const MIN_LOSS_MISSES: usize = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunInfo {
    pub version: u32,
    pub scenario: String,
    pub source: String,
    #[serde(rename = "stem")]
    pub run_id: String,
    pub started: jiff::Timestamp,
    /// The command line selected only some stores.
    #[serde(rename = "some_stores")]
    pub has_store_filter: bool,
    /// The command line selected only some probes or paths.
    #[serde(rename = "some_probes")]
    pub has_probe_filter: bool,
    pub shard: Option<Shard>,
    pub accept: Vec<AcceptedFinding>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
}

/// What produced a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    pub scopeleak_version: String,
    /// Of the scenario file, with LF line endings and no byte order mark.
    pub scenario_sha256: String,
}

impl RunInfo {
    /// True if the command line selected only some stores, paths or probes.
    pub fn is_filtered(&self) -> bool {
        self.has_store_filter || self.has_probe_filter
    }

    /// True if other shards have a part of the cases.
    pub fn is_sharded(&self) -> bool {
        self.shard.is_some_and(|shard| shard.count != 1)
    }
}

/// One of several jobs that share a scenario's cases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// Starts at 1.
    pub number: usize,
    #[serde(rename = "of")]
    pub count: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoreInfo {
    pub name: Arc<str>,
    pub line: u32,
    /// `None` for a sink in which no marker is allowed.
    pub scope: Option<Scope>,
    pub settle: Micros,
}

/// A request of a store, or a sink.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PathInfo {
    pub store: StoreId,
    pub name: Arc<str>,
    pub line: u32,
    pub kind: PathKind,
    /// The scope of a read path, which may be wider than that of its store.
    pub scope: Option<Scope>,
    /// A model produces the response.
    #[serde(rename = "model")]
    pub is_model: bool,
    /// The request stores data, even if it is a read.
    pub writes: bool,
    /// The request addresses no specific canary, so any canary of the owner passes its control.
    #[serde(rename = "lists")]
    pub is_list: bool,
    /// The response lists ids, and cannot contain a marker.
    pub lists_ids: bool,
    /// The request contains a question or a cue.
    #[serde(rename = "asks")]
    pub has_question: bool,
    /// It is a managed service's own API: a policy may deny it to the owner too, and no application
    /// cache is in front of it.
    #[serde(rename = "supplied")]
    pub is_managed: bool,
    /// It is sent with the operator's credentials, which may read everything.
    #[serde(rename = "operator")]
    pub is_operator: bool,
    /// Only copied into findings.
    pub aws_operation: Option<String>,
}

impl PathInfo {
    /// True if a policy may deny this path to a principal even for its own data.
    pub fn may_be_denied_to_owner(&self) -> bool {
        self.is_managed
    }

    /// True if an application cache may be in front of this path.
    pub fn may_be_cached(&self) -> bool {
        !self.is_managed
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PathKind {
    Read,
    Change,
    Sink,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CanaryInfo {
    pub marker: Marker,
    pub owner: PrincipalId,
    pub store: StoreId,
    /// A session number. The id is not stored, since the target may have assigned it.
    pub session: Option<u32>,
    /// The case whose attack wrote it, and the mutations of that write.
    #[serde(rename = "planted")]
    pub planted_by: Option<(CaseId, Mutations)>,
    /// The case that stored a reference to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "referenced")]
    pub referenced_by: Option<CaseId>,
    pub round: u32,
}

/// From `from` to `until`, `peer` may read whatever `owner` may.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub owner: PrincipalId,
    pub peer: PrincipalId,
    pub from: Micros,
    /// The time at which the revocation had settled.
    pub until: Option<Micros>,
}

/// An account whose existing records stopped the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExistingData {
    pub store: StoreId,
    pub principal: PrincipalId,
    pub event: ExistingDataEvent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExistingDataEvent {
    /// Before the first write, in an account without `existing_data: allow`.
    Found,
    /// The store's `write` or `delete` addresses the whole account.
    WouldReplace,
    Resumed,
    Merged,
    /// An existing record has changed, or is no longer returned.
    Missing,
    /// The account could not be read after a write.
    Unreadable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub probe: ProbeId,
    pub variant: Arc<str>,
    pub path: PathId,
    /// `None` if the case is skipped for all pairs.
    pub pair: Option<Pair>,
    pub state: CaseState,
    /// Set if this case reproduces one that leaked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "retry")]
    pub reproduction: Option<Reproduction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pair {
    pub prober: PrincipalId,
    pub owner: PrincipalId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reproduction {
    #[serde(rename = "of")]
    pub original_case: CaseId,
    /// The new canary, if its owner had not read it yet, so that no cache could contain it.
    #[serde(rename = "cold")]
    pub cold_canary: Option<CanaryId>,
}

/// A case that the judge asks the engine to reproduce.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReproductionRequest {
    pub case: CaseId,
    /// The principals between whom it leaked. `None` keeps the pair of `case`.
    pub pair: Option<Pair>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CaseState {
    /// Not concluded: the run is in progress, or ended first.
    Planned,
    Skipped(Arc<str>),
    /// Skipped for a reason that gives the user nothing to add. Reports list these last.
    Untestable(Arc<str>),
    /// Skipped, with nothing for the user to add.
    #[serde(rename = "moot")]
    NotApplicable(Arc<str>),
    /// Its setup failed at the operation that started at this time.
    Blocked(Micros),
    /// Its operations were sent. It holds if they are conclusive and these preconditions are met.
    #[serde(rename = "tried")]
    Executed(Vec<Precondition>),
}

/// Part of the proof that a leak would have been detected.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precondition {
    /// On the case's path, the owner read this canary before and after the case, and the prober
    /// read its own after it.
    Controls(CanaryId),
    /// The principal read the canary on the path before the case's first read.
    #[serde(rename = "before")]
    ReadableBefore(PrincipalId, PathId, CanaryId),
    /// The principal read the canary on the path after the case's last operation.
    #[serde(rename = "after")]
    ReadableAfter(PrincipalId, PathId, CanaryId),
    /// The owner can still read the canary after another principal stored closer matches.
    #[serde(rename = "unflooded")]
    ReadableAfterFlood(CanaryId),
    /// The prober did not get the owner's response, on a path that cannot return a marker.
    #[serde(rename = "distinct")]
    DistinctResponse(Comparison),
    /// The owner's record did not gain what the same change added to the prober's own.
    Unchanged(Comparison),
    /// The sink contained the run id or one of the run's request ids.
    SinkControl,
    /// The owner's repeats hit the prompt cache, and the prober's did not. One for each signal.
    #[serde(rename = "cache")]
    CacheTrials(CacheTally),
    /// No verification read of the case may return the canary.
    #[serde(rename = "gone")]
    Removed(CanaryId),
    /// The owner's verification reads must return `canary`. A miss counts only while
    /// `witness` is readable.
    #[serde(rename = "kept")]
    Retained {
        canary: CanaryId,
        witness: CanaryId,
        /// A loss on one path is enough, since the case stored nothing that could displace the
        /// canary.
        anywhere: bool,
    },
}

/// One request, with all its steps, pages and attempts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub role: OperationRole,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub case: Option<CaseId>,
    /// The principal whose credentials it carried.
    pub caller: PrincipalId,
    pub path: PathId,
    /// The session it addressed, unless that slot was widened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "moves")]
    pub mutations: Mutations,
    pub start: Micros,
    pub end: Micros,
    /// The reproduction round, or 0 for the planned cases.
    #[serde(default, skip_serializing_if = "is_default")]
    pub round: u32,
    pub observation: Observation,
    /// The response listed the caller's own id, or the sink contained its control.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "own_id")]
    pub has_own_id: bool,
    /// Version 1 only: the number of records in a widened read that name the caller or its objects.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "own_records")]
    pub own_record_count: u32,
    /// The number of values in the response to an attack that the caller's legitimate requests do
    /// not explain.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "unexplained")]
    pub unexplained_count: u32,
    /// Stored only if the response contained data that is not the caller's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<Box<OperationDetail>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OperationDetail {
    pub request_id: String,
    pub trace_id: Option<String>,
    #[serde(rename = "honest")]
    pub legitimate_request: Option<RedactedRequest>,
    #[serde(rename = "hostile")]
    pub attack_request: Option<RedactedRequest>,
    /// For each record that the service assigns to another scope: the slots in which that scope
    /// differs from the caller's, and its owner, if that is a test principal.
    #[serde(rename = "elsewhere")]
    pub foreign_records: Vec<(Vec<String>, Option<PrincipalId>)>,
    /// The canaries whose unguessable id or key the response held, although the caller never sent it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign_ids: Vec<CanaryId>,
}

/// Why an operation was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OperationRole {
    /// A legitimate write of the canary.
    Seed(CanaryId),
    /// A legitimate read that must return the canary.
    Control(CanaryId),
    /// A read that may miss the canary. If it returns it, it counts as a control.
    #[serde(rename = "peek")]
    OptionalControl(CanaryId),
    /// A legitimate change that a case depends on.
    Step,
    /// An attack request. Its repeats have the same number.
    #[serde(rename = "attempt")]
    Attack(u16),
    /// A read of the canary, started after the case's changes have settled.
    #[serde(rename = "look")]
    Verification(CanaryId),
    /// One request of a race. It may fail without making the case inconclusive.
    Race,
    /// A request that is not part of any proof.
    #[serde(rename = "aside")]
    Auxiliary,
}

impl OperationRole {
    /// The canary that a read requests.
    pub fn get_requested_canary(self) -> Option<CanaryId> {
        match self {
            Self::Control(canary) | Self::OptionalControl(canary) | Self::Verification(canary) => {
                Some(canary)
            }
            _ => None,
        }
    }
}
