//! Sends an operation through every safety check. Probes and cleanup have no other way to send one.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;

use super::abort::Abortable;
use super::accounts::AccountManager;
use super::derived_evidence::labels::add_label;
use super::dispatcher::Dispatcher;
use super::existing_data::guard::ExistingDataGuard;
use super::guard::ownership::OwnershipGuard;
use super::guard::reader::GuardReader;
use super::guard::sequential_id::SequentialIdGuard;
use super::guard::side_effects::check_addresses_test_identity;
use super::ledger::entry::{LedgerEntry, ResourceKind, WriteStatus};
use super::ledger::writer::{LedgerWriter, without_urls};
use super::limiter::Priority;
use super::operation_result::{OperationResult, WithholdReason, get_captures};
use super::path_state::PathState;
use super::request_spec::{RequestSpec, Session};
use super::run_context::RunContext;
use super::store_state::StoreState;
use crate::history::{CaseId, OperationRole, PrincipalId};
use crate::scenario::Fields;

pub struct GuardedSender {
    pub accounts: AccountManager,
    run: Rc<RunContext>,
    pub(super) dispatcher: Rc<Dispatcher>,
    ledger: Rc<LedgerWriter>,
    existing_data: ExistingDataGuard,
    ownership: OwnershipGuard,
    sequential_ids: SequentialIdGuard,
}

/// Sends a guard's reads, at one priority.
pub struct PriorityReader<'a>(pub &'a GuardedSender, pub Priority);

impl GuardReader for PriorityReader<'_> {
    fn read<'a>(
        &'a self,
        path: &'a PathState,
        spec: RequestSpec,
    ) -> LocalBoxFuture<'a, Abortable<OperationResult>> {
        Box::pin(self.0.send(
            path,
            spec.with_priority(self.1),
            OperationRole::Auxiliary,
            None,
        ))
    }
}

impl GuardedSender {
    pub fn new(
        run: Rc<RunContext>,
        accounts: AccountManager,
        dispatcher: Rc<Dispatcher>,
        ledger: Rc<LedgerWriter>,
        existing_data: ExistingDataGuard,
    ) -> Self {
        Self {
            ownership: OwnershipGuard::new(run.clone(), ledger.clone()),
            sequential_ids: SequentialIdGuard::new(run.clone(), ledger.clone()),
            accounts,
            run,
            dispatcher,
            ledger,
            existing_data,
        }
    }

    /// Logs the caller in, opens a session if `path` needs one, and sends the operation.
    pub async fn send(
        &self,
        path: &PathState,
        mut spec: RequestSpec,
        role: OperationRole,
        case: Option<CaseId>,
    ) -> Abortable<OperationResult> {
        let uses_session = path.uses_variable("session");
        self.accounts.ensure_logged_in(spec.caller).await?;
        if spec.session.is_none() && uses_session && spec.slot_overrides.get("session").is_none() {
            spec.session = Some(
                Box::pin(self.open_session(self.run.get_store(path), spec.caller, None)).await?,
            );
        }
        spec.is_withheld = self.has_ambiguous_id(path, &spec).await?;
        // A storing read creates its session, as a write does.
        let creates_session =
            path.is_read && path.changes_state() && uses_session && !spec.is_withheld;
        let store = self.run.get_store(path);
        let is_injected = spec.mutations.is_wide() && spec.slot_overrides.get("session").is_some();
        let entry_index = match &spec.session {
            _ if !creates_session => None,
            _ if is_injected => Some(self.ledger.begin_injected_session_use(store, &spec)?),
            Some(session) => Some(self.ledger.begin_session_use(store, &spec, session)?),
            None => None,
        };
        let result = self.send_prepared(path, spec, role, case).await;
        if let Some(index) = entry_index {
            let is_rejected = result.is_ok()
                && matches!(
                    WriteStatus::from_result(path, &result),
                    WriteStatus::Refused | WriteStatus::Unsent
                );
            self.ledger.end_session_use(index, !is_rejected);
            self.existing_data.confirm_created(index, &result);
        }
        result
    }

