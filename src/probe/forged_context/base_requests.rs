//! The claims that a case can make, and the requests that carry them.

use crate::engine::{ReadContext, RequestSpec};
use crate::history::{Mutations, Pair};
use crate::probe::claims::ClaimableSlots;

pub fn get_claims(context: &ReadContext) -> ClaimableSlots {
    let get_slots = |spec: RequestSpec| {
        let mut slots = context.run.collect_slots(context.path, &spec);
        let principal_slots = context.run.get_principal(spec.addressed).slots.borrow();
        slots.retain(|slot, _| {
            principal_slots.contains_key(slot)
                || slot == "namespace"
                || slot == "session" && !context.path.uses_variable(slot)
        });
        slots
    };
    ClaimableSlots::new(
        &get_slots(context.build_legitimate_request()),
        &get_slots(context.build_impersonation()),
    )
}

/// The requests to add claims to. A claim may either replace the slots or authorise the owner's
/// values in them.
pub fn build_base_specs(context: &ReadContext) -> Vec<RequestSpec> {
    let Pair { prober, owner } = context.pair;
    let has_differing_slots = !context
        .run
        .list_differing_slots(context.path, prober, owner)
        .is_empty();
    let specs = [context.build_foreign_object_request()]
        .into_iter()
        .chain(has_differing_slots.then(|| context.build_impersonation()));
    specs
        .map(|spec| spec.with_mutations(Mutations::CLAIM))
        .collect()
}
