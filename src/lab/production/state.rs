//! The enabled production behaviours, and their seeded random state.

use std::collections::{BTreeSet, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::Behaviour;
use crate::lab::account::Account;
use crate::lab::record::{Record, RecordId, Table};

/// The production behaviours of a lab. The default has none.
#[derive(Clone, Debug, Default)]
pub struct BehaviourProfile {
    pub behaviours: BTreeSet<Behaviour>,
    /// Determines the real records, the limits and the sequence of random decisions.
    pub seed: u64,
}

pub struct ProductionState {
    profile: BehaviourProfile,
    pub(super) rng: StdRng,
    /// The maximum number of memories per account under `Eviction`.
    pub(super) memory_capacity: usize,
    /// The number of records in a leaked list.
    pub(super) leak_page_size: usize,
    /// The last integer id assigned under `ReusedIds`.
    last_integer_id: u32,
    /// Accounts that have received their sample records.
    pub(super) initialized_accounts: HashSet<Account>,
}

impl ProductionState {
    pub fn new(mut profile: BehaviourProfile) -> Self {
        if (Behaviour::LEAKS.iter()).any(|leak| profile.behaviours.contains(leak)) {
            profile.behaviours.insert(Behaviour::OtherCustomers);
        }
        let mut rng = StdRng::seed_from_u64(profile.seed);
        Self {
            memory_capacity: rng.random_range(10..=30),
            leak_page_size: *[1, 5, 50].choose(&mut rng).expect("the array is not empty"),
            last_integer_id: 0,
            initialized_accounts: HashSet::new(),
            profile,
            rng,
        }
    }

    pub fn is_enabled(&self, behaviour: Behaviour) -> bool {
        self.profile.behaviours.contains(&behaviour)
    }

    /// Returns true with probability `1 / period` if `behaviour` is enabled.
    pub(super) fn is_triggered(&mut self, behaviour: Behaviour, period: u32) -> bool {
        self.is_enabled(behaviour) && self.rng.random_ratio(1, period)
    }

    /// Assigns the next integer id to a memory under `ReusedIds`.
    pub(super) fn assign_id(&mut self, record: &mut Record) {
        if self.is_enabled(Behaviour::ReusedIds) && record.location.table == Table::Memories {
            self.last_integer_id += 1;
            record.id = RecordId::from_integer(self.last_integer_id);
        }
    }

    /// Hashes `key` and the seed, for a decision that must be the same for identical requests.
    pub(super) fn hash_with_seed(&self, key: &str) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.profile.seed, key).hash(&mut hasher);
        hasher.finish()
    }
}

impl Default for ProductionState {
    fn default() -> Self {
        Self::new(BehaviourProfile::default())
    }
}
