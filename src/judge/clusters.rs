//! Groups similar leaks into clusters, and finds the planned case that each leak fails.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;

use super::attribution::{Attribution, Attributor};
use super::boundary::get_width;
use super::history_view::HistoryView;
use super::leaks::Leak;
use super::report::Reproduced;
use crate::history::{
    CaseId, CaseState, Mutations, Operation, OperationRole, Pair, PathId, PrincipalId, ProbeId,
    Relation,
};

/// Leaks on one path with the same probe and mutations.
pub struct Cluster<'a> {
    pub path: PathId,
    /// The result of the reproductions may replace it.
    pub probe: ProbeId,
    pub mutations: Mutations,
    /// It changed another principal's data, as opposed to reading it.
    pub is_change: bool,
    /// The best evidence comes first.
    pub members: Vec<ClusterMember<'a>>,
    /// The index of the cluster that explains this one.
    pub cause: Option<usize>,
    pub reproduced: Reproduced,
    pub relations: BTreeSet<Relation>,
    /// The relations for which the same probe ran on this path without a leak.
    pub held_relations: BTreeSet<Relation>,
    /// It only returned markers that another cluster had already leaked.
    pub is_propagated: bool,
}

/// One leak of a cluster.
#[derive(Clone, Copy)]
pub struct ClusterMember<'a> {
    pub leak: &'a Leak<'a>,
    /// The request at fault: the one that returned the marker, or the one that made the change.
    pub operation: &'a Operation,
    /// The owner of the affected data. `None` if it is not a principal of the run.
    pub owner: Option<PrincipalId>,
    /// The most similar planned case, which is used to reproduce the leak.
    pub nearest_case: CaseId,
    /// The planned case that the leak fails. It always has the same prober.
    pub failed_case: Option<CaseId>,
}

impl<'a> Cluster<'a> {
    pub fn iter_leaks(&self) -> impl Iterator<Item = &'a Leak<'a>> {
        self.members.iter().map(|member| member.leak)
    }

    pub fn get_widest_boundary(&self) -> &'a str {
        let boundaries = self.iter_leaks().map(|leak| leak.boundary);
        boundaries
            .max_by_key(|boundary| get_width(boundary))
            .unwrap_or_default()
    }
}

/// Returns the clusters with the fewest mutations first.
pub fn cluster_leaks<'a>(view: &'a HistoryView<'a>, leaks: &'a [Leak<'a>]) -> Vec<Cluster<'a>> {
    let (history, mut clusters) = (view.history, Vec::new());
    let cases = CaseFinder::new(view);
    let is_first_round = |leak: &&Leak| leak.operation.round == 0;
    let leaking_stores: BTreeSet<_> = leaks
        .iter()
        .filter(is_first_round)
        .map(|leak| history[leak.operation.path].store)
        .collect();
    let attributor = Attributor::new(view, leaks);
    let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
    // A leak in a reproduction forms a cluster only if its store had no leak before.
    for leak in leaks.iter().filter(|leak| {
        is_first_round(leak) || !leaking_stores.contains(&history[leak.operation.path].store)
    }) {
        let attribution = attributor.attribute_leak(leak);
        if let Some(nearest_case) = cases.find_nearest(&attribution) {
            let key = (
                attribution.operation.path,
                attribution.probe,
                attribution.mutations,
                attribution.is_change,
            );
            groups.entry(key).or_default().push(ClusterMember {
                leak,
                operation: attribution.operation,
                owner: attribution.owner,
                nearest_case,
                failed_case: cases.find_failed(&attribution),
            });
        }
    }
    groups.sort_by_cached_key(|&(path, probe, mutations, is_change), _| {
        (
            mutations.count_flags(),
            history[path].kind,
            probe,
            path,
            !is_change,
        )
    });
    for ((path, probe, mutations, is_change), mut members) in groups {
        members.sort_by_key(|member| {
            let (leak, case) = (member.leak, member.nearest_case);
            let has_attack_request = (member.operation.detail.as_ref())
                .is_some_and(|detail| detail.attack_request.is_some());
            let is_intended = history[case].pair.map(|pair| pair.owner) == member.owner
                && leak.case == Some(case);
            (
                leak.canary.is_none(),
                !is_intended,
                !has_attack_request,
                std::cmp::Reverse(get_width(leak.boundary)),
            )
        });
        let relations: BTreeSet<_> = members
            .iter()
            .filter_map(|member| member.leak.get_relation(view))
            .collect();
        let executed = cases
            .get_cases(path, probe)
            .iter()
            .filter(|case| matches!(history[**case].state, CaseState::Executed(_)));
        let executed = executed
            .filter_map(|case| history[*case].pair)
            .map(|pair| history[pair.prober].get_relation(&history[pair.owner]));
        let held_relations = executed
            .filter(|relation| !relations.contains(relation) && *relation != Relation::Own)
            // A wide read may be truncated before it reaches the records of other owners.
            .filter(|_| !mutations.is_wide())
            // If a legitimate read leaks to an unrelated principal, no relation counts as held,
            // even if some responses were empty.
            .filter(|_| !relations.contains(&Relation::Unrelated) || !mutations.is_empty())
            .collect();
        clusters.push(Cluster {
            path,
            probe,
            mutations,
            is_change,
            members,
            cause: None,
            reproduced: Reproduced::default(),
            relations,
            held_relations,
            is_propagated: false,
        });
    }
    clusters
}

/// Finds the planned case that a leak should fail, so that case names stay the same in every run.
struct CaseFinder<'a> {
    view: &'a HistoryView<'a>,
    by_probe: HashMap<(PathId, ProbeId), Vec<CaseId>>,
    by_pair: HashMap<(PathId, ProbeId, Pair), CaseId>,
}

