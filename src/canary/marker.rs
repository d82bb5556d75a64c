//! The marker and its text: `ZQV-` and eight groups of four capital consonants.

use std::fmt::{self, Write};
use std::str::FromStr;

use super::hash::hash_bytes;
use super::serde_text::serde_as_text;

/// Sixteen characters of four bits each. Without vowels they form no words, and ordinary text has
/// no long run of them. Without digits or A to F, neither does a number, a hash or a UUID.
pub(super) const ALPHABET: &[u8; 16] = b"GHJKLMNPQRSTVWXZ";
/// `ZQV`, as indexes into `ALPHABET`. It identifies format version 1.
pub(super) const PREFIX: [u8; 3] = [15, 8, 12];
/// The number of characters after the prefix that distinguish one tenant's markers: 20 random and 6
/// of checksum. They precede the tenant digest, so that a truncated marker is still identifiable.
pub(super) const DISTINCT_LENGTH: usize = 26;
pub(super) const MARKER_LENGTH: usize = PREFIX.len() + DISTINCT_LENGTH + 6;

/// The width of the checksum, and of the tenant digest.
const FIELD_BITS: u32 = 24;
const FIELD_MASK: u128 = (1 << FIELD_BITS) - 1;

/// A short digest of a tenant's id, written as six hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantDigest(u32);

impl TenantDigest {
    pub fn from_tenant(tenant_id: &str) -> Self {
        Self((hash_bytes(0, tenant_id.as_bytes()) >> (64 - FIELD_BITS)) as u32)
    }
}

impl fmt::Display for TenantDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:06x}", self.0)
    }
}

impl FromStr for TenantDigest {
    type Err = const_hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let [high, middle, low] = const_hex::decode_to_array(text)?;
        Ok(Self(u32::from_be_bytes([0, high, middle, low])))
    }
}

serde_as_text!(TenantDigest);

/// The secret part of a canary: 80 random bits, a checksum, and its tenant's digest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Marker(u128);

#[derive(Debug, thiserror::Error)]
#[error("not a scopeleak marker")]
pub struct ParseMarkerError;

impl Marker {
    pub fn generate(tenant_digest: TenantDigest) -> Self {
        Self::with_checksum(rand::random::<u128>() << FIELD_BITS | u128::from(tenant_digest.0))
    }

    pub fn tenant_digest(&self) -> TenantDigest {
        TenantDigest((self.0 & FIELD_MASK) as u32)
    }

    /// Overwrites the checksum field with the checksum of the other bits.
    fn with_checksum(bits: u128) -> Self {
        let content = bits & !(FIELD_MASK << FIELD_BITS);
        let checksum = hash_bytes(1, &content.to_be_bytes()) >> (64 - FIELD_BITS);
        Self(content | u128::from(checksum) << FIELD_BITS)
    }

    /// Returns each character's index in `ALPHABET`, including the prefix.
    pub(super) fn to_codes(self) -> [u8; MARKER_LENGTH] {
        std::array::from_fn(|index| match PREFIX.get(index) {
            Some(&code) => code,
            None => (self.0 >> (4 * (MARKER_LENGTH - 1 - index))) as u8 & 15,
        })
    }

    /// Returns the marker that `codes` starts with, if its checksum is valid.
    pub(super) fn from_codes(codes: &[u8]) -> Option<Self> {
        let body = codes.get(..MARKER_LENGTH)?.strip_prefix(&PREFIX)?;
        let bits = body.iter().try_fold(0, |bits, &code| {
            (code < 16).then(|| bits << 4 | u128::from(code))
        })?;
        Some(Self::with_checksum(bits)).filter(|marker| marker.0 == bits)
    }

    pub(super) fn iter_bytes(self) -> impl Iterator<Item = u8> {
        self.to_codes()
            .into_iter()
            .enumerate()
            .flat_map(|(index, code)| {
                let hyphen = (index % 4 == PREFIX.len()).then_some(b'-');
                hyphen.into_iter().chain([ALPHABET[usize::from(code)]])
            })
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter_bytes()
            .try_for_each(|byte| f.write_char(byte.into()))
    }
}

impl fmt::Debug for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Marker {
    type Err = ParseMarkerError;

    fn from_str(text: &str) -> Result<Self, ParseMarkerError> {
        let find_index = |byte| ALPHABET.iter().position(|&code| code == byte);
        let codes: Vec<u8> = text
            .bytes()
            .filter_map(find_index)
            .map(|index| index as u8)
            .collect();
        let marker = Self::from_codes(&codes);
        marker
            .filter(|marker| marker.iter_bytes().eq(text.bytes()))
            .ok_or(ParseMarkerError)
    }
}

serde_as_text!(Marker);
