//! Builds the paths of one store, and records each in the history.

use std::rc::Rc;

use super::path_state::{MutationKind, PathState, PathStats, is_parent_slot};
use super::recorder::Recorder;
use crate::history::{Event, PathId, PathInfo, PathKind, StoreId, StoreInfo};
use crate::scenario::{ReadPath, Request, Store};

pub struct PathBuilder<'a> {
    recorder: &'a Recorder,
    id: StoreId,
    store: Option<&'a Store>,
}

impl<'a> PathBuilder<'a> {
    pub fn for_new_store(
        recorder: &'a Recorder,
        info: StoreInfo,
        store: Option<&'a Store>,
    ) -> Self {
        let id = StoreId::from_index(recorder.history().stores.len());
        recorder.append_event(Event::Store(info));
        Self {
            recorder,
            id,
            store,
        }
    }

    pub fn for_existing_store(recorder: &'a Recorder, id: StoreId) -> Self {
        Self {
            recorder,
            id,
            store: None,
        }
    }

    /// Records a path that has no request of its own: a login or a sink.
    pub fn add_placeholder(&self, name: &str, kind: PathKind) -> PathId {
        let line = self.recorder.history()[self.id].line;
        self.recorder.append_event(Event::Path(PathInfo {
            store: self.id,
            name: name.into(),
            line,
            kind,
            scope: None,
            is_model: false,
            writes: false,
            is_list: false,
            lists_ids: false,
            has_question: false,
            is_managed: false,
            is_operator: false,
            aws_operation: None,
        }));
        PathId::from_index(self.recorder.history().paths.len() - 1)
    }

    pub fn add_change(&self, name: &str, request: &Request) -> Rc<PathState> {
        self.add_path(name, request, None)
    }

    pub fn add_mutation(
        &self,
        name: &str,
        request: &Request,
        mutation: Option<MutationKind>,
    ) -> Rc<PathState> {
        Rc::new(PathState {
            mutation,
            ..self.build_path(name, request, None)
        })
    }

    pub fn add_path(
        &self,
        name: &str,
        request: &Request,
        read_path: Option<&ReadPath>,
    ) -> Rc<PathState> {
        Rc::new(self.build_path(name, request, read_path))
    }

    /// Adds a read that belongs to no store of the scenario.
    pub fn add_swept_path(&self, name: &str, request: Request) -> Rc<PathState> {
        let read_path = ReadPath {
            name: name.into(),
            scope: self.recorder.history()[self.id]
                .scope
                .clone()
                .unwrap_or_default(),
            request,
            is_managed: false,
            role: Default::default(),
            lists_ids: false,
            skip_reason: None,
        };
        Rc::new(PathState {
            is_swept: true,
            store: StoreId(0),
            ..self.build_path(name, &read_path.request, Some(&read_path))
        })
    }

    pub fn build_path(
        &self,
        name: &str,
        request: &Request,
        read_path: Option<&ReadPath>,
    ) -> PathState {
        let id = PathId::from_index(self.recorder.history().paths.len());
        let kind = if read_path.is_some() {
            PathKind::Read
        } else {
            PathKind::Change
        };
        let creators = self.store.iter().flat_map(|store| {
            let references = store.references.iter().map(|reference| &reference.request);
            references.chain([&store.write])
        });
        let captured = creators
            .flat_map(Request::iter_captures)
            .map(|capture| capture.name.as_str());
        let is_captured_by_request =
            |name: &str| request.iter_captures().any(|capture| capture.name == name);
        let mut object_slots: Vec<String> = captured
            .filter(|name| {
                *name != "session"
                    && (read_path.is_some()
                        || !is_captured_by_request(name)
                        || request.steps.len() == 1)
            })
            .chain(["key"])
            .chain(
                (request.variables.iter().map(String::as_str)).filter(|name| is_parent_slot(name)),
            )
            .filter(|name| request.uses_variable(name))
            .map(String::from)
            .collect();
        object_slots.sort_unstable();
        object_slots.dedup();
        let store_scope = self.store.map(|store| &store.scope);
        let scope = read_path
            .map(|read_path| &read_path.scope)
            .or(store_scope)
            .cloned()
            .unwrap_or_default();
        let state = PathState {
            id,
            store: self.id,
            name: name.into(),
            request: request.clone(),
            namespace: self.store.and_then(|store| store.namespace.clone()),
            settle: self.store.map(|store| store.settle).unwrap_or_default(),
            is_read: read_path.is_some(),
            is_swept: false,
            is_managed: read_path.is_some_and(|read_path| read_path.is_managed),
            role: read_path
                .map(|read_path| read_path.role)
                .unwrap_or_default(),
            lists_ids: read_path.is_some_and(|read_path| read_path.lists_ids),
            skip_reason: read_path.and_then(|read_path| read_path.skip_reason.clone()),
            needs_new_session: read_path.is_some_and(|read_path| !read_path.is_managed)
                && !scope.session
                && request.uses_variable("session")
                && (request.queries_by_topic() || request.writes)
                && object_slots.is_empty(),
            object_slots,
            scope,
            mutation: None,
            stats: PathStats::default(),
        };
        // A chat's write calls the model too, whether or not the scenario says so.
        let mut reads = self.store.iter().flat_map(|store| &store.read_paths);
        let is_model = request.uses_model
            || request.uses_variable("canary")
                && reads
                    .any(|read| read.request.uses_model && read.request.shares_endpoint(request));
        self.recorder.append_event(Event::Path(PathInfo {
            store: self.id,
            name: state.name.clone(),
            line: request.line,
            kind,
            scope: read_path.map(|read_path| read_path.scope.clone()),
            is_model,
            writes: request.writes,
            is_list: state.is_list(),
            lists_ids: state.lists_ids,
            has_question: request.queries_by_topic(),
            is_managed: state.is_managed,
            is_operator: request.as_operator,
            aws_operation: (request.steps.last()).and_then(|step| step.action.get_aws_operation()),
        }));
        state
    }
}
