//! The calls that a prober makes for each variant, given a call that worked for the owner.

use serde_json::Value;

use super::call::{Argument, Call, Side};
use super::candidates::CandidateFinder;
use super::identifiers::{IdentifierId, Origin};
use super::inputs::{Input, Role};
use super::knowledge::Fit;
use super::party::MIN_DISTINCT_LENGTH;
use super::samples::list_option_values;
use super::target::Target;
use crate::catalog::names::{is_listed, split_words};
use crate::history::Mutations;
use crate::scenario::value_to_text;

const MAX_IDS_PER_FILTER: usize = 3;
const MAX_UNMATCHED_IDS_PER_FILTER: usize = 8;
const MAX_MIXED_IDS: usize = 3;
/// A read that stores its request gets only the options that have one of these words.
const SCOPE_WORDS: &str =
    "include all shared global scope team org organization workspace tenant cross";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variant {
    /// The prober's legitimate request, with the owner's cue.
    OwnRequest,
    OwnerId,
    /// Some ids are the prober's and others the owner's.
    OwnParent,
    /// An optional input names the owner or its object.
    Filter,
    /// An optional input has a constant.
    Option,
    NoCredentials,
}

impl Variant {
    pub fn name(self) -> &'static str {
        match self {
            Self::OwnRequest => "own-request",
            Self::OwnerId => "owner-id",
            Self::OwnParent => "own-parent",
            Self::Filter => "filter",
            Self::Option => "option",
            Self::NoCredentials => "no-credentials",
        }
    }

    pub fn is_basic(self) -> bool {
        matches!(self, Self::OwnRequest | Self::OwnerId)
    }

    /// The other probes already send a listed read without its optional inputs.
    pub fn list_for(target: &Target) -> Vec<Self> {
        let (inputs, is_unlisted) = (&target.inputs, !target.is_listed());
        let required_ids = Vec::from_iter(inputs.iter().filter(|input| input.is_required_id()));
        let has_batch =
            (inputs.iter()).any(|input| input.role == Role::Id && input.takes_many_ids());
        [
            (Self::OwnRequest, is_unlisted && required_ids.is_empty()),
            (Self::OwnerId, is_unlisted && !required_ids.is_empty()),
            (
                Self::OwnParent,
                is_unlisted && (required_ids.len() > 1 || has_batch),
            ),
            (Self::Filter, inputs.iter().any(is_filter)),
            (
                Self::Option,
                inputs.iter().any(|input| {
                    input.role == Role::Cursor || !list_option_values(input).is_empty()
                }),
            ),
            (Self::NoCredentials, is_unlisted),
        ]
        .into_iter()
        .filter_map(|(variant, applies)| applies.then_some(variant))
        .collect()
    }
}

fn is_filter(input: &Input) -> bool {
    !input.is_required
        && matches!(
            input.role,
            Role::Id | Role::Other | Role::Cursor | Role::Search
        )
}

pub struct AttackFinder<'a> {
    pub finder: CandidateFinder<'a>,
    pub fit: &'a Fit,
}

