use super::support::*;
use crate::canary::{MarkerScanner, ScanResult};

fn scan_bytes(bytes: &[u8]) -> ScanResult {
    MarkerScanner::default().scan_bytes(bytes)
}

#[test]
fn truncated_archive_is_incomplete_and_keeps_earlier_matches() {
    let marker = generate_marker();
    let content = [
        marker.to_string().repeat(3).into(),
        encode_base64(&generate_noise(3000)),
    ]
    .concat();
    for archive in [encode_gzip(&content), encode_zip(&content)] {
        let result = scan_bytes(&archive[..archive.len() / 2]);
        assert!(result.is_incomplete && get_markers(&result).contains(&marker));
    }
}

#[test]
fn gzip_with_wrong_checksum_is_incomplete() {
    let mut archive = encode_gzip(b"nothing to see");
    assert!(!scan_bytes(&archive).is_incomplete);
    let crc = archive.len() - 8;
    archive[crc] ^= 1;
    assert!(scan_bytes(&archive).is_incomplete);
}

#[test]
fn encrypted_or_unsupported_compression_is_incomplete() {
    let mut encrypted = encode_zip(b"nothing to see");
    encrypted[6] |= 1;
    assert!(scan_bytes(&encrypted).is_incomplete);
    assert!(scan_bytes(b"\x28\xb5\x2f\xfd\x04\x58 zstd").is_incomplete);
    assert!(
        scan_bytes(&encode_base64(
            &[b"\xfd7zXZ\0", &*generate_noise(60)].concat()
        ))
        .is_incomplete
    );
}

#[test]
fn text_that_starts_like_zlib_is_complete() {
    assert_eq!(scan_bytes(b"x^2 + y^2 = 1"), ScanResult::default());
}

#[test]
fn scans_each_member_of_concatenated_gzip() {
    let (first, second) = (generate_marker(), generate_marker());
    let archive = [first, second]
        .map(|marker| encode_gzip(format!("{marker}{:99}", "").as_bytes()))
        .concat();
    assert_eq!(get_markers(&scan_bytes(&archive)), [first, second]);
}

#[test]
fn nesting_past_the_limit_is_incomplete() {
    let marker = generate_marker();
    let encode_nested = |depth| {
        (0..depth).fold(marker.to_string().into_bytes(), |bytes, _| {
            encode_base64(&bytes)
        })
    };
    assert_eq!(get_markers(&scan_bytes(&encode_nested(8))), [marker]);
    assert!(scan_bytes(&encode_nested(9)).is_incomplete);
}

#[test]
fn aborts_decompression_bomb_and_finds_marker_after_it() {
    let marker = generate_marker();
    let bomb = encode_gzip(&encode_gzip(&encode_gzip(&vec![0; 1 << 20]).repeat(100)).repeat(100));
    let result = scan_bytes(&[bomb, marker.to_string().into()].concat());
    assert_eq!(
        (get_markers(&result), result.is_incomplete),
        (vec![marker], true)
    );
}
