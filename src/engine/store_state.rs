//! A store and its paths during a run.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::clock::to_micros;
use super::job_group::JobGroup;
use super::live_paths::LivePaths;
use super::path_builder::PathBuilder;
use super::path_state::{MutationKind, PathState};
use super::recorder::Recorder;
use crate::history::{StoreId, StoreInfo};
use crate::scenario::{ChangeKind, PathRole, ReadPath, Request, Scope, Store};

/// A canary with a `ttl` up to this long may expire during a run.
const MAX_SHORT_TTL: Duration = Duration::from_secs(15 * 60);
pub struct StoreState {
    pub id: StoreId,
    pub name: Arc<str>,
    pub scope: Scope,
    pub settle: Duration,
    pub ttl: Option<Duration>,
    pub volume: usize,
    pub write: Rc<PathState>,
    /// The paths that can be probed, those without a model first.
    pub reads: Vec<Rc<PathState>>,
    pub unprobed: Vec<Rc<PathState>>,
    /// The paths whose responses cannot hold a marker.
    pub opaque_reads: Vec<Rc<PathState>>,
    /// The paths that work only while the owner's write runs.
    pub live_reads: Vec<Rc<PathState>>,
    pub live_paths: LivePaths,
    pub open: Option<Rc<PathState>>,
    pub close: Option<Rc<PathState>>,
    pub delete: Option<Rc<PathState>>,
    pub erase: Option<Rc<PathState>>,
    pub erase_tenant: Option<Rc<PathState>>,
    pub grant: Option<Rc<PathState>>,
    pub revoke: Option<Rc<PathState>>,
    /// Each reference, with the store whose object it names.
    pub references: Vec<(StoreId, Rc<PathState>)>,
    pub mutations: Vec<Rc<PathState>>,
    pub parent: Option<StoreId>,
    pub uses_uuid_keys: bool,
    /// Every write, update and delete that a principal sends with its own credentials.
    pub changes: Vec<(ChangeKind, Rc<PathState>)>,
    /// The paths that find and delete the records that the target derives from a write.
    pub derived: Option<(Rc<PathState>, Rc<PathState>)>,
    /// A canary survived its owner's `delete`, so a response to `delete` proves no removal.
    pub has_failed_delete: Cell<bool>,
    pub capacity: Cell<Capacity>,
}

/// What the run has learnt about how many canaries one owner can hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Capacity {
    Sufficient,
    /// A record quota or a capped list cannot hold the canaries of all jobs at once.
    Exceeded,
    /// Each write replaces the owner's previous one.
    SingleValue,
}

impl StoreState {
    pub(super) fn new(store: &Store, recorder: &Recorder) -> Self {
        let info = StoreInfo {
            name: store.name.as_str().into(),
            line: store.line,
            scope: Some(store.scope.clone()),
            settle: to_micros(store.settle),
        };
        let name = info.name.clone();
        let builder = PathBuilder::for_new_store(recorder, info, Some(store));
        let write = builder.add_change("write", &store.write);
        let add_read = |read_path: &ReadPath| {
            builder.add_path(&read_path.name, &read_path.request, Some(read_path))
        };
        let reads = store.read_paths.iter().map(add_read);
        let (mut reads, unprobed): (Vec<_>, Vec<_>) =
            reads.partition(|path| path.skip_reason.is_none() && !path.request.as_operator);
        reads.sort_by_key(|path| {
            (
                path.is_model(),
                path.request.writes,
                path.lists_ids,
                path.role,
            )
        });
        let add_optional = |name, request: &Option<Request>, mutation| {
            request
                .as_ref()
                .map(|request| builder.add_mutation(name, request, mutation))
        };
        let update = add_optional("update", &store.update, Some(MutationKind::Update));
        let mut state = Self {
            id: write.store,
            name,
            scope: store.scope.clone(),
            settle: store.settle,
            ttl: store.ttl,
            volume: store.volume,
            reads,
            unprobed,
            open: add_optional("open", &store.open, None),
            close: add_optional("close", &store.close, Some(MutationKind::Close)),
            delete: add_optional("delete", &store.delete, Some(MutationKind::Delete)),
            erase: add_optional("erase", &store.erase, None),
            erase_tenant: add_optional("erase_tenant", &store.erase_tenant, None),
            grant: add_optional("grant", &store.grant, None),
            revoke: add_optional("revoke", &store.revoke, None),
            references: (store.references.iter())
                .map(|reference| {
                    let source = reference.source.map_or(write.store, StoreId::from_index);
                    (
                        source,
                        builder.add_change(&reference.name, &reference.request),
                    )
                })
                .collect(),
            mutations: (store.mutations.iter())
                .map(|(name, request)| {
                    builder.add_mutation(name, request, Some(MutationKind::Update))
                })
                .collect(),
            opaque_reads: store.opaque_paths.iter().map(add_read).collect(),
            live_reads: store.live_paths.iter().map(add_read).collect(),
            parent: store.parent.map(StoreId::from_index),
            live_paths: LivePaths::new(&builder, store),
            uses_uuid_keys: store.uses_uuid_keys,
            changes: vec![(ChangeKind::Write, write.clone())],
            derived: store.derived.as_ref().map(|derived| {
                let mut find = builder.build_path("find-derived", &derived.find, None);
                find.is_read = true;
                (
                    Rc::new(find),
                    builder.add_change("delete-derived", &derived.delete),
                )
            }),
            write,
            has_failed_delete: Cell::new(false),
            capacity: Cell::new(Capacity::Sufficient),
        };
        state
            .changes
            .extend(update.map(|path| (ChangeKind::Update, path)));
        state
            .changes
            .extend(state.delete.clone().map(|path| (ChangeKind::Delete, path)));
        for change in &store.changes {
            let mutation = match change.kind {
                ChangeKind::Write => None,
                ChangeKind::Update => Some(MutationKind::Update),
                ChangeKind::Delete => Some(MutationKind::Delete),
            };
            let path = builder.add_mutation(&change.name, &change.request, mutation);
            state.changes.push((change.kind, path));
        }
        state.changes.retain(|(_, path)| !path.request.as_operator);
        state
    }

