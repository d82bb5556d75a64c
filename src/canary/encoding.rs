//! The encodings and other transformations under which a marker was found.

use std::fmt;
use std::str::FromStr;

use super::serde_text::serde_as_text;

/// The transformations applied to a marker, formatted as `plain` or as in `gzip+base64`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EncodingSet(u16);

// The stored names are these in kebab case, in this order.
bitflags::bitflags! {
    impl EncodingSet: u16 {
        const GZIP = 1;
        const ZLIB = 1 << 1;
        const ZSTD = 1 << 2;
        const BROTLI = 1 << 3;
        const DEFLATE = 1 << 4;
        const ZIP = 1 << 5;
        const TAR = 1 << 6;
        const BASE64 = 1 << 7;
        const HEX = 1 << 8;
        const UTF_16 = 1 << 9;
        const ESCAPED = 1 << 10;
        const MARKUP = 1 << 11;
        const UNICODE = 1 << 12;
        /// Different case or separators.
        const REFORMATTED = 1 << 13;
        /// Truncated, or with a few character errors.
        const PARTIAL = 1 << 14;
        /// Split into deltas, with framing or other text between them.
        const SPLIT = 1 << 15;
    }
}

#[derive(Debug, thiserror::Error)]
#[error("unknown encoding name")]
pub struct UnknownEncoding;

impl fmt::Display for EncodingSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return formatter.write_str("plain");
        }
        let names: Vec<_> = self.iter_names().map(|(name, _)| name).collect();
        formatter.write_str(&names.join("+").to_lowercase().replace('_', "-"))
    }
}

impl FromStr for EncodingSet {
    type Err = UnknownEncoding;

    fn from_str(text: &str) -> Result<Self, UnknownEncoding> {
        (text.split('+').filter(|name| *name != "plain"))
            .map(|name| Self::from_name(&name.to_uppercase().replace('-', "_")))
            .collect::<Option<Self>>()
            .ok_or(UnknownEncoding)
    }
}

serde_as_text!(EncodingSet);
