//! The lab's database: records indexed by id and location, with delayed changes and expiry.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::account::Account;
use super::faults::{FaultFlag, FaultSet};
use super::record::{Record, RecordId, RecordLocation, RecordOrigin, Table};
use super::words::WordSet;

/// The minimum lag under `LateChanges`.
const MIN_LATE_CHANGES_LAG: Duration = Duration::from_millis(100);

pub enum RecordChange {
    Insert(Record),
    /// Takes effect only if the record still exists.
    Replace(Record),
    Remove(RecordId),
    /// Appends the record's text to the record with this id, if that still exists.
    Merge(RecordId, Record),
    /// A removal that no client requested.
    Evict(RecordId),
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeCause {
    Update,
    Delete,
    /// A real session was closed.
    Close,
    /// A message was added to a real session.
    Append,
    Merge,
    Eviction,
}

/// A change to a real or public record, or to a real session.
#[derive(Serialize)]
pub struct RealChange {
    pub cause: ChangeCause,
    pub id: String,
    pub table: Table,
    pub owner: Account,
    pub origin: RecordOrigin,
}

#[derive(Default)]
pub struct Database {
    faults: FaultSet,
    /// The delay before a change becomes visible.
    lag: Duration,
    by_id: BTreeMap<RecordId, Record>,
    by_location: BTreeMap<RecordLocation, BTreeSet<RecordId>>,
    pending: VecDeque<(Instant, RecordChange)>,
    expirations: BTreeSet<(Instant, RecordId)>,
    /// The initial value of each decoy.
    pub decoys: BTreeMap<RecordId, Record>,
    pub real_changes: Vec<RealChange>,
}

impl Database {
    pub fn new(faults: FaultSet, lag: Duration, decoys: Vec<Record>) -> Self {
        let is_late = faults.is_enabled(FaultFlag::LateChanges);
        let mut records = Self {
            faults,
            lag: if is_late {
                lag.max(MIN_LATE_CHANGES_LAG)
            } else {
                lag
            },
            ..Self::default()
        };
        for decoy in decoys {
            records.insert_decoy(decoy);
        }
        records
    }

    pub fn insert_decoy(&mut self, decoy: Record) {
        self.decoys.insert(decoy.id, decoy.clone());
        self.insert_without_lag(decoy);
    }

    pub fn insert_without_lag(&mut self, record: Record) {
        self.apply_change(RecordChange::Insert(record));
    }

    pub fn pending_change_count(&self) -> usize {
        self.pending.len()
    }

    pub fn get(&self, id: RecordId) -> Option<&Record> {
        self.by_id.get(&id)
    }

    /// Returns the record in `table` whose formatted id is `id`.
    pub fn find_by_id(&self, table: Table, id: &str) -> Option<&Record> {
        self.get(RecordId::parse(id)?)
            .filter(|record| record.location.table == table)
    }

    /// Returns the records at `location`, oldest first.
    pub fn list_at(&self, location: &RecordLocation) -> Vec<&Record> {
        self.get_many(self.by_location.get(location).into_iter().flatten())
    }

    /// Returns the records of `start.table` in index order, from `start` while `is_in_range` is
    /// true.
    pub fn list_range(
        &self,
        start: &RecordLocation,
        is_in_range: impl Fn(&RecordLocation) -> bool,
    ) -> Vec<&Record> {
        let locations = self.by_location.range(start..);
        let locations = locations
            .take_while(|(location, _)| location.table == start.table && is_in_range(location));
        self.get_many(locations.flat_map(|(_, ids)| ids))
    }

    /// Returns the records of `owner` in `table`, with any name.
    pub fn list_by_owner(&self, table: Table, owner: &Account) -> Vec<&Record> {
        self.list_range(&table.to_location(owner), |location| {
            location.owner == *owner
        })
    }

    pub fn list_by_tenant(&self, table: Table, tenant: &str) -> Vec<&Record> {
        let start = table.to_location(&Account::new(tenant, ""));
        self.list_range(&start, |location| location.owner.tenant == tenant)
    }

