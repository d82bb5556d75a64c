//! Sends an attack over several new connections, so that a load balancer routes it to several replicas.

use futures_util::future::join_all;

use crate::engine::abort::Abortable;
use crate::engine::limiter::Priority;
use crate::engine::operation_result::OperationResult;
use crate::engine::path_state::PathState;
use crate::engine::request_spec::RequestSpec;
use crate::transport::RequestCapabilities;

/// Consecutive connections that reach every replica of three under round-robin.
pub const REPLICA_COUNT: usize = 3;
/// How the copies of one attack are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connections {
    /// Once, on the caller's idle connection.
    Pooled,
    /// This many times, each on a new connection.
    Fresh(usize),
    /// Once on a new connection and, if that is refused, this many times more. For an attack
    /// that stores a record or calls a model when it is accepted.
    FreshIfRefused(usize),
}

impl Connections {
    /// Enough connections for each of `case_count` cases that they total `min_total` or more.
    pub fn count_per_case(case_count: usize, min_total: usize) -> usize {
        min_total.div_ceil(case_count.max(1)).max(REPLICA_COUNT)
    }

    /// `count` new connections for a read, without repeating a model call or a stored prompt.
    pub fn for_read(path: &PathState, count: usize) -> Self {
        if count > 1 && (path.is_model() || path.changes_state()) {
            Self::FreshIfRefused(count)
        } else {
            Self::Fresh(count)
        }
    }

    pub fn is_repeated(self) -> bool {
        !matches!(self, Self::Pooled | Self::Fresh(1))
    }

    /// Calls `send` for each copy of `spec`. The result has at least one element.
    pub async fn send_copies<T>(
        self,
        path: &PathState,
        mut spec: RequestSpec,
        send: impl AsyncFn(RequestSpec) -> Abortable<(T, OperationResult)>,
    ) -> Abortable<Vec<(T, OperationResult)>> {
        // Only the HTTP client opens a connection on demand.
        let connections = match RequestCapabilities::from_request(&path.request).has_query {
            true => self,
            false => Self::Pooled,
        };
        spec.overrides.fresh_connection = connections != Self::Pooled;
        let mut results = Vec::new();
        let copy_count = match connections {
            Self::Pooled => 1,
            Self::Fresh(count) => count,
            Self::FreshIfRefused(count) => {
                let (value, result) = send(spec.clone()).await?;
                let copy_count = if result.is_refused() { count } else { 0 };
                results.push((value, result));
                copy_count
            }
        };
        // Copies that start in one poll are adjacent in the permit queue, so no other request of
        // the run connects between them.
        if copy_count > 1 {
            spec.priority = Priority::Job;
        }
        for copy_result in join_all((0..copy_count).map(|_| send(spec.clone()))).await {
            results.push(copy_result?);
        }
        Ok(results)
    }
}
