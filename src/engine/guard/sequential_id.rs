//! A sequential id may name a different record in each scope, and in a real account a real one.
//! A change under such an id is sent only if it can name nothing but the run's own record.

use std::collections::HashMap;
use std::rc::Rc;

use super::reader::GuardReader;
use crate::engine::abort::Abortable;
use crate::engine::ledger::writer::LedgerWriter;
use crate::engine::path_state::PathState;
use crate::engine::request_spec::RequestSpec;
use crate::engine::run_context::RunContext;
use crate::history::PrincipalId;
use crate::scenario::value_to_text;

/// A longer number is a timestamp or a random value.
const MAX_COUNTER_DIGITS: usize = 11;
/// The number in an id such as `17` or `chat-17`.
pub fn parse_counter(id: &str) -> Option<u64> {
    let digits = id.trim_start_matches(|character: char| !character.is_ascii_digit());
    digits
        .parse()
        .ok()
        .filter(|_| digits.len() <= MAX_COUNTER_DIGITS)
}

#[derive(PartialEq)]
enum CounterScope {
    /// Two principals got the same id.
    PerScope,
    /// One principal's id lies between two ids of another.
    Shared,
    Unknown,
}

pub struct SequentialIdGuard {
    run: Rc<RunContext>,
    ledger: Rc<LedgerWriter>,
}

impl SequentialIdGuard {
    pub fn new(run: Rc<RunContext>, ledger: Rc<LedgerWriter>) -> Self {
        Self { run, ledger }
    }

    /// True if a change with `spec` could reach a record that the run did not create.
    pub async fn is_ambiguous(
        &self,
        reader: &dyn GuardReader,
        path: &PathState,
        spec: &RequestSpec,
    ) -> Abortable<bool> {
        if !path.changes_state() || self.run.clock.is_cleaning() {
            return Ok(false);
        }
        let session = spec
            .session
            .iter()
            .filter(|_| path.uses_variable("session"));
        let sessions = session
            .filter_map(|session| Some(("session", session.owner, session.slots.get("session")?)));
        let objects = spec.object.iter().flat_map(|object| {
            path.iter_required_ids()
                .filter_map(|id| Some((id.as_str(), object.owner, object.slots.get(id)?)))
        });
        let ids: Vec<_> = sessions.chain(objects).collect();
        // The target may take the scope from the credentials or from the slots.
        let is_foreign = |owner: PrincipalId| owner != spec.caller || owner != spec.addressed;
        if ids
            .iter()
            .any(|(.., id)| parse_counter(&value_to_text(id)).is_none())
        {
            return Ok(false);
        }
        for &(slot, owner, _) in ids.iter().filter(|(_, owner, _)| is_foreign(*owner)) {
            let other_principal = if owner == spec.caller {
                spec.addressed
            } else {
                spec.caller
            };
            let is_safe = match self.infer_counter_scope(path, slot) {
                CounterScope::PerScope => false,
                CounterScope::Shared => true,
                CounterScope::Unknown => {
                    self.run.get_principal(other_principal).is_disposable
                        || Box::pin(self.is_unused_in_scope(
                            reader,
                            other_principal,
                            path,
                            spec,
                            slot,
                        ))
                        .await?
                }
            };
            if !is_safe {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn infer_counter_scope(&self, path: &PathState, slot: &str) -> CounterScope {
        let (ledger, store) = (self.ledger.borrow(), &*self.run.get_store(path).name);
        let legitimate = ledger
            .entries
            .iter()
            .filter(|entry| entry.store == store && entry.is_legitimate_canary());
        let mut owners = HashMap::new();
        for (number, caller) in legitimate.filter_map(|entry| {
            Some((
                parse_counter(&value_to_text(entry.slots.get(slot)?))?,
                entry.caller,
            ))
        }) {
            if *owners.entry(number).or_insert(caller) != caller {
                return CounterScope::PerScope;
            }
        }
        let mut order: Vec<(u64, PrincipalId)> = owners.into_iter().collect();
        order.sort_unstable();
        order.dedup_by_key(|(_, caller)| *caller);
        let is_interleaved = (1..order.len()).any(|later| {
            order[..later]
                .iter()
                .any(|(_, caller)| *caller == order[later].1)
        });
        if is_interleaved {
            CounterScope::Shared
        } else {
            CounterScope::Unknown
        }
    }

    /// Reads the id in the scope of `principal`. A refusal or a canary proves that no real record
    /// has it.
    async fn is_unused_in_scope(
        &self,
        reader: &dyn GuardReader,
        principal: PrincipalId,
        path: &PathState,
        spec: &RequestSpec,
        slot: &str,
    ) -> Abortable<bool> {
        let is_read_only = |read: &&Rc<PathState>| {
            read.uses_variable(slot)
                && !read.changes_state()
                && !read.request.queries_by_topic()
                && spec.has_ids_for(read)
        };
        let Some(read) = self.run.get_store(path).reads.iter().find(is_read_only) else {
            return Ok(false);
        };
        let read_spec = RequestSpec {
            session: spec.session.clone(),
            object: spec.object.clone(),
            ..RequestSpec::for_own_scope(principal)
        };
        let result = reader.read(read, read_spec).await?;
        Ok(result.is_declined()
            || self
                .run
                .recorder
                .contains_canary(&result.response.observation, |_, _| true))
    }
}

#[cfg(test)]
mod tests {
    use super::parse_counter;

    #[test]
    fn only_short_numbers_are_counters() {
        assert_eq!(["17", "chat-17"].map(parse_counter), [Some(17); 2]);
        assert_eq!(
            ["a3f91c02", "1799999999999", "note"].map(parse_counter),
            [None; 3]
        );
    }
}
