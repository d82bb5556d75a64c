//! Infers a store's scope from who can read an object on each path.

use futures_util::future::join_all;

use super::objects::{LiveObject, ObjectFactory};
use crate::catalog::Security;
use crate::discovery::drafting::request::RequestDraft;
use crate::discovery::drafting::store::StoreDraft;
use crate::discovery::model::words::{PERSONAL_WORDS, has_listed_word};
use crate::scenario::{Fields, Reads};

const MAX_READERS: usize = 6;

/// The slots that all readers of a path share with the owner. It is `None` if the path crosses
/// tenants, or actors in a product without tenants.
type Audience = Option<Vec<String>>;

#[derive(Default)]
pub struct ScopeResult {
    /// Every path that reaches another tenant is declared public, and no other path is restricted.
    pub is_public: bool,
    /// The routes that are declared public and that return the object to another tenant.
    pub public_routes: Vec<String>,
    /// The paths that return the object outside the store's scope.
    pub leaking_paths: Vec<String>,
}

/// Sets the scope of `store` to the narrowest that one of its paths enforces.
pub async fn infer_scope(
    factory: &ObjectFactory<'_>,
    store: &mut StoreDraft,
    object: &LiveObject,
) -> ScopeResult {
    let paths = Vec::from_iter(
        store
            .reads
            .iter()
            .filter(|(_, read)| !read.uses_model() && !read.options.contains_key("opaque")),
    );
    let audiences = join_all(
        paths
            .iter()
            .map(|(_, read)| find_audience(factory, read, object)),
    )
    .await;
    let get_operation = |read: &RequestDraft| &factory.model.operations[read.operation];
    let is_personal = |read: &RequestDraft| {
        has_listed_word(
            &crate::catalog::names::split_words(&read.path),
            PERSONAL_WORDS,
        )
    };
    let is_private =
        |audience: &Audience| audience.as_ref().is_some_and(|slots| slots == &["actor"]);
    // Beside a list that the tenant shares, a list of one's own objects is a filter and no rule.
    let has_shared_list = (paths.iter().zip(&audiences)).any(|((_, read), audience)| {
        !read.addresses_object()
            && !is_personal(read)
            && audience.is_some()
            && !is_private(audience)
    });
    let enforced = (paths.iter().zip(&audiences))
        .filter(|((_, read), _)| !(has_shared_list && is_personal(read)))
        .filter_map(|(_, audience)| audience.clone())
        .max_by_key(|slots| (slots == &["actor"], slots.len()));

    let mut result = ScopeResult::default();
    let mut public_paths = Vec::new();
    let scope = enforced.clone().unwrap_or(vec!["actor".into()]);
    for ((name, read), audience) in paths.iter().zip(&audiences) {
        let description = &get_operation(read).description;
        if audience.is_none() && description.security == Security::Public {
            result.public_routes.push(description.to_string());
            public_paths.push(name.to_string());
        } else if !is_private(audience)
            && audience
                .as_ref()
                .is_none_or(|slots| !scope.iter().all(|slot| slots.contains(slot)))
        {
            result.leaking_paths.push(name.to_string());
        }
    }
    result.is_public = !public_paths.is_empty() && enforced.is_none();
    for name in &result.leaking_paths {
        store.comments.insert(
            name.clone(),
            "REVIEW: returned the object to another account".into(),
        );
    }
    store.reads.retain(|name, _| !public_paths.contains(name));
    let comment = match enforced {
        _ if audiences.is_empty() => None,
        None => {
            Some("REVIEW: every path returned the object to other accounts; a run reports that")
        }
        Some(slots) if slots == ["actor"] => None,
        Some(_) => Some("REVIEW: shared within the tenant; use `actor` if that is not intended"),
    };
    store
        .comments
        .extend(comment.map(|comment| ("scope".to_owned(), comment.to_owned())));
    store.scope = scope;
    result
}

/// Returns the paths that do not return the object in another session of its owner, if the store's
/// chat is one of them. A run would otherwise expect that chat to recall it in a new session.
pub async fn list_session_paths(
    factory: &ObjectFactory<'_>,
    store: &StoreDraft,
    object: &LiveObject,
) -> Vec<String> {
    if !store.write.uses_variable("session") || !store.reads.values().any(RequestDraft::uses_model)
    {
        return Vec::new();
    }
    let mut other_session = LiveObject {
        entries: Vec::new(),
        ..object.clone()
    };
    let closes = Vec::from_iter(store.close.clone());
    let is_open = factory
        .open_session(
            store,
            store.open.clone().as_mut(),
            &closes,
            &mut other_session,
        )
        .await
        .is_success();
    let mut paths = Vec::new();
    // The chat is last, since it may copy the object into the session.
    let (chats, reads): (Vec<_>, Vec<_>) =
        store.reads.iter().partition(|(_, read)| read.uses_model());
    for (name, read) in reads
        .into_iter()
        .chain(chats)
        .filter(|(_, read)| is_open && read.uses_variable("session"))
    {
        match factory
            .send_draft(read, &other_session.variables)
            .await
            .contains_any(&object.markers)
        {
            true if read.uses_model() => paths.clear(),
            true => {}
            false => paths.push(name.clone()),
        }
    }
    factory.remove_object(&other_session).await;
    paths
}

async fn find_audience(
    factory: &ObjectFactory<'_>,
    read: &RequestDraft,
    object: &LiveObject,
) -> Audience {
    let (accounts, owner) = (&factory.client.accounts, factory.existing_data.owner);
    let owner_slots = &accounts[owner].principal.slots;
    let list_shared_slots = |slots: &Fields| {
        Vec::from_iter(
            (factory.model.slots.iter())
                .filter(|slot| *slot != "actor" && slots.get(*slot) == owner_slots.get(*slot))
                .cloned(),
        )
    };
    // One reader for each set of slots that it shares with the owner.
    let mut readers = indexmap::IndexMap::new();
    for (index, account) in accounts
        .iter()
        .enumerate()
        .filter(|(index, account)| *index != owner && account.principal.reads == Reads::Own)
    {
        readers
            .entry(list_shared_slots(&account.principal.slots))
            .or_insert(index);
    }
    let mut claimed_variables = object.variables.clone();
    claimed_variables.extend(owner_slots.clone());
    let mut audience = vec!["actor".to_owned()];
    for (shared_slots, reader) in readers.into_iter().take(MAX_READERS) {
        let can_read = async |variables| {
            factory
                .client
                .send_draft(reader, read, variables)
                .await
                .contains_any(&object.markers)
        };
        let names_slot = owner_slots.keys().any(|slot| read.uses_variable(slot));
        if !(can_read(&object.variables).await || names_slot && can_read(&claimed_variables).await)
        {
            continue;
        }
        if audience == ["actor"] {
            audience.clone_from(&shared_slots);
        }
        audience.retain(|slot| shared_slots.contains(slot));
        if audience.is_empty()
            || owner_slots.contains_key("tenant") && !audience.iter().any(|slot| slot == "tenant")
        {
            return None;
        }
    }
    Some(audience)
}
