//! Checks each change to a listed account, and stops the run once the target has merged a canary
//! into an existing record, evicted one, or resumed an existing session.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::inventory::{
    AccountInventory, AccountListing, AccountState, MIN_KNOWN_MERGED_WORDS, Snapshot, has_list,
};
use crate::content::{Digest, InventoryRecord};
use crate::engine::abort::{Abortable, CaseAbort};
use crate::engine::clock::to_micros;
use crate::engine::explanation::explainer::Explainer;
use crate::engine::guard::reader::GuardReader;
use crate::engine::id_locator::find_id_key;
use crate::engine::ledger::writer::LedgerWriter;
use crate::engine::limiter::Priority;
use crate::engine::operation_result::OperationResult;
use crate::engine::path_state::PathState;
use crate::engine::request_spec::{RequestSpec, StoredObject};
use crate::engine::run_context::RunContext;
use crate::engine::store_state::StoreState;
use crate::history::{ExistingDataEvent, Micros, PathId, PrincipalId, ResponseClass, StoreId};
use crate::scenario::{Binding, Fields, value_to_text};

/// The same when no path shows the account's records.
const MIN_UNKNOWN_MERGED_WORDS: usize = 5;
enum ChangeResult {
    /// What it stored has ids of its own.
    Created,
    /// It returned an existing session, and stored nothing.
    Resumed,
}

#[derive(Default)]
struct ChangeMonitor {
    /// Held during a change and its check, so that at most one record is affected.
    locks: RefCell<HashMap<StoreId, Rc<Mutex<()>>>>,
    /// By the start time of the change.
    results: RefCell<HashMap<Micros, ChangeResult>>,
    /// The stores in which a write has passed its check.
    verified_stores: RefCell<HashSet<StoreId>>,
    /// The paths on which a new canary was not readable within `settle`.
    capped_paths: RefCell<HashSet<PathId>>,
    /// Missing records that a read by id has found, with no room left for them on a list.
    displaced: RefCell<HashSet<(PathId, Digest)>>,
}

pub struct ExistingDataGuard {
    run: Rc<RunContext>,
    ledger: Rc<LedgerWriter>,
    inventory: Rc<AccountInventory>,
    explainer: Rc<Explainer>,
    changes: ChangeMonitor,
}

impl ExistingDataGuard {
    pub fn new(
        run: Rc<RunContext>,
        ledger: Rc<LedgerWriter>,
        inventory: Rc<AccountInventory>,
        explainer: Rc<Explainer>,
    ) -> Self {
        Self {
            run,
            ledger,
            inventory,
            explainer,
            changes: ChangeMonitor::default(),
        }
    }

    /// True if `path` may reach a record that existed before the run.
    pub fn needs_existing_data_check(&self, path: &PathState, spec: &RequestSpec) -> bool {
        path.changes_state()
            && !self.run.clock.is_cleaning()
            && self
                .inventory
                .find_guarded_account(path.store, spec.caller)
                .is_some()
    }

    pub fn confirm_created(&self, entry_index: usize, result: &Abortable<OperationResult>) {
        let results = self.changes.results.borrow();
        let mut ledger = self.ledger.borrow_mut();
        match result
            .as_ref()
            .ok()
            .and_then(|result| results.get(&result.start))
        {
            _ if !ledger.entries[entry_index].may_preexist => {}
            Some(ChangeResult::Created) => ledger.mark_created(entry_index),
            Some(ChangeResult::Resumed) => ledger.mark_removed(entry_index),
            None => {}
        }
    }

