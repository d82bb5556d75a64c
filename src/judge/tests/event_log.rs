//! Histories that are written event by event, including those of killed runs.

use std::fs;

use super::*;

/// The planned history of one case, and the events of its run up to `End`.
fn record_run(returned: &[CanaryId]) -> (History, Vec<Event>) {
    let mut builder = HistoryBuilder::new();
    builder.add_read_case(
        ProbeId::ActorSwap,
        SEARCH,
        (BOB, ANN),
        Mutations::SCOPE,
        returned,
    );
    let mut planned = builder.history;
    let mut events: Vec<Event> = planned.canaries.drain(..).map(Event::Canary).collect();
    events.extend(planned.operations.drain(..).map(Event::Operation));
    events.push(Event::CaseConcluded {
        case: CaseId(0),
        state: std::mem::replace(&mut planned.cases[0].state, CaseState::Planned),
    });
    events.push(Event::End(RunEnd {
        time: builder.clock,
        event_count: planned.count_events() + events.len(),
        stopped: None,
        cleanup: Cleanup::default(),
    }));
    (planned, events)
}

fn write_file(planned: &History, events: &[Event]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("history.jsonl");
    let mut writer = HistoryWriter::create(&path, planned).unwrap();
    for event in events {
        writer.append_event(event).unwrap();
    }
    writer.flush().unwrap();
    fs::read(path).unwrap()
}

#[test]
fn reads_same_history_as_applying_events() {
    let (mut history, events) = record_run(&[]);
    let file = write_file(&history, &events);
    events
        .into_iter()
        .for_each(|event| history.apply_event(event));
    assert_eq!(History::read(&file[..]).unwrap(), history);
    assert_eq!(judge_history(&history).verdict, Verdict::Isolated);
}

#[test]
fn never_passes_history_truncated_at_any_byte() {
    let (planned, events) = record_run(&[]);
    let file = write_file(&planned, &events);
    let first_line_length = file.iter().position(|byte| *byte == b'\n').unwrap();
    for length in first_line_length..file.len() - 1 {
        let report = judge_history(&History::read(&file[..length]).unwrap());
        assert_eq!(report.verdict, Verdict::Inconclusive, "{length} bytes");
        assert!(!report.whole);
    }
}

#[test]
fn reports_leak_of_killed_run() {
    let (planned, events) = record_run(&[get_default_canary(ANN)]);
    let is_attack = |event: &Event| matches!(event, Event::Operation(operation) if operation.role == OperationRole::Attack(0));
    let attack_index = events.iter().position(is_attack).unwrap();
    let file = write_file(&planned, &events[..attack_index + 2]);
    let history = History::read(&file[..file.len() - 10]).unwrap();
    assert_eq!(history.cases[0].state, CaseState::Planned);

    let report = judge_history(&history);
    assert_eq!(report.verdict, Verdict::Leak);
    assert_eq!(report.cases[0].status, Status::Leak);
    assert_eq!(report.findings[0].probe, ProbeId::ActorSwap);
    assert_eq!(report.findings[0].reproduced.tries, 0);
    assert!(report.problems[0].reason.contains("history is incomplete"));
}

#[test]
fn does_not_report_revocation_lag_of_killed_run_as_leak() {
    let mut builder = HistoryBuilder::new();
    let case = builder.add_case(ProbeId::Revocation, SEARCH, BOB, ANN, Vec::new());
    builder.history[case].state = CaseState::Planned;
    builder.history.grants.push(Grant {
        owner: ANN,
        peer: BOB,
        from: 0,
        until: Some(1),
    });
    builder.add_operation(
        OperationRole::Auxiliary,
        BOB,
        SEARCH,
        &[get_default_canary(ANN)],
    );
    assert_eq!(
        judge_history(&builder.history).verdict,
        Verdict::Inconclusive
    );
}