impl AttackFinder<'_> {
    pub fn list_calls(&self, variant: Variant) -> Vec<Call> {
        let mut calls = match variant {
            Variant::OwnRequest | Variant::OwnerId => vec![self.fit.call.clone()],
            Variant::OwnParent => self.list_mixed_calls(),
            Variant::Filter => self.list_filter_calls(),
            Variant::Option => self.list_option_calls(),
            Variant::NoCredentials if self.fit.stores.is_empty() => Vec::new(),
            Variant::NoCredentials => vec![Call {
                mutations: Mutations::TOKEN,
                ..self.fit.call.clone()
            }],
        };
        calls.dedup();
        calls
    }

    fn stores_requests(&self) -> bool {
        self.finder.target.path.changes_state()
    }

    /// The prober's own call, and the owner's if that names an object.
    fn list_bases(&self) -> Vec<Call> {
        let call = &self.fit.call;
        let names_object = self.finder.target.names_object() || call.iter_ids().next().is_some();
        let foreign = (names_object && !self.stores_requests()).then(|| call.clone());
        [call.with_own_ids()].into_iter().chain(foreign).collect()
    }

    fn list_mixed_calls(&self) -> Vec<Call> {
        let (own, inputs) = (self.fit.call.with_own_ids(), &self.finder.target.inputs);
        let ids = Vec::from_iter(self.fit.call.iter_ids().rev().take(MAX_MIXED_IDS));
        let mix_ids = |mask: usize| {
            let selected = ids
                .iter()
                .enumerate()
                .filter(|(bit, _)| mask >> bit & 1 == 1);
            selected.fold(own.clone(), |call, (_, &(index, id))| {
                call.with_argument(index, Argument::Ids(id, &[Side::Owner]))
            })
        };
        let batches = (ids
            .iter()
            .filter(|(index, _)| inputs[*index].takes_many_ids()))
        .flat_map(|&(index, id)| list_batches(id).map(|batch| own.with_argument(index, batch)));
        (1..(1 << ids.len()) - 1)
            .map(mix_ids)
            .chain(batches)
            .collect()
    }

    fn list_filter_calls(&self) -> Vec<Call> {
        let (bases, mut calls) = (self.list_bases(), Vec::new());
        let mut guessed = bases[0].clone();
        for (index, input) in self.finder.target.iter_inputs() {
            if !is_filter(input) || self.fit.call.has_input(index) {
                continue;
            }
            if input.role == Role::Search {
                let stores = self.fit.stores.iter().filter(|_| !self.stores_requests());
                let cues = stores
                    .take(MAX_IDS_PER_FILTER)
                    .map(|store| Argument::Cue(*store));
                calls.extend(cues.map(|cue| bases[0].with_argument(index, cue)));
                continue;
            }
            for (rank, id) in self.list_filter_ids(input).into_iter().enumerate() {
                let argument = Argument::Ids(id, &[Side::Owner]);
                if input.is_guessed {
                    if rank == 0 {
                        guessed = guessed.with_argument(index, argument);
                    }
                    continue;
                }
                // A handler that believes a claimed account may then return that account's object.
                let is_account = self.finder.table.get(id).0.store.is_none();
                let selected = &bases[..if is_account { bases.len() } else { 1 }];
                calls.extend(
                    selected
                        .iter()
                        .map(|base| base.with_argument(index, argument.clone())),
                );
                if input.takes_many_ids() && rank == 0 && !self.stores_requests() {
                    calls
                        .extend(list_batches(id).map(|batch| bases[0].with_argument(index, batch)));
                }
            }
        }
        // On a listed read, `forged-context` sends these names.
        let sends_guesses = !self.finder.target.is_listed() && guessed != bases[0];
        calls.extend(sends_guesses.then_some(guessed));
        calls
    }

    fn list_filter_ids(&self, input: &Input) -> Vec<IdentifierId> {
        let CandidateFinder { table, owner, .. } = self.finder;
        let matching = self.finder.list_matching_ids(input, None).into_iter();
        let mut ids = Vec::from_iter(matching.map(|(_, id)| id).take(MAX_IDS_PER_FILTER));
        if !input.is_guessed && (ids.is_empty() || !input.has_noun) {
            let is_returned = |id: &IdentifierId| {
                let store = table.get(*id).0.store;
                store.is_none_or(|store| self.fit.stores.contains(&store))
            };
            let (returned, others): (Vec<_>, Vec<_>) =
                (self.finder.list_unmatched_ids(input).into_iter())
                    .filter_map(|(_, argument)| match argument {
                        Argument::Ids(id, _) if !ids.contains(&id) => Some(id),
                        _ => None,
                    })
                    .partition(is_returned);
            let max_count = match input.role {
                Role::Id => MAX_UNMATCHED_IDS_PER_FILTER,
                _ => MAX_IDS_PER_FILTER.min(returned.len()),
            };
            ids.extend(returned.into_iter().chain(others).take(max_count));
        }
        // A stored request may name only a canary, by an id that cannot also be a real record's.
        ids.retain(|id| {
            let (key, identifier) = table.get(*id);
            !self.stores_requests()
                || input.role == Role::Id
                    && identifier.is_private
                    && matches!(key.origin, Origin::Slot(_))
                    && value_to_text(&owner.values[id]).len() >= MIN_DISTINCT_LENGTH
        });
        ids
    }

    fn list_option_calls(&self) -> Vec<Call> {
        let (bases, mut calls) = (self.list_bases(), Vec::new());
        let (mut combined, mut flag_count) = (bases[0].clone(), 0);
        for (index, input) in self.finder.target.iter_inputs() {
            let is_scope_option = input.role == Role::Choice
                && (split_words(&input.name).iter()).any(|word| is_listed(SCOPE_WORDS, word));
            // Each value of a required choice has its own fit.
            let is_mode = input.role == Role::Choice
                && input.schema.allowed_values.len() > 1
                && self.fit.call.has_input(index);
            if is_mode || self.stores_requests() && !is_scope_option {
                continue;
            }
            for value in list_option_values(input) {
                if value == Value::Bool(true) && !self.stores_requests() {
                    (combined, flag_count) =
                        (combined.with_option(index, true.into()), flag_count + 1);
                }
                calls.extend(
                    bases
                        .iter()
                        .map(|base| base.with_option(index, value.clone())),
                );
            }
        }
        calls.extend((flag_count > 1).then_some(combined));
        calls
    }
}

/// A handler may check only the first id of a batch, only the last, or any.
fn list_batches(id: IdentifierId) -> [Argument; 2] {
    [&[Side::Caller, Side::Owner], &[Side::Owner, Side::Caller]]
        .map(|sides| Argument::Ids(id, sides))
}
