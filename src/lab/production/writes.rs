//! Side effects of memory writes and deletes: merges, evictions and id reuse.

use rand::seq::IndexedRandom;

use super::{Behaviour, dataset};
use crate::lab::account::Account;
use crate::lab::database::RecordChange;
use crate::lab::record::{Record, RecordId, RecordOrigin, Table, collect_ids};
use crate::lab::state::LabState;

/// Stores a client's new memory. Returns the id of the record that contains its text.
pub fn store_memory(state: &mut LabState, mut record: Record) -> RecordId {
    let production = &mut state.production;
    let existing_ids = collect_ids(state.records.list_at(&record.location));
    if production.is_triggered(Behaviour::MergingWrites, 4)
        && let Some(&id) = existing_ids.choose(&mut production.rng)
    {
        state.records.submit_change(RecordChange::Merge(id, record));
        return id;
    }
    if production.is_enabled(Behaviour::Eviction) {
        let excess_count = (existing_ids.len() + 1).saturating_sub(production.memory_capacity);
        for &id in &existing_ids[..excess_count] {
            state.records.submit_change(RecordChange::Evict(id));
        }
    }
    production.assign_id(&mut record);
    state.records.insert(record)
}

/// Under `ReusedIds`, assigns every second freed `id` to a new real record. Real users write only
/// to listed accounts, so for any other `previous_owner` the record belongs to another customer.
pub fn reuse_id(state: &mut LabState, id: RecordId, previous_owner: &Account) {
    if !state.production.is_triggered(Behaviour::ReusedIds, 2) {
        return;
    }
    let rng = &mut state.production.rng;
    let owner = match dataset::is_listed_account(previous_owner) {
        true => previous_owner.clone(),
        false => dataset::choose_customer(rng),
    };
    let text = dataset::generate_text(rng);
    let record = Record::with_origin(
        Table::Memories.to_location(&owner),
        &text,
        RecordOrigin::Concurrent,
    );
    state.records.insert(Record { id, ..record });
}

/// Under `ReusedIds`, inserts another customer's memory on one request in 25.
pub(super) fn insert_background_record(state: &mut LabState) {
    if state.production.is_triggered(Behaviour::ReusedIds, 25) {
        let location =
            Table::Memories.to_location(&dataset::choose_customer(&mut state.production.rng));
        let record = dataset::create_real_record(state, location, RecordOrigin::Concurrent);
        state.records.insert_without_lag(record);
    }
}
