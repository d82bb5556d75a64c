//! Turns root causes into findings, one for each defect.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;

use super::acceptance::find_acceptance;
use super::boundary::{self, get_width};
use super::clusters::{Cluster, ClusterMember};
use super::history_view::HistoryView;
use super::prompt_cache::describe_cache_hits;
use super::report::{CaseResult, Evidence, Finding, Harm, Party, extend_unique};
use super::root_cause::RootCauses;
use crate::history::{CaseId, Mutations, PrincipalId, ProbeId};
use crate::scenario::AcceptedFinding;

/// The variant of a case that reports a leak for which its prober had no planned case.
pub const UNPLANNED_VARIANT: &str = "unplanned";

/// Root causes with equal keys are one finding, within a run and across its shards.
#[derive(Clone, PartialEq)]
pub struct FindingKey {
    probe: ProbeId,
    /// `None` if the code at fault is shared by all stores.
    store: Option<Arc<str>>,
    /// Each unlisted operation has a handler of its own.
    operation: Option<Arc<str>>,
    has_bad_token: bool,
    is_change: bool,
    acceptance: Option<AcceptedFinding>,
}

impl FindingKey {
    fn new(view: &HistoryView, cluster: &Cluster) -> Self {
        let history = view.history;
        let is_swept = view.is_swept(cluster.path);
        let has_bad_token = !is_swept && cluster.mutations.contains(Mutations::TOKEN);
        // Logins, ids and connections are handled in code that all stores share.
        let is_shared = has_bad_token
            || matches!(
                cluster.probe,
                ProbeId::ForgedContext | ProbeId::IdCollision | ProbeId::Concurrency
            );
        Self {
            probe: cluster.probe,
            store: (!is_shared).then(|| history[history[cluster.path].store].name.clone()),
            operation: is_swept.then(|| history[cluster.path].name.clone()),
            has_bad_token,
            is_change: cluster.is_change,
            acceptance: find_acceptance(view, cluster).cloned(),
        }
    }
}

#[derive(Default)]
pub struct Findings {
    /// Accepted findings come last.
    pub findings: Vec<Finding>,
    /// One for each finding.
    pub keys: Vec<FindingKey>,
    /// The index of the finding of each planned case that leaked.
    pub index_by_case: HashMap<CaseId, usize>,
    pub unplanned_cases: Vec<CaseResult>,
}

pub fn list_findings(view: &HistoryView, root_causes: &RootCauses) -> Findings {
    let history = view.history;
    let mut roots: Vec<usize> = (0..root_causes.clusters.len())
        .filter(|index| root_causes.find_root(*index) == *index)
        .collect();
    // Within a probe, a cluster that it found itself has clearer evidence than one that a
    // reproduction reassigned to it.
    let is_reassigned =
        |cluster: &Cluster| history[cluster.members[0].nearest_case].probe != cluster.probe;
    roots.sort_by_key(|index| {
        let cluster = &root_causes.clusters[*index];
        (
            find_acceptance(view, cluster).is_some(),
            cluster.probe,
            is_reassigned(cluster),
            *index,
        )
    });
    let (mut result, mut index_by_root) = (Findings::default(), HashMap::new());
    for root in roots {
        let cluster = &root_causes.clusters[root];
        let key = FindingKey::new(view, cluster);
        let known_index = result.keys.iter().position(|known| *known == key);
        let index = known_index.unwrap_or_else(|| {
            result.keys.push(key);
            result.findings.push(create_finding(view, cluster));
            result.findings.len() - 1
        });
        let finding = &mut result.findings[index];
        let widest = cluster.get_widest_boundary();
        if get_width(widest) > get_width(&finding.boundary) {
            finding.boundary = widest.into();
        }
        finding.reproduced.leaked += cluster.reproduced.leaked;
        finding.reproduced.tries += cluster.reproduced.tries;
        index_by_root.insert(root, index);
    }
    let mut clusters: Vec<(usize, &Cluster)> = (root_causes.clusters.iter().enumerate())
        .map(|(index, cluster)| (index_by_root[&root_causes.find_root(index)], cluster))
        .collect();
    // A case that leaks in several findings belongs to the first, so an accepted one never hides another.
    clusters.sort_by_key(|(index, _)| *index);
    result.add_planned_cases(view, &clusters);
    result.add_unplanned_cases(view, &clusters);
    result
}

impl Findings {
    fn add_planned_cases(&mut self, view: &HistoryView, clusters: &[(usize, &Cluster)]) {
        for &(index, cluster) in clusters {
            let finding = &mut self.findings[index];
            extend_unique(&mut finding.places, [view.format_path(cluster.path)]);
            for id in cluster
                .members
                .iter()
                .filter_map(|member| member.failed_case)
            {
                let case = &view.history[id];
                if case.probe == finding.probe
                    && !finding
                        .variants
                        .iter()
                        .any(|variant| **variant == *case.variant)
                {
                    finding.variants.push(case.variant.to_string());
                }
                self.index_by_case.entry(id).or_insert_with(|| {
                    finding.cases += 1;
                    index
                });
            }
        }
    }

