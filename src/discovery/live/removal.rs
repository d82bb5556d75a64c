//! Removes what the ledger lists, and reads it back as gone.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;

use super::client::{Client, Response};
use super::ledger::{EntryKind, EntryState, Ledger, LedgerEntry};
use crate::discovery::drafting::request::RequestDraft;
use crate::discovery::drafting::response::list_records;
use crate::engine::Engine;
use crate::history::{Cleanup, Leftover, ResponseClass};
use crate::scenario::Principals;

/// The waits before each read that checks a write or a removal.
pub const POLL_DELAYS: [Duration; 5] = [
    Duration::ZERO,
    Duration::from_millis(200),
    Duration::from_millis(500),
    Duration::from_secs(1),
    Duration::from_secs(2),
];

#[derive(Clone, Copy)]
pub struct Remover<'a> {
    pub client: &'a Client,
    pub ledger: &'a Ledger,
}

impl Remover<'_> {
    /// Returns the entry's reads that return its marker now, with their responses. Returns `None`
    /// if there are none and a read failed.
    async fn find_witnesses(
        &self,
        entry: &LedgerEntry,
        reads: &[RequestDraft],
    ) -> Option<Vec<(RequestDraft, Response)>> {
        let reads = reads
            .iter()
            .filter(|read| !read.uses_variable("id") || entry.variables.contains_key("id"));
        let send = async |read: &RequestDraft| {
            (
                read.clone(),
                self.client
                    .send_draft(entry.account, read, &entry.variables)
                    .await,
            )
        };
        let mut results = join_all(reads.map(send)).await;
        let has_failure = results
            .iter()
            .any(|(_, response)| matches!(response.observation.class, ResponseClass::Failed(_)));
        results.retain(|(_, response)| response.contains_any(&entry.markers));
        (!has_failure || !results.is_empty()).then_some(results)
    }

    /// Returns the ids of the records in `response` that hold one of the entry's markers.
    fn list_marked_ids(&self, entry: &LedgerEntry, response: &Response) -> Vec<Value> {
        let is_marked = |record: &Value| {
            let matches = self
                .client
                .context
                .scanner
                .scan_bytes(record.to_string().as_bytes())
                .matches;
            matches
                .iter()
                .any(|found| entry.markers.contains(&found.marker))
        };
        let records = list_records(&response.json, &entry.collection).into_iter();
        records
            .filter(|(_, record)| is_marked(record))
            .map(|(id, _)| id.clone())
            .collect()
    }

    /// True if `change` can only reach the entry's object. A counter's value may name another
    /// object by now, or under another route.
    fn is_owned(
        &self,
        entry: &LedgerEntry,
        change: &RequestDraft,
        witnesses: &[(RequestDraft, Response)],
    ) -> bool {
        let Some(id) = entry.variables.get(&entry.id_variable) else {
            return !change.uses_variable(&entry.id_variable);
        };
        let is_native = change.nouns.starts_with(&entry.collection.nouns);
        !Engine::is_reusable_id(id, &self.client.context.run_id)
            || witnesses.iter().any(|(read, response)| {
                match read.uses_variable(&entry.id_variable) {
                    true => is_native || change.nouns.starts_with(&read.nouns),
                    false => is_native && self.list_marked_ids(entry, response).contains(id),
                }
            })
    }

    /// True if `change` may be sent for the entry's object.
    pub async fn check_ownership(&self, index: usize, change: &RequestDraft) -> bool {
        let entry = self.ledger.get_entry(index);
        self.is_owned(&entry, change, &[])
            || self.is_owned(
                &entry,
                change,
                &self
                    .find_witnesses(&entry, &entry.reads)
                    .await
                    .unwrap_or_default(),
            )
    }

    /// Returns the request that removed the entry, if one did.
    pub async fn remove_entry(&self, index: usize) -> Option<RequestDraft> {
        let mut entry = self.ledger.get_entry(index);
        if matches!(entry.state, EntryState::Gone | EntryState::Merged) || entry.removals.is_empty()
        {
            return None;
        }
        let witnesses = self.find_witnesses(&entry, &entry.reads).await?;
        if !entry.variables.contains_key(&entry.id_variable) {
            let ids = Vec::from_iter(
                witnesses
                    .iter()
                    .flat_map(|(_, response)| self.list_marked_ids(&entry, response)),
            );
            // A container's record holds the markers of its children too.
            let mut own_lists = witnesses
                .iter()
                .filter(|(read, _)| read.nouns.last() == entry.collection.nouns.last());
            if let (Some(id), Some(_)) = (ids.first(), own_lists.next()) {
                entry
                    .variables
                    .insert(entry.id_variable.clone(), id.clone());
            }
        }
        for removal in &entry.removals {
            // An empty session has no marker to check, so only the process that opened it ends it.
            let is_new_session = entry.kind == EntryKind::Session
                && entry.state == EntryState::Stored
                && !self.ledger.is_recovered;
            if !is_new_session && !self.is_owned(&entry, removal, &witnesses) {
                continue;
            }
            let response = self
                .client
                .send_draft(entry.account, removal, &entry.variables)
                .await;
            let is_absent = response.has_status(&[404, 410])
                && witnesses.is_empty()
                && entry.removals.last() == Some(removal);
            if is_absent
                || response.is_success() && self.wait_until_unreadable(&entry, &witnesses).await
            {
                self.ledger.mark_gone(index);
                return response.is_success().then(|| removal.clone());
            }
            if !response.is_rejected() && !self.is_owned(&entry, removal, &[]) {
                break;
            }
        }
        let was_absent = entry.state != EntryState::Stored
            && entry.kind == EntryKind::Object
            && !entry.reads.is_empty();
        if witnesses.is_empty() && was_absent {
            self.ledger.mark_gone(index);
        }
        None
    }

    async fn wait_until_unreadable(
        &self,
        entry: &LedgerEntry,
        witnesses: &[(RequestDraft, Response)],
    ) -> bool {
        let reads = Vec::from_iter(witnesses.iter().map(|(read, _)| read.clone()));
        for delay in POLL_DELAYS {
            tokio::time::sleep(delay).await;
            // A path that keeps removed objects is for a run to report.
            if reads.is_empty()
                || self
                    .find_witnesses(entry, &reads)
                    .await
                    .is_some_and(|remaining| remaining.len() < reads.len())
            {
                return true;
            }
        }
        false
    }

    /// Removes `indexes`, newest first. An entry may also go with its container.
    pub async fn remove_entries(&self, indexes: &[usize]) {
        for &index in indexes.iter().rev() {
            self.remove_entry(index).await;
        }
        for &index in indexes {
            let entry = self.ledger.get_entry(index);
            if entry.state == EntryState::Gone
                || !entry
                    .container
                    .is_some_and(|container| self.ledger.is_gone(container))
            {
                continue;
            }
            for delay in POLL_DELAYS {
                tokio::time::sleep(delay).await;
                if self
                    .find_witnesses(&entry, &entry.reads)
                    .await
                    .is_some_and(|witnesses| witnesses.is_empty())
                {
                    self.ledger.mark_gone(index);
                    break;
                }
            }
        }
    }

    /// Removes every open entry, the accounts last, and lists what remains.
    pub async fn clean_up(&self) -> Cleanup {
        self.client.pacer.begin_cleanup();
        let is_account = |index: &usize| self.ledger.get_entry(*index).kind == EntryKind::Account;
        let (accounts, objects): (Vec<_>, Vec<_>) = self
            .ledger
            .list_open_entries()
            .into_iter()
            .partition(is_account);
        self.remove_entries(&objects).await;
        let teardown = match &self.client.scenario().principals {
            Principals::Generated(generate) => generate.teardown.as_ref(),
            Principals::Listed(_) => None,
        };
        for (index, teardown) in accounts
            .into_iter()
            .filter_map(|index| Some((index, teardown?)))
        {
            let (result, _) = self
                .client
                .send_request(self.ledger.get_entry(index).account, teardown, true, true)
                .await;
            if result.observation.class == ResponseClass::Success
                || result.observation.status == Some(404)
            {
                self.ledger.mark_gone(index);
            }
        }
        let mut cleanup = Cleanup {
            removed: objects
                .iter()
                .filter(|index| self.ledger.is_gone(**index))
                .count(),
            ..Cleanup::default()
        };
        for entry in self
            .ledger
            .list_open_entries()
            .into_iter()
            .map(|index| self.ledger.get_entry(index))
        {
            let (list, reason) = match (entry.kind, entry.state) {
                (EntryKind::Account, _) if teardown.is_none() => {
                    (&mut cleanup.kept, "`setup` has no `teardown`")
                }
                (_, EntryState::Merged) => (
                    &mut cleanup.kept,
                    "the target merged it into an existing record",
                ),
                _ => (
                    &mut cleanup.failed,
                    "its removal was refused or had no effect, or its id could not be verified",
                ),
            };
            match list
                .iter_mut()
                .find(|leftover| leftover.store == entry.store && leftover.reason == reason)
            {
                Some(leftover) => leftover.count += 1,
                None => list.push(Leftover {
                    store: entry.store,
                    count: 1,
                    reason: reason.into(),
                }),
            }
        }
        if cleanup.failed.is_empty() {
            self.ledger.mark_finished();
        }
        cleanup
    }
}
