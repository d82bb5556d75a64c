//! What a probe uses to add its cases and to select their principals. It sends nothing.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::contents::{Fallback, Plan};
use super::pairing::PairSelection;
use super::path_selection::is_probed_on;
use crate::engine::abort::Abortable;
use crate::engine::clock::to_micros;
use crate::engine::job_group::JobGroup;
use crate::engine::path_builder::PathBuilder;
use crate::engine::path_state::PathState;
use crate::engine::principal::{create_disposable_principal, find_forbidden_id, generate_id};
use crate::engine::run_context::RunContext;
use crate::engine::scheduler::connections::{Connections, REPLICA_COUNT};
use crate::engine::scheduler::job::Job;
use crate::engine::scheduler::job_context::JobContext;
use crate::engine::scheduler::read_case::{ReadCase, Variant};
use crate::engine::store_state::StoreState;
use crate::history::{
    Case, CaseId, CaseState, Pair, PathId, PathKind, PrincipalId, ProbeId, StoreInfo,
};
use crate::scenario::{Fields, PrincipalGeneration, Principals, Request, Scope, Sink};

/// Connections over which an ownership attack goes on each path. A random balancer sends them all
/// past one faulty replica of three less than 1 time in 100.
const MIN_ATTACK_CONNECTIONS: usize = 12;
/// With more pairs than this, their pooled connections already reach every replica.
const MAX_PAIRS_ON_FRESH_CONNECTIONS: usize = 48;

pub struct Planner {
    pub run: RunContext,
    pub(in crate::engine) probe: ProbeId,
    /// The number of the scenario's own principals, which have the lowest ids.
    scenario_principal_count: usize,
    pair_selections: Vec<(Scope, Rc<PairSelection>)>,
    lookalikes: HashMap<Fields, PrincipalId>,
    clone_count: usize,
    pub(in crate::engine) plan: Plan,
}

impl Planner {
    /// `run` must have the scenario's principals, and no others yet.
    pub(in crate::engine) fn new(run: RunContext) -> Self {
        Self {
            scenario_principal_count: run.principals.len(),
            run,
            probe: ProbeId::CrossRead,
            pair_selections: Vec::new(),
            lookalikes: HashMap::new(),
            clone_count: 0,
            plan: Plan::default(),
        }
    }

    pub fn is_store_selected(&self, name: &str) -> bool {
        let stores = &self.run.options.stores;
        stores.is_empty() || stores.iter().any(|store| store == name)
    }

    /// The stores that the options select.
    pub fn list_stores(&self) -> Vec<Rc<StoreState>> {
        let is_selected = |store: &&Rc<StoreState>| self.is_store_selected(&store.name);
        self.run
            .stores
            .iter()
            .filter(is_selected)
            .cloned()
            .collect()
    }

    /// The read paths of `store` that the options select, and that the current probe applies to.
    pub fn list_paths(&self, store: &StoreState) -> Vec<Rc<PathState>> {
        let is_selected = |path: &&Rc<PathState>| {
            self.is_path_selected(path) && is_probed_on(self.probe, path, store)
        };
        store.reads.iter().filter(is_selected).cloned().collect()
    }

    pub fn is_path_selected(&self, path: &PathState) -> bool {
        let selected_names = &self.run.options.paths;
        selected_names.is_empty() || selected_names.iter().any(|name| **name == *path.name)
    }

    /// True if the options select the cases that belong to no read path.
    pub fn includes_non_path_cases(&self) -> bool {
        self.run.options.paths.is_empty() || !self.run.options.probes.is_empty()
    }

    /// Adds a path for a request that is not part of the store, such as a logout.
    pub fn add_path(&mut self, store: &StoreState, name: &str, request: &Request) -> Rc<PathState> {
        PathBuilder::for_existing_store(&self.run.recorder, store.id).add_change(name, request)
    }

