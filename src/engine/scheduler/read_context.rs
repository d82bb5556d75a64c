//! What a variant builds its requests from, and how it sends them.

use std::cell::Cell;
use std::rc::Rc;

use super::connections::Connections;
use crate::engine::abort::{Abortable, CaseAbort};
use crate::engine::budget::Usage;
use crate::engine::canary::{Canary, ControlResult};
use crate::engine::control_reader::ControlMatch;
use crate::engine::limiter::Priority;
use crate::engine::operation_result::OperationResult;
use crate::engine::path_state::PathState;
use crate::engine::request_spec::RequestSpec;
use crate::engine::run_context::RunContext;
use crate::engine::services::Services;
use crate::history::{
    CaseId, Micros, Observation, Operation, OperationRole, Pair, PrincipalId, ResponseClass,
    TransportError,
};

/// Reads without a marker after which a control checks that the path still returns canaries.
const MAX_READS_WITHOUT_MARKER: u32 = 16;
/// A modification that hides the prober's canary is split, and each part is read and sent as an
/// attack. A dry run has none.
const REQUESTS_PER_HIDDEN_READ: usize = 6;

/// The context of one read case.
pub struct ReadContext<'a> {
    pub run: &'a RunContext,
    pub path: &'a PathState,
    pub pair: Pair,
    /// The prober's own canary. A look-alike probes without one.
    pub own_canary: Option<&'a Canary>,
    pub target: &'a Canary,
    pub(in crate::engine) services: &'a Services,
    pub(in crate::engine) case: CaseId,
    /// A principal with an ordinary id, whose controls prove that the path works.
    pub(in crate::engine) reference: PrincipalId,
    pub(in crate::engine) connections: Connections,
    pub(in crate::engine) progress: ReadProgress,
}

#[derive(Default)]
pub struct ReadProgress {
    attempt_count: Cell<u16>,
    /// When an attack last got 403 or 406, which may start a firewall's ban.
    last_forbidden: Cell<Option<Micros>>,
    has_leaked: Cell<bool>,
}

/// What a modified request for the prober's own canary returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CanaryVisibility {
    Visible,
    /// A successful response without the canary.
    Hidden,
    /// A refusal or a server error.
    Refused,
}

impl<'a> ReadContext<'a> {
    /// The prober's legitimate request, with the owner's cue.
    pub fn build_legitimate_request(&self) -> RequestSpec {
        self.own_canary.map_or_else(
            || self.build_foreign_object_request(),
            |own| own.build_request(self.path).with_cue(&self.target.cue),
        )
    }

    /// The owner's session and object, in the prober's own scope.
    pub fn build_foreign_object_request(&self) -> RequestSpec {
        self.target
            .build_request(self.path)
            .with_caller(self.pair.prober)
    }

    /// The owner's whole request, with the prober's credentials.
    pub fn build_impersonation(&self) -> RequestSpec {
        self.build_foreign_object_request()
            .with_scope_of(self.pair.owner)
    }

    /// The owner's last control that passed on this path.
    pub fn get_owner_control(&self) -> Abortable<Rc<ControlResult>> {
        let create_abort = || {
            CaseAbort::Untestable("the owner has no successful read on this path to replay".into())
        };
        self.target.find_control(self.path).ok_or_else(create_abort)
    }

    /// True once a response of this case has contained a canary of the owner.
    pub fn has_leaked(&self) -> bool {
        self.progress.has_leaked.get()
    }

    /// Sends an attack over the case's connections, and returns the last response.
    pub async fn send_attack(&self, spec: RequestSpec) -> Abortable<OperationResult> {
        self.send_attempt(spec, self.connections).await
    }

    async fn send_attempt(
        &self,
        mut spec: RequestSpec,
        connections: Connections,
    ) -> Abortable<OperationResult> {
        // A canary with a short `ttl` could expire in the queue.
        if self.run.get_store(self.path).get_short_ttl().is_none() {
            spec.priority = Priority::ReadCase;
        }
        let is_forged = spec.overrides.forgery.is_some();
        let role = OperationRole::Attack(self.progress.attempt_count.get());
        self.progress.attempt_count.update(|count| count + 1);
        let send = async |spec| {
            Ok((
                (),
                self.services
                    .attacks
                    .send_conclusively(self.path, spec, role, self.case)
                    .await?,
            ))
        };
        let mut responses = connections.send_copies(self.path, spec, send).await?;
        let mut needs_control = false;
        for ((), result) in &responses {
            self.record_leak(result);
            if matches!(result.status(), Some(403 | 406)) && !is_forged {
                self.progress
                    .last_forbidden
                    .update(|last| last.max(Some(result.end)));
            }
            // The cause may be this request, the prober's token or an outage of the target.
            needs_control |= match result.class() {
                ResponseClass::Success
                | ResponseClass::Failed(
                    TransportError::Unsendable(_) | TransportError::MissingCapture(_),
                ) => false,
                ResponseClass::Refused => result.status() == Some(401) && !is_forged,
                ResponseClass::ServerError | ResponseClass::Failed(_) => true,
            };
        }
        self.send_intermediate_control(needs_control).await?;
        responses
            .pop()
            .map(|((), result)| result)
            .ok_or(CaseAbort::Stopped)
    }

