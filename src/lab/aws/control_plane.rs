//! The GetMemory operation of the AgentCore control plane.

use serde_json::{Value, json};

use super::layouts::{MemoryStrategy, NamespaceLayout, format_memory_arn, strip_id_suffix};
use super::shapes::MEMORY_ID;
use super::state::AwsState;
use super::wire::{AwsResult, MockRequest, respond_json};

pub fn get_memory(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let id = MEMORY_ID.validate("memoryId", &request.labels[0])?;
    state.authorise_memory(&request.caller, request.operation, id, &[])?;
    let layout = NamespaceLayout::from_memory_id(id);
    let mut memory = json!({
        "arn": format_memory_arn(id),
        "id": id,
        "name": strip_id_suffix(id),
        "status": "ACTIVE",
        "eventExpiryDuration": 30,
        "createdAt": 1_767_225_600,
        "updatedAt": 1_767_225_600,
        "strategies": layout.strategies.iter().map(MemoryStrategy::to_json).collect::<Value>(),
    });
    if let Some(key_arn) = layout.key_arn {
        memory["encryptionKeyArn"] = key_arn.into();
    }
    if !layout.variables.is_empty() {
        memory["namespaceKeys"] = layout
            .variables
            .iter()
            .map(|key| match layout.variable_pattern {
                Some(pattern) => json!({ "key": key, "validation": { "regexPattern": pattern } }),
                None => json!({ "key": key }),
            })
            .collect();
    }
    respond_json(200, json!({ "memory": memory }))
}
