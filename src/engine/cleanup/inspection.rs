//! Reads whether a canary or pointer is still stored, and under which ids.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use tokio::sync::OnceCell;

use super::context::CleanupContext;
use super::leftover::LeftoverReason;
use super::requests::can_address;
use super::scope::RequestScope;
use crate::canary::Marker;
use crate::engine::abort::Abortable;
use crate::engine::guard::pointer::is_pointer_in_response;
use crate::engine::id_locator::IdLocator;
use crate::engine::ledger::entry::{LedgerEntry, WriteStatus};
use crate::engine::operation_result::OperationResult;
use crate::engine::path_state::PathState;
use crate::engine::store_state::StoreState;
use crate::history::{OperationRole, PathId, ResponseClass, TransportError};
use crate::scenario::Fields;

pub enum Presence {
    /// A read returns it. The list is empty if no response gives ids that may be deleted.
    Present(Vec<Location>),
    Absent {
        /// False if it may have copies under other ids, and no list or search could show them.
        includes_copies: bool,
    },
    /// No read can tell. Holds the failure, if a read failed.
    Unknown(Option<LeftoverReason>),
}

#[derive(Clone, PartialEq)]
pub struct Location {
    pub scope: RequestScope,
    /// The values for the captured ids that `delete` takes.
    pub ids: Fields,
}

impl Location {
    /// A copy of `entry` that names this location's ids.
    pub fn apply_to(&self, entry: &LedgerEntry) -> LedgerEntry {
        let mut entry = entry.clone();
        entry.slots.extend(self.ids.clone());
        entry
    }
}

#[derive(Clone, Copy, PartialEq)]
enum ReadKind {
    /// Names the record or its session.
    Direct,
    Listing,
    Search,
}

impl ReadKind {
    fn from_path(path: &PathState) -> Self {
        if path.is_list() {
            Self::Listing
        } else if path.request.queries_by_topic() && !path.names_object() {
            Self::Search
        } else {
            Self::Direct
        }
    }
}

type SharedResponse = Rc<OnceCell<Rc<Abortable<OperationResult>>>>;

/// One round of reads on a store. Each listing is fetched once for all of a party's canaries.
pub struct Inspector<'a> {
    context: &'a CleanupContext<'a>,
    store: &'a StoreState,
    paths: Vec<Rc<PathState>>,
    /// The captured ids that `delete` takes.
    id_names: Vec<&'a String>,
    listings: RefCell<HashMap<(PathId, RequestScope), SharedResponse>>,
}

impl<'a> Inspector<'a> {
    pub fn new(context: &'a CleanupContext<'a>, store: &'a StoreState) -> Self {
        let mut paths = store.list_verification_reads();
        // A path that has only ever missed its controls proves no absence.
        paths.retain(|path| {
            path.stats.has_returned_marker.get() || path.stats.late_misses.get().0 == 0
        });
        Self {
            context,
            store,
            paths,
            id_names: (store.delete.iter())
                .flat_map(|delete| delete.iter_captured_ids())
                .collect(),
            listings: RefCell::default(),
        }
    }

    /// `expects_absence` makes a shared listing the first choice, in place of a read by id.
    pub async fn inspect_entry(&self, entry: &LedgerEntry, expects_absence: bool) -> Presence {
        let Some(marker) = entry.marker() else {
            return self.inspect_pointer(entry).await;
        };
        let mut result = Presence::Absent {
            includes_copies: true,
        };
        for scope in self.context.list_scopes(entry) {
            let presence = self.inspect_scope(entry, marker, scope, expects_absence);
            result = match (result, presence.await) {
                (Presence::Present(mut locations), Presence::Present(more)) => {
                    locations.extend(more);
                    Presence::Present(locations)
                }
                (present @ Presence::Present(_), _) | (_, present @ Presence::Present(_)) => {
                    present
                }
                // A read in another's scope is expected to fail.
                (result, _) if !scope.is_own_scope() => result,
                (unknown @ Presence::Unknown(Some(_)), _)
                | (_, unknown @ Presence::Unknown(_))
                | (unknown @ Presence::Unknown(_), _) => unknown,
                (
                    Presence::Absent {
                        includes_copies: true,
                    },
                    absent,
                )
                | (absent, _) => absent,
            };
        }
        result
    }

