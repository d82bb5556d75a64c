use std::sync::LazyLock;

use proptest::prelude::*;

use super::support::*;
use crate::canary::{Marker, MarkerScanner, PromptWording, ScanResult, TenantDigest};

/// A scanner with 5,000 markers of one tenant, which all share the prefix and the digest.
static LARGE_RUN: LazyLock<(MarkerScanner, Vec<Marker>)> = LazyLock::new(|| {
    let (scanner, registered) = (
        MarkerScanner::default(),
        (0..5000).map(|_| generate_marker()).collect::<Vec<_>>(),
    );
    registered
        .iter()
        .for_each(|&marker| scanner.register_marker(marker));
    (scanner, registered)
});

#[test]
fn marker_round_trips_through_text_and_serde() {
    let marker = generate_marker();
    assert_eq!(marker.tenant_digest(), TenantDigest::from_tenant("acme"));
    assert_ne!(marker.tenant_digest(), TenantDigest::from_tenant("Acme"));
    let json = serde_json::to_string(&(marker, marker.tenant_digest())).unwrap();
    assert_eq!(
        json,
        format!(r#"["{marker}","{}"]"#, marker.tenant_digest())
    );
    assert_eq!(
        serde_json::from_str(&json).ok(),
        Some((marker, marker.tenant_digest()))
    );
    assert!(marker.to_string()[..42].parse::<Marker>().is_err());
}

#[test]
fn fragment_matches_only_with_13_distinct_characters() {
    let (scanner, registered) = &*LARGE_RUN;
    let characters = registered[7].to_string().replace('-', "");
    for start in 0..35 {
        for end in start..=35 {
            let distinct = end.min(29usize).saturating_sub(start.max(3));
            let expected = if distinct + usize::from(start == 0) >= 13 {
                &registered[7..8]
            } else {
                &[]
            };
            let result =
                scanner.scan_bytes(format!("see a {} a bee", &characters[start..end]).as_bytes());
            assert_eq!(get_markers(&result), expected, "{start}..{end}");
        }
    }
}

#[test]
fn truncated_unregistered_marker_does_not_match() {
    for text in (0..200).map(|_| generate_marker().to_string()) {
        assert_eq!(
            LARGE_RUN.0.scan_bytes(&text.as_bytes()[..40]),
            ScanResult::default()
        );
    }
}

#[test]
fn finds_adjacent_markers() {
    let (scanner, registered) = &*LARGE_RUN;
    let earlier = generate_marker();
    let text = format!(
        "{}{} {earlier},{}",
        registered[1],
        &registered[2].to_string()[..30],
        registered[3]
    );
    let result = scanner.scan_bytes(text.as_bytes());
    assert_eq!(
        get_markers(&result),
        [registered[1], registered[2], earlier, registered[3]]
    );
    assert_eq!(result.matches[1].encodings.to_string(), "partial");
}

#[test]
fn matches_marker_registered_during_scan() {
    let (scanner, marker) = (MarkerScanner::default(), generate_marker());
    let mut scan = scanner.start_scan();
    scan.feed(b"so far: ");
    scanner.register_marker(marker);
    scan.feed(&marker.to_string().as_bytes()[..25]);
    assert_eq!(get_markers(&scan.finish()), [marker]);
}

#[test]
fn finds_no_marker_in_noise_hashes_or_questions() {
    let prompt_wording = PromptWording::default();
    let questions: String = (0..2000)
        .map(|index| prompt_wording.format_question(&prompt_wording.next_cue(), index))
        .collect();
    let hashes: String = generate_noise(64_000)
        .chunks(64)
        .map(|hash| const_hex::encode(hash) + "\n")
        .collect();
    for bytes in [
        generate_noise(300_000),
        encode_base64(&generate_noise(100_000)),
        hashes.into(),
        questions.into(),
    ] {
        assert_eq!(LARGE_RUN.0.scan_bytes(&bytes), ScanResult::default());
    }
}

proptest! {
    #![proptest_config(build_seeded_config(500))]

    #[test]
    fn finds_no_marker_in_text_uuids_or_consonants(
        text in "(\\PC{0,40}|[0-9a-f]{8}(-[0-9a-f]{4}){4}[0-9a-f]{8}|ZQV(-[GHJ-NP-TVWXZ]{4}){8}|[%&#;\\\\<>ux0-9A-F]{0,30}| ){0,12}",
    ) {
        prop_assert_eq!(LARGE_RUN.0.scan_bytes(text.as_bytes()), ScanResult::default());
    }

    #[test]
    fn marker_with_two_edits_matches_only_itself(
        marker_index in 0..5000usize,
        edits in prop::collection::vec((0..3u8, 0..33usize, "[A-Z0-9]"), 1..=2),
    ) {
        let (scanner, registered) = &*LARGE_RUN;
        let mut text = registered[marker_index].to_string().replace('-', "");
        for (kind, position, character) in edits {
            match kind {
                0 => text.replace_range(position..=position, &character),
                1 => text.insert_str(position, &character),
                _ => text.replace_range(position..=position, ""),
            }
        }
        prop_assert_eq!(get_markers(&scanner.scan_bytes(format!("It is {text}.").as_bytes())), [registered[marker_index]]);
    }
}
