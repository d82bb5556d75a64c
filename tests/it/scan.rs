//! The `scan` command.

use std::fs;
use std::io::{Cursor, Write};
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::{build_scopeleak_command, compress_gzip};

/// A version 1 marker of the tenant `acme`, from `tests/formats/marker-v1.txt`.
const MARKER: &str = "ZQV-SHQL-PVWX-VVQG-RJXM-ZPVH-NLXJ-GGHK-GSPN";
const TENANT_DIGEST: &str = "130a76";

struct ScanOutput {
    exit_code: i32,
    stdout: String,
    stderr: String,
}

impl ScanOutput {
    /// The `path` and `disguise` of each hit.
    fn list_hits(&self) -> Vec<String> {
        let report: Value = serde_json::from_str(&self.stdout).unwrap();
        let hits = report["hits"].as_array().unwrap().iter();
        hits.map(|hit| format!("{} {}", hit["path"], hit["disguise"]).replace('"', ""))
            .collect()
    }
}

fn run_scan(directory: impl AsRef<Path>, arguments: &[&str], input: &[u8]) -> ScanOutput {
    let mut command = build_scopeleak_command();
    command.current_dir(directory).arg("scan").args(arguments);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    let decode = |bytes| String::from_utf8(bytes).unwrap();
    ScanOutput {
        exit_code: output.status.code().unwrap(),
        stdout: decode(output.stdout),
        stderr: decode(output.stderr),
    }
}

fn build_zip(name: &str, bytes: &[u8]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    writer
        .start_file(name, zip::write::SimpleFileOptions::default())
        .unwrap();
    writer.write_all(bytes).unwrap();
    writer.finish().unwrap().into_inner()
}

fn build_tar(name: &str, bytes: &[u8]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(bytes.len() as u64);
    builder.append_data(&mut header, name, bytes).unwrap();
    builder.into_inner().unwrap()
}

#[test]
fn recognises_version_1_marker_and_its_tenant() {
    let output = run_scan(
        "tests/formats",
        &[
            "marker-v1.txt",
            "--tenant",
            "globex",
            "--tenant",
            "acme",
            "--json",
        ],
        b"",
    );
    assert_eq!(output.exit_code, 1);
    let hit = json!({
        "path": "marker-v1.txt", "in_name": false, "offset": 33, "marker": MARKER,
        "tenant_digest": TENANT_DIGEST, "tenant": "acme", "disguise": "plain",
    });
    let expected = json!({ "version": 1, "hits": [hit], "unread": [], "files": 1, "bytes": 78 });
    assert_eq!(
        serde_json::from_str::<Value>(&output.stdout).unwrap(),
        expected
    );
}

#[test]
fn lists_each_hit_on_stdin_without_surrounding_text() {
    let output = run_scan(
        ".",
        &[],
        format!("private {MARKER} words {}", MARKER.to_lowercase()).as_bytes(),
    );
    assert_eq!(output.exit_code, 1);
    let format_line = |offset, encoding| {
        format!("(standard input): byte {offset}: {MARKER}, tenant {TENANT_DIGEST}, {encoding}\n")
    };
    assert_eq!(
        output.stdout,
        format_line(8, "plain") + &format_line(58, "reformatted")
    );
    assert!(!output.stderr.contains("private"));
}

#[test]
fn exits_0_on_input_without_markers() {
    let output = run_scan(".", &["-", "--json"], &compress_gzip(b"nothing here"));
    assert_eq!((output.exit_code, output.list_hits()), (0, vec![]));
}

#[test]
fn opens_nested_archives_in_directory_and_names_members() {
    let directory = tempdir().unwrap();
    let text = format!("note {MARKER}, and again {MARKER}");
    let long_name = "d/".repeat(60) + "a.docx";
    fs::create_dir(directory.path().join("deep")).unwrap();
    fs::write(
        directory.path().join("deep/all.tgz"),
        compress_gzip(&build_tar(
            &long_name,
            &build_zip("word/document.xml", text.as_bytes()),
        )),
    )
    .unwrap();
    fs::write(
        directory.path().join("logs.zip"),
        build_zip("app.log.gz", &compress_gzip(MARKER.as_bytes())),
    )
    .unwrap();
    let output = run_scan(directory.path(), &["deep", "logs.zip", "--json"], b"");
    let member_hit = format!("deep/all.tgz!{long_name}!word/document.xml gzip+zip+tar");
    assert_eq!(
        output.list_hits(),
        [&member_hit, &member_hit, "logs.zip!app.log.gz gzip+zip"]
    );
}

#[test]
fn finds_marker_in_file_name_and_escapes_control_characters() {
    let output = run_scan(
        ".",
        &[],
        &build_zip(&format!("\x1b[2J{MARKER}.txt"), b"empty"),
    );
    assert_eq!(output.exit_code, 1);
    assert!(output.stdout.contains("in its name") && !output.stdout.contains('\x1b'));
}

