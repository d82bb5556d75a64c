//! A history is the fold of its events. `history.jsonl` stores them, one JSON object per line.

use std::collections::HashSet;
use std::io::{self, BufRead, Write};
use std::ops::{Index, IndexMut};

use super::api::ApiInfo;
use super::end::{RunEnd, Stop};
use super::event::{Event, RecordKind};
use super::identity::Identity;
use super::ids::{CanaryId, CaseId, PathId, PrincipalId, StoreId};
use super::migration::{migrate_from_version_1, migrate_from_version_2};
use super::record::{
    CanaryInfo, Case, CaseState, ExistingData, Grant, Operation, OperationRole, PathInfo, RunInfo,
    StoreInfo,
};

/// Version 3 added the amendment events. Earlier versions were written once, at the end of a run.
pub const FORMAT_VERSION: u32 = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct History {
    pub run: RunInfo,
    pub principals: Vec<Identity>,
    pub stores: Vec<StoreInfo>,
    pub paths: Vec<PathInfo>,
    /// `None` if the scenario does not describe its API.
    pub api: Option<ApiInfo>,
    pub canaries: Vec<CanaryInfo>,
    pub grants: Vec<Grant>,
    pub existing_data: Vec<ExistingData>,
    pub cases: Vec<Case>,
    pub operations: Vec<Operation>,
    /// `None` while the run is in progress, and if it was killed.
    pub end: Option<RunEnd>,
    amendment_count: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("line {0} is not a history event: {1}")]
    Malformed(usize, serde_json::Error),
    #[error("the first line is not a `run` event")]
    MissingRun,
    #[error("line {0} is a second `run` event")]
    DuplicateRun(usize),
    #[error("it has format version {0}, which needs a newer scopeleak")]
    UnsupportedVersion(u32),
    #[error("line {line_number} refers to {kind} {index}, but the {kind} count is {count}")]
    UnknownId {
        line_number: usize,
        kind: RecordKind,
        index: usize,
        count: usize,
    },
}

impl History {
    pub fn new(run: RunInfo) -> Self {
        Self {
            run,
            principals: Vec::new(),
            stores: Vec::new(),
            paths: Vec::new(),
            api: None,
            canaries: Vec::new(),
            grants: Vec::new(),
            existing_data: Vec::new(),
            cases: Vec::new(),
            operations: Vec::new(),
            end: None,
            amendment_count: 0,
        }
    }

    /// Folds `event` into the history. Panics if it amends a record that does not exist.
    pub fn apply_event(&mut self, event: Event) {
        match event {
            Event::Run(run) => return self.run = run,
            Event::Principal(identity) => return self.principals.push(identity),
            Event::Store(store) => return self.stores.push(store),
            Event::Path(path) => return self.paths.push(path),
            Event::Api(api) => return self.api = Some(api),
            Event::Canary(canary) => return self.canaries.push(canary),
            Event::Grant(grant) => return self.grants.push(grant),
            Event::ExistingData(record) => return self.existing_data.push(record),
            Event::Case(case) => return self.cases.push(case),
            Event::Operation(operation) => return self.operations.push(operation),
            Event::End(end) => return self.end = Some(end),
            Event::PrincipalIdentified {
                principal,
                identity,
            } => self.principals[principal.index()] = identity,
            Event::PathStoresRequests(path) => self.paths[path.index()].writes = true,
            Event::StoreHasSingleValue(store) => (self.paths.iter_mut())
                .filter(|path| path.store == store)
                .for_each(|path| path.is_list = true),
            Event::CanaryReferenced { canary, case } => {
                self.canaries[canary.index()].referenced_by = Some(case);
            }
            Event::CanaryPlanted {
                canary,
                case,
                mutations,
            } => {
                self.canaries[canary.index()].planted_by = Some((case, mutations));
            }
            Event::GrantRevoked { owner, peer, until } => {
                for grant in &mut self.grants {
                    if (grant.owner, grant.peer) == (owner, peer) {
                        grant.until.get_or_insert(until);
                    }
                }
            }
            Event::CaseConcluded { case, state } => self.cases[case.index()].state = state,
            Event::CasesSuperseded { cases, paths } => self.supersede_cases(cases, &paths),
            Event::ResponseRechecked {
                operation,
                unexplained,
            } => self.operations[operation].unexplained_count = unexplained,
        }
        self.amendment_count += 1;
    }

    fn supersede_cases(&mut self, cases: Vec<CaseId>, paths: &[PathId]) {
        for case in &cases {
            self.cases[case.index()].state = CaseState::Planned;
        }
        let cases: HashSet<CaseId> = cases.into_iter().collect();
        for operation in &mut self.operations {
            let is_control = matches!(
                operation.role,
                OperationRole::Control(_) | OperationRole::OptionalControl(_)
            ) && paths.contains(&operation.path);
            if is_control || operation.case.is_some_and(|case| cases.contains(&case)) {
                operation.role = OperationRole::Auxiliary;
            }
        }
    }

    /// The number of events applied, not counting `Run` and `End`.
    pub fn count_events(&self) -> usize {
        self.principals.len()
            + self.stores.len()
            + self.paths.len()
            + usize::from(self.api.is_some())
            + self.canaries.len()
            + self.grants.len()
            + self.existing_data.len()
            + self.cases.len()
            + self.operations.len()
            + self.amendment_count
    }

