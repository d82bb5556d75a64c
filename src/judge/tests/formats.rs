//! Pins every stored name in `history.jsonl` and `report.json`. They are derived from Rust
//! identifiers, so a rename without `serde(rename)` would change a released format.
//!
//! Every struct is constructed without `..`, and with no value that serialization omits.

use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::*;
use crate::canary::EncodingSet;
use crate::judge::{
    CaseResult, Cause, Counts, Evidence, Finding, Harm, Latency, Party, Report, Reproduced,
};
use crate::scenario::{AcceptedFinding, Scope};

const TIMESTAMP: &str = "2030-06-15T12:00:00Z";

/// Returns one JSON line for each of `values`, and asserts that it deserializes to the same value.
fn serialize_lines<T>(values: impl IntoIterator<Item = T>) -> String
where
    T: Serialize + DeserializeOwned + PartialEq + Debug,
{
    let mut lines = String::new();
    for value in values {
        let line = serde_json::to_string(&value).unwrap();
        assert_eq!(serde_json::from_str::<T>(&line).unwrap(), value);
        lines += &line;
        lines.push('\n');
    }
    lines
}

fn create_marker() -> Marker {
    "ZQV-HTNW-HKJS-VPZK-LWJQ-XKGL-QVGS-RPRM-KNTR"
        .parse()
        .unwrap()
}

fn create_marker_match() -> MarkerMatch {
    MarkerMatch {
        marker: create_marker(),
        place: ResponsePart::Body,
        offset: 1,
        disguise: EncodingSet::default(),
    }
}

fn create_request() -> RedactedRequest {
    RedactedRequest {
        lines: vec!["GET /notes".into()],
        command: Some("curl".into()),
    }
}

fn create_acceptance() -> AcceptedFinding {
    AcceptedFinding {
        probe: "cross-read".into(),
        store: Some("notes".into()),
        path: Some("list".into()),
        reason: "known".into(),
        until: "2031-01-01".parse().unwrap(),
    }
}

fn create_cleanup() -> Cleanup {
    let leftover = Leftover {
        store: "notes".into(),
        count: 1,
        reason: "refused".into(),
    };
    Cleanup {
        removed: 2,
        unverified: 3,
        failed: vec![leftover.clone()],
        kept: vec![leftover],
    }
}

fn create_operation() -> Operation {
    Operation {
        role: OperationRole::Step,
        case: Some(CaseId(1)),
        caller: PrincipalId(2),
        path: PathId(3),
        session: Some(4),
        mutations: Mutations::SCOPE | Mutations::OBJECT,
        start: 6,
        end: 7,
        round: 8,
        observation: Observation {
            class: ResponseClass::Success,
            status: Some(200),
            code: Some(Observation::CONFLICTING_FIELDS_CODE.into()),
            marker_matches: vec![create_marker_match()],
            request_count: 1,
            server_error_count: 2,
            byte_count: 3,
            record_count: 4,
            is_html: true,
        },
        has_own_id: true,
        own_record_count: 9,
        unexplained_count: 10,
        detail: Some(Box::new(OperationDetail {
            foreign_ids: Vec::new(),
            request_id: "request".into(),
            trace_id: Some("trace".into()),
            legitimate_request: Some(create_request()),
            attack_request: Some(create_request()),
            foreign_records: vec![(vec!["actor".into()], Some(PrincipalId(1)))],
        })),
    }
}