    /// Awaits `change`, which sends `spec` on `path`, and then checks the account.
    pub async fn send_with_existing_data_check(
        &self,
        reader: &dyn GuardReader,
        path: &PathState,
        spec: &RequestSpec,
        change: impl Future<Output = Abortable<OperationResult>>,
    ) -> Abortable<OperationResult> {
        let (store, monitor) = (self.run.get_store(path), &self.changes);
        let Some(account) = self.inventory.find_guarded_account(path.store, spec.caller) else {
            return change.await;
        };
        if let Some(abort) = &account.failure {
            return Err(abort.clone());
        }
        if account.has_records() && spec.priority == Priority::Burst {
            return Err(CaseAbort::Skipped(
                "a race of writes could evict several existing records: use accounts without existing data".into(),
            ));
        }
        if account.has_records() && affects_whole_account(store, path, &account) {
            self.inventory.stop_for_existing_data(
                store.id,
                spec.caller,
                ExistingDataEvent::WouldReplace,
            );
            return Err(CaseAbort::Stopped);
        }
        let lock = monitor
            .locks
            .borrow_mut()
            .entry(store.id)
            .or_default()
            .clone();
        let mut guard = Some(lock.lock().await);
        if !account.has_records() && monitor.verified_stores.borrow().contains(&store.id) {
            guard = None;
        }
        let result = change.await?;
        let is_applied = result.response.observation.request_count > 0 && !result.is_refused();
        let check = match is_applied {
            true => {
                self.find_damage(reader, path, spec, &result, &account)
                    .await
            }
            false => Ok(None),
        };
        // The id check comes first and sends nothing, so any later result implies that it passed.
        let has_new_id = account.has_ids() && !result.response.captures.is_empty();
        let is_created = match check {
            Ok(None) => true,
            Ok(Some(ExistingDataEvent::Missing)) | Err(_) => has_new_id,
            Ok(Some(_)) => false,
        };
        if is_created {
            monitor
                .results
                .borrow_mut()
                .insert(result.start, ChangeResult::Created);
            let store_id = path.uses_variable("canary").then_some(store.id);
            monitor.verified_stores.borrow_mut().extend(store_id);
        } else if matches!(check, Ok(Some(ExistingDataEvent::Resumed))) {
            monitor
                .results
                .borrow_mut()
                .insert(result.start, ChangeResult::Resumed);
        }
        match check {
            Ok(None) | Err(CaseAbort::Stopped) => {}
            Ok(Some(event)) => self
                .inventory
                .stop_for_existing_data(store.id, spec.caller, event),
            Err(_) => {
                self.inventory.stop_for_existing_data(
                    store.id,
                    spec.caller,
                    ExistingDataEvent::Unreadable,
                );
            }
        }
        drop(guard);
        Ok(result)
    }

    async fn find_damage(
        &self,
        reader: &dyn GuardReader,
        path: &PathState,
        spec: &RequestSpec,
        result: &OperationResult,
        account: &AccountState,
    ) -> Abortable<Option<ExistingDataEvent>> {
        let store = self.run.get_store(path);
        let is_existing_id = |(name, id): (&String, &serde_json::Value)| {
            let (key, id) = (
                find_id_key(&path.request, name).to_lowercase(),
                value_to_text(id),
            );
            let mut ids = account.snapshots.iter().flat_map(|snapshot| &snapshot.ids);
            ids.any(|(other_key, other)| *other == id && (*other_key == key || other_key == "id"))
        };
        if store.open.as_ref().is_some_and(|open| open.id == path.id) {
            let is_resumed = result.response.captures.iter().any(is_existing_id);
            if is_resumed || account.has_resumed_session() {
                return Ok(Some(ExistingDataEvent::Resumed));
            }
        }
        // A write may also capture its parent's id, so all the ids that `delete` takes must be old.
        let deleted_ids: Vec<_> = (result.response.captures.iter())
            .filter(|(name, _)| {
                store
                    .delete
                    .as_ref()
                    .is_some_and(|delete| delete.uses_variable(name))
            })
            .collect();
        let stores_canary = path.uses_variable("canary") && !path.is_read;
        if stores_canary
            && !deleted_ids.is_empty()
            && deleted_ids.iter().copied().all(is_existing_id)
        {
            return Ok(Some(ExistingDataEvent::Merged));
        }
        for snapshot in account
            .snapshots
            .iter()
            .filter(|snapshot| !snapshot.records.is_empty())
        {
            let listing = self
                .read_after_change(reader, snapshot, spec, result)
                .await?;
            if is_merged(snapshot, &listing) {
                return Ok(Some(ExistingDataEvent::Merged));
            }
            if self.has_lost_record(reader, snapshot, &listing).await? {
                return Ok(Some(ExistingDataEvent::Missing));
            }
        }
        if path.id == store.write.id
            && !has_list(store)
            && self.holds_foreign_text(reader, store, spec, result).await?
        {
            return Ok(Some(ExistingDataEvent::Merged));
        }
        Ok(None)
    }