    /// Records a sink, and returns its placeholder path.
    pub fn add_sink(&mut self, sink: &Sink) -> PathId {
        let name = sink.name.as_str().into();
        let info = StoreInfo {
            name,
            line: sink.line,
            scope: sink.scope.clone(),
            settle: to_micros(sink.settle),
        };
        PathBuilder::for_new_store(&self.run.recorder, info, None)
            .add_placeholder(&sink.name, PathKind::Sink)
    }

    /// The first shard has all cases whose number does not grow with the number of principals.
    pub(in crate::engine) fn is_first_shard(&self) -> bool {
        self.run.options.shard.is_none_or(|shard| shard.number == 1)
    }

    fn record_case(
        &mut self,
        variant: Arc<str>,
        path: PathId,
        pair: Option<Pair>,
        state: CaseState,
    ) -> CaseId {
        self.run.recorder.add_case(Case {
            probe: self.probe,
            variant,
            path,
            pair,
            state,
            reproduction: None,
        })
    }

    /// Adds a case for a job to run.
    pub fn add_case(&mut self, variant: &str, path: PathId, pair: Pair) -> CaseId {
        self.record_case(variant.into(), path, Some(pair), CaseState::Planned)
    }

    /// Adds a case that the scenario gives no way to run. `reason` says what to add.
    pub fn skip_case(&mut self, variant: &str, path: PathId, reason: &str) {
        if self.is_first_shard() {
            self.record_case(
                variant.into(),
                path,
                None,
                CaseState::Skipped(reason.into()),
            );
        }
    }

    /// Like [`Self::skip_case`], for a `reason` that gives the user nothing to add.
    pub fn skip_untestable(&mut self, variant: &str, path: PathId, reason: &str) {
        if self.is_first_shard() {
            self.record_case(
                variant.into(),
                path,
                None,
                CaseState::Untestable(reason.into()),
            );
        }
    }

    /// Adds a case that only reads, using the default canaries.
    pub fn add_read_case(&mut self, variant: &Rc<Variant>, path: &Rc<PathState>, pair: Pair) {
        self.add_read_case_over(variant, path, pair, Connections::Pooled);
    }

    /// Adds an ownership attack for each of `pairs`, on new connections. One pair of each relation
    /// repeats it, so that every replica receives it.
    pub fn add_replica_read_cases(
        &mut self,
        variant: &Rc<Variant>,
        path: &Rc<PathState>,
        pairs: &[Pair],
    ) {
        let mut repeated = self.list_representative_pairs(path);
        repeated.retain(|pair| pairs.contains(pair));
        let missing_count = MIN_ATTACK_CONNECTIONS.saturating_sub(pairs.len() - repeated.len());
        let copy_count = match path.is_model() {
            true => REPLICA_COUNT,
            false => Connections::count_per_case(repeated.len(), missing_count),
        };
        for pair in pairs {
            let connections = if repeated.contains(pair) {
                Connections::for_read(path, copy_count)
            } else if pairs.len() <= MAX_PAIRS_ON_FRESH_CONNECTIONS {
                Connections::Fresh(1)
            } else {
                Connections::Pooled
            };
            self.add_read_case_over(variant, path, *pair, connections);
        }
    }

    /// Like [`Self::add_read_case`], over the given `connections`.
    pub fn add_read_case_over(
        &mut self,
        variant: &Rc<Variant>,
        path: &Rc<PathState>,
        pair: Pair,
        connections: Connections,
    ) {
        if !is_probed_on(self.probe, path, self.run.get_store(path)) {
            return;
        }
        let prober_index = if pair.prober.index() < self.scenario_principal_count {
            pair.prober.index()
        } else {
            0
        };
        if self.run.options.shard.is_some_and(|shard| {
            prober_index * shard.count / self.scenario_principal_count + 1 != shard.number
        }) {
            return;
        }
        let case = self.record_case(
            variant.name.clone(),
            path.id,
            Some(pair),
            CaseState::Planned,
        );
        let reference = self.select_reference(path, pair);
        self.plan.read_cases.push(ReadCase {
            case,
            path: path.clone(),
            pair,
            reference,
            variant: variant.clone(),
            connections,
        });
    }

