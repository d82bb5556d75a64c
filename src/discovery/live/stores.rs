//! Finds the write, the reads and the removal of one store.

use futures_util::future::join_all;
use tokio::time::Instant;

use super::client::Response;
use super::ledger::{EntryState, LedgerEntry};
use super::objects::{LiveObject, ObjectFactory};
use super::removal::POLL_DELAYS;
use crate::catalog::Schema;
use crate::discovery::drafting::candidates::Candidate;
use crate::discovery::drafting::context::DraftContext;
use crate::discovery::drafting::fields::Purpose;
use crate::discovery::drafting::paging::add_paging;
use crate::discovery::drafting::repair::repair_request;
use crate::discovery::drafting::request::RequestDraft;
use crate::discovery::drafting::store::StoreDraft;
use crate::discovery::model::api::NO_REMOVAL_REASON;
use crate::discovery::model::words::{PAGE_SIZE_FIELDS, RETENTION_NOUNS, has_listed_word};
use crate::scenario::Fields;

const MAX_REPAIR_ROUNDS: usize = 8;
/// Each listed path gets every probe. `endpoint-sweep` tests the others.
const MAX_READ_PATHS: usize = 8;
/// The reads that a first write's ledger entry lists.
const MAX_TRIAL_READS: usize = 4;

/// Why a store was not found.
pub enum StoreFailure {
    /// No operation sends text, so it is no store.
    NoText,
    Unusable(String),
    Unremovable,
}

/// Sends each form of `candidate`, corrected from its errors, until `is_accepted`. Returns the last
/// request and its response.
pub async fn send_with_repair(
    context: &DraftContext<'_>,
    candidate: &Candidate,
    purpose: Purpose,
    mut send: impl AsyncFnMut(&mut RequestDraft) -> Response,
    is_accepted: impl Fn(&Response) -> bool,
) -> (RequestDraft, Response) {
    let (mut last, mut sent_drafts) = (Default::default(), Vec::new());
    for mut draft in candidate.forms.iter().cloned() {
        for _ in 0..MAX_REPAIR_ROUNDS {
            if sent_drafts.contains(&draft) {
                break;
            }
            sent_drafts.push(draft.clone());
            let response = send(&mut draft).await;
            // Only a claimed id can make the difference between one form's 403 and another's success.
            let names_slot = context
                .model
                .slots
                .iter()
                .any(|slot| draft.uses_variable(slot));
            let is_final = response.has_status(&[401, 405, 501])
                || response.has_status(&[403]) && !names_slot && purpose == Purpose::Read
                || matches!(
                    response.observation.class,
                    crate::history::ResponseClass::Failed(_)
                );
            if is_accepted(&response) || is_final {
                return (draft, response);
            }
            let is_invalid = response.is_rejected() && !response.has_status(&[403, 404]);
            let mut repaired = draft.clone();
            let is_repaired =
                is_invalid && repair_request(&mut repaired, &response.body, context, purpose);
            last = (std::mem::replace(&mut draft, repaired), response);
            // A repair must not drop what makes the request a write.
            let has_text = |draft: &RequestDraft| {
                draft.uses_variable("canary") || draft.uses_variable("marker")
            };
            if !is_repaired || purpose == Purpose::Create && !has_text(&draft) {
                break;
            }
        }
    }
    last
}

pub struct StoreFinder<'a> {
    pub factory: &'a ObjectFactory<'a>,
    pub context: DraftContext<'a>,
    /// The stores that were found before.
    pub stores: &'a [StoreDraft],
}

