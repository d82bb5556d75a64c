//! The engine's only way to reach the system under test.

use futures_util::future::LocalBoxFuture;

use crate::engine::path_state::PathState;
use crate::engine::principal::PrincipalState;
use crate::engine::request_spec::RequestSpec;
use crate::engine::retry::AttemptPacer;
use crate::engine::run_context::RunContext;
use crate::history::{Observation, OperationRole};
use crate::scenario::{Bindings, Sink};
use crate::transport::CallResult;

/// One operation, with all its steps and pages.
pub struct TargetCall<'a> {
    pub run: &'a RunContext,
    pub path: &'a PathState,
    pub spec: &'a RequestSpec,
    pub role: OperationRole,
    pub bindings: &'a Bindings,
    pub pacer: &'a AttemptPacer<'a>,
}

/// The defaults are those of a target without logins, sinks or connections.
pub trait Target {
    fn perform<'a>(&'a self, call: TargetCall<'a>) -> LocalBoxFuture<'a, CallResult>;

    /// False for a simulated target, for which no receiver listens.
    fn has_network(&self) -> bool {
        false
    }

    fn log_in<'a>(
        &'a self,
        _: &'a PrincipalState,
        _: &'a AttemptPacer<'a>,
    ) -> LocalBoxFuture<'a, CallResult> {
        Box::pin(async { CallResult::default() })
    }

    /// Returns what the sink holds, and whether one of the control strings is in it.
    fn search_sink<'a>(
        &'a self,
        _: &'a PrincipalState,
        _: &'a Sink,
        _: &'a [String],
    ) -> LocalBoxFuture<'a, (Observation, bool)> {
        Box::pin(async { (Observation::default(), true) })
    }

    /// Ends the principal's protocol sessions and connections.
    fn disconnect<'a>(
        &'a self,
        _: &'a PrincipalState,
        _: &'a AttemptPacer<'a>,
    ) -> LocalBoxFuture<'a, ()> {
        Box::pin(async {})
    }
}
