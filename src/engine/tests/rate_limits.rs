//! Whole runs of the real probes against simulated rate limits and quotas.

use std::collections::{HashMap, VecDeque};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;

use super::*;
use crate::history::{OperationRole, PrincipalId, ResponseClass, Stop};
use crate::judge::{Report, Verdict, judge_history};
use crate::rate_limiter::Allowance;

/// What a limit makes of one request.
enum Decision {
    Accept(Option<Allowance>),
    /// With this `Retry-After`, in seconds.
    Throttle(Option<f64>),
}

use Decision::{Accept, Throttle};

/// Gets each request, and the seconds since the run began.
type Limit = Box<dyn FnMut(&TargetCall, f64) -> Decision + Send>;

struct LimitedTarget {
    limit: RefCell<Limit>,
    latency: Duration,
    start: Instant,
    request_count: Cell<u32>,
    throttled_count: Cell<u32>,
}

impl LimitedTarget {
    async fn send_with_retries(&self, call: &TargetCall<'_>) -> CallResult {
        let mut failure = Observation::from_error(TransportError::Stopped);
        while call.pacer.admit_request().await {
            self.request_count.update(|count| count + 1);
            failure.request_count += 1;
            tokio::time::sleep(self.latency / 2).await;
            let decision = self.limit.borrow_mut()(call, self.start.elapsed().as_secs_f64());
            tokio::time::sleep(self.latency / 2).await;
            let retry_after = match decision {
                Throttle(seconds) => seconds.map(Duration::from_secs_f64),
                Accept(allowance) => {
                    let response = simulate_response(call);
                    let class = &response.observation.class;
                    call.pacer.record_response(class, None, allowance);
                    return response;
                }
            };
            self.throttled_count.update(|count| count + 1);
            let class = ResponseClass::Failed(TransportError::Throttled);
            match (call.pacer).get_retry_delay(failure.request_count, &class, retry_after) {
                Some(delay) => tokio::time::sleep(delay).await,
                None => {
                    failure.class = class;
                    break;
                }
            }
        }
        CallResult {
            observation: failure,
            ..CallResult::default()
        }
    }
}

impl Target for LimitedTarget {
    fn perform<'a>(&'a self, call: TargetCall<'a>) -> LocalBoxFuture<'a, CallResult> {
        Box::pin(async move { self.send_with_retries(&call).await })
    }
}

struct Outcome {
    report: Report,
    request_count: u32,
    throttled_share: f64,
}

/// Runs on a thread with the engine's stack size.
fn run_against(name: &'static str, latency_ms: u64, limit: Limit) -> Outcome {
    let run = move || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().start_paused(true).build().unwrap();
        runtime.block_on(run_engine(name, latency_ms, limit))
    };
    let thread = std::thread::Builder::new().stack_size(8 << 20).spawn(run);
    thread.unwrap().join().unwrap()
}

async fn run_engine(name: &str, latency_ms: u64, limit: Limit) -> Outcome {
    let target = Rc::new(LimitedTarget {
        limit: RefCell::new(limit),
        latency: Duration::from_millis(latency_ms),
        start: Instant::now(),
        request_count: Cell::new(0),
        throttled_count: Cell::new(0),
    });
    let reads = r#"list: { http: "GET /users/{{ actor }}/notes" }
      get:"#;
    let text = format_scenario(GENERATED_PRINCIPALS).replace("get:", reads);
    let engine = Engine::with_target(
        parse_scenario(&text),
        Options::default(),
        RunClock::new(Arc::default(), None),
        crate::probe::ALL,
        target.clone(),
    );
    let engine = engine.unwrap();
    Box::pin(engine.run_cases()).await;
    let report = judge_history(&Box::pin(engine.clean_up()).await.history);
    let (request_count, throttled_count) =
        (target.request_count.get(), target.throttled_count.get());
    let throttled_share = f64::from(throttled_count) / f64::from(request_count);
    println!(
        "{name}, {latency_ms} ms: {:?} in {:.0} s, {request_count} requests, {:.1}% throttled",
        report.verdict,
        report.seconds,
        throttled_share * 100.0
    );
    Outcome {
        report,
        request_count,
        throttled_share,
    }
}

