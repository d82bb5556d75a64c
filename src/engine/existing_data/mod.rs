//! Protects the records that listed accounts held before the run.

pub mod guard;
pub mod inventory;
pub mod scan;
