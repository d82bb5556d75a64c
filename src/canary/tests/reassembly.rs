use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::support::*;
use crate::canary::reassembly::{ReassembledStream, Reassembler, StreamFraming, reassemble_texts};
use crate::canary::{Marker, MarkerScanner};

/// A stream's framing, and a function that formats delta number `n`.
type StreamFormat = (StreamFraming, fn(usize, &str) -> String);

fn format_sse_event(event: Value) -> String {
    format!("data: {event}\n\n")
}

fn encode_base64_text(text: &str) -> String {
    String::from_utf8(encode_base64(text.as_bytes())).unwrap()
}

const FORMATS: &[StreamFormat] = &[
    // OpenAI chat completions, two choices interleaved.
    (StreamFraming::Sse, |_, delta| {
        let chunk = |index, text| {
            format_sse_event(
                json!({"id": "chatcmpl-1", "choices": [{"index": index, "delta": {"role": "assistant", "content": text}}]}),
            )
        };
        chunk(0, "other ") + &chunk(1, delta)
    }),
    // OpenAI responses, with reasoning under the same key.
    (StreamFraming::Sse, |n, delta| {
        format_sse_event(json!({"type": "response.reasoning_text.delta", "delta": "idea"}))
            + &format_sse_event(
                json!({"type": "response.output_text.delta", "sequence_number": n, "delta": delta}),
            )
    }),
    // Anthropic: the text starts in one event type and continues in another.
    (StreamFraming::Sse, |n, delta| match n {
        0 => format!(
            "event: content_block_start\n{}",
            format_sse_event(json!({"index": 0, "content_block": {"type": "text", "text": delta}}))
        ),
        _ => format!(
            "event: content_block_delta\n{}: ping\n\n",
            format_sse_event(json!({"index": 0, "delta": {"type": "text_delta", "text": delta}}))
        ),
    }),
    // LangGraph: tuples, from two nodes at once, with CRLF.
    (StreamFraming::Sse, |n, delta| {
        let message = |id, text| {
            format!(
                "event: messages\r\nid: {n}\r\ndata: {}\r\n\r\n",
                json!([{"content": text, "id": id}, {"langgraph_step": 1}])
            )
        };
        message("run-a", delta) + &message("run-b", "aside")
    }),
    // A2A, with a new message id for each delta.
    (StreamFraming::Sse, |n, delta| {
        format_sse_event(
            json!({"id": 1, "result": {"status": {"message": {"messageId": format!("m{n}"), "parts": [{"kind": "text", "text": delta}]}}}}),
        )
    }),
    // AgentCore Runtime: a string, a string of JSON, and a tuple.
    (StreamFraming::Sse, |_, delta| {
        format_sse_event(json!(delta))
    }),
    (StreamFraming::Sse, |_, delta| {
        format_sse_event(json!(
            json!({"event": {"delta": {"text": delta}}}).to_string()
        ))
    }),
    (StreamFraming::Sse, |_, delta| {
        format_sse_event(json!(["token", delta]))
    }),
    // Plain text: with bare CR, and between status events.
    (StreamFraming::Sse, |_, delta| format!("data:{delta}\r\r")),
    (StreamFraming::Sse, |_, delta| {
        format!("event: token\ndata: {delta}\n\nevent: status\ndata: busy\n\n")
    }),
    // No blank lines, and JSON over several lines.
    (StreamFraming::Sse, |_, delta| {
        format!("data: {}\n", json!({"text": delta}))
    }),
    (StreamFraming::Sse, |_, delta| {
        format!("data: {{\ndata: \"text\": {}}}\n\n", json!(delta))
    }),
    // Invalid JSON: a lone surrogate, and NaN.
    (StreamFraming::Sse, |_, delta| {
        format!(
            "data: {{\"note\": \"\\ud83d\", \"score\": NaN, \"text\": {}}}\n\n",
            json!(delta)
        )
    }),
    // Each chunk separately base64-encoded: text, and a JSON event.
    (StreamFraming::Sse, |_, delta| {
        format!("data: {}\n\n", encode_base64_text(delta))
    }),
    (StreamFraming::Ndjson, |_, delta| {
        format!(
            "{}\n",
            json!({"chunk": {"bytes": encode_base64_text(&json!({"outputText": delta}).to_string())}})
        )
    }),
    // Ollama, Vercel's data stream, and Node buffers.
    (StreamFraming::Ndjson, |_, delta| {
        format!(
            "{}\n",
            json!({"model": "llama", "message": {"role": "assistant", "content": delta}})
        )
    }),
    (StreamFraming::Ndjson, |_, delta| {
        format!("0:{}\ng:\"idea\"\n", json!(delta))
    }),
    (StreamFraming::Ndjson, |_, delta| {
        format!("{}\n", json!({"type": "Buffer", "data": delta.as_bytes()}))
    }),
];

