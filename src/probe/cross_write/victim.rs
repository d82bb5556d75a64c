//! The owner's canary that a change targets.

use std::rc::Rc;

use crate::engine::{Canary, JobContext, PathState};

pub struct Victim {
    pub canary: Rc<Canary>,
    /// The paths that returned it before the attack.
    pub readable_paths: Vec<Rc<PathState>>,
}

impl Victim {
    /// Why a case is skipped if `readable_paths` is empty.
    pub const UNREADABLE: &str =
        "detecting data loss needs a read path that returns the canary without a model: add one";

    /// Call it while no write is in progress, after a control of `canary` on each of `paths`.
    pub async fn read_baseline(
        job: &JobContext,
        canary: Rc<Canary>,
        paths: &[Rc<PathState>],
    ) -> Self {
        let mut readable_paths = Vec::new();
        for path in paths {
            // Newer canaries may have evicted it from a list.
            let is_listed = path.is_list()
                && (job.controls.send_control(&canary, path).await)
                    .is_ok_and(|result| result.response.observation.contains_marker(canary.marker));
            if is_listed || !path.is_list() && canary.find_control(path).is_some() {
                readable_paths.push(path.clone());
            }
        }
        Self {
            canary,
            readable_paths,
        }
    }
}
