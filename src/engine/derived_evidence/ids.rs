//! Finds the unguessable ids and keys of other principals' canaries in a response.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_json::Value;

use super::sent_values::SentValues;
use crate::engine::guard::reusable_id::is_reusable;
use crate::engine::path_state::PathState;
use crate::engine::request_spec::RequestSpec;
use crate::engine::run_context::RunContext;
use crate::engine::store_state::StoreState;
use crate::history::{CanaryId, Mutations, Operation, OperationRole, PrincipalId, StoreId};
use crate::transport::CallResult;

const MIN_TOKEN_LENGTH: usize = 8;

struct CanaryIdentifier {
    canary: CanaryId,
    slot: String,
    text: String,
    /// The token of the canary's `key`, from which the target may have derived this id.
    key_token: Option<Vec<u8>>,
}

#[derive(Default)]
struct Registry {
    /// By the last token of each id. `None` once a write has returned it to a second principal.
    identifiers: HashMap<Vec<u8>, Option<CanaryIdentifier>>,
    first_values: HashMap<(StoreId, PrincipalId, String), String>,
    /// The slots whose value belongs to one object, unlike the id of a workspace or a model.
    object_slots: HashSet<(StoreId, String)>,
}

pub struct IdDetector {
    run: Rc<RunContext>,
    sent_values: SentValues,
    registry: RefCell<Registry>,
}

/// The alphanumeric runs of `bytes` that may be part of a random id.
fn iter_tokens(bytes: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    let runs = bytes.split(|byte| !byte.is_ascii_alphanumeric());
    runs.filter(|run| {
        run.len() >= MIN_TOKEN_LENGTH
            && run.iter().any(u8::is_ascii_digit)
            && run.iter().any(u8::is_ascii_alphabetic)
    })
}

fn find_last_token(id: &Value) -> Option<Vec<u8>> {
    Some(iter_tokens(id.as_str()?.as_bytes()).next_back()?.to_vec())
}

/// True if the scenario itself implies that `slot` names one object of `store`.
fn is_declared_id(store: &StoreState, slot: &str) -> bool {
    match slot {
        "key" => true,
        "session" => store.has_caller_chosen_sessions(),
        _ => (store.delete.iter()).any(|delete| delete.object_slots == [slot]),
    }
}

impl IdDetector {
    pub fn new(run: Rc<RunContext>) -> Self {
        Self {
            run,
            sent_values: SentValues::default(),
            registry: RefCell::default(),
        }
    }

    /// Call it before the request is sent, since another response may echo it first.
    pub fn record_request(&self, sender: PrincipalId, texts: &[&str]) {
        let history = self.run.history();
        for token in texts.iter().flat_map(|text| iter_tokens(text.as_bytes())) {
            self.sent_values.add_value(&history, sender, token);
        }
    }

    /// Learns the ids from a write. For a read, returns the canaries whose ids the response holds,
    /// although its caller is outside their audience and has never sent those ids.
    pub fn inspect_response(
        &self,
        operation: &Operation,
        path: &PathState,
        spec: &RequestSpec,
        response: &CallResult,
    ) -> Vec<CanaryId> {
        if !path.is_read {
            self.retire_shared_ids(operation.caller, response);
            if let OperationRole::Seed(canary) = operation.role {
                self.register_ids(canary, path, spec, response);
            }
            return Vec::new();
        }
        // A replayed cursor may encode an id, and a managed service names each record's owner.
        if operation.mutations.contains(Mutations::REPLAY) || path.is_managed {
            return Vec::new();
        }
        let (registry, mut canaries) = (self.registry.borrow(), Vec::new());
        for body in &response.bodies {
            for token in iter_tokens(body) {
                if let Some(Some(id)) = registry.identifiers.get(token)
                    && self.is_evidence(&registry, id, token, path, operation.caller)
                    && !canaries.contains(&id.canary)
                    && memchr::memmem::find(body, id.text.as_bytes()).is_some()
                {
                    canaries.push(id.canary);
                }
            }
        }
        canaries
    }

    fn is_evidence(
        &self,
        registry: &Registry,
        id: &CanaryIdentifier,
        token: &[u8],
        path: &PathState,
        reader: PrincipalId,
    ) -> bool {
        let history = self.run.history();
        let (owner, store) = (history[id.canary].owner, history[id.canary].store);
        let store = self.run.get_store_by_id(store);
        // Whoever may read the canary on any path may know its id.
        let mut scopes = (store.iter_all_reads().map(|read| &read.scope)).chain([&path.scope]);
        scopes.all(|scope| {
            history[reader]
                .find_boundary(&history[owner], scope)
                .is_some()
        }) && registry.object_slots.contains(&(store.id, id.slot.clone()))
            && !history.grants.iter().any(|grant| grant.peer == reader)
            && !(id.key_token.as_deref().into_iter().chain([token]))
                .any(|token| (self.sent_values).may_be_echoed(&history, reader, owner, token))
    }

    fn retire_shared_ids(&self, caller: PrincipalId, response: &CallResult) {
        let (history, mut registry) = (self.run.history(), self.registry.borrow_mut());
        for token in response.captures.values().filter_map(find_last_token) {
            if let Some(known) = registry.identifiers.get_mut(&token) {
                known.take_if(|id| history[id.canary].owner != caller);
            }
        }
    }

    fn register_ids(
        &self,
        canary: CanaryId,
        write: &PathState,
        spec: &RequestSpec,
        response: &CallResult,
    ) {
        let (store, registry) = (self.run.get_store(write), &mut *self.registry.borrow_mut());
        let object = spec
            .object
            .iter()
            .flat_map(|object| object.slots.get("key"));
        let key = object.last().filter(|_| write.uses_variable("key"));
        let session = spec
            .session
            .iter()
            .filter(|_| write.uses_variable("session"));
        let session = session.filter_map(|session| session.slots.get("session"));
        let captures = write.request.iter_captures().filter(|found| !found.is_url);
        let ids = (key.map(|id| ("key", id)).into_iter())
            .chain(session.map(|id| ("session", id)))
            .chain(captures.filter_map(|found| {
                Some((found.name.as_str(), response.captures.get(&found.name)?))
            }));
        for (slot, id) in ids.filter(|(_, id)| !is_reusable(id, &self.run.run_id)) {
            let (Some(text), Some(token)) = (id.as_str(), find_last_token(id)) else {
                continue;
            };
            let first_value = (registry.first_values)
                .entry((store.id, spec.caller, slot.to_owned()))
                .or_insert_with(|| text.to_owned());
            if first_value != text || is_declared_id(store, slot) {
                registry.object_slots.insert((store.id, slot.to_owned()));
            }
            let identifier = CanaryIdentifier {
                canary,
                slot: slot.to_owned(),
                text: text.to_owned(),
                key_token: key.and_then(find_last_token),
            };
            let known = registry
                .identifiers
                .entry(token)
                .or_insert(Some(identifier));
            known.take_if(|id| self.run.history()[id.canary].owner != spec.caller);
        }
    }
}
