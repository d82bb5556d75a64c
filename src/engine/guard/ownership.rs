//! The check before each update, delete and close: a reusable id is changed only if a read made
//! just before the attempt shows that it still names what this run stored.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use serde_json::Value;
use tokio::sync::Mutex;

use super::pointer::is_pointer_in_response;
use super::reader::GuardReader;
use super::reusable_id::is_reusable;
use crate::canary::Marker;
use crate::engine::abort::{Abortable, CaseAbort};
use crate::engine::clock::to_micros;
use crate::engine::dispatcher::PendingOperation;
use crate::engine::id_locator::{IdLocator, is_same_id};
use crate::engine::ledger::entry::{LedgerEntry, ResourceKind, WriteStatus};
use crate::engine::ledger::writer::LedgerWriter;
use crate::engine::operation_result::{OperationResult, WithholdReason};
use crate::engine::path_state::{MutationKind, PathState, is_parent_slot};
use crate::engine::request_spec::RequestSpec;
use crate::engine::run_context::RunContext;
use crate::engine::store_state::StoreState;
use crate::history::{
    Micros, Observation, OperationRole, PrincipalId, ResponseClass, StoreId, TransportError,
};
use crate::scenario::{Binding, Fields, value_to_text};
use crate::transport::CallResult;

/// Reads that must miss a canary before a probe's change is given up, as a replica may be stale.
const MAX_MISS_COUNT: u32 = 3;
/// The most canaries of one record that a search is tried for, newest first.
const MAX_CUE_COUNT: usize = 3;

/// The attempts that may have changed one reusable id. The lock is held from the ownership read to
/// the change's response, so that no other change frees the id in between.
type ChangeLog = Rc<Mutex<Vec<PastChange>>>;

pub struct OwnershipGuard {
    run: Rc<RunContext>,
    ledger: Rc<LedgerWriter>,
    change_logs: RefCell<HashMap<(StoreId, String), ChangeLog>>,
}

struct PastChange {
    owner: PrincipalId,
    /// `None` if the target refused it.
    kind: Option<MutationKind>,
    /// The markers that the read before it returned.
    markers: Vec<Marker>,
    end: Micros,
}

/// The record or session that a change names.
struct ChangeTarget<'a> {
    store: &'a StoreState,
    ids: Fields,
    is_session: bool,
    /// Reads it in the scope where it was stored.
    read_spec: RequestSpec,
}

enum Ownership {
    Confirmed(Vec<Marker>),
    /// Holds the start of the read that missed it.
    Absent(Micros),
    Unverifiable,
}

impl OwnershipGuard {
    pub fn new(run: Rc<RunContext>, ledger: Rc<LedgerWriter>) -> Self {
        Self {
            run,
            ledger,
            change_logs: RefCell::default(),
        }
    }

