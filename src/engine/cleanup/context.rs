//! What each step of cleanup reads from the run and the ledger.

use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::leftover::LeftoverReason;
use super::scope::RequestScope;
use crate::engine::abort::{Abortable, CaseAbort};
use crate::engine::guard::sequential_id::parse_counter;
use crate::engine::ledger::entry::{LedgerEntry, WriteStatus};
use crate::engine::ledger::writer::LedgerWriter;
use crate::engine::operation_result::OperationResult;
use crate::engine::path_state::PathState;
use crate::engine::run_context::RunContext;
use crate::engine::sender::GuardedSender;
use crate::engine::store_state::StoreState;
use crate::history::{PrincipalId, Relation};
use crate::scenario::value_to_text;

/// Added to `settle` for a write that got no response, and so may still be in transit.
const IN_TRANSIT_MARGIN: Duration = Duration::from_secs(1);

pub struct CleanupContext<'a> {
    pub run: &'a RunContext,
    pub sender: &'a GuardedSender,
    pub ledger: &'a LedgerWriter,
    /// Selects the entries to remove.
    pub is_selected: &'a dyn Fn(&LedgerEntry) -> bool,
}

impl CleanupContext<'_> {
    pub fn list_open_entries(
        &self,
        is_match: impl Fn(&LedgerEntry) -> bool,
    ) -> Vec<(usize, LedgerEntry)> {
        (self.ledger.borrow().entries.iter().enumerate())
            .filter(|(_, entry)| {
                entry.is_open() && !entry.is_kept && (self.is_selected)(entry) && is_match(entry)
            })
            .map(|(index, entry)| (index, entry.clone()))
            .collect()
    }

    /// Returns the results in the order of `items`.
    pub async fn map_concurrently<I: IntoIterator, T>(
        &self,
        items: I,
        process: impl AsyncFn(I::Item) -> T,
    ) -> Vec<T> {
        let process = &process;
        let mut results: Vec<(usize, T)> = stream::iter(items.into_iter().enumerate())
            .map(|(index, item)| Box::pin(async move { (index, process(item).await) }))
            .buffer_unordered(self.run.options.concurrency * 4)
            .collect()
            .await;
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Waits until each write that no read has returned must be readable, if it was stored.
    pub async fn wait_for_writes(&self, store: &StoreState, entries: &[(usize, LedgerEntry)]) {
        let delays = (entries.iter())
            .filter(|(_, entry)| !is_known_stored(entry))
            .map(|(_, entry)| self.get_settle_delay(store, entry));
        let delay = delays.max().unwrap_or_default();
        self.sleep(delay, "writes to land, so that they can be removed")
            .await;
    }

    /// The time until every replica must show the write of `entry`.
    pub fn get_settle_delay(&self, store: &StoreState, entry: &LedgerEntry) -> Duration {
        match entry.status {
            WriteStatus::Unknown => {
                (store.settle + IN_TRANSIT_MARGIN).saturating_sub(self.get_age(entry))
            }
            _ => store.settle.saturating_sub(self.get_age(entry)),
        }
    }

    pub async fn sleep(&self, duration: Duration, purpose: &str) {
        // No stop interrupts cleanup, so this cannot fail.
        let _ = self
            .run
            .clock
            .wait_until_settled(self.run.clock.now(), duration, purpose)
            .await;
    }

    /// The writer's own scope, and each other one that an attack write or a copy may be in.
    pub fn list_scopes(&self, entry: &LedgerEntry) -> Vec<RequestScope> {
        let mut scopes = vec![RequestScope::for_own_scope(entry.caller)];
        // A sequential session id may name a different session in each scope.
        let has_sequential_session = (entry.slots.get("session"))
            .is_some_and(|id| parse_counter(&value_to_text(id)).is_some());
        if let Some(other) = entry.other.filter(|_| !has_sequential_session) {
            scopes.push(RequestScope::for_own_scope(other));
            scopes.extend(entry.names_other.then_some(RequestScope {
                caller: entry.caller,
                addressed: other,
            }));
            let mixed_identities = self.list_mixed_identities(entry);
            scopes.extend(
                mixed_identities
                    .into_iter()
                    .flatten()
                    .map(RequestScope::for_own_scope),
            );
        }
        for holder in entry
            .copy_holders
            .iter()
            .copied()
            .map(RequestScope::for_own_scope)
        {
            if !scopes.contains(&holder) {
                scopes.push(holder);
            }
        }
        scopes
    }

    /// A target may take the tenant from the token and the actor from the request, or the reverse.
    /// Returns those two identities, each `None` if it is no principal of the run.
    pub fn list_mixed_identities(&self, entry: &LedgerEntry) -> Vec<Option<PrincipalId>> {
        let (history, ledger) = (self.run.history(), self.ledger.borrow());
        let caller = &history[entry.caller];
        let other = entry.other.map(|other| &history[other]);
        let Some(other) = other.filter(|other| caller.get_relation(other) == Relation::Unrelated)
        else {
            return Vec::new();
        };
        let find_principal = |(tenant, actor)| {
            let mut principals = ledger.principals.iter().map(|principal| principal.id);
            principals.find(|id| {
                !history[*id].differs_in(tenant, "tenant")
                    && !history[*id].differs_in(actor, "actor")
            })
        };
        [(caller, other), (other, caller)]
            .map(find_principal)
            .into()
    }

    pub fn describe_failure(
        &self,
        path: &PathState,
        result: &Abortable<OperationResult>,
    ) -> LeftoverReason {
        let history = self.run.history();
        let (path_id, outcome) = match result {
            Ok(result) => (path.id, result.response.observation.to_string()),
            Err(CaseAbort::Skipped(reason) | CaseAbort::Untestable(reason)) => {
                (path.id, reason.to_string())
            }
            // A login or an ownership read failed first.
            Err(CaseAbort::Blocked(start))
                if let Some(cause) = history
                    .operations
                    .iter()
                    .rfind(|operation| operation.start == *start) =>
            {
                (cause.path, cause.observation.to_string())
            }
            Err(_) => (path.id, "the request was not sent".into()),
        };
        LeftoverReason::RequestFailed {
            path: history[path_id].name.to_string(),
            outcome,
        }
    }

    pub fn get_age(&self, entry: &LedgerEntry) -> Duration {
        Duration::try_from(self.run.clock.get_timestamp().duration_since(entry.time))
            .unwrap_or_default()
    }
}

/// True if the write was committed once, and a read has returned it.
pub fn is_known_stored(entry: &LedgerEntry) -> bool {
    entry.status != WriteStatus::Unknown && entry.was_read
}
