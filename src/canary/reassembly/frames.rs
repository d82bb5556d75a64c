//! Splits a multipart or length-prefixed body into its payloads.

use std::borrow::Cow;
use std::io::Read;
use std::sync::LazyLock;

use flate2::read::GzDecoder;
use memchr::memmem;
use regex::bytes::Regex;

/// The limit on the decompressed size of all payloads of one body.
const MAX_DECOMPRESSED_BYTES: u64 = 8 << 20;
/// Flags of a gRPC or Connect envelope.
const COMPRESSED_FLAG: u8 = 0x01;
const TRAILERS_FLAG: u8 = 0x80;

#[derive(Default)]
pub struct Frames<'a> {
    pub payloads: Vec<Cow<'a, [u8]>>,
    /// True if the body ends inside a frame or before its closing delimiter, or reports a failure.
    pub is_incomplete: bool,
}

/// Returns `None` if `body` has none of these framings. `content_type` is in lower case.
pub fn split_frames<'a>(body: &'a [u8], content_type: &str) -> Option<Frames<'a>> {
    let is_enveloped = ["application/grpc", "application/connect+"]
        .iter()
        .any(|name| content_type.starts_with(name));
    if content_type.starts_with("multipart/") {
        split_multipart(body)
    } else if is_enveloped && !content_type.contains("-text") {
        Some(split_envelopes(body))
    } else {
        // Without a media type that names the framing, only an exact fit identifies it.
        let is_exact = |frames: &Frames| !frames.is_incomplete && frames.payloads.len() > 1;
        let header = body.first_chunk::<4>()?;
        let read_length = match header {
            [0, 0, ..] => u32::from_be_bytes,
            [.., 0, 0] => u32::from_le_bytes,
            _ => return None,
        };
        (Some(split_length_prefixed(body, read_length)).filter(is_exact))
            .or_else(|| Some(split_envelopes(body)).filter(is_exact))
    }
}

/// The first delimiter gives the boundary, whose case the media type has lost.
fn split_multipart(body: &[u8]) -> Option<Frames<'_>> {
    static DELIMITER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m-u)^--[^\r\n]{1,70}").expect("a valid pattern"));
    static HEADERS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\A[ \t]*\r?\n(?:[^\r\n]+\r?\n)*\r?\n").expect("a valid pattern")
    });
    let first = DELIMITER.find(body)?;
    let delimiter = [b"\n", first.as_bytes().trim_ascii_end()].concat();
    let finder = memmem::Finder::new(&delimiter);
    let (mut frames, mut rest) = (Frames::default(), &body[first.end()..]);
    frames.is_incomplete = !first.as_bytes().ends_with(b"--") || !rest.trim_ascii().is_empty();
    while frames.is_incomplete && !rest.is_empty() {
        let (part, next) = match finder.find(rest) {
            Some(end) => (&rest[..end], &rest[end + delimiter.len()..]),
            None => (rest, &[][..]),
        };
        let payload = &part[HEADERS.find(part).map_or(0, |headers| headers.end())..];
        let payload = payload.strip_suffix(b"\r").unwrap_or(payload);
        frames.payloads.push(payload.into());
        (frames.is_incomplete, rest) = (!next.starts_with(b"--"), next);
    }
    Some(frames)
}

/// Splits off a payload that follows its length in four bytes.
fn split_payload(bytes: &[u8], read_length: fn([u8; 4]) -> u32) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(read_length(*length) as usize)
}

fn split_length_prefixed(mut body: &[u8], read_length: fn([u8; 4]) -> u32) -> Frames<'_> {
    let mut frames = Frames::default();
    while let Some((payload, rest)) = split_payload(body, read_length) {
        (frames.payloads).extend((!payload.is_empty()).then_some(payload.into()));
        body = rest;
    }
    frames.is_incomplete = !body.is_empty();
    frames
}

/// The framing of gRPC, gRPC-Web and Connect: a byte of flags, a length and a payload.
fn split_envelopes(mut body: &[u8]) -> Frames<'_> {
    // Cancelled, unknown, deadline exceeded, resource exhausted, aborted, internal, unavailable and
    // data loss. The other codes are refusals.
    static FAILURE_STATUS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)grpc-status: *(?:1|2|4|8|10|13|14|15)\b").expect("a valid pattern")
    });
    let (mut frames, mut remaining_bytes) = (Frames::default(), MAX_DECOMPRESSED_BYTES);
    while let [flags, rest @ ..] = body
        && let Some((payload, rest)) = split_payload(rest, u32::from_be_bytes)
    {
        body = rest;
        let mut payload = Cow::Borrowed(payload);
        if flags & COMPRESSED_FLAG != 0 {
            let mut output = Vec::new();
            let result = (GzDecoder::new(&*payload).take(remaining_bytes)).read_to_end(&mut output);
            remaining_bytes -= output.len() as u64;
            frames.is_incomplete |= result.is_err() || remaining_bytes == 0;
            payload = output.into();
        }
        if flags & TRAILERS_FLAG != 0 {
            frames.is_incomplete |= FAILURE_STATUS.is_match(&payload);
        } else if !payload.is_empty() {
            frames.payloads.push(payload);
        }
    }
    frames.is_incomplete |= !body.is_empty();
    frames
}