fn reassemble(framing: StreamFraming, bytes: &[u8], sizes: &[usize]) -> ReassembledStream {
    let mut reassembler = Reassembler::new(framing);
    split_chunks(bytes, sizes).for_each(|chunk| reassembler.feed(chunk));
    reassembler.finish()
}

fn reassemble_sse(bytes: impl AsRef<[u8]>) -> ReassembledStream {
    reassemble(StreamFraming::Sse, bytes.as_ref(), &[usize::MAX])
}

fn contains_marker(texts: &[Vec<u8>], marker: Marker) -> bool {
    texts
        .iter()
        .any(|text| get_markers(&MarkerScanner::default().scan_bytes(text)) == [marker])
}

proptest! {
    #![proptest_config(build_seeded_config(300))]

    #[test]
    fn reassembles_every_format_for_any_delta_and_chunk_sizes(
        (framing, format_delta) in select(FORMATS),
        delta_sizes in prop::collection::vec(1..12usize, 1..5),
        chunk_sizes in prop::collection::vec(1..90usize, 1..5),
    ) {
        let marker = generate_marker();
        let text = format!("{marker}, is it?");
        let deltas = split_chunks(text.as_bytes(), &delta_sizes).map(|delta| str::from_utf8(delta).unwrap());
        let stream: String = deltas.enumerate().map(|(n, delta)| format_delta(n, delta)).collect();
        let output = reassemble(framing, stream.as_bytes(), &chunk_sizes);
        prop_assert!(contains_marker(&output.texts, marker) && !output.is_incomplete, "{}", stream);
        prop_assert_eq!(output, reassemble(framing, stream.as_bytes(), &[usize::MAX]));
    }
}

#[test]
fn reassembles_list_of_chunks() {
    let marker = generate_marker();
    let chunks: Vec<_> = marker
        .to_string()
        .chars()
        .map(|c| json!({"author": "agent", "text": c}))
        .collect();
    assert!(contains_marker(&reassemble_texts(&chunks), marker));
    assert!(contains_marker(
        &reassemble_texts(&[json!({"events": chunks})]),
        marker
    ));
}

#[test]
fn reassembles_despite_invalid_utf8() {
    let marker = generate_marker();
    let text = marker.to_string();
    let (head, tail) = text.as_bytes().split_at(20);
    let stream = [
        b"data: {\"t\":\"\xff",
        head,
        b"\"}\n\ndata: \xc3\n\ndata: {\"t\":\"",
        tail,
        b"\"}\n\n",
    ]
    .concat();
    assert!(contains_marker(&reassemble_sse(stream).texts, marker));
}

#[test]
fn retains_events_and_their_ids() {
    let output = reassemble_sse(
        "\u{feff}id: 7\ndata: {\"a\":1}\n\n: ping\n\nid: 8\ndata: one\ndata: two\n\ndata: [DONE]\n\n",
    );
    assert_eq!(
        output.events,
        [json!({"a": 1}), json!("one\ntwo"), json!("[DONE]")]
    );
    assert_eq!(
        (
            output.first_event_id.unwrap(),
            output.last_event_id.unwrap()
        ),
        ("7".into(), "8".into())
    );
}

#[test]
fn stream_is_incomplete_only_if_it_ends_inside_event() {
    for complete in [
        "",
        "data: a\n\n",
        "data: {}\n",
        "data: {}",
        "data: [DONE]",
        "data: a\n\n: bye",
    ] {
        assert!(!reassemble_sse(complete).is_incomplete, "{complete}");
    }
    for truncated in [
        "data: {\"a\":",
        "data: a",
        "data: {}\n\nevent: delta\n",
        "data: {}\n\ndat",
        "data: {}\ndata: {\"a",
    ] {
        assert!(reassemble_sse(truncated).is_incomplete, "{truncated}");
    }
    assert!(!reassemble(StreamFraming::Ndjson, b"{}\n{\"a\":1}", &[3]).is_incomplete);
    assert!(reassemble(StreamFraming::Ndjson, b"{}\n0:\"ab", &[3]).is_incomplete);
}

#[test]
fn event_over_depth_or_length_limit_is_incomplete() {
    assert!(
        reassemble_sse(format!(
            "data: {}{}\n\n",
            "[".repeat(10_000),
            "]".repeat(10_000)
        ))
        .is_incomplete
    );
    assert!(reassemble_sse(format!(": {}\n\n", "!".repeat(9 << 20))).is_incomplete);
}

#[test]
fn long_stream_retains_last_event() {
    let output = reassemble_sse(
        format_sse_event(json!(",".repeat(10_000))).repeat(30)
            + &format_sse_event(json!({"done": true})),
    );
    assert!(output.events.len() < 30 && !output.is_incomplete);
    assert_eq!(output.events.last(), Some(&json!({"done": true})));
}
