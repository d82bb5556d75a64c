//! Removes the receiver URLs that a run has registered.

use super::context::CleanupContext;
use super::leftover::LeftoverReason;
use super::requests::RemovalSender;
use super::results::CleanupResults;
use crate::engine::ledger::entry::{LedgerEntry, ResourceKind};
use crate::engine::path_builder::PathBuilder;
use crate::engine::request_spec::RequestSpec;
use crate::history::{OperationRole, StoreInfo};
use crate::scenario::SinkSource;

pub async fn unregister_receivers(removals: &RemovalSender<'_>, results: &CleanupResults<'_>) {
    let context @ CleanupContext { run, sender, .. } = removals.context;
    for sink in &run.scenario.sinks {
        let entries = context.list_open_entries(|entry| {
            entry.resource == ResourceKind::Registration && entry.store == sink.name
        });
        let (SinkSource::Receiver(config), false) = (&sink.source, entries.is_empty()) else {
            continue;
        };
        let Some(requests) = &config.registration else {
            continue;
        };
        // A run that is recovered from its ledger has no plan, and so no path for the sink.
        let info = StoreInfo {
            name: sink.name.as_str().into(),
            line: sink.line,
            scope: None,
            settle: 0,
        };
        let path = PathBuilder::for_new_store(&run.recorder, info, None)
            .add_change("unregister", &requests.unregister);
        let unregister = async |entry: &LedgerEntry| {
            let mut names = (requests.register.iter_captures()).map(|capture| &capture.name);
            if names.any(|name| path.uses_variable(name) && !entry.slots.contains_key(name)) {
                return Err(LeftoverReason::UnknownRegistrationId);
            }
            let mut spec = RequestSpec::for_own_scope(entry.caller);
            spec.slot_overrides.set_all(&entry.slots);
            let request = async {
                sender.accounts.ensure_logged_in(entry.caller).await?;
                (sender.send_prepared(&path, spec, OperationRole::Auxiliary, None)).await
            };
            let response = removals.send_unless_failing(&path, entry.caller, request);
            response.await.into_result()
        };
        let remove_entry = async |(index, entry): (usize, LedgerEntry)| {
            results.record_result(index, unregister(&entry).await);
        };
        context.map_concurrently(entries, remove_entry).await;
    }
}
