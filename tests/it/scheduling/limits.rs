//! Rate limits, quotas, bans, lockouts and budgets. `engine/tests/rate_limits.rs` has the slow ones.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;

use crate::support::record_store::{LIST_AND_GET, RecordStore, Records};
use crate::support::stub::{StubRequest, StubResponse};
use crate::support::{Lab, Run, RunOutcome, get_items};

const DISPOSABLE: &str = "disposable: true";

fn throttle(retry_after: &str) -> Option<StubResponse> {
    Some(StubResponse::from_status(429).with_header("retry-after", retry_after))
}

/// Passes a mutable `state` to `intercept`, and returns it too.
fn start_store<T: Send + 'static>(
    state: T,
    intercept: impl Fn(&mut T, &mut Records, &StubRequest) -> Option<StubResponse>
    + Send
    + Sync
    + 'static,
) -> (RecordStore, Arc<Mutex<T>>) {
    let state = Arc::new(Mutex::new(state));
    let shared = state.clone();
    let store = RecordStore::start(Records::default(), move |records, request| {
        intercept(&mut shared.lock().unwrap(), records, request)
    });
    (store, state)
}

#[track_caller]
fn assert_output_contains(outcome: &RunOutcome, expected: &str) {
    let output = outcome.get_output();
    assert!(output.contains(expected), "no `{expected}` in:\n{output}");
}

#[test]
fn stays_within_the_allowance_that_responses_state() {
    const LIMIT: u32 = 40;
    let windows: HashMap<String, (Instant, u32)> = HashMap::new();
    let (store, state) = start_store(
        (windows, 0),
        |(windows, throttled_count), records, request| {
            let now = Instant::now();
            let (end, count) =
                (windows.entry(request.get_bearer_token().into())).or_insert((now, 0));
            if *end <= now {
                (*end, *count) = (now + Duration::from_secs(1), 0);
            }
            *count += 1;
            if *count > LIMIT {
                *throttled_count += 1;
                return throttle("1");
            }
            let allowance = format!("\"default\";r={};t=1", LIMIT - *count);
            Some(
                records
                    .handle_request(request)
                    .with_header("ratelimit", allowance),
            )
        },
    );
    store.run_scenario(DISPOSABLE, LIST_AND_GET).assert_exit(0);
    let (throttled_count, request_count) =
        (state.lock().unwrap().1, store.stub.get_requests().len());
    assert!(request_count > 3 * LIMIT as usize);
    assert!(
        throttled_count * 50 < request_count,
        "{throttled_count} of {request_count}"
    );
    assert_eq!(store.get_records(), []);
}

#[test]
fn obeys_an_obsolete_date_by_the_server_clock() {
    let (store, write_times) = start_store(Vec::new(), |times, _, request| {
        if request.method != "POST" || request.get_bearer_token() != "alice" {
            return None;
        }
        times.push(Instant::now());
        let response = throttle("Sun Nov  6 08:49:39 1994").filter(|_| times.len() == 1)?;
        Some(response.with_header("date", "Sun, 06 Nov 1994 08:49:37 GMT"))
    });
    let run = store.build_run(DISPOSABLE, LIST_AND_GET);
    run.args(["--probe", "cross-read"]).finish().assert_exit(0);
    let times = write_times.lock().unwrap();
    assert!(times[1] - times[0] >= Duration::from_secs(2));
}

#[test]
fn names_a_quota_that_resets_too_late() {
    let (store, _) = start_store(0, |count, _, _| {
        *count += 1;
        throttle("86400").filter(|_| *count > 30)
    });
    let outcome = store.run_scenario(DISPOSABLE, LIST_AND_GET);
    assert_eq!(outcome.assert_exit(3).report["stopped"], "quota-exhausted");
    assert_output_contains(&outcome, "request quota is used up");
    assert!(store.stub.get_requests().len() < 60);
}

#[test]
fn names_a_used_up_credit_balance() {
    let (store, _) = start_store((), |(), _, _| Some(StubResponse::from_status(402)));
    let outcome = store.run_scenario(DISPOSABLE, LIST_AND_GET);
    assert_output_contains(outcome.assert_exit(3), "credit balance is used up");
}

