//! Lists the calls with which the owner may get its own data from an operation, likeliest first.

use std::cmp::Reverse;

use serde_json::Value;

use super::call::{Argument, Call, Side};
use super::identifiers::{IdentifierId, IdentifierTable, MIN_MATCH_SCORE, Origin};
use super::inputs::{Input, Role};
use super::nouns::{score_nouns, to_noun};
use super::party::Party;
use super::samples::{MARKER_PREFIX, list_choices, list_required_values};
use super::target::Target;
use crate::history::StoreId;

/// For one mode of an operation in one round.
const MAX_MATCHED_CALLS: usize = 5;
const MAX_UNMATCHED_CALLS: usize = 24;
const MAX_OPTIONAL_CALLS: usize = 8;
const BEAM_WIDTH: usize = 48;
/// Ids of one store are likely to be a parent and its child.
const SAME_STORE_BONUS: i32 = 5;
const REPEATED_ID_PENALTY: i32 = 8;

/// The calls for one value of the operation's first required enumeration.
pub struct ModeCalls {
    pub calls: Vec<Call>,
    /// Each adds optional inputs. They are tried only until one returns the owner's data.
    pub fallbacks: Vec<Call>,
}

pub struct CandidateFinder<'a> {
    pub table: &'a IdentifierTable,
    pub owner: &'a Party,
    pub target: &'a Target,
}

