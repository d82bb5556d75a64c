//! Indexes into the lists of a history, and its unit of time.

use serde::{Deserialize, Serialize};

/// Microseconds since the run began. Every timestamp of a run is unique.
pub type Micros = u64;

macro_rules! define_id {
    ($name:ident, $list:literal) => {
        #[doc = concat!("An index into `History::", $list, "`.")]
        #[derive(
            Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        pub struct $name(pub u32);

        impl $name {
            pub fn from_index(index: usize) -> Self {
                Self(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

define_id!(PrincipalId, "principals");
define_id!(StoreId, "stores");
define_id!(PathId, "paths");
define_id!(CanaryId, "canaries");
define_id!(CaseId, "cases");