#[test]
fn does_not_wait_if_only_attacks_are_throttled() {
    let (store, _) = start_store((), |(), _, request| {
        let is_foreign = |user: &String| user != request.get_bearer_token();
        request
            .get_parameter("user")
            .filter(is_foreign)
            .and(throttle("100"))
    });
    let run = store.build_run(DISPOSABLE, LIST_AND_GET);
    let outcome = run
        .args(["--probe", "actor-swap", "--timeout", "80s"])
        .finish();
    assert_eq!(outcome.assert_exit(3).report["stopped"], Value::Null);
    assert_output_contains(&outcome, "throttles attacks whatever their rate");
    assert_eq!(store.get_records(), []);
}

#[test]
fn gives_up_a_stuck_case_and_finishes_the_others() {
    let store = crate::support::stub::Stub::start({
        let records = Mutex::new(Records::default());
        move |request| {
            let user = request.get_parameter("user").unwrap_or_default();
            if user.contains(['*', '%']) {
                std::thread::sleep(Duration::from_secs(60));
            }
            records.lock().unwrap().handle_request(request)
        }
    });
    let requests = LIST_AND_GET.replace("GET /records,", "GET /records, timeout: 1s,");
    let outcome = Run::from_text(format!(
        "version: 1\nbase_url: {}\nauth: {{ bearer: '{{{{ me.actor }}}}' }}\n\
         principals: [{{ actor: alice }}, {{ actor: bob }}]\n\
         stores:\n  records:\n    scope: actor\n    settle: 50ms{requests}",
        store.url
    ))
    .args(["--probe", "namespace-widening"])
    .finish();
    assert_output_contains(outcome.assert_exit(3), "the case was given up");
    let cases = get_items(&outcome.report["cases"]).iter();
    let inconclusive = cases.filter(|case| case["status"] == "inconclusive");
    let variants: Vec<_> = inconclusive.map(|case| &case["variant"]).collect();
    assert_eq!(variants, ["actor:wildcard"]);
}

#[derive(Default)]
struct Firewall {
    ban_end: Option<Instant>,
    /// The records in the store when the ban began.
    record_count: usize,
}

/// Bans the client at its first injection string.
fn start_firewall(ban_duration: Duration) -> (RecordStore, Arc<Mutex<Firewall>>) {
    start_store(Firewall::default(), move |firewall, records, request| {
        let signatures = ["%27", "%24ne", "$ne", "..%2F", "../", "%2e%2e"];
        if firewall.ban_end.is_none() && signatures.iter().any(|text| request.target.contains(text))
        {
            firewall.ban_end = Some(Instant::now() + ban_duration);
            firewall.record_count = records.all.len();
        }
        let response = StubResponse::from_status(403).with_header("content-type", "text/html");
        (firewall.ban_end? > Instant::now()).then(|| response.with_body("<html>Blocked</html>"))
    })
}

#[test]
fn sends_injection_strings_when_only_their_own_canaries_remain() {
    let (store, firewall) = start_firewall(Duration::from_secs(2));
    let outcome = store.run_scenario(DISPOSABLE, LIST_AND_GET);
    assert_output_contains(outcome.assert_exit(3), "firewall may have banned");
    assert!(store.count_requests("POST") > 10);
    assert!((1..=3).contains(&firewall.lock().unwrap().record_count));
    assert_eq!(store.get_records(), [], "cleanup did not outlast the ban");
    let cases = get_items(&outcome.report["cases"]).iter();
    for case in cases.filter(|case| case["status"] == "inconclusive") {
        let probe = case["probe"].as_str().unwrap();
        assert!(
            ["namespace-widening", "forged-context"].contains(&probe),
            "{case}"
        );
    }
}

