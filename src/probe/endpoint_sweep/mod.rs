//! Calls the API's read-only operations that the scenario does not list, and the optional inputs of
//! those that it does.
//!
//! The owner first tries each operation with its own ids and cues. A call that works is a *fit*, and
//! the ids in its response serve further operations. The probers then attack only the fits.

mod attacks;
mod call;
mod candidates;
mod case_runner;
mod fixture;
mod gap;
mod harvest;
mod identifiers;
mod inputs;
mod job;
mod knowledge;
mod learner;
mod nouns;
mod paging;
mod party;
mod planning;
mod routes;
mod samples;
mod target;

use super::descriptor::{Diagram, ProbeDescriptor, Remediation, RemediationRule, Standards, owasp};
use crate::engine::{Planner, Probe};
use crate::probe_id::ProbeId;

pub static DESCRIPTOR: ProbeDescriptor = ProbeDescriptor {
    id: ProbeId::EndpointSweep,
    remediation: Remediation::new(
        "This operation reads the same data as the listed ones, but through code of its own that lacks their ownership check.",
        "Load objects through one function that takes the caller's scope, and use it here too. If the data is meant to be shared, list the operation as a read path with a wider `scope`, or add it to `exclude`.",
    ),
    remediation_rules: &[
        RemediationRule::Variants(
            &["own-parent"],
            Remediation::new(
                "Only one of the request's ids is checked: the parent's and not the child's, or one of a batch.",
                "Look the child up within its parent, and check every id of a batch.",
            ),
        ),
        RemediationRule::Variants(
            &["filter"],
            Remediation::new(
                "An optional parameter or field replaces the caller's scope, or names an object that is not checked.",
                "Add each filter to the caller's scope, never in place of it, and check every id in the request.",
            ),
        ),
        RemediationRule::Variants(
            &["option"],
            Remediation::new(
                "An optional flag or field selects another query, which lacks the caller's scope.",
                "Apply the caller's scope before any option, and refuse the options that only an administrator may use.",
            ),
        ),
        RemediationRule::Variants(
            &["no-credentials"],
            Remediation::new(
                "Credentials are optional here, and a request without them is not filtered.",
                "Refuse a request without credentials, or limit it to public data.",
            ),
        ),
    ],
    standards: Standards {
        cwe: &[639, 862],
        owasp: owasp::OWNERSHIP_ENTRIES,
    },
    diagram: Diagram::new("calls an operation or an option that the scenario does not list"),
    is_per_read_path: true,
};

pub struct EndpointSweep;

impl Probe for EndpointSweep {
    fn id(&self) -> ProbeId {
        DESCRIPTOR.id
    }

    fn plan_global_jobs(&self, planner: &mut Planner) {
        if let Some(api) = planner.run.options.api.clone() {
            planning::plan_sweep(planner, &api, true);
        }
    }

    fn plan_without_jobs(&self, planner: &mut Planner) {
        if let Some(api) = planner.run.options.api.clone() {
            planning::plan_sweep(planner, &api, false);
        }
    }
}