    /// True if records with the entry's marker may exist under ids that no response returned.
    pub fn may_have_copies(&self, entry: &LedgerEntry) -> bool {
        !self.id_names.is_empty()
            && (entry.status == WriteStatus::Unknown && !entry.is_update
                || !entry.copy_holders.is_empty())
    }

    /// The ids that the entry's write returned, if it returned all that `delete` takes.
    pub fn get_returned_ids(&self, entry: &LedgerEntry) -> Option<Fields> {
        let get_id = |name: &&String| Some(((*name).clone(), entry.slots.get(*name)?.clone()));
        self.id_names.iter().map(get_id).collect()
    }

    async fn inspect_scope(
        &self,
        entry: &LedgerEntry,
        marker: Marker,
        scope: RequestScope,
        expects_absence: bool,
    ) -> Presence {
        let may_have_copies = self.may_have_copies(entry);
        let returned_ids = self.get_returned_ids(entry);
        let mut paths = self.paths.clone();
        // Without a plain read, only a model or a storing read can locate a canary.
        if paths.is_empty() && !expects_absence && !self.id_names.is_empty() {
            paths = self.store.list_text_reads();
            paths.retain(|path| !path.names_object() || !path.changes_state());
        }
        paths.retain(|path| can_address(path, entry));
        paths.sort_by_key(|path| {
            let is_proven = path.stats.has_returned_marker.get();
            let rank = match ReadKind::from_path(path) {
                ReadKind::Listing if expects_absence && is_proven => 0,
                ReadKind::Direct => 1,
                ReadKind::Listing => 2,
                ReadKind::Search => 3,
            };
            (path.request.as_operator, rank)
        });
        let (mut is_returned_by_read, mut is_absent_by_id, mut failure) = (false, false, None);
        let mut located: Vec<Fields> = Vec::new();
        for path in &paths {
            let kind = ReadKind::from_path(path);
            let reads_by_id = kind == ReadKind::Direct
                && (self.id_names.iter()).all(|name| path.uses_variable(name));
            // An alternate path would only return the records that are already located.
            let is_redundant = !path.is_primary() && !reads_by_id && !located.is_empty();
            if is_absent_by_id && reads_by_id || is_redundant {
                continue;
            }
            let response = self.read_path(path, entry, scope).await;
            let result = match &*response {
                Ok(result) if result.response.observation.contains_marker(marker) => result,
                Ok(result) if self.proves_absence(path, result, marker) => {
                    is_absent_by_id |= reads_by_id;
                    if !is_returned_by_read && !(reads_by_id && may_have_copies) {
                        return Presence::Absent {
                            includes_copies: true,
                        };
                    }
                    continue;
                }
                Ok(result) if !is_transient_failure(result) => continue,
                _ => {
                    failure = Some(self.context.describe_failure(path, &response));
                    continue;
                }
            };
            is_returned_by_read = true;
            if self.id_names.is_empty() || reads_by_id {
                let ids = returned_ids.unwrap_or_default();
                return Presence::Present(vec![Location { scope, ids }]);
            }
            let locator = IdLocator::new(&self.store.write.request, self.id_names.iter().copied());
            located =
                locator.locate_records(&self.context.run.transport.scanner, result, |found| {
                    found == marker
                });
            let has_pending_id_read = !is_absent_by_id && self.store.find_id_read().is_some();
            if !located.is_empty() && !(has_pending_id_read && returned_ids.is_some()) {
                break;
            }
        }
        if !is_returned_by_read {
            return match failure {
                None if is_absent_by_id => Presence::Absent {
                    includes_copies: entry.status != WriteStatus::Unknown && !entry.may_have_clones,
                },
                failure => Presence::Unknown(failure),
            };
        }
        let is_returned = |ids: &Fields| entry.has_ids(ids);
        if is_absent_by_id {
            // An index may lag behind the table. Whether it lags too long is for `erasure` to say.
            let is_stale_index = !located.is_empty() && located.iter().all(is_returned);
            if is_stale_index && entry.has_verified_id && !self.store.has_failed_delete.get() {
                return Presence::Absent {
                    includes_copies: true,
                };
            }
            located.retain(|ids| !is_returned(ids));
        } else if located.is_empty() {
            located.extend(returned_ids);
        }
        // Any other record that holds the marker may be real data that quotes it.
        let may_delete_others =
            !entry.has_existing_data && (may_have_copies || !entry.has_verified_id);
        located.retain(|ids| is_returned(ids) || may_delete_others);
        let locations = located.into_iter().map(|ids| Location { scope, ids });
        Presence::Present(locations.collect())
    }

