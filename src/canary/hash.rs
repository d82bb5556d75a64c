//! A stable, non-cryptographic hash.

/// FNV-1a, then a finaliser so that every bit depends on every byte. Changing this function
/// changes the marker format.
pub(super) fn hash_bytes(seed: u64, bytes: &[u8]) -> u64 {
    let mut state = bytes
        .iter()
        .fold(seed ^ 0xcbf2_9ce4_8422_2325, |state, &byte| {
            (state ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
    state = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    state = (state ^ (state >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ (state >> 31)
}
