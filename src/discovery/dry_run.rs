//! Lists what discovery may call and what it leaves alone, from the description alone.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::drafting::context::DraftContext;
use super::live::configuration::list_configuration_reads;
use super::live::existing_data::find_account_list;
use super::live::explorer::list_writable_resources;
use super::model::api::ApiModel;
use crate::catalog::{Catalog, OperationClass, RoutePattern};

pub fn describe_plan(
    catalog: &Catalog,
    exclusions: &[RoutePattern],
    models: &[ApiModel],
) -> String {
    // By route: a heading, under which the route is listed.
    let (mut called, mut obstacles) = (HashMap::new(), HashMap::new());
    for model in models {
        let get_route = |operation: usize| model.operations[operation].description.to_string();
        for index in list_writable_resources(model) {
            let resource = &model.resources[index];
            if let Some(obstacle) = model.find_obstacle(index) {
                obstacles.extend(
                    resource
                        .create_operations
                        .iter()
                        .map(|operation| (get_route(*operation), obstacle)),
                );
                continue;
            }
            for operation in list_operations(model, index) {
                called
                    .entry(get_route(operation))
                    .or_insert_with(|| format!("May call, for `{}`", resource.name));
            }
        }
        for read in list_configuration_reads(model) {
            called
                .entry(get_route(read.operation))
                .or_insert_with(|| "May call, to find an agent or a model".into());
        }
    }
    let mut groups: IndexMap<String, Vec<String>> = IndexMap::new();
    for operation in &catalog.operations {
        let route = operation.to_string();
        let reason = match operation.class {
            _ if operation.is_excluded(exclusions) => "matches `exclude`".into(),
            OperationClass::Hazardous(hazard) => hazard.to_string(),
            OperationClass::ReadOnly => "reads no store; `endpoint-sweep` calls it in a run".into(),
            OperationClass::Change => obstacles
                .get(&route)
                .copied()
                .unwrap_or("is not a known change of an object that discovery creates")
                .to_owned(),
        };
        let heading = called
            .get(&route)
            .cloned()
            .unwrap_or_else(|| format!("Leaves alone: {reason}"));
        groups.entry(heading).or_default().push(route);
    }
    groups.sort_by_cached_key(|heading, _| !heading.starts_with("May"));
    let sections = groups.iter().map(|(heading, routes)| {
        format!(
            "{heading} ({})\n  {}\n\n",
            routes.len(),
            routes.join("\n  ")
        )
    });
    format!(
        "{}{} of {} operations may be called. None was.\n",
        String::from_iter(sections),
        called.len(),
        catalog.operations.len()
    )
}

/// Lists every operation that the exploration of a resource may call.
fn list_operations(model: &ApiModel, resource: usize) -> Vec<usize> {
    let mut operations =
        Vec::from_iter(find_account_list(model, resource).map(|list| list.operation));
    for ancestors in [model.list_ancestors(resource), Vec::new()] {
        let context = DraftContext::new(model, resource, &ancestors);
        let writes = context.list_writes();
        if writes.is_empty() {
            continue;
        }
        let attachments = (writes.iter()).flat_map(|write| {
            model
                .resources
                .iter()
                .flat_map(|source| context.list_attachments(source, "owner", &write.forms[0]))
        });
        let references = Vec::from_iter(
            attachments
                .chain(context.list_copies())
                .map(|reference| reference.candidate),
        );
        let candidates = [
            writes,
            references,
            context.list_reads(),
            context.list_changes(),
            context.list_stateless_asks(&[]),
            Vec::from_iter(context.draft_open()),
        ];
        operations.extend(
            candidates
                .iter()
                .flatten()
                .map(|candidate| candidate.operation()),
        );
        operations.extend(
            [context.list_deletes(), context.list_closes()]
                .iter()
                .flatten()
                .map(|removal| removal.operation),
        );
    }
    operations
}