#[test]
fn never_passes_history_without_one_of_its_amendments() {
    let (planned, mut events) = record_run(&[]);
    let Some(Event::End(end)) = events.last_mut() else {
        unreachable!()
    };
    end.event_count += 1;
    let history = History::read(&write_file(&planned, &events)[..]).unwrap();
    assert_eq!(judge_history(&history).verdict, Verdict::Inconclusive);
}

#[test]
fn rejects_malformed_line_that_is_terminated() {
    let (planned, _) = record_run(&[]);
    let file = [&write_file(&planned, &[])[..], b"{\"canary\":\n"].concat();
    let error = History::read(&file[..]).unwrap_err().to_string();
    assert!(
        error.starts_with("line 12 is not a history event"),
        "{error}"
    );
}

#[test]
fn rejects_unknown_id_with_line_number() {
    let (planned, _) = record_run(&[]);
    for (event, expected) in [
        (
            Event::PathStoresRequests(PathId(4)),
            "line 12 refers to path 4, but the path count is 4",
        ),
        (
            Event::CaseConcluded {
                case: CaseId(0),
                state: CaseState::Executed(vec![Precondition::Controls(CanaryId(2))]),
            },
            "line 12 refers to canary 2, but the canary count is 0",
        ),
        (
            Event::ResponseRechecked {
                operation: 0,
                unexplained: 1,
            },
            "line 12 refers to operation 0, but the operation count is 0",
        ),
        (
            Event::Canary(CanaryInfo {
                referenced_by: Some(CaseId(1)),
                ..HistoryBuilder::new().history.canaries[0].clone()
            }),
            "line 12 refers to case 1, but the case count is 1",
        ),
    ] {
        let file = write_file(&planned, &[event]);
        assert_eq!(History::read(&file[..]).unwrap_err().to_string(), expected);
    }
}

#[test]
fn applies_amendments_to_earlier_records() {
    let mut history = HistoryBuilder::with_held_case().history;
    for (peer, until) in [(BOB, Some(5)), (BOB, None), (OTHER_BOB, None)] {
        history.apply_event(Event::Grant(Grant {
            owner: ANN,
            peer,
            from: 0,
            until,
        }));
    }
    let line_count = history.count_events();
    for event in [
        Event::PrincipalIdentified {
            principal: ANN,
            identity: history[BOB].clone(),
        },
        Event::PathStoresRequests(SEARCH),
        Event::CanaryReferenced {
            canary: CanaryId(1),
            case: CaseId(0),
        },
        Event::GrantRevoked {
            owner: ANN,
            peer: BOB,
            until: 9,
        },
        Event::ResponseRechecked {
            operation: 1,
            unexplained: 3,
        },
    ] {
        history.apply_event(event);
    }
    assert_eq!(history.count_events(), line_count + 5);
    assert_eq!(history[ANN], history[BOB]);
    assert!(history[SEARCH].writes);
    assert_eq!(history[CanaryId(1)].referenced_by, Some(CaseId(0)));
    let grant_ends: Vec<_> = history.grants.iter().map(|grant| grant.until).collect();
    assert_eq!(grant_ends, [Some(5), Some(9), None]);
    assert_eq!(history.operations[1].unexplained_count, 3);
}

#[test]
fn superseded_case_loses_its_proof_and_keeps_its_leak() {
    let mut builder = HistoryBuilder::new();
    builder.add_read_case(
        ProbeId::ActorSwap,
        SEARCH,
        (BOB, ANN),
        Mutations::SCOPE,
        &[get_default_canary(ANN)],
    );
    builder.add_control(ANN, LIST);
    builder.history.apply_event(Event::CasesSuperseded {
        cases: vec![CaseId(0)],
        paths: vec![SEARCH],
    });
    assert_eq!(builder.history.cases[0].state, CaseState::Planned);
    for operation in &builder.history.operations {
        assert_eq!(
            operation.role == OperationRole::Auxiliary,
            operation.path == SEARCH
        );
    }
    assert_eq!(builder.get_verdict(), Verdict::Leak);
}