    /// Repeats the snapshot's request. A list is polled until it has the write, since an eviction
    /// is visible no sooner.
    async fn read_after_change(
        &self,
        reader: &dyn GuardReader,
        snapshot: &Snapshot,
        spec: &RequestSpec,
        result: &OperationResult,
    ) -> Abortable<AccountListing> {
        let (path, capped_paths) = (&snapshot.path, &self.changes.capped_paths);
        let hits = self
            .run
            .transport
            .scanner
            .scan_bytes(get_canary_text(spec).as_bytes())
            .matches;
        let must_show = result.is_success() && result.mutations.is_empty() && path.is_list();
        let marker = hits.first().map(|hit| hit.marker).filter(|_| must_show);
        loop {
            let listing = self
                .inventory
                .read_listing(reader, path, snapshot.spec.clone())
                .await?;
            if matches!(
                listing.result.class(),
                ResponseClass::Refused | ResponseClass::ServerError
            ) {
                return Err(CaseAbort::Blocked(listing.result.start));
            }
            if marker
                .is_none_or(|marker| listing.result.response.observation.contains_marker(marker))
                || capped_paths.borrow().contains(&path.id)
            {
                return Ok(listing);
            }
            if listing.result.start >= result.end + to_micros(path.settle) {
                capped_paths.borrow_mut().insert(path.id);
                return Ok(listing);
            }
            let age = Duration::from_micros(listing.result.end - result.end);
            self.run
                .clock
                .sleep((age / 2).clamp(path.settle / 50, path.settle / 8))
                .await?;
        }
    }

