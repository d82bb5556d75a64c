//! Keeps the ledger during a run.

use std::cell::{Ref, RefCell, RefMut};
use std::rc::Rc;

use super::entry::{LedgerEntry, ResourceKind, WriteStatus};
use super::file::Ledger;
use super::line::{LedgerLine, LedgerPrincipal};
use super::sync::LedgerSync;
use crate::canary::Marker;
use crate::engine::abort::{Abortable, CaseAbort};
use crate::engine::existing_data::inventory::AccountInventory;
use crate::engine::path_state::{PathState, is_parent_slot};
use crate::engine::request_spec::{RequestSpec, Session};
use crate::engine::run_context::RunContext;
use crate::engine::store_state::StoreState;
use crate::history::{Operation, OperationRole, PrincipalId, ResponseClass, Stop};
use crate::scenario::{Fields, value_to_text};

pub struct LedgerWriter {
    run: Rc<RunContext>,
    inventory: Rc<AccountInventory>,
    ledger: RefCell<Ledger>,
}

impl LedgerWriter {
    pub fn new(run: Rc<RunContext>, inventory: Rc<AccountInventory>) -> Self {
        Self {
            run,
            inventory,
            ledger: RefCell::default(),
        }
    }

    pub fn borrow(&self) -> Ref<'_, Ledger> {
        self.ledger.borrow()
    }

    pub fn borrow_mut(&self) -> RefMut<'_, Ledger> {
        self.ledger.borrow_mut()
    }

    /// Appends `entry`, and returns its index. If this fails, its request must not be sent.
    pub fn append_intent(&self, mut entry: LedgerEntry) -> Abortable<usize> {
        if self.run.clock.is_halted() {
            return Err(CaseAbort::Stopped);
        }
        entry.time = self.run.clock.get_timestamp();
        self.inventory.flag_existing_data(&mut entry);
        let mut ledger = self.ledger.borrow_mut();
        for id in entry.other.into_iter().chain([entry.caller]) {
            self.record_principal(&mut ledger, id);
        }
        ledger.add_line(LedgerLine::Intent(Box::new(entry)));
        let index = ledger.entries.len() - 1;
        if ledger.error.is_some() {
            ledger.entries[index].status = WriteStatus::Unsent;
            self.run.clock.monitor.stop(Stop::LedgerFailed);
            return Err(CaseAbort::Stopped);
        }
        Ok(index)
    }

    fn record_principal(&self, ledger: &mut Ledger, id: PrincipalId) {
        if !ledger.recorded_principals.contains(&id) {
            let principal_state = self.run.get_principal(id);
            ledger.add_line(LedgerLine::Principal(LedgerPrincipal {
                id,
                label: principal_state.label.clone(),
                slots: principal_state.slots.borrow().clone(),
                is_lookalike: principal_state.is_lookalike,
            }));
        }
    }

    /// Makes cleanup search the scope of `holder` for the marker of entry `index`.
    pub fn add_copy_holder(&self, index: usize, holder: PrincipalId) {
        let mut ledger = self.ledger.borrow_mut();
        if !ledger.entries[index].copy_holders.contains(&holder) {
            self.record_principal(&mut ledger, holder);
            ledger.add_line(LedgerLine::Copied {
                entry: index,
                holder,
                may_be_clone: false,
            });
        }
    }

    /// Records what the markers in a response prove about their entries.
    pub fn record_marker_matches(&self, path: &PathState, operation: &Operation) {
        let observation = &operation.observation;
        if observation.class != ResponseClass::Success {
            return;
        }
        (path.stats.max_record_count).update(|count| count.max(observation.record_count));
        let is_probing = !self.run.clock.is_cleaning();
        let mut ledger = self.ledger.borrow_mut();
        for marker_match in &observation.marker_matches {
            let Some(&index) = ledger.indices_by_marker.get(&marker_match.marker) else {
                continue;
            };
            let entry = &ledger.entries[index];
            let is_id_proven = is_probing && self.proves_id(path, operation, marker_match.marker);
            let is_store_read = path.is_read && *self.run.get_store(path).name == entry.store;
            // A copy in a session is removed with that session, which has its own entry.
            let may_copy = is_store_read && path.request.writes && !path.uses_variable("session");
            let may_be_clone = may_copy && !path.is_model();
            let is_new_copy = may_copy
                && (!entry.copy_holders.contains(&operation.caller)
                    || may_be_clone && !entry.may_have_clones);
            let is_first_match = path.is_read && !entry.was_read;
            let lines = [
                (is_id_proven && !entry.has_verified_id).then_some(LedgerLine::IdVerified(index)),
                (is_first_match && !is_id_proven).then_some(LedgerLine::Read(index)),
                (is_probing && is_store_read && entry.is_removed)
                    .then_some(LedgerLine::Reopened(index)),
                is_new_copy.then_some(LedgerLine::Copied {
                    entry: index,
                    holder: operation.caller,
                    may_be_clone,
                }),
            ];
            if is_new_copy {
                self.record_principal(&mut ledger, operation.caller);
            }
            lines
                .into_iter()
                .flatten()
                .for_each(|line| ledger.add_line(line));
            ledger.entries[index].was_read |= path.is_read;
            if is_store_read && !is_probing && path.is_list() {
                ledger.entries[index].listed_on = Some(path.id);
            }
            (path.stats.has_returned_marker).update(|before| before || is_store_read);
        }
    }

    /// True if `operation`, whose response holds `marker`, proves that the canary's ids name it.
    fn proves_id(&self, path: &PathState, operation: &Operation, marker: Marker) -> bool {
        let Some(canary) = self.run.recorder.find_canary(marker) else {
            return false;
        };
        match self
            .run
            .get_store_by_id(self.run.history()[canary].store)
            .find_id_read()
        {
            Some(check) => {
                check.id == path.id && operation.role.get_requested_canary() == Some(canary)
            }
            None => path.is_read || operation.role == OperationRole::Seed(canary),
        }
    }

    /// Returns once every entry appended so far is on disk. A failure stops the run.
    pub async fn sync_ledger(&self) -> Abortable {
        let get_entry_count = || self.ledger.borrow().entries.len();
        let required_count = get_entry_count();
        let sync = self.ledger.borrow().sync.clone();
        let is_behind = |sync: &LedgerSync| sync.synced_entry_count.get() < required_count;
        let Some(sync) = sync.filter(|sync| is_behind(sync) && !self.run.clock.is_cleaning())
        else {
            return Ok(());
        };
        let _lock = sync.lock.lock().await;
        if self.run.clock.is_halted() {
            return Err(CaseAbort::Stopped);
        }
        if !is_behind(&sync) {
            return Ok(());
        }
        // Lets the requests that start together, such as those of a race, join this group.
        tokio::task::yield_now().await;
        let entry_count = get_entry_count();
        if let Err(error) = sync.sync_file().await {
            self.ledger.borrow_mut().error.get_or_insert(error);
            self.run.clock.monitor.stop(Stop::LedgerFailed);
            return Err(CaseAbort::Stopped);
        }
        sync.synced_entry_count.set(entry_count);
        Ok(())
    }

    /// Records the result of the request for entry `index`, and the ids that it returned.
    pub fn record_result(&self, index: usize, status: WriteStatus, slots: Fields) {
        let mut ledger = self.ledger.borrow_mut();
        ledger.entries[index].time = self.run.clock.get_timestamp();
        ledger.add_line(LedgerLine::Response {
            entry: index,
            status,
            slots,
        });
        // A managed service's own write always creates a record, so the returned id needs no read.
        let entry = &ledger.entries[index];
        let has_managed_ids = self.run.find_store(&entry.store).is_some_and(|store| {
            (store.reads.iter().chain(&store.unprobed))
                .any(|path| path.is_managed && path.names_object())
        });
        if has_managed_ids && status == WriteStatus::Stored && entry.is_legitimate_canary() {
            ledger.add_line(LedgerLine::IdVerified(index));
        }
    }

    /// Returns the entry for a session that a storing read is about to use.
    pub fn begin_session_use(
        &self,
        store: &StoreState,
        spec: &RequestSpec,
        session: &Session,
    ) -> Abortable<usize> {
        let key = (session.number, spec.caller, spec.addressed);
        let known_index = self.ledger.borrow_mut().find_open_session(key);
        let index = match known_index {
            Some(index) => index,
            None => self.append_intent(LedgerEntry::new(
                store,
                spec,
                ResourceKind::Session,
                remove_captured_urls(store, session.slots.clone()),
            ))?,
        };
        let mut ledger = self.ledger.borrow_mut();
        ledger.index_session(key, index);
        ledger.entries[index].pending_read_count += 1;
        Ok(index)
    }

    /// Like [`Self::begin_session_use`], for a session id that holds a filter clause. The entry has
    /// no id, so that nothing can send it to a `delete` or a `close`.
    pub fn begin_injected_session_use(
        &self,
        store: &StoreState,
        spec: &RequestSpec,
    ) -> Abortable<usize> {
        self.append_intent(LedgerEntry {
            has_injected_id: true,
            pending_read_count: 1,
            ..LedgerEntry::new(store, spec, ResourceKind::Session, Fields::new())
        })
    }

    pub fn end_session_use(&self, index: usize, is_stored: bool) {
        let mut ledger = self.ledger.borrow_mut();
        let entry = &mut ledger.entries[index];
        entry.pending_read_count -= 1;
        if entry.status == WriteStatus::Unknown && (is_stored || entry.pending_read_count == 0) {
            drop(ledger);
            let status = if is_stored {
                WriteStatus::Stored
            } else {
                WriteStatus::Refused
            };
            self.record_result(index, status, Fields::new());
        }
    }
}

/// `slots` without the URLs that the store's `open` or `write`, or its parent's, captures.
pub fn remove_captured_urls(store: &StoreState, slots: Fields) -> Fields {
    let creators = store.open.iter().chain([&store.write]);
    let mut slots = creators.fold(slots, |slots, path| without_urls(path, &slots));
    slots.retain(|name, id| !is_parent_slot(name) || !value_to_text(id).contains("://"));
    slots
}

/// A captured URL may be pre-signed, so it stays out of the ledger.
pub fn without_urls(path: &PathState, slots: &Fields) -> Fields {
    let mut slots = slots.clone();
    slots.retain(|name, _| {
        !path
            .request
            .iter_captures()
            .any(|capture| capture.is_url && capture.name == *name)
    });
    slots
}
