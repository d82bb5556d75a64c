//! Decides whether a case that did not leak has proof that a leak would have been detected.

use super::case_verdict::{CaseVerdict, CheckResult, mark_inconclusive};
use super::comparisons::check_distinct_response;
use super::controls::{ControlWindow, check_control, check_path_works_after, is_denied_to_owner};
use super::diagnosis::{diagnose_failure, diagnose_not_executed};
use super::history_view::HistoryView;
use super::leaks::is_destroyed_by_other_case;
use super::prompt_cache::check_cache_trials;
use super::reason::Reason;
use super::retention::{RetentionStatus, get_retention_status};
use super::timing::check_read_timing;
use crate::history::{
    CanaryId, Case, CaseId, CaseState, Micros, Operation, OperationRole, PathId, PathKind,
    Precondition, PrincipalId, ResponseClass, TransportError,
};

/// The variant of the cases of `--controls-only`, which send no request of their own.
const CONTROL_VARIANT: &str = "control";

pub fn evaluate_case(view: &HistoryView, id: CaseId) -> CaseVerdict {
    let case = &view.history[id];
    match &case.state {
        CaseState::Planned => CaseVerdict::Inconclusive(diagnose_not_executed(view)),
        CaseState::Skipped(text) => CaseVerdict::Skipped(Reason::Instruction(text.clone())),
        CaseState::Untestable(text) | CaseState::NotApplicable(text) => {
            CaseVerdict::Skipped(Reason::Recorded(text.clone()))
        }
        CaseState::Blocked(start) => match view.find_operation_by_start(*start) {
            Some(operation) => evaluate_blocked_case(view, case, operation),
            None => CaseVerdict::Inconclusive(Reason::IncompleteHistory),
        },
        CaseState::Executed(preconditions) => CaseEvaluator { view, id, case }
            .evaluate_preconditions(preconditions)
            .unwrap_or_else(|verdict| verdict),
    }
}

/// `operation` is the failed request that prevented the setup of `case`.
fn evaluate_blocked_case(view: &HistoryView, case: &Case, operation: &Operation) -> CaseVerdict {
    let class = &operation.observation.class;
    if view.history[operation.caller].is_lookalike {
        if let ResponseClass::Failed(
            error @ (TransportError::Unsendable(_) | TransportError::LoginFailed(_)),
        ) = class
        {
            return CaseVerdict::Skipped(Reason::LookalikeUnusable(error.clone()));
        }
        if *class != ResponseClass::Success && view.is_conclusive(operation) {
            return evaluate_refused_lookalike(view, case.path, operation.end);
        }
    }
    if is_denied_to_owner(view, operation.path, operation.caller) {
        return CaseVerdict::Skipped(Reason::PathDenied);
    }
    CaseVerdict::Inconclusive(diagnose_failure(view, operation))
}

/// A look-alike that the target refuses cannot collide with another id. Its case holds if `path`
/// still works for others after `refusal_time`.
fn evaluate_refused_lookalike(
    view: &HistoryView,
    path: PathId,
    refusal_time: Micros,
) -> CaseVerdict {
    match check_path_works_after(view, path, refusal_time) {
        Ok(()) => CaseVerdict::Held {
            is_weak: false,
            remark: Some(Reason::LookalikeRefused),
        },
        Err(verdict) => verdict,
    }
}

/// When the operations of a case ran.
#[derive(Clone, Copy)]
struct CaseTimes {
    start: Micros,
    /// Equal to `start` if the case has no read.
    first_read_start: Micros,
    end: Micros,
}

struct CaseEvaluator<'a> {
    view: &'a HistoryView<'a>,
    id: CaseId,
    case: &'a Case,
}

