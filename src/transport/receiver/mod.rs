//! Receives what the target sends out over HTTP, such as OTLP exports and webhooks.

mod delivery;
mod inbox;
mod server;

pub use inbox::Inbox;
pub use server::Receiver;
