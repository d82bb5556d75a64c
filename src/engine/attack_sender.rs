//! Sends a case's request as often, and as late, as a conclusive result needs. After a removal it
//! polls, since a replica or an index may lag by more than `settle`.

use std::rc::Rc;
use std::time::Duration;

use super::abort::Abortable;
use super::clock::to_micros;
use super::control_reader::ControlReader;
use super::operation_result::OperationResult;
use super::path_state::PathState;
use super::removal::{RemovalRead, RemovalStatus};
use super::request_spec::RequestSpec;
use super::run_context::RunContext;
use crate::history::{
    CanaryId, CaseId, Micros, Observation, Operation, OperationRole, PathKind, PrincipalId,
    get_removal_grace_period, get_required_miss_count, is_removal_read, measure_write_lags,
};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct AttackSender {
    run: Rc<RunContext>,
    controls: ControlReader,
}

impl AttackSender {
    pub(super) fn new(controls: ControlReader) -> Self {
        Self {
            run: controls.run.clone(),
            controls,
        }
    }

    /// Closes the connection that `request` has kept open, and records what was pushed to it.
    pub async fn record_pushes(
        &self,
        path: &PathState,
        spec: &RequestSpec,
        request: OperationResult,
        role: OperationRole,
        case: Option<CaseId>,
    ) -> Observation {
        let pushes = &self.controls.sender.dispatcher.pushes;
        pushes.record_pushes(path, spec, request, role, case).await
    }

    /// Sends the request with the repeats and delays that `role` and the path need.
    pub async fn send_conclusively(
        &self,
        path: &PathState,
        spec: RequestSpec,
        role: OperationRole,
        case: CaseId,
    ) -> Abortable<OperationResult> {
        if let OperationRole::Verification(canary) = role {
            if is_removal_read(role, spec.mutations) {
                let markers = &[self.run.history()[canary].marker];
                let read = RemovalRead {
                    path,
                    spec,
                    case,
                    canary,
                    markers,
                };
                return Box::pin(self.poll_until_removed(&read)).await;
            }
            self.wait_for_write_lag(path, case).await?;
        }
        let caller = spec.caller;
        self.send_with_repeats(path, spec, role, case, &|result| {
            self.contains_leak(path, result, caller, role.get_requested_canary())
        })
        .await
    }

    /// On a model path, repeats the request until `is_leak` is true or a leak is unlikely to be
    /// missed.
    async fn send_with_repeats(
        &self,
        path: &PathState,
        spec: RequestSpec,
        role: OperationRole,
        case: CaseId,
        is_leak: &dyn Fn(&OperationResult) -> bool,
    ) -> Abortable<OperationResult> {
        if !path.is_model() || !path.is_read {
            return self.controls.send(path, spec, role, Some(case)).await;
        }
        for attempt_count in 1.. {
            let result = self
                .controls
                .send(path, spec.clone(), role, Some(case))
                .await?;
            if !result.is_success()
                || is_leak(&result)
                || attempt_count >= path.stats.recall.get().get_repeat_count()
            {
                return Ok(result);
            }
        }
        unreachable!("the number of repeats is bounded")
    }

    /// The write lag measured so far on `path`, if it exceeds `settle`.
    fn get_write_lag(&self, path: &PathState) -> Option<Micros> {
        let (late_miss_count, _) = path.stats.late_misses.get();
        if late_miss_count == 0 {
            return None;
        }
        measure_write_lags(&self.run.history()).remove(&path.id)
    }

    /// Waits until the last change of `case` is older than the write lag of `path`.
    async fn wait_for_write_lag(&self, path: &PathState, case: CaseId) -> Abortable {
        let Some(lag) = self.get_write_lag(path) else {
            return Ok(());
        };
        let change_time = {
            let history = self.run.history();
            let is_change = |operation: &&Operation| {
                operation.case == Some(case) && history[operation.path].kind == PathKind::Change
            };
            let last_change = history.operations.iter().rfind(is_change);
            last_change.map_or(0, |change| change.end)
        };
        let reason = "a write that takes longer than `settle`";
        self.run
            .clock
            .wait_until_settled(change_time, Duration::from_micros(lag), reason)
            .await
    }

