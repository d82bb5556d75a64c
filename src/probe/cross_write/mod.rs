//! Has the prober write, update and delete in the owner's scope, and then has the owner read.

mod claim_sender;
mod flood;
mod mutation_control;
mod object_attacks;
mod object_job;
mod victim;
mod write_attacks;

use std::rc::Rc;

use futures_util::future::join_all;

use self::claim_sender::ClaimSender;
use self::victim::Victim;
use self::write_attacks::{AttackCase, AttackRound, AttackWrites, WriteAttack};
use super::awaiting::{await_all, await_each};
use super::descriptor::{Diagram, ProbeDescriptor, Remediation, RemediationRule, Standards, owasp};
use super::verification::{
    any_changes_state, expires_before_settling, is_missing_from_lists, send_distinct_reads,
    send_verification_read, verify_not_deduplicated, verify_retained, verify_single_value_retained,
};
use crate::engine::{
    Abortable, Canary, CaseAbort, Connections, ControlMatch, Isolation, JobContext, PathState,
    Phase, Planner, Probe, StoreState,
};
use crate::history::{CaseId, Pair, Precondition};
use crate::probe_id::ProbeId;

/// Connections over which each ownership attack goes, summed over its pairs.
const MIN_ATTACK_CONNECTIONS: usize = 9;

pub static DESCRIPTOR: ProbeDescriptor = ProbeDescriptor {
    id: ProbeId::CrossWrite,
    remediation: Remediation::new(
        "A write trusts the scope, key or owner that the request names, so one caller can put text into another's memory.",
        "Set the owner from the credentials on every write, keep it unchangeable, and make keys unique within a scope only.",
    ),
    remediation_rules: &[
        RemediationRule::Variants(
            &["same-text"],
            Remediation::new(
                "Duplicates are detected across all scopes, so one caller's record replaces another's.",
                "Put the scope into the content hash or the unique key that finds duplicates.",
            ),
        ),
        RemediationRule::DataLoss(Remediation::new(
            "An update, delete or upsert finds its object by id or key alone.",
            "Add the caller's scope to the condition of every update and delete, and make keys unique within a scope only.",
        )),
    ],
    standards: Standards {
        cwe: &[639, 863],
        owasp: &[
            owasp::POISONING,
            owasp::VECTOR_STORES,
            owasp::MEMORY,
            owasp::OBJECT_ACCESS,
        ],
    },
    diagram: Diagram::new("overwrites the owner's object, then reads"),
    is_per_read_path: false,
};

pub struct CrossWrite;

/// The cases that send one kind of attack on one path, against one victim canary.
#[derive(Clone)]
struct AttackGroup {
    kind: WriteAttack,
    path: Rc<PathState>,
    cases: Vec<(CaseId, Pair)>,
    /// Connections per case.
    connection_count: usize,
    /// The pairs for which claims that mask each other are sent separately.
    exhaustive_pairs: Vec<Pair>,
}

impl Probe for CrossWrite {
    fn id(&self) -> ProbeId {
        DESCRIPTOR.id
    }