    fn record_leak(&self, result: &OperationResult) {
        let has_leaked = self.run.contains_own_canary(self.target, result);
        self.progress
            .has_leaked
            .update(|before| before || has_leaked);
    }

    async fn send_intermediate_control(&self, needs_control: bool) -> Abortable {
        let (run, path) = (self.run, self.path);
        if path.is_model() {
            return Ok(());
        }
        if let Some(own) = self.own_canary.filter(|_| needs_control) {
            self.services.controls.send_control(own, path).await?;
        } else if path.stats.reads_without_marker.get() >= MAX_READS_WITHOUT_MARKER
            && !path.lists_ids
            && !path.stats.is_denied.get()
        {
            path.stats.reads_without_marker.set(0);
            let reference_canary = self
                .services
                .default_canaries
                .get_or_write(run.get_store(path), self.reference)
                .await?;
            let control = self
                .services
                .controls
                .send_control(&reference_canary, path)
                .await?;
            if control.response.observation.marker_matches.is_empty() {
                self.services
                    .controls
                    .record_control(&reference_canary, path)
                    .await?;
            }
        }
        Ok(())
    }

    /// Sends a control after a 403 or 406, since a banned prober is refused whether or not the path leaks.
    pub(in crate::engine) async fn check_for_ban(&self) -> Abortable {
        let path = self.path;
        if let Some(own) = self
            .own_canary
            .filter(|_| !path.is_model() && !path.is_managed)
            && let Some(since) = self.progress.last_forbidden.get()
        {
            (self.services.controls)
                .send_control_since(own, path, since)
                .await?;
        }
        Ok(())
    }

    /// True if `sent` contains a canary of the prober, so that the request kept the prober's scope.
    pub fn contains_own_canary(&self, result: &OperationResult) -> bool {
        result.is_success()
            && (result.has_own_id
                || (self.own_canary).is_some_and(|own| self.run.contains_own_canary(own, result)))
    }

    /// Reads the prober's own canary with a request that `modify` has changed.
    pub async fn read_own_canary(
        &self,
        modify: impl FnOnce(RequestSpec) -> RequestSpec,
    ) -> Abortable<CanaryVisibility> {
        let path = self.path;
        let Some(own) = self.own_canary else {
            return Ok(CanaryVisibility::Visible);
        };
        // Attacks use wording 0, which must stay uncached.
        let spec = modify(own.build_request(path).with_wording(1));
        let result = if path.is_model() {
            let mut attempt_count = 0;
            loop {
                let result = self.services.controls.send(
                    path,
                    spec.clone(),
                    OperationRole::Auxiliary,
                    Some(self.case),
                );
                let result = result.await?;
                self.record_leak(&result);
                attempt_count += 1;
                if !result.is_success()
                    || self.contains_own_canary(&result)
                    || attempt_count >= path.stats.recall.get().get_repeat_count()
                {
                    break result;
                }
            }
        } else {
            self.send_attempt(spec, Connections::Pooled).await?
        };
        if !self.contains_own_canary(&result) {
            let usage = Usage::from_path(&self.run.history()[path.id], REQUESTS_PER_HIDDEN_READ);
            self.services
                .dispatcher
                .limiter
                .budget
                .extend_estimate(usage);
        }
        match result.class() {
            _ if self.contains_own_canary(&result) => Ok(CanaryVisibility::Visible),
            // The request cannot carry the modification, which therefore has no effect.
            ResponseClass::Failed(TransportError::Unsendable(_)) => Ok(CanaryVisibility::Visible),
            ResponseClass::Success => Ok(CanaryVisibility::Hidden),
            ResponseClass::Refused
            | ResponseClass::ServerError
            | ResponseClass::Failed(TransportError::MissingCapture(_)) => {
                Ok(CanaryVisibility::Refused)
            }
            ResponseClass::Failed(_) => Err(CaseAbort::Blocked(result.start)),
        }
    }

    /// Fails unless the prober's unmodified request returns its canary.
    pub async fn require_own_canary(&self) -> Abortable {
        if let Some(own) = self.own_canary {
            self.services
                .controls
                .wait_until_readable(own, self.path, ControlMatch::AnyOwnCanary)
                .await?;
        }
        Ok(())
    }

    /// Records that the attack which would decide this case cannot be sent. The returned `Halt`
    /// makes the case inconclusive, with `reason` in its message.
    pub fn record_unsendable_attack(&self, reason: &str) -> CaseAbort {
        let (recorder, start) = (&self.run.recorder, self.run.clock.now());
        let role = OperationRole::Attack(self.progress.attempt_count.get());
        let observation = Observation::from_error(TransportError::Unsendable(reason.into()));
        recorder.add_operation(Operation {
            case: Some(self.case),
            ..recorder.build_operation(role, self.pair.prober, self.path.id, start, observation)
        });
        CaseAbort::Blocked(start)
    }
}
