//! Helpers for JSON, text and compressed test data.

use std::io::Write;

use serde_json::Value;

/// The elements of a JSON array. Panics on any other value.
#[track_caller]
pub fn get_items(array: &Value) -> &[Value] {
    array.as_array().expect("the value is an array")
}

/// Replaces every `old` in `text` with `new`. Panics if `text` does not contain `old`.
#[track_caller]
pub fn replace_required(text: &str, old: &str, new: &str) -> String {
    assert!(text.contains(old), "{old:?} is not in:\n{text}");
    text.replace(old, new)
}

pub fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}
