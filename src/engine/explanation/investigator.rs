//! Sends further requests for the responses that were unexplained on arrival.

use std::collections::HashSet;
use std::rc::Rc;

use serde_json::Value;

use super::explainer::{Explainer, FIRST_FOLLOW_UP_ATTEMPT, PendingResponse};
use crate::engine::abort::Abortable;
use crate::engine::default_canaries::DefaultCanaries;
use crate::engine::limiter::Priority;
use crate::engine::path_state::PathState;
use crate::engine::request_spec::RequestSpec;
use crate::engine::run_context::RunContext;
use crate::engine::sender::GuardedSender;
use crate::history::{CaseId, Mutations, OperationRole, PathId, PrincipalId};
use crate::scenario::value_to_text;
use crate::transport::RequestOverrides;

/// Legitimate requests on one path that are sent only to explain responses.
const MAX_BASELINE_REQUESTS: u32 = 96;
/// Of those, the ones that are sent twice.
const NOISE_SAMPLE_COUNT: u32 = 3;
/// Cues with which one prober samples the public records of a search.
const SAMPLE_CUE_COUNT: usize = 6;
/// Cases on one path in which the attack is repeated to bring the canary out.
const MAX_FOLLOW_UP_CASES: usize = 3;

pub struct Investigator<'a> {
    pub run: &'a RunContext,
    pub sender: &'a GuardedSender,
    pub explainer: &'a Explainer,
    pub default_canaries: &'a DefaultCanaries,
}

