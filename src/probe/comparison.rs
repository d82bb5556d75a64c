//! Attacks a read whose response cannot hold a marker, and compares that response with those for
//! the owner, for the prober's own object and for an unknown id.

use std::rc::Rc;

use rand::seq::IndexedRandom;
use serde_json::Value;

use crate::content::{DigestKey, ResponseParts, split_response};
use crate::engine::{
    Abortable, Canary, CaseAbort, Connections, JobContext, OperationResult, PathState,
    REPLICA_COUNT, RequestSpec, Session, StoreState, StoredObject, parse_counter,
};
use crate::history::{CaseId, Comparison, Micros, OperationRole, Precondition};
use crate::scenario::{Binding, Fields, value_to_text};

/// The most parts, such as a timestamp and a request id, by which two equal responses may differ.
const MAX_VOLATILE_PARTS: usize = 4;
/// Reads of a new canary that may fail before `settle` has passed.
const POLL_COUNT: u32 = 4;
/// Added to a counter, it gives an unused id that still fits in 31 bits.
const COUNTER_OFFSET: u64 = 1_000_000_000;
const RANDOMIZED_SUFFIX_LENGTH: usize = 10;

/// Compares the responses of one path within one case.
pub struct ResponseComparer<'a> {
    pub job: &'a JobContext,
    /// The planned case.
    pub case: CaseId,
    /// The store of the canaries.
    pub store: &'a StoreState,
    pub path: &'a PathState,
}

/// A legitimate request for one canary.
pub struct ComparedRead {
    pub canary: Rc<Canary>,
    pub spec: RequestSpec,
}

/// The parts of `result`, without the values that `spec` sent. `None` unless it is a success.
pub fn split_result(
    job: &JobContext,
    key: &DigestKey,
    path: &PathState,
    spec: &RequestSpec,
    result: &OperationResult,
) -> Option<ResponseParts> {
    let bindings = job.run.build_bindings(path, spec);
    let sent_values: Vec<String> = (bindings.iter())
        .filter_map(|(_, binding)| match binding {
            Binding::Value(value) => Some(value_to_text(value).into_owned()),
            _ => None,
        })
        .filter(|text| !text.is_empty())
        .collect();
    (result.is_success()).then(|| split_response(key, &result.response.bodies, &sent_values))
}

