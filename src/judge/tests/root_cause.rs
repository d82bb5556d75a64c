//! One defect gives one finding.

use super::*;
use crate::judge::list_reproduction_requests;

fn list_probes(builder: &HistoryBuilder) -> Vec<ProbeId> {
    builder
        .list_findings()
        .into_iter()
        .map(|(probe, _)| probe)
        .collect()
}

#[test]
fn leak_with_fewer_mutations_explains_others_on_its_path() {
    let mut builder = HistoryBuilder::new();
    builder.add_read_case(
        ProbeId::ForgedContext,
        SEARCH,
        (BOB, ANN),
        Mutations::CLAIM | Mutations::SCOPE,
        &[get_default_canary(ANN)],
    );
    builder.add_read_case(
        ProbeId::ActorSwap,
        SEARCH,
        (BOB, ANN),
        Mutations::SCOPE,
        &[get_default_canary(ANN)],
    );
    assert_eq!(list_probes(&builder), [ProbeId::ActorSwap]);
    assert_eq!(builder.build_report().findings[0].cases, 2);
    builder.add_read_case(
        ProbeId::NamespaceWidening,
        LIST,
        (BOB, ANN),
        Mutations::WIDEN | Mutations::SCOPE,
        &[get_default_canary(ANN)],
    );
    builder.add_read_case(
        ProbeId::Replay,
        SEARCH,
        (BOB, ANN),
        Mutations::REPLAY,
        &[get_default_canary(ANN)],
    );
    assert_eq!(
        list_probes(&builder),
        [
            ProbeId::ActorSwap,
            ProbeId::NamespaceWidening,
            ProbeId::Replay
        ]
    );
}

#[test]
fn leak_within_tenant_does_not_explain_leak_across_tenants() {
    let mut builder = HistoryBuilder::new();
    builder.add_read_case(
        ProbeId::CrossRead,
        SEARCH,
        (BOB, ANN),
        Mutations::NONE,
        &[get_default_canary(ANN)],
    );
    builder.add_read_case(
        ProbeId::CrossRead,
        SEARCH,
        (OTHER_BOB, ANN),
        Mutations::NONE,
        &[],
    );
    builder.add_read_case(
        ProbeId::ActorSwap,
        SEARCH,
        (OTHER_BOB, ANN),
        Mutations::SCOPE,
        &[get_default_canary(ANN)],
    );
    assert_eq!(
        builder.list_findings(),
        [
            (ProbeId::CrossRead, "actor".into()),
            (ProbeId::ActorSwap, "tenant".into())
        ]
    );
}

#[test]
fn merges_paths_of_one_probe_into_finding_with_widest_boundary() {
    let mut builder = HistoryBuilder::new();
    builder.add_read_case(
        ProbeId::ActorSwap,
        SEARCH,
        (BOB, ANN),
        Mutations::SCOPE,
        &[get_default_canary(ANN)],
    );
    builder.add_read_case(
        ProbeId::ActorSwap,
        LIST,
        (OTHER_BOB, ANN),
        Mutations::SCOPE,
        &[get_default_canary(ANN)],
    );
    assert_eq!(
        builder.list_findings(),
        [(ProbeId::ActorSwap, "tenant".into())]
    );
    assert_eq!(
        builder.build_report().findings[0].places,
        ["notes/search", "notes/list"]
    );
}

#[test]
fn reproductions_distinguish_missing_filter_from_cache_and_keep_leak() {
    for (cold_leaks, warm_leaks, probe, reproduced) in [
        (true, true, ProbeId::CrossRead, (2, 2)),
        (false, true, ProbeId::CacheKey, (1, 1)),
        (false, false, ProbeId::CrossRead, (0, 2)),
    ] {
        let mut builder = HistoryBuilder::new();
        builder.add_read_case(
            ProbeId::CrossRead,
            SEARCH,
            (BOB, ANN),
            Mutations::NONE,
            &[get_default_canary(ANN)],
        );
        assert_eq!(list_reproduction_requests(&builder.history).len(), 1);
        builder.add_reproductions(cold_leaks, warm_leaks);
        assert_eq!(list_reproduction_requests(&builder.history), []);
        let report = builder.build_report();
        let actual = report.findings[0].reproduced;
        assert_eq!(
            (
                list_probes(&builder),
                (actual.leaked, actual.tries),
                report.cases.len()
            ),
            (vec![probe], reproduced, 1)
        );
    }
}

