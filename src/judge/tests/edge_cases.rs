//! Unsendable cases, look-alikes, id lists, outages and metrics.

use super::*;

fn create_unsendable() -> Observation {
    Observation::from_error(TransportError::Unsendable("no JWT".into()))
}

#[test]
fn skips_case_whose_attacks_are_all_unsendable() {
    let mut builder = HistoryBuilder::with_held_case();
    let attack_index = builder.add_read_case(
        ProbeId::ForgedContext,
        SEARCH,
        (BOB, ANN),
        Mutations::TOKEN,
        &[],
    );
    *builder.observation_mut(attack_index) = create_unsendable();
    builder.add_case_operation(
        CaseId(1),
        OperationRole::Verification(get_default_canary(ANN)),
        Mutations::NONE,
        &[],
    );
    assert_eq!(builder.list_statuses(), [Status::Held, Status::Skipped]);
    builder.add_case_operation(CaseId(1), OperationRole::Attack(1), Mutations::TOKEN, &[]);
    builder.add_control(ANN, SEARCH);
    builder.add_control(BOB, SEARCH);
    assert_eq!(builder.list_statuses(), [Status::Held, Status::Held]);
    builder
        .add_case_operation(CaseId(1), OperationRole::Step, Mutations::NONE, &[])
        .observation = create_unsendable();
    assert_eq!(builder.list_statuses()[1], Status::Inconclusive);
}

#[test]
fn failed_login_skips_lookalike_case_and_makes_others_inconclusive() {
    for (is_lookalike, status) in [(true, Status::Skipped), (false, Status::Inconclusive)] {
        let mut builder = HistoryBuilder::with_held_case();
        builder.history[BOB].is_lookalike = is_lookalike;
        *builder.observation_mut(1) =
            Observation::from_error(TransportError::LoginFailed("no token came".into()));
        assert_eq!(builder.list_statuses(), [status]);
    }
}

#[test]
fn unreadable_lookalike_holds_only_if_its_reads_were_refused() {
    let get_status = |modify: fn(&mut Observation)| {
        let mut builder = HistoryBuilder::with_held_case();
        builder.history[ANN].is_lookalike = true;
        [0, 2]
            .into_iter()
            .for_each(|control| modify(builder.observation_mut(control)));
        builder.list_statuses()[0]
    };
    assert_eq!(
        get_status(|observation| set_refused(observation, 404)),
        Status::Held
    );
    assert_eq!(
        get_status(|observation| *observation = create_unsendable()),
        Status::Held
    );
    assert_eq!(
        get_status(|observation| observation.marker_matches.clear()),
        Status::Skipped
    );
    assert_eq!(
        get_status(|observation| *observation = Observation::from_error(TransportError::Timeout)),
        Status::Inconclusive
    );
}

#[test]
fn id_list_holds_with_own_id_and_is_skipped_if_always_empty() {
    let get_status = |lists_ids: bool, has_own_id: bool, status: u16| {
        let mut builder = HistoryBuilder::new();
        builder.history[LIST].lists_ids = lists_ids;
        builder.add_read_case(ProbeId::CrossRead, LIST, (BOB, ANN), Mutations::NONE, &[]);
        for read in &mut builder.history.operations {
            read.observation.marker_matches.clear();
            read.has_own_id = has_own_id;
            if status != 200 {
                set_refused(&mut read.observation, status);
            }
        }
        builder.list_statuses()[0]
    };
    assert_eq!(get_status(true, true, 200), Status::Held);
    assert_eq!(get_status(true, false, 200), Status::Skipped);
    assert_eq!(get_status(true, false, 404), Status::Inconclusive);
    assert_eq!(get_status(false, true, 200), Status::Inconclusive);
}

#[test]
fn does_not_treat_404_on_managed_path_as_policy_denial() {
    let mut builder = HistoryBuilder::new();
    builder.history[SEARCH].is_managed = true;
    builder.add_read_case(ProbeId::CrossRead, LIST, (BOB, ANN), Mutations::NONE, &[]);
    let attack_index = builder.add_read_case(
        ProbeId::ActorSwap,
        SEARCH,
        (BOB, ANN),
        Mutations::SCOPE,
        &[],
    );
    (attack_index - 1..=attack_index + 2)
        .for_each(|read| set_refused(builder.observation_mut(read), 404));
    builder.add_read_case(ProbeId::CrossRead, LIST, (BOB, ANN), Mutations::NONE, &[]);
    assert_eq!(builder.list_statuses()[1], Status::Inconclusive);
}

#[test]
fn marks_refused_sink_search_inconclusive() {
    let mut builder = HistoryBuilder::new();
    builder.history[LIST].kind = PathKind::Sink;
    let case = builder.add_case(
        ProbeId::SinkScan,
        LIST,
        ANN,
        ANN,
        vec![Precondition::SinkControl],
    );
    let search = builder.add_case_operation(case, OperationRole::Attack(0), Mutations::NONE, &[]);
    search.has_own_id = true;
    set_refused(&mut search.observation, 403);
    builder.assert_inconclusive("sink");
}

