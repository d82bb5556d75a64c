//! Removes what the ledger lists, and reads back that it is gone.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;

use super::ban::wait_until_unblocked;
use super::context::CleanupContext;
use super::derived::DerivedRecordRemover;
use super::inspection::{Inspector, Presence};
use super::leftover::{LeftoverReason, Removal, RemovalResult};
use super::records::delete_records;
use super::registrations::unregister_receivers;
use super::requests::RemovalSender;
use super::results::CleanupResults;
use super::scope::RequestScope;
use super::sessions::SessionRemover;
use crate::engine::dispatcher::Dispatcher;
use crate::engine::ledger::entry::{LedgerEntry, ResourceKind, WriteStatus};
use crate::engine::request_spec::RequestSpec;
use crate::engine::services::Services;
use crate::engine::store_state::StoreState;
use crate::history::{Cleanup, OperationRole, PrincipalId, StoreId};

/// Cleanup starts again if a ban interrupted it, and has ended.
const MAX_PASSES: u32 = 3;

/// Safe to call again: it does only what the ledger does not record as done.
pub async fn clean_up(services: &Services) -> Cleanup {
    let Services {
        run,
        sender,
        ledger,
        dispatcher,
        ..
    } = services;
    run.clock.begin_cleanup();
    let context = &CleanupContext {
        run,
        sender,
        ledger,
        is_selected: &|_| true,
    };
    let removals = &RemovalSender::new(context);
    let results = CleanupResults::new(removals);
    let cleaner = Cleaner {
        context,
        removals,
        results: &results,
    };
    let timeout =
        (run.clock.get_time_left()).map_or(Duration::MAX, |left| left.max(Duration::from_secs(1)));
    let remove_all = async {
        wait_until_unblocked(services).await;
        for _ in 0..MAX_PASSES {
            // A path that failed earlier may have recovered.
            for path in run
                .stores
                .iter()
                .flat_map(|store| store.reads.iter().chain(&store.delete))
            {
                path.stats.failure_weights.borrow_mut().remove(&None);
            }
            removals.clear_failures();
            cleaner.remove_all(dispatcher).await;
            if !results.has_failures() || !wait_until_unblocked(services).await {
                break;
            }
        }
    };
    tokio::time::timeout(timeout, Box::pin(remove_all))
        .await
        .ok();
    let summary = results.into_summary();
    if summary.failed.is_empty() {
        ledger.borrow_mut().record_finish();
    }
    summary
}

/// Removes the selected records and accounts during a run, to make room for others. What it cannot
/// remove stays in the ledger for [`clean_up`].
pub async fn remove_early(services: &Services, is_selected: &dyn Fn(&LedgerEntry) -> bool) {
    let context = &CleanupContext {
        run: &services.run,
        sender: &services.sender,
        ledger: &services.ledger,
        is_selected,
    };
    let removals = &RemovalSender::new(context);
    let cleaner = Cleaner {
        context,
        removals,
        results: &CleanupResults::new(removals),
    };
    let removal = async {
        cleaner.clean_stores(None).await;
        cleaner.tear_down_accounts().await;
    };
    if !context.run.clock.is_halted() {
        context.run.clock.run_as_cleanup(Box::pin(removal)).await;
    }
}

struct Cleaner<'a> {
    context: &'a CleanupContext<'a>,
    removals: &'a RemovalSender<'a>,
    results: &'a CleanupResults<'a>,
}

