//! Expands the AgentCore and Bedrock keys into ordinary requests, so that no probe depends on AWS.

mod agents;
mod generated;
mod input;
mod memory;
mod memory_operations;
mod runtime;

pub(super) use agents::{load_agentic_retrieval, load_bedrock_agent};
pub(super) use memory::MemoryRequestBuilder;
pub(super) use runtime::{build_session_close, load_runtime_call};
