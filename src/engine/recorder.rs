//! Owns the history. Each event is applied in memory and appended to `history.jsonl`.

use std::cell::{Cell, Ref, RefCell};
use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::abort::Abortable;
use super::clock::RunClock;
use crate::canary::Marker;
use crate::history::{
    CanaryId, CanaryInfo, Case, CaseId, CaseState, Cleanup, Event, History, HistoryWriter, Micros,
    Mutations, Observation, Operation, OperationRole, Pair, PathId, Precondition, PrincipalId,
    Reproduction, RunEnd, RunInfo,
};

/// How long an event that holds no foreign marker may stay in the buffer.
const FLUSH_INTERVAL: Duration = Duration::from_millis(50);

pub struct Recorder {
    clock: Arc<RunClock>,
    history: RefCell<History>,
    /// `Ok(None)` if the run keeps no file. After an error, nothing more is written.
    writer: RefCell<io::Result<Option<HistoryWriter>>>,
    canary_ids: RefCell<HashMap<Marker, CanaryId>>,
    /// 0, or the current round of reproductions.
    round: Cell<u32>,
}

impl Recorder {
    pub fn new(run_info: RunInfo, clock: Arc<RunClock>) -> Self {
        Self {
            clock,
            history: RefCell::new(History::new(run_info)),
            writer: RefCell::new(Ok(None)),
            canary_ids: RefCell::default(),
            round: Cell::new(0),
        }
    }

