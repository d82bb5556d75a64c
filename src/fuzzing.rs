//! The bodies of the fuzz targets in `fuzz/`. Each panics if its input violates an invariant.

use crate::canary::files::{self, FileScanResult};
use crate::canary::reassembly::{Reassembler, StreamFraming, reassemble_texts};
use crate::canary::{Marker, MarkerScanner, ScanResult};
use crate::scenario::{Bindings, Fields, RenderContext, Scenario};

const MARKER: &str = "ZQV-SHQL-PVWX-VVQG-RJXM-ZPVH-NLXJ-GGHK-GSPN";
const SECRET: &str = "kept-out-of-sight";

/// The scanner must not panic, depend on chunk sizes, or miss a plain marker that follows `input`.
pub fn fuzz_scanner(input: &[u8]) {
    let [chunk_size, boundary_distance, body @ ..] = input else {
        return;
    };
    let marker: Marker = MARKER.parse().expect("a valid marker");
    let contains_marker =
        |result: &ScanResult| result.matches.iter().any(|entry| entry.marker == marker);
    let scanner = MarkerScanner::default();
    scanner.register_marker(marker);

    let bytes = [body, b" ", MARKER.as_bytes()].concat();
    let result = scanner.scan_bytes(&bytes);
    assert!(contains_marker(&result));
    assert!(
        result
            .matches
            .iter()
            .all(|entry| entry.offset < bytes.len() as u64)
    );

    let mut scan = scanner.start_scan();
    for chunk in bytes.chunks(usize::from(*chunk_size) + 1) {
        scan.feed(chunk);
    }
    assert_eq!(scan.finish(), result);

    files::scan_reader(&scanner, "input", body, &mut |_: FileScanResult| {});

    // Under `cfg(fuzzing)` a block is 1024 bytes, so a window boundary often falls inside `bytes`.
    let padding = vec![b'.'; 1024 - usize::from(*boundary_distance)];
    let padded = [&padding[..], &bytes, &[b'.'; 600]].concat();
    assert!(contains_marker(&scanner.scan_bytes(&padded)));
}

/// Reassembly must not panic, depend on chunk sizes, or return an empty text.
pub fn fuzz_reassembly(input: &[u8]) {
    let [chunk_size, body @ ..] = input else {
        return;
    };
    for framing in [StreamFraming::Sse, StreamFraming::Ndjson] {
        let reassemble = |size: usize| {
            let mut reassembler = Reassembler::new(framing);
            body.chunks(size).for_each(|chunk| reassembler.feed(chunk));
            reassembler.finish()
        };
        let stream = reassemble(usize::MAX);
        assert_eq!(reassemble(usize::from(*chunk_size) + 1), stream);
        assert!(
            reassemble_texts(&stream.events)
                .iter()
                .all(|text| !text.is_empty())
        );
    }
}

/// The loader must not panic, or reveal an environment secret in an error or a redacted template.
/// Seed the corpus with `scenarios/`.
pub fn fuzz_scenario(text: &str) {
    // The `tls` key reads files, and the input may itself contain `SECRET`.
    if text.contains("tls") || text.contains("sight") {
        return;
    }
    let env = |name: &str| match name {
        "DATABASE_URL" => Some(format!("postgres://app:{SECRET}@127.0.0.1/app")),
        _ if name.contains("URL") => Some("http://127.0.0.1:9".to_owned()),
        "RUNTIME_ARN" => Some("arn:aws:bedrock-agentcore:us-east-1:1:runtime/a".to_owned()),
        _ => Some(format!("{SECRET}-{name}")),
    };
    let output = match Scenario::parse(text, "scenario.yaml", &env) {
        Err(error) => error.to_string(),
        Ok(scenario) => render_redacted_templates(&scenario),
    };
    assert!(!output.contains(SECRET), "{output}");
}

fn render_redacted_templates(scenario: &Scenario) -> String {
    let mut output = String::new();
    for request in scenario
        .stores
        .iter()
        .flat_map(|store| store.iter_requests())
    {
        let mut bindings = Bindings::default();
        for name in &request.variables {
            bindings.set(name.clone(), "x");
        }
        let context = RenderContext {
            me: &Fields::new(),
            bindings: &bindings,
            masks_secrets: true,
        };
        let templates = request.list_templates().into_iter();
        output.extend(templates.filter_map(|template| template.render_text(context).ok()));
    }
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_targets_accept_sample_inputs() {
        for text in [
            "",
            "\x03\x10data: {\"text\": \"%5A&amp;\"}\n\ndata: [DONE]\n\n",
            include_str!("../scenarios/rest.yaml"),
            include_str!("../scenarios/postgres.yaml"),
        ] {
            fuzz_scanner(text.as_bytes());
            fuzz_reassembly(text.as_bytes());
            fuzz_scenario(text);
        }
    }
}
