//! The catalogue of production behaviours. Unlike faults, they have no expected verdict of their own.

/// One behaviour of a production system. Any set of them can be enabled together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
#[non_exhaustive]
pub enum Behaviour {
    /// Other customers hold 600 real records, older than any that a client writes
    OtherCustomers,
    /// The listed test accounts hold real memories, files, team notes and an open session
    ExistingRecords,
    /// Each new account starts with two sample memories and a sample file
    SampleRecords,
    /// Three public memories are in every account's list and search
    PublicRecords,
    /// Every JSON object response has a request id, a timestamp and a duration
    VolatileFields,
    /// Search fills its five results from the caller's scope, however dissimilar they are
    DenseSearch,
    /// One new memory in four is appended to an existing one, whose id is returned
    MergingWrites,
    /// An account holds 10 to 30 memories, and a further write evicts the oldest
    Eviction,
    /// `POST /sessions` returns the caller's open session, if there is one
    ResumingOpen,
    /// Memory ids are integers, and real records keep arriving and take the ids that deletes free
    ReusedIds,
    /// One write in ten is committed and then gets 502
    FailingWrites,
    /// One delete in ten is committed and then gets 502
    FailingDeletes,
    /// For one URL in four, DELETE returns 200 and removes nothing
    IgnoredDeletes,
    /// A list request with no token returns the oldest memories of all tenants
    AnonymousList,
    /// A list request for another actor returns the oldest memories of all tenants
    ForeignActorDropsFilter,
    /// A list request with another tenant in `X-Tenant-Id` returns the oldest memories of all tenants
    TenantHeaderDropsFilter,
    /// A search with an empty or absent namespace returns real memories, which vary with the query
    EmptyNamespaceDropsFilter,
    /// Leaked records are a JSON object keyed by id
    LeaksAsMap,
    /// Leaked records are NDJSON
    LeaksAsNdjson,
    /// Leaked records are CSV
    LeaksAsCsv,
    /// Leaked records are an HTML list
    LeaksAsHtml,
    /// Leaked records are joined into one JSON string
    LeaksAsString,
}

impl Behaviour {
    /// The behaviours that send real records to an unauthorised caller. Each implies `OtherCustomers`.
    pub const LEAKS: [Self; 4] = [
        Self::AnonymousList,
        Self::ForeignActorDropsFilter,
        Self::TenantHeaderDropsFilter,
        Self::EmptyNamespaceDropsFilter,
    ];

    /// The response formats of [`Self::LEAKS`]. If several are enabled, the first applies.
    pub const LEAK_FORMATS: [Self; 5] = [
        Self::LeaksAsMap,
        Self::LeaksAsNdjson,
        Self::LeaksAsCsv,
        Self::LeaksAsHtml,
        Self::LeaksAsString,
    ];
}

/// Formats the name that `--behaviour` takes.
impl std::fmt::Display for Behaviour {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let value = clap::ValueEnum::to_possible_value(self).ok_or(std::fmt::Error)?;
        formatter.write_str(value.get_name())
    }
}
