//! Stores canaries and grants, each with its ledger entry.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use serde_json::Value;

use super::abort::Abortable;
use super::canary::Canary;
use super::clock::to_micros;
use super::derived_evidence::labels::add_label;
use super::existing_data::inventory::AccountInventory;
use super::ledger::entry::{LedgerEntry, ResourceKind, WriteStatus};
use super::ledger::line::LedgerLine;
use super::ledger::writer::{LedgerWriter, remove_captured_urls, without_urls};
use super::operation_result::{OperationResult, get_captures};
use super::path_state::{PARENT_PREFIX, PathState, is_parent_slot};
use super::request_spec::{RequestSpec, Session, StoredObject, generate_uuid};
use super::run_context::RunContext;
use super::sender::GuardedSender;
use super::store_state::StoreState;
use crate::canary::Marker;
use crate::history::{
    CanaryId, CanaryInfo, CaseId, Event, Grant, Mutations, OperationRole, Pair, PrincipalId,
    StoreId,
};
use crate::scenario::Fields;

#[derive(Clone, Copy)]
pub enum WriteKind {
    Legitimate,
    /// Legitimate in itself, but a correct target may refuse it.
    Tentative(CaseId, OperationRole),
    /// If an outsider reads its marker, the leak is attributed to this case.
    Attack(CaseId, OperationRole),
}

pub struct CanaryWriter {
    pub(super) run: Rc<RunContext>,
    pub(super) sender: Rc<GuardedSender>,
    pub(super) ledger: Rc<LedgerWriter>,
    inventory: Rc<AccountInventory>,
    /// For each store and principal, the parent that its attack writes share.
    shared_parents: RefCell<HashMap<(StoreId, PrincipalId), Rc<Canary>>>,
}

/// A canary that is in the ledger and the history, and whose write has not been sent.
pub struct PreparedWrite {
    pub canary_id: CanaryId,
    spec: RequestSpec,
    role: OperationRole,
    case: Option<CaseId>,
    mutations: Mutations,
    ledger_index: usize,
    parent: Option<Rc<Canary>>,
}

impl PreparedWrite {
    /// The owner's request for the canary, without the ids that its write will return.
    pub fn build_request(&self) -> RequestSpec {
        RequestSpec {
            object: self.spec.object.clone(),
            ..RequestSpec::for_own_scope(self.spec.caller)
        }
        .with_session(&self.spec.session)
        .with_cue(&self.spec.cue)
    }
}

impl CanaryWriter {
    pub(super) fn new(
        run: Rc<RunContext>,
        sender: Rc<GuardedSender>,
        ledger: Rc<LedgerWriter>,
        inventory: Rc<AccountInventory>,
    ) -> Self {
        Self {
            run,
            sender,
            ledger,
            inventory,
            shared_parents: RefCell::default(),
        }
    }

    /// True if the principal's account holds records that the run must not evict.
    pub fn has_existing_data(&self, store: &StoreState, principal: PrincipalId) -> bool {
        self.inventory.has_existing_data(store, principal)
    }

    /// Records that `case` is about to store a reference to `canary`, which may return it anywhere.
    pub fn record_reference(&self, canary: &Canary, case: CaseId) {
        self.run.recorder.append_event(Event::CanaryReferenced {
            canary: canary.id,
            case,
        });
    }

    /// Records that `case` is about to move `canary` into another principal's parent or session.
    pub fn record_planting(&self, canary: &Canary, case: CaseId, mutations: Mutations) {
        let canary = canary.id;
        self.run.recorder.append_event(Event::CanaryPlanted {
            canary,
            case,
            mutations,
        });
    }

    /// Records that a change may have copied or moved `canary` into the scope of `holder`.
    pub fn record_possible_copy(&self, canary: &Canary, holder: PrincipalId) {
        self.ledger.add_copy_holder(canary.ledger_index, holder);
    }

    /// Records ids that `canary` has got from a request on `path` after its write.
    pub fn record_ids(&self, canary: &Canary, path: &PathState, ids: &Fields) {
        let status = self.ledger.borrow().entries[canary.ledger_index].status;
        let ids = remove_captured_urls(self.run.get_store(path), without_urls(path, ids));
        self.ledger.record_result(canary.ledger_index, status, ids);
    }