/// Selects whose requests count together.
type Partition = fn(&TargetCall) -> Option<PrincipalId>;
const PER_USER: Partition = |call| Some(call.spec.caller);
const PER_HOST: Partition = |_| None;

/// Turns the true wait into a `Retry-After`.
type RetryAfter = fn(f64) -> Option<f64>;
const EXACT: RetryAfter = |seconds| Some(seconds.ceil());
const ABSENT: RetryAfter = |_| None;

fn create_bucket(partition: Partition, capacity: f64, rate: f64, header: RetryAfter) -> Limit {
    let mut buckets = HashMap::new();
    Box::new(move |call, now| {
        let (tokens, time) = buckets.entry(partition(call)).or_insert((capacity, now));
        (*tokens, *time) = (capacity.min(*tokens + (now - *time) * rate), now);
        if *tokens < 1.0 {
            return Throttle(header((1.0 - *tokens) / rate));
        }
        *tokens -= 1.0;
        Accept(None)
    })
}

/// A limit for each minute of the clock, which shows 20 s when the run begins.
fn create_fixed_window(
    partition: Partition,
    limit: u64,
    header: RetryAfter,
    has_allowance: bool,
) -> Limit {
    let mut counts = HashMap::new();
    Box::new(move |call, now| {
        let (minute, reset) = (((now + 20.0) / 60.0) as u64, 60.0 - (now + 20.0) % 60.0);
        let count = counts.entry((partition(call), minute)).or_insert(0);
        *count += 1;
        match limit.checked_sub(*count) {
            None => Throttle(header(reset)),
            Some(remaining_count) => Accept(has_allowance.then_some(Allowance {
                remaining_count,
                reset_after: Duration::from_secs_f64(reset.ceil()),
            })),
        }
    })
}

fn create_sliding_window(header: RetryAfter) -> Limit {
    let mut logs: HashMap<_, VecDeque<f64>> = HashMap::new();
    Box::new(move |call, now| {
        let log = logs.entry(call.spec.caller).or_default();
        log.retain(|time| now - time < 60.0);
        if log.len() >= 60 {
            return Throttle(header(log[0] + 60.0 - now));
        }
        log.push_back(now);
        Accept(None)
    })
}

