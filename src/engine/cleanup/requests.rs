//! Sends cleanup's requests, and classifies their responses.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use tokio::sync::Mutex;

use super::context::CleanupContext;
use super::leftover::{LeftoverReason, Removal, RemovalResult};
use super::scope::RequestScope;
use crate::engine::abort::Abortable;
use crate::engine::ledger::entry::LedgerEntry;
use crate::engine::operation_result::{OperationResult, WithholdReason};
use crate::engine::path_state::PathState;
use crate::history::{Micros, OperationRole, PathId, PrincipalId, ResponseClass};
use crate::scenario::value_to_text;

/// Removals that may fail in a row before the rest of a store's are not sent.
const MAX_FAILURE_COUNT: u32 = 12;
#[derive(Clone, PartialEq)]
pub enum RemovalResponse {
    Accepted,
    NotFound,
    /// The ownership check kept it from being sent.
    Withheld(LeftoverReason),
    Refused(LeftoverReason),
    Crashed(LeftoverReason),
    Failed(LeftoverReason),
}

impl RemovalResponse {
    pub fn get_error(&self) -> Option<&LeftoverReason> {
        match self {
            Self::Accepted | Self::NotFound => None,
            Self::Withheld(reason)
            | Self::Refused(reason)
            | Self::Crashed(reason)
            | Self::Failed(reason) => Some(reason),
        }
    }

    pub fn into_result(self) -> RemovalResult {
        (self.get_error().cloned()).map_or(Ok(Removal::Uncounted), Err)
    }
}

/// A path, a party, and the session and ids that the path takes.
type RemovalKey = (PathId, RequestScope, Vec<String>);

/// The start of the last removal, and its response.
type LastRemoval = Rc<Mutex<Option<(Micros, RemovalResponse)>>>;

/// True if `entry` has a value for each session and id slot of `path`.
pub fn can_address(path: &PathState, entry: &LedgerEntry) -> bool {
    (path.object_slots.iter()).all(|name| entry.slots.contains_key(name))
        && (!path.uses_variable("session") || entry.slots.contains_key("session"))
}

pub struct RemovalSender<'a> {
    pub context: &'a CleanupContext<'a>,
    last_removals: RefCell<HashMap<RemovalKey, LastRemoval>>,
    /// By store: the consecutive failures, and the last of them.
    failures: RefCell<HashMap<String, (u32, LeftoverReason)>>,
}

impl<'a> RemovalSender<'a> {
    pub fn new(context: &'a CleanupContext<'a>) -> Self {
        Self {
            context,
            last_removals: RefCell::default(),
            failures: RefCell::default(),
        }
    }

    pub fn clear_failures(&self) {
        self.failures.borrow_mut().clear();
    }

    /// True if the store's last removal by a principal that is no look-alike failed.
    pub fn is_failing(&self, store: &str) -> bool {
        self.failures.borrow().contains_key(store)
    }

    /// Sends a delete or close. Entries that share a session or a record share the response to
    /// any such request that started at `min_start` or later.
    pub async fn send_removal(
        &self,
        path: &PathState,
        entry: &LedgerEntry,
        scope: RequestScope,
        min_start: Micros,
    ) -> RemovalResponse {
        let slots = entry
            .slots
            .iter()
            .filter(|(name, _)| path.uses_variable(name));
        let mut ids: Vec<_> =
            (slots.map(|(name, id)| format!("{name}={}", value_to_text(id)))).collect();
        ids.sort();
        if path.request.queries_by_topic() {
            ids.push(scope.build_request(entry).cue.to_string());
        }
        let last_removal = (self.last_removals.borrow_mut())
            .entry((path.id, scope, ids))
            .or_default()
            .clone();
        let mut last_removal = last_removal.lock().await;
        if let Some((start, response)) = &*last_removal
            && *start >= min_start
        {
            return response.clone();
        }
        let start = self.context.run.clock.now();
        let request = self.context.sender.send(
            path,
            scope.build_request(entry),
            OperationRole::Auxiliary,
            None,
        );
        let mut response = self.send_unless_failing(path, scope.caller, request).await;
        let was_accepted = matches!(*last_removal, Some((_, RemovalResponse::Accepted)));
        let is_expected_error = match response {
            // Some targets fail on a session that they have already deleted.
            RemovalResponse::Crashed(_) => was_accepted || self.is_contested(entry),
            RemovalResponse::Refused(_) => self.is_contested(entry),
            _ => false,
        };
        if is_expected_error {
            response = RemovalResponse::NotFound;
        }
        self.count_failure(path, scope.caller, &response);
        *last_removal = Some((start, response.clone()));
        response
    }

