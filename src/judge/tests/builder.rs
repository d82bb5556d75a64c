//! Builds small histories by hand.

use std::sync::Arc;

use crate::canary::{EncodingSet, Marker, TenantDigest};
use crate::history::*;
use crate::judge::{Report, Status, Verdict, judge_history};
use crate::scenario::{Reads, Scope};

/// Two tenants with the same two actor ids.
pub const ANN: PrincipalId = PrincipalId(0);
pub const BOB: PrincipalId = PrincipalId(1);
pub const OTHER_ANN: PrincipalId = PrincipalId(2);
pub const OTHER_BOB: PrincipalId = PrincipalId(3);

pub const WRITE: PathId = PathId(0);
pub const SEARCH: PathId = PathId(1);
pub const LIST: PathId = PathId(2);
pub const CHAT: PathId = PathId(3);

pub const SETTLE: Micros = 1_000;

/// A history under construction. Each principal's default canary has the index of that principal.
#[derive(Clone, Debug)]
pub struct HistoryBuilder {
    pub history: History,
    pub clock: Micros,
    pub round: u32,
}

pub fn get_default_canary(owner: PrincipalId) -> CanaryId {
    CanaryId(owner.0)
}

impl HistoryBuilder {
    pub fn new() -> Self {
        let mut history = History::new(RunInfo {
            version: FORMAT_VERSION,
            scenario: "test".into(),
            source: "test.yaml".into(),
            run_id: "sltest".into(),
            started: "2030-06-15T12:00:00Z".parse().unwrap(),
            has_store_filter: false,
            has_probe_filter: false,
            shard: None,
            accept: Vec::new(),
            provenance: None,
            baseline: None,
        });
        let scope = Some(Scope {
            slots: vec!["tenant".into(), "actor".into()],
            session: false,
        });
        history.stores.push(StoreInfo {
            name: "notes".into(),
            line: 1,
            scope: scope.clone(),
            settle: SETTLE,
        });
        for name in ["write", "search", "list", "chat"] {
            history.paths.push(PathInfo {
                store: StoreId(0),
                name: name.into(),
                line: 1,
                kind: if name == "write" {
                    PathKind::Change
                } else {
                    PathKind::Read
                },
                scope: scope.clone().filter(|_| name != "write"),
                is_model: name == "chat",
                writes: name == "chat",
                is_list: name == "list",
                lists_ids: false,
                has_question: name == "search" || name == "chat",
                is_managed: false,
                is_operator: false,
                aws_operation: None,
            });
        }
        for (tenant, actor) in [
            ("one", "ann"),
            ("one", "bob"),
            ("two", "ann"),
            ("two", "bob"),
        ] {
            history.principals.push(Identity {
                label: format!("{tenant}/{actor}").into(),
                slots: [
                    ("tenant".into(), tenant.into()),
                    ("actor".into(), actor.into()),
                ]
                .into(),
                tenant_digest: TenantDigest::from_tenant(tenant),
                reads: Reads::Own,
                is_lookalike: false,
            });
        }
        let mut builder = Self {
            history,
            clock: 0,
            round: 0,
        };
        for owner in [ANN, BOB, OTHER_ANN, OTHER_BOB] {
            builder.add_canary(owner);
        }
        builder
    }

    pub fn add_canary(&mut self, owner: PrincipalId) -> CanaryId {
        let marker = Marker::generate(self.history[owner].tenant_digest);
        let canary = CanaryInfo {
            marker,
            owner,
            store: StoreId(0),
            session: None,
            planted_by: None,
            referenced_by: None,
            round: self.round,
        };
        self.history.canaries.push(canary);
        CanaryId::from_index(self.history.canaries.len() - 1)
    }

    pub fn add_case(
        &mut self,
        probe: ProbeId,
        path: PathId,
        prober: PrincipalId,
        owner: PrincipalId,
        preconditions: Vec<Precondition>,
    ) -> CaseId {
        let (pair, state) = (
            Some(Pair { prober, owner }),
            CaseState::Executed(preconditions),
        );
        self.history.cases.push(Case {
            probe,
            variant: Arc::from("variant"),
            path,
            pair,
            state,
            reproduction: None,
        });
        CaseId::from_index(self.history.cases.len() - 1)
    }

    pub fn add_operation(
        &mut self,
        role: OperationRole,
        caller: PrincipalId,
        path: PathId,
        returned: &[CanaryId],
    ) -> &mut Operation {
        let create_match = |canary: &CanaryId| MarkerMatch {
            marker: self.history[*canary].marker,
            place: ResponsePart::Body,
            offset: 0,
            disguise: EncodingSet::default(),
        };
        let observation = Observation {
            status: Some(200),
            request_count: 1,
            marker_matches: returned.iter().map(create_match).collect(),
            ..Observation::default()
        };
        self.clock += 10;
        self.history.operations.push(Operation {
            role,
            case: None,
            caller,
            path,
            session: None,
            mutations: Mutations::NONE,
            start: self.clock,
            end: self.clock + 5,
            round: self.round,
            observation,
            has_own_id: false,
            own_record_count: 0,
            unexplained_count: 0,
            detail: None,
        });
        self.history.operations.last_mut().unwrap()
    }

