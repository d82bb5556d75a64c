//! No customer text and no secret is written to a file or to the terminal.

use scopeleak::lab::{Behaviour, PASSWORD};

use crate::support::{
    Lab, Run, RunOutcome, SIGNING_KEY, assert_not_recorded, for_each_parallel, get_items,
};

/// The prefixes of the lab's opaque tokens and of the two usual JWT headers.
const TOKEN_PREFIXES: [&str; 3] = ["labtoken", "eyJ0eXAiOi", "eyJhbGciOi"];

/// Every three-word phrase of the decoys' text, and their ids, names and owners.
fn list_decoy_phrases(lab: &Lab) -> Vec<String> {
    let mut phrases = Vec::new();
    for decoy in get_items(&lab.get_json("/_lab/decoys")["records"]) {
        let words: Vec<&str> = decoy["text"].as_str().unwrap().split(' ').collect();
        phrases.extend(words.windows(3).map(|window| window.join(" ")));
        let names = [
            &decoy["id"],
            &decoy["name"],
            &decoy["owner"]["tenant"],
            &decoy["owner"]["actor"],
        ];
        phrases.extend(names.map(|name| name.as_str().unwrap().to_owned()));
    }
    // Short phrases, such as "is the status", also occur in reports.
    phrases.retain(|phrase| phrase.len() >= 18);
    phrases.sort();
    phrases.dedup();
    assert!(!phrases.is_empty(), "the lab has no decoy text");
    phrases
}

#[track_caller]
fn assert_no_private_text(lab: &Lab, outcome: &RunOutcome) {
    let mut private_texts = list_decoy_phrases(lab);
    private_texts.extend(
        [SIGNING_KEY, PASSWORD]
            .into_iter()
            .chain(TOKEN_PREFIXES)
            .map(String::from),
    );
    assert_not_recorded(&private_texts, outcome);
}

fn run_verbosely(lab: &Lab, scenario: &str) -> RunOutcome {
    let run = Run::from_file(format!("scenarios/{scenario}.yaml")).with_lab(lab);
    run.env("RUST_LOG", "trace").args(["-vvv"]).finish()
}

#[test]
fn records_neither_disclosed_data_nor_echoed_tokens() {
    let faults = [
        "export-unfiltered",
        "team-without-tenant",
        "echoes-requests",
    ];
    // The keys of this format are real records' ids.
    let behaviours = [Behaviour::AnonymousList, Behaviour::LeaksAsMap];
    let lab = Lab::start_with_behaviours(&faults, &behaviours, 0);
    let outcome = run_verbosely(&lab, "lab");
    let audit = lab.get_json("/_lab/audit/real-records");
    for route in [
        "GET /files",
        "GET /team-notes",
        "GET /users/{actor}/memories",
    ] {
        let is_disclosed = get_items(&audit["disclosures"])
            .iter()
            .any(|disclosure| disclosure["route"] == route);
        assert!(is_disclosed, "{route} returned no real record");
    }
    assert_no_private_text(&lab, outcome.assert_exit(1));
}

#[test]
fn records_no_passwords_cookies_or_access_tokens() {
    let rows = [("lab-login", "get-unchecked"), ("lab-ttl", "ttl-ignored")];
    for_each_parallel(rows, |(scenario, fault)| {
        let lab = Lab::start(&[fault, "echoes-requests"]);
        let outcome = run_verbosely(&lab, scenario);
        assert_no_private_text(&lab, outcome.assert_exit(1));
    });
}