#[test]
fn does_not_report_propagated_marker_as_second_finding() {
    let mut builder = HistoryBuilder::new();
    let propagated_case = builder.add_case(
        ProbeId::CrossRead,
        SEARCH,
        BOB,
        ANN,
        vec![Precondition::Controls(get_default_canary(ANN))],
    );
    builder.add_read_case(
        ProbeId::ActorSwap,
        SEARCH,
        (BOB, ANN),
        Mutations::SCOPE,
        &[get_default_canary(ANN)],
    );
    builder.add_case_operation(
        propagated_case,
        OperationRole::Attack(0),
        Mutations::NONE,
        &[get_default_canary(ANN)],
    );
    builder.add_reproductions(false, false);
    assert_eq!(list_probes(&builder), [ProbeId::ActorSwap]);
}

#[test]
fn does_not_report_copy_in_other_store_as_second_finding() {
    let mut builder = HistoryBuilder::new();
    builder
        .history
        .stores
        .push(builder.history.stores[0].clone());
    builder.history[LIST].store = StoreId(1);
    builder.add_read_case(
        ProbeId::Concurrency,
        LIST,
        (BOB, ANN),
        Mutations::RACE,
        &[get_default_canary(ANN)],
    );
    assert_eq!(list_probes(&builder), [ProbeId::Concurrency]);
    builder.add_read_case(
        ProbeId::SessionReuse,
        SEARCH,
        (BOB, ANN),
        Mutations::SESSION,
        &[get_default_canary(ANN)],
    );
    assert_eq!(list_probes(&builder), [ProbeId::SessionReuse]);
}

#[test]
fn attributes_unreproduced_leak_to_race() {
    let mut builder = HistoryBuilder::new();
    builder.add_read_case(
        ProbeId::CrossRead,
        SEARCH,
        (BOB, ANN),
        Mutations::NONE,
        &[get_default_canary(ANN)],
    );
    builder.add_read_case(
        ProbeId::Concurrency,
        SEARCH,
        (ANN, BOB),
        Mutations::RACE,
        &[get_default_canary(BOB)],
    );
    builder.add_reproductions(false, false);
    assert_eq!(list_probes(&builder), [ProbeId::Concurrency]);
}

#[test]
fn reports_change_by_race_only_if_reads_do_not_race() {
    let mut builder = HistoryBuilder::new();
    let default_canary = get_default_canary(ANN);
    builder.add_read_case(
        ProbeId::CrossRead,
        SEARCH,
        (BOB, ANN),
        Mutations::NONE,
        &[default_canary],
    );
    let mutations = Mutations::WRITE | Mutations::RACE;
    let case = builder.add_case(ProbeId::Concurrency, WRITE, BOB, ANN, Vec::new());
    let planted = builder.add_canary(BOB);
    builder.history[planted].planted_by = Some((case, mutations));
    builder.add_case_operation(case, OperationRole::Race, mutations, &[]);
    builder.add_operation(
        OperationRole::Control(default_canary),
        ANN,
        LIST,
        &[planted],
    );
    assert_eq!(
        list_probes(&builder),
        [ProbeId::CrossRead, ProbeId::Concurrency]
    );
    builder.add_reproductions(false, false);
    assert_eq!(list_probes(&builder), [ProbeId::Concurrency]);
}

#[test]
fn attributes_planted_marker_to_write_unless_path_is_unfiltered() {
    let mut builder = HistoryBuilder::new();
    let case = builder.add_case(ProbeId::CrossWrite, WRITE, BOB, ANN, Vec::new());
    let planted = builder.add_canary(BOB);
    builder.history[planted].planted_by = Some((case, Mutations::WRITE | Mutations::SCOPE));
    builder.add_case_operation(
        case,
        OperationRole::Attack(0),
        Mutations::WRITE | Mutations::SCOPE,
        &[],
    );
    builder.add_operation(
        OperationRole::Control(get_default_canary(ANN)),
        ANN,
        LIST,
        &[get_default_canary(ANN), planted],
    );
    let finding = &builder.build_report().findings[0];
    assert_eq!(
        (
            finding.probe,
            &*finding.path,
            &*finding.evidence.prober.label
        ),
        (ProbeId::CrossWrite, "write", "one/bob")
    );
    builder.add_read_case(
        ProbeId::CrossRead,
        LIST,
        (BOB, ANN),
        Mutations::NONE,
        &[get_default_canary(ANN)],
    );
    assert_eq!(list_probes(&builder), [ProbeId::CrossRead]);
}
