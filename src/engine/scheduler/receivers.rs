//! Starts a sink's receiver, and registers its URLs with the target through the ledger.

use super::job_context::JobContext;
use crate::engine::abort::{Abortable, CaseAbort};
use crate::engine::ledger::entry::{LedgerEntry, ResourceKind, WriteStatus};
use crate::engine::operation_result::get_captures;
use crate::engine::path_state::PathState;
use crate::engine::request_spec::RequestSpec;
use crate::engine::run_context::RunContext;
use crate::engine::services::Services;
use crate::history::{
    CaseId, Observation, Operation, OperationRole, PathId, PrincipalId, TransportError,
};
use crate::scenario::{Fields, Principals, ReceiverConfig, RegistrationRequests};
use crate::transport::Receiver;

impl JobContext {
    /// Returns `None` in a dry run, which opens no socket.
    pub async fn start_receiver(
        &self,
        config: &ReceiverConfig,
        sink_path: PathId,
        readers: &[PrincipalId],
    ) -> Abortable<Option<Receiver>> {
        let run = &self.run;
        if !self.services.has_network {
            return Ok(None);
        }
        let result = Receiver::listen(&run.transport, config, readers.len()).await;
        result.map(Some).map_err(|error| {
            let message = format!("the receiver cannot listen on its `listen` address: {error}");
            let observation = Observation::from_error(TransportError::Unsendable(message.into()));
            let (role, start) = (OperationRole::Auxiliary, run.clock.now());
            let operation =
                (run.recorder).build_operation(role, readers[0], sink_path, start, observation);
            run.recorder.add_operation(operation);
            CaseAbort::Blocked(start)
        })
    }

    /// Sends `register`, whose path is `path`, for `reader`.
    pub async fn register_url(
        &self,
        requests: &RegistrationRequests,
        path: &PathState,
        reader: PrincipalId,
        url: &str,
    ) -> Abortable {
        let Services {
            run,
            sender,
            ledger,
            ..
        } = &self.services;
        check_replaces_no_setting(run, requests, reader)?;
        sender.accounts.ensure_logged_in(reader).await?;
        let spec = RequestSpec::for_own_scope(reader).with_slot("receiver_url", url);
        // Any other capture may be a signing secret, which must stay out of the ledger.
        let select_slots = |mut slots: Fields| {
            slots.insert("receiver_url".into(), url.into());
            slots.retain(|name, _| requests.unregister.uses_variable(name));
            slots
        };
        let store = run.history()[path.store].name.to_string();
        let index = ledger.append_intent(LedgerEntry {
            store,
            slots: select_slots(Fields::new()),
            ..LedgerEntry::without_store(&spec, ResourceKind::Registration)
        })?;
        let result = (sender.send_prepared(path, spec, OperationRole::Auxiliary, None)).await;
        let status = WriteStatus::from_result(path, &result);
        ledger.record_result(index, status, select_slots(get_captures(&result)));
        result?.require_success().map(drop)
    }

    /// Records what the URL of `reader` has received.
    pub fn record_deliveries(
        &self,
        case: CaseId,
        reader: PrincipalId,
        observation: Observation,
        has_control: bool,
    ) {
        let RunContext {
            recorder, clock, ..
        } = &*self.run;
        let sink_path = recorder.history()[case].path;
        let role = OperationRole::Attack(0);
        recorder.add_operation(Operation {
            case: Some(case),
            has_own_id: has_control,
            ..recorder.build_operation(role, reader, sink_path, clock.now(), observation)
        });
    }
}

/// An `unregister` that names neither an id nor the URL addresses the account's only setting.
fn check_replaces_no_setting(
    run: &RunContext,
    requests: &RegistrationRequests,
    reader: PrincipalId,
) -> Abortable {
    let captures = requests.register.iter_captures();
    let mut names = captures
        .map(|capture| &*capture.name)
        .chain(["receiver_url"]);
    match &run.scenario.principals {
        Principals::Listed(listed)
            if listed[reader.index()].allows_existing_data
                && !listed[reader.index()].is_disposable
                && !names.any(|name| requests.unregister.uses_variable(name)) =>
        {
            Err(CaseAbort::Skipped(
                "`register` could replace a setting of an account with `existing_data: allow`: capture an id for `unregister`, or use an empty account".into(),
            ))
        }
        _ => Ok(()),
    }
}
