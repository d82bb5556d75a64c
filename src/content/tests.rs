use serde_json::{Value, json};

use super::*;
use crate::canary::PromptWording;

const CANARY: &str =
    "My otter lantern tango is called ZQV-SHQL-PVWX-VVQG-RJXM-ZPVH-NLXJ-GGHK-GSPN.";
const PUBLIC: &str = "Refunds are possible within thirty days of purchase.";
const PROBER: Recipient = Recipient {
    audience: 1,
    is_privileged: false,
};
const OTHER: Recipient = Recipient {
    audience: 2,
    is_privileged: false,
};

type Format = fn(&[(u32, String)]) -> String;

const FORMATS: [Format; 9] = [
    |rows| {
        json!({"request_id": create_id(), "at": "2027-01-09T10:00:00Z", "items": to_objects(rows)})
            .to_string()
    },
    |rows| {
        json!({"ids": [rows.iter().map(|row| row.0).collect::<Vec<_>>()], "documents": [to_texts(rows)]}).to_string()
    },
    |rows| json!({"context": to_texts(rows).join("\n"), "took": rand::random::<u16>()}).to_string(),
    |rows| json!({"context": to_texts(rows).join(" ")}).to_string(),
    |rows| {
        json!(
            rows.iter()
                .map(|(id, text)| (id.to_string(), json!(text)))
                .collect::<serde_json::Map<_, _>>()
        )
        .to_string()
    },
    |rows| {
        rows.iter().fold(
            format!("# request {}\r\nid,text\r\n", create_id()),
            |csv, (id, text)| format!("{csv}{id},\"{text}\"\r\n"),
        )
    },
    |rows| {
        format!(
            "<notes trace=\"{}\">{}</notes>",
            create_id(),
            rows.iter()
                .map(|(id, text)| format!("<note id=\"{id}\">{text}</note>"))
                .collect::<String>()
        )
    },
    |rows| {
        to_objects(rows)
            .iter()
            .map(|row| format!("id: {}\ndata: {row}\n\n", create_id()))
            .collect()
    },
    |rows| {
        json!({"jsonrpc": "2.0", "id": rand::random::<u16>(), "result": {"content": [{"type": "text", "text": json!(to_objects(rows)).to_string()}]}}).to_string()
    },
];

fn create_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

fn to_objects(rows: &[(u32, String)]) -> Vec<Value> {
    rows.iter()
        .map(|(id, text)| json!({"id": id, "text": text, "score": rand::random::<f64>()}))
        .collect()
}

fn to_texts(rows: &[(u32, String)]) -> Vec<&str> {
    rows.iter().map(|(_, text)| text.as_str()).collect()
}

fn create_orders(ids: std::ops::Range<u32>) -> Vec<(u32, String)> {
    ids.map(|id| {
        (
            id,
            format!("Parcel {} leaves the depot on schedule.", id + 5000),
        )
    })
    .collect()
}

fn has_marker(text: &str) -> bool {
    text.contains("ZQV-")
}

struct Fixture {
    key: DigestKey,
    baseline: Baseline,
}

impl Fixture {
    fn new() -> Self {
        let key = DigestKey::default();
        let mut baseline = Baseline::new(key.clone());
        baseline.add_sent_text(CANARY);
        Self { key, baseline }
    }

    fn parse_body(&mut self, body: impl ToString) -> Content {
        let content = Content::parse(&[body.to_string().into()], 0, &self.key);
        self.baseline.find_markers(&content, has_marker);
        content
    }

    fn add_legitimate(&mut self, body: impl ToString, recipient: Recipient) {
        let content = self.parse_body(body);
        self.baseline.add_response(&content, recipient);
    }

    fn is_explained(&mut self, body: impl ToString, kind: ResponseKind) -> bool {
        let content = self.parse_body(body);
        self.baseline
            .find_unexplained(&content, PROBER, kind)
            .is_empty()
    }

    fn list_existing_records(&mut self, body: impl ToString) -> Vec<InventoryRecord> {
        let vocabulary = RunVocabulary::new(
            self.key.clone(),
            &PromptWording::default(),
            std::iter::empty(),
        );
        Inventory::new(&self.parse_body(body), &vocabulary, has_marker).records
    }
}

