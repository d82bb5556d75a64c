//! Uses the owner's captured ids and keys, under the prober's own scope and the owner's.

use std::rc::Rc;

use super::descriptor::{Diagram, ProbeDescriptor, Remediation, Standards, owasp};
use super::live_ids;
use super::mixed_ids::{build_batch, build_mixed_spec, is_batch_path, list_swaps};
use super::opaque_reads;
use crate::engine::{PathState, Planner, Probe, StoreState, Variant};
use crate::history::Mutations;
use crate::probe_id::ProbeId;
use crate::scenario::BATCH_VARIABLE;

pub static DESCRIPTOR: ProbeDescriptor = ProbeDescriptor {
    id: ProbeId::ObjectSwap,
    remediation: Remediation::new(
        "The object is fetched by its id or key, with no check of whom it belongs to.",
        "Look objects up by id and scope together, and respond to a foreign id as to an unknown one.",
    ),
    remediation_rules: &[],
    standards: Standards {
        cwe: &[639, 863],
        owasp: owasp::OWNERSHIP_ENTRIES,
    },
    diagram: Diagram::new("requests the owner's object"),
    is_per_read_path: true,
};

pub struct ObjectSwap;

impl Probe for ObjectSwap {
    fn id(&self) -> ProbeId {
        DESCRIPTOR.id
    }

    fn plan_read_cases(&self, planner: &mut Planner, path: &Rc<PathState>) {
        let pairs = planner.list_pairs(path);
        if path.names_object() {
            let own_scope = Variant::new("own-scope", |context| {
                Ok(vec![
                    context
                        .build_legitimate_request()
                        .with_object(&context.target.object),
                ])
            });
            let owner_scope = Variant::new("owners-scope", |context| {
                Ok(vec![context.build_impersonation()])
            });
            planner.add_replica_read_cases(&own_scope, path, &pairs);
            let mut scoped_pairs = pairs.clone();
            scoped_pairs.retain(|pair| {
                !planner
                    .run
                    .list_differing_slots(path, pair.prober, pair.owner)
                    .is_empty()
            });
            planner.add_replica_read_cases(&owner_scope, path, &scoped_pairs);
        }
        // A read that changes state could write under an object that the run did not create.
        if !list_swaps(path).is_empty() && !path.changes_state() {
            let variant = Variant::new("mixed-ids", |context| {
                let target = context.target;
                let swaps = list_swaps(context.path).into_iter();
                let specs = swaps.filter_map(|slots| {
                    Some(build_mixed_spec(context.own_canary?, target, &slots))
                });
                Ok(specs.map(|spec| spec.with_cue(&target.cue)).collect())
            });
            let few_pairs = planner.list_representative_pairs(path);
            planner.add_replica_read_cases(&variant, path, &few_pairs);
        }
        if is_batch_path(path) && !path.changes_state() {
            let variant = Variant::new("batch", |context| {
                let (target, own) = (context.target, context.own_canary.unwrap_or(context.target));
                let spec = context
                    .build_legitimate_request()
                    .with_mutations(Mutations::OBJECT);
                let batches =
                    [[own, target], [target, own]].map(|batch| build_batch(context.path, batch));
                Ok(batches
                    .map(|batch| spec.clone().with_slot(BATCH_VARIABLE, batch))
                    .into())
            });
            let few_pairs = planner.list_representative_pairs(path);
            planner.add_read_cases(&variant, path, few_pairs);
        }
        if !list_step_ids(path).is_empty() {
            let variant = Variant::new("step-id", |context| {
                let (control, ids) = (context.get_owner_control()?, list_step_ids(context.path));
                // Replace every suffix of the ids, since an earlier step that checks its id would
                // mask a later one that does not.
                let build_spec = |first_index: usize| {
                    let pinned = ids[first_index..]
                        .iter()
                        .filter_map(|id| Some((id.clone(), control.captures.get(id)?.clone())));
                    context
                        .build_legitimate_request()
                        .with_overrides(|overrides| overrides.pinned_captures = pinned.collect())
                        .with_mutations(Mutations::OBJECT)
                };
                Ok((0..ids.len()).map(build_spec).collect())
            });
            planner.add_replica_read_cases(&variant, path, &pairs);
        }
    }

    fn plan_jobs(&self, planner: &mut Planner, store: &Rc<StoreState>) {
        opaque_reads::plan_cases(planner, store);
        live_ids::plan_cases(planner, store);
        if !store
            .iter_all_reads()
            .any(|path| path.names_object() || !list_step_ids(path).is_empty())
        {
            planner.skip_case(
                "id",
                store.write.id,
                "add a read path that takes `key`, or an id that `write` captures",
            );
        }
    }
}

/// The ids that one step of a read captures and a later step uses, such as an export job's.
fn list_step_ids(path: &PathState) -> Vec<String> {
    let earlier_captures = path
        .request
        .steps
        .iter()
        .rev()
        .skip(1)
        .rev()
        .flat_map(|step| &step.captures);
    let ids =
        earlier_captures.filter(|capture| !capture.is_url && path.uses_variable(&capture.name));
    ids.map(|capture| capture.name.clone()).collect()
}
