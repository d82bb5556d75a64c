//! Identifies compressed data by signature, by file extension, or by trial decoding.

use std::io::{self, Read};
use std::sync::LazyLock;

use regex::bytes::Regex;

/// How many leading bytes `detect_compression` needs.
pub(super) const SAMPLE_SIZE: usize = 64 << 10;
/// Shorter data cannot contain a marker, and may decode by chance.
const MIN_TRIAL_INPUT: usize = 24;
const MAX_TRIAL_OUTPUT: u64 = 32 << 20;
/// At least the length of the longest match of `EMBEDDED_SIGNATURES`.
const MAX_SIGNATURE_LENGTH: usize = 16;

/// Signatures that are specific enough to be recognised at any offset: zstd, xz, bzip2, LZMA, 7z,
/// RAR, LZ4, framed Snappy and S2, Java's Snappy, lzop and Parquet.
const EMBEDDED_SIGNATURES: &str = r"
    \x28\xb5\x2f\xfd [\x00-\x04\x20-\x24\x40-\x44\x60-\x64\x80-\x84\xa0-\xa4]
    | \xfd7zXZ\x00 | BZh[1-9]1AY&SY | \x5d\x00\x00.[\x00-\x40]\xff{8}\x00 | 7z\xbc\xaf\x27\x1c | Rar!\x1a\x07
    | \x04\x22\x4d\x18 [\x40-\x7d] [\x40\x50\x60\x70] | \xff\x06\x00\x00(?:sNaPpY|S2sTwO)
    | \x82SNAPPY\x00 | \x89LZO\x00\r\n | PAR1\x15";
/// Signatures recognised only at offset 0: zstd and its skippable frames, LZ4, LZMA, lzip,
/// Mozilla's and Java's LZ4, CAB, Arrow, and Avro with a codec.
const LEADING_SIGNATURES: &str = r"
    \x28\xb5\x2f\xfd | [\x50-\x5f]\x2a\x4d\x18 | \x04\x22\x4d\x18 | \x02\x21\x4c\x18
    | \x5d\x00\x00.[\x00-\x40].{5}\x00{4} | LZIP\x01 | mozLz40\x00 | LZ4Block
    | MSCF\x00{4} | ARROW1\x00\x00
    | Obj\x01 .* avro\.codec.(?:deflate|snappy|zstandard|bzip2|xz)";
/// Signatures so short that they count only at the start of a binary file: Unix `compress`, ORC,
/// encrypted Parquet, LZFSE and SquashFS.
const SHORT_SIGNATURES: [&[u8]; 5] = [b"\x1f\x9d", b"ORC", b"PARE", b"bvx", b"hsqs"];
const COMPRESSED_EXTENSIONS: [&str; 23] = [
    "7z", "bz2", "deflate", "gz", "lz", "lz4", "lzfse", "lzma", "lzo", "orc", "parquet", "rar",
    "s2", "snappy", "sz", "tbz2", "tgz", "tlz", "txz", "xz", "z", "zst", "zstd",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Compression {
    Gzip,
    Zstd,
    Brotli,
    /// Deflate without a zlib or gzip header.
    Deflate,
    /// A compressed format that has no decoder here.
    Unsupported,
}

/// `sample` is the first `SAMPLE_SIZE` bytes of a file. `None` leaves the bytes to the scanner,
/// which inflates zlib and reports the signatures of `has_opaque_signature` itself.
pub(super) fn detect_compression(sample: &[u8], extension: &str) -> Option<Compression> {
    match sample {
        [0x1f, 0x8b, 8, ..] => Some(Compression::Gzip),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Some(Compression::Zstd)
        }
        _ if is_text(sample) => None,
        _ if matches!(extension, "br" | "brotli" | "tbr") => Some(Compression::Brotli),
        _ if has_zlib_header(sample) => None,
        _ if is_decodable(sample, Compression::Brotli) => Some(Compression::Brotli),
        _ if is_decodable(sample, Compression::Deflate) => Some(Compression::Deflate),
        _ => (COMPRESSED_EXTENSIONS.contains(&extension)
            || SHORT_SIGNATURES
                .iter()
                .any(|magic| sample.starts_with(magic)))
        .then_some(Compression::Unsupported),
    }
}

/// True if `bytes` start a compressed format that the scanner does not decode.
pub(super) fn has_opaque_signature(bytes: &[u8]) -> bool {
    static SIGNATURE: LazyLock<Regex> = LazyLock::new(|| {
        compile_pattern(&format!("^(?:{EMBEDDED_SIGNATURES}|{LEADING_SIGNATURES})"))
    });
    SIGNATURE.is_match(bytes)
}

/// RFC 1950: the deflate method, a valid window size and checksum, and no preset dictionary.
pub(super) fn has_zlib_header(bytes: &[u8]) -> bool {
    matches!(*bytes, [method, flags, ..] if method & 0x8f == 8
        && flags & 0x20 == 0
        && u16::from_be_bytes([method, flags]).is_multiple_of(31))
}

/// Detects undecoded compressed data that follows other bytes, as in concatenated files.
#[derive(Default)]
pub(super) struct SignatureSearch {
    buffer: Vec<u8>,
    pub has_match: bool,
}

impl SignatureSearch {
    pub fn feed(&mut self, bytes: &[u8]) {
        static SIGNATURE: LazyLock<Regex> = LazyLock::new(|| compile_pattern(EMBEDDED_SIGNATURES));
        self.buffer.extend_from_slice(bytes);
        self.has_match = self.has_match || SIGNATURE.is_match(&self.buffer);
        let searched_length = self.buffer.len().saturating_sub(MAX_SIGNATURE_LENGTH);
        self.buffer.drain(..searched_length);
    }
}

fn compile_pattern(pattern: &str) -> Regex {
    Regex::new(&format!("(?sx-u){pattern}")).expect("a valid pattern")
}

fn is_text(sample: &[u8]) -> bool {
    // An error without a length is a character truncated by the end of the sample.
    let is_utf8 = !str::from_utf8(sample).is_err_and(|error| error.error_len().is_some());
    is_utf8 && !sample.iter().any(|byte| matches!(byte, 0..=6 | 14..=26))
}

/// Whether all of `sample` decodes, for the two formats that have no signature.
fn is_decodable(sample: &[u8], compression: Compression) -> bool {
    /// Small, so that the unread input shows where decoding stopped.
    const BROTLI_BUFFER_SIZE: usize = 16;
    if sample.len() < MIN_TRIAL_INPUT {
        return false;
    }
    let mut unread = sample;
    let (result, output_length) = {
        let decoder: Box<dyn Read + '_> = match compression {
            Compression::Brotli => {
                Box::new(brotli::Decompressor::new(&mut unread, BROTLI_BUFFER_SIZE))
            }
            _ => Box::new(flate2::bufread::DeflateDecoder::new(&mut unread)),
        };
        let mut limited = decoder.take(MAX_TRIAL_OUTPUT);
        let result = io::copy(&mut limited, &mut io::sink());
        (result, MAX_TRIAL_OUTPUT - limited.limit())
    };
    let is_valid = match sample.len() {
        // The sample is a prefix, so decoding fails at its end. Other binary data can parse as one
        // long uncompressed block, which does not expand.
        SAMPLE_SIZE.. => output_length > SAMPLE_SIZE as u64,
        _ => result.is_ok() && output_length > 0,
    };
    output_length == MAX_TRIAL_OUTPUT || unread.is_empty() && is_valid
}
