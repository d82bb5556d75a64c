//! Turns the API's operations into targets, cases and the record that coverage is derived from.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use super::attacks::Variant;
use super::fixture::Sweep;
use super::identifiers::list_store_nouns;
use super::inputs::{Role, list_inputs};
use super::job::{PlannedCase, sweep_target};
use super::knowledge::Knowledge;
use super::routes::{ListedStep, RouteMatcher, is_free_input, score_user_data};
use super::target::Target;
use crate::catalog::names::is_listed;
use crate::catalog::{BodyEncoding, Operation, OperationClass};
use crate::engine::{JobGroup, LoadedApi, Planner, RunContext};
use crate::history::{ApiInfo, ApiOperation, CoverageGap, Pair, ProbeId, StoreId};
use crate::scenario::{
    Action, BodyTemplate, Endpoint, HttpAction, JsonTemplate, Principals, Request,
    SWEEP_STORE_NAME, Scope, Template,
};

/// Shorter than a listed request's, since an unlisted operation may be a stream that never ends.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

struct SweepPlanner<'a> {
    planner: &'a mut Planner,
    matcher: RouteMatcher<'a>,
    /// The store of the unlisted operations.
    store: StoreId,
    /// Has the slots of every store's scope.
    scope: Scope,
    base_url: &'a Template,
    targets: Vec<Target>,
}

/// Records the API's operations and, if `is_selected`, adds the cases.
pub fn plan_sweep(planner: &mut Planner, api: &LoadedApi, is_selected: bool) {
    let scenario = planner.run.scenario.clone();
    let Some(base_url) = &scenario.api.base_url else {
        return;
    };
    let mut scope = Scope::default();
    for slot in planner
        .run
        .stores
        .iter()
        .flat_map(|store| &store.scope.slots)
    {
        scope
            .slots
            .extend((!scope.slots.contains(slot)).then(|| slot.clone()));
    }
    let options = &planner.run.options;
    // `--store` and `--path` alone select no request to any other store.
    let is_selected = is_selected
        && !planner.run.stores.is_empty()
        && (options.stores.is_empty() && options.paths.is_empty()
            || options.probes.contains(&ProbeId::EndpointSweep)
            || options.stores.iter().any(|store| store == SWEEP_STORE_NAME));
    let mut sweep_planner = SweepPlanner {
        matcher: RouteMatcher::new(&planner.run, &api.catalog, base_url),
        store: planner.add_sweep_store(&scope),
        planner,
        scope,
        base_url,
        targets: Vec::new(),
    };
    let info = ApiInfo {
        store: sweep_planner.store,
        operations: sweep_planner.add_operations(&api.catalog.operations, is_selected),
        failures: api
            .failures
            .iter()
            .filter(|_| is_selected)
            .cloned()
            .collect(),
    };
    sweep_planner.planner.record_api(info);
    if is_selected {
        sweep_planner.add_jobs();
    }
}

/// The requests that belong to no store: logins, logouts, and those that create accounts.
fn list_account_requests(run: &RunContext) -> Vec<&Request> {
    let auths = run.scenario.auth.iter();
    let mut requests = Vec::from_iter(auths.flat_map(|auth| auth.login.iter().chain(&auth.logout)));
    if let Principals::Generated(generate) = &run.scenario.principals {
        requests.extend(generate.setup.iter().chain(&generate.teardown));
    }
    requests
}