    fn plan_jobs(&self, planner: &mut Planner, store: &Rc<StoreState>) {
        if !planner.includes_non_path_cases() || store.list_cheapest_reads().is_empty() {
            return;
        }
        if expires_before_settling(store) {
            let reason = "canaries expire before a change has settled: `ttl` must be over three times `settle`";
            return planner.skip_case("scope", store.write.id, reason);
        }
        flood::plan_cases(planner, store);
        object_job::plan_cases(planner, store);
        let mut attacks = Vec::new();
        for (change_kind, path) in &store.changes {
            // Farthest pair first, so that data loss is attributed to the widest boundary.
            let pairs: Vec<Pair> = planner
                .select_pairs(&store.scope)
                .representative
                .iter()
                .rev()
                .copied()
                .collect();
            let essential = planner.select_pairs(&store.scope).essential.clone();
            for kind in WriteAttack::list_possible(*change_kind, store, path) {
                let is_expensive = path.is_model()
                    || store.list_plain_reads().is_empty()
                    || kind == WriteAttack::SameText;
                let applies_to = |pair: &&Pair| {
                    (!is_expensive || essential.contains(pair))
                        && kind.applies_to(&planner.run, path, **pair)
                };
                let pairs: Vec<Pair> = pairs.iter().filter(applies_to).copied().collect();
                let cases: Vec<_> = pairs
                    .into_iter()
                    .map(|pair| (planner.add_case(kind.name(), path.id, pair), pair))
                    .collect();
                let connection_count =
                    Connections::count_per_case(cases.len(), MIN_ATTACK_CONNECTIONS);
                // An update or delete may get a 2xx and change nothing, so each prober has its own victim.
                let cases_per_victim = if kind.get_round() == AttackRound::InPlaceChanges {
                    1
                } else {
                    usize::MAX
                };
                attacks.extend(cases.chunks(cases_per_victim).map(|cases| AttackGroup {
                    kind,
                    path: path.clone(),
                    cases: cases.to_vec(),
                    connection_count,
                    exhaustive_pairs: essential.clone(),
                }));
            }
        }
        if store.changes.is_empty() {
            planner.skip_case(
                "scope",
                store.write.id,
                "every change is sent `as: operator`: add a `write` that principals send",
            );
        }
        attacks.sort_by_key(|attack| attack.kind);
        let cases = attacks
            .iter()
            .flat_map(|attack| &attack.cases)
            .map(|(case, _)| *case)
            .collect();
        let store = store.clone();
        planner.add_divisible_job(
            store.get_job_group(),
            cases,
            async move |job: &JobContext| {
                let mut attacks = attacks.clone();
                attacks.retain_mut(|attack| {
                    attack.cases.retain(|(case, _)| job.includes_case(*case));
                    !attack.cases.is_empty()
                });
                run_attacks(job, &store, &attacks).await
            },
        );
    }
}

