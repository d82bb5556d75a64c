//! What the sender of an operation gets back.

use std::rc::Rc;

use uuid::Uuid;

use super::abort::{Abortable, CaseAbort};
use super::request_spec::Session;
use crate::history::{Micros, Mutations, Observation, ResponseClass, TransportError};
use crate::scenario::Fields;
use crate::transport::CallResult;

/// An operation that has been sent.
pub struct OperationResult {
    pub response: CallResult,
    pub start: Micros,
    pub end: Micros,
    pub session: Option<Rc<Session>>,
    pub request_id: Uuid,
    pub wording: usize,
    pub mutations: Mutations,
    /// The response listed the caller's own id.
    pub has_own_id: bool,
    pub(super) failures: AttemptFailures,
    /// Set if a guard kept the change from being sent.
    pub(super) withhold_reason: Option<WithholdReason>,
}

impl OperationResult {
    pub fn class(&self) -> &ResponseClass {
        &self.response.observation.class
    }

    pub fn is_success(&self) -> bool {
        *self.class() == ResponseClass::Success
    }

    pub fn is_refused(&self) -> bool {
        *self.class() == ResponseClass::Refused
    }

    /// True for any refusal but a 401, which is about the credentials and not the request.
    pub fn is_declined(&self) -> bool {
        self.is_refused() && self.status() != Some(401)
    }

    /// True if the response says that what the request names does not exist.
    pub fn is_not_found(&self) -> bool {
        self.is_refused()
            && (self.response.is_already_gone() || matches!(self.status(), Some(404 | 410) | None))
    }

    pub fn status(&self) -> Option<u16> {
        self.response.observation.status
    }

    /// Aborts the case unless the request succeeded.
    pub fn require_success(self) -> Abortable<Self> {
        if self.is_success() {
            Ok(self)
        } else {
            Err(CaseAbort::Blocked(self.start))
        }
    }
}

/// The failed attempts of one operation, by what the target may have done with them.
#[derive(Clone, Copy, Default)]
pub struct AttemptFailures {
    pub throttled_count: u32,
    pub connect_count: u32,
    /// Timeouts, server and gateway errors and truncated responses: each may have been committed.
    pub ambiguous_count: u32,
}

/// Why a change was not sent.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum WithholdReason {
    #[error("the id no longer names the canary, so it may name another record")]
    Absent,
    #[error(
        "the target may reuse this id, and no read shows that it names what the run stored: add a read by id"
    )]
    Unverifiable,
    #[error("the record or session may have existed before the run")]
    MayPreexist,
    #[error("ids may be counted within each scope, so another's could name a different record")]
    AmbiguousId,
}

impl WithholdReason {
    pub fn into_response(self) -> CallResult {
        CallResult {
            observation: Observation::from_error(TransportError::Unsendable(
                self.to_string().into(),
            )),
            ..CallResult::default()
        }
    }
}

/// The captures of an operation, or none if it was not sent.
pub fn get_captures(result: &Abortable<OperationResult>) -> Fields {
    (result
        .as_ref()
        .map(|result| result.response.captures.clone()))
    .unwrap_or_default()
}
