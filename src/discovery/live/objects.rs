//! Creates marked objects with their parents and sessions, each with its ledger entry.

use std::cell::{Cell, RefCell};

use serde_json::{Value, json};

use super::client::{Client, Response};
use super::existing_data::ExistingData;
use super::ledger::{EntryKind, EntryState, Ledger, LedgerEntry};
use super::removal::{POLL_DELAYS, Remover};
use crate::canary::{Marker, TenantDigest};
use crate::catalog::Schema;
use crate::discovery::drafting::request::RequestDraft;
use crate::discovery::drafting::response::{list_id_paths, select_id};
use crate::discovery::drafting::store::StoreDraft;
use crate::discovery::model::api::ApiModel;
use crate::history::Stop;
use crate::scenario::{Fields, value_to_text};

/// The last segment of a URL.
const LOCATION_PATTERN: &str = "([^/?]+)/?(?:\\?|$)";

/// An object in the target, or only its containers while it has not been written.
#[derive(Clone, Default)]
pub struct LiveObject {
    pub variables: Fields,
    pub markers: Vec<Marker>,
    /// The entries of its ancestors, its session and itself, oldest first.
    pub entries: Vec<usize>,
}

pub struct ObjectFactory<'a> {
    pub client: &'a Client,
    pub model: &'a ApiModel,
    pub ledger: &'a Ledger,
    pub existing_data: ExistingData,
    pub key_count: Cell<usize>,
    /// Those whose write succeeded, and was returned by no read.
    pub unread_resources: RefCell<Vec<usize>>,
}

