//! Keyed hashes, by which texts are compared without being stored.

use std::hash::{BuildHasher, Hash, RandomState};

/// A keyed hash of a text. It is comparable only within one run.
pub type Digest = u64;

/// The key of a run's digests. It is never stored.
#[derive(Clone, Default)]
pub struct DigestKey(RandomState);

impl DigestKey {
    pub fn digest(&self, value: impl Hash) -> Digest {
        self.0.hash_one(value)
    }
}