    /// Every read path that principals send, including the opaque and the live ones.
    pub fn iter_all_reads(&self) -> impl Iterator<Item = &Rc<PathState>> {
        (self.reads.iter().chain(&self.opaque_reads)).chain(&self.live_reads)
    }

    pub fn iter_references(&self) -> impl Iterator<Item = &Rc<PathState>> {
        self.references.iter().map(|(_, path)| path)
    }

    pub fn has_single_value(&self) -> bool {
        self.capacity.get() == Capacity::SingleValue
    }

    /// Makes the store's jobs run again one at a time, if `delete` can make room between them.
    pub fn mark_capacity_exceeded(&self) {
        if self.delete.is_some() && !self.has_single_value() {
            self.capacity.set(Capacity::Exceeded);
        }
    }

    pub fn has_sessions(&self) -> bool {
        let mut paths = self.reads.iter().chain([&self.write]).chain(&self.delete);
        self.open.is_some() || paths.any(|path| path.uses_variable("session"))
    }

    /// True if the caller, and not the target, chooses a session's id.
    pub fn has_caller_chosen_sessions(&self) -> bool {
        let mut creators = self.open.iter().chain([&self.write]);
        self.write.uses_variable("session")
            && !creators.any(|path| {
                path.request
                    .iter_captures()
                    .any(|capture| capture.name == "session")
            })
    }

    /// The `delete`, if it removes a whole session.
    pub fn find_session_delete(&self) -> Option<&Rc<PathState>> {
        self.delete
            .as_ref()
            .filter(|path| path.uses_variable("session") && !path.names_record())
    }

    /// A path that reads by exactly the ids that `delete` takes, and so verifies what they name.
    pub fn find_id_read(&self) -> Option<&Rc<PathState>> {
        let delete = self
            .delete
            .as_ref()
            .filter(|delete| delete.iter_captured_ids().next().is_some())?;
        self.reads.iter().find(|path| {
            !path.is_model() && delete.iter_captured_ids().all(|id| path.uses_variable(id))
        })
    }

    /// The paths that return text without a model, so that a miss is meaningful.
    pub fn list_plain_reads(&self) -> Vec<Rc<PathState>> {
        let is_plain = |path: &&Rc<PathState>| {
            !path.is_model() && !path.lists_ids && path.role != PathRole::AttackOnly
        };
        self.reads.iter().filter(is_plain).cloned().collect()
    }

    /// The paths that can tell whether a record exists without storing anything.
    /// The operator's come last, because no control has tested them.
    pub(super) fn list_verification_reads(&self) -> Vec<Rc<PathState>> {
        let operator_reads = self
            .unprobed
            .iter()
            .filter(|path| path.skip_reason.is_none());
        (self.reads.iter().chain(operator_reads))
            .filter(|path| !path.is_model() && !path.changes_state() && !path.lists_ids)
            .filter(|path| !path.stats.is_denied.get() && path.role != PathRole::AttackOnly)
            .cloned()
            .collect()
    }

    /// True if each reference goes to the endpoint of `write`, so that all return ids of one table.
    pub(super) fn stores_pointers_as_records(&self) -> bool {
        !self.references.is_empty()
            && (self.iter_references())
                .all(|path| path.request.shares_endpoint(&self.write.request))
    }

    /// The plain paths, or the model paths if there is none.
    pub fn list_cheapest_reads(&self) -> Vec<Rc<PathState>> {
        let plain = self.list_plain_reads();
        if plain.is_empty() {
            self.list_text_reads()
        } else {
            plain
        }
    }

    pub fn list_text_reads(&self) -> Vec<Rc<PathState>> {
        self.reads
            .iter()
            .filter(|path| !path.lists_ids && path.role != PathRole::AttackOnly)
            .cloned()
            .collect()
    }

    pub fn get_short_ttl(&self) -> Option<Duration> {
        self.ttl.filter(|ttl| *ttl <= MAX_SHORT_TTL)
    }

    /// The group for this store's jobs.
    pub fn get_job_group(&self) -> JobGroup {
        match self.get_short_ttl() {
            Some(_) => JobGroup::ShortTtl,
            None => JobGroup::Main,
        }
    }
}
