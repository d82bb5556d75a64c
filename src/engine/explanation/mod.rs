//! Checks that a response to an attack holds nothing that its prober could not read legitimately.

pub mod explainer;
pub mod investigator;
