//! Deletes a store's canaries and pointers in rounds: read, delete what is found, and read again.

use std::cell::Cell;
use std::time::Duration;

use super::context::{CleanupContext, is_known_stored};
use super::inspection::{Inspector, Location, Presence};
use super::leftover::{LeftoverReason, Removal, RemovalResult};
use super::requests::{RemovalResponse, RemovalSender, can_address};
use crate::engine::clock::to_micros;
use crate::engine::guard::reusable_id::is_reusable;
use crate::engine::ledger::entry::{LedgerEntry, WriteStatus};
use crate::engine::path_state::PathState;
use crate::engine::store_state::StoreState;
use crate::history::Micros;
use crate::scenario::Fields;

/// Deletes of one record that may have no effect while no other record of the store goes either.
pub const MAX_STALLED_COUNT: u32 = 3;
const MIN_RETRY_DELAY: Duration = Duration::from_millis(250);
const MIN_POLL_DELAY: Duration = Duration::from_millis(20);
/// Bounds the deletes for one entry on a target that keeps making copies.
const MAX_DELETE_COUNT: usize = 1000;
/// The time from a delete that had no effect to the next attempt.
pub fn get_retry_delay(store: &StoreState, stalled_count: u32) -> Duration {
    store.settle.max(MIN_RETRY_DELAY * (1 << stalled_count))
}

/// The removal of one ledger entry.
struct RecordTask {
    index: usize,
    entry: LedgerEntry,
    /// The last attempt for each location.
    attempts: Vec<DeleteAttempt>,
    is_accepted: bool,
    /// The store's `progress_count` when a read last failed to tell whether the record exists.
    unknown_at_progress: Option<usize>,
}

struct DeleteAttempt {
    location: Location,
    response: RemovalResponse,
    end: Micros,
    /// The store's `progress_count` at that time.
    progress_count: usize,
    stalled_count: u32,
}

enum NextStep {
    Finish(RemovalResult),
    Delete(Vec<Location>),
    /// Read again, by this time at the latest.
    Wait(Micros),
}

struct RecordRemover<'a> {
    context: &'a CleanupContext<'a>,
    removals: &'a RemovalSender<'a>,
    store: &'a StoreState,
    delete: &'a PathState,
    /// Entries closed after an accepted delete. While it grows, a delete is worth repeating.
    progress_count: Cell<usize>,
    has_accepted_delete: Cell<bool>,
}

/// Calls `on_result` once for each of `records`, as soon as its result is known.
pub async fn delete_records(
    removals: &RemovalSender<'_>,
    store: &StoreState,
    records: &[(usize, LedgerEntry)],
    on_result: impl Fn(usize, RemovalResult),
) {
    let context = removals.context;
    let mut tasks = Vec::new();
    for (index, entry) in records.iter().cloned() {
        match &store.delete {
            _ if entry.may_preexist => on_result(index, Err(LeftoverReason::MayPreexist)),
            None => on_result(index, Err(LeftoverReason::NoDelete)),
            Some(_) => tasks.push(RecordTask {
                index,
                entry,
                attempts: Vec::new(),
                is_accepted: false,
                unknown_at_progress: None,
            }),
        }
    }
    let Some(delete) = &store.delete else { return };
    let remover = RecordRemover {
        context,
        removals,
        store,
        delete,
        progress_count: Cell::new(0),
        has_accepted_delete: Cell::new(false),
    };
    // A delete that overtakes its write removes nothing.
    for is_stored in [true, false] {
        if !is_stored {
            context.wait_for_writes(store, records).await;
        }
        let start = context.run.clock.now();
        let ready = (tasks.iter_mut()).filter(|task| is_known_stored(&task.entry) == is_stored);
        context
            .map_concurrently(ready, async |task: &mut RecordTask| {
                let locations = remover.list_known_locations(&task.entry);
                remover.delete_at(task, locations, start).await;
            })
            .await;
    }
    remover.run_rounds(tasks, on_result).await;
}

