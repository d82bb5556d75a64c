//! Links fragments, in order, into chains that spell a registered marker.
//!
//! docs/markers.md derives the false-positive rate from the limits on the gaps in a chain.

use std::ops::Range;
use std::sync::LazyLock;

use super::codes::CODES;
use super::registry::{IDENTIFYING_LENGTH, MarkerRegistry};
use super::result::ScanMatch;
use crate::canary::encoding::EncodingSet;
use crate::canary::marker::{DISTINCT_LENGTH, PREFIX};

/// Of the 104 bits of the distinct characters, those that may go to choosing among the fragments.
const MAX_CHOICE_BITS: f64 = 48.0;
/// How far a short chain may exceed its share of `MAX_CHOICE_BITS`.
const CHOICE_SLACK_BITS: f64 = 5.0;
/// The maximum distance between consecutive fragments of a chain, in fragments and in bytes.
const MAX_GAP: u64 = 128;
const MAX_GAP_BYTES: u64 = 32 << 10;
const MAX_CHAINS: usize = 1024;
/// A chain is dropped once a fragment of this length could no longer extend it.
const TYPICAL_FRAGMENT_LENGTH: usize = 4;

/// The limit on every gap of a chain, by its number of gaps and of characters.
static GAP_LIMITS: LazyLock<[[u64; IDENTIFYING_LENGTH + 1]; IDENTIFYING_LENGTH + 1]> =
    LazyLock::new(|| {
        std::array::from_fn(|gap_count| {
            std::array::from_fn(|length| {
                let share = length.saturating_sub(PREFIX.len()) as f64 / DISTINCT_LENGTH as f64;
                let bits = (share * MAX_CHOICE_BITS + CHOICE_SLACK_BITS).min(MAX_CHOICE_BITS);
                ((bits / gap_count as f64).exp2() as u64).min(MAX_GAP)
            })
        })
    });

/// Up to `IDENTIFYING_LENGTH` marker characters, four bits each.
#[derive(Clone, Copy, Default, PartialEq)]
struct Characters {
    bits: u128,
    length: usize,
}

impl Characters {
    fn from_run(run: &[u8]) -> Self {
        let letters = run.iter().filter(|byte| **byte != b'-');
        (letters.take(IDENTIFYING_LENGTH)).fold(Self::default(), |characters, byte| Self {
            bits: characters.bits << 4 | u128::from(CODES[usize::from(*byte)]),
            length: characters.length + 1,
        })
    }

    fn with_suffix(self, suffix: Self) -> Self {
        let length = suffix.length.min(IDENTIFYING_LENGTH - self.length);
        Self {
            bits: self.bits << (4 * length) | suffix.bits >> (4 * (suffix.length - length)),
            length: self.length + length,
        }
    }

    /// The values of `bits` for all `IDENTIFYING_LENGTH` characters that start with these.
    fn to_range(self) -> Range<u128> {
        let shift = 4 * (IDENTIFYING_LENGTH - self.length);
        self.bits << shift..(self.bits + 1) << shift
    }
}

/// Fragments that spell the start of a registered marker.
#[derive(Clone, Copy)]
struct Chain {
    characters: Characters,
    /// The gaps that follow the prefix, and the longest of them.
    gap_count: usize,
    longest_gap: u64,
    last_index: u64,
    last_position: u64,
    /// The first fragment's offset in the outermost stream.
    offset: u64,
}

/// Shared by all streams of one nesting depth, since each frame may be encoded separately.
#[derive(Default)]
pub struct ChainSearch {
    chains: Vec<Chain>,
    fragment_count: u64,
    /// The position of the current fragment, within `byte_count`.
    position: u64,
    pub byte_count: u64,
    pub matches: Vec<ScanMatch>,
}

impl ChainSearch {
    /// The number of chains that the next fragment is compared with.
    pub fn count_chains(&self) -> usize {
        self.chains.len()
    }

    /// Drops the chains whose last fragment is too far before `position`.
    pub fn advance_to(&mut self, position: u64) {
        self.position = position;
        (self.chains).retain(|chain| position - chain.last_position <= MAX_GAP_BYTES);
    }

    /// `offset` is that of `run` in the outermost stream.
    pub fn start_chain(&mut self, run: &[u8], offset: u64, registry: &MarkerRegistry) {
        let characters = Characters::from_run(run);
        if (1..IDENTIFYING_LENGTH).contains(&characters.length)
            && registry.find_by_codes(characters.to_range()).is_some()
        {
            self.add_chain(Chain {
                characters,
                gap_count: 0,
                longest_gap: 0,
                last_index: self.fragment_count,
                last_position: self.position,
                offset,
            });
        }
    }

    /// Of two chains that end in the same fragment with the same characters, keeps the better.
    fn add_chain(&mut self, chain: Chain) {
        let mut peers =
            (self.chains.iter_mut().rev()).take_while(|peer| peer.last_index == chain.last_index);
        match peers.find(|peer| peer.characters == chain.characters) {
            Some(peer) if chain.longest_gap <= peer.longest_gap => *peer = chain,
            Some(_) => {}
            None => self.chains.push(chain),
        }
    }

    pub fn extend_chains(&mut self, run: &[u8], encodings: EncodingSet, registry: &MarkerRegistry) {
        let fragment = Characters::from_run(run);
        if fragment.length == 0 {
            return;
        }
        self.fragment_count += 1;
        let last_index = self.fragment_count;
        self.chains.retain(|chain| {
            let length =
                (chain.characters.length + TYPICAL_FRAGMENT_LENGTH).min(IDENTIFYING_LENGTH);
            last_index - chain.last_index <= GAP_LIMITS[chain.gap_count + 1][length]
        });
        self.chains
            .drain(..self.chains.len().saturating_sub(MAX_CHAINS));
        for chain_index in 0..self.chains.len() {
            let mut chain = self.chains[chain_index];
            if chain.characters.length >= PREFIX.len() {
                chain.gap_count += 1;
                chain.longest_gap = chain.longest_gap.max(last_index - chain.last_index);
            }
            chain.characters = chain.characters.with_suffix(fragment);
            (chain.last_index, chain.last_position) = (last_index, self.position);
            if chain.longest_gap > GAP_LIMITS[chain.gap_count][chain.characters.length] {
                continue;
            }
            match registry.find_by_codes(chain.characters.to_range()) {
                Some(marker) if chain.characters.length == IDENTIFYING_LENGTH => {
                    if self.matches.iter().all(|known| known.marker != marker) {
                        self.matches.push(ScanMatch {
                            marker,
                            offset: chain.offset,
                            encodings: encodings.union(EncodingSet::SPLIT),
                        });
                    }
                }
                Some(_) => self.add_chain(chain),
                None => {}
            }
        }
    }
}
