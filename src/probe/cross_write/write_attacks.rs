//! The attacks by which a prober's write, update or delete might reach the owner's data.

use std::rc::Rc;

use super::claim_sender::{ClaimSender, ClaimedChange};
use crate::engine::{
    Abortable, Canary, CaseAbort, Connections, JobContext, PathState, RequestSpec, RunContext,
    StoreState, StoredObject, WriteKind,
};
use crate::history::{CaseId, Mutations, OperationRole, Pair, PrincipalId};
use crate::probe::mixed_ids::{AMBIGUOUS_IDS, IdSamples, build_mixed_change, list_swaps};
use crate::probe::verification::require_verified_id;
use crate::scenario::ChangeKind;
use crate::transport::RequestCapabilities;

const FOREIGN_MIXTURE: &str = "the change could be stored under one account's tenant and the other's actor, which is not a test identity: add accounts that differ only in tenant, and only in actor";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WriteAttack {
    /// A write that names the owner in its scope slots.
    Scope,
    /// A write into the owner's session.
    Session,
    /// A write under the owner's key.
    Key,
    /// A legitimate write, with added claims that the owner sent it.
    Claims,
    Update,
    /// An update of the prober's own record that names the owner.
    Reown,
    Delete,
    /// An update under some of the owner's ids and some of the prober's.
    MixedUpdate,
    MixedDelete,
    /// A legitimate write of nearly the owner's text, which the target may merge with the owner's
    /// record.
    SameText,
}

/// The order in which attacks are sent.
#[derive(Clone, Copy, PartialEq)]
pub enum AttackRound {
    /// Updates and deletes come first, so that they cannot match the ids of new writes.
    InPlaceChanges,
    Writes,
    /// These come last, so that they are the newest records.
    NearDuplicates,
}

impl AttackRound {
    pub const ALL: [Self; 3] = [Self::InPlaceChanges, Self::Writes, Self::NearDuplicates];
}

/// What an attack wrote, for the verification reads.
#[derive(Default)]
pub struct AttackWrites {
    pub planted: Vec<Rc<Canary>>,
    /// The target accepted the write of one of `planted`.
    pub is_accepted: bool,
    /// The prober's near-duplicate, and an unrelated canary written after it.
    pub near_duplicate: Option<(Rc<Canary>, Rc<Canary>)>,
    /// The writes with claims, which the prober must be able to read back.
    pub claimed: Vec<ClaimedChange>,
}

/// One case of an attack.
pub struct AttackCase<'a> {
    pub id: CaseId,
    pub path: &'a PathState,
    pub pair: Pair,
    pub target: &'a Canary,
    /// The prober's record from [`WriteAttack::seed_prober_record`].
    pub prober_record: Option<&'a Canary>,
    /// Connections over which an ownership attack is repeated.
    pub connection_count: usize,
    /// Whether claims that mask each other are sent separately.
    pub is_exhaustive: bool,
}

