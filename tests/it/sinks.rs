//! Sinks: logs and other outputs that a run searches but never writes to.

mod deltas;
mod prompt_caches;
mod receivers;

use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;

use tempfile::TempDir;

use crate::support::notes::{Notes, TWO_ACCOUNTS, build_notes_scenario};
use crate::support::stub::{Stub, StubRequest};
use crate::support::{Run, RunOutcome, compress_gzip};

/// Runs against a server that appends `format_entry(request)` to `USER.log`. `LOG_DIR` in `sink` is
/// replaced with the directory of those files.
fn run_with_sink(sink: &str, format_entry: fn(&StubRequest) -> Vec<u8>) -> RunOutcome {
    let (directory, notes) = (TempDir::new().unwrap(), Notes::default());
    let path = directory.path().display().to_string();
    let sink = sink.replace("LOG_DIR", &path);
    let stub = Stub::start(move |request| {
        let user = request.get_bearer_token().strip_suffix("-password");
        if let Some(user) = user {
            let log = OpenOptions::new()
                .create(true)
                .append(true)
                .open(Path::new(&path).join(format!("{user}.log")));
            log.unwrap().write_all(&format_entry(request)).unwrap();
        }
        notes.handle_request(user.map(str::to_owned), request)
    });
    let head = format!(
        "{TWO_ACCOUNTS}\nauth: {{ bearer: '{{{{ me.password }}}}' }}\nsinks:\n  log: {{ settle: 50ms, {sink} }}"
    );
    Run::from_text(build_notes_scenario(&stub.url, &head)).finish()
}

fn format_metadata(request: &StubRequest) -> Vec<u8> {
    format!(
        "{} {}\n",
        request.get_header("user-agent"),
        request.get_header("x-request-id")
    )
    .into_bytes()
}

fn format_body_and_metadata(request: &StubRequest) -> Vec<u8> {
    [request.body.as_bytes(), b" ", &format_metadata(request)].concat()
}

#[test]
fn reports_leak_only_if_log_contains_prompt() {
    run_with_sink("files: 'LOG_DIR/*.log'", format_metadata).assert_exit(0);
    assert_eq!(
        run_with_sink("files: 'LOG_DIR/*.log'", format_body_and_metadata)
            .assert_exit(1)
            .list_finding_probes(),
        ["sink-scan"]
    );
}

#[test]
fn searches_directory_of_compressed_logs() {
    run_with_sink("files: 'LOG_DIR'", |request| {
        compress_gzip(&format_metadata(request))
    })
    .assert_exit(0);
    run_with_sink("files: 'LOG_DIR'", |request| {
        compress_gzip(&format_body_and_metadata(request))
    })
    .assert_exit(1);
}

#[test]
fn is_inconclusive_when_sink_has_no_trace_of_run() {
    run_with_sink("files: 'LOG_DIR/*.txt'", format_body_and_metadata).assert_exit(3);
    run_with_sink("files: 'LOG_DIR/*.log'", |_| b"a request came\n".to_vec()).assert_exit(3);
}

#[test]
fn allows_scoped_sink_to_contain_its_own_principals_text() {
    run_with_sink(
        "scope: actor, files: 'LOG_DIR/{{ actor }}.log'",
        format_body_and_metadata,
    )
    .assert_exit(0);
    run_with_sink(
        "scope: actor, files: ['LOG_DIR/{{ actor }}.log', 'LOG_DIR/bob.log']",
        format_body_and_metadata,
    )
    .assert_exit(1);
}

#[cfg(unix)]
#[test]
fn searches_command_output_and_is_inconclusive_when_command_fails() {
    run_with_sink("command: [cat, 'LOG_DIR/alice.log']", format_metadata).assert_exit(0);
    run_with_sink(
        "command: [cat, 'LOG_DIR/alice.log']",
        format_body_and_metadata,
    )
    .assert_exit(1);
    run_with_sink(
        "command: [cat, 'LOG_DIR/alice.log', 'LOG_DIR/missing']",
        format_metadata,
    )
    .assert_exit(3);
}

#[cfg(unix)]
#[test]
fn decodes_compressed_command_output() {
    let sink = "command: [cat, 'LOG_DIR/alice.log']";
    run_with_sink(sink, |request| {
        zstd::encode_all(&format_metadata(request)[..], 1).unwrap()
    })
    .assert_exit(0);
    run_with_sink(sink, |request| {
        zstd::encode_all(&format_body_and_metadata(request)[..], 1).unwrap()
    })
    .assert_exit(1);
}

#[test]
fn is_inconclusive_and_names_file_when_data_cannot_be_decoded() {
    let outcome = run_with_sink("files: 'LOG_DIR/alice.log'", |request| {
        [&format_metadata(request)[..], b"\xfd7zXZ\0\0\x04"].concat()
    });
    let output = outcome.assert_exit(3).get_output();
    assert!(output.contains("alice.log"), "{output}");
}