    async fn inspect_pointer(&self, entry: &LedgerEntry) -> Presence {
        let reads_by_id = |path: &&Rc<PathState>| {
            path.names_object()
                && can_address(path, entry)
                && self.id_names.iter().all(|name| path.uses_variable(name))
        };
        let path = self.paths.iter().find(reads_by_id);
        let (Some(path), Some(ids)) = (path, self.get_returned_ids(entry)) else {
            return Presence::Unknown(None);
        };
        let scope = RequestScope::for_own_scope(entry.caller);
        let response = self.read_path(path, entry, scope).await;
        let CleanupContext { run, ledger, .. } = self.context;
        match &*response {
            Ok(result)
                if is_pointer_in_response(
                    &run.run_id,
                    &ledger.borrow(),
                    self.store,
                    entry,
                    result,
                ) =>
            {
                Presence::Present(vec![Location { scope, ids }])
            }
            Ok(result) if result.is_declined() => Presence::Absent {
                includes_copies: entry.status != WriteStatus::Unknown,
            },
            Ok(result) if !is_transient_failure(result) => Presence::Unknown(None),
            _ => Presence::Unknown(Some(self.context.describe_failure(path, &response))),
        }
    }

    async fn read_path(
        &self,
        path: &PathState,
        entry: &LedgerEntry,
        scope: RequestScope,
    ) -> Rc<Abortable<OperationResult>> {
        let send_read = async || {
            let mut spec = scope.build_request(entry);
            spec.keep_documents = !self.id_names.is_empty() || entry.marker().is_none();
            Rc::new(
                Box::pin(
                    self.context
                        .sender
                        .send(path, spec, OperationRole::Auxiliary, None),
                )
                .await,
            )
        };
        if !path.is_list() {
            return send_read().await;
        }
        let key = (path.id, scope);
        let listing = self.listings.borrow_mut().entry(key).or_default().clone();
        listing.get_or_init(send_read).await.clone()
    }

    /// True if a response that lacks a marker shows that the canary is not stored.
    fn proves_absence(&self, path: &PathState, result: &OperationResult, marker: Marker) -> bool {
        let observation = &result.response.observation;
        match ReadKind::from_path(path) {
            _ if path.is_model() || path.is_denied_by_policy(observation) => false,
            ReadKind::Direct => result.is_success() || result.is_declined(),
            ReadKind::Search => result.is_success() || result.is_not_found(),
            ReadKind::Listing => {
                let is_paged =
                    (path.request.steps.last()).is_some_and(|step| step.paging.is_some());
                let is_empty =
                    observation.record_count == 0 && observation.marker_matches.is_empty();
                let is_below_limit = observation.record_count < path.stats.max_record_count.get();
                let was_listed = (self.context.ledger.borrow().find_by_marker(marker))
                    .is_some_and(|entry| entry.listed_on == Some(path.id));
                result.is_success() && (is_paged || is_empty || is_below_limit || was_listed)
                    || result.is_not_found() && path.stats.has_returned_marker.get()
            }
        }
    }
}

/// True if the same read may succeed in a later `cleanup`.
fn is_transient_failure(result: &OperationResult) -> bool {
    match result.class() {
        ResponseClass::Failed(
            TransportError::Unsendable(_) | TransportError::TooLarge | TransportError::UnreadPages,
        ) => false,
        ResponseClass::Failed(_) => true,
        _ => result.status() == Some(401),
    }
}