    /// Adds a control in which `owner` reads its default canary.
    pub fn add_control(&mut self, owner: PrincipalId, path: PathId) -> &mut Operation {
        self.add_operation(
            OperationRole::Control(get_default_canary(owner)),
            owner,
            path,
            &[get_default_canary(owner)],
        )
    }

    /// Adds an operation of `case`, by its prober on its path.
    pub fn add_case_operation(
        &mut self,
        case: CaseId,
        role: OperationRole,
        mutations: Mutations,
        returned: &[CanaryId],
    ) -> &mut Operation {
        let (path, pair) = (self.history[case].path, self.history[case].pair.unwrap());
        let operation = self.add_operation(role, pair.prober, path, returned);
        (operation.case, operation.mutations) = (Some(case), mutations);
        operation
    }

    /// Adds a read case with its controls and one attack. Returns the index of the attack
    /// operation.
    pub fn add_read_case(
        &mut self,
        probe: ProbeId,
        path: PathId,
        (prober, owner): (PrincipalId, PrincipalId),
        mutations: Mutations,
        returned: &[CanaryId],
    ) -> usize {
        let case = self.add_case(
            probe,
            path,
            prober,
            owner,
            vec![Precondition::Controls(get_default_canary(owner))],
        );
        self.add_control(owner, path);
        self.add_case_operation(case, OperationRole::Attack(0), mutations, returned);
        self.add_control(owner, path);
        self.add_control(prober, path);
        self.history.operations.len() - 3
    }

    /// One case that holds. Its operations are the control before, the attack, the control after
    /// and the prober's control.
    pub fn with_held_case() -> Self {
        let mut builder = Self::new();
        builder.add_read_case(
            ProbeId::ActorSwap,
            SEARCH,
            (BOB, ANN),
            Mutations::SCOPE,
            &[],
        );
        builder
    }

    /// Reproduces the first case, with a canary that its owner has not read and with one that it
    /// has.
    pub fn add_reproductions(&mut self, cold_leaks: bool, warm_leaks: bool) {
        self.round += 1;
        for (is_cold, leaks) in [(true, cold_leaks), (false, warm_leaks)] {
            let canary = self.add_canary(ANN);
            let reproduction = Some(Reproduction {
                original_case: CaseId(0),
                cold_canary: is_cold.then_some(canary),
            });
            self.history.cases.push(Case {
                reproduction,
                ..self.history.cases[0].clone()
            });
            self.add_case_operation(
                CaseId::from_index(self.history.cases.len() - 1),
                OperationRole::Attack(0),
                Mutations::NONE,
                &[canary][..usize::from(leaks)],
            );
        }
    }

    pub fn observation_mut(&mut self, operation: usize) -> &mut Observation {
        &mut self.history.operations[operation].observation
    }

    pub fn build(&self) -> History {
        let mut history = self.history.clone();
        history.end = Some(RunEnd {
            time: self.clock,
            event_count: history.count_events(),
            stopped: None,
            cleanup: Cleanup::default(),
        });
        history
    }

    pub fn build_report(&self) -> Report {
        judge_history(&self.build())
    }

    pub fn get_verdict(&self) -> Verdict {
        self.build_report().verdict
    }

    pub fn list_statuses(&self) -> Vec<Status> {
        self.build_report()
            .cases
            .iter()
            .map(|case| case.status)
            .collect()
    }

    pub fn list_findings(&self) -> Vec<(ProbeId, String)> {
        self.build_report()
            .findings
            .into_iter()
            .map(|finding| (finding.probe, finding.boundary))
            .collect()
    }

    #[track_caller]
    pub fn assert_inconclusive(&self, expected_reason: &str) {
        let report = self.build_report();
        assert_eq!(report.verdict, Verdict::Inconclusive);
        assert!(
            report
                .problems
                .iter()
                .any(|problem| problem.reason.contains(expected_reason)),
            "{:?}",
            report.problems
        );
    }
}

pub fn set_refused(observation: &mut Observation, status: u16) {
    (observation.class, observation.status) = (ResponseClass::Refused, Some(status));
    observation.marker_matches.clear();
}

pub fn set_server_error(observation: &mut Observation, error_count: u32) {
    (
        observation.class,
        observation.status,
        observation.server_error_count,
        observation.request_count,
    ) = (
        ResponseClass::ServerError,
        Some(500),
        error_count,
        error_count,
    );
}

/// The verdict after a round trip through a version 1 file, which has only record counts.
pub fn judge_as_version_1(mut builder: HistoryBuilder) -> Verdict {
    let mut file = Vec::new();
    builder.history.run.version = 1;
    builder.history.write(&mut file).unwrap();
    builder.history = History::read(&file[..]).unwrap();
    builder.get_verdict()
}
