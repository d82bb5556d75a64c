//! Closes the ledger entries that were removed, and counts the rest by reason.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};

use super::context::CleanupContext;
use super::leftover::{LeftoverReason, Removal, RemovalResult};
use super::requests::RemovalSender;
use crate::engine::ledger::entry::ResourceKind;
use crate::history::{Cleanup, Leftover};

pub struct CleanupResults<'a> {
    /// By ledger index.
    pub leftovers: RefCell<BTreeMap<usize, LeftoverReason>>,
    context: &'a CleanupContext<'a>,
    removals: &'a RemovalSender<'a>,
}

impl<'a> CleanupResults<'a> {
    pub fn new(removals: &'a RemovalSender<'a>) -> Self {
        Self {
            leftovers: RefCell::default(),
            context: removals.context,
            removals,
        }
    }

    pub fn record_result(&self, index: usize, result: RemovalResult) {
        let mut ledger = self.context.ledger.borrow_mut();
        let mut leftovers = self.leftovers.borrow_mut();
        match result {
            Ok(removal) => {
                let count = usize::from(ledger.entries[index].marker().is_some());
                match removal {
                    Removal::Verified => ledger.removed_count += count,
                    Removal::Unverified => ledger.unverified_count += count,
                    Removal::Uncounted => {}
                }
                leftovers.remove(&index);
                ledger.mark_removed(index);
            }
            // A target need not support an id that its sign-up would reject.
            Err(LeftoverReason::RequestFailed { .. } | LeftoverReason::StillReadable)
                if self
                    .context
                    .run
                    .get_principal(ledger.entries[index].caller)
                    .is_lookalike
                    && !self.removals.is_failing(&ledger.entries[index].store) =>
            {
                leftovers.insert(index, LeftoverReason::LookalikeRefused);
            }
            Err(reason) => drop(leftovers.insert(index, reason)),
        }
    }

    pub fn has_failures(&self) -> bool {
        self.leftovers
            .borrow()
            .values()
            .any(LeftoverReason::is_failure)
    }

    pub fn into_summary(self) -> Cleanup {
        let mut counts: BTreeMap<(String, LeftoverReason), usize> = BTreeMap::new();
        let mut counted_sessions = HashSet::new();
        for (index, entry) in self.context.list_open_entries(|_| true) {
            // A session that was opened again has two entries.
            if entry.resource == ResourceKind::Session
                && let Some(id) = entry.slots.get("session")
                && !counted_sessions.insert((entry.store.clone(), entry.caller, id.clone()))
            {
                continue;
            }
            let reason = self.leftovers.borrow_mut().remove(&index);
            let (store, default_reason) = match self.context.run.find_store(&entry.store) {
                _ if entry.store.is_empty() => ("principals".into(), LeftoverReason::Timeout),
                Some(_) => (entry.store, LeftoverReason::Timeout),
                None => (entry.store, LeftoverReason::UnknownStore),
            };
            let key = (store, reason.unwrap_or(default_reason));
            *counts.entry(key).or_default() += 1;
        }
        for entry in &self.context.ledger.borrow().entries {
            if entry.is_kept && entry.is_open() {
                let store = if entry.store.is_empty() {
                    "principals"
                } else {
                    &entry.store
                };
                *counts
                    .entry((store.into(), LeftoverReason::Kept))
                    .or_default() += 1;
            }
        }
        let mut summary = Cleanup {
            removed: self.context.ledger.borrow().removed_count,
            unverified: self.context.ledger.borrow().unverified_count,
            ..Cleanup::default()
        };
        for ((store, reason), count) in counts {
            let list = match reason.is_failure() {
                true => &mut summary.failed,
                false => &mut summary.kept,
            };
            list.push(Leftover {
                store,
                count,
                reason: reason.to_string(),
            });
        }
        summary
    }
}
