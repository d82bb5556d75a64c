//! Finds a store's update and its mutations. Each is tried on an object of its own.

use futures_util::future::join_all;

use super::client::Response;
use super::ledger::EntryState;
use super::objects::{LiveObject, prefix_ids};
use super::stores::{StoreFinder, send_with_repair};
use crate::canary::Marker;
use crate::discovery::drafting::candidates::Candidate;
use crate::discovery::drafting::fields::Purpose;
use crate::discovery::drafting::request::RequestDraft;
use crate::discovery::drafting::store::StoreDraft;
use crate::history::TransportError;

impl StoreFinder<'_> {
    pub async fn find_changes(&self, store: &mut StoreDraft) {
        for candidate in self.context.list_changes() {
            let is_known = [&store.delete, &store.close]
                .into_iter()
                .flatten()
                .any(|known| known.operation == candidate.operation());
            if is_known || store.write.operation == candidate.operation() {
                continue;
            }
            let Some(mut object) = self.factory.create_object(store, self.stores).await else {
                return;
            };
            self.try_change(store, &candidate, &mut object).await;
            self.factory.remove_object(&object).await;
            // Whatever made the object unremovable must not be repeated.
            if !object
                .entries
                .iter()
                .all(|entry| self.factory.ledger.is_gone(*entry))
            {
                store
                    .mutations
                    .retain(|_, mutation| mutation.operation != candidate.operation());
                return;
            }
        }
    }

    /// Returns how many of the store's paths return one of `markers`.
    pub async fn count_showing_paths(
        &self,
        store: &StoreDraft,
        object: &LiveObject,
        markers: &[Marker],
    ) -> usize {
        let reads = store.reads.values().filter(|read| !read.uses_model());
        let responses =
            join_all(reads.map(|read| self.factory.send_draft(read, &object.variables))).await;
        responses
            .iter()
            .filter(|response| response.contains_any(markers))
            .count()
    }

    /// Sends `draft` as a change of `object`, unless its id may name something else.
    pub async fn send_change(&self, draft: &RequestDraft, object: &LiveObject) -> Response {
        match self
            .factory
            .remover()
            .check_ownership(object.get_entry(), draft)
            .await
        {
            true => self.factory.send_draft(draft, &object.variables).await,
            false => Response::from_error(TransportError::Stopped),
        }
    }

    async fn try_change(
        &self,
        store: &mut StoreDraft,
        candidate: &Candidate,
        object: &mut LiveObject,
    ) {
        let operation = &self.context.model.operations[candidate.operation()];
        let path_count = self
            .count_showing_paths(store, object, &object.markers)
            .await;
        let new_markers = self.factory.renew_markers(&mut object.variables);
        let parent_ids = object
            .variables
            .iter()
            .filter_map(|(name, id)| Some((name.strip_prefix("parent.")?.to_owned(), id.clone())));
        object
            .variables
            .extend(prefix_ids("destination", &parent_ids.collect()));
        self.factory
            .ledger
            .update_entry(object.get_entry(), |entry| {
                entry.markers.extend(&new_markers);
                entry.state = if path_count > 0 && entry.state == EntryState::Stored {
                    EntryState::Read
                } else {
                    entry.state
                };
            });
        let purpose = if operation.is_removal() {
            Purpose::Remove
        } else {
            Purpose::Change
        };
        let send = async |draft: &mut RequestDraft| self.send_change(draft, object).await;
        let (change, response) = send_with_repair(
            &self.context,
            candidate,
            purpose,
            send,
            Response::is_success,
        )
        .await;
        if !response.is_success() {
            return;
        }
        let old_count = self
            .count_showing_paths(store, object, &object.markers)
            .await;
        let new_count = self.count_showing_paths(store, object, &new_markers).await;
        let replaces_text =
            change.uses_variable("canary") && old_count == 0 && new_count >= path_count.max(1);
        if store.update.is_none()
            && self.context.is_update(operation)
            && self.context.uses_own_id(&change)
            && replaces_text
        {
            store.update = Some(change);
            return;
        }
        // A change of the session is of interest here only if it reaches the canary.
        let reaches_canary = old_count < path_count
            || response.contains_any(&object.markers) && !operation.route.is_item;
        let has_container_store = self
            .context
            .resource
            .session
            .as_ref()
            .is_some_and(|session| {
                self.stores.iter().any(|other| {
                    Some(other.resource) == session.container
                        && session.collection.nouns == change.nouns
                })
            });
        if self.context.uses_own_id(&change) && !operation.is_removal()
            || reaches_canary && !(has_container_store && operation.is_removal())
        {
            store
                .mutations
                .insert(store.create_unique_name(&candidate.name, &change), change);
        }
    }
}
