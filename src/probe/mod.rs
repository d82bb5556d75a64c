//! The probes, one module each. A probe plans and sends requests; only the judge decides verdicts.

mod actor_swap;
mod awaiting;
mod broadcast;
mod cache_key;
mod chat_filters;
mod claims;
mod comparison;
mod concurrency;
mod cross_read;
mod cross_write;
mod descriptor;
mod endpoint_sweep;
mod erasure;
mod forged_context;
mod id_collision;
mod injected_reference;
mod live_ids;
mod mcp_surface;
mod mixed_ids;
mod namespace_widening;
mod object_swap;
mod opaque_reads;
mod pointers;
mod prompt_cache;
mod replay;
mod revocation;
mod session_reuse;
mod sink_scan;
mod tenant_claim;
mod verbatim_ids;
mod verification;

pub use descriptor::{ProbeDescriptor, Remediation};
pub use prompt_cache::describe_prompt_cost;

use crate::engine::Probe;
use crate::probe_id::{ProbeId, with_probe_table};

macro_rules! register_probes {
    ($($probe:ident, $name:literal, $module:ident;)*) => {
        /// Every probe, simplest first, which is also the order in which their requests are sent.
        pub const ALL: &[&dyn Probe] = &[$(&$module::$probe),*];

        pub fn get_descriptor(id: ProbeId) -> &'static ProbeDescriptor {
            match id {
                $(ProbeId::$probe => &$module::DESCRIPTOR,)*
            }
        }
    };
}

with_probe_table!(register_probes);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_probe_and_descriptor_has_the_id_of_its_row() {
        for (probe, id) in ALL.iter().zip(ProbeId::ALL) {
            assert_eq!((probe.id(), get_descriptor(id).id), (id, id));
        }
    }
}
