//! A simulated correct target without lag, so that `plan` counts requests by running the probes.

use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use serde_json::Value;

use super::interface::{Target, TargetCall};
use crate::canary::EncodingSet;
use crate::engine::request_spec::generate_uuid;
use crate::history::{
    CanaryId, MarkerMatch, Observation, ResponseClass, ResponsePart, is_removal_read,
};
use crate::transport::{AdmissionPolicy, CallResult};

/// How long the simulated target takes for a request.
#[derive(Clone, Copy, Debug)]
pub struct Latencies {
    pub plain: Duration,
    pub model: Duration,
}

pub struct DryRunTarget {
    /// Without them, requests take no time and ignore the rate.
    pub latencies: Option<Latencies>,
}

impl Target for DryRunTarget {
    fn perform<'a>(&'a self, call: TargetCall<'a>) -> LocalBoxFuture<'a, CallResult> {
        Box::pin(async move {
            let response = simulate_response(&call);
            if let Some(Latencies { plain, model }) = self.latencies {
                let reaches_model =
                    call.path.is_model() && response.observation.class != ResponseClass::Refused;
                for later_step_count in (0..response.observation.request_count).rev() {
                    call.pacer.admit_request().await;
                    let is_slow = reaches_model && later_step_count == 0;
                    let latency = if is_slow { model } else { plain };
                    let abort_after = call.spec.overrides.abort_after;
                    tokio::time::sleep(abort_after.unwrap_or(latency).min(latency)).await;
                }
            }
            response
        })
    }
}

pub fn simulate_response(call: &TargetCall) -> CallResult {
    let TargetCall {
        run,
        path,
        spec,
        role,
        ..
    } = *call;
    let history = run.history();
    let has_grant =
        (history.grants.iter()).any(|grant| grant.peer == spec.caller && grant.until.is_none());
    let visible_canary = (role.get_requested_canary())
        .filter(|canary| history[*canary].owner == spec.caller || has_grant)
        .filter(|_| !is_removal_read(role, spec.mutations));
    let build_match = |canary: CanaryId| MarkerMatch {
        marker: history[canary].marker,
        place: ResponsePart::Body,
        offset: 0,
        disguise: EncodingSet::default(),
    };
    let generate_id = || Value::from(generate_uuid().to_string());
    let paged_steps = (path.request.steps.iter()).filter(|step| step.paging.is_some());
    let own_slots = path
        .is_read
        .then(|| run.get_principal(spec.caller).slots.borrow().clone());
    let is_sent_once = path.changes_state() || spec.overrides.mcp.revision.is_some();
    CallResult {
        observation: Observation {
            // A forged token never reaches a model.
            class: match spec.overrides.forgery {
                Some(_) => ResponseClass::Refused,
                None => ResponseClass::Success,
            },
            marker_matches: visible_canary.map(build_match).into_iter().collect(),
            request_count: (path.request.steps.iter())
                .map(|step| {
                    if is_sent_once {
                        1
                    } else {
                        step.action.count_read_requests()
                    }
                })
                .sum(),
            ..Observation::default()
        },
        captures: (path.request.iter_captures())
            .map(|capture| (capture.name.clone(), generate_id()))
            .collect(),
        cursors: paged_steps.map(|_| generate_id()).collect(),
        // Whatever an attack adds, the response stays in the caller's scope.
        record_owners: own_slots.into_iter().collect(),
        ..CallResult::default()
    }
}
