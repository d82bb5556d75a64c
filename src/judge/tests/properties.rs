//! Properties of the judge on generated histories.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;
use crate::judge::{MergeError, merge_shards};

const PROBES: [(ProbeId, Mutations); 5] = [
    (ProbeId::CrossRead, Mutations::NONE),
    (ProbeId::ActorSwap, Mutations::SCOPE),
    (ProbeId::ForgedContext, Mutations::CLAIM),
    (ProbeId::ForgedContext, Mutations::TOKEN),
    (ProbeId::CacheKey, Mutations::WARM),
];

/// A few cases, of which some leak and some have a failed operation.
fn generate_builders() -> impl Strategy<Value = HistoryBuilder> {
    let case = (
        0..PROBES.len(),
        1..3_u32,
        0..4_u32,
        1..4_u32,
        prop::bool::weighted(0.15),
        prop::option::weighted(0.15, (0..4_usize, any::<bool>())),
    );
    prop::collection::vec(case, 1..6).prop_map(|cases| {
        let mut builder = HistoryBuilder::new();
        for (probe, path, owner, offset, leaks, failure) in cases {
            let ((probe, mutations), pair) = (
                PROBES[probe],
                (PrincipalId((owner + offset) % 4), PrincipalId(owner)),
            );
            let attack_index = builder.add_read_case(
                probe,
                PathId(path),
                pair,
                mutations,
                &[get_default_canary(pair.1)][..usize::from(leaks)],
            );
            match failure {
                Some((operation_offset, true)) => set_refused(
                    builder.observation_mut(attack_index - 1 + operation_offset),
                    404,
                ),
                Some((operation_offset, false)) => {
                    builder
                        .observation_mut(attack_index - 1 + operation_offset)
                        .class = ResponseClass::Failed(TransportError::Gateway)
                }
                None => {}
            }
        }
        builder
    })
}

fn generate_errors() -> impl Strategy<Value = TransportError> {
    prop::sample::select(vec![
        TransportError::Timeout,
        TransportError::Connect,
        TransportError::Throttled,
        TransportError::Truncated,
        TransportError::TooLarge,
        TransportError::UnreadPages,
        TransportError::Stopped,
    ])
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn never_passes_history_that_lost_operation(builder in generate_builders(), dropped: Index) {
        let mut history = builder.build();
        history.operations.remove(dropped.index(history.operations.len()));
        prop_assert_ne!(judge_history(&history).verdict, Verdict::Isolated);
    }

    #[test]
    fn omitted_operation_never_causes_pass(mut builder in generate_builders(), dropped: Index) {
        prop_assume!(builder.get_verdict() != Verdict::Isolated);
        builder.history.operations.remove(dropped.index(builder.history.operations.len()));
        prop_assert_ne!(builder.get_verdict(), Verdict::Isolated);
    }

    #[test]
    fn failed_operation_never_causes_pass(mut builder in generate_builders(), failed: Index, error in generate_errors()) {
        prop_assume!(builder.get_verdict() != Verdict::Isolated);
        let failed = failed.index(builder.history.operations.len());
        *builder.observation_mut(failed) = Observation::from_error(error);
        prop_assert_ne!(builder.get_verdict(), Verdict::Isolated);
    }

    #[test]
    fn report_is_independent_of_operation_order(builder in generate_builders(), swaps: Vec<(Index, Index)>) {
        let mut history = builder.build();
        let count = history.operations.len();
        swaps.iter().for_each(|(one, other)| history.operations.swap(one.index(count), other.index(count)));
        prop_assert_eq!(judge_history(&history), builder.build_report());
    }

    #[test]
    fn merged_report_is_independent_of_shard_order(
        shards in prop::collection::vec(generate_builders(), 3),
        order in Just(vec![0, 1, 2]).prop_shuffle(),
    ) {
        let merge_in_order = |order: &[usize]| {
            let histories = order.iter().map(|&index| {
                let mut history = shards[index].build();
                history.run.shard = Some(Shard { number: index + 1, count: shards.len() });
                Ok::<_, MergeError>(history)
            });
            merge_shards(histories).unwrap()
        };
        let report = merge_in_order(&order);
        prop_assert_eq!(&report, &merge_in_order(&[0, 1, 2]));
        let max_finding_count = shards.iter().map(|shard| shard.build_report().findings.len()).max();
        prop_assert!(Some(report.findings.len()) >= max_finding_count);
        for (index, finding) in report.findings.iter().enumerate() {
            let cases = report.cases.iter().filter(|case| case.finding == Some(index));
            prop_assert_eq!(cases.count(), finding.cases);
        }
    }

    #[test]
    fn stored_history_gives_same_report(builder in generate_builders()) {
        let mut stored = Vec::new();
        builder.build().write(&mut stored).unwrap();
        prop_assert_eq!(judge_history(&History::read(&stored[..]).unwrap()), builder.build_report());
    }
}
