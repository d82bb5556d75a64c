//! Why a ledger entry is still open after cleanup.

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum LeftoverReason {
    /// `outcome` is this crate's description of the response, never the target's text.
    #[error("`{path}`: {outcome}")]
    RequestFailed { path: String, outcome: String },
    #[error("`delete` was sent several times, and a read still returns the record or session")]
    StillReadable,
    #[error("the account still has canaries, so it was left for `scopeleak cleanup`")]
    AccountNotEmpty,
    #[error("the scenario no longer has this store")]
    UnknownStore,
    #[error("the run reached --timeout first")]
    Timeout,

    #[error("kept for a finding, as --keep requests: run `scopeleak cleanup` afterwards")]
    Kept,
    #[error("canaries: the store has no `delete`")]
    NoDelete,
    #[error("sessions: the store has no `close`, and no `delete` for a whole session")]
    NoClose,
    #[error(
        "sessions of one question, whose id holds a filter clause and so is never sent to a removal"
    )]
    InjectedId,
    #[error("the store has no `revoke`")]
    NoRevoke,
    #[error("the scenario has no `teardown`")]
    NoTeardown,
    #[error("the record or session may have existed before the run, so it was not deleted")]
    MayPreexist,
    #[error("a canary whose id never came back, and that no read path gives an id for")]
    UnknownId,
    #[error("sessions whose `open` got no response, so that their ids are unknown")]
    UnknownSessionId,
    #[error("receiver URLs whose `register` returned no id: remove them by hand")]
    UnknownRegistrationId,
    #[error(
        "the target may have reused the id, and no read shows that it names what the run stored"
    )]
    UnprovenId,
    #[error("pointers: no read shows that the id from `reference` names what `delete` removes")]
    UnprovenPointer,
    #[error("the write was accepted but never read back, so its id is not known to hold a canary")]
    NeverReadBack,
    #[error(
        "canaries that a retried write or a storing read may have copied: add a list or search path to find the copies"
    )]
    UntraceableCopies,
    #[error("canaries that a read still returns, in a record that the run did not create")]
    CopiedByTarget,
    #[error("canaries that may remain: `delete` did not remove the ones that it was tried on")]
    UnreliableDelete,
    #[error(
        "an attack write was accepted but shows for no test account: it may be under the tenant of one and the actor of another"
    )]
    MisfiledWrite,
    #[error("the target does not let this look-alike id remove what it wrote")]
    LookalikeRefused,
}

impl LeftoverReason {
    /// True if the scenario can remove the entry, so that a later `cleanup` may succeed.
    pub fn is_failure(&self) -> bool {
        matches!(
            self,
            Self::RequestFailed { .. }
                | Self::StillReadable
                | Self::AccountNotEmpty
                | Self::UnknownStore
                | Self::Timeout
        )
    }
}

/// How an entry came to be closed.
#[derive(Clone, Copy, PartialEq)]
pub enum Removal {
    /// A read shows that the canary is gone. Only these are counted as removed.
    Verified,
    /// The canary's removal was accepted, and no read can verify it.
    Unverified,
    /// It was never stored, or is no canary.
    Uncounted,
}

pub type RemovalResult = Result<Removal, LeftoverReason>;
