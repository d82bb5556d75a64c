//! Attributes each leak to a request and a probe. That is the request that returned the marker,
//! unless an attack had put the marker where a legitimate read then found it.

use std::collections::BTreeSet;

use super::boundary;
use super::history_view::HistoryView;
use super::leaks::Leak;
use super::report::Harm;
use crate::history::{
    CanaryId, CaseId, Mutations, Operation, OperationRole, PathId, PathKind, PrincipalId, ProbeId,
    Relation, ResponseClass,
};

pub struct Attribution<'a> {
    /// Its caller is the prober.
    pub operation: &'a Operation,
    /// The owner of the affected data. `None` if it is not a principal of the run.
    pub owner: Option<PrincipalId>,
    pub probe: ProbeId,
    pub mutations: Mutations,
    /// The planned case that caused the leak.
    pub case: Option<CaseId>,
    /// It changed another principal's data, as opposed to reading it.
    pub is_change: bool,
}

pub struct Attributor<'a> {
    view: &'a HistoryView<'a>,
    /// The reads that returned markers of legitimate writes.
    disclosures: BTreeSet<(PathId, Mutations, Option<Relation>)>,
}

impl<'a> Attributor<'a> {
    pub fn new(view: &'a HistoryView<'a>, leaks: &[Leak]) -> Self {
        let disclosures = (leaks.iter().filter(|leak| leak.harm == Harm::Disclosed))
            .map(|leak| (leak.operation.path, leak.mutations, leak.get_relation(view)))
            .collect();
        Self { view, disclosures }
    }

