//! The paths that are derived from a store's requests to reach ids that exist only while one runs.

use std::rc::Rc;

use super::path_builder::PathBuilder;
use super::path_state::PathState;
use crate::scenario::{PathRole, ReadPath, Store};

/// A body with one of these keys probably starts a generation.
const GENERATION_KEYS: [&str; 5] = ["stream", "background", "model", "messages", "input"];

/// A request with `steps`, as the steps that start some work and those that read its result.
pub struct SplitRequest {
    pub start: Rc<PathState>,
    pub result: Rc<PathState>,
}

pub struct LivePaths {
    pub split_requests: Vec<SplitRequest>,
    /// The write with captures that match in a stream, if it may have a streaming form.
    pub streaming_write: Option<Rc<PathState>>,
}

impl LivePaths {
    pub(super) fn new(builder: &PathBuilder, store: &Store) -> Self {
        let write = &store.write;
        let reads = store
            .read_paths
            .iter()
            .map(|read| (&*read.name, &read.request, Some(read)));
        let mut split_requests = Vec::new();
        for (name, request, read) in [("write", write, None)].into_iter().chain(reads) {
            let Some((start, result)) = request.split_at_step_id().filter(|_| !request.as_operator)
            else {
                continue;
            };
            let scope = read.map_or(&store.scope, |read| &read.scope);
            let result = ReadPath {
                name: name.into(),
                scope: scope.clone(),
                request: result,
                is_managed: false,
                lists_ids: false,
                skip_reason: None,
                role: PathRole::Primary,
            };
            split_requests.push(SplitRequest {
                start: builder.add_path(name, &start, read),
                result: builder.add_path(name, &result.request, Some(&result)),
            });
        }
        let keys = write.list_body_keys();
        let calls_model = write.uses_model
            || (store.read_paths.iter())
                .any(|read| read.request.uses_model && read.request.shares_endpoint(write));
        let may_stream = !write.as_operator
            && keys
                .iter()
                .any(|key| calls_model || GENERATION_KEYS.contains(&key.as_str()));
        Self {
            split_requests,
            streaming_write: may_stream
                .then(|| builder.add_change("write", &write.to_streaming_form())),
        }
    }
}
