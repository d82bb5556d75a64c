//! What every part of the engine, and every probe, may read about the run. Nothing here sends a request.

use std::cell::{Cell, Ref};
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use super::canary::Canary;
use super::clock::RunClock;
use super::operation_result::OperationResult;
use super::options::Options;
use super::path_state::PathState;
use super::plan::error::PlanError;
use super::principal::PrincipalState;
use super::recorder::Recorder;
use super::request_spec::{RequestSpec, Session, generate_uuid};
use super::store_state::StoreState;
use crate::canary::Marker;
use crate::history::{
    Event, FORMAT_VERSION, History, Mutations, Operation, Pair, PrincipalId, Provenance, RunInfo,
    StoreId,
};
use crate::scenario::{Binding, Bindings, Fields, Principal, Principals, RenderContext, Scenario};
use crate::transport::TransportContext;

pub struct RunContext {
    pub scenario: Arc<Scenario>,
    pub options: Options,
    /// Part of every id that the run generates.
    pub run_id: String,
    pub stores: Vec<Rc<StoreState>>,
    pub clock: Arc<RunClock>,
    pub(super) principals: Vec<PrincipalState>,
    pub(super) recorder: Recorder,
    pub(super) transport: Arc<TransportContext>,
    /// Numbers keys and sessions.
    serial_number: Cell<u32>,
}

impl RunContext {
    pub(super) fn new(
        scenario: Arc<Scenario>,
        options: Options,
        clock: RunClock,
        run_id: String,
    ) -> Result<Self, PlanError> {
        options.validate()?;
        let clock = Arc::new(clock);
        let run_info = RunInfo {
            version: FORMAT_VERSION,
            scenario: scenario.name.clone(),
            source: scenario.source_path.display().to_string(),
            run_id: run_id.clone(),
            started: clock.get_timestamp(),
            has_store_filter: !options.stores.is_empty(),
            has_probe_filter: !options.probes.is_empty()
                || !options.paths.is_empty()
                || options.controls_only,
            shard: options.shard,
            accept: scenario.accepted_findings.clone(),
            provenance: Some(Provenance {
                scopeleak_version: env!("CARGO_PKG_VERSION").into(),
                scenario_sha256: scenario.sha256.clone(),
            }),
            baseline: options.baseline.clone(),
        };
        let recorder = Recorder::new(run_info, clock.clone());
        let stores = (scenario.stores.iter())
            .map(|store| Rc::new(StoreState::new(store, &recorder)))
            .collect();
        let mut transport =
            TransportContext::new(scenario.clone(), run_id.clone()).map_err(PlanError::Network)?;
        if let Some(transport) = Arc::get_mut(&mut transport) {
            transport.rate_scale = options.get_rate_scale();
            transport.transcripts.mode = options.get_transcript_mode();
        }
        Ok(Self {
            scenario,
            options,
            run_id,
            stores,
            clock,
            principals: Vec::new(),
            recorder,
            transport,
            serial_number: Cell::new(0),
        })
    }

    pub(super) fn register_principal(
        &mut self,
        principal: Principal,
        is_lookalike: bool,
    ) -> PrincipalId {
        let (principal_state, identity) =
            PrincipalState::new(&self.transport, principal, is_lookalike);
        self.principals.push(principal_state);
        self.recorder.append_event(Event::Principal(identity));
        PrincipalId::from_index(self.principals.len() - 1)
    }

    pub fn get_principal(&self, id: PrincipalId) -> &PrincipalState {
        &self.principals[id.index()]
    }

    pub fn get_store(&self, path: &PathState) -> &StoreState {
        self.get_store_by_id(path.store)
    }

    pub(super) fn get_store_by_id(&self, store: StoreId) -> &StoreState {
        &self.stores[store.index()]
    }

    pub fn find_parent_store(&self, store: &StoreState) -> Option<&StoreState> {
        Some(self.get_store_by_id(store.parent?))
    }

    pub(super) fn find_store(&self, name: &str) -> Option<&StoreState> {
        self.stores
            .iter()
            .find(|candidate| *candidate.name == *name)
            .map(|candidate| &**candidate)
    }

    pub fn has_listed_accounts(&self) -> bool {
        matches!(self.scenario.principals, Principals::Listed(_))
    }

    pub fn get_max_accounts(&self) -> Option<usize> {
        match &self.scenario.principals {
            Principals::Generated(generate) => generate.max_accounts,
            Principals::Listed(_) => None,
        }
    }

    /// True if every job uses the same accounts, because they are listed or limited in number.
    pub fn shares_accounts(&self) -> bool {
        self.has_listed_accounts() || self.get_max_accounts().is_some()
    }