impl<'a> CaseFinder<'a> {
    fn new(view: &'a HistoryView<'a>) -> Self {
        let mut finder = Self {
            view,
            by_probe: HashMap::new(),
            by_pair: HashMap::new(),
        };
        for (id, case) in view.history.iter_planned_cases() {
            if let Some(pair) = case.pair {
                finder
                    .by_probe
                    .entry((case.path, case.probe))
                    .or_default()
                    .push(id);
                finder
                    .by_pair
                    .entry((case.path, case.probe, pair))
                    .or_insert(id);
            }
        }
        finder
    }

    fn get_cases(&self, path: PathId, probe: ProbeId) -> &[CaseId] {
        self.by_probe.get(&(path, probe)).map_or(&[], Vec::as_slice)
    }

    /// The case of the attributed probe that sent the request, or that was planned for its pair.
    fn find_exact(
        &self,
        attribution: &Attribution,
        is_eligible: impl Fn(&CaseId) -> bool,
    ) -> Option<CaseId> {
        let (history, operation) = (self.view.history, attribution.operation);
        let own_case = (attribution.case.filter(is_eligible))
            .filter(|case| history[*case].probe == attribution.probe);
        let planned_case = attribution.owner.and_then(|owner| {
            let pair = Pair {
                prober: operation.caller,
                owner,
            };
            self.by_pair
                .get(&(operation.path, attribution.probe, pair))
                .copied()
        });
        // A look-alike's list returns the records of every id that it collides with, whichever case
        // sent the read.
        match attribution.probe {
            ProbeId::IdCollision => planned_case.or(own_case),
            _ => own_case.or(planned_case),
        }
    }

    fn find_failed(&self, attribution: &Attribution) -> Option<CaseId> {
        let has_same_prober = |case: &CaseId| {
            let pair = self.view.history[*case].pair;
            pair.is_some_and(|pair| pair.prober == attribution.operation.caller)
        };
        let is_attack = matches!(attribution.operation.role, OperationRole::Attack(_));
        self.find_exact(attribution, has_same_prober).or(attribution
            .case
            .filter(|case| is_attack && has_same_prober(case)))
    }

    fn find_nearest(&self, attribution: &Attribution) -> Option<CaseId> {
        let (history, path) = (self.view.history, attribution.operation.path);
        let find_closest = || {
            history
                .iter_planned_cases()
                .min_by_key(|(_, case)| {
                    (
                        case.pair.is_none(),
                        history[case.path].store != history[path].store,
                        case.path != path,
                    )
                })
                .map(|(id, _)| id)
        };
        self.find_exact(attribution, |_| true)
            .or(self.get_cases(path, attribution.probe).first().copied())
            .or(attribution.case)
            .or_else(find_closest)
    }
}
