//! Removes the records that the target derives from a write or a storing read, under ids that it
//! never returns.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use serde_json::Value;

use super::context::CleanupContext;
use super::leftover::{LeftoverReason, Removal};
use super::records::{MAX_STALLED_COUNT, delete_records, get_retry_delay};
use super::requests::RemovalSender;
use super::results::CleanupResults;
use super::scope::RequestScope;
use crate::engine::guard::reusable_id::is_reusable;
use crate::engine::id_locator::IdLocator;
use crate::engine::ledger::entry::{LedgerEntry, ResourceKind, WriteStatus};
use crate::engine::operation_result::OperationResult;
use crate::engine::path_state::PathState;
use crate::engine::request_spec::{RequestSpec, generate_uuid};
use crate::engine::store_state::StoreState;
use crate::history::OperationRole;
use crate::scenario::Principals;

/// Reads within one retry delay, so that cleanup ends soon after a slow delete takes effect.
const POLLS_PER_RETRY: u32 = 8;

pub struct DerivedRecordRemover<'a> {
    pub context: &'a CleanupContext<'a>,
    pub removals: &'a RemovalSender<'a>,
    pub results: &'a CleanupResults<'a>,
}

/// The search of one principal's records, or of one session's if `find` takes a session.
struct ScopeSearch {
    spec: RequestSpec,
    /// Ids that only this run has used. Whatever is stored under one of them is the run's.
    unique_ids: BTreeSet<String>,
    /// The ledger indices of the canaries that the search decides.
    canary_indices: Vec<usize>,
}

/// The ids for which a delete was sent, and those of them that a repeated delete did not find.
#[derive(Default)]
struct DeletedIds {
    sent: HashSet<Value>,
    gone: HashSet<Value>,
}

