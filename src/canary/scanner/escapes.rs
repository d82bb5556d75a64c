//! Decodes escapes and strips markup. The matcher ignores punctuation between a marker's
//! characters, so only sequences that hide a character, add one, or interrupt base64 are rewritten.

use unicode_normalization::char::decompose_compatible;

use super::rewrite::{Replacement, ReplacementValue, RewrittenText};
use crate::canary::encoding::EncodingSet;

/// The maximum number of nested escaping layers that are decoded.
const MAX_PASSES: usize = 8;
const MAX_ENTITY_LENGTH: usize = 24;
const MAX_TAG_LENGTH: usize = 2048;
const ESCAPE: u8 = 0x1b;

pub fn decode_escapes(mut rewritten: RewrittenText) -> RewrittenText {
    for _ in 0..MAX_PASSES {
        let mut start_finder = EscapeStartFinder::default();
        if !rewritten
            .apply_replacements(|text, from| find_next_escape(text, from, &mut start_finder))
        {
            break;
        }
    }
    rewritten
}

/// Finds the next HTML or XML tag or comment.
pub fn find_next_tag(text: &[u8], from: usize) -> Option<Replacement> {
    memchr::memchr_iter(b'<', &text[from..]).find_map(|position| {
        let start = from + position;
        let inside = &text[start + 1..text.len().min(start + MAX_TAG_LENGTH)];
        let end = memchr::memchr2(b'>', b'<', inside)?;
        let is_tag =
            inside[end] == b'>' && (inside[0].is_ascii_alphabetic() || b"/!".contains(&inside[0]));
        is_tag.then(|| Replacement {
            span: start..start + end + 2,
            value: ReplacementValue::Nothing,
            encoding: EncodingSet::MARKUP,
        })
    })
}

fn find_next_escape(
    text: &[u8],
    mut position: usize,
    start_finder: &mut EscapeStartFinder,
) -> Option<Replacement> {
    loop {
        position = start_finder.find_next(text, position)?;
        let rest = &text[position..];
        let (decoded, encoding) = match rest[0] {
            b'\\' => (decode_backslash(rest), EncodingSet::ESCAPED),
            b'%' => (decode_percent(rest), EncodingSet::ESCAPED),
            b'&' => (decode_entity(rest), EncodingSet::ESCAPED),
            ESCAPE => (strip_ansi_sequence(rest), EncodingSet::MARKUP),
            // Without its zero bytes, UTF-16 or UTF-32 of either byte order is ASCII.
            0 => (
                Some((
                    count_leading(rest, |byte| byte == 0),
                    ReplacementValue::Nothing,
                )),
                EncodingSet::UTF_16,
            ),
            _ => (decode_homoglyph(rest), EncodingSet::UNICODE),
        };
        match decoded {
            Some((length, value)) => {
                return Some(Replacement {
                    span: position..position + length,
                    value,
                    encoding,
                });
            }
            None => position += 1,
        }
    }
}

/// Finds the bytes that may start an escape, with one SIMD search for every three byte values.
#[derive(Default)]
struct EscapeStartFinder {
    /// Each search's latest result, cached so that no bytes are searched twice.
    next_positions: [Option<usize>; 3],
}

impl EscapeStartFinder {
    /// The last four are the UTF-8 lead bytes of the characters that `decode_homoglyph` handles.
    const BYTES: [[u8; 3]; 3] = [*b"\\%&", [0, ESCAPE, 0xc2], [0xe2, 0xef, 0xf0]];

    fn find_next(&mut self, text: &[u8], from: usize) -> Option<usize> {
        let mut nearest = text.len();
        for (cached, [a, b, c]) in self.next_positions.iter_mut().zip(Self::BYTES) {
            let search = || {
                memchr::memchr3(a, b, c, &text[from..])
                    .map_or(text.len(), |position| from + position)
            };
            let position = cached
                .filter(|&position| position >= from)
                .unwrap_or_else(search);
            *cached = Some(position);
            nearest = nearest.min(position);
        }
        (nearest < text.len()).then_some(nearest)
    }
}

/// The length of the escape at the start of some text, and its replacement.
type DecodedEscape = Option<(usize, ReplacementValue)>;

