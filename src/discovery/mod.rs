//! Turns an API's catalogue into a scenario: a draft from the catalogue alone, or one that is
//! verified against the live target.

mod accounts;
mod document;
mod drafting;
mod dry_run;
mod error;
mod files;
mod live;
mod model;
mod offline;
mod pipeline;
mod render;
mod verification;

pub use error::DiscoveryError;
pub use live::ledger::LEDGER_FILE;
pub use offline::draft_scenario;
pub use pipeline::{Discovered, Discovery, clean_up};