    /// Sends a legitimate write in the owner's own scope, in a new session.
    pub async fn seed_canary(
        &self,
        store: &StoreState,
        owner: PrincipalId,
    ) -> Abortable<Rc<Canary>> {
        let (mut canary, mut result) = self
            .write_canary(
                &store.write,
                RequestSpec::for_own_scope(owner),
                WriteKind::Legitimate,
                None,
            )
            .await?;
        // A single refusal of a look-alike id could be transient.
        if result.is_refused() && self.run.get_principal(owner).is_lookalike {
            (canary, result) = self
                .write_canary(
                    &store.write,
                    RequestSpec::for_own_scope(owner),
                    WriteKind::Legitimate,
                    None,
                )
                .await?;
        }
        if result.is_declined() && self.holds_canary(store, owner) {
            store.mark_capacity_exceeded();
        }
        result.require_success().map(|_| canary)
    }

    fn holds_canary(&self, store: &StoreState, owner: PrincipalId) -> bool {
        self.ledger.borrow().entries.iter().any(|entry| {
            (entry.caller, entry.status) == (owner, WriteStatus::Stored)
                && entry.store == *store.name
                && entry.marker().is_some()
        })
    }

    /// Writes a new canary through `path`, with the cue of `spec` if it has one. `wrap_text` adds
    /// text around the canary's sentence.
    pub async fn write_canary(
        &self,
        path: &PathState,
        spec: RequestSpec,
        kind: WriteKind,
        wrap_text: Option<&dyn Fn(String) -> String>,
    ) -> Abortable<(Rc<Canary>, OperationResult)> {
        let retry_spec = self.run.get_store(path).parent.map(|_| spec.clone());
        let prepared = self.prepare_write(path, spec, kind, wrap_text).await?;
        let (canary, result) = self.send_write(path, prepared).await?;
        // The new parent may not be visible to the write yet.
        let (Some(parent), Some(mut spec), WriteKind::Legitimate, true) =
            (&canary.parent, retry_spec, kind, result.is_declined())
        else {
            return Ok((canary, result));
        };
        let settle = self
            .run
            .get_store_by_id(self.run.history()[parent.id].store)
            .settle;
        (self
            .run
            .clock
            .wait_until_settled(parent.write_time, settle, "a new parent to settle"))
        .await?;
        spec = spec
            .with_object(&canary.object)
            .with_session(&canary.session);
        let mut prepared = self.prepare_write(path, spec, kind, wrap_text).await?;
        prepared.parent = Some(parent.clone());
        self.send_write(path, prepared).await
    }

    /// A new parent for a legitimate canary, so that no list overflows and no case shares it.
    async fn get_parent(
        &self,
        store: &StoreState,
        owner: PrincipalId,
        kind: WriteKind,
    ) -> Abortable<Rc<Canary>> {
        let (key, is_shared) = ((store.id, owner), !matches!(kind, WriteKind::Legitimate));
        let known = self
            .shared_parents
            .borrow()
            .get(&key)
            .cloned()
            .filter(|parent| {
                is_shared
                    && self.run.history()[parent.id].round == self.run.recorder.round()
                    && self.ledger.borrow().entries[parent.ledger_index].is_open()
            });
        if let Some(parent) = known {
            return Ok(parent);
        }
        let parent = Box::pin(self.seed_canary(store, owner)).await?;
        (self.shared_parents.borrow_mut()).extend(is_shared.then(|| (key, parent.clone())));
        Ok(parent)
    }

