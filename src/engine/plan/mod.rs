//! Lists a scenario's cases, without sending anything.

pub mod build;
pub mod contents;
pub mod error;
pub mod pairing;
mod path_selection;
pub mod planner;
pub mod probe;
mod standalone_paths;
mod swept_paths;
