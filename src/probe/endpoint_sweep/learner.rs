//! Finds the calls that work for the owner. Each round can use the ids that the earlier ones found.

use std::collections::{HashMap, HashSet};

use futures_util::future::join_all;

use super::call::{Argument, Call};
use super::candidates::{CandidateFinder, ModeCalls};
use super::gap::Gap;
use super::identifiers::FoundId;
use super::knowledge::{Fit, Knowledge};
use super::party::Party;
use super::target::Target;
use crate::engine::{Abortable, JobContext, OperationResult};
use crate::history::OperationRole;

/// For each round, whether it tries the ids whose names do not match.
const ROUNDS: [bool; 6] = [false, false, false, true, false, false];
/// Of the operations whose innermost id has the same name, those that try every id.
const MAX_UNMATCHED_OPERATIONS: usize = 2;
const MAX_CALLS_PER_OPERATION: usize = 64;

/// The progress of one target.
struct Exploration {
    /// The values of each call that was sent.
    sent_calls: HashSet<String>,
    fits: Vec<Fit>,
    gap: Gap,
    found_ids: Vec<(Call, Vec<FoundId>)>,
}

struct Explorer<'a> {
    job: &'a JobContext,
    knowledge: &'a Knowledge,
    owner: &'a Party,
    target: &'a Target,
    exploration: &'a mut Exploration,
}

/// True if a request that was expected to read may have stored something.
pub fn may_have_stored(target: &Target, result: &OperationResult) -> bool {
    !target.is_listed() && matches!(result.status(), Some(201 | 202))
}

pub async fn learn_fits(
    job: &JobContext,
    targets: &[Target],
    knowledge: &mut Knowledge,
    owner: &mut Party,
) -> Abortable {
    let create_exploration = |_| Exploration {
        sent_calls: HashSet::new(),
        fits: Vec::new(),
        gap: Gap::NoValue,
        found_ids: Vec::new(),
    };
    let mut explorations: Vec<_> = targets.iter().map(create_exploration).collect();
    let mut has_progress = true;
    for ignores_names in ROUNDS {
        if !std::mem::take(&mut has_progress) && !ignores_names {
            continue;
        }
        let mut counts = HashMap::new();
        let explorers = (targets.iter().zip(&mut explorations))
            .filter(|(target, exploration)| {
                !ignores_names || is_within_quota(&mut counts, target, exploration)
            })
            .map(|(target, exploration)| Explorer {
                job,
                knowledge,
                owner,
                target,
                exploration,
            });
        let results = join_all(explorers.map(|explorer| explorer.explore(ignores_names))).await;
        results.into_iter().collect::<Abortable>()?;
        // In the order of the targets, so that the result does not depend on response times.
        for (index, exploration) in explorations.iter_mut().enumerate() {
            for (call, found) in exploration.found_ids.drain(..) {
                has_progress = true;
                if let Some((input_index, id)) =
                    call.iter_ids().next_back().filter(|_| ignores_names)
                {
                    let input = &targets[index].inputs[input_index];
                    knowledge
                        .table
                        .get_mut(id)
                        .add_name(&input.name, &input.nouns);
                }
                if knowledge.add_identifiers(owner, found) {
                    knowledge.sources.push((index, call));
                }
            }
        }
    }
    knowledge.results = (explorations.into_iter())
        .map(|exploration| (exploration.fits, exploration.gap))
        .collect();
    Ok(())
}

/// An operation whose calls were accepted without a marker has a quota apart from the refused ones.
fn is_within_quota<'a>(
    counts: &mut HashMap<(&'a [String], bool), usize>,
    target: &'a Target,
    exploration: &Exploration,
) -> bool {
    let has_marker = exploration.fits.iter().any(|fit| !fit.stores.is_empty());
    let innermost = target.inputs.iter().rfind(|input| input.is_required_id());
    innermost.filter(|_| !has_marker).is_some_and(|input| {
        let count = counts
            .entry((&input.nouns, exploration.fits.is_empty()))
            .or_default();
        *count += 1;
        *count <= MAX_UNMATCHED_OPERATIONS
    })
}

