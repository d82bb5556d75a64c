//! The work that the probes have planned.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use crate::engine::path_state::PathState;
use crate::engine::run_context::RunContext;
use crate::engine::scheduler::connections::Connections;
use crate::engine::scheduler::job::Job;
use crate::engine::scheduler::read_case::{ReadCase, Variant};
use crate::history::{Case, CaseState, Operation, Pair, PrincipalId, ProbeId};

#[derive(Default)]
pub struct Plan {
    pub read_cases: Vec<ReadCase>,
    pub jobs: Vec<Job>,
    pub fallbacks: Vec<Fallback>,
    /// The fallbacks that the run needed.
    fallback_cases: RefCell<Vec<ReadCase>>,
}

/// A read case that is added only if `path` works, but never returns the canary of `trigger`.
pub struct Fallback {
    pub trigger: PrincipalId,
    pub probe: ProbeId,
    pub variant: Rc<Variant>,
    pub path: Rc<PathState>,
    pub pair: Pair,
    pub reference: PrincipalId,
}

impl Plan {
    /// The planned and the added read cases that satisfy `is_match`.
    pub fn list_read_cases(&self, is_match: impl Fn(&ReadCase) -> bool) -> Vec<ReadCase> {
        let fallback_cases = self.fallback_cases.borrow();
        let read_cases = self.read_cases.iter().chain(&*fallback_cases);
        read_cases.filter(|case| is_match(case)).cloned().collect()
    }

    /// Records and returns a case for each fallback that is needed. Call it once, after the
    /// controls of the triggers.
    pub fn add_fallback_cases(&self, run: &RunContext) -> Vec<ReadCase> {
        let has_own_canary = |read: &&Operation| {
            read.has_own_id
                || (run.recorder)
                    .contains_canary(&read.observation, |_, canary| canary.owner == read.caller)
        };
        let readable: HashSet<_> = (run.history().operations.iter())
            .filter(|read| run.get_principal(read.caller).is_lookalike)
            .filter(has_own_canary)
            .map(|read| (read.caller, read.path))
            .collect();
        let is_needed = |fallback: &&Fallback| {
            fallback.path.stats.has_passed_control.get()
                && !readable.contains(&(fallback.trigger, fallback.path.id))
                && !run.clock.is_halted()
        };
        let add_case = |fallback: &Fallback| ReadCase {
            case: run.recorder.add_case(Case {
                probe: fallback.probe,
                variant: fallback.variant.name.clone(),
                path: fallback.path.id,
                pair: Some(fallback.pair),
                state: CaseState::Planned,
                reproduction: None,
            }),
            path: fallback.path.clone(),
            pair: fallback.pair,
            reference: fallback.reference,
            variant: fallback.variant.clone(),
            connections: Connections::Pooled,
        };
        let cases: Vec<_> = (self.fallbacks.iter().filter(is_needed).map(add_case)).collect();
        self.fallback_cases.borrow_mut().clone_from(&cases);
        cases
    }
}