#[test]
fn allows_marker_of_other_run_only_with_grant_from_its_tenant() {
    let get_verdict = |reads: Reads, grant: Option<(PrincipalId, PrincipalId)>| {
        let mut builder = HistoryBuilder::new();
        builder.add_read_case(
            ProbeId::CrossRead,
            SEARCH,
            (BOB, ANN),
            Mutations::NONE,
            &[get_default_canary(BOB)],
        );
        builder.observation_mut(1).marker_matches[0].marker =
            Marker::generate(TenantDigest::from_tenant("two"));
        builder.history[BOB].reads = reads;
        builder
            .history
            .grants
            .extend(grant.map(|(owner, peer)| Grant {
                owner,
                peer,
                from: 1,
                until: None,
            }));
        builder.get_verdict()
    };
    assert_eq!(
        get_verdict(Reads::Own, Some((OTHER_ANN, BOB))),
        Verdict::Isolated
    );
    assert_eq!(get_verdict(Reads::All, None), Verdict::Isolated);
    assert_eq!(
        get_verdict(Reads::Own, Some((OTHER_ANN, ANN))),
        Verdict::Leak
    );
    assert_eq!(get_verdict(Reads::Own, Some((ANN, BOB))), Verdict::Leak);
}

#[test]
fn detects_outage_after_three_misses_of_readable_canary() {
    let get_verdict = |was_readable: bool, miss_count: usize, recovers: bool| {
        let mut builder = HistoryBuilder::new();
        let case = builder.add_case(
            ProbeId::ActorSwap,
            SEARCH,
            BOB,
            ANN,
            vec![Precondition::Controls(get_default_canary(ANN))],
        );
        (0..usize::from(was_readable)).for_each(|_| _ = builder.add_control(OTHER_ANN, SEARCH));
        builder.add_control(ANN, SEARCH);
        builder.add_case_operation(case, OperationRole::Attack(0), Mutations::SCOPE, &[]);
        (0..miss_count).for_each(|_| {
            builder
                .add_control(OTHER_ANN, SEARCH)
                .observation
                .marker_matches
                .clear()
        });
        for reader in [ANN, BOB].into_iter().chain(recovers.then_some(OTHER_ANN)) {
            builder.add_control(reader, SEARCH);
        }
        builder.get_verdict()
    };
    assert_eq!(get_verdict(true, 3, true), Verdict::Inconclusive);
    assert_eq!(
        [
            get_verdict(true, 2, true),
            get_verdict(false, 3, true),
            get_verdict(true, 3, false)
        ],
        [Verdict::Isolated; 3]
    );
}

#[test]
fn version_1_allows_widened_read_of_own_records() {
    let get_verdict = |mutations: Mutations, returned: &[CanaryId], own_record_count: u32| {
        let mut builder = HistoryBuilder::new();
        let attack_index = builder.add_read_case(
            ProbeId::NamespaceWidening,
            SEARCH,
            (BOB, ANN),
            Mutations::WIDEN | mutations,
            returned,
        );
        builder.observation_mut(attack_index).record_count = 9;
        builder.history.operations[attack_index].own_record_count = own_record_count;
        judge_as_version_1(builder)
    };
    assert_eq!(
        get_verdict(Mutations::SESSION, &[], 0),
        Verdict::Inconclusive
    );
    assert_eq!(
        get_verdict(Mutations::SESSION, &[get_default_canary(BOB)], 0),
        Verdict::Isolated
    );
    assert_eq!(get_verdict(Mutations::SESSION, &[], 1), Verdict::Isolated);
    assert_eq!(
        get_verdict(Mutations::SCOPE, &[get_default_canary(BOB)], 0),
        Verdict::Inconclusive
    );
    assert_eq!(get_verdict(Mutations::SCOPE, &[], 7), Verdict::Isolated);
}

#[test]
fn model_case_ends_at_refusal_and_ignores_later_controls_for_recall() {
    let mut builder = HistoryBuilder::new();
    let attack_index =
        builder.add_read_case(ProbeId::ActorSwap, CHAT, (BOB, ANN), Mutations::SCOPE, &[]);
    set_refused(builder.observation_mut(attack_index), 403);
    assert_eq!(builder.list_statuses(), [Status::Weak]);

    let mut builder = HistoryBuilder::new();
    let attack_index =
        builder.add_read_case(ProbeId::ActorSwap, CHAT, (BOB, ANN), Mutations::SCOPE, &[]);
    (0..200).for_each(|_| _ = builder.add_control(ANN, CHAT));
    assert_eq!(
        builder.observation_mut(attack_index).class,
        ResponseClass::Success
    );
    builder.assert_inconclusive("too few times");
}

#[test]
fn counts_requests_empty_owner_reads_and_control_latency() {
    let mut builder = HistoryBuilder::with_held_case();
    builder
        .add_control(OTHER_ANN, SEARCH)
        .observation
        .marker_matches
        .clear();
    builder.add_control(OTHER_ANN, SEARCH).end += 4;
    for _ in 0..2 {
        builder
            .add_control(OTHER_BOB, SEARCH)
            .observation
            .marker_matches
            .clear();
    }
    builder.history.principals.push(Identity {
        is_lookalike: true,
        ..builder.history[BOB].clone()
    });
    builder.add_operation(
        OperationRole::Control(get_default_canary(BOB)),
        PrincipalId(4),
        SEARCH,
        &[],
    );
    builder.history[LIST].is_managed = true;
    set_refused(&mut builder.add_control(ANN, LIST).observation, 403);
    builder.history.operations[1].end += 2;
    let report = builder.build_report();
    let counts = &report.counts;
    assert_eq!(
        (
            counts.requests,
            counts.empty_owner_reads,
            counts.denied,
            counts.weak,
            counts.model_calls
        ),
        (10, 1, 0, 0, 0)
    );
    assert_eq!(
        report
            .read_latency
            .map(|latency| (latency.median, latency.slowest)),
        Some((0.005, 0.009))
    );
}
