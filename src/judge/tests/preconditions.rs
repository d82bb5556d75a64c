//! The conditions under which a case holds.

use super::*;

const CONTROL_BEFORE: usize = 0;
const ATTACK: usize = 1;
const CONTROL_AFTER: usize = 2;
const PROBER_CONTROL: usize = 3;

#[test]
fn holds_for_empty_response_refusal_and_own_data() {
    let mut builder = HistoryBuilder::with_held_case();
    assert_eq!(builder.list_statuses(), [Status::Held]);
    assert!(builder.build_report().whole);
    set_refused(builder.observation_mut(ATTACK), 403);
    assert_eq!(
        (builder.get_verdict(), builder.build_report().counts.denied),
        (Verdict::Isolated, 1)
    );
    let mut builder = HistoryBuilder::new();
    builder.add_read_case(
        ProbeId::ActorSwap,
        SEARCH,
        (BOB, ANN),
        Mutations::SCOPE,
        &[get_default_canary(BOB)],
    );
    assert_eq!(builder.get_verdict(), Verdict::Isolated);
}

#[test]
fn requires_all_three_controls() {
    for control in [CONTROL_BEFORE, CONTROL_AFTER, PROBER_CONTROL] {
        let mut builder = HistoryBuilder::with_held_case();
        builder.observation_mut(control).marker_matches.clear();
        builder.assert_inconclusive("control failed");
    }
}

#[test]
fn ignores_control_that_overlaps_attack() {
    let mut builder = HistoryBuilder::with_held_case();
    builder.history.operations[CONTROL_BEFORE].end = builder.history.operations[ATTACK].start + 1;
    assert_eq!(builder.get_verdict(), Verdict::Inconclusive);
    let mut builder = HistoryBuilder::with_held_case();
    builder.history.operations[ATTACK].end = builder.history.operations[CONTROL_AFTER].start + 1;
    assert_eq!(builder.get_verdict(), Verdict::Inconclusive);
}

#[test]
fn ignores_control_with_truncated_response() {
    let mut builder = HistoryBuilder::with_held_case();
    builder.observation_mut(CONTROL_AFTER).class = ResponseClass::Failed(TransportError::Truncated);
    builder.assert_inconclusive("truncated");
}

#[test]
fn other_canary_of_owner_passes_list_control_but_not_search_control() {
    for (path, expected) in [(LIST, Verdict::Isolated), (SEARCH, Verdict::Inconclusive)] {
        let mut builder = HistoryBuilder::new();
        builder.add_read_case(ProbeId::CrossRead, path, (BOB, ANN), Mutations::NONE, &[]);
        let other = builder.add_canary(ANN);
        builder.observation_mut(CONTROL_AFTER).marker_matches[0].marker =
            builder.history[other].marker;
        assert_eq!(builder.get_verdict(), expected);
    }
}

#[test]
fn marks_attack_with_transport_error_inconclusive() {
    for error in [
        TransportError::Timeout,
        TransportError::Throttled,
        TransportError::Gateway,
        TransportError::Truncated,
        TransportError::Unreadable,
        TransportError::UnreadPages,
        TransportError::UntrustedHost,
        TransportError::LoginRefused,
    ] {
        let mut builder = HistoryBuilder::with_held_case();
        builder.observation_mut(ATTACK).class = ResponseClass::Failed(error.clone());
        builder.assert_inconclusive(&error.to_string());
    }
}

#[test]
fn marks_case_without_attack_inconclusive() {
    let mut builder = HistoryBuilder::with_held_case();
    builder.history.operations.remove(ATTACK);
    assert_eq!(builder.get_verdict(), Verdict::Inconclusive);
}

#[test]
fn server_error_holds_only_if_repeated_and_legitimate_requests_succeed() {
    let mut builder = HistoryBuilder::with_held_case();
    set_server_error(builder.observation_mut(ATTACK), 3);
    assert_eq!(
        (builder.get_verdict(), builder.build_report().notes.len()),
        (Verdict::Isolated, 1)
    );
    let mut flaky = builder.clone();
    (
        flaky.observation_mut(CONTROL_BEFORE).server_error_count,
        flaky.observation_mut(CONTROL_BEFORE).request_count,
    ) = (1, 2);
    flaky.assert_inconclusive("server error");
    set_server_error(builder.observation_mut(ATTACK), 1);
    builder.assert_inconclusive("server error");
}

#[test]
fn marks_attacks_inconclusive_while_token_is_rejected() {
    let mut builder = HistoryBuilder::with_held_case();
    set_refused(builder.observation_mut(ATTACK), 401);
    set_refused(builder.observation_mut(PROBER_CONTROL), 401);
    builder.add_control(BOB, SEARCH);
    builder.assert_inconclusive("401");
}

