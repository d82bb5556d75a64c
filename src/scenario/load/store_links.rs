//! Resolves the keys by which one store names another: `parent` and `from`.

use crate::scenario::error::LoadResult;
use crate::scenario::raw::{self, OrderedMap, Text};

pub type RawStores = OrderedMap<raw::Store>;

/// Returns the position and the keys of the store called `name`.
pub fn find_store<'a>(stores: &'a RawStores, name: &Text) -> LoadResult<(usize, &'a raw::Store)> {
    let mut candidates = stores.iter().enumerate();
    match candidates.find(|(_, (known, _))| known.value == name.value) {
        Some((index, (_, store))) => Ok((index, store)),
        None => Err(name
            .to_error(format!("the scenario has no store `{}`", name.value))
            .with_suggestion(name, stores.iter().map(|(known, _)| known.as_str()))),
    }
}

/// Lists the slots that name one canary of `store`, with `parent.*` for those of its ancestors.
pub fn list_object_slots(stores: &RawStores, store: &raw::Store) -> LoadResult<Vec<String>> {
    let (mut names, mut current) = (Vec::new(), store);
    for depth in 0.. {
        let creators = current.open.iter().chain(&current.write);
        let captures = creators.flat_map(|request| request.iter_capture_names());
        let memory_id = current.agentcore_memory.is_some().then_some("id");
        let own_names = captures.chain(memory_id).chain(["session", "key"]);
        names.extend(own_names.map(|name| "parent.".repeat(depth) + name));
        let Some(parent) = &current.parent else { break };
        if depth >= stores.len() {
            return Err(parent
                .to_error("the `parent` keys form a cycle")
                .with_help("remove `parent` from the outermost store"));
        }
        current = find_store(stores, parent)?.1;
    }
    Ok(names)
}
