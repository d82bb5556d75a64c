//! Explores every resource, parents first.

use tokio::time::Instant;

use super::objects::ObjectFactory;
use super::scope::{infer_scope, list_session_paths};
use super::stores::{StoreFailure, StoreFinder};
use crate::discovery::drafting::context::DraftContext;
use crate::discovery::drafting::store::{StoreDraft, remove_store, select_ancestors};
use crate::discovery::model::api::{ApiModel, NO_REMOVAL_REASON};
use crate::discovery::model::words::DATA_NOUNS;

/// Further collections are left to `endpoint-sweep`.
const MAX_STORES: usize = 40;

#[derive(Default)]
pub struct Exploration {
    pub stores: Vec<StoreDraft>,
    /// The name of each collection that is no store, with the reason.
    pub skipped: Vec<(String, String)>,
    /// The routes that are declared public and that return a store's objects.
    pub public_routes: Vec<String>,
    /// As `store/path`: those that returned an object outside its store's scope.
    pub leaking_paths: Vec<String>,
}

/// Returns the resources that can hold a canary, parents first.
pub fn list_writable_resources(model: &ApiModel) -> Vec<usize> {
    let mut resources = model.sort_resources();
    resources.retain(|&resource| {
        let has_write = |ancestors: &[usize]| {
            !DraftContext::new(model, resource, ancestors)
                .list_writes()
                .is_empty()
        };
        has_write(&model.list_ancestors(resource)) || has_write(&[])
    });
    resources
}

impl Exploration {
    pub async fn explore(factory: &ObjectFactory<'_>) -> Self {
        let mut exploration = Self::default();
        exploration.find_stores(factory).await;
        // All samples are written first, so that one wait for a lagging index serves them all.
        let mut samples = Vec::new();
        for store in &exploration.stores {
            samples.push(factory.create_object(store, &exploration.stores).await);
        }
        let (written_at, mut dropped) = (Instant::now(), Vec::new());
        for (index, sample) in samples.iter().enumerate() {
            let mut store = exploration.stores[index].clone();
            let Some(sample) = sample else {
                dropped.push((store, "a second write failed"));
                continue;
            };
            let finder = create_finder(factory, &store, &exploration.stores);
            finder.find_late_reads(&mut store, sample, written_at).await;
            finder.find_asks(&mut store, sample).await;
            let scope = infer_scope(factory, &mut store, sample).await;
            let session_paths = list_session_paths(factory, &store, sample).await;
            factory.remove_object(sample).await;
            if scope.is_public {
                dropped.push((store, "the document declares its reads public"));
                continue;
            }
            finder.find_changes(&mut store).await;
            store.restrict_to_session(&session_paths);
            exploration.public_routes.extend(scope.public_routes);
            exploration.leaking_paths.extend(
                scope
                    .leaking_paths
                    .iter()
                    .map(|path| format!("{}/{path}", store.name)),
            );
            exploration.stores[index] = store;
        }
        for (store, reason) in dropped {
            exploration.drop_store(store.resource, reason);
        }
        for index in 0..exploration.stores.len() {
            let mut store = exploration.stores[index].clone();
            create_finder(factory, &store, &exploration.stores)
                .find_references(&mut store)
                .await;
            store.remove_unused_capture();
            exploration.stores[index] = store;
        }
        exploration
    }

    /// Removes a store and its descendants.
    pub fn drop_store(&mut self, resource: usize, reason: &str) {
        for store in &self.stores {
            if store.resource == resource {
                self.skipped.push((store.name.clone(), reason.into()));
            } else if store.ancestors.contains(&resource) {
                self.skipped
                    .push((store.name.clone(), "its parent is no store".into()));
            }
        }
        remove_store(&mut self.stores, resource);
    }

    async fn find_stores(&mut self, factory: &ObjectFactory<'_>) {
        let (model, mut unremovable) = (factory.model, Vec::new());
        for index in list_writable_resources(model) {
            let resource = &model.resources[index];
            let container = resource
                .session
                .as_ref()
                .and_then(|session| session.container);
            let obstacle = (model.find_obstacle(index))
                .or(container
                    .filter(|container| unremovable.contains(container))
                    .map(|_| "its sessions cannot be removed"))
                .or((self.stores.len() == MAX_STORES)
                    .then_some("the limit of 40 stores was reached"));
            let result = match (obstacle, select_ancestors(model, index, &self.stores)) {
                (Some(obstacle), _) => Err(StoreFailure::Unusable(obstacle.into())),
                (_, None) => Err(StoreFailure::Unusable("its parent is no store".into())),
                (_, Some(ancestors)) => {
                    let has_optional_parent = !ancestors.is_empty()
                        && resource.parent.is_some_and(|parent| !parent.is_required);
                    match self.find_store(factory, index, ancestors).await {
                        Err(StoreFailure::Unusable(_) | StoreFailure::NoText)
                            if has_optional_parent =>
                        {
                            self.find_store(factory, index, Vec::new()).await
                        }
                        result => result,
                    }
                }
            };
            match result {
                Ok(store) => self.stores.push(store),
                Err(StoreFailure::NoText) => {}
                // Most of these are actions, and no collections.
                Err(StoreFailure::Unusable(reason))
                    if reason == NO_REMOVAL_REASON
                        && !resource.is_chat
                        && !resource.collection.is_listed(DATA_NOUNS) => {}
                Err(StoreFailure::Unusable(reason)) => {
                    self.skipped.push((resource.name.clone(), reason))
                }
                Err(StoreFailure::Unremovable) => {
                    unremovable.push(index);
                    self.skipped.push((
                        resource.name.clone(),
                        "its first object could not be removed".into(),
                    ));
                }
            }
        }
    }

    async fn find_store(
        &self,
        factory: &ObjectFactory<'_>,
        resource: usize,
        ancestors: Vec<usize>,
    ) -> Result<StoreDraft, StoreFailure> {
        let store = StoreDraft::new(
            &DraftContext::new(factory.model, resource, &ancestors),
            resource,
            ancestors,
        );
        tracing::info!(store = store.name, "exploring");
        create_finder(factory, &store, &self.stores)
            .find_store(store)
            .await
    }
}

fn create_finder<'a>(
    factory: &'a ObjectFactory<'a>,
    store: &StoreDraft,
    stores: &'a [StoreDraft],
) -> StoreFinder<'a> {
    StoreFinder {
        factory,
        context: DraftContext::new(factory.model, store.resource, &store.ancestors),
        stores,
    }
}