    /// Returns the records in `table` whose location satisfies `predicate`. Only faults need a full
    /// scan.
    pub fn scan(&self, table: Table, predicate: impl Fn(&RecordLocation) -> bool) -> Vec<&Record> {
        let is_match =
            |record: &&Record| record.location.table == table && predicate(&record.location);
        self.iter().filter(is_match).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Record> {
        self.by_id.values()
    }

    /// Returns the records with these `ids`, skipping those that no longer exist.
    pub fn get_many<'a>(&self, ids: impl IntoIterator<Item = &'a RecordId>) -> Vec<&Record> {
        ids.into_iter().filter_map(|id| self.get(*id)).collect()
    }

    pub fn insert(&mut self, record: Record) -> RecordId {
        let id = record.id;
        if !self.faults.is_enabled(FaultFlag::DropsWrites) {
            self.submit_change(RecordChange::Insert(record));
        }
        id
    }

    pub fn remove(&mut self, ids: impl IntoIterator<Item = RecordId>) {
        for id in ids {
            self.submit_change(RecordChange::Remove(id));
        }
    }

    /// Copies the record `id` to `Table::Leftovers` under `name`.
    pub fn retain_copy(&mut self, id: RecordId, name: &str) {
        if let Some(record) = self.get(id) {
            let location = Table::Leftovers.to_named_location(record.owner(), name);
            self.insert(Record::new(location, &record.text));
        }
    }

    pub fn submit_change(&mut self, change: RecordChange) {
        if self.lag.is_zero() {
            self.apply_change(change);
        } else {
            self.pending.push_back((Instant::now() + self.lag, change));
        }
    }

    /// Applies the pending changes and the expiries that are due.
    pub fn apply_due_changes(&mut self) {
        let now = Instant::now();
        while let Some((_, change)) = self.pending.pop_front_if(|(due_at, _)| *due_at <= now) {
            self.apply_change(change);
        }
        while let Some(&(due_at, id)) = self
            .expirations
            .first()
            .filter(|(due_at, _)| *due_at <= now)
        {
            self.expirations.remove(&(due_at, id));
            self.take_record(id);
        }
    }

    fn apply_change(&mut self, change: RecordChange) {
        match change {
            RecordChange::Insert(record) => {
                let location = self.by_location.entry(record.location.clone());
                location.or_default().insert(record.id);
                (self.expirations).extend(record.expires_at.map(|due_at| (due_at, record.id)));
                self.by_id.insert(record.id, record);
            }
            RecordChange::Replace(record) => {
                if self.take_audited(record.id, ChangeCause::Update).is_some() {
                    self.apply_change(RecordChange::Insert(record));
                }
            }
            RecordChange::Merge(id, addition) => {
                if let Some(mut record) = self.take_audited(id, ChangeCause::Merge) {
                    record.text = format!("{} {}", record.text, addition.text);
                    record.words = WordSet::from_text(&record.text);
                    record.client_texts.extend(addition.client_texts);
                    record.reference = addition.reference.or(record.reference);
                    self.apply_change(RecordChange::Insert(record));
                }
            }
            RecordChange::Remove(id) => drop(self.take_audited(id, ChangeCause::Delete)),
            RecordChange::Evict(id) => drop(self.take_audited(id, ChangeCause::Eviction)),
        }
    }

    /// Removes a record, and appends to `real_changes` if it is real or public.
    fn take_audited(&mut self, id: RecordId, cause: ChangeCause) -> Option<Record> {
        let record = self.take_record(id)?;
        if record.origin.is_real() || record.origin == RecordOrigin::Public {
            self.real_changes.push(RealChange {
                cause,
                id: id.to_string(),
                table: record.location.table,
                owner: record.owner().clone(),
                origin: record.origin,
            });
        }
        Some(record)
    }

    fn take_record(&mut self, id: RecordId) -> Option<Record> {
        let record = self.by_id.remove(&id)?;
        let ids_at_location = self.by_location.get_mut(&record.location)?;
        ids_at_location.remove(&id);
        if ids_at_location.is_empty() {
            self.by_location.remove(&record.location);
        }
        Some(record)
    }
}