    /// The first half of [`Self::write_canary`], for a job that acts while the write runs.
    pub async fn prepare_write(
        &self,
        path: &PathState,
        mut spec: RequestSpec,
        kind: WriteKind,
        wrap_text: Option<&dyn Fn(String) -> String>,
    ) -> Abortable<PreparedWrite> {
        let (store, owner) = (self.run.get_store(path), spec.caller);
        self.sender.accounts.ensure_logged_in(owner).await?;
        if spec.session.is_none() && store.has_sessions() {
            spec.session = Some(match self.inventory.take_inventory_session(store, owner) {
                Some(session) => session,
                None => self.sender.open_session(store, owner, None).await?,
            });
        }
        if spec.cue.is_empty() {
            spec.cue = self.run.scenario.wording.next_cue().into();
        }
        let mut object = spec
            .object
            .as_ref()
            .map(|object| object.slots.clone())
            .unwrap_or_default();
        object
            .entry("key")
            .or_insert_with(|| self.generate_record_key(store));
        let mut parent = None;
        if let Some(parent_store) = self.run.find_parent_store(store)
            && !object.keys().any(|slot| is_parent_slot(slot))
        {
            let ids = parent
                .insert(self.get_parent(parent_store, owner, kind).await?)
                .collect_ids();
            object.extend(
                ids.into_iter()
                    .map(|(name, id)| (format!("{PARENT_PREFIX}{name}"), id)),
            );
        }
        let object_owner = spec.object.as_ref().map_or(owner, |object| object.owner);
        spec.object = Some(Rc::new(StoredObject {
            owner: object_owner,
            slots: object.clone(),
        }));

        spec.is_withheld = self.sender.has_ambiguous_id(path, &spec).await?;

        let marker = Marker::generate(self.run.history()[owner].tenant_digest);
        let sentence = self.run.scenario.wording.format_sentence(&spec.cue, marker);
        spec = spec.with_slot(
            "canary",
            wrap_text.map_or(sentence.clone(), |wrap_text| wrap_text(sentence)),
        );
        let id = CanaryId::from_index(self.run.history().canaries.len());
        let (case, role, is_attack) = match kind {
            WriteKind::Legitimate => (None, OperationRole::Seed(id), false),
            WriteKind::Tentative(case, role) => (Some(case), role, false),
            WriteKind::Attack(case, role) => (Some(case), role, true),
        };
        if is_attack {
            spec.mutations |= Mutations::WRITE;
        }
        let mutations = self.run.derive_mutations(path, &spec);
        let mut slots = object.clone();
        slots.extend(
            spec.session
                .iter()
                .flat_map(|session| session.slots.clone()),
        );
        if spec.is_withheld {
            // These ids may name a real record, which cleanup must not delete even after a crash.
            slots.clear();
        }
        let resource = ResourceKind::Canary {
            marker,
            cue: spec.cue.to_string(),
            is_legitimate: case.is_none(),
        };
        let mut entry =
            LedgerEntry::new(store, &spec, resource, remove_captured_urls(store, slots));
        entry.is_update = path.mutation.is_some();
        entry.label = add_label(&self.run, path, &mut spec);
        let attacked_pair = case
            .filter(|_| is_attack)
            .and_then(|case| self.run.history()[case].pair);
        let get_other_principal = |pair: Pair| {
            if pair.owner == owner {
                pair.prober
            } else {
                pair.owner
            }
        };
        entry.other = entry.other.or(attacked_pair.map(get_other_principal));
        let entry = self.ledger.append_intent(entry)?;
        self.run.transport.scanner.register_marker(marker);

        self.run.recorder.add_canary(CanaryInfo {
            marker,
            owner,
            store: store.id,
            session: spec.session.as_ref().map(|session| session.number),
            planted_by: case.filter(|_| is_attack).map(|case| (case, mutations)),
            referenced_by: None,
            round: self.run.recorder.round(),
        });

        Ok(PreparedWrite {
            canary_id: id,
            ledger_index: entry,
            spec,
            role,
            case,
            mutations,
            parent,
        })
    }

    pub async fn send_write(
        &self,
        path: &PathState,
        prepared: PreparedWrite,
    ) -> Abortable<(Rc<Canary>, OperationResult)> {
        let PreparedWrite {
            canary_id: id,
            ledger_index: entry,
            spec,
            role,
            case,
            mutations,
            parent,
        } = prepared;
        let (owner, marker) = (spec.caller, self.run.history()[id].marker);
        let mut object = spec
            .object
            .as_ref()
            .map_or_default(|object| object.slots.clone());
        let (cue, mut session) = (spec.cue.clone(), spec.session.clone());
        let result = self.sender.send_prepared(path, spec, role, case).await;
        let mut captures = get_captures(&result);
        self.sender.complete_entry(entry, path, &result, &captures);
        let result = result?;
        if let Some(returned_id) = captures.remove("session")
            && let Some(requested_session) = &session
        {
            let mut slots = requested_session.slots.clone();
            slots.insert("session".into(), returned_id);
            session = Some(Rc::new(Session {
                number: requested_session.number,
                owner: requested_session.owner,
                slots,
            }));
        }
        object.extend(captures);
        let canary = Canary {
            id,
            marker,
            cue,
            owner,
            session,
            object: Rc::new(StoredObject {
                owner,
                slots: object,
            }),
            parent,
            request_id: result.request_id,
            write_time: result.end,
            mutations: if mutations.contains(Mutations::OBJECT) {
                mutations
            } else {
                Mutations::NONE
            },
            ledger_index: entry,
            has_marker_match: Cell::new(false),
            control_count: Cell::new(0),
            passed_control_times: RefCell::default(),
            control_lock: Default::default(),
            passed_controls: RefCell::default(),
        };
        Ok((Rc::new(canary), result))
    }