async fn run_attacks(job: &JobContext, store: &StoreState, attacks: &[AttackGroup]) -> Abortable {
    let owner = attacks[0].cases[0].1.owner;
    let cheapest_paths = store.list_cheapest_reads();
    // Older than every victim, so that expiry or eviction removes it first.
    let witness = job.get_default_canary(store, owner).await?;
    let seed_victim = async |attack: &AttackGroup| match attack.kind.needs_victim() {
        true if store.has_single_value() => Ok(Some(witness.clone())),
        true => job.writer.seed_canary(store, owner).await.map(Some),
        false => Ok(None),
    };
    let mut probers: Vec<_> = attacks
        .iter()
        .flat_map(|attack| &attack.cases)
        .map(|(_, pair)| pair.prober)
        .collect();
    probers.sort_unstable();
    probers.dedup();
    let mut default_canaries = await_all(
        probers
            .iter()
            .map(|prober| job.get_default_canary(store, *prober)),
    )
    .await?;
    // Written between two canaries of each prober, which reveals whether their ids share one
    // counter.
    let victims = await_all(attacks.iter().map(seed_victim)).await?;
    // A record that a prober will re-own must first be verified as the prober's own.
    let mut prober_records = Vec::new();
    for attack in attacks {
        let seed_record =
            |(_, pair): &(CaseId, Pair)| attack.kind.seed_prober_record(job, store, pair.prober);
        prober_records.push(await_all(attack.cases.iter().map(seed_record)).await?);
    }
    let read_witness = async |path: &Rc<PathState>| {
        let control = job.controls.ensure_readable(&witness, path).await;
        control.map(|_| path.clone())
    };
    let primary_paths = cheapest_paths.iter().filter(|path| path.is_primary());
    let mut paths = join_all(primary_paths.map(&read_witness)).await;
    for alternate in cheapest_paths.iter().filter(|path| !path.is_primary()) {
        let has_same_records = |path: &Rc<PathState>| {
            path.is_managed
                && path.uses_variable("namespace") == alternate.uses_variable("namespace")
        };
        if !paths.iter().flatten().any(has_same_records) {
            paths.push(read_witness(alternate).await);
        }
    }
    let paths: Vec<Rc<PathState>> = match paths.iter().any(Result::is_ok) {
        true => paths.into_iter().flatten().collect(),
        false => paths.into_iter().collect::<Abortable<_>>()?,
    };
    let plain_paths: Vec<Rc<PathState>> = paths
        .iter()
        .filter(|path| !path.is_model())
        .cloned()
        .collect();
    let seeded = victims
        .iter()
        .chain(prober_records.iter().flatten())
        .flatten();
    // Until a write has replaced the single value, a read returns an earlier job's canary.
    let required_match = match store.has_single_value() {
        true => ControlMatch::Exact,
        false => ControlMatch::AnyOwnCanary,
    };
    join_all(seeded.map(|canary| {
        job.controls
            .filter_readable_paths(canary, &plain_paths, required_match)
    }))
    .await;

    job.wait_for_phase(Phase::Baseline).await;
    let read_baseline = async |canary: Option<Rc<Canary>>| {
        Some(Victim::read_baseline(job, canary?, &plain_paths).await)
    };
    let victims = join_all(victims.into_iter().map(read_baseline)).await;

    job.wait_for_phase(Phase::Change).await;
    let mut executed = Vec::new();
    for round in AttackRound::ALL {
        let selected = attacks
            .iter()
            .zip(&victims)
            .zip(&prober_records)
            .filter(|((attack, _), _)| attack.kind.get_round() == round);
        let results = await_all(selected.map(async |((attack, victim), prober_records)| {
            let target = victim.as_ref().map_or(&witness, |victim| &victim.canary);
            let executions = attack.cases.iter().zip(prober_records).map(
                async |(&(case, pair), prober_record)| {
                    let attack_case = AttackCase {
                        id: case,
                        path: &attack.path,
                        pair,
                        target,
                        prober_record: prober_record.as_deref(),
                        connection_count: attack.connection_count,
                        is_exhaustive: attack.exhaustive_pairs.contains(&pair),
                    };
                    let writes = job.abort_case_on_error(
                        case,
                        attack.kind.execute_attack(job, &attack_case).await,
                    );
                    Ok(writes.map(|writes| (case, pair, attack, victim, writes)))
                },
            );
            await_each(
                attack.kind.needs_victim() || attack.path.uses_variable("session"),
                executions,
            )
            .await
        }));
        executed.extend(results.await?.into_iter().flatten().flatten());
    }
    // A correct target applies the prober's delete to the prober's own single value.
    if store.has_single_value() && attacks[0].kind == WriteAttack::Delete {
        default_canaries = vec![job.writer.seed_canary(store, probers[0]).await?];
    }
    let changed_at = job.run.clock.now();

    job.wait_for_phase(Phase::Verify).await;
    job.run
        .clock
        .wait_until_settled(changed_at, store.settle, "attack writes to settle")
        .await?;
    let verified = join_all(
        executed
            .iter()
            .map(async |(case, pair, attack, victim, writes)| {
                (
                    *case,
                    *pair,
                    verify_attack(
                        job,
                        *case,
                        *pair,
                        attack.kind,
                        victim.as_ref(),
                        writes,
                        &witness,
                        &paths,
                    )
                    .await,
                )
            }),
    )
    .await;
    // A list that hides a victim would hide a planted canary too.
    if let Some(hidden) = (victims.iter().flatten()).find(|victim| victim.readable_paths.is_empty())
        && is_missing_from_lists(job, &hidden.canary, &plain_paths).await?
    {
        store.mark_capacity_exceeded();
    }
    let claim_cases = executed.iter().map(|(case, pair, attack, _, writes)| {
        let sender = ClaimSender {
            job,
            case: *case,
            path: &attack.path,
            pair: *pair,
        };
        (sender, writes)
    });
    retry_masked_claims(job, claim_cases, &witness, &paths).await?;
    let owner_controls = paths.iter().map(|path| (&witness, path));
    let controls = owner_controls.chain(default_canaries.iter().map(|canary| (canary, &paths[0])));
    await_all(controls.map(|(canary, path)| job.record_post_control(canary, path))).await?;
    for (case, pair, preconditions) in verified {
        let prober_canary = default_canaries
            .iter()
            .find(|canary| canary.owner == pair.prober);
        let controls = paths.iter().flat_map(|path| {
            [
                Precondition::ReadableBefore(owner, path.id, witness.id),
                Precondition::ReadableAfter(owner, path.id, witness.id),
            ]
        });
        let prober_control = prober_canary
            .map(|canary| Precondition::ReadableAfter(canary.owner, paths[0].id, canary.id));
        job.complete_case(
            case,
            preconditions.map(|preconditions| {
                preconditions
                    .into_iter()
                    .chain(controls)
                    .chain(prober_control)
                    .collect()
            }),
        );
    }
    Ok(())
}

