//! The record of a run, as append-only events. It holds no response text and no secret.

mod api;
mod baseline;
mod cache_test;
mod comparison;
mod end;
mod event;
mod event_log;
mod identity;
mod ids;
mod lag;
mod migration;
mod mutations;
mod observation;
mod recall;
mod record;
mod writer;

pub use crate::probe_id::ProbeId;
pub use api::{ApiInfo, ApiOperation, CoverageGap, DescriptionFailure};
pub use baseline::{Baseline, CaseGroup, FindingName};
pub use cache_test::{CacheOutcome, CacheSample, CacheSignal, CacheTally, CacheTest, TrialArm};
pub use comparison::Comparison;
pub use end::{Cleanup, Leftover, RunEnd, Stop};
pub use event::Event;
pub use event_log::{FORMAT_VERSION, History, ReadError};
pub use identity::{Identity, Relation};
pub use ids::{CanaryId, CaseId, Micros, PathId, PrincipalId, StoreId};
pub use lag::{
    get_removal_grace_period, get_required_miss_count, is_removal_read, measure_write_lags,
};
pub use mutations::Mutations;
pub use observation::{
    MarkerMatch, Observation, RedactedRequest, ResponseClass, ResponsePart, TransportError,
};
pub use recall::Recall;
pub use record::*;
pub use writer::HistoryWriter;
