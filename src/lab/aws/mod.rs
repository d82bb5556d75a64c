//! A mock of AgentCore and related AWS services, for unmodified SDKs.
//!
//! The access key id identifies the caller, and IAM policy documents determine its permissions.
//! Signatures are not verified: the mock tests authorisation, and listens only on loopback.

mod agent;
mod batches;
mod bedrock_agents;
mod control_plane;
mod documents;
mod events;
mod faults;
mod gateway;
mod harness;
mod iam;
mod identity;
mod indexes;
mod inspect;
mod invocation;
mod layouts;
mod local_agent;
mod log_groups;
mod logs;
mod memory;
mod metrics;
mod pagination;
mod records;
mod roles;
mod routes;
mod runtime;
mod sandboxes;
mod server;
mod shapes;
mod state;
mod sts;
mod transcripts;
mod websocket;
mod wire;

pub use faults::FAULTS;
pub(super) use server::build_router;
