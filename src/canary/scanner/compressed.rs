//! Inflates gzip members, zip entries and zlib streams that start at any offset.
//!
//! Zip entries are detected by their local headers, because the central directory comes at the end
//! of the stream. Stored zip entries and tar archives are uncompressed, and need no handling here.

use std::sync::LazyLock;

use flate2::{Crc, Decompress, FlushDecompress, Status};
use regex::bytes::Regex;

use super::context::ScanContext;
use super::window::{NestedStream, Window};
use crate::canary::compression::{has_opaque_signature, has_zlib_header};
use crate::canary::encoding::EncodingSet;

const OUTPUT_BUFFER_SIZE: usize = 16 << 10;
/// The cost of creating an inflater, in bytes of the decode budget.
const INFLATER_COST: usize = 1 << 10;

enum MemberHeader {
    /// Deflated data follows after `length` bytes.
    Deflated {
        encoding: EncodingSet,
        length: usize,
        crc: Option<u32>,
    },
    Unreadable,
}

/// Finds and inflates the compressed members of one stream.
pub struct MemberScanner<S> {
    open_member: Option<Box<CompressedMember<S>>>,
    /// The offset in the stream of the next byte to read.
    next_offset: u64,
}

struct CompressedMember<S> {
    encoding: EncodingSet,
    inflater: Decompress,
    crc: Crc,
    expected_crc: Option<u32>,
    content: S,
}

impl<S> Default for MemberScanner<S> {
    fn default() -> Self {
        Self {
            open_member: None,
            next_offset: 0,
        }
    }
}

impl<S: NestedStream> MemberScanner<S> {
    pub fn scan_window(&mut self, window: &Window, context: &mut ScanContext) {
        let mut offset = window
            .block
            .start
            .max(self.next_offset.saturating_sub(window.base_offset) as usize);
        let mut member_start = None;
        loop {
            let mut follows_member = false;
            if let Some(member) = &mut self.open_member {
                let is_valid = match member.inflate(window, &mut offset, context) {
                    None if !window.is_last => break,
                    status => status == Some(true),
                };
                member.content.finish(context);
                follows_member = is_valid;
                if member.encoding != EncodingSet::ZLIB {
                    context.result.is_incomplete |= !is_valid;
                } else if let (false, Some(start)) = (is_valid, member_start) {
                    // zlib's two-byte header occurs by chance, so a failure is not an error.
                    offset = start + 1;
                }
                self.open_member = None;
            }
            let Some((start, header)) = find_next_header(window, offset, follows_member) else {
                break;
            };
            offset = start + 1;
            match header {
                MemberHeader::Deflated {
                    encoding,
                    length,
                    crc,
                } if context.charge_budget(INFLATER_COST) => {
                    let origin =
                        window
                            .origin
                            .to_nested(window.base_offset + start as u64, 0.0, encoding);
                    self.open_member = Some(Box::new(CompressedMember {
                        encoding,
                        inflater: Decompress::new(encoding == EncodingSet::ZLIB),
                        crc: Crc::new(),
                        expected_crc: crc,
                        content: S::new(origin),
                    }));
                    (member_start, offset) = (Some(start), start + length);
                }
                _ => context.result.is_incomplete = true,
            }
        }
        self.next_offset = window.base_offset + offset as u64;
    }
}

impl<S: NestedStream> CompressedMember<S> {
    /// Inflates from `offset` and advances it. If the member ends in this window, returns whether
    /// it was valid.
    fn inflate(
        &mut self,
        window: &Window,
        offset: &mut usize,
        context: &mut ScanContext,
    ) -> Option<bool> {
        let mut output = Vec::with_capacity(OUTPUT_BUFFER_SIZE);
        loop {
            let input = window.bytes.get(*offset..window.block.end)?;
            let consumed = self.inflater.total_in();
            output.clear();
            let status = self
                .inflater
                .decompress_vec(input, &mut output, FlushDecompress::None);
            let consumed = (self.inflater.total_in() - consumed) as usize;
            *offset += consumed;
            if !context.charge_budget(output.len().max(consumed)) {
                return Some(false);
            }
            self.crc.update(&output);
            self.content.feed(&output, context);
            match status {
                Ok(Status::StreamEnd) => return Some(self.is_crc_valid(&window.bytes[*offset..])),
                Ok(_) if consumed == 0 && output.is_empty() => return None,
                Ok(_) => {}
                Err(_) => return Some(false),
            }
        }
    }

