//! Limits each operation to a third of its default quota, which production traffic shares.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::rate_limiter::RateLimiter;
use crate::transport::context::TransportContext;
use crate::transport::mutex::lock;
use crate::transport::state::TransportState;

const QUOTA_FRACTION: f64 = 1.0 / 3.0;
const NEW_RUNTIME_SESSIONS_PER_SECOND: f64 = 25.0;

/// Calls per second for the account, and for one actor and session where that is limited too.
fn get_quota(operation: &str) -> (f64, Option<f64>) {
    match operation {
        "CreateEvent" => (200.0, Some(5.0)),
        "ListEvents" => (200.0, Some(20.0)),
        "DeleteEvent" => (20.0, Some(5.0)),
        "IngestData" => (10.0, Some(5.0)),
        "RetrieveMemoryRecords" | "ListMemoryRecords" => (30.0, None),
        "InvokeAgentRuntime" | "StopRuntimeSession" => (1000.0, None),
        "FilterLogEvents" => (10.0, None),
        _ => (20.0, None),
    }
}

/// The maximum calls per second that a run makes to `operation`, before `rate_scale` is applied.
pub fn get_max_rate(operation: &str) -> f64 {
    get_quota(operation).0 * QUOTA_FRACTION
}

/// Waits until every quota that applies to this call admits it.
pub(super) async fn wait_for_quota(shared: &TransportContext, operation: &str, input: &Value) {
    let limits = shared.states.get_or_default::<QuotaLimiters>();
    let (account_quota, session_quota) = get_quota(operation);
    let scale = shared.rate_scale;
    if let Some(session_quota) = session_quota {
        let scope = QuotaScope::Session {
            operation: operation.to_owned(),
            actor_id: input["actorId"].clone(),
            session_id: input["sessionId"].clone(),
        };
        limits.acquire(scope, session_quota * scale).await;
    }
    if limits.track_runtime_session(operation, input) {
        limits
            .acquire(
                QuotaScope::NewRuntimeSessions,
                NEW_RUNTIME_SESSIONS_PER_SECOND * scale,
            )
            .await;
    }
    let scope = QuotaScope::Account {
        operation: operation.to_owned(),
    };
    limits.acquire(scope, account_quota * scale).await;
}

#[derive(PartialEq, Eq, Hash)]
enum QuotaScope {
    Account {
        operation: String,
    },
    Session {
        operation: String,
        actor_id: Value,
        session_id: Value,
    },
    NewRuntimeSessions,
}

#[derive(Default)]
struct QuotaLimiters {
    limiters: Mutex<HashMap<QuotaScope, Arc<RateLimiter>>>,
    live_sessions: Mutex<HashSet<String>>,
}

impl TransportState for QuotaLimiters {}

impl QuotaLimiters {
    /// Returns whether this call starts a runtime session.
    fn track_runtime_session(&self, operation: &str, input: &Value) -> bool {
        let Some(session) = input["runtimeSessionId"].as_str() else {
            return false;
        };
        let mut live = lock(&self.live_sessions);
        if operation == "StopRuntimeSession" {
            live.remove(session);
            return false;
        }
        live.insert(session.to_owned())
    }

    async fn acquire(&self, scope: QuotaScope, calls_per_second: f64) {
        let limiter = (lock(&self.limiters).entry(scope))
            .or_insert_with(|| Arc::new(RateLimiter::new(calls_per_second * QUOTA_FRACTION)))
            .clone();
        limiter.acquire(1).await;
    }
}
