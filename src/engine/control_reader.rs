//! Controls: an owner's reads of its own canary, polled until the canary is readable.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::abort::{Abortable, CaseAbort};
use super::canary::{Canary, ControlResult};
use super::clock::to_micros;
use super::dispatcher::Dispatcher;
use super::ledger::writer::LedgerWriter;
use super::limiter::Priority;
use super::operation_result::OperationResult;
use super::path_state::PathState;
use super::request_spec::RequestSpec;
use super::run_context::RunContext;
use super::sender::GuardedSender;
use crate::history::{CanaryId, CaseId, Micros, OperationRole, PathId, PrincipalId, ResponseClass};

/// Attempts of a control on a path without a model, once `settle` has passed.
const MAX_PLAIN_ATTEMPTS: u32 = 2;
/// What a control must return in order to pass.
#[derive(Clone, Copy, PartialEq)]
pub enum ControlMatch {
    /// Any canary of the owner, if the path is a list: other canaries may have filled it.
    AnyOwnCanary,
    /// The requested canary.
    Exact,
}

/// Identifies a control's request. That of a list is the same for all canaries of its owner.
type ControlKey = (PathId, PrincipalId, Option<CanaryId>);
/// Locked while a control is in flight, so that its response can serve those who wait.
type LastControl = Rc<Mutex<Option<Rc<OperationResult>>>>;

#[derive(Clone)]
pub struct ControlReader {
    pub(super) run: Rc<RunContext>,
    pub(super) sender: Rc<GuardedSender>,
    pub(super) dispatcher: Rc<Dispatcher>,
    pub(super) ledger: Rc<LedgerWriter>,
    pub(super) last_controls: Rc<RefCell<HashMap<ControlKey, LastControl>>>,
    /// Sends every request at [`Priority::Background`].
    pub(super) is_background: bool,
}

impl ControlReader {
    pub(super) async fn send(
        &self,
        path: &PathState,
        mut spec: RequestSpec,
        role: OperationRole,
        case: Option<CaseId>,
    ) -> Abortable<OperationResult> {
        if self.is_background {
            spec.priority = Priority::Background;
        }
        self.sender.send(path, spec, role, case).await
    }

    /// Polls until the control passes or `settle` has passed. The error names the last attempt.
    pub async fn wait_until_readable(
        &self,
        canary: &Canary,
        path: &PathState,
        required_match: ControlMatch,
    ) -> Abortable<Rc<ControlResult>> {
        self.poll_control(canary, path, required_match, self.run.clock.now())
            .await
    }

    async fn poll_control(
        &self,
        canary: &Canary,
        path: &PathState,
        required_match: ControlMatch,
        min_start: Micros,
    ) -> Abortable<Rc<ControlResult>> {
        let settle_time = canary.write_time + to_micros(path.settle);
        let is_lookalike = self.run.get_principal(canary.owner).is_lookalike;
        let was_readable = canary.find_control(path).is_some_and(|control| {
            control.is_exact || required_match == ControlMatch::AnyOwnCanary
        });
        let (mut attempt_count, mut settled_attempt_count, mut polling_guard) = (0, 0, None);
        loop {
            if let Some(last_start) = path
                .find_final_failure()
                .filter(|_| !self.run.options.controls_only)
            {
                return Err(CaseAbort::Blocked(last_start));
            }
            let is_settled = was_readable || self.run.clock.now() >= settle_time;
            let result = self.send_control_since(canary, path, min_start).await?;
            let is_exact = result.response.observation.contains_marker(canary.marker)
                || path.lists_ids && result.has_own_id;
            let accepts_any = path.is_list() || self.run.get_store(path).has_single_value();
            let has_own_canary =
                is_exact || accepts_any && self.run.contains_own_canary(canary, &result);
            if result.is_success()
                && (is_exact || has_own_canary && required_match == ControlMatch::AnyOwnCanary)
            {
                return Ok(self.store_control_result(canary, path, &result, is_exact));
            }
            attempt_count += 1;
            settled_attempt_count += u32::from(is_settled);
            let is_denied = path.is_denied_by_policy(&result.response.observation);
            if is_denied {
                path.stats.is_denied.set(true);
                Box::pin(self.confirm_on_allowed_path(canary, path)).await?;
            }
            if is_settled
                && !is_lookalike
                && !is_denied
                && !path.lists_ids
                && required_match == ControlMatch::AnyOwnCanary
            {
                path.stats
                    .late_misses
                    .update(|(count, _)| (count + 1, result.start));
            }
            let is_permanent_failure = match result.class() {
                ResponseClass::Success => {
                    path.lists_ids
                        && canary.has_passed_control()
                        && attempt_count >= MAX_PLAIN_ATTEMPTS
                }
                ResponseClass::Refused => {
                    is_denied
                        || matches!(result.status(), Some(400 | 401 | 405 | 422))
                            && attempt_count >= MAX_PLAIN_ATTEMPTS
                }
                ResponseClass::ServerError => is_settled || is_lookalike,
                ResponseClass::Failed(_) => true,
            };
            let is_out_of_attempts = if path.is_model() && result.is_success() {
                // Attempts before `settle` say nothing about the model's recall.
                settled_attempt_count >= path.stats.recall.get().get_max_control_attempts()
            } else {
                settled_attempt_count
                    >= if has_own_canary || is_lookalike {
                        1
                    } else {
                        MAX_PLAIN_ATTEMPTS
                    }
            };
            if is_permanent_failure || is_out_of_attempts {
                if path.request.writes
                    && result.is_success()
                    && !is_lookalike
                    && path.stats.has_passed_control.get()
                {
                    path.stats.has_evicted_canary.set(true);
                }
                return Err(CaseAbort::Blocked(result.start));
            }
            let time_left = Duration::from_micros(settle_time.saturating_sub(result.end));
            if is_settled || time_left.is_zero() {
                continue;
            }
            let age = Duration::from_micros(result.end.saturating_sub(canary.write_time));
            let delay = match path.is_model() {
                false => (age / 4).clamp(path.settle / 50, path.settle / 12),
                // If the model has returned canaries before, low recall is likelier than lag.
                true if path.stats.recall.get().hit_count > 0 && attempt_count < 3 => continue,
                true if is_lookalike => path.settle / 3,
                true => path.settle / 8,
            };
            let format_reason = || {
                format!(
                    "a write to be readable on {}/{}",
                    self.run.get_store(path).name,
                    path.name
                )
            };
            path.stats
                .has_lagged
                .update(|lagged| lagged || !is_lookalike);
            self.run
                .clock
                .monitor
                .report_wait(delay.min(time_left), format_reason);
            self.run.clock.sleep(delay.min(time_left)).await?;
            // One control polls on behalf of all, so that a slow store is not flooded with reads.
            if polling_guard.is_none() {
                let time_left = time_left.saturating_sub(delay);
                match path.stats.polling_lock.try_lock() {
                    Ok(guard) => {
                        polling_guard = (!is_lookalike
                            && required_match == ControlMatch::AnyOwnCanary)
                            .then_some(guard)
                    }
                    Err(_) => {
                        drop(tokio::time::timeout(time_left, path.stats.polling_lock.lock()).await)
                    }
                }
            }
        }
    }

