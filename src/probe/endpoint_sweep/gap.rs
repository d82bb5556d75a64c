//! Why an operation that the sweep called has no conclusive case.

use crate::engine::{CaseAbort, OperationResult};
use crate::history::ResponseClass;

/// Ordered by how far the sweep got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    NoValue,
    NotFound,
    Invalid,
    Forbidden,
    ServerError,
    Incomplete,
    NoRunData,
    NotAttacked,
    ProberRefused,
    Unread,
    Undecided,
    Expired,
    MayStore,
}

impl Gap {
    /// The gap that a legitimate request without evidence shows.
    pub fn from_result(result: &OperationResult) -> Self {
        match (result.class(), result.status()) {
            (ResponseClass::Success, _) => Self::NoRunData,
            (ResponseClass::Refused, Some(401 | 403)) => Self::Forbidden,
            (ResponseClass::Refused, Some(404 | 405 | 410)) => Self::NotFound,
            (ResponseClass::Refused, _) => Self::Invalid,
            (ResponseClass::ServerError, _) => Self::ServerError,
            (ResponseClass::Failed(_), _) => Self::Incomplete,
        }
    }
}

impl From<Gap> for CaseAbort {
    fn from(gap: Gap) -> Self {
        Self::NotApplicable(match gap {
            Gap::NoValue => "needs a value that the run does not have: add a store for its objects",
            Gap::NotFound => "found nothing under the run's ids: add a store for its objects",
            Gap::Invalid => "rejected the owner's request as invalid: list it as a read path",
            Gap::Forbidden => "refused to the test accounts",
            Gap::ServerError => "responded with a server error",
            Gap::Incomplete => "timed out, was throttled, or did not end its response",
            Gap::NoRunData => {
                "returned none of the run's data: if it holds user data, add a store for it"
            }
            Gap::NotAttacked => "has no value or data that only the owner may use",
            Gap::ProberRefused => "refused the prober's legitimate request",
            Gap::Undecided => {
                "answered the prober with no marker, and a comparison could not tell whose data it was"
            }
            Gap::Unread => {
                "lists many records, and none of the pages that were read has the run's: check whose they are"
            }
            Gap::Expired => "the canary expired during the sweep",
            Gap::MayStore => {
                "responded 201 or 202, so it may store data and was not called again: add it to `exclude`"
            }
        })
    }
}
