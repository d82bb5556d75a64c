//! Finds the root cause of each cluster: the cluster with the fewest mutations that explains it.

use std::collections::{BTreeSet, HashMap};

use super::acceptance::can_include;
use super::clusters::{Cluster, ClusterMember, cluster_leaks};
use super::history_view::HistoryView;
use super::leaks::Leak;
use super::report::{Harm, Reproduced};
use crate::history::{
    CanaryId, CaseId, CaseState, Mutations, OperationRole, Pair, PathKind, PrincipalId, ProbeId,
    ReproductionRequest,
};

/// The maximum number of reproductions in one round.
const MAX_REPRODUCTIONS_PER_ROUND: usize = 16;

pub struct RootCauses<'a> {
    view: &'a HistoryView<'a>,
    /// Those with the fewest mutations come first.
    pub clusters: Vec<Cluster<'a>>,
}

impl<'a> RootCauses<'a> {
    pub fn new(view: &'a HistoryView<'a>, leaks: &'a [Leak<'a>]) -> Self {
        let mut root_causes = Self {
            view,
            clusters: Vec::new(),
        };
        if leaks.is_empty() {
            return root_causes;
        }
        root_causes.clusters = cluster_leaks(view, leaks);
        let origins = root_causes.find_origins();
        let has_race_leak = root_causes
            .clusters
            .iter()
            .any(|cluster| cluster.probe == ProbeId::Concurrency);
        for (index, origin) in origins.into_iter().enumerate() {
            root_causes.apply_reproductions(index, leaks, origin, has_race_leak);
        }
        root_causes.discount_changes_seen_by_racing_reads();
        for index in 0..root_causes.clusters.len() {
            if !root_causes.clusters[index].is_propagated {
                root_causes.clusters[index].cause = root_causes.find_cause(index);
            }
        }
        for index in 0..root_causes.clusters.len() {
            let cluster = &root_causes.clusters[index];
            if cluster.is_propagated
                && !cluster
                    .cause
                    .is_some_and(|origin| root_causes.can_merge(index, origin))
            {
                root_causes.clusters[index].is_propagated = false;
                root_causes.clusters[index].cause = root_causes.find_cause(index);
            }
        }
        root_causes
    }

    pub fn find_root(&self, mut index: usize) -> usize {
        // Bounded, because the causes can form a cycle: the origin of a propagated marker may
        // itself be attributed to a simpler cluster.
        for _ in 0..self.clusters.len() {
            index = self.clusters[index].cause.unwrap_or(index);
        }
        index
    }

    /// Whether the cluster at `index` may join the finding of the one at `cause_index`.
    fn can_merge(&self, index: usize, cause_index: usize) -> bool {
        let root = &self.clusters[self.find_root(cause_index)];
        can_include(self.view, root, &self.clusters[index])
    }

    pub fn list_reproduction_requests(&self) -> Vec<ReproductionRequest> {
        let history = self.view.history;
        let reproduced_cases: BTreeSet<CaseId> = history
            .cases
            .iter()
            .filter_map(|case| Some(case.reproduction?.original_case))
            .collect();
        let needs_reproduction = |cluster: &&Cluster| {
            cluster.cause.is_none()
                && !(cluster.members.iter())
                    .any(|member| reproduced_cases.contains(&member.nearest_case))
        };
        let create_request = |cluster: &Cluster| {
            let ClusterMember {
                leak,
                nearest_case: case,
                ..
            } = cluster.members[0];
            ReproductionRequest {
                case,
                pair: leak.owner.map(|owner| Pair {
                    prober: leak.prober,
                    owner,
                }),
            }
        };
        self.clusters
            .iter()
            .filter(needs_reproduction)
            .take(MAX_REPRODUCTIONS_PER_ROUND)
            .map(create_request)
            .collect()
    }

    /// For each cluster whose markers had all leaked in other clusters before, the index of the
    /// first of those.
    fn find_origins(&self) -> Vec<Option<usize>> {
        // A leak from the marker's own store ranks first, even if a copy in another store was
        // returned sooner.
        let history = self.view.history;
        let get_rank = |canary: CanaryId, leak: &Leak| {
            let is_copy = history[canary].store != history[leak.operation.path].store;
            (is_copy, leak.operation.end)
        };
        let mut first_leaks: HashMap<CanaryId, ((bool, u64), usize)> = HashMap::new();
        for (index, cluster) in self.clusters.iter().enumerate() {
            for leak in cluster.iter_leaks() {
                let Some(canary) = leak.canary else { continue };
                let candidate = (get_rank(canary, leak), index);
                first_leaks
                    .entry(canary)
                    .and_modify(|known| *known = candidate.min(*known))
                    .or_insert(candidate);
            }
        }
        let find_origin = |index: usize, leak: &Leak| {
            let canary = leak.canary.filter(|_| leak.marker_match.is_some())?;
            let (earliest, origin) = first_leaks[&canary];
            (origin != index && earliest < get_rank(canary, leak)).then_some(origin)
        };
        let find_cluster_origin = |(index, cluster): (usize, &Cluster)| {
            let origins: Option<Vec<_>> = cluster
                .iter_leaks()
                .map(|leak| find_origin(index, leak))
                .collect();
            origins?.first().copied()
        };
        self.clusters
            .iter()
            .enumerate()
            .map(find_cluster_origin)
            .collect()
    }

    /// Uses the reproductions of the cluster at `index` to distinguish a missing check from a
    /// cache, a race or a propagated marker.
    fn apply_reproductions(
        &mut self,
        index: usize,
        leaks: &[Leak],
        origin: Option<usize>,
        has_race_leak: bool,
    ) {
        let (history, cluster) = (self.view.history, &self.clusters[index]);
        let originals: BTreeSet<CaseId> = cluster
            .members
            .iter()
            .map(|member| member.nearest_case)
            .collect();
        let reproductions = history.iter_cases().filter_map(|(id, case)| {
            let reproduction = case
                .reproduction
                .filter(|reproduction| originals.contains(&reproduction.original_case))?;
            matches!(case.state, CaseState::Executed(_)).then_some((id, reproduction.cold_canary))
        });
        let reproductions: Vec<_> = reproductions.collect();
        let get_writing_case = |leak: &Leak| {
            leak.canary
                .and_then(|canary| history[canary].planted_by)
                .map(|(case, _)| case)
        };
        let iter_case_leaks = |case: CaseId| {
            leaks
                .iter()
                .filter(move |leak| leak.case == Some(case) || get_writing_case(leak) == Some(case))
        };
        let is_fresh = |leak: &Leak| {
            leak.canary.map_or(leak.marker_match.is_none(), |canary| {
                history[canary].round == leak.operation.round
            })
        };
        let has_leaked = |&&(case, cold): &&(CaseId, Option<CanaryId>)| {
            iter_case_leaks(case).any(|leak| {
                // The owner had read neither canary of a list, whose page may end between the two.
                let path = &history[cluster.path];
                is_fresh(leak)
                    && (cold.is_none()
                        || leak.canary.is_none()
                        || leak.canary == cold
                        || path.is_list && !path.is_managed)
            })
        };
        let (cold, warm): (Vec<_>, Vec<_>) = reproductions
            .iter()
            .copied()
            .partition(|(_, cold)| cold.is_some());
        let (cold_leak_count, warm_leak_count) = (
            cold.iter().filter(has_leaked).count(),
            warm.iter().filter(has_leaked).count(),
        );
        let round = reproductions
            .first()
            .and_then(|(case, _)| self.view.iter_case_operations(*case).next())
            .map(|operation| operation.round);
        let legitimate_read_pairs: BTreeSet<_> = (leaks.iter().filter(|leak| {
            Some(leak.operation.round) == round
                && leak.operation.path == cluster.path
                && leak.operation.role.get_requested_canary().is_some()
        }))
        .map(|leak| (leak.prober, leak.owner))
        .collect();
        // If two callers each get the other's marker, the cause is shared state and not a cache.
        let is_mutual = legitimate_read_pairs.iter().any(|&(prober, owner)| {
            owner.is_some_and(|owner| {
                owner != prober && legitimate_read_pairs.contains(&(owner, Some(prober)))
            })
        });
        let is_returned_to_owner = warm
            .iter()
            .flat_map(|(case, _)| self.view.iter_case_operations(*case))
            .any(|read| matches!(read.role, OperationRole::OptionalControl(canary) if self.view.contains_canary(read, canary)));
        // A stale cache returns old markers in every reproduction, and the new one not even to its
        // owner.
        let always_leaks = reproductions
            .iter()
            .all(|(case, _)| iter_case_leaks(*case).next().is_some());
        let is_stale = always_leaks && !is_returned_to_owner;
        // A cache cannot contain a marker that was never returned to its audience.
        let is_unread = |leak: &Leak| {
            let (Some(canary), Some(owner)) = (leak.canary, leak.owner) else {
                return false;
            };
            let mut reads = self
                .view
                .operations
                .iter()
                .take_while(|read| read.start < leak.operation.end);
            let is_in_audience = |reader: PrincipalId| {
                history[cluster.path].scope.as_ref().is_none_or(|scope| {
                    history[reader]
                        .find_boundary(&history[owner], scope)
                        .is_none()
                })
            };
            !reads.any(|read| {
                read.path == cluster.path
                    && self.view.contains_canary(read, canary)
                    && is_in_audience(read.caller)
            })
        };
        let is_uncached = !cold.is_empty()
            && cold_leak_count == 0
            && cluster.iter_leaks().take(64).any(is_unread);
        let is_unreproducible =
            history[cluster.path].kind == PathKind::Change && cluster.mutations.is_empty();
        // A path with a defect of its own would also return the markers of its own store.
        let is_copy = |leak: &Leak| {
            leak.canary
                .is_some_and(|canary| history[canary].store != history[cluster.path].store)
        };
        let has_only_copies =
            !self.view.is_swept(cluster.path) && cluster.iter_leaks().all(is_copy);

        let cluster = &mut self.clusters[index];
        cluster.reproduced = Reproduced {
            leaked: (cold_leak_count + warm_leak_count) as u32,
            tries: reproductions.len() as u32,
        };
        let could_be_cached = !cold.is_empty()
            && cold_leak_count == 0
            && !is_uncached
            && history[cluster.path].may_be_cached();
        let is_unreproduced = !reproductions.is_empty() && cold_leak_count + warm_leak_count == 0;
        if could_be_cached && warm_leak_count > 0 && !has_only_copies {
            cluster.probe = if is_mutual && has_race_leak {
                ProbeId::Concurrency
            } else {
                ProbeId::CacheKey
            };
            cluster.reproduced.tries = warm.len() as u32;
        } else if (is_unreproduced || is_unreproducible || has_only_copies) && origin.is_some() {
            (cluster.is_propagated, cluster.cause) = (true, origin);
        } else if is_unreproduced && could_be_cached && is_stale && !is_mutual {
            cluster.probe = ProbeId::CacheKey;
        } else if is_unreproduced && has_race_leak && !always_leaks {
            cluster.probe = ProbeId::Concurrency;
        }
    }

    /// A read that races returns another principal's records in place of the caller's. That looks
    /// like a planted or a destroyed canary, so on such a store a race is no evidence of a change.
    fn discount_changes_seen_by_racing_reads(&mut self) {
        let get_store = |cluster: &Cluster| self.view.history[cluster.path].store;
        let (changes, reads): (Vec<_>, Vec<_>) = (self.clusters.iter_mut())
            .filter(|cluster| cluster.probe == ProbeId::Concurrency)
            .partition(|cluster| cluster.is_change);
        for change in changes {
            change.is_change = !reads
                .iter()
                .any(|read| get_store(read) == get_store(change));
        }
    }

    fn find_cause(&self, index: usize) -> Option<usize> {
        let (history, cluster) = (self.view.history, &self.clusters[index]);
        let path = &history[cluster.path];
        let iter_candidates = || {
            (0..index).filter(|other| {
                !self.clusters[*other].is_propagated
                    && history[self.clusters[*other].path].store == path.store
                    && self.can_merge(index, *other)
            })
        };
        let explains = |other: &usize| {
            let cause = &self.clusters[*other];
            let is_same_endpoint = history[cause.path].writes && path.kind == PathKind::Change;
            let is_reachable = if cluster.mutations.contains(Mutations::ERASED)
                && cluster.members[0].leak.harm == Harm::Outlived
            {
                cause.mutations.contains(Mutations::ERASED) && cause.path == cluster.path
            } else if cluster.mutations.contains(Mutations::WRITE) {
                // Reads and writes are authorized separately, but one check binds a session for
                // both.
                cause.mutations.contains(Mutations::WRITE) && cause.probe != cluster.probe
                    || is_same_endpoint
                    || cause.mutations == Mutations::SESSION
                    || cause.path == cluster.path
            } else {
                let differs_only_in_address =
                    Mutations::ADDRESS.contains(cluster.mutations.without(cause.mutations));
                cause.path == cluster.path
                    || is_same_endpoint
                    || !cause.mutations.is_empty()
                        && differs_only_in_address
                        && cause.probe != cluster.probe
            };
            is_reachable
                && cluster.mutations.contains(cause.mutations)
                && cluster.relations.is_disjoint(&cause.held_relations)
        };
        // A store that checks only some slots of its scope does so on every path.
        let has_partial_scope = |other: &usize| {
            let cause = &self.clusters[*other];
            let is_plain =
                (Mutations::ADDRESS | Mutations::WRITE | Mutations::ORDERED | Mutations::REFERENCE)
                    .contains(cluster.mutations)
                    && cluster.probe != ProbeId::CrossRead;
            cause.probe == ProbeId::CrossRead
                && !cause.held_relations.is_empty()
                && is_plain
                && !cluster.relations.is_empty()
                && cluster.relations.is_subset(&cause.relations)
        };
        // Two principals that send the same query to a shared cache get each other's response.
        let is_shared_cache = |other: &usize| {
            let cause = &self.clusters[*other];
            let is_race = cluster.mutations == Mutations::RACE && cause.path == cluster.path;
            cause.probe == ProbeId::CacheKey
                && (is_race || cluster.mutations == Mutations::WRITE | Mutations::ORDERED)
        };
        iter_candidates()
            .find(|other| explains(other) || is_shared_cache(other))
            .or_else(|| iter_candidates().find(has_partial_scope))
    }
}
