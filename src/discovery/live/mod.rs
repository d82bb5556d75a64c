//! Tries drafts on the target, and keeps those that work.

pub mod changes;
pub mod client;
pub mod configuration;
pub mod existing_data;
pub mod explorer;
pub mod ledger;
pub mod objects;
pub mod pacer;
pub mod references;
pub mod removal;
pub mod scope;
pub mod stores;
