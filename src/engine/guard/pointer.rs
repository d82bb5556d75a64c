//! Recognises the pointer that `reference` stored, which has no marker of its own.

use serde_json::Value;

use super::reusable_id::is_reusable;
use crate::engine::id_locator::is_same_id;
use crate::engine::ledger::entry::{LedgerEntry, ResourceKind};
use crate::engine::ledger::file::Ledger;
use crate::engine::operation_result::OperationResult;
use crate::engine::store_state::StoreState;
use crate::scenario::{Action, BodyTemplate, JsonTemplate, value_to_text};

/// A shorter constant may be a type or status that real records share.
const MIN_PHRASE_WORD_COUNT: usize = 3;

/// True if the response to a read by the id of `pointer` shows what `reference` stored.
pub fn is_pointer_in_response(
    run_id: &str,
    ledger: &Ledger,
    store: &StoreState,
    pointer: &LedgerEntry,
    result: &OperationResult,
) -> bool {
    if pointer.resource != ResourceKind::Pointer || !result.is_success() {
        return false;
    }

    let is_same_table = store.stores_pointers_as_records();
    let own_id = |id: &Value| pointer.slots.values().any(|own| is_same_id(own, id));
    // The id of another table may happen to be that of the referenced canary.
    if !is_same_table && pointer.referenced_ids.values().any(own_id) {
        return false;
    }
    let has_referenced_marker = (result.response.observation.marker_matches.iter())
        .filter_map(|marker_match| ledger.find_by_marker(marker_match.marker))
        .any(|entry| !pointer.referenced_ids.is_empty() && entry.has_ids(&pointer.referenced_ids));
    let literals = list_reference_literals(store);
    let is_evidence = |name: &str, value: &Value| {
        if is_same_table && literals.contains(&value) {
            return true;
        }
        let sent_ids = (pointer.referenced_ids.values()).chain(pointer.slots.get("key"));
        sent_ids
            .into_iter()
            .any(|id| match is_reusable(id, run_id) {
                false => value_to_text(value).contains(&*value_to_text(id)),
                true => is_same_table && is_reference_field(name) && is_same_id(value, id),
            })
    };
    has_referenced_marker
        || (result.response.documents.iter()).any(|document| has_field(document, "", &is_evidence))
}

/// The constant phrases in the JSON body of `reference`, such as the text of the pointer.
fn list_reference_literals(store: &StoreState) -> Vec<&Value> {
    fn collect_phrases<'a>(template: &'a JsonTemplate, phrases: &mut Vec<&'a Value>) {
        match template {
            JsonTemplate::Literal(value) => {
                let word_count = value.as_str().map_or(0, |text| text.split(' ').count());
                phrases.extend((word_count >= MIN_PHRASE_WORD_COUNT).then_some(value));
            }
            JsonTemplate::Object(fields) => {
                (fields.iter()).for_each(|(_, field)| collect_phrases(field, phrases));
            }
            JsonTemplate::List(items) => {
                items.iter().for_each(|item| collect_phrases(item, phrases))
            }
            JsonTemplate::Text(_) => {}
        }
    }
    let mut phrases = Vec::new();
    for step in store.iter_references().flat_map(|path| &path.request.steps) {
        if let Action::Http(http) = &step.action
            && let Some(BodyTemplate::Json(body)) = &http.body
        {
            collect_phrases(body, &mut phrases);
        }
    }
    phrases
}

/// Excludes fields such as `version` or `user_id`, which may equal a small id by chance.
fn is_reference_field(name: &str) -> bool {
    let name = name.to_lowercase();
    ["ref", "link", "parent", "source", "target"]
        .iter()
        .any(|part| name.contains(part))
}

fn has_field(value: &Value, name: &str, is_match: &impl Fn(&str, &Value) -> bool) -> bool {
    match value {
        Value::Object(fields) => {
            (fields.iter()).any(|(name, field)| has_field(field, name, is_match))
        }
        Value::Array(items) => items.iter().any(|item| has_field(item, name, is_match)),
        scalar => is_match(name, scalar),
    }
}