impl DerivedRecordRemover<'_> {
    pub async fn remove_with_derived_records(
        &self,
        store: &StoreState,
        records: &[(usize, LedgerEntry)],
    ) {
        let Some((find, delete)) = &store.derived else {
            return;
        };
        let searches = self.list_searches(store, find);
        // The search covers the originals too, so it decides the result for each canary.
        let results = RefCell::new(HashMap::new());
        let keep_result = |index, result| drop(results.borrow_mut().insert(index, result));
        delete_records(self.removals, store, records, keep_result).await;
        let mut results = results.into_inner();
        for (index, entry) in records {
            if entry.marker().is_some() && !entry.may_preexist {
                let removal = match entry.was_read || entry.status == WriteStatus::Stored {
                    true => Removal::Verified,
                    false => Removal::Uncounted,
                };
                results.insert(*index, Ok(removal));
            }
        }
        let delay = self.get_derivation_delay(store);
        self.context.sleep(delay, "records to be derived").await;
        for (search, reason) in self.empty_scopes(store, find, delete, &searches).await {
            // A scope that has only sessions is reported under any canary.
            let fallback = (records.first()).filter(|_| search.canary_indices.is_empty());
            for index in (search.canary_indices.iter()).chain(fallback.map(|(index, _)| index)) {
                results.insert(*index, Err(reason.clone()));
            }
        }
        for (index, result) in results {
            self.results.record_result(index, result);
        }
    }

    /// Includes the entries that a probe has removed, since their copies may remain.
    fn list_searches(&self, store: &StoreState, find: &PathState) -> Vec<ScopeSearch> {
        let (run, ledger) = (self.context.run, self.context.ledger.borrow());
        // A session id that the target assigns may be that of an existing session.
        let has_own_sessions = (store.open.iter().chain([&store.write]))
            .flat_map(|path| path.request.iter_captures())
            .all(|capture| capture.name != "session");
        let mut searches = BTreeMap::new();
        for (index, entry) in ledger.entries.iter().enumerate() {
            let is_source = entry.marker().is_some() || entry.resource == ResourceKind::Session;
            let is_stored = entry.is_open() || entry.is_erased;
            if entry.store != *store.name || !is_source || !is_stored || entry.may_preexist {
                continue;
            }
            let session = entry.slots.get("session");
            let searched_session = session.filter(|_| find.uses_variable("session"));
            let scopes = self.context.list_scopes(entry).into_iter();
            for scope in scopes.filter(|scope| scope.is_own_scope()) {
                let key = (scope, searched_session.map(ToString::to_string));
                let search = searches.entry(key).or_insert_with(|| ScopeSearch {
                    spec: scope.build_request(entry),
                    unique_ids: self.list_generated_ids(scope),
                    canary_indices: Vec::new(),
                });
                let unique_session =
                    session.filter(|id| has_own_sessions && !is_reusable(id, &run.run_id));
                (search.unique_ids).extend(unique_session.and_then(Value::as_str).map(Into::into));
                if entry.marker().is_some() && entry.is_open() {
                    search.canary_indices.push(index);
                }
            }
        }
        searches.into_values().collect()
    }

    /// The principal's tenant and actor, if this run made them up.
    fn list_generated_ids(&self, scope: RequestScope) -> BTreeSet<String> {
        let run = self.context.run;
        let Principals::Generated(generate) = &run.scenario.principals else {
            return BTreeSet::new();
        };
        let slots = run.get_principal(scope.caller).slots.borrow();
        let ids = ["tenant", "actor"].into_iter();
        // `setup` may return the id of an existing tenant.
        ids.filter_map(|slot| slots.get(slot)?.as_str())
            .filter(|id| {
                id.contains(&run.run_id) || generate.uses_uuids && generate.setup.is_none()
            })
            .map(String::from)
            .collect()
    }

    /// The time until the records of the last write and of the last storing read must be listed.
    fn get_derivation_delay(&self, store: &StoreState) -> Duration {
        let (run, history) = (self.context.run, self.context.run.history());
        let last_storing_read = history.operations.iter().rfind(|operation| {
            history[operation.path].store == store.id && history[operation.path].writes
        });
        let read_delay = last_storing_read.map(|read| {
            let age = Duration::from_micros(run.clock.now().saturating_sub(read.end));
            store.settle.saturating_sub(age)
        });
        let entries = (self.context).list_open_entries(|entry| entry.store == *store.name);
        let delays = (entries.iter()).map(|(_, entry)| self.context.get_settle_delay(store, entry));
        delays.chain(read_delay).max().unwrap_or_default()
    }

    /// Searches and deletes in rounds, until no search returns a record that still exists. Returns
    /// the searches that failed.
    async fn empty_scopes<'s>(
        &self,
        store: &StoreState,
        find: &PathState,
        delete: &PathState,
        searches: &'s [ScopeSearch],
    ) -> Vec<(&'s ScopeSearch, LeftoverReason)> {
        let (mut pending, mut failures) = (Vec::from_iter(searches), Vec::new());
        let deleted = RefCell::new(DeletedIds::default());
        for _ in 0..=MAX_STALLED_COUNT * POLLS_PER_RETRY {
            let round = generate_uuid().to_string();
            let find_ids = async |search: &ScopeSearch| self.find_ids(find, search, &round).await;
            let results = (self.context).map_concurrently(pending.iter().copied(), find_ids);
            let (mut deletions, mut round_ids) = (Vec::new(), HashSet::new());
            for (result, search) in results.await.into_iter().zip(&pending) {
                match result {
                    Ok(mut ids) => {
                        let gone = &deleted.borrow().gone;
                        ids.retain(|id| !gone.contains(id) && round_ids.insert(id.clone()));
                        deletions.extend((!ids.is_empty()).then_some((*search, ids)));
                    }
                    Err(reason) => failures.push((*search, reason)),
                }
            }
            if !round_ids.is_disjoint(&deleted.borrow().sent) {
                let delay = get_retry_delay(store, 0) / POLLS_PER_RETRY;
                self.context.sleep(delay, "deletes to settle").await;
            }
            let delete_ids = async |(search, ids): (&'s ScopeSearch, Vec<Value>)| {
                (search, self.delete_ids(delete, search, ids, &deleted).await)
            };
            pending.clear();
            for (search, result) in self.context.map_concurrently(deletions, delete_ids).await {
                match result {
                    Ok(is_empty) => pending.extend((!is_empty).then_some(search)),
                    Err(reason) => failures.push((search, reason)),
                }
            }
            if pending.is_empty() {
                break;
            }
        }
        let unfinished = pending.into_iter();
        failures.extend(unfinished.map(|search| (search, LeftoverReason::StillReadable)));
        failures
    }

    async fn find_ids(
        &self,
        find: &PathState,
        search: &ScopeSearch,
        round: &str,
    ) -> Result<Vec<Value>, LeftoverReason> {
        let spec = (search.spec.clone())
            .with_slot("round", round)
            .with_slot("unique_ids", Vec::from_iter(search.unique_ids.clone()));
        let result = self.send(find, spec).await?;
        let ledger = self.context.ledger.borrow();
        let is_deletable =
            |marker| (ledger.find_by_marker(marker)).is_some_and(|entry| !entry.may_preexist);
        let scanner = &self.context.run.transport.scanner;
        let marked = IdLocator::for_plain_id().locate_records(scanner, &result, is_deletable);
        let marked_ids = marked.into_iter().filter_map(|mut ids| ids.remove("id"));
        Ok(marked_ids.chain(list_ids(&result, "addressed")).collect())
    }

    /// Returns true if a repeated delete found none of `ids`, so that only an index still has them.
    async fn delete_ids(
        &self,
        delete: &PathState,
        search: &ScopeSearch,
        ids: Vec<Value>,
        deleted: &RefCell<DeletedIds>,
    ) -> Result<bool, LeftoverReason> {
        let spec = search.spec.clone().with_slot("ids", ids.clone());
        let result = self.send(delete, spec).await?;
        let DeletedIds { sent, gone } = &mut *deleted.borrow_mut();
        gone.extend(list_ids(&result, "absent").filter(|id| sent.contains(id)));
        let is_empty = ids.iter().all(|id| gone.contains(id));
        sent.extend(ids);
        Ok(is_empty)
    }

    async fn send(
        &self,
        path: &PathState,
        mut spec: RequestSpec,
    ) -> Result<OperationResult, LeftoverReason> {
        spec.keep_documents = true;
        match (self
            .context
            .sender
            .send(path, spec, OperationRole::Auxiliary, None))
        .await
        {
            Ok(result) if result.is_success() => Ok(result),
            result => Err(self.context.describe_failure(path, &result)),
        }
    }
}

fn list_ids(result: &OperationResult, field: &str) -> impl Iterator<Item = Value> {
    let lists =
        (result.response.documents.iter()).filter_map(move |document| document[field].as_array());
    lists.flatten().cloned()
}
