//! Generates markers, and finds them in bytes.

mod compression;
mod encoding;
pub mod files;
mod hash;
mod marker;
pub mod reassembly;
mod scanner;
mod serde_text;
#[cfg(test)]
mod tests;
mod wording;

pub use encoding::EncodingSet;
pub use marker::{Marker, TenantDigest};
pub use scanner::{MarkerScanner, ScanMatch, ScanResult, StreamingScan};
pub use wording::PromptWording;
