//! Evidence other than the marker in a canary's text: its label, and its unguessable ids.

pub mod ids;
pub mod labels;
pub mod sent_values;