impl Cleaner<'_> {
    async fn remove_all(&self, dispatcher: &Dispatcher) {
        let stores = &self.context.run.stores;
        unregister_receivers(self.removals, self.results).await;
        let grants = self
            .context
            .list_open_entries(|entry| entry.resource == ResourceKind::Grant);
        self.remove_each(grants, async |entry| self.revoke_grant(entry).await)
            .await;
        self.clean_stores(None).await;
        // A protocol session can be ended only while its account exists.
        if self.context.sender.accounts.paths.teardown.is_some() {
            dispatcher.close_connections().await;
        }
        self.tear_down_accounts().await;
        join_all(stores.iter().map(|store| self.recheck_leftovers(store))).await;
        dispatcher.close_connections().await;
    }

    /// Cleans the stores whose parent is `parent`, each after its own children.
    async fn clean_stores(&self, parent: Option<StoreId>) {
        let stores = self.context.run.stores.iter();
        join_all(
            stores
                .filter(|store| store.parent == parent)
                .map(async |store| {
                    Box::pin(self.clean_stores(Some(store.id))).await;
                    self.clean_store(store).await;
                }),
        )
        .await;
    }

    async fn clean_store(&self, store: &StoreState) {
        let Self {
            context,
            removals,
            results,
        } = *self;
        let sessions = SessionRemover {
            context,
            removals,
            results,
        };
        // While a copy exists, a list would show that its original has not been removed.
        sessions.end_sessions(store, true).await;
        let records = context.list_open_entries(|entry| is_record_of(store, entry));
        if store.derived.is_some() {
            DerivedRecordRemover {
                context,
                removals,
                results,
            }
            .remove_with_derived_records(store, &records)
            .await;
        } else {
            let record_result = |index, result| results.record_result(index, result);
            delete_records(removals, store, &records, record_result).await;
        }
        sessions.close_implicit_sessions(store, &records).await;
        sessions.end_sessions(store, false).await;
    }

    async fn revoke_grant(&self, entry: &LedgerEntry) -> RemovalResult {
        let store = self
            .context
            .run
            .find_store(&entry.store)
            .ok_or(LeftoverReason::UnknownStore)?;
        let revoke = store.revoke.as_ref().ok_or(LeftoverReason::NoRevoke)?;
        let spec = RequestScope::for_own_scope(entry.caller).build_request(entry);
        let spec = self
            .context
            .run
            .with_peer(revoke, spec, entry.other.unwrap_or(entry.caller));
        let result = self
            .context
            .sender
            .send(revoke, spec, OperationRole::Auxiliary, None)
            .await;
        self.removals
            .classify_response(revoke, result)
            .into_result()
    }

    async fn tear_down_accounts(&self) {
        let CleanupContext { sender, ledger, .. } = self.context;
        let nonempty_accounts: HashSet<PrincipalId> = (self.results.leftovers.borrow().iter())
            .filter(|(_, reason)| reason.is_failure())
            .map(|(index, _)| ledger.borrow().entries[*index].caller)
            .collect();
        let tear_down = async |entry: &LedgerEntry| {
            let teardown =
                (sender.accounts.paths.teardown.as_ref()).ok_or(LeftoverReason::NoTeardown)?;
            if nonempty_accounts.contains(&entry.caller) {
                return Err(LeftoverReason::AccountNotEmpty);
            }
            // An account exists even if its login is refused.
            if !teardown.request.as_operator {
                sender.accounts.ensure_logged_in(entry.caller).await.ok();
            }
            let send_teardown = sender.send_prepared(
                teardown,
                RequestSpec::for_own_scope(entry.caller),
                OperationRole::Auxiliary,
                None,
            );
            let response = self
                .removals
                .send_unless_failing(teardown, entry.caller, send_teardown);
            response.await.into_result()
        };
        let accounts = self
            .context
            .list_open_entries(|entry| entry.resource == ResourceKind::Account);
        self.remove_each(accounts, tear_down).await;
    }

    /// Closes the leftovers that went with their account, session or parent, expired or were overwritten.
    async fn recheck_leftovers(&self, store: &StoreState) {
        let deleted_accounts: HashSet<PrincipalId> = (self.context.ledger.borrow().entries.iter())
            .filter(|entry| entry.resource == ResourceKind::Account && entry.is_removed)
            .map(|entry| entry.caller)
            .collect();
        let is_account_deleted = |entry: &LedgerEntry| {
            let mut principals = entry.other.into_iter().chain([entry.caller]);
            principals.all(|principal| deleted_accounts.contains(&principal))
        };
        let mut entries = self
            .context
            .list_open_entries(|entry| entry.store == *store.name);
        entries.retain(|(index, entry)| {
            is_account_deleted(entry)
                || entry.marker().is_some()
                    && matches!(
                        self.results.leftovers.borrow().get(index),
                        Some(LeftoverReason::NoDelete | LeftoverReason::MayPreexist)
                    )
        });
        let may_still_vanish = |entry: &LedgerEntry| {
            is_account_deleted(entry)
                || store.parent.is_some()
                || store.close.is_some() && entry.slots.contains_key("session")
        };
        self.context.wait_for_writes(store, &entries).await;
        for is_last_round in [false, true] {
            let inspector = Inspector::new(self.context, store);
            let recheck = async |(index, entry): &(usize, LedgerEntry)| {
                let presence = match entry.marker() {
                    Some(_) => inspector.inspect_entry(entry, true).await,
                    None => Presence::Unknown(None),
                };
                let has_expired =
                    (store.ttl).is_some_and(|ttl| self.context.get_age(entry) > ttl + store.settle);
                let removal = match presence {
                    Presence::Present(_) => return may_still_vanish(entry),
                    Presence::Absent { .. } if entry.was_read => Removal::Verified,
                    Presence::Absent { .. } if entry.status != WriteStatus::Stored => {
                        Removal::Uncounted
                    }
                    // No read has ever returned it, so its absence now is weak evidence.
                    Presence::Absent { .. } if may_still_vanish(entry) => Removal::Unverified,
                    _ if is_account_deleted(entry) || entry.is_erased || has_expired => {
                        Removal::Unverified
                    }
                    _ => return false,
                };
                self.results.record_result(*index, Ok(removal));
                false
            };
            let mut needs_recheck = self
                .context
                .map_concurrently(&entries, recheck)
                .await
                .into_iter();
            entries.retain(|_| needs_recheck.next() == Some(true));
            if entries.is_empty() || is_last_round {
                break;
            }
            self.context
                .sleep(store.settle, "a teardown or close to settle")
                .await;
        }
    }

    async fn remove_each(
        &self,
        entries: Vec<(usize, LedgerEntry)>,
        remove: impl AsyncFn(&LedgerEntry) -> RemovalResult,
    ) {
        let remove_entry = async |(index, entry): (usize, LedgerEntry)| {
            self.results.record_result(index, remove(&entry).await);
        };
        self.context.map_concurrently(entries, remove_entry).await;
    }
}

fn is_record_of(store: &StoreState, entry: &LedgerEntry) -> bool {
    entry.store == *store.name
        && matches!(
            entry.resource,
            ResourceKind::Canary { .. } | ResourceKind::Pointer
        )
}
