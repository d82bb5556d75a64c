//! Finds the requests through which one store's objects reach another: questions to a model,
//! copies and attachments. One is kept only if the source's marker comes back.

use super::objects::{LiveObject, prefix_ids};
use super::stores::{StoreFinder, send_with_repair};
use crate::canary::Marker;
use crate::discovery::drafting::candidates::Candidate;
use crate::discovery::drafting::context::DraftContext;
use crate::discovery::drafting::fields::Purpose;
use crate::discovery::drafting::references::{ReferenceCandidate, ReferenceEffect};
use crate::discovery::drafting::request::RequestDraft;
use crate::discovery::drafting::store::StoreDraft;

const MAX_CHATS: usize = 2;
const MAX_REFERENCE_TRIALS: usize = 24;

impl StoreFinder<'_> {
    fn list_stateless_asks(&self) -> Vec<Candidate> {
        (self.context).list_stateless_asks(&self.factory.unread_resources.borrow())
    }

    /// Adds a question as a read path, if a model recalls the store's objects.
    pub async fn find_asks(&self, store: &mut StoreDraft, object: &LiveObject) {
        let (factory, model) = (self.factory, self.context.model);
        if self.context.resource.session.is_some()
            || self.context.resource.is_chat
            || self.context.resource.collection.holds_sessions()
        {
            return;
        }
        for ask in self.list_stateless_asks() {
            if let Some((ask, _)) = self.try_read(&ask, Purpose::Ask, object).await {
                store.add_read("ask", ask);
            }
        }
        let is_chat = |chat: &&StoreDraft| {
            model.resources[chat.resource].is_chat
                && chat.close.is_some()
                && chat.ancestors.is_empty()
        };
        for chat in self.stores.iter().filter(is_chat).take(MAX_CHATS) {
            let Some(ask) = DraftContext::new(model, chat.resource, &[]).draft_own_ask(&chat.write)
            else {
                continue;
            };
            let mut session = LiveObject {
                entries: Vec::new(),
                ..object.clone()
            };
            let closes = Vec::from_iter(chat.close.clone());
            let is_open = factory
                .open_session(chat, chat.open.clone().as_mut(), &closes, &mut session)
                .await
                .is_success();
            let result = if is_open {
                self.try_read(&ask, Purpose::Ask, &session).await
            } else {
                None
            };
            factory.remove_object(&session).await;
            if let Some((ask, _)) = result {
                store.add_read("ask", ask);
                (store.open, store.close) = (chat.open.clone(), chat.close.clone());
                return;
            }
        }
    }

    pub async fn find_references(&self, store: &mut StoreDraft) {
        let mut trials = Vec::from_iter(
            self.context
                .list_copies()
                .into_iter()
                .map(|copy| (store.clone(), copy)),
        );
        for source in self.stores {
            let resources = &self.context.model.resources;
            let has_id =
                source.write.options.contains_key("capture") || resources[source.resource].is_keyed;
            let own = (has_id && resources[source.resource].session.is_none())
                .then_some((source.resource, "owner"));
            let parent = source
                .ancestors
                .first()
                .filter(|parent| **parent != store.resource)
                .map(|parent| (*parent, "owner.parent"));
            for (resource, prefix) in own.into_iter().chain(parent) {
                let attachments =
                    self.context
                        .list_attachments(&resources[resource], prefix, &store.write);
                trials.extend(
                    attachments
                        .into_iter()
                        .map(|attachment| (source.clone(), attachment)),
                );
            }
        }
        for (source, reference) in trials.into_iter().take(MAX_REFERENCE_TRIALS) {
            let Some(source_object) = self.factory.create_object(&source, self.stores).await else {
                continue;
            };
            let Some(mut object) = self.factory.create_object(store, self.stores).await else {
                return;
            };
            let draft = self
                .try_reference(store, &reference, &source_object, &mut object)
                .await;
            self.factory.remove_object(&object).await;
            self.factory.remove_object(&source_object).await;
            if !object
                .entries
                .iter()
                .all(|entry| self.factory.ledger.is_gone(*entry))
            {
                return;
            }
            if let Some(mut draft) = draft {
                draft.options.extend(
                    (source.resource != store.resource)
                        .then(|| ("from".to_owned(), source.name.into())),
                );
                store.references.insert(
                    store.create_unique_name(&reference.candidate.name, &draft),
                    draft,
                );
            }
        }
    }

    async fn try_reference(
        &self,
        store: &StoreDraft,
        reference: &ReferenceCandidate,
        source: &LiveObject,
        object: &mut LiveObject,
    ) -> Option<RequestDraft> {
        let factory = self.factory;
        object
            .variables
            .extend(prefix_ids("owner", &source.variables));
        object
            .variables
            .insert("question".into(), source.variables.get("question")?.clone());
        let mut result = object.clone();
        let send = async |draft: &mut RequestDraft| {
            if reference.effect == ReferenceEffect::ChangedObject {
                return self.send_change(draft, object).await;
            }
            // The new object gets a marker of its own, where a run sends the cue.
            result.markers = [
                &source.markers[..],
                &factory.renew_markers(&mut result.variables),
            ]
            .concat();
            if reference.effect == ReferenceEffect::NewSession && draft.uses_variable("session") {
                return super::client::Response::from_error(
                    crate::history::TransportError::Stopped,
                );
            }
            result
                .variables
                .insert("key".into(), factory.generate_key(store.write.has_uuid_key));
            let mut entry = match reference.effect {
                ReferenceEffect::NewSession => factory.build_session_entry(
                    store,
                    &Vec::from_iter(store.close.clone()),
                    &result,
                ),
                _ => factory.build_entry(store, &result),
            };
            // Until the response gives the new id, the source's marker must not identify the entry.
            let markers = entry.markers.clone();
            entry
                .markers
                .drain(..source.markers.len().min(markers.len()));
            entry.variables.remove(&entry.id_variable);
            entry.container = entry
                .container
                .and_then(|own| factory.ledger.get_entry(own).container)
                .filter(|_| reference.effect == ReferenceEffect::NewObject);
            let mut trial = draft.clone();
            trial.rename_variable("cue", "canary");
            let response = factory
                .send_creation(entry, None, Some(&mut trial), &mut result)
                .await;
            if trial.options.contains_key("capture") {
                factory
                    .ledger
                    .update_entry(result.get_entry(), |entry| entry.markers = markers);
            } else if response.is_success() {
                let id_variable = factory.ledger.get_entry(result.get_entry()).id_variable;
                factory.ledger.update_entry(result.get_entry(), |entry| {
                    drop(entry.variables.remove(&id_variable))
                });
            }
            draft.options = trial.options;
            response
        };
        let (mut draft, response) = send_with_repair(
            &self.context,
            &reference.candidate,
            Purpose::Attach,
            send,
            |response| !response.is_rejected(),
        )
        .await;
        object.entries.clone_from(&result.entries);
        let names_source = draft
            .to_fields()
            .values()
            .any(|value| value.to_string().contains("{{ owner."));
        if !response.is_success()
            || !names_source
            || reference.effect != ReferenceEffect::ChangedObject
                && !draft.options.contains_key("capture")
        {
            return None;
        }
        let is_addressed =
            |read: &&RequestDraft| self.context.uses_own_id(read) || read.uses_variable("session");
        let listed_reads = Vec::from_iter(
            store
                .reads
                .values()
                .filter(is_addressed)
                .filter(|read| !read.options.contains_key("opaque"))
                .cloned(),
        );
        if response.contains_any(&source.markers)
            || self
                .find_showing_read(&listed_reads, &result, &source.markers)
                .await
                .is_some()
        {
            return Some(draft);
        }
        // A read that returns only what is attached is no path of the store, so it becomes a step.
        let other_reads = self
            .context
            .list_reads()
            .into_iter()
            .chain(self.context.draft_own_ask(&store.write))
            .chain(self.list_stateless_asks());
        let other_reads =
            other_reads.filter_map(|Candidate { mut forms, .. }| forms.drain(..).next());
        let other_reads = Vec::from_iter(other_reads.filter(|read| {
            is_addressed(&read)
                && !listed_reads
                    .iter()
                    .any(|known| known.operation == read.operation)
        }));
        let step = self
            .find_showing_read(&other_reads, &result, &source.markers)
            .await?;
        draft = draft
            .clone()
            .with_model_flag(draft.uses_model() || step.uses_model());
        draft.next_step = Some(Box::new(step.with_model_flag(false)));
        Some(draft)
    }

    async fn find_showing_read(
        &self,
        reads: &[RequestDraft],
        object: &LiveObject,
        markers: &[Marker],
    ) -> Option<RequestDraft> {
        let (asks, plain_reads): (Vec<_>, Vec<_>) =
            reads.iter().partition(|read| read.uses_model());
        for read in plain_reads.into_iter().chain(asks) {
            if self
                .factory
                .send_draft(read, &object.variables)
                .await
                .contains_any(markers)
            {
                return Some(read.clone());
            }
        }
        None
    }
}