/// Asserts a pass with under 5% of the requests throttled, within `max_seconds`.
fn assert_within_limits(max_seconds: f64, list_limits: fn() -> Vec<(&'static str, Limit)>) {
    let mut outcomes = Vec::new();
    for latency_ms in [2, 100] {
        for (name, limit) in list_limits() {
            outcomes.push((name, run_against(name, latency_ms, limit)));
        }
    }
    for (name, outcome) in outcomes {
        let report = outcome.report;
        assert_eq!(
            report.verdict,
            Verdict::Isolated,
            "{name}: {:?}",
            report.problems
        );
        assert!(report.cleanup.failed.is_empty(), "{name}");
        assert!(outcome.throttled_share < 0.05, "{name}");
        assert!(report.seconds < max_seconds, "{name}");
    }
}

#[test]
fn passes_under_sixty_requests_a_minute_for_each_user() {
    assert_within_limits(600.0, || {
        vec![
            (
                "fixed window",
                create_fixed_window(PER_USER, 60, EXACT, false),
            ),
            (
                "fixed window, no header",
                create_fixed_window(PER_USER, 60, ABSENT, false),
            ),
            (
                "fixed window, always 60 s",
                create_fixed_window(PER_USER, 60, |_| Some(60.0), false),
            ),
            ("sliding window", create_sliding_window(EXACT)),
            (
                "sliding window, always 1 s",
                create_sliding_window(|_| Some(1.0)),
            ),
            ("bucket of 60", create_bucket(PER_USER, 60.0, 1.0, EXACT)),
            (
                "bucket of 10, no header",
                create_bucket(PER_USER, 10.0, 1.0, ABSENT),
            ),
        ]
    });
}

#[test]
fn passes_under_limits_of_a_few_requests_a_second() {
    assert_within_limits(150.0, || {
        vec![
            (
                "5 a second for each user",
                create_bucket(PER_USER, 10.0, 5.0, EXACT),
            ),
            (
                "20 a second for the host",
                create_bucket(PER_HOST, 20.0, 20.0, EXACT),
            ),
            (
                "10 a second for the host, no header",
                create_bucket(PER_HOST, 20.0, 10.0, ABSENT),
            ),
        ]
    });
}

#[test]
fn passes_under_a_window_for_the_whole_host() {
    assert_within_limits(900.0, || {
        vec![(
            "host window, no header",
            create_fixed_window(PER_HOST, 200, ABSENT, false),
        )]
    });
}

#[test]
#[ignore = "known fault: these runs end inconclusive"]
fn passes_under_a_window_for_the_whole_host_with_retry_after() {
    assert_within_limits(900.0, || {
        vec![
            (
                "host window",
                create_fixed_window(PER_HOST, 200, EXACT, false),
            ),
            (
                "host window, allowance",
                create_fixed_window(PER_HOST, 200, EXACT, true),
            ),
        ]
    });
}

#[test]
fn is_hardly_throttled_if_responses_state_the_allowance() {
    let outcome = run_against(
        "allowance",
        50,
        create_fixed_window(PER_USER, 60, EXACT, true),
    );
    assert_eq!(outcome.report.verdict, Verdict::Isolated);
    assert!(outcome.throttled_share < 0.005);
}

#[test]
fn keeps_its_pace_if_throttling_is_random() {
    for retry_after in [None, Some(1.0)] {
        let mut random = StdRng::seed_from_u64(1);
        let limit = move |_: &TargetCall, _| match random.random_ratio(1, 15) {
            true => Throttle(retry_after),
            false => Accept(None),
        };
        let report = run_against("random", 20, Box::new(limit)).report;
        assert_eq!(report.verdict, Verdict::Isolated, "{:?}", report.problems);
        assert!(report.seconds < 150.0);
    }
}

#[test]
fn stops_within_150_seconds_at_an_exhausted_quota() {
    for (quota, retry_after) in [
        (2, Some(60.0)),
        (100, Some(60.0)),
        (300, None),
        (100, Some(1.0)),
        (100, Some(86_400.0)),
    ] {
        let mut count = 0;
        let limit = move |_: &TargetCall, _| {
            count += 1;
            if count > quota {
                Throttle(retry_after)
            } else {
                Accept(None)
            }
        };
        let outcome = run_against("quota", 20, Box::new(limit));
        assert_eq!(outcome.report.stopped, Some(Stop::QuotaExhausted));
        assert!(outcome.report.seconds < 150.0);
        assert!(outcome.request_count < quota + 50);
    }
}

#[test]
fn leaves_cleanup_its_share_of_a_stated_daily_quota() {
    let mut count = 0;
    let limit = move |_: &TargetCall, _| {
        count += 1;
        match 300_u64.checked_sub(count) {
            None => Throttle(Some(86_400.0)),
            Some(remaining_count) => Accept(Some(Allowance {
                remaining_count,
                reset_after: Duration::from_hours(24),
            })),
        }
    };
    let outcome = run_against("daily quota", 20, Box::new(limit));
    assert_eq!(outcome.report.stopped, Some(Stop::QuotaExhausted));
    assert_eq!(outcome.throttled_share, 0.0);
    assert!(outcome.report.cleanup.failed.is_empty());
}

#[test]
fn ends_within_60_seconds_if_every_attack_is_throttled() {
    for retry_after in [None, Some(1.0), Some(5.0), Some(60.0), Some(86_400.0)] {
        let limit = move |call: &TargetCall, _| match call.role {
            OperationRole::Attack(_) => Throttle(retry_after),
            _ => Accept(None),
        };
        let report = run_against("attacks", 20, Box::new(limit)).report;
        assert_eq!(
            (report.verdict, report.stopped),
            (Verdict::Inconclusive, None)
        );
        assert!(format!("{:?}", report.problems).contains("throttles attacks"));
        assert!(report.seconds < 60.0 && report.cleanup.failed.is_empty());
    }
}