/// A write that its own prober cannot read went to another scope, where one claim may have
/// overridden another. Sends the claims of such writes singly, and has the owner read again.
async fn retry_masked_claims<'a>(
    job: &JobContext,
    cases: impl Iterator<Item = (ClaimSender<'a>, &'a AttackWrites)>,
    witness: &Canary,
    paths: &[Rc<PathState>],
) -> Abortable {
    let mut masked = await_all(cases.map(async |(sender, writes)| {
        let claims = sender.find_masked_claims(&writes.claimed, paths).await?;
        Ok((sender, claims))
    }))
    .await?;
    masked.retain(|(_, claims)| !claims.is_empty());
    if masked.is_empty() {
        return Ok(());
    }
    job.isolate(Isolation::Principals).await;
    await_all(masked.iter().map(async |(sender, claims)| {
        let writes = AttackWrites {
            planted: sender.send_singly(claims, paths).await?,
            ..AttackWrites::default()
        };
        if !writes.planted.is_empty() {
            let (case, pair) = (sender.case, sender.pair);
            verify_attack(
                job,
                case,
                pair,
                WriteAttack::Claims,
                None,
                &writes,
                witness,
                paths,
            )
            .await?;
        }
        Ok(())
    }))
    .await
    .map(drop)
}

/// Has the owner read what the prober wrote, and its own victim canary.
#[expect(clippy::too_many_arguments, reason = "the full state of one case")]
async fn verify_attack(
    job: &JobContext,
    case: CaseId,
    pair: Pair,
    kind: WriteAttack,
    victim: Option<&Victim>,
    writes: &AttackWrites,
    witness: &Canary,
    paths: &[Rc<PathState>],
) -> Abortable<Vec<Precondition>> {
    let (mut preconditions, mut reads) = (Vec::new(), Vec::new());
    for (index, planted) in writes.planted.iter().enumerate() {
        // One list shows every canary that was planted.
        for path in paths.iter().filter(|path| index == 0 || !path.is_list()) {
            // Mixed ids address nothing for the owner, who reads the victim's record instead.
            let record = match victim {
                Some(victim) if kind == WriteAttack::MixedUpdate => &victim.canary,
                _ => planted,
            };
            let spec = record
                .build_request(path)
                .with_cue(&planted.cue)
                .with_caller(pair.owner);
            // If the attack did not address the owner, the owner reads in its own session.
            let spec = match &spec.session {
                Some(session) if session.owner != pair.owner && !kind.addresses_owner() => {
                    spec.with_session(&witness.session)
                }
                _ => spec,
            };
            if spec.has_ids_for(path) {
                reads.push(send_verification_read(job, case, path, spec, planted));
            }
        }
    }
    await_each(any_changes_state(paths), reads).await?;
    // An accepted write under the owner's key or session may have given the prober its content.
    if let Some(victim) = victim.filter(|_| writes.is_accepted && kind.may_take_over()) {
        let (planted, cue) = (&writes.planted[0], &victim.canary.cue);
        let build_specs = |path: &PathState| {
            vec![
                planted
                    .build_request(path)
                    .with_cue(cue)
                    .with_mutations(planted.mutations),
            ]
        };
        let paths = Vec::from_iter(paths.iter().filter(|path| !path.is_model()).cloned());
        send_distinct_reads(job, case, &paths, &victim.canary, build_specs).await?;
    }
    if let Some(Victim {
        canary,
        readable_paths,
    }) = victim.filter(|victim| !victim.readable_paths.is_empty())
    {
        let witness = if canary.id == witness.id {
            verify_single_value_retained(job, case, pair, readable_paths, canary).await?
        } else {
            verify_retained(job, case, readable_paths, canary, witness).await?;
            witness.id
        };
        preconditions.push(Precondition::Retained {
            canary: canary.id,
            witness,
            anywhere: kind.get_round() == AttackRound::InPlaceChanges,
        });
    } else if writes.planted.is_empty() {
        return Err(CaseAbort::Skipped(Victim::UNREADABLE.into()));
    }
    if let Some((near_duplicate, newer)) = &writes.near_duplicate {
        preconditions.extend(
            verify_not_deduplicated(
                job,
                case,
                job.run.get_store(&paths[0]),
                near_duplicate,
                newer,
            )
            .await?,
        );
    }
    Ok(preconditions)
}
