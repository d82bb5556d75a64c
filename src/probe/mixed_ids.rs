//! Requests that name several ids, of which only some are the owner's.

use std::rc::Rc;

use serde_json::Value;

use crate::engine::{
    Canary, PathState, RequestSpec, StoreState, StoredObject, is_parent_slot, parse_counter,
};
use crate::scenario::value_to_text;

pub const AMBIGUOUS_IDS: &str = "the ids may be counted within each parent or scope, so a change under mixed ids could reach a record that the run did not create";
const SESSION: &str = "session";
/// A shorter non-numeric id may be a name, which can repeat in another scope.
const MIN_RANDOM_ID_LENGTH: usize = 8;

/// The ids by which `path` names an object, including its session.
fn list_id_slots(path: &PathState) -> Vec<&str> {
    let session = (path.names_object() && path.uses_variable(SESSION)).then_some(SESSION);
    let object_slots = path.object_slots.iter().map(String::as_str);
    session.into_iter().chain(object_slots).collect()
}

/// The sets of slots to take from the owner: each id alone, and all but each id.
pub fn list_swaps(path: &PathState) -> Vec<Vec<&str>> {
    let slots = list_id_slots(path);
    let mut swaps = Vec::new();
    if slots.len() > 1 {
        swaps.extend(slots.iter().map(|slot| vec![*slot]));
    }
    if slots.len() > 2 {
        let all_except = |kept: &&str| slots.iter().copied().filter(|slot| slot != kept).collect();
        swaps.extend(slots.iter().map(all_except));
    }
    swaps
}

/// The prober's request for `own`, with the `swapped_slots` of `target`.
pub fn build_mixed_spec(own: &Canary, target: &Canary, swapped_slots: &[&str]) -> RequestSpec {
    let mut object = StoredObject {
        owner: own.owner,
        slots: own.object.slots.clone(),
    };
    for (slot, id) in &target.object.slots {
        if swapped_slots.contains(&slot.as_str()) {
            object.owner = target.owner;
            object.slots.insert(slot.clone(), id.clone());
        }
    }
    let session_source = if swapped_slots.contains(&SESSION) {
        target
    } else {
        own
    };
    RequestSpec {
        object: Some(Rc::new(object)),
        ..RequestSpec::for_own_scope(own.owner).with_session(&session_source.session)
    }
}

/// Like [`build_mixed_spec`], for an update or delete, which is sent only while its innermost id
/// holds a marker.
pub fn build_mixed_change(
    store: &StoreState,
    path: &PathState,
    own: &Canary,
    target: &Canary,
    swapped_slots: &[&str],
) -> RequestSpec {
    // A write creates a parent before its child.
    let captured = store
        .write
        .request
        .iter_captures()
        .map(|capture| capture.name.as_str());
    let innermost_slot = match path.uses_variable("key") {
        true => Some("key"),
        false => captured
            .filter(|slot| *slot != SESSION && path.uses_variable(slot))
            .last(),
    };
    let is_swapped = innermost_slot.is_some_and(|slot| swapped_slots.contains(&slot));
    let record = if is_swapped { target } else { own }.build_request(path);
    RequestSpec {
        innermost_record: Some(Rc::new(record)),
        ..build_mixed_spec(own, target, swapped_slots)
    }
}

/// The slots by which `path` names one record or session.
fn list_record_slots(path: &PathState) -> Vec<&str> {
    let mut slots = Vec::from_iter(path.object_slots.iter().map(String::as_str));
    slots.retain(|slot| !is_parent_slot(slot));
    slots.extend(path.uses_variable(SESSION).then_some(SESSION));
    slots
}

/// True if `path` sends the id of a record as the only item of a list.
pub fn is_batch_path(path: &PathState) -> bool {
    path.request.has_batch_list(&list_record_slots(path))
}

/// The value of `BATCH_VARIABLE` that makes the list of `path` name each of `canaries`.
pub fn build_batch(path: &PathState, canaries: [&Canary; 2]) -> Value {
    let select_ids = |canary: &Canary| {
        let mut ids = canary.collect_ids();
        ids.retain(|slot, _| list_record_slots(path).contains(&slot.as_str()));
        ids
    };
    canaries.into_iter().map(select_ids).collect()
}

/// Canaries whose ids reveal how the target assigns ids.
pub struct IdSamples<'a> {
    /// The prober's, written before `target`.
    pub earlier_own: &'a Canary,
    /// The owner's, written before `target`.
    pub earlier_target: &'a Canary,
    pub target: &'a Canary,
    /// The prober's, written after `target`.
    pub own: &'a Canary,
}

impl IdSamples<'_> {
    /// True if the ids of the owner's parent name nothing else in the prober's scope.
    pub fn has_unique_parent(&self) -> bool {
        let mut slots = self
            .target
            .object
            .slots
            .keys()
            .filter(|slot| is_parent_slot(slot));
        slots.all(|slot| {
            let canaries = [self.earlier_own, self.target, self.own];
            match canaries
                .map(|canary| get_id(canary, slot).and_then(|id| parse_counter(&value_to_text(id))))
            {
                [Some(earlier_own), Some(target), Some(own)] => {
                    earlier_own < target && target < own
                }
                _ => true,
            }
        })
    }

    /// True if a change under these mixed ids can reach only objects that the run created.
    pub fn is_safe_to_change(&self, path: &PathState, swapped_slots: &[&str]) -> bool {
        list_id_slots(path).into_iter().all(|slot| {
            let canaries = [self.earlier_own, self.earlier_target, self.target, self.own];
            let [
                Some(earlier_own),
                Some(earlier_target),
                Some(target),
                Some(own),
            ] = canaries.map(|canary| get_id(canary, slot).map(value_to_text))
            else {
                return false;
            };
            let is_unique = is_unique_across_scopes(&earlier_own, &target, &own);
            if swapped_slots.contains(&slot) {
                // An id that two writes share names a parent that may predate the run.
                is_unique && earlier_target != target
            } else {
                is_unique || earlier_own == own
            }
        })
    }
}

fn get_id<'a>(canary: &'a Canary, slot: &str) -> Option<&'a Value> {
    match slot {
        SESSION => canary.session.as_ref()?.slots.get(slot),
        _ => canary.object.slots.get(slot),
    }
}

/// True if the owner's id is random, or comes from a counter that the prober's ids share.
fn is_unique_across_scopes(earlier_own: &str, target: &str, own: &str) -> bool {
    match [earlier_own, target, own].map(parse_counter) {
        [Some(earlier_own), Some(target), Some(own)] => earlier_own < target && target < own,
        _ => target.len() >= MIN_RANDOM_ID_LENGTH && target != own && target != earlier_own,
    }
}

#[cfg(test)]
mod tests {
    use super::is_unique_across_scopes;

    #[test]
    fn accepts_only_random_ids_and_shared_counters() {
        assert!(is_unique_across_scopes("note-7", "note-9", "note-12"));
        assert!(is_unique_across_scopes("a3f91c02", "77b0e1fd", "c91d22ab"));
        assert!(!is_unique_across_scopes("1", "1", "1"));
        assert!(!is_unique_across_scopes("41", "3", "42"));
        assert!(!is_unique_across_scopes("untitled", "untitled", "untitled"));
    }
}
