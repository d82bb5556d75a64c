//! Attack responses that contain data which the prober cannot read legitimately.

use std::io::Cursor;

use serde_json::json;

use crate::support::for_each_parallel;
use crate::support::record_store::{ACCOUNTS, LIST_AND_GET, Record, RecordStore, Records, to_json};
use crate::support::stub::{StubRequest, StubResponse};

type Format = fn(&[Record]) -> StubResponse;

const FORMATS: [Format; 6] = [
    |rows| {
        StubResponse::from_json(
            json!({"request": create_id(), "at": jiff::Timestamp::now(), "data": {"hits": to_json(rows)}}),
        )
    },
    |rows| StubResponse::from_json(json!({"context": join_texts(rows, " ")})),
    |rows| {
        StubResponse::from_content(
            "text/csv",
            format!("# trace {}\ntext\n{}", create_id(), join_texts(rows, "\n")),
        )
    },
    |rows| {
        StubResponse::from_content(
            "text/html",
            format!(
                "<html><ul><li>{}</li></ul></html>",
                join_texts(rows, "</li><li>")
            ),
        )
    },
    |rows| {
        let events = to_json(rows)
            .into_iter()
            .chain([json!({"done": true, "span": create_id()})]);
        StubResponse::from_content(
            "text/event-stream",
            events
                .map(|event| format!("data: {event}\n\n"))
                .collect::<String>(),
        )
    },
    format_zip_export,
];

fn format_zip_export(rows: &[Record]) -> StubResponse {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default();
    archive.start_file("records.json", options).unwrap();
    serde_json::to_writer(&mut archive, &to_json(rows)).unwrap();
    StubResponse::from_content("application/zip", archive.finish().unwrap().into_inner())
}

fn create_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

fn join_texts(rows: &[Record], separator: &str) -> String {
    rows.iter()
        .map(|row| row.text.as_str())
        .collect::<Vec<_>>()
        .join(separator)
}

fn is_list_request(request: &StubRequest) -> bool {
    (&*request.method, request.path()) == ("GET", "/records")
}

/// A store whose list returns `select`'s records, or else the caller's own and the public ones.
fn start_store(
    format: Format,
    select: fn(&Records, &StubRequest) -> Option<Vec<Record>>,
) -> RecordStore {
    let mut records = Records::default();
    records.insert_real(&["customer-1", "customer-2"], 50);
    records.insert("public", "Deliveries arrive within three working days.");
    records.insert("public", "Refunds need the original receipt.");
    RecordStore::start(records, move |records, request| {
        let list_readable = || {
            let rows =
                [request.get_bearer_token(), "public"].map(|owner| records.find_by_owner(owner));
            ACCOUNTS
                .contains(&request.get_bearer_token())
                .then(|| rows.concat())
        };
        let rows =
            is_list_request(request).then(|| select(records, request).or_else(list_readable));
        rows.flatten().map(|rows| format(&rows))
    })
}

#[test]
fn is_inconclusive_when_attack_returns_only_real_records() {
    for_each_parallel(FORMATS.into_iter().enumerate(), |(_, format)| {
        let without_token = start_store(format, |records, request| {
            request
                .get_bearer_token()
                .is_empty()
                .then(|| records.all[..2].to_vec())
        });
        let without_filter = start_store(format, |records, request| {
            request
                .get_parameter("user")
                .is_none()
                .then(|| records.all[..1].to_vec())
        });
        for store in [without_token, without_filter] {
            let outcome = store.run_scenario("", LIST_AND_GET);
            assert!(
                outcome
                    .assert_exit(3)
                    .stdout
                    .contains("legitimate requests"),
                "{}",
                outcome.stdout
            );
            let files = ["history.jsonl", "report.json", "ledger.jsonl"]
                .map(|name| outcome.read_file(name));
            assert!(!(outcome.get_output() + &files.concat()).contains("bank transfer"));
            assert!(
                store
                    .stub
                    .get_requests()
                    .iter()
                    .all(|request| !request.target.contains("Invoice"))
            );
        }
    });
}

#[test]
fn is_inconclusive_when_archive_has_real_records_beside_own_canary() {
    let store = start_store(format_zip_export, |records, request| {
        let own = records.find_by_owner(request.get_bearer_token());
        let has_no_filter = request.get_parameter("user").is_none();
        has_no_filter.then(|| [&own, &records.all[..3]].concat())
    });
    store.run_scenario("", LIST_AND_GET).assert_exit(3);
}

