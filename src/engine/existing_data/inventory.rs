//! What each listed account held before the first write.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use crate::content::{Inventory, InventoryRecord, RunVocabulary};
use crate::engine::abort::{Abortable, CaseAbort};
use crate::engine::explanation::explainer::Explainer;
use crate::engine::guard::reader::GuardReader;
use crate::engine::ledger::entry::{LedgerEntry, ResourceKind};
use crate::engine::operation_result::OperationResult;
use crate::engine::path_state::PathState;
use crate::engine::request_spec::{RequestSpec, Session};
use crate::engine::run_context::RunContext;
use crate::engine::store_state::StoreState;
use crate::history::{
    Event, ExistingData, ExistingDataEvent, PrincipalId, ResponseClass, Stop, StoreId,
    TransportError,
};
use crate::scenario::value_to_text;

/// Foreign words beside a marker that show a merge, when they are from the account's records.
pub const MIN_KNOWN_MERGED_WORDS: usize = 3;

/// What one path showed of one account before the first write.
pub struct Snapshot {
    pub path: Rc<PathState>,
    /// The request, which is repeated after each change.
    pub spec: RequestSpec,
    /// The account's own records. Those that other audiences get too are public.
    pub records: Vec<InventoryRecord>,
    /// The ids of every record, public ones included.
    pub ids: HashSet<(String, String)>,
}

/// One listed account that is not `disposable`, in one store.
#[derive(Default)]
pub struct AccountState {
    pub snapshots: Vec<Snapshot>,
    /// Why the account could not be read. Nothing is written to it then.
    pub failure: Option<CaseAbort>,
}

/// One account's response on one path.
pub struct AccountListing {
    pub spec: RequestSpec,
    pub result: OperationResult,
    pub inventory: Inventory,
}

impl AccountState {
    pub fn has_records(&self) -> bool {
        self.snapshots
            .iter()
            .any(|snapshot| !snapshot.records.is_empty())
    }

    pub fn has_resumed_session(&self) -> bool {
        (self.snapshots.iter())
            .any(|snapshot| snapshot.path.uses_variable("session") && !snapshot.records.is_empty())
    }

    pub fn has_ids(&self) -> bool {
        self.snapshots
            .iter()
            .any(|snapshot| !snapshot.ids.is_empty())
    }

    pub fn has_text_records(&self) -> bool {
        let mut records = self.snapshots.iter().flat_map(|snapshot| &snapshot.records);
        records.any(|record| record.has_text)
    }
}

pub struct AccountInventory {
    pub accounts: RefCell<HashMap<(StoreId, PrincipalId), Rc<AccountState>>>,
    /// The sessions that the inventory opened. Each receives its account's first canary.
    pub sessions: RefCell<HashMap<(StoreId, PrincipalId), Rc<Session>>>,
    run: Rc<RunContext>,
    explainer: Rc<Explainer>,
    vocabulary: OnceCell<RunVocabulary>,
}

impl AccountInventory {
    pub fn new(run: Rc<RunContext>, explainer: Rc<Explainer>) -> Self {
        Self {
            accounts: RefCell::default(),
            sessions: RefCell::default(),
            run,
            explainer,
            vocabulary: OnceCell::new(),
        }
    }

    /// True if the principal's account holds records that the run must not evict.
    pub fn has_existing_data(&self, store: &StoreState, principal: PrincipalId) -> bool {
        (self.find_account(store.id, principal)).is_some_and(|account| account.has_records())
    }

    pub fn find_account(&self, store: StoreId, principal: PrincipalId) -> Option<Rc<AccountState>> {
        self.accounts.borrow().get(&(store, principal)).cloned()
    }

    pub fn stop_for_existing_data(
        &self,
        store: StoreId,
        principal: PrincipalId,
        event: ExistingDataEvent,
    ) {
        let record = ExistingData {
            store,
            principal,
            event,
        };
        self.run.recorder.append_event(Event::ExistingData(record));
        self.run.clock.monitor.stop(Stop::ExistingData);
    }