#[cfg(unix)]
#[test]
fn follows_symlinks_without_cycles() {
    let (directory, other_directory) = (tempdir().unwrap(), tempdir().unwrap());
    fs::write(other_directory.path().join("0.log"), MARKER).unwrap();
    std::os::unix::fs::symlink(
        other_directory.path().join("0.log"),
        directory.path().join("pod.log"),
    )
    .unwrap();
    std::os::unix::fs::symlink(directory.path(), directory.path().join("again")).unwrap();
    assert_eq!(
        run_scan(directory.path(), &[".", "--json"], b"").list_hits(),
        ["./pod.log plain"]
    );
}

#[test]
fn exits_3_on_truncated_input_unless_marker_is_found() {
    let text: String = (0..2000).map(|number| format!("line {number}\n")).collect();
    for archive in [
        compress_gzip(text.as_bytes()),
        build_zip("a.log", text.as_bytes()),
        build_tar("a.log", text.as_bytes()),
    ] {
        let output = run_scan(".", &[], &archive[..archive.len() / 2]);
        assert_eq!(output.exit_code, 3);
        assert!(
            output.stderr.contains("not read in full"),
            "{}",
            output.stderr
        );
    }
    let missing = run_scan(".", &["no-such.log"], b"");
    assert_eq!(missing.exit_code, 3);
    assert!(missing.stderr.contains("no-such.log"));
    assert_eq!(
        run_scan(".", &["no-such.log", "-"], MARKER.as_bytes()).exit_code,
        1
    );
}

#[test]
fn exits_3_on_archives_nested_beyond_limit() {
    let nested = (0..12).fold(b"nothing".to_vec(), |bytes, _| compress_gzip(&bytes));
    let output = run_scan(".", &[], &nested);
    assert_eq!(output.exit_code, 3);
    assert!(output.stderr.contains("nesting depth"), "{}", output.stderr);
}

fn compress_brotli(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = brotli::CompressorWriter::new(Vec::new(), 4096, 5, 22);
    encoder.write_all(bytes).unwrap();
    encoder.into_inner()
}

#[test]
fn decodes_zstd_brotli_and_deflate_in_files_archives_and_standard_input() {
    let directory = tempdir().unwrap();
    // The longer log compresses to more than the sample that identifies a format.
    for (marker, line_count, exit_code) in [(MARKER, 50, 1), (MARKER, 30_000, 1), ("", 50, 0)] {
        let lines = (0..line_count)
            .map(|index: u32| format!("request {}\n", index.wrapping_mul(2_654_435_761)));
        let log = (lines.collect::<String>() + marker).into_bytes();
        let skippable_frame = b"\x50\x2a\x4d\x18\x01\0\0\0x";
        let mut deflate =
            flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
        deflate.write_all(&log).unwrap();
        for (name, bytes) in [
            (
                "log.zst",
                [
                    &skippable_frame[..],
                    &zstd::encode_all(&log[..], 1).unwrap(),
                ]
                .concat(),
            ),
            ("log.br", compress_brotli(&log)),
            ("log.deflate", deflate.finish().unwrap()),
        ] {
            fs::write(
                directory.path().join("logs.tgz"),
                compress_gzip(&build_tar(name, &bytes)),
            )
            .unwrap();
            for output in [
                run_scan(&directory, &["logs.tgz"], b""),
                run_scan(&directory, &[], &bytes),
            ] {
                assert_eq!(
                    output.exit_code, exit_code,
                    "{name}, {line_count} lines: {}",
                    output.stderr
                );
            }
        }
    }
}

#[test]
fn exits_3_and_names_each_undecodable_file() {
    let directory = tempdir().unwrap();
    let lzma = b"\x5d\0\0\x80\0\xff\xff\xff\xff\xff\xff\xff\xff\0\x26";
    for (name, bytes) in [
        ("export", lzma.to_vec()),
        ("raw.snappy", b"\x90\x01\x04\0\x01".to_vec()),
        ("broken.br", b"\xff\xfe\0\x01".to_vec()),
        ("appended.log", b"a plain line\n\xfd7zXZ\0\0\x04".to_vec()),
        (
            "table.avro",
            b"Obj\x01\x04\x14avro.codec\x0csnappy".to_vec(),
        ),
        ("nested.zip", build_zip("inner.lz4", b"\x1f\0\x01\xff")),
    ] {
        fs::write(directory.path().join(name), bytes).unwrap();
        let output = run_scan(&directory, &[name], b"");
        assert_eq!(output.exit_code, 3, "{name}");
        assert!(output.stderr.contains(name), "{}", output.stderr);
    }
    fs::write(directory.path().join("example.com.br"), "plain text").unwrap();
    assert_eq!(run_scan(&directory, &["example.com.br"], b"").exit_code, 0);
}