impl RecordRemover<'_> {
    /// The locations that need no search. The ownership check still applies to a reusable id.
    fn list_known_locations(&self, entry: &LedgerEntry) -> Vec<Location> {
        let (delete, run) = (self.delete, self.context.run);
        let ids: Fields = (entry.slots.clone().into_iter())
            .filter(|(name, _)| delete.iter_captured_ids().any(|id| id == name))
            .collect();
        let is_known = match (entry.marker(), ids.is_empty()) {
            _ if !can_address(delete, entry) => false,
            (Some(_), true) => true,
            (Some(_), false) => {
                entry.has_verified_id && entry.other.is_none()
                    || self.is_verified_by_guard(entry, &ids)
            }
            // A `delete` by key reaches only a pointer that was stored under that key.
            (None, true) => {
                !delete.uses_variable("key")
                    || self
                        .store
                        .iter_references()
                        .any(|path| path.uses_variable("key"))
            }
            (None, false) => {
                self.store.stores_pointers_as_records()
                    && !(ids.values())
                        .any(|id| entry.referenced_ids.values().any(|other| other == id))
                    && !ids.values().any(|id| is_reusable(id, &run.run_id))
            }
        };
        let mut scopes = self.context.list_scopes(entry);
        // The id of the original means nothing in the scope of a copy.
        scopes.retain(|scope| {
            is_known && (scope.caller == entry.caller || ids.is_empty() && entry.other.is_some())
        });
        let locate = |scope| Location {
            scope,
            ids: ids.clone(),
        };
        scopes.into_iter().map(locate).collect()
    }

    /// True if the ownership check will read the record by `ids`, so that no other read must.
    fn is_verified_by_guard(&self, entry: &LedgerEntry, ids: &Fields) -> bool {
        entry.status == WriteStatus::Stored
            && !entry.is_update
            && !entry.has_existing_data
            && (ids.values()).any(|id| is_reusable(id, &self.context.run.run_id))
            && (self.store.find_id_read())
                .is_some_and(|path| !path.changes_state() && path.stats.has_returned_marker.get())
    }

    async fn delete_at(&self, task: &mut RecordTask, locations: Vec<Location>, min_start: Micros) {
        for location in locations {
            let entry = location.apply_to(&task.entry);
            let response = self
                .removals
                .send_removal(self.delete, &entry, location.scope, min_start)
                .await;
            let is_accepted = response == RemovalResponse::Accepted;
            task.is_accepted |= is_accepted;
            task.entry.was_read |= self.context.ledger.borrow().entries[task.index].was_read;
            (self.has_accepted_delete).update(|before| before || is_accepted);
            let progress_count = self.progress_count.get();
            let previous = (task.attempts.iter())
                .position(|attempt| attempt.location == location)
                .map(|index| task.attempts.swap_remove(index));
            let stalled_count = previous
                .filter(|previous| previous.progress_count == progress_count)
                .map_or(0, |previous| previous.stalled_count + 1);
            task.attempts.push(DeleteAttempt {
                location,
                response,
                end: self.context.run.clock.now(),
                progress_count,
                stalled_count,
            });
        }
    }

    async fn run_rounds(
        &self,
        mut tasks: Vec<RecordTask>,
        on_result: impl Fn(usize, RemovalResult),
    ) {
        let (context, run) = (self.context, self.context.run);
        let max_poll_delay = (self.store.settle / 2).max(MIN_RETRY_DELAY);
        let first_poll_delay =
            (self.store.settle / 8).clamp(MIN_POLL_DELAY, Duration::from_secs(1));
        let mut poll_delay = first_poll_delay;
        while !tasks.is_empty() {
            let (inspector, start) = (Inspector::new(context, self.store), run.clock.now());
            let inspect = async |task: &RecordTask| {
                let is_settled = context.get_settle_delay(self.store, &task.entry).is_zero();
                let presence = inspector.inspect_entry(&task.entry, !task.attempts.is_empty());
                (presence.await, is_settled)
            };
            let presences = context.map_concurrently(&tasks, inspect).await;
            let (mut deletions, mut waiting) = (Vec::new(), Vec::new());
            let mut next_round = Micros::MAX;
            let gone_count = (tasks.iter().zip(&presences))
                .filter(|(task, (presence, _))| {
                    task.is_accepted && matches!(presence, Presence::Absent { .. })
                })
                .count();
            self.progress_count.update(|count| count + gone_count);
            for (mut task, (presence, is_settled)) in tasks.into_iter().zip(presences) {
                task.entry.was_read |= matches!(presence, Presence::Present(_));
                match self.choose_next_step(&mut task, presence, is_settled, start, &inspector) {
                    NextStep::Finish(result) => on_result(task.index, result),
                    NextStep::Delete(locations) => deletions.push((task, locations)),
                    NextStep::Wait(deadline) => {
                        next_round = next_round.min(deadline);
                        waiting.push(task);
                    }
                }
            }
            if !deletions.is_empty() {
                poll_delay = first_poll_delay;
            } else if !waiting.is_empty() {
                let time_left = Duration::from_micros(next_round.saturating_sub(run.clock.now()));
                let delay = poll_delay.min(time_left.max(first_poll_delay));
                context.sleep(delay, "deletes to settle").await;
                poll_delay = (poll_delay * 2).min(max_poll_delay);
            }
            let delete = async |(mut task, locations): (RecordTask, Vec<Location>)| {
                self.delete_at(&mut task, locations, start).await;
                task
            };
            tasks = context.map_concurrently(deletions, delete).await;
            tasks.append(&mut waiting);
        }
    }

    /// `start` is when the reads for `presence` began, and `is_settled` refers to the write.
    fn choose_next_step(
        &self,
        task: &mut RecordTask,
        presence: Presence,
        is_settled: bool,
        start: Micros,
        inspector: &Inspector,
    ) -> NextStep {
        let entry = &task.entry;
        match presence {
            Presence::Present(locations) => self.choose_deletions(task, locations, start),
            // A replica that lags behind the write also returns nothing.
            Presence::Absent { .. } if !is_settled && !task.is_accepted => {
                let delay = self.context.get_settle_delay(self.store, entry);
                NextStep::Wait(self.context.run.clock.now() + to_micros(delay))
            }
            Presence::Absent { includes_copies } => {
                NextStep::Finish(self.resolve_absent(task, includes_copies))
            }
            Presence::Unknown(failure) => {
                // A list with a limit shows more canaries as others go.
                let progress_count = self.progress_count.get();
                let previous = task.unknown_at_progress.replace(progress_count);
                let has_listing = self.store.reads.iter().any(|path| path.is_list());
                if has_listing && failure.is_none() && previous != Some(progress_count) {
                    return NextStep::Wait(start);
                }
                NextStep::Finish(self.resolve_unknown(task, failure, inspector))
            }
        }
    }

    fn choose_deletions(
        &self,
        task: &RecordTask,
        mut locations: Vec<Location>,
        start: Micros,
    ) -> NextStep {
        locations.retain(|location| can_address(self.delete, &location.apply_to(&task.entry)));
        let last_end = task.attempts.iter().map(|attempt| attempt.end).max();
        let settled_at = last_end.map_or(0, |end| end + to_micros(self.store.settle));
        let mut result = match last_end {
            Some(_) if start < settled_at => NextStep::Wait(settled_at),
            Some(_) => NextStep::Finish(Err(LeftoverReason::CopiedByTarget)),
            None => NextStep::Finish(Err(LeftoverReason::UnknownId)),
        };
        let (mut due, mut next_retry) = (Vec::new(), None);
        for location in locations {
            let attempt = (task.attempts.iter()).find(|attempt| attempt.location == location);
            let Some(attempt) = attempt else {
                due.push(location);
                continue;
            };
            let is_stalled = attempt.progress_count == self.progress_count.get();
            let retry_at =
                attempt.end + to_micros(get_retry_delay(self.store, attempt.stalled_count));
            result = match &attempt.response {
                RemovalResponse::Refused(reason) => NextStep::Finish(Err(reason.clone())),
                // The read may come from a replica that has not seen another entry's delete.
                _ if start < retry_at => NextStep::Wait(*next_retry.insert(retry_at)),
                response if let Some(reason) = response.get_error().filter(|_| is_stalled) => {
                    NextStep::Finish(Err(reason.clone()))
                }
                _ if is_stalled && attempt.stalled_count + 1 >= MAX_STALLED_COUNT => {
                    NextStep::Finish(Err(LeftoverReason::StillReadable))
                }
                _ => {
                    due.push(location);
                    continue;
                }
            };
        }
        match due.is_empty() || task.attempts.len() >= MAX_DELETE_COUNT {
            true => next_retry.map_or(result, NextStep::Wait),
            false => NextStep::Delete(due),
        }
    }

    fn resolve_absent(&self, task: &RecordTask, includes_copies: bool) -> RemovalResult {
        let entry = &task.entry;
        let is_unaccounted =
            entry.status == WriteStatus::Stored && !entry.was_read && !task.is_accepted;
        if entry.marker().is_none() && is_unaccounted && !self.store.stores_pointers_as_records() {
            Err(LeftoverReason::UnprovenPointer)
        } else if !includes_copies {
            Err(LeftoverReason::UntraceableCopies)
        } else if is_unaccounted && entry.is_legitimate_canary() && self.may_be_unreadable(entry) {
            Err(LeftoverReason::NeverReadBack)
        } else if is_unaccounted && self.may_be_misfiled(entry) {
            Err(LeftoverReason::MisfiledWrite)
        } else if entry.was_read
            || entry.is_legitimate_canary() && entry.status == WriteStatus::Stored
        {
            Ok(Removal::Verified)
        } else {
            Ok(Removal::Uncounted)
        }
    }

    /// Without a read-back, only the responses to the deletes say what happened.
    fn resolve_unknown(
        &self,
        task: &RecordTask,
        read_failure: Option<LeftoverReason>,
        inspector: &Inspector,
    ) -> RemovalResult {
        let entry = &task.entry;
        let is_lookalike = self.context.run.get_principal(entry.caller).is_lookalike;
        let delete_error = task
            .attempts
            .iter()
            .find_map(|attempt| match &attempt.response {
                // The target may refuse to delete what it never stored.
                RemovalResponse::Refused(_) if !entry.is_legitimate_canary() => None,
                response => response.get_error().cloned(),
            });
        let read_failure = read_failure.filter(|_| !(is_lookalike && task.is_accepted));
        if let Some(reason) = delete_error.or(read_failure) {
            return Err(reason);
        }
        let has_no_effect = !self.has_accepted_delete.get()
            && entry.was_read
            && !entry.is_erased
            && self.store.ttl.is_none()
            && !self.context.ledger.borrow().is_recovered;
        let may_have_copies = inspector.may_have_copies(entry)
            && (entry.status == WriteStatus::Unknown || entry.may_have_clones);
        if task.attempts.is_empty() {
            match entry.status {
                WriteStatus::Refused if !entry.has_verified_id => Ok(Removal::Uncounted),
                _ if entry.marker().is_none() => Err(LeftoverReason::UnprovenPointer),
                _ if inspector.get_returned_ids(entry).is_none() => Err(LeftoverReason::UnknownId),
                _ => Err(LeftoverReason::NeverReadBack),
            }
        } else if entry.status == WriteStatus::Stored
            && (self.store.has_failed_delete.get() || has_no_effect)
        {
            Err(LeftoverReason::UnreliableDelete)
        } else if may_have_copies {
            Err(LeftoverReason::UntraceableCopies)
        } else {
            Ok(Removal::Unverified)
        }
    }

    /// True if the reads may miss this writer's records even when they exist.
    fn may_be_unreadable(&self, entry: &LedgerEntry) -> bool {
        let (run, ledger) = (self.context.run, self.context.ledger.borrow());
        let is_readable = |other: &LedgerEntry| other.store == entry.store && other.was_read;
        run.get_principal(entry.caller).is_lookalike || !ledger.entries.iter().any(is_readable)
    }

    /// True if an attack write may be in the scope of an identity that is no principal of the run.
    fn may_be_misfiled(&self, entry: &LedgerEntry) -> bool {
        let ledger = self.context.ledger.borrow();
        let is_overwritten = || {
            (ledger.entries.iter().rev())
                .take_while(|later| later.resource != entry.resource)
                .any(|later| {
                    later.status == WriteStatus::Stored
                        && later.slots.get("key") == entry.slots.get("key")
                })
        };
        self.delete.iter_captured_ids().next().is_some()
            && !entry.is_update
            && self.context.list_mixed_identities(entry).contains(&None)
            && !is_overwritten()
    }
}
