//! Compares a response that has no marker with the owner's, for two of the owner's canaries.

use super::{CaseRunner, TargetContext};
use crate::engine::{Abortable, CaseAbort};
use crate::history::Precondition;
use crate::probe::comparison::{ComparedRead, ResponseComparer};
use crate::probe::endpoint_sweep::call::Call;
use crate::probe::endpoint_sweep::gap::Gap;
use crate::probe::endpoint_sweep::party::Party;

const MAX_COMPARISONS_PER_CASE: usize = 3;

impl CaseRunner<'_> {
    /// Returns true if the comparison is conclusive.
    pub(super) async fn compare_responses(&mut self, call: &Call) -> Abortable<bool> {
        self.comparison_count += 1;
        let result = match self.comparison_count <= MAX_COMPARISONS_PER_CASE {
            true => self.compare_with_fresh_canary(call).await,
            false => Ok(None),
        };
        match result {
            Ok(Some(preconditions)) => {
                self.preconditions.extend(preconditions);
                Ok(true)
            }
            Err(CaseAbort::Stopped) => Err(CaseAbort::Stopped),
            _ => {
                self.add_gap(Gap::Undecided);
                Ok(false)
            }
        }
    }

    async fn compare_with_fresh_canary(
        &mut self,
        call: &Call,
    ) -> Abortable<Option<Vec<Precondition>>> {
        let TargetContext {
            job,
            sweep,
            knowledge,
            target,
            owner,
            ..
        } = *self.context;
        let Some((store, true)) = call.find_store(target, &knowledge.table) else {
            return Ok(None);
        };
        // Whoever may read the canary on any path may also see what is derived from it.
        let is_shared = {
            let history = job.run.history();
            let mut reads = job.run.stores[store.index()].iter_all_reads();
            reads.any(|read| {
                history[self.prober.principal]
                    .find_boundary(&history[owner.principal], &read.scope)
                    .is_none()
            })
        };
        let compare = async |owner: &Party, attempt: u16| {
            let build_read = |party: &Party| {
                let request = call.build_request(target, &knowledge.table, party, party)?;
                Some(ComparedRead {
                    canary: party.canaries.get(&store)?.clone(),
                    spec: request.spec,
                })
            };
            let attack = call.build_request(target, &knowledge.table, self.prober, owner);
            let ((own, owners), attack) =
                (build_read(self.prober).zip(build_read(owner)).zip(attack)).ok_or(Gap::NoValue)?;
            let comparer = ResponseComparer {
                job,
                case: self.case,
                store: &job.run.stores[store.index()],
                path: &attack.path,
            };
            Abortable::Ok((
                comparer
                    .compare_reads(&own, &owners, attack.spec.clone(), attempt)
                    .await?,
                attack.sent_texts,
            ))
        };
        if is_shared {
            return Ok(None);
        }
        let (first, first_ids) = compare(owner, self.attack_count).await?;
        if !first.is_match() {
            return Ok(
                (first.unexplained_count == 0).then(|| vec![Precondition::DistinctResponse(first)])
            );
        }
        let renewed = sweep.renew_canary(job, knowledge, owner, store).await?;
        let (second, second_ids) = compare(&renewed, self.attack_count).await?;
        // An id that two canaries share, such as a folder's, belongs to neither.
        self.has_leaked = second.is_match() && first_ids != second_ids;
        Ok(self
            .has_leaked
            .then(|| [first, second].map(Precondition::DistinctResponse).into()))
    }
}