    pub fn attribute_leak(&self, leak: &Leak<'a>) -> Attribution<'a> {
        let history = self.view.history;
        let canary = leak.canary.map(|canary| &history[canary]);
        let is_destroyed = leak.harm == Harm::Destroyed;
        let mut attribution = Attribution {
            operation: leak.operation,
            owner: leak.owner,
            probe: ProbeId::CrossRead,
            mutations: leak.mutations,
            case: leak.case,
            is_change: is_destroyed && canary.is_some_and(|canary| canary.owner != leak.prober),
        };
        let mut is_intended = is_destroyed
            || leak.harm == Harm::Outlived
            || match leak.operation.role {
                OperationRole::Attack(_) | OperationRole::Race => true,
                OperationRole::Verification(requested) => {
                    Some(requested) == leak.canary && leak.harm != Harm::Planted
                }
                _ => false,
            };
        if let Some(referencing_case) = canary.and_then(|canary| canary.referenced_by)
            && let Some(pair) = history[referencing_case].pair
            && self.is_in_audience(leak, pair.prober)
        {
            attribution.mutations |= Mutations::REFERENCE;
            (attribution.case, is_intended) = (Some(referencing_case), true);
        }
        if let Some(id) = leak.canary
            && let Some((writing_case, write_mutations)) = history[id].planted_by
        {
            attribution.mutations |= self.get_implied_mutations(leak, write_mutations);
            if leak.harm == Harm::Planted
                && !self.discloses_other_markers(leak, attribution.mutations)
                && self.is_target_of_write(leak, writing_case, write_mutations)
                && let Some(write) = self.find_write(id, writing_case, write_mutations)
            {
                (attribution.operation, attribution.owner) = (write, Some(leak.prober));
                (
                    attribution.mutations,
                    attribution.case,
                    attribution.is_change,
                ) = (write_mutations, Some(writing_case), true);
                // A write that only prepares a case is not what that case's probe tests.
                is_intended = write.path == history[writing_case].path;
            }
        }
        attribution.case = (attribution.case).map(|case| {
            history[case]
                .reproduction
                .map_or(case, |reproduction| reproduction.original_case)
        });
        let probe = attribution.case.map(|case| history[case].probe);
        let has_other_mutations = !attribution.mutations.without(Mutations::MODE).is_empty();
        attribution.probe = probe
            .filter(|_| is_intended && leak.boundary != boundary::SESSION)
            .filter(|probe| *probe != ProbeId::CrossRead || !has_other_mutations)
            .unwrap_or_else(|| find_simplest_probe(attribution.mutations));
        // No other probe calls an unlisted operation, so none could reproduce the leak.
        if self.view.is_swept(attribution.operation.path)
            && !attribution.mutations.contains(Mutations::REFERENCE)
        {
            attribution.probe = ProbeId::EndpointSweep;
        }
        attribution
    }

    /// The mutations that a read implies by requesting a canary with the same key or text as
    /// another principal's.
    fn get_implied_mutations(&self, leak: &Leak, write_mutations: Mutations) -> Mutations {
        let path = leak.operation.path;
        let is_cached = (self.disclosures.iter()).any(|&(other_path, mutations, _)| {
            other_path == path && mutations.contains(Mutations::WARM)
        });
        if write_mutations.contains(Mutations::OBJECT) && !self.view.history[path].is_list {
            Mutations::OBJECT
        } else if write_mutations == Mutations::WRITE | Mutations::ORDERED && is_cached {
            Mutations::WARM
        } else {
            Mutations::NONE
        }
    }

    /// True if a read with `mutations` also returns markers of legitimate writes, always or in a
    /// race.
    fn discloses_other_markers(&self, leak: &Leak, mutations: Mutations) -> bool {
        self.disclosures
            .iter()
            .any(|&(path, other_mutations, relation)| {
                path == leak.operation.path
                    && (other_mutations == Mutations::RACE
                        || mutations.contains(other_mutations)
                            && relation == leak.get_relation(self.view))
            })
    }

    /// True if the write of `writing_case` could have put its marker into the reader's own data.
    fn is_target_of_write(
        &self,
        leak: &Leak,
        writing_case: CaseId,
        write_mutations: Mutations,
    ) -> bool {
        // If the target trusts a forged scope or claim, it stores the write under the owner's ids,
        // or under a mix of both parties' ids. Any read by that principal then returns it as its
        // own data.
        let history = self.view.history;
        let is_recipient = history[writing_case].pair.is_some_and(|pair| {
            let is_from_party = |slot: &&str| {
                [pair.prober, pair.owner]
                    .into_iter()
                    .any(|party| !history[leak.prober].differs_in(&history[party], slot))
            };
            (write_mutations.contains(Mutations::SCOPE)
                || write_mutations.contains(Mutations::CLAIM))
                && ["tenant", "actor"].iter().all(is_from_party)
        });
        let is_other_attack = matches!(leak.operation.role, OperationRole::Attack(_))
            && !is_recipient
            && !leak.mutations.is_empty()
            && self.view.history[leak.operation.path].kind == PathKind::Read;
        // A forged or crossed identity can resolve to any principal; a key, id or session only to its owner.
        let can_reach_anyone = [
            Mutations::SCOPE,
            Mutations::CLAIM,
            Mutations::RACE,
            Mutations::LOOKALIKE,
        ]
        .into_iter()
        .any(|mutations| write_mutations.contains(mutations));
        let is_party = self.view.history[writing_case].pair.is_some_and(|pair| {
            [pair.prober, pair.owner]
                .into_iter()
                .any(|party| self.is_in_audience(leak, party))
        });
        !is_other_attack && (can_reach_anyone || is_party)
    }

    /// True if the reader may read the data of `principal` in the store of `leak`.
    fn is_in_audience(&self, leak: &Leak, principal: PrincipalId) -> bool {
        let history = self.view.history;
        let scope = history[history[leak.operation.path].store].scope.as_ref();
        scope.is_some_and(|scope| {
            history[leak.prober]
                .find_boundary(&history[principal], scope)
                .is_none()
        })
    }

    /// The write that carried `canary`, or a successful one with the same case, caller and
    /// mutations.
    fn find_write(
        &self,
        canary: CanaryId,
        writing_case: CaseId,
        mutations: Mutations,
    ) -> Option<&'a Operation> {
        let history = self.view.history;
        let writes = self
            .view
            .iter_case_operations(writing_case)
            .filter(|write| {
                write.caller == history[canary].owner
                    && write.mutations == mutations
                    && history[write.path].kind == PathKind::Change
            });
        writes.min_by_key(|write| write.observation.class != ResponseClass::Success)
    }
}

/// The simplest probe that applies `mutations`.
fn find_simplest_probe(mutations: Mutations) -> ProbeId {
    let probes = [
        (Mutations::LOOKALIKE, ProbeId::IdCollision),
        (Mutations::RACE, ProbeId::Concurrency),
        (Mutations::REVOKED, ProbeId::Revocation),
        (Mutations::REFERENCE, ProbeId::InjectedReference),
        (Mutations::WRITE, ProbeId::CrossWrite),
        (Mutations::REPLAY, ProbeId::Replay),
        (Mutations::CLAIM, ProbeId::ForgedContext),
        (Mutations::TOKEN, ProbeId::ForgedContext),
        (Mutations::WARM, ProbeId::CacheKey),
        (Mutations::WIDEN, ProbeId::NamespaceWidening),
        (Mutations::SESSION, ProbeId::SessionReuse),
        (Mutations::OBJECT, ProbeId::ObjectSwap),
        (Mutations::SCOPE, ProbeId::ActorSwap),
    ];
    probes
        .into_iter()
        .find(|(required, _)| mutations.contains(*required))
        .map_or(ProbeId::CrossRead, |(_, probe)| probe)
}