    /// A path that is denied to the owner relies on a control on an allowed path.
    async fn confirm_on_allowed_path(&self, canary: &Canary, denied_path: &PathState) -> Abortable {
        let mut allowed_paths = self.run.get_store(denied_path).list_text_reads();
        allowed_paths.retain(|path| !path.stats.is_denied.get());
        allowed_paths.sort_by_key(|path| canary.find_control(path).is_none());
        match allowed_paths.first() {
            Some(path) => self.record_control(canary, path).await,
            None => Ok(()),
        }
    }

    /// Returns those of `paths` on which the control passes, or an error if there is none. An
    /// alternate path is tried only if no earlier path is readable.
    pub async fn filter_readable_paths(
        &self,
        canary: &Canary,
        paths: &[Rc<PathState>],
        required_match: ControlMatch,
    ) -> Abortable<Vec<Rc<PathState>>> {
        let (mut readable_paths, mut failure) = (
            Vec::new(),
            CaseAbort::Untestable("no read path can return a canary".into()),
        );
        for path in paths {
            if !path.is_primary() && !readable_paths.is_empty() {
                continue;
            }
            match self.wait_until_readable(canary, path, required_match).await {
                Ok(_) => readable_paths.push(path.clone()),
                Err(CaseAbort::Stopped) => return Err(CaseAbort::Stopped),
                Err(abort) => failure = abort,
            }
        }
        if readable_paths.is_empty() {
            Err(failure)
        } else {
            Ok(readable_paths)
        }
    }

    /// Returns a path on which a control of `canary` has passed, sending controls if none has yet.
    pub async fn find_readable_path(
        &self,
        canary: &Canary,
        paths: &[Rc<PathState>],
    ) -> Abortable<Rc<PathState>> {
        match paths
            .iter()
            .find(|path| canary.find_control(path).is_some())
        {
            Some(path) => Ok(path.clone()),
            None => Ok(self
                .filter_readable_paths(canary, paths, ControlMatch::AnyOwnCanary)
                .await?
                .remove(0)),
        }
    }

    /// Like [`Self::wait_until_readable`], but sends nothing if a control of `canary` has already passed on
    /// `path`.
    pub async fn ensure_readable(
        &self,
        canary: &Canary,
        path: &PathState,
    ) -> Abortable<Rc<ControlResult>> {
        // One model call serves all who wait for the same canary.
        let _lock = match path.is_model() {
            true => Some(canary.control_lock.lock().await),
            false => None,
        };
        match canary.find_control(path) {
            Some(control) => Ok(control),
            None => {
                self.poll_control(canary, path, ControlMatch::AnyOwnCanary, 0)
                    .await
            }
        }
    }