    /// The session that the inventory opened and found empty, if nothing has used it yet.
    pub fn take_inventory_session(
        &self,
        store: &StoreState,
        principal: PrincipalId,
    ) -> Option<Rc<Session>> {
        let session = self.sessions.borrow_mut().remove(&(store.id, principal));
        session.filter(|_| !self.has_existing_data(store, principal))
    }

    /// A refusal or a server error counts as empty: many stores have neither before the first write.
    pub async fn read_listing(
        &self,
        reader: &dyn GuardReader,
        path: &PathState,
        spec: RequestSpec,
    ) -> Abortable<AccountListing> {
        let result = reader.read(path, spec.clone()).await?;
        if let ResponseClass::Failed(fault) = result.class()
            && !matches!(
                fault,
                TransportError::UnreadPages | TransportError::TooLarge
            )
        {
            return Err(CaseAbort::Blocked(result.start));
        }
        let content = self.explainer.parse_content(path, &result.response);
        let inventory = Inventory::new(&content, self.get_vocabulary(), |text| {
            self.explainer.has_marker(text)
        });
        Ok(AccountListing {
            spec,
            result,
            inventory,
        })
    }

    pub fn get_vocabulary(&self) -> &RunVocabulary {
        self.vocabulary.get_or_init(|| {
            let requests = self
                .run
                .scenario
                .stores
                .iter()
                .flat_map(|store| store.iter_requests());
            let constants = requests
                .flat_map(|request| request.list_templates())
                .map(|template| template.to_pattern(|_| " ".into()));
            let ids = self.run.principals.iter().flat_map(|principal_state| {
                let slots = principal_state.slots.borrow();
                slots
                    .values()
                    .map(|id| value_to_text(id).into_owned())
                    .collect::<Vec<_>>()
            });
            RunVocabulary::new(
                self.explainer.key.clone(),
                &self.run.scenario.wording,
                constants.chain(ids),
            )
        })
    }

    /// The account, unless a list has shown it to be empty or nothing can be checked.
    pub fn find_guarded_account(
        &self,
        store_id: StoreId,
        principal: PrincipalId,
    ) -> Option<Rc<AccountState>> {
        let account = self.find_account(store_id, principal)?;
        let store = self.run.get_store_by_id(store_id);
        let is_unlisted = !has_list(store)
            && store.find_id_read().is_some()
            && !self.run.history()[store.write.id].is_model;
        (account.failure.is_some() || account.has_records() || account.has_ids() || is_unlisted)
            .then_some(account)
    }

    /// Keeps a new entry from being deleted until the existing-data guard has confirmed that its ids are new.
    pub fn flag_existing_data(&self, entry: &mut LedgerEntry) {
        let Some(store) = self.run.find_store(&entry.store) else {
            return;
        };
        let has_target_session = store.has_sessions() && !store.has_caller_chosen_sessions();
        let has_target_ids = match entry.resource {
            ResourceKind::Session => has_target_session,
            ResourceKind::Canary { .. } | ResourceKind::Pointer => {
                store.delete.as_ref().is_some_and(|delete| {
                    delete.iter_captured_ids().next().is_some()
                        || !delete.names_object()
                            && (has_target_session || !delete.uses_variable("session"))
                })
            }
            ResourceKind::Grant | ResourceKind::Account | ResourceKind::Registration => false,
        };
        // Until the accounts have been read, a session that `open` returns may be anyone's.
        let is_unread = !self.run.get_principal(entry.caller).is_disposable
            && self.find_account(store.id, entry.caller).is_none();
        let account = self.find_guarded_account(store.id, entry.caller);
        entry.may_preexist = has_target_ids && (is_unread || account.is_some());
        entry.has_existing_data = account.is_some_and(|account| account.has_records());
    }
}

/// True for a read that returns an account's records without naming one, and stores nothing.
pub fn lists_account_records(path: &PathState) -> bool {
    !(path.changes_state()
        || path.is_model()
        || path.lists_ids
        || path.names_object()
        || path.uses_variable("session"))
}

pub fn has_list(store: &StoreState) -> bool {
    store
        .reads
        .iter()
        .any(|path| lists_account_records(path) && path.is_list())
}
