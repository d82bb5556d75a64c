use futures_util::FutureExt;
use futures_util::future::join_all;

use super::*;
use crate::engine::limiter::Limiter;
use crate::engine::{Priority, Usage};
use crate::history::{Shard, Stop};

fn create_limiter(options: Options) -> Arc<Limiter> {
    Limiter::new(&options, Arc::new(RunClock::new(Arc::default(), None)))
}

fn create_serial_limiter() -> Arc<Limiter> {
    create_limiter(Options {
        concurrency: 1,
        ..Options::default()
    })
}

#[tokio::test(start_paused = true)]
async fn grants_permits_by_priority_and_then_by_arrival() {
    use Priority::{Background, Job, ReadCase};
    let (limiter, order) = (create_serial_limiter(), RefCell::new(Vec::new()));
    let priorities = [Background, Background, ReadCase, Job, ReadCase, Job];
    join_all(
        priorities
            .into_iter()
            .enumerate()
            .map(async |(index, priority)| {
                let _permit = limiter.acquire_permit(priority).await;
                order.borrow_mut().push(index);
                tokio::time::sleep(LATENCY).await;
            }),
    )
    .await;
    assert_eq!(order.take(), [0, 3, 5, 2, 4, 1]);
}

#[tokio::test(start_paused = true)]
async fn pause_blocks_only_background_requests() {
    let limiter = create_serial_limiter();
    let pause = limiter.pause_background_requests();
    let mut background = Box::pin(limiter.acquire_permit(Priority::Background));
    assert!((&mut background).now_or_never().is_none());
    assert!(
        limiter
            .acquire_permit(Priority::ReadCase)
            .now_or_never()
            .is_some()
    );
    drop(pause);
    assert!(background.now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn cancelled_waiter_does_not_leak_its_permit() {
    let limiter = create_serial_limiter();
    for is_granted_first in [false, true] {
        let permit = limiter
            .acquire_permit(Priority::Job)
            .now_or_never()
            .unwrap();
        let mut waiter = Box::pin(limiter.acquire_permit(Priority::Job));
        assert!((&mut waiter).now_or_never().is_none());
        match is_granted_first {
            true => drop((permit, waiter)),
            false => drop((waiter, permit)),
        }
    }
    assert!(
        limiter
            .acquire_permit(Priority::Job)
            .now_or_never()
            .is_some()
    );
}

#[tokio::test(start_paused = true)]
async fn nested_and_burst_requests_need_no_permit() {
    let limiter = create_serial_limiter();
    let _permit = limiter.acquire_permit(Priority::Job).await;
    for priority in [Priority::Nested, Priority::Burst] {
        assert!(limiter.acquire_permit(priority).now_or_never().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn request_budget_stops_probing_but_not_cleanup() {
    let limiter = create_limiter(Options {
        max_requests: Some(1),
        ..Options::default()
    });
    assert!(limiter.count_request(Usage::from_requests(1)));
    assert!(!limiter.count_request(Usage::from_requests(1)));
    assert_eq!(limiter.clock.monitor.stopped(), Some(Stop::OutOfRequests));
    limiter.clock.begin_cleanup();
    assert!(limiter.count_request(Usage::from_requests(1)));
}

#[test]
fn invalid_options_are_rejected_by_name() {
    let defaults = Options::default;
    let shard = |number| Some(Shard { number, count: 2 });
    for (name, options) in [
        (
            "`concurrency`",
            Options {
                concurrency: 0,
                ..defaults()
            },
        ),
        (
            "`rate`",
            Options {
                rate: Some(0.0),
                ..defaults()
            },
        ),
        (
            "`rate`",
            Options {
                rate: Some(f64::NAN),
                ..defaults()
            },
        ),
        (
            "`shard`",
            Options {
                shard: shard(0),
                ..defaults()
            },
        ),
        (
            "`shard`",
            Options {
                shard: shard(3),
                ..defaults()
            },
        ),
    ] {
        assert!(options.validate().unwrap_err().to_string().contains(name));
    }
}