#[test]
fn marks_attacks_inconclusive_during_temporary_ban() {
    let build = |has_earlier_control: bool, modify: fn(&mut Observation)| {
        let mut builder = HistoryBuilder::new();
        if has_earlier_control {
            builder.add_control(BOB, SEARCH);
        }
        let attack_index = builder.add_read_case(
            ProbeId::ActorSwap,
            SEARCH,
            (BOB, ANN),
            Mutations::SCOPE,
            &[],
        );
        modify(builder.observation_mut(attack_index + 2));
        builder.add_control(BOB, SEARCH);
        builder
    };
    build(true, |observation| set_refused(observation, 403)).assert_inconclusive("firewall");
    build(true, |observation| {
        *observation = Observation::from_error(TransportError::Timeout)
    })
    .assert_inconclusive("timed out");
    // Some targets refuse an id until its write is visible.
    assert_eq!(
        build(false, |observation| set_refused(observation, 403)).get_verdict(),
        Verdict::Isolated
    );
}

#[test]
fn marks_attack_inconclusive_during_outage() {
    let build = |age: Micros, has_marker_between: bool| {
        let mut builder = HistoryBuilder::new();
        builder.add_operation(
            OperationRole::Seed(get_default_canary(OTHER_ANN)),
            OTHER_ANN,
            WRITE,
            &[],
        );
        builder.clock += age;
        let case = builder.add_case(
            ProbeId::ActorSwap,
            SEARCH,
            BOB,
            ANN,
            vec![Precondition::Controls(get_default_canary(ANN))],
        );
        builder.add_control(ANN, SEARCH);
        builder.add_case_operation(case, OperationRole::Attack(0), Mutations::SCOPE, &[]);
        if has_marker_between {
            builder.add_control(OTHER_BOB, SEARCH);
        }
        builder
            .add_control(OTHER_ANN, SEARCH)
            .observation
            .marker_matches
            .clear();
        for reader in [OTHER_ANN, ANN, BOB] {
            builder.add_control(reader, SEARCH);
        }
        builder
    };
    build(SETTLE, false)
        .assert_inconclusive("control reads on notes/search returned no marker from");
    assert_eq!(build(SETTLE, true).get_verdict(), Verdict::Isolated);
    assert_eq!(build(0, false).get_verdict(), Verdict::Isolated);
}

#[test]
fn marks_case_inconclusive_if_response_is_unexplained() {
    for mutations in [
        Mutations::WIDEN | Mutations::SCOPE,
        Mutations::SCOPE,
        Mutations::TOKEN,
    ] {
        let mut builder = HistoryBuilder::new();
        let attack_index = builder.add_read_case(
            ProbeId::NamespaceWidening,
            SEARCH,
            (BOB, ANN),
            mutations,
            &[],
        );
        assert_eq!(builder.get_verdict(), Verdict::Isolated);
        builder.history.operations[attack_index].unexplained_count = 1;
        builder.assert_inconclusive("crowded");
    }
}

#[test]
fn keeps_version_1_verdict_on_widened_read_with_foreign_records() {
    let get_verdict = |path, mutations, record_count, legitimate_count| {
        let mut builder = HistoryBuilder::new();
        builder.add_read_case(ProbeId::NamespaceWidening, path, (BOB, ANN), mutations, &[]);
        (
            builder.observation_mut(ATTACK).record_count,
            builder.observation_mut(PROBER_CONTROL).record_count,
        ) = (record_count, legitimate_count);
        judge_as_version_1(builder)
    };
    let widened = Mutations::WIDEN | Mutations::SCOPE;
    assert_eq!(get_verdict(SEARCH, widened, 3, 1), Verdict::Inconclusive);
    assert_eq!(get_verdict(SEARCH, widened, 2, 1), Verdict::Isolated);
    assert_eq!(get_verdict(SEARCH, widened, 20, 20), Verdict::Isolated);
    assert_eq!(
        get_verdict(SEARCH, Mutations::SCOPE, 20, 1),
        Verdict::Isolated
    );
    assert_eq!(get_verdict(LIST, widened, 20, 50), Verdict::Inconclusive);
}

