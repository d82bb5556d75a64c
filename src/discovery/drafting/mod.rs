//! Drafts the requests of a store from the model alone. `init` writes these drafts as they are, and
//! `discover` tries them on the target first.

pub mod candidates;
pub mod context;
pub mod fields;
pub mod paging;
pub mod references;
pub mod repair;
pub mod request;
pub mod response;
pub mod store;