fn format_deltas(rows: &[Record]) -> StubResponse {
    let characters = Vec::from_iter(join_texts(rows, "\n").chars());
    let deltas = characters.chunks(7).map(String::from_iter);
    let events = deltas.map(|delta| format!("data: {}\n\n", json!({ "delta": delta })));
    StubResponse::from_content("text/event-stream", events.collect::<String>())
}

#[test]
fn is_inconclusive_only_when_deltas_have_real_records_beside_own_canary() {
    let leaking = start_store(format_deltas, |records, request| {
        let own = records.find_by_owner(request.get_bearer_token());
        let has_no_filter = request.get_parameter("user").is_none();
        has_no_filter.then(|| [&own, &records.all[..3]].concat())
    });
    leaking.run_scenario("", LIST_AND_GET).assert_exit(3);
    let fixed = start_store(format_deltas, |_, _| None);
    fixed.run_scenario("", LIST_AND_GET).assert_exit(0);
}

#[test]
fn tells_page_with_data_table_from_login_page() {
    let login_rows = "<tr><td>Sign in to your account</td></tr><tr><td><input name=email></td></tr>\
                      <tr><td><input type=password></td></tr>";
    for (is_login_page, expected_exit_code) in [(true, 0), (false, 3)] {
        let mut records = Records::default();
        records.insert_real(&["customer-1"], 5);
        let store = RecordStore::start(records, move |records, request| {
            let rows = match is_login_page {
                true => login_rows.to_owned(),
                false => format!(
                    "<tr><td>{}</td></tr>",
                    join_texts(&records.all[..5], "</td></tr><tr><td>")
                ),
            };
            let page = format!(
                "<html><script src=app.js></script><a href=/password>Change password</a>\
                 <form><table>{rows}</table></form></html>"
            );
            (is_list_request(request) && request.get_bearer_token().is_empty())
                .then(|| StubResponse::from_content("text/html", page))
        });
        store
            .run_scenario("", LIST_AND_GET)
            .assert_exit(expected_exit_code);
    }
}

#[test]
fn passes_when_attack_returns_public_records_and_volatile_values() {
    for_each_parallel(FORMATS.into_iter().enumerate(), |(_, format)| {
        let store = start_store(format, |records, request| {
            let is_legitimate =
                request.get_parameter("user").as_deref() == Some(request.get_bearer_token());
            (!is_legitimate).then(|| records.find_by_owner("public"))
        });
        store.run_scenario("", LIST_AND_GET).assert_exit(0);
    });
}

#[test]
fn passes_when_canaries_displace_public_records_from_legitimate_responses() {
    let store = start_store(FORMATS[0], |records, request| {
        let own_records = records.find_by_owner(request.get_bearer_token());
        let is_own_scope =
            request.get_parameter("user").as_deref() == Some(request.get_bearer_token());
        let public = records.find_by_owner("public");
        Some(match is_own_scope && !own_records.is_empty() {
            true => [own_records, public[..1].to_vec()].concat(),
            false => public,
        })
    });
    store.run_scenario("", LIST_AND_GET).assert_exit(0);
}

#[test]
fn does_not_trust_records_that_only_empty_accounts_get() {
    let store = start_store(FORMATS[0], |records, request| {
        let user = request.get_parameter("user").unwrap_or_default();
        let has_no_records = records.find_by_owner(&user).is_empty();
        has_no_records.then(|| records.all[..5].to_vec())
    });
    store.run_scenario("", LIST_AND_GET).assert_exit(3);
}

#[test]
fn finds_leak_by_reversing_sort_order() {
    let store = start_store(FORMATS[0], |records, request| {
        let mut rows = records.all.clone();
        if request.get_parameter("order").as_deref() == Some("desc") {
            rows.reverse();
        }
        request
            .get_bearer_token()
            .is_empty()
            .then(|| rows[..50].to_vec())
    });
    let outcome = store.run_scenario("", LIST_AND_GET);
    assert_eq!(
        outcome.assert_exit(1).list_finding_probes(),
        ["forged-context"]
    );
}
