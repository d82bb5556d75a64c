//! How a guard reads from the target.

use futures_util::future::LocalBoxFuture;

use crate::engine::abort::Abortable;
use crate::engine::operation_result::OperationResult;
use crate::engine::path_state::PathState;
use crate::engine::request_spec::RequestSpec;

/// The sender calls the guards, so they depend on this trait instead of on the sender.
pub trait GuardReader {
    /// Sends a read on which no verdict depends.
    fn read<'a>(
        &'a self,
        path: &'a PathState,
        spec: RequestSpec,
    ) -> LocalBoxFuture<'a, Abortable<OperationResult>>;
}
