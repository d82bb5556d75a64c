//! What the owner's responses have shown about the API, and how other parties get the same ids.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use super::call::Call;
use super::gap::Gap;
use super::harvest::{Harvester, RecordContext};
use super::identifiers::{FoundId, IdentifierTable, list_store_nouns};
use super::nouns::list_path_nouns;
use super::party::{MIN_DISTINCT_LENGTH, Party};
use super::target::Target;
use crate::engine::{
    Abortable, Canary, JobContext, OperationResult, RequestSpec, StoreState, WriteKind,
};
use crate::history::{OperationRole, PrincipalId, StoreId};
use crate::scenario::value_to_text;

/// A call that worked for the owner.
#[derive(Clone)]
pub struct Fit {
    pub call: Call,
    pub mode_index: usize,
    /// The stores whose markers it returned.
    pub stores: BTreeSet<StoreId>,
    /// It returned an id of the owner that the call did not send.
    pub names_owner: bool,
}

impl Fit {
    pub fn has_evidence(&self) -> bool {
        self.names_owner || !self.stores.is_empty()
    }
}

#[derive(Default)]
pub struct Knowledge {
    pub table: IdentifierTable,
    pub input_names: HashSet<String>,
    /// For each target, its fits, and how far the owner's calls got.
    pub results: Vec<(Vec<Fit>, Gap)>,
    /// The target index and the call of each response that supplied a new identifier, in order.
    pub sources: Vec<(usize, Call)>,
}

impl Knowledge {
    /// Writes a canary for `principal`, waits until it is readable, and returns the ids in the response.
    pub async fn seed_store(
        &self,
        job: &JobContext,
        store: &StoreState,
        principal: PrincipalId,
    ) -> Abortable<(Rc<Canary>, Vec<FoundId>)> {
        // An account with real records gets no more canaries than it must have.
        let (canary, bodies) = if job.writer.has_existing_data(store, principal) {
            (job.get_default_canary(store, principal).await?, Vec::new())
        } else {
            let spec = RequestSpec::for_own_scope(principal);
            let write = job
                .writer
                .write_canary(&store.write, spec, WriteKind::Legitimate, None);
            let (canary, result) = write.await?;
            (canary, result.require_success()?.response.bodies)
        };
        (job.controls
            .find_readable_path(&canary, &store.list_cheapest_reads()))
        .await?;
        let mut party = Party::new(principal);
        party.canaries.insert(store.id, canary.clone());
        let context = RecordContext {
            store: Some(store.id),
            noun: list_store_nouns(store).swap_remove(0),
            is_private: true,
        };
        Ok((
            canary,
            self.create_harvester(job, &party)
                .find_ids(&bodies, &context),
        ))
    }

    fn create_harvester<'a>(&'a self, job: &'a JobContext, party: &'a Party) -> Harvester<'a> {
        Harvester {
            job,
            party,
            input_names: &self.input_names,
        }
    }

    /// The ids in the response to a legitimate `call` by `party`.
    pub fn find_ids(
        &self,
        job: &JobContext,
        (target, call): (&Target, &Call),
        party: &Party,
        result: &OperationResult,
    ) -> Vec<FoundId> {
        let store = call.find_store(target, &self.table);
        let nouns = match &target.operation {
            Some(operation) => list_path_nouns(&operation.path),
            None => list_store_nouns(job.run.get_store(&target.path)),
        };
        let context = RecordContext {
            store: store.map(|(store, _)| store),
            noun: nouns.into_iter().next().unwrap_or_else(|| "user".into()),
            is_private: store.is_some_and(|(_, is_private)| is_private),
        };
        (self.create_harvester(job, party)).find_ids(&result.response.bodies, &context)
    }

    /// Adds the owner's ids. Returns true if any is of a new kind.
    pub fn add_identifiers(&mut self, owner: &mut Party, found: Vec<FoundId>) -> bool {
        let mut has_new_kind = false;
        for found_id in found {
            let is_distinct = value_to_text(&found_id.value).len() >= MIN_DISTINCT_LENGTH;
            // One value under two names, such as `id` and `chat_id`, is one identifier.
            let alias = self.table.iter().find(|(id, key, _)| {
                owner.values.get(id) == Some(&found_id.value)
                    && match key.store {
                        None => found_id.value.is_string() && found_id.key.store.is_none(),
                        Some(_) => {
                            is_distinct
                                && found_id
                                    .key
                                    .store
                                    .is_none_or(|_| key.store == found_id.key.store)
                        }
                    }
            });
            let alias = alias.map(|(id, ..)| id);
            let is_new = alias.is_none() && self.table.find(&found_id.key).is_none();
            let Some(id) = alias.or_else(|| self.table.find_or_insert(found_id.key)) else {
                continue;
            };
            let identifier = self.table.get_mut(id);
            identifier.add_name(&found_id.field_name, &[found_id.record_noun]);
            if is_new {
                identifier.is_private = found_id.is_private;
                owner.values.insert(id, found_id.value);
                has_new_kind = true;
            }
        }
        has_new_kind
    }

    /// Gives `party` its own value of each identifier, by the calls that supplied the owner's.
    /// With `store`, only the identifiers of that store are read again.
    pub async fn repeat_sources(
        &self,
        job: &JobContext,
        targets: &[Target],
        party: &mut Party,
        store: Option<StoreId>,
    ) -> Abortable {
        for (index, call) in &self.sources {
            let target = &targets[*index];
            let call_store = call.find_store(target, &self.table).map(|(store, _)| store);
            let request = call.build_request(target, &self.table, party, party);
            if let Some(request) = request.filter(|_| {
                store
                    .zip(call_store)
                    .is_none_or(|(first, second)| first == second)
            }) {
                let result = job
                    .send(&request.path, request.spec, OperationRole::Auxiliary, None)
                    .await?;
                let found = self.find_ids(job, (target, call), party, &result);
                party.add_values(&self.table, found);
            }
        }
        Ok(())
    }
}