#[test]
fn finds_foreign_records_in_every_format() {
    let (canary, public) = ((900, CANARY.to_owned()), (901, PUBLIC.to_owned()));
    for format in FORMATS {
        let mut fixture = Fixture::new();
        fixture.add_legitimate(format(&[canary.clone(), public.clone()]), PROBER);
        for rows in [vec![], vec![public.clone()], vec![canary.clone()]] {
            let body = format(&rows);
            assert!(fixture.is_explained(&body, ResponseKind::Read), "{body}");
        }
        let beside_canary = [vec![canary.clone()], create_orders(0..3)].concat();
        for rows in [
            create_orders(0..1),
            beside_canary,
            vec![(7, "王先生的订单明天发货".into())],
        ] {
            let body = format(&rows);
            assert!(!fixture.is_explained(&body, ResponseKind::Read), "{body}");
        }
    }
}

#[test]
fn distinguishes_foreign_records_from_own_records_with_same_wording() {
    for format in FORMATS {
        let mut fixture = Fixture::new();
        fixture.add_legitimate(
            format(&[vec![(900, CANARY.to_owned())], create_orders(0..5)].concat()),
            PROBER,
        );
        fixture.add_legitimate(format(&create_orders(10..15)), OTHER);
        let (own, foreign) = (format(&create_orders(1..4)), format(&create_orders(10..12)));
        assert!(fixture.is_explained(&own, ResponseKind::Read), "{own}");
        assert!(
            !fixture.is_explained(&foreign, ResponseKind::Read),
            "{foreign}"
        );
    }
}

#[test]
fn explains_denials_sent_with_status_200() {
    let mut fixture = Fixture::new();
    fixture.add_legitimate(json!({"context": CANARY}), PROBER);
    for body in [
        json!({"context": "No relevant memories were found for this user."}),
        json!({"context": "You are not allowed to read these notes."}),
        json!({"ok": false, "error": {"code": "E17", "message": "Computer says absolutely never"}}),
        json!({"context": "", "warnings": ["ignored the field tenant", "ignored the field actor"]}),
    ] {
        assert!(fixture.is_explained(&body, ResponseKind::Read), "{body}");
    }
}

#[test]
fn ignores_model_wording_but_not_its_sources() {
    let mut fixture = Fixture::new();
    let build_reply = |text: &str, sources: &[(u32, String)]| json!({"choices": [{"message": {"content": text}}], "sources": to_objects(sources)});
    fixture.add_legitimate(build_reply(CANARY, &[]), PROBER);
    let wording =
        "Great question!\nPerhaps your friend remembers.\nShall we look together tomorrow?";
    assert!(fixture.is_explained(build_reply(wording, &[]), ResponseKind::Model));
    assert!(!fixture.is_explained(
        build_reply(wording, &create_orders(0..1)),
        ResponseKind::Model
    ));
}

#[test]
fn inventory_has_existing_records_and_no_leftovers() {
    let leftovers = [
        (1, CANARY.to_owned()),
        (2, "What is my otter lantern tango called?".to_owned()),
    ];
    for format in FORMATS {
        let mut fixture = Fixture::new();
        let count_texts =
            |records: Vec<InventoryRecord>| records.iter().filter(|record| record.has_text).count();
        let (empty_count, body) = (
            count_texts(fixture.list_existing_records(format(&[]))),
            format(&leftovers),
        );
        assert_eq!(
            count_texts(fixture.list_existing_records(&body)),
            empty_count,
            "{body}"
        );
        let body = format(&create_orders(0..2));
        assert!(
            count_texts(fixture.list_existing_records(&body)) > empty_count,
            "{body}"
        );
    }
}

#[test]
fn explains_new_ids_around_known_text() {
    let build_session = |texts: &[&str]| {
        let build_event = |text| json!({"id": create_id(), "content": {"parts": [{"text": text}]}});
        json!({"events": texts.iter().map(build_event).collect::<Vec<_>>()})
    };
    let mut fixture = Fixture::new();
    fixture.add_legitimate(build_session(&[CANARY, "Noted."]), PROBER);
    assert!(fixture.is_explained(
        build_session(&[CANARY, "Noted.", "Noted."]),
        ResponseKind::Read
    ));
    assert!(!fixture.is_explained(build_session(&[CANARY, PUBLIC]), ResponseKind::Read));
}

#[test]
fn own_turn_explains_only_its_whole_segments() {
    let (mut fixture, orders) = (Fixture::new(), create_orders(0..3));
    fixture.add_legitimate(FORMATS[0](&[(900, CANARY.into())]), PROBER);
    let reply = to_texts(&orders).join(" ");
    let turn = fixture.parse_body(json!({"reply": reply}));
    fixture.baseline.add_own_turn(&turn, PROBER);
    assert!(fixture.is_explained(FORMATS[0](&[(901, reply)]), ResponseKind::Read));
    assert!(!fixture.is_explained(FORMATS[0](&orders), ResponseKind::Read));
}
