//! Checks that keep a change from reaching anything that the run did not create.

pub mod ownership;
pub mod pointer;
pub mod reader;
pub mod reusable_id;
pub mod sequential_id;
pub mod side_effects;
