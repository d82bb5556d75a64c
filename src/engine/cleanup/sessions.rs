//! Deletes and closes sessions.

use std::cell::Cell;

use super::context::CleanupContext;
use super::leftover::{LeftoverReason, Removal, RemovalResult};
use super::records::{MAX_STALLED_COUNT, get_retry_delay};
use super::requests::{RemovalResponse, RemovalSender, can_address};
use super::results::CleanupResults;
use super::scope::RequestScope;
use crate::engine::ledger::entry::{LedgerEntry, ResourceKind, WriteStatus};
use crate::engine::path_state::PathState;
use crate::engine::store_state::StoreState;
use crate::history::{Micros, OperationRole};

pub struct SessionRemover<'a> {
    pub context: &'a CleanupContext<'a>,
    pub removals: &'a RemovalSender<'a>,
    pub results: &'a CleanupResults<'a>,
}

impl SessionRemover<'_> {
    /// Closes the sessions that a write opened. With `open`, each session has its own entry.
    pub async fn close_implicit_sessions(
        &self,
        store: &StoreState,
        records: &[(usize, LedgerEntry)],
    ) {
        let Some(close) = store.close.as_ref().filter(|_| store.open.is_none()) else {
            return;
        };
        let entries = (records.iter().map(|(_, entry)| entry))
            .filter(|entry| !entry.may_preexist && can_address(close, entry));
        let close_session = async |entry: &LedgerEntry| {
            self.removals
                .send_removal(close, entry, RequestScope::for_own_scope(entry.caller), 0)
                .await;
        };
        self.context.map_concurrently(entries, close_session).await;
    }

    /// Ends either the sessions that a reference created, or all the others.
    pub async fn end_sessions(&self, store: &StoreState, are_copies: bool) {
        let mut sessions = self.context.list_open_entries(|entry| {
            entry.store == *store.name
                && entry.resource == ResourceKind::Session
                && entry.referenced_ids.is_empty() != are_copies
        });
        let can_end = store.find_session_delete().is_some() || store.close.is_some();
        if can_end {
            let unconfirmed =
                (sessions.iter()).filter(|(_, entry)| entry.status == WriteStatus::Unknown);
            let delay = unconfirmed.map(|(_, entry)| self.context.get_settle_delay(store, entry));
            self.context
                .sleep(delay.max().unwrap_or_default(), "sessions to be created")
                .await;
        }
        let mut min_start = 0;
        let mut stalled_count = 0;
        // Set once a read of a deleted session was refused: a success then means that one exists.
        let refuses_deleted = Cell::new(false);
        // A `delete` that leaves canaries in their sessions also leaves the empty sessions.
        let has_no_effect = self
            .results
            .leftovers
            .borrow()
            .iter()
            .any(|(index, reason)| {
                *reason == LeftoverReason::StillReadable
                    && self.context.ledger.borrow().entries[*index].store == *store.name
            });
        loop {
            let start = self.context.run.clock.now();
            let end_session = async |(_, entry): &(usize, LedgerEntry)| {
                let is_unconfirmed = entry.status == WriteStatus::Unknown;
                let min_start = if is_unconfirmed { start } else { min_start };
                self.end_session(store, entry, min_start).await?;
                Ok(self.read_session(store, entry, &refuses_deleted).await)
            };
            let results: Vec<Result<SessionRead, LeftoverReason>> =
                self.context.map_concurrently(&sessions, end_session).await;
            let session_count = sessions.len();
            let mut results = results.into_iter();
            sessions.retain(|(index, _)| {
                let result = match results.next() {
                    Some(Ok(SessionRead::HasMarker)) => return true,
                    Some(Ok(SessionRead::Success)) if refuses_deleted.get() || has_no_effect => {
                        return true;
                    }
                    Some(Err(reason)) => Err(reason),
                    _ => Ok(Removal::Uncounted),
                };
                self.results.record_result(*index, result);
                false
            });
            stalled_count = match sessions.len() < session_count {
                true => 0,
                false => stalled_count + 1,
            };
            if sessions.is_empty() || stalled_count == MAX_STALLED_COUNT {
                break;
            }
            self.context
                .sleep(get_retry_delay(store, stalled_count), "deletes to settle")
                .await;
            min_start = self.context.run.clock.now();
        }
        for (index, _) in sessions {
            self.results
                .record_result(index, Err(LeftoverReason::StillReadable));
        }
    }

    async fn end_session(
        &self,
        store: &StoreState,
        entry: &LedgerEntry,
        min_start: Micros,
    ) -> RemovalResult {
        let paths: Vec<_> = store
            .find_session_delete()
            .into_iter()
            .chain(&store.close)
            .collect();
        if entry.has_injected_id {
            return Err(LeftoverReason::InjectedId);
        }
        if entry.may_preexist {
            return Err(LeftoverReason::MayPreexist);
        }
        if paths.is_empty() && store.derived.is_none() {
            return Err(LeftoverReason::NoClose);
        }
        for scope in self.context.list_scopes(entry) {
            let mut is_deleted = false;
            for path in &paths {
                if !entry.slots.contains_key("session") || !can_address(path, entry) {
                    return Err(LeftoverReason::UnknownSessionId);
                }
                match self
                    .removals
                    .send_removal(path, entry, scope, min_start)
                    .await
                {
                    RemovalResponse::Accepted => is_deleted = true,
                    // It may be another principal's session, or have gone with its canary.
                    RemovalResponse::NotFound | RemovalResponse::Refused(_) => {}
                    RemovalResponse::Withheld(_) if is_deleted => {}
                    response => return response.into_result(),
                }
            }
        }
        Ok(Removal::Uncounted)
    }

    /// Reads a deleted session back, unless one of its canaries has been read back as gone.
    async fn read_session(
        &self,
        store: &StoreState,
        entry: &LedgerEntry,
        refuses_deleted: &Cell<bool>,
    ) -> SessionRead {
        let reads_session = |path: &PathState| {
            path.uses_variable("session")
                && !path.request.queries_by_topic()
                && can_address(path, entry)
        };
        let paths = store.list_verification_reads();
        let path = paths.iter().find(|path| reads_session(path));
        let Some(path) = path.filter(|_| store.find_session_delete().is_some()) else {
            return SessionRead::NotReturned;
        };
        let has_removed_canary = (self.context.ledger.borrow())
            .find_by_ids(&store.name, entry.caller, &entry.slots)
            .iter()
            .any(|other| other.marker().is_some() && other.was_read && other.is_removed);
        if has_removed_canary {
            return SessionRead::NotReturned;
        }
        let spec = RequestScope::for_own_scope(entry.caller).build_request(entry);
        match self
            .context
            .sender
            .send(path, spec, OperationRole::Auxiliary, None)
            .await
        {
            Ok(result) if result.is_not_found() => {
                refuses_deleted.set(true);
                SessionRead::NotReturned
            }
            Ok(result) if result.is_success() => {
                let ledger = self.context.ledger.borrow();
                let mut marker_matches = result.response.observation.marker_matches.iter();
                match marker_matches
                    .any(|marker_match| ledger.find_by_marker(marker_match.marker).is_some())
                {
                    true => SessionRead::HasMarker,
                    false => SessionRead::Success,
                }
            }
            _ => SessionRead::NotReturned,
        }
    }
}

enum SessionRead {
    HasMarker,
    /// The session still exists, or the target returns an empty history for any id.
    Success,
    /// The session is gone, or no read applies.
    NotReturned,
}