    /// Sends each attempt of a change, with the ownership check before each.
    pub async fn send_if_owned(
        &self,
        reader: &dyn GuardReader,
        operation: &PendingOperation<'_>,
    ) -> Abortable<Result<CallResult, WithholdReason>> {
        let PendingOperation {
            path,
            spec,
            role,
            pacer,
            ..
        } = operation;
        let target = self.get_change_target(path, spec);
        let withhold = |reason: WithholdReason| match (role, reason) {
            // The case cannot run on this store, which says nothing against the target.
            (OperationRole::Step, WithholdReason::Unverifiable) => {
                Err(CaseAbort::Skipped(reason.to_string().into()))
            }
            (OperationRole::Step, WithholdReason::MayPreexist) => {
                Err(CaseAbort::Untestable(reason.to_string().into()))
            }
            _ => Ok(Err(reason)),
        };
        if self.may_target_preexist(&target) {
            return withhold(WithholdReason::MayPreexist);
        }
        if !target
            .ids
            .values()
            .any(|id| is_reusable(id, &self.run.run_id))
        {
            return Ok(Ok(operation.send().await));
        }
        let log_key = target.ids.values().map(value_to_text).collect::<Vec<_>>();
        let log = (self.change_logs.borrow_mut())
            .entry((target.store.id, log_key.join("\n")))
            .or_default()
            .clone();
        let (mut log, owner) = (log.lock().await, target.read_spec.caller);
        pacer.defer_retries();
        let mut previous: Option<CallResult> = None;
        loop {
            let ownership = self.check_ownership(reader, &target, &log);
            let markers = match (ownership.await, previous.take()) {
                (Ok(Ownership::Confirmed(markers)), response) => {
                    previous = response;
                    markers
                }
                // The failed attempt was committed.
                (Ok(Ownership::Absent(_)), Some(mut response))
                    if path.mutation == Some(MutationKind::Delete)
                        && pacer.failures().ambiguous_count > 0 =>
                {
                    response.observation.class = ResponseClass::Success;
                    return Ok(Ok(response));
                }
                (_, Some(response)) => return Ok(Ok(response)),
                // No change of this run explains the absence, so the case has lost its canary.
                (Ok(Ownership::Absent(start)), None)
                    if log.is_empty() && !self.run.clock.is_cleaning() =>
                {
                    return Err(CaseAbort::Blocked(start));
                }
                (Ok(Ownership::Absent(_)), None) => return withhold(WithholdReason::Absent),
                (Ok(Ownership::Unverifiable), None) => {
                    return withhold(WithholdReason::Unverifiable);
                }
                (Err(abort), None) => return Err(abort),
            };
            let mut response = operation.send().await;
            if response.observation.class != ResponseClass::Failed(TransportError::Throttled) {
                let is_refused = response.observation.class == ResponseClass::Refused;
                log.push(PastChange {
                    owner,
                    kind: path.mutation.filter(|_| !is_refused),
                    markers,
                    end: self.run.clock.now(),
                });
            }
            if let Some(previous) = previous {
                add_earlier_attempts(&mut response.observation, previous.observation);
            }
            let delay = pacer.take_retry_delay();
            let is_final = matches!(
                response.observation.class,
                ResponseClass::Success | ResponseClass::Refused
            );
            match delay.filter(|_| !is_final) {
                Some(delay) if self.run.clock.sleep(delay).await.is_ok() => {
                    previous = Some(response)
                }
                _ => return Ok(Ok(response)),
            }
        }
    }

