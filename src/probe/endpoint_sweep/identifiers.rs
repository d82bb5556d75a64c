//! The kinds of id that each principal has, and how well each fits an input.

use indexmap::IndexMap;
use serde_json::Value;

use super::inputs::{Input, Role};
use super::nouns::{
    EQUAL_SCORE, SYNONYM_SCORE, list_path_nouns, score_nouns, split_field_name, to_noun,
};
use crate::catalog::names::normalize_name;
use crate::engine::{PARENT_PREFIX, StoreState};
use crate::history::StoreId;
use crate::scenario::Action;

/// From this score on, the names of an input and an identifier match.
pub const MIN_MATCH_SCORE: i32 = SYNONYM_SCORE - 1;
const MAX_IDENTIFIERS: usize = 2000;

/// An index into [`IdentifierTable`].
pub type IdentifierId = usize;

/// Equal for the corresponding values of two principals.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IdentifierKey {
    /// The store whose canary it goes with. `None` for an account's or the target's own ids.
    pub store: Option<StoreId>,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// A slot of the canary, or without a store, of the principal.
    Slot(String),
    /// A value that the scenario's requests contain.
    Constant(Value),
    /// A field of a response, in a record of the kind `noun`.
    Field { noun: String, name: String },
}

#[derive(Clone, Debug, Default)]
pub struct Identifier {
    pub nouns: Vec<String>,
    /// The normalized names of the fields and parameters in which it was seen.
    pub field_names: Vec<String>,
    /// It names the canary or a part of it, so the scope of its store applies.
    pub is_private: bool,
}

impl Identifier {
    /// Adds a name under which the API knows the value, and the noun of the record that holds it.
    pub fn add_name(&mut self, field_name: &str, record_nouns: &[String]) {
        let nouns = match split_field_name(field_name).0 {
            Some(noun) => vec![noun],
            None => record_nouns.to_vec(),
        };
        for (list, names) in [
            (&mut self.nouns, nouns),
            (&mut self.field_names, vec![normalize_name(field_name)]),
        ] {
            for name in names {
                if !list.contains(&name) {
                    list.push(name);
                }
            }
        }
    }
}

/// An id in a response.
pub struct FoundId {
    pub key: IdentifierKey,
    pub value: Value,
    pub field_name: String,
    pub record_noun: String,
    pub is_private: bool,
}

#[derive(Default)]
pub struct IdentifierTable(IndexMap<IdentifierKey, Identifier>);

impl IdentifierTable {
    pub fn iter(&self) -> impl Iterator<Item = (IdentifierId, &IdentifierKey, &Identifier)> {
        (self.0.iter().enumerate()).map(|(id, (key, identifier))| (id, key, identifier))
    }

    pub fn get(&self, id: IdentifierId) -> (&IdentifierKey, &Identifier) {
        self.0.get_index(id).expect("an id is never removed")
    }

    pub fn get_mut(&mut self, id: IdentifierId) -> &mut Identifier {
        &mut self.0[id]
    }

    pub fn find(&self, key: &IdentifierKey) -> Option<IdentifierId> {
        self.0.get_index_of(key)
    }

    /// Returns `None` if the table is full.
    pub fn find_or_insert(&mut self, key: IdentifierKey) -> Option<IdentifierId> {
        self.find(&key).or_else(|| {
            (self.0.len() < MAX_IDENTIFIERS)
                .then(|| self.0.insert_full(key, Identifier::default()).0)
        })
    }

    /// Adds a slot under its own name. A generic name, such as `id`, stands for `nouns`.
    pub fn add_slot(&mut self, store: Option<StoreId>, slot: &str, nouns: &[String]) {
        let origin = Origin::Slot(slot.into());
        if let Some(id) = self.find_or_insert(IdentifierKey { store, origin }) {
            let name = slot.rsplit('.').next().unwrap_or(slot);
            let identifier = self.get_mut(id);
            identifier.add_name(name, nouns);
            if name == "session" {
                identifier.add_name("id", nouns);
            }
            identifier.is_private = store.is_some() && !slot.starts_with(PARENT_PREFIX);
        }
    }

    /// How well the names of `input` and of identifier `id` match. `mode_noun` is the value of a
    /// required enumeration, which may say what kind of object the request names.
    pub fn score(&self, id: IdentifierId, input: &Input, mode_noun: Option<&str>) -> i32 {
        let (key, identifier) = self.get(id);
        let has_same_name = identifier.field_names.contains(&input.normalized_name);
        let nouns = input.nouns.iter().map(String::as_str).chain(mode_noun);
        let noun_score = (nouns.enumerate())
            .flat_map(|(index, noun)| {
                let penalty = i32::from(index > 0);
                (identifier.nouns.iter()).map(move |other| score_nouns(noun, other) - penalty)
            })
            .max()
            .unwrap_or(0);
        let has_id_name = (identifier.field_names.iter())
            .any(|name| name.ends_with(input.suffix.as_deref().unwrap_or("id")));
        let is_slot = matches!(key.origin, Origin::Slot(_));
        match has_same_name && input.has_noun {
            true => EQUAL_SCORE + 2 + i32::from(is_slot),
            // A value such as a model's name fits only the inputs of the same name.
            false if !is_slot && !has_id_name => noun_score.min(SYNONYM_SCORE) - 1,
            // `category` is no id, although it may match the noun of one.
            false if input.role == Role::Other && noun_score < SYNONYM_SCORE => 0,
            false => noun_score.max(0) + i32::from(has_id_name) + i32::from(is_slot),
        }
    }
}

/// The nouns of a store's objects: its name, and the collection to which it writes.
pub fn list_store_nouns(store: &StoreState) -> Vec<String> {
    let url = match store.write.request.steps.last().map(|step| &step.action) {
        Some(Action::Http(http)) => http.endpoint.url.to_pattern(|_| "\0".into()),
        _ => String::new(),
    };
    let path = url
        .split('?')
        .next()
        .and_then(|url| url.splitn(4, '/').nth(3));
    let collection = list_path_nouns(path.unwrap_or_default())
        .into_iter()
        .take(1);
    collection.chain([to_noun(&store.name)]).collect()
}