impl Investigator<'_> {
    /// Tries to explain each pending response by legitimate requests, and failing that, to bring the
    /// canary out. Sends nothing if every response was explained on arrival.
    pub async fn explain_responses(&self) {
        let mut requested = HashSet::new();
        for mut response in self.explainer.pending.take() {
            let Some(path) = self.find_path(response.path) else {
                continue;
            };
            if self.explainer.recount_unexplained(&path, &response) == 0 {
                continue;
            }
            if path.is_read && !response.is_follow_up && !self.has_case_leaked(response.case) {
                response.is_follow_up = true;
                self.investigate_response(&path, &response, &mut requested)
                    .await
                    .ok();
            }
            self.explainer.pending.borrow_mut().push(response);
        }
        // A later baseline request may have explained an earlier response.
        self.explainer.pending.borrow_mut().retain(|response| {
            (self.find_path(response.path))
                .is_some_and(|path| self.explainer.recount_unexplained(&path, response) > 0)
        });
    }

    async fn investigate_response(
        &self,
        path: &PathState,
        response: &PendingResponse,
        requested: &mut HashSet<(PathId, PrincipalId, Option<Rc<str>>)>,
    ) -> Abortable {
        let prober = response.spec.caller;
        let own = match self.default_canaries.find_written(path.store, prober) {
            Some(canary) => canary.build_request(path),
            None => RequestSpec::for_own_scope(prober),
        };
        // Where the attack named the prober's own session and object, so does the comparison.
        let (session, object) = (&response.spec.session, &response.spec.object);
        let own = match session.iter().all(|other| other.owner == prober)
            && object.iter().all(|other| other.owner == prober)
            && !path.changes_state()
            && !response.spec.mutations.contains(Mutations::OBJECT)
        {
            true => RequestSpec {
                session: session.clone().or(own.session),
                object: object.clone().or(own.object),
                ..RequestSpec::for_own_scope(prober)
            },
            false => own,
        };
        let can_compare = !self.run.get_principal(prober).is_lookalike
            && own.has_ids_for(path)
            && (own.session.is_some() || path.needs_new_session || !path.uses_variable("session"));

        let mut cues = Vec::new();
        if can_compare && requested.insert((path.id, prober, Some(response.spec.cue.clone()))) {
            cues.push(response.spec.cue.clone());
        }
        if can_compare
            && path.request.queries_by_topic()
            && !path.changes_state()
            && requested.insert((path.id, prober, None))
        {
            cues.extend((0..SAMPLE_CUE_COUNT).map(|_| self.run.scenario.wording.next_cue().into()));
        }
        for cue in cues {
            let spec = RequestSpec { cue, ..own.clone() }.with_wording(response.spec.wording);
            self.request_baseline(path, spec).await?;
            if self.explainer.recount_unexplained(path, response) == 0 {
                return Ok(());
            }
        }
        let is_selected = self.explainer.with_path(path.id, |profile| {
            profile.follow_up_cases.len() < MAX_FOLLOW_UP_CASES
                && profile.follow_up_cases.insert(response.case)
        });
        if is_selected && !path.changes_state() {
            for (number, overrides) in
                (FIRST_FOLLOW_UP_ATTEMPT..).zip(build_follow_ups(&response.spec))
            {
                let spec = RequestSpec {
                    overrides,
                    priority: Priority::Job,
                    ..response.spec.clone()
                };
                self.sender
                    .send(
                        path,
                        spec,
                        OperationRole::Attack(number),
                        Some(response.case),
                    )
                    .await?;
                if self.has_case_leaked(response.case) {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Sends a legitimate request. The first few on a path are repeated, to learn what is volatile.
    async fn request_baseline(&self, path: &PathState, spec: RequestSpec) -> Abortable {
        let explainer = &self.explainer;
        let request_count = explainer.with_path(path.id, |profile| {
            profile.baseline_request_count += 1;
            profile.baseline_request_count
        });
        if request_count > MAX_BASELINE_REQUESTS {
            return Ok(());
        }
        let send = async || {
            self.sender
                .send(path, spec.clone(), OperationRole::Auxiliary, None)
                .await?
                .require_success()
        };
        let is_confirmed =
            self.explainer
                .add_legitimate_response(path, spec.caller, &send().await?.response);
        if is_confirmed && request_count <= NOISE_SAMPLE_COUNT {
            explainer.add_repeated_response(path, spec.caller, &send().await?.response);
        }
        Ok(())
    }

    fn has_case_leaked(&self, case: CaseId) -> bool {
        let history = self.run.history();
        let mut operations = history
            .operations
            .iter()
            .filter(|operation| operation.case == Some(case));
        operations.any(|operation| self.run.recorder.holds_foreign_marker(operation))
    }

    fn find_path(&self, path_id: PathId) -> Option<Rc<PathState>> {
        let store = self
            .run
            .stores
            .get(self.run.history()[path_id].store.index())?;
        let changes = store.changes.iter().map(|(_, path)| path);
        let mut paths = store
            .reads
            .iter()
            .chain(changes)
            .chain(store.iter_references())
            .chain(&store.mutations)
            .chain(&store.live_reads);
        paths.find(|path| path.id == path_id).cloned()
    }
}

/// The attack again with common parameters for order, search and page size, one kind at a time.
fn build_follow_ups(spec: &RequestSpec) -> Vec<RequestOverrides> {
    let newest_first = |name: &'static str| [(name, Value::from("desc"))].to_vec();
    let parameter_sets = [
        ["q", "query", "search"]
            .map(|name| (name, Value::from(&*spec.cue)))
            .to_vec(),
        newest_first("order"),
        newest_first("sort"),
        [("sort", Value::from("-created_at"))].to_vec(),
        ["sort_order", "sortOrder", "direction"]
            .into_iter()
            .flat_map(newest_first)
            .collect(),
        ["limit", "page_size", "per_page", "top_k"]
            .map(|name| (name, Value::from(1000)))
            .to_vec(),
    ];
    let build_overrides = |parameters: Vec<(&str, Value)>| {
        let mut overrides = spec.overrides.clone();
        for (name, value) in parameters {
            overrides
                .query
                .push((name.into(), value_to_text(&value).into()));
            overrides.fields.push((vec![name.into()], value));
        }
        overrides
    };
    parameter_sets.into_iter().map(build_overrides).collect()
}