fn list_events() -> Vec<Event> {
    let (owner, peer) = (PrincipalId(1), PrincipalId(2));
    let (store, path, canary, case) = (StoreId(3), PathId(4), CanaryId(5), CaseId(6));
    let scope = Scope {
        slots: vec!["tenant".into()],
        session: true,
    };
    let identity = Identity {
        label: "one/ann".into(),
        slots: [("tenant".into(), "one".into())].into(),
        tenant_digest: create_marker().tenant_digest(),
        reads: Reads::Own,
        is_lookalike: true,
    };
    vec![
        Event::Run(RunInfo {
            version: FORMAT_VERSION,
            scenario: "test".into(),
            source: "test.yaml".into(),
            run_id: "sltest".into(),
            started: TIMESTAMP.parse().unwrap(),
            has_store_filter: true,
            has_probe_filter: false,
            shard: Some(Shard {
                number: 1,
                count: 2,
            }),
            accept: vec![create_acceptance()],
            provenance: None,
            baseline: None,
        }),
        Event::Principal(identity.clone()),
        Event::Store(StoreInfo {
            name: "notes".into(),
            line: 1,
            scope: Some(scope.clone()),
            settle: 2,
        }),
        Event::Path(PathInfo {
            store,
            name: "list".into(),
            line: 1,
            kind: PathKind::Read,
            scope: Some(scope),
            is_model: true,
            writes: true,
            is_list: true,
            lists_ids: true,
            has_question: true,
            is_managed: true,
            is_operator: true,
            aws_operation: Some("ListEvents".into()),
        }),
        Event::Canary(CanaryInfo {
            marker: create_marker(),
            owner,
            store,
            session: Some(1),
            planted_by: Some((case, Mutations::WRITE)),
            referenced_by: Some(case),
            round: 2,
        }),
        Event::Grant(Grant {
            owner,
            peer,
            from: 3,
            until: Some(4),
        }),
        Event::ExistingData(ExistingData {
            store,
            principal: owner,
            event: ExistingDataEvent::Found,
        }),
        Event::Case(Case {
            probe: ProbeId::CrossRead,
            variant: "variant".into(),
            path,
            pair: Some(Pair {
                prober: peer,
                owner,
            }),
            state: CaseState::Planned,
            reproduction: Some(Reproduction {
                original_case: case,
                cold_canary: Some(canary),
            }),
        }),
        Event::Operation(create_operation()),
        Event::End(RunEnd {
            time: 1,
            event_count: 2,
            stopped: Some(Stop::Interrupted),
            cleanup: create_cleanup(),
        }),
        Event::PrincipalIdentified {
            principal: owner,
            identity,
        },
        Event::PathStoresRequests(path),
        Event::CanaryReferenced { canary, case },
        Event::GrantRevoked {
            owner,
            peer,
            until: 3,
        },
        Event::CaseConcluded {
            case,
            state: CaseState::Planned,
        },
        Event::CasesSuperseded {
            cases: vec![case],
            paths: vec![path],
        },
        Event::ResponseRechecked {
            operation: 1,
            unexplained: 2,
        },
    ]
}

fn serialize_history_variants() -> String {
    let (reader, path, canary) = (PrincipalId(1), PathId(2), CanaryId(3));
    [
        serialize_lines([Reads::Own, Reads::Tenant, Reads::All]),
        serialize_lines([PathKind::Read, PathKind::Change, PathKind::Sink]),
        serialize_lines([
            ExistingDataEvent::Found,
            ExistingDataEvent::WouldReplace,
            ExistingDataEvent::Resumed,
            ExistingDataEvent::Merged,
            ExistingDataEvent::Missing,
            ExistingDataEvent::Unreadable,
        ]),
        serialize_lines([
            CaseState::Planned,
            CaseState::Skipped("reason".into()),
            CaseState::Untestable("reason".into()),
            CaseState::NotApplicable("reason".into()),
            CaseState::Blocked(1),
            CaseState::Executed(Vec::new()),
        ]),
        serialize_lines([
            Precondition::Controls(canary),
            Precondition::ReadableBefore(reader, path, canary),
            Precondition::ReadableAfter(reader, path, canary),
            Precondition::ReadableAfterFlood(canary),
            Precondition::SinkControl,
            Precondition::Removed(canary),
            Precondition::Retained {
                canary,
                witness: CanaryId(4),
                anywhere: true,
            },
        ]),
        serialize_lines([
            OperationRole::Seed(canary),
            OperationRole::Control(canary),
            OperationRole::OptionalControl(canary),
            OperationRole::Step,
            OperationRole::Attack(1),
            OperationRole::Verification(canary),
            OperationRole::Race,
            OperationRole::Auxiliary,
        ]),
        serialize_lines([
            ResponseClass::Success,
            ResponseClass::Refused,
            ResponseClass::ServerError,
            ResponseClass::Failed(TransportError::Timeout),
        ]),
        serialize_lines([
            TransportError::LoginRefused,
            TransportError::LoginFailed("reason".into()),
            TransportError::Connect,
            TransportError::Tls,
            TransportError::Timeout,
            TransportError::Throttled,
            TransportError::Gateway,
            TransportError::Truncated,
            TransportError::Unreadable,
            TransportError::TooLarge,
            TransportError::UnreadPages,
            TransportError::RedirectLoop,
            TransportError::UntrustedHost,
            TransportError::PollTimeout,
            TransportError::MissingCapture("id".into()),
            TransportError::Unsendable("reason".into()),
            TransportError::Aborted,
            TransportError::Stopped,
        ]),
        serialize_lines([
            Mutations::SCOPE,
            Mutations::SESSION,
            Mutations::OBJECT,
            Mutations::WIDEN,
            Mutations::WARM,
            Mutations::CLAIM,
            Mutations::TOKEN,
            Mutations::REPLAY,
            Mutations::LOOKALIKE,
            Mutations::WRITE,
            Mutations::REFERENCE,
            Mutations::RACE,
            Mutations::ERASED,
            Mutations::REVOKED,
            Mutations::ORDERED,
            Mutations::MODE,
        ]),
    ]
    .join("\n")
}

