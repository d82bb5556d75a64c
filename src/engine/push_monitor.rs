//! Keeps each principal's last WebSocket open, and records the markers that are pushed to it.
//!
//! A principal's connection is closed before it opens another, since a target may limit connections
//! per user, and before it changes anything, since a target may save a session when it ends.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use futures_util::future::join_all;

use super::derived_evidence::labels::{LabelQuery, LabelResolver};
use super::evidence::EvidenceCollector;
use super::operation_result::OperationResult;
use super::path_state::PathState;
use super::request_spec::RequestSpec;
use super::run_context::RunContext;
use crate::history::{
    CaseId, Observation, Operation, OperationRole, PrincipalId, ResponseClass, TransportError,
};
use crate::transport::{CallResult, OpenConnection, read_pushed_messages};

/// Each holds a file descriptor, and up to 1 MB.
const MAX_OPEN_CONNECTIONS: usize = 64;

/// A connection, with the request that opened it.
struct Listener {
    connection: OpenConnection,
    path: Rc<PathState>,
    spec: RequestSpec,
    operation: Operation,
}

pub struct PushMonitor {
    run: Rc<RunContext>,
    evidence: EvidenceCollector,
    labels: Rc<LabelResolver>,
    listeners: RefCell<HashMap<PrincipalId, Vec<Listener>>>,
}

impl PushMonitor {
    pub fn new(run: Rc<RunContext>, labels: Rc<LabelResolver>) -> Self {
        Self {
            evidence: EvidenceCollector::new(run.clone()),
            labels,
            listeners: RefCell::default(),
            run,
        }
    }

    /// Takes the connection that `operation` has left open in `response`.
    pub fn keep_connection(
        &self,
        path: &PathState,
        spec: &RequestSpec,
        operation: &Operation,
        response: &mut CallResult,
    ) {
        let is_unclaimed = |_: &mut _| !spec.overrides.keeps_connection;
        let Some(connection) = response.open_connection.take_if(is_unclaimed) else {
            return;
        };
        let mut listeners = self.listeners.borrow_mut();
        let open_count: usize = listeners.values().map(Vec::len).sum();
        if open_count >= MAX_OPEN_CONNECTIONS || self.run.clock.is_cleaning() {
            return;
        }
        let mut paths = self.run.stores.iter().flat_map(|store| {
            let changes = store.changes.iter().map(|(_, change)| change);
            store.reads.iter().chain(changes).chain(&store.open)
        });
        if let Some(path) = paths.find(|candidate| candidate.id == path.id) {
            listeners.entry(spec.caller).or_default().push(Listener {
                connection,
                path: path.clone(),
                spec: spec.clone(),
                operation: operation.clone(),
            });
        }
    }

    /// Closes the connections of `caller` that would affect its request on `path`.
    pub async fn close_conflicting_connections(&self, caller: PrincipalId, path: &PathState) {
        if self.listeners.borrow().is_empty()
            || path.is_read
                && !path
                    .request
                    .steps
                    .iter()
                    .any(|step| step.action.is_websocket())
        {
            return;
        }
        let listeners = self.listeners.borrow_mut().remove(&caller);
        self.close_listeners(listeners.into_iter().flatten()).await;
    }

    pub async fn close_all_connections(&self) {
        let listeners = self.listeners.take().into_values().flatten();
        self.close_listeners(listeners).await;
    }

    /// Closes a connection that a job has kept, and records what it received as an operation at the
    /// present time. A target may refuse an attack by closing its connection.
    pub async fn record_pushes(
        &self,
        path: &PathState,
        spec: &RequestSpec,
        request: OperationResult,
        role: OperationRole,
        case: Option<CaseId>,
    ) -> Observation {
        let start = self.run.clock.now();
        let mut observation = match request.response.open_connection {
            Some(connection) => self.read_pushes(connection, path, spec).await,
            None => Observation::from_error(TransportError::Truncated),
        };
        if !request.mutations.is_empty()
            && observation.class == ResponseClass::Failed(TransportError::Truncated)
        {
            observation.class = ResponseClass::Refused;
        }
        self.add_operation(
            path,
            spec,
            Operation {
                case,
                mutations: request.mutations,
                ..(self.run.recorder).build_operation(
                    role,
                    spec.caller,
                    path.id,
                    start,
                    observation.clone(),
                )
            },
        );
        observation
    }

    async fn close_listeners(&self, listeners: impl Iterator<Item = Listener>) {
        join_all(listeners.map(|listener| self.close_listener(listener))).await;
    }

    async fn close_listener(&self, listener: Listener) {
        let (request, recorder) = (listener.operation, &self.run.recorder);
        let observation = self
            .read_pushes(listener.connection, &listener.path, &listener.spec)
            .await;
        // It has no session: a server may send a user's events to all of that user's connections.
        let operation = Operation {
            case: request.case,
            mutations: request.mutations,
            ..recorder.build_operation(
                OperationRole::Auxiliary,
                request.caller,
                request.path,
                request.end,
                observation,
            )
        };
        if recorder.holds_foreign_marker(&operation) {
            self.add_operation(&listener.path, &listener.spec, operation);
        }
    }

    async fn read_pushes(
        &self,
        connection: OpenConnection,
        path: &PathState,
        spec: &RequestSpec,
    ) -> Observation {
        let mut observation = read_pushed_messages(&self.run.transport, connection).await;
        let query = LabelQuery {
            caller: spec.caller,
            path: path.id,
            sent_labels: &[],
            checks_retention: false,
        };
        self.labels.resolve_response(&mut observation, &query);
        observation
    }

    fn add_operation(&self, path: &PathState, spec: &RequestSpec, mut operation: Operation) {
        (self.evidence).add_evidence(
            &mut operation,
            path,
            spec,
            &CallResult::default(),
            Vec::new(),
        );
        self.run.recorder.add_operation(operation);
    }
}
