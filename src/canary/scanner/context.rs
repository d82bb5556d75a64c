//! The matches and the decode budget of one scan.

use std::collections::{BTreeMap, HashSet};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use super::chains::ChainSearch;
use super::registry::MarkerRegistry;
use super::result::{ScanMatch, ScanResult};
use crate::canary::marker::Marker;

/// A scan may decode this many bytes, plus `DECODE_BUDGET_PER_INPUT_BYTE` for each input byte.
const BASE_DECODE_BUDGET: u64 = 64 << 20;
const DECODE_BUDGET_PER_INPUT_BYTE: u64 = 32;
/// Beyond this many matches, only each marker's first match is recorded; beyond twice as many,
/// none.
const MAX_MATCHES: usize = 100_000;

/// The state shared by all nested streams of one scan.
pub struct ScanContext<'s> {
    registry: &'s RwLock<MarkerRegistry>,
    pub result: ScanResult,
    /// Populated only once `MAX_MATCHES` is reached.
    recorded_markers: HashSet<Marker>,
    pub input_bytes: u64,
    pub decoded_bytes: u64,
    /// The number of streams open for base64 or hex that spans windows.
    pub open_stream_count: usize,
    /// By nesting depth.
    pub chain_searches: BTreeMap<u8, ChainSearch>,
}

impl<'s> ScanContext<'s> {
    pub fn new(registry: &'s RwLock<MarkerRegistry>) -> Self {
        Self {
            registry,
            result: ScanResult::default(),
            recorded_markers: HashSet::new(),
            input_bytes: 0,
            decoded_bytes: 0,
            open_stream_count: 0,
            chain_searches: BTreeMap::new(),
        }
    }

    pub fn read_registry(&self) -> RwLockReadGuard<'s, MarkerRegistry> {
        self.registry.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn record_match(&mut self, scan_match: ScanMatch) {
        let matches = &mut self.result.matches;
        if matches.len() >= MAX_MATCHES {
            if self.recorded_markers.is_empty() {
                self.recorded_markers
                    .extend(matches.iter().map(|scan_match| scan_match.marker));
            }
            if matches.len() >= 2 * MAX_MATCHES {
                self.result.is_incomplete |= !self.recorded_markers.contains(&scan_match.marker);
                return;
            }
            if !self.recorded_markers.insert(scan_match.marker) {
                return;
            }
        }
        matches.push(scan_match);
    }

    /// Charges `byte_count` decoded bytes to the budget. If they exceed it, marks the result
    /// incomplete and returns false.
    pub fn charge_budget(&mut self, byte_count: usize) -> bool {
        let is_within_budget = self.decoded_bytes + byte_count as u64
            <= BASE_DECODE_BUDGET + DECODE_BUDGET_PER_INPUT_BYTE * self.input_bytes;
        if is_within_budget {
            self.decoded_bytes += byte_count as u64;
        }
        self.result.is_incomplete |= !is_within_budget;
        is_within_budget
    }

    pub fn into_result(mut self) -> ScanResult {
        let searches = self.chain_searches.into_values();
        let mut split_matches: Vec<_> = searches.flat_map(|search| search.matches).collect();
        if !split_matches.is_empty() {
            // A marker with spaces in it is also a chain, and is reported once.
            let mut markers: HashSet<_> = (self
                .result
                .matches
                .iter()
                .map(|scan_match| scan_match.marker))
            .collect();
            split_matches.retain(|scan_match| markers.insert(scan_match.marker));
            self.result.matches.append(&mut split_matches);
        }
        self.result.matches.sort_unstable_by_key(|scan_match| {
            (scan_match.offset, scan_match.marker, scan_match.encodings)
        });
        self.result.matches.dedup();
        self.result
    }
}
