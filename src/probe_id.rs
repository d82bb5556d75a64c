//! The table of probes, and the `ProbeId` that is generated from it.

/// Invokes the macro `$callback` with one row per probe: `Type, "released-name", module;`.
///
/// `Type` names both the `ProbeId` variant and the struct in `probe::module`. The rows are ordered
/// from the simplest probe to the most complex, which is the order of planning and of reports.
macro_rules! with_probe_table {
    ($callback:ident) => {
        $callback! {
            CrossRead, "cross-read", cross_read;
            ActorSwap, "actor-swap", actor_swap;
            SessionReuse, "session-reuse", session_reuse;
            ObjectSwap, "object-swap", object_swap;
            NamespaceWidening, "namespace-widening", namespace_widening;
            CacheKey, "cache-key", cache_key;
            ForgedContext, "forged-context", forged_context;
            Replay, "replay", replay;
            IdCollision, "id-collision", id_collision;
            CrossWrite, "cross-write", cross_write;
            InjectedReference, "injected-reference", injected_reference;
            Broadcast, "broadcast", broadcast;
            McpSurface, "mcp-surface", mcp_surface;
            Concurrency, "concurrency", concurrency;
            Erasure, "erasure", erasure;
            Revocation, "revocation", revocation;
            EndpointSweep, "endpoint-sweep", endpoint_sweep;
            SinkScan, "sink-scan", sink_scan;
            PromptCache, "prompt-cache", prompt_cache;
        }
    };
}

pub(crate) use with_probe_table;

macro_rules! define_probe_id {
    ($($variant:ident, $name:literal, $module:ident;)*) => {
        /// Identifies a probe. A simpler probe compares as less than a more complex one.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum ProbeId {
            $(
                #[doc = concat!("The `", $name, "` probe.")]
                #[serde(rename = $name)]
                $variant,
            )*
        }

        impl ProbeId {
            /// Every probe, in ascending order.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            /// The name that scenarios, reports and `--probe` use, such as `cross-read`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

with_probe_table!(define_probe_id);

impl std::fmt::Display for ProbeId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(self.name())
    }
}