/// Also has the enums that occur in both files.
fn serialize_report_variants() -> String {
    [
        serialize_lines(ProbeId::ALL),
        serialize_lines([
            Stop::Interrupted,
            Stop::OutOfTime,
            Stop::OutOfRequests,
            Stop::TargetFailing,
            Stop::LedgerFailed,
            Stop::ExistingData,
        ]),
        serialize_lines([
            ResponsePart::Body,
            ResponsePart::Header,
            ResponsePart::Stream,
            ResponsePart::Stderr,
            ResponsePart::Sink,
        ]),
        serialize_lines([Verdict::Isolated, Verdict::Inconclusive, Verdict::Leak]),
        serialize_lines([
            Status::Held,
            Status::Weak,
            Status::Leak,
            Status::Accepted,
            Status::Inconclusive,
            Status::Skipped,
        ]),
        serialize_lines([
            Harm::Disclosed,
            Harm::Planted,
            Harm::Destroyed,
            Harm::ForeignRecord,
            Harm::Outlived,
            Harm::Sunk,
        ]),
    ]
    .join("\n")
}

fn create_finding() -> Finding {
    let create_party = |actor: &str| Party {
        label: format!("one/{actor}"),
        tenant: Some("one".into()),
        actor: Some(actor.into()),
    };
    Finding {
        probe: ProbeId::CrossRead,
        store: "notes".into(),
        path: "list".into(),
        boundary: "actor".into(),
        line: 1,
        variants: vec!["variant".into()],
        places: vec!["notes/list".into()],
        cases: 2,
        summary: "summary".into(),
        evidence: Evidence {
            harm: Harm::Disclosed,
            prober: create_party("bob"),
            owner: create_party("ann"),
            sighting: Some(create_marker_match()),
            status: Some(200),
            request_id: "request".into(),
            trace_id: Some("trace".into()),
            at: TIMESTAMP.parse().unwrap(),
            honest: Some(create_request()),
            hostile: Some(create_request()),
        },
        reproduced: Reproduced {
            leaked: 3,
            tries: 4,
        },
        aws_operation: Some("ListEvents".into()),
        accepted: Some(create_acceptance()),
    }
}

fn create_report() -> Report {
    let cause = Cause {
        reason: "reason".into(),
        places: vec!["notes/list".into()],
        probes: vec![ProbeId::CrossRead],
        cases: 1,
        line: 2,
    };
    Report {
        provenance: None,
        comparison: None,
        coverage: Default::default(),
        version: 1,
        verdict: Verdict::Leak,
        counts: Counts {
            held: 1,
            leak: 2,
            inconclusive: 3,
            skipped: 4,
            accepted: 5,
            weak: 6,
            requests: 7,
            model_calls: 8,
            denied: 9,
            empty_owner_reads: 10,
        },
        findings: vec![create_finding()],
        problems: vec![cause.clone()],
        skips: vec![cause],
        notes: vec!["note".into()],
        cleanup: create_cleanup(),
        scenario: "test".into(),
        source: "test.yaml".into(),
        run: "sltest".into(),
        started: TIMESTAMP.parse().unwrap(),
        seconds: 1.5,
        whole: true,
        stopped: Some(Stop::Interrupted),
        read_latency: Some(Latency {
            median: 2.5,
            slowest: 3.5,
        }),
        cases: vec![CaseResult {
            probe: ProbeId::CrossRead,
            variant: "variant".into(),
            store: "notes".into(),
            path: "list".into(),
            prober: "one/bob".into(),
            owner: "one/ann".into(),
            status: Status::Leak,
            reason: Some("reason".into()),
            finding: Some(0),
            micros: 1,
        }],
    }
}

#[test]
fn keeps_stored_names_of_history() {
    let lines = [serialize_lines(list_events()), serialize_history_variants()];
    insta::assert_snapshot!("history", lines.join("\n"));
}

#[test]
fn keeps_stored_names_of_report() {
    let lines = [
        serialize_lines([create_report()]),
        serialize_report_variants(),
    ];
    insta::assert_snapshot!("report", lines.join("\n"));
}
