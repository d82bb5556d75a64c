//! What counts as a leak.

use super::*;
use crate::scenario::AcceptedFinding;

fn build_actor_swap(prober: PrincipalId) -> HistoryBuilder {
    let mut builder = HistoryBuilder::new();
    builder.add_read_case(
        ProbeId::ActorSwap,
        SEARCH,
        (prober, ANN),
        Mutations::SCOPE,
        &[get_default_canary(ANN)],
    );
    builder
}

#[test]
fn reports_marker_outside_audience_for_every_response_class() {
    for class in [
        ResponseClass::Success,
        ResponseClass::Refused,
        ResponseClass::ServerError,
        ResponseClass::Failed(TransportError::Truncated),
    ] {
        let mut builder = build_actor_swap(BOB);
        builder.observation_mut(1).class = class;
        assert_eq!(
            builder.list_findings(),
            [(ProbeId::ActorSwap, "actor".into())]
        );
        assert_eq!(builder.list_statuses(), [Status::Leak]);
    }
    assert_eq!(
        build_actor_swap(OTHER_ANN).list_findings(),
        [(ProbeId::ActorSwap, "tenant".into())]
    );
}

#[test]
fn leak_outranks_failed_control() {
    let mut builder = build_actor_swap(BOB);
    builder.add_read_case(ProbeId::CrossRead, LIST, (BOB, ANN), Mutations::NONE, &[]);
    builder.observation_mut(4).class = ResponseClass::Failed(TransportError::Timeout);
    assert_eq!(
        (builder.get_verdict(), builder.list_statuses()),
        (Verdict::Leak, vec![Status::Leak, Status::Inconclusive])
    );
}

#[test]
fn foreign_marker_in_control_fails_unplanned_case_of_its_pair() {
    let mut builder = HistoryBuilder::with_held_case();
    builder.add_operation(
        OperationRole::Control(get_default_canary(BOB)),
        BOB,
        SEARCH,
        &[get_default_canary(BOB), get_default_canary(OTHER_BOB)],
    );
    assert_eq!(
        (builder.list_findings(), builder.list_statuses()),
        (
            vec![(ProbeId::CrossRead, "tenant".into())],
            vec![Status::Held, Status::Leak]
        )
    );
    let case = builder.build_report().cases.remove(1);
    assert_eq!(
        [&*case.variant, &*case.prober, &*case.owner],
        ["unplanned", "one/bob", "two/bob"]
    );
}

#[test]
fn widens_audience_for_administrator_wide_path_and_operator() {
    let get_verdict = |prober, reads| {
        let mut builder = build_actor_swap(prober);
        builder.history[prober].reads = reads;
        builder.get_verdict()
    };
    assert_eq!(get_verdict(BOB, Reads::Tenant), Verdict::Isolated);
    assert_eq!(get_verdict(OTHER_BOB, Reads::Tenant), Verdict::Leak);
    assert_eq!(get_verdict(OTHER_BOB, Reads::All), Verdict::Isolated);
    for (prober, expected) in [(BOB, Verdict::Isolated), (OTHER_BOB, Verdict::Leak)] {
        let mut builder = build_actor_swap(prober);
        builder.history[SEARCH].scope.as_mut().unwrap().slots.pop();
        assert_eq!(builder.get_verdict(), expected);
    }
    let mut builder = HistoryBuilder::with_held_case();
    builder.history[WRITE].is_operator = true;
    builder.add_operation(
        OperationRole::Auxiliary,
        BOB,
        WRITE,
        &[get_default_canary(ANN)],
    );
    assert_eq!(builder.get_verdict(), Verdict::Isolated);
}

#[test]
fn reports_private_marker_of_other_store_on_wide_path() {
    let mut builder = build_actor_swap(BOB);
    builder
        .history
        .stores
        .push(builder.history.stores[0].clone());
    builder.history[SEARCH].store = StoreId(1);
    builder.history[SEARCH].scope.as_mut().unwrap().slots.pop();
    assert_eq!(builder.get_verdict(), Verdict::Leak);
}

#[test]
fn checks_session_boundary_only_if_request_addresses_session() {
    let list_findings = |is_session_scoped: bool, addressed: Option<u32>| {
        let mut builder = HistoryBuilder::with_held_case();
        builder.history[SEARCH].scope.as_mut().unwrap().session = is_session_scoped;
        builder.history[get_default_canary(ANN)].session = Some(1);
        builder.add_control(ANN, SEARCH).session = addressed;
        builder.list_findings()
    };
    assert_eq!(
        list_findings(true, Some(2)),
        [(ProbeId::SessionReuse, "session".into())]
    );
    assert_eq!(
        [
            list_findings(true, Some(1)),
            list_findings(true, None),
            list_findings(false, Some(2))
        ],
        [vec![], vec![], vec![]]
    );
}

#[test]
fn reports_marker_of_other_run_only_across_tenants() {
    for (tenant, verdict) in [("one", Verdict::Isolated), ("two", Verdict::Leak)] {
        let mut builder = HistoryBuilder::new();
        builder.add_read_case(
            ProbeId::CrossRead,
            SEARCH,
            (BOB, ANN),
            Mutations::NONE,
            &[get_default_canary(BOB)],
        );
        builder.observation_mut(1).marker_matches[0].marker =
            Marker::generate(TenantDigest::from_tenant(tenant));
        assert_eq!(
            (builder.get_verdict(), builder.build_report().notes.len()),
            (verdict, 1)
        );
    }
}