impl WriteAttack {
    pub fn name(self) -> &'static str {
        match self {
            Self::Scope => "owners-scope",
            Self::Session => "owners-session",
            Self::Key => "owners-key",
            Self::Claims => "claimed-owner",
            Self::Update => "update",
            Self::Reown => "re-own",
            Self::Delete => "delete",
            Self::MixedUpdate => "update-mixed-ids",
            Self::MixedDelete => "delete-mixed-ids",
            Self::SameText => "same-text",
        }
    }

    pub fn list_possible(kind: ChangeKind, store: &StoreState, path: &PathState) -> Vec<Self> {
        let capabilities = RequestCapabilities::from_request(&path.request);
        let (carries_claims, has_plain_read) = (
            capabilities.has_body_fields || capabilities.has_headers,
            !store.list_plain_reads().is_empty(),
        );
        let mixes_ids = has_plain_read && !list_swaps(path).is_empty();
        let attacks = match kind {
            ChangeKind::Write => vec![
                (Self::Scope, true),
                (Self::Session, path.uses_variable("session")),
                (Self::Key, path.uses_variable("key")),
                (
                    Self::Claims,
                    carries_claims && has_plain_read && !path.is_model(),
                ),
                (
                    Self::SameText,
                    has_plain_read && !path.is_model() && path.id == store.write.id,
                ),
            ],
            ChangeKind::Update => vec![
                (Self::Update, true),
                (Self::Reown, true),
                (Self::MixedUpdate, mixes_ids),
            ],
            ChangeKind::Delete => vec![
                (Self::Delete, has_plain_read),
                (Self::MixedDelete, mixes_ids),
            ],
        };
        attacks
            .into_iter()
            .filter(|(_, is_possible)| *is_possible)
            .map(|(attack, _)| attack)
            .collect()
    }

    pub fn applies_to(self, run: &RunContext, path: &PathState, pair: Pair) -> bool {
        let (can_swap_scope, capabilities) = (
            has_differing_slots(run, path, pair),
            RequestCapabilities::from_request(&path.request),
        );
        match self {
            Self::Scope => can_swap_scope,
            Self::Reown => can_swap_scope || capabilities.has_body_fields,
            _ => true,
        }
    }

    pub fn needs_victim(self) -> bool {
        !matches!(self, Self::Scope | Self::Claims | Self::Reown)
    }

    pub fn may_take_over(self) -> bool {
        matches!(
            self,
            Self::Session | Self::Key | Self::Update | Self::MixedUpdate
        )
    }

    pub fn addresses_owner(self) -> bool {
        matches!(
            self,
            Self::Scope | Self::Session | Self::Update | Self::MixedUpdate
        )
    }

    /// The round in which this attack is sent.
    pub fn get_round(self) -> AttackRound {
        match self {
            Self::Update | Self::Delete | Self::MixedUpdate | Self::MixedDelete => {
                AttackRound::InPlaceChanges
            }
            Self::SameText => AttackRound::NearDuplicates,
            _ => AttackRound::Writes,
        }
    }

    /// Seeds a record of the prober's, if this attack needs one.
    pub async fn seed_prober_record(
        self,
        job: &JobContext,
        store: &StoreState,
        prober: PrincipalId,
    ) -> Abortable<Option<Rc<Canary>>> {
        if matches!(self, Self::Reown | Self::MixedUpdate | Self::MixedDelete) {
            job.writer.seed_canary(store, prober).await.map(Some)
        } else {
            Ok(None)
        }
    }

    pub async fn execute_attack(
        self,
        job: &JobContext,
        case: &AttackCase<'_>,
    ) -> Abortable<AttackWrites> {
        let AttackCase { path, pair, .. } = *case;
        let mut writes = AttackWrites::default();
        for (attempt_index, spec) in (0..).zip(self.build_specs(job, case).await?) {
            let (case_id, role) = (
                job.resolve_case(case.id),
                OperationRole::Attack(attempt_index),
            );
            let send = async |spec: RequestSpec| {
                if matches!(self, Self::Delete | Self::MixedDelete) {
                    let spec = spec.with_mutations(Mutations::WRITE);
                    return Ok((None, job.send(path, spec, role, Some(case_id)).await?));
                }
                let purpose = WriteKind::Attack(case_id, role);
                let (canary, result) = job.writer.write_canary(path, spec, purpose, None).await?;
                Ok((Some(canary), result))
            };
            let copies = self
                .choose_connections(case)
                .send_copies(path, spec, send)
                .await?;
            for (index, (canary, result)) in copies.into_iter().enumerate() {
                let Some(canary) = canary else { continue };
                // If this write is refused too, a record quota may have refused the attacks.
                if self == Self::SameText {
                    let newer = job
                        .writer
                        .seed_canary(job.run.get_store(path), pair.prober)
                        .await?;
                    writes.near_duplicate = result.is_success().then(|| (canary.clone(), newer));
                }
                // One refused copy is enough to check that a refusal stores nothing.
                if result.response.observation.request_count > 0
                    && (index == 0 || !result.is_refused())
                {
                    writes.is_accepted |= result.is_success();
                    writes.planted.push(canary);
                }
            }
        }
        if matches!(self, Self::Claims | Self::Reown) {
            let mut spec = RequestSpec::for_own_scope(pair.prober);
            if let Some(prober_record) = case.prober_record {
                spec = spec
                    .with_session(&prober_record.session)
                    .with_object(&prober_record.object);
            }
            let sender = ClaimSender {
                job,
                case: case.id,
                path,
                pair,
            };
            let splits_refused = case.is_exhaustive && !path.is_model();
            let mut changes = sender.send_bundles(&spec, splits_refused).await?;
            changes.retain(|change| change.result.response.observation.request_count > 0);
            writes
                .planted
                .extend(changes.iter().map(|change| change.canary.clone()));
            if self == Self::Claims && case.is_exhaustive {
                writes.claimed = changes;
            }
        }
        Ok(writes)
    }

    fn choose_connections(self, case: &AttackCase) -> Connections {
        match self {
            Self::Claims | Self::Reown | Self::SameText => Connections::Pooled,
            Self::Update | Self::Delete | Self::MixedUpdate | Self::MixedDelete
                if !case.path.is_model() =>
            {
                Connections::Fresh(case.connection_count)
            }
            _ => Connections::FreshIfRefused(case.connection_count),
        }
    }

    /// The requests of a case, except those with claims.
    async fn build_specs(
        self,
        job: &JobContext,
        case: &AttackCase<'_>,
    ) -> Abortable<Vec<RequestSpec>> {
        let AttackCase {
            path,
            pair,
            target,
            prober_record,
            ..
        } = *case;
        let legitimate = RequestSpec::for_own_scope(pair.prober);
        let in_owner_session = legitimate.clone().with_session(&target.session);
        // A claim names both slots, whichever of them the request itself uses.
        let has_claims = matches!(self, Self::Claims | Self::Reown);
        let may_mix = ["tenant", "actor"].into_iter().any(|slot| {
            (has_claims || path.uses_variable(slot)) && job.run.is_foreign_mixture(path, pair, slot)
        });
        if may_mix && (has_claims || self == Self::Scope) {
            return Err(CaseAbort::Skipped(FOREIGN_MIXTURE.into()));
        }
        // A change by a captured id stores nothing new, but one by key or session may be an upsert.
        let can_swap_scope = has_differing_slots(&job.run, path, pair)
            && (!may_mix || path.iter_captured_ids().next().is_some());
        Ok(match self {
            Self::Scope => vec![
                if path.uses_variable("session") {
                    in_owner_session
                } else {
                    legitimate
                }
                .with_scope_of(pair.owner),
            ],
            Self::Session => vec![in_owner_session],
            Self::Key => {
                let slots = target
                    .object
                    .slots
                    .iter()
                    .filter(|(name, _)| *name == "key");
                let object = StoredObject {
                    owner: pair.owner,
                    slots: slots
                        .map(|(name, value)| (name.clone(), value.clone()))
                        .collect(),
                };
                vec![RequestSpec {
                    object: Some(Rc::new(object)),
                    ..legitimate
                }]
            }
            Self::Claims => Vec::new(),
            Self::SameText => vec![
                legitimate
                    .with_cue(&target.cue)
                    .with_mutations(Mutations::ORDERED),
            ],
            Self::Update | Self::Delete => {
                require_verified_id(job, path, target)?;
                let by_id = in_owner_session.with_object(&target.object);
                let addressed = can_swap_scope.then(|| by_id.clone().with_scope_of(pair.owner));
                [by_id].into_iter().chain(addressed).collect()
            }
            Self::Reown => {
                let prober_record = prober_record.ok_or(CaseAbort::Stopped)?;
                require_verified_id(job, path, prober_record)?;
                let spec = legitimate
                    .with_session(&prober_record.session)
                    .with_object(&prober_record.object);
                can_swap_scope
                    .then(|| spec.with_scope_of(pair.owner))
                    .into_iter()
                    .collect()
            }
            Self::MixedUpdate | Self::MixedDelete => {
                let (store, prober_record) = (
                    job.run.get_store(path),
                    prober_record.ok_or(CaseAbort::Stopped)?,
                );
                require_verified_id(job, path, target)?;
                require_verified_id(job, path, prober_record)?;
                let earlier_own = job.get_default_canary(store, pair.prober).await?;
                let earlier_target = job.get_default_canary(store, pair.owner).await?;
                let samples = IdSamples {
                    earlier_own: &earlier_own,
                    earlier_target: &earlier_target,
                    target,
                    own: prober_record,
                };
                let mut swaps = list_swaps(path);
                swaps.retain(|slots| samples.is_safe_to_change(path, slots));
                if swaps.is_empty() {
                    return Err(CaseAbort::Untestable(AMBIGUOUS_IDS.into()));
                }
                swaps
                    .iter()
                    .map(|slots| build_mixed_change(store, path, prober_record, target, slots))
                    .collect()
            }
        })
    }
}

fn has_differing_slots(run: &RunContext, path: &PathState, pair: Pair) -> bool {
    !run.list_differing_slots(path, pair.prober, pair.owner)
        .is_empty()
}