impl<'a> ObjectFactory<'a> {
    pub fn remover(&self) -> Remover<'a> {
        Remover {
            client: self.client,
            ledger: self.ledger,
        }
    }

    /// Sends `draft` as the owner.
    pub async fn send_draft(&self, draft: &RequestDraft, variables: &Fields) -> Response {
        self.client
            .send_draft(self.existing_data.owner, draft, variables)
            .await
    }

    /// Sets new values for `canary` and `marker`, and returns their markers. The cue stays.
    pub fn renew_markers(&self, variables: &mut Fields) -> Vec<Marker> {
        let tenant = self.client.accounts[self.existing_data.owner]
            .principal
            .slots
            .get("tenant");
        let markers = [(); 2].map(|()| {
            Marker::generate(TenantDigest::from_tenant(
                &tenant.map(value_to_text).unwrap_or_default(),
            ))
        });
        markers
            .iter()
            .for_each(|marker| self.client.context.scanner.register_marker(*marker));
        let wording = &self.client.scenario().wording;
        let cue = value_to_text(
            variables
                .entry("cue")
                .or_insert_with(|| wording.next_cue().into()),
        )
        .into_owned();
        variables.insert("question".into(), wording.format_question(&cue, 0).into());
        variables.insert(
            "canary".into(),
            wording.format_sentence(&cue, markers[0]).into(),
        );
        variables.insert("marker".into(), markers[1].to_string().into());
        markers.to_vec()
    }

    pub fn generate_key(&self, is_uuid: bool) -> Value {
        self.key_count.update(|count| count + 1);
        match is_uuid {
            true => uuid::Uuid::new_v4().to_string().into(),
            false => format!("{}k{:04}", self.client.context.run_id, self.key_count.get()).into(),
        }
    }

    /// Starts an entry for an object of `store`.
    pub fn build_entry(&self, store: &StoreDraft, object: &LiveObject) -> LedgerEntry {
        let resource = &self.model.resources[store.resource];
        let reads = || {
            store
                .reads
                .values()
                .filter(|read| !read.uses_model() && !read.options.contains_key("opaque"))
        };
        let by_id = reads().find(|read| read.uses_variable(resource.get_id_variable()));
        let list = reads().find(|read| !read.uses_variable("id") && Some(*read) != by_id);
        LedgerEntry {
            store: store.name.clone(),
            account: self.existing_data.owner,
            collection: resource.collection.clone(),
            markers: object.markers.clone(),
            variables: object.variables.clone(),
            id_variable: resource.get_id_variable().into(),
            removals: store
                .delete
                .iter()
                .filter(|delete| delete.uses_variable(resource.get_id_variable()))
                .cloned()
                .collect(),
            reads: by_id.into_iter().chain(list).cloned().collect(),
            container: object.entries.last().copied(),
            ..LedgerEntry::default()
        }
    }

    pub fn build_session_entry(
        &self,
        store: &StoreDraft,
        closes: &[RequestDraft],
        object: &LiveObject,
    ) -> LedgerEntry {
        let session = self.model.resources[store.resource].session.as_ref();
        LedgerEntry {
            kind: EntryKind::Session,
            collection: session
                .map(|session| session.collection.clone())
                .unwrap_or_default(),
            id_variable: "session".into(),
            removals: closes.to_vec(),
            reads: Vec::new(),
            ..self.build_entry(store, object)
        }
    }

    /// Appends `entry`, and then sends the request that creates it, if it has one. It adds the
    /// entry and its id to `object`, and to `draft` the capture of that id.
    pub async fn send_creation(
        &self,
        entry: LedgerEntry,
        resource: Option<usize>,
        draft: Option<&mut RequestDraft>,
        object: &mut LiveObject,
    ) -> Response {
        let (name, collection) = (entry.id_variable.clone(), entry.collection.clone());
        let Ok(index) = self.ledger.append_entry(entry) else {
            self.client.pacer.monitor.stop(Stop::LedgerFailed);
            return Response::from_error(crate::history::TransportError::Stopped);
        };
        let Some(draft) = draft else {
            object.entries.push(index);
            return Response::default();
        };
        let response = self.send_draft(draft, &object.variables).await;
        if response.is_rejected() {
            self.ledger.mark_gone(index);
            return response;
        }
        object.entries.push(index);
        if !response.is_success() {
            return response;
        }
        let mut state = EntryState::Stored;
        // A chosen id needs no capture, and the id of the object that was copied is none.
        let is_new = |id: &Value| {
            !object
                .variables
                .iter()
                .any(|(other, value)| value == id && *other != "key" && *other != name)
        };
        let mut captures = list_id_paths(&Schema::infer(&response.json), &collection)
            .into_iter()
            .filter_map(|path| Some((select_id(&response.json, &path)?, json!(path))));
        let from_location = || {
            let id = regex::Regex::new(LOCATION_PATTERN)
                .ok()?
                .captures(response.location.as_ref()?.as_str()?)?[1]
                .into();
            Some((
                id,
                json!({ "header": "Location", "regex": LOCATION_PATTERN }),
            ))
        };
        let capture = captures
            .find(|(id, _)| is_new(id))
            .or_else(from_location)
            .filter(|_| name != "key" && !(name == "session" && draft.uses_variable("session")));
        if let Some((id, source)) = capture {
            if resource.is_some_and(|resource| self.existing_data.has_id(resource, &id)) {
                state = EntryState::Merged;
                self.client.pacer.monitor.stop(Stop::ExistingData);
            }
            draft
                .options
                .insert("capture".into(), json!({ &name: source }));
            object.variables.insert(name, id);
        }
        self.ledger.update_entry(index, |entry| {
            (entry.state, entry.variables) = (state, object.variables.clone())
        });
        if let Some(resource) = resource {
            self.existing_data
                .check_eviction(self.client, self.model, resource)
                .await;
        }
        response
    }

    /// Adds a new session to `object`. Without `open`, it only chooses an id.
    pub async fn open_session(
        &self,
        store: &StoreDraft,
        open: Option<&mut RequestDraft>,
        closes: &[RequestDraft],
        object: &mut LiveObject,
    ) -> Response {
        object.variables.remove("session");
        if open
            .as_ref()
            .is_none_or(|open| open.uses_variable("session"))
        {
            object
                .variables
                .insert("session".into(), self.generate_key(true));
        }
        let container = (self.model.resources[store.resource].session.as_ref())
            .and_then(|session| session.container);
        self.send_creation(
            self.build_session_entry(store, closes, object),
            container,
            open,
            object,
        )
        .await
    }

    /// Creates the parent of a new object of `store`, with its ancestors.
    pub async fn create_parent(
        &self,
        store: &StoreDraft,
        stores: &[StoreDraft],
    ) -> Option<LiveObject> {
        let mut object = LiveObject::default();
        object.variables.extend(
            store
                .namespace
                .clone()
                .map(|namespace| ("namespace".to_owned(), namespace)),
        );
        if let Some(parent) = store.ancestors.first() {
            let parent_store = stores.iter().find(|store| store.resource == *parent)?;
            let parent = Box::pin(self.create_object(parent_store, stores)).await?;
            object
                .variables
                .extend(prefix_ids("parent", &parent.variables));
            object.entries = parent.entries;
        }
        Some(object)
    }

    /// Writes new markers with `write`, in the containers that `object` has.
    pub async fn write_object(
        &self,
        store: &StoreDraft,
        write: &mut RequestDraft,
        object: &mut LiveObject,
        customize_entry: impl Fn(&mut LedgerEntry),
    ) -> Response {
        object.variables.remove("id");
        object.markers = self.renew_markers(&mut object.variables);
        object
            .variables
            .insert("key".into(), self.generate_key(write.has_uuid_key));
        let mut entry = self.build_entry(store, object);
        customize_entry(&mut entry);
        let response = self
            .send_creation(entry, Some(store.resource), Some(write), object)
            .await;
        match &write.next_step {
            Some(step)
                if response.is_success()
                    && self
                        .remover()
                        .check_ownership(object.get_entry(), step)
                        .await =>
            {
                self.send_draft(step, &object.variables).await
            }
            _ => response,
        }
    }

    /// Creates an object of a verified store. What a failure leaves is removed at the end.
    pub async fn create_object(
        &self,
        store: &StoreDraft,
        stores: &[StoreDraft],
    ) -> Option<LiveObject> {
        let mut object = self.create_parent(store, stores).await?;
        if store.write.uses_variable("session") {
            let closes = Vec::from_iter(store.close.clone());
            self.open_session(store, store.open.clone().as_mut(), &closes, &mut object)
                .await
                .is_success()
                .then_some(())?;
        }
        self.write_object(store, &mut store.write.clone(), &mut object, |_| {})
            .await
            .is_success()
            .then_some(())?;
        let slowest_read = store
            .reads
            .values()
            .rfind(|read| !read.uses_model() && !read.options.contains_key("opaque"));
        for (delay, read) in POLL_DELAYS
            .into_iter()
            .filter_map(|delay| Some((delay, slowest_read.filter(|_| store.has_lag)?)))
        {
            tokio::time::sleep(delay).await;
            if self
                .send_draft(read, &object.variables)
                .await
                .contains_any(&object.markers)
            {
                break;
            }
        }
        Some(object)
    }

    pub async fn remove_object(&self, object: &LiveObject) {
        self.remover().remove_entries(&object.entries).await;
    }
}

impl LiveObject {
    /// The object's own entry.
    pub fn get_entry(&self) -> usize {
        self.entries.last().copied().unwrap_or_default()
    }
}

/// Returns the ids among `variables`, each under `prefix`.
pub fn prefix_ids(prefix: &str, variables: &Fields) -> Fields {
    let ids = variables
        .iter()
        .filter(|(name, _)| matches!(name.rsplit('.').next(), Some("id" | "key" | "session")));
    ids.map(|(name, id)| (format!("{prefix}.{name}"), id.clone()))
        .collect()
}