    /// False if the run was killed, or if its file lost a line.
    pub fn is_complete(&self) -> bool {
        self.end
            .as_ref()
            .is_some_and(|end| end.event_count == self.count_events())
    }

    /// Why the run stopped early, if it did and recorded that.
    pub fn get_stop(&self) -> Option<Stop> {
        self.end.as_ref()?.stopped
    }

    pub fn iter_path_ids(&self) -> impl Iterator<Item = PathId> + use<> {
        (0..self.paths.len() as u32).map(PathId)
    }

    pub fn iter_cases(&self) -> impl Iterator<Item = (CaseId, &Case)> {
        (0..).map(CaseId).zip(&self.cases)
    }

    /// The cases that are not reproductions.
    pub fn iter_planned_cases(&self) -> impl Iterator<Item = (CaseId, &Case)> {
        self.iter_cases()
            .filter(|(_, case)| case.reproduction.is_none())
    }

    /// Writes one line per record. Amendments are not kept as lines, so the output is complete
    /// only if none has been applied.
    pub fn write(&self, mut output: impl Write) -> io::Result<()> {
        std::iter::once(Event::Run(self.run.clone()))
            .chain(self.principals.iter().cloned().map(Event::Principal))
            .chain(self.stores.iter().cloned().map(Event::Store))
            .chain(self.paths.iter().cloned().map(Event::Path))
            .chain(self.api.clone().map(Event::Api))
            .chain(self.canaries.iter().cloned().map(Event::Canary))
            .chain(self.grants.iter().cloned().map(Event::Grant))
            .chain(self.existing_data.iter().cloned().map(Event::ExistingData))
            .chain(self.cases.iter().cloned().map(Event::Case))
            .chain(self.operations.iter().cloned().map(Event::Operation))
            .chain(self.end.clone().map(Event::End))
            .try_for_each(|event| event.write_line(&mut output))?;
        output.flush()
    }

    /// Reads any format version up to [`FORMAT_VERSION`]. The truncated last line of a killed run
    /// is ignored.
    pub fn read(mut input: impl BufRead) -> Result<Self, ReadError> {
        let mut line = Vec::new();
        input.read_until(b'\n', &mut line)?;
        let mut history = match serde_json::from_slice(&line) {
            Ok(Event::Run(run)) if run.version > FORMAT_VERSION => {
                return Err(ReadError::UnsupportedVersion(run.version));
            }
            Ok(Event::Run(run)) => Self::new(run),
            Err(error) if !line.is_empty() => return Err(ReadError::Malformed(1, error)),
            _ => return Err(ReadError::MissingRun),
        };
        // `write` lists canaries before the cases that they refer to, as versions 1 and 2 did.
        let mut deferred_case_ids = Vec::new();
        for line_number in 2.. {
            line.clear();
            if input.read_until(b'\n', &mut line)? == 0 {
                break;
            }
            let event = match serde_json::from_slice(&line) {
                Ok(Event::Run(_)) => return Err(ReadError::DuplicateRun(line_number)),
                Ok(event) => event,
                Err(_) if !line.ends_with(b"\n") && history.end.is_none() => break,
                Err(error) => return Err(ReadError::Malformed(line_number, error)),
            };
            for (kind, index) in event.list_references() {
                if kind == RecordKind::Case && matches!(event, Event::Canary(_)) {
                    deferred_case_ids.push((line_number, index));
                } else {
                    history.check_id(line_number, kind, index)?;
                }
            }
            history.apply_event(event);
        }
        for (line_number, index) in deferred_case_ids {
            history.check_id(line_number, RecordKind::Case, index)?;
        }
        if history.run.version == 1 {
            migrate_from_version_1(&history.principals, &history.paths, &mut history.operations);
        }
        if history.run.version <= 2 {
            migrate_from_version_2(&mut history.cases);
        }
        Ok(history)
    }

    fn check_id(
        &self,
        line_number: usize,
        kind: RecordKind,
        index: usize,
    ) -> Result<(), ReadError> {
        let count = match kind {
            RecordKind::Principal => self.principals.len(),
            RecordKind::Store => self.stores.len(),
            RecordKind::Path => self.paths.len(),
            RecordKind::Canary => self.canaries.len(),
            RecordKind::Case => self.cases.len(),
            RecordKind::Operation => self.operations.len(),
        };
        if index < count {
            return Ok(());
        }
        Err(ReadError::UnknownId {
            line_number,
            kind,
            index,
            count,
        })
    }
}

macro_rules! impl_index {
    ($id:ty, $list:ident, $record:ty) => {
        impl Index<$id> for History {
            type Output = $record;

            fn index(&self, id: $id) -> &$record {
                &self.$list[id.index()]
            }
        }

        impl IndexMut<$id> for History {
            fn index_mut(&mut self, id: $id) -> &mut $record {
                &mut self.$list[id.index()]
            }
        }
    };
}

impl_index!(PrincipalId, principals, Identity);
impl_index!(StoreId, stores, StoreInfo);
impl_index!(PathId, paths, PathInfo);
impl_index!(CanaryId, canaries, CanaryInfo);
impl_index!(CaseId, cases, Case);
