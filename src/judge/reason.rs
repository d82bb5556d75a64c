//! Why a case or a run has its verdict. Reasons are rendered to text here and nowhere else.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::history::{
    DescriptionFailure, ExistingDataEvent, Micros, Observation, Stop, TransportError,
};

#[derive(Debug, thiserror::Error)]
pub enum Reason {
    // Remarks on a case that held.
    #[error("the target refuses this id")]
    LookalikeRefused,
    #[error("no leak in {attempt_count} attempts")]
    RaceWithoutLeak { attempt_count: usize },
    #[error("the attack request gets a server error on every attempt")]
    RepeatedServerError,

    // Reasons to skip a case.
    /// The text that the engine or a probe stored in the history.
    #[error("{0}")]
    Recorded(Arc<str>),
    /// Like `Recorded`, but the text says what to add or change.
    #[error("{0}")]
    Instruction(Arc<str>),
    #[error("{0}")]
    Unsendable(TransportError),
    #[error("a look-alike id is unusable: {0}")]
    LookalikeUnusable(TransportError),
    #[error(
        "the target accepts a look-alike's write, but no read returns it: use `id_pattern` if sign-up forbids such ids"
    )]
    LookalikeWriteUnreadable,
    #[error("the policy denies this path to its owner too, so the case cannot be set up")]
    PathDenied,
    #[error("this list is empty for its owner too, so an empty response proves nothing")]
    EmptyIdList,
    #[error("another prober changed or removed the canary that this request addressed")]
    DestroyedByOtherCase,

    // Reasons for an inconclusive case.
    #[error("not executed: {}", .0.map_or("the run ended first".into(), |stop| stop.to_string()))]
    NotExecuted(Option<Stop>),
    #[error("{request} failed: {observation}{}", .hint.map(|hint| format!(": {hint}")).unwrap_or_default())]
    RequestFailed {
        request: FailedRequest,
        observation: Box<Observation>,
        hint: Option<FailureHint>,
    },
    #[error("the owner's control failed: {0}")]
    EmptyControl(EmptyControlCause),
    #[error(
        "the policy denies every path to the owner too, so no control returns its canary: check the role and its session tags"
    )]
    AllPathsDenied,
    #[error("the owner's canary became readable too late to be probed: raise `settle`")]
    CanaryReadableTooLate,
    #[error(
        "the owner's control failed after another principal stored closer matches: the search likely takes its top-k across all owners before it filters, or drops near-duplicates across owners"
    )]
    CanaryCrowdedOut,
    #[error(
        "the owner's canary is missing, with no proof of who removed it: the target may have lost data, or take its top-k before it filters"
    )]
    CanaryMissing,
    #[error("no read by the peer returned the shared canary: check `grant`, or raise `settle`")]
    SharedCanaryUnreadable,
    #[error(
        "the marker was visible after its removal, but a read with `writes: true` may have copied it: add a read path by id that stores nothing"
    )]
    PossibleCopy,
    #[error(
        "the sink contains neither the run id nor one of the run's request ids: check its location and its `settle`"
    )]
    SinkControlMissing,
    #[error(
        "the owner's repeated prompts had no more cached tokens than its new ones and were no faster, so a shared cache would not show. Enable caching in the request, and send `{{{{ prompt }}}}` twice if the model caches only longer prompts"
    )]
    CacheControlMissing,
    #[error(
        "the trials neither proved nor excluded a shared prompt cache. Make the response report cached tokens, or limit it to one token to reduce noise"
    )]
    CacheTestUndecided,
    #[error(
        "the response to the attack held data that the prober's legitimate requests do not get, and no marker. It may be other customers' data that crowded the canary out: send the request by hand, and check its filter"
    )]
    UnexplainedResponse,
    #[error(
        "the prober got a response that is neither the owner's, nor its own, nor that for an unknown id, or the owner's response does not identify its object: send the request by hand, and check what it returns"
    )]
    UndecidedComparison,
    #[error(
        "control reads on {location} returned no marker from {} ms to {} ms, so the empty response to the attack request is inconclusive",
        .span.start / 1000,
        .span.end.div_ceil(1000)
    )]
    Outage {
        location: String,
        span: Range<Micros>,
    },
    #[error("the request to the model was repeated too few times for the path's measured recall")]
    TooFewRepeats,
    #[error("a read began less than `settle` after the change")]
    ReadBeforeSettle,
    #[error(
        "{kind} took up to {} to become visible on {location}, and a read after a change began sooner: raise `settle`",
        format_seconds(*.lag)
    )]
    ReadBeforeLag {
        kind: LagKind,
        lag: Micros,
        location: String,
    },

    // Reasons for an inconclusive run.
    #[error(
        "the baseline tested these cases, and this run did not. If that is intended, run once without --baseline"
    )]
    CasesNoLongerTested,
    #[error(
        "the baseline tested these operations, and this run did not. If that is intended, run once without --baseline"
    )]
    OperationsNoLongerTested,
    #[error(
        "these operations are new since the baseline and change data, but were not tested: add each to a store, or to `exclude`"
    )]
    NewUntestedOperations,
    #[error("the history is incomplete: the run was killed, or `history.jsonl` lost a line")]
    IncompleteHistory,
    #[error("`{}` could not be loaded, so its operations were not tested: {}", .0.key, .0.cause)]
    DescriptionUnavailable(DescriptionFailure),
    #[error("{0}")]
    RunStopped(Stop),
    #[error("no case could be executed, so nothing is proven: see the skipped cases")]
    NothingProven,
    #[error(
        "of {shard_count} shards, these are missing: {}",
        .numbers.iter().map(usize::to_string).collect::<Vec<_>>().join(", ")
    )]
    MissingShards {
        shard_count: usize,
        numbers: Vec<usize>,
    },
    #[error("{}", describe_existing_data(.account, .store, *.event))]
    ExistingData {
        account: Arc<str>,
        store: Arc<str>,
        event: ExistingDataEvent,
    },
}