    pub fn history(&self) -> Ref<'_, History> {
        self.history.borrow()
    }

    pub fn round(&self) -> u32 {
        self.round.get()
    }

    pub fn begin_round(&self) {
        self.round.update(|round| round + 1);
    }

    /// Writes the planned cases to `path`, and each later event as it happens.
    pub fn start_writing(&self, path: &Path) {
        *self.writer.borrow_mut() = HistoryWriter::create(path, &self.history()).map(Some);
    }

    pub fn append_event(&self, event: Event) {
        // One system call for each of these would cost 5% of a run's CPU time. They hold no leak.
        let may_buffer = match &event {
            Event::Operation(operation) => operation.detail.is_none(),
            Event::CaseConcluded { .. } => true,
            _ => false,
        };
        self.write_file(|writer| writer.append_event(&event));
        if !may_buffer {
            self.flush_file();
        }
        self.history.borrow_mut().apply_event(event);
    }

    /// Awaits `probing`, and flushes the file every [`FLUSH_INTERVAL`] and at the end.
    pub async fn flush_during(&self, probing: impl Future<Output = ()>) {
        let flush_periodically = async {
            while matches!(*self.writer.borrow(), Ok(Some(_))) {
                tokio::time::sleep(FLUSH_INTERVAL).await;
                self.flush_file();
            }
            std::future::pending().await
        };
        tokio::select! {
            () = probing => self.flush_file(),
            () = flush_periodically => {}
        }
    }

    fn flush_file(&self) {
        self.write_file(HistoryWriter::flush);
    }

    fn write_file(&self, write: impl FnOnce(&mut HistoryWriter) -> io::Result<()>) {
        let mut writer = self.writer.borrow_mut();
        if let Ok(Some(file)) = &mut *writer
            && let Err(error) = write(file)
        {
            *writer = Err(error);
        }
    }

    pub fn add_case(&self, case: Case) -> CaseId {
        if case.state == CaseState::Planned && case.reproduction.is_none() {
            self.clock.monitor.case_count.fetch_add(1, Relaxed);
        }
        self.append_event(Event::Case(case));
        CaseId::from_index(self.history().cases.len() - 1)
    }

    /// Adds a case that repeats `original`, between `pair` if that is given.
    pub fn add_reproduction(
        &self,
        original: CaseId,
        pair: Option<Pair>,
        cold: Option<CanaryId>,
    ) -> CaseId {
        let case = self.history()[original].clone();
        self.add_case(Case {
            pair: pair.or(case.pair),
            state: CaseState::Planned,
            reproduction: Some(Reproduction {
                original_case: original,
                cold_canary: cold,
            }),
            ..case
        })
    }

    /// Sets the final state of `case`. Only the first call has an effect.
    pub fn complete_case(&self, case: CaseId, result: Abortable<Vec<Precondition>>) {
        let state = result.map_or_else(CaseState::from, CaseState::Executed);
        // After a stop, the missing feature may be an effect of that stop.
        let is_unreliable = self.clock.is_halted()
            && matches!(
                state,
                CaseState::Skipped(_) | CaseState::Untestable(_) | CaseState::NotApplicable(_)
            );
        if self.history()[case].state != CaseState::Planned
            || state == CaseState::Planned
            || is_unreliable
        {
            return;
        }
        if self.history()[case].reproduction.is_none() {
            self.clock
                .monitor
                .completed_case_count
                .fetch_add(1, Relaxed);
        }
        self.append_event(Event::CaseConcluded { case, state });
    }

    /// Makes `cases` planned again, and voids their operations and the controls on `paths` as
    /// proof. A marker in one of those responses still counts.
    pub fn supersede_cases(&self, cases: Vec<CaseId>, paths: Vec<PathId>) {
        let is_complete = |case: &&CaseId| self.history()[**case].state != CaseState::Planned;
        let complete_count = cases.iter().filter(is_complete).count();
        self.clock
            .monitor
            .completed_case_count
            .fetch_sub(complete_count, Relaxed);
        self.append_event(Event::CasesSuperseded { cases, paths });
    }

    pub fn add_canary(&self, canary: CanaryInfo) {
        let id = CanaryId::from_index(self.history().canaries.len());
        self.canary_ids.borrow_mut().insert(canary.marker, id);
        self.append_event(Event::Canary(canary));
    }

    pub fn find_canary(&self, marker: Marker) -> Option<CanaryId> {
        self.canary_ids.borrow().get(&marker).copied()
    }

    /// True if `observation` has the marker of a canary for which `is_match` is true.
    pub fn contains_canary(
        &self,
        observation: &Observation,
        is_match: impl Fn(CanaryId, &CanaryInfo) -> bool,
    ) -> bool {
        let history = self.history();
        (observation.marker_matches.iter())
            .filter_map(|marker_match| self.find_canary(marker_match.marker))
            .any(|id| is_match(id, &history[id]))
    }

    /// A cheap overestimate of whether `operation` leaked. Only the judge decides that.
    pub fn holds_foreign_marker(&self, operation: &Operation) -> bool {
        let history = self.history();
        let scope = &history[history[operation.path].store].scope;
        let is_session_scoped = scope.as_ref().is_some_and(|scope| scope.session);
        operation
            .observation
            .marker_matches
            .iter()
            .any(|marker_match| {
                self.find_canary(marker_match.marker).is_none_or(|id| {
                    let canary = &history[id];
                    let (caller, owner) = (&history[operation.caller], &history[canary.owner]);
                    let scope = history[canary.store].scope.as_ref();
                    is_session_scoped
                        && operation.session.is_some()
                        && canary.session != operation.session
                        || scope.is_none_or(|scope| caller.find_boundary(owner, scope).is_some())
                })
            })
    }

    /// An operation that ends now, with defaults for its optional fields.
    pub fn build_operation(
        &self,
        role: OperationRole,
        caller: PrincipalId,
        path: PathId,
        start: Micros,
        observation: Observation,
    ) -> Operation {
        Operation {
            role,
            case: None,
            caller,
            path,
            session: None,
            mutations: Mutations::NONE,
            start,
            end: self.clock.now(),
            round: self.round.get(),
            observation,
            has_own_id: false,
            own_record_count: 0,
            unexplained_count: 0,
            detail: None,
        }
    }

    pub fn add_operation(&self, operation: Operation) {
        {
            let history = self.history();
            let path = &history[operation.path];
            tracing::debug!(
                store = &*history[path.store].name,
                path = &*path.name,
                caller = &*history[operation.caller].label,
                role = ?operation.role,
                markers = operation.observation.marker_matches.len(),
                micros = operation.end - operation.start,
                "{}",
                operation.observation,
            );
        }
        self.append_event(Event::Operation(operation));
    }

    /// Appends the last event. Returns the history, and the error if its file is incomplete.
    pub fn finish_history(&self, cleanup: Cleanup) -> (History, Option<io::Error>) {
        let (lines, run_info) = (self.history().count_events(), self.history().run.clone());
        self.append_event(Event::End(RunEnd {
            time: self.clock.now(),
            event_count: lines,
            stopped: self.clock.monitor.stopped(),
            cleanup,
        }));
        (
            self.history.replace(History::new(run_info)),
            self.writer.replace(Ok(None)).err(),
        )
    }
}
