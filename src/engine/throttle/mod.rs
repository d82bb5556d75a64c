//! Learns the target's rate limits from its responses, and keeps the run within them.

mod controller;
mod gate;
mod pace;

pub use controller::{
    GateKey, Refusal, Throttle, ThrottleHistory, ThrottleVerdict, ThrottledRequest, Ticket,
};