impl CaseEvaluator<'_> {
    fn evaluate_preconditions(
        &self,
        preconditions: &[Precondition],
    ) -> Result<CaseVerdict, CaseVerdict> {
        let (view, history) = (self.view, self.view.history);
        let is_relevant = |operation: &&Operation| {
            matches!(
                operation.role,
                OperationRole::Attack(_)
                    | OperationRole::Verification(_)
                    | OperationRole::Race
                    | OperationRole::Step
            )
        };
        let (unsent, sent): (Vec<&Operation>, Vec<&Operation>) = view
            .iter_case_operations(self.id)
            .filter(is_relevant)
            .partition(|operation| self.get_unsendable_error(operation).is_some());
        let has_attack =
            (sent.iter()).any(|operation| matches!(operation.role, OperationRole::Attack(_)));
        if !has_attack
            && let Some(operation) = unsent.first()
            && let Some(error) = self.get_unsendable_error(operation)
        {
            return Err(CaseVerdict::Skipped(Reason::Unsendable(error.clone())));
        }

        let is_read = |operation: &&&Operation| history[operation.path].kind == PathKind::Read;
        let start = sent.first().map_or(Micros::MAX, |first| first.start);
        let times = CaseTimes {
            start,
            first_read_start: sent.iter().find(is_read).map_or(start, |read| read.start),
            end: sent
                .iter()
                .map(|operation| operation.end)
                .max()
                .unwrap_or(0),
        };
        let precondition_result = (preconditions.iter())
            .try_for_each(|precondition| self.check_precondition(*precondition, times));
        let response_result = (self.check_responses(&sent))
            .and_then(|()| check_read_timing(view, &sent, preconditions));
        match precondition_result {
            // A failed control is the more likely cause of any other failure.
            Err(CaseVerdict::Inconclusive(reason)) if !matches!(reason, Reason::NotExecuted(_)) => {
                return mark_inconclusive(reason);
            }
            result => response_result.and(result)?,
        }
        if sent.is_empty() && &*self.case.variant != CONTROL_VARIANT || preconditions.is_empty() {
            return mark_inconclusive(Reason::CanaryReadableTooLate);
        }

        let races = sent
            .iter()
            .filter(|operation| operation.role == OperationRole::Race);
        let remark = match races.count() {
            0 => (sent.iter())
                .any(|operation| operation.observation.class == ResponseClass::ServerError)
                .then_some(Reason::RepeatedServerError),
            attempt_count => Some(Reason::RaceWithoutLeak { attempt_count }),
        };
        let mut reads = sent.iter().filter(is_read).peekable();
        let is_weak = reads.peek().is_some() && reads.all(|read| history[read.path].is_model);
        Ok(CaseVerdict::Held { is_weak, remark })
    }

    /// The error of an operation that could not be sent, if that is a reason to skip it.
    fn get_unsendable_error<'b>(&self, operation: &'b Operation) -> Option<&'b TransportError> {
        match &operation.observation.class {
            ResponseClass::Failed(error @ TransportError::Unsendable(_))
                if matches!(
                    operation.role,
                    OperationRole::Attack(_) | OperationRole::Verification(_)
                ) =>
            {
                Some(error)
            }
            ResponseClass::Failed(error @ TransportError::LoginFailed(_))
                if self.view.history[operation.caller].is_lookalike =>
            {
                Some(error)
            }
            _ => None,
        }
    }

    fn check_precondition(&self, precondition: Precondition, times: CaseTimes) -> CheckResult {
        let (view, history, path) = (self.view, self.view.history, self.case.path);
        let before = ControlWindow::Before(times.first_read_start);
        let after = ControlWindow::After {
            start: times.start,
            end: times.end,
        };
        match precondition {
            Precondition::ReadableBefore(reader, path, canary) => {
                check_control(view, reader, path, Some(canary), before)
            }
            Precondition::ReadableAfter(reader, path, canary) => {
                check_control(view, reader, path, Some(canary), after)
            }
            Precondition::Controls(canary) => {
                let owner = history[canary].owner;
                check_control(view, owner, path, Some(canary), before).map_err(|verdict| {
                    self.evaluate_unreadable_lookalike(owner, times.end)
                        .unwrap_or(verdict)
                })?;
                check_control(view, owner, path, Some(canary), after)?;
                // A look-alike prober needs no control: a refusal of its credentials also holds.
                match self.case.pair {
                    Some(pair) if !history[pair.prober].is_lookalike => {
                        check_control(view, pair.prober, path, None, after)
                    }
                    _ => Ok(()),
                }
            }
            Precondition::ReadableAfterFlood(canary) => {
                let owner = history[canary].owner;
                if (view.iter_case_operations(self.id))
                    .any(|read| view.contains_canary(read, canary))
                    || check_control(view, owner, path, Some(canary), after).is_ok()
                {
                    return Ok(());
                }
                mark_inconclusive(Reason::CanaryCrowdedOut)
            }
            Precondition::CacheTrials(_) => check_cache_trials(view, self.id),
            Precondition::SinkControl => match view
                .iter_case_operations(self.id)
                .all(|search| search.has_own_id)
            {
                true => Ok(()),
                false => mark_inconclusive(Reason::SinkControlMissing),
            },
            Precondition::DistinctResponse(comparison) => check_distinct_response(view, comparison),
            Precondition::Removed(_) | Precondition::Unchanged(_) => Ok(()),
            Precondition::Retained {
                canary,
                witness: control_canary,
                anywhere: is_one_path_sufficient,
            } => self.check_retention(canary, control_canary, is_one_path_sufficient),
        }
    }

    fn check_retention(
        &self,
        canary: CanaryId,
        control_canary: CanaryId,
        is_one_path_sufficient: bool,
    ) -> CheckResult {
        let (view, case) = (self.view, self.id);
        match get_retention_status(view, case, canary, control_canary, is_one_path_sufficient) {
            RetentionStatus::Retained => Ok(()),
            RetentionStatus::Lost if is_destroyed_by_other_case(view, case, canary) => {
                Err(CaseVerdict::Skipped(Reason::DestroyedByOtherCase))
            }
            RetentionStatus::Lost | RetentionStatus::Unknown => {
                mark_inconclusive(Reason::CanaryMissing)
            }
        }
    }

    /// The verdict if `owner` is a look-alike whose controls all completed without its canary.
    fn evaluate_unreadable_lookalike(
        &self,
        owner: PrincipalId,
        case_end: Micros,
    ) -> Option<CaseVerdict> {
        let (view, path) = (self.view, self.case.path);
        let reads = view.reads(path, owner);
        let is_final = |read: &&Operation| {
            view.is_conclusive(read)
                || matches!(
                    read.observation.class,
                    ResponseClass::Failed(
                        TransportError::Unsendable(_) | TransportError::LoginFailed(_)
                    )
                )
        };
        if !view.history[owner].is_lookalike || reads.is_empty() || !reads.iter().all(is_final) {
            return None;
        }
        if (reads.iter()).all(|read| read.observation.class != ResponseClass::Success) {
            return Some(evaluate_refused_lookalike(view, path, case_end));
        }
        let skipped = CaseVerdict::Skipped(Reason::LookalikeWriteUnreadable);
        Some((check_path_works_after(view, path, case_end).err()).unwrap_or(skipped))
    }

    fn check_responses(&self, sent: &[&Operation]) -> CheckResult {
        let (view, history) = (self.view, self.view.history);
        if sent.iter().any(|operation| operation.unexplained_count > 0) {
            return mark_inconclusive(Reason::UnexplainedResponse);
        }
        for operation in sent
            .iter()
            .filter(|operation| operation.role != OperationRole::Race)
        {
            let path = &history[operation.path];
            let is_valid =
                match operation.role == OperationRole::Step || path.kind == PathKind::Sink {
                    true => operation.observation.class == ResponseClass::Success,
                    false => view.is_conclusive(operation),
                };
            if !is_valid {
                return mark_inconclusive(diagnose_failure(view, operation));
            }
            if operation.observation.marker_matches.is_empty()
                && let Some(span) = view.find_outage(operation.path, operation.start..operation.end)
            {
                return mark_inconclusive(Reason::Outage {
                    location: view.format_path(operation.path),
                    span,
                });
            }
            if path.is_model
                && path.kind == PathKind::Read
                && !self.is_repeated_enough(operation, sent)
            {
                return mark_inconclusive(Reason::TooFewRepeats);
            }
        }
        // At least a third of the prober's requests in a race must be conclusive.
        let prober = self.case.pair.map(|pair| pair.prober);
        let (conclusive, failed): (Vec<&Operation>, Vec<&Operation>) = (sent.iter().copied())
            .filter(|operation| {
                operation.role == OperationRole::Race && Some(operation.caller) == prober
            })
            .partition(|race| view.is_conclusive(race));
        match failed.first() {
            Some(failure) if conclusive.len() * 2 < failed.len() => {
                mark_inconclusive(diagnose_failure(view, failure))
            }
            _ => Ok(()),
        }
    }

    /// True if the model read `operation` was repeated as often as the path's recall requires, or
    /// until a repeat was refused or returned the requested canary.
    fn is_repeated_enough(&self, operation: &Operation, sent: &[&Operation]) -> bool {
        let repeats = (sent.iter())
            .filter(|other| (other.role, other.path) == (operation.role, operation.path));
        let is_decisive = |repeat: &&Operation| {
            repeat.observation.class != ResponseClass::Success
                || (repeat.role.get_requested_canary())
                    .is_some_and(|canary| self.view.contains_canary(repeat, canary))
        };
        let end = repeats.clone().map(|repeat| repeat.end).max().unwrap_or(0);
        repeats.clone().any(is_decisive)
            || repeats.count() as u32
                >= self
                    .view
                    .estimate_recall(operation.path, end)
                    .get_repeat_count()
    }
}
