//! What the jobs of the sweep share: the parties with their canaries, and the owner's fits.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};

use futures_util::future::join_all;

use super::gap::Gap;
use super::identifiers::{FoundId, Origin};
use super::knowledge::Knowledge;
use super::learner::learn_fits;
use super::party::Party;
use super::target::Target;
use crate::engine::{Abortable, CaseAbort, ControlMatch, JobContext};
use crate::history::{Precondition, PrincipalId, StoreId};

type Lazy<T> = tokio::sync::OnceCell<Abortable<T>>;

pub struct Sweep {
    pub targets: Vec<Target>,
    pub owner: PrincipalId,
    /// Nearest first.
    pub probers: Vec<PrincipalId>,
    /// What the scenario implies, until the first fixture takes it.
    pub initial_knowledge: RefCell<Knowledge>,
    /// A reproduction has new canaries, and reuses this.
    pub knowledge: OnceCell<Knowledge>,
    pub fixture: RefCell<Weak<Fixture>>,
}

type SharedControl = Rc<Lazy<Precondition>>;

/// The state of one round. It lasts as long as any of that round's jobs.
#[derive(Default)]
pub struct Fixture {
    parties: Lazy<HashMap<PrincipalId, Party>>,
    post_controls: RefCell<HashMap<(PrincipalId, StoreId), SharedControl>>,
}

impl Sweep {
    pub fn join_fixture(&self) -> Rc<Fixture> {
        let fixture = self.fixture.borrow().upgrade().unwrap_or_default();
        self.fixture.replace(Rc::downgrade(&fixture));
        fixture
    }

    async fn create_parties(&self, job: &JobContext) -> Abortable<HashMap<PrincipalId, Party>> {
        let mut initial = self.initial_knowledge.take();
        let seeding_knowledge = self.knowledge.get().unwrap_or(&initial);
        let principals = [self.owner].into_iter().chain(self.probers.iter().copied());
        let mut seeded = Vec::new();
        // One principal at a time, since a faulty target may swap the owners of concurrent writes.
        for principal in principals {
            seeded.push(seed_party(job, seeding_knowledge, principal).await?);
        }
        // An index behind an unlisted search may lag like any other.
        let canaries = seeded.iter().flat_map(|(party, _)| &party.canaries);
        let settle_times = canaries
            .map(|(store, canary)| (canary.write_time, job.run.stores[store.index()].settle));
        for (write_time, settle) in Vec::from_iter(settle_times) {
            (job.run.clock.wait_until_settled(
                write_time,
                settle,
                "the sweep's canaries to be readable",
            ))
            .await?;
        }

        let mut parties = HashMap::new();
        if self.knowledge.get().is_none() {
            let (mut owner, found) = seeded.remove(0);
            initial.add_identifiers(&mut owner, found);
            learn_fits(job, &self.targets, &mut initial, &mut owner).await?;
            parties.insert(owner.principal, owner);
        }
        let knowledge = self.knowledge.get_or_init(|| initial);
        let completions = seeded.into_iter().map(async |(mut party, found)| {
            party.add_values(&knowledge.table, found);
            knowledge
                .repeat_sources(job, &self.targets, &mut party, None)
                .await?;
            Ok((party.principal, party))
        });
        for result in join_all(completions).await {
            parties.extend([Abortable::<_>::from(result)?]);
        }
        Ok(parties)
    }

    /// `party` with a new canary in `store`, and the ids that go with it.
    pub async fn renew_canary(
        &self,
        job: &JobContext,
        knowledge: &Knowledge,
        party: &Party,
        store: StoreId,
    ) -> Abortable<Party> {
        let mut party = party.clone();
        let (canary, found) = knowledge
            .seed_store(job, &job.run.stores[store.index()], party.principal)
            .await?;
        party.canaries.insert(store, canary);
        party.values.retain(|id, _| {
            let key = knowledge.table.get(*id).0;
            key.store != Some(store) || !matches!(key.origin, Origin::Field { .. })
        });
        party.load_slots(&job.run, &knowledge.table);
        party.add_values(&knowledge.table, found);
        knowledge
            .repeat_sources(job, &self.targets, &mut party, Some(store))
            .await?;
        Ok(party)
    }
}

/// Gives `principal` a canary in each store that accepts one. Fails if none does.
async fn seed_party(
    job: &JobContext,
    knowledge: &Knowledge,
    principal: PrincipalId,
) -> Abortable<(Party, Vec<FoundId>)> {
    let (mut party, mut found, mut failure) =
        (Party::new(principal), Vec::new(), Gap::NoValue.into());
    let seeds = job.run.stores.iter().map(async |store| {
        // A record quota may have no room for another canary.
        match knowledge.seed_store(job, store, principal).await {
            Err(CaseAbort::Blocked(_)) => {
                let canary = job.get_default_canary(store, principal).await?;
                let reads = store.list_cheapest_reads();
                job.controls
                    .filter_readable_paths(
                        &canary,
                        &reads[..reads.len().min(1)],
                        ControlMatch::AnyOwnCanary,
                    )
                    .await?;
                Ok((canary, Vec::new()))
            }
            result => result,
        }
    });
    for (store, result) in job.run.stores.iter().zip(join_all(seeds).await) {
        match result {
            Ok((canary, ids)) => {
                party.canaries.insert(store.id, canary);
                found.extend(ids);
            }
            Err(CaseAbort::Stopped) => return Err(CaseAbort::Stopped),
            Err(abort) => failure = abort,
        }
    }
    party.load_slots(&job.run, &knowledge.table);
    match party.canaries.is_empty() {
        true => Err(failure),
        false => Ok((party, found)),
    }
}

impl Fixture {
    /// The first job to call it writes the canaries and, in the first round, learns the fits.
    pub async fn get_parties(
        &self,
        job: &JobContext,
        sweep: &Sweep,
    ) -> Abortable<&HashMap<PrincipalId, Party>> {
        let parties = self
            .parties
            .get_or_init(|| Box::pin(sweep.create_parties(job)))
            .await;
        parties.as_ref().map_err(Clone::clone)
    }

    /// Sends one control for all jobs, which shows that the credentials of `party` still work and
    /// that its canary still exists. Without a canary in `store`, it uses another.
    pub async fn record_post_control(
        &self,
        job: &JobContext,
        party: &Party,
        store: Option<StoreId>,
    ) -> Abortable<Precondition> {
        let is_cheap =
            |store: &&StoreId| !job.run.stores[store.index()].list_plain_reads().is_empty();
        let store = (store.filter(|store| party.canaries.contains_key(store)))
            .or(party.canaries.keys().max_by_key(is_cheap).copied())
            .ok_or(Gap::NoValue)?;
        let cell = self
            .post_controls
            .borrow_mut()
            .entry((party.principal, store))
            .or_default()
            .clone();
        let send_control = async || {
            let (store, canary) = (&job.run.stores[store.index()], &party.canaries[&store]);
            let path = job
                .controls
                .find_readable_path(canary, &store.list_cheapest_reads())
                .await?;
            let result = job
                .controls
                .wait_until_readable(canary, &path, ControlMatch::AnyOwnCanary)
                .await;
            match result {
                Err(CaseAbort::Stopped) => Err(CaseAbort::Stopped),
                Err(_) if store.get_short_ttl().is_some() => Err(Gap::Expired.into()),
                _ => Ok(Precondition::ReadableAfter(
                    party.principal,
                    path.id,
                    canary.id,
                )),
            }
        };
        cell.get_or_init(send_control).await.clone()
    }
}
