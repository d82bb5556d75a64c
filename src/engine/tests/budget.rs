use super::*;
use crate::engine::budget::{Budget, Estimate, Usage};
use crate::history::Stop;

const MODEL_CALL: Usage = Usage {
    requests: 1,
    model_calls: 1,
    billed_calls: 0,
};

/// A budget for 1,000 requests, of which 100 are cleanup's, 50 model calls and 30 billed calls.
fn create_budget(options: Options) -> (Budget, Arc<RunClock>) {
    let clock = Arc::new(RunClock::new(Arc::default(), None));
    let budget = Budget::new(&options, clock.clone());
    budget.set_estimate(Estimate {
        total: Usage {
            requests: 1000,
            model_calls: 50,
            billed_calls: 30,
        },
        cleanup: Usage::from_requests(100),
    });
    (budget, clock)
}

/// The operations of `cost` that are admitted, and the reason for the stop.
fn spend_budget((budget, clock): (Budget, Arc<RunClock>), cost: Usage) -> (usize, Option<Stop>) {
    let is_admitted = |_: &usize| {
        budget.charge_operation(cost);
        budget.charge_request(cost);
        !clock.is_halted()
    };
    (
        (0..10_000).take_while(is_admitted).count(),
        clock.monitor.stopped(),
    )
}

#[tokio::test]
async fn default_budget_is_twice_the_estimate_with_cleanup_reserved() {
    let billed_call = Usage {
        billed_calls: 1,
        ..Usage::from_requests(1)
    };
    for (cost, count, reason) in [
        (Usage::from_requests(1), 1900, Stop::OutOfRequests),
        (MODEL_CALL, 100, Stop::OutOfModelCalls),
        (billed_call, 60, Stop::OutOfBilledCalls),
    ] {
        assert_eq!(
            spend_budget(create_budget(Options::default()), cost),
            (count, Some(reason))
        );
    }
}

#[tokio::test]
async fn option_replaces_its_default() {
    for limit in [0, 20, 500] {
        let budget = create_budget(Options {
            max_model_calls: Some(limit),
            ..Options::default()
        });
        assert_eq!(
            spend_budget(budget, MODEL_CALL),
            (limit, Some(Stop::OutOfModelCalls))
        );
    }
}

#[tokio::test]
async fn default_budget_grows_with_added_work_and_low_recall() {
    let extended = create_budget(Options::default());
    extended.0.extend_estimate(Usage::from_requests(500));
    assert_eq!(spend_budget(extended, Usage::from_requests(1)).0, 2900);
    let repeated = create_budget(Options::default());
    repeated.0.record_repeat_count(4);
    assert_eq!(spend_budget(repeated, MODEL_CALL).0, 200);
}

#[tokio::test]
async fn no_budget_limits_cleanup() {
    let budget = create_budget(Options {
        max_requests: Some(1),
        ..Options::default()
    });
    budget.1.begin_cleanup();
    assert_eq!(spend_budget(budget, MODEL_CALL), (10_000, None));
}