impl SweepPlanner<'_> {
    fn add_operations(&mut self, operations: &[Operation], is_selected: bool) -> Vec<ApiOperation> {
        let run = &self.planner.run;
        let store_nouns =
            Vec::from_iter(run.stores.iter().flat_map(|store| list_store_nouns(store)));
        let account_steps = list_account_requests(run)
            .into_iter()
            .flat_map(|request| &request.steps);
        let account_indexes: HashSet<usize> = account_steps
            .filter_map(|step| Some(self.matcher.find_operation(step)?.0))
            .collect();
        let is_whole_run = is_selected && !run.history().run.is_filtered();
        let (scenario, mut entries) = (run.scenario.clone(), Vec::new());
        for ((index, operation), relative_path) in operations
            .iter()
            .enumerate()
            .zip(self.matcher.list_relative_paths())
        {
            let steps = Vec::from_iter(
                (self.matcher.listed_steps.iter())
                    .filter(|step| step.operation_index == index)
                    .cloned(),
            );
            // What only the operator is meant to read is swept like any unlisted operation.
            let is_in_scenario = account_indexes.contains(&index)
                || steps
                    .iter()
                    .any(|step| !step.path.request.as_operator || !step.path.is_read);
            let is_excluded = operation.is_excluded(&scenario.api.exclusions)
                || Operation {
                    path: relative_path.clone(),
                    ..operation.clone()
                }
                .is_excluded(&scenario.api.exclusions);
            let gap = match operation.class {
                _ if is_excluded => Some(CoverageGap::Excluded),
                _ if is_in_scenario && is_whole_run => Some(CoverageGap::Unattacked),
                _ if is_in_scenario => Some(CoverageGap::NotSelected),
                OperationClass::Hazardous(hazard) => {
                    Some(CoverageGap::Hazardous(hazard.to_string().into()))
                }
                OperationClass::Change => Some(CoverageGap::ChangesData),
                OperationClass::ReadOnly => None,
            };
            let mut entry = ApiOperation {
                name: operation.to_string().into(),
                changes_data: operation.class != OperationClass::ReadOnly,
                data_score: score_user_data(operation, &store_nouns),
                listed_paths: steps.iter().map(|step| step.path.id).collect(),
                swept_paths: Vec::new(),
                gap: gap.clone().or(Some(CoverageGap::NotSelected)),
            };
            if is_selected && gap.is_none() {
                let request = self.build_base_request(operation);
                let path = self
                    .planner
                    .add_swept_path(self.store, &entry.name, request);
                entry.swept_paths.push(path.id);
                let (inputs, operation) = (list_inputs(operation), Some(operation.clone()));
                self.targets.push(Target {
                    path,
                    operation,
                    relative_path,
                    inputs,
                });
            } else if is_selected && !is_excluded {
                steps
                    .iter()
                    .for_each(|step| self.add_listed_target(operation, step));
            }
            entries.push(entry);
        }
        entries
    }

    fn add_listed_target(&mut self, operation: &Operation, step: &ListedStep) {
        let path = &step.path;
        let is_probed =
            (self.planner.run.get_store(path).reads.iter()).any(|read| read.id == path.id);
        if let Some(last_step) = path
            .request
            .steps
            .last()
            .filter(|_| is_probed && step.is_last_step)
        {
            let mut inputs = list_inputs(operation);
            inputs.retain(|input| is_free_input(last_step, input));
            inputs
                .iter_mut()
                .for_each(|input| input.is_required = false);
            self.targets.push(Target {
                path: path.clone(),
                operation: Some(operation.clone()),
                relative_path: String::new(),
                inputs,
            });
        }
    }

    /// A request to the base URL with the credentials and the headers of the listed requests.
    fn build_base_request(&self, operation: &Operation) -> Request {
        let run = &self.planner.run;
        let history = run.history();
        let is_principal_variable = |name: &str| {
            name.starts_with("me.")
                || name.starts_with("env.")
                || history.principals[0].slots.contains_key(name)
        };
        let steps = run
            .stores
            .iter()
            .flat_map(|store| store.reads.iter().chain([&store.write]));
        let mut steps = steps
            .flat_map(|path| &path.request.steps)
            .filter(|step| self.matcher.has_base_origin(step));
        let model = steps.next();
        let mut headers = (model.and_then(|step| step.find_route()))
            .map_or_else(Vec::new, |(_, endpoint)| endpoint.headers.clone());
        headers.retain(|(name, value)| {
            let name = name.to_lowercase();
            !name.starts_with("content-")
                && name != "accept"
                && value.iter_variables().all(is_principal_variable)
        });
        let body = match operation.body.as_ref().map(|body| body.encoding) {
            _ if operation.method == "GET" => None,
            Some(BodyEncoding::Form) => Some(BodyTemplate::Form(Vec::new())),
            Some(BodyEncoding::Multipart) => Some(BodyTemplate::Multipart(Vec::new())),
            _ => Some(BodyTemplate::Json(JsonTemplate::Object(Vec::new()))),
        };
        let action = Action::Http(HttpAction {
            method: operation.method.parse().unwrap_or_default(),
            endpoint: Endpoint {
                url: self.base_url.clone(),
                query: Vec::new(),
                headers,
            },
            body,
        });
        let auth =
            (model.map(|step| step.auth.clone())).unwrap_or_else(|| run.scenario.auth.clone());
        Request::from_action(
            action,
            auth,
            run.scenario.api.timeout.unwrap_or(DEFAULT_TIMEOUT),
        )
    }

    fn add_jobs(mut self) {
        let pairs = self.planner.select_pairs(&self.scope).essential.clone();
        let Some(owner) = pairs.first().map(|pair| pair.owner) else {
            return;
        };
        // Every listed read may supply ids, whether or not the description has it.
        for path in self
            .planner
            .run
            .stores
            .iter()
            .flat_map(|store| store.list_plain_reads())
        {
            if !path.is_managed && self.targets.iter().all(|target| target.path.id != path.id) {
                let (relative_path, inputs) = Default::default();
                self.targets.push(Target {
                    path,
                    operation: None,
                    relative_path,
                    inputs,
                });
            }
        }
        for input in self
            .targets
            .iter_mut()
            .flat_map(|target| &mut target.inputs)
        {
            if is_listed("include includes expand embed with populate", &input.name) {
                let stores = self.planner.run.stores.iter();
                input.relations = stores.map(|store| store.name.to_string()).collect();
            }
        }
        let inputs = self.targets.iter().flat_map(|target| &target.inputs);
        let knowledge = Knowledge {
            table: self.matcher.build_table(&self.planner.run),
            input_names: (inputs.filter(|input| matches!(input.role, Role::Id | Role::Other)))
                .map(|input| input.normalized_name.clone())
                .collect(),
            ..Knowledge::default()
        };
        let sweep = Rc::new(Sweep {
            targets: self.targets,
            owner,
            probers: pairs.iter().map(|pair| pair.prober).collect(),
            initial_knowledge: knowledge.into(),
            knowledge: Default::default(),
            fixture: Default::default(),
        });
        for (index, target) in sweep.targets.iter().enumerate() {
            let cases = add_cases(self.planner, target, &pairs);
            let (sweep, ids) = (
                sweep.clone(),
                cases.iter().map(|(case, ..)| *case).collect(),
            );
            self.planner
                .add_job(JobGroup::Sweep, ids, async move |job| {
                    sweep_target(job, &sweep, index, &cases).await
                });
        }
    }
}

fn add_cases(planner: &mut Planner, target: &Target, pairs: &[Pair]) -> Vec<PlannedCase> {
    let (store_name, path_names) = {
        let history = planner.run.history();
        (
            history[history[target.path.id].store].name.clone(),
            &planner.run.options.paths,
        )
    };
    if !planner.is_store_selected(&store_name)
        || !path_names.is_empty() && !path_names.iter().any(|name| **name == *target.path.name)
    {
        return Vec::new();
    }
    let mut cases = Vec::new();
    for variant in Variant::list_for(target) {
        // Without credentials, the most distant prober stands for all.
        let is_single = variant == Variant::NoCredentials;
        for pair in &pairs[if is_single { pairs.len() - 1 } else { 0 }..] {
            cases.push((
                planner.add_case(variant.name(), target.path.id, *pair),
                variant,
                pair.prober,
            ));
        }
    }
    cases
}