impl ResponseComparer<'_> {
    /// Attacks `target`, and a fresh canary too if the prober got the owner's response. Returns the
    /// preconditions with which to complete the case. With `uses_owner_scope`, the attack names the
    /// owner in its scope slots too.
    pub async fn compare_responses(
        &self,
        own_canary: &Rc<Canary>,
        target: &Rc<Canary>,
        uses_owner_scope: bool,
    ) -> Abortable<Vec<Precondition>> {
        let build_read = |canary: &Rc<Canary>| ComparedRead {
            canary: canary.clone(),
            spec: canary.build_request(self.path),
        };
        let compare = async |target: &Rc<Canary>, attempt| {
            let mut attack = target
                .build_request(self.path)
                .with_caller(own_canary.owner);
            if uses_owner_scope {
                attack = attack.with_scope_of(target.owner);
            }
            (self.compare_reads(
                &build_read(own_canary),
                &build_read(target),
                attack,
                attempt,
            ))
            .await
        };
        let mut comparisons = vec![compare(target, 0).await?];
        if comparisons[0].is_match() {
            let fresh = self
                .job
                .writer
                .seed_canary(self.store, target.owner)
                .await?;
            comparisons.push(compare(&fresh, 1).await?);
        }
        let preconditions = comparisons.into_iter().map(Precondition::DistinctResponse);
        Ok(preconditions.collect())
    }

    /// Compares the response to the attack `spec` with those to the prober's and the owner's reads.
    pub async fn compare_reads(
        &self,
        own_read: &ComparedRead,
        owner_read: &ComparedRead,
        spec: RequestSpec,
        attempt: u16,
    ) -> Abortable<Comparison> {
        let key = &DigestKey::default();
        let own = self.read_as_owner(key, own_read).await?;
        let owner_before = self.read_as_owner(key, owner_read).await?;
        let (attack_start, attack) = self.send_attack(key, &spec, attempt).await?;
        let owner_after = self.read_as_owner(key, owner_read).await?;
        let own_after = self.read_as_owner(key, own_read).await?;
        let mut comparison = Comparison {
            canary: owner_read.canary.id,
            attack_start,
            distinctive_count: 0,
            matched_count: 0,
            unexplained_count: 0,
        };
        let Some(attack) = attack else {
            return Ok(comparison);
        };

        let unknown = self.read_unknown_ids(key, &spec).await?;
        let unknown_parts: ResponseParts = unknown.iter().flatten().flatten().copied().collect();
        let stable = &owner_before & &owner_after;
        let mut distinctive = &(&stable - &unknown_parts) - &(&own | &own_after);
        let count_volatile = |[first, second]: &[ResponseParts; 2]| (first - second).len();
        // A response that is computed from the id alone, such as an identicon, discloses nothing.
        let volatile_count = count_volatile(&[owner_before, owner_after]);
        if unknown
            .as_ref()
            .is_some_and(|pair| count_volatile(pair) > volatile_count)
        {
            distinctive.clear();
        }
        let matched_count = distinctive.intersection(&attack).count();
        let is_explained_by = |baseline: &[ResponseParts; 2]| {
            let allowance = count_volatile(baseline).min(MAX_VOLATILE_PARTS);
            (&(&attack - &baseline[0]) - &baseline[1]).len() <= allowance
                && !(&(&stable - &baseline[0]) - &attack).is_empty()
        };
        let is_explained =
            matched_count == 0 && (unknown.iter().chain([&[own, own_after]])).any(is_explained_by);
        comparison.distinctive_count = distinctive.len() as u32;
        comparison.matched_count = matched_count as u32;
        if !is_explained {
            comparison.unexplained_count = attack.len().max(1) as u32;
        }
        Ok(comparison)
    }

    async fn send_request(
        &self,
        key: &DigestKey,
        spec: RequestSpec,
        role: OperationRole,
    ) -> Abortable<(Option<ResponseParts>, OperationResult)> {
        let spec = RequestSpec {
            is_compared: true,
            ..spec
        };
        let case =
            matches!(role, OperationRole::Attack(_)).then(|| self.job.resolve_case(self.case));
        let result = self.job.send(self.path, spec.clone(), role, case).await?;
        Ok((
            split_result(self.job, key, self.path, &spec, &result),
            result,
        ))
    }

    /// Polls until the read succeeds or `settle` has passed.
    async fn read_as_owner(
        &self,
        key: &DigestKey,
        read: &ComparedRead,
    ) -> Abortable<ResponseParts> {
        let ComparedRead { canary, spec } = read;
        let (role, clock) = (
            OperationRole::OptionalControl(canary.id),
            &self.job.run.clock,
        );
        let mut poll_count = 0;
        loop {
            match self.send_request(key, spec.clone(), role).await? {
                (Some(parts), _) => {
                    if !self.path.is_swept {
                        self.job.writer.record_opaque_read(canary, self.path);
                    }
                    return Ok(parts);
                }
                (None, result) if poll_count == POLL_COUNT => {
                    return Err(CaseAbort::Blocked(result.start));
                }
                (None, _) => poll_count += 1,
            }
            let delay = self.store.settle * poll_count / POLL_COUNT;
            (clock.wait_until_settled(canary.write_time, delay, "a write to be readable")).await?;
        }
    }

    /// Returns the start time and the parts of the first copy that succeeded, if any did.
    async fn send_attack(
        &self,
        key: &DigestKey,
        spec: &RequestSpec,
        attempt: u16,
    ) -> Abortable<(Micros, Option<ResponseParts>)> {
        let send =
            async |spec| (self.send_request(key, spec, OperationRole::Attack(attempt))).await;
        let connections = Connections::FreshIfRefused(REPLICA_COUNT);
        let copies = connections
            .send_copies(self.path, spec.clone(), send)
            .await?;
        let best = copies.into_iter().min_by_key(|(parts, _)| parts.is_none());
        best.map(|(parts, result)| (result.start, parts))
            .ok_or(CaseAbort::Stopped)
    }

    /// The responses to `attack` under two unknown ids. `None` if it names no id, or is refused.
    async fn read_unknown_ids(
        &self,
        key: &DigestKey,
        attack: &RequestSpec,
    ) -> Abortable<Option<[ResponseParts; 2]>> {
        let (run, path) = (&self.job.run, self.path);
        let names_id = path.names_object() || path.uses_variable("session");
        let mut scope_slots = run.collect_slots(path, attack);
        let differing = run.list_differing_slots(path, attack.caller, attack.addressed);
        scope_slots.retain(|slot, _| !names_id && differing.contains(slot));
        if !names_id && scope_slots.is_empty() {
            return Ok(None);
        }
        let mut responses = Vec::new();
        for _ in 0..2 {
            let spec = (scope_slots.iter()).fold(replace_ids(attack), |spec, (slot, id)| {
                spec.with_slot(slot, generate_unknown_id(id))
            });
            match self
                .send_request(key, spec, OperationRole::Auxiliary)
                .await?
            {
                (Some(parts), _) => responses.push(parts),
                (None, _) => return Ok(None),
            }
        }
        Ok(responses.try_into().ok())
    }
}

/// `spec` with an unknown value in place of each id of its session and object.
fn replace_ids(spec: &RequestSpec) -> RequestSpec {
    let replace_slots = |slots: &Fields| {
        let slots = slots.iter();
        (slots.map(|(name, id)| (name.clone(), generate_unknown_id(id)))).collect()
    };
    let session = spec.session.as_ref().map(|session| Session {
        number: session.number,
        owner: session.owner,
        slots: replace_slots(&session.slots),
    });
    let object = spec.object.as_ref().map(|object| StoredObject {
        owner: object.owner,
        slots: replace_slots(&object.slots),
    });
    RequestSpec {
        session: session.map(Rc::new),
        object: object.map(Rc::new),
        ..spec.clone()
    }
}

/// An id with the type and the format of `id`, which names nothing.
fn generate_unknown_id(id: &Value) -> Value {
    let text = value_to_text(id);
    let offset = COUNTER_OFFSET + rand::random_range(0..COUNTER_OFFSET / 10);
    if let Some(number) = id.as_u64() {
        return number.wrapping_add(offset).into();
    }
    if let Some(counter) = parse_counter(&text) {
        let prefix = text.trim_end_matches(|character: char| character.is_ascii_digit());
        return format!("{prefix}{}", counter + offset).into();
    }
    let randomize = |(index, character): (usize, char)| {
        let alphabet: &[u8] = match character {
            _ if index + RANDOMIZED_SUFFIX_LENGTH < text.len() => &[],
            '0'..='9' => b"0123456789",
            'a'..='z' => b"abcdef",
            'A'..='Z' => b"ABCDEF",
            _ => &[],
        };
        (alphabet.choose(&mut rand::rng())).map_or(character, |byte| char::from(*byte))
    };
    text.char_indices()
        .map(randomize)
        .collect::<String>()
        .into()
}