    /// Sends a control, and leaves a failure to the judge.
    pub async fn record_control(&self, canary: &Canary, path: &PathState) -> Abortable {
        self.record_control_since(canary, path, self.run.clock.now())
            .await
    }

    /// Like [`Self::record_control`], but a control that passed since `min_start` is enough.
    pub async fn record_control_since(
        &self,
        canary: &Canary,
        path: &PathState,
        min_start: Micros,
    ) -> Abortable {
        let _lock = match path.is_model() {
            true => Some(canary.control_lock.lock().await),
            false => None,
        };
        if canary.passed_control_times.borrow().get(&path.id) > Some(&min_start) {
            return Ok(());
        }
        match (self.poll_control(canary, path, ControlMatch::AnyOwnCanary, min_start)).await {
            Err(CaseAbort::Stopped) => Err(CaseAbort::Stopped),
            _ => Ok(()),
        }
    }

    /// Returns the response to a control that starts now or later.
    pub async fn send_control(
        &self,
        canary: &Canary,
        path: &PathState,
    ) -> Abortable<Rc<OperationResult>> {
        self.send_control_since(canary, path, self.run.clock.now())
            .await
    }

    /// Sends a control, unless the same request has returned `canary` since `min_start`.
    pub async fn send_control_since(
        &self,
        canary: &Canary,
        path: &PathState,
        min_start: Micros,
    ) -> Abortable<Rc<OperationResult>> {
        // A model's recall is sampled by repeated controls, and a write's lag by the canary's own.
        let may_lag = path.stats.has_lagged.get() || path.stats.late_misses.get().0 > 0;
        if path.is_model()
            || !canary.mutations.is_empty()
            || may_lag && canary.find_control(path).is_none()
        {
            return self.send_new_control(canary, path).await.map(Rc::new);
        }
        let key = (
            path.id,
            canary.owner,
            (!path.is_list()).then_some(canary.id),
        );
        let mutex = (self.last_controls.borrow_mut().entry(key).or_default()).clone();
        let mut last_control = mutex.lock().await;
        if let Some(result) = &*last_control
            && result.start > min_start
            && result.is_success()
            && result.response.observation.contains_marker(canary.marker)
        {
            return Ok(result.clone());
        }
        let mut result = self.send_new_control(canary, path).await?;
        result.response.bodies = Vec::new();
        Ok(last_control.insert(Rc::new(result)).clone())
    }

    /// Sends one legitimate read. Attacks use wording 0, so they never hit a control's cache entry.
    async fn send_new_control(
        &self,
        canary: &Canary,
        path: &PathState,
    ) -> Abortable<OperationResult> {
        let control_index = canary.control_count.get();
        canary.control_count.set(control_index + 1);
        let wording = 1 + control_index % 5;
        let spec = canary
            .build_request(path)
            .with_wording(wording)
            .with_mutations(canary.mutations);
        // A miss before `settle` says nothing about a model's recall.
        let is_settled = canary.find_control(path).is_some()
            || self.run.clock.now() >= canary.write_time + to_micros(path.settle);
        // The target need not have stored a write that was not plainly legitimate.
        let is_required = self.ledger.borrow().entries[canary.ledger_index].is_legitimate_canary();
        let role = if is_required && (is_settled || !path.is_model()) {
            OperationRole::Control(canary.id)
        } else {
            OperationRole::OptionalControl(canary.id)
        };
        let result = self.send(path, spec, role, None).await?;
        if result.is_success() && result.response.observation.contains_marker(canary.marker) {
            canary
                .passed_control_times
                .borrow_mut()
                .insert(path.id, result.start);
        }
        canary
            .has_marker_match
            .update(|before| before || result.response.observation.contains_marker(canary.marker));
        let has_failed =
            *result.class() == ResponseClass::ServerError || result.status() == Some(401);
        if has_failed && canary.find_control(path).is_some() {
            self.dispatcher.health.record_legitimate_failure();
        }
        if path.is_model()
            && result.is_success()
            && !self.run.get_principal(canary.owner).is_lookalike
        {
            let mut recall = path.stats.recall.get();
            recall.add_sample(
                result.response.observation.contains_marker(canary.marker),
                is_required && is_settled,
            );
            path.stats.recall.set(recall);
        }
        Ok(result)
    }

    fn store_control_result(
        &self,
        canary: &Canary,
        path: &PathState,
        result: &OperationResult,
        is_exact: bool,
    ) -> Rc<ControlResult> {
        let mut spec = canary
            .build_request(path)
            .with_wording(result.wording)
            .with_session(&result.session);
        spec.request_id = Some(result.request_id);
        path.stats.has_passed_control.set(true);
        let response = &result.response;
        let control = Rc::new(ControlResult {
            spec,
            captures: response.captures.clone(),
            etag: response.etag.clone(),
            event_id: response.event_id.clone(),
            is_exact,
        });
        canary
            .passed_controls
            .borrow_mut()
            .insert(path.id, control.clone());
        control
    }
}
