//! Removes what the ledger lists.

mod ban;
pub mod cleaner;
pub mod context;
pub mod derived;
pub mod inspection;
pub mod leftover;
pub mod records;
pub mod recovery;
pub mod registrations;
pub mod requests;
pub mod results;
pub mod scope;
pub mod sessions;
