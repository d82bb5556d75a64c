//! Sends the requests that may create an object without a marker of its own, each with its ledger
//! entry: references, and mutations that return an id.

use std::rc::Rc;

use super::abort::Abortable;
use super::canary_writer::CanaryWriter;
use super::ledger::entry::{LedgerEntry, ResourceKind};
use super::ledger::writer::remove_captured_urls;
use super::operation_result::{OperationResult, get_captures};
use super::path_state::{PathState, is_parent_slot};
use super::request_spec::{RequestSpec, Session, StoredObject};
use super::store_state::StoreState;
use crate::history::{CaseId, OperationRole};
use crate::scenario::Fields;

fn captures_slot(path: &PathState, slot: &str) -> bool {
    path.request.iter_captures().any(|found| found.name == slot)
}

/// The key and the captured ids among `slots`, which name a canary of `store`.
fn select_record_ids(store: &StoreState, slots: &Fields) -> Fields {
    let mut ids = remove_captured_urls(store, slots.clone());
    ids.retain(|name, _| name == "key" || captures_slot(&store.write, name));
    ids
}

impl CanaryWriter {
    /// Sends a reference to the canary of `source` that has `owner_slots`. If `spec` has an object,
    /// the reference is stored in that. Returns the request that reads it back.
    pub async fn store_pointer(
        &self,
        path: &PathState,
        spec: RequestSpec,
        (source, owner_slots): (&StoreState, Fields),
        role: OperationRole,
        case: CaseId,
    ) -> Abortable<(RequestSpec, OperationResult)> {
        let (store, owner) = (self.run.get_store(path), spec.caller);
        let creates_record =
            (store.write.request.iter_captures()).any(|id| captures_slot(path, &id.name));
        let creates_session = captures_slot(path, "session");
        let is_attached = spec.object.is_some() && !creates_record && !creates_session;
        let mut object = spec.object.as_ref().map_or_default(|own| own.slots.clone());
        if !is_attached || path.uses_variable("key") {
            object.insert("key".into(), self.generate_record_key(store));
        }
        let mut slots = object.clone();
        slots.retain(|name, _| name == "key" || is_parent_slot(name));
        let session = spec.session.iter().filter(|_| !creates_session);
        slots.extend(session.flat_map(|session| session.slots.clone()));
        let resources = [
            (creates_session, ResourceKind::Session),
            (
                creates_record || !creates_session && !is_attached,
                ResourceKind::Pointer,
            ),
        ];
        let mut entries = Vec::new();
        for (_, resource) in resources.into_iter().filter(|(is_created, _)| *is_created) {
            entries.push(self.ledger.append_intent(LedgerEntry {
                referenced_ids: select_record_ids(source, &owner_slots),
                ..LedgerEntry::new(
                    store,
                    &spec,
                    resource,
                    remove_captured_urls(store, slots.clone()),
                )
            })?);
        }
        let to_object = |slots: Fields| Rc::new(StoredObject { owner, slots });
        let mut read_spec = RequestSpec::for_own_scope(owner).with_session(&spec.session);
        let spec = (spec.with_object(&to_object(object.clone()))).with_slot("owner", owner_slots);
        let result = self.sender.send(path, spec, role, Some(case)).await;
        let mut captures = get_captures(&result);
        for entry in &entries {
            self.sender.complete_entry(*entry, path, &result, &captures);
        }
        if let Some(id) = captures.remove("session") {
            let mut slots = captures.clone();
            slots.insert("session".into(), id);
            let session = Session {
                slots,
                ..self.run.generate_session(owner)
            };
            (self.ledger.borrow_mut()).index_session((session.number, owner, owner), entries[0]);
            read_spec.session = Some(Rc::new(session));
        }
        object.extend(captures);
        Ok((read_spec.with_object(&to_object(object)), result?))
    }

    /// Sends a change that stores no canary. A new id in its response names a copy of the object.
    pub async fn send_mutation(
        &self,
        path: &PathState,
        spec: RequestSpec,
        role: OperationRole,
        case: CaseId,
    ) -> Abortable<OperationResult> {
        let store = self.run.get_store(path);
        let slots = self.run.collect_slots(path, &spec);
        let entry = LedgerEntry {
            referenced_ids: select_record_ids(store, &slots),
            ..LedgerEntry::new(store, &spec, ResourceKind::Pointer, Fields::new())
        };
        let result = self.sender.send(path, spec, role, Some(case)).await;
        let returned_ids = select_record_ids(store, &get_captures(&result));
        if (returned_ids.iter()).any(|(name, id)| slots.get(name) != Some(id)) {
            let entry = self.ledger.append_intent(entry)?;
            self.sender
                .complete_entry(entry, path, &result, &returned_ids);
        }
        result
    }
}