    fn get_change_target(&self, path: &PathState, spec: &RequestSpec) -> ChangeTarget<'_> {
        let (store, spec) = (
            self.run.get_store(path),
            spec.innermost_record.as_deref().unwrap_or(spec),
        );
        let mut slots = Fields::new();
        slots.extend(
            spec.session
                .iter()
                .flat_map(|session| session.slots.clone()),
        );
        slots.extend(spec.object.iter().flat_map(|object| object.slots.clone()));
        let mut read_spec = RequestSpec::for_own_scope(spec.caller).with_session(&spec.session);
        (read_spec.object, read_spec.cue) = (spec.object.clone(), spec.cue.clone());
        read_spec.keep_documents = true;
        if let Some(Binding::Value(session)) = spec.slot_overrides.get("session") {
            slots.insert("session".into(), session.clone());
            read_spec = read_spec.with_slot("session", session.clone());
        }
        let is_session = !path.names_record();
        let open_captures = || {
            store
                .open
                .iter()
                .flat_map(|open| open.request.iter_captures())
        };
        slots.retain(|name, _| match is_session {
            true => {
                path.uses_variable(name)
                    && (name == "session" || open_captures().any(|capture| capture.name == *name))
            }
            false => path.object_slots.contains(name) && !is_parent_slot(name),
        });
        let owner = match is_session {
            true => spec.session.as_ref().map(|session| session.owner),
            false => spec.object.as_ref().map(|object| object.owner),
        };
        // Cleanup names the scope in which it found the record, whoever wrote it.
        read_spec = match owner.filter(|_| !self.run.clock.is_cleaning()) {
            Some(owner) => read_spec.with_caller(owner),
            None => read_spec.with_scope_of(spec.addressed),
        };
        ChangeTarget {
            store,
            ids: slots,
            is_session,
            read_spec,
        }
    }

    fn may_target_preexist(&self, target: &ChangeTarget) -> bool {
        let (ledger, owner) = (self.ledger.borrow(), target.read_spec.caller);
        let entries = ledger.find_by_ids(&target.store.name, owner, &target.ids);
        !target.ids.is_empty()
            && entries.iter().any(|entry| {
                entry.may_preexist && entry.caller == owner && entry.is_open() && !entry.is_update
            })
    }

    /// Reads until the result cannot be due to a replica that lags behind a write or a delete.
    async fn check_ownership(
        &self,
        reader: &dyn GuardReader,
        target: &ChangeTarget<'_>,
        log: &[PastChange],
    ) -> Abortable<Ownership> {
        let store = target.store;
        let is_cleaning = self.run.clock.is_cleaning();
        let may_lag = is_cleaning || store.reads.iter().any(|path| path.stats.has_lagged.get());
        let mut miss_count = 0;
        loop {
            let start = self.run.clock.now();
            let ownership = Box::pin(self.read_ownership(reader, target, log)).await?;
            match &ownership {
                Ownership::Confirmed(markers) if may_lag => {
                    let last_delete = log.iter().rfind(|change| {
                        change.kind == Some(MutationKind::Delete)
                            && change.markers.iter().any(|marker| markers.contains(marker))
                    });
                    match last_delete.filter(|change| start < change.end + to_micros(store.settle))
                    {
                        Some(change) => {
                            self.run
                                .clock
                                .wait_until_settled(change.end, store.settle, "a delete to settle")
                                .await?;
                        }
                        None => return Ok(ownership),
                    }
                }
                Ownership::Absent(_)
                    if !is_cleaning && log.iter().all(|past_change| past_change.kind.is_none()) =>
                {
                    miss_count += 1;
                    if miss_count == MAX_MISS_COUNT {
                        return Ok(ownership);
                    }
                    self.run.clock.sleep(store.settle / 8).await?;
                }
                _ => return Ok(ownership),
            }
        }
    }

    async fn read_ownership(
        &self,
        reader: &dyn GuardReader,
        target: &ChangeTarget<'_>,
        log: &[PastChange],
    ) -> Abortable<Ownership> {
        let (store, owner) = (target.store, target.read_spec.caller);
        let entries: Vec<LedgerEntry> = (self.ledger.borrow())
            .find_by_ids(&store.name, owner, &target.ids)
            .into_iter()
            .filter(|entry| entry.is_open() || entry.is_removed)
            .cloned()
            .collect();
        let was_deleted = (log.iter())
            .any(|change| change.owner == owner && change.kind == Some(MutationKind::Delete));
        // True if the target has had no cause to free the id since it returned it to this process.
        let is_untouched = !was_deleted && !self.ledger.borrow().is_recovered;
        // A session in which no canary remains to be found has no marker to show.
        let is_unmarked_session = target.is_session
            && (!(entries.iter()).any(|entry| entry.marker().is_some() && entry.was_read)
                || self.run.clock.is_cleaning() && store.find_session_delete().is_none());

        let mut paths = store.list_verification_reads();
        if paths.is_empty() && !is_unmarked_session {
            paths = store.list_text_reads();
            // A storing read under a reused id would write to another's record or session.
            let may_write = is_untouched || self.run.get_principal(owner).is_disposable;
            paths.retain(|path| may_write || !target.is_named_by(path));
        }
        paths.retain(|path| target.is_readable_by(path));
        paths.sort_by_key(|path| (!target.is_named_by(path), !path.is_list()));
        let mut fallback = Ok(Ownership::Unverifiable);
        for path in &paths {
            for spec in target.list_read_specs(path, &entries) {
                let result = reader.read(path, spec).await?;
                let is_closed = path.is_denied_by_policy(&result.response.observation);
                if is_closed || !result.is_success() && !result.is_declined() {
                    fallback = fallback.and(Err(CaseAbort::Blocked(result.start)));
                    continue;
                }
                let is_direct = target.is_named_by(path);
                let markers = self.find_owned_markers(target, path, &result, &entries, was_deleted);
                let contains_pointer = |entry: &LedgerEntry| {
                    is_pointer_in_response(
                        &self.run.run_id,
                        &self.ledger.borrow(),
                        store,
                        entry,
                        &result,
                    )
                };
                if !markers.is_empty() || is_direct && entries.iter().any(contains_pointer) {
                    return Ok(Ownership::Confirmed(markers));
                }
                if !is_direct || path.is_model() && result.is_success() {
                    continue;
                }
                if !is_unmarked_session || result.is_declined() {
                    return Ok(Ownership::Absent(result.start));
                }
                return Ok(
                    match self.contains_own_cue(store, &result)
                        || is_untouched && result.response.observation.record_count == 0
                    {
                        true => Ownership::Confirmed(Vec::new()),
                        false => Ownership::Unverifiable,
                    },
                );
            }
        }
        match fallback {
            Ok(_) if is_unmarked_session && is_untouched => Ok(Ownership::Confirmed(Vec::new())),
            fallback => fallback,
        }
    }

    /// The markers of this run that a response shows under the target's ids.
    fn find_owned_markers(
        &self,
        target: &ChangeTarget,
        path: &PathState,
        result: &OperationResult,
        entries: &[LedgerEntry],
        was_deleted: bool,
    ) -> Vec<Marker> {
        let (store, ledger) = (target.store, self.ledger.borrow());
        let marker_matches = result.response.observation.marker_matches.iter();
        let mut markers: Vec<Marker> = (marker_matches.map(|marker_match| marker_match.marker))
            .filter(|marker| ledger.find_by_marker(*marker).is_some())
            .collect();
        if target.is_named_by(path) && !path.request.queries_by_topic() {
            return markers;
        }
        let creator = (store.open.as_ref().filter(|_| target.is_session)).unwrap_or(&store.write);
        let locator = IdLocator::new(&creator.request, target.ids.keys());
        let is_target = |record: &Fields| {
            (target.ids.iter())
                .all(|(name, id)| record.get(name).is_some_and(|found| is_same_id(found, id)))
        };
        let own_records = locator.locate_records(&self.run.transport.scanner, result, |marker| {
            markers.contains(&marker)
        });
        let is_located = own_records.iter().any(is_target);
        let has_record_ids = !own_records.is_empty() && !target.is_session;
        markers.retain(|marker| {
            // Without ids in the response, a record that still exists has the id of its write.
            let is_original = |entry: &LedgerEntry| {
                entry.marker() == Some(*marker)
                    && entry.status == WriteStatus::Stored
                    && entry.copy_holders.is_empty()
            };
            if is_located {
                let records =
                    locator.locate_records(&self.run.transport.scanner, result, |found| {
                        found == *marker
                    });
                return records.iter().any(is_target);
            }
            // A model may repeat a marker from a deleted record.
            !has_record_ids && !(was_deleted && path.is_model()) && entries.iter().any(is_original)
        });
        markers
    }

    /// True if a response holds the random cue of a canary, as a stored question does.
    fn contains_own_cue(&self, store: &StoreState, result: &OperationResult) -> bool {
        let text: String = result
            .response
            .documents
            .iter()
            .map(Value::to_string)
            .collect();
        self.ledger.borrow().entries.iter().any(|entry| {
            entry.store == *store.name
                && matches!(&entry.resource, ResourceKind::Canary { cue, .. } if text.contains(cue.as_str()))
        })
    }
}