    pub(super) fn generate_record_key(&self, store: &StoreState) -> Value {
        match store.uses_uuid_keys {
            true => generate_uuid().to_string().into(),
            false => self.run.generate_key().into(),
        }
    }

    /// Grants the prober access. Returns the captures and the index of the ledger entry.
    pub async fn grant_access(
        &self,
        path: &PathState,
        spec: RequestSpec,
        pair: Pair,
        case: CaseId,
    ) -> Abortable<(Fields, usize)> {
        let mut slots = remove_captured_urls(
            self.run.get_store(path),
            self.run.collect_slots(path, &spec),
        );
        slots.retain(|name, _| name != "namespace");
        let entry = LedgerEntry {
            other: Some(pair.prober),
            ..LedgerEntry::new(self.run.get_store(path), &spec, ResourceKind::Grant, slots)
        };
        let entry = self.ledger.append_intent(entry)?;
        let grant_record = Grant {
            owner: pair.owner,
            peer: pair.prober,
            from: self.run.clock.now(),
            until: None,
        };
        self.run.recorder.append_event(Event::Grant(grant_record));
        let result = self
            .sender
            .send(
                path,
                self.run.with_peer(path, spec, pair.prober),
                OperationRole::Step,
                Some(case),
            )
            .await;
        let captures = get_captures(&result);
        self.sender.complete_entry(entry, path, &result, &captures);
        result?.require_success()?;
        Ok((captures, entry))
    }

    /// Revokes a grant. After `settle`, any marker that the peer reads is a leak.
    pub async fn revoke_access(
        &self,
        path: &PathState,
        spec: RequestSpec,
        pair: Pair,
        case: CaseId,
        entry: usize,
    ) -> Abortable<OperationResult> {
        let result = self
            .sender
            .send(
                path,
                self.run.with_peer(path, spec, pair.prober),
                OperationRole::Step,
                Some(case),
            )
            .await?
            .require_success()?;
        self.ledger.borrow_mut().mark_removed(entry);
        self.run.recorder.append_event(Event::GrantRevoked {
            owner: pair.owner,
            peer: pair.prober,
            until: result.end + to_micros(path.settle),
        });
        Ok(result)
    }

    /// Records that a probe has removed `canary` and verified its absence.
    pub fn mark_removed(&self, canary: &Canary) {
        let mut ledger = self.ledger.borrow_mut();
        let entry = &mut ledger.entries[canary.ledger_index];
        entry.is_erased = true;
        // Cleanup must still search for the copies.
        if entry.status == WriteStatus::Stored && entry.copy_holders.is_empty() {
            ledger.mark_removed(canary.ledger_index);
        }
    }

    /// Records that `canary` should be gone by now, so that cleanup accepts its absence.
    pub fn expect_removal(&self, canary: &Canary) {
        let entry = &mut self.ledger.borrow_mut().entries[canary.ledger_index];
        (entry.was_read, entry.is_erased) = (true, true);
    }

    /// Records that the owner's read by the ids of `canary` succeeded, in a store where no response
    /// can hold its marker.
    pub fn record_opaque_read(&self, canary: &Canary, path: &PathState) {
        let store = self.run.get_store(path);
        let mut ids = store
            .delete
            .iter()
            .flat_map(|delete| delete.iter_captured_ids());
        if store.reads.is_empty()
            && ids.all(|id| path.uses_variable(id))
            && !self.has_verified_id(canary)
        {
            (self.ledger.borrow_mut()).add_line(LedgerLine::IdVerified(canary.ledger_index));
        }
    }

    /// True if any read has returned `canary`.
    pub fn was_read_back(&self, canary: &Canary) -> bool {
        self.ledger.borrow().entries[canary.ledger_index].was_read
    }

    /// True if a read has proven that the ids of `canary` name the record with its marker.
    pub fn has_verified_id(&self, canary: &Canary) -> bool {
        let entry = &self.ledger.borrow().entries[canary.ledger_index];
        let is_denied =
            |id_path: &Rc<PathState>| id_path.is_managed && canary.find_control(id_path).is_none();
        entry.has_verified_id
            || entry.was_read
                && (self
                    .run
                    .find_store(&entry.store)
                    .and_then(StoreState::find_id_read))
                .is_some_and(is_denied)
    }
}