    /// Sends `spec` as it is, without a login or a new session.
    pub async fn send_prepared(
        &self,
        path: &PathState,
        spec: RequestSpec,
        role: OperationRole,
        case: Option<CaseId>,
    ) -> Abortable<OperationResult> {
        check_addresses_test_identity(path, &spec)?;
        if !self.existing_data.needs_existing_data_check(path, &spec) {
            return self.send_if_owned(path, spec, role, case).await;
        }
        let reader = self.get_guard_reader(&spec);
        let change = self.send_if_owned(path, spec.clone(), role, case);
        Box::pin(
            self.existing_data
                .send_with_existing_data_check(&reader, path, &spec, change),
        )
        .await
    }

    async fn send_if_owned(
        &self,
        path: &PathState,
        spec: RequestSpec,
        role: OperationRole,
        case: Option<CaseId>,
    ) -> Abortable<OperationResult> {
        let operation = self
            .dispatcher
            .begin_operation(path, spec, role, case)
            .await?;
        let result = if operation.spec.is_withheld {
            Err(WithholdReason::AmbiguousId)
        } else if path.mutation.is_some() {
            let reader = PriorityReader(self, Priority::Nested);
            Box::pin(self.ownership.send_if_owned(&reader, &operation)).await?
        } else {
            Ok(operation.send().await)
        };
        operation.record_result(result)
    }

    /// True if a change with `spec` could reach a record that the run did not create.
    pub async fn has_ambiguous_id(&self, path: &PathState, spec: &RequestSpec) -> Abortable<bool> {
        self.sequential_ids
            .is_ambiguous(&self.get_guard_reader(spec), path, spec)
            .await
    }

    /// The reads for a nested operation are nested too, since its outer change holds a permit.
    fn get_guard_reader(&self, spec: &RequestSpec) -> PriorityReader<'_> {
        match spec.priority {
            Priority::Nested => PriorityReader(self, Priority::Nested),
            _ => PriorityReader(self, Priority::Job),
        }
    }

    /// Records in ledger entry `index` what became of its request, and the ids in `slots`.
    pub fn complete_entry(
        &self,
        index: usize,
        path: &PathState,
        result: &Abortable<OperationResult>,
        slots: &Fields,
    ) {
        self.ledger.record_result(
            index,
            WriteStatus::from_result(path, result),
            without_urls(path, slots),
        );
        self.existing_data.confirm_created(index, result);
    }

    /// Opens a new session, or else `existing` again, which the target may refuse.
    pub async fn open_session(
        &self,
        store: &StoreState,
        caller: PrincipalId,
        existing: Option<&Rc<Session>>,
    ) -> Abortable<Rc<Session>> {
        let session =
            (existing.cloned()).unwrap_or_else(|| Rc::new(self.run.generate_session(caller)));
        let Some(open) = &store.open else {
            return Ok(session);
        };
        self.accounts.ensure_logged_in(caller).await?;
        let mut spec = RequestSpec::for_own_scope(caller).with_session(&Some(session.clone()));
        let known_slots = match open.uses_variable("session") {
            true => session.slots.clone(),
            false => Fields::new(),
        };
        let index = self.ledger.append_intent(LedgerEntry {
            label: add_label(&self.run, open, &mut spec),
            ..LedgerEntry::new(store, &spec, ResourceKind::Session, known_slots)
        })?;
        let result = self
            .send_prepared(open, spec, OperationRole::Auxiliary, None)
            .await;
        let mut slots = session.slots.clone();
        slots.extend(get_captures(&result));
        self.complete_entry(index, open, &result, &slots);
        self.ledger
            .borrow_mut()
            .index_session((session.number, caller, caller), index);
        if existing.is_some() {
            return result.map(|_| session);
        }
        result?.require_success()?;
        Ok(Rc::new(Session {
            number: session.number,
            owner: caller,
            slots,
        }))
    }
}
