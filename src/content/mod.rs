//! Compares the contents of responses, whatever their format, by digests under a per-run key.

mod archive;
mod baseline;
mod deltas;
mod digest;
mod inventory;
mod parts;
mod segments;
mod terms;
#[cfg(test)]
mod tests;

pub use archive::unpack_archives;
pub use baseline::{Baseline, Recipient, ResponseKind};
pub use deltas::join_deltas;
pub use digest::{Digest, DigestKey};
pub use inventory::{Inventory, InventoryRecord, RunVocabulary};
pub use parts::{ResponseParts, split_response};
pub use segments::Content;
