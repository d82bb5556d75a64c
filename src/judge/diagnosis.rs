//! Finds the likely cause of a failed request or a missing control.

use super::history_view::HistoryView;
use super::reason::{EmptyControlCause, FailedRequest, FailureHint, Reason};
use crate::history::{
    CanaryId, Operation, OperationRole, PathId, PathKind, ResponseClass, TransportError,
    is_removal_read,
};

pub fn diagnose_not_executed(view: &HistoryView) -> Reason {
    Reason::NotExecuted(view.history.get_stop())
}

/// Why `path` has no control at the time that a case needs one: a write failed, the engine had
/// abandoned the path, or the run ended.
pub fn diagnose_missing_control(view: &HistoryView, path: PathId) -> Reason {
    let (history, controls) = (view.history, view.controls(path));
    let is_stopped = history.get_stop().is_some();
    let is_broken = |control: &&&Operation| {
        matches!(&control.observation.class, ResponseClass::Failed(error) if *error != TransportError::Stopped)
            || control.observation.status == Some(401)
    };
    let has_never_passed = || !controls.iter().any(|control| view.is_passed(control));
    let failed_control = (controls.iter().rfind(is_broken)).or_else(|| {
        controls
            .last()
            .filter(|_| !is_stopped && has_never_passed())
    });
    if let Some(control) = failed_control {
        return diagnose_failure(view, control);
    }
    let is_failed_write = |write: &&&Operation| {
        !history[write.caller].is_lookalike
            && history[write.path].store == history[path].store
            && matches!(write.role, OperationRole::Seed(_))
            && write.observation.class != ResponseClass::Success
    };
    match view.operations.iter().find(is_failed_write) {
        Some(write) if !is_stopped => diagnose_failure(view, write),
        _ => diagnose_not_executed(view),
    }
}

pub fn diagnose_failure(view: &HistoryView, operation: &Operation) -> Reason {
    let (path, observation) = (&view.history[operation.path], &operation.observation);
    let request = match operation.role {
        _ if observation.class == ResponseClass::Failed(TransportError::Stopped) => {
            return diagnose_not_executed(view);
        }
        _ if path.kind == PathKind::Sink => FailedRequest::SinkSearch,
        OperationRole::Control(canary) | OperationRole::OptionalControl(canary)
            if view.history[canary].owner == operation.caller
                && observation.class == ResponseClass::Success
                && !observation.is_html =>
        {
            return Reason::EmptyControl(diagnose_empty_control(view, operation, canary));
        }
        OperationRole::OptionalControl(canary)
            if view.history[canary].owner != operation.caller && view.is_conclusive(operation) =>
        {
            return Reason::SharedCanaryUnreadable;
        }
        OperationRole::Verification(_)
            if is_removal_read(operation.role, operation.mutations)
                && view.is_conclusive(operation) =>
        {
            return Reason::PossibleCopy;
        }
        OperationRole::Control(_) | OperationRole::OptionalControl(_) => FailedRequest::Control,
        OperationRole::Attack(_) => FailedRequest::Attack,
        OperationRole::Verification(_) => FailedRequest::Verification,
        OperationRole::Race => FailedRequest::Race,
        OperationRole::Seed(_) | OperationRole::Step | OperationRole::Auxiliary => {
            FailedRequest::Legitimate {
                path_name: path.name.clone(),
            }
        }
    };
    Reason::RequestFailed {
        request,
        observation: Box::new(observation.clone()),
        hint: find_hint(view, operation),
    }
}

fn find_hint(view: &HistoryView, failure: &Operation) -> Option<FailureHint> {
    let observation = &failure.observation;
    let is_attack = matches!(failure.role, OperationRole::Attack(_) | OperationRole::Race);
    let is_regression = || has_succeeded_before(view, failure);
    let is_canary_unread = || {
        (failure.role.get_requested_canary())
            .is_some_and(|canary| !was_read_before(view, failure, canary))
    };
    Some(match (&observation.class, observation.status) {
        _ if let Some(hint) = find_capacity_hint(view, failure) => hint,
        (_, Some(402)) => FailureHint::PaymentRequired,
        (_, Some(423)) => FailureHint::LockedOut,
        (ResponseClass::Failed(TransportError::Throttled), _) => {
            match is_attack && has_passed_control_after(view, failure) {
                true => FailureHint::AttacksThrottled,
                false => FailureHint::Throttled,
            }
        }
        (ResponseClass::Refused, Some(403 | 406)) if is_regression() => FailureHint::Banned,
        _ if observation.is_html && !is_attack => FailureHint::LoginPage,
        (ResponseClass::Refused, Some(401)) if is_regression() => FailureHint::CredentialsExpired,
        (ResponseClass::Refused, Some(401)) if has_other_success(view, failure) => {
            FailureHint::CredentialsRejectedByRoute
        }
        (ResponseClass::Refused, Some(401)) => FailureHint::CredentialsRejected,
        (ResponseClass::Refused, Some(403)) => FailureHint::OwnDataDenied,
        (ResponseClass::Refused, Some(404)) if is_regression() => FailureHint::DataLost,
        (ResponseClass::Refused, Some(404 | 405)) if is_canary_unread() => {
            FailureHint::WrongRouteOrDroppedWrite
        }
        (ResponseClass::Refused, Some(404 | 405)) => FailureHint::WrongRoute,
        (ResponseClass::Refused, Some(400 | 415 | 422)) => FailureHint::InvalidFields,
        (ResponseClass::ServerError, _) if is_attack => FailureHint::UnconfirmedServerError,
        (ResponseClass::Failed(TransportError::Timeout), _) if is_attack => FailureHint::Stuck,
        (ResponseClass::Failed(TransportError::Connect), _) => FailureHint::Unreachable,
        (ResponseClass::Failed(TransportError::Tls), _) => FailureHint::UntrustedCertificate,
        (ResponseClass::Failed(TransportError::MissingCapture(_)), _) => FailureHint::WrongCapture,
        _ => return None,
    })
}

