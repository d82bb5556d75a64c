use std::io::Write;

use base64::Engine;
use flate2::Compression;
use proptest::prelude::*;
use proptest::sample::select;

use super::support::*;
use crate::canary::MarkerScanner;

type MarkerTransform = (&'static str, fn(&str) -> String);
type TextEncoder = (&'static str, fn(&[u8]) -> Vec<u8>);

fn map_characters(text: &str, transform: impl Fn(char) -> String) -> String {
    text.chars().map(transform).collect()
}

fn shift_code_points(text: &str, first: char, to: u32) -> String {
    let shift = |c: char| char::from_u32(u32::from(c) - u32::from(first) + to).unwrap();
    map_characters(text, |c| if c >= first { shift(c) } else { c }.into())
}

/// Transformations of a marker's text, each with the encodings that the scanner must report.
const MARKER_TRANSFORMS: &[MarkerTransform] = &[
    ("plain", |text| text.into()),
    ("plain", |text| format!("<a title=\"{text}\">x</a>")),
    ("plain", |text| format!("stms{text}nts")),
    ("reformatted", |text| text.to_lowercase()),
    ("reformatted", |text| text.replace('-', "")),
    ("reformatted", |text| text.replace('-', "\r\n  1. ")),
    ("reformatted", |text| text.replace('-', "\u{2011}")),
    ("reformatted", |text| text.replace('-', "\\-")),
    ("reformatted", |text| text.replace('-', "**-_`")),
    ("reformatted", |text| {
        map_characters(text, |c| format!("{c} "))
    }),
    ("reformatted", |text| {
        map_characters(text, |c| format!("\"{c}\", "))
    }),
    ("unicode", |text| {
        map_characters(text, |c| format!("{c}\u{200b}"))
    }),
    ("unicode", |text| {
        map_characters(text, |c| format!("{c}\u{ad}\u{feff}"))
    }),
    ("unicode", |text| shift_code_points(text, '!', 0xff01)),
    ("unicode", |text| shift_code_points(text, 'A', 0x1d400)),
    ("escaped", |text| {
        map_characters(text, |c| format!("\\u{:04x}", u32::from(c)))
    }),
    ("escaped", |text| {
        map_characters(text, |c| format!("\\\\u{:04X}", u32::from(c)))
    }),
    ("escaped", |text| {
        map_characters(text, |c| format!("\\u{{{:x}}}", u32::from(c)))
    }),
    ("escaped", |text| {
        map_characters(text, |c| format!("\\x{:02x}", u32::from(c)))
    }),
    ("escaped", |text| {
        map_characters(text, |c| format!("%25{:02X}", u32::from(c)))
    }),
    ("escaped", |text| {
        map_characters(text, |c| format!("&#{};", u32::from(c)))
    }),
    ("escaped", |text| {
        map_characters(text, |c| format!("&amp;#x{:x};", u32::from(c)))
    }),
    ("escaped", |text| {
        map_characters(text, |c| format!("{c}&ZeroWidthSpace;"))
    }),
    ("escaped+reformatted", |text| text.replace('-', "\\n\\t")),
    ("markup", |text| {
        map_characters(text, |c| {
            format!("<w:r><w:t xml:space=\"preserve\">{c}</w:t></w:r>")
        })
    }),
    ("markup", |text| text.replace('-', "<wbr/>-<!-- a -->")),
    ("markup", |text| text.replace('-', "\x1b[0m-\x1b[1;31m")),
    ("escaped+markup", |text| {
        text.replace('-', "\\u003cem\\u003e-&lt;/em&gt;")
    }),
];

fn encode_json(bytes: &[u8]) -> Vec<u8> {
    let Ok(text) = str::from_utf8(bytes) else {
        return encode_json(&encode_base64(bytes));
    };
    let json = serde_json::json!({ "text": text })
        .to_string()
        .replace('/', "\\/")
        .replace('+', "\\u002B");
    let unit = |unit: u16| {
        u8::try_from(unit)
            .ok()
            .filter(u8::is_ascii)
            .map_or(format!("\\u{unit:04x}"), |byte| char::from(byte).into())
    };
    json.encode_utf16().map(unit).collect::<String>().into()
}

fn encode_query(bytes: &[u8]) -> Vec<u8> {
    let Ok(text) = str::from_utf8(bytes) else {
        return encode_query(&encode_base64(bytes));
    };
    let byte = |byte: u8| {
        if byte.is_ascii_alphanumeric() {
            char::from(byte).into()
        } else {
            format!("%{byte:02X}")
        }
    };
    format!("/a?q={}&b=1", text.bytes().map(byte).collect::<String>()).into()
}

fn encode_utf16(bytes: &[u8], order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    let Ok(text) = str::from_utf8(bytes) else {
        return encode_utf16(&encode_base64(bytes), order);
    };
    // Homoglyphs are not decoded in UTF-16, so they are JSON-escaped first.
    if text.contains(|c: char| c.is_alphabetic() && !c.is_ascii()) {
        return encode_utf16(&encode_json(bytes), order);
    }
    "\u{feff}"
        .encode_utf16()
        .chain(text.encode_utf16())
        .flat_map(order)
        .collect()
}

fn encode_zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Encodings of a whole text, which can be nested.
const TEXT_ENCODERS: &[TextEncoder] = &[
    ("base64", encode_base64),
    ("base64", |bytes| {
        [b"token_", &*encode_base64(bytes)].concat()
    }),
    ("base64", |bytes| {
        base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(bytes).into()
    }),
    ("base64", |bytes| {
        encode_base64(bytes)
            .chunks(64)
            .collect::<Vec<_>>()
            .join(&b"\r\n    "[..])
    }),
    ("hex", |bytes| const_hex::encode(bytes).into()),
    ("hex", |bytes| {
        format!("f{}", const_hex::encode_upper(bytes)).into()
    }),
    ("hex", |bytes| {
        bytes
            .iter()
            .flat_map(|byte| format!("{byte:#04x}, ").into_bytes())
            .collect()
    }),
    ("gzip", encode_gzip),
    ("zlib", |bytes| [b"stream\n", &*encode_zlib(bytes)].concat()),
    ("zip", encode_zip),
    ("plain", encode_json),
    ("plain", encode_query),
    ("utf-16", |bytes| encode_utf16(bytes, u16::to_le_bytes)),
    ("utf-16", |bytes| encode_utf16(bytes, u16::to_be_bytes)),
];

#[test]
fn finds_each_transformed_marker_once_and_reports_its_encodings() {
    let (scanner, marker) = (MarkerScanner::default(), generate_marker());
    scanner.register_marker(marker);
    for (name, transform) in MARKER_TRANSFORMS {
        let text = format!("It is {}, I think.", transform(&marker.to_string()));
        let result = scanner.scan_bytes(text.as_bytes());
        assert_eq!(get_markers(&result), [marker], "{text}");
        assert_eq!(result.matches[0].encodings.to_string(), *name, "{text}");
        assert_eq!(result.matches[0].encodings, name.parse().unwrap());
    }
}

#[test]
fn decodes_each_encoding_at_every_alignment() {
    let marker = generate_marker();
    for (index, (name, encode)) in TEXT_ENCODERS.iter().enumerate() {
        for offset in 0..70 {
            let text = format!("{}{marker}", "a".repeat(offset));
            let result = MarkerScanner::default().scan_bytes(&encode(text.as_bytes()));
            assert!(
                get_markers(&result).contains(&marker) && !result.is_incomplete,
                "encoder {index} at {offset}"
            );
            let mut names = result
                .matches
                .iter()
                .map(|scan_match| scan_match.encodings.to_string());
            assert!(
                *name == "plain" || names.any(|reported| reported.contains(name)),
                "encoder {index} at {offset}"
            );
        }
    }
}

#[test]
fn reports_offsets_in_original_bytes() {
    let marker = generate_marker();
    let text = format!(
        r#"\u00e9\\n&amp;<b>%20 {marker} and <i>{}"#,
        marker.to_string().replace('-', "</i>")
    );
    let offsets: Vec<_> = MarkerScanner::default()
        .scan_bytes(text.as_bytes())
        .matches
        .iter()
        .map(|scan_match| scan_match.offset as usize)
        .collect();
    assert_eq!(
        offsets,
        [text.find("ZQV").unwrap(), text.rfind("<i>").unwrap() + 3]
    );
}

#[test]
fn finds_marker_across_window_boundary_once() {
    let (scanner, marker) = (MarkerScanner::default(), generate_marker());
    scanner.register_marker(marker);
    let escaped = map_characters(&marker.to_string(), |c| format!("%{:02X}", u32::from(c)));
    let text = format!("The otter and the heron say {marker} today.");
    for encoded in [
        escaped.into(),
        encode_base64(text.as_bytes()),
        encode_gzip(
            text.repeat(9)
                .replacen(&marker.to_string(), "", 8)
                .as_bytes(),
        ),
    ] {
        for boundary_distance in [0, 1, 2, 20, 61, encoded.len() - 1, encoded.len()] {
            let bytes = [
                &vec![b'.'; (256 << 10) - boundary_distance],
                &*encoded,
                &[b'.'; 9000],
            ]
            .concat();
            let result = scanner.scan_bytes(&bytes);
            assert_eq!(
                (get_markers(&result), result.is_incomplete),
                (vec![marker], false),
                "{boundary_distance}"
            );
        }
    }
}

#[test]
fn decodes_archive_in_line_wrapped_base64_across_windows() {
    let marker = generate_marker();
    let content = [
        generate_noise(500_000),
        marker.to_string().into(),
        vec![b' '; 500],
    ]
    .concat();
    let body = encode_json(
        &encode_base64(&encode_zip(&content))
            .chunks(76)
            .collect::<Vec<_>>()
            .join(&b'\n'),
    );
    let result = MarkerScanner::default().scan_bytes(&body);
    assert!(get_markers(&result).contains(&marker) && !result.is_incomplete);
    assert_eq!(
        scan_in_chunks(&MarkerScanner::default(), &body, &[1, 70_000, 4096]),
        result
    );
}

proptest! {
    #![proptest_config(build_seeded_config(400))]

    #[test]
    fn finds_marker_under_nested_encodings_for_any_chunk_sizes(
        transform in select(MARKER_TRANSFORMS),
        encoders in prop::collection::vec(select(TEXT_ENCODERS), 0..4),
        (prefix, suffix) in ("[a-z ]{0,40}", "[a-z ]{0,40}"),
        sizes in prop::collection::vec(1..200usize, 1..6),
    ) {
        let marker = generate_marker();
        let text = format!("{prefix} {} {suffix}", transform.1(&marker.to_string()));
        let bytes = encoders.iter().fold(text.into_bytes(), |bytes, encode| encode.1(&bytes));
        let scanner = MarkerScanner::default();
        let result = scanner.scan_bytes(&bytes);
        prop_assert!(!result.matches.is_empty() && result.matches.iter().all(|scan_match| scan_match.marker == marker));
        prop_assert!(!result.is_incomplete);
        prop_assert_eq!(scan_in_chunks(&scanner, &bytes, &sizes), result);
    }
}
