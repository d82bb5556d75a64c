//! Generators and encoders that the tests share.

use std::io::{Cursor, Write};

use base64::Engine;
use flate2::Compression;
use proptest::test_runner::{Config, RngSeed};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::canary::{Marker, MarkerScanner, ScanResult, TenantDigest};

pub fn generate_marker() -> Marker {
    Marker::generate(TenantDigest::from_tenant("acme"))
}

pub fn get_markers(result: &ScanResult) -> Vec<Marker> {
    result
        .matches
        .iter()
        .map(|scan_match| scan_match.marker)
        .collect()
}

pub fn scan_in_chunks(scanner: &MarkerScanner, bytes: &[u8], sizes: &[usize]) -> ScanResult {
    let mut scan = scanner.start_scan();
    split_chunks(bytes, sizes).for_each(|chunk| scan.feed(chunk));
    scan.finish()
}

pub fn split_chunks<'a>(mut bytes: &'a [u8], sizes: &'a [usize]) -> impl Iterator<Item = &'a [u8]> {
    let chunks = sizes
        .iter()
        .cycle()
        .map(move |&size| bytes.split_off(..size.min(bytes.len())));
    chunks.flatten().take_while(|chunk| !chunk.is_empty())
}

pub fn build_seeded_config(cases: u32) -> Config {
    Config {
        cases: cases * get_case_multiplier(),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// `SCOPELEAK_CASES=100` runs a hundred times as many cases.
fn get_case_multiplier() -> u32 {
    std::env::var("SCOPELEAK_CASES").map_or(1, |multiplier| multiplier.parse().unwrap())
}

pub fn generate_noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    StdRng::seed_from_u64(length as u64).fill_bytes(&mut bytes);
    bytes
}

pub fn encode_base64(bytes: &[u8]) -> Vec<u8> {
    base64::prelude::BASE64_STANDARD.encode(bytes).into()
}

pub fn encode_gzip(bytes: &[u8]) -> Vec<u8> {
    let header = flate2::GzBuilder::new()
        .filename("export.json")
        .comment("nightly")
        .extra([1, 2, 3]);
    let mut encoder = header.write(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Writes a streamed zip, in which each entry's sizes follow its data.
pub fn encode_zip(bytes: &[u8]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new_stream(Cursor::new(Vec::new()));
    for (name, content) in [
        ("[Content_Types].xml", &b"<Types/>"[..]),
        ("word/document.xml", bytes),
    ] {
        writer
            .start_file(name, zip::write::SimpleFileOptions::default())
            .unwrap();
        writer.write_all(content).unwrap();
    }
    writer.finish().unwrap().into_inner().into_inner()
}
