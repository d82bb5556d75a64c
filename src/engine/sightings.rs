//! Tells a probe whose markers and ids a response held, so that it can choose its next request.

use std::collections::BTreeSet;

use super::canary::Canary;
use super::control_reader::ControlReader;
use super::operation_result::OperationResult;
use super::run_context::RunContext;
use crate::canary::Marker;
use crate::history::{PrincipalId, StoreId};

impl RunContext {
    /// The stores of the canaries of `owner` whose markers `result` holds.
    pub fn list_marked_stores(
        &self,
        owner: PrincipalId,
        result: &OperationResult,
    ) -> BTreeSet<StoreId> {
        let history = self.history();
        (result.response.observation.marker_matches.iter())
            .filter_map(|marker_match| self.recorder.find_canary(marker_match.marker))
            .filter(|canary| history[*canary].owner == owner)
            .map(|canary| history[canary].store)
            .collect()
    }

    /// True if `result` holds a marker or an id of this run that its caller may not read.
    pub fn has_foreign_evidence(&self, result: &OperationResult) -> bool {
        let history = self.history();
        let operation = history
            .operations
            .iter()
            .rfind(|operation| operation.start == result.start);
        operation.is_some_and(|operation| {
            let scope_of = |store: StoreId| match history[operation.path].store == store {
                true => history[operation.path].scope.as_ref(),
                false => history[store].scope.as_ref(),
            };
            (operation.detail.as_ref()).is_some_and(|detail| !detail.foreign_ids.is_empty())
                || self
                    .recorder
                    .contains_canary(&operation.observation, |_, canary| {
                        scope_of(canary.store).is_some_and(|scope| {
                            history[operation.caller]
                                .find_boundary(&history[canary.owner], scope)
                                .is_some()
                        })
                    })
        })
    }

    /// True if `text` holds a marker under any encoding.
    pub fn contains_marker(&self, text: &str) -> bool {
        !self
            .transport
            .scanner
            .scan_bytes(text.as_bytes())
            .matches
            .is_empty()
    }
}

impl ControlReader {
    /// The value of `{{ marker }}` in the write of `canary`.
    pub fn find_label(&self, canary: &Canary) -> Option<Marker> {
        self.ledger.borrow().entries[canary.ledger_index].label
    }
}
