//! Finds the ids in a legitimate response, and the canary that each goes with.

use std::collections::HashSet;

use serde_json::Value;

use super::identifiers::{FoundId, IdentifierKey, Origin};
use super::nouns::{ACTOR_NOUNS, TENANT_NOUNS, split_field_name, to_noun};
use super::party::Party;
use crate::catalog::names::{is_field_name, is_id_name, is_listed, normalize_name, split_words};
use crate::engine::JobContext;
use crate::history::StoreId;

const MAX_DEPTH: usize = 8;
const MAX_ELEMENTS: usize = 200;
const MAX_FOUND_IDS: usize = 100;
const MAX_ID_LENGTH: usize = 200;
const MAX_PARSED_BYTES: usize = 2 << 20;
/// Fields, other than `*_id`, by which a route may name a record.
const ID_FIELDS: &str = "slug key handle ref version revision sha hash digest checksum username";
/// Keys that wrap a record and do not say what it is.
const ENVELOPE_KEYS: &str = "data item items result results value values record records entry \
    entries hits node nodes edges rows objects info payload body response metadata meta content";
/// Whoever holds such a value is meant to have access, so sending it to a prober proves nothing.
const CAPABILITY_WORDS: &str = "token secret password signature sig credential apikey share shared \
    link invite invitation public";

/// What is known of a JSON value from the request and from its ancestors.
#[derive(Clone)]
pub struct RecordContext {
    pub store: Option<StoreId>,
    pub noun: String,
    /// The value is a canary's record, or a part of it.
    pub is_private: bool,
}

pub struct Harvester<'a> {
    pub job: &'a JobContext,
    pub party: &'a Party,
    /// The normalized names of the inputs that some operation requires or filters by.
    pub input_names: &'a HashSet<String>,
}

/// The JSON documents of a body: the whole of it, or its lines or events.
pub fn parse_documents(body: &[u8]) -> Vec<Value> {
    if body.len() > MAX_PARSED_BYTES {
        return Vec::new();
    }
    serde_json::from_slice(body)
        .map(|document| vec![document])
        .unwrap_or_else(|_| {
            (body.split(|byte| *byte == b'\n'))
                .filter_map(|line| {
                    serde_json::from_slice(line.strip_prefix(b"data:").unwrap_or(line)).ok()
                })
                .take(MAX_ELEMENTS)
                .collect()
        })
}

impl Harvester<'_> {
    /// Returns the first value of each kind.
    pub fn find_ids(&self, bodies: &[Vec<u8>], context: &RecordContext) -> Vec<FoundId> {
        let mut found = Vec::new();
        for document in bodies.iter().flat_map(|body| parse_documents(body)) {
            self.visit_value(&document, "", context, 0, &mut found);
        }
        found
    }

    fn visit_value(
        &self,
        value: &Value,
        name: &str,
        context: &RecordContext,
        depth: usize,
        found: &mut Vec<FoundId>,
    ) {
        if depth > MAX_DEPTH || found.len() >= MAX_FOUND_IDS || is_capability(name) {
            return;
        }
        match value {
            Value::Object(fields) => {
                let mut context = context.clone();
                if !name.is_empty() && !is_listed(ENVELOPE_KEYS, name) && is_field_name(name) {
                    context.noun = to_noun(name);
                }
                let (scalars, containers): (Vec<_>, Vec<_>) =
                    (fields.iter()).partition(|(_, field)| !field.is_object() && !field.is_array());
                for (name, field) in scalars.into_iter().chain(containers) {
                    self.visit_value(field, name, &context, depth + 1, found);
                }
            }
            Value::Array(elements) => {
                let elements = &elements[..elements.len().min(MAX_ELEMENTS)];
                for element in elements.iter().filter(|element| element.is_object()) {
                    let store = self
                        .party
                        .find_store_in(&element.to_string(), context.store);
                    if store.is_some() {
                        let context = RecordContext {
                            store,
                            is_private: true,
                            noun: context.noun.clone(),
                        };
                        self.visit_value(element, name, &context, depth + 1, found);
                    }
                }
                if let Some(first) = elements.first() {
                    self.visit_value(first, name, context, depth + 1, found);
                }
            }
            scalar if self.is_id(name, scalar) => add_id(name, scalar, context, found),
            _ => {}
        }
    }

    fn is_id(&self, name: &str, value: &Value) -> bool {
        let is_usable = match value {
            // A marker leaves the harness only in its owner's write.
            Value::String(text) => {
                (1..=MAX_ID_LENGTH).contains(&text.len()) && self.party.may_send(self.job, text)
            }
            other => other.is_u64(),
        };
        let is_account = |list| is_listed(list, name);
        is_usable
            && is_field_name(name)
            && (is_id_name(name)
                || is_listed(ID_FIELDS, name)
                || [ACTOR_NOUNS, TENANT_NOUNS].into_iter().any(is_account)
                || self.input_names.contains(&normalize_name(name)))
    }
}

pub fn is_capability(name: &str) -> bool {
    let words = split_words(name);
    let pairs = words.windows(2).map(<[String]>::concat);
    (words.iter().cloned().chain(pairs)).any(|word| is_listed(CAPABILITY_WORDS, &to_noun(&word)))
}

fn add_id(name: &str, value: &Value, context: &RecordContext, found: &mut Vec<FoundId>) {
    let noun = split_field_name(name)
        .0
        .unwrap_or_else(|| context.noun.clone());
    // The `key` of a key is a secret.
    if is_capability(&noun) || name == "key" && noun.ends_with("key") {
        return;
    }
    let is_account = is_listed(ACTOR_NOUNS, &noun) || is_listed(TENANT_NOUNS, &noun);
    let key = IdentifierKey {
        store: context.store.filter(|_| !is_account),
        origin: Origin::Field {
            noun,
            name: normalize_name(name),
        },
    };
    if found.iter().all(|known| known.key != key) {
        found.push(FoundId {
            is_private: context.is_private && key.store.is_some(),
            key,
            value: value.clone(),
            field_name: name.into(),
            record_noun: context.noun.clone(),
        });
    }
}
