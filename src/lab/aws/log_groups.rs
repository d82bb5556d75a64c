//! The storage of CloudWatch Logs.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::identity::RUNTIMES;
use super::memory::DECOYS;
use super::wire::get_epoch_millis;

/// The events of each log group, in the format that FilterLogEvents returns.
pub struct LogGroups(HashMap<String, Vec<Value>>);

impl LogGroups {
    pub fn new() -> Self {
        let mut logs = Self(HashMap::new());
        for (runtime, (_, _, text)) in RUNTIMES.into_iter().zip(DECOYS) {
            logs.append_runtime_message(runtime, text.into());
        }
        logs
    }

    pub fn append_runtime_message(&mut self, runtime: &str, message: String) {
        let group = format!("/aws/bedrock-agentcore/runtimes/{runtime}-DEFAULT");
        self.append_event(
            &group,
            "runtime-logs",
            &json!({ "timestamp": get_epoch_millis(), "message": message }),
        );
    }

    pub fn create_group(&mut self, group: &str) {
        self.0.entry(group.into()).or_default();
    }

    pub fn get_events(&self, group: &str) -> Option<&[Value]> {
        self.0.get(group).map(Vec::as_slice)
    }

    pub fn append_event(&mut self, group: &str, stream: &str, event: &Value) {
        let events = self.0.entry(group.into()).or_default();
        events.push(json!({
            "eventId": events.len().to_string(),
            "logStreamName": stream,
            "timestamp": event["timestamp"],
            "ingestionTime": get_epoch_millis(),
            "message": event["message"],
        }));
    }
}
