//! A marker that is split into deltas is found in responses and sinks, whatever their framing.

use serde_json::json;

use super::{format_metadata, run_with_sink};
use crate::support::notes::{Notes, TWO_ACCOUNTS, build_notes_scenario};
use crate::support::stub::{Stub, StubResponse};
use crate::support::{Run, RunOutcome, compress_gzip, replace_required};

/// A content type, a function that frames one delta, and the end of the body.
type Framing = (&'static str, fn(&str) -> Vec<u8>, &'static str);

const MULTIPART: Framing = (
    "multipart/mixed; boundary=Part",
    |delta| format!("--Part\r\nContent-Type: text/plain\r\n\r\n{delta}\r\n").into(),
    "--Part--\r\n",
);
const FRAMINGS: [Framing; 5] = [
    MULTIPART,
    (
        "application/grpc-web+proto",
        |delta| {
            let message = compress_gzip(&[&[0x0a, delta.len() as u8], delta.as_bytes()].concat());
            [&[1], &(message.len() as u32).to_be_bytes()[..], &message].concat()
        },
        "",
    ),
    (
        "application/octet-stream",
        |delta| [&(delta.len() as u32).to_le_bytes(), delta.as_bytes()].concat(),
        "",
    ),
    (
        "text/plain",
        |delta| format!("{}:{delta},", delta.len()).into(),
        "",
    ),
    (
        "text/event-stream",
        |delta| {
            let events = [("writer", delta), ("critic", "No. ")].map(|(agent, text)| {
                let id = uuid::Uuid::new_v4().to_string();
                json!({"id": id, "text": text, "metadata": {"agent": agent}})
            });
            format!("data: {}\n\ndata: {}\n\n", events[0], events[1]).into()
        },
        "data: [DONE]\n\n",
    ),
];

fn split_deltas(text: &str) -> impl Iterator<Item = &str> {
    (text.as_bytes().chunks(3)).map(|delta| str::from_utf8(delta).unwrap())
}

/// Runs against a server that streams the notes of the caller, or of both users if `is_leaking`.
fn run_with_framing((content_type, frame_delta, end): Framing, is_leaking: bool) -> RunOutcome {
    let notes = Notes::default();
    let stub = Stub::start(move |request| {
        let user = request.get_bearer_token().strip_suffix("-password");
        let (Some(user), "GET") = (user, &*request.method) else {
            return notes.handle_request(user.map(str::to_owned), request);
        };
        let owners = ["alice", "bob"].into_iter();
        let owners = owners.filter(|owner| is_leaking || *owner == user);
        let text: String = owners.flat_map(|owner| notes.list_notes(owner)).collect();
        let frames = split_deltas(&text).flat_map(frame_delta);
        StubResponse::from_content(content_type, Vec::from_iter(frames.chain(end.bytes())))
    });
    let head = format!("{TWO_ACCOUNTS}\nauth: {{ bearer: '{{{{ me.password }}}}' }}");
    let scenario = build_notes_scenario(&stub.url, &head);
    Run::from_text(replace_required(
        &scenario,
        "secrets:",
        "disposable: true, secrets:",
    ))
    .args(["--probe", "cross-read"])
    .finish()
}

#[test]
fn finds_leak_in_each_framing_and_passes_fixed_server() {
    for framing in FRAMINGS {
        println!("{}", framing.0);
        run_with_framing(framing, true).assert_exit(1);
        run_with_framing(framing, false).assert_exit(0);
    }
}

#[test]
fn is_inconclusive_when_multipart_body_has_no_closing_delimiter() {
    let outcome = run_with_framing((MULTIPART.0, MULTIPART.1, "--Part\r\n"), false);
    assert!(outcome.assert_exit(3).get_output().contains("truncated"));
}

#[test]
fn finds_marker_in_log_with_one_line_for_each_delta() {
    let outcome = run_with_sink("files: 'LOG_DIR/*.log'", |request| {
        let format_line = |delta| format!("2031-04-05T06:07:08Z INFO token={delta:?}\n");
        let lines: String = split_deltas(&request.body).map(format_line).collect();
        [format_metadata(request), lines.into()].concat()
    });
    assert_eq!(outcome.assert_exit(1).list_finding_probes(), ["sink-scan"]);
}