impl CandidateFinder<'_> {
    /// With `ignores_names`, the innermost id is tried with values whose names do not match.
    pub fn list_modes(&self, ignores_names: bool) -> Vec<ModeCalls> {
        if self.target.is_listed() {
            let calls = vec![Call::default()];
            return vec![ModeCalls {
                calls,
                fallbacks: Vec::new(),
            }];
        }
        let is_mode = |(_, input): &(usize, &Input)| {
            input.is_required && input.role == Role::Choice && input.schema.allowed_values.len() > 1
        };
        let modes = match self.target.iter_inputs().find(is_mode) {
            Some((index, input)) => (list_choices(input).into_iter())
                .map(|value| Some((index, value)))
                .collect(),
            None => vec![None],
        };
        let list_calls = |mode: Option<(usize, Value)>| {
            let calls = self.list_calls(mode, ignores_names);
            let base = calls.first().filter(|_| !ignores_names);
            let fallbacks = base
                .map(|base| self.list_fallbacks(base))
                .unwrap_or_default();
            ModeCalls { calls, fallbacks }
        };
        modes.into_iter().map(list_calls).collect()
    }

    fn list_calls(&self, mode: Option<(usize, Value)>, ignores_names: bool) -> Vec<Call> {
        let mode_noun = (mode.as_ref()).and_then(|(_, value)| value.as_str().map(to_noun));
        let mut beam = vec![(0, Call::default())];
        if let Some((index, value)) = mode {
            beam[0].1.arguments.push((index, Argument::Constant(value)));
        }
        let innermost = self.target.inputs.iter().rposition(Input::is_required_id);
        for (index, input) in self.target.iter_inputs() {
            if !input.is_required || beam.first().is_none_or(|(_, call)| call.has_input(index)) {
                continue;
            }
            let mut arguments = self.list_arguments(input, mode_noun.as_deref());
            if ignores_names
                && input.role == Role::Id
                && (arguments.is_empty() || Some(index) == innermost)
            {
                arguments = self.list_unmatched_ids(input);
            }
            let mut extended = Vec::new();
            for (score, call) in &beam {
                for (argument_score, argument) in &arguments {
                    let total = score + argument_score + self.score_consistency(call, argument);
                    extended.push((total, call.with_argument(index, argument.clone())));
                }
            }
            extended.sort_by_key(|(score, _)| Reverse(*score));
            extended.truncate(BEAM_WIDTH);
            beam = extended;
        }
        // A search without an id may cover every store.
        let max_count = match (ignores_names, innermost) {
            (true, None) => 0,
            (true, Some(_)) | (false, None) => MAX_UNMATCHED_CALLS,
            (false, Some(_)) => MAX_MATCHED_CALLS,
        };
        beam.into_iter()
            .take(max_count)
            .map(|(_, call)| call)
            .collect()
    }

    fn get_store(&self, argument: &Argument) -> Option<StoreId> {
        match argument {
            Argument::Ids(id, _) => self.table.get(*id).0.store,
            Argument::Cue(store) => Some(*store),
            _ => None,
        }
    }

    fn score_consistency(&self, call: &Call, argument: &Argument) -> i32 {
        let store = self.get_store(argument);
        let score_pair = |(_, other): &(usize, Argument)| match argument {
            Argument::Ids(..) if other == argument => -REPEATED_ID_PENALTY,
            _ if store.is_some() && self.get_store(other) == store => SAME_STORE_BONUS,
            _ => 0,
        };
        call.arguments.iter().map(score_pair).sum()
    }

    fn list_arguments(&self, input: &Input, mode_noun: Option<&str>) -> Vec<(i32, Argument)> {
        let constants = list_required_values(input).into_iter().take(2);
        let constants = (0..)
            .zip(constants)
            .map(|(rank, value)| (1 - rank, Argument::Constant(value)));
        match input.role {
            Role::Search => self.list_cues(input),
            Role::Id | Role::Other => (self.list_matching_ids(input, mode_noun).into_iter())
                .map(|(score, id)| (score, Argument::Ids(id, &[Side::Owner])))
                .chain(constants)
                .collect(),
            _ => constants.take(1).collect(),
        }
    }

    fn list_cues(&self, input: &Input) -> Vec<(i32, Argument)> {
        let score_store = |store: StoreId| {
            let identifiers = self.table.iter().filter(|(_, key, identifier)| {
                key.store == Some(store)
                    && identifier.is_private
                    && matches!(key.origin, Origin::Slot(_))
            });
            let nouns = identifiers.flat_map(|(.., identifier)| &identifier.nouns);
            let scores =
                nouns.flat_map(|noun| input.nouns.iter().map(|other| score_nouns(noun, other)));
            scores.max().unwrap_or(0) / 4
        };
        let stores = self.owner.canaries.keys();
        let mut cues: Vec<_> = stores
            .map(|store| (score_store(*store), Argument::Cue(*store)))
            .collect();
        cues.sort_by_key(|(score, _)| Reverse(*score));
        // A title or a name has a marker and no cue.
        cues.push((-1, Argument::Constant(MARKER_PREFIX.into())));
        cues
    }

    /// The identifiers whose values fit the type of `input`, with one for each distinct value.
    fn rank_ids(
        &self,
        input: &Input,
        score: impl Fn(IdentifierId) -> Option<i32>,
    ) -> Vec<(i32, IdentifierId)> {
        let mut ranked: Vec<_> = (self.table.iter())
            .filter_map(|(id, key, _)| {
                let value = input.convert_id(self.owner.values.get(&id)?)?;
                Some((score(id)?, id, (key.store, value)))
            })
            .collect();
        ranked.sort_by_key(|(score, ..)| Reverse(*score));
        let mut seen = Vec::new();
        ranked.retain(|(.., value)| {
            let is_new = seen.len() < BEAM_WIDTH && !seen.contains(value);
            seen.extend(is_new.then(|| value.clone()));
            is_new
        });
        ranked
            .into_iter()
            .map(|(score, id, _)| (score, id))
            .collect()
    }

    pub fn list_matching_ids(
        &self,
        input: &Input,
        mode_noun: Option<&str>,
    ) -> Vec<(i32, IdentifierId)> {
        self.rank_ids(input, |id| {
            let score = self.table.score(id, input, mode_noun);
            // A canary's id is likelier to return a marker than another of the same name.
            (score >= MIN_MATCH_SCORE).then(|| score + i32::from(self.table.get(id).1.is_private))
        })
    }

    /// The canaries' own ids first, then the principal's, then those from responses.
    pub fn list_unmatched_ids(&self, input: &Input) -> Vec<(i32, Argument)> {
        let ranked = self.rank_ids(input, |id| {
            let (key, identifier) = self.table.get(id);
            let is_id =
                (identifier.field_names.iter()).any(|name| name.ends_with("id") || name == "slug");
            match key.origin {
                Origin::Slot(_) if identifier.is_private => Some(3),
                Origin::Slot(_) if key.store.is_none() => Some(2),
                Origin::Field { .. } if identifier.is_private && is_id => Some(1),
                _ => None,
            }
        });
        (ranked.into_iter())
            .map(|(score, id)| (score, Argument::Ids(id, &[Side::Owner])))
            .collect()
    }

    /// A description may call an input optional although the handler needs it.
    fn list_fallbacks(&self, base: &Call) -> Vec<Call> {
        let (mut singles, mut combined) = (Vec::new(), base.clone());
        for (index, input) in self.target.iter_inputs() {
            let mut arguments = match input.role {
                _ if input.is_required || input.is_guessed => continue,
                Role::Search | Role::Id | Role::Other => self.list_arguments(input, None),
                _ => continue,
            };
            arguments.retain(|(_, argument)| !matches!(argument, Argument::Constant(_)));
            if arguments.is_empty() && input.role == Role::Id && !input.has_noun {
                arguments = self.list_unmatched_ids(input);
            }
            if let Some((_, argument)) = arguments.first() {
                combined = combined.with_argument(index, argument.clone());
            }
            singles.extend(
                (0..)
                    .zip(arguments)
                    .map(|(rank, (_, argument))| (rank, base.with_argument(index, argument))),
            );
        }
        singles.sort_by_key(|(rank, _)| *rank);
        let singles = singles
            .into_iter()
            .map(|(_, call)| call)
            .take(MAX_OPTIONAL_CALLS);
        singles.chain([combined]).collect()
    }
}
