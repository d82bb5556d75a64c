//! One principal of the sweep, with its canaries and its value of each identifier.

use std::collections::HashMap;
use std::rc::Rc;

use indexmap::IndexMap;
use memchr::memmem;
use serde_json::Value;

use super::identifiers::{FoundId, IdentifierId, IdentifierTable, Origin};
use super::samples::MARKER_PREFIX;
use crate::engine::{Canary, JobContext, PARENT_PREFIX, RunContext};
use crate::history::{PrincipalId, StoreId};

/// A shorter id also occurs by chance.
pub const MIN_DISTINCT_LENGTH: usize = 12;

#[derive(Clone)]
pub struct Party {
    pub principal: PrincipalId,
    pub canaries: IndexMap<StoreId, Rc<Canary>>,
    pub values: HashMap<IdentifierId, Value>,
}

fn iter_slots(canary: &Canary) -> impl Iterator<Item = (&String, &Value)> {
    let session = canary.session.iter().flat_map(|session| &session.slots);
    session.chain(&canary.object.slots)
}

/// The ids that name `canary` itself, and that are too long to occur by chance.
fn iter_distinct_ids(canary: &Canary) -> impl Iterator<Item = &str> {
    (iter_slots(canary))
        .filter(|(name, _)| !name.starts_with(PARENT_PREFIX))
        .filter_map(|(_, value)| value.as_str())
        .filter(|id| id.len() >= MIN_DISTINCT_LENGTH)
}

impl Party {
    pub fn new(principal: PrincipalId) -> Self {
        Self {
            principal,
            canaries: IndexMap::new(),
            values: HashMap::new(),
        }
    }

    /// Sets the values that need no response.
    pub fn load_slots(&mut self, run: &RunContext, table: &IdentifierTable) {
        let principal_slots = run.get_principal(self.principal).slots.borrow();
        for (id, key, _) in table.iter() {
            let value = match (&key.origin, key.store) {
                (Origin::Constant(value), _) => Some(value),
                (Origin::Slot(slot), None) => principal_slots.get(slot),
                (Origin::Slot(slot), Some(store)) => (self.canaries.get(&store))
                    .and_then(|canary| iter_slots(canary).find(|(name, _)| *name == slot))
                    .map(|(_, value)| value),
                (Origin::Field { .. }, _) => None,
            };
            let is_scalar = |value: &&Value| value.is_string() || value.is_number();
            (self.values).extend(value.filter(is_scalar).map(|value| (id, value.clone())));
        }
    }

    /// Sets the values of those of `found` that `table` knows and this party lacks.
    pub fn add_values(&mut self, table: &IdentifierTable, found: Vec<FoundId>) {
        for FoundId { key, value, .. } in found {
            if let Some(id) = table.find(&key) {
                self.values.entry(id).or_insert(value);
            }
        }
    }

    /// The store whose canary `text` holds or names. `preferred` wins a tie.
    pub fn find_store_in(&self, text: &str, preferred: Option<StoreId>) -> Option<StoreId> {
        let rank = |(store, canary): (&StoreId, &Rc<Canary>)| {
            let has_text = text.contains(&*canary.cue) || text.contains(&canary.marker.to_string());
            (has_text || iter_distinct_ids(canary).any(|id| text.contains(id))).then_some((
                has_text,
                Some(*store) == preferred,
                *store,
            ))
        };
        let best = self.canaries.iter().filter_map(rank).max();
        best.map(|(.., store)| store)
    }

    /// True if `bodies` hold the id of the principal or of a canary, and `sent_texts` do not.
    pub fn is_named_in(&self, run: &RunContext, bodies: &[Vec<u8>], sent_texts: &[String]) -> bool {
        let slots = run.get_principal(self.principal).slots.borrow();
        let actor = slots.get("actor").and_then(Value::as_str);
        let ids = self
            .canaries
            .values()
            .flat_map(|canary| iter_distinct_ids(canary));
        (ids.map(|id| (id, id.to_owned())))
            .chain(actor.map(|actor| (actor, format!("\"{actor}\""))))
            .filter(|(id, _)| !sent_texts.iter().any(|sent| sent.contains(id)))
            .any(|(_, needle)| {
                (bodies.iter()).any(|body| memmem::find(body, needle.as_bytes()).is_some())
            })
    }

    /// False if `text` holds any part of a marker, except the label of one of the canaries.
    pub fn may_send(&self, job: &JobContext, text: &str) -> bool {
        let labels = self
            .canaries
            .values()
            .filter_map(|canary| job.controls.find_label(canary));
        let text = labels.fold(text.to_owned(), |text, label| {
            let label = label.to_string();
            text.replace(&label, "").replace(&label.to_lowercase(), "")
        });
        !text.to_uppercase().contains(&format!("{MARKER_PREFIX}-"))
            && !job.run.contains_marker(&text)
    }
}