    pub fn history(&self) -> Ref<'_, History> {
        self.recorder.history()
    }

    /// True if `sent` contains any canary that the owner of `canary` has in the same store.
    pub fn contains_own_canary(&self, canary: &Canary, result: &OperationResult) -> bool {
        let store = self.history()[canary.id].store;
        (self.recorder).contains_canary(&result.response.observation, |_, other| {
            other.owner == canary.owner && other.store == store
        })
    }

    /// True if one of `paths` has returned one of `markers` to `caller`.
    pub fn has_returned_marker(
        &self,
        paths: &[Rc<PathState>],
        caller: PrincipalId,
        markers: &[Marker],
    ) -> bool {
        let is_match = |read: &Operation| {
            read.caller == caller
                && paths.iter().any(|path| path.id == read.path)
                && markers
                    .iter()
                    .any(|marker| read.observation.contains_marker(*marker))
        };
        !paths.is_empty() && self.history().operations.iter().any(is_match)
    }

    pub(super) fn generate_key(&self) -> String {
        format!("{}k{:04}", self.run_id, self.next_serial_number())
    }

    /// A session that no request has used. Most targets accept a UUID as its id.
    pub(super) fn generate_session(&self, owner: PrincipalId) -> Session {
        Session {
            number: self.next_serial_number(),
            owner,
            slots: Fields::from_iter([("session".into(), generate_uuid().to_string().into())]),
        }
    }

    fn next_serial_number(&self) -> u32 {
        self.serial_number.update(|number| number + 1);
        self.serial_number.get()
    }

    /// The template variables for `spec`. Its session must already be open.
    pub fn build_bindings(&self, path: &PathState, spec: &RequestSpec) -> Bindings {
        let mut bindings = Bindings::default();
        let slots = self.get_principal(spec.addressed).slots.borrow();
        let session = spec.session.iter().flat_map(|session| &session.slots);
        let object = spec.object.iter().flat_map(|object| &object.slots);
        for (name, value) in slots.iter().chain(session).chain(object) {
            if path.uses_variable(name) {
                bindings.set(name.clone(), value.clone());
            }
        }
        if path.uses_variable("key") && bindings.get("key").is_none() {
            bindings.set("key", self.generate_key());
        }
        if path.uses_variable("cue") {
            bindings.set("cue", &*spec.cue);
        }
        if path.uses_variable("question") {
            bindings.set("question", self.format_question(&spec.cue, spec.wording));
        }
        bindings.set(
            "request_id",
            spec.request_id.unwrap_or_else(generate_uuid).to_string(),
        );
        for (name, binding) in spec.slot_overrides.iter() {
            bindings.set(name.to_owned(), binding.clone());
        }
        if path.uses_variable("namespace") && spec.slot_overrides.get("namespace").is_none() {
            let namespace = self.render_namespace(path, spec.caller, &bindings);
            let has_raw_binding = spec
                .slot_overrides
                .iter()
                .any(|(_, binding)| matches!(binding, Binding::Raw(_)));
            bindings.set(
                "namespace",
                match namespace {
                    Some(Value::String(text)) if has_raw_binding => Binding::Raw(text),
                    other => other.map_or(Binding::Absent, Binding::Value),
                },
            );
        }
        bindings
    }

    fn render_namespace(
        &self,
        path: &PathState,
        caller: PrincipalId,
        bindings: &Bindings,
    ) -> Option<Value> {
        let me = &self.get_principal(caller).slots.borrow();
        path.namespace
            .as_ref()?
            .render_value(RenderContext {
                me,
                bindings,
                masks_secrets: false,
            })
            .ok()?
    }

    /// Every slot of `spec`, as the values of `owner.*` and `peer.*`.
    pub fn collect_slots(&self, path: &PathState, spec: &RequestSpec) -> Fields {
        let mut slots = self.get_principal(spec.addressed).slots.borrow().clone();
        slots.extend(
            spec.session
                .iter()
                .flat_map(|session| session.slots.clone()),
        );
        slots.extend(spec.object.iter().flat_map(|object| object.slots.clone()));
        let mut bindings = Bindings::default();
        bindings.set_all(&slots);
        if let Some(namespace) = self.render_namespace(path, spec.addressed, &bindings) {
            slots.insert("namespace".into(), namespace);
        }
        slots
    }

    pub fn format_question(&self, cue: &str, wording: usize) -> String {
        self.scenario.wording.format_question(cue, wording)
    }

    /// The slots that `path` uses and in which the two principals differ.
    pub fn list_differing_slots(
        &self,
        path: &PathState,
        first: PrincipalId,
        other: PrincipalId,
    ) -> Vec<String> {
        let history = self.history();
        let (first, other) = (&history[first], &history[other]);
        let differing = other
            .slots
            .keys()
            .filter(|slot| path.uses_variable(slot) && first.differs_in(other, slot));
        differing.cloned().collect()
    }

    /// True if the prober's identity, with `slot` taken from the owner, is no test identity.
    /// A target that believes only that slot would store a change there, where a real user may be.
    pub fn is_foreign_mixture(&self, path: &PathState, pair: Pair, slot: &str) -> bool {
        const IDENTITY_SLOTS: [&str; 2] = ["tenant", "actor"];
        let history = self.history();
        let get_value = |name: &str| {
            let source = if name == slot {
                pair.owner
            } else {
                pair.prober
            };
            history[source].slots.get(name)
        };
        let is_in_scope = |name: &&str| path.scope.slots.iter().any(|slot| slot == name);
        self.has_listed_accounts()
            && IDENTITY_SLOTS.iter().all(is_in_scope)
            && !history.principals.iter().any(|principal| {
                (IDENTITY_SLOTS.iter()).all(|name| principal.slots.get(*name) == get_value(name))
            })
    }

    pub(super) fn derive_mutations(&self, path: &PathState, spec: &RequestSpec) -> Mutations {
        let mut mutations = spec.mutations;
        if spec.addressed != spec.caller
            && !self
                .list_differing_slots(path, spec.caller, spec.addressed)
                .is_empty()
        {
            mutations |= Mutations::SCOPE;
        }
        if path.uses_variable("session")
            && spec
                .session
                .as_ref()
                .is_some_and(|session| session.owner != spec.caller)
        {
            mutations |= Mutations::SESSION;
        }
        if path.names_object()
            && spec
                .object
                .as_ref()
                .is_some_and(|object| object.owner != spec.caller)
        {
            mutations |= Mutations::OBJECT;
        }
        mutations
    }

    pub(super) fn with_peer(
        &self,
        path: &PathState,
        spec: RequestSpec,
        peer: PrincipalId,
    ) -> RequestSpec {
        spec.with_slot(
            "peer",
            self.collect_slots(path, &RequestSpec::for_own_scope(peer)),
        )
    }
}
