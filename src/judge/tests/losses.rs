//! When a missing canary is attributed to another principal's change.

use super::*;
use crate::judge::Harm;

/// An attack changes data, and then the owner verifies a canary on two paths.
struct LossFixture {
    builder: HistoryBuilder,
    case: CaseId,
    canary: CanaryId,
    control_canary: CanaryId,
}

impl LossFixture {
    /// If `is_near_duplicate`, the prober wrote the canary, and no read has returned it.
    fn new(is_one_path_sufficient: bool, is_near_duplicate: bool) -> Self {
        let mut builder = HistoryBuilder::new();
        let owner = if is_near_duplicate { BOB } else { ANN };
        let (canary, control_canary) = (builder.add_canary(owner), get_default_canary(owner));
        let case = builder.add_case(
            ProbeId::CrossWrite,
            WRITE,
            BOB,
            ANN,
            vec![Precondition::Retained {
                canary,
                witness: control_canary,
                anywhere: is_one_path_sufficient,
            }],
        );
        if is_near_duplicate {
            builder.history[canary].planted_by =
                Some((case, Mutations::WRITE | Mutations::ORDERED));
        } else {
            for path in [SEARCH, LIST] {
                builder.add_operation(OperationRole::Control(canary), owner, path, &[canary]);
            }
        }
        builder.add_case_operation(case, OperationRole::Attack(0), Mutations::OBJECT, &[]);
        builder.clock += SETTLE;
        Self {
            builder,
            case,
            canary,
            control_canary,
        }
    }

    /// Adds one read for each character of `reads`. Verification reads: `m` misses the canary and
    /// `s` returns it. Controls: `w` returns the control canary, `x` misses it, and `c` returns the
    /// canary.
    fn with_reads(mut self, path: PathId, reads: &str) -> Self {
        let owner = self.builder.history[self.canary].owner;
        for read in reads.chars() {
            let (role, returned) = match read {
                'm' => (OperationRole::Verification(self.canary), vec![]),
                's' => (OperationRole::Verification(self.canary), vec![self.canary]),
                'w' => (
                    OperationRole::Control(self.control_canary),
                    vec![self.control_canary],
                ),
                'x' => (OperationRole::Control(self.control_canary), vec![]),
                _ => (OperationRole::Control(self.canary), vec![self.canary]),
            };
            self.builder
                .add_operation(role, owner, path, &returned)
                .case = "ms".contains(read).then_some(self.case);
        }
        self
    }

    fn get_verdict(&self) -> Verdict {
        self.builder.get_verdict()
    }
}

const LOSS_READS: &str = "mwmmmmw";

#[test]
fn loss_requires_controls_between_and_after_misses_and_no_later_hit() {
    let get_verdict = |reads| {
        LossFixture::new(true, false)
            .with_reads(SEARCH, reads)
            .get_verdict()
    };
    assert_eq!(get_verdict(LOSS_READS), Verdict::Leak);
    assert_eq!(get_verdict("ms"), Verdict::Isolated);
    for inconclusive_reads in [
        "wmmmmmw",
        "mxmmmmw",
        "mwmmmm",
        "mwmmmmx",
        "mwmmmmwc",
        "mwmxxxmmmw",
    ] {
        assert_eq!(
            get_verdict(inconclusive_reads),
            Verdict::Inconclusive,
            "{inconclusive_reads}"
        );
    }
}

#[test]
fn counts_loss_on_one_path_only_if_one_path_is_sufficient() {
    let get_verdict = |is_one_path_sufficient, list_reads| {
        LossFixture::new(is_one_path_sufficient, false)
            .with_reads(SEARCH, LOSS_READS)
            .with_reads(LIST, list_reads)
            .get_verdict()
    };
    assert_eq!(get_verdict(true, "s"), Verdict::Leak);
    assert_eq!(get_verdict(false, "s"), Verdict::Inconclusive);
    assert_eq!(get_verdict(false, LOSS_READS), Verdict::Leak);
}

#[test]
fn near_duplicate_is_lost_only_if_no_path_returns_it() {
    let get_verdict = |list_reads| {
        LossFixture::new(false, true)
            .with_reads(SEARCH, LOSS_READS)
            .with_reads(LIST, list_reads)
            .get_verdict()
    };
    assert_eq!(get_verdict("s"), Verdict::Isolated);
    assert_eq!(get_verdict(LOSS_READS), Verdict::Leak);
}

#[test]
fn attributes_loss_to_successful_change() {
    let mut fixture = LossFixture::new(true, false);
    let preconditions = vec![Precondition::Retained {
        canary: fixture.canary,
        witness: fixture.control_canary,
        anywhere: true,
    }];
    let refused =
        fixture
            .builder
            .add_case(ProbeId::CrossWrite, WRITE, OTHER_BOB, ANN, preconditions);
    set_refused(
        &mut fixture
            .builder
            .add_case_operation(refused, OperationRole::Attack(0), Mutations::OBJECT, &[])
            .observation,
        404,
    );
    fixture.builder.clock += SETTLE;
    fixture = fixture.with_reads(SEARCH, LOSS_READS);
    fixture.case = refused;
    let report = fixture
        .with_reads(SEARCH, LOSS_READS)
        .builder
        .build_report();
    let [finding] = &report.findings[..] else {
        panic!("{:?}", report.findings)
    };
    assert_eq!(
        (
            finding.evidence.harm,
            &*finding.boundary,
            &*finding.evidence.prober.label
        ),
        (Harm::Destroyed, "actor", "one/bob")
    );
    assert_eq!((finding.probe, finding.cases), (ProbeId::CrossWrite, 1));
    let statuses: Vec<_> = report.cases.iter().map(|case| case.status).collect();
    assert_eq!(statuses, [Status::Leak, Status::Skipped]);
}
