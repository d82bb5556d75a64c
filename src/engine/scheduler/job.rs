//! Cases that need their own canaries or their own order of requests.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;

use super::barrier::Barrier;
use super::job_context::JobContext;
use crate::engine::abort::Abortable;
use crate::engine::job_group::JobGroup;
use crate::engine::services::Services;
use crate::history::CaseId;

type JobScript = dyn for<'a> Fn(&'a JobContext) -> LocalBoxFuture<'a, Abortable>;

pub struct Job {
    pub group: JobGroup,
    pub cases: Vec<CaseId>,
    /// The script can run any one of its cases alone, with fewer canaries.
    pub is_divisible: bool,
    script: Box<JobScript>,
}

impl Job {
    pub fn new(
        group: JobGroup,
        cases: Vec<CaseId>,
        script: impl AsyncFn(&JobContext) -> Abortable + 'static,
    ) -> Self {
        let script = Rc::new(script);
        Self {
            group,
            cases,
            is_divisible: false,
            script: Box::new(move |context| {
                let script = script.clone();
                Box::pin(async move { script(context).await })
            }),
        }
    }

    /// Joins `barrier` at once, and returns the job's future. `resolve_case` maps each planned case
    /// to the one under which it is recorded.
    pub fn start<'a>(
        &'a self,
        services: Services,
        barrier: &Rc<Barrier>,
        resolve_case: impl Fn(CaseId) -> CaseId,
    ) -> LocalBoxFuture<'a, ()> {
        self.start_cases(&self.cases, services, barrier, resolve_case)
    }

    /// The sets of cases that can run on their own.
    pub fn iter_parts(&self) -> impl Iterator<Item = &[CaseId]> {
        self.cases.chunks(if self.is_divisible {
            1
        } else {
            self.cases.len()
        })
    }

    /// Like [`Self::start`], for one of the job's parts.
    pub fn start_cases<'a>(
        &'a self,
        part: &'a [CaseId],
        services: Services,
        barrier: &Rc<Barrier>,
        resolve_case: impl Fn(CaseId) -> CaseId,
    ) -> LocalBoxFuture<'a, ()> {
        let cases = part.iter().map(|case| (*case, resolve_case(*case)));
        let context = JobContext::new(services, barrier, cases.collect());
        Box::pin(async move {
            if let Err(abort) = (self.script)(&context).await {
                for case in part {
                    context.complete_case(*case, Err(abort.clone()));
                }
            }
        })
    }
}
