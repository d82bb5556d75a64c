//! The groups in which jobs run.

/// The jobs of one group run concurrently. The groups run one after another, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobGroup {
    /// Also holds all read cases.
    Main,
    /// For canaries that would expire during the main group's read cases.
    ShortTtl,
    /// For `endpoint-sweep`, which reads with no write in progress.
    Sweep,
    /// After every kind of request has been sent, and before anything is erased.
    Sinks,
    /// For requests that may break the target permanently.
    Destructive,
}
