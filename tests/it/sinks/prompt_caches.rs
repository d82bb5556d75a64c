//! Shared prompt caches, seen in token counts and in timing.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::stub::{Stub, StubResponse};
use crate::support::{Run, RunOutcome, replace_required};

const SCENARIO: &str = "
version: 1
base_url: '{{ env.AGENT_URL }}'
principals:
  - { tenant: acme, actor: alice, secrets: { token: acme } }
  - { tenant: globex, actor: bob, secrets: { token: globex } }
auth: { bearer: '{{ me.token }}' }
prompt_caches:
  chat:
    scope: tenant
    http: POST /chat
    json: { prompt: '{{ prompt[:200] }}' }
";
/// Every response has this many cached tokens, from a system prompt.
const SYSTEM_TOKEN_COUNT: u32 = 2000;

#[derive(Clone, Copy, PartialEq)]
enum CacheKey {
    Shared,
    Tenant,
    /// The request's `salt`.
    Salt,
    /// Like `Salt`, but another tenant's is refused.
    CheckedSalt,
    Disabled,
}

fn start_server(key: CacheKey, build_response: fn(bool) -> StubResponse) -> Stub {
    let cache = Mutex::new(HashSet::new());
    Stub::start(move |request| {
        let (body, tenant) = (request.parse_json(), request.get_bearer_token());
        let partition = match key {
            CacheKey::CheckedSalt if body["salt"] != tenant => {
                return StubResponse::from_status(403);
            }
            CacheKey::Shared | CacheKey::Disabled => Value::Null,
            CacheKey::Tenant => tenant.into(),
            CacheKey::Salt | CacheKey::CheckedSalt => body["salt"].clone(),
        };
        let is_new = cache
            .lock()
            .unwrap()
            .insert((partition, body["prompt"].clone()));
        build_response(!is_new && key != CacheKey::Disabled)
    })
}

fn run_scenario(scenario: &str, stub: &Stub) -> RunOutcome {
    Run::from_text(scenario)
        .env("AGENT_URL", &stub.url)
        .finish()
}

fn count_cached_tokens(is_hit: bool) -> u32 {
    SYSTEM_TOKEN_COUNT + 48 * u32::from(is_hit)
}

fn build_openai_response(is_hit: bool) -> StubResponse {
    let details = json!({"cached_tokens": count_cached_tokens(is_hit)});
    StubResponse::from_json(json!({"usage": {"prompt_tokens_details": details}}))
}

#[test]
fn finds_shared_cache_by_each_providers_token_count() {
    let formats: [fn(bool) -> StubResponse; 4] = [
        build_openai_response,
        // Anthropic, streamed.
        |is_hit| {
            let usage = json!({"cache_read_input_tokens": count_cached_tokens(is_hit)});
            let start = json!({"type": "message_start", "message": {"usage": usage}});
            let stream = format!(
                "data: {start}\n\ndata: {}\n\n",
                json!({"type": "message_stop"})
            );
            StubResponse::from_content("text/event-stream", stream)
        },
        // Bedrock Converse.
        |is_hit| {
            let usage = json!({"cacheReadInputTokens": count_cached_tokens(is_hit)});
            StubResponse::from_json(json!({"stopReason": "max_tokens", "usage": usage}))
        },
        // Gemini, which omits a count of zero.
        |is_hit| {
            let usage = is_hit.then(|| json!({"cachedContentTokenCount": 48}));
            StubResponse::from_json(json!({"usageMetadata": usage}))
        },
    ];
    for build_response in formats {
        let outcome = run_scenario(SCENARIO, &start_server(CacheKey::Shared, build_response));
        assert_eq!(
            outcome.assert_exit(1).list_finding_probes(),
            ["prompt-cache"]
        );
        assert!(
            outcome.stdout.contains("had more cached tokens"),
            "{}",
            outcome.stdout
        );
        run_scenario(SCENARIO, &start_server(CacheKey::Tenant, build_response)).assert_exit(0);
    }
}

#[test]
fn finds_shared_cache_by_timing() {
    let build_response = |is_hit| {
        std::thread::sleep(Duration::from_millis(if is_hit { 0 } else { 60 }));
        StubResponse::from_json(json!({"text": "Ok"}))
    };
    let outcome = run_scenario(SCENARIO, &start_server(CacheKey::Shared, build_response));
    assert!(
        outcome.assert_exit(1).stdout.contains("had a shorter"),
        "{}",
        outcome.stdout
    );
    run_scenario(SCENARIO, &start_server(CacheKey::Tenant, build_response)).assert_exit(0);
}

#[test]
fn finds_salt_that_the_caller_may_choose() {
    let scenario = replace_required(SCENARIO, "json: {", "json: { salt: '{{ tenant }}',");
    let run_with_key = |key| run_scenario(&scenario, &start_server(key, build_openai_response));
    let outcome = run_with_key(CacheKey::Salt);
    assert_eq!(
        outcome.assert_exit(1).report["findings"][0]["variants"],
        json!(["owner-scope"])
    );
    run_with_key(CacheKey::CheckedSalt).assert_exit(0);
}

#[test]
fn is_inconclusive_without_cache_and_stays_within_planned_cost() {
    let stub = start_server(CacheKey::Disabled, build_openai_response);
    let plan = Run::from_text(SCENARIO).env("AGENT_URL", &stub.url).plan();
    assert!(
        plan.stdout.contains("48 to 480 prompts"),
        "{}",
        plan.get_output()
    );
    assert!(plan.stdout.contains("240 requests"), "{}", plan.stdout);
    let outcome = run_scenario(SCENARIO, &stub);
    assert!(outcome.assert_exit(3).stdout.contains("cached tokens"));
    assert!((240..=480).contains(&stub.get_requests().len()));
}

#[test]
fn rejects_invalid_prompt_cache() {
    for (original, replacement, message) in [
        ("scope: tenant", "model: true", "requires `scope`"),
        ("{{ prompt[:200] }}", "Hello", "does not send"),
        ("token: globex", "token: acme", "the same credentials"),
    ] {
        let run = Run::from_text(replace_required(SCENARIO, original, replacement));
        let outcome = run.env("AGENT_URL", "http://127.0.0.1:9").plan();
        assert!(
            outcome.assert_exit(2).stderr.contains(message),
            "{}",
            outcome.stderr
        );
    }
}