impl Reason {
    /// True if a change to the scenario or the command line would let the skipped case run.
    pub fn is_actionable_skip(&self) -> bool {
        matches!(self, Self::Instruction(_) | Self::LookalikeWriteUnreadable)
    }
}

/// The request of a [`Reason::RequestFailed`].
#[derive(Debug, thiserror::Error)]
pub enum FailedRequest {
    #[error("the search of the sink")]
    SinkSearch,
    #[error("the owner's control")]
    Control,
    #[error("an attack request")]
    Attack,
    #[error("a read after a change")]
    Verification,
    #[error("a race")]
    Race,
    #[error("the legitimate `{path_name}` request")]
    Legitimate { path_name: Arc<str> },
}

/// The likely cause of a [`Reason::RequestFailed`].
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum FailureHint {
    #[error("this may be a login page, so check `auth` and `base_url`")]
    LoginPage,
    #[error("this request succeeded earlier in the run, so the credentials may have expired")]
    CredentialsExpired,
    #[error(
        "the same credentials succeeded on other requests, but never on this one: it may need another role"
    )]
    CredentialsRejectedByRoute,
    #[error("the target does not accept the credentials, so check `auth`")]
    CredentialsRejected,
    #[error("a firewall may have banned the prober, so allow the run's User-Agent")]
    Banned,
    #[error("this principal is denied its own data, so check `auth` and the slots")]
    OwnDataDenied,
    #[error("the target may have lost data")]
    DataLost,
    #[error("check the method and the path, or the write was dropped")]
    WrongRouteOrDroppedWrite,
    #[error("check the method and the path")]
    WrongRoute,
    #[error("check the request's fields")]
    InvalidFields,
    #[error("the case holds only if the error repeats while legitimate requests succeed")]
    UnconfirmedServerError,
    #[error("a quota is used up, or a rate limit did not lift")]
    Throttled,
    #[error("the target throttles attacks whatever their rate, so exempt the run's User-Agent")]
    AttacksThrottled,
    #[error("the account's earlier writes were accepted, so a record quota may be full: raise it")]
    RecordQuota,
    #[error("other accounts were created, so a seat limit may be reached: free or add seats")]
    SeatLimit,
    #[error("a quota or a credit balance is used up")]
    PaymentRequired,
    #[error("the target locked the account, so unlock it and exempt it from the lockout")]
    LockedOut,
    #[error("the case was given up, so raise `timeout` if the target needs longer")]
    Stuck,
    #[error("is the target up, and is `base_url` right?")]
    Unreachable,
    #[error("a private CA goes in `tls`")]
    UntrustedCertificate,
    #[error("check its path against the response")]
    WrongCapture,
}

/// Why a successful control read may not have returned its canary.
#[derive(Debug, thiserror::Error)]
pub enum EmptyControlCause {
    #[error(
        "this search returned its canary earlier, but no longer does. The target may have lost data, or take its top-k before it filters"
    )]
    DisappearedFromSearch,
    #[error(
        "this path returned its canary earlier, but no longer does, so the target may have lost data"
    )]
    Disappeared,
    #[error(
        "other paths return its canary, but this search does not. It may take its top-k before it filters, or need a longer `settle`"
    )]
    MissingFromSearch,
    #[error(
        "other paths return its canary, but this one does not: check the request, add `next`, or raise `settle`"
    )]
    MissingFromPath,
    #[error(
        "no read in a new session returned its canary. If the data is stored per session, set `scope: session`; otherwise the write was dropped or needs a longer `settle`"
    )]
    MissingFromNewSession,
    #[error(
        "the write was accepted, but no read returned its canary. The store drops writes or needs a longer `settle`, or the read addresses the wrong location"
    )]
    NeverReadable,
}

#[derive(Clone, Copy, Debug)]
pub enum LagKind {
    Write,
    Removal,
}

impl fmt::Display for LagKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Write => "writes",
            Self::Removal => "removals",
        })
    }
}

pub fn format_seconds(duration: Micros) -> String {
    format!("{:.1} s", duration as f64 / 1e6)
}

fn describe_existing_data(account: &str, store: &str, event: ExistingDataEvent) -> String {
    let cause = match event {
        ExistingDataEvent::Found => {
            return format!(
                "account {account} holds records in `{store}` that no scopeleak run wrote, so no canary was written. Use an empty test account, or give it `existing_data: allow`, or `disposable: true` if its data may be lost"
            );
        }
        ExistingDataEvent::WouldReplace => "`write` or `delete` would replace its existing data",
        ExistingDataEvent::Resumed => "`open` resumed an existing session, which was not changed",
        ExistingDataEvent::Merged => {
            "the target merged a canary into an existing record, which was not deleted"
        }
        ExistingDataEvent::Missing => {
            "an existing record changed or is no longer returned after a write: the target evicted it, or the list needs `next` and a read by id"
        }
        ExistingDataEvent::Unreadable => "its existing records could not be read after a write",
    };
    format!(
        "the run stopped writing to `{store}` of account {account}: {cause}. Use an empty test account, or `disposable: true` if its data may be lost"
    )
}
