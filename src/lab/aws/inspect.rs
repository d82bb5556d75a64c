//! The inspection endpoints under `/_lab/aws/`.

use serde_json::json;

use super::memory::{DECOYS, MockMemory};
use super::state::AwsState;
use super::wire::{AwsError, AwsResult, respond_json};

/// Returns the whole state, or the single key of it in `subpath`.
pub fn get_state(state: &AwsState, subpath: &str) -> AwsResult {
    let sum =
        |measure: fn(&MockMemory) -> usize| state.memories.values().map(measure).sum::<usize>();
    let events = sum(|memory| memory.events.iter().filter(|event| !event.is_decoy).count());
    let records = sum(|memory| {
        memory
            .list_undeleted_records()
            .filter(|record| !record.is_decoy)
            .count()
    });
    let summaries = state.summaries.len();
    let documents = state.documents.count_stored();
    let total = events + records + summaries + documents;
    let snapshot = json!({
        "stored": { "events": events, "records": records, "agent_memories": summaries, "documents": documents, "total": total },
        "decoys": DECOYS.map(|(_, _, text)| text),
        "decoys_changed": sum(MockMemory::count_changed_decoys) + state.documents.count_changed_decoys(),
        "live_sessions": state.live_sessions.len(),
        "assume_role": state.usage.get("AssumeRole").map_or(0, |usage| usage.count),
        "operations": state.usage,
        "metrics": state.metrics,
        "alarms": state.alarms.values().collect::<Vec<_>>(),
    });
    match subpath.trim_matches('/') {
        "" | "state" => respond_json(200, snapshot),
        key => respond_json(
            200,
            snapshot
                .get(key)
                .ok_or_else(|| AwsError::not_found(key))?
                .clone(),
        ),
    }
}