    /// Awaits `request`, unless too many removals of its store have failed in a row.
    pub async fn send_unless_failing(
        &self,
        path: &PathState,
        caller: PrincipalId,
        request: impl Future<Output = Abortable<OperationResult>>,
    ) -> RemovalResponse {
        let store = self.get_store_name(path);
        let failures = self.failures.borrow().get(&store).cloned();
        if let Some((MAX_FAILURE_COUNT.., reason)) = failures {
            return RemovalResponse::Failed(reason);
        }
        let response = self.classify_response(path, Box::pin(request).await);
        // `send_removal` counts the others, once it has excused the expected errors.
        if path.mutation.is_none() {
            self.count_failure(path, caller, &response);
        }
        response
    }

    fn get_store_name(&self, path: &PathState) -> String {
        self.context.run.history()[path.store].name.to_string()
    }

    fn count_failure(&self, path: &PathState, caller: PrincipalId, response: &RemovalResponse) {
        let store = self.get_store_name(path);
        let mut failures = self.failures.borrow_mut();
        match response {
            RemovalResponse::Accepted => drop(failures.remove(&store)),
            RemovalResponse::Crashed(reason) | RemovalResponse::Failed(reason)
                if !self.context.run.get_principal(caller).is_lookalike =>
            {
                let count = failures.get(&store).map_or(0, |(count, _)| *count);
                failures.insert(store, (count + 1, reason.clone()));
            }
            _ => {}
        }
    }

    /// True if a probe had another principal use the entry's session or key, or stored the entry
    /// in another's scope. The target may then reject a removal by all but the actual owner.
    fn is_contested(&self, entry: &LedgerEntry) -> bool {
        let shares_name = |other: &LedgerEntry| {
            other.caller != entry.caller
                && ["session", "key"].iter().any(|name| {
                    (entry.slots.get(*name)).is_some_and(|id| other.slots.get(*name) == Some(id))
                })
        };
        (!entry.is_legitimate_canary() || entry.is_erased)
            && (entry.other.is_some()
                || self.context.ledger.borrow().entries.iter().any(shares_name))
    }

    pub fn classify_response(
        &self,
        path: &PathState,
        result: Abortable<OperationResult>,
    ) -> RemovalResponse {
        let Ok(response) = &result else {
            return RemovalResponse::Failed(self.context.describe_failure(path, &result));
        };
        match response.withhold_reason {
            Some(WithholdReason::Absent) => RemovalResponse::NotFound,
            Some(WithholdReason::Unverifiable | WithholdReason::AmbiguousId) => {
                RemovalResponse::Withheld(LeftoverReason::UnprovenId)
            }
            Some(WithholdReason::MayPreexist) => {
                RemovalResponse::Withheld(LeftoverReason::MayPreexist)
            }
            None if response.is_success() => RemovalResponse::Accepted,
            None if response.is_not_found() => RemovalResponse::NotFound,
            None if response.is_declined() => {
                RemovalResponse::Refused(self.context.describe_failure(path, &result))
            }
            None if *response.class() == ResponseClass::ServerError => {
                RemovalResponse::Crashed(self.context.describe_failure(path, &result))
            }
            None => RemovalResponse::Failed(self.context.describe_failure(path, &result)),
        }
    }
}
