//! The values of `Finding::boundary`. Any other value is the name of a principal's var.

pub const TENANT: &str = "tenant";
pub const ACTOR: &str = "actor";
pub const SESSION: &str = "session";
pub const ERASURE: &str = "erasure";
pub const REVOCATION: &str = "revocation";
pub const SINK: &str = "sink";

/// Ranks a boundary by how much data it encloses.
pub fn get_width(boundary: &str) -> u8 {
    match boundary {
        TENANT => 4,
        ACTOR => 2,
        SESSION | ERASURE | REVOCATION | SINK => 1,
        _ => 3,
    }
}
