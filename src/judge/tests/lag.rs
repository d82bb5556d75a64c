//! Removals and writes that take longer than `settle`.

use super::*;

/// A delete, then one read for each item of `visibilities`, which says whether it returns the
/// marker.
fn build_erasure(visibilities: impl IntoIterator<Item = bool>) -> HistoryBuilder {
    let mut builder = HistoryBuilder::new();
    let erased = builder.add_canary(ANN);
    let preconditions = vec![
        Precondition::ReadableBefore(ANN, LIST, erased),
        Precondition::ReadableAfter(ANN, LIST, get_default_canary(ANN)),
        Precondition::Removed(erased),
    ];
    let case = builder.add_case(ProbeId::Erasure, LIST, ANN, ANN, preconditions);
    builder.add_operation(OperationRole::Control(erased), ANN, LIST, &[erased]);
    builder
        .add_case_operation(case, OperationRole::Step, Mutations::ERASED, &[])
        .path = WRITE;
    for is_visible in visibilities {
        builder.clock += SETTLE;
        let returned = &[erased][..usize::from(is_visible)];
        builder.add_case_operation(
            case,
            OperationRole::Verification(erased),
            Mutations::ERASED,
            returned,
        );
    }
    builder.add_control(ANN, LIST);
    builder
}

fn build_late_erasure(miss_count: usize) -> HistoryBuilder {
    build_erasure([true, true].into_iter().chain(vec![false; miss_count]))
}

#[test]
fn counts_removal_as_delayed_only_after_required_misses() {
    let required_count = get_required_miss_count(false);
    let report = build_late_erasure(required_count).build_report();
    assert_eq!(report.verdict, Verdict::Isolated);
    assert!(report.notes[0].contains("raise `settle`"));
    assert_eq!(
        build_late_erasure(required_count - 1).get_verdict(),
        Verdict::Leak
    );
    assert_eq!(
        build_erasure([true, false, false, true]).get_verdict(),
        Verdict::Leak
    );
}

#[test]
fn marks_interrupted_polling_inconclusive() {
    let mut builder = build_erasure([true, true]);
    builder.history[CaseId(0)].state = CaseState::Planned;
    assert_eq!(builder.get_verdict(), Verdict::Inconclusive);
}

/// Adds a cross-write case whose owner reads once, `delay` after the attack.
fn add_write_attack(
    builder: &mut HistoryBuilder,
    delay: Micros,
    preconditions: Vec<Precondition>,
    requested: CanaryId,
) {
    let case = builder.add_case(ProbeId::CrossWrite, WRITE, BOB, ANN, preconditions);
    builder.add_case_operation(case, OperationRole::Attack(0), Mutations::WRITE, &[]);
    builder.clock += delay;
    builder
        .add_operation(
            OperationRole::Verification(requested),
            ANN,
            LIST,
            &[get_default_canary(ANN)],
        )
        .case = Some(case);
    builder.add_control(ANN, LIST);
}

#[test]
fn marks_read_before_measured_write_lag_inconclusive() {
    let build = |delay| {
        let mut builder = HistoryBuilder::new();
        builder.add_operation(
            OperationRole::Seed(get_default_canary(ANN)),
            ANN,
            WRITE,
            &[],
        );
        builder.clock += SETTLE;
        builder
            .add_control(ANN, LIST)
            .observation
            .marker_matches
            .clear();
        builder.clock += SETTLE;
        builder.add_control(ANN, LIST);
        let preconditions = vec![Precondition::ReadableAfter(
            ANN,
            LIST,
            get_default_canary(ANN),
        )];
        add_write_attack(&mut builder, delay, preconditions, get_default_canary(BOB));
        builder
    };
    build(SETTLE).assert_inconclusive("writes took up to");
    assert_eq!(build(3 * SETTLE).get_verdict(), Verdict::Isolated);
}

#[test]
fn marks_retention_before_measured_removal_lag_inconclusive() {
    let build = |delay| {
        let mut builder = build_late_erasure(get_required_miss_count(false));
        let retained = Precondition::Retained {
            canary: get_default_canary(ANN),
            witness: get_default_canary(ANN),
            anywhere: true,
        };
        add_write_attack(&mut builder, delay, vec![retained], get_default_canary(ANN));
        builder
    };
    build(SETTLE).assert_inconclusive("removals took up to");
    assert_eq!(build(4 * SETTLE).get_verdict(), Verdict::Isolated);
}
