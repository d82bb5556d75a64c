//! Searches a run's output for text that it must not record.

use std::fs;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::RunOutcome;

/// `text` in plain form, percent-encoded, in hex, as a byte list, and in base64 at each alignment.
fn list_encodings(text: &str) -> Vec<String> {
    let bytes = text.as_bytes();
    let mut encodings = vec![
        text.to_owned(),
        utf8_percent_encode(text, NON_ALPHANUMERIC).to_string(),
        const_hex::encode(bytes),
        const_hex::encode_upper(bytes),
        format!("{bytes:?}").replace(['[', ']'], ""),
    ];
    for offset in 0..3 {
        let aligned_bytes = &bytes[offset..][..(bytes.len() - offset) / 3 * 3];
        let engines = [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD];
        encodings.extend(engines.map(|engine| engine.encode(aligned_bytes)));
    }
    encodings
}

/// Asserts that no file of the run, nor its stdout or stderr, contains any encoding of a text.
#[track_caller]
pub fn assert_not_recorded(private_texts: &[String], outcome: &RunOutcome) {
    assert!(!private_texts.is_empty(), "`private_texts` is empty");
    let patterns = Vec::from_iter(private_texts.iter().flat_map(|text| list_encodings(text)));
    let matcher = aho_corasick::AhoCorasick::new(&patterns).unwrap();

    let paths = glob::glob(&format!("{}/**/*", outcome.output_directory.display())).unwrap();
    let paths = paths.map(Result::unwrap).filter(|path| path.is_file());
    let mut outputs: Vec<(String, Vec<u8>)> = paths
        .map(|path| (path.display().to_string(), fs::read(path).unwrap()))
        .collect();
    assert!(outputs.len() >= 4, "the reports are missing");
    outputs.push(("stdout or stderr".into(), outcome.get_output().into()));
    for (name, content) in outputs {
        let found = matcher
            .find(&content)
            .map(|found| &patterns[found.pattern()]);
        assert_eq!(found, None, "in {name}");
    }
}
