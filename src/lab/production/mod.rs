//! Composable, seeded behaviours of a production system, added to the agent API.

mod behaviours;
pub(super) mod dataset;
pub(super) mod hooks;
mod leaks;
mod state;
pub(super) mod writes;

pub use behaviours::Behaviour;
pub(crate) use state::{BehaviourProfile, ProductionState};
