//! Records the store and the paths of the operations that the scenario does not list.

use std::rc::Rc;

use super::planner::Planner;
use crate::engine::path_builder::PathBuilder;
use crate::engine::path_state::PathState;
use crate::history::{ApiInfo, Event, StoreId, StoreInfo};
use crate::scenario::{Request, SWEEP_STORE_NAME, Scope};

impl Planner {
    pub fn add_sweep_store(&mut self, scope: &Scope) -> StoreId {
        let id = StoreId::from_index(self.run.history().stores.len());
        self.run.recorder.append_event(Event::Store(StoreInfo {
            name: SWEEP_STORE_NAME.into(),
            line: self.run.scenario.api.line,
            scope: Some(scope.clone()),
            settle: 0,
        }));
        id
    }

    pub fn add_swept_path(
        &mut self,
        store: StoreId,
        name: &str,
        request: Request,
    ) -> Rc<PathState> {
        let request = Request {
            line: self.run.scenario.api.line,
            ..request
        };
        PathBuilder::for_existing_store(&self.run.recorder, store).add_swept_path(name, request)
    }

    pub fn record_api(&mut self, info: ApiInfo) {
        self.run.recorder.append_event(Event::Api(info));
    }
}
