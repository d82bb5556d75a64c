//! The lines of `history.jsonl`, and the ids that each one refers to.

use std::fmt;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use super::api::ApiInfo;
use super::end::RunEnd;
use super::identity::Identity;
use super::ids::{CanaryId, CaseId, Micros, PathId, PrincipalId, StoreId};
use super::mutations::Mutations;
use super::record::{
    CanaryInfo, Case, CaseState, ExistingData, Grant, Operation, OperationRole, PathInfo,
    Precondition, RunInfo, StoreInfo,
};

/// One line of a history: an object whose only key names the variant.
///
/// The variants up to `End` add a record. The others are amendments, which update earlier records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Run(RunInfo),
    Principal(Identity),
    Store(StoreInfo),
    Path(PathInfo),
    Api(ApiInfo),
    Canary(CanaryInfo),
    Grant(Grant),
    ExistingData(ExistingData),
    Case(Case),
    Operation(Operation),
    End(RunEnd),
    /// The target assigned ids to `principal`. `identity` replaces the earlier one.
    PrincipalIdentified {
        principal: PrincipalId,
        identity: Identity,
    },
    /// A read path turned out to store its requests.
    PathStoresRequests(PathId),
    /// A store turned out to hold one value for each owner, so any of an owner's canaries passes
    /// its controls.
    StoreHasSingleValue(StoreId),
    /// `case` is about to store a reference to `canary`.
    CanaryReferenced {
        canary: CanaryId,
        case: CaseId,
    },
    /// `case` is about to move `canary` towards another principal, by a change with `mutations`.
    CanaryPlanted {
        canary: CanaryId,
        case: CaseId,
        mutations: Mutations,
    },
    /// Ends every open grant from `owner` to `peer` at `until`.
    GrantRevoked {
        owner: PrincipalId,
        peer: PrincipalId,
        until: Micros,
    },
    CaseConcluded {
        case: CaseId,
        state: CaseState,
    },
    /// `cases` are planned again. Their operations so far, and the controls so far on `paths`, no
    /// longer count as proof. Markers in those responses still count as leaks.
    CasesSuperseded {
        cases: Vec<CaseId>,
        paths: Vec<PathId>,
    },
    /// Replaces [`Operation::unexplained`] of the operation at index `operation`.
    ResponseRechecked {
        operation: usize,
        unexplained: u32,
    },
}

/// A list of a history that events refer to by index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecordKind {
    Principal,
    Store,
    Path,
    Canary,
    Case,
    Operation,
}

impl fmt::Display for RecordKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Principal => "principal",
            Self::Store => "store",
            Self::Path => "path",
            Self::Canary => "canary",
            Self::Case => "case",
            Self::Operation => "operation",
        })
    }
}

impl Event {
    pub(super) fn write_line(&self, output: &mut impl Write) -> io::Result<()> {
        serde_json::to_writer(&mut *output, self)?;
        output.write_all(b"\n")
    }