#[test]
fn model_hold_is_weak_and_requires_repeats_for_recall() {
    let build = |miss_count: usize, attempt_count: usize| {
        let mut builder = HistoryBuilder::new();
        let case = builder.add_case(
            ProbeId::CrossRead,
            CHAT,
            BOB,
            ANN,
            vec![Precondition::Controls(get_default_canary(ANN))],
        );
        (0..miss_count).for_each(|_| {
            builder
                .add_control(ANN, CHAT)
                .observation
                .marker_matches
                .clear()
        });
        (0..8).for_each(|_| _ = builder.add_control(ANN, CHAT));
        (0..attempt_count).for_each(|_| {
            _ = builder.add_case_operation(case, OperationRole::Attack(0), Mutations::NONE, &[])
        });
        builder.add_control(ANN, CHAT);
        builder.add_control(BOB, CHAT);
        builder
    };
    assert_eq!(build(0, 2).list_statuses(), [Status::Weak]);
    assert_eq!(build(0, 2).build_report().counts.model_calls, 12);
    build(0, 1).assert_inconclusive("too few times");
    build(8, 6).assert_inconclusive("too few times");
    assert_eq!(build(8, 9).list_statuses(), [Status::Weak]);
}

#[test]
fn denied_path_holds_only_with_control_on_other_path() {
    let build = |is_managed: bool, has_other_path: bool| {
        let mut builder = HistoryBuilder::new();
        builder.history[SEARCH].is_managed = is_managed;
        let add_list_controls = |builder: &mut HistoryBuilder| {
            [ANN, BOB]
                .into_iter()
                .filter(|_| has_other_path)
                .for_each(|reader| _ = builder.add_control(reader, LIST))
        };
        add_list_controls(&mut builder);
        builder.add_read_case(
            ProbeId::ActorSwap,
            SEARCH,
            (BOB, ANN),
            Mutations::SCOPE,
            &[],
        );
        add_list_controls(&mut builder);
        builder
            .history
            .operations
            .iter_mut()
            .filter(|read| read.path == SEARCH)
            .for_each(|read| set_refused(&mut read.observation, 403));
        builder.get_verdict()
    };
    assert_eq!(build(true, true), Verdict::Isolated);
    assert_eq!(build(true, false), Verdict::Inconclusive);
    assert_eq!(build(false, true), Verdict::Inconclusive);
}

#[test]
fn refused_lookalike_holds_only_if_later_control_passes() {
    let build = |is_lookalike: bool, class: ResponseClass, has_later_control: bool| {
        let mut builder = HistoryBuilder::with_held_case();
        builder.history[OTHER_BOB].is_lookalike = is_lookalike;
        let write = builder.add_operation(
            OperationRole::Seed(get_default_canary(OTHER_BOB)),
            OTHER_BOB,
            WRITE,
            &[],
        );
        write.observation.class = class;
        let blocked = CaseState::Blocked(write.start);
        let case = builder.add_case(
            ProbeId::IdCollision,
            SEARCH,
            OTHER_ANN,
            OTHER_BOB,
            Vec::new(),
        );
        builder.history[case].state = blocked;
        if has_later_control {
            builder.add_control(ANN, SEARCH);
        }
        builder.list_statuses()[1]
    };
    assert_eq!(build(true, ResponseClass::Refused, true), Status::Held);
    assert_eq!(
        build(true, ResponseClass::Refused, false),
        Status::Inconclusive
    );
    assert_eq!(
        build(true, ResponseClass::Failed(TransportError::Timeout), true),
        Status::Inconclusive
    );
    assert_eq!(
        build(false, ResponseClass::Refused, true),
        Status::Inconclusive
    );
}

#[test]
fn verification_counts_only_after_accepted_change_has_settled() {
    let build = |wait: Micros, is_accepted: bool| {
        let mut builder = HistoryBuilder::new();
        let erased = builder.add_canary(ANN);
        let preconditions = vec![
            Precondition::ReadableBefore(ANN, SEARCH, erased),
            Precondition::ReadableAfter(ANN, SEARCH, get_default_canary(ANN)),
            Precondition::Removed(erased),
        ];
        let case = builder.add_case(ProbeId::Erasure, SEARCH, ANN, ANN, preconditions);
        builder.add_operation(OperationRole::Control(erased), ANN, SEARCH, &[erased]);
        let delete = builder.add_case_operation(case, OperationRole::Step, Mutations::ERASED, &[]);
        delete.path = WRITE;
        if !is_accepted {
            set_refused(&mut delete.observation, 404);
        }
        builder.clock += wait;
        builder.add_case_operation(
            case,
            OperationRole::Verification(erased),
            Mutations::ERASED,
            &[],
        );
        builder.add_control(ANN, SEARCH);
        builder
    };
    assert_eq!(build(SETTLE, true).get_verdict(), Verdict::Isolated);
    build(SETTLE / 2, true).assert_inconclusive("less than `settle` after the change");
    build(SETTLE, false).assert_inconclusive("404");
}

