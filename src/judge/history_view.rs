//! A read-only view of a history, with the indexes that the judge needs.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::outages::find_outages;
use super::removals::{RemovalLag, RemovalPolls};
use crate::canary::Marker;
use crate::history::{
    CanaryId, CaseId, History, Micros, Mutations, Operation, OperationRole, PathId, PrincipalId,
    Recall, ResponseClass, TransportError, measure_write_lags,
};
use crate::scenario::AcceptedFinding;

/// Repeated server errors in response to an attack are conclusive only if their probability by
/// chance is below this.
const MAX_CHANCE_ERROR_PROBABILITY: f64 = 1e-3;

pub struct HistoryView<'a> {
    pub history: &'a History,
    /// Sorted by start time.
    pub operations: Vec<&'a Operation>,
    pub canaries: HashMap<Marker, CanaryId>,
    pub removal_polls: RemovalPolls<'a>,
    /// Only the lags that exceed `settle`.
    pub removal_lags: BTreeMap<PathId, RemovalLag>,
    pub write_lags: HashMap<PathId, Micros>,
    /// Sorted by case.
    operations_by_case: Vec<(CaseId, &'a Operation)>,
    /// Required and optional controls, by path and caller.
    reads: HashMap<(PathId, PrincipalId), Vec<&'a Operation>>,
    /// For each path, the required controls of principals other than look-alikes.
    controls: Vec<Vec<&'a Operation>>,
    /// For each model path, the successful controls that measure its recall, in recorded order.
    recall_samples: Vec<Vec<(&'a Operation, CanaryId)>>,
    /// For each path, the fraction of legitimate requests that got a server error.
    server_error_rates: Vec<f64>,
    /// For each path, its outages in order.
    outages: Vec<Vec<Range<Micros>>>,
}

pub fn format_location(store: &str, path: &str) -> String {
    if store == path {
        store.to_owned()
    } else {
        format!("{store}/{path}")
    }
}

impl<'a> HistoryView<'a> {
    pub fn new(history: &'a History) -> Self {
        let mut operations: Vec<_> = history.operations.iter().collect();
        operations.sort_by_key(|operation| operation.start);
        let mut operations_by_case: Vec<_> = operations
            .iter()
            .filter_map(|operation| Some((operation.case?, *operation)))
            .collect();
        operations_by_case.sort_by_key(|(case, _)| *case);
        let mut reads: HashMap<_, Vec<_>> = HashMap::new();
        let mut controls = vec![Vec::new(); history.paths.len()];
        let mut legitimate_counts = vec![(0, 0); history.paths.len()];
        for &operation in &operations {
            if matches!(
                operation.role,
                OperationRole::Control(_) | OperationRole::OptionalControl(_)
            ) {
                reads
                    .entry((operation.path, operation.caller))
                    .or_default()
                    .push(operation);
            }
            if matches!(
                operation.role,
                OperationRole::Control(_) | OperationRole::Seed(_)
            ) && !history[operation.caller].is_lookalike
            {
                let (error_count, request_count) = &mut legitimate_counts[operation.path.index()];
                *error_count += operation.observation.server_error_count;
                *request_count += operation.observation.request_count;
                controls[operation.path.index()]
                    .extend(operation.role.get_requested_canary().map(|_| operation));
            }
        }
        let mut recall_samples = vec![Vec::new(); history.paths.len()];
        for read in &history.operations {
            if let OperationRole::Control(canary) | OperationRole::OptionalControl(canary) =
                read.role
                && history[read.path].is_model
                && read.case.is_none()
                && read.caller == history[canary].owner
                && !history[read.caller].is_lookalike
                && read.observation.class == ResponseClass::Success
            {
                recall_samples[read.path.index()].push((read, canary));
            }
        }
        let removal_polls = RemovalPolls::new(history, &operations);
        let mut view = Self {
            recall_samples,
            outages: Vec::new(),
            removal_lags: removal_polls.measure_lags(),
            removal_polls,
            write_lags: measure_write_lags(history),
            history,
            operations,
            canaries: history
                .canaries
                .iter()
                .map(|canary| canary.marker)
                .zip((0..).map(CanaryId))
                .collect(),
            operations_by_case,
            reads,
            controls,
            server_error_rates: legitimate_counts
                .iter()
                .map(|(error_count, request_count)| {
                    f64::from(*error_count) / f64::from(*request_count).max(1.0)
                })
                .collect(),
        };
        view.outages = view.find_all_outages();
        view
    }

    fn find_all_outages(&self) -> Vec<Vec<Range<Micros>>> {
        find_outages(self.history, &self.operations, |control, canary| {
            let reads = self.reads(control.path, control.caller).iter().copied();
            reads.filter(move |read| self.proves_readable(read, canary))
        })
    }

    /// The first outage of `path` that overlaps `span`.
    pub fn find_outage(&self, path: PathId, span: Range<Micros>) -> Option<Range<Micros>> {
        let overlaps = |outage: &&Range<Micros>| outage.start < span.end && span.start < outage.end;
        self.outages[path.index()].iter().find(overlaps).cloned()
    }

    pub fn iter_case_operations(
        &self,
        case: CaseId,
    ) -> impl Iterator<Item = &'a Operation> + Clone + '_ {
        let first = self
            .operations_by_case
            .partition_point(|(other, _)| *other < case);
        self.operations_by_case[first..]
            .iter()
            .take_while(move |(other, _)| *other == case)
            .map(|(_, operation)| *operation)
    }

    pub fn find_operation_by_start(&self, start: Micros) -> Option<&'a Operation> {
        let found = self
            .operations
            .binary_search_by_key(&start, |operation| operation.start);
        found.ok().map(|index| self.operations[index])
    }

    pub fn reads(&self, path: PathId, reader: PrincipalId) -> &[&'a Operation] {
        self.reads.get(&(path, reader)).map_or(&[], Vec::as_slice)
    }

    pub fn controls(&self, path: PathId) -> &[&'a Operation] {
        &self.controls[path.index()]
    }

    /// True if `path` is an operation that the scenario does not list.
    pub fn is_swept(&self, path: PathId) -> bool {
        (self.history.api.as_ref()).is_some_and(|api| api.store == self.history[path].store)
    }

    pub fn format_path(&self, path: PathId) -> String {
        let path = &self.history[path];
        format_location(&self.history[path.store].name, &path.name)
    }

    pub fn contains_canary(&self, operation: &Operation, canary: CanaryId) -> bool {
        operation
            .observation
            .contains_marker(self.history[canary].marker)
    }

    /// True if `operation` proves that its path returns `canary` to its audience.
    pub fn proves_readable(&self, operation: &Operation, canary: CanaryId) -> bool {
        let (path, requested) = (&self.history[operation.path], &self.history[canary]);
        let is_same_owner = |marker| {
            let other = self.canaries.get(marker).map(|other| &self.history[*other]);
            other.is_some_and(|other| {
                (other.owner, other.store) == (requested.owner, requested.store)
            })
        };
        let mut marker_matches = operation.observation.marker_matches.iter();
        operation.observation.class == ResponseClass::Success
            && (self.contains_canary(operation, canary)
                || path.lists_ids && operation.has_own_id
                || path.is_list
                    && marker_matches.any(|marker_match| is_same_owner(&marker_match.marker)))
    }

    /// True if `control` proves that its path returns the canary that it requested.
    pub fn is_passed(&self, control: &Operation) -> bool {
        (control.role.get_requested_canary())
            .is_some_and(|canary| self.proves_readable(control, canary))
    }

    /// True if the target processed the request, and the whole response was read.
    pub fn is_conclusive(&self, operation: &Operation) -> bool {
        let observation = &operation.observation;
        match observation.class {
            ResponseClass::Success | ResponseClass::Refused => true,
            ResponseClass::ServerError => {
                let chance_probability = self.server_error_rates[operation.path.index()]
                    .powi(observation.server_error_count as i32);
                observation.server_error_count > 1
                    && chance_probability < MAX_CHANCE_ERROR_PROBABILITY
            }
            // A response without the id that an accepted request gets is a refusal with status 200.
            ResponseClass::Failed(TransportError::MissingCapture(_)) => true,
            // A request without a valid token may be redirected to a login page on another host.
            ResponseClass::Failed(TransportError::UntrustedHost) => {
                operation.mutations.contains(Mutations::TOKEN)
            }
            ResponseClass::Failed(TransportError::LoginRefused) => {
                self.history[operation.caller].is_lookalike
            }
            ResponseClass::Failed(_) => false,
        }
    }

    /// The recall of the model on `path`, from the controls that ended before `time`.
    pub fn estimate_recall(&self, path: PathId, time: Micros) -> Recall {
        let mut recall = Recall::default();
        for (read, canary) in self.recall_samples[path.index()]
            .iter()
            .filter(|(read, _)| read.end < time)
        {
            recall.add_sample(
                self.contains_canary(read, *canary),
                read.role == OperationRole::Control(*canary),
            );
        }
        recall
    }

    /// True if `accept` had not expired when the run started.
    pub fn is_acceptance_active(&self, accept: &AcceptedFinding) -> bool {
        jiff::tz::Offset::UTC
            .to_datetime(self.history.run.started)
            .date()
            <= accept.until
    }
}
