//! The write-ahead record of what a run stores.

pub mod entry;
pub mod file;
pub mod line;
pub mod sync;
pub mod writer;
