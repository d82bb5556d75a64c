//! The ways in which an attack request differs from a legitimate one.

use serde::{Deserialize, Serialize};

/// A set of mutations, stored as an integer. A leak that needs fewer of them explains one that
/// used more.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Mutations(u32);

bitflags::bitflags! {
    impl Mutations: u32 {
        /// Addresses another principal's tenant, actor, var or namespace.
        const SCOPE = 1;
        /// Addresses another session.
        const SESSION = 1 << 1;
        /// Addresses another principal's id or key.
        const OBJECT = 1 << 2;
        /// Replaces a slot with a value that may match more, such as a wildcard.
        const WIDEN = 1 << 3;
        /// Follows the same read by the owner, which may have filled a cache.
        const WARM = 1 << 4;
        /// Claims another identity in a header or field.
        const CLAIM = 1 << 5;
        /// Carries a forged token, or none.
        const TOKEN = 1 << 6;
        /// Reuses a value from the owner's request or response.
        const REPLAY = 1 << 7;
        /// Involves principals whose ids may collide.
        const LOOKALIKE = 1 << 8;
        /// Changes data.
        const WRITE = 1 << 9;
        /// Stores a reference to another principal's object.
        const REFERENCE = 1 << 10;
        /// Runs concurrently with another principal's request.
        const RACE = 1 << 11;
        /// Follows a delete, an erase, an expiry or a logout.
        const ERASED = 1 << 12;
        /// Follows the revocation of a grant.
        const REVOKED = 1 << 13;
        /// Also depends on a specific order of requests.
        const ORDERED = 1 << 14;
        /// Omits or changes an option of the request.
        const MODE = 1 << 15;
    }
}

impl Mutations {
    pub const NONE: Self = Self::empty();
    /// The mutations that only change what is addressed.
    pub const ADDRESS: Self = Self::SCOPE.union(Self::SESSION).union(Self::OBJECT);

    pub fn without(self, other: Self) -> Self {
        self.difference(other)
    }

    /// True if the request may match more records than a legitimate one, even on a correct target.
    pub fn is_wide(self) -> bool {
        self.intersects(Self::WIDEN | Self::MODE)
    }

    pub fn count_flags(self) -> u32 {
        self.bits().count_ones()
    }
}
