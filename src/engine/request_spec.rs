//! What one request addresses, and how it differs from a legitimate one.

use std::rc::Rc;

use uuid::Uuid;

use super::limiter::Priority;
use super::path_state::{PathState, is_parent_slot};
use crate::history::{Mutations, PrincipalId};
use crate::scenario::{Binding, Bindings, Fields};
use crate::transport::RequestOverrides;

pub struct Session {
    pub number: u32,
    pub owner: PrincipalId,
    /// `session`, and whatever `open` captured.
    pub slots: Fields,
}

/// A record or file.
pub struct StoredObject {
    pub owner: PrincipalId,
    /// `key`, and whatever the write captured.
    pub slots: Fields,
}

impl StoredObject {
    /// This object in the parent of `sibling`.
    pub fn with_parent_of(&self, sibling: &Self) -> Rc<Self> {
        let mut slots = self.slots.clone();
        let parent_slots = sibling
            .slots
            .iter()
            .filter(|(name, _)| is_parent_slot(name));
        slots.extend(parent_slots.map(|(name, id)| (name.clone(), id.clone())));
        Rc::new(Self {
            owner: self.owner,
            slots,
        })
    }
}

#[derive(Clone)]
pub struct RequestSpec {
    /// The principal whose credentials are sent.
    pub caller: PrincipalId,
    /// The principal whose tenant, actor and vars fill the slots.
    pub addressed: PrincipalId,
    /// If `None`, a new session is opened when the path needs one.
    pub session: Option<Rc<Session>>,
    pub object: Option<Rc<StoredObject>>,
    /// For a change under mixed ids, the request for the record that its innermost id names.
    pub innermost_record: Option<Rc<RequestSpec>>,
    pub cue: Rc<str>,
    pub wording: usize,
    /// If `None`, a new id is generated.
    pub request_id: Option<Uuid>,
    /// Take precedence over all other values. `namespace` is rendered from them unless they set it.
    pub slot_overrides: Bindings,
    pub overrides: RequestOverrides,
    /// In addition to those implied by the owners of the slots, the session and the object.
    pub mutations: Mutations,
    pub priority: Priority,
    pub keep_documents: bool,
    /// The sender compares the response with others, so it needs no other explanation.
    pub is_compared: bool,
    /// Its options may add data that no legitimate request gets, so the sweep checks the response.
    pub is_swept: bool,
    /// Set by the sender for a change that could reach real data, which is recorded but not sent.
    pub is_withheld: bool,
}

impl RequestSpec {
    /// A request by `caller` in its own scope, with no session, object or cue.
    pub fn for_own_scope(caller: PrincipalId) -> Self {
        Self {
            caller,
            addressed: caller,
            session: None,
            object: None,
            innermost_record: None,
            cue: "".into(),
            wording: 0,
            request_id: None,
            slot_overrides: Bindings::default(),
            overrides: RequestOverrides::default(),
            mutations: Mutations::NONE,
            priority: Priority::Job,
            keep_documents: false,
            is_compared: false,
            is_swept: false,
            is_withheld: false,
        }
    }

    /// The same request with the credentials of `caller`, in the scope of `caller`.
    pub fn with_caller(mut self, caller: PrincipalId) -> Self {
        (self.caller, self.addressed) = (caller, caller);
        self
    }

    pub fn with_scope_of(mut self, principal: PrincipalId) -> Self {
        self.addressed = principal;
        self
    }

    pub fn with_cue(mut self, cue: &Rc<str>) -> Self {
        self.cue = cue.clone();
        self
    }

    pub fn with_object(mut self, object: &Rc<StoredObject>) -> Self {
        self.object = Some(object.clone());
        self
    }

    pub fn with_priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    pub fn with_session(mut self, session: &Option<Rc<Session>>) -> Self {
        self.session.clone_from(session);
        self
    }

    pub fn with_wording(mut self, wording: usize) -> Self {
        self.wording = wording;
        self
    }

    pub fn with_slot(mut self, slot: &str, binding: impl Into<Binding>) -> Self {
        self.slot_overrides.set(slot.to_owned(), binding);
        self
    }

    pub fn with_overrides(mut self, change: impl FnOnce(&mut RequestOverrides)) -> Self {
        change(&mut self.overrides);
        self
    }

    pub fn with_mutations(mut self, mutations: Mutations) -> Self {
        self.mutations |= mutations;
        self
    }

    /// True if the object has every captured id that `path` needs.
    pub fn has_ids_for(&self, path: &PathState) -> bool {
        let has_slot = |slot: &String| {
            self.object
                .as_ref()
                .is_some_and(|object| object.slots.contains_key(slot))
        };
        path.iter_required_ids().all(has_slot)
    }
}

/// A version 4 UUID, without a system call for each.
pub fn generate_uuid() -> Uuid {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid()
}
