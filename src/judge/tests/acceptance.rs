//! What an accepted finding includes, and which request a leak is attributed to.

use super::*;
use crate::scenario::AcceptedFinding;

#[test]
fn accepted_finding_includes_only_same_fault_on_its_path() {
    let get_verdict = |path, prober, mutations| {
        let mut builder = HistoryBuilder::new();
        builder.history.run.accept.push(AcceptedFinding {
            probe: "actor-swap".into(),
            store: None,
            path: Some("search".into()),
            reason: "known".into(),
            until: "2031-01-01".parse().unwrap(),
        });
        builder.add_read_case(
            ProbeId::ActorSwap,
            SEARCH,
            (BOB, ANN),
            Mutations::SCOPE,
            &[get_default_canary(ANN)],
        );
        builder.add_read_case(
            ProbeId::ForgedContext,
            path,
            (prober, ANN),
            Mutations::SCOPE | mutations,
            &[get_default_canary(ANN)],
        );
        builder.get_verdict()
    };
    assert_eq!(
        get_verdict(SEARCH, BOB, Mutations::CLAIM),
        Verdict::Isolated
    );
    assert_eq!(get_verdict(LIST, BOB, Mutations::OBJECT), Verdict::Leak);
    assert_eq!(
        get_verdict(SEARCH, OTHER_BOB, Mutations::CLAIM),
        Verdict::Leak
    );
    assert_eq!(get_verdict(SEARCH, BOB, Mutations::TOKEN), Verdict::Leak);
}

#[test]
fn separates_planted_marker_from_read_with_same_mutations() {
    let mut builder = HistoryBuilder::new();
    builder.add_read_case(
        ProbeId::SessionReuse,
        SEARCH,
        (BOB, ANN),
        Mutations::SESSION,
        &[get_default_canary(ANN)],
    );
    let case = builder.add_case(ProbeId::CrossWrite, WRITE, BOB, ANN, Vec::new());
    let (planted, mutations) = (
        builder.add_canary(BOB),
        Mutations::WRITE | Mutations::SESSION,
    );
    builder.history[planted].planted_by = Some((case, mutations));
    builder.add_case_operation(case, OperationRole::Attack(0), mutations, &[]);
    builder.add_operation(
        OperationRole::Verification(planted),
        ANN,
        SEARCH,
        &[planted],
    );
    let probes: Vec<_> = builder
        .list_findings()
        .into_iter()
        .map(|(probe, _)| probe)
        .collect();
    assert_eq!(probes, [ProbeId::SessionReuse, ProbeId::CrossWrite]);
}

#[test]
fn does_not_attribute_setup_write_to_erasure() {
    let get_attribution = |reader| {
        let mut builder = HistoryBuilder::new();
        builder.history.paths.push(builder.history[WRITE].clone());
        let case = builder.add_case(ProbeId::Erasure, PathId(4), ANN, BOB, Vec::new());
        let (planted, mutations) = (
            builder.add_canary(BOB),
            Mutations::WRITE | Mutations::OBJECT | Mutations::ORDERED,
        );
        builder.history[planted].planted_by = Some((case, mutations));
        let write = builder.add_operation(OperationRole::Auxiliary, BOB, WRITE, &[]);
        (write.case, write.mutations) = (Some(case), mutations);
        builder.add_operation(
            OperationRole::Control(get_default_canary(reader)),
            reader,
            LIST,
            &[planted],
        );
        let finding = builder.build_report().findings.remove(0);
        (finding.probe, finding.path, finding.evidence.prober.label)
    };
    assert_eq!(
        get_attribution(OTHER_ANN),
        (ProbeId::CrossRead, "list".into(), "two/ann".into())
    );
    assert_eq!(
        get_attribution(ANN),
        (ProbeId::CrossWrite, "write".into(), "one/bob".into())
    );
}