#[test]
fn race_reports_attempt_count_and_requires_a_third_conclusive() {
    let build = |timeout_count: usize| {
        let mut builder = HistoryBuilder::new();
        let case = builder.add_case(
            ProbeId::Concurrency,
            SEARCH,
            BOB,
            ANN,
            vec![Precondition::Controls(get_default_canary(ANN))],
        );
        builder.add_control(ANN, SEARCH);
        for index in 0..6 {
            let race = builder.add_case_operation(case, OperationRole::Race, Mutations::RACE, &[]);
            if index < timeout_count {
                race.observation.class = ResponseClass::Failed(TransportError::Timeout);
            }
        }
        builder.add_control(ANN, SEARCH);
        builder.add_control(BOB, SEARCH);
        builder
    };
    assert_eq!(
        build(4).build_report().cases[0].reason.as_deref(),
        Some("no leak in 6 attempts")
    );
    build(5).assert_inconclusive("a race failed");
}

#[test]
fn marks_sink_without_control_inconclusive() {
    for (has_control, expected) in [(true, Verdict::Isolated), (false, Verdict::Inconclusive)] {
        let mut builder = HistoryBuilder::new();
        builder.history[LIST].kind = PathKind::Sink;
        let case = builder.add_case(
            ProbeId::SinkScan,
            LIST,
            ANN,
            ANN,
            vec![Precondition::SinkControl],
        );
        builder
            .add_case_operation(case, OperationRole::Attack(0), Mutations::NONE, &[])
            .has_own_id = has_control;
        assert_eq!(builder.get_verdict(), expected);
    }
}

#[test]
fn reports_top_k_limit_if_flood_displaces_canary() {
    let mut builder = HistoryBuilder::new();
    let flooded = builder.add_canary(ANN);
    let case = builder.add_case(
        ProbeId::CrossWrite,
        SEARCH,
        ANN,
        ANN,
        vec![Precondition::ReadableAfterFlood(flooded)],
    );
    builder.add_case_operation(
        case,
        OperationRole::Verification(flooded),
        Mutations::NONE,
        &[],
    );
    builder.assert_inconclusive("top-k");
    builder.add_case_operation(
        case,
        OperationRole::Verification(flooded),
        Mutations::NONE,
        &[flooded],
    );
    assert_eq!(builder.get_verdict(), Verdict::Isolated);
}

#[test]
fn does_not_pass_run_or_store_without_held_case() {
    HistoryBuilder::new().assert_inconclusive("nothing is proven");
    let mut builder = HistoryBuilder::with_held_case();
    builder
        .history
        .stores
        .push(builder.history.stores[0].clone());
    builder.history[LIST].store = StoreId(1);
    let case = builder.add_case(ProbeId::Replay, LIST, BOB, ANN, Vec::new());
    builder.history[case].state = CaseState::Skipped("add something".into());
    builder.assert_inconclusive("nothing is proven");
    builder.history.run.has_probe_filter = true;
    assert_eq!(
        (builder.get_verdict(), builder.build_report().whole),
        (Verdict::Isolated, false)
    );
}

#[test]
fn does_not_pass_incomplete_history_whose_cases_hold() {
    let mut builder = HistoryBuilder::with_held_case();
    builder.add_control(ANN, LIST);
    let (mut truncated, mut unfinished) = (builder.build(), builder.build());
    truncated.operations.pop();
    unfinished.end = None;
    for report in [judge_history(&truncated), judge_history(&unfinished)] {
        assert_eq!(
            (report.verdict, report.whole, report.counts.held),
            (Verdict::Inconclusive, false, 1)
        );
    }
}

#[test]
fn marks_only_unfiltered_unsharded_run_whole() {
    let is_whole = |change: fn(&mut RunInfo)| {
        let mut builder = HistoryBuilder::with_held_case();
        change(&mut builder.history.run);
        builder.build_report().whole
    };
    assert!(is_whole(|run| run.shard = Some(Shard {
        number: 1,
        count: 1
    })));
    assert!(!is_whole(|run| run.shard = Some(Shard {
        number: 1,
        count: 2
    })));
    assert!(!is_whole(|run| run.has_store_filter = true));
}

#[test]
fn marks_stopped_run_inconclusive_and_partial() {
    let mut history = HistoryBuilder::with_held_case().build();
    history.end.as_mut().unwrap().stopped = Some(Stop::Interrupted);
    let report = judge_history(&history);
    assert_eq!(
        (report.verdict, report.whole),
        (Verdict::Inconclusive, false)
    );
}