    /// Every id in this event, as a list and an index into it.
    pub(super) fn list_references(&self) -> Vec<(RecordKind, usize)> {
        let mut references = References::default();
        match self {
            Self::Run(_) | Self::Principal(_) | Self::Store(_) | Self::End(_) => {}
            Self::Path(path) => references.add_store(path.store),
            Self::Api(api) => {
                references.add_store(api.store);
                for operation in &api.operations {
                    let paths = operation.listed_paths.iter().chain(&operation.swept_paths);
                    references.add_paths(paths.copied());
                }
            }
            Self::Canary(canary) => {
                references.add_principals([canary.owner]);
                references.add_store(canary.store);
                references.add_cases(canary.planted_by.map(|(case, _)| case));
                references.add_cases(canary.referenced_by);
            }
            Self::Grant(Grant { owner, peer, .. }) | Self::GrantRevoked { owner, peer, .. } => {
                references.add_principals([*owner, *peer]);
            }
            Self::ExistingData(record) => {
                references.add_store(record.store);
                references.add_principals([record.principal]);
            }
            Self::Case(case) => {
                references.add_paths([case.path]);
                if let Some(pair) = case.pair {
                    references.add_principals([pair.prober, pair.owner]);
                }
                if let Some(reproduction) = case.reproduction {
                    references.add_cases([reproduction.original_case]);
                    references.add_canaries(reproduction.cold_canary);
                }
                references.add_state(&case.state);
            }
            Self::Operation(operation) => {
                references.add_principals([operation.caller]);
                references.add_paths([operation.path]);
                references.add_cases(operation.case);
                references.add_canaries(operation.role.get_requested_canary());
                if let OperationRole::Seed(canary) = operation.role {
                    references.add_canaries([canary]);
                }
                if let Some(detail) = &operation.detail {
                    let owners = detail
                        .foreign_records
                        .iter()
                        .filter_map(|(_, owner)| *owner);
                    references.add_principals(owners);
                    references.add_canaries(detail.foreign_ids.iter().copied());
                }
            }
            Self::PrincipalIdentified { principal, .. } => references.add_principals([*principal]),
            Self::StoreHasSingleValue(store) => references.add_store(*store),
            Self::PathStoresRequests(path) => references.add_paths([*path]),
            Self::CanaryReferenced { canary, case } | Self::CanaryPlanted { canary, case, .. } => {
                references.add_canaries([*canary]);
                references.add_cases([*case]);
            }
            Self::CaseConcluded { case, state } => {
                references.add_cases([*case]);
                references.add_state(state);
            }
            Self::CasesSuperseded { cases, paths } => {
                references.add_cases(cases.iter().copied());
                references.add_paths(paths.iter().copied());
            }
            Self::ResponseRechecked { operation, .. } => {
                references.0.push((RecordKind::Operation, *operation));
            }
        }
        references.0
    }
}

#[derive(Default)]
struct References(Vec<(RecordKind, usize)>);

impl References {
    fn add_store(&mut self, id: StoreId) {
        self.0.push((RecordKind::Store, id.index()));
    }

    fn add_principals(&mut self, ids: impl IntoIterator<Item = PrincipalId>) {
        (self.0).extend(
            ids.into_iter()
                .map(|id| (RecordKind::Principal, id.index())),
        );
    }

    fn add_paths(&mut self, ids: impl IntoIterator<Item = PathId>) {
        (self.0).extend(ids.into_iter().map(|id| (RecordKind::Path, id.index())));
    }

    fn add_canaries(&mut self, ids: impl IntoIterator<Item = CanaryId>) {
        (self.0).extend(ids.into_iter().map(|id| (RecordKind::Canary, id.index())));
    }

    fn add_cases(&mut self, ids: impl IntoIterator<Item = CaseId>) {
        (self.0).extend(ids.into_iter().map(|id| (RecordKind::Case, id.index())));
    }

    fn add_state(&mut self, state: &CaseState) {
        let CaseState::Executed(preconditions) = state else {
            return;
        };
        for precondition in preconditions {
            match *precondition {
                Precondition::SinkControl | Precondition::CacheTrials(_) => {}
                Precondition::Controls(canary)
                | Precondition::Removed(canary)
                | Precondition::ReadableAfterFlood(canary) => {
                    self.add_canaries([canary]);
                }
                Precondition::ReadableBefore(reader, path, canary)
                | Precondition::ReadableAfter(reader, path, canary) => {
                    self.add_principals([reader]);
                    self.add_paths([path]);
                    self.add_canaries([canary]);
                }
                Precondition::DistinctResponse(comparison)
                | Precondition::Unchanged(comparison) => {
                    self.add_canaries([comparison.canary]);
                }
                Precondition::Retained {
                    canary, witness, ..
                } => self.add_canaries([canary, witness]),
            }
        }
    }
}
