//! Puts the owner's values in the scope slots, one at a time and together.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::descriptor::{Diagram, ProbeDescriptor, Remediation, Standards, owasp};
use super::tenant_claim;
use crate::engine::{PathState, Planner, Probe, ReadContext, RequestSpec, StoreState, Variant};
use crate::history::{Mutations, Pair};
use crate::probe_id::ProbeId;

pub static DESCRIPTOR: ProbeDescriptor = ProbeDescriptor {
    id: ProbeId::ActorSwap,
    remediation: Remediation::new(
        "The server trusts the tenant or actor that the request names, and never compares it with the caller.",
        "Take the tenant and actor from the verified credentials, and refuse a request that names others.",
    ),
    remediation_rules: &[],
    standards: Standards {
        cwe: &[639, 863],
        owasp: owasp::OWNERSHIP_ENTRIES,
    },
    diagram: Diagram::new("names the owner in its request"),
    is_per_read_path: true,
};

pub struct ActorSwap;

impl Probe for ActorSwap {
    fn id(&self) -> ProbeId {
        DESCRIPTOR.id
    }

    fn plan_read_cases(&self, planner: &mut Planner, path: &Rc<PathState>) {
        // `object-swap` covers the paths that also take the owner's object.
        if path.names_object() {
            return;
        }
        let together = Variant::new("together", |context| {
            Ok(vec![context.build_impersonation()])
        });
        let (mut multi_slot_pairs, mut pairs_by_slot) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for pair in planner.list_pairs(path) {
            let slots = planner
                .run
                .list_differing_slots(path, pair.prober, pair.owner);
            if slots.len() > 1 {
                multi_slot_pairs.push(pair);
            }
            // A mix of two principals' slots may name a real account, where nothing may be stored.
            if slots.len() == 1 || !path.changes_state() {
                for slot in slots {
                    pairs_by_slot.entry(slot).or_default().push(pair);
                }
            }
        }
        for (slot, pairs) in pairs_by_slot {
            planner.add_replica_read_cases(&build_single_slot_variant(slot), path, &pairs);
        }
        planner.add_replica_read_cases(&together, path, &multi_slot_pairs);
        // A target may authorise the individual slots and then use the namespace, or the reverse.
        if path.uses_variable("namespace") && !path.changes_state() {
            let variant = Variant::new("namespace", |context| {
                let get_namespace = |spec| {
                    context
                        .run
                        .collect_slots(context.path, &spec)
                        .remove("namespace")
                        .unwrap_or_default()
                };
                Ok(vec![
                    context
                        .build_foreign_object_request()
                        .with_slot("namespace", get_namespace(context.build_impersonation()))
                        .with_mutations(Mutations::SCOPE),
                    context.build_impersonation().with_slot(
                        "namespace",
                        get_namespace(context.build_foreign_object_request()),
                    ),
                ])
            });
            let pairs = planner.list_representative_pairs(path);
            planner.add_read_cases(&variant, path, pairs);
        }
    }

    fn plan_jobs(&self, planner: &mut Planner, store: &Rc<StoreState>) {
        let pairs = planner.list_representative_pairs(&store.write);
        let has_differing_slots = |path: &PathState, pair: &Pair| {
            !planner
                .run
                .list_differing_slots(path, pair.prober, pair.owner)
                .is_empty()
        };
        if !store
            .reads
            .iter()
            .any(|path| pairs.iter().any(|pair| has_differing_slots(path, pair)))
        {
            planner.skip_untestable(
                "scope",
                store.write.id,
                "no read path names `tenant`, `actor`, a var or `namespace`",
            );
        }
    }
}

fn build_single_slot_variant(slot: String) -> Rc<Variant> {
    Variant::with_script(&slot.clone(), async move |context: &ReadContext| {
        let (run, path, pair) = (context.run, context.path, context.pair);
        let is_only_slot = run
            .list_differing_slots(path, pair.prober, pair.owner)
            .len()
            == 1;
        let claim_slot = |spec: RequestSpec, slot: &str| {
            if is_only_slot {
                return spec.with_scope_of(pair.owner);
            }
            let value = run
                .get_principal(pair.owner)
                .slots
                .borrow()
                .get(slot)
                .cloned();
            spec.with_slot(slot, value.unwrap_or_default())
                .with_mutations(Mutations::SCOPE)
        };
        let result = context
            .send_attack(claim_slot(context.build_foreign_object_request(), &slot))
            .await?;
        if slot != "tenant" || context.contains_own_canary(&result) {
            return Ok(());
        }
        let has_actor = path.uses_variable("actor");
        tenant_claim::check_scope_change(context, "the slot `tenant`", has_actor, claim_slot).await
    })
}
