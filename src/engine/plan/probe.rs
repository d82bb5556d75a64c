//! What a probe implements.

use std::rc::Rc;

use super::planner::Planner;
use crate::engine::path_state::PathState;
use crate::engine::store_state::StoreState;
use crate::history::ProbeId;

/// One kind of attack.
pub trait Probe {
    fn id(&self) -> ProbeId;

    /// Adds the read cases for one path.
    fn plan_read_cases(&self, _planner: &mut Planner, _path: &Rc<PathState>) {}

    /// Adds the read cases that are planned across all paths.
    fn plan_global_read_cases(&self, _planner: &mut Planner) {}

    /// Adds the jobs for one store, and the cases that are skipped there.
    fn plan_jobs(&self, _planner: &mut Planner, _store: &Rc<StoreState>) {}

    /// Adds the jobs that belong to no store.
    fn plan_global_jobs(&self, _planner: &mut Planner) {}

    /// Records what a report needs from a probe whose jobs this run does not have.
    fn plan_without_jobs(&self, _planner: &mut Planner) {}
}
