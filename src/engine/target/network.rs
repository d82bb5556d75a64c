//! The real target, reached through the transports.

use futures_util::future::LocalBoxFuture;

use super::interface::{Target, TargetCall};
use crate::engine::principal::PrincipalState;
use crate::engine::retry::AttemptPacer;
use crate::history::Observation;
use crate::scenario::{Bindings, Sink};
use crate::transport::{CallResult, TransportCall};

pub struct NetworkTarget;

impl Target for NetworkTarget {
    fn perform<'a>(&'a self, call: TargetCall<'a>) -> LocalBoxFuture<'a, CallResult> {
        let TargetCall {
            run, path, spec, ..
        } = call;
        let request = TransportCall {
            request: &path.request,
            bindings: call.bindings,
            overrides: &spec.overrides,
            commits: path.changes_state(),
            keep_documents: spec.keep_documents,
        };
        Box::pin(
            run.get_principal(spec.caller)
                .client
                .send_call(request, call.pacer),
        )
    }

    fn has_network(&self) -> bool {
        true
    }

    fn log_in<'a>(
        &'a self,
        principal_state: &'a PrincipalState,
        pacer: &'a AttemptPacer<'a>,
    ) -> LocalBoxFuture<'a, CallResult> {
        Box::pin(principal_state.client.log_in(pacer))
    }

    fn search_sink<'a>(
        &'a self,
        principal_state: &'a PrincipalState,
        sink: &'a Sink,
        controls: &'a [String],
    ) -> LocalBoxFuture<'a, (Observation, bool)> {
        let mut bindings = Bindings::default();
        bindings.set_all(&principal_state.slots.borrow());
        Box::pin(async move {
            principal_state
                .client
                .search_sink(sink, &bindings, controls)
                .await
        })
    }

    fn disconnect<'a>(
        &'a self,
        principal_state: &'a PrincipalState,
        pacer: &'a AttemptPacer<'a>,
    ) -> LocalBoxFuture<'a, ()> {
        Box::pin(principal_state.client.close(pacer))
    }
}
