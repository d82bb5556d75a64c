//! Maps bytes to case-insensitive character codes.

use crate::canary::marker::ALPHABET;

/// The code of an ASCII letter outside `ALPHABET`. Smaller codes are indexes into `ALPHABET`.
pub const NON_ALPHABET: u8 = 16;
/// The code of every byte that is not an ASCII letter.
pub const SEPARATOR: u8 = 17;

/// The code of each byte value.
pub const CODES: [u8; 256] = {
    let mut codes = [SEPARATOR; 256];
    let mut index = 0;
    while index < 26 {
        codes[b'A' as usize + index] = NON_ALPHABET;
        codes[b'a' as usize + index] = NON_ALPHABET;
        index += 1;
    }
    index = 0;
    while index < ALPHABET.len() {
        codes[ALPHABET[index] as usize] = index as u8;
        codes[ALPHABET[index].to_ascii_lowercase() as usize] = index as u8;
        index += 1;
    }
    codes
};
