//! Sends a call over its protocol and records an observation. Nothing here decides a verdict.
//!
//! Each protocol implements `protocol::Transport`, and `registry::select_transport` picks it.
//! `execution` runs the steps, pages, polls, retries and logins for all of them.

mod a2a;
mod admission;
mod attempt;
pub mod aws;
mod body_error;
mod body_reader;
mod call;
mod capabilities;
mod capture_watch;
mod claim_headers;
mod classify;
mod client;
mod command;
mod connection_pool;
mod context;
mod execution;
mod forgery;
mod http;
mod identity;
mod json_stats;
mod lenient_body;
mod login;
mod login_cache;
mod mcp;
mod mutex;
mod open_connection;
mod paging;
mod pinned_certificate;
mod protocol;
mod receiver;
mod redact;
mod registry;
mod render;
mod response;
mod rpc;
mod shell;
mod sink_scan;
mod sinks;
mod sql;
mod state;
mod stream_end;
mod terminated_steps;
#[cfg(test)]
mod tests;
mod tls;
mod transcribe;
mod transcript;
mod websocket;

pub use admission::AdmissionPolicy;
pub use call::{
    CallResult, DuplicateFields, Forgery, ForgeryKind, MCP_RELATED_TASK_KEY, McpOverrides,
    RequestOverrides, TransportCall,
};
pub use capabilities::RequestCapabilities;
pub use capture_watch::CaptureWatch;
pub use claim_headers::list_platform_claim_headers;
pub use client::PrincipalClient;
pub use context::TransportContext;
pub use open_connection::OpenConnection;
pub use receiver::{Inbox, Receiver};
pub use transcript::{MIN_SECRET_LENGTH, Transcript, TranscriptMode};
pub use websocket::read_pushed_messages;
