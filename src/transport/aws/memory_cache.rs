//! The description of each memory, which the operator fetches once for a run.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::control::{MemoryDescription, get_memory};
use crate::auth::aws::parse_arn_region;
use crate::scenario::{Action, Auth, Scenario};
use crate::transport::attempt::AttemptContext;
use crate::transport::state::TransportState;

#[derive(Default)]
struct MemoryCache(tokio::sync::Mutex<HashMap<String, Arc<MemoryDescription>>>);

impl TransportState for MemoryCache {}

/// Describes the memory that `input` names. The description is empty if GetMemory fails.
pub(super) async fn get_cached_memory(
    attempt: &AttemptContext<'_>,
    input: &Value,
) -> Arc<MemoryDescription> {
    let (shared, id) = (
        attempt.shared,
        input["memoryId"].as_str().unwrap_or_default(),
    );
    let cache = shared.states.get_or_default::<MemoryCache>();
    let mut memories = cache.0.lock().await;
    if !memories.contains_key(id) {
        let operator = find_operator_auth(&shared.scenario);
        let describe = async {
            let signer = shared.get_aws_signer(operator, attempt.context, parse_arn_region(id));
            get_memory(&signer.await?, id).await
        };
        let memory = (describe.await).inspect_err(|error| {
            tracing::warn!("only the stores' own namespaces and strategies are known: {error}");
        });
        memories.insert(id.to_owned(), Arc::new(memory.unwrap_or_default()));
    }
    memories[id].clone()
}

/// `None` selects the ambient credentials.
fn find_operator_auth(scenario: &Scenario) -> Option<&Auth> {
    let requests = scenario.stores.iter().flat_map(|store| {
        let search = store.derived.as_ref().map(|derived| &derived.find);
        search.into_iter().chain([&store.write])
    });
    (requests.filter(|request| request.as_operator))
        .flat_map(|request| &request.steps)
        .find(|step| matches!(&step.action, Action::Aws(call) if call.memory.is_some()))
        .and_then(|step| step.auth.as_deref())
}