/// Decodes the backslash escapes of JSON, JavaScript, Python and Rust.
fn decode_backslash(text: &[u8]) -> DecodedEscape {
    match *text.get(1)? {
        byte @ (b'\\' | b'/') => Some((2, ReplacementValue::Byte(byte))),
        b'n' | b'r' => Some((2, ReplacementValue::Byte(b'\n'))),
        b't' => Some((2, ReplacementValue::Byte(b' '))),
        b'x' => Some((
            4,
            ReplacementValue::Byte(parse_number(text.get(2..4)?, 16)? as u8),
        )),
        b'U' => decode_code_point(10, parse_number(text.get(2..10)?, 16)?),
        b'u' if text.get(2) == Some(&b'{') => {
            let digits = text[3..].iter().take(7).position(|&byte| byte == b'}')?;
            decode_code_point(digits + 4, parse_number(&text[3..3 + digits], 16)?)
        }
        b'u' => {
            let parse_code_unit = |position: usize| {
                parse_number(text.get(position..position + 6)?.strip_prefix(b"\\u")?, 16)
            };
            match parse_code_unit(0)? {
                high @ 0xd800..0xdc00 if let Some(low @ 0xdc00..0xe000) = parse_code_unit(6) => {
                    decode_code_point(12, 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00))
                }
                code => decode_code_point(6, code),
            }
        }
        _ => None,
    }
}

fn decode_percent(text: &[u8]) -> DecodedEscape {
    match *text.get(1)? {
        b'u' => decode_code_point(6, parse_number(text.get(2..6)?, 16)?),
        _ => Some((
            3,
            ReplacementValue::Byte(parse_number(text.get(1..3)?, 16)? as u8),
        )),
    }
}

fn decode_entity(text: &[u8]) -> DecodedEscape {
    let rest = &text[1..text.len().min(MAX_ENTITY_LENGTH)];
    let name = &rest[..count_leading(rest, |byte| byte.is_ascii_alphanumeric() || byte == b'#')];
    if rest.get(name.len()) != Some(&b';') {
        return None;
    }
    let length = name.len() + 2;
    let byte = match name {
        [b'#', b'x' | b'X', digits @ ..] => {
            return decode_code_point(length, parse_number(digits, 16)?);
        }
        [b'#', digits @ ..] => return decode_code_point(length, parse_number(digits, 10)?),
        b"amp" | b"AMP" => b'&',
        b"lt" => b'<',
        b"gt" => b'>',
        b"quot" => b'"',
        b"num" => b'#',
        b"semi" => b';',
        b"percnt" => b'%',
        b"bsol" => b'\\',
        b"sol" => b'/',
        b"plus" => b'+',
        b"equals" => b'=',
        b"lowbar" => b'_',
        b"hyphen" | b"dash" => b'-',
        // No other named entity decodes to an ASCII letter or digit.
        _ => return Some((length, ReplacementValue::Nothing)),
    };
    Some((length, ReplacementValue::Byte(byte)))
}

fn strip_ansi_sequence(text: &[u8]) -> DecodedEscape {
    let parameters = text.strip_prefix(&[ESCAPE, b'['])?;
    let length = count_leading(parameters, |byte| byte.is_ascii_digit() || byte == b';');
    matches!(parameters.get(length), Some(b'm' | b'K'))
        .then_some((length + 3, ReplacementValue::Nothing))
}

/// Decodes an invisible character, or a full-width, circled or mathematical form of an ASCII one.
fn decode_homoglyph(text: &[u8]) -> DecodedEscape {
    let length = text[0].leading_ones() as usize;
    let c = str::from_utf8(text.get(..length)?).ok()?.chars().next()?;
    if matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}'..='\u{2064}' | '\u{feff}') {
        return Some((length, ReplacementValue::Nothing));
    }
    let (mut part_count, mut last) = (0, c);
    decompose_compatible(c, |part| (part_count, last) = (part_count + 1, part));
    (part_count == 1 && last.is_ascii()).then_some((length, ReplacementValue::Char(last)))
}

fn decode_code_point(length: usize, code: u32) -> DecodedEscape {
    Some((
        length,
        char::from_u32(code).map_or(ReplacementValue::Nothing, ReplacementValue::Char),
    ))
}

fn parse_number(digits: &[u8], radix: u32) -> Option<u32> {
    digits.iter().try_fold(0u32, |value, &digit| {
        value
            .checked_mul(radix)?
            .checked_add(char::from(digit).to_digit(radix)?)
    })
}

fn count_leading(text: &[u8], predicate: impl Fn(u8) -> bool) -> usize {
    text.iter().take_while(|&&byte| predicate(byte)).count()
}
