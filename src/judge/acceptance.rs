//! Which leaks an `accept` entry covers, and which ones a finding may include.

use super::boundary::get_width;
use super::clusters::Cluster;
use super::history_view::HistoryView;
use crate::history::Mutations;
use crate::scenario::AcceptedFinding;

pub fn find_acceptance<'a>(
    view: &HistoryView<'a>,
    cluster: &Cluster,
) -> Option<&'a AcceptedFinding> {
    let path = &view.history[cluster.path];
    let is_match = |expected: &Option<String>, name: &str| {
        expected.as_deref().is_none_or(|expected| expected == name)
    };
    view.history.run.accept.iter().find(|accept| {
        accept.probe == cluster.probe.name()
            && is_match(&accept.store, &view.history[path.store].name)
            && is_match(&accept.path, &path.name)
            && view.is_acceptance_active(accept)
    })
}

/// True if the finding of `root` may include `cluster`, which `root` appears to explain.
pub fn can_include(view: &HistoryView, root: &Cluster, cluster: &Cluster) -> bool {
    if cluster.is_change && !root.is_change {
        return false;
    }
    // A cluster in an accepted finding fails nothing, so it must be the same fault and no more
    // severe.
    find_acceptance(view, root).is_none()
        || cluster.path == root.path
            && get_width(cluster.get_widest_boundary()) <= get_width(root.get_widest_boundary())
            && (root.mutations.contains(Mutations::TOKEN)
                || !cluster.mutations.contains(Mutations::TOKEN))
}
