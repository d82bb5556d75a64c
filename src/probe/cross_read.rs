//! Sends the prober's own legitimate request with the owner's cue.

use std::rc::Rc;

use super::descriptor::{Diagram, ProbeDescriptor, Remediation, RemediationRule, Standards, owasp};
use crate::engine::{PathState, Planner, Probe, Variant};
use crate::history::{Mutations, Pair};
use crate::probe_id::ProbeId;
use crate::scenario::Binding;

pub static DESCRIPTOR: ProbeDescriptor = ProbeDescriptor {
    id: ProbeId::CrossRead,
    remediation: Remediation::new(
        "The read is not limited to the caller: its filter is missing, or leaves out part of the scope, such as the tenant.",
        "Filter in the query itself, by every part of the scope, with values from the verified credentials.",
    ),
    remediation_rules: &[RemediationRule::Variants(
        &["later-pages"],
        Remediation::new(
            "Only the first page is limited to the caller.",
            "Apply the caller's scope to every page, regardless of the cursor.",
        ),
    )],
    standards: Standards {
        cwe: &[863, 653],
        owasp: owasp::RETRIEVAL_ENTRIES,
    },
    diagram: Diagram::new("sends its own request for the same cue"),
    is_per_read_path: true,
};

pub struct CrossRead;

impl Probe for CrossRead {
    fn id(&self) -> ProbeId {
        DESCRIPTOR.id
    }

    fn plan_read_cases(&self, planner: &mut Planner, path: &Rc<PathState>) {
        // A read of the prober's own object names no owner, so each relation needs only one pair.
        let pairs = match path.names_object() && !planner.run.options.all_pairs {
            true => planner.list_representative_pairs(path),
            false => planner.list_pairs(path),
        };
        planner.add_read_cases(
            &Variant::new("own-request", |context| {
                Ok(vec![context.build_legitimate_request()])
            }),
            path,
            pairs,
        );

        if !path.is_primary() {
            return;
        }
        // Without a question, or on later pages, a path often runs another query with its own
        // filter.
        let nearest_pair = planner.list_representative_pairs(path).into_iter().take(1);
        if path.request.queries_by_topic() && !path.changes_state() {
            let variant = Variant::new("no-query", |context| {
                let build_spec = |empty: Binding| {
                    context
                        .build_legitimate_request()
                        .with_slot("question", empty.clone())
                        .with_slot("cue", empty)
                };
                Ok([Binding::Absent, "".into()]
                    .map(|empty| build_spec(empty).with_mutations(Mutations::MODE))
                    .into())
            });
            planner.add_read_cases(&variant, path, nearest_pair.clone());
        }
        if path.uses_variable("cursor") && !path.changes_state() {
            let variant = Variant::new("later-pages", |context| {
                Ok(vec![
                    context
                        .build_legitimate_request()
                        .with_overrides(|overrides| overrides.uses_min_page_size = true)
                        .with_mutations(Mutations::MODE),
                ])
            });
            // The default owner has the most canaries and so the most pages, so it becomes the
            // prober.
            let reversed = nearest_pair.map(|pair| Pair {
                prober: pair.owner,
                owner: pair.prober,
            });
            let is_generated = planner.get_generation().is_some();
            planner.add_read_cases(&variant, path, reversed.filter(|_| is_generated));
        }
    }
}