    /// Adds a read case at run time, if `path` never returns the canary of the look-alike `trigger`.
    pub fn add_fallback_case(
        &mut self,
        variant: &Rc<Variant>,
        path: &Rc<PathState>,
        pair: Pair,
        trigger: PrincipalId,
    ) {
        if self.is_first_shard() {
            let fallback = Fallback {
                trigger,
                probe: self.probe,
                variant: variant.clone(),
                path: path.clone(),
                pair,
                reference: self.select_reference(path, pair),
            };
            self.plan.fallbacks.push(fallback);
        }
    }

    fn select_reference(&mut self, path: &PathState, pair: Pair) -> PrincipalId {
        let pairing = self.select_pairs(&path.scope);
        pairing.representative.first().unwrap_or(&pair).owner
    }

    pub fn add_read_cases(
        &mut self,
        variant: &Rc<Variant>,
        path: &Rc<PathState>,
        pairs: impl IntoIterator<Item = Pair>,
    ) {
        pairs
            .into_iter()
            .for_each(|pair| self.add_read_case(variant, path, pair));
    }

    /// Adds a job that runs `cases` with its own canaries and its own order of requests.
    pub fn add_job(
        &mut self,
        group: JobGroup,
        cases: Vec<CaseId>,
        script: impl AsyncFn(&JobContext) -> Abortable + 'static,
    ) {
        if !cases.is_empty() {
            self.plan.jobs.push(Job::new(group, cases, script));
        }
    }

    /// Like [`Self::add_job`], for a `script` that runs only the cases that its context includes.
    pub fn add_divisible_job(
        &mut self,
        group: JobGroup,
        cases: Vec<CaseId>,
        script: impl AsyncFn(&JobContext) -> Abortable + 'static,
    ) {
        if !cases.is_empty() {
            let mut job = Job::new(group, cases, script);
            job.is_divisible = true;
            self.plan.jobs.push(job);
        }
    }

    /// The scenario's own principals.
    pub fn iter_principals(&self) -> impl Iterator<Item = PrincipalId> + use<> {
        (0..self.scenario_principal_count).map(PrincipalId::from_index)
    }

    pub fn select_pairs(&mut self, scope: &Scope) -> Rc<PairSelection> {
        if let Some((_, known)) = self
            .pair_selections
            .iter()
            .find(|(known, _)| known.slots == scope.slots)
        {
            return known.clone();
        }
        let identities = &self.run.history().principals[..self.scenario_principal_count];
        let pairing = Rc::new(PairSelection::new(
            identities,
            scope,
            self.run.options.all_pairs,
        ));
        self.pair_selections.push((scope.clone(), pairing.clone()));
        pairing
    }

    /// For a probe that tests accounts: all pairs, or the essential ones on a model path or
    /// one that is not primary.
    pub fn list_pairs(&mut self, path: &PathState) -> Vec<Pair> {
        let pairing = self.select_pairs(&path.scope);
        if (path.is_model() || !path.is_primary()) && !self.run.options.all_pairs {
            &pairing.essential
        } else {
            &pairing.all
        }
        .clone()
    }

    /// For a probe that tests code paths: one pair for each relation, nearest first.
    pub fn list_representative_pairs(&mut self, path: &PathState) -> Vec<Pair> {
        let pairing = self.select_pairs(&path.scope);
        if path.is_model() || !path.is_primary() {
            &pairing.essential
        } else {
            &pairing.representative
        }
        .clone()
    }

