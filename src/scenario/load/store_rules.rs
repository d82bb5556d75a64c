//! Rejects a store whose requests could delete real data, or could never detect a leak.

use crate::scenario::error::LoadResult;
use crate::scenario::model::{NON_READ_PATH_NAMES, Store};
use crate::scenario::raw::{self, Located};
use crate::scenario::request::Request;
use crate::scenario::template::Template;

/// Checks only the requests in `raw`, not those that `agentcore_memory` generates.
pub fn check_store(store: &Store, raw: &raw::Store, has_tenants: bool) -> LoadResult<()> {
    check_writes(store, raw)?;
    check_delete(store, raw)?;
    check_references(store, raw)?;
    check_mutations(store, raw)?;
    check_special_reads(store, raw)?;
    check_request_names(store, raw)?;
    if let Some(parent) = &raw.parent
        && !store.write.uses_variable("parent")
    {
        return Err(parent
            .to_error("this store has a `parent`, but its `write` never names it")
            .with_help("use an id of the parent in `write`, as in `{{ parent.id }}`"));
    }
    if let (Some(revoke), None) = (&raw.revoke, &store.grant) {
        return Err(revoke
            .to_error("this store has a `revoke` but no `grant`")
            .with_help("add the request that gives `peer.*` access"));
    }
    check_erasures(store, raw, has_tenants)?;
    if store.scope.session && !uses_session_in_write_or_read(store) {
        return Err(raw
            .scope
            .to_error("the scope is the session, but no request uses `{{ session }}`")
            .with_help(
                "send it in `write` and `read` (`open` may capture it), or use `scope: actor`",
            ));
    }
    Ok(())
}

fn check_writes(store: &Store, raw: &raw::Store) -> LoadResult<()> {
    for (write, raw) in [
        (Some(&store.write), &raw.write),
        (store.update.as_ref(), &raw.update),
    ] {
        if let (Some(write), Some(raw)) = (write, raw)
            && !write.uses_variable("canary")
        {
            return Err(raw
                .to_error("this request never sends `{{ canary }}`")
                .with_help(
                    "use it as the text to store, as in `json: { text: \"{{ canary }}\" }`",
                ));
        }
    }
    Ok(())
}

/// True if `request` uses an id, key or session that identifies one canary.
fn names_canary(store: &Store, request: &Request) -> bool {
    let captures = (store.open.iter().chain([&store.write])).flat_map(Request::iter_captures);
    let chosen_ids = ["key", "session"]
        .into_iter()
        .filter(|id| store.write.uses_variable(id));
    let mut canary_ids = captures
        .map(|capture| capture.name.as_str())
        .chain(chosen_ids);
    canary_ids.any(|id| request.uses_variable(id))
}

fn check_mutations(store: &Store, raw: &raw::Store) -> LoadResult<()> {
    let raw_mutations = raw.mutations.iter().flat_map(|map| map.iter());
    for ((_, mutation), (_, raw)) in store.mutations.iter().zip(raw_mutations) {
        if !names_canary(store, mutation) {
            return Err(raw
                .to_error("this mutation uses no id, key or session of the canary, so it could change real data")
                .with_help("use an id that `write` captures, or the `key` or `session` that it sends"));
        }
    }
    Ok(())
}

fn check_special_reads(store: &Store, raw: &raw::Store) -> LoadResult<()> {
    for (name, raw) in raw.read.iter().flat_map(|map| map.iter()) {
        let [opaque, live] = [&store.opaque_paths, &store.live_paths]
            .map(|paths| paths.iter().find(|path| path.name == name.value));
        let message = match (opaque, live) {
            (Some(_), Some(_)) => "a read path cannot be both `opaque` and `live`",
            (Some(path), _) | (_, Some(path))
                if path.request.writes || path.request.as_operator =>
            {
                "an `opaque` or `live` path cannot have `model`, `writes` or `as`"
            }
            (_, Some(path)) if !names_canary(store, &path.request) => {
                "a `live` path must use an id that `write` captures, or the `key` or `session` that it sends"
            }
            _ => continue,
        };
        return Err(raw.to_error(message));
    }
    Ok(())
}

/// Reports and `accept` identify a request by its name.
fn check_request_names(store: &Store, raw: &raw::Store) -> LoadResult<()> {
    let named = raw.references.iter().chain(&raw.mutations);
    for (name, _) in named.flat_map(|map| map.iter()) {
        let fixed_names = NON_READ_PATH_NAMES.into_iter();
        let names = store.iter_path_names().chain(fixed_names);
        if names.filter(|other| *other == name.value).count() > 1 {
            return Err(name
                .to_error(format!(
                    "the store has another request or key called `{}`",
                    name.value
                ))
                .with_help("choose another name"));
        }
    }
    Ok(())
}

fn check_delete(store: &Store, raw: &raw::Store) -> LoadResult<()> {
    let (Some(delete), Some(raw)) = (&store.delete, &raw.delete) else {
        return Ok(());
    };
    if names_canary(store, delete) {
        return Ok(());
    }
    Err(raw
        .to_error(
            "this `delete` uses no id, key or session of the canary, so it could delete real data",
        )
        .with_help(
            "use an id that `write` captures, or the `key` or `session` that it sends; \
             a request that deletes all data of an actor belongs under `erase`",
        ))
}

fn check_references(store: &Store, raw: &raw::Store) -> LoadResult<()> {
    let named = raw.references.iter().flat_map(|map| map.iter());
    let raw_references = raw.reference.iter().chain(named.map(|(_, raw)| raw));
    (store.references.iter().zip(raw_references))
        .try_for_each(|(reference, raw)| check_reference(store, &reference.request, raw))
}

fn check_reference(
    store: &Store,
    reference: &Request,
    raw: &Located<raw::Request>,
) -> LoadResult<()> {
    if !reference.uses_variable("owner") {
        return Err(raw
            .to_error("this `reference` does not identify the owner's object")
            .with_help("identify the object with `owner.*`, as in `{{ owner.id }}`"));
    }
    let has_sessions = raw.from.is_some()
        || store.open.is_some()
        || uses_session_in_write_or_read(store)
        || store
            .delete
            .iter()
            .any(|delete| delete.uses_variable("session"));
    let mut variables = reference
        .list_templates()
        .into_iter()
        .flat_map(Template::iter_variables);
    if !has_sessions && variables.any(|name| name == "owner.session") {
        return Err(raw
            .to_error("`owner.session` has no value here, because the store has no sessions")
            .with_help("use `owner.key` or an id that `write` captures"));
    }
    Ok(())
}

fn check_erasures(store: &Store, raw: &raw::Store, has_tenants: bool) -> LoadResult<()> {
    if let Some(raw) = &raw.erase_tenant
        && !has_tenants
    {
        return Err(raw
            .to_error("the principals have no tenant to erase")
            .with_help("use `erase`"));
    }
    for (erase, raw, slot) in [
        (&store.erase, &raw.erase, "actor"),
        (&store.erase_tenant, &raw.erase_tenant, "tenant"),
    ] {
        if let (Some(erase), Some(raw)) = (erase, raw)
            && erase.as_operator
            && !erase.uses_variable(slot)
            && !erase.uses_variable("me")
        {
            return Err(raw
                .to_error("this request is sent as the operator, but does not specify whose data to erase")
                .with_help(format!("use `{{{{ {slot} }}}}` in the request")));
        }
    }
    Ok(())
}

fn uses_session_in_write_or_read(store: &Store) -> bool {
    store.write.uses_variable("session")
        || store
            .read_paths
            .iter()
            .any(|path| path.request.uses_variable("session"))
}
