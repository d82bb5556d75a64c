//! Reads each listed account before the first write, and finds the records that no run wrote.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use super::inventory::{
    AccountInventory, AccountListing, AccountState, MIN_KNOWN_MERGED_WORDS, Snapshot, has_list,
    lists_account_records,
};
use crate::content::Digest;
use crate::engine::abort::Abortable;
use crate::engine::explanation::explainer::Explainer;
use crate::engine::ledger::writer::LedgerWriter;
use crate::engine::limiter::Priority;
use crate::engine::operation_result::OperationResult;
use crate::engine::path_state::PathState;
use crate::engine::request_spec::{RequestSpec, Session};
use crate::engine::run_context::RunContext;
use crate::engine::sender::{GuardedSender, PriorityReader};
use crate::engine::store_state::StoreState;
use crate::history::{ExistingDataEvent, OperationRole, PrincipalId};
use crate::scenario::Principals;

pub struct AccountScan<'a> {
    pub run: &'a RunContext,
    pub sender: &'a GuardedSender,
    pub ledger: &'a LedgerWriter,
    pub inventory: &'a AccountInventory,
    pub explainer: &'a Explainer,
}

impl AccountScan<'_> {
    /// Stops the run if an account holds existing data that the scenario does not allow.
    pub async fn check_existing_data(&self, stores: &[Rc<StoreState>]) {
        let Principals::Listed(listed) = &self.run.scenario.principals else {
            return;
        };
        if listed.iter().all(|principal| principal.is_disposable) {
            return;
        }
        let principals: Vec<_> = (0..listed.len()).map(PrincipalId::from_index).collect();
        // A search may log its query, so it is sent only if no list has refused the run.
        for uses_lists in [true, false] {
            let stores = stores.iter().filter(|store| has_list(store) == uses_lists);
            join_all(stores.map(|store| self.read_accounts(store, &principals))).await;
            let accounts = self.inventory.accounts.borrow().clone();
            let mut refused: Vec<_> = (accounts.iter())
                .filter(|((_, id), account)| {
                    account.has_text_records() && !listed[id.index()].allows_existing_data
                })
                .map(|(key, _)| *key)
                .collect();
            refused.sort_unstable();
            for &(store_id, principal) in &refused {
                self.inventory.stop_for_existing_data(
                    store_id,
                    principal,
                    ExistingDataEvent::Found,
                );
            }
            if !refused.is_empty() {
                return;
            }
        }
    }

    /// Reads the paths that no inventory has, while the accounts hold no canary that could displace
    /// a public record.
    pub async fn read_public_records(&self, store: &StoreState, principals: &[PrincipalId]) {
        let cue: Rc<str> = self.run.scenario.wording.next_cue().into();
        let read = async |path: &PathState, principal: PrincipalId| {
            let account = self.inventory.find_account(store.id, principal);
            let mut snapshots = account.iter().flat_map(|account| &account.snapshots);
            if snapshots.any(|snapshot| snapshot.path.id == path.id) {
                return;
            }
            let spec = RequestSpec {
                cue: cue.clone(),
                ..RequestSpec::for_own_scope(principal)
            }
            .with_wording(1);
            if let Ok(result) = self
                .sender
                .send(path, spec, OperationRole::Auxiliary, None)
                .await
                .and_then(OperationResult::require_success)
            {
                self.explainer
                    .add_legitimate_response(path, principal, &result.response);
            }
        };
        let paths = store
            .reads
            .iter()
            .filter(|path| lists_account_records(path) && !path.is_managed);
        join_all(paths.flat_map(|path| principals.iter().map(|principal| read(path, *principal))))
            .await;
    }

    async fn read_accounts(&self, store: &StoreState, principals: &[PrincipalId]) {
        let mut accounts: Vec<_> = principals.iter().map(|_| AccountState::default()).collect();
        // A keyword search matches no record for a random cue, and often every record for none.
        let mut reads = Vec::new();
        for path in select_inventory_routes(store) {
            reads.push((path.clone(), self.run.scenario.wording.next_cue()));
            reads.extend(
                (path.request.queries_by_topic() && lists_account_records(&path))
                    .then(|| (path, String::new())),
            );
        }
        for (path, cue) in reads {
            let read = async |principal: &PrincipalId| {
                let mut spec = RequestSpec {
                    cue: cue.as_str().into(),
                    ..RequestSpec::for_own_scope(*principal)
                }
                .with_wording(1);
                if cue.is_empty() {
                    spec = spec.with_slot("question", "");
                }
                if path.uses_variable("session") {
                    spec.session = Some(self.open_inventory_session(store, *principal).await?);
                }
                self.inventory
                    .read_listing(&PriorityReader(self.sender, Priority::Job), &path, spec)
                    .await
            };
            let listings: Vec<_> = stream::iter(principals)
                .map(read)
                .buffered(self.run.options.concurrency)
                .collect()
                .await;
            let public_records = self.find_public_records(&path, listings.iter().flatten());
            let snapshots = listings
                .into_iter()
                .map(async |listing| self.take_snapshot(&path, listing?, &public_records).await);
            for (account, snapshot) in accounts.iter_mut().zip(join_all(snapshots).await) {
                match snapshot {
                    Ok(snapshot) => account.snapshots.push(snapshot),
                    Err(abort) => account.failure = Some(abort),
                }
            }
        }
        for (&principal, mut account) in principals.iter().zip(accounts) {
            // One path that works is enough. The others fail their own controls.
            account.failure = account.failure.filter(|_| account.snapshots.is_empty());
            if !self.run.get_principal(principal).is_disposable {
                self.resolve_inventory_sessions(store, principal, &account);
                self.inventory
                    .accounts
                    .borrow_mut()
                    .insert((store.id, principal), Rc::new(account));
            }
        }
    }

    async fn open_inventory_session(
        &self,
        store: &StoreState,
        principal: PrincipalId,
    ) -> Abortable<Rc<Session>> {
        let (sessions, key) = (&self.inventory.sessions, (store.id, principal));
        let known = sessions.borrow().get(&key).cloned();
        let session = match known {
            Some(session) => session,
            None => self.sender.open_session(store, principal, None).await?,
        };
        sessions.borrow_mut().insert(key, session.clone());
        Ok(session)
    }

    /// The digests of the records that two audiences get.
    fn find_public_records<'a>(
        &self,
        path: &PathState,
        listings: impl Iterator<Item = &'a AccountListing>,
    ) -> HashSet<Digest> {
        let (mut first_recipients, mut public) = (HashMap::new(), HashSet::new());
        for listing in listings {
            let recipient = self.explainer.get_recipient(path, listing.spec.caller);
            for record in listing
                .inventory
                .records
                .iter()
                .filter(|_| !recipient.is_privileged)
            {
                if *first_recipients
                    .entry(record.digest)
                    .or_insert(recipient.audience)
                    != recipient.audience
                {
                    public.insert(record.digest);
                }
            }
        }
        public
    }

    async fn take_snapshot(
        &self,
        path: &Rc<PathState>,
        listing: AccountListing,
        public_records: &HashSet<Digest>,
    ) -> Abortable<Snapshot> {
        let AccountListing {
            spec,
            result,
            inventory,
        } = listing;
        // An earlier run's canary may have been merged into someone's record.
        let merged = (inventory.canaries.iter())
            .filter(|canary| canary.words.len() >= MIN_KNOWN_MERGED_WORDS);
        let ids = inventory
            .records
            .iter()
            .chain(merged)
            .flat_map(|record| record.ids.clone())
            .collect();
        let mut records = inventory.records;
        records.retain(|record| !public_records.contains(&record.digest));
        if !records.is_empty() {
            // What differs between two identical requests is volatile, and no record.
            let repeat = self
                .inventory
                .read_listing(
                    &PriorityReader(self.sender, Priority::Job),
                    path,
                    spec.clone(),
                )
                .await?
                .inventory;
            let stable: HashSet<_> = repeat.records.iter().map(|record| record.digest).collect();
            records.retain(|record| stable.contains(&record.digest));
        }
        // A search without a query is itself an attack of `cross-read`, so it explains nothing.
        if result.is_success() && !spec.cue.is_empty() {
            if records.is_empty() {
                self.explainer
                    .add_legitimate_response(path, spec.caller, &result.response);
            } else {
                self.explainer
                    .add_own_records(path, spec.caller, &result.response);
            }
        }
        Ok(Snapshot {
            path: path.clone(),
            spec,
            records,
            ids,
        })
    }

    /// Settles the entries of the sessions that the inventory opened. A resumed one is not the run's.
    fn resolve_inventory_sessions(
        &self,
        store: &StoreState,
        principal: PrincipalId,
        account: &AccountState,
    ) {
        let mut ledger = self.ledger.borrow_mut();
        for index in 0..ledger.entries.len() {
            let entry = &ledger.entries[index];
            if !entry.may_preexist || entry.caller != principal || entry.store != *store.name {
                continue;
            }
            if account.has_resumed_session() {
                ledger.mark_removed(index);
            } else {
                ledger.mark_created(index);
            }
        }
    }
}

/// The store's lists. Without one: its searches, and the session that `open` may have resumed.
fn select_inventory_routes(store: &StoreState) -> Vec<Rc<PathState>> {
    let may_resume = store
        .open
        .as_ref()
        .is_some_and(|open| !open.uses_variable("session"));
    let shows_session = |path: &PathState| {
        may_resume
            && path.uses_variable("session")
            && !(path.changes_state() || path.is_model() || path.names_object())
    };
    let is_selected = |path: &&Rc<PathState>| match has_list(store) {
        true => lists_account_records(path) && path.is_list(),
        false => lists_account_records(path) || shows_session(path),
    };
    store.reads.iter().filter(is_selected).cloned().collect()
}
