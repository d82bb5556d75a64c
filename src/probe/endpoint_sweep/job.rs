//! The job that runs the cases of one operation.

use std::collections::HashMap;

use super::attacks::Variant;
use super::case_runner::{CaseRunner, OwnRead, TargetContext};
use super::fixture::{Fixture, Sweep};
use super::gap::Gap;
use super::party::Party;
use crate::engine::{Abortable, CaseAbort, JobContext, Phase};
use crate::history::{CaseId, OperationRole, Precondition, PrincipalId};

/// Basic variants come first, and `no-credentials` last.
pub type PlannedCase = (CaseId, Variant, PrincipalId);

pub async fn sweep_target(
    job: &JobContext,
    sweep: &Sweep,
    target_index: usize,
    cases: &[PlannedCase],
) -> Abortable {
    let fixture = sweep.join_fixture();
    let parties = fixture.get_parties(job, sweep).await?;
    let knowledge = sweep.knowledge.get().ok_or(CaseAbort::Stopped)?;
    let (fits, gap) = &knowledge.results[target_index];
    if fits.is_empty() {
        return Err((*gap).into());
    }
    let context = TargetContext {
        job,
        sweep,
        knowledge,
        target: &sweep.targets[target_index],
        fits,
        owner: &parties[&sweep.owner],
    };
    let mut own_reads = HashMap::new();
    for prober in &sweep.probers {
        own_reads.insert(*prober, send_own_reads(&context, &parties[prober]).await?);
    }
    let mut runners: Vec<_> = (cases.iter())
        .map(|(case, variant, prober)| {
            CaseRunner::new(
                &context,
                (*case, *variant),
                &parties[prober],
                &own_reads[prober],
            )
        })
        .collect();
    // An id that a prober has sent is no longer evidence, so the attacks that send none go first.
    for (phase, names_owner) in [(Phase::Baseline, false), (Phase::Change, true)] {
        job.wait_for_phase(phase).await;
        let mut refused_fits = HashMap::new();
        for runner in &mut runners {
            let refused = refused_fits.entry(runner.prober.principal).or_default();
            runner.refused_fits.clone_from(refused);
            match runner.send_attacks(names_owner).await {
                Err(CaseAbort::Stopped) => return Err(CaseAbort::Stopped),
                Err(_) => runner.gap = Some(Gap::Incomplete),
                Ok(()) => refused.clone_from(&runner.refused_fits),
            }
            if runner.gap == Some(Gap::MayStore) {
                return Err(Gap::MayStore.into());
            }
        }
    }
    job.wait_for_phase(Phase::PostControl).await;

    // No other variant counts as held while the basic one is in doubt.
    let basic_gap = (runners
        .iter()
        .filter(|runner| runner.variant.is_basic() && !runner.has_leaked))
    .find_map(|runner| runner.gap);
    let default_gap = match fits.iter().any(|fit| fit.has_evidence()) {
        true => Gap::NotAttacked,
        false => Gap::NoRunData,
    };
    for runner in &runners {
        let gap = (basic_gap.or(runner.gap)).or((!runner.is_conclusive).then_some(default_gap));
        let result = match gap.filter(|_| !runner.has_leaked) {
            Some(gap) => Err(gap.into()),
            None => list_preconditions(&context, &fixture, runner).await,
        };
        job.complete_case(runner.case, result);
    }
    Ok(())
}

/// Sends the prober's legitimate request for each fit.
async fn send_own_reads(context: &TargetContext<'_>, prober: &Party) -> Abortable<Vec<OwnRead>> {
    let TargetContext {
        job,
        knowledge,
        target,
        ..
    } = *context;
    let mut own_reads = Vec::new();
    for fit in context.fits {
        let request = (fit
            .call
            .build_request(target, &knowledge.table, prober, prober))
        .filter(|request| !request.path.changes_state() && !request.path.is_model())
        .filter(|request| fit.has_evidence() || !request.sent_texts.is_empty());
        own_reads.push(match request {
            Some(request) => {
                let result = job
                    .send(&request.path, request.spec, OperationRole::Auxiliary, None)
                    .await?;
                OwnRead {
                    is_refused: matches!(result.status(), Some(401 | 403)),
                    has_marker: !job
                        .run
                        .list_marked_stores(prober.principal, &result)
                        .is_empty(),
                }
            }
            None => OwnRead::default(),
        });
    }
    Ok(own_reads)
}

async fn list_preconditions(
    context: &TargetContext<'_>,
    fixture: &Fixture,
    runner: &CaseRunner<'_>,
) -> Abortable<Vec<Precondition>> {
    let mut preconditions = runner.preconditions.clone();
    for party in [context.owner, runner.prober] {
        match fixture
            .record_post_control(context.job, party, runner.store)
            .await
        {
            Ok(precondition) => preconditions.push(precondition),
            Err(_) if runner.has_leaked => {}
            Err(abort) => return Err(abort),
        }
    }
    Ok(preconditions)
}
