//! Tests of the judge on small histories.

mod acceptance;
mod boundaries;
mod builder;
mod edge_cases;
mod event_log;
mod formats;
mod lag;
mod losses;
mod preconditions;
mod properties;
mod root_cause;

use self::builder::*;
use super::{Status, Verdict, judge_history};
use crate::canary::{Marker, TenantDigest};
use crate::history::*;
use crate::scenario::Reads;