impl Explorer<'_> {
    async fn explore(mut self, ignores_names: bool) -> Abortable {
        // A read that stores its request or calls a model has already passed its controls.
        if self.target.path.changes_state() || self.target.path.is_model() {
            self.exploration.fits = vec![Fit {
                call: Call::default(),
                mode_index: 0,
                stores: [self.target.path.store].into(),
                names_owner: false,
            }];
            return Ok(());
        }
        let finder = CandidateFinder {
            table: &self.knowledge.table,
            owner: self.owner,
            target: self.target,
        };
        for (mode_index, mode) in finder.list_modes(ignores_names).into_iter().enumerate() {
            if !self.has_marker(mode_index) {
                self.explore_mode(mode_index, mode, ignores_names).await?;
            }
        }
        Ok(())
    }

    fn has_marker(&self, mode_index: usize) -> bool {
        (self.exploration.fits.iter())
            .any(|fit| fit.mode_index == mode_index && !fit.stores.is_empty())
    }

    async fn explore_mode(
        &mut self,
        mode_index: usize,
        mode: ModeCalls,
        ignores_names: bool,
    ) -> Abortable {
        let mut successes = Vec::new();
        for call in mode.calls {
            successes.extend(self.try_call(call, mode_index).await?);
        }
        // An operation that accepts any id says nothing about which one it expects.
        if ignores_names && successes.len() > 1 {
            successes.retain(|(fit, _)| !fit.stores.is_empty());
        }
        successes
            .into_iter()
            .for_each(|success| self.add_fit(success));
        for call in mode.fallbacks {
            if !self.has_marker(mode_index)
                && let Some(success) = self.try_call(call, mode_index).await?
            {
                self.add_fit(success);
            }
        }
        if self.exploration.gap == Gap::MayStore {
            self.exploration.fits.clear();
        }
        Ok(())
    }

    /// Keeps the fits that return different stores, or else the one with the most evidence.
    fn add_fit(&mut self, (fit, found): (Fit, Vec<FoundId>)) {
        let (fits, mode_index) = (&mut self.exploration.fits, fit.mode_index);
        let known: Vec<&Fit> = fits
            .iter()
            .filter(|known| known.mode_index == mode_index)
            .collect();
        let has_new_store = (fit.stores.iter())
            .any(|store| known.iter().all(|known| !known.stores.contains(store)));
        let is_better = known
            .iter()
            .all(|known| fit.names_owner && !known.has_evidence());
        if has_new_store || is_better {
            fits.retain(|known| known.mode_index != mode_index || !known.stores.is_empty());
            self.exploration.found_ids.push((fit.call.clone(), found));
            fits.push(fit);
        }
    }

    async fn try_call(
        &mut self,
        call: Call,
        mode_index: usize,
    ) -> Abortable<Option<(Fit, Vec<FoundId>)>> {
        let Self {
            job,
            knowledge,
            owner,
            target,
            ..
        } = *self;
        let exploration = &mut *self.exploration;
        if matches!(exploration.gap, Gap::Incomplete | Gap::MayStore)
            || exploration.sent_calls.len() >= MAX_CALLS_PER_OPERATION
        {
            return Ok(None);
        }
        let Some(request) = call.build_request(target, &knowledge.table, owner, owner) else {
            return Ok(None);
        };
        let without_ids = call
            .arguments
            .iter()
            .map(|(index, argument)| match argument {
                Argument::Ids(..) => (index, None),
                other => (index, Some(other)),
            });
        let key = format!("{:?}{:?}", Vec::from_iter(without_ids), request.sent_texts);
        if !exploration.sent_calls.insert(key) {
            return Ok(None);
        }
        let result = job
            .send(&request.path, request.spec, OperationRole::Auxiliary, None)
            .await?;
        let stores = job.run.list_marked_stores(owner.principal, &result);
        exploration.gap = exploration.gap.max(match may_have_stored(target, &result) {
            true => Gap::MayStore,
            false => Gap::from_result(&result),
        });
        // A stream that never ends may still have replayed the canary.
        let is_stream = Gap::from_result(&result) == Gap::Incomplete && !stores.is_empty();
        Ok((result.is_success() || is_stream).then(|| {
            let found = knowledge.find_ids(job, (target, &call), owner, &result);
            let names_owner =
                owner.is_named_in(&job.run, &result.response.bodies, &request.sent_texts);
            (
                Fit {
                    call,
                    mode_index,
                    stores,
                    names_owner,
                },
                found,
            )
        }))
    }
}
