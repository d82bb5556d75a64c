//! Selects the read paths on which a probe can find something that another path would not show.

use crate::engine::path_state::PathState;
use crate::engine::store_state::StoreState;
use crate::history::ProbeId;
use crate::scenario::PathRole;

pub fn is_probed_on(probe: ProbeId, path: &PathState, store: &StoreState) -> bool {
    use ProbeId::{
        ActorSwap, CacheKey, Concurrency, CrossRead, NamespaceWidening, ObjectSwap, Replay,
        SessionReuse,
    };
    match (probe, path.role) {
        // These test a managed service's implementation, which all its paths share.
        (CacheKey | Concurrency | Replay, _) if path.is_managed => (store.reads.iter())
            .find(|path| path.is_managed)
            .is_some_and(|first| first.id == path.id),
        (_, PathRole::Primary) => true,
        (CrossRead | ActorSwap | SessionReuse | ObjectSwap | NamespaceWidening, _) => true,
        (_, PathRole::AttackOnly) => false,
        (_, PathRole::Alternate) => true,
    }
}