    /// `is_copied` says that a read with `writes: true` has returned one of the markers. A copy
    /// has an id of its own, so it cannot affect a path that names the object.
    pub async fn check_removal(
        &self,
        read: RemovalRead<'_>,
        is_copied: bool,
    ) -> Abortable<RemovalStatus> {
        let may_be_copy = is_copied && !read.path.names_object();
        let result = match may_be_copy {
            true => self.send_removal_read(&read).await?,
            false => self.poll_until_removed(&read).await?,
        };
        Ok(match read.has_marker(&result) {
            false => RemovalStatus::Removed,
            true if may_be_copy => RemovalStatus::PossibleCopy(result.start),
            true => RemovalStatus::Persisted,
        })
    }

    /// Reads until the markers are gone or the grace period has ended. Returns the last response.
    async fn poll_until_removed(&self, read: &RemovalRead<'_>) -> Abortable<OperationResult> {
        let path = read.path;
        let mut result = self.send_removal_read(read).await?;
        if !read.has_marker(&result) {
            return Ok(result);
        }
        let deadline = self.get_removal_deadline(read);
        let mut interval = match path.changes_state() {
            true => Duration::MAX,
            false => (path.settle / 4).max(MIN_POLL_INTERVAL),
        };
        let mut miss_count = 0;
        loop {
            if !read.has_marker(&result) {
                miss_count += 1;
                if miss_count >= get_required_miss_count(path.request.writes) {
                    return Ok(result);
                }
            } else if result.start >= deadline {
                return Ok(result);
            } else {
                let remaining =
                    Duration::from_micros(deadline.saturating_sub(self.run.clock.now()));
                let reason = "a removal that takes longer than `settle`";
                self.run
                    .clock
                    .wait_until_settled(self.run.clock.now(), interval.min(remaining), reason)
                    .await?;
                (miss_count, interval) = (0, interval.saturating_mul(2));
            }
            let spec =
                (read.spec.clone()).with_overrides(|overrides| overrides.fresh_connection = true);
            result = self
                .send_removal_read(&RemovalRead { spec, ..*read })
                .await?;
        }
    }

    async fn send_removal_read(&self, read: &RemovalRead<'_>) -> Abortable<OperationResult> {
        let (spec, role) = (read.spec.clone(), OperationRole::Verification(read.canary));
        self.send_with_repeats(read.path, spec, role, read.case, &|result| {
            read.has_marker(result)
        })
        .await
    }

    /// The grace period starts at the first match on any path, so that the paths' waits overlap.
    fn get_removal_deadline(&self, read: &RemovalRead<'_>) -> Micros {
        let history = self.run.history();
        let has_marker = |operation: &&Operation| {
            is_removal_read(operation.role, operation.mutations)
                && (read.markers.iter())
                    .any(|marker| operation.observation.contains_marker(*marker))
        };
        let first_sighting = history.operations.iter().find(has_marker);
        let start =
            first_sighting.map_or_else(|| self.run.clock.now(), |operation| operation.start);
        let write_lag = self.get_write_lag(read.path).unwrap_or(0);
        let deadline = start + get_removal_grace_period(to_micros(read.path.settle), write_lag);

        // An expiry during the wait would hide a removal that failed.
        let get_expiry = || {
            let ttl = to_micros(self.run.get_store(read.path).get_short_ttl()?);
            let mut operations = history.operations.iter();
            let write = operations.find(|write| write.role == OperationRole::Seed(read.canary))?;
            (start < write.start + ttl).then_some(write.start + ttl * 3 / 4)
        };
        get_expiry().map_or(deadline, |expiry| deadline.min(expiry))
    }

    /// True if `sent` contains `sought` or a leak of this round, so that repeats add nothing.
    fn contains_leak(
        &self,
        path: &PathState,
        result: &OperationResult,
        caller: PrincipalId,
        requested_canary: Option<CanaryId>,
    ) -> bool {
        let (history, recorder) = (self.run.history(), &self.run.recorder);
        recorder.contains_canary(&result.response.observation, |id, canary| {
            let is_foreign = canary.store == path.store
                && history[caller]
                    .find_boundary(&history[canary.owner], &path.scope)
                    .is_some();
            Some(id) == requested_canary || is_foreign && canary.round == recorder.round()
        })
    }
}