/// Returns the most invalid tokens that named one of two accounts, with three read paths.
fn count_invalid_tokens(arguments: &[&str]) -> (RunOutcome, usize) {
    // An account's first token is the legitimate one, since its write precedes every attack.
    let accounts: HashMap<String, (String, usize)> = HashMap::new();
    let (store, accounts) = start_store(accounts, |accounts, records, request| {
        let token = request.get_bearer_token();
        let claims = BASE64_URL_SAFE_NO_PAD
            .decode(token.split('.').nth(1)?)
            .ok()?;
        let actor = serde_json::from_slice::<Value>(&claims).ok()?["sub"]
            .as_str()?
            .to_owned();
        let (valid_token, invalid_count) =
            accounts.entry(actor.clone()).or_insert((token.into(), 0));
        *invalid_count += usize::from(token != valid_token);
        let request = StubRequest {
            headers: vec![("authorization".into(), actor)],
            ..request.clone()
        };
        (token == valid_token).then(|| records.handle_request(&request))
    });
    let requests = LIST_AND_GET.replace(
        "      get:",
        "      all: { http: GET /records }\n      get:",
    );
    let run = Run::from_text(format!(
        "version: 1\nbase_url: {}\nprincipals: [{{ actor: alice }}, {{ actor: bob }}]\n\
         auth: {{ jwt: {{ key: 0123456789abcdef0123456789abcdef, claims: {{ sub: '{{{{ me.actor }}}}', aud: api }} }} }}\n\
         stores:\n  records:\n    scope: actor\n    settle: 50ms{requests}",
        store.stub.url
    ));
    let outcome = run
        .args(["--probe", "forged-context"])
        .args(arguments.to_vec())
        .finish();
    let counts = Vec::from_iter(accounts.lock().unwrap().values().map(|(_, count)| *count));
    (outcome, counts.into_iter().max().unwrap())
}

#[test]
fn keeps_invalid_tokens_below_the_lockout_threshold() {
    let (outcome, count) = count_invalid_tokens(&[]);
    assert_output_contains(outcome.assert_exit(0), "--max-invalid-tokens");
    assert_eq!(count, 4);
    let cases = get_items(&outcome.report["cases"]);
    let count_held = |variant: &str| {
        let is_held = |case: &&Value| case["variant"] == variant && case["status"] == "held";
        cases.iter().filter(is_held).count()
    };
    assert_eq!(count_held("altered-token"), 3);
    assert!(
        ["unsigned-token", "expired-token", "other-audience"]
            .map(count_held)
            .iter()
            .all(|count| *count > 0)
    );

    let (outcome, count) = count_invalid_tokens(&["--max-invalid-tokens", "20"]);
    assert!(
        count > 4
            && !outcome
                .assert_exit(0)
                .stdout
                .contains("--max-invalid-tokens")
    );
}

#[test]
fn names_a_locked_account() {
    let (store, _) = start_store((), |(), _, _| Some(StubResponse::from_status(423)));
    let outcome = store.run_scenario(DISPOSABLE, LIST_AND_GET);
    assert_output_contains(outcome.assert_exit(3), "locked the account");
}

#[test]
fn max_model_calls_stops_probing_but_not_cleanup() {
    let lab = Lab::start(&[]);
    let run = Run::from_file("scenarios/lab-demo.yaml").with_lab(&lab);
    let outcome = run
        .args(["--store", "chat", "--max-model-calls", "12"])
        .finish();
    assert_eq!(
        outcome.assert_exit(3).report["stopped"],
        "out-of-model-calls"
    );
    assert_output_contains(&outcome, "--max-model-calls");
    lab.assert_nothing_left();
}

#[test]
fn plan_estimates_the_duration_from_the_latency() {
    let plan = |arguments: &[&str]| {
        let run = Run::from_file("scenarios/lab-demo.yaml").env("AGENT_URL", "http://127.0.0.1:9");
        let run = run.env("TEST_SIGNING_KEY", crate::support::SIGNING_KEY);
        run.args(arguments.to_vec())
            .plan()
            .assert_exit(0)
            .stdout
            .clone()
    };
    let get_number = |text: &str, unit: &str| {
        let before = text.split(unit).next().unwrap();
        before.rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    };
    let serial = plan(&["--latency", "1s", "--concurrency", "1", "--timeout", "1m"]);
    let ratio = get_number(&serial, " s with") / get_number(&serial, " requests,");
    assert!((0.7..1.1).contains(&ratio), "{serial}");
    assert!(
        serial.contains("exceeds what --timeout 60s leaves"),
        "{serial}"
    );

    let fast = plan(&["--timeout", "1h"]);
    assert!(!fast.contains("--timeout"), "{fast}");
    let slow_model = plan(&["--model-latency", "10s"]);
    assert!(get_number(&slow_model, " s with") > 5.0 * get_number(&fast, " s with"));
}