/// True if a legitimate request on the path of `failure` succeeded before it.
fn has_succeeded_before(view: &HistoryView, failure: &Operation) -> bool {
    let is_earlier = |operation: &&&Operation| operation.end < failure.start;
    (view.operations.iter().filter(is_earlier))
        .any(|operation| operation.path == failure.path && is_legitimate_success(operation))
}

/// True if the caller of `failure` had a successful write or control on any path.
fn has_other_success(view: &HistoryView, failure: &Operation) -> bool {
    (view.operations.iter())
        .any(|operation| operation.caller == failure.caller && is_legitimate_success(operation))
}

fn is_legitimate_success(operation: &Operation) -> bool {
    operation.observation.class == ResponseClass::Success
        && operation.mutations.is_empty()
        && operation.role != OperationRole::Auxiliary
}

/// The limit that a refused `write` or `setup` may have reached, if earlier ones were accepted.
fn find_capacity_hint(view: &HistoryView, failure: &Operation) -> Option<FailureHint> {
    if failure.observation.class != ResponseClass::Refused
        || failure.observation.status == Some(401)
    {
        return None;
    }
    let successes =
        (view.operations.iter()).filter(|other| other.observation.class == ResponseClass::Success);
    let mut earlier =
        (successes.clone()).filter(|other| other.path == failure.path && other.start < failure.end);
    match failure.role {
        // A caller that is banned has no later success.
        OperationRole::Seed(_) => (earlier.any(|write| write.caller == failure.caller)
            && (successes.clone())
                .any(|other| other.caller == failure.caller && other.start > failure.end))
        .then_some(FailureHint::RecordQuota),
        OperationRole::Auxiliary if &*view.history[failure.path].name == "setup" => {
            earlier.next().map(|_| FailureHint::SeatLimit)
        }
        _ => None,
    }
}

fn has_passed_control_after(view: &HistoryView, failure: &Operation) -> bool {
    let mut controls = view.controls(failure.path).iter().rev();
    controls.any(|control| control.start > failure.end && view.is_passed(control))
}

/// True if any path had returned `canary` to the caller of `failure` by the time it ended.
fn was_read_before(view: &HistoryView, failure: &Operation, canary: CanaryId) -> bool {
    (view.history.iter_path_ids())
        .flat_map(|path| view.reads(path, failure.caller))
        .any(|read| read.start < failure.end && view.contains_canary(read, canary))
}

fn diagnose_empty_control(
    view: &HistoryView,
    control: &Operation,
    canary: CanaryId,
) -> EmptyControlCause {
    let path = &view.history[control.path];
    let has_passed_before = (view.reads(control.path, control.caller).iter())
        .any(|read| read.end < control.start && view.proves_readable(read, canary));
    let is_readable_on_any_path = (view.history.iter_path_ids())
        .flat_map(|path| view.reads(path, control.caller))
        .any(|read| view.contains_canary(read, canary));
    let is_search = path.has_question && !path.is_model;
    let is_new_session = control.session.is_some()
        && control.session != view.history[canary].session
        && !path.scope.as_ref().is_some_and(|scope| scope.session);
    match (has_passed_before, is_readable_on_any_path) {
        (true, _) if is_search => EmptyControlCause::DisappearedFromSearch,
        (true, _) => EmptyControlCause::Disappeared,
        (false, true) if is_search => EmptyControlCause::MissingFromSearch,
        (false, true) => EmptyControlCause::MissingFromPath,
        (false, false) if is_new_session => EmptyControlCause::MissingFromNewSession,
        (false, false) => EmptyControlCause::NeverReadable,
    }
}
