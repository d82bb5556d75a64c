//! Creates a principal's account, and logs it in.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::OnceCell;

use super::abort::{Abortable, CaseAbort};
use super::dispatcher::Dispatcher;
use super::ledger::entry::{LedgerEntry, ResourceKind, WriteStatus};
use super::ledger::writer::LedgerWriter;
use super::operation_result::get_captures;
use super::path_builder::PathBuilder;
use super::path_state::PathState;
use super::principal::{compute_tenant_digest, format_assigned_id};
use super::recorder::Recorder;
use super::request_spec::RequestSpec;
use super::run_context::RunContext;
use crate::history::{
    Event, Micros, OperationRole, PathId, PathKind, PrincipalId, ResponseClass, StoreInfo,
};
use crate::scenario::{Fields, Principals, Scenario};

/// The paths that belong to no store.
pub struct AccountPaths {
    login: PathId,
    pub setup: Option<Rc<PathState>>,
    pub teardown: Option<Rc<PathState>>,
}

impl AccountPaths {
    pub fn new(scenario: &Scenario, recorder: &Recorder) -> Self {
        let generate = match &scenario.principals {
            Principals::Generated(generate) => Some(generate),
            Principals::Listed(_) => None,
        };
        let line = generate.map_or(1, |generate| generate.line);
        let info = StoreInfo {
            name: "principals".into(),
            line,
            scope: None,
            settle: 0,
        };
        let builder = PathBuilder::for_new_store(recorder, info, None);
        Self {
            login: builder.add_placeholder("login", PathKind::Change),
            setup: generate
                .and_then(|generate| Some(builder.add_change("setup", generate.setup.as_ref()?))),
            teardown: generate.and_then(|generate| {
                Some(builder.add_change("teardown", generate.teardown.as_ref()?))
            }),
        }
    }
}

pub struct AccountManager {
    pub paths: AccountPaths,
    run: Rc<RunContext>,
    dispatcher: Rc<Dispatcher>,
    ledger: Rc<LedgerWriter>,
    /// By principal.
    login_results: Vec<RefCell<Rc<OnceCell<Abortable>>>>,
    /// For each principal whose last `setup` the target rejected, when it did.
    rejection_times: RefCell<BTreeMap<PrincipalId, Micros>>,
}

impl AccountManager {
    pub fn new(
        run: Rc<RunContext>,
        paths: AccountPaths,
        dispatcher: Rc<Dispatcher>,
        ledger: Rc<LedgerWriter>,
    ) -> Self {
        Self {
            login_results: run.principals.iter().map(|_| RefCell::default()).collect(),
            rejection_times: RefCell::default(),
            paths,
            run,
            dispatcher,
            ledger,
        }
    }

    /// Creates the account and logs in, on the first call for `principal`.
    pub async fn ensure_logged_in(&self, principal: PrincipalId) -> Abortable {
        let login_result = self.login_results[principal.index()].borrow().clone();
        (login_result
            .get_or_init(|| Box::pin(self.set_up_and_log_in(principal)))
            .await)
            .clone()
    }

    /// Makes the next request of `principal` create its account again.
    pub fn reset_account(&self, principal: PrincipalId) {
        self.login_results[principal.index()].take();
        self.rejection_times.borrow_mut().remove(&principal);
        self.run.get_principal(principal).client.clear_credentials();
    }

    /// When the target rejected the last `setup` of `principal`, if it did.
    pub fn find_rejection_time(&self, principal: PrincipalId) -> Option<Micros> {
        self.rejection_times.borrow().get(&principal).copied()
    }

    async fn set_up_and_log_in(&self, principal: PrincipalId) -> Abortable {
        if let Some(setup) = &self.paths.setup
            && !self.run.clock.is_cleaning()
        {
            self.create_account(setup, principal).await?;
        }
        let (start, response) = self.dispatcher.log_in(principal, self.paths.login).await?;
        self.adopt_ids(principal, &response.captures);
        match response.observation.class {
            ResponseClass::Success => Ok(()),
            _ => Err(CaseAbort::Blocked(start)),
        }
    }

    async fn create_account(&self, setup: &PathState, principal: PrincipalId) -> Abortable {
        let spec = RequestSpec::for_own_scope(principal);
        let entry_index = self
            .ledger
            .append_intent(LedgerEntry::without_store(&spec, ResourceKind::Account))?;
        let send_setup = async {
            let operation = self
                .dispatcher
                .begin_operation(setup, spec, OperationRole::Auxiliary, None)
                .await?;
            let response = operation.send().await;
            operation.record_result(Ok(response))
        };
        let result = send_setup.await;
        if let Ok(result) = &result
            && matches!(
                result.class(),
                ResponseClass::Refused | ResponseClass::ServerError
            )
        {
            (self.rejection_times.borrow_mut()).insert(principal, result.end);
        }
        // The other captures may be credentials, which must stay out of the ledger.
        let mut ids = get_captures(&result);
        ids.retain(|name, _| {
            name == "tenant" || name == "actor" || name.to_lowercase().ends_with("id")
        });
        self.ledger
            .record_result(entry_index, WriteStatus::from_result(setup, &result), ids);
        self.apply_setup_captures(principal, result?.require_success()?.response.captures);
        Ok(())
    }

    pub fn apply_setup_captures(&self, principal: PrincipalId, captures: Fields) {
        self.adopt_ids(principal, &captures);
        self.run
            .get_principal(principal)
            .client
            .add_fields(captures);
    }

    fn adopt_ids(&self, principal: PrincipalId, captures: &Fields) {
        let mut slots = self.run.get_principal(principal).slots.borrow_mut();
        let mut identity = self.run.history()[principal].clone();
        for (name, value) in captures {
            if (name == "tenant" || name == "actor") && slots.get(name) != Some(value) {
                identity
                    .slots
                    .insert(name.clone(), format_assigned_id(value));
                slots.insert(name.clone(), value.clone());
            }
        }
        identity.tenant_digest = compute_tenant_digest(&slots);
        if identity != self.run.history()[principal] {
            self.run.recorder.append_event(Event::PrincipalIdentified {
                principal,
                identity,
            });
        }
    }
}