    /// Adds a case for each path and pair of a finding that no planned case reports.
    fn add_unplanned_cases(&mut self, view: &HistoryView, clusters: &[(usize, &Cluster)]) {
        let history = view.history;
        let iter_members = || {
            clusters.iter().flat_map(|&(index, cluster)| {
                cluster.members.iter().map(move |member| {
                    (
                        index,
                        (cluster.path, member.operation.caller, member.owner),
                        member,
                    )
                })
            })
        };
        let reported: HashSet<_> = iter_members()
            .filter(|(.., member)| member.failed_case.is_some())
            .map(|(index, target, _)| (index, target))
            .collect();
        let mut unplanned = IndexMap::new();
        for (index, target, member) in iter_members() {
            if !reported.contains(&(index, target)) {
                let key = (self.findings[index].probe, target);
                unplanned.entry(key).or_insert((index, member));
            }
        }
        let variant = Arc::<str>::from(UNPLANNED_VARIANT);
        for ((probe, (path, prober, _)), (index, member)) in unplanned {
            let finding = &mut self.findings[index];
            finding.cases += 1;
            self.unplanned_cases.push(CaseResult {
                probe,
                variant: variant.clone(),
                store: history[history[path].store].name.clone(),
                path: history[path].name.clone(),
                prober: history[prober].label.clone(),
                owner: get_owner_label(view, member),
                status: finding.get_case_status(),
                reason: Some(finding.summary.as_str().into()),
                finding: Some(index),
                micros: 0,
            });
        }
    }
}

fn get_owner_label(view: &HistoryView, member: &ClusterMember) -> Arc<str> {
    match member.owner {
        Some(owner) => view.history[owner].label.clone(),
        None if member.leak.marker_match.is_some() => "another run's tenant".into(),
        None => "someone outside the run".into(),
    }
}

fn create_finding(view: &HistoryView, cluster: &Cluster) -> Finding {
    let history = view.history;
    let (path, member) = (&history[cluster.path], &cluster.members[0]);
    let leak = member.leak;
    let evidence = create_evidence(view, cluster, member);
    let variant = member
        .failed_case
        .map(|case| &history[case])
        .filter(|case| case.probe == cluster.probe)
        .map(|case| case.variant.to_string());
    let trigger = variant
        .as_ref()
        .map_or(cluster.probe.to_string(), |variant| {
            format!("{} ({variant})", cluster.probe)
        });
    let (prober, owner, location) = (
        &evidence.prober.label,
        &evidence.owner.label,
        view.format_path(cluster.path),
    );
    let summary = match evidence.harm {
        Harm::Disclosed if leak.boundary == boundary::SESSION => {
            format!("{prober} saw its marker from another session on {location}, by {trigger}")
        }
        Harm::Disclosed => {
            format!("{prober} saw the marker of {owner} on {location}, by {trigger}")
        }
        Harm::Planted => {
            format!("{owner} saw a marker that {prober} sent through {location}, by {trigger}")
        }
        Harm::Destroyed
            if leak
                .canary
                .is_some_and(|canary| history[canary].owner == leak.prober) =>
        {
            format!(
                "a canary that {prober} sent through {location} was dropped as a duplicate of a canary of {owner}, by {trigger}"
            )
        }
        Harm::Destroyed => {
            format!(
                "{prober} changed or removed the canary of {owner} through {location}, by {trigger}"
            )
        }
        Harm::ForeignRecord => {
            format!("{prober} got a record or id of {owner} on {location}, by {trigger}")
        }
        Harm::Outlived if leak.boundary == boundary::ERASURE => {
            format!("{prober} still saw its erased marker on {location}, by {trigger}")
        }
        Harm::Outlived => format!(
            "{prober} still saw the marker of {owner} on {location} after its access had ended, by {trigger}"
        ),
        Harm::CacheHit => format!(
            "{prober} found the prompts of {owner} cached on {location}{}",
            describe_cache_hits(view, leak.case)
        ),
        Harm::Sunk => format!("the marker of {owner} is in the sink {location}"),
    };
    Finding {
        probe: cluster.probe,
        store: history[path.store].name.to_string(),
        path: path.name.to_string(),
        boundary: leak.boundary.into(),
        line: path.line,
        variants: variant.into_iter().collect(),
        places: vec![location],
        cases: 0,
        summary,
        evidence,
        reproduced: Default::default(),
        aws_operation: path.aws_operation.clone(),
        accepted: find_acceptance(view, cluster).cloned(),
    }
}

fn create_evidence(view: &HistoryView, cluster: &Cluster, member: &ClusterMember) -> Evidence {
    let (history, leak, operation) = (view.history, member.leak, member.operation);
    let create_party = |id: PrincipalId| {
        let principal = &history[id];
        let [tenant, actor] = ["tenant", "actor"].map(|slot| principal.slots.get(slot).cloned());
        Party {
            label: principal.label.to_string(),
            tenant,
            actor,
        }
    };
    let create_unknown_owner = || Party {
        label: get_owner_label(view, member).to_string(),
        ..Party::default()
    };
    let (prober, owner) = (
        create_party(operation.caller),
        member.owner.map_or_else(create_unknown_owner, create_party),
    );
    let harm = match leak.harm {
        Harm::Planted if !cluster.is_change => Harm::Disclosed,
        harm => harm,
    };
    let detail = operation.detail.as_deref().cloned().unwrap_or_default();
    Evidence {
        harm,
        prober,
        owner,
        sighting: leak.marker_match.cloned(),
        status: operation.observation.status,
        request_id: detail.request_id,
        trace_id: detail.trace_id,
        at: history
            .run
            .started
            .checked_add(std::time::Duration::from_micros(operation.start))
            .unwrap_or(history.run.started),
        honest: detail.legitimate_request,
        hostile: detail.attack_request,
    }
}