    fn is_crc_valid(&self, trailer: &[u8]) -> bool {
        match self.encoding {
            EncodingSet::GZIP => trailer.starts_with(&self.crc.sum().to_le_bytes()),
            _ => self.expected_crc.is_none_or(|crc| crc == self.crc.sum()),
        }
    }
}

pub fn has_member_header(window: &Window) -> bool {
    find_next_header(window, window.block.start, false).is_some()
}

/// `follows_member` is true if a compressed member ends at `from`.
fn find_next_header(
    window: &Window,
    from: usize,
    follows_member: bool,
) -> Option<(usize, MemberHeader)> {
    /// The other zlib headers are too common in text to be tried at every offset.
    static SIGNATURE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\x1f\x8b\x08|PK\x03\x04|\x78[\x01\x9c\xda]").expect("a valid pattern")
    });
    let bytes = window.bytes;
    let is_start = window.base_offset == 0 && from == 0;
    if is_start && has_opaque_signature(bytes) {
        return Some((0, MemberHeader::Unreadable));
    }
    if (is_start || follows_member) && from < window.block.end && has_zlib_header(&bytes[from..]) {
        return Some((from, ZLIB_HEADER));
    }
    let haystack = bytes.get(from..bytes.len().min(window.block.end + 3))?;
    SIGNATURE.find_iter(haystack).find_map(|signature| {
        let start = from + signature.start();
        let header = match bytes[start] {
            _ if start >= window.block.end => None,
            0x1f => parse_gzip_header(&bytes[start..]),
            b'P' => parse_zip_header(&bytes[start..]),
            _ => Some(ZLIB_HEADER),
        };
        Some((start, header?))
    })
}

const ZLIB_HEADER: MemberHeader = MemberHeader::Deflated {
    encoding: EncodingSet::ZLIB,
    length: 0,
    crc: None,
};

/// Parses an RFC 1952 header. Every fixed field is validated, because a false positive would fail
/// to inflate and mark the scan incomplete.
fn parse_gzip_header(bytes: &[u8]) -> Option<MemberHeader> {
    const HEADER_CRC: u8 = 2;
    const EXTRA: u8 = 4;
    const NAME_AND_COMMENT: [u8; 2] = [8, 16];
    let &[
        _,
        _,
        _,
        flags @ 0..32,
        _,
        _,
        _,
        _,
        0 | 2 | 4,
        0..=19 | 255,
        ..,
    ] = bytes
    else {
        return None;
    };
    let length = || {
        let mut length = 10;
        if flags & EXTRA != 0 {
            length += 2 + usize::from(u16::from_le_bytes(*bytes.get(length..)?.first_chunk()?));
        }
        for _ in NAME_AND_COMMENT.iter().filter(|&field| flags & field != 0) {
            length += 1 + memchr::memchr(0, bytes.get(length..)?)?;
        }
        Some(length + if flags & HEADER_CRC != 0 { 2 } else { 0 })
    };
    Some(
        length().map_or(MemberHeader::Unreadable, |length| MemberHeader::Deflated {
            encoding: EncodingSet::GZIP,
            length,
            crc: None,
        }),
    )
}

/// Parses a zip local file header. Returns `None` for a stored entry, which is scanned as plain
/// bytes.
fn parse_zip_header(bytes: &[u8]) -> Option<MemberHeader> {
    const ENCRYPTED: u16 = 1;
    const SIZES_FOLLOW: u16 = 8;
    let header: &[u8; 30] = bytes.first_chunk()?;
    let read_u16 = |offset: usize| u16::from_le_bytes([header[offset], header[offset + 1]]);
    let (version, flags, method) = (header[4], read_u16(6), read_u16(8));
    let is_empty = flags & SIZES_FOLLOW == 0 && read_u16(18) == 0 && read_u16(20) == 0;
    match method {
        _ if version > 63 || method > 99 || is_empty => None,
        0 if flags & ENCRYPTED == 0 => None,
        8 if flags & ENCRYPTED == 0 => Some(MemberHeader::Deflated {
            encoding: EncodingSet::ZIP,
            length: header.len() + usize::from(read_u16(26)) + usize::from(read_u16(28)),
            crc: (flags & SIZES_FOLLOW == 0)
                .then(|| u32::from(read_u16(16)) << 16 | u32::from(read_u16(14))),
        }),
        _ => Some(MemberHeader::Unreadable),
    }
}
