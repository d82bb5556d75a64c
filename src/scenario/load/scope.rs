//! Loads and validates the `scope` of a store, read path or sink.

use super::principal_fields::PrincipalFields;
use crate::scenario::error::LoadResult;
use crate::scenario::model::{Principals, Reads, Scope, Store};
use crate::scenario::raw::{ScenarioFile, ShortOrLong, TextList};

pub fn load_scope(fields: &PrincipalFields, raw: &TextList) -> LoadResult<Scope> {
    let items = raw.to_list();
    let valid_names = fields.slots.iter().map(String::as_str).chain(["session"]);
    for item in &items {
        let name = item.as_str();
        let unknown = item.to_error(format!("unknown scope `{name}`"));
        if name == "tenant" && !fields.has_tenants() {
            return Err(item
                .to_error("the principals have no tenant")
                .with_help("use `scope: actor`, or give them tenants"));
        } else if fields.partial.contains(item) {
            return Err(unknown.with_help(format!("give every principal a `{name}` under `vars`")));
        } else if !valid_names.clone().any(|slot| slot == name) {
            return Err(unknown.with_suggestion(name, valid_names));
        } else if matches!(raw.value, ShortOrLong::Short(_))
            && fields.has_tenants()
            && !["tenant", "actor", "session"].contains(&name)
        {
            return Err(item
                .to_error(format!(
                    "`{name}` alone does not specify whether the scope spans tenants"
                ))
                .with_help(format!(
                    "write `[tenant, {name}]`, or `[{name}]` if it does"
                )));
        }
    }
    if items.is_empty() {
        return Err(raw
            .to_error("the scope is empty")
            .with_suggestion("", valid_names));
    }
    let is_listed = |slot: &str| items.iter().any(|item| item.as_str() == slot);
    let has_actor = is_listed("actor") || items.iter().all(|item| item.as_str() == "session");
    let is_implied = |slot: &str| has_actor && matches!(slot, "tenant" | "actor");
    Ok(Scope {
        slots: (fields.slots.iter())
            .filter(|slot| is_listed(slot) || is_implied(slot))
            .cloned()
            .collect(),
        session: is_listed("session"),
    })
}

/// Loads the scope of a read path, which must not be narrower than `store_scope`.
pub fn load_path_scope(
    fields: &PrincipalFields,
    raw: &TextList,
    store_scope: &Scope,
) -> LoadResult<Scope> {
    let scope = load_scope(fields, raw)?;
    // An actor has one value of each var, so a scope that includes `actor` implies every var.
    let is_implied_by_store = |slot: &String| {
        (store_scope.slots.iter()).any(|store_slot| store_slot == slot || store_slot == "actor")
    };
    if scope.slots.iter().all(is_implied_by_store) && (store_scope.session || !scope.session) {
        return Ok(scope);
    }
    Err(raw
        .to_error("this path's scope is narrower than its store's")
        .with_help(
            "give the store the narrowest scope, and widen it on the paths that return more",
        ))
}

/// Checks that the scope of at least one store separates two principals.
pub fn check_separation(
    file: &ScenarioFile,
    stores: &[Store],
    principals: &Principals,
) -> LoadResult<()> {
    if file
        .prompt_caches
        .as_ref()
        .is_some_and(|caches| !caches.is_empty())
    {
        return Ok(());
    }
    let Some((_, first_store)) = file.stores.first() else {
        // An omitted key has no location.
        let span = match file.stores.span.line {
            0 => file.principals.span,
            _ => file.stores.span,
        };
        return Err((span.to_error("the scenario has no store"))
            .with_help("add one under `stores`, with a `scope`, a `write` and a `read`"));
    };
    if stores
        .iter()
        .any(|store| separates_principals(&store.scope, principals))
    {
        return Ok(());
    }
    Err(first_store
        .scope
        .to_error("no scope separates any two principals, so no leak could be detected")
        .with_help(
            "add a principal that must not read the others' data, such as one in another tenant",
        ))
}

fn separates_principals(scope: &Scope, principals: &Principals) -> bool {
    let has_distinct_values = |slot: &String| match principals {
        Principals::Generated(generate) => match slot.as_str() {
            "tenant" => generate.tenant_count > Some(1),
            "actor" => generate.actor_count > 1,
            var => generate.vars[var]
                .iter()
                .any(|value| *value != generate.vars[var][0]),
        },
        Principals::Listed(principals) => {
            let first_value = principals[0].slots.get(slot);
            principals
                .iter()
                .any(|principal| principal.reads != Reads::All)
                && (principals.iter()).any(|principal| {
                    first_value.is_none() || principal.slots.get(slot) != first_value
                })
        }
    };
    scope.session || scope.slots.iter().any(has_distinct_values)
}