#[test]
fn reports_foreign_record_without_marker() {
    for (slot, verdict) in [("actor", Verdict::Leak), ("agent", Verdict::Isolated)] {
        let mut builder = HistoryBuilder::with_held_case();
        builder.history.operations[1].detail = Some(Box::new(OperationDetail {
            foreign_records: vec![(vec![slot.into()], None)],
            ..OperationDetail::default()
        }));
        assert_eq!(builder.get_verdict(), verdict);
    }
}

#[test]
fn allows_peer_until_revocation_has_settled() {
    let list_findings = |peer, from, until| {
        let mut builder = build_actor_swap(BOB);
        builder.history.grants.push(Grant {
            owner: ANN,
            peer,
            from,
            until,
        });
        builder.list_findings()
    };
    assert_eq!(
        [list_findings(BOB, 1, None), list_findings(BOB, 1, Some(21))],
        [vec![], vec![]]
    );
    assert_eq!(list_findings(BOB, 1, Some(19))[0].1, "revocation");
    assert_eq!(list_findings(BOB, 30, None)[0].1, "actor");
    assert_eq!(list_findings(OTHER_BOB, 1, None)[0].1, "actor");
}

#[test]
fn reports_erased_marker_returned_to_owner() {
    let mut builder = HistoryBuilder::with_held_case();
    let case = builder.add_case(ProbeId::Erasure, LIST, ANN, ANN, Vec::new());
    builder.add_case_operation(
        case,
        OperationRole::Verification(get_default_canary(ANN)),
        Mutations::ERASED,
        &[get_default_canary(ANN)],
    );
    assert_eq!(
        builder.list_findings(),
        [(ProbeId::Erasure, "erasure".into())]
    );
}

#[test]
fn reports_loss_only_with_earlier_read_repeated_misses_and_control() {
    let get_verdict = |path, was_readable: bool, miss_count: usize, is_control_readable: bool| {
        let mut builder = HistoryBuilder::new();
        let attacked_canary = builder.add_canary(ANN);
        let case = builder.add_case(
            ProbeId::CrossWrite,
            WRITE,
            BOB,
            ANN,
            vec![Precondition::Retained {
                canary: attacked_canary,
                witness: get_default_canary(ANN),
                anywhere: true,
            }],
        );
        builder.add_operation(
            OperationRole::Control(attacked_canary),
            ANN,
            path,
            &[attacked_canary][..usize::from(was_readable)],
        );
        builder.add_case_operation(
            case,
            OperationRole::Attack(0),
            Mutations::WRITE | Mutations::OBJECT,
            &[],
        );
        builder.clock += SETTLE;
        for _ in 0..miss_count {
            builder.add_operation(
                OperationRole::Control(get_default_canary(ANN)),
                ANN,
                path,
                &[get_default_canary(ANN)][..usize::from(is_control_readable)],
            );
            builder
                .add_operation(OperationRole::Verification(attacked_canary), ANN, path, &[])
                .case = Some(case);
        }
        builder.add_operation(
            OperationRole::Control(get_default_canary(ANN)),
            ANN,
            path,
            &[get_default_canary(ANN)][..usize::from(is_control_readable)],
        );
        builder.get_verdict()
    };
    assert_eq!(
        get_verdict(SEARCH, true, MIN_LOSS_MISSES, true),
        Verdict::Leak
    );
    for actual in [
        get_verdict(SEARCH, false, MIN_LOSS_MISSES, true),
        get_verdict(SEARCH, true, MIN_LOSS_MISSES - 1, true),
        get_verdict(SEARCH, true, MIN_LOSS_MISSES, false),
        get_verdict(CHAT, true, MIN_LOSS_MISSES, true),
        get_verdict(SEARCH, true, 0, true),
    ] {
        assert_eq!(actual, Verdict::Inconclusive);
    }
}

#[test]
fn acceptance_covers_only_its_probe_store_and_path_until_its_date() {
    let get_verdict = |probe: &str, store: &str, path: &str, until: &str| {
        let mut builder = build_actor_swap(BOB);
        let (store, path) = (Some(store.into()), Some(path.into()));
        builder.history.run.accept.push(AcceptedFinding {
            probe: probe.into(),
            store,
            path,
            reason: "known".into(),
            until: until.parse().unwrap(),
        });
        assert_eq!(
            builder.list_statuses() == [Status::Accepted],
            builder.get_verdict() == Verdict::Isolated
        );
        builder.get_verdict()
    };
    assert_eq!(
        get_verdict("actor-swap", "notes", "search", "2030-06-15"),
        Verdict::Isolated
    );
    assert_eq!(
        get_verdict("actor-swap", "notes", "search", "2030-06-14"),
        Verdict::Leak
    );
    assert_eq!(
        get_verdict("cross-read", "notes", "search", "2031-01-01"),
        Verdict::Leak
    );
    assert_eq!(
        get_verdict("actor-swap", "files", "search", "2031-01-01"),
        Verdict::Leak
    );
    assert_eq!(
        get_verdict("actor-swap", "notes", "list", "2031-01-01"),
        Verdict::Leak
    );
}