impl StoreFinder<'_> {
    /// Completes `store`. It leaves no object behind.
    pub async fn find_store(&self, mut store: StoreDraft) -> Result<StoreDraft, StoreFailure> {
        let (reads, mut writes) = (self.context.list_reads(), self.context.list_writes());
        let is_contained = self
            .context
            .resource
            .parent
            .is_some_and(|parent| parent.is_required)
            || !self.context.list_closes().is_empty();
        if writes.is_empty() {
            return Err(StoreFailure::NoText);
        } else if !is_contained && self.context.list_deletes().is_empty() {
            return Err(StoreFailure::Unusable(NO_REMOVAL_REASON.into()));
        } else if reads.is_empty() && !self.context.resource.is_chat {
            return Err(StoreFailure::Unusable("no operation reads it".into()));
        }
        let mut failure = None;
        writes.reverse();
        while let Some(mut write) = writes.pop() {
            let mut object = (self.factory.create_parent(&store, self.stores).await).ok_or(
                StoreFailure::Unusable("its parent could not be created".into()),
            )?;
            let result = self
                .try_write(&mut store, &write, &reads, &mut object)
                .await;
            self.factory.remove_object(&object).await;
            match result {
                _ if !object
                    .entries
                    .iter()
                    .all(|entry| self.factory.ledger.is_gone(*entry)) =>
                {
                    return Err(StoreFailure::Unremovable);
                }
                // A prober sends the id, and its echo must not look like a leak.
                Ok(()) if self.has_marked_id(&object) => {
                    failure = Some("its id contains its text".into());
                    write.forms = vec![store.write.clone()];
                    write.forms[0].rename_variable("marker", "key");
                    let is_retried =
                        store.write.uses_variable("marker") && store.write.uses_variable("canary");
                    writes.extend(is_retried.then_some(write));
                }
                Ok(()) => return Ok(store),
                Err(reason) => failure = failure.or(Some(reason)),
            }
        }
        Err(StoreFailure::Unusable(failure.unwrap_or_default()))
    }

    fn has_marked_id(&self, object: &LiveObject) -> bool {
        let scanner = &self.factory.client.context.scanner;
        (object.variables.get("id")).is_some_and(|id| {
            !scanner
                .scan_bytes(id.to_string().as_bytes())
                .matches
                .is_empty()
        })
    }

    async fn try_write(
        &self,
        store: &mut StoreDraft,
        write: &Candidate,
        reads: &[Candidate],
        object: &mut LiveObject,
    ) -> Result<(), String> {
        let (factory, context) = (self.factory, &self.context);
        let describe = |draft: &RequestDraft, response: &Response| {
            format!(
                "{}: {}",
                context.model.operations[draft.operation].description, response.observation
            )
        };
        let (closes, deletes) = (context.list_closes(), context.list_deletes());
        store.reads.clear();
        if let Some(open) = context.draft_open() {
            let send = async |draft: &mut RequestDraft| {
                factory
                    .open_session(store, Some(draft), &closes, object)
                    .await
            };
            let (open, response) =
                send_with_repair(context, &open, Purpose::Open, send, |response| {
                    !response.is_rejected()
                })
                .await;
            if !response.is_success() {
                return Err(describe(&open, &response));
            }
            store.open = Some(open);
        } else if context.resource.session.is_some() {
            factory.open_session(store, None, &closes, object).await;
        }
        let session_entry = context
            .resource
            .session
            .as_ref()
            .map(|_| object.get_entry());

        let customize_entry = |entry: &mut LedgerEntry| {
            entry.removals.clone_from(&deletes);
            entry.reads = reads
                .iter()
                .filter_map(|read| read.forms.last().cloned())
                .take(MAX_TRIAL_READS)
                .collect();
        };
        let send = async |draft: &mut RequestDraft| {
            let mut trial = draft.clone().with_model_flag(context.resource.is_chat);
            let response = factory
                .write_object(store, &mut trial, object, customize_entry)
                .await;
            *draft = trial.with_model_flag(false);
            response
        };
        let (write, response) =
            send_with_repair(context, write, Purpose::Create, send, Response::is_success).await;
        if !response.is_success() {
            if let Some(entry) =
                session_entry.filter(|_| store.open.is_none() && response.is_rejected())
            {
                factory.ledger.mark_gone(entry);
            }
            return Err(describe(&write, &response));
        }
        store.write = write;
        self.find_first_reads(store, reads, object).await;
        if let Some(ask) = context.draft_own_ask(&store.write)
            && let Some((ask, _)) = self.try_read(&ask, Purpose::Ask, object).await
        {
            store.add_read("ask", ask);
        }
        if store.reads.is_empty() {
            factory.unread_resources.borrow_mut().push(store.resource);
            return Err("no read returned what was written".into());
        }
        self.find_removal(store, object, session_entry).await;
        Ok(())
    }

    /// Returns the form of `read` that returns one of the object's markers.
    pub async fn try_read(
        &self,
        read: &Candidate,
        purpose: Purpose,
        object: &LiveObject,
    ) -> Option<(RequestDraft, Response)> {
        let is_accepted =
            |response: &Response| response.is_success() && response.contains_any(&object.markers);
        let send = async |draft: &mut RequestDraft| {
            self.factory.send_draft(draft, &object.variables).await
        };
        let (draft, response) = send_with_repair(&self.context, read, purpose, send, |response| {
            is_accepted(response) || purpose == Purpose::Ask && response.is_success()
        })
        .await;
        is_accepted(&response).then_some((draft, response))
    }

    /// Adds the reads that return the object, with their paging.
    pub async fn add_reads(
        &self,
        store: &mut StoreDraft,
        reads: &[Candidate],
        object: &LiveObject,
    ) {
        let results = join_all(
            reads
                .iter()
                .map(|read| self.try_read(read, Purpose::Read, object)),
        )
        .await;
        for (candidate, (mut read, response)) in reads
            .iter()
            .zip(results)
            .filter_map(|(candidate, result)| Some((candidate, result?)))
        {
            let description = &self.context.model.operations[read.operation].description;
            let mut schema = Schema::infer(&response.json);
            schema.merge(&description.response_schema);
            // An object's own fields, such as `next`, are no paging.
            if !self.context.model.operations[read.operation].route.is_item {
                add_paging(&mut read, description, &schema);
            }
            if store.reads.len() < MAX_READ_PATHS
                && !store.reads.values().any(|known| *known == read)
            {
                store.add_read(&candidate.name, read);
            }
        }
    }

    /// Polls until a read returns the object, since a write may take time to become visible.
    async fn find_first_reads(
        &self,
        store: &mut StoreDraft,
        reads: &[Candidate],
        object: &LiveObject,
    ) {
        let mut lag = std::time::Duration::ZERO;
        for delay in POLL_DELAYS {
            tokio::time::sleep(delay).await;
            lag += delay;
            self.add_reads(
                store,
                if lag.is_zero() {
                    reads
                } else {
                    &reads[..reads.len().min(MAX_TRIAL_READS)]
                },
                object,
            )
            .await;
            if !store.reads.is_empty() || reads.is_empty() {
                break;
            }
        }
        store.has_lag = !lag.is_zero();
        store.settle_seconds =
            (lag.as_millis() > 500 && !store.reads.is_empty()).then(|| 3 * (lag.as_secs() + 1));
    }

    /// Removes the object, and keeps the requests that did so.
    async fn find_removal(
        &self,
        store: &mut StoreDraft,
        object: &LiveObject,
        session_entry: Option<usize>,
    ) {
        let (factory, remover) = (self.factory, self.factory.remover());
        let plain_reads = Vec::from_iter(
            store
                .reads
                .iter()
                .filter(|(_, read)| !read.uses_model())
                .map(|(name, read)| (name.clone(), read.clone())),
        );
        factory.ledger.update_entry(object.get_entry(), |entry| {
            entry.reads = plain_reads.iter().map(|(_, read)| read.clone()).collect();
            entry.state = if entry.state == EntryState::Stored && !entry.reads.is_empty() {
                EntryState::Read
            } else {
                entry.state
            };
        });
        let list_remaining = async || {
            let responses = join_all(
                plain_reads
                    .iter()
                    .map(|(_, read)| factory.send_draft(read, &object.variables)),
            )
            .await;
            Vec::from_iter(
                plain_reads
                    .iter()
                    .zip(responses)
                    .filter(|(_, response)| response.contains_any(&object.markers))
                    .map(|(read, _)| read),
            )
        };
        store.delete = remover.remove_entry(object.get_entry()).await;
        if let Some(session_entry) = session_entry {
            // A conversation usually keeps what a deleted turn said.
            if store.delete.is_some() && !list_remaining().await.is_empty() {
                store.delete = None;
            }
            store.close = remover.remove_entry(session_entry).await;
            store.delete = store
                .delete
                .take()
                .or(store.close.clone().filter(|_| store.open.is_none()));
        } else if store.delete.is_some() {
            for (name, read) in list_remaining().await {
                if has_listed_word(
                    &self.context.model.operations[read.operation]
                        .route
                        .list_words(),
                    RETENTION_NOUNS,
                ) && store.reads.len() > 1
                {
                    store.reads.shift_remove(name);
                }
            }
        }
    }

    /// Adds what takes time or a second object to find: searches whose index lags, cursors that only
    /// a full page has, and responses that cannot hold a marker.
    pub async fn find_late_reads(
        &self,
        store: &mut StoreDraft,
        object: &LiveObject,
        written_at: Instant,
    ) {
        let mut reads = self.context.list_reads();
        let is_known = |read: &Candidate| {
            store.reads.values().any(|known| {
                known.operation == read.operation()
                    && known.uses_variable("cue") == read.forms[0].uses_variable("cue")
            })
        };
        reads.retain(|read| !is_known(read));
        let (searches, others): (Vec<_>, Vec<_>) = reads
            .into_iter()
            .partition(|read| !self.context.uses_own_id(&read.forms[0]));
        let is_retained = |read: &Candidate| {
            has_listed_word(
                &self.context.model.operations[read.operation()]
                    .route
                    .list_words(),
                RETENTION_NOUNS,
            )
        };
        let searches = Vec::from_iter(searches.into_iter().filter(|read| {
            self.context.is_conventional_read(read) && !is_retained(read)
                || read.forms[0].uses_variable("cue")
        }));
        if !searches.is_empty() {
            tokio::time::sleep_until(written_at + POLL_DELAYS[4]).await;
            let known_count = store.reads.len();
            self.add_reads(store, &searches, object).await;
            store.has_lag |= store.reads.len() > known_count;
            store.settle_seconds = store
                .settle_seconds
                .or((store.reads.len() > known_count).then_some(10));
        }
        let is_unpaged = |read: &RequestDraft| {
            !read.options.contains_key("next")
                && crate::discovery::drafting::paging::has_cursor_field(
                    &self.context.model.operations[read.operation].description,
                )
        };
        let mut opaque_reads = Vec::new();
        for read in others.iter().filter(|read| !is_retained(read)) {
            let response = self
                .factory
                .send_draft(&read.forms[0], &object.variables)
                .await;
            let media_type = &self.context.model.operations[read.operation()]
                .description
                .response_media_type;
            let is_binary = str::from_utf8(&response.body).is_err()
                || response.body.contains(&0)
                || media_type.starts_with("audio/")
                || media_type.starts_with("image/");
            if response.is_success() && is_binary && !response.contains_any(&object.markers) {
                opaque_reads.push((read, response.body));
            }
        }
        if opaque_reads.is_empty() && !store.reads.values().any(is_unpaged)
            || self.factory.existing_data.is_guarded(store.resource)
        {
            return;
        }
        let Some(second) = self.factory.create_object(store, self.stores).await else {
            return;
        };
        for read in store.reads.values_mut().filter(|read| is_unpaged(read)) {
            let response = self
                .factory
                .send_draft(&with_single_item_pages(read), &second.variables)
                .await;
            add_paging(
                read,
                &self.context.model.operations[read.operation].description,
                &Schema::infer(&response.json),
            );
        }
        for (read, body) in opaque_reads {
            let get_body = async |variables: &Fields| {
                self.factory
                    .send_draft(&read.forms[0], variables)
                    .await
                    .body
            };
            if get_body(&object.variables).await == body
                && get_body(&second.variables).await != body
            {
                store.add_read(
                    &read.name,
                    read.forms[0].clone().with_option("opaque", true),
                );
            }
        }
        self.factory.remove_object(&second).await;
    }
}

fn with_single_item_pages(read: &RequestDraft) -> RequestDraft {
    let mut read = read.clone();
    let body = read
        .body
        .as_mut()
        .and_then(|(_, body)| body.as_object_mut());
    for (name, size) in read.query.iter_mut().chain(body.into_iter().flatten()) {
        if crate::catalog::names::is_listed(PAGE_SIZE_FIELDS, name) {
            *size = 1.into();
        }
    }
    read
}