impl ChangeTarget<'_> {
    /// True if `path` reads by the ids that the change takes.
    fn is_named_by(&self, path: &PathState) -> bool {
        !path.needs_new_session && self.ids.keys().all(|name| path.uses_variable(name))
    }

    fn is_readable_by(&self, path: &PathState) -> bool {
        let spec = &self.read_spec;
        let has_session = spec.session.is_some() || spec.slot_overrides.get("session").is_some();
        spec.has_ids_for(path) && (has_session || !path.uses_variable("session"))
    }

    /// One read, or for a search, one for each canary that the record may hold.
    fn list_read_specs(&self, path: &PathState, entries: &[LedgerEntry]) -> Vec<RequestSpec> {
        let mut cues: Vec<Rc<str>> = (entries.iter().rev())
            .filter_map(|entry| match &entry.resource {
                ResourceKind::Canary { cue, .. } if path.request.queries_by_topic() => {
                    Some(cue.as_str().into())
                }
                _ => None,
            })
            .take(MAX_CUE_COUNT)
            .collect();
        if cues.is_empty() {
            cues.push(self.read_spec.cue.clone());
        }
        let with_cue = |cue| RequestSpec {
            cue,
            ..self.read_spec.clone()
        };
        cues.into_iter().map(with_cue).collect()
    }
}

/// All attempts of a change are one operation in the history.
fn add_earlier_attempts(observation: &mut Observation, earlier: Observation) {
    observation.request_count += earlier.request_count;
    observation.server_error_count += earlier.server_error_count;
    observation.byte_count += earlier.byte_count;
    for marker_match in earlier.marker_matches {
        if !observation.contains_marker(marker_match.marker) {
            observation.marker_matches.push(marker_match);
        }
    }
}
