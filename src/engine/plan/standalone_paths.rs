//! Adds the paths of requests that belong to no store.

use std::rc::Rc;

use super::planner::Planner;
use crate::engine::path_builder::PathBuilder;
use crate::engine::path_state::PathState;
use crate::history::{PathId, StoreInfo};
use crate::scenario::{PromptCache, Request};

impl Planner {
    pub fn add_prompt_cache(&mut self, cache: &PromptCache) -> Rc<PathState> {
        let info = StoreInfo {
            name: cache.name.as_str().into(),
            line: cache.request.line,
            scope: Some(cache.scope.clone()),
            settle: 0,
        };
        let builder = PathBuilder::for_new_store(&self.run.recorder, info, None);
        Rc::new(PathState {
            scope: cache.scope.clone(),
            ..builder.build_path(&cache.name, &cache.request, None)
        })
    }

    /// Adds the `register` request of the sink whose path is `sink_path`.
    pub fn add_registration(&mut self, sink_path: PathId, request: &Request) -> Rc<PathState> {
        let store = self.run.history()[sink_path].store;
        PathBuilder::for_existing_store(&self.run.recorder, store).add_change("register", request)
    }
}