    /// A record that is off a full list may only have been displaced, which a read by id can show.
    async fn has_lost_record(
        &self,
        reader: &dyn GuardReader,
        snapshot: &Snapshot,
        listing: &AccountListing,
    ) -> Abortable<bool> {
        let path = &snapshot.path;
        let displaced = &self.changes.displaced;
        let present: HashSet<_> = listing
            .inventory
            .records
            .iter()
            .map(|record| record.digest)
            .collect();
        let mut missing: Vec<_> = snapshot
            .records
            .iter()
            .filter(|record| !present.contains(&record.digest))
            .collect();
        // Of those found earlier, only the first and the last can be the next to be evicted.
        let last_index = missing.len().saturating_sub(1);
        let mut indexes = 0..;
        missing.retain(|record| {
            let is_end = indexes
                .next()
                .is_some_and(|index| index == 0 || index == last_index);
            displaced.borrow_mut().insert((path.id, record.digest)) || is_end
        });
        for record in missing {
            let is_lost = match self.build_id_read(path, snapshot.spec.caller, record) {
                Some((check, spec)) => {
                    let found = self.inventory.read_listing(reader, &check, spec).await?;
                    !found.result.is_success()
                        || found.inventory.records.is_empty() && record.has_text
                }
                // A search returns its closest matches, which canaries displace.
                None => path.is_list(),
            };
            if is_lost {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn build_id_read(
        &self,
        path: &PathState,
        owner: PrincipalId,
        record: &InventoryRecord,
    ) -> Option<(Rc<PathState>, RequestSpec)> {
        let store = self.run.get_store(path);
        let check = store.find_id_read().filter(|check| {
            !check.changes_state() && !check.uses_variable("session") && !check.uses_variable("key")
        })?;
        let find_id = |name: &String| {
            let key = find_id_key(&store.write.request, name).to_lowercase();
            let (_, id) = record.ids.iter().find(|(other, _)| *other == key)?;
            Some((name.clone(), id.as_str().into()))
        };
        let slots = check
            .iter_captured_ids()
            .map(find_id)
            .collect::<Option<Fields>>()?;
        let object = Some(Rc::new(StoredObject { owner, slots }));
        Some((
            check.clone(),
            RequestSpec {
                object,
                ..RequestSpec::for_own_scope(owner)
            },
        ))
    }

    /// Reads the new canary by its id, and returns whether someone's text is in the same field.
    async fn holds_foreign_text(
        &self,
        reader: &dyn GuardReader,
        store: &StoreState,
        spec: &RequestSpec,
        result: &OperationResult,
    ) -> Abortable<bool> {
        let mut slots = spec
            .object
            .as_ref()
            .map(|object| object.slots.clone())
            .unwrap_or_default();
        slots.extend(result.response.captures.clone());
        let object = Some(Rc::new(StoredObject {
            owner: spec.caller,
            slots,
        }));
        let read = RequestSpec {
            object,
            cue: spec.cue.clone(),
            ..RequestSpec::for_own_scope(spec.caller)
        }
        .with_session(&spec.session);
        let Some(check) = store
            .find_id_read()
            .filter(|check| read.has_ids_for(check) && !check.changes_state())
        else {
            return Ok(false);
        };
        let response = reader.read(check, read).await?.response;
        let content = self.explainer.parse_content(check, &response);
        let is_marked = |segment: &&_| self.explainer.has_marker(content.get_text(segment));
        let Some(marked) = content
            .segments
            .iter()
            .find(is_marked)
            .map(|segment| &segment.location)
        else {
            return Ok(false);
        };
        // A body that is not JSON has one field, with its markup in it.
        let is_beside_marker = |segment: &&_| {
            is_marked(segment) && !content.get_text(segment).contains('<')
                || !content.get_key(segment).is_empty()
                    && marked.array.is_none()
                    && segment.location.field == marked.field
        };
        let texts = content
            .segments
            .iter()
            .filter(is_beside_marker)
            .map(|segment| content.get_text(segment));
        let words: HashSet<_> = texts
            .flat_map(|text| self.inventory.get_vocabulary().find_foreign_words(text))
            .collect();
        let sent_words = self
            .inventory
            .get_vocabulary()
            .find_foreign_words(&get_canary_text(spec));
        Ok(words
            .iter()
            .filter(|word| !sent_words.contains(word))
            .count()
            >= MIN_UNKNOWN_MERGED_WORDS)
    }
}

/// True for a write that replaces the account's only value, and for a delete that names no record.
fn affects_whole_account(store: &StoreState, path: &PathState, account: &AccountState) -> bool {
    let names_nothing = |path: &PathState| !path.names_object() && !path.uses_variable("session");
    let has_single_value = account.snapshots.iter().any(|snapshot| {
        snapshot.path.is_list()
            && !snapshot.records.is_empty()
            && snapshot.records.iter().all(|record| !record.is_listed)
    });
    path.id == store.write.id
        && (store.delete.as_deref().is_some_and(names_nothing)
            || has_single_value
                && names_nothing(path)
                && path.request.iter_captures().next().is_none())
}

fn is_merged(snapshot: &Snapshot, listing: &AccountListing) -> bool {
    let is_merged_with = |canary: &InventoryRecord, record: &InventoryRecord| {
        let shared_word_count = record
            .words
            .iter()
            .filter(|word| canary.words.contains(word))
            .count();
        let has_same_id = canary.ids == record.ids && record.ids.iter().any(|(key, _)| key == "id");
        has_same_id && record.is_listed
            || shared_word_count >= MIN_KNOWN_MERGED_WORDS
                && shared_word_count * 2 > record.words.len()
    };
    let canaries = &listing.inventory.canaries;
    canaries.iter().any(|canary| {
        snapshot
            .records
            .iter()
            .any(|record| is_merged_with(canary, record))
    })
}

/// The text that a write stores, or an empty string for any other change.
fn get_canary_text(spec: &RequestSpec) -> Cow<'_, str> {
    match spec.slot_overrides.get("canary") {
        Some(Binding::Value(text)) => value_to_text(text),
        _ => "".into(),
    }
}