    /// Pairs with the same relations as `pairs` but another owner, if the scenario has one that
    /// fits.
    pub fn find_pairs_with_other_owner(&mut self, scope: &Scope, pairs: &[Pair]) -> Vec<Pair> {
        let (pairing, history) = (self.select_pairs(scope), self.run.history());
        let get_boundary = |pair: &Pair| {
            let (prober, owner) = (&history[pair.prober], &history[pair.owner]);
            let slots = scope
                .slots
                .iter()
                .map(|slot| prober.differs_in(owner, slot));
            (prober.get_relation(owner), slots.collect::<Vec<_>>())
        };
        let find_pairs = |owner: PrincipalId| {
            let find_similar_pair = |pair: &Pair| {
                let mut own = pairing.all.iter().filter(|other| other.owner == owner);
                own.find(|other| get_boundary(other) == get_boundary(pair))
                    .copied()
            };
            pairs
                .iter()
                .map(find_similar_pair)
                .collect::<Option<Vec<_>>>()
        };
        let others = (0..self.scenario_principal_count)
            .rev()
            .map(PrincipalId::from_index);
        (others.filter(|id| pairs.iter().all(|pair| pair.owner != *id)))
            .find_map(find_pairs)
            .unwrap_or_else(|| pairs.to_vec())
    }

    /// The settings for generated principals, or `None` for listed ones.
    pub fn get_generation(&self) -> Option<&PrincipalGeneration> {
        match &self.run.scenario.principals {
            Principals::Generated(generate) => Some(generate),
            Principals::Listed(_) => None,
        }
    }

    /// False if `id_pattern` forbids an id in `slots`.
    pub fn is_allowed(&self, slots: &Fields) -> bool {
        (self.get_generation()).is_some_and(|generate| find_forbidden_id(generate, slots).is_none())
    }

    /// True if `max_accounts` allows those of `lookalikes` that are not registered yet.
    pub fn can_add_lookalikes(&self, lookalikes: &[Fields]) -> bool {
        let is_new = |slots: &&Fields| !self.lookalikes.contains_key(*slots);
        self.can_add_accounts(lookalikes.iter().filter(is_new).count())
    }

    fn can_add_accounts(&self, count: usize) -> bool {
        (self.run.get_max_accounts()).is_none_or(|max| self.run.principals.len() + count <= max)
    }

    /// Registers a look-alike. Equal `slots` give the same principal.
    pub fn add_lookalike(&mut self, label: String, slots: Fields) -> PrincipalId {
        let run = &mut self.run;
        *self.lookalikes.entry(slots.clone()).or_insert_with(|| {
            run.register_principal(create_disposable_principal(label, slots), true)
        })
    }

    /// Copies the principals of `pairs` for one job, keeping their relations. Shared accounts are
    /// not copied, so a job that would disturb others must also request `Isolation::Principals`.
    pub fn clone_principals(&mut self, purpose: &str, pairs: &[Pair]) -> Vec<Pair> {
        match self.run.shares_accounts() {
            true => pairs.to_vec(),
            false => self.clone_principals_within_limit(purpose, pairs),
        }
    }

    /// Like [`Self::clone_principals`] for a job that may destroy its accounts, which is worth a
    /// part of `max_accounts`. `pairs` must have one owner.
    pub fn clone_principals_within_limit(&mut self, purpose: &str, pairs: &[Pair]) -> Vec<Pair> {
        let scenario = self.run.scenario.clone();
        let generate = match &scenario.principals {
            Principals::Generated(generate) if self.can_add_accounts(pairs.len() + 1) => generate,
            _ => return pairs.to_vec(),
        };
        self.clone_count += 1;
        let slot = if generate.tenant_count.is_some() {
            "tenant"
        } else {
            "actor"
        };
        let (mut ids, mut copies) = (HashMap::new(), HashMap::new());
        let mut copy = |original: PrincipalId| {
            *copies.entry(original).or_insert_with(|| {
                let principal_state = self.run.get_principal(original);
                let (label, mut slots) = (
                    format!("{purpose}:{}", principal_state.label),
                    principal_state.slots.borrow().clone(),
                );
                let suffix = format!("x{:02}{}", self.clone_count, ids.len());
                let id = ids
                    .entry(slots[slot].clone())
                    .or_insert_with(|| generate_id(generate, &self.run.run_id, &suffix));
                slots[slot] = id.clone();
                self.run
                    .register_principal(create_disposable_principal(label, slots), false)
            })
        };
        let pairs = pairs.iter().map(|pair| Pair {
            owner: copy(pair.owner),
            prober: copy(pair.prober),
        });
        pairs.collect()
    }
}
