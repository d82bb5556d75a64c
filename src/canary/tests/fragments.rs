use proptest::prelude::*;
use proptest::sample::select;

use super::support::*;
use crate::canary::reassembly::split_frames;
use crate::canary::{Marker, MarkerScanner};

type FrameFormat = fn(&str) -> Vec<u8>;

fn add_length_prefix(header: &[u8], length_base: u8, delta: &str, trailer: &[u8]) -> Vec<u8> {
    let length = [length_base + delta.len() as u8];
    [header, &length, delta.as_bytes(), trailer].concat()
}

const FORMATS: &[FrameFormat] = &[
    |delta| format!("2031-04-05T06:07:08Z INFO chunk text=\"{delta}\" done=false\n").into(),
    |delta| format!("DEBUG AIMessageChunk(content='{delta}', id=None)\n").into(),
    |delta| format!("{}:{delta},", delta.len()).into(),
    |delta| format!("42[\"token\",{{\"text\":\"{delta}\"}}]\x1e").into(),
    |delta| format!("<turbo-stream><template>{delta}</template></turbo-stream>").into(),
    // An OTLP attribute, followed by the tag of the next; then MessagePack and CBOR.
    |delta| add_length_prefix(b"\x0a\x05delta\x12\x06\x0a", 0, delta, b"J\x10"),
    |delta| add_length_prefix(b"\x82\xa4text", 0xa0, delta, b"\xa4done\xc2"),
    |delta| add_length_prefix(b"\xa2\x64text", 0x60, delta, b"\x64done\xf4"),
];

fn register_markers(count: usize) -> (MarkerScanner, Vec<Marker>) {
    let (scanner, markers) = (
        MarkerScanner::default(),
        (0..count).map(|_| generate_marker()),
    );
    let markers = markers
        .inspect(|marker| scanner.register_marker(*marker))
        .collect();
    (scanner, markers)
}

/// Takes one delta of each marker in turn.
fn interleave_deltas(markers: &[Marker], delta_length: usize) -> Vec<String> {
    let texts: Vec<_> = markers.iter().map(Marker::to_string).collect();
    let starts = (0..texts[0].len()).step_by(delta_length);
    let list_deltas = |start: usize| {
        let get_delta = move |text: &String| text[start..].chars().take(delta_length).collect();
        texts.iter().map(get_delta)
    };
    starts.flat_map(list_deltas).collect()
}

proptest! {
    #![proptest_config(build_seeded_config(300))]

    #[test]
    fn finds_split_marker_in_any_framing(
        format_frame in select(FORMATS),
        delta_sizes in prop::collection::vec(1..12usize, 1..5),
    ) {
        let (scanner, markers) = register_markers(20);
        let text = format!("It is called {}. Anything else?", markers[0]);
        let deltas = split_chunks(text.as_bytes(), &delta_sizes);
        let stream: Vec<u8> = deltas.flat_map(|delta| format_frame(str::from_utf8(delta).unwrap())).collect();
        let result = scanner.scan_bytes(&stream);
        prop_assert_eq!(get_markers(&result), [markers[0]], "{}", stream.escape_ascii());
    }
}

#[test]
fn finds_each_interleaved_marker_and_no_other() {
    for (stream_count, delta_length) in [(2, 1), (6, 2), (32, 4)] {
        let (scanner, mut markers) = register_markers(500);
        markers.truncate(stream_count);
        let deltas = interleave_deltas(&markers, delta_length);
        let log: Vec<u8> = deltas.iter().flat_map(|delta| FORMATS[0](delta)).collect();
        let mut found = get_markers(&scanner.scan_bytes(&log));
        found.sort();
        markers.sort();
        assert_eq!(found, markers, "{stream_count} streams");
    }
}

#[test]
fn finds_split_marker_across_windows_and_inside_gzip() {
    let (scanner, markers) = register_markers(1);
    let deltas = interleave_deltas(&markers, 4);
    let log = ". ".repeat(120_000) + &deltas.join(&format!("\" {} \"", "word ".repeat(1000)));
    for bytes in [encode_gzip(log.as_bytes()), log.into()] {
        assert_eq!(
            get_markers(&scan_in_chunks(&scanner, &bytes, &[999])),
            markers
        );
    }
}

#[test]
fn reports_truncated_frames_as_incomplete() {
    let multipart =
        b"\r\n--B\r\nContent-Type: text/plain\r\n\r\none\r\n--B\r\n\r\ntwo\r\n--B--\r\n";
    for (content_type, body) in [
        ("multipart/mixed; boundary=b", &multipart[..]),
        (
            "application/grpc-web",
            b"\0\0\0\0\x03one\0\0\0\0\x03two\x80\0\0\0\x0egrpc-status: 0",
        ),
    ] {
        let frames = split_frames(body, content_type).unwrap();
        assert_eq!(frames.payloads, [&b"one"[..], b"two"]);
        assert!(!frames.is_incomplete);
        assert!(
            split_frames(&body[..body.len() - 4], content_type)
                .unwrap()
                .is_incomplete
        );
    }
    let unavailable = split_frames(b"\x80\0\0\0\x0fgrpc-status: 14", "application/grpc-web");
    assert!(unavailable.unwrap().is_incomplete);
}
